"""The entry points of Bronze: a run, a retraction, an erasure, and what the next run would do.

The runner reaches these through `BRONZE`, and `dkops retract` and `dkops plan` call theirs by name.
A plan is a generator: the runner performs each write that it yields, and sends back a new view of
the table. The ledger is the table's list of deliveries, and `copy_ledger` returns a copy of it.
"""

import time
from collections.abc import Callable
from dataclasses import replace

from dkops_assets.bronze.backfill.contract_edits import (
    build_reload_advice,
    has_rows_up_to,
    mark_columns_filled,
    mark_edits_reported,
)
from dkops_assets.bronze.backfill.unfilled_columns import unfilled_columns
from dkops_assets.bronze.batch_change import BatchChange, copy_ledger
from dkops_assets.bronze.feed_load import load_files
from dkops_assets.bronze.landing.changed_files import find_changed_files
from dkops_assets.bronze.landing.listing import get_arrival_order, walk_landing
from dkops_assets.bronze.ledger.recovery import read_current_ledger, recover_ledger
from dkops_assets.bronze.repairs.retraction import Retraction, RetractionRequest, plan_withdrawal
from dkops_assets.bronze.run_date import check_run_date
from dkops_assets.bronze.streams.planner import current_inbox, load_delta_snapshot, load_stream
from dkops_assets.bronze.streams.sources import is_source_ahead
from dkops_assets.errors import StateError
from dkops_assets.graph.flows.kinds import Ingest
from dkops_assets.graph.technical_columns import RESCUED
from dkops_assets.state.ledger.model import Ledger
from dkops_assets.state.ledger.retractions import back_up_retractions
from dkops_assets.state.view import Plan, PlannedWrite, Planner, TableView, Waiting
from dkops_assets.tables.write import Write
from dkops_assets.validation.outcome import Outcome, Remarking, Remarks, ignore_remarks
from dkops_assets.validation.verdict import add_remarks, format_list

# A continuous trigger stops loading after this long, so that the tables downstream get their turn.
_CONTINUOUS_SECONDS = 60

# Plans the load of all that one kind of source has waiting.
_Loader = Callable[[TableView[Ledger], Ingest], Plan[Ledger]]


def plan_bronze(view: TableView[Ledger]) -> Plan[Ledger]:
    """Plan one run of a Bronze table: recover its ledger, fill new columns, load what is new.

    Args:
        view: The table and its ledger as the run finds them. The runner passes it, as in
            `run.follow(plan_bronze)`.

    Raises:
        DataError: If a delivery is refused. The batches before it stay written.
        StateError: If the run's date, or the way in which the source is read, contradicts what
            the table has loaded.
    """
    ingest = _ingest_of(view)
    view = yield from recover_ledger(view, ingest)
    view = yield from check_run_date(view, ingest)

    ledger = copy_ledger(view)
    loader = _choose_loader(view, ingest)
    is_reload = bool(view.options.reload)
    if is_reload and loader is not load_files:
        warning = "--reload reads files again, and this source keeps no ledger of files."
        yield Remarks(warnings=[warning])
    _refuse_switched_loader(view, ledger, loader)

    edit_warning = build_reload_advice(view, ingest, ledger)
    last_batch_before_run = ledger.batch
    # If the ledger has no contract to compare later edits with, today's is noted first.
    if ledger.readings.columns is None:
        view = yield _remember_contract(view, ingest)

    # A reload may be meant to mend a value that does not fit its new column, so it comes first.
    if not is_reload:
        view = yield from _fill_new_columns(view, ingest)
    view = yield from _load_while_due(view, ingest, loader)
    if view.unfinished:
        # An earlier attempt died, and its files have since left. An empty batch clears its traces.
        view = yield BatchChange(view).plan_write(Write())

    # The warning is about earlier rows, and a reload may have replaced all of them.
    if edit_warning and (not is_reload or has_rows_up_to(view, last_batch_before_run)):
        yield Remarks(warnings=[edit_warning])
    if is_reload:
        view = yield from _fill_new_columns(view, ingest)
    return (yield _remember_contract(view, ingest))


