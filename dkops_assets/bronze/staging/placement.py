"""Decides whether files are read on this machine or by executors, for staging and for hashing."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from dkops_assets.engine.conf import LOOPBACK, get_master_url, is_local
from dkops_assets.engine.session import Engine, find_active_session
from dkops_assets.storage.files import FileInfo

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_LARGE_BYTES = 256 * 2**20
_SETTING = "spark.stage_on_executors_above"


class Placement(NamedTuple):
    """Where files are read, and the reason, in words that go into a run's details."""

    on_executors: bool
    reason: str
    is_fallback: bool = False  # the executors were chosen, and could not do it

    def __str__(self) -> str:
        place = "executors" if self.on_executors else "this machine"
        return f"on {place}, as {self.reason}"


def choose_placement(engine: Engine, files: Iterable[FileInfo]) -> Placement:
    """Return where to read files, judging by their size and without starting a JVM.

    The executors may still turn out to be unable to, and the caller then reads the files here.
    """
    limit = engine.settings.environment.spark.stage_on_executors_above
    size = sum(file.size for file in files)
    if limit is not None and size > limit:
        return Placement(True, f"the files are over {_SETTING}")
    if limit is not None:
        return Placement(False, f"the files are not over {_SETTING}")
    if size <= _LARGE_BYTES:
        return Placement(False, f"the files are not over {_LARGE_BYTES // 2**20} MiB")
    if not has_cluster(engine):
        return Placement(False, "Spark has no cluster")
    return Placement(True, f"the files are over {_LARGE_BYTES // 2**20} MiB")


def may_use_executors(engine: Engine) -> bool:
    """Tell whether a delivery that is large enough would be read by executors."""
    limit = engine.settings.environment.spark.stage_on_executors_above
    return limit is not None or has_cluster(engine)


def has_cluster(engine: Engine) -> bool:
    """Tell whether Spark's tasks run anywhere but on this machine's cores."""
    # A platform such as Databricks brings its own Spark, which counts as a cluster.
    if engine.settings.platform.provides_spark:
        return True
    if engine.has_running_spark or find_active_session() is not None:
        if _is_server_elsewhere(engine.spark):
            return True
        return not is_local(engine.spark.conf.get("spark.master", None) or "")
    return not is_local(get_master_url(engine.project))


def _is_server_elsewhere(spark: SparkSession) -> bool:
    """Tell whether a session is a Spark Connect client of a server on another machine."""
    is_connect = type(spark).__module__.startswith("pyspark.sql.connect.")
    return is_connect and spark.client.host not in ("localhost", LOOPBACK, "::1", "[::1]")
