"""Small operations on DataFrames that every tier needs. Importing them loads no PySpark."""

from __future__ import annotations

import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import TYPE_CHECKING

from dkops_assets.contracts.types.spark_types import Type, from_schema_json, quote_name
from dkops_assets.engine.sql import all_of, null_of
from dkops_assets.errors import SchemaError

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession


def read_column_types(frame: DataFrame) -> dict[str, Type]:
    """Return the type of each of a frame's columns, by name.

    Raises:
        SchemaError: Two columns have the same name, ignoring case.
    """
    fields = from_schema_json(frame.schema.jsonValue()).fields
    lower_names = [name.lower() for name, _ in fields]
    if len(set(lower_names)) < len(lower_names):
        repeated = next(name for name in lower_names if lower_names.count(name) > 1)
        raise SchemaError(f'the column "{repeated}" appears twice. Give each column its own name.')
    return dict(fields)


def empty_frame(spark: SparkSession, types: dict[str, Type]) -> DataFrame:
    """Return a frame with no rows, and with columns of these names and types."""
    columns = [f"{null_of(kind)} AS {quote_name(name)}" for name, kind in types.items()]
    return spark.range(0).selectExpr(*columns)


def union_of(frames: Iterable[DataFrame], fills_missing: bool = False) -> DataFrame:
    """Return the rows of one or more frames together, matching their columns by name.

    Args:
        fills_missing: Give a frame null for a column that only others have, instead of failing.
    """
    return reduce(
        lambda union, frame: union.unionByName(frame, allowMissingColumns=fills_missing), frames
    )


def join_on(left: DataFrame, right: DataFrame, keys: Sequence[str], how: str) -> DataFrame:
    """Join two frames on key columns, where null equals null. The sides are aliased `l` and `r`.

    Args:
        how: Spark's name of the join, such as "left_anti".
    """
    from pyspark.sql.functions import expr

    has_same_key = all_of(f"l.{quote_name(key)} <=> r.{quote_name(key)}" for key in keys)
    return left.alias("l").join(right.alias("r"), expr(str(has_same_key)), how)


@contextmanager
def create_temporary_view(frame: DataFrame) -> Iterator[str]:
    """Make a frame a temporary view for the block, and give the view's unique name."""
    name = f"dkops_{uuid.uuid4().hex}"
    frame.createTempView(name)
    try:
        yield name
    finally:
        frame.sparkSession.catalog.dropTempView(name)
