"""Starts and stops a JVM, and a Spark inside one. A cold command does both; the warm engine splits them in two."""

import logging
import os
import re
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dkops_assets.engine.conf import LOOPBACK, merged
from dkops_assets.engine.interrupts import keeping_signal_handlers
from dkops_assets.engine.jvm.class_archive import archive_for
from dkops_assets.engine.jvm.jars import spark_home
from dkops_assets.errors import EngineError

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

# Only these go on the command line, where other users can see them; credentials follow over the gateway.
_AT_LAUNCH = re.compile(r"spark\.(master|driver\.|jars|files|archives|submit\.|kerberos\.)")
_JAVA_OPTIONS = "spark.driver.extraJavaOptions"
_LOGS_KEPT = 10
_CANCEL_SECONDS = 2
_STANDARD_ERROR = 2
# The first lower() or upper() in a JVM waits for seconds while this class fills a table of all Unicode characters.
_CASE_TABLES = "org.apache.spark.sql.catalyst.util.CollationAwareUTF8String"


@contextmanager
def jvm_session(
    conf: dict[str, str], logs: Path, verbose: bool = False, changes_case: bool = False
) -> Iterator["SparkSession"]:
    """Give a session in a JVM of its own, whose log is a new file in the folder `logs`."""
    with (
        running_jvm(conf, new_log(logs), verbose) as gateway,
        session_in(gateway, conf, changes_case) as spark,
    ):
        yield spark


@contextmanager
def running_jvm(conf: dict[str, str], log: Path, verbose: bool = False) -> Iterator[Any]:
    """Start a JVM with no Spark session yet, and give its py4j gateway.

    The JVM ends when its standard input closes, and so never outlives this process. It writes to `log`, or with
    `verbose` to standard error. Raises EngineError if it does not start.
    """
    archive = archive_for(conf)
    loaded = log.with_suffix(".classes")
    if archive:
        conf = merged(conf, {_JAVA_OPTIONS: archive.options(loaded)})
    gateway = _launch(conf, log, verbose)
    try:
        system = gateway.jvm.System
        class_path, was_shared = (
            system.getProperty("java.class.path"),
            "sharing" in system.getProperty("java.vm.info"),
        )
        yield gateway
    finally:
        _end_jvm(gateway)
    if archive and loaded.exists():
        try:
            archive.refresh(loaded, class_path, was_shared)
        except OSError as error:  # a full cache must not fail a run that has done its work
            logging.getLogger(__name__).warning(
                "Spark will start more slowly, as its cache is not written: %s", error
            )
        loaded.unlink(missing_ok=True)


@contextmanager
def session_in(
    gateway: Any, conf: dict[str, str], changes_case: bool = False
) -> Iterator["SparkSession"]:
    """Start a new Spark, with the settings `conf`, in the JVM behind `gateway`. Stop it after the block.

    `changes_case` says that some query will call lower() or the like, for which the JVM then prepares.
    """
    from py4j.protocol import Py4JError
    from pyspark import SparkContext
    from pyspark.sql import SparkSession

    try:
        SparkContext._ensure_initialized(gateway=gateway)
        if changes_case:
            threading.Thread(target=_load_case_tables, args=(gateway,), daemon=True).start()
        # PySpark's handler of Ctrl-C calls the JVM in the middle of another call, which breaks their connection.
        with _environment(_spark_variables(conf)), keeping_signal_handlers():
            spark = SparkSession.builder.config(map=dict(conf)).getOrCreate()
        try:
            yield spark
        finally:
            with suppress(Py4JError, ConnectionError):  # it has died already
                cancel_jobs(gateway)
            with suppress(Py4JError, ConnectionError):
                spark.stop()
    finally:
        # PySpark would keep the JVM, and give its class path to the next project.
        SparkContext._gateway = SparkContext._jvm = None
        SparkContext._active_spark_context = SparkSession._instantiatedSession = (
            SparkSession._activeSession
        ) = None


