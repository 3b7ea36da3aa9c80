"""Gathers what the values of one column of one file allow the column's type to be.

A form is a way to write a value, such as a whole number or a date with the day first. A column
starts with all forms, and loses each one that some value does not have. `survey` feeds in the
values, and `type_choice` reads the result.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from dkops_assets.formats.arrays import matches_whole
from dkops_assets.formats.samples import NULL_TEXTS

# 9:30, 09:30:15 or 09:30:15.123456
_CLOCK = r"(?:[01]?\d|2[0-3]):[0-5]\d(?::[0-5]\d(?:\.\d{1,6})?)?"
_YEAR = r"(?:19|2\d)\d\d"
_LEAP_YEAR = r"(?:(?:19|2\d)(?:0[48]|[2468][048]|[13579][26])|2000)"
# The days that exist, as patterns for the day, the month and the year.
_REAL_DAYS = (
    (r"(?:0?[1-9]|1\d|2[0-8])", "(?:0?[1-9]|1[0-2])", _YEAR),
    ("(?:29|30)", "(?:0?[13-9]|1[0-2])", _YEAR),
    ("31", "(?:0?[13578]|1[02])", _YEAR),
    ("29", "0?2", _LEAP_YEAR),
)
_DAY_FIRST = "|".join(f"{day}[/.-]{month}[/.-]{year}" for day, month, year in _REAL_DAYS)
_MONTH_FIRST = "|".join(f"{month}[/.-]{day}[/.-]{year}" for day, month, year in _REAL_DAYS)
# The 03-25 of 2026-03-25, for every day but February 29.
_ISO_MONTH_AND_DAY = (
    r"(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1\d|2[0-8])"
    r"|(?:0[13-9]|1[0-2])-(?:29|30)"
    r"|(?:0[13578]|1[02])-31)"
)
_ISO_LEAP_YEAR = r"(?:[2-9]\d|19)(?:0[48]|[2468][048]|[13579][26])|2000"
_ISO_DATE = rf"(?:(?:[2-9]\d|19)\d\d-{_ISO_MONTH_AND_DAY}|(?:{_ISO_LEAP_YEAR})-02-29)"
# A leading zero or a plus sign makes a code, such as a postcode or a telephone number.
_WHOLE = r"-?(?:0|[1-9]\d*)"
# The forms "." and "," are numbers with that decimal mark.
_PATTERN_OF_FORM = {
    "whole": _WHOLE,
    ".": rf"(?:{_WHOLE}|-?[1-9]\d{{0,2}}(?:,\d{{3}})+)(?:\.\d+)?",
    ",": rf"(?:{_WHOLE}|-?[1-9]\d{{0,2}}(?:\.\d{{3}})+)(?:,\d+)?",
    "scientific": rf"{_WHOLE}(?:\.\d+)?|-?\d(?:\.\d+)?[eE][+-]\d\d?",
    "boolean": "(?i:true|false|yes|no|sí|si)",
    "iso": rf"{_ISO_DATE}(?:[T ]{_CLOCK}(?:Z|[+-](?:0\d|1[0-4]):?[0-5]\d)?)?",
    "dmy": f"(?:{_DAY_FIRST})(?: {_CLOCK})?",
    "mdy": f"(?:{_MONTH_FIRST})(?: {_CLOCK})?",
}
_JSON_NUMBER_FORMS = frozenset({"whole", ".", "scientific"})
_TIME_FORMS = frozenset({"iso", "dmy", "mdy"})
MOST_FIELDS = 200  # An object with more keys is a dictionary of values, not a structure.


class NumberText(str):
    """A JSON number, as it was written.

    `survey` parses numbers into this class, so that 1.50 keeps its digits and differs from "1.50".
    """


@dataclass
class Evidence:
    """What the values of one column, or of one field inside it, have shown so far.

    Attributes:
        forms: The forms that every value has.
        kinds: Which of "scalar", "object" and "array" occur among the values.
        digits: For each decimal mark, the most digits that a value has before and after it.
        has_time: Whether some date has a time of day.
        nulls: The texts among the values that often stand for null. They show nothing else.
        fields: The evidence for each key of the objects. For arrays' items, the key is "element".
    """

    forms: set[str] = field(default_factory=lambda: set(_PATTERN_OF_FORM))
    kinds: set[str] = field(default_factory=set)
    digits: dict[str, tuple[int, int]] = field(default_factory=dict)
    has_time: bool = False
    nulls: set[str] = field(default_factory=set)
    fields: dict[str, "Evidence"] = field(default_factory=dict)

    def add_texts(self, texts: Sequence[str]) -> None:
        """Narrow the forms down to those that these texts have too. Blank texts show nothing.

        Texts such as NULL or NA do not narrow the forms either, and are collected in `nulls`. This
        also updates `kinds`, `digits` and `has_time`.
        """
        texts = self._set_nulls_aside(texts)
        if self.kinds and not self.forms:
            return  # The column can only be text, whatever else it holds.
        values = pc.unique(pc.utf8_trim_whitespace(pa.array(texts, pa.string())))
        values = values.filter(pc.not_equal(values, ""))
        if not len(values):
            return
        self.kinds.add("scalar")
        self.forms = {form for form in self.forms if _all_have_form(values, form)}
        if self.forms & _TIME_FORMS and not self.has_time:
            self.has_time = pc.any(pc.match_substring(values, ":")).as_py()
        for mark in self.forms & {".", ","}:
            self._count_digits(values, mark)

    def add_json(self, values: list[Any]) -> None:
        """Take note of parsed JSON values, and of all that is nested in them.

        JSON itself shows what is a number or a boolean, so a string can only turn out to be a date.
        """
        by_type: dict[type, list[Any]] = {}
        for value in values:
            by_type.setdefault(type(value), []).append(value)
        strings = self._set_nulls_aside(by_type.get(str, []))

        if NumberText in by_type:
            self._add_json_scalars(by_type[NumberText], _JSON_NUMBER_FORMS)
        if bool in by_type:
            self._add_json_scalars(list(map(str, by_type[bool])), frozenset({"boolean"}))
        if "" in strings:  # Unlike an empty cell, this is a value, and no date.
            self._add_json_scalars(strings, frozenset())
        elif strings:
            self._add_json_scalars(strings, _TIME_FORMS)
        if list in by_type:
            self.kinds.add("array")
            items = list(chain.from_iterable(by_type[list]))
            self.fields.setdefault("element", Evidence()).add_json(items)
        if dict in by_type:
            self.kinds.add("object")
            for key, inner_values in group_by_key(by_type[dict]).items():
                # One key over the limit is kept, so that `type_choice` sees that there are too
                # many.
                if key in self.fields or len(self.fields) <= MOST_FIELDS:
                    self.fields.setdefault(key, Evidence()).add_json(inner_values)

    def _add_json_scalars(self, texts: Sequence[str], possible_forms: frozenset[str]) -> None:
        """Take note of the texts of JSON values whose JSON type allows only some of the forms."""
        self.kinds.add("scalar")
        self.forms &= possible_forms
        self.add_texts(texts)

    def _set_nulls_aside(self, texts: Sequence[str]) -> Sequence[str]:
        """Add the texts that may stand for null to `nulls`, and return the other texts.

        Only a plain str can stand for null. A subclass marks a quoted cell or a JSON number.
        """
        if NULL_TEXTS.isdisjoint(texts):
            return texts
        self.nulls.update(text for text in texts if text in NULL_TEXTS and type(text) is str)
        return [text for text in texts if text not in NULL_TEXTS or type(text) is not str]

    def _count_digits(self, numbers: pa.Array, mark: str) -> None:
        """Raise `digits` for a decimal mark to the most that these numbers have around it."""
        most_before, most_after = self.digits.get(mark, (0, 0))
        # For "-1,234.50" and the mark ".", these two patterns leave "1234" and "50".
        before = _measure_longest(numbers, without=rf"[{mark}].*|\D")
        after = _measure_longest(numbers, without=rf"^[^{mark}]*[{mark}]?")
        self.digits[mark] = (max(most_before, before), max(most_after, after))


def group_by_key(objects: list[dict[str, Any]]) -> dict[str, list[Any]]:
    """Return the values that some JSON objects have under each key, in the order first seen."""
    values: dict[str, list[Any]] = {}
    for members in objects:
        for key, value in members.items():
            values.setdefault(key, []).append(value)
    return values


def _all_have_form(values: pa.Array, form: str) -> bool:
    """Tell whether all of some texts, of which there is at least one, are written in a form."""
    pattern = _PATTERN_OF_FORM[form]
    # Trying one value first spares most forms a pass over all of them.
    if not re.fullmatch(pattern, values[0].as_py()):
        return False
    return bool(pc.all(matches_whole(values, pattern)).as_py())


def _measure_longest(values: pa.Array, without: str) -> int:
    """Return the length of the longest text, once the matches of a pattern are taken out."""
    remainders = pc.replace_substring_regex(values, without, "")
    return int(pc.max(pc.utf8_length(remainders)).as_py())
