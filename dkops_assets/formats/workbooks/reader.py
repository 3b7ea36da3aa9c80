"""Reads the records of a workbook's sheet, for a run or for `dkops infer`. `XlsxFormat` calls it.

Each row is written as a JSON object, in which a number stays a number and text stays text. From
there the rows go the way of a JSON file's records.
"""

import json
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import IO, Any

from dkops_assets.contracts.models.source import Source
from dkops_assets.contracts.models.table import Column
from dkops_assets.formats.columns.name_matches import match_names
from dkops_assets.formats.csv.layout import CsvLayout, LayoutFinder
from dkops_assets.formats.csv.records import describe_repeated_headers, normalise_header_cell
from dkops_assets.formats.json.reader import parse_in_batches
from dkops_assets.formats.json.scanner import JsonRecord
from dkops_assets.formats.limits import UnreadableFile, UnrecognisedColumns, list_names
from dkops_assets.formats.plan import ReadingPlan
from dkops_assets.formats.records import Records
from dkops_assets.formats.samples import JsonSample
from dkops_assets.formats.values.zones import find_zone
from dkops_assets.formats.workbooks.cells import build_cell_writer, format_cell, quote_as_json
from dkops_assets.formats.workbooks.sheets import AmbiguousSheet, Sheet, Workbook


def read_workbook(content: IO[bytes], plan: ReadingPlan, notes: list[str]) -> Iterator[Records]:
    """Yield the records of a workbook's sheet in batches.

    Args:
        content: The file's bytes.
        plan: What the contracts say of the file.
        notes: The list to which warnings about the file are added, after the last batch.

    Raises:
        UnreadableFile: The file is damaged, or no one sheet has the declared columns.
    """
    finder = LayoutFinder(plan.source, plan.expected, plan.in_folders)
    book = Workbook(content, plan.source, plan.expected, finder)
    layout = book.sheet.layout
    # An empty sheet has no layout.
    if not layout:
        notes += book.notes
        return
    # The header names none of the declared columns.
    if not layout.recognised:
        raise UnrecognisedColumns(layout.describe_unrecognised(plan))
    layout.require_all_cells()
    if plan.keeps_totals:
        book.sheet.details.totals.clear()

    rows = _RowWriter(book.sheet, layout, plan.source, plan.expected, plan.time_zone)
    yield from parse_in_batches(rows.write_records(), 0, plan)
    notes += book.notes
    if rows.repeated_headers:
        notes.append(describe_repeated_headers(rows.repeated_headers))
    if rows.totals_rows:
        notes.append(_describe_totals_rows(rows.totals_rows))


def sample_workbook(content: IO[bytes], sheet_name: str | None) -> JsonSample:
    """Return the records of a workbook that has no contract.

    Args:
        content: The file's bytes.
        sheet_name: The sheet to read. With None it is the only one, or else the largest.
    """
    source = Source(format="xlsx", sheet=sheet_name)
    try:
        sheet = Workbook(content, source, (), LayoutFinder(source, ())).sheet
    except AmbiguousSheet as ambiguity:
        return sample_workbook(content, ambiguity.largest)

    sample = JsonSample(records=())
    if sheet_name:
        sample.location = {"sheet": sheet_name}
    layout = sheet.layout
    if layout:
        sample.records = _RowWriter(sheet, layout, source, (), "UTC").write_records()
        sample.options = {"header": str(bool(layout.header)).lower()}
        if not layout.header:
            sample.names_without_header = layout.names
    return sample


def _describe_totals_rows(indexes: list[int]) -> str:
    """Return the warning that the rows with these indexes, from 0, were left out as totals."""
    numbers = list_names([str(index + 1) for index in indexes])
    if len(indexes) == 1:
        return f"row {numbers} is marked as a table's totals, and is not a record."
    return f"rows {numbers} are marked as tables' totals, and are not records."


