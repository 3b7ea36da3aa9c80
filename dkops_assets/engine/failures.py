"""Says in a line or two what an exception of Spark or deltalake means."""

import logging
import re
import sys

_LIBRARIES = ("pyspark", "py4j", "grpc", "delta", "deltalake", "_internal", "obstore")
_CAUSE = re.compile(r"^(?:Caused by: |: )(?:[\w$]+\.)+([\w$]+)(?:: (.*))?$", re.MULTILINE)
_NOISE = re.compile(
    r"\n\s*(?:at [\w.$/<>]+\(|JVM stacktrace|== (?:SQL|DataFrame)|Driver stacktrace|=== Streaming Query)"
    r"|\n'?[A-Z]\w+ [\[(`]|;\n|\n[+:]- "
)
_CONDITION = re.compile(r"\[([A-Z][A-Z_]+(?:\.[A-Z_]+)?)\]")
_RAISED_CONDITION = re.compile(
    rf"(?:\A|(?:Exception|Error)\)?:? ){_CONDITION.pattern}"
)  # not one inside a quoted value
_PADDING = re.compile(r"An error occurred while calling \S+\s+: (?:[\w.$]+: )?| ?SQLSTATE: \w+")
_BEFORE_ANY_ROW = ("AnalysisException", "ParseException", "TableNotFoundError", "OSError")
_UNREADABLE_FILE = re.compile(
    r"\[(?:FAILED_READ_FILE[.A-Z_]*|PATH_NOT_FOUND|DELTA_FILE_NOT_FOUND[A-Z_]*)\] [A-Za-z :]+ "
    r"([a-z0-9]+:/.*?/part-[^\s/]+\.parquet)"
)
_CORRUPTION = re.compile(
    r"NOT_EXIST|NOT_FOUND|FOOTER|Checksum|EOFException|not a Parquet file|PageHeader"
)
_REFUSED_BY_POLICY = re.compile(
    r"(?:COLUMN_MASKS?|ROW_LEVEL_SECURITY)_FEATURE_NOT_SUPPORTED\.(DESCRIBE_HISTORY|TIME_TRAVEL)"
)
_LONGEST = 600
_GONE = "Spark stopped or cannot be reached. Run again; if it stops again, raise spark.driver.memory in spark.conf."


def is_engine_failure(error: BaseException) -> bool:
    if any(kind.__module__.partition(".")[0] in _LIBRARIES for kind in type(error).__mro__):
        return True
    # deltalake reports storage faults, and py4j a dead JVM, as built-in errors.
    trace = error.__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    raiser = trace.tb_frame.f_globals.get("__name__", "") if trace else ""
    return isinstance(error, OSError) and raiser.partition(".")[0] in ("py4j", "deltalake")


def gateway_errors() -> tuple[type[Exception], ...]:
    """Those of py4j, which a client of Spark Connect does not have."""
    protocol = sys.modules.get("py4j.protocol")
    return (protocol.Py4JError,) if protocol else ()


def explain(error: BaseException, masked: bool = False) -> str:
    """With `masked`, an error that was raised over rows is only named, since its text may quote them."""
    kind = type(error).__name__
    if isinstance(error, ConnectionError) or kind in (
        "Py4JNetworkError",
        "Py4JError",
        "RetriesExceeded",
    ):
        return _GONE
    text = _text(error)
    if "java.lang.OutOfMemoryError" in text:
        return "Spark ran out of memory. Raise spark.driver.memory (on a cluster, the executors') in spark.conf."
    if "StatusCode.UNAVAILABLE" in text or "[RETRIES_EXCEEDED]" in text:
        return _GONE
    head, causes = _first_part(text), _CAUSE.findall(text)
    if _REFUSED_BY_POLICY.search(head):
        return (
            f"{head}\nA run needs a table's history, to know which of its writes have landed, and reads it at a fixed "
            "version. Exempt the identity that runs the flows from the table's policies, or take the masks and row "
            "filters off the table and give its readers a view that hides the same."
        )
    unreadable = _UNREADABLE_FILE.search(text)
    if unreadable and _CORRUPTION.search(text):
        file = without_partition_values(unreadable[1]) if masked else unreadable[1]
        return (
            f"{file} is missing or damaged.\nIf a VACUUM or a purge has just removed it, run again. Otherwise restore "
            "it from a backup, or delete what is left of it and run its table with --full-refresh."
        )
    if masked and (causes or kind not in _BEFORE_ANY_ROW):
        conditions = _RAISED_CONDITION.findall(text)
        name = conditions[-1] if conditions else causes[-1][0] if causes else kind
        return f"Spark failed with {name}. Its message is withheld, because it may quote masked or private values."
    if causes:
        root_kind, root = causes[-1]
        root = (
            _first_part(root)
            if _CONDITION.match(root)
            else f"{root_kind}: {_first_part(root)}".rstrip(": ")
        )
        head = (
            head
            if root in head
            else f"{head} {root}"
            if kind == "AnalysisException" or "_FILE" in head
            else root
        )
    return head if len(head) <= _LONGEST else f"{head[:_LONGEST]}..."


def without_partition_values(path: str) -> str:
    """Return a data file's path with `*` for the values in its folders' names, for a table whose rows are private."""
    return re.sub(r"=[^/]*(?=/)", "=*", path)


def _text(error: BaseException) -> str:
    """The message with its chain of causes, which PySpark keeps apart."""
    gone: tuple[type[Exception], ...] = (*gateway_errors(), OSError)
    try:
        stack = (
            error.getStackTrace()
            if hasattr(error, "getStackTrace")
            else getattr(error, "_stackTrace", None)
        )
        text = str(error)
    except gone:
        return _GONE
    if type(error).__name__ == "PythonException":
        return text.strip().splitlines()[-1]
    return f"{text}\nJVM stacktrace\n{stack}" if stack else text


def _first_part(text: str) -> str:
    text = _NOISE.split(re.sub(r"\x1b\[[0-9;]*m", "", text), maxsplit=1)[0]
    return " ".join(_PADDING.sub("", text).split())


def silence_libraries() -> None:
    """PySpark logs each failed query to standard error, with its stack, before raising it."""
    from pyspark.logger import PySparkLogger

    for name in ("DataFrameQueryContextLogger", "SQLQueryContextLogger"):
        PySparkLogger.getLogger(name).setLevel(logging.CRITICAL)
    logging.getLogger("py4j").setLevel(logging.CRITICAL)
    logging.getLogger().addFilter(_is_not_from_py4j)  # it reports a dead JVM to the root logger


def _is_not_from_py4j(record: logging.LogRecord) -> bool:
    return record.module not in ("clientserver", "java_gateway")
