"""Rewrites a table's commits in place, so that they hold no value of a row that is gone.

Each commit keeps its number, its time and its place, so cursors and streams that have read it go on. An action on a
file that is gone names a file that never existed: whoever still needs it fails, and misses nothing in silence.
"""

import hashlib
import json
import re
import time
from collections.abc import Callable, Container, Iterator
from typing import Any
from urllib.parse import unquote

from dkops_assets.contracts.settings import is_url
from dkops_assets.storage.files import FileInfo, Storage
from dkops_assets.tables.snapshot import Snapshot
from dkops_assets.tables.write import ERASURE_NOTE, GONE

COMMIT = re.compile(r"\d{20}\.json")
_PURGED = "purged-"
_FILE_ACTIONS = ("add", "remove", "cdc")
_Actions = list[dict[str, Any]]


def hide_erasures_from_streams(table: Snapshot) -> None:
    """A stream stops at a commit that deletes rows, unless the commit says that it changes no data."""

    def hidden(actions: _Actions) -> _Actions:
        files = [action[kind] for action in actions for kind in _FILE_ACTIONS if kind in action]
        notes = ((action.get("commitInfo") or {}).get("userMetadata") or "" for action in actions)
        if not (any(note.endswith(ERASURE_NOTE) for note in notes) and any(file.get("dataChange") for file in files)):
            return actions
        for file in files:
            file["dataChange"] = False
        # A reader of the change feed has to know, and would now find no change.
        lacks_feed = table.has_change_feed and not any("cdc" in action for action in actions)
        missing = {"path": f"{_PURGED}changes", "partitionValues": dict.fromkeys(table.partitions), "size": 1}
        return [*actions, {"cdc": missing | {"dataChange": False}}] if lacks_feed else actions

    for file in _commits(table) if table.native else ():
        _rewrite(table.engine.storage, file, hidden, only_with=f'{ERASURE_NOTE}"'.encode())


def remove_values(table: Snapshot, live: Container[str]) -> None:
    """`live` are the paths of the files that the table has now."""

    def without_values(actions: _Actions) -> _Actions:
        for action in actions:
            if parameters := (action.get("commitInfo") or {}).get("operationParameters"):
                for name in [name for name in parameters if "predicate" in name.lower() or name == "replaceWhere"]:
                    parameters[name] = json.dumps([GONE] if GONE in str(parameters[name]) else [])
            for file in (action[kind] for kind in _FILE_ACTIONS if kind in action):
                if unquote(file["path"]) not in live and not file["path"].startswith(_PURGED):
                    file["path"] = _PURGED + hashlib.sha256(unquote(file["path"]).encode()).hexdigest()[:32]
                    file["partitionValues"] = dict.fromkeys(file.get("partitionValues") or ())
                    file.pop("stats", None)
        return actions

    for file in _commits(table):
        _rewrite(table.engine.storage, file, without_values)


def _commits(table: Snapshot) -> Iterator[FileInfo]:
    files = table.engine.storage.list(f"{table.place.location}/_delta_log")
    return (file for file in files if COMMIT.fullmatch(file.name) and int(file.name[:20]) <= table.version)


def _rewrite(storage: Storage, file: FileInfo, edit: Callable[[_Actions], _Actions], only_with: bytes = b"") -> None:
    if only_with not in (content := storage.read(file.path) or b""):
        return
    before, after = ([json.loads(line) for line in content.splitlines() if line.strip()] for _ in range(2))
    if (after := edit(after)) == before:
        return
    if not any("commitInfo" in action for action in after):
        after.insert(0, {"commitInfo": {}})
    info = next(action for action in after if "commitInfo" in action)
    info["commitInfo"] = {"timestamp": int(file.modified * 1000)} | (info["commitInfo"] or {})
    if is_url(file.path):  # Spark tells a rewritten commit by its time, which a bucket gives in whole seconds
        time.sleep(min(max(file.modified + 1.1 - time.time(), 0), 2))
    folder = file.path.removesuffix(file.name)
    storage.remove(f"{folder}.{file.name}.crc")  # Hadoop's checksum of the old bytes
    storage.write(file.path, "".join(f"{json.dumps(action, separators=(',', ':'))}\n" for action in after).encode())
