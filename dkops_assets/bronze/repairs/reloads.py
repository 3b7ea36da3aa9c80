"""Decides which files `--reload` reads again in the place of their newest deliveries."""

from functools import lru_cache

from dkops_assets.bronze.landing.changed_files import Comparison
from dkops_assets.bronze.landing.digests import digest_in_landing, take_digests_ahead
from dkops_assets.bronze.landing.globs import matching
from dkops_assets.bronze.landing.listing import Listing, list_landing
from dkops_assets.bronze.landing.moved_files import follow_moves
from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.engine.session import Engine
from dkops_assets.errors import ContractError
from dkops_assets.graph.commands import files_command, retract_command
from dkops_assets.state.ledger.archive import Archive
from dkops_assets.state.ledger.model import Entry, Ledger
from dkops_assets.state.store import load_state
from dkops_assets.state.view import TableView
from dkops_assets.storage.files import FileInfo
from dkops_assets.tables.staging import private_folder
from dkops_assets.validation.outcome import Remarking, Remarks
from dkops_assets.validation.verdict import listed


def files_to_reload(
    view: TableView[Ledger],
    contract: IngestionContract,
    listing: Listing,
    ledger: Ledger,
    glob: str,
) -> Remarking[list[FileInfo]]:
    """Return the files that match the glob and correct a delivery. The ledger has no pages, and learns of moves.

    Raises ContractError if the glob matches no file of any feed: the run would take a correction for a new delivery.
    """
    follow_moves(view, listing, ledger, contract)
    present = {file.name for file in listing.files}
    names = set(matching(listing.root, {*present, *ledger.files}, glob))
    gone = sorted(names - present)
    if gone:
        yield Remarks(
            warnings=[
                f"{listed(gone)}: no longer in Landing, so not reloaded. The rows stay as they are."
            ]
        )
    if not names and not _matches_in_any_feed(view.engine, view.options.run_id, glob):
        raise ContractError(
            f'{view.entity.name}: nothing was written. --reload "{glob}" matches no file in {listing.root}, or in '
            f"any other feed.\n{files_command(view.engine.project, view.entity)} lists the files."
        )
    if not names:
        yield Remarks(
            warnings=[f'--reload "{glob}" matches no file in {listing.root}, only in another feed.']
        )
    return (
        yield from _corrections(
            view, contract, listing, ledger, [file for file in listing.files if file.name in names]
        )
    )


@lru_cache(maxsize=1)
def _matches_in_any_feed(engine: Engine, run_id: str, glob: str) -> bool:
    """Every Bronze flow of a run is given the glob, so the answer is cached for that run."""
    for entity in engine.project.graph.entities.values():
        ingest = entity.kind.ingest
        if entity.external or not ingest or ingest.is_read_by_spark(engine.settings):
            continue
        listing = list_landing(engine.storage, str(ingest.path), ingest.contract.source)
        names = {file.name for file in listing.files}
        state = load_state(engine, entity.key)
        if state and isinstance(state.cursor, Ledger):
            names.update(
                Archive(engine.storage, private_folder(engine, entity.key))
                .whole(state.cursor)
                .files
            )
        if matching(listing.root, names, glob):
            return True
    return False


def _corrections(
    view: TableView[Ledger],
    contract: IngestionContract,
    listing: Listing,
    ledger: Ledger,
    matched: list[FileInfo],
) -> Remarking[list[FileInfo]]:
    """Content that came after a refused or retracted delivery is a delivery of its own, and replaces no other day's."""
    files, retracted, following = [], [], {}
    comparison, today = Comparison(view, ledger, contract), view.options.date.isoformat()
    if ledger.unloaded:
        take_digests_ahead(view.engine, matched, ledger)
    for file in matched:
        entry = ledger.newest(file.name)
        digest = digest_in_landing(view.engine.storage, file, ledger) if ledger.unloaded else None
        if entry and digest in (None, entry.digest):
            files.append(file)
        elif comparison.is_retracted(file):
            retracted.append(listing.label(file.name))
        elif not entry:
            continue
        elif _is_overwrite(contract, ledger, file.name, entry, digest, today):
            files.append(file)
        elif ledger.has_later_delivery(file.name, entry, digest):
            following[listing.label(file.name)] = entry
        else:
            files.append(file)
    if retracted:
        yield Remarks(
            warnings=[
                f"{listed(retracted)}: retracted, so not reloaded. `dkops retract --undo` lifts a retraction."
            ]
        )
    staying = {label: entry for label, entry in following.items() if entry.id}
    if staying and contract.source.on_change != "replace" and not contract.is_snapshot:
        command = retract_command(
            view.engine.project, view.entity, (entry.id for entry in staying.values())
        )
        yield Remarks(
            warnings=[
                f"{listed(list(staying))}: loaded as a new delivery, as the one before it was refused or retracted. "
                f"The earlier rows stay; {command} takes them out."
            ]
        )
    return files


def _is_overwrite(
    contract: IngestionContract,
    ledger: Ledger,
    name: str,
    entry: Entry,
    digest: str | None,
    today: str,
) -> bool:
    """Tell whether this content came on the day of the entry's load, with no `on_change` to say what that means."""
    if contract.source.on_change or contract.is_snapshot or contract.is_streaming:
        return False
    refused = ledger.find(name, digest, "held", "refused", "lifted")
    return entry.date == today or bool(refused and refused.overwrites == entry.id)
