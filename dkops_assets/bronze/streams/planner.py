"""Plans the loads of the sources that Spark reads itself: Kafka, Delta tables and Auto Loader.

Bronze's planner calls `load_stream` or `load_delta_snapshot`. A stream is loaded in two steps.
Spark first *drains* all that is new into the *inbox*, a Delta table beside the stream's checkpoint.
That is one *pull*. The pull's records are then staged and judged as a file's are, and written as
one batch. If they are refused, they wait in the inbox, so the source is not read twice.

`readers` does the reading, and adds to each record the `PULLED_` columns: its source, file and row.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from dkops_assets.bronze.batch_change import BatchChange, copy_ledger
from dkops_assets.bronze.staging.provenance import (
    PULLED_FILE,
    PULLED_ROW,
    PULLED_SOURCE,
    PullProvenance,
)
from dkops_assets.bronze.streams.readers import (
    CORRUPT_RECORD,
    drain_delta_table,
    drain_stream,
    read_delta_snapshot,
    with_arrival_order,
)
from dkops_assets.bronze.streams.sources import (
    SourceState,
    drop_starting_point,
    read_source_state,
    require_restart,
)
from dkops_assets.engine.frames import read_column_types
from dkops_assets.engine.session import Engine
from dkops_assets.graph.flows.kinds import Ingest
from dkops_assets.graph.model import Entity, Place
from dkops_assets.graph.technical_columns import RESCUED
from dkops_assets.state.ledger.model import Ledger, StreamPosition
from dkops_assets.state.view import Plan, PlannedWrite, TableView
from dkops_assets.tables.inbox import Inbox
from dkops_assets.tables.snapshot import Snapshot, open_table
from dkops_assets.tables.staging import own_state_folder
from dkops_assets.tables.write import Write
from dkops_assets.validation.outcome import Remarks

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

    from dkops_assets.bronze.streams.pulls import Pull


def load_delta_snapshot(view: TableView[Ledger], ingest: Ingest) -> Plan[Ledger]:
    """Plan the load of a whole Delta table as today's snapshot, unless it has not changed.

    Raises:
        DataError: If the records are refused.
    """
    source_table = open_table(view.engine, Place(ingest.path))
    if not source_table or source_table.position == copy_ledger(view).stream.at:
        return view
    change = BatchChange(view)
    change.ledger.stream = StreamPosition(source_table.position)
    change.start_snapshot(whole=True)
    yield Remarks(details={"source_version": source_table.version})
    rows = read_delta_snapshot(source_table, ingest)
    return (yield from _write_pulled_rows(view, ingest, rows, change))


def load_stream(view: TableView[Ledger], ingest: Ingest) -> Plan[Ledger]:
    """Drain what the source has gained into the inbox, and plan its write as one batch.

    Kafka and Delta are first asked how far they have come, so an idle run starts no Spark.

    Raises:
        DataError: If the records are refused. They then stay in the inbox.
        StateError: If the source was replaced by another, and the run is no full refresh.
    """
    engine = view.engine
    source = SourceState(None)  # only Spark can tell whether Auto Loader has new files
    if not ingest.uses_cloud_files(engine.settings):
        source = read_source_state(engine, ingest)
        # `unfinished` is set if an earlier write died. Its pull may still wait in the inbox.
        if source.position is None and not view.unfinished:
            return view
        view = yield from _follow_replaced_source(view, ingest, source)
        if source.position == copy_ledger(view).stream.at and not view.unfinished:
            return view

    ledger = copy_ledger(view)
    # `pull` is the number of the next pull, and is 0 until the stream's first run.
    if not ledger.stream.pull:
        suffix = (ingest.contract.checkpoint_suffix or "").strip("/")
        ledger.stream = StreamPosition(at=None, pull=1, suffix=suffix, identity=source.identity)
        # An empty write creates the table, to which the checkpoint is tied from now on.
        view = yield PlannedWrite(Write(), ledger)
    if ledger.stream.restarts:
        ingest = drop_starting_point(ingest)

    inbox = current_inbox(view, ledger)
    if ingest.contract.source.format == "delta":
        drain_delta_table(view, ingest, inbox, ledger.stream.pull)
    else:
        drain_stream(view, ingest, inbox, ledger.stream.pull)
    return (yield from _write_inbox(view, ingest, source.position))


def read_source_position(engine: Engine, ingest: Ingest) -> Any:
    """Return how far a Kafka topic or a Delta source has come, without starting Spark.

    The value is only good for comparing with an earlier one. It is None for a Delta table that does
    not exist yet.
    """
    return read_source_state(engine, ingest).position


def current_inbox(view: TableView[Ledger], ledger: Ledger) -> Inbox:
    """Return the inbox, and so the checkpoint, that the table's stream uses now.

    A table that is deleted and made anew gets another, as does one whose source was replaced.
    """
    # The generation tells this table from any earlier one of the same name.
    folder = view.generation
    if ledger.stream.restarts:
        folder = f"{view.generation}-{ledger.stream.restarts}"
    parent = _inbox_parent_folder(view.engine, view.entity, ledger.stream.suffix)
    return Inbox(view.engine, f"{parent}/{folder}")


def open_inbox_tables(engine: Engine, entity: Entity, ledger: Ledger) -> list[Snapshot]:
    """Return the Delta table of every inbox that an entity has, for erasure, repair and upkeep.

    That includes earlier inboxes, and those of hand-written streams.

    Args:
        ledger: The entity's ledger, which has its `checkpoint_suffix`. It may be empty.
    """
    default_parent = _inbox_parent_folder(engine, entity, "")
    chosen_parent = _inbox_parent_folder(engine, entity, ledger.stream.suffix)
    tables = []
    for parent in {default_parent, chosen_parent}:
        for inbox in Inbox.list_inboxes(engine, parent):
            table = open_table(engine, inbox.place)
            if table:
                tables.append(table)
    return tables


def _inbox_parent_folder(engine: Engine, entity: Entity, suffix: str) -> str:
    """Return the folder of an entity's inboxes: its `checkpoint_suffix`, else beside its state."""
    if suffix:
        return f"{engine.settings.path('checkpoint')}/{suffix}"
    return f"{own_state_folder(engine, entity.key)}/stream"


