"""Answers one read-only SQL query over the project's entities, for `dkops sql`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from sqlglot import exp

from dkops_assets.contracts.types.spark_types import quote_name
from dkops_assets.engine.session import Engine
from dkops_assets.errors import StateError
from dkops_assets.gold.frames import evaluate_query
from dkops_assets.graph.model import Entity
from dkops_assets.graph.sql.read_only_queries import parse_read_only_query
from dkops_assets.graph.technical_columns import hidden_columns
from dkops_assets.tables.inputs import pin_table

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


@contextmanager
def run_read_only_query(
    engine: Engine, text: str, note: Callable[[str], None]
) -> Iterator[DataFrame]:
    """Give the result of a query as a frame, which can be read until the block ends.

    Masked columns are replaced before the query sees them, so it can neither show a masked value
    nor filter by one.

    Args:
        text: The SQL, which names entities as its tables.
        note: Is called with a warning if the query names a masked column.

    Raises:
        StateError: An entity that the query reads has no table yet.
    """
    graph = engine.project.graph
    query, tables = parse_read_only_query(graph, text)
    masked_names: set[str] = set()
    for entity in tables.values():
        masked_names.update(hidden_columns(graph, entity))
    used_names = {identifier.name.lower() for identifier in query.find_nodes(exp.Identifier)}
    used_masked_names = sorted(masked_names & used_names)
    if used_masked_names:
        note(
            f"Warning: the query sees {', '.join(used_masked_names)} as '***', "
            "also where it counts, joins or filters."
        )
    with engine.errors():
        entities = {entity.key: entity for entity in tables.values()}
        frames = {key: _read_with_masks(engine, entity) for key, entity in entities.items()}
        keys = {table_name: entity.key for table_name, entity in tables.items()}
        with evaluate_query(engine.spark, query, keys, frames) as frame:
            yield frame.toDF(*_number_repeated_names(frame.columns))


def _read_with_masks(engine: Engine, entity: Entity) -> DataFrame:
    """Return an entity's rows, with '***' in every masked column."""
    pinned = pin_table(engine, engine.project.reference_to(entity))
    if not pinned:
        raise StateError(f"{entity.name} has no table yet. Write it with `dkops run`.")
    frame = pinned.frame()
    masked_names = hidden_columns(engine.project.graph, entity)
    values = {}
    for name in frame.columns:
        column = quote_name(name)
        values[column] = "'***'" if name.lower() in masked_names else column
    return frame.selectExpr(*(f"{value} AS {column}" for column, value in values.items()))


def _number_repeated_names(names: list[str]) -> list[str]:
    """Make column names unique, ignoring case: `id, id` becomes `id, id_2`."""
    unique_names = []
    taken = set()
    for name in names:
        candidate = name
        number = 2
        while candidate.lower() in taken:
            candidate = f"{name}_{number}"
            number += 1
        taken.add(candidate.lower())
        unique_names.append(candidate)
    return unique_names
