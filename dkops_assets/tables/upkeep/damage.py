"""Notices that a table has lost a file, and raises one error that names the file and the way out.

Opening and reading a table call these checks, and `salvage.py` does the repair. *Faults* say what
is wrong with each damaged file, by its path. While a repair is unfinished, the log holds a file
named LOSS.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from deltalake import DeltaTable

from dkops_assets.contracts.settings import is_url
from dkops_assets.engine.failures import mask_partition_values
from dkops_assets.engine.session import Engine
from dkops_assets.errors import StateError
from dkops_assets.graph.commands import full_refresh_command
from dkops_assets.graph.model import Entity, Place
from dkops_assets.storage.files import Storage
from dkops_assets.tables.files.paths import list_needed_files
from dkops_assets.tables.log.folder import LOSS, Faults, LogFolder

_MOST_NAMED_FILES = 5
_MOST_FILES_IN_A_BUCKET = 1000  # Looking for more data files than this would slow an idle run.
_RESTORE = "Restore what is damaged from a backup"

_locations_in_repair: ContextVar[frozenset[str]] = ContextVar("in_repair", default=frozenset())


class DamagedTable(StateError):
    """Files of a table's log or data are missing, empty or cut short."""

    def __init__(self, engine: Engine, place: Place, problem: str) -> None:
        name, way_out = _name_table_and_way_out(engine, place)
        super().__init__(f"{name} is damaged: {problem}.\n{way_out}")
        self.place = place


def describe_faults(engine: Engine, place: Place, faults: Faults) -> str:
    """Return the first few faults of a table as text. A private table's partitions are hidden."""
    entity = _find_entity(engine, place)
    is_private = entity is not None and engine.privacy.touches_hidden(entity)
    descriptions = []
    for path, fault in sorted(faults.items())[:_MOST_NAMED_FILES]:
        shown_path = mask_partition_values(path) if is_private else path
        descriptions.append(f"{shown_path} {fault}")
    if len(faults) > _MOST_NAMED_FILES:
        descriptions.append(f"{len(faults) - _MOST_NAMED_FILES:,} more files are damaged")
    return "; ".join(descriptions)


def refuse_faults(engine: Engine, place: Place, faults: Faults) -> None:
    """Raise DamagedTable for the table at a place, unless `faults` is empty."""
    if faults:
        raise DamagedTable(engine, place, describe_faults(engine, place, faults))


def check_log(engine: Engine, place: Place, log: LogFolder) -> None:
    """Raise DamagedTable if Delta would read this log without an error, yet give the wrong rows.

    It is also raised while a repair is unfinished, except inside `allow_unfinished_repairs`.
    """
    refuse_faults(engine, place, log.find_silent_faults())
    if LOSS in log.files and place.location not in _locations_in_repair.get():
        problem = f"it lost files, and their repair has not finished (see {log.path}/{LOSS})"
        raise DamagedTable(engine, place, problem)


@contextmanager
def allow_unfinished_repairs(places: Iterable[Place]) -> Iterator[None]:
    """Let this thread open the tables whose repair it is finishing. Others still get an error."""
    token = _locations_in_repair.set(frozenset(str(place.location) for place in places))
    try:
        yield
    finally:
        _locations_in_repair.reset(token)


def check_data_files(
    engine: Engine, place: Place, table: DeltaTable, opens_files: bool = False
) -> None:
    """Raise DamagedTable if one of a table's data files is missing or cut short.

    Args:
        opens_files: Whether to check thoroughly, reading each file's footer on a disk. Without it,
            the check is cheap enough for an idle run, and skips a large table in a bucket.
    """
    import pyarrow as pa

    location = str(place.location)
    actions = pa.table(table.get_add_actions())
    if not actions.num_rows:
        return
    if not opens_files and is_url(location) and actions.num_rows > _MOST_FILES_IN_A_BUCKET:
        return
    fields = [
        name for name in ("path", "size_bytes", "deletion_vector") if name in actions.column_names
    ]
    adds = [_to_add_action(row) for row in actions.select(fields).to_pylist()]
    refuse_faults(engine, place, find_data_faults(engine.storage, location, adds, opens_files))


def find_data_faults(
    storage: Storage, location: str, adds: Iterable[dict[str, Any]], opens_files: bool
) -> Faults:
    """Return what is wrong with the files that some `add` actions of a table need.

    Args:
        location: The table's folder.
        opens_files: Whether to read each Parquet footer on a disk, where a power cut can leave a
            file with the right size and the wrong content.
    """
    needed_sizes = {}
    for add in adds:
        for path, size in list_needed_files(add).items():
            needed_sizes[f"{location}/{path}"] = size
    if is_url(location):
        actual_sizes = {f"{location}/{file.name}": file.size for file in storage.list(location)}
    else:
        actual_sizes = {file.path: file.size for file in map(storage.stat, needed_sizes) if file}
    faults = {}
    for path, size in needed_sizes.items():
        checks_footer = opens_files and not is_url(path) and path.endswith(".parquet")
        if path not in actual_sizes:
            faults[path] = "is missing"
        elif actual_sizes[path] < size:
            faults[path] = "is cut short"
        elif checks_footer and read_footer(storage, path) is None:
            faults[path] = "is garbled"
    return faults


def read_footer(storage: Storage, path: str) -> Any:
    """Return a Parquet file's metadata, or None if it cannot be read."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    with storage.open(path) as stream:
        try:
            return pq.read_metadata(stream)
        except (pa.ArrowException, OSError):
            return None


def _to_add_action(row: dict[str, Any]) -> dict[str, Any]:
    """Return a row of `deltalake`'s list of files with the field names that the log uses."""
    return {
        "path": row["path"],
        "size": row["size_bytes"],
        "deletionVector": row.get("deletion_vector"),
    }


def _find_entity(engine: Engine, place: Place) -> Entity | None:
    """Return the entity whose table or quarantine lies at this place, or None."""
    for entity in engine.project.graph.entities.values():
        if place.location in (entity.place.location, entity.quarantine.location):
            return entity
    return None


def _name_table_and_way_out(engine: Engine, place: Place) -> tuple[str, str]:
    """Return what an error calls the damaged table at a place, and its advice on a repair."""
    entity = _find_entity(engine, place)
    if entity:
        name = entity.name
        if place.location != entity.place.location:
            name = f"{entity.name}'s quarantine"
        return name, _describe_way_out(engine, entity, place)
    if place.location == f"{engine.settings.path('ops')}/control":
        way_out = f"{_RESTORE}, or run any table with --full-refresh to keep what is readable."
        return "The control table", way_out
    way_out = f"{_RESTORE}. If a flow writes it, running that with --full-refresh mends it."
    return f"The table at {place}", way_out


def _describe_way_out(engine: Engine, entity: Entity, place: Place) -> str:
    """Return the advice for an entity's damaged table or quarantine, by what fills the entity."""
    command = full_refresh_command(engine.project, entity)
    if not entity.producer:
        return (
            f"{_RESTORE}, or delete {place} and write it again. "
            "No flow fills it, so no run can mend it."
        )
    # A flow with `enabled: false` counts as external too, although it is this project's.
    if entity.external and not entity.paused:
        return f"Its own project mends it, with {command}."
    if entity.kind.ingest:
        return (
            f"{_RESTORE}, or run {command} to keep what is readable "
            "and load again what its source has."
        )
    return f"{_RESTORE}, or run {command} to build it again from its inputs."
