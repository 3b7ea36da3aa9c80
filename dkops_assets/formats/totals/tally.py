"""Sets the numbers of a file's last row beside the sums of the records above that row.

`totals_row` decides from these comparisons whether the row holds totals.
"""

import re
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np

from dkops_assets.formats.columns.conventions import find_marks
from dkops_assets.formats.columns.name_matches import collect_matched_names, match_names
from dkops_assets.formats.plan import ReadingPlan
from dkops_assets.formats.records import Records
from dkops_assets.formats.totals.labels import classify_label, has_date, has_words
from dkops_assets.formats.totals.sums import (
    EXACT,
    ColumnSum,
    build_number_reader,
    read_exact_number,
)
from dkops_assets.formats.values.model import COMMA, DOT, UNKNOWN

# A program that adds binary floats is off by less than this share of the numbers' magnitude.
_FLOAT_ERROR = Decimal("1e-12")
_WHOLE_NUMBER = re.compile(r"[0-9]{1,38}(?:[.,' ][0-9]{3}){0,12}")


@dataclass(frozen=True)
class Comparison:
    """One number of the last row, beside the sum of the records above it."""

    stated: Decimal
    column: ColumnSum

    @property
    def difference(self) -> Decimal:
        """How far the number is from the sum."""
        return EXACT.subtract(self.stated, self.column.total).copy_abs()

    @property
    def is_match(self) -> bool:
        """Whether the number is the sum: exactly if both are whole, else as far as floats go."""
        total = self.column.total
        if self.stated == self.stated.to_integral_value() and total == total.to_integral_value():
            return self.stated == total
        return self.difference <= self.column.magnitude * _FLOAT_ERROR

    @property
    def is_evidence(self) -> bool:
        """Whether the number is the sum, and is not zero, which matches too easily."""
        return self.is_match and bool(self.stated) and bool(self.column.total)

    @property
    def is_rounded_sum(self) -> bool:
        """Whether the number is off by one in its last decimal, as rounding leaves a total."""
        decimals = -int(self.stated.as_tuple().exponent)
        return decimals > 0 and 0 < self.difference <= Decimal(1).scaleb(-decimals)


class Tally:
    """Adds up the columns in which a last row has numbers, as it is shown the records above.

    The decimal mark is known only at the end of the file, so each column is added up by both marks
    until its values prove one.

    Attributes:
        stated_cells: The row's cells that are numbers, by name.
        unreadable: How many of the records have no values at all.
    """

    def __init__(self, cells: dict[str, Any], plan: ReadingPlan) -> None:
        source = plan.source
        marks = [DOT, COMMA]
        # A workbook's own numbers have a dot, whatever the contract says of its texts.
        if source.decimal and source.file_format and source.file_format.has_only_text:
            marks = [source.decimal]
        self._readers = {mark: build_number_reader(source, mark) for mark in marks}
        self._reader_of_either_mark = build_number_reader(source, UNKNOWN)
        readers = [self._reader_of_either_mark, *self._readers.values()]
        self.stated_cells = {}
        self._word_cells = {}
        for name, cell in cells.items():
            if any(read_exact_number(cell, reader) is not None for reader in readers):
                self.stated_cells[name] = cell
            elif has_words(cell) or has_date(cell):
                self._word_cells[name] = cell
        self._sums = {name: {mark: ColumnSum() for mark in marks} for name in self.stated_cells}
        numeric_columns = [column for column in plan.expected if column.data_type.is_number]
        self._numeric_names = collect_matched_names(match_names(cells, numeric_columns))
        # The names of the cells with words that not every record has too.
        self._unusual_words: set[str] = set()
        self.unreadable = 0
        # No sum of numbers in the unreadable records can be greater than this.
        self._unreadable_bound = 0

    @property
    def has_text_of_its_own(self) -> bool:
        """Whether the row has words or a date besides a label, as a company has its country.

        Words that every record has, such as a currency, do not count.
        """
        return not all(classify_label(self._word_cells[name]) for name in self._unusual_words)

    @property
    def is_label_in_every_record(self) -> bool:
        """Whether the label tells this row from no other, as in a list of Total's stations."""
        labelled = {name for name, cell in self._word_cells.items() if classify_label(cell)}
        return bool(labelled) and labelled.isdisjoint(self._unusual_words)

    def add(self, batch: Records) -> None:
        """Add a batch of the records above the last row."""
        self.unreadable += len(batch.errors)
        if batch.errors and batch.read_texts:
            for text in batch.read_texts(np.array(sorted(batch.errors))).to_pylist():
                self._unreadable_bound += _bound_numbers(text or "")
        for name, field in batch.fields.items():
            if name in self._word_cells and name not in self._unusual_words:
                values, _ = field.distinct(np.delete(np.arange(len(batch)), list(batch.errors)))
                if any(value != self._word_cells[name] for value in values):
                    self._unusual_words.add(name)
            if name not in self._sums:
                continue
            sums = self._sums[name]
            texts = field.texts()
            if len(sums) > 1 and texts is not None:
                proved_marks = find_marks(texts)
                if len(proved_marks) == 1:
                    sums = {mark: sums[mark] for mark in proved_marks}
                    self._sums[name] = sums
            for mark, column_sum in sums.items():
                column_sum.add(field, self._readers[mark])

    def compare(self) -> dict[str, Comparison]:
        """Return each of the row's numbers with its column's sum, by the mark that fits best."""
        comparisons = {}
        for name, cell in self.stated_cells.items():
            candidates = []
            for mark, column_sum in self._sums[name].items():
                stated = read_exact_number(cell, self._readers[mark])
                if stated is None:  # The cell has the other mark, which it then proves itself.
                    stated = read_exact_number(cell, self._reader_of_either_mark)
                assert stated is not None
                candidates.append(Comparison(stated, column_sum))
            comparisons[name] = min(
                candidates, key=lambda candidate: (candidate.column.unread, not candidate.is_match)
            )
        return comparisons

    def may_explain(self, name: str, comparison: Comparison) -> bool:
        """Tell whether invalid records may hold what a column's sum lacks of the row's number."""
        has_misfits = name in self._numeric_names and comparison.column.unread > 0
        is_greater = comparison.stated.copy_abs() > comparison.column.total.copy_abs()
        return is_greater and (self.unreadable > 0 or has_misfits)

    def fits_in_unreadable(self, comparison: Comparison) -> bool:
        """Tell whether the unreadable records have numbers as large as what a sum lacks."""
        return comparison.difference <= self._unreadable_bound


def _bound_numbers(text: str) -> int:
    """Return at least the sum of a text's numbers, whatever its separator and decimal mark."""
    figures = _WHOLE_NUMBER.findall(text)
    return sum(int(re.sub("[^0-9]", "", figure)) + 1 for figure in figures)
