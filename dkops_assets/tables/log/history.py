"""A table's commits, read from the files of its log or from Spark's history of it."""

import json
import re
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from dkops_assets.storage.files import Storage
from dkops_assets.tables.write import COMPACTION_NOTE, ERASURE_NOTE

SALVAGE = "FSCK"  # the operation of the commit with which a damaged table starts its log again
_WRITES = ("WRITE", "MERGE", "STREAMING UPDATE", "DELETE", "UPDATE", "RESTORE")
# Spark's history does not show a commit's actions, so there the operation's name has to tell.
_KEEPS_ROWS = (
    *(
        "OPTIMIZE",
        "VACUUM",
        "SET ",
        "UNSET ",
        "ADD ",
        "DROP ",
        "CHANGE COLUMN",
        "RENAME COLUMN",
        "CLUSTER BY",
    ),
    *("UPGRADE PROTOCOL", "REORG", "COMPUTE STATS", "ROW TRACKING", "UPDATE SCHEMA"),
)
# Inside a JSON string a quote is escaped, so neither of these can match a user's text.
_DATA_CHANGE = re.compile(rb'[{,]\s*"dataChange"\s*:\s*true')
_COMMIT_INFO = re.compile(rb'^\s*\{\s*"commitInfo"\s*:.*', re.MULTILINE)


@dataclass(frozen=True)
class Commit:
    version: int
    operation: str
    at: datetime
    parameters: dict[str, str]
    metrics: dict[str, Any]
    note: str | None  # userMetadata
    changes_rows: bool

    @property
    def is_erasure(self) -> bool:
        return (self.note or "").endswith(ERASURE_NOTE)

    @property
    def is_write(self) -> bool:
        """Also true of a write that happened to have no rows."""
        return self.changes_rows or self.operation in _WRITES


def read_commit(storage: Storage, location: str, version: int) -> Commit | None:
    """None if the log no longer has it. `commitInfo` is optional, and some writers leave it out."""
    path = f"{location}/_delta_log/{version:020}.json"
    if (actions := storage.read(path)) is None:
        return None
    if not actions.rstrip().endswith(b"}"):
        return (
            None  # it is garbled, and Delta does not need it, as a later checkpoint has its effect
        )
    info = json.loads(line[0])["commitInfo"] or {} if (line := _COMMIT_INFO.search(actions)) else {}
    if not info.get("timestamp") and (file := storage.stat(path)):
        info["timestamp"] = file.modified * 1000
    is_erasure = (info.get("userMetadata") or "").endswith(
        ERASURE_NOTE
    )  # its actions hide that from streams
    is_salvage = info.get("operation") == SALVAGE  # only its checkpoint shows which files went
    return _commit(version, info, is_erasure or is_salvage or bool(_DATA_CHANGE.search(actions)))


def history_commit(entry: dict[str, Any]) -> Commit:
    """From a row of DESCRIBE HISTORY."""
    info = entry | {"timestamp": entry["timestamp"].timestamp() * 1000}
    return _commit(entry["version"], info, not _operation(entry).startswith(_KEEPS_ROWS))


def _operation(info: dict[str, Any]) -> str:
    """`deltalake` calls every commit of our files a WRITE, so a compaction is known by its note."""
    if info.get("userMetadata") == COMPACTION_NOTE:
        return "OPTIMIZE"
    return info.get("operation") or ""


def _commit(version: int, info: dict[str, Any], changes_rows: bool) -> Commit:
    return Commit(
        version,
        _operation(info),
        datetime.fromtimestamp((info.get("timestamp") or 0) / 1000, UTC),
        info.get("operationParameters") or {},
        info.get("operationMetrics") or {},
        info.get("userMetadata"),
        changes_rows,
    )
