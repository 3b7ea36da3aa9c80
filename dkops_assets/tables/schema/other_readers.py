"""Tells which tools outside Spark cannot open a table that uses a Delta feature.

`dkops plan` shows the answer beside a step that would turn such a feature on.
"""

from collections.abc import Mapping, Sequence

from dkops_assets.tables.snapshot import StoredColumn

_PANDAS = 'pandas and Arrow (unless they read through engine="datafusion" or a QueryBuilder)'


def describe_lost_readers(
    properties: Mapping[str, str], columns: Sequence[StoredColumn] = ()
) -> str | None:
    """Name the tools that can no longer read a table after a change, and why. None if all can.

    Args:
        properties: The table properties that the change sets.
        columns: The columns that the change adds.
    """
    lowered = {key.lower(): value.lower() for key, value in properties.items()}
    if lowered.get("delta.enabletypewidening") == "true":
        return "pandas, Arrow and Polars, which cannot read type widening"
    if lowered.get("delta.columnmapping.mode", "none") != "none":
        return f"Polars, {_PANDAS}, which cannot read column mapping"
    if any(column.type.contains("VARIANT") for column in columns):
        return f"Polars, {_PANDAS}, which cannot read VARIANT"
    if lowered.get("delta.enabledeletionvectors") == "true":
        return f"{_PANDAS}, which cannot read deletion vectors"
    return None
