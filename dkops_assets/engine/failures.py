"""Turns an exception of Spark or deltalake into a message of a line or two.

`Engine.errors` calls this. Exceptions are recognised by name and text, so that no library has to
be imported. Spark's text has a *head*, then stack traces and query plans, and among those a chain
of Java *causes*. A *condition* is Spark's name for a kind of error, such as `[DIVIDE_BY_ZERO]`.
"""

import logging
import re
import sys

_LIBRARIES = ("pyspark", "py4j", "grpc", "delta", "deltalake", "_internal", "obstore")
# Captures the class name and the message of each Java cause.
# For `Caused by: java.io.IOException: No space`, they are "IOException" and "No space".
_CAUSE = re.compile(r"^(?:Caused by: |: )(?:[\w$]+\.)+([\w$]+)(?:: (.*))?$", re.MULTILINE)
# The start of a stack trace or of a query plan.
_END_OF_HEAD = re.compile(
    r"\n\s*(?:at [\w.$/<>]+\(|JVM stacktrace|== (?:SQL|DataFrame)|Driver stacktrace"
    r"|=== Streaming Query)"
    r"|\n'?[A-Z]\w+ [\[(`]|;\n|\n[+:]- "
)
# Captures the name in `[DIVIDE_BY_ZERO]` or `[FAILED_READ_FILE.NO_HINT]`.
_CONDITION = re.compile(r"\[([A-Z][A-Z_]+(?:\.[A-Z_]+)?)\]")
# A condition that opens a message, and so is not part of a quoted value.
# For example, it matches in `SparkException: [DIVIDE_BY_ZERO] ...`.
_RAISED_CONDITION = re.compile(rf"(?:\A|(?:Exception|Error)\)?:? ){_CONDITION.pattern}")
# Text that tells a user nothing: py4j's opening words, and a code such as `SQLSTATE: 22012`.
_BOILERPLATE = re.compile(r"An error occurred while calling \S+\s+: (?:[\w.$]+: )?| ?SQLSTATE: \w+")
_TERMINAL_COLOR = re.compile(r"\x1b\[[0-9;]*m")
# Captures the data file in `[PATH_NOT_FOUND] Path does not exist: file:/lake/t/part-1.parquet`.
_UNREADABLE_FILE = re.compile(
    r"\[(?:FAILED_READ_FILE[.A-Z_]*|PATH_NOT_FOUND|DELTA_FILE_NOT_FOUND[A-Z_]*)\] [A-Za-z :]+ "
    r"([a-z0-9]+:/.*?/part-[^\s/]+\.parquet)"
)
# Signs that an unreadable file is gone or damaged, and not merely forbidden or out of reach.
_CORRUPTION = re.compile(
    r"NOT_EXIST|NOT_FOUND|FOOTER|Checksum|EOFException|not a Parquet file|PageHeader"
)
# Databricks refuses to show the history or an old version of a table with masks or row filters.
_REFUSED_BY_POLICY = re.compile(
    r"(?:COLUMN_MASKS?|ROW_LEVEL_SECURITY)_FEATURE_NOT_SUPPORTED\.(DESCRIBE_HISTORY|TIME_TRAVEL)"
)
# These are raised before any row is read, so their messages quote no values.
_ERRORS_BEFORE_ANY_ROW = ("AnalysisException", "ParseException", "TableNotFoundError", "OSError")
_CONNECTION_ERRORS = ("Py4JNetworkError", "Py4JError", "RetriesExceeded")
_SQL_STATE = re.compile(r"SQLSTATE: (\w{5})")
# The codes of an unsupported feature (0A), of bad values (21 to 23), of a bad query (42), and of
# `raise_error` (P0). Class 42 also has codes for a missing or forbidden path, which are left out.
_STATE_OF_BAD_QUERY = re.compile(r"0A|2[123]|P0|42(?!501|K0[34]|P01)")
_MAX_MESSAGE_LENGTH = 600
_SPARK_IS_GONE = (
    "Spark stopped or cannot be reached. "
    "Run again; if it stops again, raise spark.driver.memory in spark.conf, "
    "or on the Spark Connect server if you use one."
)


def is_engine_failure(error: BaseException) -> bool:
    """Tell whether an exception comes from Spark, deltalake or a library beneath them."""
    for error_class in type(error).__mro__:
        if error_class.__module__.partition(".")[0] in _LIBRARIES:
            return True
    # deltalake reports storage faults, and py4j a dead JVM, as built-in errors.
    return isinstance(error, OSError) and _find_raising_package(error) in ("py4j", "deltalake")


def is_query_failure(error: BaseException) -> bool:
    """Tell whether a query or its rows made Spark fail, and not a machine, a disk or a network."""
    if type(error).__name__ == "PythonException":  # A user's function has raised it.
        return True
    states = _SQL_STATE.findall(_read_full_text(error))  # That of the root cause is the last.
    return bool(states and _STATE_OF_BAD_QUERY.match(states[-1]))


def _find_raising_package(error: BaseException) -> str:
    """Return the top-level package of the code that raised an error, or empty text."""
    traceback = error.__traceback__
    if not traceback:
        return ""
    while traceback.tb_next:
        traceback = traceback.tb_next
    module: str = traceback.tb_frame.f_globals.get("__name__", "")
    return module.partition(".")[0]


def gateway_errors() -> tuple[type[Exception], ...]:
    """Return py4j's exception class to catch, or none where py4j is not loaded, as with Connect."""
    protocol = sys.modules.get("py4j.protocol")
    return (protocol.Py4JError,) if protocol else ()


