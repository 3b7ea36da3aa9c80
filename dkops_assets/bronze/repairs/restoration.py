"""Gives a damaged or deleted Bronze table back what Landing still has, and names the deliveries that it has not."""

from dataclasses import replace

from dkops_assets.bronze.batches import MAX_FILES, split_into_batches
from dkops_assets.bronze.landing.digests import digest_in_landing, has_content_of
from dkops_assets.bronze.landing.listing import Listing, list_landing
from dkops_assets.bronze.landing.moved_files import follow_moves
from dkops_assets.bronze.ledger.recovery import catch_up
from dkops_assets.bronze.ledger.source_path import relocated
from dkops_assets.bronze.ledger.stored_deliveries import row_counts
from dkops_assets.bronze.replacement import ledger_of
from dkops_assets.engine.sql import any_of, row_json
from dkops_assets.errors import DataError, StateError
from dkops_assets.graph.commands import full_refresh_command, reload_command
from dkops_assets.graph.flows.kinds import Ingest
from dkops_assets.graph.technical_columns import ARRIVAL, BATCH, FILE_ID
from dkops_assets.state.ledger.model import Entry, Ledger
from dkops_assets.state.view import Plan, PlannedWrite, TableView
from dkops_assets.storage.files import FileInfo
from dkops_assets.tables.snapshot import open_table
from dkops_assets.tables.upkeep.salvage import Loss
from dkops_assets.tables.write import Replace, Transaction, Write
from dkops_assets.validation.outcome import Remarking, Remarks
from dkops_assets.validation.verdict import listed

_NAMED = 1000  # deliveries in a message
_UNNUMBERED = Transaction(
    "dkops", 0, lasting=False
)  # of a write that moves no cursor, and is safe to repeat

_Deliveries = list[tuple[str, Entry]]  # each with the name of its file


def plan_restoration(view: TableView[Ledger], loss: Loss, quarantine_loss: Loss) -> Plan[Ledger]:
    """Make a salvaged table and its quarantine agree with the ledger again, as far as Landing allows."""
    ingest = view.entity.kind.ingest
    assert ingest
    view = yield from catch_up(view, ingest)
    has_files = not ingest.is_read_by_spark(view.engine.settings)
    if loss.lost_commits or quarantine_loss.lost_commits:
        view = yield from _remove_revived_rows(view, has_files, loss)
    if has_files:
        return (yield from _reload_deliveries(view, ingest, loss, quarantine_loss))
    if loss.affects_rows or quarantine_loss.affects_rows:
        view = yield from _note_loss_of_source_rows(view, ingest)
    return view


def judge_deleted_table(view: TableView[Ledger], ledger: Ledger) -> Remarking[None]:
    """Raise StateError unless Landing has every delivery of a Bronze table that is gone. A full refresh only warns."""
    engine, ingest = view.engine, view.entity.kind.ingest
    assert ingest
    if ingest.is_read_by_spark(engine.settings):
        is_delta_stream = (
            ingest.contract.source.format == "delta" and not ingest.contract.is_snapshot
        )
        if is_delta_stream or not ledger.written:
            return
        problem = "its source may no longer have all that it held"
    else:
        ledger = view.archive.whole((yield from relocated(view, ingest, ledger.copy())))
        listing = _landing(view, ingest, ledger)
        present = {file.name: file for file in listing.files}

        def comes_back(name: str, entry: Entry) -> bool:
            if name not in ledger.files or name not in present:
                return (
                    False  # an earlier snapshot is not loaded again, even if Landing has its file
                )
            return ingest.contract.source.on_change == "replace" or _holds(
                view, ledger, present[name], entry
            )

        gone = [(name, entry) for name, entry in ledger.loaded() if not comes_back(name, entry)]
        if not gone:
            return
        problem = f"Landing cannot give back {_labels(listing, gone)}"
    if not view.options.full_refresh:
        raise StateError(
            f"{view.entity.name}: its table is gone from {view.entity.place}, and {problem}.\nPut the table back, or "
            f"run {full_refresh_command(engine.project, view.entity)} to go on with what its source still has."
        )
    yield Remarks(warnings=[f"The table was deleted, and {problem}."])


def _remove_revived_rows(view: TableView[Ledger], has_files: bool, loss: Loss) -> Plan[Ledger]:
    """Take out again what a lost commit had withdrawn, and the second copy of any row that it had only moved."""
    ledger = view.archive.whole(ledger_of(view))
    conditions = [f"{BATCH} < {gone.batch} AND ({gone.condition})" for gone in ledger.withdrawals]
    conditions.append(f"{BATCH} > {ledger.batch}")
    if has_files:
        stored = {
            *row_counts(view.table),
            *row_counts(open_table(view.engine, view.entity.quarantine)),
        }
        unknown = stored - {entry.id for _, entry in ledger.loaded()} - {0, None}
        conditions += [f"{FILE_ID} IN ({', '.join(map(str, sorted(unknown)))})"] if unknown else []
    revived = any_of(conditions)
    view = yield PlannedWrite(None, view.cursor, cleanup=revived)
    if not (view.table and view.table.column(BATCH) and loss.lost_commits):
        return view
    rows = view.table.frame().where(f"NOT coalesce({revived}, false)")
    if loss.is_unbounded:
        identity = ", ".join(ARRIVAL) if has_files else f"sha2({row_json(rows.columns)}, 256)"
        copy = f"row_number() OVER (PARTITION BY {identity} ORDER BY {BATCH} DESC) AS __copy"
        rows = (
            rows.selectExpr("*", copy)
            .where(f"__copy = 1 OR coalesce({BATCH}, 0) = 0")
            .drop("__copy")
        )
    count = rows.count()
    if count == view.table.row_count:
        return view
    return (yield PlannedWrite(Write(rows, Replace(), count, size=count), transaction=_UNNUMBERED))


