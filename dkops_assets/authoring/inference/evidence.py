"""Gathers what the values of one column of one file allow the column's type to be.

A column starts as one that could hold booleans, numbers or dates, and loses each of these that some
value is not. `survey` feeds in the values, and `type_choice` reads the result. A figure is a value
that looks like a number or a date, whether or not a run can read it.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from dkops_assets.authoring.inference.number_evidence import NumberEvidence
from dkops_assets.authoring.inference.time_evidence import TimeEvidence
from dkops_assets.formats.arrays import matches_whole
from dkops_assets.formats.csv.splitting import Quoted
from dkops_assets.formats.samples import NULL_TEXTS
from dkops_assets.formats.values.model import PADDING
from dkops_assets.formats.values.times import MONTHS

MOST_FIELDS = 200  # An object with more keys is a dictionary of values, not a structure.
# A run also reads 1, 0 and single letters as booleans, but those are as often numbers and codes.
_BOOLEAN_WORD = "(?i:true|false|yes|no|sí|si|verdadero|falso)"
_FIGURE = re.compile(
    # Digits and punctuation, perhaps with a sign of currency, or a few letters such as CET after.
    r"[\s(+\u2212\u2013$€£<>~.,-]*\d[\d\s.,:/'\u2019TZ_+%$€£)-]*(?:e[+-]?\d+| [a-z]{2,4})?"
    # An amount after its currency, as in EUR 12.50 or R$ 5,00.
    r"|(?:(?-i:[A-Z]{3} )|[a-z]{0,2}[$¥₹] ?)-?\d[\d\s.,]*"
    # A month's name that a number follows.
    rf"|(?:.*[^a-z])?(?:{'|'.join(MONTHS)})[-/.,' ]+\d.*"
    # 25. März 2026, in any language.
    r"|\d\d?\.?[-/ ]?[^\W\d]{3,10}\.?[-/ ]?\d{4}.*|\d{4}年.*",
    re.IGNORECASE,
)
_LONGEST_FIGURE = 64
_TEXTS_JUDGED = 100  # of each batch, to estimate how many are figures


class NumberText(str):
    """A JSON number, as it was written.

    `survey` parses numbers into this class, so that 1.50 keeps its digits and differs from "1.50".
    """


@dataclass
class Evidence:
    """What the values of one column, or of one field inside it, have shown so far.

    Attributes:
        time_zone: The project's time zone.
        kinds: Which of "scalar", "object" and "array" occur among the values.
        is_boolean: Whether every scalar is a boolean.
        numbers: What the scalars show of being numbers.
        times: What the scalars show of being dates.
        first_value: The first scalar, as an example for messages.
        obstacle: The scalar after which the column could only be text.
        figure_lead: About how many more of the scalars are figures, than are not.
        nulls: The texts among the values that often stand for null. They show nothing else.
        fields: The evidence for each key of the objects.
        items: The evidence for the arrays' items.
    """

    time_zone: str = "UTC"
    kinds: set[str] = field(default_factory=set)
    is_boolean: bool = True
    numbers: NumberEvidence = field(default_factory=NumberEvidence)
    times: TimeEvidence = field(default_factory=TimeEvidence)
    first_value: str = ""
    obstacle: str | None = None
    figure_lead: int = 0
    nulls: set[str] = field(default_factory=set)
    fields: dict[str, "Evidence"] = field(default_factory=dict)
    items: "Evidence | None" = None

    def __post_init__(self) -> None:
        self.times.time_zone = self.time_zone

    def add_cells(self, cells: Sequence[str]) -> None:
        """Take note of the cells of a format that has only text. Blank cells show nothing.

        Texts such as NULL or NA, with or without spaces around them, are collected in `nulls`.
        """
        self._add_scalars(self._set_nulls_aside(cells, str.strip), self._judge_cells)

    def add_folder_value(self, value: str) -> None:
        """Take note of a `key=value` folder's value. Like a quoted cell, it is no null text."""
        self.add_cells([Quoted(value)])
        # Digits that a typed format holds as text are a code, but a folder's name has no choice.
        self.numbers.shared_traits.discard("only digits")

    def add_json(self, values: list[Any], has_only_text: bool = False) -> None:
        """Take note of parsed JSON values, and of all that is nested in them.

        Args:
            has_only_text: The values stand for those of a format such as XML, so that a string
                says no more than a CSV cell does.
        """
        by_type: dict[type, list[Any]] = {}
        for value in values:
            by_type.setdefault(type(value), []).append(value)

        booleans = [str(value).lower() for value in by_type.get(bool, [])]
        self._add_scalars(booleans, self._judge_cells)
        self._add_scalars(by_type.get(NumberText, []), self._judge_json_numbers)
        strings = self._set_nulls_aside(by_type.get(str, []), str)
        self._add_scalars(strings, self._judge_cells if has_only_text else self._judge_json_strings)
        if list in by_type:
            self.kinds.add("array")
            self.items = self.items or Evidence(self.time_zone)
            self.items.add_json(list(chain.from_iterable(by_type[list])), has_only_text)
        if dict in by_type:
            self.kinds.add("object")
            for key, inner_values in group_by_key(by_type[dict]).items():
                # One key over the limit is kept, so that `pooling` sees that there are too many.
                if key in self.fields or len(self.fields) <= MOST_FIELDS:
                    inner = self.fields.setdefault(key, Evidence(self.time_zone))
                    inner.add_json(inner_values, has_only_text)

    def _add_scalars(self, texts: Sequence[str], judge: Callable[[pa.Array], int]) -> None:
        """Take note of the texts of some scalars.

        Args:
            judge: Narrows down what the column can be by distinct texts, and returns how many of
                them in a row left it some type other than text.
        """
        if not texts:
            return
        self._count_figures(texts)
        if self.obstacle is not None:
            return  # The column can only be text, whatever else it holds.
        values = pc.unique(pc.utf8_trim(pa.array(texts, pa.string()), PADDING))
        values = values.filter(pc.not_equal(values, ""))
        if not len(values):
            return
        self.kinds.add("scalar")
        self.first_value = self.first_value or values[0].as_py()[:_LONGEST_FIGURE]
        typed_count = judge(values)
        if typed_count < len(values):
            self.obstacle = values[typed_count].as_py()[:_LONGEST_FIGURE]

    def _judge_cells(self, texts: pa.Array) -> int:
        """Return how many texts in a row could all be booleans, all numbers, or all dates."""
        boolean_count = 0
        if self.is_boolean:
            first_other = pc.index(matches_whole(texts, _BOOLEAN_WORD), False).as_py()
            self.is_boolean = first_other < 0
            boolean_count = len(texts) if self.is_boolean else first_other
        return max(boolean_count, self.numbers.add_texts(texts), self.times.add_texts(texts))

    def _judge_json_strings(self, texts: pa.Array) -> int:
        """Return how many JSON strings in a row could all be numbers, or all dates."""
        # JSON has booleans of its own, so "no" is a word. After "true", Debezium sends "last".
        self.is_boolean = False
        return self._judge_cells(texts)

    def _judge_json_numbers(self, texts: pa.Array) -> int:
        """Return how many JSON numbers in a row leave the column one of numbers."""
        self.is_boolean = False
        self.times.orders.clear()
        return self.numbers.add_real_numbers(texts)

    def _count_figures(self, texts: Sequence[str]) -> None:
        """Update `figure_lead` by some of the texts, taken at even steps."""
        step = len(texts) // _TEXTS_JUDGED + 1
        for text in texts[::step]:
            if is_figure(text):
                self.figure_lead += step
            elif any(map(str.isalnum, text)):  # A placeholder such as "-" counts for neither.
                self.figure_lead -= step

    def _set_nulls_aside(self, texts: Sequence[str], trim: Callable[[str], str]) -> Sequence[str]:
        """Add the texts that may stand for null to `nulls`, and return the other texts.

        Only a plain str can stand for null. A subclass marks a quoted cell.

        Args:
            trim: Gives a text as a run compares it with `null_values`.
        """
        if NULL_TEXTS.isdisjoint(map(trim, texts)):
            return texts
        others = []
        for text in texts:
            if type(text) is str and trim(text) in NULL_TEXTS:
                self.nulls.add(trim(text))
            else:
                others.append(text)
        return others


def is_figure(text: str) -> bool:
    """Tell whether a text looks like a number or a date, whether or not a run can read it."""
    return len(text) < _LONGEST_FIGURE and _FIGURE.fullmatch(text.strip(PADDING)) is not None


def group_by_key(objects: list[dict[str, Any]]) -> dict[str, list[Any]]:
    """Return the values that some JSON objects have under each key, in the order first seen."""
    values: dict[str, list[Any]] = {}
    for members in objects:
        for key, value in members.items():
            values.setdefault(key, []).append(value)
    return values
