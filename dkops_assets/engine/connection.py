"""Chooses where a project's Spark runs, and opens a session there.

`Engine.spark` calls `open_session` on first use. Importing this module loads PySpark.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql import SparkSession

from dkops_assets.engine import remote
from dkops_assets.engine.conf import (
    build_project_conf,
    build_semantics_conf,
    build_small_query_conf,
    build_storage_conf,
    get_master_url,
    limit_to_quick_compiler,
)
from dkops_assets.engine.failures import gateway_errors
from dkops_assets.engine.forecast import Forecast
from dkops_assets.engine.jvm.jars import fetch_project_jars
from dkops_assets.engine.jvm.java import Java, find_java
from dkops_assets.engine.jvm.process import start_jvm_session, start_spark
from dkops_assets.engine.session import find_active_session
from dkops_assets.engine.warm.client import borrow_jvm
from dkops_assets.errors import EngineError
from dkops_assets.graph.project import Project


def open_session(
    project: Project,
    callers_session: SparkSession | None,
    verbose: bool,
    forecast: Callable[[], Forecast],
) -> AbstractContextManager[SparkSession]:
    """Return a context manager that gives a session with the project's settings.

    The first that applies is used: a session that this process has already, Databricks, a Spark
    Connect server, or a driver on this machine.

    Args:
        callers_session: A session to use, and to leave running afterwards.
        verbose: Send a new JVM's output to standard error instead of a log file.
        forecast: Estimates the coming work. It is called only if Spark is ours to tune.

    Raises:
        EngineError: Java or a jar is missing, or the cluster's master does not answer.
    """
    spark_settings = project.settings.environment.spark
    existing = callers_session or find_active_session()
    if existing:
        return _borrow_session(project, existing)
    if project.settings.platform.provides_spark:
        return _configure_remote_session(project, remote.connect_databricks(spark_settings.remote))
    url = spark_settings.remote or os.environ.get("SPARK_REMOTE")
    if url:
        return _configure_remote_session(project, remote.connect_server(url))
    java = find_java()
    conf = build_project_conf(project, fetch_project_jars(project))
    remote.require_master(get_master_url(project))
    return _start_driver_here(project, java, conf, verbose, forecast())


@contextmanager
def _start_driver_here(
    project: Project, java: Java, conf: dict[str, str], verbose: bool, forecast: Forecast
) -> Iterator[SparkSession]:
    """Give a new Spark, in the warm engine's JVM if that is to be had, and else in a new JVM.

    The warm engine is a background process that keeps a JVM running between commands. `forecast`
    estimates the coming work, so that Spark can be tuned for a small run.
    """
    tuning = build_small_query_conf(project) if forecast.is_small else {}
    if not verbose:  # the warm engine's JVM cannot write to this process's standard error
        with borrow_jvm(project, java, conf) as warm_jvm:
            if warm_jvm:
                warm_conf = warm_jvm.conf | conf | tuning
                with start_spark(warm_jvm.gateway, warm_conf, forecast.changes_case) as spark:
                    yield spark
                return
    if forecast.is_small:
        conf = limit_to_quick_compiler(conf)
    log_folder = project.settings.home / "logs"
    with start_jvm_session(conf | tuning, log_folder, verbose, forecast.changes_case) as spark:
        yield spark


@contextmanager
def _configure_remote_session(
    project: Project, session: AbstractContextManager[SparkSession]
) -> Iterator[SparkSession]:
    """Open a session on a Spark that runs elsewhere, and set the project's settings on it.

    Raises:
        EngineError: The user's `spark.conf` has a setting that is fixed when Spark starts.
    """
    users_conf = project.settings.environment.spark.conf
    with session as spark:
        conf = _build_session_conf(project)
        for key, value in users_conf.items():
            # On a running Spark, Hadoop's settings count only without their prefix.
            conf[key.removeprefix("spark.hadoop.")] = value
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
def _borrow_session(project: Project, spark: SparkSession) -> Iterator[SparkSession]:
    """Set what the project needs on someone else's session, and restore it after the block."""
    users_conf = project.settings.environment.spark.conf
    previous_conf = {}
    for key, default in _build_session_conf(project).items():
        current = spark.conf.get(key, None)
        wanted = users_conf.get(key, default)
        if current != wanted:
            previous_conf[key] = current
            spark.conf.set(key, wanted)
    # Made now, as the block may end only when Python exits and has already emptied this module.
    unless_stopped_by_its_owner = suppress(*gateway_errors(), PySparkException, ConnectionError)
    try:
        yield spark
    finally:
        with unless_stopped_by_its_owner:
            for key, previous in previous_conf.items():
                if previous is None:
                    spark.conf.unset(key)
                else:
                    spark.conf.set(key, previous)


def _build_session_conf(project: Project) -> dict[str, str]:
    """Return the settings that the project needs on a Spark which someone else has started.

    They are the settings that change what values mean, such as the time zone, and outside
    Databricks the credentials for storage.
    """
    if project.settings.platform.provides_spark:
        return build_semantics_conf(project)  # Unity Catalog gives access to storage
    return build_semantics_conf(project) | build_storage_conf(project)
