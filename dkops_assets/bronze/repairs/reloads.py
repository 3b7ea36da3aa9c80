"""Decides which files `dkops run --reload` reads again in place of their newest deliveries.

A load of files asks this before it looks for new ones. A file that matches the glob and is not
chosen here is left to that load, which makes a new delivery of it or skips it. A digest is the hash
of a file's content.
"""

from functools import lru_cache

from dkops_assets.bronze.landing.changed_files import LedgerComparison
from dkops_assets.bronze.landing.digests import take_digests_ahead, take_landing_digest
from dkops_assets.bronze.landing.globs import match_feed_files
from dkops_assets.bronze.landing.listing import Listing, list_landing
from dkops_assets.bronze.landing.moved_files import follow_moves
from dkops_assets.bronze.landing.skipped_files import MAX_LISTED_NAMES
from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.engine.session import Engine
from dkops_assets.errors import ContractError
from dkops_assets.graph.commands import files_command, retract_command
from dkops_assets.graph.model import Key
from dkops_assets.state.ledger.archive import Archive
from dkops_assets.state.ledger.model import Entry, Ledger
from dkops_assets.state.store import load_state
from dkops_assets.state.view import TableView
from dkops_assets.storage.files import FileInfo
from dkops_assets.tables.staging import own_state_folder
from dkops_assets.validation.outcome import Remarking, Remarks
from dkops_assets.validation.verdict import format_list


def choose_files_to_reload(
    view: TableView[Ledger],
    contract: IngestionContract,
    listing: Listing,
    ledger: Ledger,
    glob: str,
) -> Remarking[list[FileInfo]]:
    """Return the files that match the glob and correct a delivery, and warn of the other matches.

    Args:
        listing: The feed's files in Landing.
        ledger: The table's list of deliveries, with the old ones from its archive. It is changed
            in place: moved files are renamed, and digests are noted.
        glob: The value of `--reload`.

    Raises:
        ContractError: If the glob matches no file of any feed of the run. If the run went on after
            such a typing mistake, it would take the correction for a new delivery.
    """
    follow_moves(view, listing, ledger, contract)
    names_in_landing = {file.name for file in listing.files}
    names = set(match_feed_files(listing.root, {*names_in_landing, *ledger.files}, glob))
    if not names:
        if not _matches_in_any_feed(
            view.engine, view.options.run_id, glob, view.options.reloaded_feeds
        ):
            raise ContractError(
                f'{view.entity.name}: nothing was written. --reload "{glob}" matches no file in '
                f"{listing.root}, or in any other feed of this run.\n"
                f"{files_command(view.engine.project, view.entity)} lists the files."
            )
        warning = f'--reload "{glob}" matches no file in {listing.root}, only in another feed.'
        yield Remarks(warnings=[warning])

    gone = sorted(names - names_in_landing)
    if gone:
        gone_names = format_list(gone)
        warning = f"{gone_names}: no longer in Landing, so not reloaded. The rows stay as they are."
        yield Remarks(warnings=[warning])
    matched_files = [file for file in listing.files if file.name in names]
    return (yield from _choose_corrections(view, contract, listing, ledger, matched_files))


@lru_cache(maxsize=1)
def _matches_in_any_feed(
    engine: Engine, run_id: str, glob: str, feeds: frozenset[Key] | None
) -> bool:
    """Tell whether the glob matches a file of one of the feeds, in Landing or in its ledger.

    Every Bronze flow of a run is given the glob and may ask. `run_id` is only there so that the
    cached answer holds for that one run. If `feeds` is None, all Bronze tables count.
    """
    for entity in engine.project.graph.entities.values():
        if feeds is not None and entity.key not in feeds:
            continue
        ingest = entity.kind.ingest
        if entity.external or not ingest or ingest.is_read_by_spark(engine.settings):
            continue
        listing = list_landing(engine.storage, str(ingest.path), ingest.contract.source)
        names = {file.name for file in listing.files}
        state = load_state(engine, entity.key)
        if state and isinstance(state.cursor, Ledger):
            archive = Archive(engine.storage, own_state_folder(engine, entity.key))
            names.update(archive.whole(state.cursor).files)
        if match_feed_files(listing.root, names, glob):
            return True
    return False


