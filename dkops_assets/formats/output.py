"""Gathers the staged rows of many files in a few Parquet files, and holds a bounded amount in memory."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

_ROW_GROUP_BYTES = 32 * 2**20
_MOST_HELD_BATCHES = 1000


class RowFile:
    """One Parquet file, which is begun only once its rows are too many to hold."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.held: list[pa.RecordBatch] = []
        self._held_bytes = 0
        self._writer: pq.ParquetWriter | None = None

    @property
    def is_begun(self) -> bool:
        return self._writer is not None

    def add(self, batch: pa.RecordBatch) -> None:
        self.held.append(batch)
        self._held_bytes += batch.get_total_buffer_size()
        if self._held_bytes > _ROW_GROUP_BYTES or len(self.held) > _MOST_HELD_BATCHES:
            self._write_held()

    def close(self) -> None:
        self._write_held()
        if self._writer:
            self._writer.close()

    def discard(self) -> None:
        """Drop the rows so far. Others may be added afterwards."""
        self.held = []
        self.close()
        self._writer, self._held_bytes = None, 0
        self.path.unlink(missing_ok=True)

    def _write_held(self) -> None:
        if not self.held:
            return
        table = pa.Table.from_batches(self.held)
        if (
            not self._writer
        ):  # the file is read once or twice, from start to end, so it is written the quickest way
            self._writer = pq.ParquetWriter(
                self.path, table.schema, use_dictionary=False, write_statistics=False
            )
        self._writer.write_table(table, row_group_size=len(table))
        self.held, self._held_bytes = [], 0


class StagedOutput:
    """The Parquet files in one folder. Several outputs may share the folder, as their files' names are unique."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self._prefix = uuid.uuid4().hex[:12]
        self._count = 0
        self._shared = self._new_file()  # for the rows of all the small files

    @contextmanager
    def attempt(self) -> Iterator[RowFile]:
        """Take one file's rows, which count only if the block ends without an exception."""
        own = self._new_file()
        try:
            yield own
        except BaseException:
            own.discard()
            raise
        if own.is_begun:
            own.close()
            return
        for batch in own.held:
            self._shared.add(batch)

    def close(self) -> None:
        self._shared.close()

    def _new_file(self) -> RowFile:
        self._count += 1
        return RowFile(self.folder / f"{self._prefix}-{self._count:06}.parquet")
