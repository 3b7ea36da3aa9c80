"""What the values of one column of one file allow its type to be."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

_CLOCK = r"(?:[01]?\d|2[0-3]):[0-5]\d(?::[0-5]\d(?:\.\d{1,6})?)?"
_DAY, _MONTH, _YEAR = r"(?:0?[1-9]|1\d|2[0-8])", r"(?:0?[1-9]|1[0-2])", r"(?:19|2\d)\d\d"
_LEAP_YEAR = r"(?:(?:19|2\d)(?:0[48]|[2468][048]|[13579][26])|2000)"
_DAYS = (
    (_DAY, _MONTH, _YEAR),
    ("(?:29|30)", "(?:0?[13-9]|1[0-2])", _YEAR),
    ("31", "(?:0?[13578]|1[02])", _YEAR),
    ("29", "0?2", _LEAP_YEAR),
)
_MONTH_AND_DAY = r"(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1\d|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)"
_ISO_LEAP_YEAR = r"(?:[2-9]\d|19)(?:0[48]|[2468][048]|[13579][26])|2000"
_ISO_DATE = rf"(?:(?:[2-9]\d|19)\d\d-{_MONTH_AND_DAY}|(?:{_ISO_LEAP_YEAR})-02-29)"
# A leading zero or a plus sign makes a code, such as a postcode or a telephone number.
_WHOLE = r"-?(?:0|[1-9]\d*)"
_FORMS = {
    "whole": _WHOLE,
    ".": rf"(?:{_WHOLE}|-?[1-9]\d{{0,2}}(?:,\d{{3}})+)(?:\.\d+)?",
    ",": rf"(?:{_WHOLE}|-?[1-9]\d{{0,2}}(?:\.\d{{3}})+)(?:,\d+)?",
    "scientific": rf"{_WHOLE}(?:\.\d+)?|-?\d(?:\.\d+)?[eE][+-]\d\d?",
    "boolean": "(?i:true|false|yes|no|sí|si)",
    "iso": rf"{_ISO_DATE}(?:[T ]{_CLOCK}(?:Z|[+-](?:0\d|1[0-4]):?[0-5]\d)?)?",
    "dmy": f"(?:{'|'.join(f'{d}[/.-]{m}[/.-]{y}' for d, m, y in _DAYS)})(?: {_CLOCK})?",
    "mdy": f"(?:{'|'.join(f'{m}[/.-]{d}[/.-]{y}' for d, m, y in _DAYS)})(?: {_CLOCK})?",
}
NUMBER_FORMS = frozenset({"whole", ".", ",", "scientific"})
TIME_FORMS = frozenset({"iso", "dmy", "mdy"})
# Texts that often stand for null. The second kind may also be a value, as NA is for Namibia.
SURE_NULLS, LIKELY_NULLS = (
    frozenset({"NULL", "null", "\\N"}),
    frozenset({"NA", "N/A", "#N/A", "None", "NaN", "nan"}),
)
NULLS = SURE_NULLS | LIKELY_NULLS
MOST_FIELDS = 200  # an object with more keys is a dictionary of values, not a structure


class Number(str):
    """A JSON number, as it was written."""


@dataclass
class Evidence:
    forms: set[str] = field(default_factory=lambda: set(_FORMS))  # those that every value has
    kinds: set[str] = field(default_factory=set)  # scalar, object and array
    digits: dict[str, tuple[int, int]] = field(
        default_factory=dict
    )  # before and after each decimal mark
    has_time: bool = False
    nulls: set[str] = field(
        default_factory=set
    )  # those of NULLS that it has; they show nothing else
    fields: dict[str, "Evidence"] = field(default_factory=dict)  # an array's is "element"

    def add_texts(self, texts: Sequence[str]) -> None:
        texts = self._without_nulls(texts)
        if self.kinds and not self.forms:
            return
        values = pc.unique(pc.utf8_trim_whitespace(pa.array(texts, pa.string())))
        values = values.filter(pc.not_equal(values, ""))
        if not len(values):
            return
        self.kinds.add("scalar")
        # Trying one value first spares most forms a pass over all of them.
        likely = (form for form in self.forms if re.fullmatch(_FORMS[form], values[0].as_py()))
        self.forms = {form for form in likely if _all_match(values, _FORMS[form])}
        if self.forms & TIME_FORMS:
            self.has_time = self.has_time or pc.any(pc.match_substring(values, ":")).as_py()
        for mark in self.forms & {".", ","}:
            before, after = self.digits.get(mark, (0, 0))
            self.digits[mark] = (
                max(before, _longest(values, rf"[{mark}].*|\D")),
                max(after, _longest(values, rf"^[^{mark}]*[{mark}]?")),
            )

    def _without_nulls(self, texts: Sequence[str]) -> Sequence[str]:
        if NULLS.isdisjoint(texts):
            return texts
        self.nulls.update(text for text in texts if text in NULLS and type(text) is str)
        return [text for text in texts if text not in NULLS or type(text) is not str]

    def add_json(self, values: list[Any]) -> None:
        """JSON shows what is a number, so text in quotes can only turn out to be a date."""
        by_type: dict[type, list[Any]] = {}
        for value in values:
            by_type.setdefault(type(value), []).append(value)
        if str in by_type and (texts := self._without_nulls(by_type.pop(str))):
            by_type[str] = list(texts)
        for kind, forms in ((Number, NUMBER_FORMS - {","}), (bool, {"boolean"}), (str, TIME_FORMS)):
            if kind in by_type:
                self.kinds.add("scalar")
                self.forms &= set() if kind is str and "" in by_type[kind] else forms
                self.add_texts(by_type[kind] if kind is Number else list(map(str, by_type[kind])))
        if list in by_type:
            self.kinds.add("array")
            self.fields.setdefault("element", Evidence()).add_json(
                [item for items in by_type[list] for item in items]
            )
        if dict in by_type:
            self.kinds.add("object")
            for key, inner in by_key(by_type[dict]).items():
                if key in self.fields or len(self.fields) <= MOST_FIELDS:
                    self.fields.setdefault(key, Evidence()).add_json(inner)


def by_key(objects: list[dict[str, Any]]) -> dict[str, list[Any]]:
    values: dict[str, list[Any]] = {}
    for found in objects:
        for key, value in found.items():
            values.setdefault(key, []).append(value)
    return values


def _all_match(values: pa.Array, pattern: str) -> bool:
    return bool(pc.all(pc.match_substring_regex(values, f"^(?:{pattern})$")).as_py())


def _longest(values: pa.Array, without: str) -> int:
    return int(pc.max(pc.utf8_length(pc.replace_substring_regex(values, without, ""))).as_py())
