"""Notices that a table has lost a file, and says so in one error. `tables/upkeep/salvage.py` does the repair."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from deltalake import DeltaTable

from dkops_assets.contracts.settings import is_url
from dkops_assets.engine.failures import without_partition_values
from dkops_assets.engine.session import Engine
from dkops_assets.errors import StateError
from dkops_assets.graph.commands import full_refresh_command
from dkops_assets.graph.model import Entity, Place
from dkops_assets.storage.files import Storage
from dkops_assets.tables.files.paths import needed_sizes
from dkops_assets.tables.log.folder import LOSS, Faults, LogFolder

_NAMED_FILES = 5
_LISTED_IN_A_BUCKET = 1000  # data files; looking for more would slow an idle run

_being_mended: ContextVar[frozenset[str]] = ContextVar("being_mended", default=frozenset())


class DamagedTable(StateError):
    """Files of a table's log or data are missing, empty or cut short."""

    def __init__(self, engine: Engine, place: Place, problem: str) -> None:
        name, way_out = _name_and_way_out(engine, place)
        super().__init__(f"{name} is damaged: {problem}.\n{way_out}")
        self.place = place


def describe_faults(engine: Engine, place: Place, faults: Faults) -> str:
    entity = _entity_at(engine, place)
    is_private = entity is not None and engine.privacy.touches_hidden(entity)
    named = []
    for path, fault in sorted(faults.items())[:_NAMED_FILES]:
        named.append(f"{without_partition_values(path) if is_private else path} {fault}")
    if len(faults) > _NAMED_FILES:
        named.append(f"{len(faults) - _NAMED_FILES:,} more files are damaged")
    return "; ".join(named)


def refuse_faults(engine: Engine, place: Place, faults: Faults) -> None:
    if faults:
        raise DamagedTable(engine, place, describe_faults(engine, place, faults))


def check_log(engine: Engine, place: Place, log: LogFolder) -> None:
    """Raise DamagedTable if Delta would read this log without an error, and yet give the wrong rows."""
    refuse_faults(engine, place, log.silent_faults())
    if LOSS in log.files and place.location not in _being_mended.get():
        raise DamagedTable(
            engine,
            place,
            f"it lost files, and their repair has not finished (see {log.path}/{LOSS})",
        )


@contextmanager
def opening_unfinished(places: Iterable[Place]) -> Iterator[None]:
    """Let this thread open tables whose repair it is finishing. To all others they are still damaged."""
    token = _being_mended.set(frozenset(str(place.location) for place in places))
    try:
        yield
    finally:
        _being_mended.reset(token)


def check_data_files(
    engine: Engine, place: Place, table: DeltaTable, opens_files: bool = False
) -> None:
    """Raise DamagedTable if a data file is missing or cut short.

    Without `opens_files` this is cheap enough for an idle run, and skips a large table in a bucket.
    """
    import pyarrow as pa

    location = str(place.location)
    actions = pa.table(table.get_add_actions())
    if not actions.num_rows or (
        not opens_files and is_url(location) and actions.num_rows > _LISTED_IN_A_BUCKET
    ):
        return
    wanted = [
        name for name in ("path", "size_bytes", "deletion_vector") if name in actions.column_names
    ]
    adds = [_as_in_the_log(row) for row in actions.select(wanted).to_pylist()]
    refuse_faults(engine, place, data_faults(engine.storage, location, adds, opens_files))


def data_faults(
    storage: Storage, location: str, adds: Iterable[dict[str, Any]], opens_files: bool
) -> Faults:
    """Compare the files that these `add` actions need with those that are there.

    With `opens_files`, read each footer on a disk, where a power cut can leave the right size and the wrong content.
    """
    needed = {
        f"{location}/{path}": size for add in adds for path, size in needed_sizes(add).items()
    }
    if is_url(location):
        found = {f"{location}/{file.name}": file.size for file in storage.list(location)}
    else:
        found = {file.path: file.size for file in map(storage.stat, needed) if file}
    faults = {}
    for path, size in needed.items():
        if path not in found:
            faults[path] = "is missing"
        elif found[path] < size:
            faults[path] = "is cut short"
        elif (
            opens_files
            and not is_url(path)
            and path.endswith(".parquet")
            and read_footer(storage, path) is None
        ):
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


def _as_in_the_log(row: dict[str, Any]) -> dict[str, Any]:
    return {
        "path": row["path"],
        "size": row["size_bytes"],
        "deletionVector": row.get("deletion_vector"),
    }


def _entity_at(engine: Engine, place: Place) -> Entity | None:
    """Return the entity whose table or quarantine lies at this place."""
    for entity in engine.project.graph.entities.values():
        if place.location in (entity.place.location, entity.quarantine.location):
            return entity
    return None


def _name_and_way_out(engine: Engine, place: Place) -> tuple[str, str]:
    restore = "Restore what is damaged from a backup"
    entity = _entity_at(engine, place)
    if entity:
        name = (
            entity.name
            if place.location == entity.place.location
            else f"{entity.name}'s quarantine"
        )
        command = full_refresh_command(engine.project, entity)
        if not entity.producer:
            return (
                name,
                f"{restore}, or delete {place} and write it again. No flow fills it, so no run can mend it.",
            )
        if entity.external and not entity.paused:
            return name, f"Its own project mends it, with {command}."
        if entity.kind.ingest:
            return (
                name,
                f"{restore}, or run {command} to keep what is readable and load again what its source has.",
            )
        return name, f"{restore}, or run {command} to build it again from its inputs."
    if place.location == f"{engine.settings.path('ops')}/control":
        return (
            "The control table",
            f"{restore}, or run any table with --full-refresh to keep what is readable.",
        )
    return (
        f"The table at {place}",
        f"{restore}. If a flow writes it, running that with --full-refresh mends it.",
    )
