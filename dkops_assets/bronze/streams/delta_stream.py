"""Takes a stream of a Delta table past its source's erasures and purges.

An *erasure* is a commit that deletes the rows of people whose data was erased. A *purge* deletes
a table's old files and log entries for good, and its `purge_record` says up to which version. A
*pull* is one read of all that the stream has gained, and this module is asked before each.

Spark's stream stops at a commit that deletes rows, so it is told to skip those when all of them are
erasures. Each time it starts, it also reads the log entries of its last batch again. If those are
purged, or hold an erasure, it goes on with a new checkpoint, from the first version that it has not
read.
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
    """Where one of a stream's batches ends in the source table."""

    table_id: str
    version: int
    is_between_versions: bool  # all before that version is read, and nothing of it


@dataclass(frozen=True)
class _Progress:
    """How far one of Spark's checkpoints has come."""

    checkpoint: str
    table_id: str
    last_batch_from: int  # the first version that Spark reads when it starts again
    # The first version that it has not read; None if it stopped inside a batch or a version.
    next_version: int | None


@dataclass(frozen=True)
class StreamStart:
    """The checkpoint folder and the options with which Spark takes the next pull."""

    checkpoint: str
    options: dict[str, str]  # of Spark's reader
    # The version from which erasures are skipped, if the contract does not ask for it.
    skips_from: int | None = None


def plan_start(engine: Engine, ingest: Ingest, inbox: Inbox) -> StreamStart | None:
    """Choose the checkpoint and the options of the next pull, or None if there is nothing to read.

    Args:
        engine: Reads the source's log and the checkpoints.
        ingest: The flow that streams from a Delta table.
        inbox: Its folder holds Spark's checkpoints.

    Raises:
        StateError: If going on would miss rows.
    """
    options = dict(ingest.contract.source.options)
    source = open_table(engine, Place(ingest.path))
    progress = _read_progress(engine, inbox)
    if not source or not progress:
        return StreamStart(CHECKPOINT, options)
    checkpoint = progress.checkpoint
    first = progress.last_batch_from
    if source.id != progress.table_id:
        return StreamStart(checkpoint, options)  # Spark says that this is another table
    if progress.next_version is not None and _has_erasure_or_purge_from(source, first):
        if progress.next_version > source.version:
            return None
        first = _find_first_version_to_read(source, ingest, progress.next_version)
        checkpoint = f"{_LATER_CHECKPOINT}{first}"
    if checkpoint != CHECKPOINT:
        options = _drop_options(options, "startingVersion", "startingTimestamp")
        options["startingVersion"] = checkpoint.removeprefix(_LATER_CHECKPOINT)
    commits = source.commits_after(first - 1)
    has_erasure = any(commit.is_erasure for commit in commits)
    if not has_erasure:
        return StreamStart(checkpoint, options)
    if _is_option_true(ingest, _SKIP) or _is_option_true(ingest, "readChangeFeed"):
        return StreamStart(checkpoint, options)
    if _is_option_true(ingest, "ignoreChanges") and _find_other_deletions(source, commits):
        # `ignoreChanges` asks for rewritten rows again, and skipping would lose them.
        return StreamStart(checkpoint, options)
    start = StreamStart(
        checkpoint, _drop_options(options, _SKIP) | {_SKIP: "true"}, skips_from=first
    )
    require_only_erasures(engine, ingest, start)
    return start


def require_only_erasures(engine: Engine, ingest: Ingest, start: StreamStart) -> None:
    """Raise StateError if the stream skips a commit that is no erasure.

    Call this after the pull too, since such a commit may be made while the pull runs.
    """
    if start.skips_from is None:
        return
    source = open_table(engine, Place(ingest.path))
    if not source:
        return
    others = _find_other_deletions(source, source.commits_after(start.skips_from - 1))
    if others:
        raise StateError(
            f"Version {min(others)} of {ingest.path} changed or deleted rows, "
            "and a stream can only follow appends.\n"
            f'Set "{_SKIP}": "true" in source.options to go on without such commits, '
            "or delete the table to load "
            "its source again."
        )


