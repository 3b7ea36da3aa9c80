"""Chooses a column's type from the evidence. Where that leaves a doubt, the column stays text.

`proposal` has a type chosen for each file's column, and then takes the one that holds them all.
A setting is `source.decimal` or `source.date_order`. It is pinned if the proposed contract will
state it. VOID is the type of a column that has had no value.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import reduce

from dkops_assets.authoring.inference.evidence import MOST_FIELDS, Evidence
from dkops_assets.authoring.inference.survey import Survey
from dkops_assets.contracts.names import simplify_name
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
from dkops_assets.formats.samples import SURE_NULLS

_DOUBLE = Type("DOUBLE")
_VALUES_OF_SETTINGS = {"decimal": (".", ","), "date_order": ("dmy", "mdy")}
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
# Delta refuses such a name for a STRUCT's field, and an inner field can have no alias.
_UNSTORABLE_NAME = re.compile(r"^$|[ ,;{}()=\n\t]")


@dataclass
class TypeChooser:
    """Chooses the type of one column of one file.

    Attributes:
        pinned: The settings that the contract will state.
        survey: What the file has shown.
        nulls: The contract's `null_values`.
        doubt: Set by `choose` to the setting that would have given a better type than text.
    """

    pinned: dict[str, str]
    survey: Survey
    nulls: frozenset[str]
    doubt: str | None = None

    def choose(self, evidence: Evidence | Type) -> Type:
        """Return the type that holds all values behind some evidence. A declared type stays.

        The result is VOID if there were no values or only empty objects. It is STRING if scalars,
        objects and arrays are mixed, or if the objects' keys cannot be a STRUCT's fields.
        """
        if isinstance(evidence, Type):
            return evidence
        if not evidence.nulls <= self.nulls:
            return STRING  # A text such as NA is a value here.
        if not evidence.kinds:
            return VOID
        if len(evidence.kinds) > 1:
            return STRING
        if "scalar" in evidence.kinds:
            return self._choose_scalar(evidence)

        fields = tuple((name, self.choose(inner)) for name, inner in evidence.fields.items())
        if "array" in evidence.kinds:
            return Type("ARRAY", fields=fields)
        if not fields:
            return VOID
        if not _can_be_struct(list(evidence.fields)):
            return STRING
        return Type("STRUCT", fields=fields)

    def _choose_scalar(self, evidence: Evidence) -> Type:
        """Return the type for values that are neither objects nor arrays.

        `evidence.forms` names the ways of writing that all the values share: "boolean", "whole",
        "iso" for ISO 8601 dates, "dmy", "mdy", "scientific", and "." or "," for numbers with that
        decimal mark.
        """
        forms = evidence.forms
        if "boolean" in forms:
            return BOOLEAN
        if "whole" in forms:
            digits, _ = evidence.digits["."]
            return self._choose_whole_number(digits)
        if "iso" in forms or self._settle(evidence, "date_order"):
            return TIMESTAMP if evidence.has_time else DATE
        mark = self._settle(evidence, "decimal")
        if mark:
            whole_digits, places = evidence.digits[mark]
            return _choose_fraction(whole_digits, places)
        if "scientific" in forms and "." not in forms and self.pinned.get("decimal") != ",":
            return _DOUBLE
        return STRING

    def _choose_whole_number(self, digits: int) -> Type:
        """Return the type for whole numbers of up to so many digits."""
        if digits <= _LONG_DIGITS:
            return LONG
        # In a file that has only text, such as CSV, so long a number is rather a code.
        has_only_text = self.survey.format is not None and self.survey.format.has_only_text
        if has_only_text or digits > _MOST_DIGITS:
            return STRING
        return Type("DECIMAL", (_MOST_DIGITS, 0))

    def _settle(self, evidence: Evidence, setting: str) -> str | None:
        """Return the value of a setting by which a run would read the column, or None.

        If the values would fit, but a run could not tell by which value, `doubt` is set.

        For example, a column with 25/03/2026 gives "dmy" for "date_order". A column with only
        01/02/2026 fits both orders, so it gives the pinned order, or else None.
        """
        fitting = _list_fitting_values(evidence, setting)
        if self.pinned.get(setting) in fitting:
            return self.pinned[setting]
        if len(fitting) == 1 and setting not in self.pinned:
            return fitting[0]
        if fitting:
            self.doubt = setting
        return None


def choose_pinned_settings(surveys: list[Survey]) -> dict[str, str]:
    """Return each setting for which the files' columns prove one value, and never the other."""
    scalars: list[Evidence] = []
    for survey in surveys:
        scalars += _find_scalars(survey.columns.values())
    pinned = {}
    for setting in _VALUES_OF_SETTINGS:
        fitting_by_column = [_list_fitting_values(evidence, setting) for evidence in scalars]
        proved = {fitting[0] for fitting in fitting_by_column if len(fitting) == 1}
        if len(proved) == 1:
            pinned[setting] = proved.pop()
    return pinned


