"""Chooses a column's type from the evidence. Where that leaves a doubt, the column stays text.

`proposal` calls this with a pool for each column, which is what all files have shown of it.
A setting is `source.decimal` or `source.date_order`. It is pinned if the proposed contract will
state it. VOID is the type of a column that has had no value.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import reduce

from dkops_assets.authoring.inference.codes import (
    explain_date_codes,
    explain_number_codes,
    is_named_as_birth,
)
from dkops_assets.authoring.inference.number_evidence import NumberEvidence
from dkops_assets.authoring.inference.obstacles import explain_obstacle, quote
from dkops_assets.authoring.inference.pooling import Pool
from dkops_assets.contracts.types.spark_types import (
    BOOLEAN,
    DATE,
    FLOAT_KINDS,
    INTEGER_BITS,
    LONG,
    STRING,
    TIMESTAMP,
    VOID,
    Type,
)
from dkops_assets.formats.samples import NULL_TEXTS, SURE_NULLS

_DOUBLE = Type("DOUBLE")
_TIMESTAMP_NTZ = Type("TIMESTAMP_NTZ")
# A LONG holds every whole number of up to this many digits.
_LONG_DIGITS = 18
_MOST_DIGITS = 38  # of a DECIMAL
_LONGEST_FRACTION = 8  # More places come from floating point, not from counting.
# A printed DOUBLE has at most this many digits in all, and before its decimal mark.
_DOUBLE_DIGITS = 21
_DOUBLE_WHOLE_DIGITS = 15
# A proposed DECIMAL has this much room beyond the values seen.
_SPARE_WHOLE_DIGITS = 3
_SPARE_PLACES = 2
# Why a column stays text, by the setting that would have given it a better type.
_DOUBTS = {
    "decimal": (
        "the files do not settle the decimal mark of {value}. "
        "Set source.decimal, and a DECIMAL type"
    ),
    "date_order": (
        "the files do not settle whether the day or the month comes first in {value}. "
        "Set source.date_order, and the type DATE or TIMESTAMP"
    ),
}


@dataclass
class Choice:
    """The type that was chosen for a column, or for a field inside it.

    Attributes:
        type: The type. It may be VOID, or have VOID inside.
        patterns: The date patterns that the column's `format` must list.
        notes: Why the column, or a field inside it, stays text, or what to check about it.
    """

    type: Type
    patterns: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class _StaysText(Exception):
    """A column cannot have the type that its values suggest. The message says why."""


@dataclass(frozen=True)
class TypeChooser:
    """Chooses the types of the columns of one contract.

    Attributes:
        columns: The pools of all columns.
        pinned: The settings that the contract will state.
        nulls: The contract's `null_values`.
    """

    columns: list[Pool]
    pinned: dict[str, str]
    nulls: frozenset[str]

    def choose(self, pool: Pool) -> Choice:
        """Return the type with which a run reads all values of a column, or of a field inside it.

        The type is VOID if there were no values or only empty objects. It is STRING if scalars,
        objects and arrays are mixed, or if the objects' keys cannot be a STRUCT's fields.
        """
        choice = self._choose_for_values(pool)
        if not pool.nulls <= self.nulls:
            return self._keep_null_texts(pool, choice)
        types = {choice.type, *pool.declared}
        choice.type = reduce(_widen, pool.declared, choice.type)
        if choice.type == STRING and types - {STRING, VOID}:
            return _stay_text(pool, "its type differs from file to file")
        return choice

    def _choose_for_values(self, pool: Pool) -> Choice:
        """Return the type for a pool's values, leaving aside texts that may stand for null."""
        if len(pool.kinds) > 1:
            kinds = " and ".join(f"{kind}s" for kind in sorted(pool.kinds))
            return _stay_text(pool, f"it has {kinds}, which only JSON text can hold together")
        if pool.has_unfit_keys:
            return _stay_text(
                pool, "its objects have too many keys for a STRUCT, or keys that cannot name fields"
            )
        if pool.scalars:
            try:
                return self._choose_for_scalars(pool)
            except _StaysText as reason:
                return _stay_text(pool, str(reason))
        if not pool.children:
            return Choice(VOID)

        choices = {key: self.choose(child) for key, child in pool.children.items()}
        fields = tuple((key, inner.type) for key, inner in choices.items())
        kind = "ARRAY" if "array" in pool.kinds else "STRUCT"
        choice = Choice(Type(kind, fields=fields))
        for inner in choices.values():
            choice.patterns += inner.patterns
            choice.notes += inner.notes
        return choice

    def _choose_for_scalars(self, pool: Pool) -> Choice:
        """Return the type for values that are neither objects nor arrays. Raises _StaysText."""
        if all(scalar.is_boolean for scalar in pool.scalars):
            return Choice(BOOLEAN)
        if _holds_dates(pool):
            return self._choose_for_dates(pool)
        if _holds_numbers(pool):
            return Choice(self._choose_for_numbers(pool))

        if all(scalar.numbers.marks for scalar in pool.scalars):
            reason = explain_number_codes(pool)
        elif all(scalar.times.orders for scalar in pool.scalars):
            reason = explain_date_codes(pool)
        else:
            reason = explain_obstacle(pool)
        if reason:
            raise _StaysText(reason)
        return Choice(STRING)

    def _choose_for_dates(self, pool: Pool) -> Choice:
        """Return DATE or TIMESTAMP, with the patterns that a run needs. Raises _StaysText."""
        has_time = any(scalar.times.has_time for scalar in pool.scalars)
        patterns: dict[str, str] = {}
        for scalar in pool.scalars:
            times = scalar.times
            example = times.ambiguous or times.order_dependent or scalar.first_value
            order = self._settle(pool, "date_order", times.orders, bool(times.ambiguous), example)
            if has_time and order in times.clock_changes:
                raise _StaysText(
                    f"the clocks of {times.time_zone} repeat or skip "
                    f"{quote(times.clock_changes[order])}. Set source.clock_changes to "
                    '"earlier" or "later" and the type TIMESTAMP, or use TIMESTAMP_NTZ'
                )
            patterns |= times.patterns
        if patterns:
            self._require_room_for_format(pool, example=next(iter(patterns.values())))
        return Choice(TIMESTAMP if has_time else DATE, list(patterns), _explain_short_years(pool))

    def _require_room_for_format(self, pool: Pool, example: str) -> None:
        """Raise _StaysText if a `format` would keep a run from reading other dates of the column.

        A column has one `format` for all its fields, and with one it takes no date like 25/03/2026.

        Args:
            example: A value of the pool that needs a pattern.
        """
        column = next(column for column in self.columns if column.path[0] == pool.path[0])
        for relative in filter(_holds_dates, column.walk()):
            for scalar in relative.scalars:
                if scalar.times.order_dependent:
                    raise _StaysText(
                        f"{quote(example)} and {quote(scalar.times.order_dependent)} are dates in "
                        "different forms. List both in the column's format, and set the type"
                    )

    def _choose_for_numbers(self, pool: Pool) -> Type:
        """Return the type that holds the numbers of all files. Raises _StaysText."""
        types = []
        most_whole_digits = 0
        for scalar in pool.scalars:
            numbers = scalar.numbers
            example = numbers.ambiguous or numbers.examples.get("mark", scalar.first_value)
            mark = self._settle(pool, "decimal", numbers.marks, bool(numbers.ambiguous), example)
            types.append(_choose_number_type(numbers, mark, pool.has_only_text))
            most_whole_digits = max(most_whole_digits, numbers.digits[mark][0])

        common_type = reduce(_widen, types)
        loses_digits = common_type == _DOUBLE and most_whole_digits > _DOUBLE_WHOLE_DIGITS
        if common_type == STRING or loses_digits:
            raise _StaysText(
                f"numbers such as {quote(pool.scalars[0].first_value)} have up to "
                f"{most_whole_digits} whole digits, so they may be codes, or lose digits. "
                "If they are quantities, give it a DECIMAL or DOUBLE type"
            )
        return common_type

    def _settle(
        self, pool: Pool, setting: str, fitting: set[str], is_ambiguous: bool, example: str
    ) -> str:
        """Return the value of a setting by which a run would read one file's column.

        For example, a column with 25/03/2026 gives "dmy" for "date_order". A column with only
        01/02/2026 fits both orders, so it gives the pinned order if there is one.

        Args:
            fitting: The values of the setting with which a run reads the whole column.
            is_ambiguous: Whether those give different results.
            example: A value for the message.

        Raises:
            _StaysText: A run could not tell which value to take.
        """
        if self.pinned.get(setting) in fitting:
            return self.pinned[setting]
        needs_no_setting = len(fitting) > 1 and not is_ambiguous
        # A run takes no proof from a field inside an object or an array.
        proves_its_own = len(fitting) == 1 and not pool.is_inner
        if needs_no_setting or proves_its_own:
            return min(fitting)
        raise _StaysText(_DOUBTS[setting].format(value=quote(example)))

    def _keep_null_texts(self, pool: Pool, without_them: Choice) -> Choice:
        """Return STRING for a column in which a text such as NA is a value, and say why.

        Args:
            without_them: The choice for the column's other values.
        """
        if without_them.type in (STRING, VOID):
            return Choice(STRING, notes=without_them.notes)
        text = min(pool.nulls - self.nulls)
        lenient = replace(self, nulls=NULL_TEXTS)
        # The columns that keep the text from being proposed. Those that are text anyway come first.
        rivals = [other for other in _walk_all(self.columns) if text in other.nulls]
        rival = min(rivals, key=lambda other: (lenient.choose(other).type != STRING, other is pool))
        return _stay_text(
            pool,
            f"it has {quote(text)}, which may be a real value in {rival.label}. If that text is "
            "null in every column, add it to source.null_values, and set the type "
            f"{replace_void_with_text(without_them.type).written}",
        )


