"""Finds what a column's texts prove about their decimal mark, or their order of day and month.

`5,25` proves a decimal comma, where `1,234` proves nothing. `25/03/2026` proves that the day comes
first. The survey of a file calls this for each batch. Small batches are judged text by text, and
in large ones Arrow first narrows the texts down.
"""

import pyarrow as pa
import pyarrow.compute as pc

from dkops_assets.formats import records
from dkops_assets.formats.arrays import matches_whole, may_have_character
from dkops_assets.formats.values.model import COMMA, DOT, PADDING
from dkops_assets.formats.values.numbers import COMMA_FORM, DOT_FORM, detect_decimal_mark
from dkops_assets.formats.values.times import detect_date_order

_FIRST_FEW = 20  # So many texts nearly always prove what all of them would.
_LONGEST_DATE_START = len("25/03/2026 ")


def find_marks(texts: pa.Array) -> set[str]:
    """Return the decimal marks, "." and ",", that at least one of the texts proves."""
    # BULK_ROWS is the size from which calling Arrow is quicker than a loop in Python.
    if len(texts) < records.BULK_ROWS:
        return _find_marks_one_by_one(texts)
    marks = set()
    for mark, other_mark in ((DOT, COMMA), (COMMA, DOT)):
        # A text can only prove a mark by having it, or by having the other mark twice, which then
        # stands between thousands.
        candidates = []
        if may_have_character(texts, mark):
            candidates.append(texts.filter(pc.match_substring(texts, mark)))
        if may_have_character(texts, other_mark):
            candidates.append(texts.filter(pc.greater(pc.count_substring(texts, other_mark), 1)))
        if any(_is_mark_proved(group, mark) for group in candidates):
            marks.add(mark)
    return marks


def find_orders(texts: pa.Array) -> set[str]:
    """Return the orders of day and month, "dmy" and "mdy", that some of the texts prove."""
    if len(texts) >= records.BULK_ROWS:
        # Without their times of day, few of the texts differ.
        dates = pc.utf8_slice_codeunits(pc.utf8_trim(texts, PADDING), 0, _LONGEST_DATE_START)
        texts = dates.unique()
    orders = (detect_date_order(text.strip(PADDING)) for text in texts.to_pylist() if text)
    return {order for order in orders if order}


def _is_mark_proved(texts: pa.Array, mark: str) -> bool:
    """Tell whether any of many texts proves a decimal mark, judging few of them in Python."""
    if mark in _find_marks_one_by_one(texts.slice(0, _FIRST_FEW)):
        return True
    # A text that is also a number under the other mark proves nothing.
    other_form = COMMA_FORM if mark == DOT else DOT_FORM
    trimmed = pc.utf8_trim(texts, PADDING)
    candidates = trimmed.filter(pc.invert(matches_whole(trimmed, other_form.pattern)))
    return mark in _find_marks_one_by_one(candidates.unique())


def _find_marks_one_by_one(texts: pa.Array) -> set[str]:
    """Return the decimal marks that the texts prove, judging each text in Python."""
    marks = (detect_decimal_mark(text.strip(PADDING)) for text in texts.to_pylist() if text)
    return {mark for mark in marks if mark}
