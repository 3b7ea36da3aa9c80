"""Tells which files in Landing a run leaves out, and why."""

from collections.abc import Iterable

from dkops_assets.bronze.landing.changed_files import ChangedFiles
from dkops_assets.bronze.landing.listing import Listing
from dkops_assets.graph.commands import files_command, retract_command
from dkops_assets.state.ledger.model import Ledger
from dkops_assets.state.view import TableView
from dkops_assets.storage.files import FileInfo
from dkops_assets.validation.outcome import Remarking, Remarks
from dkops_assets.validation.verdict import listed

LISTED = 50  # names in a run's metadata


def report_skipped(
    view: TableView[Ledger], listing: Listing, found: ChangedFiles, ledger: Ledger
) -> Remarking[None]:
    """What will stay as it is gets one warning, which the given ledger then remembers."""
    project, entity = view.engine.project, view.entity

    def labels(files: Iterable[FileInfo], most: int = 5) -> str:
        return listed([listing.label(file.name) for file in files], most)

    def unnoticed(files: Iterable[FileInfo]) -> list[FileInfo]:
        new = [file for file in files if ledger.noticed.get(file.name) != file.modified]
        ledger.noticed.update((file.name, file.modified) for file in new)
        return new

    if skipped := [
        *listing.skipped,
        *listing.broken_links,
        *(file.name for file in found.retracted),
    ]:
        yield Remarks(details={"skipped_files": skipped[:LISTED]})
    if listing.broken_links:
        links = listed([listing.label(name) for name in listing.broken_links], LISTED)
        yield Remarks(
            warnings=[
                f"{links}: skipped, as a symbolic link that loops or leads nowhere. Mend it, or delete it."
            ]
        )
    if found.ignored_changes:
        yield Remarks(
            warnings=[
                f"{labels(found.ignored_changes)} changed after being loaded. A stream "
                'loads a file once. Use `dkops run --reload`, or set the option "cloudFiles.allowOverwrites".'
            ]
        )
    if files := unnoticed(listing.overlooked):
        yield Remarks(
            warnings=[
                f'{labels(files, LISTED)}: not loaded, as a file or folder whose name starts with "_" or "." is skipped. '
                "If it is data, rename it."
            ]
        )
    if files := unnoticed(found.renamed):
        undo = retract_command(
            project, entity, (found.renamed[file] for file in files[:LISTED]), undo=True
        )
        yield Remarks(
            warnings=[
                f"{labels(files, LISTED)}: skipped, as this content was retracted under another name. {undo} loads it."
            ]
        )
    if files := unnoticed(found.passed_over):
        yield Remarks(
            warnings=[
                f'{labels(files, LISTED)}: never loaded, as "latest_file" takes only the newest file. '
                f"{files_command(project, entity)} lists all that were passed over."
            ]
        )
    if files := unnoticed(found.touched):
        yield Remarks(
            warnings=[
                f"{labels(files)}: has a new time, but the content of an earlier snapshot, so it is not loaded. "
                "To go back to it, retract the newer file."
            ]
        )
