"""Takes a stream of a Delta table past its source's erasures and purges. `streams.py` asks before each pull.

Spark's stream stops at a commit that deletes rows, so it is told to skip those when all of them are erasures. Each time
it starts, it also reads the log entries of its last batch again. If those are purged, or hold an erasure, it goes on
with a new checkpoint, from the first version that it has not read.
"""

import json
from dataclasses import dataclass

from dkops_assets.engine.session import Engine
from dkops_assets.errors import StateError
from dkops_assets.graph.flows.kinds import Ingest
from dkops_assets.graph.model import Place
from dkops_assets.tables.inbox import CHECKPOINT, Inbox
from dkops_assets.tables.log.history import Commit
from dkops_assets.tables.snapshot import Snapshot, open_table

_LATER_CHECKPOINT = f"{CHECKPOINT}-from-"  # and the version at which it starts
_SKIP = "skipChangeCommits"


@dataclass(frozen=True)
class _Offset:
    table_id: str
    version: int
    is_between_versions: bool  # all before that version is read, and nothing of it


@dataclass(frozen=True)
class _Progress:
    """How far one of Spark's checkpoints has come."""

    checkpoint: str
    table_id: str
    last_batch_from: int  # the first version that Spark reads when it starts again
    next_version: (
        int | None
    )  # the first that it has not read; None in the middle of a batch or of a version


@dataclass(frozen=True)
class StreamStart:
    checkpoint: str
    options: dict[str, str]  # of Spark's reader
    skips_from: int | None = (
        None  # the version from which erasures are skipped, if the contract does not ask for it
    )


def plan_start(engine: Engine, ingest: Ingest, inbox: Inbox) -> StreamStart | None:
    """Choose the checkpoint and the options of the next pull. Return None if there is nothing to read.

    Raises StateError if going on would miss rows.
    """
    options = dict(ingest.contract.source.options)
    source = open_table(engine, Place(ingest.path))
    progress = _read_progress(engine, inbox)
    if not source or not progress:
        return StreamStart(CHECKPOINT, options)
    checkpoint, first = progress.checkpoint, progress.last_batch_from
    if source.id != progress.table_id:
        return StreamStart(checkpoint, options)  # Spark says that this is another table
    if progress.next_version is not None and _is_disturbed(source, first):
        if progress.next_version > source.version:
            return None
        first = _first_to_read(source, ingest, progress.next_version)
        checkpoint = f"{_LATER_CHECKPOINT}{first}"
    if checkpoint != CHECKPOINT:
        options = _without(options, "startingVersion", "startingTimestamp")
        options["startingVersion"] = checkpoint.removeprefix(_LATER_CHECKPOINT)
    commits = source.commits_after(first - 1)
    has_erasure = any(commit.is_erasure for commit in commits)
    if not has_erasure or _is_set(ingest, _SKIP) or _is_set(ingest, "readChangeFeed"):
        return StreamStart(checkpoint, options)
    if _is_set(ingest, "ignoreChanges") and _other_deletions(source, commits):
        return StreamStart(
            checkpoint, options
        )  # it asks for rewritten rows again, and would lose them to a skip
    start = StreamStart(checkpoint, _without(options, _SKIP) | {_SKIP: "true"}, skips_from=first)
    require_only_erasures(engine, ingest, start)
    return start


def require_only_erasures(engine: Engine, ingest: Ingest, start: StreamStart) -> None:
    """Raise StateError if the stream skips a commit that is no erasure. One may also come during the pull."""
    if start.skips_from is None:
        return
    source = open_table(engine, Place(ingest.path))
    others = _other_deletions(source, source.commits_after(start.skips_from - 1)) if source else []
    if others:
        raise StateError(
            f"Version {min(others)} of {ingest.path} changed or deleted rows, and a stream can only follow appends.\n"
            f'Set "{_SKIP}": "true" in source.options to go on without such commits, or delete the table to load '
            "its source again."
        )


def _is_disturbed(source: Snapshot, first: int) -> bool:
    """Whether an erasure or a purge came at this version or later."""
    record = source.purge_record
    if record and first < record.version:
        return True
    return any(commit.is_erasure for commit in source.commits_after(first - 1))


