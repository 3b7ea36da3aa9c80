"""Tells the user which files in Landing a run leaves out, and why.

A load calls this once it has compared Landing with the ledger. Most skipped files stay skipped, so
the ledger notes them in `noticed`, and they get one warning and not one in every run.
"""

from collections.abc import Iterable

from dkops_assets.bronze.landing.changed_files import ChangedFiles
from dkops_assets.bronze.landing.listing import Listing
from dkops_assets.graph.commands import files_command, reload_command, retract_command
from dkops_assets.state.ledger.model import Ledger
from dkops_assets.state.view import TableView
from dkops_assets.storage.files import FileInfo
from dkops_assets.validation.outcome import Remarking, Remarks
from dkops_assets.validation.verdict import format_list

MAX_LISTED_NAMES = 50  # the most files or deliveries that a run's details, or one message, name


def report_skipped_files(
    view: TableView[Ledger], listing: Listing, changes: ChangedFiles, ledger: Ledger
) -> Remarking[None]:
    """Yield the names of the skipped files for the run's details, and warnings about them.

    Args:
        listing: The files in Landing, with those that were skipped for their names.
        changes: What the comparison with the ledger made of the other files.
        ledger: Is told which files have now had their one warning. The caller has it saved.
    """
    retracted_names = [file.name for file in changes.retracted]
    skipped_names = [*listing.skipped, *listing.broken_links, *retracted_names]
    if skipped_names:
        yield Remarks(details={"skipped_files": skipped_names[:MAX_LISTED_NAMES]})
    yield Remarks(warnings=_warnings_for_every_run(view, listing, changes))
    yield Remarks(warnings=_warnings_given_once(view, listing, changes, ledger))


def _warnings_for_every_run(
    view: TableView[Ledger], listing: Listing, changes: ChangedFiles
) -> list[str]:
    """Return warnings of broken links and of ignored changes, which repeat until mended."""
    warnings = []
    if listing.broken_links:
        links = format_list(
            [listing.label(name) for name in listing.broken_links], MAX_LISTED_NAMES
        )
        warnings.append(
            f"{links}: skipped, as a symbolic link that loops or leads nowhere. "
            "Mend it, or delete it."
        )
    if changes.ignored_changes:
        example = reload_command(view.engine.project, view.entity, changes.ignored_changes[0].name)
        warnings.append(
            f"{_format_files(listing, changes.ignored_changes)} changed after being loaded. "
            f"A stream loads a file once. Reload it, as in {example}, "
            'or set the option "cloudFiles.allowOverwrites".'
        )
    return warnings


def _warnings_given_once(
    view: TableView[Ledger], listing: Listing, changes: ChangedFiles, ledger: Ledger
) -> list[str]:
    """Return warnings of the files that will stay skipped, except those that had one before."""
    project = view.engine.project
    warnings = []

    hidden = _notice_new_files(ledger, listing.overlooked)
    if hidden:
        warnings.append(
            f"{_format_files(listing, hidden, MAX_LISTED_NAMES)}: not loaded, as a file or folder "
            'whose name starts with "_" or "." is skipped. If it is data, rename it.'
        )

    renamed = _notice_new_files(ledger, changes.renamed)
    if renamed:
        numbers = [changes.renamed[file] for file in renamed[:MAX_LISTED_NAMES]]
        undo = retract_command(project, view.entity, numbers, undo=True)
        warnings.append(
            f"{_format_files(listing, renamed, MAX_LISTED_NAMES)}: skipped, as this content was "
            f"retracted under another name. {undo} loads it."
        )

    passed_over = _notice_new_files(ledger, changes.passed_over)
    if passed_over:
        warnings.append(
            f"{_format_files(listing, passed_over, MAX_LISTED_NAMES)}: never loaded, "
            'as "latest_file" takes only the newest file. '
            f"{files_command(project, view.entity)} lists all that were passed over."
        )

    touched = _notice_new_files(ledger, changes.touched)
    if touched:
        warnings.append(
            f"{_format_files(listing, touched)}: has a new time, but the content of an earlier "
            "snapshot, so it is not loaded. To go back to it, retract the newer file."
        )
    return warnings


def _notice_new_files(ledger: Ledger, files: Iterable[FileInfo]) -> list[FileInfo]:
    """Return the files that have had no warning since they last changed, and note them as told."""
    new_files = [file for file in files if ledger.noticed.get(file.name) != file.modified]
    for file in new_files:
        ledger.noticed[file.name] = file.modified
    return new_files


def _format_files(listing: Listing, files: Iterable[FileInfo], most: int = 5) -> str:
    """Return the labels of the first few files as a list for a message."""
    return format_list([listing.label(file.name) for file in files], most)
