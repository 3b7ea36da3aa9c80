"""Which readers outside Spark cannot open a table that has a Delta feature."""

from collections.abc import Mapping, Sequence

from dkops_assets.tables.snapshot import StoredColumn

_PANDAS = 'pandas and Arrow (unless they read through engine="datafusion" or a QueryBuilder)'


def shut_out(properties: Mapping[str, str], columns: Sequence[StoredColumn] = ()) -> str | None:
    """Those that these new properties or columns lose, and why. None if they lose none."""
    given = {key.lower(): value.lower() for key, value in properties.items()}
    if given.get("delta.enabletypewidening") == "true":
        return "pandas, Arrow and Polars, which cannot read type widening"
    if given.get("delta.columnmapping.mode", "none") != "none":
        return f"Polars, {_PANDAS}, which cannot read column mapping"
    if any(column.type.contains("VARIANT") for column in columns):
        return f"Polars, {_PANDAS}, which cannot read VARIANT"
    if given.get("delta.enabledeletionvectors") == "true":
        return f"{_PANDAS}, which cannot read deletion vectors"
    return None