def _first_to_read(source: Snapshot, ingest: Ingest, next_version: int) -> int:
    """Step over the purged commits, provided that none of them had anything for this stream."""
    record = source.purge_record
    if not record or next_version >= record.version:
        return next_version
    purged = [
        commit
        for commit in source.commits_after(next_version - 1)
        if commit.version <= record.version
    ]
    needed = [commit for commit in purged if commit.changes_rows]
    if not _is_set(ingest, "readChangeFeed"):
        needed = [commit for commit in needed if not commit.is_erasure]
    if needed or len(purged) <= record.version - next_version:
        raise StateError(
            f"{ingest.path} was purged before this stream had read its version {next_version}, so rows may be missing."
            "\nDelete the table to load its source again."
        )
    return record.version


def _other_deletions(source: Snapshot, commits: list[Commit]) -> list[int]:
    """Return the versions of the commits that took rows out, and are no erasures."""
    writes = [commit for commit in commits if commit.changes_rows and not commit.is_erasure]
    if source.native:
        return [commit.version for commit in writes if _removes_rows(source, commit.version)]
    return [commit.version for commit in writes if not _is_append(commit)]


def _removes_rows(source: Snapshot, version: int) -> bool:
    entry = (
        source.engine.storage.read(f"{source.place.location}/_delta_log/{version:020}.json") or b""
    )
    actions = (json.loads(line) for line in entry.splitlines() if line.strip())
    return any((action.get("remove") or {}).get("dataChange") for action in actions)


def _is_append(commit: Commit) -> bool:
    """For Spark's history, which does not show a commit's actions."""
    return "Append" in (commit.parameters.get("mode"), commit.parameters.get("outputMode"))


def _read_progress(engine: Engine, inbox: Inbox) -> _Progress | None:
    """Read the newest checkpoint that has begun a batch. Return None if there is none."""
    later = [
        name for name in engine.storage.folders(inbox.folder) if name.startswith(_LATER_CHECKPOINT)
    ]
    later.sort(key=lambda name: int(name.removeprefix(_LATER_CHECKPOINT)), reverse=True)
    for checkpoint in (*later, CHECKPOINT):
        folder = f"{inbox.folder}/{checkpoint}"
        batches = [
            int(file.name)
            for file in engine.storage.list(f"{folder}/offsets")
            if file.name.isdigit()
        ]
        if not batches:
            continue
        batch = max(batches)
        end = _read_offset(engine, folder, batch)
        if batch > 0:
            last_batch_from = _read_offset(engine, folder, batch - 1).version
        elif checkpoint != CHECKPOINT:
            last_batch_from = int(checkpoint.removeprefix(_LATER_CHECKPOINT))
        else:
            last_batch_from = end.version - 1  # the snapshot with which the stream began
        is_whole = end.is_between_versions and engine.storage.stat(f"{folder}/commits/{batch}")
        return _Progress(
            checkpoint, end.table_id, last_batch_from, end.version if is_whole else None
        )
    return None


def _read_offset(engine: Engine, checkpoint_folder: str, batch: int) -> _Offset:
    """Read where a batch ends. Spark's file has a line for its format, one of settings, and one for each source."""
    path = f"{checkpoint_folder}/offsets/{batch}"
    try:
        offset = json.loads((engine.storage.read(path) or b"").splitlines()[2])
        is_between_versions = offset["index"] < 0 and not offset["isStartingVersion"]
        return _Offset(offset["reservoirId"], offset["reservoirVersion"], is_between_versions)
    except (IndexError, KeyError, ValueError) as error:
        raise StateError(
            f"{path} does not say how far a Delta stream has come.\n"
            "Restore the checkpoint folder, or delete the table to load its source again."
        ) from error


def _is_set(ingest: Ingest, option: str) -> bool:
    return str(ingest.contract.source.option(option)).lower() == "true"


def _without(options: dict[str, str], *names: str) -> dict[str, str]:
    """Spark's options have no case."""
    unwanted = {name.lower() for name in names}
    return {name: value for name, value in options.items() if name.lower() not in unwanted}
