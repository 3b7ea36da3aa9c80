"""Tells whether a cell labels its row as a total, in English or Spanish.

A plain label, such as "Grand total" or "TOTAL 2026:", can hardly mean anything else. A loose label
has further words. It may be a total, as "Total sales" is, or a name, as "Total Energies" is.
"""

import re
from enum import IntEnum

_LONGEST_LABEL = 80
_TOTAL_WORDS = frozenset(
    {"total", "totals", "totales", "grandtotal", "subtotal", "subtotals", "subtotales"}
    | {"sum", "sums", "suma", "sumas", "sumatoria", "sumatorio"}
)
# The words that a plain label may have besides those.
_QUALIFIERS = frozenset(
    {"grand", "overall", "all", "net", "sub", "report", "of", "the"}
    | {"gran", "general", "generales", "global", "final", "neto", "acumulado", "de", "del"}
)
_WORD = re.compile(r"[^\W\d_]+")  # a run of letters
_DATE = re.compile(r"[0-9]{1,4}[-/.][0-9]{1,2}[-/.][0-9]{1,4}")


class Label(IntEnum):
    """How surely a text labels a total. The greater value is the surer one."""

    NONE = 0
    LOOSE = 1
    PLAIN = 2


def classify_label(cell: object) -> Label:
    """Return how surely a cell labels its row as a total. Case, digits and signs do not matter."""
    if not isinstance(cell, str):
        return Label.NONE
    text = cell.strip()
    if len(text) > _LONGEST_LABEL:
        return Label.NONE
    words = [word for word in _WORD.findall(text.lower()) if word not in _QUALIFIERS]
    if not words:
        return Label.NONE
    if _TOTAL_WORDS.issuperset(words):
        return Label.PLAIN
    if words[0] in _TOTAL_WORDS or words[-1] in _TOTAL_WORDS:
        return Label.LOOSE
    return Label.NONE


def has_words(cell: object) -> bool:
    """Tell whether a cell is text with a letter, as "Total" is and "12.5" or "-" is not."""
    return isinstance(cell, str) and _WORD.search(cell) is not None


def has_date(cell: object) -> bool:
    """Tell whether a cell is text with a date in figures."""
    return isinstance(cell, str) and _DATE.search(cell) is not None


def may_contain_label(record_text: str) -> bool:
    """Tell whether any cell of a record may be a label. Only a false answer is sure."""
    lowered = record_text.lower()
    return any(word in lowered for word in _TOTAL_WORDS)