def forecast_edits(view: TableView[Ledger]) -> list[str]:
    """Return sentences for `dkops plan` on what a contract's edits mean for the rows in Bronze."""
    ingest = _ingest_of(view)
    ledger = copy_ledger(view)
    notes = []
    column_names = unfilled_columns(view, ingest, ledger.readings)
    if column_names:
        notes.append(
            f"The next run fills {format_list(column_names, 10)} in earlier rows, "
            f"from {RESCUED} or the default."
        )
    edit_warning = build_reload_advice(view, ingest, ledger)
    if edit_warning:
        notes.append(edit_warning)
    return notes


def plan_retraction(view: TableView[Ledger], request: RetractionRequest) -> Plan[Ledger]:
    """Plan `dkops retract`: take deliveries out of the table, or lift their retraction.

    Args:
        view: The table and its ledger.
        request: The files or deliveries that the user named.

    Raises:
        ContractError: If the request names no file or delivery of this table.
    """
    ingest = _ingest_of(view)
    view = yield from recover_ledger(view, ingest)
    ledger = view.archive.whole(copy_ledger(view))
    withdrawn = yield from Retraction(view, ingest, ledger).apply(request)
    return (yield plan_withdrawal(view, ledger, withdrawn))


def preview_retraction(view: TableView[Ledger], request: RetractionRequest) -> Outcome:
    """Return the outcome that a retraction would have, for `--dry-run`. Nothing is changed.

    Args:
        view: The table and its ledger.
        request: The files or deliveries that the user named.

    Raises:
        ContractError: If the request names no file or delivery of this table.
    """
    outcome = Outcome()
    for remarks in _rehearse_retraction(view, request):
        add_remarks(outcome, remarks)
    return outcome


def _rehearse_retraction(view: TableView[Ledger], request: RetractionRequest) -> Remarking[None]:
    """Apply a retraction to a copy of the ledger, only to yield its warnings and details."""
    ingest = _ingest_of(view)
    ledger = yield from read_current_ledger(view, ingest)
    yield from Retraction(view, ingest, view.archive.whole(ledger)).apply(request)


def _plan_erasure(view: TableView[Ledger], condition: str, are_inherited: bool) -> Plan[Ledger]:
    """Plan the deletion of the rows that meet a SQL condition, for `dkops erase`.

    The erasure is a batch that withdraws rows, so Silver follows it as it follows a retraction.
    Every tier is told whether the subjects' columns `are_inherited`, which Bronze has no use for.
    """
    view = yield from recover_ledger(view, _ingest_of(view))
    return (yield BatchChange(view).plan_erasure(condition))


def _ingest_of(view: TableView[Ledger]) -> Ingest:
    """Return the flow that loads the table: its ingestion contract, and its source's path."""
    assert view.entity.kind.ingest
    return view.entity.kind.ingest


def _choose_loader(view: TableView[Ledger], ingest: Ingest) -> _Loader:
    """Return the function that plans a load from this kind of source."""
    if not ingest.is_read_by_spark(view.engine.settings):
        return load_files
    if ingest.contract.is_snapshot:
        return load_delta_snapshot
    return load_stream


def _refuse_switched_loader(view: TableView[Ledger], ledger: Ledger, loader: _Loader) -> None:
    """Raise StateError if a loaded table has changed to or from a stream that Spark reads.

    A stream's checkpoint and the ledger of files each know nothing of what the other has loaded.
    """
    # `pull` numbers the reads of a stream, and is 0 for any other source.
    was_stream = bool(ledger.stream.pull)
    is_stream = loader is load_stream
    if ledger.batch and is_stream != was_stream:
        raise StateError(
            f"{view.entity.name}: {view.contract_file} now reads its source another way, "
            "which would load it twice.\n"
            "Change the contract back, or delete the table to load the source anew."
        )


