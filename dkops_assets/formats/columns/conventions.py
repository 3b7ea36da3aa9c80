"""Finds what a column's texts prove about their decimal mark, or about the order of their days and months."""

import pyarrow as pa
import pyarrow.compute as pc

from dkops_assets.formats import records
from dkops_assets.formats.arrays import has_any, matches_whole
from dkops_assets.formats.values.model import COMMA, DOT, PADDING
from dkops_assets.formats.values.numbers import COMMA_FORM, DOT_FORM, shown_mark
from dkops_assets.formats.values.times import shown_order

_FIRST_FEW = 20  # nearly always prove what all the texts would
_LONGEST_DATE_START = len("25/03/2026 ")


def find_marks(texts: pa.Array) -> set[str]:
    """Return the decimal marks that some of the texts prove."""
    if len(texts) < records.BULK_ROWS:
        return _marks_of_each(texts)
    marks = set()
    for mark, other in ((DOT, COMMA), (COMMA, DOT)):
        # A text proves a mark by having it, or by having the other one twice, which then stands between thousands.
        candidates = [texts.filter(pc.match_substring(texts, mark))] if has_any(texts, mark) else []
        if has_any(texts, other):
            candidates.append(texts.filter(pc.greater(pc.count_substring(texts, other), 1)))
        if any(_some_prove(found, mark) for found in candidates):
            marks.add(mark)
    return marks


def _some_prove(texts: pa.Array, mark: str) -> bool:
    if mark in _marks_of_each(texts.slice(0, _FIRST_FEW)):
        return True
    trimmed = pc.utf8_trim(texts, PADDING)
    other_form = COMMA_FORM if mark == DOT else DOT_FORM
    return mark in _marks_of_each(
        trimmed.filter(pc.invert(matches_whole(trimmed, other_form.pattern))).unique()
    )


def _marks_of_each(texts: pa.Array) -> set[str]:
    shown = (shown_mark(text.strip(PADDING)) for text in texts.to_pylist() if text)
    return {mark for mark in shown if mark}


def find_orders(texts: pa.Array) -> set[str]:
    """Return the orders of day and month that some of the texts prove."""
    if len(texts) >= records.BULK_ROWS:
        starts = pc.utf8_slice_codeunits(pc.utf8_trim(texts, PADDING), 0, _LONGEST_DATE_START)
        texts = starts.unique()  # without their times of day, few of them differ
    shown = (shown_order(text.strip(PADDING)) for text in texts.to_pylist() if text)
    return {order for order in shown if order}