def _follow_replaced_source(
    view: TableView[Ledger], ingest: Ingest, source: SourceState
) -> Plan[Ledger]:
    """Make sure that the checkpoint is about this very source, and note the source's identity.

    If the topic or table was replaced, a full refresh starts a new checkpoint, and any other run
    raises StateError.
    """
    stream = copy_ledger(view).stream
    if not stream.pull or source.position is None:
        return view
    replacement = source.describe_replacement(stream)
    if replacement:
        require_restart(view, replacement)
        # What was drained from the old source is written first, so that it is not lost.
        view = yield from _write_inbox(view, ingest, stream.at)
        stream = copy_ledger(view).stream
        stream = replace(stream, at=None, restarts=stream.restarts + 1)
    stream = replace(stream, identity=source.identity)
    return (yield PlannedWrite(None, replace(copy_ledger(view), stream=stream)))


def _write_inbox(view: TableView[Ledger], ingest: Ingest, position: Any) -> Plan[Ledger]:
    """Plan the write of the inbox's waiting rows, and note the source as read up to `position`."""
    ledger = copy_ledger(view)
    stream = ledger.stream
    rows = current_inbox(view, ledger).read_pull(stream.pull)
    if rows is None:
        ledger.stream = replace(stream, at=position)
        return (yield PlannedWrite(None, ledger))
    change = BatchChange(view)
    change.ledger.stream = replace(stream, at=position, pull=stream.pull + 1)
    change.ledger.date = view.options.date.isoformat()
    ordered_rows = with_arrival_order(view, ingest, rows)
    return (yield from _write_pulled_rows(view, ingest, ordered_rows, change))


def _write_pulled_rows(
    view: TableView[Ledger], ingest: Ingest, rows: DataFrame, change: BatchChange
) -> Plan[Ledger]:
    """Stage and judge the rows that Spark has read, and plan their write as this batch."""
    # Imported here, because an idle run needs no Arrow.
    from dkops_assets.bronze.delivery import plan_delivery
    from dkops_assets.bronze.staging.files import remark_on_placement
    from dkops_assets.bronze.streams.pulls import stage_pull

    staged = stage_pull(view, ingest.contract, _describe_pull(view, ingest, rows))
    yield remark_on_placement(staged)
    provenance = PullProvenance(
        change.ledger.batch, view.now, ledger=change.ledger, day=view.options.date
    )
    write = yield from plan_delivery(view, ingest.contract, staged, provenance, change.mode)
    return (yield change.plan_write(write))


def _describe_pull(view: TableView[Ledger], ingest: Ingest, rows: DataFrame) -> Pull:
    """Return the rows as a `Pull` for staging, which says which columns are the source's own.

    The others were added by Spark or by `readers`. A record that Auto Loader could not parse is
    marked as invalid.
    """
    from dkops_assets.bronze.streams.kafka_messages import describe_messages
    from dkops_assets.bronze.streams.pulls import Pull

    carried = {name: name for name in (PULLED_SOURCE, PULLED_FILE, PULLED_ROW)}
    if ingest.contract.source.format == "kafka":
        return describe_messages(rows, carried, ingest.contract, view.entity.table)
    fields = {
        name: data_type
        for name, data_type in read_column_types(rows).items()
        if name not in carried
    }
    if RESCUED in fields and rows.where(f"{RESCUED} IS NOT NULL").isEmpty():
        del fields[RESCUED]  # Auto Loader always adds this column
    if CORRUPT_RECORD not in fields or not ingest.uses_cloud_files(view.engine.settings):
        return Pull(rows, fields, carried=carried)
    del fields[CORRUPT_RECORD]
    error = (
        f"CASE WHEN {CORRUPT_RECORD} IS NOT NULL "
        "THEN 'is malformed, so Auto Loader cannot parse it' END"
    )
    return Pull(rows, fields, CORRUPT_RECORD, error, carried)
