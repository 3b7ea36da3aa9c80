"""Keeps what a table must remember of the log entries that a purge deleted.

A table's state names its last write by version and time, and recovery asks what was committed since
the state was saved. So `purge.py` stores a summary of the last commits in a table property, and
`Snapshot` reads that where the log has no entry. A summary holds no value of any row.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from pydantic import TypeAdapter, ValidationError

from dkops_assets.errors import EngineError, StateError
from dkops_assets.tables.log.history import Commit
from dkops_assets.tables.write import ERASURE_NOTE, GONE, RESHAPE_NOTE

PURGE_PROPERTY = "dkops.purge"
MOST_COMMITS = 200  # A record summarizes no more commits than this.
# The notes (`userMetadata`) of our own commits: a writer's name or id and a number, as in `dkops:7`
# or `dkops:0:erasure`, or else `dkops:reshape`.
_OUR_NOTE = re.compile(rf"(dkops|[0-9a-f-]{{32,36}}):\d+({ERASURE_NOTE})?|{RESHAPE_NOTE}")


@dataclass(frozen=True)
class PurgeRecord:
    """The summary that a purge leaves, stored as JSON by these field names.

    Attributes:
        table_id: The id of the purged table. A clone inherits the property, but has another log.
        version: The oldest version that can still be read.
        commits: The commits before that, newest first, back to the last write that was no erasure.
    """

    table_id: str
    version: int
    commits: tuple[Commit, ...]

    @staticmethod
    def from_history(table_id: str, version: int, history: Sequence[Commit]) -> "PurgeRecord":
        """Return the record that a purge stores in its next commit.

        Args:
            version: The table's present version.
            history: The table's last commits, newest first.
        """
        summaries = []
        for commit in history:
            summaries.append(_strip_row_values(commit))
            if commit.is_write and not commit.is_erasure:
                break
        return PurgeRecord(table_id, version + 1, tuple(summaries))

    def as_text(self) -> str:
        """Return the record as the JSON that the table's property holds."""
        return _ADAPTER.dump_json(self).decode()

    def commit(self, version: int) -> Commit | None:
        """Return the summary of the commit of this version, or None if the record lacks it."""
        return next((commit for commit in self.commits if commit.version == version), None)

    def find_readable_version(self, version: int, later_commits: Sequence[Commit]) -> int:
        """Return the oldest version that is left, provided it has the same rows as a purged one.

        Args:
            version: The purged version.
            later_commits: All known commits after it.

        Raises:
            EngineError: Rows changed between the two versions, or may have.
        """
        between = [commit for commit in later_commits if commit.version <= self.version]
        is_complete = len(between) == self.version - version
        if not is_complete or any(commit.changes_rows for commit in between):
            raise EngineError(
                f"Version {version} was purged. The oldest that is left is {self.version}."
            )
        return self.version


_ADAPTER = TypeAdapter(PurgeRecord)


def read_purge_record(table_id: str, properties: Mapping[str, str]) -> PurgeRecord | None:
    """Return the record of a table's last purge, or None if the table has had none.

    The result is also None for a clone, which has only inherited the record of another table.

    Raises:
        StateError: The property that holds the record is damaged.
    """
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


def _strip_row_values(commit: Commit) -> Commit:
    """Return a commit with only the parts that recovery after a crash reads.

    The rest is dropped, because conditions and other writers' notes may quote erased values.
    """
    parameters = {}
    # A merge has no note. Recovery knows ours by the helper column GONE in its conditions.
    if GONE in str(commit.parameters.get("matchedPredicates")):
        parameters["matchedPredicates"] = GONE
    if commit.operation == "RESTORE":
        parameters["version"] = str(commit.parameters.get("version"))
    is_our_note = _OUR_NOTE.fullmatch(commit.note or "")
    note = commit.note if is_our_note else None
    return replace(commit, parameters=parameters, metrics={}, note=note)
