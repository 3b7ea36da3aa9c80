"""Makes an export's files in scratch space, so that the same rows always give the same bytes.

Spark sorts and spells the rows, and writes them in *pieces*. Python only joins the pieces into
files. An export's *path columns* are those that its `path` names, as `{column.NAME}`. Each set of
their values has a file, and a *file number*, which is the hash of those values.
"""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from dkops_assets.contracts.models.flow import Export
from dkops_assets.contracts.types.spark_types import FLOAT_KINDS, Type, quote_name
from dkops_assets.engine.frames import read_column_types
from dkops_assets.engine.sql import hash_of, make_comparable, row_json
from dkops_assets.errors import DataError, SchemaError, did_you_mean
from dkops_assets.exports.lines import csv_header, csv_line_sql, value_text_sql
from dkops_assets.exports.paths import MOST_FILES, file_path
from dkops_assets.graph.exports import list_exported_columns, resolve_export_path
from dkops_assets.graph.model import Consumer
from dkops_assets.state.published_files import digest_of
from dkops_assets.storage.files import Storage, spark_path
from dkops_assets.tables.staging import Staging

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_FILE_NUMBER = "__file"  # The column that holds each row's file number.
_CHUNK_BYTES = 1 << 20
_ROW_GROUP_ROWS = 65_536


@dataclass(frozen=True)
class RenderedFile:
    """An exported file that is made, and not yet published.

    Attributes:
        path: Where it is to be published.
        local: Where it is now.
        digest: A hash of its content.
        rows: The number of its rows.
    """

    path: str
    local: Path
    digest: str
    rows: int


@dataclass(frozen=True)
class _WantedFile:
    """A file that an export is to have: its file number, its path, and its count of rows."""

    number: int
    path: str
    rows: int


def render_export(
    consumer: Consumer, export: Export, frame: DataFrame, staging: Staging, local: Path
) -> list[RenderedFile]:
    """Make all the files of one export, and publish none.

    Args:
        frame: The rows of the table that the export reads.
        staging: Scratch space that Spark can write to.
        local: The folder on this disk in which the files are made.

    Raises:
        SchemaError: The table lacks a column that the export names.
        DataError: The path columns give too many files, or too long a name.
    """
    source = consumer.find_exported_input(export)
    assert source
    entity = staging.engine.project.graph.entities.get(source.origin)
    table_types = read_column_types(frame)
    columns = _look_up_types(
        list_exported_columns(source, entity, table_types), table_types, export
    )
    # The exported columns break any remaining tie, so that the order is never left to chance.
    primary_key = entity.table.primary_key if entity else ()
    sort_columns = _look_up_types([*export.order_by, *primary_key, *columns], table_types, export)
    path_columns = _look_up_types(export.path_columns, table_types, export)

    frame, text_columns = _add_file_numbers(frame, path_columns)
    wanted_files = _list_wanted_files(
        frame, export, resolve_export_path(consumer, export), text_columns
    )
    sorted_rows = _sort_within_files(frame, export, columns, sort_columns)
    pieces = _write_pieces(sorted_rows, export, columns, staging)
    files = []
    for wanted in wanted_files:
        # Only a scratch name. The export's position keeps it apart from other exports' files.
        target = local / f"{consumer.exports.index(export)}.{wanted.number}"
        with target.open("w+b") as file:
            _join_pieces(staging.engine.storage, pieces[wanted.number], export, columns, file)
            file.seek(0)
            files.append(RenderedFile(wanted.path, target, digest_of(file), wanted.rows))
    return files


def _look_up_types(
    names: Sequence[str], table_types: dict[str, Type], export: Export
) -> dict[str, Type]:
    """Return the type of each named column, ignoring case. Raise SchemaError if one is missing."""
    by_lower_name = {name.lower(): kind for name, kind in table_types.items()}
    for name in names:
        if name.lower() not in by_lower_name:
            hint = did_you_mean(name, table_types)
            raise SchemaError(f'{export.source} has no column "{name}".{hint} Run it first.')
    return {name: by_lower_name[name.lower()] for name in names}


def _add_file_numbers(
    frame: DataFrame, path_columns: dict[str, Type]
) -> tuple[DataFrame, list[str]]:
    """Add to each row the text of its path columns, and its file number.

    Without path columns there is one file, whose number is 0.

    Returns:
        The rows, and the names of the added columns of text.
    """
    texts = {
        f"__name{index}": value_text_sql(name, kind)
        for index, (name, kind) in enumerate(path_columns.items())
    }
    text_columns = [f"{sql} AS {name}" for name, sql in texts.items()]
    number = hash_of(texts) if texts else "0L"
    numbered = frame.selectExpr("*", *text_columns).selectExpr("*", f"{number} AS {_FILE_NUMBER}")
    return numbered, list(texts)


def _list_wanted_files(
    frame: DataFrame, export: Export, template: str, text_columns: list[str]
) -> list[_WantedFile]:
    """Return the files that an export's rows go to. Without path columns, that is always one.

    Args:
        frame: The rows, with their file numbers.
        template: The export's path, with its `{column.NAME}` parts.
        text_columns: The columns of `frame` that hold the text for those parts.
    """
    if not text_columns:
        return [_WantedFile(0, template, frame.count())]
    groups = frame.groupBy(_FILE_NUMBER, *text_columns).count().limit(MOST_FILES + 1).collect()
    if len(groups) > MOST_FILES:
        raise DataError(
            f"nothing was written. {template} would be more than {MOST_FILES:,} files, "
            "which is the limit.\n"
            'Use a column with fewer values in the export\'s "path".'
        )
    files = []
    for number, *texts, row_count in groups:
        values = dict(zip(export.path_columns, texts, strict=True))
        files.append(_WantedFile(number, file_path(template, values), row_count))
    return files


