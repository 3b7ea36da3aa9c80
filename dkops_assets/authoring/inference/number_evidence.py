"""Finds out with which decimal marks a run could read a column's texts as numbers.

`evidence` feeds in the texts. The run's own `read_number` judges them, but only one text of each
shape. A shape is a text with all its digits made alike: "-1,234.50" has the shape "-1,111.11". Even
millions of numbers have only a few shapes.
"""

import re
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from dkops_assets.contracts.types.spark_types import Type
from dkops_assets.formats.values.model import COMMA, DOT, UNKNOWN, Misfit
from dkops_assets.formats.values.numbers import needs_decimal_mark, read_number

_DOUBLE = Type("DOUBLE")
# Wider than any column can be, so that only a number's spelling is judged, and not its size.
_ANY_DECIMAL = Type("DECIMAL", (76, 38))
_INFINITIES = frozenset({"Infinity", "-Infinity", "Inf", "-Inf"})  # as a run reads them

# A trait is something about a number's spelling that bears on its type, as by showing a code.
_PATTERN_OF_TRAIT = {
    "leading zero": re.compile(r"[^0-9.,]*0[0-9].*"),  # 08001
    "letter": re.compile(r"[0-9]+[eE][0-9]+"),  # 12E4, with neither a decimal mark nor a sign
    "plus": re.compile(r"\+.*"),
    "minus": re.compile(r"[-\u2212\u2013].*"),
    "list mark": re.compile(r"\([0-9]+\)|[0-9]+[-.,]"),  # (1), 1- or 1.
    "only digits": re.compile(r"[0-9]+"),
    "groups": re.compile(r"[0-9]+(?:[^0-9,][0-9]{3}){2,}"),  # 600 111 222 or 192.168.100.200
    "mark": re.compile(r".*[.,].*"),
    # Over 17 significant digits, which no DOUBLE keeps. A shape hides those of a number below 1.
    "long": re.compile(r"[^0-9]*[1-9](?:[^0-9]*[0-9]){17}.*"),
}


@dataclass
class NumberEvidence:
    """What the values of one column of one file have shown of being numbers.

    Attributes:
        marks: The decimal marks with which a run reads every value. Empty if they are no numbers.
        digits: For each decimal mark, the most digits that a value has before and after it.
        fewest_digits: The number of digits of the shortest value.
        has_digits: Whether some value is written with digits, as infinity is not.
        needs_double: Whether some value has an exponent, or is infinite.
        has_real_numbers: Whether some value is a number in the file itself, as JSON has them.
        ambiguous: The first value, such as 1,234, that is another number with each mark.
        examples: For each trait that some value has, the first such value.
        shared_traits: The traits that all values have.
    """

    marks: set[str] = field(default_factory=lambda: {DOT, COMMA})
    digits: dict[str, tuple[int, int]] = field(default_factory=dict)
    fewest_digits: int = 2**31
    has_digits: bool = False
    needs_double: bool = False
    has_real_numbers: bool = False
    ambiguous: str | None = None
    examples: dict[str, str] = field(default_factory=dict)
    shared_traits: set[str] = field(default_factory=lambda: set(_PATTERN_OF_TRAIT))

    def add_texts(self, texts: pa.Array) -> int:
        """Take note of some trimmed texts, and return how many in a row could still be numbers."""
        # Trying one text first spares a column of words a pass over all of them.
        if not any(_is_number(texts[0].as_py(), mark) for mark in self.marks):
            self.marks.clear()
            return 0
        for shape, position in _list_shapes(texts):
            self.marks = {mark for mark in self.marks if _is_number(shape, mark)}
            if not self.marks:
                return position
            for mark in self.marks:
                self._measure(shape, written_mark=mark, mark=mark)
            self._add_traits(shape, texts[position].as_py())
        return len(texts)

    def add_real_numbers(self, texts: pa.Array) -> int:
        """Take note of JSON numbers, and return how many in a row could still be numbers.

        No decimal mark applies to such a number, so it fits both and proves neither.
        """
        self.has_real_numbers = True
        self.shared_traits.clear()
        for shape, position in _list_shapes(texts):
            if not self.marks or shape in _INFINITIES or not _is_number(shape, DOT):
                self.marks.clear()
                return position
            for mark in self.marks:
                self._measure(shape, written_mark=DOT, mark=mark)
        return len(texts)

    def _measure(self, shape: str, written_mark: str, mark: str) -> None:
        """Raise `digits` for `mark` to those of a number whose decimal mark is `written_mark`."""
        mantissa, _, exponent = shape.lower().partition("e")
        if exponent or shape in _INFINITIES:
            self.needs_double = True
        if shape not in _INFINITIES:
            self.has_digits = True
        whole, _, fraction = mantissa.partition(written_mark)
        most_before, most_after = self.digits.get(mark, (0, 0))
        self.digits[mark] = (
            max(most_before, _count_digits(whole)),
            max(most_after, _count_digits(fraction)),
        )

    def _add_traits(self, shape: str, text: str) -> None:
        """Take note of how a number is spelled. `text` is a value that has this shape."""
        self.fewest_digits = min(self.fewest_digits, _count_digits(shape))
        if not self.ambiguous and needs_decimal_mark(shape, UNKNOWN):
            self.ambiguous = text
        for trait, pattern in _PATTERN_OF_TRAIT.items():
            if pattern.fullmatch(shape):
                self.examples.setdefault(trait, text)
            else:
                self.shared_traits.discard(trait)


def _is_number(text: str, mark: str) -> bool:
    """Tell whether a run reads a text as a number, if it has this decimal mark."""
    if text in _INFINITIES:
        return True
    target = _DOUBLE if "e" in text.lower() else _ANY_DECIMAL
    try:
        read_number(text, target, mark)
    except Misfit:
        return False
    return True


def _list_shapes(texts: pa.Array) -> list[tuple[str, int]]:
    """Return the different shapes of some texts in their order, each with its first position."""
    # A first digit of 0 matters, as 0,123 has one meaning and 1,123 has two.
    starts_with_zero = pc.match_substring_regex(texts, "^[^0-9]*0")
    shapes = pc.if_else(
        starts_with_zero, _replace_digits(texts, b"0"), _replace_digits(texts, b"1")
    )
    # So do the digits of an exponent that may be beyond a DOUBLE.
    has_long_exponent = pc.match_substring_regex(texts, "[eE][+-]?[0-9]{3}")
    shapes = pc.if_else(has_long_exponent, texts, shapes)
    distinct = pc.unique(shapes)
    positions = pc.index_in(distinct, value_set=shapes)
    return list(zip(distinct.to_pylist(), positions.to_pylist(), strict=True))


def _replace_digits(texts: pa.Array, digit: bytes) -> pa.Array:
    """Return texts, of which none is null, with this digit in place of every digit."""
    _, offsets, data = texts.buffers()
    replaced = data.to_pybytes().translate(bytes.maketrans(b"0123456789", digit * 10))
    buffers = [None, offsets, pa.py_buffer(replaced)]
    return pa.Array.from_buffers(pa.string(), len(texts), buffers, offset=texts.offset)


def _count_digits(text: str) -> int:
    return sum(map(str.isdigit, text))
