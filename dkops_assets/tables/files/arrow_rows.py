"""Rows that a write offers as Arrow batches, so that committing them needs no JVM.

Bronze's planner makes them from staged files. The `deltalake` store writes them as they are, and
whoever needs them in Spark calls `to_spark_frame`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from dkops_assets.contracts.types.spark_types import VOID, Type, quote_name
from dkops_assets.engine.frames import empty_frame, read_column_types
from dkops_assets.engine.sql import null_of
from dkops_assets.tables.staging import Staging, escape_spark_glob

if TYPE_CHECKING:
    import pyarrow as pa
    from pyspark.sql import DataFrame


@dataclass(frozen=True)
class ArrowRows:
    """Rows that are read one batch at a time, since they may not fit in memory.

    Attributes:
        types: The columns, in order. Each batch has these, in the types that
            `convert_to_arrow_type` gives.
        batches: Starts a new pass over the rows. Each call must give the same rows.
        staging: Where the rows are written if Spark needs them.
    """

    types: dict[str, Type]
    batches: Callable[[], Iterator[pa.RecordBatch]]
    staging: Staging

    @staticmethod
    def empty(types: dict[str, Type], staging: Staging) -> ArrowRows:
        """Return no rows, for a write that only takes rows out."""
        return ArrowRows(types, lambda: iter(()), staging)

    def frame(self) -> DataFrame:
        """Return the same rows in Spark. The first call writes them as Parquet and starts a JVM."""
        return self._staged_frame

    @cached_property
    def _staged_frame(self) -> DataFrame:
        """A frame that reads the rows from Parquet files, which are written only once."""
        from dkops_assets.tables.files.arrow_writer import write_parquet_files

        spark = self.staging.engine.spark
        # Parquet has no VOID, so such columns are left out of the files and added again below.
        stored_types = {name: kind for name, kind in self.types.items() if kind != VOID}
        folder = self.staging.new_folder()
        with self.staging.local(folder) as local_folder:
            files = write_parquet_files(self.batches(), stored_types, (), local_folder)
        if not files:
            return empty_frame(spark, self.types)
        schema = ", ".join(f"{quote_name(name)} {kind.sql}" for name, kind in stored_types.items())
        reader = spark.read.schema(schema).option("ignoreMissingFiles", False)
        frame = reader.parquet(escape_spark_glob(folder))
        if stored_types == self.types:
            return frame
        columns = []
        for name in self.types:
            if name in stored_types:
                columns.append(quote_name(name))
            else:
                columns.append(f"{null_of(VOID)} AS {quote_name(name)}")
        return frame.selectExpr(*columns)


def to_spark_frame(rows: DataFrame | ArrowRows) -> DataFrame:
    """Return a write's rows in Spark, whichever form they have."""
    if isinstance(rows, ArrowRows):
        return rows.frame()
    return rows


def column_types(rows: DataFrame | ArrowRows) -> dict[str, Type]:
    """Return the columns of a write's rows, without starting Spark for rows in Arrow."""
    if isinstance(rows, ArrowRows):
        return rows.types
    return read_column_types(rows)
