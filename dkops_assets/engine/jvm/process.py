"""Starts and stops a JVM, and a Spark inside a JVM.

A command with a JVM of its own does both, through `start_jvm_session`. With the warm engine, the
server process calls `start_jvm`, and each command calls `attach_gateway` and `start_spark`. A
*gateway* is py4j's connection from Python to a JVM.

PySpark assumes one JVM for the life of a process, and has no public way to hand it another or make
it forget one. So this module sets a few of its private class attributes.
"""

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

from dkops_assets.engine.conf import LOOPBACK, merge_conf
from dkops_assets.engine.interrupts import keeping_signal_handlers
from dkops_assets.engine.jvm.class_archive import choose_archive
from dkops_assets.engine.jvm.jars import spark_home
from dkops_assets.errors import EngineError

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

# Only these go on the command line, which other users can see. Credentials follow over the gateway.
_LAUNCH_SETTING = re.compile(r"spark\.(master|driver\.|jars|files|archives|submit\.|kerberos\.)")
_JAVA_OPTIONS = "spark.driver.extraJavaOptions"
_LOGS_KEPT = 10
_CANCEL_SECONDS = 2
_STANDARD_ERROR = 2
# The first lower() or upper() in a JVM waits for seconds, while this class fills a table of all
# Unicode characters.
_CASE_TABLES = "org.apache.spark.sql.catalyst.util.CollationAwareUTF8String"


@contextmanager
def start_jvm_session(
    conf: dict[str, str], logs: Path, verbose: bool = False, changes_case: bool = False
) -> Iterator["SparkSession"]:
    """Give a Spark session in a new JVM, and end both after the block.

    Args:
        conf: Spark's settings.
        logs: The folder in which the JVM gets a new log file.
        verbose: Send the JVM's output to standard error instead.
        changes_case: Some query will call lower() or the like, so the JVM prepares for that.

    Raises:
        EngineError: The JVM does not start.
    """
    with (
        start_jvm(conf, create_log(logs), verbose) as gateway,
        start_spark(gateway, conf, changes_case) as spark,
    ):
        yield spark


@contextmanager
def start_jvm(conf: dict[str, str], log: Path, verbose: bool = False) -> Iterator[Any]:
    """Start a JVM with no Spark in it yet, give its gateway, and end it after the block.

    The JVM also ends when its standard input closes, and so never outlives this process.

    Args:
        log: The file for the JVM's output.
        verbose: Send that output to standard error instead.

    Raises:
        EngineError: The JVM does not start.
    """
    archive = choose_archive(conf)
    class_list = log.with_suffix(".classes")
    if archive:
        conf = merge_conf(conf, {_JAVA_OPTIONS: archive.format_options(class_list)})
    gateway = _launch_jvm(conf, log, verbose)
    try:
        system = gateway.jvm.System
        class_path = system.getProperty("java.class.path")
        # Java reports "mixed mode, sharing" if it has accepted a class-data archive.
        was_shared = "sharing" in system.getProperty("java.vm.info")
        yield gateway
    finally:
        _end_jvm(gateway)
    if archive and class_list.exists():
        try:
            archive.refresh(class_list, class_path, was_shared)
        except OSError as error:  # a full cache must not fail a run that has done its work
            logging.getLogger(__name__).warning(
                "Spark will start more slowly, as its cache is not written: %s", error
            )
        class_list.unlink(missing_ok=True)


@contextmanager
def start_spark(
    gateway: Any, conf: dict[str, str], changes_case: bool = False
) -> Iterator["SparkSession"]:
    """Start a new Spark in the JVM behind a gateway, give its session, and stop it after the block.

    Args:
        changes_case: Some query will call lower() or the like, so the JVM prepares for that.
    """
    from py4j.protocol import Py4JError
    from pyspark import SparkContext
    from pyspark.sql import SparkSession

    try:
        # The session builder takes no gateway, and without this it would launch a second JVM.
        SparkContext._ensure_initialized(gateway=gateway)
        if changes_case:
            threading.Thread(target=_load_case_tables, args=(gateway,), daemon=True).start()
        # PySpark installs a handler of Ctrl-C that calls the JVM in the middle of another call,
        # which breaks their connection.
        with _set_variables(_build_spark_variables(conf)), keeping_signal_handlers():
            spark = SparkSession.builder.config(map=dict(conf)).getOrCreate()
        try:
            yield spark
        finally:
            with suppress(Py4JError, ConnectionError):  # the JVM has died already
                cancel_jobs(gateway)
            with suppress(Py4JError, ConnectionError):
                spark.stop()
    finally:
        _make_pyspark_forget_jvm()


def _make_pyspark_forget_jvm() -> None:
    """Clear PySpark's references to the JVM and its session, so that the next start is a new one.

    `spark.stop()` keeps the JVM, whose class path the next project would then get. If the JVM has
    died, it may keep the session too.
    """
    from pyspark import SparkContext
    from pyspark.sql import SparkSession

    SparkContext._gateway = None
    SparkContext._jvm = None
    SparkContext._active_spark_context = None
    SparkSession._instantiatedSession = None
    SparkSession._activeSession = None


