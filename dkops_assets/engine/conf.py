"""Builds Spark's settings as plain dictionaries, without loading PySpark.

`build_project_conf` gives all of them for a Spark that we start. A Spark that someone else has
started gets only `build_semantics_conf` and `build_storage_conf`.
"""

import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from dkops_assets.engine.connectors import find_clouds
from dkops_assets.graph.project import Project
from dkops_assets.storage.files import spark_path
from dkops_assets.storage.options import hadoop_options

LOOPBACK = "127.0.0.1"
_DELTA = {
    "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
}
_QUIET = {
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.python.sql.dataFrameDebugging.enabled": "false",
}
_JAVA_OPTIONS_KEY = "spark.driver.extraJavaOptions"
_JVM_OPTIONS = [
    "-XX:+UseParallelGC",
    # The optimizing compiler would spend much of a short run on Spark's planner. Code that runs for
    # each row passes these thresholds early in a large load.
    "-XX:Tier4InvocationThreshold=100000",
    "-XX:Tier4MinInvocationThreshold=12000",
    "-XX:Tier4CompileThreshold=300000",
    "-XX:Tier4BackEdgeThreshold=400000",
]
if sys.platform == "linux":
    # Hadoop starts a `chmod` for each file and folder that it makes. Java's default way to start a
    # process starts a helper process first.
    _JVM_OPTIONS.append("-Djdk.lang.Process.launchMechanism=VFORK")
# Without tiers, Java reserves too little room for Spark's compiled code.
_QUICK_COMPILER_ONLY = "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=240m"
# Each of these spares planning or compiling, which a few rows never repay.
_SMALL_QUERIES = {
    "spark.sql.adaptive.enabled": "false",
    "spark.sql.shuffle.partitions": "1",
    "spark.sql.constraintPropagation.enabled": "false",
    "spark.sql.codegen.wholeStage": "false",
}
# Settings that are lists, with their separators.
_LIST_SEPARATORS = {
    "spark.sql.extensions": ",",
    "spark.jars": ",",
    "spark.driver.extraClassPath": os.pathsep,
    _JAVA_OPTIONS_KEY: " ",
}
# How the names of Hadoop's settings end whose values must never be shown.
_SECRET_SUFFIXES = (
    "access.key",
    "secret.key",
    "session.token",
    "account.key",
    "fixed.token",
    "client.secret",
    "refresh.token",
)


def build_local_conf(jars: Sequence[Path]) -> dict[str, str]:
    """Return the settings of a Spark with Delta that uses, and listens on, only this machine."""
    cores = os.cpu_count() or 2
    return {
        **_DELTA,
        **_QUIET,
        "spark.master": "local[*]",
        "spark.driver.host": LOOPBACK,
        "spark.driver.bindAddress": LOOPBACK,
        "spark.driver.memory": "4g",
        "spark.driver.extraClassPath": os.pathsep.join(map(str, jars)),
        _JAVA_OPTIONS_KEY: " ".join(_JVM_OPTIONS),
        "spark.pyspark.python": sys.executable,
        "spark.sql.shuffle.partitions": str(cores),
        "spark.databricks.delta.snapshotPartitions": "1",
        # The checksum file would get a copy of the file list that open-source Delta never reads.
        "spark.databricks.delta.allFilesInCrc.enabled": "false",
        # Under a table's lock this is as safe as the default, which runs `readlink` in each commit.
        "spark.delta.logStore.file.impl": "io.delta.storage.LocalLogStore",
        "spark.sql.ui.explainMode": "simple",  # there is no UI to show plans in
        # Delta's own queries overflow the default of 100.
        "spark.sql.codegen.cache.maxEntries": "2000",
        "spark.sql.sources.parallelPartitionDiscovery.threshold": "1000000",
        # With the default, VACUUM makes 10,000 tasks.
        "spark.sql.sources.parallelPartitionDiscovery.parallelism": str(2 * cores),
    }


def _build_cluster_conf(jars: Sequence[Path], master: str) -> dict[str, str]:
    """Return the settings of a driver on this machine, which sends its jars to a cluster."""
    conf = {
        **_DELTA,
        **_QUIET,
        "spark.master": master,
        "spark.driver.memory": "4g",
        "spark.driver.extraClassPath": os.pathsep.join(map(str, jars)),
        "spark.jars": ",".join(jar.as_uri() for jar in jars),
    }
    is_on_this_machine = master.startswith(("local", f"spark://{LOOPBACK}:", "spark://localhost:"))
    if is_on_this_machine:
        conf["spark.driver.host"] = LOOPBACK
        conf["spark.driver.bindAddress"] = LOOPBACK
    return conf


