"""Tells which of a table's data files a rehearsal can read, so that its history is not copied.

A run reads a table's present rows. To find what has changed, the run of a reader may also read the
version that it read last, and the versions and the change feed since. Nothing reads further back.
"""

from urllib.parse import unquote

from dkops_assets.engine.session import Engine
from dkops_assets.errors import OwnershipError, StateError
from dkops_assets.graph.model import Key, Place
from dkops_assets.runner.flow_run import load_read_only_view
from dkops_assets.state.cursors import GoldCursor, SilverCursor
from dkops_assets.storage.files import FileInfo
from dkops_assets.tables.log.folder import LogFolder, parse_entry
from dkops_assets.tables.snapshot import Snapshot, open_table

# The actions of a log entry that name a data file. A `cdc` file belongs to the change feed.
_FILE_ACTIONS = ("add", "remove", "cdc")


def list_needed_table_files(engine: Engine, place: Place, key: Key | None) -> list[FileInfo]:
    """Return the files in a table's folder, without the data files that no run would read.

    Args:
        key: The entity under which readers know the table. None for a quarantine, which has none.

    Raises:
        StateError: The table is damaged.
    """
    table = open_table(engine, place)
    files = list(engine.storage.list(str(place.location)))
    if not table or not table.native:
        return files
    oldest_version = _find_oldest_read_version(engine, key, table) if key else table.version
    needed = _list_data_files_since(table, oldest_version)
    return [file for file in files if file.name in needed or not _is_data_file(file)]


def _is_data_file(file: FileInfo) -> bool:
    return file.name.endswith(".parquet") and not file.name.startswith("_delta_log/")


def _find_oldest_read_version(engine: Engine, key: Key, table: Snapshot) -> int:
    """Return the oldest version of an entity's table from which one of its readers will go on."""
    versions = [table.version]
    for reader in engine.project.graph.known.values():
        if reader.external or key not in reader.upstream:
            continue
        try:
            view, _ = load_read_only_view(engine, reader)
        except (OwnershipError, StateError):  # Its rehearsal meets the same error, and reports it.
            continue
        cursor = view.cursor
        if isinstance(cursor, SilverCursor):
            sources = [source for source in cursor.sources if source.position.table == table.id]
            versions += [source.seen_version for source in sources]
        elif isinstance(cursor, GoldCursor) and str(key) in cursor.versions:
            versions.append(cursor.versions[str(key)].version)
    return min(versions)


def _list_data_files_since(table: Snapshot, oldest_version: int) -> set[str]:
    """Return the data files of a table's versions from one on, by their paths in its folder.

    The files of the change feed after that version are among them.
    """
    paths = [file.path for file in table.files]
    log = LogFolder.read(table.engine.storage, str(table.place.location))
    for version, entry in log.entries.items():
        if version > oldest_version:
            for action in parse_entry(log.storage.read(entry.path) or b"") or ():
                paths += [action[kind]["path"] for kind in _FILE_ACTIONS if action.get(kind)]
    return {unquote(path) for path in paths}
