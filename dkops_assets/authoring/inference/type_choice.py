"""Chooses a column's type from the evidence. Where that leaves a doubt, the column stays text."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import reduce

from dkops_assets.authoring.inference.evidence import MOST_FIELDS, SURE_NULLS, Evidence
from dkops_assets.authoring.inference.survey import Survey
from dkops_assets.contracts.names import loose
from dkops_assets.contracts.types.spark_types import (
    BOOLEAN,
    DATE,
    FLOATS,
    INTEGER_BITS,
    LONG,
    STRING,
    TIMESTAMP,
    VOID,
    Type,
)

DOUBLE = Type("DOUBLE")
CHOICES = {"decimal": (".", ","), "date_order": ("dmy", "mdy")}
_LONG_DIGITS, _MOST_DIGITS = 18, 38
_LONGEST_FRACTION = 8  # more places come from floating point, not from counting
_SPARE_PLACES, _SPARE_DIGITS = 2, 3


def shown(survey: Survey, setting: str) -> set[str]:
    """The values of `decimal` or `date_order` that some column of the file leaves no doubt about."""
    found = (_fitting(evidence, setting) for evidence in _leaves(survey.columns.values()))
    return {fitting[0] for fitting in found if len(fitting) == 1}


def _leaves(columns: Iterable[Evidence | Type]) -> Iterator[Evidence]:
    for column in columns:
        if isinstance(column, Evidence):
            yield from [column] if column.kinds == {"scalar"} else _leaves(column.fields.values())


def _fitting(evidence: Evidence, setting: str) -> list[str]:
    return (
        []
        if "whole" in evidence.forms
        else [value for value in CHOICES[setting] if value in evidence.forms]
    )


@dataclass
class Chooser:
    """For one column of one file."""

    pinned: dict[str, str]  # the settings that the contract will state
    survey: Survey
    nulls: frozenset[str]  # the contract's `null_values`
    doubt: str | None = None  # the setting that would have given a better type

    def type_of(self, evidence: Evidence | Type) -> Type:
        if isinstance(evidence, Type):
            return evidence
        if not evidence.nulls <= self.nulls:
            return STRING
        if len(evidence.kinds) != 1:
            return STRING if evidence.kinds else VOID
        if "scalar" in evidence.kinds:
            return self._scalar(evidence)
        fields = tuple((name, self.type_of(inner)) for name, inner in evidence.fields.items())
        if "array" in evidence.kinds:
            return Type("ARRAY", fields=fields)
        # Delta refuses these characters in a field's name, and an inner field can have no alias.
        awkward = any(re.search(r"^$|[ ,;{}()=\n\t]", name) for name, _ in fields)
        if (
            awkward
            or len(fields) > MOST_FIELDS
            or len({loose(name) for name, _ in fields}) < len(fields)
        ):
            return STRING
        return Type("STRUCT", fields=fields) if fields else VOID

    def _scalar(self, evidence: Evidence) -> Type:
        forms = evidence.forms
        if "boolean" in forms:
            return BOOLEAN
        if "whole" in forms:
            digits = evidence.digits["."][0]
            is_counted = (
                self.survey.format != "csv" and digits <= _MOST_DIGITS
            )  # in CSV, so long a number is a code
            return (
                LONG
                if digits <= _LONG_DIGITS
                else Type("DECIMAL", (_MOST_DIGITS, 0))
                if is_counted
                else STRING
            )
        if "iso" in forms or self._settled(evidence, "date_order"):
            return TIMESTAMP if evidence.has_time else DATE
        if mark := self._settled(evidence, "decimal"):
            whole, places = evidence.digits[mark]
            if places > _LONGEST_FRACTION and whole + places <= 21 and whole < 16:
                return DOUBLE
            return _decimal(whole + _SPARE_DIGITS, places + _SPARE_PLACES)
        return (
            DOUBLE
            if "scientific" in forms and "." not in forms and self.pinned.get("decimal") != ","
            else STRING
        )

    def _settled(self, evidence: Evidence, setting: str) -> str | None:
        fitting = _fitting(evidence, setting)
        if self.pinned.get(setting) in fitting:
            return self.pinned[setting]
        if len(fitting) == 1 and setting not in self.pinned:
            return fitting[0]
        if fitting:
            self.doubt = setting
        return None


def null_values(surveys: list[Survey], pinned: dict[str, str]) -> frozenset[str]:
    """They hold for every column, so one that may be a value of some text column is not proposed."""
    marked = [
        (survey, found) for survey in surveys for found in _with_nulls(survey.columns.values())
    ]
    chosen = frozenset(text for _, evidence in marked for text in evidence.nulls)
    while True:
        types = [
            (evidence.nulls, Chooser(pinned, survey, chosen).type_of(evidence))
            for survey, evidence in marked
        ]
        among_values = {
            text for nulls, type in types if type not in (STRING, VOID) for text in nulls
        }
        among_texts = {text for nulls, type in types if type == STRING for text in nulls}
        if (fewer := chosen & (SURE_NULLS | (among_values - among_texts))) == chosen:
            return chosen
        chosen = fewer


def _with_nulls(columns: Iterable[Evidence | Type]) -> Iterator[Evidence]:
    for column in columns:
        if isinstance(column, Evidence):
            yield from [column] if column.nulls else _with_nulls(column.fields.values())


def common_type(types: Iterable[Type]) -> Type:
    """The type that holds the values of all files. What never had a value is text."""
    return _filled(reduce(_wider, types, VOID))


def _filled(type: Type) -> Type:
    return (
        STRING
        if type == VOID
        else Type(type.kind, type.size, tuple((n, _filled(t)) for n, t in type.fields))
    )


def _wider(one: Type, other: Type) -> Type:
    if one == other or VOID in (one, other):
        return other if one == VOID else one
    if one.is_number and other.is_number:
        if one.kind in INTEGER_BITS and other.kind in INTEGER_BITS:
            return LONG
        if one.kind in FLOATS or other.kind in FLOATS:
            return DOUBLE
        sizes = [type.size or (_LONG_DIGITS + 1, 0) for type in (one, other)]
        return _decimal(
            max(precision - scale for precision, scale in sizes), max(scale for _, scale in sizes)
        )
    if {one, other} == {DATE, TIMESTAMP}:
        return TIMESTAMP
    if one.kind == other.kind and one.is_nested:
        fields = {name.lower(): (name, inner) for name, inner in one.fields}
        for name, inner in other.fields:
            first_name, first = fields.get(name.lower(), (name, VOID))
            fields[name.lower()] = first_name, _wider(first, inner)
        return Type(one.kind, fields=tuple(fields.values()))
    return STRING


def _decimal(whole: int, places: int) -> Type:
    """Eighteen digits are stored as compactly as a LONG."""
    if whole + places > _MOST_DIGITS:
        return STRING
    return Type(
        "DECIMAL", (_LONG_DIGITS if whole + places <= _LONG_DIGITS else _MOST_DIGITS, places)
    )
