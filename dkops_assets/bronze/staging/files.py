"""Stages a batch of Landing files: has them turned into typed Parquet in the staging folder.

Loads and reloads call `stage_files`. Streams and `dkops diff` call `stage_in_folder` for files of
their own. A `Placement` says where the work runs: on this machine's threads, or as Spark tasks on
executors. A file is *unsteady* if it changes or vanishes while it is read.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from dkops_assets.bronze.delivery import Refusal, advise_on_invalid_records, needs_spark
from dkops_assets.bronze.landing.listing import Listing
from dkops_assets.bronze.staging.executors import UnfitExecutors, stage_on_executors
from dkops_assets.bronze.staging.file_groups import count_threads, stage_on_threads
from dkops_assets.bronze.staging.placement import Placement, choose_placement
from dkops_assets.bronze.staging.reading_plan import plan_reading
from dkops_assets.bronze.staging.staged_delivery import Member, StagedDelivery
from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.contracts.names import simplify_name
from dkops_assets.errors import StateError
from dkops_assets.formats.columns.path_values import parse_folder_values
from dkops_assets.formats.plan import ReadingPlan
from dkops_assets.formats.staged import StagedFile
from dkops_assets.state.ledger.model import Ledger
from dkops_assets.state.view import TableView
from dkops_assets.storage.files import FileInfo
from dkops_assets.tables.staging import Staging
from dkops_assets.tables.stores.store import commits_without_spark
from dkops_assets.validation.outcome import SCHEMA, CheckResult, Remarking, Remarks
from dkops_assets.validation.verdict import format_list

_MAX_LINES = 20  # of the unreadable files in an error, and of the readers' notes on a batch


@dataclass(frozen=True)
class StagedBatch:
    """The staged files that go into one commit.

    Attributes:
        files: The files, without any that was unsteady.
        results: For each file, what reading it gave: its digest, its counts, or an error.
        staged: The records of all the files.
    """

    files: list[FileInfo]
    results: list[StagedFile]
    staged: StagedDelivery


def stage_files(
    view: TableView[Ledger], contract: IngestionContract, listing: Listing, files: list[FileInfo]
) -> Remarking[StagedBatch]:
    """Stage the files of one batch, yield what there is to say of them, and return the batch.

    An unsteady file waits for the next run: it gets a warning, and the others are staged again
    without it. The batch may so end up with no file at all.

    Args:
        listing: The listing of Landing that the files come from, which names them in messages.
    """
    engine = view.engine
    can_commit_without_spark = commits_without_spark(engine, view.layout, view.table)
    will_need_spark = needs_spark(view, contract) or not can_commit_without_spark
    while True:
        view.staging.clear()
        plan = plan_reading(view, contract, in_folders=_find_folder_keys(files))
        placement = choose_placement(engine, files)
        stage = partial(stage_in_folder, view.staging, plan, files, placement)
        if will_need_spark and not engine.started and not placement.on_executors:
            results, staged = engine.start_during(stage)  # Spark starts while the files are read
        else:
            results, staged = stage()
        if all(results):
            break

        pairs = list(zip(files, results, strict=True))
        unsteady = [listing.label(file.name) for file, result in pairs if not result]
        warning = (
            f"{format_list(unsteady)} changed while being read, and will be loaded by a later run."
        )
        yield Remarks(warnings=[warning])
        files = [file for file, result in pairs if result]

    batch = StagedBatch(files, [result for result in results if result], staged)
    yield remark_on_placement(staged)
    yield Remarks(warnings=_collect_reader_notes(listing, batch))
    return batch


def stage_in_folder(
    staging: Staging,
    plan: ReadingPlan,
    files: Sequence[FileInfo],
    placement: Placement | None = None,
) -> tuple[list[StagedFile | None], StagedDelivery]:
    """Stage files in a new folder.

    Args:
        staging: The scratch space in which the folder is made.
        plan: How the files are read and typed.
        placement: Where the work runs. Without one, the files' size decides. If the executors
            turn out to be unfit, this machine does the work.

    Returns:
        A result for each file, which is None if the file was unsteady, and the records of all of
        them. The records are of no use if any file was unsteady.
    """
    engine = staging.engine
    placement = placement or choose_placement(engine, files)
    folder = staging.new_folder()
    parts = None
    if placement.on_executors:
        try:
            results, parts = stage_on_executors(engine, plan, files, folder)
        except UnfitExecutors as obstacle:
            engine.storage.remove_tree(folder)
            reason = f"the executors cannot do it: {obstacle}"
            return stage_in_folder(staging, plan, files, Placement(False, reason, is_fallback=True))
    else:
        with staging.local(folder) as local_folder:
            thread_count = count_threads(plan, files)
            results = stage_on_threads(engine.storage, plan, files, local_folder, thread_count)

    def restage(other_plan: ReadingPlan) -> StagedDelivery:
        """Stage the same files under another plan, in place of the first result."""
        engine.storage.remove_tree(folder)
        new_results, restaged = stage_in_folder(staging, other_plan, files, placement)
        _require_same_content(files, results, new_results)
        return restaged

    members = []
    for index, result in enumerate(results):
        if result:
            members += [Member(index, member) for member in result.members]
    is_on_this_disk = staging.is_on_disk and not placement.on_executors
    staged = StagedDelivery(
        plan, folder, members, restage, is_on_this_disk, parts=parts, placement=placement
    )
    return results, staged


def remark_on_placement(staged: StagedDelivery) -> Remarks:
    """Return the run's detail "staged", which says where records were staged and why.

    The detail is a list, as a run's batches may differ. Falling back from executors also warns.
    """
    if not staged.placement:
        return Remarks(lists={"staged": []})
    warnings = []
    if staged.placement.is_fallback:
        warnings.append(f"The files were staged {staged.placement}")
    return Remarks(warnings=warnings, lists={"staged": [str(staged.placement)]})


def refuse_unreadable_files(
    view: TableView[Ledger], contract: IngestionContract, listing: Listing, batch: StagedBatch
) -> None:
    """Raise Refusal if a file cannot be read at all, and invalid records stop this table's load."""
    errors_by_label = {}
    for file, result in zip(batch.files, batch.results, strict=True):
        if result.error:
            errors_by_label[listing.label(file.name)] = result.error
    if not errors_by_label or contract.invalid_action != "fail":
        return

    lines = [f"{label}: {error}." for label, error in errors_by_label.items()][:_MAX_LINES]
    problems = "\n  ".join([f"{view.entity.name}: nothing was written.", *lines])
    check = CheckResult(SCHEMA, False, "error", "\n".join(lines), len(errors_by_label))
    raise Refusal(f"{problems}\n{advise_on_invalid_records(view)}", [check], errors_by_label)


