"""The record of the files that a consumer's exports have written.

No file outside this record is ever replaced or deleted. Each environment has a record of its own,
`published.ENV.json`, because environments that share a lake may publish to different places. Paths
are absolute in memory, and relative to the project in the stored record.
"""

import hashlib
import json
import re
import time
from dataclasses import dataclass, field, replace
from functools import cache
from typing import BinaryIO
from urllib.parse import quote, unquote

from pydantic import TypeAdapter
from xxhash import xxh3_128

from dkops_assets.contracts.models.flow import PATH_COLUMN
from dkops_assets.contracts.settings import resolve_path
from dkops_assets.engine.session import Engine
from dkops_assets.errors import StateError
from dkops_assets.graph.exports import resolve_export_path
from dkops_assets.graph.model import CONSUMERS, Consumer, Key
from dkops_assets.state.environments import to_portable_path
from dkops_assets.state.owners import has_own_inputs
from dkops_assets.state.store import FORMAT
from dkops_assets.storage.files import Storage
from dkops_assets.tables.staging import own_state_folder

# Matches "published.prod.json", and captures the environment's percent-encoded name.
_RECORD_NAME = re.compile(r"published\.([^/]*)\.json")

# The coarsest tick of a file system's clock. A file edited within a tick may keep its time.
_CLOCK_TICK_SECONDS = 2


@dataclass(frozen=True)
class PublishedFile:
    """One exported file.

    Attributes:
        export: The token of the export that gave it, as in `Published.exports`.
        digest: A hash of its content.
        stamp: Its size and time of change. While the file still has both, it is not read again.
    """

    export: str
    digest: str
    stamp: tuple[int, float] | None = None


@dataclass(frozen=True)
class Published:
    """One consumer's record in one environment.

    Attributes:
        exports: A token for each export that is complete, which covers its contract and its data.
        files: The exported files, by path.
        intended: The digests, by path, of the files that a run which has not ended is writing.
        abandoned: Files that are no longer exported, and were left because someone edited them.
        inputs: By table, a token of the rows that the files were made from. None if that is not
            known, as while files are being written.
    """

    format: int = FORMAT
    exports: tuple[str, ...] = ()
    files: dict[str, PublishedFile] = field(default_factory=dict)
    intended: dict[str, str] = field(default_factory=dict)
    abandoned: tuple[str, ...] = ()
    inputs: dict[str, str] | None = None


def digest_of(stream: BinaryIO) -> str:
    """Return the hash by which an exported file's content is known."""
    return str(hashlib.file_digest(stream, xxh3_128).hexdigest())  # type: ignore[call-overload]


def inspect_published_file(
    storage: Storage, path: str, recorded: PublishedFile | None = None
) -> PublishedFile | None:
    """Return the digest and stamp that a file has now, or None if there is no such file.

    The stamp is None for a file that was changed a moment ago.

    Args:
        recorded: What the record says of the file. If its stamp still fits, it is not read.
    """
    info = storage.stat(path)
    if not info:
        return None
    stamp = (info.size, info.modified)
    if recorded and recorded.stamp == stamp:
        return recorded
    # A file this young could be edited again and keep its stamp, so that stamp proves nothing.
    is_settled = time.time() - info.modified > _CLOCK_TICK_SECONDS
    with storage.open(path) as stream:
        digest = digest_of(stream)
    export = recorded.export if recorded else ""
    return PublishedFile(export, digest, stamp if is_settled else None)


def load_published(engine: Engine, consumer: Consumer) -> Published:
    """Return a consumer's record in the engine's environment. It is empty if there is none."""
    return read_published(engine, _record_path(engine, consumer))


def read_published(engine: Engine, path: str) -> Published:
    """Read a consumer's record. Files that an interrupted run did write are added to its `files`.

    Args:
        path: The record's file. If it does not exist, the record is empty.

    Raises:
        StateError: The record is damaged, or is that of a newer release.
    """
    data = engine.storage.read(path)
    if data is None:
        return Published()
    try:
        stored = _record_adapter().validate_json(data)
    except ValueError as error:
        raise StateError(
            f"{path} is damaged.\nRestore it, or delete it and run with --full-refresh."
        ) from error
    if stored.format > FORMAT:
        raise StateError(
            f"{path} was written by a newer dkops-assets (format {stored.format}). Upgrade it."
        )
    root = engine.settings.root
    files = {resolve_path(name, root): file for name, file in stored.files.items()}
    intended = {resolve_path(name, root): digest for name, digest in stored.intended.items()}
    for file_path, digest in intended.items():
        file = inspect_published_file(engine.storage, file_path)
        if file and file.digest == digest:
            files[file_path] = file
    return replace(stored, files=files, intended=intended)


