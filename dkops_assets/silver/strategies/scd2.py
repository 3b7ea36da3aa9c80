"""The strategy `scd2`: one row for each version of a key, with the time in which it was valid.

It keeps no summary. An event that changed nothing still matters, because a late event may come to
stand before it, and then it does change something.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from dkops_assets.contracts.types.spark_types import quote_name
from dkops_assets.engine.sql import all_of, make_comparable, quote_literal, quote_names
from dkops_assets.graph.technical_columns import IS_CURRENT, VALID_FROM, VALID_TO
from dkops_assets.silver.strategies.model import DELETE, EventShape, Strategy, pick_first

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

# Columns that start like this describe the load and not the data, so they open no version.
_LOAD_PREFIXES = ("_ingested_", "_source_file", "_kafka_", "_silver_")


def timeline_window(shape: EventShape) -> str:
    """Return the SQL window that has the events of one key, in the order of their watermarks."""
    return shape.window_by_key(quote_names(shape.watermarks))


def pick_one_per_moment(shape: EventShape, events: DataFrame) -> DataFrame:
    """Return, of the events that share a key and a watermark, only the last to arrive."""
    return pick_first(events, (*shape.keys, *shape.watermarks), shape.newest_first)


def list_compared_columns(shape: EventShape) -> list[str]:
    """Return the columns in which a new value can open a version."""
    ignored = {name.lower() for name in (*shape.keys, *shape.watermark_names)}
    return [
        name
        for name in shape.types
        if name.lower() not in ignored and not name.startswith(_LOAD_PREFIXES)
    ]


def change_condition(shape: EventShape, columns: Sequence[str]) -> str:
    """Return SQL that is true for an event that opens or closes a version.

    A delete closes a version if one is open. Any other event opens one, unless the open version
    already has the same values.

    Args:
        columns: The columns whose values are compared.
    """
    timeline = timeline_window(shape)
    has_no_open_version = f"lag({DELETE}, 1, true) OVER ({timeline})"
    conditions = [f"NOT {has_no_open_version}"]
    for name in columns:
        value = make_comparable(quote_name(name), shape.types[name])
        conditions.append(f"{value} <=> lag({value}) OVER ({timeline})")
    is_repetition = all_of(conditions)
    return f"CASE WHEN {DELETE} THEN NOT {has_no_open_version} ELSE NOT {is_repetition} END"


def _derive_rows(shape: EventShape, events: DataFrame) -> DataFrame:
    """Return the versions of each key. A version is valid until the key's next change.

    For example:

        at=2  Lima             Lima   from 2 to 4
        at=3  Lima       ->
        at=4  Quito            Quito  from 4 to 5
        at=5  (delete)
    """
    is_change = change_condition(shape, list_compared_columns(shape))
    marked = pick_one_per_moment(shape, events).selectExpr("*", f"{is_change} AS __changes")
    start = _version_start(shape)
    end = f"lead({start}) OVER ({timeline_window(shape)})"
    changes = marked.where("__changes")
    dated = changes.selectExpr("*", f"{start} AS {VALID_FROM}", f"{end} AS {VALID_TO}")
    versions = dated.where(f"NOT {DELETE}")
    is_current = f"{VALID_TO} IS NULL AS {IS_CURRENT}"
    return versions.selectExpr(*shape.quoted_columns, VALID_FROM, VALID_TO, is_current)


def _version_start(shape: EventShape) -> str:
    """Return SQL for the start of an event's version: its watermark, or a STRUCT of several."""
    if len(shape.watermarks) == 1:
        return shape.watermarks[0]
    pairs = zip(shape.watermark_names, shape.watermarks, strict=True)
    fields = ", ".join(f"{quote_literal(name)}, {column}" for name, column in pairs)
    return f"named_struct({fields})"


STRATEGY = Strategy(_derive_rows)
