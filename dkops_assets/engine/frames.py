"""Small operations on DataFrames that every tier needs."""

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


def types_of(frame: DataFrame) -> dict[str, Type]:
    fields = from_schema_json(frame.schema.jsonValue()).fields
    lowered = [name.lower() for name, _ in fields]
    if len(set(lowered)) < len(lowered):
        twice = next(name for name in lowered if lowered.count(name) > 1)
        raise SchemaError(f'the column "{twice}" appears twice. Give each column its own name.')
    return dict(fields)


def empty_frame(spark: SparkSession, types: dict[str, Type]) -> DataFrame:
    return spark.range(0).selectExpr(
        *(f"{null_of(kind)} AS {quote_name(name)}" for name, kind in types.items())
    )


def union_of(frames: Iterable[DataFrame], fills_missing: bool = False) -> DataFrame:
    """By name. With `fills_missing`, a frame gets null for a column that only others have."""
    return reduce(
        lambda one, other: one.unionByName(other, allowMissingColumns=fills_missing), frames
    )


def join_on(left: DataFrame, right: DataFrame, keys: Sequence[str], how: str) -> DataFrame:
    """A null-safe join, whose sides are called `l` and `r`."""
    from pyspark.sql.functions import expr

    same = all_of(f"l.{quote_name(key)} <=> r.{quote_name(key)}" for key in keys)
    return left.alias("l").join(right.alias("r"), expr(str(same)), how)


@contextmanager
def view_of(frame: DataFrame) -> Iterator[str]:
    """A temporary view whose name nothing else in the session has."""
    name = f"dkops_{uuid.uuid4().hex}"
    frame.createTempView(name)
    try:
        yield name
    finally:
        frame.sparkSession.catalog.dropTempView(name)
