"""Reads a workbook's sheet. Its rows go the way of JSON records, in which a number is told from text."""

from collections.abc import Iterator
from typing import IO

from dkops_assets.formats.file_format import FileFormat
from dkops_assets.formats.json.reader import parse_in_batches
from dkops_assets.formats.limits import UnreadableFile
from dkops_assets.formats.records import Records
from dkops_assets.formats.workbooks.workbook import Workbook


class WorkbookFormat(FileFormat):
    may_be_empty = False

    def read(self, content: IO[bytes], notes: list[str]) -> Iterator[Records]:
        book = Workbook(content, self.plan.source, self.plan.expected, self.layout_finder)
        layout = book.sheet.layout
        if layout and not layout.recognised:
            raise UnreadableFile(self.describe_unrecognised(layout))
        if layout:
            layout.require_all_cells()
        yield from parse_in_batches(book, 0, self.plan)
        notes += book.notes
