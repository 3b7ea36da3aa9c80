"""Has a cluster's executors read a large delivery, so that its bytes do not pass the driver.

`files` stages files through it, and `digests` hashes them. This is the driver's side;
`executor_tasks` is the workers'. It uses only DataFrames, so it works over Spark Connect too.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING
from urllib.parse import unquote

from dkops_assets.bronze.staging.executor_tasks import (
    PERMIT,
    Job,
    Report,
    describe_code,
    pack,
    unpack,
)
from dkops_assets.bronze.staging.file_groups import is_steady, split_for_tasks
from dkops_assets.engine.failures import explain_failure, is_engine_failure
from dkops_assets.engine.session import Engine
from dkops_assets.errors import EngineError
from dkops_assets.formats.plan import ReadingPlan
from dkops_assets.formats.staged import POSITION, StagedFile
from dkops_assets.storage.files import FileInfo
from dkops_assets.storage.options import cloud_of, resolve_cloud_options
from dkops_assets.tables.staging import escape_spark_glob

if TYPE_CHECKING:
    import pyarrow as pa

_REPORT_SCHEMA = "number long, obstacle string, report binary"
# Finds a task's own message inside Spark's error. It is URL-encoded, and so has no spaces.
_TASK_ERROR = re.compile(r"executor_tasks\.TaskError: (\S+)")
# Credentials that stay on this machine, where only environment variables can give them. Spark's
# own file systems do not get them either.
_OPTIONS_NOT_SENT = ("token", "service_account_key")
_ADVICE = (
    "Run it again, "
    "or raise spark.stage_on_executors_above in dkops.yaml to read the files on this machine."
)


class UnfitExecutors(Exception):
    """The executors cannot do the work, but this machine may. The text says why."""


def stage_on_executors(
    engine: Engine, plan: ReadingPlan, files: Sequence[FileInfo], folder: str
) -> tuple[list[StagedFile | None], list[str]]:
    """Stage files by Spark tasks, in a folder that does not exist yet.

    Returns:
        A result for each file, or None if it changed while it was read, and the Parquet files that
            hold the records. The folder may hold others too, from attempts that failed or lost.

    Raises:
        UnfitExecutors: If the files have to be staged on this machine.
        EngineError: If a task fails, or the staged rows are not as many as were reported.
    """
    options = _build_worker_options(engine, [files[0].path, folder])
    permit = f"{folder}/{PERMIT}"
    engine.storage.write(permit, b"")
    try:
        reports = _run_after_probe(
            engine, Job("stage", split_for_tasks(files), options, folder, plan)
        )
    finally:
        engine.storage.remove(permit)
    results: list[StagedFile | None] = []
    parts: list[str] = []
    for report in reports:
        results += report.results
        parts += report.parts
    # If a file changed, the parts may also hold rows of it. They are then not used.
    if all(results):
        _check_count(engine, parts, sum(result.records for result in results if result))
    return results, parts


def hash_on_executors(engine: Engine, files: Sequence[FileInfo]) -> list[str | None]:
    """Return each file's digest, or None if the file changed while it was read.

    Raises:
        UnfitExecutors: If the files have to be hashed on this machine.
    """
    job = Job("hash", split_for_tasks(files), _build_worker_options(engine, [files[0].path]))
    digests: list[str | None] = []
    for report in _run_after_probe(engine, job):
        digests += report.results
    return digests


def _build_worker_options(engine: Engine, paths: list[str]) -> dict[str, str]:
    """Return the storage options that give a worker this machine's identity for these paths.

    That includes credentials which this machine has in environment variables.
    """
    written = engine.settings.environment.storage_options
    options = {}
    for path in paths:
        cloud = cloud_of(path)
        if not cloud:
            continue
        for key, value in resolve_cloud_options(written, cloud).items():
            if key not in _OPTIONS_NOT_SENT:
                options[f"{cloud}_{key}"] = value
    return options


def _run_after_probe(engine: Engine, job: Job) -> list[Report]:
    """Try one small task, and then run the job.

    If Spark cannot run the small task, this raises UnfitExecutors, and the caller reads the files
    on this machine. If a task of the job itself fails, the run fails.
    """
    spark = engine.spark
    try:
        _run(engine, replace(job, kind="probe", groups=[job.groups[0][:1]], plan=None))
    except Exception as error:
        if not is_engine_failure(error):
            raise
        # If a task without Python fails too, that is the run's failure.
        spark.range(0, 1, 1, 1).collect()
        raise UnfitExecutors(
            f"they cannot run Python: {engine.settings.redact(explain_failure(error))}"
        ) from error
    return _run(engine, job)


def _run(engine: Engine, job: Job) -> list[Report]:
    """Run a Spark task for each group of a job, and return the reports in the groups' order.

    Spark keeps the report of one attempt for each task.

    Raises:
        UnfitExecutors: If a worker reports an obstacle, or does not see a file.
        EngineError: If a task fails, or a report is missing.
    """
    count = len(job.groups)
    numbers = engine.spark.range(0, count, 1, count)
    try:
        rows = numbers.mapInArrow(_make_task(pack(job), describe_code()), _REPORT_SCHEMA).collect()
    except Exception as error:
        failure = _TASK_ERROR.search(str(error))
        if not failure:
            raise
        raise EngineError(
            f"An executor failed to read the files: {unquote(failure[1])}\n{_ADVICE}"
        ) from error
    rows.sort(key=lambda row: row.number)
    if [row.number for row in rows] != list(range(count)):
        raise EngineError(
            f"{count} tasks gave {len(rows)} reports, so nothing was written.\n{_ADVICE}"
        )

    reports = []
    for row, group in zip(rows, job.groups, strict=True):
        if row.obstacle:  # the worker could not run our code at all
            raise UnfitExecutors(row.obstacle)
        report = unpack(row.report)
        if report.obstacle:
            raise UnfitExecutors(report.obstacle)
        for (_, file), result in zip(group, report.results, strict=True):
            # A worker that lacks a mount would otherwise report, run after run, that its files have
            # vanished.
            if result is None and is_steady(engine.storage, file):
                raise UnfitExecutors("they do not see the files that this machine sees")
        reports.append(report)
    return reports


def _make_task(
    packed_job: bytes, our_code: dict[str, str]
) -> Callable[[Iterable[pa.RecordBatch]], Iterator[pa.RecordBatch]]:
    """Return the function that Spark sends to the workers.

    The function is sent as code, so that it starts even on a worker that lacks this package. It
    must therefore use no name of this module. Every task compares its worker's versions with
    `our_code`, as workers need not be alike. The job's credentials travel inside the function,
    because Spark shows a job's rows and settings in its plans and logs, but never a function.
    """

    def do_group(number: int) -> tuple[str | None, bytes | None]:
        """Return an obstacle if this worker's code differs, or else the task's packed report."""
        try:
            from dkops_assets.bronze.staging import executor_tasks

            their_code = executor_tasks.describe_code()
        except ImportError as error:
            return f"they lack this version of dkops-assets, or a library of it: {error}", None
        for name, version in our_code.items():
            if their_code.get(name) != version:
                return (
                    f"they have another {name}: {their_code.get(name)}, and here it is {version}",
                    None,
                )
        return None, executor_tasks.run_task(packed_job, number)

    def stage_files(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Do the task of each group whose number is in `batches`, and yield a row for each."""
        import pyarrow as pa

        schema = pa.schema({"number": pa.int64(), "obstacle": pa.string(), "report": pa.binary()})
        for batch in batches:
            for number in batch["id"].to_pylist():
                obstacle, report = do_group(number)
                yield pa.record_batch([[number], [obstacle], [report]], schema=schema)

    return stage_files


def _check_count(engine: Engine, parts: list[str], reported: int) -> None:
    """Raise EngineError unless the Parquet files have as many rows as the tasks have reported."""
    staged_count = 0
    if parts:
        reader = engine.spark.read.schema(f"{POSITION} long")
        strict = reader.options(ignoreMissingFiles="false", ignoreCorruptFiles="false")
        staged_count = strict.parquet(*map(escape_spark_glob, parts)).count()
    if staged_count != reported:
        raise EngineError(
            f"The executors read {reported:,} records but staged {staged_count:,}, "
            f"so nothing was written.\n{_ADVICE}"
        )
