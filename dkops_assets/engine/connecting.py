"""Chooses where a project's Spark is: in this process already, on Databricks, on a server, or in a new JVM."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from py4j.protocol import Py4JError
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from dkops_assets.engine.conf import meaning_conf, project_conf
from dkops_assets.engine.jars import project_jars
from dkops_assets.engine.java import find_java
from dkops_assets.engine.jvm import start_jvm, stop_jvm
from dkops_assets.graph.project import Project


def open_session(project: Project, given: SparkSession | None, verbose: bool) -> AbstractContextManager[SparkSession]:
    if existing := given or _active_session():
        return _borrowed(project, existing)
    return _started(project, verbose)


def _active_session() -> SparkSession | None:
    try:
        return SparkSession.active()
    except PySparkException:
        return None


@contextmanager
def _borrowed(project: Project, spark: SparkSession) -> Iterator[SparkSession]:
    before = {}
    wanted = meaning_conf(project)
    for key, value in wanted.items():
        value = project.settings.environment.spark.conf.get(key, value)
        if (current := spark.conf.get(key)) != value:
            before[key] = str(current)
            spark.conf.set(key, value)
    try:
        yield spark
    finally:
        with suppress(Py4JError, PySparkException, ConnectionError):  # its owner has stopped it
            for key, value in before.items():
                spark.conf.set(key, value)


@contextmanager
def _started(project: Project, verbose: bool) -> Iterator[SparkSession]:
    find_java()
    spark = start_jvm(project_conf(project, project_jars(project)), project.settings.home / "logs", verbose)
    try:
        yield spark
    finally:
        stop_jvm(spark)
