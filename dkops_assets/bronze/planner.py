"""Plans a Bronze table's writes. Each is performed before the next is planned."""

import time
from dataclasses import replace
from zoneinfo import ZoneInfo

from dkops_assets.bronze.backfill.contract_edits import (
    has_rows_up_to,
    reload_advice,
    with_columns_filled,
    with_edits_reported,
)
from dkops_assets.bronze.backfill.unfilled_columns import unfilled_columns
from dkops_assets.bronze.batches import load_files
from dkops_assets.bronze.landing.changed_files import find_changed_files
from dkops_assets.bronze.landing.listing import arrival, walk_landing
from dkops_assets.bronze.landing.skipped_files import LISTED
from dkops_assets.bronze.ledger.recovery import catch_up, current_ledger
from dkops_assets.bronze.repairs.retraction import Request, Retraction, withdrawal
from dkops_assets.bronze.replacement import Replacement, ledger_of
from dkops_assets.bronze.streams.planner import inbox_of, load_delta_snapshot, load_stream
from dkops_assets.bronze.streams.sources import is_source_ahead
from dkops_assets.errors import StateError
from dkops_assets.graph.commands import retract_command
from dkops_assets.graph.flows.kinds import Ingest
from dkops_assets.graph.technical_columns import INGESTED_DATE, RESCUED
from dkops_assets.state.ledger.model import Ledger
from dkops_assets.state.ledger.retractions import back_up_retractions
from dkops_assets.state.view import Plan, PlannedWrite, Planner, TableView, Waiting
from dkops_assets.tables.write import Write
from dkops_assets.validation.outcome import Outcome, Remarking, Remarks, ignore_remarks
from dkops_assets.validation.verdict import add_remarks, listed

_CONTINUOUS_SECONDS = 60  # then what is downstream gets its turn


def plan_bronze(view: TableView[Ledger]) -> Plan[Ledger]:
    ingest = _ingest(view)
    view = yield from catch_up(view, ingest)
    view = yield from _check_date(view, ingest)
    load, ledger = load_files, ledger_of(view)
    if ingest.is_read_by_spark(view.engine.settings):
        load = load_delta_snapshot if ingest.contract.is_snapshot else load_stream
        if view.options.reload:
            yield Remarks(
                warnings=["--reload reads files again, and this source keeps no ledger of files."]
            )
    if ledger.batch and (load is load_stream) != bool(ledger.stream.pull):
        raise StateError(
            f"{view.entity.name}: {view.contract_file} now reads its source another way, which would load it twice.\n"
            "Change the contract back, or delete the table to load the source anew."
        )
    advice, last_batch = reload_advice(view, ingest, ledger), ledger.batch
    if ledger.readings.columns is None:
        view = yield _edits_reported(view, ingest)
    if (
        not view.options.reload
    ):  # which may be meant to mend a value that does not fit its new column
        view = yield from _fill_columns(view, ingest)
    deadline = time.monotonic() + _CONTINUOUS_SECONDS
    while True:
        batch = ledger_of(view).batch
        view = yield from load(view, ingest)
        goes_on = (
            ingest.contract.trigger == "continuous"
            and not view.options.reload
            and time.monotonic() < deadline
        )
        if not goes_on or ledger_of(view).batch == batch:
            break
    if view.unfinished:  # an attempt died, and its files have since left
        view = yield Replacement(view).planned(Write())
    if advice and (not view.options.reload or has_rows_up_to(view, last_batch)):
        yield Remarks(warnings=[advice])
    if view.options.reload:
        view = yield from _fill_columns(view, ingest)
    return (yield _edits_reported(view, ingest))


def forecast_edits(view: TableView[Ledger]) -> list[str]:
    """Say what the edits of a Bronze contract mean for the rows that its table already has, for `dkops plan`."""
    ingest, ledger = _ingest(view), ledger_of(view)
    notes = []
    if unfilled := unfilled_columns(view, ingest, ledger.readings):
        notes.append(
            f"The next run fills {listed(unfilled, 10)} in earlier rows, from {RESCUED} or the default."
        )
    if advice := reload_advice(view, ingest, ledger):
        notes.append(advice)
    return notes


def _fill_columns(view: TableView[Ledger], ingest: Ingest) -> Plan[Ledger]:
    """Give earlier rows the values of the columns, fields and aliases that were declared since they were loaded."""
    ledger = ledger_of(view)
    if unfilled_columns(view, ingest, ledger.readings):
        from dkops_assets.bronze.backfill.planner import (
            plan_backfill,
        )  # an idle run needs none of this

        return (yield (yield from plan_backfill(view, ingest)))
    readings = with_columns_filled(view, ingest, ledger.readings)
    return (yield PlannedWrite(None, replace(ledger, readings=readings)))