class _RowWriter:
    """Writes the rows of one sheet as JSON records.

    Attributes:
        repeated_headers: How many rows so far were the header again, and were skipped.
        totals_rows: The index of each row so far that was skipped as a table's totals.
    """

    def __init__(
        self,
        sheet: Sheet,
        layout: CsvLayout,
        source: Source,
        columns: Sequence[Column],
        time_zone: str,
    ) -> None:
        self._sheet = sheet
        self._layout = layout
        self._null_values = source.null_values
        self._zone = find_zone(source.option("timeZone") or time_zone)
        self._header = [normalise_header_cell(cell) for cell in layout.header]
        kind_by_column = {column.name: column.data_type.kind for column in columns}
        # The kind of each declared column's type, by the sheet's name for the column.
        self._declared_kinds = {
            sheet_names[0]: kind_by_column[column_name]
            for column_name, sheet_names in match_names(layout.names, columns).items()
        }
        # The positions of the declared columns. With none, as in `dkops infer`, all columns count.
        self._needed_positions = {
            position
            for position, name in enumerate(layout.names)
            if name in self._declared_kinds or not self._declared_kinds
        }
        self.repeated_headers = 0
        self.totals_rows: list[int] = []

    def write_records(self) -> Iterator[JsonRecord]:
        """Yield each row below the header as JSON text, with why it is invalid or else None.

        Blank rows, repeated headers and totals rows are skipped. A row is invalid if it has cells
        beyond the header, or an error such as #N/A in a column that is needed.
        """
        names = self._layout.names
        width = len(names)
        writers = [
            build_cell_writer(self._declared_kinds.get(name), self._null_values, self._zone)
            for name in names
        ]
        # The template is such as {"id":%s,"name":%s}, so a % in a name must be doubled.
        keys = [quote_as_json(name).replace("%", "%%") for name in names]
        template = "{" + ",".join(f"{key}:%s" for key in keys) + "}"

        details = self._sheet.details
        for index, row in islice(enumerate(self._read_rows()), self._layout.skipped, None):
            error = None
            if index in details.errors:
                error = self._restore_error_cells(row, index)
            if index in details.totals and self._has_totals_of_needed_columns(index):
                if not self._has_needed_value(row):
                    self.totals_rows.append(index)
                    continue
                # What stands beside the table could be more totals, or a record.
                error = f"row {index + 1} has values beside a table's totals. Move or delete them"
            if type(row[0]) is str and self._is_blank_or_header(row, index):
                continue
            if len(row) > width and any(cell != "" for cell in row[width:]):
                cells = json.dumps(list(map(format_cell, row)), ensure_ascii=False)
                yield cells, f"row {index + 1} has cells beyond the header"
            else:
                values = [write(cell) for write, cell in zip(writers, row, strict=False)]
                yield template % tuple(values), error

    def _read_rows(self) -> Iterator[list[Any]]:
        """Yield the sheet's rows, and then empty ones as far down as there are error cells.

        To the library, a formula with no result is no cell, so its sheet may end before that row.
        """
        yield from self._sheet.read_rows()
        last_error_row = max(self._sheet.details.errors, default=0)
        last_row, _ = self._sheet.cells.end
        for _ in range(last_error_row - last_row):
            yield [""] * self._sheet.cells.width

    def _restore_error_cells(self, row: list[Any], index: int) -> str | None:
        """Put the errors, such as #N/A, into a row's cells, and return why the row is invalid.

        An error does no harm in an undeclared column, or if it is among `null_values`. The result
        is None if all of the row's errors are like that.

        python-calamine gives those cells as empty or with a wrong date, so `row` is changed in
        place. `index` is the row's number in the sheet, from 0.
        """
        names = self._layout.names
        _, first_column = self._sheet.cells.start
        reason = None
        for column, error in self._sheet.details.errors[index].items():
            position = column - first_column
            if not 0 <= position < len(names) or self._sheet.details.is_in_totals(index, column):
                continue
            row[position] = error.text
            is_harmless = position not in self._needed_positions or error.text in self._null_values
            if not is_harmless and not reason:
                cell = f'in row {index + 1}, "{names[position]}"'
                reason = f"{cell} is {error.description}. {error.way_out}"
        return reason

    def _has_totals_of_needed_columns(self, index: int) -> bool:
        """Tell whether a row's totals are those of the records, and not of a table beside them."""
        _, first_column = self._sheet.cells.start
        return any(
            self._sheet.details.is_in_totals(index, first_column + position)
            for position in self._needed_positions
        )

    def _has_needed_value(self, row: list[Any]) -> bool:
        """Tell whether a row has anything but white space in a column that is needed."""
        return any(
            position in self._needed_positions and format_cell(cell).strip()
            for position, cell in enumerate(row)
        )

    def _is_blank_or_header(self, row: list[Any], index: int) -> bool:
        """Tell whether a row that starts with text is blank, or is the header again.

        Raises:
            UnreadableFile: The row is the header with its columns in another order.
        """
        if not row[0].strip() and not "".join(map(str, row)).strip():
            return True
        # In a single column, a value that equals the name cannot be told from a repeated header.
        if len(self._layout.names) <= 1 or normalise_header_cell(row[0]) not in self._header:
            return False
        words = [normalise_header_cell(format_cell(cell)) for cell in row[: len(self._header)]]
        if words == self._header:
            self.repeated_headers += 1
            return True
        if sorted(words) == sorted(self._header):
            raise UnreadableFile(
                f"row {index + 1} is the header again, in another order. Use one order"
            )
        return False
