"""Copies a batch of Landing files to staging, and opens the copy in Spark."""

from collections.abc import Sequence
from dataclasses import dataclass

from dkops_assets.bronze.columns import described_columns, known_columns
from dkops_assets.bronze.delivery import Refusal, way_out
from dkops_assets.bronze.landing import Listing, folder_values
from dkops_assets.bronze.raw import Field, Raw, read_part
from dkops_assets.contracts.ingestion import IngestionContract
from dkops_assets.contracts.names import loose
from dkops_assets.contracts.table import Column
from dkops_assets.contracts.types import STRING
from dkops_assets.engine.sql import lookup
from dkops_assets.files.parts import FILE_INDEX, Part, Spooled
from dkops_assets.files.spool import Spool
from dkops_assets.state.ledger import Ledger
from dkops_assets.state.view import TableView
from dkops_assets.storage.files import FileInfo
from dkops_assets.validation.outcome import SCHEMA, CheckResult
from dkops_assets.validation.verdict import listed


@dataclass(frozen=True)
class Batch:
    files: list[FileInfo]
    spooled: list[Spooled]
    folder: str
    parts: list[Part]


def stage_files(view: TableView[Ledger], contract: IngestionContract, listing: Listing, files: list[FileInfo]) -> Batch:
    """A file that changes or vanishes while it is copied is left out, and waits for the next run."""
    storage = view.engine.storage
    view.staging.clear()
    while True:
        folder = view.staging.new_folder()
        with view.staging.local(folder) as local:
            spool = Spool(local, contract.source, _expected(view, contract, files))
            spooled = [_copy(view, spool, index, file) for index, file in enumerate(files)]
            batch = Batch(files, list(filter(None, spooled)), folder, spool.close())
        if all(spooled):
            _report(view, listing, batch)
            return batch
        unsteady = [listing.label(file.name) for file, copy in zip(files, spooled, strict=True) if not copy]
        view.warn(f"{listed(unsteady)} changed while being read, and will be loaded by a later run.")
        storage.remove_tree(folder)
        files = [file for file, copy in zip(files, spooled, strict=True) if copy]


def refuse_unreadable(view: TableView[Ledger], contract: IngestionContract, listing: Listing, batch: Batch) -> None:
    pairs = zip(batch.files, batch.spooled, strict=True)
    errors = {listing.label(file.name): spooled.error for file, spooled in pairs if spooled.error}
    if errors and contract.invalid_action == "fail":
        lines = [f"{label}: {error}." for label, error in errors.items()][:20]
        message = "\n  ".join([f"{view.entity.name}: nothing was written.", *lines]) + f"\n{way_out(view)}"
        raise Refusal(message, [CheckResult(SCHEMA, False, "error", "\n".join(lines), len(errors))], errors)


def open_batch(view: TableView[Ledger], contract: IngestionContract, batch: Batch) -> list[Raw]:
    raws = [read_part(view.engine.spark, batch.folder, part, contract.source) for part in batch.parts]
    values = [folder_values(file.name) for file in batch.files]
    for raw in raws:
        own = {loose(name) for name in raw.fields}
        for key in dict.fromkeys(key for index in raw.files for key in values[index] if loose(key) not in own):
            having = frozenset(index for index in raw.files if key in values[index])
            sql = lookup([folders.get(key) for folders in values], "string", FILE_INDEX)
            raw.fields[key] = Field(sql, STRING, having, from_folder=True)
    return raws


def _expected(view: TableView[Ledger], contract: IngestionContract, files: Sequence[FileInfo]) -> list[Column]:
    known = known_columns(view.entity.table, contract, view.table)
    in_folders = {loose(key) for file in files if "=" in file.name for key in folder_values(file.name)}

    def as_files_have_it(column: Column) -> Column:
        if column.default is not None and contract.source.format == "json":
            # A typed read cannot tell an absent key, which takes the default, from a null.
            return column.model_copy(update={"nullable": False})
        optional = column.default is not None or loose(column.name) in in_folders
        return column.model_copy(update={"nullable": True}) if optional and not column.nullable else column

    return [*map(as_files_have_it, known), *described_columns(known, contract.source)]


def _copy(view: TableView[Ledger], spool: Spool, index: int, file: FileInfo) -> Spooled | None:
    storage = view.engine.storage
    try:
        with storage.open(file.path) as stream:
            spooled = spool.add(index, file.name, stream)
    except FileNotFoundError:
        return None
    after = storage.stat(file.path)
    return spooled if after and (after.size, after.modified) == (file.size, file.modified) else None


def _report(view: TableView[Ledger], listing: Listing, batch: Batch) -> None:
    notes: dict[str, list[str]] = {}
    for file, spooled in zip(batch.files, batch.spooled, strict=True):
        for note in spooled.notes:
            notes.setdefault(note, []).append(listing.label(file.name))
    for note, names in list(notes.items())[:20]:
        view.warn(f"{listed(names, 3)}: {note}")
