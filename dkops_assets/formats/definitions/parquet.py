"""The format `parquet`. `formats.binary.parquet` has its reader."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, TYPE_CHECKING, ClassVar

from dkops_assets.contracts.models.reader_options import find_typed_file_option_mistakes
from dkops_assets.formats.content.file_kinds import PARQUET_MAGIC, detect_binary_kind
from dkops_assets.formats.file_format import BinaryFormat

if TYPE_CHECKING:
    from dkops_assets.contracts.models.source import Source
    from dkops_assets.formats.plan import ReadingPlan
    from dkops_assets.formats.records import Records
    from dkops_assets.formats.samples import Sample


class ParquetFormat(BinaryFormat):
    name = "parquet"
    title = "Parquet"
    suffixes = ("parquet",)
    diff_suffixes = suffixes
    has_schema = True
    auto_loader_options: ClassVar[Mapping[str, str]] = {}

    def find_mistakes(self, source: Source) -> Iterator[str]:
        """Yield a message for each reader option that Parquet files cannot honour."""
        return find_typed_file_option_mistakes(source.options)

    def recognises(self, head: bytes) -> bool:
        """Tell whether a file is Parquet, and not a text that happens to start with "PAR1"."""
        return head.startswith(PARQUET_MAGIC) and detect_binary_kind(head) is not None

    def read(
        self, content: IO[bytes], plan: ReadingPlan, scratch: Path, notes: list[str]
    ) -> Iterator[Records]:
        """Yield the file's records in batches, and add warnings about it to `notes`."""
        from dkops_assets.formats.binary.parquet import ParquetFile

        return ParquetFile(content, plan).read_records(notes)

    def sample(self, content: IO[bytes], location: Source | None) -> Sample:
        """Return the file's column types and number of records for `dkops infer`."""
        from dkops_assets.formats.binary.parquet import sample_parquet

        return sample_parquet(content)