def _has_erasure_or_purge_from(source: Snapshot, first: int) -> bool:
    """Tell whether the source had an erasure or a purge at the version `first` or later."""
    record = source.purge_record
    if record and first < record.version:
        return True
    return any(commit.is_erasure for commit in source.commits_after(first - 1))


def _find_first_version_to_read(source: Snapshot, ingest: Ingest, next_version: int) -> int:
    """Return the version at which a new checkpoint starts, past any purged commits.

    Raises:
        StateError: If a purged commit may have had rows for this stream.
    """
    record = source.purge_record
    if not record or next_version >= record.version:
        return next_version
    purged = [
        commit
        for commit in source.commits_after(next_version - 1)
        if commit.version <= record.version
    ]
    needed = [commit for commit in purged if commit.changes_rows]
    if not _is_option_true(ingest, "readChangeFeed"):
        needed = [commit for commit in needed if not commit.is_erasure]
    # From `next_version` to `record.version` inclusive, there should be one commit for each
    # version.
    are_commits_missing = len(purged) <= record.version - next_version
    if needed or are_commits_missing:
        raise StateError(
            f"{ingest.path} was purged before this stream had read its version {next_version}, "
            "so rows may be missing."
            "\nDelete the table to load its source again."
        )
    return record.version


def _find_other_deletions(source: Snapshot, commits: list[Commit]) -> list[int]:
    """Return the versions of the commits that took rows out, and are no erasures."""
    writes = [commit for commit in commits if commit.changes_rows and not commit.is_erasure]
    # The log files can be read only where the table is opened without Spark.
    if source.native:
        return [commit.version for commit in writes if _removes_rows(source, commit.version)]
    return [commit.version for commit in writes if not _is_append(commit)]


def _removes_rows(source: Snapshot, version: int) -> bool:
    """Tell from a commit's log entry whether it removed data files, other than to compact them."""
    path = f"{source.place.location}/_delta_log/{version:020}.json"
    entry = source.engine.storage.read(path) or b""
    actions = (json.loads(line) for line in entry.splitlines() if line.strip())
    return any((action.get("remove") or {}).get("dataChange") for action in actions)


def _is_append(commit: Commit) -> bool:
    """Tell by its mode whether a commit only added rows, as Spark's history shows no actions."""
    return "Append" in (commit.parameters.get("mode"), commit.parameters.get("outputMode"))


def _read_progress(engine: Engine, inbox: Inbox) -> _Progress | None:
    """Read the newest checkpoint that has begun a batch. Return None if there is none."""
    later = [
        name
        for name in engine.storage.list_folders(inbox.folder)
        if name.startswith(_LATER_CHECKPOINT)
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
        next_version = end.version if is_whole else None
        return _Progress(checkpoint, end.table_id, last_batch_from, next_version)
    return None


def _read_offset(engine: Engine, checkpoint_folder: str, batch: int) -> _Offset:
    """Read where a batch ends.

    Spark's file has a line for its format, one of settings, and one for each source.
    """
    path = f"{checkpoint_folder}/offsets/{batch}"
    try:
        offset = json.loads((engine.storage.read(path) or b"").splitlines()[2])
        # A negative index lies before a version's first file. `isStartingVersion` is true while the
        # stream is still reading the snapshot that it began with. "Reservoir" means the table.
        is_between_versions = offset["index"] < 0 and not offset["isStartingVersion"]
        return _Offset(offset["reservoirId"], offset["reservoirVersion"], is_between_versions)
    except (IndexError, KeyError, ValueError) as error:
        raise StateError(
            f"{path} does not say how far a Delta stream has come.\n"
            "Restore the checkpoint folder, or delete the table to load its source again."
        ) from error


def _is_option_true(ingest: Ingest, option: str) -> bool:
    return str(ingest.contract.source.option(option)).lower() == "true"


def _drop_options(options: dict[str, str], *names: str) -> dict[str, str]:
    """Return the options without the named ones, in any case, as Spark ignores case."""
    unwanted = {name.lower() for name in names}
    return {name: value for name, value in options.items() if name.lower() not in unwanted}
