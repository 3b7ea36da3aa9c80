"""Tells in Python whether a value is an erased subject's, as erased_rows.py does in SQL.

Bronze uses it for the values that it finds in records, and for the columns of a delivery that it
judges without a JVM. The erasure list has salted hashes of each value in its *spellings*: as text,
number or date. A *tidying* is what a flow does to a column, such as `trim` or a cast, and makes
several values the same person.
"""

import re
from decimal import ROUND_HALF_UP, Context, Decimal
from hashlib import sha256

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dkops_assets.contracts.models.subjects import Spelling, find_spelling
from dkops_assets.contracts.types.spark_types import FLOAT_KINDS, INTEGER_BITS, Type
from dkops_assets.graph.subjects import SubjectColumn
from dkops_assets.validation.erased_rows import list_spellings, salted_hash
from dkops_assets.validation.erasure_list import HASH_LENGTH, TEXT_TIDYINGS, ErasureList

# For each tidying that is a cast, the texts that Spark can cast in that way.
_CASTABLE = {
    # Such as "-007".
    "integer": re.compile(r"[+-]?[0-9]+"),
    # Such as "7", "7.", "-.5" or "1.5e3".
    "decimal": re.compile(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,9})?"),
}
_IGNORED_BY_A_CAST = "".join(map(chr, [*range(33), 127]))  # spaces and control characters
# Floats are compared as DECIMAL(38,12).
_COMPARED_DIGITS = Context(prec=38, rounding=ROUND_HALF_UP, traps=[])
_COMPARED_STEP = Decimal("1e-12")
_DOUBLE = Type("DOUBLE")
_SPELLINGS: tuple[Spelling, ...] = ("text", "number", "date")


class ErasedValues:
    """Tells which values of one column identify an erased subject, as they are or once tidied."""

    def __init__(self, erased: ErasureList, column: SubjectColumn) -> None:
        subject = column.subject
        self._salts = {spelling: erased.salt(subject, spelling) for spelling in _SPELLINGS}
        self._hashes = {
            spelling: set(erased.list_hashes(subject, spelling)) for spelling in _SPELLINGS
        }
        self._tidyings = [name for name in TEXT_TIDYINGS if name in column.tidyings]
        self._tidied_hashes = set(erased.list_hashes(subject, "text", self._tidyings))
        self._cast_patterns = [
            pattern for name, pattern in _CASTABLE.items() if name in column.tidyings
        ]

    def find_in(self, values: pa.Array, kind: Type) -> np.ndarray:
        """Return a boolean for each value of a column: whether it is an erased subject's.

        Args:
            kind: The column's type, which must be one of text, number or date.
        """
        spelling = find_spelling(kind)
        assert spelling
        encoded = values.dictionary_encode()  # so that each distinct value is hashed only once
        texts = encoded.dictionary.cast(pa.string())
        if spelling == "text" and self._needs_tidying(texts):
            verdicts = [self.has_text(text) for text in texts.to_pylist()]
        elif spelling == "number" and kind.kind not in INTEGER_BITS:
            verdicts = [self.has_number(Decimal(text), kind) for text in texts.to_pylist()]
        elif spelling == "text":
            verdicts = self._find_unchanged(texts, spelling, self._tidied_hashes)
        else:
            verdicts = self._find_unchanged(texts, spelling, self._hashes[spelling])
        is_erased = pa.array(verdicts, pa.bool_()).take(encoded.indices).fill_null(False)
        return np.array(is_erased, bool)

    def has_text(self, text: str) -> bool:
        """Tell whether a text is erased: as it is, once tidied, or as the number it is cast to."""
        if self._is_listed("text", text):
            return True
        tidied = text
        for name in self._tidyings:
            tidied = TEXT_TIDYINGS[name](tidied)
        if self._tidyings and self._hash("text", tidied) in self._tidied_hashes:
            return True
        number = text.strip(_IGNORED_BY_A_CAST)
        can_be_cast = any(pattern.fullmatch(number) for pattern in self._cast_patterns)
        return can_be_cast and self.has_number(Decimal(number), _DOUBLE)

    def has_number(self, number: Decimal, kind: Type) -> bool:
        """Tell whether a number is erased.

        Args:
            number: The value. For a float, it must be made from the float's shortest text.
            kind: Its column's type. A float is compared to 12 decimal places.
        """
        if kind.kind in FLOAT_KINDS:
            # A number that is too large becomes NaN, which is nobody's.
            number = _COMPARED_DIGITS.quantize(number, _COMPARED_STEP)
        text = list_spellings(str(number)).get("number")
        return text is not None and self._is_listed("number", text)

    def has_date(self, iso_text: str) -> bool:
        """Tell whether a date, given like "2026-03-01", is erased."""
        return self._is_listed("date", iso_text)

    def _needs_tidying(self, texts: pa.Array) -> bool:
        """Tell whether the column's tidyings may change any of these texts.

        Every text from a CSV file counts as trimmed, and few have anything to trim.
        """
        if self._tidyings == ["trim"] and not self._cast_patterns:
            return not pc.ascii_trim(texts, " ").equals(texts)
        return bool(self._tidyings or self._cast_patterns)

    def _find_unchanged(self, texts: pa.Array, spelling: Spelling, hashes: set[str]) -> list[bool]:
        """Tell for each text whether it has one of these hashes just as it stands.

        This is the usual case, so Arrow salts and encodes all the texts at once.
        """
        salted = pc.binary_join_element_wise(self._salts[spelling], texts, "").cast(pa.binary())
        return [sha256(text).hexdigest()[:HASH_LENGTH] in hashes for text in salted.to_pylist()]

    def _is_listed(self, spelling: Spelling, text: str) -> bool:
        return self._hash(spelling, text) in self._hashes[spelling]

    def _hash(self, spelling: Spelling, text: str) -> str:
        return salted_hash(self._salts[spelling], text.encode(errors="replace"))
