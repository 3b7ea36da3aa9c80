"""Finds a CSV file's separator, and its header or a sheet's, from the first rows."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from dkops_assets.contracts.models.reader_options import unescaped
from dkops_assets.contracts.models.source import Source
from dkops_assets.contracts.models.table import MAX_COLUMNS, Column
from dkops_assets.contracts.names import loose
from dkops_assets.formats.content.encoding import Text, has_bad_bytes, with_bad_bytes_shown
from dkops_assets.formats.content.lines import decode_line, line_blocks
from dkops_assets.formats.csv.splitting import Dialect, Splitter, figures
from dkops_assets.formats.limits import MAX_RECORD_SIZE, TOO_LARGE, UnreadableFile

_SEPARATORS = (",", "\t", ";", "|")
_SAMPLE_LINES = 200
_SAMPLE_SIZE = 2**20
_LONGEST_NAME = 500


@dataclass(frozen=True)
class CsvLayout:
    dialect: Dialect
    names: tuple[str, ...]  # unique, and none empty
    skipped: int  # lines before the first record
    header: tuple[str, ...] = ()  # as written; empty if the file has none
    titles: int = 0
    recognised: bool = True  # false if the file has none of the declared columns
    unfilled: tuple[
        str, ...
    ] = ()  # the columns for which the rows of a file without a header are too short

    def require_all_cells(self) -> None:
        """Raise UnreadableFile if there is no header to say which of the columns the rows leave out."""
        if self.unfilled:
            raise UnreadableFile(
                f"the file has no header, and its rows have {len(self.names)} cell(s) for "
                f"{len(self.names) + len(self.unfilled)} columns, so they may be shifted. Name the columns that it "
                "has in source.schema, in a contract of its own if other files have more"
            )

    @property
    def notes(self) -> list[str]:
        if not self.recognised:
            return []  # the file is refused, and what was taken for its header may be data
        notes = [f"{self.titles} row(s) above the header were skipped."] if self.titles else []
        return notes + [
            f'the header has "{written}" more than once. The later column is read as "{name}".'
            for written, name in zip(self.header, self.names, strict=False)
            if written and written != name
        ]


@dataclass(frozen=True)
class _Sample:
    """The first rows that are not blank, as one separator splits them."""

    dialect: Dialect
    rows: list[list[str]]
    spans: list[tuple[int, int]]  # for each row, the lines before it and the lines up to its end

    @property
    def width(self) -> int:
        counts = Counter(map(len, self.rows))
        return max(counts, key=lambda width: (counts[width] * min(width, 2), width))

    def agreement(self, width: int, start: int = 0) -> float:
        rows = self.rows[start:]
        return sum(len(row) == width for row in rows) / len(rows)


class LayoutFinder:
    """Without columns, as when inferring a contract, the header is found by its shape alone."""

    def __init__(
        self, source: Source, columns: Sequence[Column], in_folders: Collection[str] = ()
    ) -> None:
        """`in_folders` are the loose names of the columns that `key=value` folders fill."""
        self._source, self._columns, self._in_folders = source, columns, in_folders
        self._known = {
            loose(name): c.name for c in columns for name in (c.name_in_files, *c.other_names)
        }
        self._has_header = source.enabled("header") if source.option("header") else None

    def find(self, text: Text) -> CsvLayout | None:
        """None for a file that holds nothing."""
        dialect = _dialect_of(self._source)
        skipped = int(self._source.option("skipRows") or 0)
        all_lines = (
            decode_line(line.as_py())
            for block in line_blocks(text, dialect.line_end)
            for line in block
        )
        skipped, lines = _first_lines(islice(all_lines, skipped, None), skipped)
        separators: Sequence[str] = _SEPARATORS
        if lines and (hint := re.fullmatch(r'"?sep=(.)"?[,;\t]*\s*', lines[0], re.IGNORECASE)):
            separators, lines, skipped = [hint[1]], lines[1:], skipped + 1
        if chosen := self._source.option("sep", "delimiter"):
            separators = [unescaped(chosen)]
        # Of the separators that do not occur, one is enough: they all give the same single column.
        joined = "".join(lines)
        absent = [separator for separator in separators if separator not in joined][1:]
        samples = [
            _sample(replace(dialect, separator=s), lines, skipped)
            for s in separators
            if s not in absent
        ]
        if not any(sample.rows for sample in samples) or not all(
            sample.spans for sample in samples
        ):
            return None
        return self._layout(samples)

    def find_in_sheet(self, rows: Iterable[list[str]]) -> CsvLayout | None:
        numbered = islice(enumerate(rows), int(self._source.option("skipRows") or 0), None)
        filled = list(
            islice(((number, row) for number, row in numbered if any(row)), _SAMPLE_LINES)
        )
        width = max((_used(row) for _, row in filled), default=0)
        sample = _Sample(
            Dialect(),
            [row[:width] for _, row in filled],
            [(number, number + 1) for number, _ in filled],
        )
        return self._layout([sample]) if filled else None

    def declared_in(self, layout: CsvLayout) -> int:
        """How many of the columns its header names."""
        return self._matches(list(layout.header))

    def _layout(self, samples: list[_Sample]) -> CsvLayout:
        layout = self._named(samples) if self._has_header is not False else None
        layout = layout or self._by_shape(max(samples, key=_regularity))
        if len(layout.names) > MAX_COLUMNS:
            raise UnreadableFile(
                f"the file has {len(layout.names):,} columns; the limit is {MAX_COLUMNS:,}"
            )
        return layout

    def _named(self, samples: list[_Sample]) -> CsvLayout | None:
        """The header is the row that names the most columns."""
        best: tuple[tuple[float, ...], _Sample, int] | None = None
        for index in range(_SAMPLE_LINES):
            for sample in samples:
                if index >= len(sample.rows) or not (
                    found := self._matches(row := sample.rows[index])
                ):
                    continue
                if found == 1 and self._is_record(sample, index):
                    continue
                fits = index + 1 == len(sample.rows) or len(row) >= _used(sample.rows[index + 1])
                rank = (found, fits, -index, len(row) > 1, sample.agreement(len(row), index))
                if best is None or rank > best[0]:
                    best = rank, sample, index
            if (
                best
                and best[0][0] > 1
                and best[0][1]
                and best[0][0] * 2 > _filled(best[1].rows[best[2]])
            ):
                break
        return _under_header(best[1], best[2]) if best else None

    def _is_record(self, sample: _Sample, index: int) -> bool:
        """Whether the one cell that equals a column's name is rather a value."""
        row = sample.rows[index]
        if len(row) == len(self._source.fields) and any(figures(row)):
            return True
        return any(_filled(above) >= _filled(row) > 1 for above in sample.rows[:index])

    def _matches(self, row: list[str]) -> int:
        names = (loose(cell) for cell in row[: MAX_COLUMNS + 1] if len(cell) < _LONGEST_NAME)
        return len({self._known[name] for name in names if name in self._known})

    def _by_shape(self, sample: _Sample) -> CsvLayout:
        width = sample.width
        widest = max(map(_filled, sample.rows))
        full = (
            i
            for i, row in enumerate(sample.rows)
            if len(row) >= min(width, widest) and _filled(row) * 2 > widest
        )
        first = next(full, 0)
        is_header = _is_header(sample.rows[first], sample.rows[first + 1 :])
        if (
            not self._columns
            and self._has_header is not False
            and (self._has_header or is_header is not False)
        ):
            return _under_header(sample, first)
        start = sample.spans[0][0]
        names = tuple(field.name for field in self._source.fields)
        if not self._columns:
            return CsvLayout(sample.dialect, _unique([""] * max(map(_used, sample.rows))), start)
        if self._has_header is False:
            from_path = set(map(str.lower, self._source.path_columns))
            names = names or tuple(
                c.name_in_files for c in self._columns if c.name.lower() not in from_path
            )
            cells = max(map(len, sample.rows))
            unfilled = tuple(name for name in names[cells:] if loose(name) not in self._in_folders)
            return CsvLayout(sample.dialect, names[:cells], start, unfilled=unfilled)
        if (
            self._has_header is None
            and not is_header
            and max(map(_used, sample.rows)) <= len(names) <= width
        ):
            return CsvLayout(sample.dialect, names, start)
        # The first row goes to quarantine with the rest unless it is surely a header.
        start = sample.spans[first][1] if is_header and not first else start
        return CsvLayout(sample.dialect, _unique(sample.rows[first]), start, recognised=False)


