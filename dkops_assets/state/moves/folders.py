"""Keeps a move or a drop of one table's folders from harming anything else.

`detection.py` and `operations/drop.py` ask here before they let a folder be moved or deleted.
"""

import os
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

from dkops_assets.contracts.settings import is_url
from dkops_assets.engine.session import Engine
from dkops_assets.errors import ContractError, StateError
from dkops_assets.graph.building.locations import Locations
from dkops_assets.graph.model import Consumer, Entity, FlowKind, Key
from dkops_assets.graph.project import Project, inspect_project
from dkops_assets.state.store import State
from dkops_assets.storage.files import spark_path
from dkops_assets.tables.snapshot import Snapshot, open_table
from dkops_assets.tables.staging import own_state_folder

_DELTA_LOG = "_delta_log"
# These are deleted after all others, in this order. A drop is resumed by `state.json`, and a move
# by that and `move.json` together.
_LAST_FILES = ("owner.json", "dropping", "state.json", "move.json")


def lies_in(path: str, folder: str) -> bool:
    """Tell whether a path is a folder or lies below it, with symbolic links followed."""
    return _normalize(path).startswith(_normalize(folder))


def _normalize(path: str) -> str:
    """Return one spelling of a path or URL, which ends in a slash."""
    real_path = spark_path(path) if is_url(path) else os.path.realpath(path)
    return f"{real_path.rstrip('/')}/"


def list_stored_locations(project: Project) -> Iterator[tuple[Key, str]]:
    """Yield the folder of each table and quarantine that a contract describes, with its entity."""
    for entity in project.graph.known.values():
        for place in (entity.place, entity.quarantine):
            if place.location and not entity.is_view:
                yield entity.key, place.location


def list_readers(project: Project, stored: Entity, by_name: bool) -> list[Key]:
    """Return the entities and consumers that read a table which no contract stores any more.

    Args:
        stored: An entity with the key and the places of that table.
        by_name: Count also an input that only names the table, and has no path that leads into it.
    """
    graph = project.graph
    # `Locations` takes a table without a producer for a mere second name of another table.
    locations = Locations({stored.key: replace(stored, producer=FlowKind())})
    is_described = stored.key in graph.known
    readers: list[Entity | Consumer] = [*graph.known.values(), *graph.consumers]
    keys = []
    for reader in readers:
        # An input that names an entity is read where that entity is, whatever its path says.
        strangers = [source for source in reader.dependencies if source.key not in graph.known]
        linked = locations.link_inputs(strangers)
        origins = [source.origin for source in linked if by_name or source.place]
        if isinstance(reader, Entity):
            origins += locations.link_entity(replace(reader, source_tables=())).source_tables
        if stored.key in origins and not (is_described and reader.node == stored.key):
            keys.append(reader.node)
    return keys


def require_no_contract(engine: Engine, key: Key, state: State) -> None:
    """Check that a state which the graph lacks has really lost its contract.

    Raises:
        StateError: Its contract may only have failed to load, or is another project's.
    """
    project = engine.project
    graph = project.graph
    if key.domain in project.unloadable:
        raise StateError(
            f"{key} may still have a contract, as a file of its domain cannot be loaded.\n"
            "`dkops check` names the file. Mend it first."
        )
    # A disabled flow need not be valid, and is then left out of the graph without an error. So are
    # all the flows of a domain that the project file no longer lists.
    files_in_graph = {part.file for part in graph.known.values()}
    files_in_graph.update(flow.file for flow in graph.flows)
    for folder in _guess_domain_folders(project, key.domain):
        file = Path(os.path.normpath(folder / state.file))
        if file.is_file() and file not in files_in_graph:
            way_out = "Delete that file first."
            if key.domain not in graph.domains:
                way_out = f'List the domain "{key.domain}" again, or delete that file first.'
            raise StateError(
                f"{key} was written by {project.label(file)}, which is still there.\n{way_out}"
            )
    if key.domain in graph.domains:
        return
    writer = find_other_writer(engine, state)
    if writer and key.domain in writer.graph.domains:
        raise StateError(
            f"{key} belongs to the project in {writer.settings.root}, which shares this lake.\n"
            "Rename or drop it from there."
        )


def _guess_domain_folders(project: Project, name: str) -> list[Path]:
    """Return a domain's folder. For one that is not listed, return the folders of its name."""
    domains = project.graph.domains
    if name in domains:
        return [domains[name].folder]
    root = project.settings.root
    parents = {domain.folder.parent for domain in domains.values() if domain.folder != root}
    return [parent / name for parent in sorted({root, *parents})]


def find_other_writer(engine: Engine, state: State) -> Project | None:
    """Return the project that saved a state, if that is another one and is on this machine."""
    folder = Path(os.path.normpath(Path(engine.settings.path("lake"), state.project)))
    if not state.project or folder == engine.settings.root or not folder.is_dir():
        return None
    try:
        return inspect_project(folder)
    except ContractError:  # The folder holds no project any more.
        return None


