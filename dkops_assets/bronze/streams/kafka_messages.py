"""Finds the JSON text, the faults and the metadata of Kafka's messages. `streams` calls it for each pull."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from dkops_assets.bronze.streams.pulls import Pull
from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.contracts.models.table import TableKeys
from dkops_assets.engine.sql import literal
from dkops_assets.graph.technical_columns import KAFKA_COLUMNS, TOMBSTONE, technical_columns

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_NO_VALUE = 'has no value. If it is a tombstone, set source.kafka.tombstones to "skip" or "delete"'
_NO_KEY = "is a tombstone whose key is not a JSON object, so it does not say which row to delete"
_REGISTRY = (
    "starts with a Schema Registry prefix (a zero byte and a schema's id). Produce it as plain JSON"
)


def describe_messages(
    messages: DataFrame, origin: Mapping[str, str], contract: IngestionContract, table: TableKeys
) -> Pull:
    """Return the pull of these messages. Each carries the columns in `origin`, and the metadata that the table has."""
    source = contract.source
    key = (
        "key" if "key" in messages.columns else "CAST(NULL AS BINARY)"
    )  # an inbox of the first release has none
    deletes = source.tombstones == "delete"
    body = f"coalesce(value, {key})" if deletes else "value"
    faults = {
        _has_prefix(body): _REGISTRY,
        f"value IS NULL AND NOT coalesce(CAST({body} AS STRING) RLIKE '^[ ]*[{{]', false)": _NO_KEY
        if deletes
        else _NO_VALUE,
        f"NOT is_valid_utf8(CAST({body} AS STRING))": "is not UTF-8 text",
    }
    error = " ".join(
        f"WHEN {condition} THEN {literal(cause)}" for condition, cause in faults.items()
    )
    values = ("topic", "partition", "offset", "timestamp", _text("value"), _text(key))
    stored = technical_columns(table, contract)
    metadata = {
        name: sql for name, sql in zip(KAFKA_COLUMNS, values, strict=True) if name in stored
    }
    if source.tombstones != "invalid":
        metadata[TOMBSTONE] = "value IS NULL"
    return Pull(messages, None, _text(body), f"CASE {error} END", {**origin, **metadata})


def _has_prefix(data: str) -> str:
    return f"(length({data}) >= 5 AND startswith({data}, X'00'))"


def _text(data: str) -> str:
    """Base64 for what is not text."""
    text = f"CAST({data} AS STRING)"
    return f"CASE WHEN is_valid_utf8({text}) AND NOT {_has_prefix(data)} THEN {text} ELSE base64({data}) END"
