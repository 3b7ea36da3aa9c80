"""A private copy of a run's files, in the forms that `parts` describes."""

from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from dkops_assets.contracts.names import loose
from dkops_assets.contracts.source import Source
from dkops_assets.contracts.table import Column
from dkops_assets.formats.binary.avro import AvroFile
from dkops_assets.formats.binary.native import NativeFile
from dkops_assets.formats.binary.parquet import ParquetFile
from dkops_assets.formats.content.archives import Contents, unpacked
from dkops_assets.formats.content.encoding import Text
from dkops_assets.formats.content.opening import opened_text
from dkops_assets.formats.content.streams import CHUNK_SIZE, digest_of, is_readable_in_place, private_copy, size_of
from dkops_assets.formats.csv.layout import CsvLayout, LayoutFinder
from dkops_assets.formats.csv.records import CsvRecords
from dkops_assets.formats.fast_path import Proof, csv_proof, json_proof
from dkops_assets.formats.json.scanner import json_records
from dkops_assets.formats.limits import UnreadableFile
from dkops_assets.formats.matching import match_names
from dkops_assets.formats.parts import FILE_INDEX, CellsPart, Member, NativePart, Part, PlainPart, RecordsPart, Spooled
from dkops_assets.formats.record_files import RecordFiles

# Each part is a Spark scan. Small files that differ in their keys or dialect could otherwise make one each.
_MOST_PARTS_FOR_SMALL_FILES = 4
_NAMES_SHOWN = 8
_NATIVE: dict[str, type[NativeFile]] = {"parquet": ParquetFile, "avro": AvroFile}