def active_context(gateway: Any) -> Any:
    """Return the JVM's own SparkContext object, or None if no Spark is running in it."""
    context = getattr(getattr(gateway.jvm.org.apache.spark, "SparkContext$"), "MODULE$").getActive()
    if not context.isDefined():
        return None
    return context.get()


def cancel_jobs(gateway: Any) -> None:
    """Tell all running tasks to end. Stopping a local Spark does not: they would run on for as long as the JVM."""
    context = active_context(gateway)
    if context is None:
        return
    context.cancelAllJobs()  # only queues the request, which a stop would drop
    deadline = time.monotonic() + _CANCEL_SECONDS
    while len(context.statusTracker().getActiveJobIds()) and time.monotonic() < deadline:
        time.sleep(0.02)


@contextmanager
def attached_gateway(port: int, secret: str, frees_objects: bool = True) -> Iterator[Any]:
    """Give a py4j gateway to a JVM that another process has started on loopback, and leave that JVM running.

    Without `frees_objects`, no second connection is opened to tell the JVM which objects Python has dropped.
    """
    from py4j.clientserver import ClientServer, JavaParameters, PythonParameters

    java = JavaParameters(
        port=port, auth_token=secret, auto_convert=True, enable_memory_management=frees_objects
    )
    gateway = ClientServer(java, PythonParameters(port=0, eager_load=False))
    try:
        yield gateway
    finally:
        java.port = 0  # py4j connects again on any call, and a thread that is left must not reach the JVM's next user
        gateway.close()


def launch_conf(conf: dict[str, str]) -> dict[str, str]:
    """Return the settings that a JVM needs when it starts."""
    return {key: value for key, value in conf.items() if _AT_LAUNCH.match(key)}


def _launch(conf: dict[str, str], log: Path, verbose: bool) -> Any:
    from pyspark import SparkConf, SparkContext
    from pyspark.errors import PySparkRuntimeError
    from pyspark.java_gateway import launch_gateway

    launch = SparkConf(loadDefaults=False).setAll(list(launch_conf(conf).items()))
    with _environment(_spark_variables(conf)), log.open("ab") as file:
        output = _STANDARD_ERROR if verbose else file
        try:
            return SparkContext._gateway or launch_gateway(
                launch, {"stdout": output, "stderr": output}
            )
        except PySparkRuntimeError as error:
            raise EngineError(
                f"Spark's JVM did not start: {_last_words(log)}\nCheck spark.conf in dkops.yaml. The log is {log}."
            ) from error


def _spark_variables(conf: dict[str, str]) -> dict[str, str]:
    variables = {"SPARK_HOME": str(spark_home())}
    if conf.get("spark.driver.bindAddress") == LOOPBACK:
        variables |= {
            "SPARK_LOCAL_IP": LOOPBACK,
            "PYSPARK_PYTHON": conf.get("spark.pyspark.python", sys.executable),
        }
    return variables


def _load_case_tables(gateway: Any) -> None:
    from py4j.protocol import Py4JError

    with suppress(
        Py4JError, ConnectionError
    ):  # the JVM has ended first, and no query needs them any more
        gateway.jvm.Class.forName(_CASE_TABLES)


def _end_jvm(gateway: Any) -> None:
    gateway.shutdown()
    if process := getattr(gateway, "proc", None):
        process.stdin.close()
        try:
            process.wait(timeout=20)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def new_log(folder: Path) -> Path:
    """Make the private file for one JVM's output, and delete the oldest ones."""
    folder.mkdir(parents=True, exist_ok=True)
    for old in sorted(folder.glob("spark-*.log"))[: 1 - _LOGS_KEPT]:
        old.unlink(missing_ok=True)
        old.with_suffix(".classes").unlink(missing_ok=True)
    log = folder / f"spark-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}.log"
    log.touch(mode=0o600)  # Spark's own messages may quote data
    return log


def _last_words(log: Path) -> str:
    lines = [line for line in log.read_text(errors="replace").splitlines() if line[:1].strip()]
    return (
        " ".join(line for line in lines if not line.startswith("WARNING"))[-300:]
        or "see its output above."
    )


@contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    """PySpark takes the JVM's environment from this process's, and from nowhere else."""
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