def choose_pinned_settings(columns: list[Pool]) -> dict[str, str]:
    """Return each setting for which the files' columns prove one value, and never the other."""
    fitting_by_setting: dict[str, list[set[str]]] = {"decimal": [], "date_order": []}
    for pool in _walk_all(columns):
        if _holds_dates(pool):
            fitting_by_setting["date_order"] += [scalar.times.orders for scalar in pool.scalars]
        elif _holds_numbers(pool):
            fitting_by_setting["decimal"] += [scalar.numbers.marks for scalar in pool.scalars]
    pinned = {}
    for setting, fitting_by_column in fitting_by_setting.items():
        proved = {min(fitting) for fitting in fitting_by_column if len(fitting) == 1}
        if len(proved) == 1:
            pinned[setting] = proved.pop()
    return pinned


def choose_null_values(columns: list[Pool], pinned: dict[str, str]) -> frozenset[str]:
    """Return the texts to propose as `source.null_values`.

    A text such as NULL always is one. A text such as NA is one only if it stands among typed
    values, and never in a text column, since the list holds for every column. Dropping one text
    can turn a column into text, so the choice is repeated until it stands.

    Args:
        columns: What the files have shown of each column.
        pinned: The settings that the contract will state.
    """
    with_nulls = [pool for pool in _walk_all(columns) if pool.nulls]
    nulls = frozenset().union(*(pool.nulls for pool in with_nulls))
    while True:
        among_texts: set[str] = set()
        among_typed_values: set[str] = set()
        chooser = TypeChooser(columns, pinned, nulls)
        for pool in with_nulls:
            column_type = chooser.choose(pool).type
            if column_type == STRING:
                among_texts |= pool.nulls
            elif column_type != VOID:
                among_typed_values |= pool.nulls
        remaining = nulls & (SURE_NULLS | (among_typed_values - among_texts))
        if remaining == nulls:
            return nulls
        nulls = remaining


