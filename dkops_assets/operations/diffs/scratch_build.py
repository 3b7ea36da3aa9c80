"""Computes the rows that today's contracts would give, without changing any table or state.

`dkops diff` uses this for a side named `entity@new`, an erasure to learn which keys a flow gives,
and `dkops_assets.testing` to run a flow on sample rows. Results are kept in a `Staging`: a scratch
folder, together with the engine through which tables are found.

The rows are computed from nothing, so this needs no copy of a table or state, and works wherever
Spark does. What the next run would make of the stored tables is for `rehearsal/` to predict.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from dkops_assets.bronze.feed_load import load_files
from dkops_assets.contracts.models.table import TableKeys
from dkops_assets.engine.frames import empty_frame, join_on, read_column_types, union_of
from dkops_assets.engine.session import Engine
from dkops_assets.errors import ContractError, StateError
from dkops_assets.gold.frames import evaluate_flow
from dkops_assets.graph.flows.kinds import Ingest
from dkops_assets.graph.model import Consumer, Entity, Key, Place
from dkops_assets.graph.technical_columns import technical_columns
from dkops_assets.runner.flow_run import load_read_only_view
from dkops_assets.runner.planners import planner_of
from dkops_assets.silver.promotion import Promotion
from dkops_assets.silver.sources import Changes, Inputs, open_inputs
from dkops_assets.state.ledger.model import Ledger
from dkops_assets.state.run_options import RunOptions
from dkops_assets.state.view import TableView
from dkops_assets.tables.files.arrow_rows import to_spark_frame
from dkops_assets.tables.schema.layout import Layout
from dkops_assets.tables.schema.migration import apply_contract_metadata
from dkops_assets.tables.screening import screen_frame
from dkops_assets.tables.snapshot import open_table
from dkops_assets.tables.staging import Staging
from dkops_assets.tables.stores.store import store_to_write
from dkops_assets.tables.write import Replace, Write
from dkops_assets.validation.frame_fit import align_to_table
from dkops_assets.validation.outcome import Remarks

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def compute_rebuilt_rows(entity: Entity, staging: Staging) -> DataFrame:
    """Return the rows that an entity's present contract and code give from its stored inputs.

        with scratch_staging(engine) as staging:
            count = compute_rebuilt_rows(entity, staging).count()

    Args:
        staging: The scratch space that holds the rows. They can be read until it is closed.

    Raises:
        ContractError: The contract has mistakes, or the entity has no flow that can be run here.
        StateError: An input has no table yet.
    """
    engine = staging.engine
    mistakes = engine.project.format_errors(entity)
    if mistakes:
        raise ContractError(mistakes)
    ingest = entity.kind.ingest
    has_no_flow = entity.producer is None or entity.paused
    if has_no_flow or (ingest and ingest.is_read_by_spark(engine.settings)):
        raise ContractError(
            f"{entity.name}@new cannot be computed: it is produced elsewhere, or from a stream."
        )
    # A view with no table and no cursor makes every flow start from nothing.
    view: TableView[Any] = TableView(engine, entity, RunOptions.of_today(), staging.new_folder())
    if ingest:
        return _compute_first_load(view, ingest, staging)
    if entity.kind.promotion:
        return _compute_promotion(view, staging)
    return _compute_flow_result(view, staging)


def _compute_first_load(view: TableView[Ledger], ingest: Ingest, staging: Staging) -> DataFrame:
    """Return the rows of all the batches that a Bronze table's first load would write."""
    column_types = {column.name: column.type for column in view.layout.shaped}
    batches = [empty_frame(view.engine.spark, column_types)]
    # The planner yields each write, and expects to be sent the view as it is after that write.
    planner = load_files(view, replace(ingest, contract=ingest.contract.without_limits()))
    with suppress(StopIteration):
        planned = next(planner)
        while True:
            if not isinstance(planned, Remarks):
                if planned.write and planned.write.rows is not None:
                    batches.append(staging.keep(to_spark_frame(planned.write.rows)))
                assert isinstance(planned.cursor, Ledger)
                view = replace(view, _cursor=planned.cursor)
            planned = planner.send(view)
    return union_of(batches, fills_missing=True)


def _compute_promotion(view: TableView[Any], staging: Staging) -> DataFrame:
    """Return the rows that a Silver promotion gives from the whole of its sources."""
    contract = view.entity.kind.promotion
    assert contract
    inputs = open_inputs(view)
    if not isinstance(inputs, Inputs):
        raise _build_missing_input_error(view.entity)
    changes = [Changes(source) for source in inputs.sources]
    promotion = Promotion(view, contract, changes, inputs.parents)
    with promotion.naming_failures():
        return staging.keep(promotion.preview())


