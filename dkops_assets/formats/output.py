"""Writes the staged rows of many input files to a few Parquet files, in bounded memory.

`staging` hands over each input file's rows inside `StagedOutput.attempt`. A large input gets a
Parquet file of its own, and all the small ones share one.
"""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

_ROW_GROUP_BYTES = 32 * 2**20
_MOST_HELD_BATCHES = 1000


class RowFile:
    """One Parquet file, which is created only once its rows are too many to hold in memory.

    Attributes:
        path: Where the file is written.
        held: The batches that have not been written yet.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.held: list[pa.RecordBatch] = []
        self._held_bytes = 0
        self._writer: pq.ParquetWriter | None = None

    @property
    def is_begun(self) -> bool:
        """Whether some rows have been written to disk."""
        return self._writer is not None

    def add(self, batch: pa.RecordBatch) -> None:
        """Append a batch, and write the held batches once they fill a row group."""
        self.held.append(batch)
        self._held_bytes += batch.get_total_buffer_size()
        if self._held_bytes > _ROW_GROUP_BYTES or len(self.held) > _MOST_HELD_BATCHES:
            self._write_held()

    def close(self) -> None:
        """Write the held batches and finish the file. Without any batch, no file is created."""
        self._write_held()
        if self._writer:
            self._writer.close()

    def discard(self) -> None:
        """Drop all rows so far, from memory and from disk. Others may be added afterwards."""
        self.held = []
        self.close()
        self._writer = None
        self._held_bytes = 0
        self.path.unlink(missing_ok=True)

    def _write_held(self) -> None:
        """Write the held batches as one row group, creating the file if need be."""
        if not self.held:
            return
        table = pa.Table.from_batches(self.held)
        if not self._writer:
            # The file is read once or twice, from start to end, so it is written the quickest way.
            self._writer = pq.ParquetWriter(
                self.path, table.schema, use_dictionary=False, write_statistics=False
            )
        self._writer.write_table(table, row_group_size=len(table))
        self.held = []
        self._held_bytes = 0


class StagedOutput:
    """The Parquet files that one stager writes to a folder.

    Several outputs may share the folder, since their files' names are unique.
    """

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self._prefix = uuid.uuid4().hex[:12]
        self._file_count = 0
        self._shared_file = self._new_row_file()  # for the rows of all small inputs
        self._finished_paths: list[Path] = []  # of the large inputs' own files

    @contextmanager
    def attempt(self) -> Iterator[RowFile]:
        """Give a place for one input file's rows, which are dropped if the `with` block raises.

        If the block succeeds, rows that have outgrown memory keep their own Parquet file. Fewer
        rows are moved to the file that small inputs share.
        """
        rows = self._new_row_file()
        try:
            yield rows
        except BaseException:
            rows.discard()
            raise
        if rows.is_begun:
            rows.close()
            self._finished_paths.append(rows.path)
            return
        for batch in rows.held:
            self._shared_file.add(batch)

    @contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        """Drop the rows of every attempt made in the `with` block, if the block raises.

        An archive needs this, as its last member may show that none is to be loaded.
        """
        shared_file = self._shared_file
        earlier_count = len(self._finished_paths)
        with self.attempt() as rows_of_small_inputs:
            self._shared_file = rows_of_small_inputs
            try:
                yield
            except BaseException:
                for path in self._finished_paths[earlier_count:]:
                    path.unlink()
                del self._finished_paths[earlier_count:]
                raise
            finally:
                self._shared_file = shared_file

    def close(self) -> None:
        """Finish the file that the small inputs share."""
        self._shared_file.close()

    def _new_row_file(self) -> RowFile:
        """Return an empty `RowFile` with the next unused name in the folder."""
        self._file_count += 1
        return RowFile(self.folder / f"{self._prefix}-{self._file_count:06}.parquet")
