"""Takes the last row out of a batch of records, for `totals_row` to judge."""

import json
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from dkops_assets.formats.records import Records, build_unreadable_records
from dkops_assets.formats.totals.labels import Label, classify_label, has_words


class LastRow:
    """The last row of a batch.

    Attributes:
        number: The row's position in its file from 0, which is also the count of rows above it.
        cells: Its values by the file's names for them. Null values are left out.
        missing_cells: How many cells fewer than the header it has.
    """

    def __init__(self, batch: Records) -> None:
        self.batch = batch
        self.number = int(batch.numbers[-1])
        self.cells = _read_last_cells(batch)
        self.missing_cells = 0
        if batch.short_last_row:
            self.missing_cells = len(batch.fields) - len(batch.short_last_row.cells)

    @cached_property
    def label(self) -> Label:
        """The surest label among the row's cells."""
        word_cells = [cell for cell in self.cells.values() if has_words(cell)]
        # The edge of a fixed-width column may cut a label in two, as in "TOT" and "AL".
        if classify_label("".join(word_cells)) is Label.PLAIN:
            return Label.PLAIN
        return max(map(classify_label, word_cells), default=Label.NONE)

    @property
    def has_gaps(self) -> bool:
        """Whether the row leaves a column empty, as totals do under a column of text."""
        return sum(cell != "" for cell in self.cells.values()) < len(self.batch.fields)

    def shift_cells(self, shift: int) -> dict[str, Any]:
        """Return the cells by name, as if each stood so many columns further to the right."""
        names = list(self.batch.fields)
        shifted_names = dict(zip(names, names[shift:], strict=False))
        return {shifted_names[name]: cell for name, cell in self.cells.items()}

    def has_label_after(self, name: str) -> bool:
        """Tell whether the row has cells with a label, and all of them come after this one."""
        names = list(self.cells)
        labelled = [index for index, other in enumerate(names) if classify_label(self.cells[other])]
        return name in names and bool(labelled) and names.index(name) < labelled[0]

    def build_invalid_record(self, error: str) -> Records:
        """Return a batch of this row alone, as a record that is invalid for the given reason."""
        text = self._read_text() or json.dumps(self.cells, ensure_ascii=False)
        invalid = build_unreadable_records(self.number, [text], error)
        if self.batch.lines is None:
            return invalid
        return replace(invalid, lines=self.batch.lines[-1:])

    def _read_text(self) -> str | None:
        """Return the row as it is written, if its reader has kept that."""
        if not self.batch.read_texts:
            return None
        text: str | None = self.batch.read_texts(np.array([len(self.batch) - 1]))[0].as_py()
        return text


def _read_last_cells(batch: Records) -> dict[str, Any]:
    """Return the values of a batch's last row that are not null. An invalid row may have none."""
    if batch.short_last_row:
        named_cells = zip(batch.fields, batch.short_last_row.cells, strict=False)
        return {name: cell for name, cell in named_cells if cell.strip()}
    row = len(batch) - 1
    if row in batch.errors:
        return {}
    values = {name: field.get_value(row) for name, field in batch.fields.items()}
    return {name: value for name, value in values.items() if value is not None}
