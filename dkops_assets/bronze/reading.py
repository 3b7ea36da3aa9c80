"""Copies a batch of Landing files to staging, and opens the copy in Spark."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

from dkops_assets.bronze.columns import described_columns, known_columns
from dkops_assets.bronze.delivery import Refusal, way_out
from dkops_assets.bronze.landing import Listing, captured_values, folder_values
from dkops_assets.bronze.path_fields import add_path_fields
from dkops_assets.bronze.raw import Raw, in_member_order, read_parts
from dkops_assets.contracts.ingestion import IngestionContract
from dkops_assets.contracts.names import loose
from dkops_assets.contracts.source import Source
from dkops_assets.contracts.table import Column
from dkops_assets.formats.content.streams import digest_of
from dkops_assets.formats.parts import Member, Part, Spooled
from dkops_assets.formats.spool import Spool
from dkops_assets.state.ledger import Ledger
from dkops_assets.state.view import TableView
from dkops_assets.storage.files import FileInfo
from dkops_assets.validation.outcome import SCHEMA, CheckResult
from dkops_assets.validation.verdict import listed

_SLOW_COPY_BYTES = 64 * 2**20


@dataclass(frozen=True)
class Batch:
    files: list[FileInfo]
    spooled: list[Spooled]
    folder: str
    parts: list[Part]
    members: list[Member]  # by the index that the parts' records carry


def stage_files(view: TableView[Ledger], contract: IngestionContract, listing: Listing, files: list[FileInfo]) -> Batch:
    """A file that changes or vanishes while it is copied is left out, and waits for the next run."""
    engine = view.engine
    hides_values = bool(engine.privacy.hidden(view.entity))
    view.staging.clear()
    while True:
        folder = view.staging.new_folder()
        with view.staging.local(folder) as local:
            in_folders = _folder_keys(file.name for file in files)
            spool = Spool(local, contract.source, _expected(view, contract), in_folders, hides_values)
            copy_all = partial(_copy_all, view, contract.source, spool, files)
            is_slow = not engine.started and sum(file.size for file in files) > _SLOW_COPY_BYTES
            spooled = engine.start_during(copy_all) if is_slow else copy_all()
            batch = Batch(files, list(filter(None, spooled)), folder, spool.close(), spool.members)
        if all(spooled):
            _report(view, listing, batch)
            return batch
        unsteady = [listing.label(file.name) for file, copy in zip(files, spooled, strict=True) if not copy]
        view.warn(f"{listed(unsteady)} changed while being read, and will be loaded by a later run.")
        engine.storage.remove_tree(folder)
        files = [file for file, copy in zip(files, spooled, strict=True) if copy]


def refuse_unreadable(view: TableView[Ledger], contract: IngestionContract, listing: Listing, batch: Batch) -> None:
    pairs = zip(batch.files, batch.spooled, strict=True)
    errors = {listing.label(file.name): spooled.error for file, spooled in pairs if spooled.error}
    if errors and contract.invalid_action == "fail":
        lines = [f"{label}: {error}." for label, error in errors.items()][:20]
        message = "\n  ".join([f"{view.entity.name}: nothing was written.", *lines]) + f"\n{way_out(view)}"
        raise Refusal(message, [CheckResult(SCHEMA, False, "error", "\n".join(lines), len(errors))], errors)


def open_batch(view: TableView[Ledger], contract: IngestionContract, batch: Batch) -> list[Raw]:
    source, names = contract.source, [batch.files[member.file].name for member in batch.members]
    spark, in_folders = view.engine.spark, _given_by_folders(view, contract, names)
    raws = [raw for part in batch.parts for raw in read_parts(spark, batch.folder, part, source, in_folders)]
    for raw in raws:
        add_path_fields(raw, names, source)
        if any(member.position for member in batch.members):
            raw.frame = in_member_order(raw.frame, batch.members)
    return raws


def _folder_keys(paths: Iterable[str]) -> set[str]:
    return {loose(key) for path in paths if "=" in path for key in folder_values(path)}


def _given_by_folders(view: TableView[Ledger], contract: IngestionContract, paths: list[str]) -> dict[str, set[int]]:
    """The members whose path has each key. The other names of a column that a key fills are there too."""
    given: dict[str, set[int]] = {}
    for index, path in enumerate(paths):
        for key in _folder_keys([path]):
            given.setdefault(key, set()).add(index)
    for column in known_columns(view.entity.table, contract, view.table) if given else ():
        names = {loose(name) for name in (column.name_in_files, *column.other_names)}
        given |= {name: set() for name in names - set(given)} if names & set(given) else {}
    return given


def _expected(view: TableView[Ledger], contract: IngestionContract) -> list[Column]:
    known = known_columns(view.entity.table, contract, view.table)

    def as_files_have_it(column: Column) -> Column:
        if column.default is not None and contract.source.format == "json":
            # A typed read cannot tell an absent key, which takes the default, from a null.
            return column.model_copy(update={"nullable": False})
        return column

    return [*map(as_files_have_it, known), *described_columns(known, contract.source)]


def _copy_all(view: TableView[Ledger], source: Source, spool: Spool, files: list[FileInfo]) -> list[Spooled | None]:
    return [_copy(view, source, spool, index, file) for index, file in enumerate(files)]


def _copy(view: TableView[Ledger], source: Source, spool: Spool, index: int, file: FileInfo) -> Spooled | None:
    storage = view.engine.storage
    try:
        with storage.open(file.path) as stream:
            if captured_values(file.name, source) is None:
                cause = "its path does not match source.columns_from_path. Rename it, or correct that pattern"
                spooled = spool.refuse(index, file.name, digest_of(stream), cause)
            else:
                spooled = spool.add(index, file.name, stream)
    except FileNotFoundError:
        return None
    after = storage.stat(file.path)
    return spooled if after and file.is_unchanged_since(after.size, after.modified, after.mark) else None


def _report(view: TableView[Ledger], listing: Listing, batch: Batch) -> None:
    notes: dict[str, list[str]] = {}
    for file, spooled in zip(batch.files, batch.spooled, strict=True):
        for note in spooled.notes:
            notes.setdefault(note, []).append(listing.label(file.name))
    for note, names in list(notes.items())[:20]:
        view.warn(f"{listed(names, 3)}: {note}")
