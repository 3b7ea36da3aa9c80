"""How a value of one type fills a column of another, as SQL that never raises an error.

frame_fit.py casts a frame's columns with it. Schema changes ask it which types are compatible.

A `Type`'s `size` is (precision, scale) for a DECIMAL, and (length,) for a text of limited length.
Its `fields` are pairs of a name and a type, and its `element` is the type of an array's items or of
a map's values. VOID is the type of a bare NULL.
"""

from dataclasses import dataclass

from dkops_assets.contracts.types.spark_types import (
    FLOAT_KINDS,
    INTEGER_BITS,
    TIME_KINDS,
    VOID,
    Type,
    quote_name,
)
from dkops_assets.engine.sql import any_of, json_object, json_of, null_of, quote_literal

_DAY_IN_MICROSECONDS = 86_400 * 10**6


class Incompatible(Exception):
    """No value of the one type may fill the other."""


@dataclass(frozen=True)
class Cast:
    """The SQL that converts one value.

    Attributes:
        value: The converted value.
        misfit: True where the value does not fit the new type. None if every value does.
        undeclared: JSON of the STRUCT fields that the new type lacks. None if it lacks none.
        applies_zone: Whether a local time becomes an instant, at any depth. It then does not fit
            if the clocks repeat or skip it.
    """

    value: str
    misfit: str | None = None
    undeclared: str | None = None
    applies_zone: bool = False


def is_stored_alike(one: Type, other: Type) -> bool:
    """Tell whether Delta stores two types alike, as it does VARCHAR(10) and STRING."""
    return one.sql.lower() == other.sql.lower()


def is_widening(old: Type, new: Type) -> bool:
    """Tell whether the new type can hold every value of the old type exactly."""
    if is_stored_alike(old, new):
        return True
    if old.is_nested:
        new_fields = {name.lower(): kind for name, kind in new.fields}
        return old.kind == new.kind and all(
            name.lower() in new_fields and is_widening(kind, new_fields[name.lower()])
            for name, kind in old.fields
        )
    if old.kind in INTEGER_BITS:
        bits = INTEGER_BITS[old.kind]
        if new.kind == "DECIMAL":
            # For example, a 32-bit integer has up to 10 digits, as 2147483648 does.
            return _count_whole_digits(new) >= len(str(2 ** (bits - 1)))
        if new.kind == "DOUBLE":
            # A DOUBLE is exact up to 53 bits, which is too few for a LONG.
            return bits <= 32
        return INTEGER_BITS.get(new.kind, 0) > bits
    if old.kind == new.kind == "DECIMAL":
        keeps_fraction = new.size[1] >= old.size[1]
        return keeps_fraction and _count_whole_digits(new) >= _count_whole_digits(old)
    # FLOAT_KINDS is the pair ("FLOAT", "DOUBLE").
    return (old.kind, new.kind) in (FLOAT_KINDS, ("DATE", "TIMESTAMP"), ("DATE", "TIMESTAMP_NTZ"))


def as_partition_value(expression: str, kind: Type) -> str:
    """Return SQL that turns an empty value into null.

    Delta stores an empty partition value as null, so it must be judged and compared as one.
    """
    if not can_be_empty(kind):
        return expression
    return f"CASE WHEN length({expression}) > 0 THEN {expression} END"


def can_be_empty(kind: Type) -> bool:
    """Tell whether a type has a value of length 0, such as '', which is not null."""
    return kind.kind in ("STRING", "BINARY")


def json_value_sql(expression: str, kind: Type) -> str:
    """Return SQL for a value of any type as JSON text. A null stays null."""
    if kind.is_nested or kind.kind == "VARIANT":
        return json_of(expression)
    # `to_json` refuses a plain value, so it gets an array of one, whose brackets are then cut off.
    in_brackets = json_of(f"array({expression})")
    return f"CASE WHEN {expression} IS NOT NULL THEN regexp_replace({in_brackets}, '^.|.$', '') END"