def _load_while_due(view: TableView[Ledger], ingest: Ingest, loader: _Loader) -> Plan[Ledger]:
    """Load once. Under a continuous trigger, repeat until nothing new comes or time is up."""
    is_continuous = ingest.contract.trigger == "continuous" and not view.options.reload
    deadline = time.monotonic() + _CONTINUOUS_SECONDS
    while True:
        batch_before = copy_ledger(view).batch
        view = yield from loader(view, ingest)
        if not is_continuous or time.monotonic() >= deadline:
            return view
        if copy_ledger(view).batch == batch_before:
            return view


def _fill_new_columns(view: TableView[Ledger], ingest: Ingest) -> Plan[Ledger]:
    """Give earlier rows the values of the columns, fields and aliases declared since their load."""
    ledger = copy_ledger(view)
    if not unfilled_columns(view, ingest, ledger.readings):
        readings = mark_columns_filled(view, ingest, ledger.readings)
        return (yield PlannedWrite(None, replace(ledger, readings=readings)))

    # Imported here, because an idle run needs none of it.
    from dkops_assets.bronze.backfill.planner import plan_backfill

    planned = yield from plan_backfill(view, ingest)
    return (yield planned)


def _remember_contract(view: TableView[Ledger], ingest: Ingest) -> PlannedWrite:
    """Plan to store in the ledger how today's contract reads files. No row is written.

    The next run compares its contract with this, and so warns of each edit only once.
    """
    ledger = copy_ledger(view)
    readings = mark_edits_reported(view, ingest, ledger.readings)
    return PlannedWrite(None, replace(ledger, readings=readings))


def _find_waiting(view: TableView[Ledger]) -> Waiting:
    """Return what the next run would take up, for `dkops status`. Nothing is changed.

    That is the files that are due or, if there are none, phrases such as "its contract".
    """
    engine = view.engine
    ingest = _ingest_of(view)
    ledger = ignore_remarks(read_current_ledger(view, ingest))
    reasons = []
    if unfilled_columns(view, ingest, ledger.readings):
        reasons.append("its contract")

    if ingest.is_read_by_spark(engine.settings):
        if is_source_ahead(engine, ingest, ledger.stream):
            return Waiting(["its source", *reasons])
        return Waiting(reasons)

    listing, files = walk_landing(engine.storage, str(ingest.path), ingest.contract.source)
    if ingest.contract.is_snapshot:
        ledger = view.archive.whole(ledger)
    # `unsettled` leaves out the files that the ledger's archive knows as loaded and unchanged.
    listing.files = sorted(view.archive.unsettled(ledger, files), key=get_arrival_order)
    changes = find_changed_files(view, listing, ledger, ingest.contract)
    if changes.due:
        return Waiting([listing.label(file.name) for file in changes.due], are_files=True)
    removals = [f"the removal of {listing.label(name)}" for name in changes.lost]
    return Waiting(reasons + removals)


def _tidy_up(view: TableView[Ledger]) -> None:
    """Do what has to wait until a run's state is saved.

    A long ledger keeps its old entries in archive files, and those that no saved ledger names are
    deleted. The retractions are backed up. A stream first copies its records to an inbox folder,
    and those that the table now has are deleted there.
    """
    ledger = copy_ledger(view)
    saved_ledgers = [ledger]
    if view.unfinished:
        saved_ledgers.append(view.unfinished)
    view.archive.sweep(saved_ledgers)
    if view.table:
        back_up_retractions(view.engine, view.table.id, ledger)
    if ledger.stream.pull and view.has_read_rows:
        current_inbox(view, ledger).discard_before(ledger.stream.pull)


BRONZE = Planner(plan_bronze, _find_waiting, _plan_erasure, tidy=_tidy_up)
