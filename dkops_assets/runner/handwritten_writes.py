"""Plans the writes of frames that hand-written code has made."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from dkops_assets.errors import SchemaError, StateError
from dkops_assets.graph.technical_columns import BATCH
from dkops_assets.state.view import Plan, PlannedWrite, TableView
from dkops_assets.tables.files.arrow_rows import frame_of
from dkops_assets.tables.inbox import POSITION, Inbox
from dkops_assets.tables.reader import existing_table
from dkops_assets.tables.screening import screen_frame
from dkops_assets.tables.write import Append, Delete, Mode, Replace, Transaction, Write

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def plan_frame(view: TableView[Any], frame: DataFrame, mode: Mode) -> Plan[Any]:
    screened = screen_frame(view.entity, frame, mode, view.table, view.staging)
    write = replace(screened.write, stale_rejects="true" if mode == Replace() else None)
    return (yield PlannedWrite(write, remarks=screened.remarks))


def plan_deletion(view: TableView[Any], condition: str) -> Plan[Any]:
    if count := existing_table(view.engine, view.entity).frame().where(condition).count():
        view = yield PlannedWrite(Write(mode=Delete(condition), count=count))
    return view


def plan_stream(view: TableView[Any], stream: DataFrame) -> Plan[Any]:
    """The table's own transaction says which pull is next, so no state is needed."""
    from pyspark.sql.functions import lit

    view = yield PlannedWrite(Write())
    if not (table := view.table):
        raise SchemaError(f"{view.entity.name}: a stream needs a column whose type is complete.")
    inbox, pull = (
        Inbox(view.engine, f"{view.folder}/stream/{table.id}"),
        (table.transaction(table.id) or 0) + 1,
    )
    inbox.drain(stream, pull)
    if (rows := inbox.waiting(pull)) is None:
        return view
    screened = screen_frame(view.entity, rows.drop(POSITION), Append(), table, view.staging)
    yield screened.remarks
    write = screened.write
    rejected = write.rejected and frame_of(write.rejected).withColumn(BATCH, lit(pull).cast("long"))
    write = replace(write, rejected=rejected, stale_rejects=f"{BATCH} = {pull}")
    view = yield PlannedWrite(write, transaction=Transaction(table.id, pull))
    if not view.table or view.table.transaction(table.id) != pull:
        raise StateError(
            f"{view.entity.name}: the table's history no longer tells how far its stream came."
        )
    inbox.discard_before(pull + 1)
    return view


def plan_metadata(view: TableView[Any]) -> Plan[Any]:
    return (yield PlannedWrite(Write()))
