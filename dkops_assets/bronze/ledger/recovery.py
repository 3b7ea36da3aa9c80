"""Brings a ledger up to date with what happened around it: a changed path, a restored backup, a restored table."""

from dkops_assets.bronze.ledger.rebuild import adopted
from dkops_assets.bronze.ledger.source_path import is_nested, relocated, seen_from
from dkops_assets.bronze.ledger.untraced_moves import trace_moves
from dkops_assets.bronze.repairs.retraction import take_out, withdrawal
from dkops_assets.bronze.replacement import ledger_of
from dkops_assets.graph.flows.kinds import Ingest
from dkops_assets.state.ledger.model import Ledger
from dkops_assets.state.ledger.retractions import Retractions, stored_retractions
from dkops_assets.state.view import Plan, PlannedWrite, TableView
from dkops_assets.validation.outcome import Remarking, Remarks
from dkops_assets.validation.verdict import listed


def current_ledger(view: TableView[Ledger], ingest: Ingest) -> Remarking[Ledger]:
    """As the next run will see it."""
    ledger = ledger_of(view)
    if ingest.is_read_by_spark(view.engine.settings):
        return ledger
    ledger = yield from relocated(view, ingest, ledger)
    copy = stored_retractions(view.engine, view.table.id) if view.table else None
    return (
        _with_retractions(view.archive.whole(ledger), copy)
        if copy and copy.count > ledger.retractions
        else ledger
    )


def catch_up(view: TableView[Ledger], ingest: Ingest) -> Plan[Ledger]:
    ledger, cleanup = (yield from current_ledger(view, ingest)), None
    if view.adopting:
        ledger, cleanup = yield from adopted(view, ingest, view.archive.whole(ledger))
        trace_moves(view, ingest, ledger)
    view = yield PlannedWrite(None, ledger, cleanup=cleanup)
    # By number, as the file may have been moved between the backup and its retraction.
    retracted = {record.id: (name, record) for name, record in ledger.with_fate("retracted")}
    revived = [(name, entry) for name, entry in ledger.loaded() if entry.id in retracted]
    if not revived:
        return view
    ledger = view.archive.whole(ledger)
    for name, entry in revived:
        take_out(ledger, name, entry, ingest.contract.is_snapshot)
        ledger.strike(name, entry.id)
        ledger.note(
            *retracted[entry.id]
        )  # that record knows the content, which a rebuilt entry may not
    yield Remarks(
        warnings=[
            f"{listed([name for name, _ in revived])}: a restore brought back retracted rows, which go again."
        ]
    )
    return (yield withdrawal(view, ledger, [entry for _, entry in revived]))


def _with_retractions(ledger: Ledger, copy: Retractions) -> Ledger:
    old, new = copy.folder or "", ledger.folder or ""
    renamed = seen_from(old, new) if old != new and is_nested(old, new) else str
    for name, record in ledger.with_fate("retracted", "lifted"):
        ledger.strike(name, record.id)
    ledger.retractions, ledger.retracted_ids = copy.count, {}
    for name, record in ((renamed(name), record) for name, record in copy.records):
        ledger.next_id = max(ledger.next_id, record.id + 1)
        is_loaded = any(entry.id == record.id for entry in ledger.versions(name))
        if record.fate == "retracted":
            ledger.retracted_ids[name] = max(record.id, ledger.retracted_ids.get(name, 0))
        if record.fate == "retracted" or not is_loaded:
            ledger.note(name, record)
    return ledger
