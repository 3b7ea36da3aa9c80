"""Copies a batch of Landing files to staging, and opens the copy in Spark."""

from collections.abc import Sequence
from dataclasses import dataclass

from dkops_assets.bronze.columns import described_columns, known_columns
from dkops_assets.bronze.delivery import way_out
from dkops_assets.bronze.files.parts import FILE_INDEX, Part, Spooled
from dkops_assets.bronze.files.spool import Spool
from dkops_assets.bronze.landing import Listing, folder_values
from dkops_assets.bronze.raw import Field, Raw, read_part
from dkops_assets.contracts.ingestion import IngestionContract
from dkops_assets.contracts.names import loose
from dkops_assets.contracts.table import Column
from dkops_assets.contracts.types import STRING
from dkops_assets.errors import DataError
from dkops_assets.state.turn import Turn
from dkops_assets.storage.files import FileInfo
from dkops_assets.tables.outcome import SCHEMA, CheckResult
from dkops_assets.tables.sql import lookup
from dkops_assets.tables.verdict import listed


@dataclass(frozen=True)
class Batch:
    files: list[FileInfo]
    spooled: list[Spooled]
    folder: str
    parts: list[Part]


def stage_files(turn: Turn, contract: IngestionContract, listing: Listing, files: list[FileInfo]) -> Batch:
    """A file that changes or vanishes while it is copied is left out, and waits for the next run."""
    storage = turn.engine.storage
    while True:
        folder = turn.staging.new_folder()
        with turn.staging.local(folder) as local:
            spool = Spool(local, contract.source, _expected(turn, contract, files))
            spooled = [_copy(turn, spool, index, file) for index, file in enumerate(files)]
            batch = Batch(files, list(filter(None, spooled)), folder, spool.close())
        if all(spooled):
            _report(turn, contract, listing, batch)
            return batch
        unsteady = [listing.label(file.name) for file, copy in zip(files, spooled, strict=True) if not copy]
        turn.warn(f"{listed(unsteady)} changed while being read, and will be loaded by a later run.")
        storage.remove_tree(folder)
        files = [file for file, copy in zip(files, spooled, strict=True) if copy]


def open_batch(turn: Turn, contract: IngestionContract, batch: Batch) -> list[Raw]:
    raws = [read_part(turn.engine.spark, batch.folder, part, contract.source) for part in batch.parts]
    values = [folder_values(file.name) for file in batch.files]
    for raw in raws:
        own = {loose(name) for name in raw.fields}
        for key in dict.fromkeys(key for index in raw.files for key in values[index] if loose(key) not in own):
            having = frozenset(index for index in raw.files if key in values[index])
            sql = lookup([folders.get(key) for folders in values], "string", FILE_INDEX)
            raw.fields[key] = Field(sql, STRING, having, from_folder=True)
    return raws


def _expected(turn: Turn, contract: IngestionContract, files: Sequence[FileInfo]) -> list[Column]:
    known = known_columns(turn.entity.table, contract, turn.table)
    in_folders = {loose(key) for file in files if "=" in file.name for key in folder_values(file.name)}

    def as_files_have_it(column: Column) -> Column:
        if column.default is not None and contract.source.format == "json":
            # A typed read cannot tell an absent key, which takes the default, from a null.
            return column.model_copy(update={"nullable": False})
        optional = column.default is not None or loose(column.name) in in_folders
        return column.model_copy(update={"nullable": True}) if optional and not column.nullable else column

    return [*map(as_files_have_it, known), *described_columns(known, contract.source)]


def _copy(turn: Turn, spool: Spool, index: int, file: FileInfo) -> Spooled | None:
    storage = turn.engine.storage
    try:
        with storage.open(file.path) as stream:
            spooled = spool.add(index, file.name, stream)
    except FileNotFoundError:
        return None
    after = storage.stat(file.path)
    return spooled if after and (after.size, after.modified) == (file.size, file.modified) else None


def _report(turn: Turn, contract: IngestionContract, listing: Listing, batch: Batch) -> None:
    notes: dict[str, list[str]] = {}
    errors = []
    for file, spooled in zip(batch.files, batch.spooled, strict=True):
        for note in spooled.notes:
            notes.setdefault(note, []).append(listing.label(file.name))
        errors += [f"{listing.label(file.name)}: {spooled.error}."] if spooled.error else []
    for note, names in list(notes.items())[:20]:
        turn.warn(f"{listed(names, 3)}: {note}")
    if errors and contract.invalid_action == "fail":
        message = "\n  ".join([f"{turn.entity.name}: nothing was written.", *errors[:20]]) + f"\n{way_out(turn)}"
        raise DataError(message, [CheckResult(SCHEMA, False, "error", "\n".join(errors[:20]), len(errors))])