def _dialect_of(source: Source) -> Dialect:
    def text(name: str, default: str = "") -> str:
        value = source.option(name)
        return default if value is None else unescaped(value).replace("\0", "")

    return Dialect(
        quote=text("quote", '"'),
        escape=text("escape"),
        comment=text("comment"),
        line_end=text("lineSep") if text("lineSep").strip("\r\n") else "",
        multi_line=None if source.option("multiLine") is None else source.enabled("multiLine"),
        quoted_empty=source.option("emptyValue") or "",
        nulls=frozenset(source.null_values),
    )


def _first_lines(lines: Iterable[str], skipped: int) -> tuple[int, list[str]]:
    """The sample, and the lines before it, which grow by the blank ones at the top."""
    kept: list[str] = []
    size = 0
    for line in lines:
        if len(line) > MAX_RECORD_SIZE:
            if not kept:
                raise UnreadableFile(f"in the first line, {TOO_LARGE.partition(';')[0]}")
            break
        if not kept and not line.strip(" \t\r\n,;|"):
            skipped += 1
            continue
        kept.append(line)
        size += len(line)
        if len(kept) == _SAMPLE_LINES or size > _SAMPLE_SIZE:
            break
    return skipped, kept


def _sample(dialect: Dialect, lines: list[str], skipped: int) -> _Sample:
    sample = _Sample(dialect, [], [])
    for number, _, text, cells, error in Splitter(dialect).rows(lines, skipped + 1):
        if any(cells := list(map(str.strip, [text] if error else cells))):
            sample.rows.append(cells)
            inner = text.rstrip("\r\n")
            breaks = inner.count("\n") + inner.count("\r") - inner.count("\r\n")
            sample.spans.append((number - 1, number + breaks))
    return sample


