"""Parquet files that Spark or Arrow wrote for a commit, and what the commit has to say about each."""

from __future__ import annotations

import json
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from deltalake.transaction import AddAction

from dkops_assets.contracts.types.spark_types import INTEGER_BITS
from dkops_assets.errors import EngineError
from dkops_assets.storage.files import spark_path
from dkops_assets.tables.files.data_files import NULL_FOLDER, partition_folder
from dkops_assets.tables.snapshot import Snapshot

if TYPE_CHECKING:
    import pyarrow as pa
    from pyspark.sql import DataFrame


@dataclass(frozen=True)
class StagedFile:
    path: Path
    values: dict[str, str | None]  # of the columns by which the files were split
    footer: Any

    @property
    def rows(self) -> int:
        return int(self.footer.num_rows)

    def move_into(self, table: Snapshot) -> AddAction:
        """The file belongs to the table only once the action is committed. Until then VACUUM would remove it."""
        values = {name: self.values[name] for name in table.partitions}
        # Writers escape odd characters in a path differently, so such a file lies at the top. The log has its values.
        name = (
            f"{partition_folder(values) or ''}part-{uuid.uuid4()}{''.join(self.path.suffixes[-2:])}"
        )
        target = Path(str(table.place.location), name)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(self.path, target)
        status = target.stat()
        return AddAction(
            name, status.st_size, values, int(status.st_mtime * 1000), True, self._statistics(table)
        )

    def _statistics(self, table: Snapshot) -> str:
        """Only of integers, which every reader compares alike. A column without statistics is never skipped."""
        lowest, highest, nulls = {}, {}, {}
        integers = {
            name
            for name, kind in table.types.items()
            if kind.kind in INTEGER_BITS and "." not in name
        }
        groups = [self.footer.row_group(number) for number in range(self.footer.num_row_groups)]
        for index in range(self.footer.num_columns):
            if (name := self.footer.schema.column(index).path) not in integers:
                continue
            parts = [group.column(index).statistics for group in groups]
            if all(part is not None and part.has_min_max and part.has_null_count for part in parts):
                lowest[name], highest[name] = (
                    min(part.min for part in parts),
                    max(part.max for part in parts),
                )
                nulls[name] = sum(part.null_count for part in parts)
        return json.dumps(
            {"numRecords": self.rows, "minValues": lowest, "maxValues": highest, "nullCount": nulls}
        )


@contextmanager
def staging_in(table: Snapshot) -> Iterator[Path]:
    """Spark and this process both reach the table's own folder. VACUUM removes what a killed run leaves there."""
    folder = f"{table.place.location}/dkops-staging-{uuid.uuid4().hex[:12]}"
    try:
        yield Path(folder)
    finally:
        table.engine.storage.remove_tree(folder)


def stage(rows: DataFrame, split_by: tuple[str, ...], folder: Path) -> list[StagedFile]:
    from pyarrow.parquet import read_metadata

    rows.write.parquet(spark_path(str(folder)), partitionBy=list(split_by) or None)
    if not folder.is_dir():  # or it would pass for a write of no rows
        raise EngineError(
            f"Spark wrote to {folder}, and this process does not see it, so nothing was committed.\n"
            "Mount the lake at the same path on Spark's machines and on this one."
        )
    files = []
    for path in sorted(folder.rglob("part-*.parquet")):
        texts = (part.partition("=")[2] for part in path.relative_to(folder).parts[:-1])
        values = {
            n: None if text == NULL_FOLDER else unquote(text)
            for n, text in zip(split_by, texts, strict=True)
        }
        with path.open("rb") as stream:
            files.append(StagedFile(path, values, read_metadata(stream)))
    return [file for file in files if file.rows]


def stage_batches(
    table: Snapshot, batches: Iterable[pa.RecordBatch], folder: Path
) -> list[StagedFile]:
    """Write rows in the table's columns, with a file or more for each partition."""
    from pyarrow.parquet import read_metadata

    from dkops_assets.tables.files.arrow_writer import write_parquet_files

    files = []
    for path, partition in write_parquet_files(batches, table.types, table.partitions, folder):
        files.append(
            StagedFile(
                path, dict(zip(table.partitions, partition, strict=True)), read_metadata(path)
            )
        )
    return files


def stage_copies(
    table: Snapshot,
    batches: Iterable[pa.RecordBatch],
    partition: dict[str, str | None],
    folder: Path,
) -> list[StagedFile]:
    """Write rows again that were read from the table's files of one partition."""
    from pyarrow.parquet import read_metadata

    from dkops_assets.tables.files.arrow_writer import write_parquet_files

    types = {name: kind for name, kind in table.types.items() if name not in table.partitions}
    written = write_parquet_files(batches, types, (), folder)
    return [StagedFile(path, partition, read_metadata(path)) for path, _ in written]
