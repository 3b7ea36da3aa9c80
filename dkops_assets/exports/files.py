"""Makes an export's files in scratch space. Spark sorts and spells the rows, and Python only joins its pieces."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from dkops_assets.contracts.models.flow import Export
from dkops_assets.contracts.types.spark_types import FLOATS, Type, quote_name
from dkops_assets.engine.frames import types_of
from dkops_assets.engine.sql import comparable, hash_of, row_json
from dkops_assets.errors import DataError, SchemaError, did_you_mean
from dkops_assets.exports.lines import csv_header, csv_line, value_text
from dkops_assets.exports.paths import MOST_FILES, file_path
from dkops_assets.graph.exports import exported_columns, path_of
from dkops_assets.graph.model import Consumer
from dkops_assets.state.published_files import digest_of
from dkops_assets.storage.files import Storage, spark_path
from dkops_assets.tables.staging import Staging

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_FILE = "__file"
_PIECE, _ROW_GROUP = 1 << 20, 65_536


@dataclass(frozen=True)
class RenderedFile:
    path: str  # where it is to be published
    local: Path
    digest: str
    rows: int


def render(
    consumer: Consumer, export: Export, frame: DataFrame, staging: Staging, local: Path
) -> list[RenderedFile]:
    """The same rows give the same bytes."""
    source = consumer.input_of(export)
    assert source
    entity, offered = staging.engine.project.graph.entities.get(source.origin), types_of(frame)
    columns = _typed(exported_columns(source, entity, offered), offered, export)
    order = _typed(
        [*export.order_by, *(entity.table.primary_key if entity else ()), *columns], offered, export
    )
    naming = _typed(export.path_columns, offered, export)
    texts = {f"__name{index}": value_text(*column) for index, column in enumerate(naming.items())}
    frame = frame.selectExpr("*", *(f"{sql} AS {name}" for name, sql in texts.items()))
    frame = frame.selectExpr("*", f"{hash_of(texts) if texts else '0L'} AS {_FILE}")
    wanted = _files(frame, export, path_of(consumer, export), list(texts))
    pieces = _staged(frame, export, columns, order, staging)
    files = []
    for number, path, rows in wanted:
        target = local / f"{consumer.exports.index(export)}.{number}"
        with target.open("w+b") as file:
            _assemble(staging.engine.storage, pieces[number], export, columns, file)
            file.seek(0)
            files.append(RenderedFile(path, target, digest_of(file), rows))
    return files


def _typed(names: Sequence[str], offered: dict[str, Type], export: Export) -> dict[str, Type]:
    by_lower = {name.lower(): kind for name, kind in offered.items()}
    if missing := next((name for name in names if name.lower() not in by_lower), None):
        raise SchemaError(
            f'{export.source} has no column "{missing}".{did_you_mean(missing, offered)} Run it first.'
        )
    return {name: by_lower[name.lower()] for name in names}


def _files(
    frame: DataFrame, export: Export, template: str, texts: list[str]
) -> list[tuple[int, str, int]]:
    """Each file's number, path and count of rows. An export without path columns has its file even with no rows."""
    if not texts:
        return [(0, template, frame.count())]
    found = frame.groupBy(_FILE, *texts).count().limit(MOST_FILES + 1).collect()
    if len(found) > MOST_FILES:
        raise DataError(
            f"nothing was written. {template} would be more than {MOST_FILES:,} files, which is the limit.\n"
            'Use a column with fewer values in the export\'s "path".'
        )
    return [
        (number, file_path(template, dict(zip(export.path_columns, values, strict=True))), rows)
        for number, *values, rows in found
    ]


def _staged(
    frame: DataFrame,
    export: Export,
    columns: dict[str, Type],
    order: dict[str, Type],
    staging: Staging,
) -> dict[int, list[str]]:
    """By file number, the pieces that Spark wrote, in their order."""
    from pyspark.sql.functions import expr

    keys = [comparable(quote_name(name), kind) for name, kind in order.items()]
    # Spark sorts -0.0 and 0.0 as one value, and they are spelled differently.
    keys += [
        value_text(name, kind) for name, kind in columns.items() if any(map(kind.contains, FLOATS))
    ]
    by_file = [_FILE] if export.path_columns else []
    gathered = frame.repartition(_FILE) if by_file else frame.repartition(1)
    ordered = gathered.sortWithinPartitions(*by_file, *map(expr, keys))
    folder = staging.new_folder()
    if export.format == "parquet":
        rows = ordered.selectExpr(
            *(f"{quote_name(name)} AS {quote_name(name)}" for name in columns), *by_file
        )
        rows.write.partitionBy(*by_file).parquet(spark_path(folder))
    else:
        line = (
            csv_line(columns, export.escape_formulas)
            if export.format == "csv"
            else row_json(columns)
        )
        writer = ordered.selectExpr(f"{line} AS line", *by_file).write.partitionBy(*by_file)
        writer.text(spark_path(folder), compression="none", lineSep="\n")
    pieces = defaultdict(list)
    for file in sorted(staging.engine.storage.list(folder)):
        partition, _, name = file.name.rpartition("/")
        if name.startswith("part-"):
            pieces[int(partition.removeprefix(f"{_FILE}=") or 0)].append(file.path)
    return pieces


def _assemble(
    storage: Storage, pieces: list[str], export: Export, columns: dict[str, Type], file: BinaryIO
) -> None:
    if export.format == "parquet":
        _rewrite_parquet(storage, pieces, file)
        return
    if export.format == "csv":
        file.write(f"{csv_header(columns, export.escape_formulas)}\n".encode())
    if export.format != "json":
        file.writelines(_content(storage, pieces))
        return
    file.write(b"[\n")
    file.writelines(chunk.replace(b"\n", b",\n") for chunk in _content(storage, pieces))
    is_empty = file.tell() == 2
    file.seek(-1 if is_empty else -2, 1)  # over the last comma
    file.write(b"]\n" if is_empty else b"\n]\n")


def _content(storage: Storage, pieces: list[str]) -> Iterator[bytes]:
    for piece in pieces:
        with storage.open(piece) as stream:
            while chunk := stream.read(_PIECE):
                yield chunk


def _rewrite_parquet(storage: Storage, pieces: list[str], file: BinaryIO) -> None:
    """Spark's own files differ from run to run, in the order of some metadata."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    with storage.open(pieces[0]) as stream:
        stored = pq.ParquetFile(stream, coerce_int96_timestamp_unit="us").schema_arrow
    schema = pa.schema([field.with_nullable(True) for field in stored])
    with pq.ParquetWriter(file, schema, store_schema=False) as writer:
        for piece in pieces:
            with storage.open(piece) as stream:
                for batch in pq.ParquetFile(stream, coerce_int96_timestamp_unit="us").iter_batches(
                    _ROW_GROUP
                ):
                    writer.write_batch(batch.cast(schema))
