"""Follows rows of a flow's table back to the rows of its inputs. `dkops trace` calls this."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache, partial
from typing import TYPE_CHECKING

from sqlglot.errors import SqlglotError

from dkops_assets.engine.session import Engine
from dkops_assets.errors import SchemaError
from dkops_assets.graph.flows.query_text import find_flow_query, replace_tables_with_views
from dkops_assets.graph.model import Entity, Key
from dkops_assets.operations.trace.sql.from_clause import Scope
from dkops_assets.operations.trace.sql.queries import run_query
from dkops_assets.operations.trace.sql.query_text import QueryText
from dkops_assets.operations.trace.sql.refusals import (
    UntraceableError,
    find_stamp_columns,
    refuse_untraceable_sql,
)
from dkops_assets.operations.trace.sql.relations import Workspace
from dkops_assets.operations.trace.sql.stored_rows import find_stored_rows
from dkops_assets.tables.staging import Staging

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


@dataclass(frozen=True)
class FlowTrace:
    """The input rows that some rows of a flow's table were made from.

    Attributes:
        rows: For each input that the query reads, those of its rows, staged. There may be none.
        stops: Why some or all of the chosen rows were not followed, in sentences without values.
    """

    rows: dict[Key, DataFrame] = field(default_factory=dict)
    stops: list[str] = field(default_factory=list)


def trace_flow_rows(
    engine: Engine,
    entity: Entity,
    frames: Mapping[Key, DataFrame],
    chosen: DataFrame,
    staging: Staging,
) -> FlowTrace:
    """Return exactly the input rows that the chosen rows were made from, or why that cannot be.

        trace = trace_flow_rows(engine, revenue, frames, table.where("city = 'Lima'"), staging)
        trace.rows[orders_key].count()

    Args:
        frames: The rows of each of the flow's inputs.
        chosen: Stored rows of the entity's table, with all their columns.
        staging: Scratch space. The returned frames can be read for as long as it is kept.

    Raises:
        ContractError: The query cannot be run, or reads a table that is no declared input.
    """
    from pyspark import errors

    if entity.kind.python_flow:
        return FlowTrace(stops=["It is made by Python, which a trace cannot follow."])
    # A part that is run by itself may meet a value that the whole query would have skipped.
    query_errors = (
        errors.AnalysisException,
        errors.ArithmeticException,
        errors.ArrayIndexOutOfBoundsException,
        errors.DateTimeException,
        errors.NumberFormatException,
    )
    try:
        with ExitStack() as views:
            return _trace_query(entity, frames, chosen, Workspace(engine.spark, staging, views))
    except UntraceableError as error:
        reason = str(error)
    except SchemaError:
        reason = "now gives columns that do not fit the table"
    except SqlglotError:
        reason = "has a part that cannot be parsed by itself"
    except query_errors as error:  # Spark's message may show values, so only its code is given.
        reason = f"has a part that Spark cannot run by itself ({error.getCondition()})"
    return FlowTrace(stops=[f"Its query {reason}, so a trace through it would not be exact."])


def _trace_query(
    entity: Entity, frames: Mapping[Key, DataFrame], chosen: DataFrame, workspace: Workspace
) -> FlowTrace:
    query, keys_by_read = find_flow_query(entity, frames)
    refuse_untraceable_sql(query)
    # Each input gets a name that no CTE has.
    names = {key: workspace.make_name() for key in dict.fromkeys(keys_by_read.values())}
    text = replace_tables_with_views(query, {r: names[key] for r, key in keys_by_read.items()})
    inputs = {name: cache(partial(workspace.add_input, frames[key])) for key, name in names.items()}

    result = run_query(QueryText(text).whole, Scope(workspace, inputs, run_query))
    ids, stops = find_stored_rows(entity, result, chosen, find_stamp_columns(query), workspace)
    found = workspace.find_input_rows(result, ids)
    if workspace.has_tie:
        stops.append(
            "Rows tie at its query's LIMIT or OFFSET, so it may have been built from others than "
            "those that were followed. Add a column to ORDER BY that tells them apart."
        )
    rows = {key: found.get(inputs[name](), frames[key].limit(0)) for key, name in names.items()}
    return FlowTrace(rows, stops)
