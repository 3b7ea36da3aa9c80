"""Brings a Bronze table's ledger up to date with what has happened around it.

The source's path may have changed, or the ledger or the table may have been restored from a backup.
Every plan that writes begins with `recover_ledger`. Commands that only look call
`read_current_ledger`. Retractions have a backup outside the ledger, so that retracted content stays
out even if the ledger is lost or set back.
"""

from dkops_assets.bronze.batch_change import copy_ledger
from dkops_assets.bronze.ledger.rebuild import rebuild_ledger
from dkops_assets.bronze.ledger.source_path import are_nested, follow_source_path, rebase_name
from dkops_assets.bronze.ledger.untraced_moves import trace_moves
from dkops_assets.bronze.repairs.retraction import plan_withdrawal, unload_as_retracted
from dkops_assets.graph.flows.kinds import Ingest
from dkops_assets.state.ledger.model import Ledger
from dkops_assets.state.ledger.retractions import Retractions, load_retractions
from dkops_assets.state.view import Plan, PlannedWrite, TableView
from dkops_assets.validation.outcome import Remarking, Remarks
from dkops_assets.validation.verdict import format_list


def read_current_ledger(view: TableView[Ledger], ingest: Ingest) -> Remarking[Ledger]:
    """Return the ledger, updated for a moved feed and for retractions that a restore lost.

    This is the ledger that the next run starts from. Nothing is saved.
    """
    ledger = copy_ledger(view)
    if ingest.is_read_by_spark(view.engine.settings):
        return ledger
    ledger = yield from follow_source_path(view, ingest, ledger)
    if not view.table:
        return ledger
    backup = load_retractions(view.engine, view.table.id)
    # Both count the changes to the retractions, so the higher count is the newer.
    if backup and backup.count > ledger.retractions:
        ledger = view.archive.whole(ledger)
        _restore_retractions(ledger, backup)
    return ledger


def recover_ledger(view: TableView[Ledger], ingest: Ingest) -> Plan[Ledger]:
    """Plan to save an up-to-date ledger, and to delete retracted rows that a restore brought back.

    If the stored ledger does not describe the table, a full refresh rebuilds it from the rows.

    Raises:
        StateError: If the ledger has to be rebuilt, and the rows do not allow that.
    """
    ledger = yield from read_current_ledger(view, ingest)
    orphaned_rejects = None
    # `adopting` is true if a full refresh has found a table that the ledger does not describe.
    if view.adopting:
        old_ledger = view.archive.whole(ledger)
        ledger, orphaned_rejects = yield from rebuild_ledger(view, ingest, old_ledger)
        trace_moves(view, ingest, ledger)
    view = yield PlannedWrite(None, ledger, cleanup=orphaned_rejects)
    return (yield from _retract_revived_deliveries(view, ingest, ledger))


def _retract_revived_deliveries(
    view: TableView[Ledger], ingest: Ingest, ledger: Ledger
) -> Plan[Ledger]:
    """Plan to take out again the deliveries that are retracted, and yet back in the table."""
    # They are matched by number, as a file may have moved between the backup and its retraction.
    retractions = {record.id: (name, record) for name, record in ledger.with_fate("retracted")}
    revived = [(name, entry) for name, entry in ledger.loaded() if entry.id in retractions]
    if not revived:
        return view

    ledger = view.archive.whole(ledger)
    for name, entry in revived:
        unload_as_retracted(ledger, name, entry, ingest.contract.is_snapshot)
        # The first retraction's record is kept: it knows the content, and a rebuilt entry may not.
        ledger.drop_unloaded(name, entry.id)
        retracted_name, record = retractions[entry.id]
        ledger.note(retracted_name, record)
    names = format_list([name for name, _ in revived])
    yield Remarks(warnings=[f"{names}: a restore brought back retracted rows, which go again."])
    return (yield plan_withdrawal(view, ledger, [entry for _, entry in revived]))


def _restore_retractions(ledger: Ledger, backup: Retractions) -> None:
    """Replace the ledger's retractions, lifted ones too, with those of a backup that is newer."""
    for name, record in ledger.with_fate("retracted", "lifted"):
        ledger.drop_unloaded(name, record.id)
    ledger.retractions = backup.count
    ledger.retracted_ids = {}

    old_folder = backup.folder or ""
    new_folder = ledger.folder or ""
    was_widened_or_narrowed = old_folder != new_folder and are_nested(old_folder, new_folder)
    for name, record in backup.records:
        if was_widened_or_narrowed:
            name = rebase_name(name, old_folder, new_folder)
        ledger.next_id = max(ledger.next_id, record.id + 1)
        if record.fate == "retracted":
            ledger.retracted_ids[name] = max(record.id, ledger.retracted_ids.get(name, 0))
        is_loaded = any(entry.id == record.id for entry in ledger.versions(name))
        if record.fate == "retracted" or not is_loaded:
            ledger.note(name, record)
