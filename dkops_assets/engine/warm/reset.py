"""Makes the warm engine's JVM as good as new after a command, however that command ended.

`server.py` calls this. Each function takes a *gateway*, which is py4j's connection to the JVM.
"""

import re
import time
from typing import Any

from dkops_assets.engine.jvm.process import cancel_jobs, find_active_context

_STOP_SECONDS = 10
_COMMANDS_OBJECT = re.compile(r"o\d+")  # py4j's name for an object that it holds for Python
_WORKING_THREADS = ("stream execution thread", "Executor task launch")  # how their names start
_SERVES_PYTHON = re.compile(r"py4j\.(ClientServer|Gateway)Connection\.run")


def describe_defaults(gateway: Any) -> str:
    """Return, as text to compare, the settings, time zone and locale that a new Spark inherits.

    Only a flow that reaches into the JVM can change them. The server compares the text after each
    command with the first, and ends the engine if they differ.
    """
    jvm = gateway.jvm
    conf = jvm.org.apache.spark.SparkConf(True).toDebugString()
    time_zone = jvm.java.util.TimeZone.getDefault().getID()
    locale = jvm.java.util.Locale.getDefault().toString()
    return f"{conf} {time_zone} {locale}"


def reset_jvm(gateway: Any) -> bool:
    """Stop all that a command left running, and forget what it cached.

    Returns:
        False if some work would not stop, in which case the JVM must not be used again.
    """
    if not _stop_work(gateway):
        return False
    spark = gateway.jvm.org.apache.spark
    spark.sql.classic.SparkSession.clearDefaultSession()
    # Tables may be deleted, replaced and written without this JVM's knowledge.
    spark.sql.delta.DeltaLog.clearCache()
    # Each cached file system keeps the credentials that it was opened with.
    gateway.jvm.org.apache.hadoop.fs.FileSystem.closeAll()
    # Release the Java objects that py4j still holds for the command's Python.
    objects = gateway.java_gateway_server.getGateway().getBindings().keySet()
    names = objects.toString().strip("[]").split(", ")
    objects.retainAll([name for name in names if not _COMMANDS_OBJECT.fullmatch(name)])
    return True


def _stop_work(gateway: Any) -> bool:
    """Stop Spark and the command's threads, and return whether all of them ended in time.

    A killed command has lost its table locks, so its queries, streams and commits must not go on.
    """
    deadline = time.monotonic() + _STOP_SECONDS
    while time.monotonic() < deadline:
        threads = _find_commands_threads(gateway)
        for thread in threads:
            thread.interrupt()
        context = find_active_context(gateway)
        if context is not None:
            cancel_jobs(gateway)
            context.stop()
        elif not threads:
            return True
        time.sleep(0.02)
    return False


def _find_commands_threads(gateway: Any) -> list[Any]:
    """Return the threads that run streams, tasks, or calls from any Python but this one."""
    jvm = gateway.jvm
    own_id = jvm.Thread.currentThread().getId()
    threads = []
    for thread in jvm.Thread.getAllStackTraces().keySet().toArray():
        name = thread.getName()
        if name.startswith(_WORKING_THREADS):
            threads.append(thread)
        elif name.startswith("Thread-") and thread.getId() != own_id:
            stack = jvm.org.apache.commons.lang3.ArrayUtils.toString(thread.getStackTrace())
            if _SERVES_PYTHON.search(stack):
                threads.append(thread)
    return threads