def _find_folder_keys(files: list[FileInfo]) -> frozenset[str]:
    """Return the keys of the `key=value` folders in the files' paths, normalized for matching.

    `Day=1/a.csv` gives "day". The reading plan needs them, as such folders fill columns.
    """
    keys: set[str] = set()
    for file in files:
        keys.update(simplify_name(key) for key in parse_folder_values(file.name))
    return frozenset(keys)


def _require_same_content(
    files: Sequence[FileInfo],
    first_results: Sequence[StagedFile | None],
    second_results: Sequence[StagedFile | None],
) -> None:
    """Raise StateError unless each file had the same content both times that it was staged."""
    for file, first, second in zip(files, first_results, second_results, strict=True):
        if not first or not second or first.digest != second.digest:
            raise StateError(
                f"{file.path} changed while it was being read, so nothing was written. "
                "Run it again."
            )


def _collect_reader_notes(listing: Listing, batch: StagedBatch) -> list[str]:
    """Return one warning for each distinct note that reading made, with the files it is about."""
    labels_by_note: dict[str, list[str]] = {}
    for file, result in zip(batch.files, batch.results, strict=True):
        for note in result.notes:
            labels_by_note.setdefault(note, []).append(listing.label(file.name))
    warnings = [f"{format_list(labels, 3)}: {note}" for note, labels in labels_by_note.items()]
    return warnings[:_MAX_LINES]
