"""Stages or hashes one group of files in a Spark task on a worker. `executors` sends the tasks.

A task may run twice at once, be killed at any point, or outlive its run. So each attempt writes
files of its own, which count only if Spark takes its report, and it takes them back if the run no
longer wants them. A file is steady if it is still as it was listed once it has been read.
"""

import os
import pickle
import traceback
import uuid
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from importlib import metadata, resources
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote

from xxhash import xxh3_64

from dkops_assets.bronze.staging.file_groups import Group, read_if_steady, stage_group
from dkops_assets.contracts.placeholders import Secrets
from dkops_assets.errors import DkopsError, EngineError
from dkops_assets.formats.content.streams import compute_digest
from dkops_assets.formats.plan import ReadingPlan
from dkops_assets.storage.files import Storage
from dkops_assets.storage.scratch_folder import scratch_folder

# A file in the staging folder, which is there for as long as the run wants the tasks' output.
PERMIT = "_permit"
# Another release of one of these may read a file otherwise, or misread the plan.
_LIBRARIES = ("charset-normalizer", "fastavro", "pyarrow", "pydantic", "python-calamine", "xlrd")
_NO_PERMIT = "they do not see the staging folder"


class TaskError(Exception):
    """A task has failed.

    The text is URL-encoded, so that the driver finds all of it in Spark's own message.
    """


@dataclass(frozen=True)
class Job:
    """What all the tasks of one Spark job are told. Each works on the group that has its number."""

    kind: Literal["probe", "hash", "stage"]
    groups: list[Group] = field(repr=False)
    storage_options: dict[str, str] = field(repr=False)
    folder: str | None = None  # in which to stage
    plan: ReadingPlan | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Report:
    """What one attempt of a task tells the driver."""

    # For each file of its group; None for one that was not steady.
    results: list[Any] = field(default_factory=list)
    parts: list[str] = field(default_factory=list)  # the Parquet files that it wrote
    # Why the workers cannot do this work, although the driver's machine may.
    obstacle: str | None = None


def pack(value: Job | Report) -> bytes:
    """Serialise a job or a report, for its way between the driver and a worker."""
    return zlib.compress(pickle.dumps(value), 1)


def unpack(packed: bytes) -> Any:
    """Return the `Job` or the `Report` that `pack` has serialised."""
    return pickle.loads(zlib.decompress(packed))


@cache
def describe_code() -> dict[str, str]:
    """Return the versions of this package's code and of the libraries that read files.

    The driver and its workers must agree on them.
    """
    versions = {name: ".".join(metadata.version(name).split(".")[:2]) for name in _LIBRARIES}
    digest = xxh3_64()
    for source in _read_sources(resources.files("dkops_assets")):
        digest.update(source.replace(b"\r\n", b"\n"))
    return {"dkops-assets": f"code {digest.hexdigest()[:12]}"} | versions


def _read_sources(folder: Traversable) -> Iterator[bytes]:
    """Yield the content of each Python file in a package, in the order of their names."""
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
        if entry.name.endswith(".py"):
            yield entry.read_bytes()
        elif entry.is_dir() and entry.name.isidentifier() and entry.name != "__pycache__":
            yield from _read_sources(entry)


def run_task(packed_job: bytes, number: int) -> bytes:
    """Do one task of a job, and return its packed `Report`.

    Raises TaskError, for Spark to try again. Spark logs that error and shows it in its UI, so it
    has no cause attached: a store's answer may repeat keys, and a library's message may quote
    records.
    """
    job: Job = unpack(packed_job)
    try:
        return pack(_work_on(job, job.groups[number]))
    except Exception as error:  # noqa: BLE001 - it is raised below, in other words
        message = _redact(job, _describe_failure(error))
    raise TaskError(quote(message, errors="backslashreplace"))


def _work_on(job: Job, group: Group) -> Report:
    """Probe, hash or stage one group of files, as the job's kind says."""
    storage = Storage(job.storage_options)
    if job.kind == "probe":
        return _probe(storage, job, group)
    if job.kind == "hash":
        return Report([read_if_steady(storage, file, compute_digest) for _, file in group])
    return _stage(storage, job, group)


def _probe(storage: Storage, job: Job, group: Group) -> Report:
    """Try out all that a task needs, and report the first obstacle.

    A task has to read Landing, and to write on its own disk and in the staging folder.
    """
    try:
        results = [
            read_if_steady(storage, file, lambda stream: len(stream.read(1))) for _, file in group
        ]
        if job.folder:
            with scratch_folder() as scratch:
                (scratch / "probe").touch()
                if not _is_wanted(storage, job) or _upload_attempt(storage, job, scratch) is None:
                    return Report(obstacle=_NO_PERMIT)
    except ImportError as error:
        return Report(obstacle=f"they lack a library: {error}")
    except (EngineError, OSError) as error:
        cause = _describe_failure(error).splitlines()[0]
        return Report(obstacle=_redact(job, f"for them, {cause}"))
    return Report(results)


def _stage(storage: Storage, job: Job, group: Group) -> Report:
    """Stage a group on the worker's disk, and copy the result to the staging folder."""
    assert job.plan
    if not _is_wanted(storage, job):
        return Report(obstacle=_NO_PERMIT)
    with scratch_folder() as scratch:
        results = stage_group(storage, job.plan, group, scratch)
        parts = _upload_attempt(storage, job, scratch)
    if parts is None:
        return Report(obstacle=_NO_PERMIT)
    return Report(results, parts)


def _upload_attempt(storage: Storage, job: Job, scratch: Path) -> list[str] | None:
    """Copy an attempt's files to the staging folder, and return their paths.

    Return None, and leave no copy, if the run no longer wants the files.

    The PERMIT file is read after the copy, so that nothing is left behind. If it is gone, this
    attempt removes its files. If it is still there, the staging folder has yet to be removed, and
    the files will go with it.
    """
    own_folder = f"{job.folder}/{uuid.uuid4().hex}"
    is_wanted = False
    try:
        storage.upload_tree(scratch, own_folder)
        is_wanted = _is_wanted(storage, job)
    finally:
        if not is_wanted:
            storage.remove_tree(own_folder)
    if not is_wanted:
        return None
    return [f"{own_folder}/{path.name}" for path in sorted(scratch.glob("*.parquet"))]


def _is_wanted(storage: Storage, job: Job) -> bool:
    """Tell whether the run still waits for the job's output, which its permit file shows."""
    return storage.read(f"{job.folder}/{PERMIT}") is not None


def _describe_failure(error: Exception) -> str:
    """Say what went wrong, in words that quote no record."""
    if isinstance(error, DkopsError):
        return str(error)
    if isinstance(error, OSError) and error.errno:
        return f"the worker's disk cannot be used: {os.strerror(error.errno)}."
    place = traceback.extract_tb(error.__traceback__)[-1]
    return (
        f"{type(error).__name__} at {Path(place.filename).name}, line {place.lineno}. "
        "Its message is withheld, because it may quote records."
    )


def _redact(job: Job, text: str) -> str:
    """Return a text without the job's storage credentials."""
    secrets = Secrets()
    secrets.add_options(job.storage_options)
    return secrets.redact(text)
