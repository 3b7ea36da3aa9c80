"""Finds a CSV file's separator and header, or a sheet's header, from the first rows.

The readers of CSV and of workbooks call `LayoutFinder`. The header is the row that names the most
declared columns. Where no row names any, it is told by its shape. A title is a row above the
header that is no record. A figure is a cell that looks like a number or a date.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from dkops_assets.contracts.models.source import Source
from dkops_assets.contracts.models.table import MAX_COLUMNS, Column
from dkops_assets.contracts.names import simplify_name
from dkops_assets.formats.content.encoding import Text, escape_bad_bytes, has_bad_bytes
from dkops_assets.formats.csv.first_rows import (
    MOST_ROWS,
    FirstRows,
    count_filled,
    measure_used_width,
    split_first_rows,
    take_first_rows_of_sheet,
)
from dkops_assets.formats.csv.splitting import Dialect, mark_figures
from dkops_assets.formats.limits import UnreadableFile, list_names
from dkops_assets.formats.plan import ReadingPlan

_LONGEST_NAME = 500
# A date with the month's name, such as 25 Mar 2026 or March 25, 2026, which is no figure.
_DATE_IN_WORDS = re.compile(
    r"(\d\d?[-/. ]*(de )?[a-z]{3,10}[-/., ]*(del? )?|[a-z]{3,10}\.? \d\d?,? )\d\d(\d\d)?\b.*",
    re.IGNORECASE,
)
_YEAR_OR_MONTH = re.compile(r"(19|20)\d\d(-\d\d)?")


@dataclass(frozen=True)
class CsvLayout:
    """How one file or sheet is laid out.

    Attributes:
        dialect: The separator and the rules for quotes.
        names: The columns' names. They are unique, and none is empty.
        skipped: The number of lines before the first record.
        header: The header's cells as written. Empty if the file has no header.
        titles: The number of title rows above the header.
        recognised: False if the file has none of the declared columns.
        unfilled: The declared columns for which the rows of a file with no header are too short.
    """

    dialect: Dialect
    names: tuple[str, ...]
    skipped: int
    header: tuple[str, ...] = ()
    titles: int = 0
    recognised: bool = True
    unfilled: tuple[str, ...] = ()

    @property
    def notes(self) -> list[str]:
        """The warnings about skipped titles, and about names that the header repeats."""
        if not self.recognised:
            return []  # The file is refused, and what was taken for its header may be data.
        notes = []
        if self.titles:
            notes.append(f"{self.titles} row(s) above the header were skipped.")
        for written, name in zip(self.header, self.names, strict=False):
            if written and written != name:
                notes.append(
                    f'the header has "{written}" more than once. '
                    f'The later column is read as "{name}".'
                )
        return notes

    def require_all_cells(self) -> None:
        """Raise UnreadableFile if the rows lack columns, and no header says which ones."""
        if self.unfilled:
            raise UnreadableFile(
                f"the file has no header, and its rows have {len(self.names)} cell(s) for "
                f"{len(self.names) + len(self.unfilled)} columns, so they may be shifted. "
                "Name the columns that it has in source.schema, "
                "in a contract of its own if other files have more"
            )

    def describe_unrecognised(self, plan: ReadingPlan) -> str:
        """Return the error message for a file whose header names none of the plan's columns."""
        found = f"found {list_names(self.names)}; "
        if plan.hides_records:
            found = ""  # The first row may be data.
        expected = list_names([column.name for column in plan.expected])
        return (
            f"the file has none of the declared columns ({found}expected {expected}). "
            'Give the columns "aliases", or, for a file without a header, '
            "name its columns in source.schema"
        )


class _HeaderRank(NamedTuple):
    """How likely a row is to be the header. Ranks compare field by field, and the highest wins."""

    declared_count: int  # how many declared columns the row names
    # Whether the row has a cell above every value of the row below it.
    covers_next_row: bool
    earliness: int  # the row's index, negated
    # Whether the row has more than one cell.
    is_split: bool
    agreement: float  # the share of the rows from here on that are equally wide


