"""Finds the JSON text, the faults and the metadata of Kafka's messages, for `planner`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from dkops_assets.bronze.streams.pulls import Pull
from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.contracts.models.table import TableKeys
from dkops_assets.engine.sql import quote_literal
from dkops_assets.graph.technical_columns import KAFKA_COLUMNS, TOMBSTONE, technical_columns

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_NO_VALUE = 'has no value. If it is a tombstone, set source.kafka.tombstones to "skip" or "delete"'
_NO_KEY = "is a tombstone whose key is not a JSON object, so it does not say which row to delete"
_REGISTRY_PREFIX = (
    "starts with a Schema Registry prefix (a zero byte and a schema's id). Produce it as plain JSON"
)


def describe_messages(
    messages: DataFrame, origin: Mapping[str, str], contract: IngestionContract, table: TableKeys
) -> Pull:
    """Return Kafka's messages as a pull, with SQL for each one's JSON, fault and metadata.

    Args:
        messages: The rows of Spark's Kafka reader.
        origin: By column name, SQL that says where a message comes from.
        contract: Says what becomes of tombstones, which are messages without a value.
        table: Decides which of Kafka's metadata columns are kept.
    """
    source = contract.source
    # Messages wait in an inbox table. If the first release wrote that, it has no `key` column.
    key = "key" if "key" in messages.columns else "CAST(NULL AS BINARY)"
    deletes = source.tombstones == "delete"
    body = f"coalesce(value, {key})" if deletes else "value"
    # True if the text starts with `{`, after any spaces.
    is_object = f"coalesce(CAST({body} AS STRING) RLIKE '^[ ]*[{{]', false)"
    faults = {
        _build_prefix_condition(body): _REGISTRY_PREFIX,
        f"value IS NULL AND NOT {is_object}": _NO_KEY if deletes else _NO_VALUE,
        f"NOT is_valid_utf8(CAST({body} AS STRING))": "is not UTF-8 text",
    }
    error = " ".join(
        f"WHEN {condition} THEN {quote_literal(cause)}" for condition, cause in faults.items()
    )
    # SQL for each of KAFKA_COLUMNS, in their order.
    values = (
        "topic",
        "partition",
        "offset",
        "timestamp",
        _build_text_sql("value"),
        _build_text_sql(key),
    )
    stored = technical_columns(table, contract)
    metadata = {
        name: sql for name, sql in zip(KAFKA_COLUMNS, values, strict=True) if name in stored
    }
    if source.tombstones != "invalid":
        metadata[TOMBSTONE] = "value IS NULL"
    return Pull(messages, None, _build_text_sql(body), f"CASE {error} END", {**origin, **metadata})


def _build_prefix_condition(data: str) -> str:
    """Return SQL that tells whether bytes start with a Schema Registry prefix.

    The prefix is a zero byte, and then four bytes with a schema's id.
    """
    return f"(length({data}) >= 5 AND startswith({data}, X'00'))"


def _build_text_sql(data: str) -> str:
    """Return SQL that gives bytes as text, or as Base64 if they are not text."""
    text = f"CAST({data} AS STRING)"
    is_text = f"is_valid_utf8({text}) AND NOT {_build_prefix_condition(data)}"
    return f"CASE WHEN {is_text} THEN {text} ELSE base64({data}) END"
