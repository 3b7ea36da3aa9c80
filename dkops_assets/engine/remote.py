"""Reaches a Spark that runs elsewhere: a Spark Connect server, Databricks, or a cluster's master.

`connection.py` chooses among these. Each fails early, with a message that names the setting.
"""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from dkops_assets.errors import EngineError

_TIMEOUT_SECONDS = 15
# This variable tells pyspark.sql.functions to build Connect's kind of column.
_CONNECT_MODE = "SPARK_CONNECT_MODE_ENABLED"


@contextmanager
def connect_server(url: str) -> Iterator[SparkSession]:
    """Give a new session on a Spark Connect server, and stop it after the block.

    Raises:
        EngineError: The URL is invalid, or the server is silent, refuses the login or lacks Delta.
    """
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
            grpc.channel_ready_future(probe).result(timeout=_TIMEOUT_SECONDS)
        except grpc.FutureTimeoutError:
            raise EngineError(
                "The Spark Connect server of spark.remote does not answer.\n"
                "Start it, or correct the URL. A token needs TLS, except on localhost."
            ) from None
    with _enable_connect_mode():
        spark: Any = ConnectSession.builder.channelBuilder(channels).create()
        try:
            # By default, the client retries a server that has gone for ten minutes.
            spark.client.set_retry_policies([DefaultPolicy(max_retries=5)])
            _require_delta(spark)
            yield spark
        finally:
            spark.client.set_retry_policies([])
            spark.stop()


def _require_delta(spark: SparkSession) -> None:
    """Raise EngineError if a Connect server lacks Delta, or refuses this first request's login."""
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
            "Start it with Delta's jars, its spark.sql.extensions and its "
            "spark.sql.catalog.spark_catalog."
        )


@contextmanager
def connect_databricks(url: str | None) -> Iterator[SparkSession]:
    """Give the workspace's own session, or outside a workspace one through Databricks Connect.

    The workspace's session is shared, and so is never stopped.

    Args:
        url: The cluster to connect to. With None, the DATABRICKS_* variables name it.

    Raises:
        EngineError: Databricks Connect is not installed, or cannot reach the workspace.
    """
    if "DATABRICKS_RUNTIME_VERSION" in os.environ and not url:
        yield SparkSession.builder.getOrCreate()
        return
    try:
        from databricks.connect import DatabricksSession
    except ImportError:
        raise EngineError(
            'Outside a workspace, "runtime: databricks" needs Databricks Connect, which '
            "conflicts with pyspark.\n"
            'Install databricks-connect as "Install without PySpark" in '
            "docs/guides/run-on-databricks.md shows."
        ) from None
    with _enable_connect_mode():
        try:
            builder = DatabricksSession.builder
            if url:
                builder = builder.remote(url)
            spark = builder.getOrCreate()
        except Exception as error:  # it raises plain Exception for a missing setting
            cause = " ".join(str(error).split())[:300]
            raise EngineError(
                f"Databricks cannot be reached: {cause}\n"
                "Set DATABRICKS_HOST, DATABRICKS_TOKEN and DATABRICKS_CLUSTER_ID, "
                "or DATABRICKS_CONFIG_PROFILE, or spark.remote."
            ) from error
        try:
            yield spark
        finally:
            spark.stop()


@contextmanager
def _enable_connect_mode() -> Iterator[None]:
    """Make PySpark's functions build columns for Spark Connect during the block."""
    was_on = _CONNECT_MODE in os.environ
    os.environ[_CONNECT_MODE] = "1"
    try:
        yield
    finally:
        if not was_on:
            os.environ.pop(_CONNECT_MODE, None)


def require_master(master: str) -> None:
    """Raise EngineError if a standalone (spark://) master answers at none of its addresses.

    Spark itself would try for a minute, and then fail without naming the master.
    """
    if not master.startswith("spark://"):
        return
    for address in master.removeprefix("spark://").split(","):
        host, _, port = address.rstrip("/").rpartition(":")
        is_valid_port = port.isdecimal() and int(port) <= 65535
        if is_valid_port and is_listening(host.strip("[]"), int(port)):
            return
    raise EngineError(
        f"The Spark master {master} does not answer.\n"
        "Start it, or correct spark.master in dkops.yaml."
    )


def is_listening(host: str, port: int) -> bool:
    """Tell whether a TCP connection to an address succeeds within five seconds."""
    try:
        socket.create_connection((host, port), timeout=5).close()
    except OSError:
        return False
    return True