def _reload_deliveries(
    view: TableView[Ledger], ingest: Ingest, loss: Loss, quarantine_loss: Loss
) -> Plan[Ledger]:
    from dkops_assets.bronze.batch_load import reload_staged_batch  # an idle run needs none of this
    from dkops_assets.bronze.staging.files import stage_files

    ledger = view.archive.whole(ledger_of(view))
    listing = _landing(view, ingest, ledger)
    present = {file.name: file for file in listing.files}
    in_table = row_counts(view.table) if loss.lost_commits else None

    def may_lack_rows(entry: Entry) -> bool:
        return loss.may_include(entry.id) or (in_table is not None and entry.id not in in_table)

    def may_lack_rejects(entry: Entry) -> bool:
        return quarantine_loss.lost_commits or quarantine_loss.may_include(entry.id)

    files: list[FileInfo] = []
    gone: _Deliveries = []
    gone_rejects: _Deliveries = []
    for name, entry in ledger.loaded():
        if not (may_lack_rows(entry) or may_lack_rejects(entry)):
            continue
        if (
            entry.id
            and entry == ledger.newest(name)
            and _holds(view, ledger, present.get(name), entry)
        ):
            files.append(present[name])
        else:
            (gone if may_lack_rows(entry) else gone_rejects).append((name, entry))
    # A snapshot that lacks rows must not delete their keys from Silver.
    incomplete = {entry.load for _, entry in (*gone, *gone_rejects)}
    ledger.snapshots = [
        load._replace(whole=load.whole and load.load not in incomplete) for load in ledger.snapshots
    ]
    view = yield PlannedWrite(None, ledger)
    for batch in split_into_batches(files, MAX_FILES):
        try:
            staged = yield from stage_files(view, ingest.contract, listing, batch)
            view = yield from reload_staged_batch(view, ingest.contract, listing, staged)
        except DataError as error:
            cause = str(error).rpartition("\n")[
                0
            ]  # its last line names a retraction, which needs a whole table
            raise DataError(f"{cause}\n{_how_to_finish(view)}", error.checks) from error
        if len(staged.files) < len(batch):  # a reload passes over such a file
            raise StateError(
                f"{view.entity.name}: a file changed while it was loaded again.\n{_how_to_finish(view)}"
            )
    if gone:
        example = reload_command(view.engine.project, view.entity, gone[0][0])
        yield Remarks(
            warnings=[
                f"Landing cannot give back {_labels(listing, gone)}, whose rows may be lost in whole or in part. If you "
                f"have a file's last delivery, put it back and read it again, as in {example}."
            ]
        )
    if gone_rejects:
        yield Remarks(
            warnings=[
                f"Landing cannot give back {_labels(listing, gone_rejects)}, whose invalid records may be lost."
            ]
        )
    return view


def _how_to_finish(view: TableView[Ledger]) -> str:
    command = full_refresh_command(view.engine.project, view.entity)
    return (
        "The damaged table needs these files again. Put back the contract that loaded them, or take them out of "
        f"Landing to go on without their lost rows. Then run {command}."
    )


def _note_loss_of_source_rows(view: TableView[Ledger], ingest: Ingest) -> Plan[Ledger]:
    """A source that Spark reads has no deliveries to load again, but a Delta table can give a new snapshot."""
    ledger = ledger_of(view)
    if not ingest.contract.is_snapshot:
        command = full_refresh_command(view.engine.project, view.entity)
        yield Remarks(
            warnings=[
                f"Rows may be lost. To read all that the stream's source still has, delete the table and run {command}."
            ]
        )
        return view
    yield Remarks(
        warnings=[
            "Rows of earlier snapshots may be lost. The source is read again as today's snapshot."
        ]
    )
    ledger.snapshots = [snapshot._replace(whole=False) for snapshot in ledger.snapshots]
    ledger.stream = replace(ledger.stream, at=None)
    return (yield PlannedWrite(None, ledger))


def _landing(view: TableView[Ledger], ingest: Ingest, ledger: Ledger) -> Listing:
    """List Landing, and note in the ledger which files were moved."""
    listing = list_landing(view.engine.storage, str(ingest.path), ingest.contract.source)
    follow_moves(view, listing, ledger, ingest.contract)
    return listing


def _holds(view: TableView[Ledger], ledger: Ledger, file: FileInfo | None, entry: Entry) -> bool:
    return file is not None and has_content_of(
        entry, file, digest_in_landing(view.engine.storage, file, ledger)
    )


def _labels(listing: Listing, deliveries: _Deliveries) -> str:
    return listed(
        [
            f"{listing.label(name)} (delivery {entry.id} of {entry.date})"
            for name, entry in deliveries
        ],
        _NAMED,
    )