def choose_null_values(surveys: list[Survey], pinned: dict[str, str]) -> frozenset[str]:
    """Return the texts to propose as `source.null_values`.

    A text such as NULL always is one. A text such as NA is one only if it stands among typed
    values, and never in a text column, since the list holds for every column. Dropping one text
    can turn a column into text, so the choice is repeated until it stands.

    Args:
        surveys: What each file has shown.
        pinned: The settings that the contract will state.
    """
    columns = []
    nulls: frozenset[str] = frozenset()
    for survey in surveys:
        for evidence in _find_with_nulls(survey.columns.values()):
            columns.append((survey, evidence))
            nulls |= evidence.nulls

    while True:
        among_texts: set[str] = set()
        among_typed_values: set[str] = set()
        for survey, evidence in columns:
            column_type = TypeChooser(pinned, survey, nulls).choose(evidence)
            if column_type == STRING:
                among_texts |= evidence.nulls
            elif column_type != VOID:
                among_typed_values |= evidence.nulls
        remaining = nulls & (SURE_NULLS | (among_typed_values - among_texts))
        if remaining == nulls:
            return nulls
        nulls = remaining


def find_common_type(types: Iterable[Type]) -> Type:
    """Return the type that holds the values of all these types. What had no value becomes text."""
    return _replace_void_with_text(reduce(_widen, types, VOID))


def _find_scalars(columns: Iterable[Evidence | Type]) -> Iterator[Evidence]:
    """Yield the evidence of each column, or field at any depth, that holds only scalars.

    A column that is a `Type` was declared by its file, has no evidence, and is left out.
    """
    for column in columns:
        if not isinstance(column, Evidence):
            continue
        if column.kinds == {"scalar"}:
            yield column
        else:
            yield from _find_scalars(column.fields.values())


def _find_with_nulls(columns: Iterable[Evidence | Type]) -> Iterator[Evidence]:
    """Yield the evidence of each outermost column or field with a text that may stand for null."""
    for column in columns:
        if not isinstance(column, Evidence):
            continue
        if column.nulls:
            yield column
        else:
            yield from _find_with_nulls(column.fields.values())


def _list_fitting_values(evidence: Evidence, setting: str) -> list[str]:
    """Return the values of a setting under which all of a column's values can be read.

    A column of whole numbers gives none, since it needs no setting and proves none.
    """
    if "whole" in evidence.forms:
        return []
    return [value for value in _VALUES_OF_SETTINGS[setting] if value in evidence.forms]


def _can_be_struct(keys: list[str]) -> bool:
    """Tell whether objects with these keys can be stored as a STRUCT, and read back by name."""
    if len(keys) > MOST_FIELDS or any(map(_UNSTORABLE_NAME.search, keys)):
        return False
    return len(set(map(simplify_name, keys))) == len(keys)


def _choose_fraction(whole_digits: int, places: int) -> Type:
    """Return the type for numbers with up to so many digits before and after the decimal mark.

    That is a DECIMAL with room to spare, so 123.45 gives DECIMAL(18,4). Numbers that look like
    printed floats, such as 0.30000000000000004, give DOUBLE. Those too long for either give STRING.
    """
    fits_double = whole_digits + places <= _DOUBLE_DIGITS and whole_digits <= _DOUBLE_WHOLE_DIGITS
    if places > _LONGEST_FRACTION and fits_double:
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


def _replace_void_with_text(data_type: Type) -> Type:
    """Return a type with STRING in place of each VOID, at any depth."""
    if data_type == VOID:
        return STRING
    fields = tuple((name, _replace_void_with_text(inner)) for name, inner in data_type.fields)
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