def get_master_url(project: Project) -> str:
    """Return the master URL that the environment names, or by default all local cores."""
    spark_settings = project.settings.environment.spark
    return spark_settings.conf.get("spark.master") or spark_settings.master or "local[*]"


def is_local(master: str) -> bool:
    """Tell whether a master URL runs the tasks in the driver's own JVM."""
    return master == "local" or master.startswith("local[")


def build_semantics_conf(project: Project) -> dict[str, str]:
    """Return the settings that change what values mean, which every session must have.

    Two of them are left out on Databricks, which provides its own Spark.
    """
    conf = {
        "spark.sql.session.timeZone": project.settings.project.timezone,
        "spark.sql.ansi.enabled": "true",
    }
    if not project.settings.platform.provides_spark:
        conf["spark.sql.legacy.javaCharsets"] = "true"
        # From Spark's default, INT96, Arrow and Polars read the year 9999 as 1816 and 2262.
        conf["spark.sql.parquet.outputTimestampType"] = "TIMESTAMP_MICROS"
    return conf


def build_storage_conf(project: Project) -> dict[str, str]:
    """Return Hadoop's settings for the project's clouds, and register the secrets among them.

    A registered secret is replaced wherever a message would show it.
    """
    storage_options = project.settings.environment.storage_options
    clouds = find_clouds(project)
    conf: dict[str, str] = {}
    for cloud in clouds:
        conf.update(hadoop_options(storage_options, cloud))
    secret_options = {key: value for key, value in conf.items() if key.endswith(_SECRET_SUFFIXES)}
    project.settings.placeholders.secrets.add_options(secret_options)
    if "aws" in clouds:
        conf["fs.s3.impl"] = "org.apache.hadoop.fs.s3a.S3AFileSystem"
    return conf


def build_project_conf(project: Project, jars: Sequence[Path]) -> dict[str, str]:
    """Return all the settings of a Spark that we start for a project. The user's own come last."""
    settings = project.settings
    master = get_master_url(project)
    if is_local(master):
        conf = build_local_conf(jars)
        conf["spark.master"] = master
    else:
        conf = _build_cluster_conf(jars, master)
    conf |= build_semantics_conf(project)
    for key, value in build_storage_conf(project).items():
        conf[f"spark.hadoop.{key}"] = value
    conf["spark.app.name"] = f"dkops {settings.root.name}"
    conf["spark.sql.warehouse.dir"] = spark_path(f"{settings.path('lake')}/_warehouse")
    derby_home = quote_java_option(f"-Dderby.system.home={settings.home}")
    conf = merge_conf(conf, {_JAVA_OPTIONS_KEY: derby_home})
    return merge_conf(conf, settings.environment.spark.conf)


def limit_to_quick_compiler(conf: dict[str, str]) -> dict[str, str]:
    """Return the settings with Java's optimizing compiler off, which a short run never repays.

    The option is put first, so that the user's own Java options override it.
    """
    return merge_conf({_JAVA_OPTIONS_KEY: _QUICK_COMPILER_ONLY}, conf)


def build_small_query_conf(project: Project) -> dict[str, str]:
    """Return the settings that speed up queries of few rows, except those the user has set."""
    users_conf = project.settings.environment.spark.conf
    return {key: value for key, value in _SMALL_QUERIES.items() if key not in users_conf}


def merge_conf(conf: dict[str, str], added: dict[str, str]) -> dict[str, str]:
    """Merge two sets of settings. `added` replaces a plain value, and extends a list.

    The lists are the settings in `_LIST_SEPARATORS`. For `spark.jars`, "a.jar" and "b.jar" give
    "a.jar,b.jar".
    """
    result = conf | added
    for key, separator in _LIST_SEPARATORS.items():
        earlier = conf.get(key)
        later = added.get(key)
        if not earlier or not later:
            continue
        # The added options may choose a collector, as -XX:+UseG1GC does. Ours then has to go.
        if re.search(r"\+Use\w+GC", later):  # Java refuses two garbage collectors
            earlier = earlier.replace("-XX:+UseParallelGC", "").strip()
        if key == _JAVA_OPTIONS_KEY:  # an option may hold a quoted space, so they are not split
            result[key] = f"{earlier} {later}"
        else:
            items = [*earlier.split(separator), *later.split(separator)]
            result[key] = separator.join(dict.fromkeys(items))
    return result


def quote_java_option(option: str) -> str:
    """Quote one option of the JVM so that Spark's launcher does not split it at a space."""
    escaped = option.replace("\\", "\\\\").replace('"', '\\"')
    return f'"{escaped}"'
