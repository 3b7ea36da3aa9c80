"""Changes a record table: a log-like table that grows by a few rows at a time.

`state/control.py` and `state/check_history.py` keep their tables this way, and hold the table's
lock around each call. No JVM is needed wherever `deltalake` reaches the table.
"""

from typing import Any

from dkops_assets.contracts.types.spark_types import Type
from dkops_assets.engine.session import Engine
from dkops_assets.graph.model import Place
from dkops_assets.tables.snapshot import Snapshot
from dkops_assets.tables.stores.store import store_for_records

_COMPACT_EVERY = 50  # commits, each of which leaves a small file


def append_records(
    engine: Engine, place: Place, types: dict[str, Type], records: list[dict[str, Any]]
) -> bool:
    """Append rows in one commit, creating the table if there is none.

    Args:
        types: The columns. The table gains any that it lacks.
        records: Each row's values, by column.

    Returns:
        Whether it is time to call `compact_records`.
    """
    import pyarrow as pa

    from dkops_assets.contracts.types.arrow_types import convert_to_arrow_type

    schema = pa.schema({name: convert_to_arrow_type(kind) for name, kind in types.items()})
    rows = pa.Table.from_pylist(records, schema)
    version = store_for_records(engine, place).append_records(engine, place, rows)
    return version is not None and version % _COMPACT_EVERY == 0


def update_records(table: Snapshot, values: dict[str, str], condition: str) -> None:
    """Set some columns in the rows that match a condition, in one commit.

    Args:
        values: A SQL expression for each column. Both Spark and `deltalake` must understand it.
        condition: A SQL condition, which both must understand too.
    """
    store_for_records(table.engine, table.place).update_records(table, values, condition)


def compact_records(engine: Engine, place: Place) -> None:
    """Join the table's small files. Call it only when `append_records` has asked for that."""
    store_for_records(engine, place).compact_records(engine, place)


def maintain_records(table: Snapshot) -> None:
    """Join the table's small files, and delete those that were replaced over a week ago."""
    store_for_records(table.engine, table.place).maintain_records(table)
