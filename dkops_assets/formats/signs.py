"""Finds what a column's texts prove about their decimal mark, or about the order of their days and months."""

import pyarrow as pa
import pyarrow.compute as pc

from dkops_assets.formats import records
from dkops_assets.formats.arrays import matches_whole
from dkops_assets.formats.values.model import COMMA, DOT, PADDING
from dkops_assets.formats.values.numbers import COMMA_FORM, DOT_FORM, shown_mark
from dkops_assets.formats.values.times import shown_order

_STARTS_AS_LOCAL_DATE = "^[^0-9]*[0-9]{1,2}[-/.]"
_LONGEST_DATE_START = len("25/03/2026 ")


def find_marks(texts: pa.Array) -> set[str]:
    """Return the decimal marks that some of the texts prove."""
    marks = set()
    if len(texts) >= records.BULK_ROWS:
        texts = pc.utf8_trim(texts.filter(pc.match_substring_regex(texts, "[.,]")), PADDING)
        reads_with_dot = matches_whole(texts, DOT_FORM.pattern)
        reads_with_comma = matches_whole(texts, COMMA_FORM.pattern)
        if pc.and_not(reads_with_dot, reads_with_comma).true_count:
            marks.add(DOT)
        if pc.and_not(reads_with_comma, reads_with_dot).true_count:
            marks.add(COMMA)
        texts = texts.filter(pc.invert(pc.or_(reads_with_dot, reads_with_comma))).unique()  # such as (1,5)
    shown = (shown_mark(text.strip(PADDING)) for text in texts.to_pylist() if text)
    return marks | {mark for mark in shown if mark}


def find_orders(texts: pa.Array) -> set[str]:
    """Return the orders of day and month that some of the texts prove."""
    if len(texts) >= records.BULK_ROWS:
        texts = pc.utf8_trim(texts.filter(pc.match_substring_regex(texts, _STARTS_AS_LOCAL_DATE)), PADDING)
        texts = pc.utf8_slice_codeunits(texts, 0, _LONGEST_DATE_START).unique()  # times of day would all differ
    shown = (shown_order(text.strip(PADDING)) for text in texts.to_pylist() if text)
    return {order for order in shown if order}
