"""Turns a write into the data files that a commit must add to a table and remove from it.

The `deltalake` store calls `stage_write`, and commits the result. To *stage* rows is to write them
as Parquet files in a temporary folder. The library never sees the rows, so required columns are
enforced here.

In a merge, each row has a *fate*: INSERTED, UPDATED, COPIED (unchanged, but its file is replaced),
UNTOUCHED (its file stays), or LEFT followed by the name of the file that the old row leaves.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from dkops_assets.contracts.types.spark_types import quote_name
from dkops_assets.engine.sql import parenthesize, quote_literal
from dkops_assets.errors import EngineError, StateError
from dkops_assets.tables.files.arrow_rows import ArrowRows, to_spark_frame
from dkops_assets.tables.files.data_files import NULL_FOLDER, DataFile
from dkops_assets.tables.schema.definitions import is_required
from dkops_assets.tables.snapshot import Snapshot
from dkops_assets.tables.stores.merging import (
    COPIED,
    FATE,
    FILE,
    INSERTED,
    LEFT,
    UNTOUCHED,
    UPDATED,
    assign_fates,
)
from dkops_assets.tables.stores.staged_files import (
    StagedFile,
    stage_batches,
    stage_copies,
    stage_frame,
)
from dkops_assets.tables.write import Append, Merge, Write

if TYPE_CHECKING:
    import pyarrow as pa
    from pyspark.sql import DataFrame

_STORED_FATES = (COPIED, UPDATED, INSERTED)  # Rows with any other fate are only counted.
_WHOLE_TABLE = "all"  # Stands for a file's name where rows cannot be traced to their files.


@dataclass(frozen=True)
class FileChange:
    """What one commit does to a table's files.

    Attributes:
        added: The new files, which are still in the staging folder.
        removed: The files that leave the table.
        replaces_all: Whether every stored file leaves, so that the commit is an overwrite.
        merged_row_count: How many rows a merge inserted, updated or deleted. None for other writes.
    """

    added: Sequence[StagedFile]
    removed: Sequence[DataFile] = ()
    replaces_all: bool = False
    merged_row_count: int | None = None


def stage_write(table: Snapshot, write: Write, folder: Path) -> FileChange:
    """Write the new files of a write into `folder`, and return them with the files they replace.

    Raises:
        EngineError: A required column has a null, or the rows are not as many as were counted.
        StateError: Several rows of a merge match one stored row.
    """
    mode = write.mode
    if isinstance(mode, Merge):
        assert write.rows is not None
        return _stage_merge(table, to_spark_frame(write.rows), mode, folder)
    if isinstance(mode, Append):
        return FileChange(_stage_new_rows(table, write, folder))
    if not mode.where:
        return FileChange(_stage_new_rows(table, write, folder), table.files, replaces_all=True)
    change = _stage_replacement_with_arrow(table, mode.where, write, folder)
    if change:
        return change
    return _stage_replacement_with_spark(table, mode.where, write.rows, folder)


def _stage_new_rows(table: Snapshot, write: Write, folder: Path) -> list[StagedFile]:
    """Stage the rows that a write offers. Raise EngineError if they differ from its count."""
    if write.rows is None:
        return []
    if isinstance(write.rows, ArrowRows):
        files = stage_batches(table, _check_required_values(table, write.rows), folder)
    else:
        files = stage_frame(_cast_to_table(table, write.rows), table.partitions, folder)
    staged_count = sum(file.rows for file in files)
    if write.count not in (None, staged_count):
        raise EngineError(
            f"{write.count:,} rows were due at {table.place} and {staged_count:,} came, "
            "so none was committed."
        )
    return files


def _check_required_values(table: Snapshot, rows: ArrowRows) -> Iterator[pa.RecordBatch]:
    """Yield the batches of `rows` unchanged. Raise EngineError at a null in a required column."""
    import pyarrow as pa
    import pyarrow.compute as pc

    required = [column for column in table.columns if is_required(table, column)]
    offered_names = {name.lower(): name for name in rows.types}
    for batch in rows.batches():
        for column in required:
            name = offered_names.get(column.name.lower())
            null_count = batch[name].null_count if name else batch.num_rows
            is_text_partition = column.name in table.partitions and column.type.kind == "STRING"
            if name and is_text_partition and not null_count:
                # As partition values, these two texts are stored as null.
                null_count = pc.is_in(batch[name], pa.array(["", NULL_FOLDER])).true_count
            if null_count:
                raise EngineError(f"The column {column.name} requires a value.")
        yield batch


def _stage_replacement_with_arrow(
    table: Snapshot, where: str, write: Write, folder: Path
) -> FileChange | None:
    """Stage a write that replaces the rows matching `where`, or return None if that needs Spark.

    A file whose rows all match is dropped. Of a file with some matches, the other rows are copied.

    Arrow handles only conditions on Bronze's numbers, such as `_batch = 7`.
    """
    from dkops_assets.tables.stores.removal import find_removal  # An idle run needs no Arrow.

    removal = find_removal(table, where)
    if removal is None:
        return None
    added = _stage_new_rows(table, write, folder)
    for file in removal.mixed_files:
        added += stage_copies(table, removal.read_staying_rows(table, file), file.partition, folder)
    return FileChange(added, [*removal.whole_files, *removal.mixed_files])


def _stage_replacement_with_spark(
    table: Snapshot, where: str, rows: DataFrame | ArrowRows | None, folder: Path
) -> FileChange:
    """Stage `rows` in place of the rows matching `where`. Only files with a match are rewritten.

    With `rows` None, the matching rows are only deleted.
    """
    touched_files = table.find_files_with(where)
    new_rows = None
    if rows is not None:
        new_rows = _cast_to_table(table, to_spark_frame(rows))
    if touched_files:
        staying = table.frame_of(touched_files).where(f"NOT coalesce({parenthesize(where)}, false)")
        new_rows = staying if new_rows is None else staying.union(new_rows)
    if new_rows is None:
        return FileChange([], touched_files)
    return FileChange(stage_frame(new_rows, table.partitions, folder), touched_files)


def _stage_merge(table: Snapshot, rows: DataFrame, mode: Merge, folder: Path) -> FileChange:
    """Stage a merge, in which only the files that lose a row are replaced.

    One Spark job sorts all rows into folders by their fate. The folders' row counts then tell which
    files lose rows. A table that cannot be read as plain files counts as one file, and is free of
    deletion vectors once that is replaced.
    """
    stored_files = table.small_files or ()
    is_read_by_file = bool(stored_files) and table.is_list_of_files
    file_name = "_metadata.file_name" if is_read_by_file else quote_literal(_WHOLE_TABLE)
    stored_rows = table.frame().selectExpr("*", f"{file_name} AS {FILE}")
    fated_rows = _cast_to_table(table, assign_fates(stored_rows, table.types, rows, mode), FATE)
    fated_rows = _clear_partitions_of_counted_rows(table, fated_rows)
    staged_files = stage_frame(fated_rows, (FATE, *table.partitions), folder)

    rows_by_fate = Counter[str]()
    for file in staged_files:
        rows_by_fate[str(file.values[FATE])] += file.rows
    losses_by_file = {
        fate.removeprefix(LEFT): count
        for fate, count in rows_by_fate.items()
        if fate.startswith(LEFT)
    }
    lost_count = sum(losses_by_file.values())
    # Each stored row must have exactly one fate. One that matched two offered rows has two.
    if rows_by_fate[UNTOUCHED] + rows_by_fate[COPIED] + lost_count != table.row_count:
        raise StateError(
            f"Several rows match one row of the table at {table.place}, so nothing was merged."
        )

    removed = []
    if is_read_by_file:
        removed = [file for file in stored_files if file.name in losses_by_file]
    elif _WHOLE_TABLE in losses_by_file:
        removed = list(stored_files)
    return FileChange(
        added=[file for file in staged_files if file.values[FATE] in _STORED_FATES],
        removed=removed,
        replaces_all=bool(removed) and not is_read_by_file,
        merged_row_count=rows_by_fate[INSERTED] + lost_count,
    )


def _clear_partitions_of_counted_rows(table: Snapshot, rows: DataFrame) -> DataFrame:
    """Set the partition columns to null in the rows that a merge only counts and does not store.

    Otherwise Spark would write a file of such rows for every partition of the table.
    """
    if not table.partitions:
        return rows
    is_stored = f"{FATE} IN ({', '.join(map(quote_literal, _STORED_FATES))})"
    values = []
    for name in table.types:
        column = quote_name(name)
        if name in table.partitions:
            values.append(f"CASE WHEN {is_stored} THEN {column} END AS {column}")
        else:
            values.append(column)
    return rows.selectExpr(*values, FATE)


def _cast_to_table(table: Snapshot, rows: DataFrame, *extra_columns: str) -> DataFrame:
    """Return the rows with the table's columns, in its order and types, and then `extra_columns`.

    A missing column is null. Spark fails when it computes a null in a required column.
    """
    offered_names = {name.lower() for name in rows.columns}
    values = []
    for column in table.columns:
        name = quote_name(column.name)
        source = name if column.name.lower() in offered_names else "NULL"
        value = f"CAST({source} AS {column.type.sql})"
        if is_required(table, column):
            message = quote_literal(f"The column {column.name} requires a value.")
            value = f"coalesce({value}, raise_error({message}))"
        values.append(f"{value} AS {name}")
    return rows.selectExpr(*values, *extra_columns)