class Spool:
    def __init__(
        self,
        directory: Path,
        source: Source,
        columns: Sequence[Column],
        in_folders: Collection[str] = (),
        hides_values: bool = False,
    ) -> None:
        self._hides_values = hides_values or any(column.mask for column in columns)
        directory.mkdir(parents=True, exist_ok=True)
        self._directory, self._source, self._columns = directory, source, columns
        self.members: list[Member] = []  # by index
        self._finder = LayoutFinder(source, columns, in_folders)
        self._in_path = {*in_folders, *map(loose, source.path_columns)}
        self._staging = RecordFiles(directory)
        self._folders: dict[Hashable, str] = {}
        self._parts: dict[str, tuple[Part, list[int]]] = {}
        self._cells_parts: dict[str, tuple[CellsPart, list[str]]] = {}
        self._csv_proofs: dict[CsvLayout, Proof | None] = {}

    def add(self, file: int, name: str, stream: IO[bytes]) -> Spooled:
        """The content alone decides how a file is read. `name` stands in as the record of one that cannot be."""
        in_place = self._source.format in ("csv", "json") and is_readable_in_place(stream)
        if in_place and (spooled := self._add_in_place(len(self.members), stream)):
            self.members.append(Member(file))
            return spooled
        with private_copy(stream, self._directory) as (copy, digest):
            try:
                with unpacked(copy, self._directory) as contents:
                    return self._add_members(file, name, contents, digest)
            except UnreadableFile as error:
                return self.refuse(file, name, digest, str(error))

    def refuse(self, file: int, name: str, digest: str, error: str) -> Spooled:
        """Adds a whole file as one invalid record."""
        self.members.append(Member(file))
        return Spooled(digest, self._add_unreadable(len(self.members) - 1, name, error), error=error)

    def close(self) -> list[Part]:
        self._staging.flush()
        return [replace(part, files=tuple(files)) for part, files in self._parts.values()]

    def _add_members(self, file: int, name: str, contents: Contents, digest: str) -> Spooled:
        total, errors = 0, []
        notes = [f"{_listed(contents.skipped)} in it: not read, because of the name."] if contents.skipped else []
        for position, (member, content) in enumerate(contents):
            index, where = len(self.members), member and f"in {_listed([member])}, "
            self.members.append(Member(file, position))
            try:
                records, said = self._add_content(index, content)
            except UnreadableFile as error:
                errors.append(f"{where}{error}")
                records, said = self._add_unreadable(index, name, errors[-1]), ()
            total += records
            notes += [f"{where}{note}" for note in said]
        return Spooled(digest, total, tuple(notes), next(iter(errors), None))

    def _add_unreadable(self, index: int, name: str, error: str) -> int:
        return self._add_records(index, [(name.encode(errors="backslashreplace").decode(), error)])

    def _add_in_place(self, index: int, stream: IO[bytes]) -> Spooled | None:
        """Spares a large plain file its private copy. The digest, taken twice, shows that it did not change."""
        digest = digest_of(stream)
        # Whatever is wrong with the file is found again, and reported, on its copy.
        with suppress(UnreadableFile), opened_text(stream, self._source, self._directory) as text:
            layout = self._layout(text)
            if records := self._add_plain(index, text, layout, lambda: digest_of(stream) == digest):
                return Spooled(digest, records, tuple(layout.notes if layout else ()))
        return None

    def _add_content(self, index: int, content: IO[bytes]) -> tuple[int, Sequence[str]]:
        if not size_of(content) and not self._source.is_workbook:
            return 0, ()
        if self._source.format in _NATIVE:
            return self._add_native(index, content)
        if self._source.is_workbook:
            return self._add_workbook(index, content)
        with opened_text(content, self._source, self._directory) as text:
            layout = self._layout(text)
            notes = layout.notes if layout else []
            if records := self._add_plain(index, text, layout):
                return records, notes
            if self._source.format == "json":
                return self._add_records(index, json_records(text, self._source, self._columns)), notes
            if not layout:
                return 0, ()
            reader = CsvRecords(text, layout, self._source)
            return self._add_cells(index, layout, reader), (*notes, *reader.notes)

    def _layout(self, text: Text) -> CsvLayout | None:
        layout = self._finder.find(text) if self._source.format == "csv" else None
        if layout:
            layout.require_all_cells()
        return layout

    def _add_cells(self, index: int, layout: CsvLayout, reader: CsvRecords) -> int:
        if not layout.recognised:
            error = self._unrecognised(layout)
            return self._add_records(index, ((record.rstrip("\r\n"), error) for _, record, _ in reader))
        part, order = self._cells_part(layout)
        records = 0
        for cells, record, fault in reader:
            cells = [cells[position] for position in order] if cells and order else cells
            row = (index, records, cells, record if fault else None, fault, reader.line)
            self._staging.add(part.folder, True, row, len(record))
            records += 1
        return self._enlist(part, index, records)

    def _cells_part(self, layout: CsvLayout) -> tuple[CellsPart, list[int] | None]:
        """Files with the same columns share a part, however they spell and order them. Gives the order to take."""
        matched = match_names(layout.names, self._columns)
        declared = {names[0]: f"\0{column}" for column, names in matched.items() if len(names) == 1}
        meanings = {declared.get(name, name): position for position, name in enumerate(layout.names)}
        separator = layout.dialect.separator
        # Semicolons hint at decimal commas, so those files are converted apart.
        folder = self._folder((frozenset(meanings), separator == ";"))
        part, first = self._cells_parts.setdefault(
            folder, (CellsPart(folder, (), layout.names, separator), [*meanings])
        )
        return part, None if first == [*meanings] else [meanings[name] for name in first]

    def _unrecognised(self, layout: CsvLayout) -> str:
        # The first row may be data, so it is not shown where values are hidden.
        found = "" if self._hides_values else f"found {_listed(layout.names)}; "
        return (
            f"the file has none of the declared columns ({found}expected {_listed([c.name for c in self._columns])})."
            ' Give the columns "aliases", or, for a file without a header, name its columns in source.schema'
        )

    def _proof(self, text: Text, layout: CsvLayout | None) -> Proof | None:
        if self._source.format == "json" and self._source.records:
            return None
        if self._source.format != "csv":
            return json_proof(text, self._source, self._columns, self._in_path)
        if not layout or not layout.recognised:
            return None
        if layout not in self._csv_proofs:
            self._csv_proofs[layout] = csv_proof(layout, self._source, self._columns, self._in_path)
        return self._csv_proofs[layout]

    def _add_plain(
        self, index: int, text: Text, layout: CsvLayout | None, is_unchanged: Callable[[], bool] = lambda: True
    ) -> int:
        """Zero if the file is not plain, and then nothing of it is left."""
        if text.damaged or not (proof := self._proof(text, layout)):
            return 0
        is_small = size_of(text.stream) < CHUNK_SIZE
        # An index costs JSON one more key to parse. A CSV line needs it, or Spark would skip one that seems blank.
        is_alone = proof.format == "json" and not is_small
        folder = self._folder((proof.format, proof.options, proof.fields, is_alone))
        if is_small and folder not in self._parts and len(self._parts) >= _MOST_PARTS_FOR_SMALL_FILES:
            return 0
        path = self._directory / folder / (f"{FILE_INDEX}={index}" if is_alone else "") / f"records.{proof.format}"
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as target:
            start = target.tell()
            records = proof.copy(text, layout.skipped if layout else 0, None if is_alone else index, target)
            if not records or not is_unchanged():
                target.truncate(start)
                return 0
        self._enlist(PlainPart(folder, (), proof.format, dict(proof.options), proof.fields), index, records)
        part, _ = self._parts[folder]
        assert isinstance(part, PlainPart)
        part.optional[index] = proof.optional
        return records

    def _add_records(self, index: int, found: Iterable[tuple[str, str | None]]) -> int:
        folder, records = self._folder("records"), 0
        for record, error in found:
            self._staging.add(folder, False, (index, records, None, record, error, None), len(record))
            records += 1
        return self._enlist(RecordsPart(folder, ()), index, records)

    def _add_workbook(self, index: int, content: IO[bytes]) -> tuple[int, Sequence[str]]:
        from dkops_assets.formats.workbooks.workbook import Workbook

        book, errors = Workbook(content, self._source, self._columns, self._finder), {}
        if book.sheet.layout and not book.sheet.layout.recognised:
            raise UnreadableFile(self._unrecognised(book.sheet.layout))
        if book.sheet.layout:
            book.sheet.layout.require_all_cells()
        with TemporaryFile(dir=self._directory) as lines:
            for number, (record, error) in enumerate(book):
                lines.write(f"{record}\n".encode())
                if error:
                    errors[number] = error
            text = Text(lines, 0, "utf-8", is_ascii=False, damaged=False)
            if not errors and (records := self._add_plain(index, text, None)):
                return records, book.notes
            lines.seek(0)
            found = ((line[:-1].decode(), errors.get(number)) for number, line in enumerate(lines))
            return self._add_records(index, found), book.notes

    def _add_native(self, index: int, content: IO[bytes]) -> tuple[int, Sequence[str]]:
        file, records = _NATIVE[self._source.format](content, self._columns), 0
        folder = self._folder((file.format, file.schema_key))
        path = self._directory / folder / f"{index}.{file.format}"
        path.parent.mkdir(exist_ok=True)
        try:
            with path.open("wb") as target:
                records = file.copy(target)
        finally:
            if not records:
                path.unlink(missing_ok=True)
        return self._enlist(NativePart(folder, (), file.format), index, records), file.notes

    def _folder(self, key: Hashable) -> str:
        return self._folders.setdefault(key, f"part{len(self._folders)}")

    def _enlist(self, part: Part, index: int, records: int) -> int:
        if records:
            self._parts.setdefault(part.folder, (part, []))[1].append(index)
        return records


def _listed(names: Sequence[str]) -> str:
    shown = ", ".join(ascii(name[:40]) if not name.isprintable() else name[:40] for name in names[:_NAMES_SHOWN])
    return shown + (", ..." if len(names) > _NAMES_SHOWN else "")
