"""Runs a flow's SQL or Python on given frames."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from dkops_assets.contracts.types.spark_types import quote_name
from dkops_assets.engine.frames import view_of
from dkops_assets.errors import ContractError
from dkops_assets.gold.python_flows import call_flow
from dkops_assets.graph.model import Entity, Key, input_named
from dkops_assets.graph.sql.parser import Query, Read

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession


@contextmanager
def flow_frame(
    spark: SparkSession,
    entity: Entity,
    frames: dict[Key, DataFrame],
    loaded: set[Path] | None = None,
) -> Iterator[DataFrame]:
    """Give the flow's result, which can be used until the context ends.

    `loaded` then has the files of the user's modules that a Python flow imported from outside its folder.
    """
    python_flow = entity.kind.python_flow
    if python_flow:
        with call_flow(
            spark, entity, python_flow, frames, set() if loaded is None else loaded
        ) as frame:
            yield frame
        return
    query, file = entity.kind.parsed_query, entity.kind.code_file
    if not query or not file:
        raise ContractError(
            f"{entity.name} has no SQL or Python that can be run. `dkops check` says why."
        )
    tables = {}
    for read in query.reads:  # whatever the policy says, it reads no other table
        source = input_named(entity.inputs, entity.key.domain, read.parts)
        if not source or source.key not in frames:
            raise ContractError(
                f"{file.name}:{read.line}: reads {read}, which is not a declared input. Declare it."
            )
        tables[read] = source.key
    with query_frame(spark, query, tables, frames) as frame:
        yield frame


@contextmanager
def query_frame(
    spark: SparkSession, query: Query, tables: Mapping[Read, Key], frames: Mapping[Key, DataFrame]
) -> Iterator[DataFrame]:
    with ExitStack() as stack:
        views = {key: stack.enter_context(view_of(frame)) for key, frame in frames.items()}
        yield spark.sql(_over_views(query, {read: views[key] for read, key in tables.items()}))


def _over_views(query: Query, views: Mapping[Read, str]) -> str:
    """The user's own text, with each table's name replaced by its view."""
    from sqlglot import exp

    edits = [
        (read.start, read.end, view + ("" if read.aliased else f" AS {quote_name(read.parts[-1])}"))
        for read, view in views.items()
    ]
    qualified = {tuple(map(str.lower, read.parts)) for read in query.reads if len(read.parts) == 2}
    for column in query.all_of(exp.Column):
        parts = column.parts
        if len(parts) > 2 and (parts[0].name.lower(), parts[1].name.lower()) in qualified:
            edits.append((parts[0].meta["start"], parts[1].meta["start"], ""))
    text = query.text
    for start, end, replacement in sorted(edits, reverse=True):
        text = text[:start] + replacement + text[end:]
    return text