def find_active_context(gateway: Any) -> Any:
    """Return the JVM's own SparkContext object, or None if no Spark is running in it."""
    # This is how Java code reaches a Scala companion object.
    companion = getattr(getattr(gateway.jvm.org.apache.spark, "SparkContext$"), "MODULE$")
    optional_context = companion.getActive()
    if not optional_context.isDefined():
        return None
    return optional_context.get()


def cancel_jobs(gateway: Any) -> None:
    """Tell all of Spark's running tasks to end, and wait briefly until they have.

    Stopping a local Spark does not end them: they would run on for as long as the JVM does.
    """
    context = find_active_context(gateway)
    if context is None:
        return
    context.cancelAllJobs()  # only queues the request, which a stop would drop
    deadline = time.monotonic() + _CANCEL_SECONDS
    while len(context.statusTracker().getActiveJobIds()) and time.monotonic() < deadline:
        time.sleep(0.02)


@contextmanager
def attach_gateway(port: int, secret: str, frees_objects: bool = True) -> Iterator[Any]:
    """Give a gateway to a JVM that is already listening on loopback, and leave that JVM running.

    Args:
        secret: The token that the JVM requires of a connection.
        frees_objects: Open a second connection, to tell the JVM which objects Python has dropped.
    """
    from py4j.clientserver import ClientServer, JavaParameters, PythonParameters

    parameters = JavaParameters(
        port=port, auth_token=secret, auto_convert=True, enable_memory_management=frees_objects
    )
    gateway = ClientServer(parameters, PythonParameters(port=0, eager_load=False))
    try:
        yield gateway
    finally:
        # py4j connects again on any call, and a leftover thread must not reach the JVM's next user.
        parameters.port = 0
        gateway.close()


def select_launch_conf(conf: dict[str, str]) -> dict[str, str]:
    """Return those of Spark's settings that a JVM needs when it starts."""
    return {key: value for key, value in conf.items() if _LAUNCH_SETTING.match(key)}


def _launch_jvm(conf: dict[str, str], log: Path, verbose: bool) -> Any:
    """Return the gateway of a new JVM, or of the one that PySpark has in this process already.

    The JVM writes its output to `log`, or with `verbose` to standard error. Raises EngineError if
    it does not start.
    """
    from pyspark import SparkConf, SparkContext
    from pyspark.errors import PySparkRuntimeError
    from pyspark.java_gateway import launch_gateway

    launch_conf = SparkConf(loadDefaults=False).setAll(list(select_launch_conf(conf).items()))
    with _set_variables(_build_spark_variables(conf)), log.open("ab") as file:
        if SparkContext._gateway:  # PySpark would ignore a second one
            return SparkContext._gateway
        output = _STANDARD_ERROR if verbose else file
        try:
            return launch_gateway(launch_conf, {"stdout": output, "stderr": output})
        except PySparkRuntimeError as error:
            raise EngineError(
                f"Spark's JVM did not start: {_read_log_end(log)}\n"
                f"Check spark.conf in dkops.yaml. The log is {log}."
            ) from error


def _build_spark_variables(conf: dict[str, str]) -> dict[str, str]:
    """Return the environment variables that PySpark reads when it starts a JVM or a Spark."""
    variables = {"SPARK_HOME": str(spark_home())}
    if conf.get("spark.driver.bindAddress") == LOOPBACK:
        variables["SPARK_LOCAL_IP"] = LOOPBACK
        variables["PYSPARK_PYTHON"] = conf.get("spark.pyspark.python", sys.executable)
    return variables


def _load_case_tables(gateway: Any) -> None:
    """Make the JVM load the slow class behind lower() and upper(), before a query waits for it."""
    from py4j.protocol import Py4JError

    with suppress(Py4JError, ConnectionError):  # the JVM has ended first, so no query needs it
        gateway.jvm.Class.forName(_CASE_TABLES)


def _end_jvm(gateway: Any) -> None:
    """Close a gateway. If PySpark launched its JVM, end that too, by force after 20 seconds."""
    gateway.shutdown()
    process = getattr(gateway, "proc", None)
    if not process:
        return
    process.stdin.close()
    try:
        process.wait(timeout=20)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


def create_log(folder: Path) -> Path:
    """Create a private file for one JVM's output, delete the oldest such files, and return it."""
    folder.mkdir(parents=True, exist_ok=True)
    oldest_first = sorted(folder.glob("spark-*.log"))
    for old_log in oldest_first[: -(_LOGS_KEPT - 1)]:
        old_log.unlink(missing_ok=True)
        old_log.with_suffix(".classes").unlink(missing_ok=True)
    log = folder / f"spark-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}.log"
    log.touch(mode=0o600)  # Spark's own messages may quote data
    return log


def _read_log_end(log: Path) -> str:
    """Return the end of a JVM's log as one line, without warnings and indented stack frames.

    The line tells the user why a JVM did not start. The log is empty if the JVM wrote to standard
    error instead, and the result then points there.
    """
    lines = []
    for line in log.read_text(errors="replace").splitlines():
        if line and not line[0].isspace() and not line.startswith("WARNING"):
            lines.append(line)
    if not lines:
        return "see its output above."
    return " ".join(lines)[-300:]


@contextmanager
def _set_variables(variables: dict[str, str]) -> Iterator[None]:
    """Set environment variables for the block. PySpark has no other way to take them."""
    previous_values = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in previous_values.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
