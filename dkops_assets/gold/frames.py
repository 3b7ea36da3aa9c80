"""Runs a flow's SQL or Python on the DataFrames that it is given as its inputs.

Gold's planner gives it the stored tables. `dkops diff` and `dkops_assets.testing` give it other
rows, and `dkops sql` runs a query of its own in the same way.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from dkops_assets.contracts.types.spark_types import quote_name
from dkops_assets.engine.frames import create_temporary_view
from dkops_assets.errors import ContractError
from dkops_assets.gold.python_flows import call_flow
from dkops_assets.graph.model import Entity, Key, find_named_input
from dkops_assets.graph.sql.parser import Query, TableMention

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

_Table = TypeVar("_Table", bound=Hashable)


class _Edit(NamedTuple):
    """The replacement of the characters from `start` up to `end` in a query's text."""

    start: int
    end: int
    replacement: str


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


def find_flow_query(
    entity: Entity, frames: Mapping[Key, DataFrame]
) -> tuple[Query, dict[TableMention, Key]]:
    """Return a SQL flow's query, and the input that is meant at each place where it names a table.

    Raises:
        ContractError: There is no query that can be run, or it reads a table that `frames` lacks.
    """
    query = entity.kind.parsed_query
    file = entity.kind.code_file
    if not query or not file:
        raise ContractError(
            f"{entity.name} has no SQL or Python that can be run. `dkops check` says why."
        )
    tables = {}
    # Each `read` is one place where the query names a table, and `parts` are the name's parts.
    for read in query.reads:
        source = find_named_input(entity.inputs, entity.key.domain, read.parts)
        # A policy can switch off the rule about undeclared inputs, but they are still not read.
        if not source or source.key not in frames:
            raise ContractError(
                f"{file.name}:{read.line}: reads {read}, which is not a declared input. Declare it."
            )
        tables[read] = source.key
    return query, tables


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


def replace_tables_with_views(query: Query, views: Mapping[TableMention, str]) -> str:
    """Return the query's text with the name of each table replaced by that of a temporary view.

    The text is edited, and not generated from the parsed query, so Spark runs what the user wrote.
    """
    edits = []
    for read, view in views.items():
        replacement = view
        if not read.aliased:  # The query's columns may be qualified by the table's own name.
            replacement = f"{view} AS {quote_name(read.parts[-1])}"
        edits.append(_Edit(read.start, read.end, replacement))
    edits += _drop_domains_from_columns(query)
    text = query.text
    for edit in sorted(edits, reverse=True):  # From the end, so that positions stay valid.
        text = text[: edit.start] + edit.replacement + text[edit.end :]
    return text


def _drop_domains_from_columns(query: Query) -> list[_Edit]:
    """Return the edits that turn `domain.table.column` into `table.column`.

    The view that replaces `sales.orders` is called just `orders`, so Spark would not find
    `sales.orders.id`.
    """
    from sqlglot import exp

    qualified_tables = {
        (read.parts[0].lower(), read.parts[1].lower())
        for read in query.reads
        if len(read.parts) == 2
    }
    edits = []
    for column in query.find_nodes(exp.Column):
        if len(column.parts) <= 2:
            continue
        domain, table = column.parts[:2]
        if (domain.name.lower(), table.name.lower()) in qualified_tables:
            edits.append(_Edit(domain.meta["start"], table.meta["start"], ""))
    return edits
