"""Stages a batch of Landing files: `formats` turns them into typed Parquet in the table's staging folder.

`placement` decides where that runs: on this machine's threads (`file_groups`), or as Spark tasks (`executors`).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from dkops_assets.bronze.delivery import Refusal, needs_spark, way_out
from dkops_assets.bronze.landing.listing import Listing
from dkops_assets.bronze.staging.executors import UnfitExecutors, stage_on_executors
from dkops_assets.bronze.staging.file_groups import count_threads, stage_on_threads
from dkops_assets.bronze.staging.placement import Placement, choose_placement
from dkops_assets.bronze.staging.reading_plan import plan_reading
from dkops_assets.bronze.staging.staged_delivery import Member, StagedDelivery
from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.contracts.names import loose
from dkops_assets.errors import StateError
from dkops_assets.formats.columns.path_values import folder_values
from dkops_assets.formats.plan import ReadingPlan
from dkops_assets.formats.staged import StagedFile
from dkops_assets.state.ledger.model import Ledger
from dkops_assets.state.view import TableView
from dkops_assets.storage.files import FileInfo
from dkops_assets.tables.staging import Staging
from dkops_assets.tables.stores.eligibility import can_create, is_writable
from dkops_assets.validation.outcome import SCHEMA, CheckResult, Remarking, Remarks
from dkops_assets.validation.verdict import listed

_MOST_SHOWN = 20


@dataclass(frozen=True)
class Batch:
    """Files that go into one commit."""

    files: list[FileInfo]
    results: list[StagedFile]  # for each of them
    staged: StagedDelivery


def stage_files(
    view: TableView[Ledger], contract: IngestionContract, listing: Listing, files: list[FileInfo]
) -> Remarking[Batch]:
    """Stage the files. One that changes or vanishes while it is read is left out, and waits for the next run."""
    engine = view.engine
    commits_without_spark = (
        is_writable(view.table) if view.table else can_create(engine, view.layout)
    )
    will_need_spark = needs_spark(view, contract) or not commits_without_spark
    while True:
        view.staging.clear()
        in_folders = frozenset(loose(key) for file in files for key in folder_values(file.name))
        plan = plan_reading(view, contract, in_folders=in_folders)
        placement = choose_placement(engine, files)
        stage = partial(stage_in_folder, view.staging, plan, files, placement)
        if will_need_spark and not engine.started and not placement.on_executors:
            results, staged = engine.start_during(stage)
        else:
            results, staged = stage()
        unsteady = [
            listing.label(file.name)
            for file, result in zip(files, results, strict=True)
            if not result
        ]
        if not unsteady:
            batch = Batch(files, [result for result in results if result], staged)
            yield remark_on_placement(staged)
            yield from _report_notes(listing, batch)
            return batch
        yield Remarks(
            warnings=[
                f"{listed(unsteady)} changed while being read, and will be loaded by a later run."
            ]
        )
        files = [file for file, result in zip(files, results, strict=True) if result]


def stage_in_folder(
    staging: Staging,
    plan: ReadingPlan,
    files: Sequence[FileInfo],
    placement: Placement | None = None,
) -> tuple[list[StagedFile | None], StagedDelivery]:
    """Stage files in a new folder. Returns a result for each, or None if it was not steady, and all their records.

    Without a `placement`, their size decides whether that is done by executors. The records are of no use unless
    every file was steady.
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
            here = Placement(False, f"the executors cannot do it: {obstacle}", is_fallback=True)
            return stage_in_folder(staging, plan, files, here)
    else:
        with staging.local(folder) as local:
            results = stage_on_threads(
                engine.storage, plan, files, local, count_threads(plan, files)
            )

    def restage(other: ReadingPlan) -> StagedDelivery:
        engine.storage.remove_tree(folder)
        again, staged = stage_in_folder(staging, other, files, placement)
        for file, before, now in zip(files, results, again, strict=True):
            if not before or not now or before.digest != now.digest:
                raise StateError(
                    f"{file.path} changed while it was being read, so nothing was written. Run it again."
                )
        return staged

    members = [
        Member(index, member)
        for index, result in enumerate(results)
        if result
        for member in result.members
    ]
    is_at_hand = staging.is_on_disk and not placement.on_executors
    return results, StagedDelivery(
        plan, folder, members, restage, is_at_hand, parts=parts, placement=placement
    )


def report_placement(view: TableView[Ledger], staged: StagedDelivery) -> None:
    """Do nothing: the planner of a stream reports where its pull was staged."""


def remark_on_placement(staged: StagedDelivery) -> Remarks:
    """Say in the run's details where a delivery was staged, and why. A run's batches may differ."""
    if not staged.placement:
        return Remarks(lists={"staged": []})
    warnings = []
    if staged.placement.is_fallback:
        warnings.append(f"The files were staged {staged.placement}")
    return Remarks(warnings=warnings, lists={"staged": [str(staged.placement)]})


def refuse_unreadable(
    view: TableView[Ledger], contract: IngestionContract, listing: Listing, batch: Batch
) -> None:
    """Raise Refusal if a file cannot be read at all, and the contract says that this stops the load."""
    pairs = zip(batch.files, batch.results, strict=True)
    errors = {listing.label(file.name): result.error for file, result in pairs if result.error}
    if errors and contract.invalid_action == "fail":
        lines = [f"{label}: {error}." for label, error in errors.items()][:_MOST_SHOWN]
        message = (
            "\n  ".join([f"{view.entity.name}: nothing was written.", *lines])
            + f"\n{way_out(view)}"
        )
        raise Refusal(
            message, [CheckResult(SCHEMA, False, "error", "\n".join(lines), len(errors))], errors
        )


def _report_notes(listing: Listing, batch: Batch) -> Remarking[None]:
    labels_by_note: dict[str, list[str]] = {}
    for file, result in zip(batch.files, batch.results, strict=True):
        for note in result.notes:
            labels_by_note.setdefault(note, []).append(listing.label(file.name))
    for note, labels in list(labels_by_note.items())[:_MOST_SHOWN]:
        yield Remarks(warnings=[f"{listed(labels, 3)}: {note}"])
