"""The formats `xlsx`, `xls` and `ods`. `formats.workbooks` has their one reader.

The reader goes by a file's content, so each of the three names reads all three kinds of workbook.
`dkops infer` and `dkops diff` call them all `xlsx`.
"""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING

from dkops_assets.formats.content.file_kinds import WORKBOOK_MAGIC
from dkops_assets.formats.file_format import BinaryFormat

if TYPE_CHECKING:
    from dkops_assets.contracts.models.source import Source
    from dkops_assets.formats.plan import ReadingPlan
    from dkops_assets.formats.records import Records
    from dkops_assets.formats.samples import Sample


class XlsxFormat(BinaryFormat):
    name = "xlsx"
    title = "XLSX"
    suffixes = ("xlsx", "xlsm", "xls", "ods")
    diff_suffixes = suffixes
    source_keys = ("sheet", "null_values")
    options = ("header", "skipRows")
    locating_key = "sheet"
    may_be_empty = False
    may_end_with_totals = True
    is_held_whole = True

    def recognises(self, head: bytes) -> bool:
        return head.startswith(WORKBOOK_MAGIC)

    def read(
        self, content: IO[bytes], plan: ReadingPlan, scratch: Path, notes: list[str]
    ) -> Iterator[Records]:
        """Yield the records of a workbook's sheet in batches, and add warnings to `notes`."""
        from dkops_assets.formats.workbooks.reader import read_workbook

        return read_workbook(content, plan, notes)

    def sample(self, content: IO[bytes], location: Source | None) -> Sample:
        """Return the rows of a workbook's sheet for `dkops infer`, as JSON objects."""
        from dkops_assets.formats.workbooks.reader import sample_workbook

        return sample_workbook(content, location.sheet if location else None)


class XlsFormat(XlsxFormat):
    name = "xls"
    title = "XLS"


class OdsFormat(XlsxFormat):
    name = "ods"
    title = "ODS"