class Caster:
    """Casts a frame's values: numbers fill numbers and times fill times, but text stays text."""

    def cast(self, expression: str, source: Type, target: Type, depth: int = 0) -> Cast:
        """Return the SQL that converts a value from one type to another.

        Args:
            depth: How many arrays or maps enclose the value, so that each lambda has its own name.

        Raises:
            Incompatible: If no value of the source type may fill the target.
        """
        if source == VOID:
            return Cast(null_of(target))
        if source == target:
            return Cast(expression)
        if not target.is_nested:
            return self._cast_scalar(expression, source, target)
        if source.kind != target.kind:
            raise Incompatible
        if target.kind == "STRUCT":
            return self._cast_struct(expression, source, target, depth)
        if target.kind == "ARRAY":
            return self._cast_elements(expression, source.element, target.element, depth)
        return self._cast_map(expression, source, target, depth)

    def _cast_scalar(self, expression: str, source: Type, target: Type) -> Cast:
        """Cast to a type that is not nested. A text does not fit if it is too long."""
        if source.kind == target.kind == "STRING":
            if not target.size:
                return Cast(expression)
            return Cast(expression, misfit=f"length({expression}) > {target.size[0]}")
        if source.kind == "TIMESTAMP_NTZ" and target.kind == "TIMESTAMP":
            misfit = _build_clock_change_sql(expression)
            return Cast(f"CAST({expression} AS TIMESTAMP)", misfit, applies_zone=True)
        if source.kind in TIME_KINDS and target.kind in TIME_KINDS:
            return Cast(f"CAST({expression} AS {target.sql})")
        if source.is_number and target.is_number:
            return self._cast_number(expression, source, target)
        raise Incompatible

    def _cast_number(self, expression: str, source: Type, target: Type) -> Cast:
        """Cast a number. It does not fit if it overflows, or if an integer loses its fraction."""
        value = f"try_cast({expression} AS {target.sql})"
        if is_widening(source, target) or target.kind == "DOUBLE":
            return Cast(value)
        if target.kind == "FLOAT":  # here an overflow gives infinity, and not null
            infinity = "CAST('Infinity' AS DOUBLE)"
            was_finite = f"abs(CAST({expression} AS DOUBLE)) < {infinity}"
            return Cast(value, misfit=f"abs({value}) = {infinity} AND {was_finite}")
        losses = [f"{value} IS NULL"]
        if target.kind in INTEGER_BITS and source.kind not in INTEGER_BITS:
            losses.append(f"{expression} % 1 != 0")
        return Cast(value, misfit=f"{expression} IS NOT NULL AND {any_of(losses)}")

    def _cast_struct(self, expression: str, source: Type, target: Type, depth: int) -> Cast:
        """Cast a STRUCT's fields by name, in any case. One that the source lacks is null.

        The source's other fields go to the cast's `undeclared`. Raise Incompatible if the two types
        have no field in common.
        """
        source_types = dict(source.fields)
        source_names = {name.lower(): name for name in source_types}
        casts = {}
        used_names = set()
        for name, kind in target.fields:
            source_name = source_names.get(name.lower())
            if source_name is None:
                casts[name] = Cast(null_of(kind))
                continue
            used_names.add(source_name)
            field = f"({expression}).{quote_name(source_name)}"
            casts[name] = self.cast(field, source_types[source_name], kind, depth)
        if not used_names:
            raise Incompatible

        undeclared = [
            (name, json_value_sql(f"({expression}).{quote_name(name)}", kind))
            for name, kind in source_types.items()
            if name not in used_names
        ]
        undeclared += [(name, cast.undeclared) for name, cast in casts.items() if cast.undeclared]
        fields = ", ".join(f"{quote_literal(name)}, {cast.value}" for name, cast in casts.items())
        return Cast(
            f"CASE WHEN {expression} IS NOT NULL THEN named_struct({fields}) END",
            misfit=any_of(cast.misfit for cast in casts.values()),
            undeclared=json_object(undeclared),
            applies_zone=any(cast.applies_zone for cast in casts.values()),
        )

    def _cast_elements(self, array: str, source: Type, target: Type, depth: int) -> Cast:
        """Cast each element of an array from the type `source` to the type `target`."""
        item = f"__item{depth}"
        element = self.cast(item, source, target, depth + 1)
        misfit = None
        if element.misfit:
            misfit = f"exists({array}, {item} -> coalesce({element.misfit}, false))"
        undeclared = None
        if element.undeclared:
            has_any = f"exists({array}, {item} -> {element.undeclared} IS NOT NULL)"
            # A JSON array with an entry for each element, such as [{"extra":1},null].
            texts = f"array_join(transform({array}, {item} -> {element.undeclared}), ',', 'null')"
            undeclared = f"CASE WHEN {has_any} THEN concat('[', {texts}, ']') END"
        value = f"transform({array}, {item} -> {element.value})"
        return Cast(value, misfit, undeclared, element.applies_zone)

    def _cast_map(self, expression: str, source: Type, target: Type, depth: int) -> Cast:
        """Cast a MAP's keys and values. A map does not fit if its keys collide or become null."""
        values = self._cast_elements(
            f"map_values({expression})", source.element, target.element, depth
        )
        # A MAP's first field is its key, as a pair of a name and a type.
        source_key = source.fields[0][1]
        target_key = target.fields[0][1]
        keys = self._cast_elements(f"map_keys({expression})", source_key, target_key, depth)
        rebuilt = f"map_from_arrays({keys.value}, {values.value})"
        misfit = any_of([values.misfit, keys.misfit])
        # A trial cast of a placeholder shows whether the keys pass through unchanged.
        keeps_keys = self.cast("key", source_key, target_key).value == "key"
        if keeps_keys:
            return Cast(rebuilt, misfit, values.undeclared, values.applies_zone)
        loses_keys = f"size(array_distinct(array_compact({keys.value}))) < size({expression})"
        return Cast(
            f"CASE WHEN NOT {loses_keys} THEN {rebuilt} END",
            any_of([misfit, loses_keys]),
            values.undeclared,
            values.applies_zone or keys.applies_zone,
        )


def _build_clock_change_sql(local: str) -> str:
    """Return SQL that is true for a TIMESTAMP_NTZ that the session's clocks repeat or skip.

    Spark's cast would guess which instant such a time means. A skipped midnight is let through: no
    clock showed it, so it stands for a date, and the cast gives the start of that day.
    """
    instant = f"CAST({local} AS TIMESTAMP)"
    midnight = f"CAST(CAST({local} AS DATE) AS TIMESTAMP_NTZ)"
    is_skipped = f"CAST({instant} AS TIMESTAMP_NTZ) != {local} AND {local} != {midnight}"
    # Of a repeated time, Spark takes the first instant. The next day's offset gives the second.
    next_day = f"CAST({local} + INTERVAL 24 HOURS AS TIMESTAMP)"
    second = f"timestamp_micros(unix_micros({next_day}) - {_DAY_IN_MICROSECONDS})"
    is_repeated = f"{second} != {instant} AND CAST({second} AS TIMESTAMP_NTZ) = {local}"
    # In UTC, Spark's optimizer drops all of this. The years keep the sums above from overflowing.
    may_change = f"current_timezone() != 'UTC' AND year({local}) BETWEEN 1 AND 9999"
    return f"CASE WHEN {may_change} THEN ({is_skipped}) OR ({is_repeated}) ELSE false END"


def _count_whole_digits(decimal: Type) -> int:
    """Return how many digits a DECIMAL type has before the point."""
    return decimal.size[0] - decimal.size[1]
