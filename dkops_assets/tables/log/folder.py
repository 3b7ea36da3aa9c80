"""Lists the files in a table's `_delta_log`, and tells whether any of them is damaged.

An *entry* is the JSON file of one commit, with one *action* on each line. A *checkpoint* holds the
effect of all entries up to its version. A *fault* is what is wrong with a file.

Delta reads an empty entry, or one that is cut at the end of a line, as a commit that did less.
Nothing in the format tells it otherwise. So on a disk, `durability.py` records the size of each
entry in a file beside them.
"""

import json
import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from dkops_assets.contracts.settings import is_url
from dkops_assets.storage.files import FileInfo, Storage

LAST_CHECKPOINT = "_last_checkpoint"
# Spark's checksum of that file. Whoever else replaces the file must remove this one, or Spark would
# find the checksum wrong.
LAST_CHECKPOINT_CHECKSUM = f".{LAST_CHECKPOINT}.crc"
SIZES = "_dkops_sizes"  # JSON: the size in bytes of each entry that was synced, by version.
LOSS = "_dkops_loss"  # Exists from the start of a repair until the table has its rows again.

Action = dict[str, Any]
Faults = dict[str, str]  # By a file's path, what is wrong with it, such as "is missing".

# Each name starts with a version in 20 digits, as in `00000000000000000007.json`.
_ENTRY = re.compile(r"(\d{20})\.json")
_CHECKPOINT = re.compile(r"(\d{20})\.checkpoint\..*(parquet|json)")
_CHECKSUM = re.compile(r"\d{20}\.crc")
_GARBLED = "is cut short or garbled"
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
    """One listing of a table's log.

    Attributes:
        path: The path of the `_delta_log` folder.
        files: The files in it, by name.
        sizes: The recorded size of each synced entry, by version. Empty in object storage.
    """

    storage: Storage
    path: str
    files: dict[str, FileInfo]
    sizes: dict[int, int]

    @classmethod
    def read(cls, storage: Storage, location: str) -> "LogFolder":
        """List the log of the table at a location. The listing is empty if there is no table."""
        path = f"{location}/_delta_log"
        # The sizes are read first, so that a commit which lands meanwhile cannot be recorded and
        # yet be missing from the listing.
        sizes = {}
        if not is_url(path):
            sizes = _parse_sizes(storage.read(f"{path}/{SIZES}"))
        return cls(storage, path, {file.name: file for file in storage.list(path)}, sizes)

    @property
    def entries(self) -> dict[int, FileInfo]:
        """The file of each commit, by its version."""
        return {int(name[:20]): file for name, file in self.files.items() if _ENTRY.fullmatch(name)}

    @property
    def checkpoints(self) -> dict[int, list[FileInfo]]:
        """The files that make up each checkpoint, by its version."""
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
        """Whether there is any trace of a table, however damaged."""
        return self.newest_version >= 0 or LAST_CHECKPOINT in self.files

    def entry_path(self, version: int) -> str:
        return f"{self.path}/{version:020}.json"

    def find_silent_faults(self) -> Faults:
        """Return the damage that Delta would read without an error.

        This runs whenever a table is opened, so it goes by sizes. It reads only those entries on a
        disk that have neither a recorded size nor a later checkpoint.

        That is an entry which is empty or cut short, or the loss of the newest entries. Delta would
        then show other rows than were committed.
        """
        faults = {}
        entries = self.entries
        newest_checkpoint = max(self.checkpoints, default=-1)
        for version, file in entries.items():
            must_be_read = (
                version > newest_checkpoint and version not in self.sizes and not is_url(self.path)
            )
            has_shrunk = file.size < self.sizes.get(version, 0)
            if not file.size:
                faults[file.path] = "is empty"
            elif has_shrunk or (must_be_read and self._is_broken_entry(file)):
                faults[file.path] = "is cut short"
        newest_listed = max([newest_checkpoint, *entries])
        for version in self.sizes:
            if version > newest_listed:
                faults[self.entry_path(version)] = "is missing"
        return faults

    def find_all_faults(self) -> Faults:
        """Read the whole log, and return all its damage. This tells why Delta cannot read it."""
        garbled = dict.fromkeys(self._find_garbled_files(), _GARBLED)
        missing = dict.fromkeys(self._find_missing_files(), "is missing")
        return garbled | missing | self.find_silent_faults()

    def _find_garbled_files(self) -> list[str]:
        """Return the paths of the entries, checkpoints and checksums that cannot be parsed."""
        paths = [file.path for file in self.entries.values() if self._is_broken_entry(file)]
        for parts in self.checkpoints.values():
            for part in parts:
                if part.name.endswith(".parquet") and self._is_broken_parquet(part):
                    paths.append(part.path)
        for name, file in self.files.items():
            if _CHECKSUM.fullmatch(name) and _parse_object(self.storage.read(file.path)) is None:
                paths.append(file.path)
        return paths

    def _find_missing_files(self) -> list[str]:
        """Return the paths of the checkpoint and the entries that the log should have and lacks."""
        paths = []
        newest_checkpoint = max(self.checkpoints, default=-1)
        pointer = _parse_object(self.storage.read(f"{self.path}/{LAST_CHECKPOINT}")) or {}
        named_checkpoint = pointer.get("version")
        if isinstance(named_checkpoint, int) and named_checkpoint > newest_checkpoint:
            paths.append(f"{self.path}/{named_checkpoint:020}.checkpoint.parquet")
            newest_checkpoint = named_checkpoint
        # Entries up to the newest checkpoint may have been cleaned up, whether or not it is whole.
        entries = self.entries
        for version in range(newest_checkpoint + 1, self.newest_version + 1):
            if version not in entries:
                paths.append(self.entry_path(version))
        return paths

    def _is_broken_entry(self, entry: FileInfo) -> bool:
        """Tell whether an entry cannot be parsed, or is the first and does not create the table.

        The entry of version 0 creates the table, so it must have a `protocol` and a `metaData`
        action.
        """
        content = self.storage.read(entry.path)
        if content is None:
            return False  # It was cleaned up since the listing.
        actions = parse_entry(content)
        if actions is None:
            return True
        if int(entry.name[:20]) != 0:
            return False
        has_protocol = any("protocol" in action for action in actions)
        has_metadata = any("metaData" in action for action in actions)
        return not (has_protocol and has_metadata)

    def _is_broken_parquet(self, file: FileInfo) -> bool:
        """Tell whether a file still exists, and cannot be read to its end as Parquet."""
        import pyarrow as pa
        import pyarrow.parquet as pq

        content = self.storage.read(file.path)
        if content is None:
            return False
        try:
            pq.ParquetFile(pa.BufferReader(content)).read()
        except (pa.ArrowException, OSError):
            return True
        return False


def parse_entry(content: bytes) -> list[Action] | None:
    """Return the actions of a log entry, or None if its own content shows that it is not whole."""
    actions = []
    for line in content.splitlines():
        if not line.strip():
            continue
        action = _parse_object(line)
        if action is None:
            return None
        actions.append(action)
    if len(actions) == 1:
        commit_info = actions[0].get("commitInfo") or {}
        metrics = commit_info.get("operationMetrics") or {}
        if any(str(metrics.get(name, 0)) != "0" for name in _COUNTS_OF_WORK):
            return None  # The commit reports work, and the actions that did it are cut off.
    return actions or None


def _parse_sizes(content: bytes | None) -> dict[int, int]:
    """Return the entries' sizes by version, from the content of the file SIZES.

    If that file is missing or damaged, the result is empty, and the next sync writes it again.
    """
    sizes = _parse_object(content) or {}
    return {int(version): size for version, size in sizes.items()}


def _parse_object(content: bytes | None) -> dict[str, Any] | None:
    """Return the JSON object in some bytes, or None if they hold anything else."""
    try:
        parsed = json.loads(content or b"")
    except ValueError:
        return None
    return parsed if isinstance(parsed, dict) else None