def _regularity(sample: _Sample) -> tuple[bool, float, bool, int]:
    """A decimal comma splits rows evenly too, so a tie goes to any other separator."""
    width = sample.width
    agreement = sample.agreement(width)
    splits = width > 1 and (agreement > 0.5 or len(sample.rows[0]) > 1)
    # One name above values such as 5,2 is a single column.
    lone_name = len(sample.rows[0]) == 1 and all(all(figures(row)) for row in sample.rows[1:])
    return splits and not lone_name, agreement, sample.dialect.separator != "," and width > 1, width


def _is_header(row: list[str], below: list[list[str]]) -> bool | None:
    """None where text stands above text, which shows nothing."""
    numbers = [cell for cell, is_figure in zip(row, figures(row), strict=True) if is_figure]
    if numbers and not (
        len(numbers) > 1 and all(re.fullmatch(r"(19|20)\d\d(-\d\d)?", cell) for cell in numbers)
    ):
        return len(numbers) * 2 < sum(figures(below[0])) if below else False
    return True if any(any(figures(other)) for other in below) else None


def _under_header(sample: _Sample, index: int) -> CsvLayout:
    header, below = sample.rows[index], sample.rows[index + 1 :]
    if any(map(has_bad_bytes, header)):
        header = [with_bad_bytes_shown(cell) for cell in header]
    # Trailing separators make no columns, unless there are values under them.
    header = header[: max(map(_used, [header, *(row[: len(header)] for row in below)]))]
    titles = _first_record_above(sample, index)
    skipped = sample.spans[index][1] if titles == index else sample.spans[titles][0]
    return CsvLayout(sample.dialect, _unique(header), skipped, tuple(header), titles)


def _first_record_above(sample: _Sample, index: int) -> int:
    """Records above the header, as in a file that was sorted whole, are no titles. `index` if there are none."""
    header, shape = sample.rows[index], figures(sample.rows[min(index + 1, len(sample.rows) - 1)])
    alike = [
        i for i, row in enumerate(sample.rows[:index]) if figures(row) == shape and _filled(row) > 1
    ]
    if not any(shape):  # text alone shows less: it takes two rows as full as the header
        alike = [i for i in alike if _filled(sample.rows[i]) >= _filled(header)]
        return alike[0] if len(alike) > 1 and len(header) > 2 else index
    return alike[0] if alike and (len(header) > 2 or shape[0]) else index


def _filled(row: list[str]) -> int:
    return len(row) - row.count("")


def _used(row: list[str]) -> int:
    """The width without trailing empty cells."""
    return next((len(row) - index for index, cell in enumerate(reversed(row)) if cell), 0)


def _unique(header: list[str]) -> tuple[str, ...]:
    written = set(header)
    names: dict[str, None] = {}
    copies: Counter[str] = Counter()
    for position, cell in enumerate(header, 1):
        name = stem = cell or f"column_{position}"
        while name in names or (name != cell and name in written):
            copies[stem] += 1
            name = f"{stem}_{copies[stem] + 1}"
        names[name] = None
    return tuple(names)
