"""Writes Arrow batches as Parquet files that Spark reads as it would its own."""

from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from dkops_assets.contracts.arrow_types import arrow_type
from dkops_assets.contracts.types import Type


def write_parquet_files(
    batches: Iterable[pa.RecordBatch], types: dict[str, Type], split_by: tuple[str, ...], folder: Path
) -> list[Path]:
    schema = pa.schema({name: arrow_type(kind) for name, kind in types.items()})
    path = folder / "part-0.snappy.parquet"
    with pq.ParquetWriter(path, schema) as writer:
        for batch in batches:
            writer.write_batch(batch.select(list(types)).cast(schema))
    return [path]