def refuse_harmful_move(
    engine: Engine, stored: Entity, entity: Entity, table: Snapshot | None
) -> None:
    """Raise StateError if a move that has not begun would cost another table or a reader its data.

    Args:
        stored: The entity with the key and the places that its data has now.
        entity: The entity as its contract has it.
        table: The table at the entity's new place, if any.
    """
    old_location = stored.place.location
    if table and table.row_count:
        raise StateError(
            f"{entity.name} was at {stored.place}, and its new place {entity.place} holds another "
            "table.\nChange the contract back, or remove the table that you do not want."
        )
    for key, location in list_stored_locations(engine.project):
        is_nested = old_location and location != old_location and lies_in(location, old_location)
        if is_nested and key != entity.key:
            raise StateError(
                f"{entity.name} cannot leave {old_location}, since {key} lies inside it.\n"
                f"Give {key.entity} another path first, and run it."
            )
    if stored.key == entity.key:
        return
    if bool(old_location) != bool(entity.place.location):
        raise StateError(
            f"{entity.name} cannot be moved from {stored.place} to {entity.place}, since the "
            'catalog manages the files of only one of them.\nKeep the table\'s "type" as it was.'
        )
    if open_table(engine, entity.quarantine) and entity.quarantine != stored.quarantine:
        raise StateError(
            f"{entity.name} cannot continue {stored.key}, since {entity.quarantine} holds the "
            "quarantine of an earlier table.\nRemove that first."
        )
    # An input with only the old name fails by itself, but the old path would read as empty.
    readers = list_readers(engine.project, stored, by_name=False)
    if readers:
        raise StateError(
            f"{entity.name} cannot continue {stored.key}, which {', '.join(map(str, readers))} "
            f"would no longer find.\nHave that read {entity.name}."
        )


def list_clashes(project: Project, folder: str, ignored: Key | None = None) -> Iterator[str]:
    """Yield words for each table or path of one environment that a folder overlaps with."""
    settings = project.settings
    for key, location in list_stored_locations(project):
        if key != ignored and (lies_in(location, folder) or lies_in(folder, location)):
            yield f'the table {key} of "{settings.env}"'
    for name, path in settings.placeholders.paths.items():
        # A lake may lie in any other path, and then so do its tables.
        is_in_landing = name == "landing" and lies_in(folder, path)
        holds_lake = lies_in(settings.path("lake"), path)
        if lies_in(path, folder) or (is_in_landing and not holds_lake):
            yield f'paths.{name} of "{settings.env}"'
    if lies_in(str(settings.root), folder):
        yield "the project's folder"


def refuse_foreign_files(engine: Engine, key: Key, folder: str) -> None:
    """Raise StateError if a table's folder holds another table, or a file that Delta never writes.

    The error names no file, since a partition's folder is named after a value that may be masked.
    """
    for file in engine.storage.list(folder):
        first, *below = file.name.split("/")
        name = file.name.rpartition("/")[2]
        is_data = ".parquet" in name or name.endswith(".bin")
        is_internal = first == _DELTA_LOG or name.startswith(("_", "."))
        if _DELTA_LOG in below or not (is_data or is_internal):
            what = "another table" if _DELTA_LOG in below else "files that are not the table's"
            raise StateError(
                f"{key} was not dropped, since {folder} also holds {what}.\nMove that away first."
            )


def remove_state_folder(engine: Engine, key: Key) -> None:
    """Delete an entity's state folder. An interrupted deletion leaves `state.json` to resume by.

    The checkpoint of a stream stays if its `checkpoint_suffix` leads into the folder.
    """
    storage = engine.storage
    folder = own_state_folder(engine, key)
    kept_folders = [path for path in _list_chosen_checkpoints(engine) if lies_in(path, folder)]
    if not kept_folders:
        for name in storage.list_folders(folder):
            storage.remove_tree(f"{folder}/{name}")
    for file in list(storage.list(folder)):
        if file.name not in _LAST_FILES and not _lies_in_any(file.path, kept_folders):
            storage.remove(file.path)
    for name in _LAST_FILES:
        storage.remove(f"{folder}/{name}")
    if not kept_folders:
        storage.remove_tree(folder)


def _lies_in_any(path: str, folders: Collection[str]) -> bool:
    return any(lies_in(path, folder) for folder in folders)


def _list_chosen_checkpoints(engine: Engine) -> Iterator[str]:
    """Yield the folder that each `checkpoint_suffix` of the project names."""
    for entity in engine.project.graph.known.values():
        ingest = entity.kind.ingest
        if ingest and ingest.contract.checkpoint_suffix:
            suffix = ingest.contract.checkpoint_suffix.strip("/")
            yield f"{engine.settings.path('checkpoint')}/{suffix}"
