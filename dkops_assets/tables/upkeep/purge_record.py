"""What a table remembers of the log entries that a purge deleted.

Cursors name a table's last write by its version and time, and recovery asks what was committed since a state was
saved. So `purge.py` keeps a summary of the last commits in a table property, and `Snapshot` reads it where the log
has no entry. A summary holds no value of a row.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from pydantic import TypeAdapter, ValidationError

from dkops_assets.errors import EngineError, StateError
from dkops_assets.tables.log.history import Commit
from dkops_assets.tables.write import ERASURE_NOTE, GONE, RESHAPE_NOTE

PURGE_PROPERTY = "dkops.purge"
MOST_COMMITS = 200
_OUR_NOTE = re.compile(rf"(dkops|[0-9a-f-]{{32,36}}):\d+({ERASURE_NOTE})?|{RESHAPE_NOTE}")


@dataclass(frozen=True)
class PurgeRecord:
    table_id: str  # a clone has the property too, and another log
    version: int  # the oldest that can still be read
    commits: tuple[Commit, ...]  # newest first, back to the last write that was no erasure

    @staticmethod
    def from_history(table_id: str, version: int, history: Sequence[Commit]) -> "PurgeRecord":
        """Return the record for the commit after `version`. `history` is newest first."""
        summaries = []
        for commit in history:
            summaries.append(_without_values(commit))
            if commit.is_write and not commit.is_erasure:
                break
        return PurgeRecord(table_id, version + 1, tuple(summaries))

    def as_text(self) -> str:
        return _ADAPTER.dump_json(self).decode()

    def commit(self, version: int) -> Commit | None:
        return next((commit for commit in self.commits if commit.version == version), None)

    def readable_version(self, version: int, later_commits: Sequence[Commit]) -> int:
        """Return the oldest version that is left, if it has the rows of a purged one. Else raise EngineError."""
        between = [commit for commit in later_commits if commit.version <= self.version]
        is_complete = len(between) == self.version - version
        if not is_complete or any(commit.changes_rows for commit in between):
            raise EngineError(
                f"Version {version} was purged. The oldest that is left is {self.version}."
            )
        return self.version


_ADAPTER = TypeAdapter(PurgeRecord)


def read_purge_record(table_id: str, properties: Mapping[str, str]) -> PurgeRecord | None:
    """Return the record of a table's last purge, or None if it has had none."""
    if PURGE_PROPERTY not in properties:
        return None
    try:
        record = _ADAPTER.validate_json(properties[PURGE_PROPERTY])
    except ValidationError as error:
        raise StateError(
            f"The property {PURGE_PROPERTY} of the table with the id {table_id} is damaged.\n"
            f"Remove it with `ALTER TABLE ... UNSET TBLPROPERTIES ('{PURGE_PROPERTY}')`."
        ) from error
    return record if record.table_id == table_id else None


def _without_values(commit: Commit) -> Commit:
    """Keep what recovery reads of a commit. Predicates and other writers' notes may quote rows."""
    parameters = {}
    if GONE in str(commit.parameters.get("matchedPredicates")):
        parameters["matchedPredicates"] = GONE
    if commit.operation == "RESTORE":
        parameters["version"] = str(commit.parameters.get("version"))
    note = commit.note if _OUR_NOTE.fullmatch(commit.note or "") else None
    return replace(commit, parameters=parameters, metrics={}, note=note)
