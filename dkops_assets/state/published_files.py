"""The files that a consumer's exports have written. No other file is ever replaced or deleted."""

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
from dkops_assets.graph.exports import path_of
from dkops_assets.graph.model import CONSUMERS, Consumer, Key
from dkops_assets.state.environments import portable
from dkops_assets.state.owners import has_own_inputs
from dkops_assets.state.store import FORMAT
from dkops_assets.storage.files import Storage
from dkops_assets.tables.staging import private_folder

_RECORD = re.compile(r"published\.([^/]*)\.json")
_COARSEST_CLOCK = 2  # seconds; a file that is edited within one tick of its write keeps its time


@dataclass(frozen=True)
class PublishedFile:
    export: str  # the token of the export that gave it
    digest: str
    stamp: tuple[int, float] | None = None  # size and time; while the file has them, it is not read


@dataclass(frozen=True)
class Published:
    format: int = FORMAT
    exports: tuple[
        str, ...
    ] = ()  # a token for each that is complete: its contract and its input's version
    files: dict[str, PublishedFile] = field(default_factory=dict)
    intended: dict[str, str] = field(
        default_factory=dict
    )  # digests of the files of a run that has not ended
    abandoned: tuple[
        str, ...
    ] = ()  # files that are no longer exported, and were left as someone had edited them
    # By table, the token of the rows that the files were made from. None if not known, as while files are written.
    inputs: dict[str, str] | None = None


def digest_of(stream: BinaryIO) -> str:
    return str(hashlib.file_digest(stream, xxh3_128).hexdigest())  # type: ignore[call-overload]


def as_it_is(
    storage: Storage, path: str, recorded: PublishedFile | None = None
) -> PublishedFile | None:
    """None if there is no file."""
    if not (found := storage.stat(path)):
        return None
    if recorded and recorded.stamp == (found.size, found.modified):
        return recorded
    is_settled = time.time() - found.modified > _COARSEST_CLOCK
    with storage.open(path) as stream:
        stamp = (found.size, found.modified) if is_settled else None
        return PublishedFile(recorded.export if recorded else "", digest_of(stream), stamp)


def load_published(engine: Engine, consumer: Consumer) -> Published:
    return read_published(engine, _path(engine, consumer))


def stored_consumers(engine: Engine) -> list[Key]:
    """Return the node of each consumer of our domains that has ever exported, also of one that was removed since."""
    return [
        Key(domain, f"{CONSUMERS}{name}")
        for domain in engine.project.graph.domains
        for name in engine.storage.folders(
            private_folder(engine, Key(domain, CONSUMERS.rstrip("/")))
        )
    ]


def published_paths(engine: Engine, node: Key) -> dict[str, str]:
    """Return the path of each record of a consumer, by the environment that wrote it."""
    files = engine.storage.list(private_folder(engine, node))
    return {
        unquote(found[1]): file.path for file in files if (found := _RECORD.fullmatch(file.name))
    }


def follow_renamed_environment(engine: Engine, consumer: Consumer) -> None:
    """Take over the consumer's record from an environment that is no longer listed, if that was this one.

    It was if the consumer's tables are ours, and today's exports could have written every file of the record.
    """
    if engine.storage.stat(_path(engine, consumer)):
        return
    templates = [PATH_COLUMN.split(path_of(consumer, export))[::2] for export in consumer.exports]
    exported = re.compile(
        "|".join("[^/]+".join(map(re.escape, fixed_parts)) for fixed_parts in templates)
    )
    for env, path in published_paths(engine, consumer.node).items():
        if env in engine.settings.project.environments:
            continue
        record = read_published(engine, path)
        if all(map(exported.fullmatch, record.files)) and has_own_inputs(engine, consumer):
            save_published(engine, consumer, record)
            engine.storage.remove(path)
            return


def read_published(engine: Engine, path: str) -> Published:
    """Read one record. Of an interrupted run's files, those that came to be written count as ours."""
    root = engine.settings.root
    if (data := engine.storage.read(path)) is None:
        return Published()
    try:
        stored = _model().validate_json(data)
    except ValueError as error:
        raise StateError(
            f"{path} is damaged.\nRestore it, or delete it and run with --full-refresh."
        ) from error
    if stored.format > FORMAT:
        raise StateError(
            f"{path} was written by a newer dkops-assets (format {stored.format}). Upgrade it."
        )
    files = {resolve_path(name, root): file for name, file in stored.files.items()}
    intended = {resolve_path(name, root): digest for name, digest in stored.intended.items()}
    for name, digest in intended.items():
        if (found := as_it_is(engine.storage, name)) and found.digest == digest:
            files[name] = found
    return replace(stored, files=files, intended=intended)


def save_published(engine: Engine, consumer: Consumer, state: Published) -> None:
    files = {portable(engine.settings, name): file for name, file in state.files.items()}
    intended = {portable(engine.settings, name): digest for name, digest in state.intended.items()}
    text = json.dumps(replace(state, files=files, intended=intended), default=vars)
    engine.storage.write(_path(engine, consumer), text.encode())


def _path(engine: Engine, consumer: Consumer) -> str:
    """Environments that share a lake may each publish to a place of their own."""
    return f"{private_folder(engine, consumer.node)}/published.{quote(engine.settings.env, safe='')}.json"


@cache
def _model() -> TypeAdapter[Published]:
    return TypeAdapter(Published)
