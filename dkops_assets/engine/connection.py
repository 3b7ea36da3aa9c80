"""Chooses where a project's Spark is: in this process already, on Databricks, on a server, or in a local JVM."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql import SparkSession

from dkops_assets.engine import remote
from dkops_assets.engine.conf import (
    for_short_run,
    master_of,
    meaning_conf,
    project_conf,
    small_query_conf,
    storage_conf,
)
from dkops_assets.engine.failures import gateway_errors
from dkops_assets.engine.forecast import Forecast
from dkops_assets.engine.jvm.jars import project_jars
from dkops_assets.engine.jvm.java import Java, find_java
from dkops_assets.engine.jvm.process import jvm_session, session_in
from dkops_assets.engine.warm.client import borrowed_jvm
from dkops_assets.errors import EngineError
from dkops_assets.graph.project import Project


def open_session(
    project: Project, given: SparkSession | None, verbose: bool, forecast: Callable[[], Forecast]
) -> AbstractContextManager[SparkSession]:
    settings, chosen = project.settings, project.settings.environment.spark
    if existing := given or _active_session():
        return _borrowed(project, existing)
    if settings.platform.provides_spark:
        return _configured(project, remote.databricks(chosen.remote))
    if url := chosen.remote or os.environ.get("SPARK_REMOTE"):
        return _configured(project, remote.connect(url))
    java = find_java()
    conf = project_conf(project, project_jars(project))
    remote.require_master(master_of(project))
    return _with_driver_here(project, java, conf, verbose, forecast())


@contextmanager
def _with_driver_here(
    project: Project, java: Java, conf: dict[str, str], verbose: bool, ahead: Forecast
) -> Iterator[SparkSession]:
    """Give a new Spark: in the warm engine's JVM if this process can have that, and else in a new one."""
    tuning = small_query_conf(project) if ahead.is_small else {}
    if not verbose:  # only a JVM of its own writes to this process's standard error
        with borrowed_jvm(project, java, conf) as warm:
            if warm:
                with session_in(
                    warm.gateway, warm.conf | conf | tuning, ahead.changes_case
                ) as spark:
                    yield spark
                return
    if ahead.is_small:
        conf = for_short_run(conf)
    with jvm_session(
        conf | tuning, project.settings.home / "logs", verbose, ahead.changes_case
    ) as spark:
        yield spark


def _active_session() -> SparkSession | None:
    try:
        return SparkSession.active()
    except PySparkException:
        return None


def _session_conf(project: Project) -> dict[str, str]:
    """On Databricks, Unity Catalog gives access to storage."""
    return meaning_conf(project) | (
        {} if project.settings.platform.provides_spark else storage_conf(project)
    )


@contextmanager
def _configured(
    project: Project, session: AbstractContextManager[SparkSession]
) -> Iterator[SparkSession]:
    written = project.settings.environment.spark.conf
    with session as spark:
        # On a running Spark, Hadoop's settings count only without their prefix.
        conf = _session_conf(project) | {
            key.removeprefix("spark.hadoop."): text for key, text in written.items()
        }
        for key, value in conf.items():
            try:
                spark.conf.set(key, value)
            except AnalysisException as error:
                raise EngineError(
                    f"spark.conf: {key} cannot be set on a Spark that is running already.\n"
                    "Set it where the server or cluster is started, and remove it from dkops.yaml."
                ) from error
        yield spark


@contextmanager
def _borrowed(project: Project, spark: SparkSession) -> Iterator[SparkSession]:
    written, before = project.settings.environment.spark.conf, {}
    for key, default in _session_conf(project).items():
        if (current := spark.conf.get(key, None)) != (value := written.get(key, default)):
            before[key] = current
            spark.conf.set(key, value)
    # Made now, as the block may end only when Python exits and has already emptied this module.
    unless_stopped_by_its_owner = suppress(*gateway_errors(), PySparkException, ConnectionError)
    try:
        yield spark
    finally:
        with unless_stopped_by_its_owner:
            for key, previous in before.items():
                if previous is None:
                    spark.conf.unset(key)
                else:
                    spark.conf.set(key, previous)
