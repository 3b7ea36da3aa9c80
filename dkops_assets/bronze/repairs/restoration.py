"""Gives a damaged or deleted Bronze table back what Landing still has, and names what it has not.

The runner calls this. For a damaged table, a full refresh has first *salvaged* it: made it readable
again, without its broken files and commits. A `Loss` says what went. The ledger, the list of
deliveries, is still right, so the table is made to agree with it.

A *delivery* is one arrival of a file, and its number is the `_file_id` of its rows. `yield
PlannedWrite(None, ledger)` has the runner save the ledger without writing any row.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from dkops_assets.bronze.batch_change import copy_ledger
from dkops_assets.bronze.feed_load import split_into_batches
from dkops_assets.bronze.landing.digests import has_content_of, take_landing_digest
from dkops_assets.bronze.landing.listing import Listing, list_landing
from dkops_assets.bronze.landing.moved_files import follow_moves
from dkops_assets.bronze.ledger.recovery import recover_ledger
from dkops_assets.bronze.ledger.source_path import follow_source_path
from dkops_assets.bronze.ledger.stored_deliveries import count_rows_by_delivery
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
from dkops_assets.validation.verdict import format_list

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_MAX_NAMED = 1000  # deliveries in one message
# For a write that leaves the ledger as it is and is safe to repeat, and so needs no number.
_UNNUMBERED = Transaction("dkops", 0, lasting=False)

# Deliveries, each with the name of its file.
_Deliveries = list[tuple[str, Entry]]


@dataclass
class _Damage:
    """The deliveries that a loss may have touched, by what can be done for them.

    Attributes:
        files_to_reload: The files in Landing that still have such a delivery's content.
        lost_rows: The other deliveries that may lack rows in the table.
        lost_rejects: The other deliveries that may lack records only in the quarantine.
    """

    files_to_reload: list[FileInfo] = field(default_factory=list)
    lost_rows: _Deliveries = field(default_factory=list)
    lost_rejects: _Deliveries = field(default_factory=list)


def plan_restoration(view: TableView[Ledger], loss: Loss, quarantine_loss: Loss) -> Plan[Ledger]:
    """Plan to make a salvaged table and its quarantine agree with the ledger, as Landing allows.

    Args:
        view: The salvaged table and its ledger.
        loss: What the table has lost.
        quarantine_loss: What its quarantine has lost.

    Raises:
        DataError: If today's contract refuses a file that has to be loaded again.
        StateError: If such a file changes while it is read.
    """
    ingest = view.entity.kind.ingest
    assert ingest
    view = yield from recover_ledger(view, ingest)
    has_files = not ingest.is_read_by_spark(view.engine.settings)
    if loss.lost_commits or quarantine_loss.lost_commits:
        view = yield from _remove_revived_rows(view, has_files, loss)
    if has_files:
        return (yield from _reload_damaged_deliveries(view, ingest, loss, quarantine_loss))
    if loss.affects_rows or quarantine_loss.affects_rows:
        view = yield from _note_loss_of_source_rows(view, ingest)
    return view


def judge_deleted_table(view: TableView[Ledger], ledger: Ledger) -> Remarking[None]:
    """Refuse to load a deleted Bronze table anew if its source cannot give all of it back.

    A full refresh accepts the loss, and gets a warning. This is a generator, so the caller has to
    iterate over it.

    Args:
        view: The entity, whose table is gone.
        ledger: The ledger of that table. It is not changed.

    Raises:
        StateError: If rows would be lost, and the run is no full refresh.
    """
    problem = yield from _describe_unrecoverable_rows(view, ledger)
    if not problem:
        return
    if not view.options.full_refresh:
        command = full_refresh_command(view.engine.project, view.entity)
        raise StateError(
            f"{view.entity.name}: its table is gone from {view.entity.place}, and {problem}.\n"
            f"Put the table back, or run {command} to go on with what its source still has."
        )
    yield Remarks(warnings=[f"The table was deleted, and {problem}."])


def _describe_unrecoverable_rows(view: TableView[Ledger], ledger: Ledger) -> Remarking[str | None]:
    """Return a clause that says what a new load could not give a deleted table back, or None."""
    ingest = view.entity.kind.ingest
    assert ingest
    contract = ingest.contract
    if ingest.is_read_by_spark(view.engine.settings):
        is_delta_stream = contract.source.format == "delta" and not contract.is_snapshot
        if is_delta_stream or not ledger.written:
            return None
        return "its source may no longer have all that it held"

    ledger = yield from follow_source_path(view, ingest, ledger.copy())
    ledger = view.archive.whole(ledger)
    listing = _list_landing_and_follow_moves(view, ingest, ledger)
    files_by_name = {file.name: file for file in listing.files}
    lost = []
    for name, entry in ledger.loaded():
        file = files_by_name.get(name)
        # A file that only an earlier snapshot had is not loaded again, even if Landing has it.
        if not file or name not in ledger.files:
            lost.append((name, entry))
        elif contract.source.on_change == "replace":
            continue  # the file's newer content would have replaced these rows anyway
        elif not _has_delivery(view, ledger, file, entry):
            lost.append((name, entry))
    if not lost:
        return None
    return f"Landing cannot give back {_format_deliveries(listing, lost)}"


def _remove_revived_rows(view: TableView[Ledger], has_files: bool, loss: Loss) -> Plan[Ledger]:
    """Plan to delete the rows that are back because the commit that removed them was lost.

    If that commit deleted rows, they are in the table again. If it only rewrote rows into other
    data files, the table now has them twice. `has_files` is False for a source that Spark reads,
    such as Kafka.
    """
    is_revived = _revived_rows_sql(view, has_files)
    view = yield PlannedWrite(None, view.cursor, cleanup=is_revived)  # cleans the quarantine
    if not view.table or not view.table.column(BATCH) or not loss.lost_commits:
        return view

    rows = view.table.frame().where(f"NOT coalesce({is_revived}, false)")
    if loss.is_unbounded:
        rows = _drop_second_copies(rows, has_files)
    count = rows.count()
    if count == view.table.row_count:
        return view
    return (yield PlannedWrite(Write(rows, Replace(), count, size=count), transaction=_UNNUMBERED))


def _revived_rows_sql(view: TableView[Ledger], has_files: bool) -> str | None:
    """Return SQL that is true for the stored rows that should not be there, by the ledger.

    Such a row was withdrawn by a later batch, or is of a batch or delivery that the ledger lacks.
    """
    ledger = view.archive.whole(copy_ledger(view))
    conditions = [
        f"{BATCH} < {withdrawal.batch} AND ({withdrawal.condition})"
        for withdrawal in ledger.withdrawals
    ]
    conditions.append(f"{BATCH} > {ledger.batch}")
    if has_files:
        stored_numbers = set(count_rows_by_delivery(view.table))
        quarantine = open_table(view.engine, view.entity.quarantine)
        stored_numbers.update(count_rows_by_delivery(quarantine))
        loaded_numbers = {entry.id for _, entry in ledger.loaded()}
        unknown_numbers = stored_numbers - loaded_numbers - {0, None}  # another tool's rows stay
        if unknown_numbers:
            conditions.append(f"{FILE_ID} IN ({', '.join(map(str, sorted(unknown_numbers)))})")
    return any_of(conditions)


def _drop_second_copies(rows: DataFrame, has_files: bool) -> DataFrame:
    """Return the rows with only the newest copy of each.

    Rows from files are copies if they agree in `_load`, `_file_id` and `_row` (ARRIVAL), and other
    rows if they agree in all values. Rows that another tool loaded have no batch number, and all
    stay.
    """
    identity = ", ".join(ARRIVAL)
    if not has_files:
        identity = f"sha2({row_json(rows.columns)}, 256)"
    copy_number = f"row_number() OVER (PARTITION BY {identity} ORDER BY {BATCH} DESC) AS __copy"
    numbered = rows.selectExpr("*", copy_number)
    return numbered.where(f"__copy = 1 OR coalesce({BATCH}, 0) = 0").drop("__copy")


def _reload_damaged_deliveries(
    view: TableView[Ledger], ingest: Ingest, loss: Loss, quarantine_loss: Loss
) -> Plan[Ledger]:
    """Plan to read again each delivery that may lack rows, and warn of those that Landing lacks."""
    ledger = view.archive.whole(copy_ledger(view))
    listing = _list_landing_and_follow_moves(view, ingest, ledger)
    damage = _assess_damage(view, ledger, listing, loss, quarantine_loss)

    # A snapshot that lacks rows must not delete their keys from Silver.
    incomplete_loads = {entry.load for _, entry in damage.lost_rows + damage.lost_rejects}
    ledger.snapshots = [
        snapshot._replace(whole=snapshot.whole and snapshot.load not in incomplete_loads)
        for snapshot in ledger.snapshots
    ]
    view = yield PlannedWrite(None, ledger)
    for files in split_into_batches(damage.files_to_reload):
        view = yield from _reload_every_file(view, ingest, listing, files)
    yield Remarks(warnings=_describe_lost_deliveries(view, listing, damage))
    return view


def _assess_damage(
    view: TableView[Ledger], ledger: Ledger, listing: Listing, loss: Loss, quarantine_loss: Loss
) -> _Damage:
    """Return the deliveries that may have lost records, by whether Landing can give them back."""
    files_by_name = {file.name: file for file in listing.files}
    row_counts = {}
    if loss.lost_commits:
        row_counts = count_rows_by_delivery(view.table)

    damage = _Damage()
    for name, entry in ledger.loaded():
        went_with_commit = loss.lost_commits and entry.id not in row_counts
        may_lack_rows = loss.may_include(entry.id) or went_with_commit
        may_lack_rejects = quarantine_loss.lost_commits or quarantine_loss.may_include(entry.id)
        if not may_lack_rows and not may_lack_rejects:
            continue
        # A reload can replace only a file's newest delivery, and only one that has a number.
        is_reloadable = bool(entry.id) and entry == ledger.newest(name)
        file = files_by_name.get(name)
        if is_reloadable and file and _has_delivery(view, ledger, file, entry):
            damage.files_to_reload.append(file)
        elif may_lack_rows:
            damage.lost_rows.append((name, entry))
        else:
            damage.lost_rejects.append((name, entry))
    return damage


def _reload_every_file(
    view: TableView[Ledger], ingest: Ingest, listing: Listing, files: list[FileInfo]
) -> Plan[Ledger]:
    """Plan the reload of one batch, and raise if a file is refused or changes meanwhile.

    An ordinary reload passes over a changing file, but here its rows would then stay lost.
    """
    # Imported here, because an idle run needs none of it.
    from dkops_assets.bronze.batch_load import reload_staged_batch
    from dkops_assets.bronze.staging.files import stage_files

    try:
        batch = yield from stage_files(view, ingest.contract, listing, files)
        view = yield from reload_staged_batch(view, ingest.contract, listing, batch)
    except DataError as error:
        # The last line advises a retraction, which cannot run while the table is damaged.
        without_advice = str(error).rpartition("\n")[0]
        raise DataError(f"{without_advice}\n{_advise_how_to_finish(view)}", error.checks) from error
    if len(batch.files) < len(files):
        raise StateError(
            f"{view.entity.name}: a file changed while it was loaded again.\n"
            f"{_advise_how_to_finish(view)}"
        )
    return view


def _advise_how_to_finish(view: TableView[Ledger]) -> str:
    """Return the last line of an error that interrupts a restoration: what the user can do."""
    command = full_refresh_command(view.engine.project, view.entity)
    return (
        "The damaged table needs these files again. Put back the contract that loaded them, or "
        f"take them out of Landing to go on without their lost rows. Then run {command}."
    )


def _describe_lost_deliveries(
    view: TableView[Ledger], listing: Listing, damage: _Damage
) -> list[str]:
    """Return warnings that name the damaged deliveries which could not be loaded again."""
    warnings = []
    if damage.lost_rows:
        first_name, _ = damage.lost_rows[0]
        example = reload_command(view.engine.project, view.entity, first_name)
        warnings.append(
            f"Landing cannot give back {_format_deliveries(listing, damage.lost_rows)}, whose rows "
            "may be lost in whole or in part. If you have a file's last delivery, put it back and "
            f"read it again, as in {example}."
        )
    if damage.lost_rejects:
        warnings.append(
            f"Landing cannot give back {_format_deliveries(listing, damage.lost_rejects)}, "
            "whose invalid records may be lost."
        )
    return warnings


def _note_loss_of_source_rows(view: TableView[Ledger], ingest: Ingest) -> Plan[Ledger]:
    """Warn that rows of a source that Spark reads may be lost, as it has no files to load again.

    A Delta table that is read as snapshots can give a new one. The ledger forgets how far it was
    read, and no earlier snapshot counts as whole any more.
    """
    if not ingest.contract.is_snapshot:
        command = full_refresh_command(view.engine.project, view.entity)
        warning = (
            "Rows may be lost. To read all that the stream's source still has, "
            f"delete the table and run {command}."
        )
        yield Remarks(warnings=[warning])
        return view

    warning = "Rows of earlier snapshots may be lost. The source is read again as today's snapshot."
    yield Remarks(warnings=[warning])
    ledger = copy_ledger(view)
    ledger.snapshots = [snapshot._replace(whole=False) for snapshot in ledger.snapshots]
    ledger.stream = replace(ledger.stream, at=None)
    return (yield PlannedWrite(None, ledger))


def _list_landing_and_follow_moves(
    view: TableView[Ledger], ingest: Ingest, ledger: Ledger
) -> Listing:
    """Return the feed's files, after giving moved deliveries their new names in the ledger."""
    listing = list_landing(view.engine.storage, str(ingest.path), ingest.contract.source)
    follow_moves(view, listing, ledger, ingest.contract)
    return listing


def _has_delivery(view: TableView[Ledger], ledger: Ledger, file: FileInfo, entry: Entry) -> bool:
    """Tell whether a file in Landing still has the content that a delivery was loaded from."""
    digest = take_landing_digest(view.engine.storage, file, ledger)
    return has_content_of(entry, file, digest)


def _format_deliveries(listing: Listing, deliveries: _Deliveries) -> str:
    """Return deliveries as a list for a message, each with its file, number and day."""
    labels = [
        f"{listing.label(name)} (delivery {entry.id} of {entry.date})" for name, entry in deliveries
    ]
    return format_list(labels, _MAX_NAMED)
