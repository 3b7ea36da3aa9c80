"""The files in a table's `_delta_log`, and how to tell that one of them is damaged.

Delta reads an empty log entry, or one that is cut at the end of a line, as a commit that did less. Nothing in the
format tells it otherwise. So on a disk, `tables/log/durability.py` records the size of each entry beside the log.
"""

import json
import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from dkops_assets.contracts.settings import is_url
from dkops_assets.storage.files import FileInfo, Storage

LAST_CHECKPOINT = "_last_checkpoint"
SIZES = "_dkops_sizes"  # JSON: the size in bytes of each entry that was synced, by version
LOSS = "_dkops_loss"  # is there from the start of a repair until the table has its rows again

Action = dict[str, Any]
Faults = dict[str, str]  # by a file's path, what is wrong with it

_ENTRY = re.compile(r"(\d{20})\.json")
_CHECKPOINT = re.compile(r"(\d{20})\.checkpoint\..*(parquet|json)")
_CHECKSUM = re.compile(r"\d{20}\.crc")
# An entry in which one of these metrics is above 0 must also add or remove a file.
_COUNTS_OF_WORK = (
    "numOutputRows",
    "numRemovedFiles",
    "numDeletedRows",
    "numTargetRowsDeleted",
    "num_added_files",
)


@dataclass(frozen=True)
class LogFolder:
    """One listing of a table's log."""

    storage: Storage
    path: str
    files: dict[str, FileInfo]  # by name
    sizes: dict[int, int]

    @classmethod
    def of(cls, storage: Storage, location: str) -> "LogFolder":
        path = f"{location}/_delta_log"
        # Read first, so that a commit which lands meanwhile cannot be recorded and yet be missing from the listing.
        sizes = {} if is_url(path) else _recorded_sizes(storage.read(f"{path}/{SIZES}"))
        return cls(storage, path, {file.name: file for file in storage.list(path)}, sizes)

    @property
    def entries(self) -> dict[int, FileInfo]:
        return {int(name[:20]): file for name, file in self.files.items() if _ENTRY.fullmatch(name)}

    @property
    def checkpoints(self) -> dict[int, list[FileInfo]]:
        """The parts of each checkpoint, by its version."""
        parts = defaultdict(list)
        for name, file in self.files.items():
            if _CHECKPOINT.fullmatch(name):
                parts[int(name[:20])].append(file)
        return dict(parts)

    @property
    def newest_version(self) -> int:
        """The highest version of which there is any trace, or -1."""
        return max([*self.entries, *self.checkpoints, *self.sizes], default=-1)

    @property
    def holds_table(self) -> bool:
        return self.newest_version >= 0 or LAST_CHECKPOINT in self.files

    def entry_path(self, version: int) -> str:
        return f"{self.path}/{version:020}.json"

    def silent_faults(self) -> Faults:
        """Find the damage that Delta would read without an error. This is cheap enough for every open."""
        faults = {}
        entries = self.entries
        checkpointed = max(self.checkpoints, default=-1)
        for version, file in entries.items():
            is_unrecorded = (
                version > checkpointed and version not in self.sizes and not is_url(self.path)
            )
            if not file.size:
                faults[file.path] = "is empty"
            elif file.size < self.sizes.get(version, 0) or (
                is_unrecorded and self._is_unreadable(file)
            ):
                faults[file.path] = "is cut short"
        newest_listed = max([checkpointed, *entries])
        return faults | {
            self.entry_path(version): "is missing"
            for version in self.sizes
            if version > newest_listed
        }

    def all_faults(self) -> Faults:
        """Read the whole log, to find out why Delta cannot."""
        faults = {
            file.path: "is cut short or garbled"
            for file in self.entries.values()
            if self._is_unreadable(file)
        }
        for parts in self.checkpoints.values():
            broken = [
                part.path
                for part in parts
                if part.name.endswith(".parquet") and not self._is_parquet(part)
            ]
            faults |= dict.fromkeys(broken, "is cut short or garbled")
        for name, file in self.files.items():
            if _CHECKSUM.fullmatch(name) and _json_object(self.storage.read(file.path)) is None:
                faults[file.path] = "is cut short or garbled"
        named = (_json_object(self.storage.read(f"{self.path}/{LAST_CHECKPOINT}")) or {}).get(
            "version"
        )
        if isinstance(named, int) and named > max(self.checkpoints, default=-1):
            faults[f"{self.path}/{named:020}.checkpoint.parquet"] = "is missing"
        # Entries below the newest checkpoint may have been cleaned up, whether or not that checkpoint is whole.
        first_needed = max([*self.checkpoints, named if isinstance(named, int) else -1]) + 1
        entries = self.entries
        for version in range(first_needed, self.newest_version + 1):
            if version not in entries:
                faults[self.entry_path(version)] = "is missing"
        return faults | self.silent_faults()

    def _is_unreadable(self, entry: FileInfo) -> bool:
        content = self.storage.read(entry.path)
        if content is None:
            return False  # cleaned up since the listing
        actions = parse_entry(content)
        if actions is None:
            return True
        is_creation = int(entry.name[:20]) == 0
        return is_creation and not all(
            any(kind in action for action in actions) for kind in ("protocol", "metaData")
        )

    def _is_parquet(self, file: FileInfo) -> bool:
        import pyarrow as pa
        import pyarrow.parquet as pq

        content = self.storage.read(file.path)
        try:
            return content is None or pq.ParquetFile(pa.BufferReader(content)).read() is not None
        except (pa.ArrowException, OSError):
            return False


def parse_entry(content: bytes) -> list[Action] | None:
    """Return the actions of a log entry, or None if its own content shows that it is not whole."""
    actions = []
    for line in filter(bytes.strip, content.splitlines()):
        action = _json_object(line)
        if action is None:
            return None
        actions.append(action)
    if len(actions) == 1:
        metrics = (actions[0].get("commitInfo") or {}).get("operationMetrics") or {}
        if any(str(metrics.get(name, 0)) != "0" for name in _COUNTS_OF_WORK):
            return None
    return actions or None


def _recorded_sizes(content: bytes | None) -> dict[int, int]:
    """A record that is itself damaged tells nothing, and the next sync writes it again."""
    return {int(version): size for version, size in (_json_object(content) or {}).items()}


def _json_object(content: bytes | None) -> dict[str, Any] | None:
    try:
        parsed = json.loads(content or b"")
    except ValueError:
        return None
    return parsed if isinstance(parsed, dict) else None
