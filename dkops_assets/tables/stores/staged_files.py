"""Writes the Parquet files that the `deltalake` store commits, with Spark or with Arrow.

Files are *staged*: written to a temporary folder inside the table's folder. Just before the commit,
each is moved to its final path and described by an `add` action for the table's log.
"""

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
    """A Parquet file that waits for its commit.

    Attributes:
        path: Where the file is, in the staging folder.
        values: The file's value, as text, of each column by which the rows were split into files.
        footer: The file's Parquet metadata.
    """

    path: Path
    values: dict[str, str | None]
    footer: Any

    @property
    def rows(self) -> int:
        """The number of rows in the file."""
        return int(self.footer.num_rows)

    def move_into(self, table: Snapshot) -> AddAction:
        """Move the file to its final path in the table's folder, and return the action to add it.

        The file belongs to the table only once that is committed. Until then, VACUUM may remove it.
        """
        partition = {name: self.values[name] for name in table.partitions}
        # Writers escape odd characters in a path differently, so the file of such a partition lies
        # at the top of the table's folder. The log has its partition values.
        folder = partition_folder(partition) or ""
        # Such as ".snappy.parquet".
        extension = "".join(self.path.suffixes[-2:])
        name = f"{folder}part-{uuid.uuid4()}{extension}"
        target = Path(str(table.place.location), name)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(self.path, target)
        status = target.stat()
        modified = int(status.st_mtime * 1000)
        statistics = self._build_statistics(table)
        # The argument `True` is `data_change`: the file brings new rows.
        return AddAction(name, status.st_size, partition, modified, True, statistics)

    def _build_statistics(self, table: Snapshot) -> str:
        """Return the JSON of row count, ranges and null counts by which readers skip this file.

        Only integer columns are covered, which every reader compares alike. Readers never skip a
        file by a column without statistics.
        """
        integer_columns = {
            name
            for name, kind in table.types.items()
            if kind.kind in INTEGER_BITS and "." not in name
        }
        row_groups = [self.footer.row_group(number) for number in range(self.footer.num_row_groups)]
        lowest = {}
        highest = {}
        nulls = {}
        for index in range(self.footer.num_columns):
            name = self.footer.schema.column(index).path
            if name not in integer_columns:
                continue
            parts = [group.column(index).statistics for group in row_groups]
            if all(part is not None and part.has_min_max and part.has_null_count for part in parts):
                lowest[name] = min(part.min for part in parts)
                highest[name] = max(part.max for part in parts)
                nulls[name] = sum(part.null_count for part in parts)
        return json.dumps(
            {"numRecords": self.rows, "minValues": lowest, "maxValues": highest, "nullCount": nulls}
        )


@contextmanager
def staging_folder(table: Snapshot) -> Iterator[Path]:
    """Yield the path for a new staging folder, and remove that folder after the block.

    It lies in the table's own folder, which both Spark and this process reach. VACUUM removes what
    a killed run leaves there.
    """
    folder = f"{table.place.location}/dkops-staging-{uuid.uuid4().hex[:12]}"
    try:
        yield Path(folder)
    finally:
        table.engine.storage.remove_tree(folder)


def stage_frame(rows: DataFrame, split_by: tuple[str, ...], folder: Path) -> list[StagedFile]:
    """Have Spark write rows to a staging folder, and return the files that are not empty.

    Args:
        split_by: The columns of which each file has only one value.

    Raises:
        EngineError: Spark and this process do not see the same folder.
    """
    from pyarrow.parquet import read_metadata

    rows.write.parquet(spark_path(str(folder)), partitionBy=list(split_by) or None)
    if not folder.is_dir():  # This must not pass for a write of no rows.
        raise EngineError(
            f"Spark wrote to {folder}, and this process does not see it, "
            "so nothing was committed.\n"
            "Mount the lake at the same path on Spark's machines and on this one."
        )
    files = []
    for path in sorted(folder.rglob("part-*.parquet")):
        subfolders = path.relative_to(folder).parts[:-1]  # Each is named `column=value`.
        values = {}
        for name, subfolder in zip(split_by, subfolders, strict=True):
            text = subfolder.partition("=")[2]
            values[name] = None if text == NULL_FOLDER else unquote(text)
        with path.open("rb") as stream:
            files.append(StagedFile(path, values, read_metadata(stream)))
    return [file for file in files if file.rows]


def stage_batches(
    table: Snapshot, batches: Iterable[pa.RecordBatch], folder: Path
) -> list[StagedFile]:
    """Write Arrow batches in the table's columns, and return a file or more for each partition."""
    from pyarrow.parquet import read_metadata

    from dkops_assets.tables.files.arrow_writer import write_parquet_files

    files = []
    for path, partition in write_parquet_files(batches, table.types, table.partitions, folder):
        values = dict(zip(table.partitions, partition, strict=True))
        files.append(StagedFile(path, values, read_metadata(path)))
    return files


def stage_copies(
    table: Snapshot,
    batches: Iterable[pa.RecordBatch],
    partition: dict[str, str | None],
    folder: Path,
) -> list[StagedFile]:
    """Write rows that were read from the table's own files to new files, and return those.

    Args:
        batches: Rows of one partition. Like the files they come from, they lack its columns.
        partition: The values of that partition.
    """
    from pyarrow.parquet import read_metadata

    from dkops_assets.tables.files.arrow_writer import write_parquet_files

    types = {name: kind for name, kind in table.types.items() if name not in table.partitions}
    written = write_parquet_files(batches, types, (), folder)
    return [StagedFile(path, partition, read_metadata(path)) for path, _ in written]
