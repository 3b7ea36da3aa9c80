"""Sessions on a Spark that runs elsewhere: a Spark Connect server, or Databricks."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from dkops_assets.errors import EngineError

_PATIENCE_SECONDS = 15
_CONNECT_MODE = (
    "SPARK_CONNECT_MODE_ENABLED"  # tells pyspark.sql.functions which kind of column to build
)


@contextmanager
def connect(url: str) -> Iterator[SparkSession]:
    """A session of its own on a Spark Connect server."""
    import grpc
    from pyspark.sql.connect.client.core import DefaultChannelBuilder
    from pyspark.sql.connect.client.retries import DefaultPolicy
    from pyspark.sql.connect.session import SparkSession as ConnectSession

    try:
        channels = DefaultChannelBuilder(url)
    except (PySparkException, ValueError):
        raise EngineError(
            "spark.remote is not a Spark Connect URL.\nWrite it as sc://host:port/;token=..."
        ) from None
    with channels.toChannel() as probe:
        try:
            grpc.channel_ready_future(probe).result(timeout=_PATIENCE_SECONDS)
        except grpc.FutureTimeoutError:
            raise EngineError(
                "The Spark Connect server of spark.remote does not answer.\n"
                "Start it, or correct the URL. A token needs TLS, except on localhost."
            ) from None
    with _connect_mode():
        spark: Any = ConnectSession.builder.channelBuilder(channels).create()
        try:
            spark.client.set_retry_policies(
                [DefaultPolicy(max_retries=5)]
            )  # by default it waits ten minutes
            _require_delta(spark)
            yield spark
        finally:
            spark.client.set_retry_policies([])
            spark.stop()


def _require_delta(spark: SparkSession) -> None:
    try:
        extensions = spark.conf.get("spark.sql.extensions", "")
    except PySparkException as error:
        if "UNAUTHENTICATED" not in str(error) and "PERMISSION_DENIED" not in str(error):
            raise
        raise EngineError(
            "The Spark Connect server refused the login.\nCheck the token in spark.remote."
        ) from error
    if "delta" not in str(extensions).lower():
        raise EngineError(
            "The Spark Connect server of spark.remote runs without Delta.\n"
            "Start it with Delta's jars, its spark.sql.extensions and its spark.sql.catalog.spark_catalog."
        )


@contextmanager
def databricks(url: str | None) -> Iterator[SparkSession]:
    """The workspace's own session, which is shared and so never stopped, or one through Databricks Connect."""
    if "DATABRICKS_RUNTIME_VERSION" in os.environ and not url:
        yield SparkSession.builder.getOrCreate()
        return
    try:
        from databricks.connect import DatabricksSession
    except ImportError:
        raise EngineError(
            'Outside a workspace, "runtime: databricks" needs Databricks Connect, which conflicts with pyspark.\n'
            'Install databricks-connect as "Install without PySpark" in docs/guides/run-on-databricks.md shows.'
        ) from None
    with _connect_mode():
        try:
            spark = (
                DatabricksSession.builder.remote(url) if url else DatabricksSession.builder
            ).getOrCreate()
        except Exception as error:  # it raises plain Exception for a missing setting
            raise EngineError(
                f"Databricks cannot be reached: {' '.join(str(error).split())[:300]}\nSet DATABRICKS_HOST,"
                " DATABRICKS_TOKEN and DATABRICKS_CLUSTER_ID, or DATABRICKS_CONFIG_PROFILE, or spark.remote."
            ) from error
        try:
            yield spark
        finally:
            spark.stop()


@contextmanager
def _connect_mode() -> Iterator[None]:
    was_on = _CONNECT_MODE in os.environ
    os.environ[_CONNECT_MODE] = "1"
    try:
        yield
    finally:
        if not was_on:
            os.environ.pop(_CONNECT_MODE, None)


def require_master(master: str) -> None:
    """Spark tries a standalone master for a minute, and then fails without naming it."""
    if not master.startswith("spark://"):
        return
    for address in master.removeprefix("spark://").split(","):
        host, _, port = address.rstrip("/").rpartition(":")
        if port.isdecimal() and int(port) < 1 << 16 and is_listening(host.strip("[]"), int(port)):
            return
    raise EngineError(
        f"The Spark master {master} does not answer.\nStart it, or correct spark.master in dkops.yaml."
    )


def is_listening(host: str, port: int) -> bool:
    try:
        socket.create_connection((host, port), timeout=5).close()
    except OSError:
        return False
    return True
