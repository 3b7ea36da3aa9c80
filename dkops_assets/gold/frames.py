"""Runs a flow's SQL or Python on the DataFrames that it is given as its inputs.

Gold's planner gives it the stored tables. `dkops diff` and `dkops_assets.testing` give it other
rows, and `dkops sql` runs a query of its own in the same way.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from dkops_assets.engine.frames import create_temporary_view
from dkops_assets.gold.python_flows import call_flow
from dkops_assets.graph.flows.query_text import find_flow_query, replace_tables_with_views
from dkops_assets.graph.model import Entity, Key
from dkops_assets.graph.sql.parser import Query, TableMention

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

_Table = TypeVar("_Table", bound=Hashable)


@contextmanager
def evaluate_flow(
    spark: SparkSession,
    entity: Entity,
    frames: dict[Key, DataFrame],
    loaded: set[Path] | None = None,
) -> Iterator[DataFrame]:
    """Give the result of an entity's SQL or Python, which can be used until the context ends.

        with evaluate_flow(spark, entity, {orders_key: orders}) as result:
            rows = result.collect()

    Args:
        frames: The rows of each of the flow's inputs.
        loaded: When the context ends, this set gets the files of the user's modules that a Python
            flow has imported from outside its own folder.

    Raises:
        ContractError: The code cannot be run, or reads a table that is no declared input.
    """
    python_flow = entity.kind.python_flow
    if python_flow:
        if loaded is None:
            loaded = set()
        with call_flow(spark, entity, python_flow, frames, loaded) as frame:
            yield frame
        return
    query, tables = find_flow_query(entity, frames)
    with evaluate_query(spark, query, tables, frames) as frame:
        yield frame


@contextmanager
def evaluate_query(
    spark: SparkSession,
    query: Query,
    tables: Mapping[TableMention, _Table],
    frames: Mapping[_Table, DataFrame],
) -> Iterator[DataFrame]:
    """Give the result of a query over DataFrames, which can be used until the context ends.

    Args:
        tables: For each place where the query names a table, the table that is meant.
        frames: The rows of each of those tables.
    """
    with ExitStack() as stack:
        views = {
            key: stack.enter_context(create_temporary_view(frame)) for key, frame in frames.items()
        }
        views_by_read = {read: views[key] for read, key in tables.items()}
        yield spark.sql(replace_tables_with_views(query, views_by_read))
