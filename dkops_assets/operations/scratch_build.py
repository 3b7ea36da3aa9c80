"""What today's contracts would give, built in scratch space. No table and no state is touched."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from dkops_assets.bronze.batches import load_files
from dkops_assets.contracts.models.table import TableKeys
from dkops_assets.engine.frames import empty_frame, join_on, types_of, union_of
from dkops_assets.engine.session import Engine
from dkops_assets.errors import ContractError, StateError
from dkops_assets.gold.frames import flow_frame
from dkops_assets.graph.flows.kinds import Ingest
from dkops_assets.graph.model import Consumer, Entity, Key, Place
from dkops_assets.graph.technical_columns import technical_columns
from dkops_assets.runner.flow_run import read_only_view
from dkops_assets.runner.planners import planner_of
from dkops_assets.silver.promotion import Promotion
from dkops_assets.silver.sources import Changes, Inputs, open_inputs
from dkops_assets.state.ledger.model import Ledger
from dkops_assets.state.run_options import RunOptions
from dkops_assets.state.view import TableView
from dkops_assets.tables.files.arrow_rows import frame_of
from dkops_assets.tables.schema.layout import Layout
from dkops_assets.tables.schema.migration import apply_contract_metadata
from dkops_assets.tables.screening import screen_frame
from dkops_assets.tables.snapshot import open_table
from dkops_assets.tables.staging import Staging
from dkops_assets.tables.stores.store import store_to_write
from dkops_assets.tables.write import Replace, Write
from dkops_assets.validation.frame_fit import with_all_columns
from dkops_assets.validation.outcome import Remarks

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def with_rebuilt(staging: Staging, readers: Sequence[Entity | Consumer]) -> Staging:
    """Its engine finds the Silver and Gold above these readers as a rebuild would leave them."""
    engine, graph = staging.engine, staging.engine.project.graph
    above, changed = (
        graph.ancestry(key for reader in readers for key in reader.upstream),
        set[Key](),
    )
    for reader in (*readers, *map(graph.entities.__getitem__, above)):
        if misnamed := next((source for source in reader.inputs if source.lies_in), None):
            raise ContractError(
                f"{reader.name} reads {misnamed.origin} by its path, which --upstream cannot follow. Name it."
            )
    for key, entity in graph.entities.items():
        if key not in above or entity.external or entity.kind.ingest:
            continue
        if changed.intersection(entity.upstream) or _is_outdated(engine, entity):
            changed.add(key)
            rows = _with_kept(engine, entity, rebuilt(entity, staging))
            stamps = (
                name
                for name in technical_columns(entity.table, entity.ingestion)
                if name not in rows.columns
            )
            staging = with_rows(
                staging, entity, rows.selectExpr("*", *(f"now() AS {name}" for name in stamps))
            )
    return staging


def with_rows(staging: Staging, entity: Entity, rows: DataFrame) -> Staging:
    """Its engine finds these rows as the entity's table, with no state beside it."""
    engine, place, write = (
        staging.engine,
        Place(staging.new_folder()),
        Write(rows, size=rows.count()),
    )
    table, _ = apply_contract_metadata(
        engine, Layout(place, TableKeys(), (), (), {}, {}).holding(write), None, entity.name
    )
    assert table
    store_to_write(table, write).write(table, write, None)
    copy = replace(
        engine.project.reference_to(entity),
        place=place,
        state_folder=None,
        is_read_only=True,
    )
    return Staging(Engine(engine.project.redirect(copy), engine.spark), staging.folder)


def _with_kept(engine: Engine, entity: Entity, rows: DataFrame) -> DataFrame:
    """A run leaves an upsert the keys that its flow no longer gives."""
    keys = (
        entity.output.merge_keys if entity.output and entity.output.delete_missing is False else ()
    )
    if not (keys and (stored := open_table(engine, entity.place))):
        return rows
    return rows.union(
        with_all_columns(join_on(stored.frame(), rows, keys, "left_anti"), types_of(rows))
    )


def _is_outdated(engine: Engine, entity: Entity) -> bool:
    view, kind = read_only_view(engine, entity)[0], planner_of(entity)
    if not view.table or not view.cursor:
        return True
    return bool(kind.waiting(view).names or (kind.staleness and kind.staleness(view)))


def rebuilt(entity: Entity, staging: Staging) -> DataFrame:
    """What the current contract and code give from the inputs as they are stored. Touches no table and no state."""
    engine, ingest, contract = staging.engine, entity.kind.ingest, entity.kind.promotion
    if mistakes := engine.project.errors_of(entity):
        raise ContractError(mistakes)
    if (
        entity.producer is None
        or entity.paused
        or (ingest and ingest.is_read_by_spark(engine.settings))
    ):
        raise ContractError(
            f"{entity.name}@new cannot be computed: it is produced elsewhere, or from a stream."
        )
    view: TableView[Any] = TableView(engine, entity, RunOptions.of_today(), staging.new_folder())
    if ingest:
        return _rehearsed(view, ingest, staging)
    if contract:
        read = open_inputs(view)
        if isinstance(read, Inputs):
            promotion = Promotion(
                view, contract, [Changes(source) for source in read.sources], read.parents
            )
            with promotion.naming_failures():
                return staging.keep(promotion.preview())
    elif not isinstance(inputs := view.pin_inputs(entity.dependencies), Remarks):
        with flow_frame(
            engine.spark,
            entity,
            {source.key: inputs[source.key].frame() for source in entity.inputs},
        ) as frame:
            rows = screen_frame(entity, frame, Replace(), None, staging, pinned=inputs).write.rows
        assert rows is not None
        return frame_of(rows)
    raise StateError(f"{entity.name}@new needs its inputs' tables. Write them with `dkops run`.")


def _rehearsed(view: TableView[Ledger], ingest: Ingest, staging: Staging) -> DataFrame:
    """The rows of every batch that a first load would write."""
    batches = [
        empty_frame(view.engine.spark, {column.name: column.type for column in view.layout.shaped})
    ]
    plan = load_files(view, ingest)
    with suppress(StopIteration):
        planned = next(plan)
        while True:
            if isinstance(planned, Remarks):
                planned = plan.send(view)
                continue
            if planned.write and planned.write.rows is not None:
                batches.append(staging.keep(frame_of(planned.write.rows)))
            assert isinstance(planned.cursor, Ledger)
            view = replace(view, _cursor=planned.cursor)
            planned = plan.send(view)
    return union_of(batches, fills_missing=True)
