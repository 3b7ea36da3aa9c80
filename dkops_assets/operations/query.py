"""Answers one read-only SQL query over the project's entities and history, for `dkops sql`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from sqlglot import exp

from dkops_assets.contracts.types.spark_types import Type
from dkops_assets.engine.frames import empty_frame
from dkops_assets.engine.session import Engine
from dkops_assets.errors import StateError
from dkops_assets.gold.frames import evaluate_query
from dkops_assets.graph.sql.read_only_queries import QueriedTable, parse_read_only_query
from dkops_assets.graph.technical_columns import QUARANTINE_COLUMNS
from dkops_assets.state.check_history import CHECK_COLUMNS, open_check_history
from dkops_assets.state.control import CONTROL_COLUMNS, open_control_table, select_safe_notes
from dkops_assets.state.masks import (
    list_hidden_columns,
    list_masked_quarantine_columns,
    select_quarantine_with_masks,
    select_with_masks,
)
from dkops_assets.tables.inputs import Pins, open_quarantine
from dkops_assets.tables.snapshot import Snapshot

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
        text: The SQL, whose tables are entities, `ENTITY__quarantine`, `dkops_runs` and
            `dkops_checks`.
        note: Is called with a warning if the query names a masked column.

    Raises:
        StateError: An entity that the query reads has no table yet.
    """
    query, tables = parse_read_only_query(engine.project.graph, text)
    masked_names: set[str] = set()
    for table in tables.values():
        masked_names.update(_list_masked_columns(engine, table))
    used_names = {identifier.name.lower() for identifier in query.find_nodes(exp.Identifier)}
    used_masked_names = sorted(masked_names & used_names)
    if used_masked_names:
        note(
            f"Warning: the query sees {', '.join(used_masked_names)} as '***', "
            "also where it counts, joins or filters."
        )
    # A view's own query sees its inputs unmasked, so a failure in it may quote a hidden value.
    views = [engine.project.graph.find_view(table.key) for table in tables.values() if table.key]
    with engine.errors(masked=any(engine.privacy.touches_hidden(view) for view in views if view)):
        pins = Pins(engine)
        frames = {table: _read_with_masks(engine, table, pins) for table in set(tables.values())}
        with evaluate_query(engine.spark, query, tables, frames) as frame:
            # A column without an alias may be named after a variable's text. Spark would
            # substitute a ${...} in that name wherever later SQL spells it.
            names = [name.replace("${", "$ {") for name in frame.columns]
            yield frame.toDF(*_number_repeated_names(names))


def _list_masked_columns(engine: Engine, table: QueriedTable) -> set[str]:
    """Return the lower-case names of the columns that a query sees as '***'."""
    if not table.key:
        return set()
    entity = engine.project.graph.known[table.key]
    if table.kind == "quarantine":
        return list_masked_quarantine_columns(engine, entity)
    return list_hidden_columns(engine, entity)


def _read_with_masks(engine: Engine, table: QueriedTable, pins: Pins) -> DataFrame:
    """Return the rows of a table that a query names, with nothing in them that must be hidden."""
    if table.kind == "checks":
        return _read_or_empty(engine, open_check_history(engine), CHECK_COLUMNS)
    if table.kind == "runs":
        return _read_runs(engine)
    assert table.key
    entity = engine.project.graph.known[table.key]
    if table.kind == "quarantine":
        frame = _read_or_empty(engine, open_quarantine(engine, entity), QUARANTINE_COLUMNS)
        return frame.selectExpr(*select_quarantine_with_masks(engine, entity, frame.columns))
    pinned = pins.pin(engine.project.reference_to(entity))
    if not pinned:
        missing = f"An input of the view {entity.name}" if entity.is_view else entity.name
        raise StateError(f"{missing} has no table yet. Write it with `dkops run`.")
    frame = pinned.frame()
    return frame.selectExpr(*select_with_masks(engine, entity, frame.columns))


def _read_runs(engine: Engine) -> DataFrame:
    """Return the control table's rows. They gain the column `domain`, as the check history has."""
    runs = _read_or_empty(engine, open_control_table(engine), CONTROL_COLUMNS)
    columns = {name: name for name in CONTROL_COLUMNS}
    columns["notes"] = select_safe_notes(engine)
    columns["domain"] = "pipeline"
    return runs.selectExpr(*(f"{sql} AS {name}" for name, sql in columns.items()))


def _read_or_empty(engine: Engine, table: Snapshot | None, types: dict[str, Type]) -> DataFrame:
    """Return a table's rows or, if it has not been written yet, no rows with these columns."""
    if not table:
        return empty_frame(engine.spark, types)
    return table.frame()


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