def _compute_flow_result(view: TableView[Any], staging: Staging) -> DataFrame:
    """Return the rows of a SQL or Python flow that pass its table's checks."""
    entity = view.entity
    inputs = view.pin_inputs(entity.dependencies)
    if isinstance(inputs, Remarks):
        raise _build_missing_input_error(entity)
    spark = view.engine.spark
    input_frames = {source.key: inputs[source.key].frame() for source in entity.inputs}
    with evaluate_flow(spark, entity, input_frames) as frame:
        screened = screen_frame(entity, frame, Replace(), None, staging, pinned=inputs)
    assert screened.write.rows is not None
    return to_spark_frame(screened.write.rows)


def _build_missing_input_error(entity: Entity) -> StateError:
    return StateError(f"{entity.name}@new needs its inputs' tables. Write them with `dkops run`.")


def rebuild_upstream_in_scratch(staging: Staging, readers: Sequence[Entity | Consumer]) -> Staging:
    """Rebuild the outdated Silver and Gold tables upstream of some readers, in scratch space.

    This is what `dkops diff --upstream` adds. Bronze and external tables are read as stored.

    Returns:
        A staging whose engine finds the rebuilt copies in place of the stored tables.

    Raises:
        ContractError: A flow reads one of the project's tables by path, so would miss its copy.
    """
    engine = staging.engine
    graph = engine.project.graph
    direct_inputs: list[Key] = []
    for reader in readers:
        direct_inputs.extend(reader.upstream)
    upstream = graph.ancestry(direct_inputs)
    for reader in [*readers, *(graph.entities[key] for key in upstream)]:
        _require_inputs_by_name(reader)

    replaced: set[Key] = set()
    for key, entity in graph.entities.items():  # these come upstream first
        if entity.is_view and replaced.intersection(entity.upstream):
            replaced.add(key)  # Its readers evaluate it on the copies.
        if key not in upstream or entity.external or entity.kind.ingest or entity.is_view:
            continue
        if replaced.intersection(entity.upstream) or _is_outdated(engine, entity):
            replaced.add(key)
            rows = _add_kept_rows(engine, entity, compute_rebuilt_rows(entity, staging))
            staging = substitute_table(staging, entity, _add_load_times(entity, rows))
    return staging


def _require_inputs_by_name(reader: Entity | Consumer) -> None:
    """Raise ContractError if a reader names an input by a path inside one of our own tables."""
    for source in reader.inputs:
        if source.lies_in:
            raise ContractError(
                f"{reader.name} reads {source.origin} by its path, which --upstream cannot "
                "follow. Name it."
            )


def _is_outdated(engine: Engine, entity: Entity) -> bool:
    """Tell whether an entity's table is missing, behind its inputs, or keeps stale rows."""
    view, _ = load_read_only_view(engine, entity)
    planner = planner_of(entity)
    if not view.table or not view.cursor:
        return True
    if planner.waiting(view).names:
        return True
    return bool(planner.staleness and planner.staleness(view))


def _add_kept_rows(engine: Engine, entity: Entity, rows: DataFrame) -> DataFrame:
    """Add the stored rows that an upsert keeps although its flow no longer gives their keys."""
    output = entity.output
    if not output or not output.keeps_missing_rows or not output.keys_of_kept_rows:
        return rows
    stored = open_table(engine, engine.project.locate(entity).place)
    if not stored:
        return rows
    kept_rows = join_on(stored.frame(), rows, output.keys_of_kept_rows, "left_anti")
    return rows.union(align_to_table(kept_rows, read_column_types(rows)))


def _add_load_times(entity: Entity, rows: DataFrame) -> DataFrame:
    """Add the technical columns that only a real write fills, with the present time."""
    names = technical_columns(entity.table, entity.ingestion)
    missing = [f"now() AS {name}" for name in names if name not in rows.columns]
    return rows.selectExpr("*", *missing)


def substitute_table(staging: Staging, entity: Entity, rows: DataFrame) -> Staging:
    """Write rows to a table in scratch space, to stand in for an entity's table.

    Returns:
        A staging whose engine finds that copy, with no state, whenever a flow reads the entity.
    """
    engine = staging.engine
    place = Place(staging.new_folder())
    write = Write(rows, size=rows.count())
    layout = Layout(place, TableKeys(), (), (), {}, {}).with_columns_of(write)
    table, _ = apply_contract_metadata(engine, layout, None, entity.name)
    assert table
    store_to_write(table, write).write(table, write, None)

    reference = engine.project.reference_to(entity)
    copy = replace(reference, place=place, state_folder=None, is_read_only=True, view=None)
    redirected_engine = Engine(engine.project.redirect(copy), engine.spark)
    return Staging(redirected_engine, staging.folder)