def _edits_reported(view: TableView[Ledger], ingest: Ingest) -> PlannedWrite:
    ledger = ledger_of(view)
    return PlannedWrite(
        None, replace(ledger, readings=with_edits_reported(view, ingest, ledger.readings))
    )


def plan_retraction(view: TableView[Ledger], request: Request) -> Plan[Ledger]:
    ingest = _ingest(view)
    view = yield from catch_up(view, ingest)
    ledger = view.archive.whole(ledger_of(view))
    withdrawn = yield from Retraction(view, ingest, ledger).decide(request)
    return (yield withdrawal(view, ledger, withdrawn))


def _plan_erasure(view: TableView[Ledger], condition: str, are_inherited: bool) -> Plan[Ledger]:
    """An erasure is a batch that withdraws rows, so Silver follows it as it does a retraction."""
    view = yield from catch_up(view, _ingest(view))
    return (yield Replacement(view).erasure(condition))


def preview_retraction(view: TableView[Ledger], request: Request) -> Outcome:
    outcome = view.outcome
    for remarks in _rehearse_retraction(view, request):
        add_remarks(outcome, remarks)
    return outcome


def _rehearse_retraction(view: TableView[Ledger], request: Request) -> Remarking[None]:
    ingest = _ingest(view)
    ledger = yield from current_ledger(view, ingest)
    yield from Retraction(view, ingest, view.archive.whole(ledger)).decide(request)


def _ingest(view: TableView[Ledger]) -> Ingest:
    assert view.entity.kind.ingest
    return view.entity.kind.ingest


def _check_date(view: TableView[Ledger], ingest: Ingest) -> Plan[Ledger]:
    """Days only move forward, from the newest one of which the table still has a delivery."""
    date, ledger = view.options.date.isoformat(), ledger_of(view)
    if (
        view.options.date
        > view.now.astimezone(ZoneInfo(view.engine.settings.project.timezone)).date()
    ):
        yield Remarks(
            warnings=[
                f"The run's date, {date}, is in the future. What it loads stops runs of earlier days until retracted."
            ]
        )
    if date >= ledger.date:
        return view
    later = [entry for _, entry in view.archive.whole(ledger).loaded() if entry.date > date]
    days = [*(entry.date for entry in later), *(snapshot.date for snapshot in ledger.snapshots)]
    if ingest.is_read_by_spark(view.engine.settings):  # its rows are deleted by hand
        dated = view.table if view.table and view.table.column(INGESTED_DATE) else None
        days = [
            str(dated.query(f"SELECT max({INGESTED_DATE}) AS day FROM t")[0]["day"] or "")
            if dated
            else ledger.date
        ]
    if (newest := max(days, default="")) <= date:
        return (yield PlannedWrite(None, replace(ledger, date=date)))
    numbers = [entry.id for entry in later if entry.id]
    message = (
        f"{view.entity.name}: the run's date, {date}, is before the newest one loaded, {newest}.\n"
        "Use a later --date. To mend an earlier day, use --reload or `dkops retract`."
    )
    if 0 < len(numbers) <= LISTED:
        take, lift = (
            retract_command(view.engine.project, view.entity, numbers, undo)
            for undo in (False, True)
        )
        message += f"\nIf the later date was a mistake, {take} takes out what it loaded. {lift} then lets it load again."
    raise StateError(message)


def _waiting(view: TableView[Ledger]) -> Waiting:
    engine, ingest = view.engine, _ingest(view)
    ledger = ignore_remarks(current_ledger(view, ingest))
    edits = ["its contract"] if unfilled_columns(view, ingest, ledger.readings) else []
    if ingest.is_read_by_spark(engine.settings):
        return Waiting(
            ["its source", *edits] if is_source_ahead(engine, ingest, ledger.stream) else edits
        )
    listing, found = walk_landing(engine.storage, str(ingest.path), ingest.contract.source)
    if ingest.contract.is_snapshot:
        ledger = view.archive.whole(ledger)
    listing.files = sorted(view.archive.unsettled(ledger, found), key=arrival)
    changed = find_changed_files(view, listing, ledger, ingest.contract)
    if changed.due:
        return Waiting([listing.label(file.name) for file in changed.due], are_files=True)
    return Waiting([*edits, *(f"the removal of {listing.label(name)}" for name in changed.lost)])


def _tidy(view: TableView[Ledger]) -> None:
    ledger = ledger_of(view)
    view.archive.sweep(filter(None, (ledger, view.unfinished)))
    if view.table:
        back_up_retractions(view.engine, view.table.id, ledger)
    if ledger.stream.pull and view.has_read_rows:
        inbox_of(view.engine, view.entity, ledger, view.generation).discard_before(
            ledger.stream.pull
        )


BRONZE = Planner(plan_bronze, _waiting, _plan_erasure, tidy=_tidy)
