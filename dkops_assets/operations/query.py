"""Answers one read-only query over entities."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from sqlglot import exp

from dkops_assets.contracts.types.spark_types import quote_name
from dkops_assets.engine.session import Engine
from dkops_assets.errors import StateError
from dkops_assets.gold.frames import query_frame
from dkops_assets.graph.model import Entity
from dkops_assets.graph.sql.read_only_queries import parse_question
from dkops_assets.graph.technical_columns import hidden_columns
from dkops_assets.tables.inputs import pin

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


@contextmanager
def answer(engine: Engine, text: str, note: Callable[[str], None]) -> Iterator[DataFrame]:
    """The query never sees a masked value, so it can neither show one nor filter by one."""
    query, tables = parse_question(engine.project.graph, text)
    hidden = {
        name for entity in tables.values() for name in hidden_columns(engine.project.graph, entity)
    }
    if named := sorted(hidden & {name.name.lower() for name in query.all_of(exp.Identifier)}):
        note(
            f"Warning: the query sees {', '.join(named)} as '***', also where it counts, joins or filters."
        )
    with engine.errors():
        entities = {entity.key: entity for entity in tables.values()}
        frames = {key: _visible(engine, entity) for key, entity in entities.items()}
        with query_frame(
            engine.spark, query, {read: entity.key for read, entity in tables.items()}, frames
        ) as frame:
            yield frame.toDF(*_distinct(frame.columns))


def _visible(engine: Engine, entity: Entity) -> DataFrame:
    if not (pinned := pin(engine, engine.project.reference_to(entity))):
        raise StateError(f"{entity.name} has no table yet. Write it with `dkops run`.")
    frame, hidden = pinned.frame(), hidden_columns(engine.project.graph, entity)
    shown = {
        quote_name(name): "'***'" if name.lower() in hidden else quote_name(name)
        for name in frame.columns
    }
    return frame.selectExpr(*(f"{value} AS {name}" for name, value in shown.items()))


def _distinct(names: list[str]) -> list[str]:
    """`a.id, b.id` gives `id` and `id_2`."""
    taken: dict[str, str] = {}
    for name in names:
        candidates = (name, *(f"{name}_{number}" for number in range(2, len(names) + 2)))
        free = next(candidate for candidate in candidates if candidate.lower() not in taken)
        taken[free.lower()] = free
    return list(taken.values())
