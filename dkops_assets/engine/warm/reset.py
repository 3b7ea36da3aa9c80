"""Makes the warm engine's JVM as good as new after a command, however that ended. `warm_server.py` calls it."""

import re
import time
from typing import Any

from dkops_assets.engine.jvm.process import active_context, cancel_jobs

_PATIENCE_SECONDS = 10
_COMMANDS_OBJECT = re.compile(r"o\d+")  # py4j's name for an object that it holds for Python
_WORKING_THREADS = ("stream execution thread", "Executor task launch")  # how their names start
_SERVES_PYTHON = re.compile(r"py4j\.(ClientServer|Gateway)Connection\.run")


def describe_defaults(gateway: Any) -> str:
    """Return what each new Spark inherits from the JVM. Only a flow that reaches into the JVM can change it."""
    jvm = gateway.jvm
    conf = jvm.org.apache.spark.SparkConf(True).toDebugString()
    return f"{conf} {jvm.java.util.TimeZone.getDefault().getID()} {jvm.java.util.Locale.getDefault().toString()}"


def reset_jvm(gateway: Any) -> bool:
    """Stop all that a command left running, and forget what it cached. Return False if some work would not stop."""
    if not _stop_work(gateway):
        return False
    spark = gateway.jvm.org.apache.spark
    spark.sql.classic.SparkSession.clearDefaultSession()
    spark.sql.delta.DeltaLog.clearCache()  # tables are deleted, replaced and written without this JVM
    gateway.jvm.org.apache.hadoop.fs.FileSystem.closeAll()  # each keeps the credentials that it was opened with
    objects = gateway.java_gateway_server.getGateway().getBindings().keySet()
    names = objects.toString().strip("[]").split(", ")
    objects.retainAll([name for name in names if not _COMMANDS_OBJECT.fullmatch(name)])
    return True


def _stop_work(gateway: Any) -> bool:
    """A killed command has lost its table locks, so its queries, streams and commits must not go on."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        threads = _threads_of_command(gateway)
        for thread in threads:
            thread.interrupt()
        context = active_context(gateway)
        if context is not None:
            cancel_jobs(gateway)
            context.stop()
        elif not threads:
            return True
        time.sleep(0.02)
    return False


def _threads_of_command(gateway: Any) -> list[Any]:
    """Return the threads that run streams, tasks, or calls from any Python but this one."""
    jvm = gateway.jvm
    own_id = jvm.Thread.currentThread().getId()
    found = []
    for thread in jvm.Thread.getAllStackTraces().keySet().toArray():
        name = thread.getName()
        if name.startswith(_WORKING_THREADS):
            found.append(thread)
        elif name.startswith("Thread-") and thread.getId() != own_id:
            stack = jvm.org.apache.commons.lang3.ArrayUtils.toString(thread.getStackTrace())
            if _SERVES_PYTHON.search(stack):
                found.append(thread)
    return found
