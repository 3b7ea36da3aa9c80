"""The `Engine`, which carries a project, its storage and its Spark through all the layers.

Spark is started or reached only when it is first needed, so a run with nothing to do never pays
for it. For the same reason, this module imports PySpark only inside functions.
"""

import atexit
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from dkops_assets.background import in_background
from dkops_assets.engine.failures import (
    explain_failure,
    is_engine_failure,
    is_query_failure,
    silence_libraries,
)
from dkops_assets.engine.forecast import Forecast
from dkops_assets.errors import ContractError, DkopsError, EngineError, QueryError
from dkops_assets.governance.evaluation import start_review
from dkops_assets.governance.privacy import FlowCodeError, Privacy
from dkops_assets.graph.model import Consumer, Entity, Place
from dkops_assets.graph.project import Project
from dkops_assets.storage.files import Storage

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

T = TypeVar("T")
# After one of these, a JVM may fail in the same way for as long as it lives, so it is not reused.
_LASTING_FAILURE = re.compile("ran out of memory|NoClassDefFoundError|ExceptionInInitializerError")


class Engine:
    """A project's access to its storage and to Spark.

        engine = Engine(project)
        with engine.errors():
            engine.spark.sql("SELECT 1").collect()
        engine.close()

    Args:
        spark: A session to use instead of starting one. It is never stopped.
        verbose: Show the output of the JVM and the libraries on standard error.

    Attributes:
        project: The project. Under `defer_to`, it is a copy that knows which tables are deferred.
        forecast: Estimates the coming work. It is called only if we start Spark, to tune it.
        has_purged: Set by a purge, which deletes a table's history for good. `close` then also
            removes what Spark's memory, spill and logs hold of the old rows.
        kept_tables: Inside `keep_tables_open`, each opened table's log listing and snapshot.
    """

    def __init__(
        self, project: Project, spark: "SparkSession | None" = None, verbose: bool = False
    ) -> None:
        self.project = _attach_deferral(project)
        self.settings = project.settings
        self.storage = Storage(project.settings.environment.storage_options)
        self.forecast: Callable[[], Forecast] = Forecast
        self.has_purged = False
        self.kept_tables: dict[Place, tuple[Any, Any]] | None = None
        self._callers_session = spark
        self._verbose = verbose
        self._spark: SparkSession | None = None
        self._start_error: EngineError | None = None
        self._cleanup = ExitStack()
        self._start_lock = threading.Lock()

    @cached_property
    def privacy(self) -> Privacy:
        """The judge of which values may appear in messages and previews."""
        return Privacy(start_review(self.project))

    @property
    def started(self) -> bool:
        """Whether this engine has opened its Spark session, and not closed it."""
        return self._spark is not None

    @property
    def has_running_spark(self) -> bool:
        """Whether there is a session or a Connect server already, so that no JVM need start.

        Callers use this to decide whether asking Spark a small question is cheap.
        """
        has_server = self.settings.environment.spark.remote or os.environ.get("SPARK_REMOTE")
        return self._spark is not None or self._callers_session is not None or bool(has_server)

    @property
    def spark(self) -> "SparkSession":
        """The Spark session, which is opened on first use.

        Raises:
            EngineError: Spark cannot be started or reached. Later uses raise the same error at
                once, so that each asset of a run does not wait for another failure.
        """
        with self._start_lock:
            if self._start_error:
                raise self._start_error
            if self._spark is None:
                try:
                    self._spark = self._open_session()
                except EngineError as error:
                    self._start_error = EngineError(self.settings.redact(str(error)))
                    raise self._start_error from error
            return self._spark

    def _open_session(self) -> "SparkSession":
        """Open a session that lasts until `close` is called, or Python exits."""
        from dkops_assets.engine.connection import open_session

        with self.errors():
            if not self._verbose:
                silence_libraries()
            opening = open_session(
                self.project, self._callers_session, self._verbose, self.forecast
            )
            session = self._cleanup.enter_context(opening)
        if self._callers_session is None:
            # Frames outlive the reader that made them, so the session must too.
            atexit.register(self.close)
        return session

    def start_during(self, work: Callable[[], T]) -> T:
        """Start Spark while `work`, which must not need Spark, runs. Return the work's result.

        The work gets the other thread, since a session is active only on the thread that starts it.
        """
        future = in_background(work)
        with suppress(EngineError):  # it is raised again when the session is first used
            _ = self.spark
        return future.result()

    def close(self) -> None:
        """Stop a session that this engine started. Leave one that it borrowed as it was before.

        After a purge, this also stops the warm engine (the JVM that is kept between commands) and
        deletes the JVMs' logs, since both may hold purged rows.
        """
        self._spark = None
        atexit.unregister(self.close)
        if not self.has_purged:
            self._cleanup.close()
            return
        from dkops_assets.engine.warm.record import erase_traces_after

        self.has_purged = False
        with erase_traces_after(self.settings):
            self._cleanup.close()

    def errors_of(self, reader: Entity | Consumer) -> AbstractContextManager[None]:
        """Return `errors()` for work on a table or consumer, masked if it has hidden values.

        `reader` is the table that is being built, or the consumer that is being served. Hidden
        values are masked or private ones, which no message may quote.
        """
        return self.errors(masked=self.privacy.touches_hidden(reader))

    @contextmanager
    def errors(self, masked: bool = False) -> Iterator[None]:
        """Turn the exceptions that Spark and deltalake raise in the block into a short EngineError.

        Args:
            masked: Withhold every message that may quote rows, also that of a user's flow.
        """
        try:
            yield
        except FlowCodeError as error:
            if not masked:
                raise
            withheld = "Its message is withheld, because it may quote protected values."
            raise ContractError(f"{error.without_text}. {withheld}") from error
        except DkopsError:
            raise
        except Exception as error:
            if not is_engine_failure(error):
                raise
            message = explain_failure(error, masked)
            # Keep later commands from borrowing a JVM that this failure may have spoilt.
            if self.started and _LASTING_FAILURE.search(message):
                from dkops_assets.engine.warm.record import retire_engine

                retire_engine(self.settings)
            error_class = QueryError if is_query_failure(error) else EngineError
            raise error_class(self.settings.redact(message)) from error


def _attach_deferral(project: Project) -> Project:
    """Return the project, with decisions of its own if it defers to another environment.

    Doing this for every engine means that no command can forget it, and that a process which lives
    long decides anew for each run.
    """
    if not project.settings.environment.defer_to or project.deferral:
        return project
    from dkops_assets.deferral.decision import Deferral

    return replace(project, deferral=Deferral(project))


def find_active_session() -> "SparkSession | None":
    """Return the session that this process has already, as a notebook does, or None.

    This never loads PySpark: a process that has not imported it has no session.
    """
    if "pyspark.sql" not in sys.modules:
        return None
    from pyspark.errors import PySparkException
    from pyspark.sql import SparkSession

    try:
        return SparkSession.active()
    except PySparkException:
        return None