class _HeaderCandidate(NamedTuple):
    """A row that names some declared column, as one separator splits the file."""

    rank: _HeaderRank
    first_rows: FirstRows
    row_index: int

    @property
    def is_convincing(self) -> bool:
        """Whether the row is so surely the header that no later row needs to be looked at."""
        declared_count = self.rank.declared_count
        is_mostly_declared = declared_count * 2 > count_filled(self.first_rows.rows[self.row_index])
        return declared_count > 1 and self.rank.covers_next_row and is_mostly_declared


class LayoutFinder:
    """Finds the layout of each file or sheet of one source.

    Args:
        source: The contract's source, whose options win over what a file shows.
        columns: The declared columns. Without any, as in `dkops infer`, the header is told by its
            shape alone.
        in_folders: The simplified names of the columns that `key=value` folders fill.
    """

    def __init__(
        self, source: Source, columns: Sequence[Column], in_folders: Collection[str] = ()
    ) -> None:
        self._source = source
        self._columns = columns
        self._in_folders = in_folders
        # A loose, or simplified, name has no case, accents, spaces or punctuation.
        self._column_by_loose_name = {}
        for column in columns:
            for name in (column.name_in_files, *column.other_names):
                self._column_by_loose_name[simplify_name(name)] = column.name
        self._has_header: bool | None = None  # None if the contract does not say
        if source.option("header"):
            self._has_header = source.is_option_on("header")

    def find_in_text(self, text: Text) -> CsvLayout | None:
        """Return a CSV file's layout, or None if the file has no rows.

        Raises:
            UnreadableFile: The file has too many columns, or its first line is too long.
        """
        splits = split_first_rows(text, self._source)
        if not all(first_rows.rows for first_rows in splits):
            return None
        return self._choose_layout(splits)

    def find_in_sheet(self, rows: Iterable[list[str]]) -> CsvLayout | None:
        """Return the layout of a sheet with these rows of texts, or None if all are blank.

        Raises:
            UnreadableFile: The sheet has too many columns.
        """
        first_rows = take_first_rows_of_sheet(rows, self._source)
        if not first_rows.rows:
            return None
        return self._choose_layout([first_rows])

    def count_declared(self, row: Sequence[str]) -> int:
        """Return how many different declared columns a row's cells name."""
        names = (
            simplify_name(cell) for cell in row[: MAX_COLUMNS + 1] if len(cell) < _LONGEST_NAME
        )
        known = self._column_by_loose_name
        return len({known[name] for name in names if name in known})

    def _choose_layout(self, splits: list[FirstRows]) -> CsvLayout:
        """Return a file's layout, given its first rows as each possible separator splits them."""
        layout = None
        if self._has_header is not False:
            layout = self._find_by_names(splits)
        if not layout:
            layout = self._find_by_shape(max(splits, key=FirstRows.rank_regularity))
        if len(layout.names) > MAX_COLUMNS:
            raise UnreadableFile(
                f"the file has {len(layout.names):,} columns; the limit is {MAX_COLUMNS:,}"
            )
        return layout

    def _find_by_names(self, splits: list[FirstRows]) -> CsvLayout | None:
        """Return the layout whose header names the most declared columns, if any row names one."""
        best: _HeaderCandidate | None = None
        for index in range(MOST_ROWS):
            for first_rows in splits:
                rank = self._rank_as_header(first_rows, index)
                if rank and (best is None or rank > best.rank):
                    best = _HeaderCandidate(rank, first_rows, index)
            if best and best.is_convincing:
                break
        if not best:
            return None
        return _build_layout_with_header(best.first_rows, best.row_index)

    def _rank_as_header(self, first_rows: FirstRows, index: int) -> _HeaderRank | None:
        """Return how likely the row at this index is to be the header, or None if it cannot be."""
        rows = first_rows.rows
        if index >= len(rows):
            return None
        row = rows[index]
        declared_count = self.count_declared(row)
        if not declared_count:
            return None
        if declared_count == 1 and self._is_rather_a_record(rows, index):
            return None
        is_last = index + 1 == len(rows)
        return _HeaderRank(
            declared_count=declared_count,
            covers_next_row=is_last or len(row) >= measure_used_width(rows[index + 1]),
            earliness=-index,
            is_split=len(row) > 1,
            agreement=first_rows.share_with_width(len(row), index),
        )

    def _is_rather_a_record(self, rows: list[list[str]], index: int) -> bool:
        """Tell whether a row that names just one declared column is a record, and no header.

        It is if it has a figure and fits `source.schema`, or if a row above it is at least as full.
        """
        row = rows[index]
        # `source.fields` holds the entries of the contract's `source.schema`.
        if len(row) == len(self._source.fields) and any(mark_figures(row)):
            return True
        return any(count_filled(above) >= count_filled(row) > 1 for above in rows[:index])

    def _find_by_shape(self, first_rows: FirstRows) -> CsvLayout:
        """Return the layout of a file in which no header was found by the declared names.

        Without declared columns, as in `dkops infer`, the first row that is no title is the header
        unless it looks like data. With declared columns, the file is read as having no header if
        the contract says so, or if its rows fit `source.schema`. Any other file gets a layout with
        `recognised=False`.
        """
        dialect = self._find_dialect_without_header(first_rows)
        rows = first_rows.rows
        start = first_rows.spans[0].start
        used_width = max(map(measure_used_width, rows))
        index = _find_first_full_row(first_rows)
        is_header = _looks_like_header(rows[index], rows[index + 1 :])

        if not self._columns:
            has_header = self._has_header
            if has_header is None:
                has_header = is_header is not False and not _starts_column_of_dates(rows[index:])
            if has_header:
                return _build_layout_with_header(first_rows, index)
            return CsvLayout(dialect, _make_unique_names([""] * used_width), start)

        if self._has_header is False:
            return self._build_layout_without_header(first_rows)
        schema_names = tuple(field.name for field in self._source.fields)
        fits_schema = used_width <= len(schema_names) <= first_rows.usual_width
        if self._has_header is None and not is_header and fits_schema:
            return CsvLayout(dialect, schema_names, start)

        # The file is refused. Its first row goes to quarantine too, unless it is surely a header.
        if is_header and index == 0:
            start = first_rows.spans[0].end
        return CsvLayout(dialect, _make_unique_names(rows[index]), start, recognised=False)

    def _build_layout_without_header(self, first_rows: FirstRows) -> CsvLayout:
        """Return the layout of a file that the contract says has no header.

        The cells are those of `source.schema`, or else the declared columns in their order.
        """
        names = tuple(field.name for field in self._source.fields)
        if not names:
            from_path = set(map(str.lower, self._source.path_columns))
            in_file = [column for column in self._columns if column.name.lower() not in from_path]
            names = tuple(column.name_in_files for column in in_file)
        width = max(map(len, first_rows.rows))
        # The columns beyond the widest row, except those that a `key=value` folder fills.
        unfilled = tuple(
            name for name in names[width:] if simplify_name(name) not in self._in_folders
        )
        start = first_rows.spans[0].start
        dialect = self._find_dialect_without_header(first_rows)
        return CsvLayout(dialect, names[:width], start, unfilled=unfilled)

    def _find_dialect_without_header(self, first_rows: FirstRows) -> Dialect:
        """Return a file's dialect, with the padding on which its first records all agree."""
        texts = first_rows.texts
        if self._source.trailer and len(texts) > 1:
            texts = texts[:-1]  # The last row may be the trailer, which has a form of its own.
        width = first_rows.usual_width
        rows = zip(texts, first_rows.rows, strict=False)
        return first_rows.dialect.with_padding_of([text for text, row in rows if len(row) >= width])


