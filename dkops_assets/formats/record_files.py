"""Gathers the records of many files in a few Parquet files, holding a bounded amount in memory."""

from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dkops_assets.formats.parts import FILE_INDEX

_BUFFER_SIZE = 48 * 2**20
_OBJECT_SIZE = 64  # what Python spends on each text and list, beyond its content

StagedRow = tuple[int, int, list[str] | None, str | None, str | None, int | None]
"""File, row, cells, record, error and line."""


class RecordFiles:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._rows: dict[tuple[str, bool], list[StagedRow]] = {}
        self._size = self._flushes = 0

    def add(self, folder: str, with_cells: bool, row: StagedRow, size: int) -> None:
        self._rows.setdefault((folder, with_cells), []).append(row)
        self._size += size + _OBJECT_SIZE * (3 + len(row[2] or ()))
        if self._size > _BUFFER_SIZE:
            self.flush()

    def flush(self) -> None:
        for (folder, with_cells), rows in self._rows.items():
            files, numbers, cells, records, errors, lines = zip(*rows, strict=True)
            columns = {FILE_INDEX: pa.array(files, pa.int32()), "__row": pa.array(numbers, pa.int64())}
            if with_cells:
                columns["__cells"] = _empty_as_null(pa.array(cells, pa.list_(pa.string())))
                columns["__line"] = pa.array(lines, pa.int64())
            columns |= {"__record": pa.array(records, pa.string()), "__error": pa.array(errors, pa.string())}
            path = self._directory / folder / f"{self._flushes:06}.parquet"
            path.parent.mkdir(exist_ok=True)
            pq.write_table(pa.table(columns), path, use_dictionary=False, write_statistics=False)
        self._rows, self._size, self._flushes = {}, 0, self._flushes + 1


def _empty_as_null(cells: pa.ListArray) -> pa.ListArray:
    values = pc.if_else(pc.equal(cells.values, ""), pa.scalar(None, pa.string()), cells.values)
    return pa.ListArray.from_arrays(cells.offsets, values, mask=cells.is_null())