def _walk_all(columns: Iterable[Pool]) -> list[Pool]:
    """Return the pools of some columns, and of their fields at any depth."""
    pools: list[Pool] = []
    for column in columns:
        pools += column.walk()
    return pools


def _holds_dates(pool: Pool) -> bool:
    """Tell whether a run could read all of a column's values as dates, and they are no codes."""
    if pool.kinds != {"scalar"} or not all(scalar.times.orders for scalar in pool.scalars):
        return False
    return not explain_date_codes(pool)


def _holds_numbers(pool: Pool) -> bool:
    """Tell whether a run could read all of a column's values as numbers, and they are no codes."""
    if pool.kinds != {"scalar"} or not all(scalar.numbers.marks for scalar in pool.scalars):
        return False
    return not explain_number_codes(pool)


def _explain_short_years(pool: Pool) -> list[str]:
    """Return a note if some date's year has two digits, which leave its century and place open.

    Raises:
        _StaysText: They are dates of birth, of which a run would put many into the future.
    """
    examples = [scalar.times.short_year for scalar in pool.scalars if scalar.times.short_year]
    if not examples:
        return []
    rule = f"a run takes the year of {quote(examples[0])} for one from 1969 to 2068"
    if is_named_as_birth(pool):
        raise _StaysText(f"{rule}. If nobody was born earlier, make it a DATE")
    return [f"{pool.label}: {rule}. If the year comes first, give the column a format."]