def _find_first_full_row(first_rows: FirstRows) -> int:
    """Return the index of the first row that is too wide and too full to be a title, or else 0."""
    most_filled = max(map(count_filled, first_rows.rows))
    least_width = min(first_rows.usual_width, most_filled)
    for index, row in enumerate(first_rows.rows):
        if len(row) >= least_width and count_filled(row) * 2 > most_filled:
            return index
    return 0


def _looks_like_header(row: list[str], rows_below: list[list[str]]) -> bool | None:
    """Tell whether a row is a header, by its having fewer figures than the rows below it.

    Returns:
        None where text stands above text, which shows nothing.
    """
    figures = [cell for cell, is_figure in zip(row, mark_figures(row), strict=True) if is_figure]
    # Several years or months in one row are names of columns, as in a pivot table.
    are_periods = len(figures) > 1 and all(map(_YEAR_OR_MONTH.fullmatch, figures))
    if figures and not are_periods:
        if not rows_below:
            return False
        return len(figures) * 2 < sum(mark_figures(rows_below[0]))
    if any(any(mark_figures(below)) for below in rows_below):
        return True
    return None


def _starts_column_of_dates(rows: list[list[str]]) -> bool:
    """Tell whether the first of some rows has a date in words above another, and so is a record."""
    if len(rows) < 2:
        return False
    pairs = zip(rows[0], rows[1], strict=False)
    return any(all(map(_DATE_IN_WORDS.fullmatch, pair)) for pair in pairs)


