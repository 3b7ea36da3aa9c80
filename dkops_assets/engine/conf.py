"""Spark's settings, as plain data."""

import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from dkops_assets.engine import connectors as needs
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
_JVM_OPTIONS = (
    "-XX:+UseParallelGC",
    # The optimizing compiler would spend much of a short run on Spark's planner. Code that runs for each row
    # passes these thresholds early in a large load.
    "-XX:Tier4InvocationThreshold=100000",
    "-XX:Tier4MinInvocationThreshold=12000",
    "-XX:Tier4CompileThreshold=300000",
    "-XX:Tier4BackEdgeThreshold=400000",
    # Hadoop starts a `chmod` for each file and folder that it makes, and Java's default way starts a helper first.
    *(["-Djdk.lang.Process.launchMechanism=VFORK"] if sys.platform == "linux" else []),
)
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
_LISTS = {
    "spark.sql.extensions": ",",
    "spark.jars": ",",
    "spark.driver.extraClassPath": os.pathsep,
    "spark.driver.extraJavaOptions": " ",
}


def local_conf(jars: Sequence[Path]) -> dict[str, str]:
    """Spark with Delta on this machine's cores, reachable from this machine only."""
    cores = os.cpu_count() or 2
    return {
        **_DELTA,
        **_QUIET,
        "spark.master": "local[*]",
        "spark.driver.host": LOOPBACK,
        "spark.driver.bindAddress": LOOPBACK,
        "spark.driver.memory": "4g",
        "spark.driver.extraClassPath": os.pathsep.join(map(str, jars)),
        "spark.driver.extraJavaOptions": " ".join(_JVM_OPTIONS),
        "spark.pyspark.python": sys.executable,
        "spark.sql.shuffle.partitions": str(cores),
        "spark.databricks.delta.snapshotPartitions": "1",
        "spark.databricks.delta.allFilesInCrc.enabled": "false",  # a copy of the file list that open Delta never reads
        # As safe as the default under a table's lock, which starts `readlink` processes for each commit.
        "spark.delta.logStore.file.impl": "io.delta.storage.LocalLogStore",
        "spark.sql.ui.explainMode": "simple",  # there is no UI to show plans in
        "spark.sql.codegen.cache.maxEntries": "2000",  # Delta's own queries overflow the default 100
        "spark.sql.sources.parallelPartitionDiscovery.threshold": "1000000",
        "spark.sql.sources.parallelPartitionDiscovery.parallelism": str(
            2 * cores
        ),  # or VACUUM makes 10,000 tasks
    }


def cluster_conf(jars: Sequence[Path], master: str) -> dict[str, str]:
    """The driver here, and executors elsewhere that get the jars from it."""
    conf = {
        **_DELTA,
        **_QUIET,
        "spark.master": master,
        "spark.driver.memory": "4g",
        "spark.driver.extraClassPath": os.pathsep.join(map(str, jars)),
        "spark.jars": ",".join(jar.as_uri() for jar in jars),
    }
    on_this_machine = {"spark.driver.host": LOOPBACK, "spark.driver.bindAddress": LOOPBACK}
    return conf | (on_this_machine if is_on_this_machine(master) else {})


def master_of(project: Project) -> str:
    chosen = project.settings.environment.spark
    return chosen.conf.get("spark.master") or chosen.master or "local[*]"


def is_local(master: str) -> bool:
    return master == "local" or master.startswith("local[")


def is_on_this_machine(master: str) -> bool:
    return master.startswith(("local", f"spark://{LOOPBACK}:", "spark://localhost:"))


def meaning_conf(project: Project) -> dict[str, str]:
    """The settings that change what values mean. Every session gets them, whoever started it."""
    conf = {
        "spark.sql.session.timeZone": project.settings.project.timezone,
        "spark.sql.ansi.enabled": "true",
    }
    if not project.settings.platform.provides_spark:
        conf["spark.sql.legacy.javaCharsets"] = "true"
        # From Spark's default, INT96, Arrow and Polars read the year 9999 as 1816 and 2262.
        conf["spark.sql.parquet.outputTimestampType"] = "TIMESTAMP_MICROS"
    return conf


def storage_conf(project: Project) -> dict[str, str]:
    """Hadoop's settings for the clouds that the project uses."""
    options = project.settings.environment.storage_options
    conf = {
        key: value
        for cloud in needs.clouds(project)
        for key, value in hadoop_options(options, cloud).items()
    }
    secret = (
        "access.key",
        "secret.key",
        "session.token",
        "account.key",
        "fixed.token",
        "client.secret",
        "refresh.token",
    )
    project.settings.placeholders.secrets.add_options(
        {key: conf[key] for key in conf if key.endswith(secret)}
    )
    if "aws" in needs.clouds(project):
        conf["fs.s3.impl"] = "org.apache.hadoop.fs.s3a.S3AFileSystem"
    return conf


def project_conf(project: Project, jars: Sequence[Path]) -> dict[str, str]:
    """All the settings of a Spark that is started for this project."""
    settings, chosen = project.settings, project.settings.environment.spark
    master = master_of(project)
    conf = (
        local_conf(jars) | {"spark.master": master}
        if is_local(master)
        else cluster_conf(jars, master)
    )
    conf |= meaning_conf(project) | {
        f"spark.hadoop.{key}": value for key, value in storage_conf(project).items()
    }
    conf["spark.app.name"] = f"dkops {settings.root.name}"
    conf["spark.sql.warehouse.dir"] = spark_path(f"{settings.path('lake')}/_warehouse")
    derby = java_option(f"-Dderby.system.home={settings.home}")
    return merged(merged(conf, {"spark.driver.extraJavaOptions": derby}), chosen.conf)


def for_short_run(conf: dict[str, str]) -> dict[str, str]:
    """The user's own options come later, and so win."""
    return merged({"spark.driver.extraJavaOptions": _QUICK_COMPILER_ONLY}, conf)


def small_query_conf(project: Project) -> dict[str, str]:
    """Without those that the user has set."""
    written = project.settings.environment.spark.conf
    return {key: value for key, value in _SMALL_QUERIES.items() if key not in written}


def merged(conf: dict[str, str], added: dict[str, str]) -> dict[str, str]:
    """`added` wins, except that it extends a list."""
    result = conf | added
    for key, separator in _LISTS.items():
        if conf.get(key) and added.get(key):
            ours = conf[key]
            if re.search(r"\+Use\w+GC", added[key]):  # Java refuses two collectors
                ours = ours.replace("-XX:+UseParallelGC", "").strip()
            if separator == " ":
                result[key] = f"{ours} {added[key]}"
            else:
                result[key] = separator.join(
                    dict.fromkeys([*ours.split(separator), *added[key].split(separator)])
                )
    return result


def java_option(option: str) -> str:
    """Quoted as Spark's launcher reads it."""
    escaped = option.replace("\\", "\\\\").replace('"', '\\"')
    return f'"{escaped}"'