def _sort_within_files(
    frame: DataFrame, export: Export, columns: dict[str, Type], sort_columns: dict[str, Type]
) -> DataFrame:
    """Return the rows with those of each file in one Spark partition, and in their final order.

    Args:
        columns: The columns that are exported.
    """
    from pyspark.sql.functions import expr

    keys = [make_comparable(quote_name(name), kind) for name, kind in sort_columns.items()]
    # Spark sorts -0.0 and 0.0 as one value. They are spelled differently, so their text decides.
    for name, kind in columns.items():
        if any(kind.contains(float_kind) for float_kind in FLOAT_KINDS):
            keys.append(value_text_sql(name, kind))
    if export.path_columns:
        return frame.repartition(_FILE_NUMBER).sortWithinPartitions(_FILE_NUMBER, *map(expr, keys))
    return frame.repartition(1).sortWithinPartitions(*map(expr, keys))


def _write_pieces(
    sorted_rows: DataFrame, export: Export, columns: dict[str, Type], staging: Staging
) -> dict[int, list[str]]:
    """Have Spark write the rows to scratch space: as Parquet, or as a line of text each.

    Returns:
        By file number, the paths of its pieces in order. A number with none gives an empty list.
    """
    partition_columns = [_FILE_NUMBER] if export.path_columns else []
    folder = staging.new_folder()
    if export.format == "parquet":
        # The alias gives each column the export's spelling, which may differ in case.
        selected = [f"{quote_name(name)} AS {quote_name(name)}" for name in columns]
        rows = sorted_rows.selectExpr(*selected, *partition_columns)
        rows.write.partitionBy(*partition_columns).parquet(spark_path(folder))
    else:
        if export.format == "csv":
            line = csv_line_sql(columns, export.escape_formulas)
        else:
            line = row_json(columns)
        lines = sorted_rows.selectExpr(f"{line} AS line", *partition_columns)
        writer = lines.write.partitionBy(*partition_columns)
        writer.text(spark_path(folder), compression="none", lineSep="\n")
    return _list_pieces(staging.engine.storage, folder)


def _list_pieces(storage: Storage, folder: str) -> dict[int, list[str]]:
    """Return, by file number, the sorted paths of the data files that Spark wrote to a folder."""
    pieces = defaultdict(list)
    for file in sorted(storage.list(folder)):
        # A name is like "__file=42/part-0000.txt", or "part-0000.txt" without path columns.
        partition, _, name = file.name.rpartition("/")
        if name.startswith("part-"):
            number = int(partition.removeprefix(f"{_FILE_NUMBER}=") or 0)
            pieces[number].append(file.path)
    return pieces


def _join_pieces(
    storage: Storage, pieces: list[str], export: Export, columns: dict[str, Type], file: BinaryIO
) -> None:
    """Write one exported file from its pieces, with what its format needs around them."""
    if export.format == "parquet":
        _join_parquet(storage, pieces, file)
    elif export.format == "json":
        _join_json_array(storage, pieces, file)
    else:
        if export.format == "csv":
            file.write(f"{csv_header(columns, export.escape_formulas)}\n".encode())
        file.writelines(_read_chunks(storage, pieces))


def _join_json_array(storage: Storage, pieces: list[str], file: BinaryIO) -> None:
    """Write pieces that have a JSON object on each line as one array, an object per line."""
    opening = b"[\n"
    file.write(opening)
    file.writelines(chunk.replace(b"\n", b",\n") for chunk in _read_chunks(storage, pieces))
    if file.tell() == len(opening):  # There are no rows, and the file becomes "[]".
        file.seek(-len(b"\n"), os.SEEK_CUR)
        file.write(b"]\n")
    else:
        file.seek(-len(b",\n"), os.SEEK_CUR)  # The last row has no comma.
        file.write(b"\n]\n")


def _read_chunks(storage: Storage, pieces: list[str]) -> Iterator[bytes]:
    """Yield the bytes of the pieces in order, a little at a time."""
    for piece in pieces:
        with storage.open(piece) as stream:
            while chunk := stream.read(_CHUNK_BYTES):
                yield chunk


def _join_parquet(storage: Storage, pieces: list[str], file: BinaryIO) -> None:
    """Write the rows of Parquet pieces again, with Arrow, as one file.

    Spark's own files cannot be published, as the order of their metadata differs from run to run.
    """
    import pyarrow as pa
    import pyarrow.parquet as pq

    with storage.open(pieces[0]) as stream:
        # Spark may store timestamps as INT96, which Arrow would otherwise read as nanoseconds.
        spark_schema = pq.ParquetFile(stream, coerce_int96_timestamp_unit="us").schema_arrow
    schema = pa.schema([field.with_nullable(True) for field in spark_schema])
    with pq.ParquetWriter(file, schema, store_schema=False) as writer:
        for piece in pieces:
            with storage.open(piece) as stream:
                reader = pq.ParquetFile(stream, coerce_int96_timestamp_unit="us")
                for batch in reader.iter_batches(_ROW_GROUP_ROWS):
                    writer.write_batch(batch.cast(schema))
