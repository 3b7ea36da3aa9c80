"""Stops a deferring environment from discarding a table that holds the only copy of something.

A run deletes an own table whose entity is deferred again, and starts one anew whose basis has
changed (see `deferral/own_tables.py`). That is harmless as long as the table can be built again.
"""

from typing import Any

from dkops_assets.bronze.landing.digests import take_landing_digest
from dkops_assets.bronze.landing.listing import list_landing
from dkops_assets.deferral.bronze_copy import find_original
from dkops_assets.deferral.own_tables import Basis, load_basis
from dkops_assets.engine.session import Engine
from dkops_assets.errors import StateError
from dkops_assets.graph.commands import full_refresh_command
from dkops_assets.graph.flows.kinds import Ingest
from dkops_assets.graph.model import Entity
from dkops_assets.state.cursors import GoldCursor
from dkops_assets.state.ledger.model import Ledger
from dkops_assets.state.recovery import recover_state
from dkops_assets.state.run_options import RunOptions
from dkops_assets.state.store import load_state
from dkops_assets.state.view import TableView
from dkops_assets.tables.snapshot import open_table
from dkops_assets.tables.staging import own_state_folder
from dkops_assets.validation.verdict import format_list


def refuse_loss_of_own_table(engine: Engine, entity: Entity, why: str) -> None:
    """Check that all of an own table could be built again, before it is discarded.

    Args:
        why: The reason to discard it, in words that follow "as".

    Raises:
        StateError: Something would be lost.
    """
    loss = _describe_loss(engine, entity)
    if loss:
        raise StateError(
            f'{entity.name}: nothing was changed. The table of "{engine.settings.env}" has to go, '
            f"as {why}. That would lose {loss}.\nCopy what you need from {entity.place}, "
            f"then run {full_refresh_command(engine.project, entity)}."
        )


def _describe_loss(engine: Engine, entity: Entity) -> str | None:
    """Return what only the own table holds, in words that follow "lose", or None."""
    basis = load_basis(engine, entity.key)
    if not basis or not basis.is_complete:
        return None
    stored = load_state(engine, entity.key)
    table = open_table(engine, entity.place)
    if not stored or not table:
        return None
    state = recover_state(entity, stored, table)
    cursor = state.cursor
    if not cursor:
        return None
    edits_accounted_for = basis.copied_version if isinstance(cursor, Ledger) else cursor.edited
    if state.edited > edits_accounted_for:
        return "the changes that were made to its rows by hand"
    if isinstance(cursor, GoldCursor) and cursor.kept != 0:
        return "the rows that it keeps from earlier runs"
    ingest = entity.kind.ingest
    if not ingest or not isinstance(cursor, Ledger):
        return None
    if ingest.is_read_by_spark(engine.settings):
        is_replayable = ingest.contract.source.format == "delta" and not ingest.contract.is_snapshot
        return None if is_replayable or not cursor.written else "what its source no longer has"
    names = _list_sole_deliveries(engine, entity, ingest, cursor, basis)
    return f"deliveries that Landing no longer has: {format_list(names)}" if names else None


def _list_sole_deliveries(
    engine: Engine, entity: Entity, ingest: Ingest, ledger: Ledger, basis: Basis
) -> list[str]:
    """Return the files that were loaded here, and that neither Landing nor production has."""
    if ledger.next_id <= basis.first_own_delivery:
        return []
    ledger = _read_whole_ledger(engine, entity, own_state_folder(engine, entity.key), ledger)
    elsewhere = _list_production_digests(engine, entity)
    own = [
        (name, entry)
        for name, entry in ledger.loaded()
        if entry.id >= basis.first_own_delivery and entry.digest not in elsewhere
    ]
    sizes = {entry.size for _, entry in own}
    for file in list_landing(engine.storage, str(ingest.path), ingest.contract.source).files:
        if file.size in sizes:
            elsewhere.add(take_landing_digest(engine.storage, file, ledger))
    return [name for name, entry in own if entry.digest not in elsewhere]


def _list_production_digests(engine: Engine, entity: Entity) -> set[str]:
    """Return the digest of each delivery that production has seen, whatever became of it."""
    assert engine.project.deferral
    original = find_original(engine, engine.project.deferral, entity)
    if not original or not isinstance(original.state.cursor, Ledger):
        return set()
    folder = str(original.reference.state_folder)
    ledger = _read_whole_ledger(engine, entity, folder, original.state.cursor)
    digests = [entry.digest for _, entry in ledger.loaded()]
    digests += [record.digest for records in ledger.unloaded.values() for record in records]
    return {digest for digest in digests if digest}


def _read_whole_ledger(engine: Engine, entity: Entity, folder: str, ledger: Ledger) -> Ledger:
    """Return a copy of a ledger, with the older entries that its state folder keeps on pages."""
    view: TableView[Any] = TableView(engine, entity, RunOptions.of_today(), folder)
    return view.archive.whole(ledger.copy())