def _choose_corrections(
    view: TableView[Ledger],
    contract: IngestionContract,
    listing: Listing,
    ledger: Ledger,
    matched_files: list[FileInfo],
) -> Remarking[list[FileInfo]]:
    """Return the matched files whose content is to replace that of their newest delivery.

    Left out are files that were never loaded, and retracted content. So is content that came after
    a refused or retracted delivery: it is a delivery of its own, and replaces no other day's.
    """
    comparison = LedgerComparison(view, ledger, contract)
    today = view.options.date.isoformat()
    # If no delivery was ever refused or taken out, the content cannot matter, and is not hashed.
    if ledger.unloaded:
        take_digests_ahead(view.engine, matched_files, ledger)

    corrections = []
    retracted_numbers: dict[str, int] = {}  # of the delivery that had the content, by label
    staying_by_label: dict[str, Entry] = {}  # loaded deliveries that the file will not replace
    for file in matched_files:
        entry = ledger.newest(file.name)
        digest = None
        if ledger.unloaded:
            digest = take_landing_digest(view.engine.storage, file, ledger)
        if entry and digest in (None, entry.digest):
            corrections.append(file)
        elif comparison.is_retracted(file):
            retracted_numbers[listing.label(file.name)] = _find_retraction(ledger, file, digest)
        elif not entry:
            continue
        elif _is_same_day_overwrite(contract, ledger, file.name, entry, digest, today):
            corrections.append(file)
        elif ledger.has_later_delivery(file.name, entry, digest):
            if entry.id:  # another tool's rows have no number that a warning could name
                staying_by_label[listing.label(file.name)] = entry
        else:
            corrections.append(file)

    if retracted_numbers:
        numbers = list(retracted_numbers.values())[:MAX_LISTED_NAMES]
        undo = retract_command(view.engine.project, view.entity, numbers, undo=True)
        warning = (
            f"{format_list(list(retracted_numbers))}: retracted, so not reloaded. "
            f"{undo} lifts the retraction."
        )
        yield Remarks(warnings=[warning])
    if staying_by_label and contract.source.on_change != "replace" and not contract.is_snapshot:
        yield Remarks(warnings=[_describe_staying_rows(view, staying_by_label)])
    return corrections


def _find_retraction(ledger: Ledger, file: FileInfo, digest: str | None) -> int:
    """Return the number of the delivery whose retraction keeps a file's content out."""
    own = ledger.find(file.name, digest, "retracted")
    if own:
        return own.id
    return max(record.id for _, record in ledger.with_fate("retracted") if record.digest == digest)


def _describe_staying_rows(view: TableView[Ledger], staying_by_label: dict[str, Entry]) -> str:
    """Return the warning that files are loaded beside their earlier rows, not in their place."""
    numbers = [entry.id for entry in staying_by_label.values()]
    command = retract_command(view.engine.project, view.entity, numbers)
    return (
        f"{format_list(list(staying_by_label))}: loaded as a new delivery, as the one before it "
        f"was refused or retracted. The earlier rows stay; {command} takes them out."
    )


def _is_same_day_overwrite(
    contract: IngestionContract,
    ledger: Ledger,
    name: str,
    entry: Entry,
    digest: str | None,
    today: str,
) -> bool:
    """Tell whether a file's new content came on the day of its last load, with no rule for that.

    Without `on_change`, a run refuses such content if it lacks earlier records. `--reload` is how
    the user then says that it is a correction, on that day or a later one.
    """
    if contract.source.on_change or contract.is_snapshot or contract.is_streaming:
        return False
    if entry.date == today:
        return True
    earlier_attempt = ledger.find(name, digest, "held", "refused", "lifted")
    # An earlier run may have met this content on the day of `entry`, and noted that in
    # `overwrites`.
    return earlier_attempt is not None and earlier_attempt.overwrites == entry.id
