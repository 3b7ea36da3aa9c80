"""Replays what can still be read of a damaged log, which Delta's own readers refuse to do.

`upkeep/salvage.py` builds the repaired table from the result. An *entry* is the file of one commit,
and holds *actions*, such as the `add` or `remove` of a data file. A *checkpoint* holds the actions
that are in effect at its version.
"""

from dataclasses import dataclass, field
from urllib.parse import unquote

from dkops_assets.tables.log.folder import LAST_CHECKPOINT, Action, Faults, LogFolder, parse_entry

# Two keys of `Replay.table_actions`.
METADATA = ("metaData", "")
PROTOCOL = ("protocol", "")


@dataclass
class Replay:
    """The state of a table after the actions that could be read.

    Attributes:
        adds: The `add` action of each data file in the table, by its path and deletion vector.
        table_actions: The newest of the actions that are not about files, by their kind and by
            their application or domain, if they have one.
        seen_paths: The path of every data file that any action named.
        removes_unknown_file: Whether an entry removed a file that no readable action had added.
        has_lost_start: Whether a checkpoint is lost whose entries had been cleaned up.
        has_lost_entries: Whether an entry after the replayed checkpoint is missing or damaged.
    """

    adds: dict[tuple[str, str], Action] = field(default_factory=dict)
    table_actions: dict[tuple[str, str], Action] = field(default_factory=dict)
    seen_paths: set[str] = field(default_factory=set)
    removes_unknown_file: bool = False
    has_lost_start: bool = False
    has_lost_entries: bool = False

    def apply(self, actions: list[Action], is_checkpoint: bool = False) -> None:
        """Update the state by the actions of one entry, or of one file of a checkpoint."""
        for action in actions:
            for kind, body in action.items():
                if kind in ("add", "remove"):
                    self._apply_to_file(kind, body, is_checkpoint)
                elif kind in ("protocol", "metaData", "txn", "domainMetadata"):
                    owner = body.get("appId") or body.get("domain") or ""
                    self.table_actions[kind, owner] = body

    def list_files(self) -> list[Action]:
        """Return one `add` action for each data file.

        After a lost entry, a file may be there with two deletion vectors. The later one counts.
        """
        adds_by_path = {path: add for (path, _), add in self.adds.items()}
        return list(adds_by_path.values())

    def _apply_to_file(self, kind: str, file: Action, is_checkpoint: bool) -> None:
        """Apply the `add` or `remove` action of one data file.

        If an entry removes a file that was never seen, the action that added the file is lost, and
        `removes_unknown_file` is set. A checkpoint lists removed files without their `add`, so
        there it means nothing.
        """
        path = unquote(file["path"])
        key = (path, _identify_deletion_vector(file))
        if kind == "add":
            self.adds[key] = file
        else:
            if path not in self.seen_paths and not is_checkpoint:
                self.removes_unknown_file = True
            self.adds.pop(key, None)
        self.seen_paths.add(path)


def replay_log(log: LogFolder, faults: Faults) -> Replay:
    """Replay the newest whole checkpoint of a log, and the whole entries after it.

    Args:
        faults: The log's damaged and missing files, by path.
    """
    replay = Replay()
    first_version = 0  # Of the entries to replay. The checkpoint has the effect of earlier ones.
    for version, parts in sorted(log.checkpoints.items(), reverse=True):
        if not any(part.path in faults for part in parts):
            for part in parts:
                replay.apply(_read_checkpoint(log, part.path), is_checkpoint=True)
            first_version = version + 1
            break
    for version, entry in sorted(log.entries.items()):
        if version >= first_version and entry.path not in faults:
            replay.apply(_read_json_actions(log, entry.path))
    replay.has_lost_start = _has_lost_start(log, first_version)
    needed_versions = range(first_version, log.newest_version + 1)
    replay.has_lost_entries = any(log.entry_path(version) in faults for version in needed_versions)
    return replay


def _has_lost_start(log: LogFolder, first_version: int) -> bool:
    """Tell whether a damaged or missing checkpoint stood for entries that have been cleaned up.

    If so, nothing tells any more which files the table had before its remaining entries.

    Args:
        first_version: The version after the newest whole checkpoint, or 0 if none is whole.
    """
    if not log.checkpoints and LAST_CHECKPOINT not in log.files:
        return False
    entries = log.entries
    newest_checkpoint = max(log.checkpoints, default=0)
    return any(version not in entries for version in range(first_version, newest_checkpoint + 1))


def _read_json_actions(log: LogFolder, path: str) -> list[Action]:
    """Return the actions in a JSON file of the log, or none if it is gone or not whole."""
    return parse_entry(log.storage.read(path) or b"") or []


def _read_checkpoint(log: LogFolder, path: str) -> list[Action]:
    """Return the actions in one file of a checkpoint, and in the sidecar files that it names."""
    import pyarrow.parquet as pq

    if path.endswith(".json"):
        actions = _read_json_actions(log, path)
    else:
        with log.storage.open(path) as stream:
            rows = pq.ParquetFile(stream).read().to_pylist(maps_as_pydicts="strict")
        actions = [_to_entry_action(row) for row in rows]
    sidecars = [action["sidecar"] for action in actions if "sidecar" in action]
    for sidecar in sidecars:
        name = sidecar["path"].rpartition("/")[2]
        actions += _read_checkpoint(log, f"{log.path}/_sidecars/{name}")
    return actions


def _to_entry_action(row: Action) -> Action:
    """Return a checkpoint's row as an entry has it: without nulls and `..._parsed` fields."""
    action = {}
    for kind, body in row.items():
        if body is not None:
            action[kind] = {
                name: value
                for name, value in body.items()
                if value is not None and not name.endswith("_parsed")
            }
    return action


def _identify_deletion_vector(file: Action) -> str:
    """Return a text that identifies the deletion vector of a file's action, or "" for none."""
    vector = file.get("deletionVector")
    if not vector:
        return ""
    return f"{vector['pathOrInlineDv']}@{vector.get('offset')}"
