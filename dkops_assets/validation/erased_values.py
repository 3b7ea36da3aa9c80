"""Tells in Python whether a typed value is an erased subject's, as `erased_rows` does in SQL for a column.

Bronze uses it for the values that it finds in records, and for the columns of a delivery that it judges with no JVM.
"""

import re
from decimal import ROUND_HALF_UP, Context, Decimal
from hashlib import sha256

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dkops_assets.contracts.models.subjects import Spelling, spelling_of
from dkops_assets.contracts.types.spark_types import FLOATS, INTEGER_BITS, Type
from dkops_assets.graph.subjects import SubjectColumn
from dkops_assets.validation.erased_rows import salted_hash, spellings
from dkops_assets.validation.erasure_list import HASH_LENGTH, TEXT_TIDYINGS, ErasureList

# The texts that Spark casts to a number, by the tidying that such a cast is.
_CASTABLE = {
    "integer": re.compile(r"[+-]?[0-9]+"),
    "decimal": re.compile(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,9})?"),
}
_IGNORED_BY_A_CAST = "".join(map(chr, [*range(33), 127]))  # around a number
_COMPARED_DIGITS = Context(prec=38, rounding=ROUND_HALF_UP, traps=[])
_DOUBLE = Type("DOUBLE")
_COMPARED_STEP = Decimal("1e-12")


class ErasedValues:
    """The erased subjects of one column, in every spelling that its flows join."""

    def __init__(self, erased: ErasureList, column: SubjectColumn) -> None:
        subject = column.subject
        kinds: tuple[Spelling, ...] = ("text", "number", "date")
        self._salts = {spelling: erased.salt(subject, spelling) for spelling in kinds}
        self._hashes = {spelling: set(erased.listed(subject, spelling)) for spelling in kinds}
        self._tidyings = [name for name in TEXT_TIDYINGS if name in column.tidyings]
        self._tidied_hashes = set(erased.listed(subject, "text", self._tidyings))
        self._casts = [form for name, form in _CASTABLE.items() if name in column.tidyings]

    def find_in(self, values: pa.Array, kind: Type) -> np.ndarray:
        """Tell for each value of a text, number or date column whether it is an erased subject's."""
        spelling = spelling_of(kind)
        assert spelling
        encoded = values.dictionary_encode()
        texts = encoded.dictionary.cast(pa.string())
        if spelling == "text" and (self._tidyings or self._casts):
            found = list(map(self.has_text, texts.to_pylist()))
        elif spelling == "number" and kind.kind not in INTEGER_BITS:
            found = [self.has_number(Decimal(text), kind) for text in texts.to_pylist()]
        else:  # the text is hashed as it stands, which is the usual case, and is worth a short way
            salted = pc.binary_join_element_wise(self._salts[spelling], texts, "").cast(pa.binary())
            hashes = self._hashes[spelling]
            found = [
                sha256(text).hexdigest()[:HASH_LENGTH] in hashes for text in salted.to_pylist()
            ]
        is_found = pa.array(found, pa.bool_()).take(encoded.indices).fill_null(False)
        return np.array(is_found, bool)

    def has_text(self, text: str) -> bool:
        if self._is_listed("text", text):
            return True
        tidied = text
        for name in self._tidyings:
            tidied = TEXT_TIDYINGS[name](tidied)
        if self._tidyings and self._hash("text", tidied) in self._tidied_hashes:
            return True
        number = text.strip(_IGNORED_BY_A_CAST)
        is_cast = any(form.fullmatch(number) for form in self._casts)
        return is_cast and self.has_number(Decimal(number), _DOUBLE)

    def has_number(self, number: Decimal, kind: Type) -> bool:
        """A float is given by its shortest text, and is compared to 12 places, as a text that is cast is too."""
        if kind.kind in FLOATS:
            number = _COMPARED_DIGITS.quantize(
                number, _COMPARED_STEP
            )  # NaN, which is nobody's, if it is too large
        text = spellings(str(number)).get("number")
        return text is not None and self._is_listed("number", text)

    def has_date(self, iso_text: str) -> bool:
        return self._is_listed("date", iso_text)

    def _is_listed(self, spelling: Spelling, text: str) -> bool:
        return self._hash(spelling, text) in self._hashes[spelling]

    def _hash(self, spelling: Spelling, text: str) -> str:
        return salted_hash(self._salts[spelling], text.encode(errors="replace"))