def explain_failure(error: BaseException, masked: bool = False) -> str:
    """Return a short message for an exception of Spark or deltalake, with a way out where known.

    Args:
        masked: Only name an error that was raised over rows, since its text may quote them.
    """
    class_name = type(error).__name__
    if isinstance(error, ConnectionError) or class_name in _CONNECTION_ERRORS:
        return _SPARK_IS_GONE
    text = _read_full_text(error)
    advice = _explain_known_failure(text, masked)
    if advice:
        return advice
    causes = _CAUSE.findall(text)
    if masked and (causes or class_name not in _ERRORS_BEFORE_ANY_ROW):
        return (
            f"Spark failed with {_name_failure(text, causes, class_name)}. "
            "Its message is withheld, because it may quote masked or private values."
        )
    message = _summarize(text, causes, class_name)
    if len(message) > _MAX_MESSAGE_LENGTH:
        return f"{message[:_MAX_MESSAGE_LENGTH]}..."
    return message


def _explain_known_failure(text: str, masked: bool) -> str | None:
    """Return our own message if an error's text shows a failure with a known way out.

    For any other failure the result is None. With `masked`, a file's path is shown without its
    partition values.
    """
    if "java.lang.OutOfMemoryError" in text:
        return (
            "Spark ran out of memory. "
            "Raise spark.driver.memory (on a cluster, the executors') in spark.conf."
        )
    if "StatusCode.UNAVAILABLE" in text or "[RETRIES_EXCEEDED]" in text:
        return _SPARK_IS_GONE
    head = _extract_head(text)
    if _REFUSED_BY_POLICY.search(head):
        return (
            f"{head}\nA run needs a table's history, to know which of its writes have landed, and "
            "reads it at a fixed version. Exempt the identity that runs the flows from the table's "
            "policies, or take the masks and row filters off the table and give its readers a view "
            "that hides the same."
        )
    unreadable = _UNREADABLE_FILE.search(text)
    if unreadable and _CORRUPTION.search(text):
        file = unreadable[1]
        if masked:
            file = mask_partition_values(file)
        return (
            f"{file} is missing or damaged.\n"
            "If a VACUUM or a purge has just removed it, run again. Otherwise restore it from a "
            "backup, or delete what is left of it and run its table with --full-refresh."
        )
    return None


def _name_failure(text: str, causes: list[tuple[str, str]], class_name: str) -> str:
    """Return the most exact name of a failure that can quote no value: a condition or a class.

    This is all that a user is told when the failure's text may quote private rows. `causes` has the
    class and message of each Java cause, with the root cause last.
    """
    conditions: list[str] = _RAISED_CONDITION.findall(text)
    if conditions:
        return conditions[-1]
    if causes:
        root_class, _ = causes[-1]
        return root_class
    return class_name


def _summarize(text: str, causes: list[tuple[str, str]], class_name: str) -> str:
    """Return the head of an error's text, its root cause, or both if each adds something."""
    head = _extract_head(text)
    if not causes:
        return head
    root_class, root_text = causes[-1]
    root = _extract_head(root_text)
    if not _CONDITION.match(root_text):
        root = f"{root_class}: {root}".rstrip(": ")
    if root in head:
        return head
    if class_name == "AnalysisException" or "_FILE" in head:  # the head says where it happened
        return f"{head} {root}"
    return root


def mask_partition_values(path: str) -> str:
    """Return a data file's path with `*` for each partition value, which may be private.

    For example, `t/city=Lima/part-1.parquet` becomes `t/city=*/part-1.parquet`.
    """
    return re.sub(r"=[^/]*(?=/)", "=*", path)


def _read_full_text(error: BaseException) -> str:
    """Return an error's message with its chain of Java causes, which PySpark keeps apart.

    Of an error in a Python worker, only the last line is returned. If the JVM has died and cannot
    be asked, the result is our message that Spark has stopped.
    """
    dead_jvm_errors: tuple[type[Exception], ...] = (*gateway_errors(), OSError)
    try:  # reading either part may call the JVM
        if hasattr(error, "getStackTrace"):
            stack = error.getStackTrace()
        else:  # classic PySpark has no public way to the trace
            stack = getattr(error, "_stackTrace", None)
        text = str(error)
    except dead_jvm_errors:
        return _SPARK_IS_GONE
    if type(error).__name__ == "PythonException":  # a worker's traceback, with the error last
        return text.strip().splitlines()[-1]
    if stack:
        return f"{text}\nJVM stacktrace\n{stack}"
    return text


def _extract_head(text: str) -> str:
    """Return what precedes the first stack trace or query plan, as one plain line."""
    plain_text = _TERMINAL_COLOR.sub("", text)
    head = _END_OF_HEAD.split(plain_text, maxsplit=1)[0]
    return " ".join(_BOILERPLATE.sub("", head).split())


def silence_libraries() -> None:
    """Stop PySpark and py4j from logging each failure, with its stack, before they raise it."""
    from pyspark.logger import PySparkLogger

    for name in ("DataFrameQueryContextLogger", "SQLQueryContextLogger"):
        PySparkLogger.getLogger(name).setLevel(logging.CRITICAL)
    logging.getLogger("py4j").setLevel(logging.CRITICAL)
    logging.getLogger().addFilter(_is_not_from_py4j)  # it reports a dead JVM to the root logger


def _is_not_from_py4j(record: logging.LogRecord) -> bool:
    return record.module not in ("clientserver", "java_gateway")