def save_published(engine: Engine, consumer: Consumer, record: Published) -> None:
    """Write a consumer's record for the engine's environment."""
    settings = engine.settings
    files = {to_portable_path(settings, path): file for path, file in record.files.items()}
    intended = {
        to_portable_path(settings, path): digest for path, digest in record.intended.items()
    }
    text = json.dumps(replace(record, files=files, intended=intended), default=vars)
    engine.storage.write(_record_path(engine, consumer), text.encode())


def stored_consumers(engine: Engine) -> list[Key]:
    """Return the node of each consumer in our domains that ever exported, even a removed one.

    A *node* is a key such as `Key("sales", "consumers/site")`, which names the consumer's folder
    among the states. An erasure uses these to find the files of removed consumers too.
    """
    nodes = []
    for domain in engine.project.graph.domains:
        folder = own_state_folder(engine, Key(domain, CONSUMERS.rstrip("/")))
        for name in engine.storage.list_folders(folder):
            nodes.append(Key(domain, f"{CONSUMERS}{name}"))
    return nodes


def find_published_records(engine: Engine, node: Key) -> dict[str, str]:
    """Return the path of each of a consumer's records, by the environment that wrote it.

    Args:
        node: The consumer's `node`, which is the key of its folder among the states.
    """
    paths = {}
    for file in engine.storage.list(own_state_folder(engine, node)):
        match = _RECORD_NAME.fullmatch(file.name)
        if match:
            paths[unquote(match[1])] = file.path
    return paths


def follow_renamed_environment(engine: Engine, consumer: Consumer) -> None:
    """Take over a consumer's record from this environment's earlier name, if it has none yet."""
    path = _find_inherited_record(engine, consumer)
    if path:
        save_published(engine, consumer, read_published(engine, path))
        engine.storage.remove(path)


def load_next_record(engine: Engine, consumer: Consumer) -> Published:
    """Return the record that a consumer's next run would start from. Nothing is written."""
    path = _find_inherited_record(engine, consumer) or _record_path(engine, consumer)
    return read_published(engine, path)


def _find_inherited_record(engine: Engine, consumer: Consumer) -> str | None:
    """Return the path of a consumer's record under this environment's earlier name, or None.

    An environment that is no longer listed counts as that earlier name if this one has no record,
    the consumer's tables are ours, and today's exports could have written every file in its record.
    """
    if engine.storage.stat(_record_path(engine, consumer)):
        return None
    exported_path = _compile_export_paths(consumer)
    for env, path in find_published_records(engine, consumer.node).items():
        if env in engine.settings.project.environments:
            continue
        record = read_published(engine, path)
        has_our_files = all(exported_path.fullmatch(file_path) for file_path in record.files)
        if has_our_files and has_own_inputs(engine, consumer):
            return path
    return None


def is_exported_path(consumer: Consumer, path: str) -> bool:
    """Tell whether today's exports of a consumer could write a file at this path."""
    return bool(_compile_export_paths(consumer).fullmatch(path))


def _compile_export_paths(consumer: Consumer) -> re.Pattern[str]:
    """Return a pattern for every path that a consumer's exports can write, whatever the values.

    For example, `/site/{column.region}.json` gives a pattern that matches `/site/north.json`.
    """
    patterns = []
    for export in consumer.exports:
        # Splitting gives the fixed text and the names of the columns in turn.
        fixed_parts = PATH_COLUMN.split(resolve_export_path(consumer, export))[::2]
        patterns.append("[^/]+".join(map(re.escape, fixed_parts)))
    return re.compile("|".join(patterns))


def _record_path(engine: Engine, consumer: Consumer) -> str:
    env = quote(engine.settings.env, safe="")
    return f"{own_state_folder(engine, consumer.node)}/published.{env}.json"


@cache
def _record_adapter() -> TypeAdapter[Published]:
    """Return the parser of a record. It is slow to build, so that happens once, on first use."""
    return TypeAdapter(Published)