def _stay_text(pool: Pool, reason: str) -> Choice:
    return Choice(STRING, notes=[f"{pool.label} stays text: {reason}."])


def _choose_number_type(numbers: NumberEvidence, mark: str, has_only_text: bool) -> Type:
    """Return the type for one file's numbers with this decimal mark, or STRING if none fits."""
    whole_digits, places = numbers.digits[mark]
    if numbers.needs_double:
        return _DOUBLE
    if places or "mark" in numbers.examples:
        return _choose_fraction(whole_digits, places, is_long="long" in numbers.examples)
    if whole_digits <= _LONG_DIGITS:
        return LONG
    # In a file that has only text, such as CSV, so long a number is rather a code.
    if has_only_text or whole_digits > _MOST_DIGITS:
        return STRING
    return Type("DECIMAL", (_MOST_DIGITS, 0))


def _choose_fraction(whole_digits: int, places: int, is_long: bool) -> Type:
    """Return the type for numbers with up to so many digits before and after the decimal mark.

    That is a DECIMAL with room to spare, so 123.45 gives DECIMAL(18,4). Numbers that look like
    printed floats, such as 0.30000000000000004, give DOUBLE. Those too long for either give STRING.

    Args:
        is_long: Whether some number has more significant digits than a DOUBLE keeps.
    """
    fits_double = whole_digits + places <= _DOUBLE_DIGITS and whole_digits <= _DOUBLE_WHOLE_DIGITS
    if places > _LONGEST_FRACTION and fits_double and not is_long:
        return _DOUBLE
    return _build_decimal(whole_digits + _SPARE_WHOLE_DIGITS, places + _SPARE_PLACES)


def _build_decimal(whole_digits: int, places: int) -> Type:
    """Return a DECIMAL with at least this room, or STRING if there is none.

    The precision is 18 where that is enough, since it is stored as compactly as a LONG, or else 38.
    """
    for precision in (_LONG_DIGITS, _MOST_DIGITS):
        if whole_digits + places <= precision:
            return Type("DECIMAL", (precision, places))
    return STRING


def replace_void_with_text(data_type: Type) -> Type:
    """Return a type with STRING in place of each VOID, at any depth."""
    if data_type == VOID:
        return STRING
    fields = tuple((name, replace_void_with_text(inner)) for name, inner in data_type.fields)
    return Type(data_type.kind, data_type.size, fields)


def _widen(one: Type, other: Type) -> Type:
    """Return a type that holds the values of two types. It is STRING if no other does."""
    if one == VOID:
        return other
    if other in (one, VOID):
        return one
    if one.is_number and other.is_number:
        return _widen_numbers(one, other)
    if {one, other} == {DATE, TIMESTAMP}:
        return TIMESTAMP
    if {one, other} == {TIMESTAMP, _TIMESTAMP_NTZ}:
        return _TIMESTAMP_NTZ  # Some file has a local time that no TIMESTAMP can take.
    if one.kind == other.kind and one.is_nested:
        return _widen_nested(one, other)
    return STRING


def _widen_numbers(one: Type, other: Type) -> Type:
    """Return a type that holds the values of two different numeric types."""
    if one.kind in INTEGER_BITS and other.kind in INTEGER_BITS:
        return LONG
    if one.kind in FLOAT_KINDS or other.kind in FLOAT_KINDS:
        return _DOUBLE
    # An integer type counts as a DECIMAL that holds every LONG.
    sizes = [number.size or (_LONG_DIGITS + 1, 0) for number in (one, other)]
    whole_digits = max(precision - scale for precision, scale in sizes)
    places = max(scale for _, scale in sizes)
    return _build_decimal(whole_digits, places)


def _widen_nested(one: Type, other: Type) -> Type:
    """Return a nested type with the fields of two such types, matched without regard to case."""
    fields = {name.lower(): (name, inner) for name, inner in one.fields}
    for name, inner in other.fields:
        first_name, first_type = fields.get(name.lower(), (name, VOID))
        fields[name.lower()] = (first_name, _widen(first_type, inner))
    return Type(one.kind, fields=tuple(fields.values()))
