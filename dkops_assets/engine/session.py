"""A project's Spark session and storage. Spark is started or reached only when it is first needed."""

import atexit
import os
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

from dkops_assets.background import in_background
from dkops_assets.engine.failures import explain, is_engine_failure, silence_libraries
from dkops_assets.engine.forecast import Forecast
from dkops_assets.errors import ContractError, DkopsError, EngineError
from dkops_assets.governance.evaluation import start_review
from dkops_assets.governance.privacy import FlowCodeError, Privacy
from dkops_assets.graph.model import Consumer, Entity
from dkops_assets.graph.project import Project
from dkops_assets.storage.files import Storage

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

T = TypeVar("T")
# After one of these, a JVM may fail in the same way for as long as it lives, so it is not kept warm.
_LASTING_FAILURE = re.compile("ran out of memory|NoClassDefFoundError|ExceptionInInitializerError")


class Engine:
    def __init__(
        self, project: Project, spark: "SparkSession | None" = None, verbose: bool = False
    ) -> None:
        self.project = project
        self.settings = project.settings
        self.storage = Storage(project.settings.environment.storage_options)
        self.forecast: Callable[[], Forecast] = (
            Forecast  # asked only if the session is ours to tune
        )
        self.has_purged = False  # if so, `close` also removes what Spark's memory, spill and logs hold of old rows
        self._given, self._verbose = spark, verbose
        self._spark: SparkSession | None = None
        self._failure: EngineError | None = None
        self._closing = ExitStack()
        self._starting = threading.Lock()

    @cached_property
    def privacy(self) -> Privacy:
        return Privacy(start_review(self.project))

    @property
    def started(self) -> bool:
        return self._spark is not None

    @property
    def has_running_spark(self) -> bool:
        """Whether this engine has a session or a Connect server already, so that using Spark starts no JVM."""
        has_server = self.settings.environment.spark.remote or os.environ.get("SPARK_REMOTE")
        return self._spark is not None or self._given is not None or bool(has_server)

    @property
    def spark(self) -> "SparkSession":
        """A failed start is raised again at once, so that every asset of a run does not wait for it."""
        with self._starting:
            if self._failure:
                raise self._failure
            if self._spark is None:
                from dkops_assets.engine.connection import open_session

                try:
                    with self.errors():
                        if not self._verbose:
                            silence_libraries()
                        session = open_session(
                            self.project, self._given, self._verbose, self.forecast
                        )
                        self._spark = self._closing.enter_context(session)
                    if (
                        self._given is None
                    ):  # frames outlive the reader that made them, so the session must too
                        atexit.register(self.close)
                except EngineError as error:
                    self._failure = EngineError(self.settings.redact(str(error)))
                    raise self._failure from error
            return self._spark

    def start_during(self, work: Callable[[], T]) -> T:
        """For work that needs no Spark. The session starts on this thread, as only there is it the active one."""
        done = in_background(work)
        with suppress(EngineError):  # it is raised again when the session is first used
            _ = self.spark
        return done.result()

    def close(self) -> None:
        """Stops a session that was started here. One that was given or found is left as it was."""
        self._spark = None
        atexit.unregister(self.close)
        if not self.has_purged:
            self._closing.close()
            return
        from dkops_assets.engine.warm.record import erasing_traces

        self.has_purged = False
        with erasing_traces(self.settings):
            self._closing.close()

    def errors_of(self, reader: Entity | Consumer) -> AbstractContextManager[None]:
        """Like `errors`, for work on the rows of a table or a consumer. No error quotes a value that is hidden."""
        return self.errors(masked=self.privacy.touches_hidden(reader))

    @contextmanager
    def errors(self, masked: bool = False) -> Iterator[None]:
        """Turns the exceptions of Spark and deltalake into a short EngineError. With `masked` it quotes no data."""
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
            message = explain(error, masked)
            if self.started and _LASTING_FAILURE.search(message):
                from dkops_assets.engine.warm.record import retire_engine

                retire_engine(self.settings)
            raise EngineError(self.settings.redact(message)) from error
