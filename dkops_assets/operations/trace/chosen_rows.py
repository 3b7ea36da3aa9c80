"""Finds the rows from which a trace starts, under the same rules as `dkops sql`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from sqlglot import exp

from dkops_assets.contracts.types.spark_types import quote_name
from dkops_assets.engine.sql import parenthesize, row_json
from dkops_assets.errors import ContractError
from dkops_assets.gold.frames import evaluate_query
from dkops_assets.graph.model import Entity, Graph
from dkops_assets.graph.sql.parser import BadSql, Query, parse_expression
from dkops_assets.graph.sql.read_only_queries import parse_read_only_query
from dkops_assets.graph.technical_columns import hidden_columns
from dkops_assets.state.masks import list_hidden_columns
from dkops_assets.tables.staging import Staging

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_CONTENT = "__content"


def parse_condition(graph: Graph, entity: Entity, text: str, note: Callable[[str], None]) -> Query:
    """Check the text of `--where`, and return the query for the entity's rows that meet it.

    Args:
        note: Is called with a warning if the condition names a masked column.

    Raises:
        ContractError: The text is not one expression, or reaches beyond the row that it judges.
    """
    try:
        text = graph.definitions.expand(text, entity.key.domain, is_ad_hoc=True)
        condition = parse_expression(text)
    except BadSql as error:
        raise ContractError(f"--where {error}") from error
    table = ".".join(map(quote_name, entity.key))
    query, _ = parse_read_only_query(graph, f"SELECT * FROM {table} WHERE {parenthesize(text)}")

    names = {identifier.name.lower() for identifier in condition.find_all(exp.Identifier)}
    masked_names = sorted(names & hidden_columns(graph, entity))
    if masked_names:
        note(f"Warning: --where sees {', '.join(masked_names)} as '***'.")
    return query


def choose_rows(staging: Staging, entity: Entity, rows: DataFrame, query: Query) -> DataFrame:
    """Return the stored rows that a query from `parse_condition` selects, with their real values.

    The query runs on a copy with '***' in each masked column, so it cannot probe a masked value.
    """
    engine = staging.engine
    masked_names = list_hidden_columns(engine, entity)
    values = []
    visible_columns = []
    for name in rows.columns:
        if name.lower() in masked_names:
            values.append(f"'***' AS {quote_name(name)}")
        else:
            values.append(quote_name(name))
            visible_columns.append(name)

    tables = dict.fromkeys(query.reads, entity.key)
    frames = {entity.key: rows.selectExpr(*values)}
    with evaluate_query(engine.spark, query, tables, frames) as matches:
        if visible_columns == rows.columns:
            return staging.keep(matches)
        # Rows that look alike to the query are chosen together.
        return staging.keep(match_rows(rows, matches, visible_columns))


def match_rows(
    rows: DataFrame, others: DataFrame, columns: list[str], how: str = "left_semi"
) -> DataFrame:
    """Return the rows that equal one of the others in some columns, which may have any type.

    Args:
        how: "left_anti" returns the rows that equal none instead.
    """
    content = f"sha2({row_json(columns)}, 256) AS {_CONTENT}"
    matches = rows.selectExpr("*", content).join(others.selectExpr(content), _CONTENT, how)
    return matches.drop(_CONTENT)
