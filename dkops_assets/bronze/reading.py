"""Stages a batch of Landing files: `formats` turns them into typed Parquet in the table's staging folder."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from dkops_assets.bronze.delivery import Refusal, needs_spark, way_out
from dkops_assets.bronze.landing import Listing
from dkops_assets.bronze.reading_plan import plan_reading
from dkops_assets.bronze.staged_delivery import Member, StagedDelivery
from dkops_assets.contracts.ingestion import IngestionContract
from dkops_assets.contracts.names import loose
from dkops_assets.errors import StateError
from dkops_assets.formats.path_values import folder_values
from dkops_assets.formats.plan import ReadingPlan
from dkops_assets.formats.staged import StagedFile
from dkops_assets.formats.staging import Stager
from dkops_assets.state.ledger import Ledger
from dkops_assets.state.view import TableView
from dkops_assets.storage.files import FileInfo, Storage
from dkops_assets.tables.staging import Staging
from dkops_assets.tables.stores.eligibility import can_create, is_writable
from dkops_assets.validation.outcome import SCHEMA, CheckResult
from dkops_assets.validation.verdict import listed

_MOST_SHOWN = 20


@dataclass(frozen=True)
class Batch:
    """Files that go into one commit."""

    files: list[FileInfo]
    results: list[StagedFile]  # for each of them
    staged: StagedDelivery


def stage_files(view: TableView[Ledger], contract: IngestionContract, listing: Listing, files: list[FileInfo]) -> Batch:
    """Stage the files. One that changes or vanishes while it is read is left out, and waits for the next run."""
    engine = view.engine
    commits_without_spark = is_writable(view.table) if view.table else can_create(engine, view.layout)
    will_need_spark = needs_spark(view, contract) or not commits_without_spark
    while True:
        view.staging.clear()
        in_folders = frozenset(loose(key) for file in files for key in folder_values(file.name))
        stage = partial(stage_in_folder, view.staging, plan_reading(view, contract, in_folders=in_folders), files)
        results, staged = engine.start_during(stage) if will_need_spark and not engine.started else stage()
        unsteady = [listing.label(file.name) for file, result in zip(files, results, strict=True) if not result]
        if not unsteady:
            batch = Batch(files, [result for result in results if result], staged)
            _report_notes(view, listing, batch)
            return batch
        view.warn(f"{listed(unsteady)} changed while being read, and will be loaded by a later run.")
        files = [file for file, result in zip(files, results, strict=True) if result]


def stage_in_folder(
    staging: Staging, plan: ReadingPlan, files: Sequence[FileInfo]
) -> tuple[list[StagedFile | None], StagedDelivery]:
    """Stage files in a new folder. Returns a result for each, or None if it was not steady, and all their records."""
    folder = staging.new_folder()
    with staging.local(folder) as local:
        stager = Stager(plan, local)
        results = [_stage_if_steady(staging.engine.storage, stager, index, file) for index, file in enumerate(files)]
        stager.close()

    def restage(other: ReadingPlan) -> StagedDelivery:
        staging.engine.storage.remove_tree(folder)
        again, staged = stage_in_folder(staging, other, files)
        for file, before, now in zip(files, results, again, strict=True):
            if not before or not now or before.digest != now.digest:
                raise StateError(f"{file.path} changed while it was being read, so nothing was written. Run it again.")
        return staged

    members = [Member(index, member) for index, result in enumerate(results) if result for member in result.members]
    return results, StagedDelivery(plan, folder, members, restage, is_at_hand=staging.is_on_disk)


def refuse_unreadable(view: TableView[Ledger], contract: IngestionContract, listing: Listing, batch: Batch) -> None:
    """Raise Refusal if a file cannot be read at all, and the contract says that this stops the load."""
    pairs = zip(batch.files, batch.results, strict=True)
    errors = {listing.label(file.name): result.error for file, result in pairs if result.error}
    if errors and contract.invalid_action == "fail":
        lines = [f"{label}: {error}." for label, error in errors.items()][:_MOST_SHOWN]
        message = "\n  ".join([f"{view.entity.name}: nothing was written.", *lines]) + f"\n{way_out(view)}"
        raise Refusal(message, [CheckResult(SCHEMA, False, "error", "\n".join(lines), len(errors))], errors)


def _stage_if_steady(storage: Storage, stager: Stager, index: int, file: FileInfo) -> StagedFile | None:
    try:
        with storage.open(file.path) as stream:
            result = stager.stage_file(index, file.name, stream)
    except FileNotFoundError:
        if storage.stat(file.path):
            raise  # it is not the file that is missing
        return None
    after = storage.stat(file.path)
    return result if after and file.is_unchanged_since(after.size, after.modified, after.mark) else None


def _report_notes(view: TableView[Ledger], listing: Listing, batch: Batch) -> None:
    labels_by_note: dict[str, list[str]] = {}
    for file, result in zip(batch.files, batch.results, strict=True):
        for note in result.notes:
            labels_by_note.setdefault(note, []).append(listing.label(file.name))
    for note, labels in list(labels_by_note.items())[:_MOST_SHOWN]:
        view.warn(f"{listed(labels, 3)}: {note}")