def _build_layout_with_header(first_rows: FirstRows, index: int) -> CsvLayout:
    """Return the layout of a file whose header is the row at this index."""
    header = first_rows.rows[index]
    if any(map(has_bad_bytes, header)):
        header = [escape_bad_bytes(cell) for cell in header]
    # Trailing separators make no columns, unless there are values under them.
    rows_below = [row[: len(header)] for row in first_rows.rows[index + 1 :]]
    header = header[: max(map(measure_used_width, [header, *rows_below]))]

    titles = _count_titles(first_rows.rows, index)
    skipped = first_rows.spans[index].end
    if titles < index:  # Records stand above the header, which is later skipped as a repeated one.
        skipped = first_rows.spans[titles].start
    texts = first_rows.texts
    dialect = first_rows.dialect.with_padding_of(texts[index : index + 1], texts[index + 1 :])
    return CsvLayout(dialect, _make_unique_names(header), skipped, tuple(header), titles)


def _count_titles(rows: list[list[str]], header_index: int) -> int:
    """Return how many of the rows above the header are titles.

    Usually all of them are. But a file that was sorted whole has records above its header. The
    titles then end at the first row that has its figures where the row under the header has.

    The other rows above the header are read as records.
    """
    header = rows[header_index]
    record_figures = mark_figures(rows[min(header_index + 1, len(rows) - 1)])
    like_records = [
        index
        for index, row in enumerate(rows[:header_index])
        if mark_figures(row) == record_figures and count_filled(row) > 1
    ]
    if any(record_figures):
        # With two columns, a title such as "Year,2026" looks like a record. So a file that narrow
        # must have a figure in its first column.
        are_records = bool(like_records) and (len(header) > 2 or record_figures[0])
    else:
        # Text alone shows less, so it takes two rows that are as full as the header.
        like_records = [
            index for index in like_records if count_filled(rows[index]) >= count_filled(header)
        ]
        are_records = len(like_records) > 1 and len(header) > 2
    return like_records[0] if are_records else header_index


def _make_unique_names(header: list[str]) -> tuple[str, ...]:
    """Return a name for each cell of a header: `column_3` for an empty one, `id_2` for a repeat."""
    written = set(header)
    names: dict[str, None] = {}  # an ordered set
    copies: Counter[str] = Counter()
    for position, cell in enumerate(header, 1):
        stem = cell or f"column_{position}"
        name = stem
        while name in names or (name != cell and name in written):
            copies[stem] += 1
            name = f"{stem}_{copies[stem] + 1}"
        names[name] = None
    return tuple(names)
