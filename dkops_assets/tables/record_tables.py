"""Changes a record table: a log-like table that grows by one row at a time.

`state/control.py` keeps the control table this way, and holds its lock around each call. No JVM is
needed wherever `deltalake` reaches the table.
"""

from typing import Any

from dkops_assets.contracts.types.spark_types import Type
from dkops_assets.engine.session import Engine
from dkops_assets.graph.model import Place
from dkops_assets.tables.snapshot import Snapshot
from dkops_assets.tables.stores.store import store_for_records

_COMPACT_EVERY = 50  # commits, each of which leaves a file of one row


def append_record(
    engine: Engine, place: Place, types: dict[str, Type], record: dict[str, Any]
) -> bool:
    """Append one row, creating the table if there is none.

    Args:
        types: The columns, each a STRING, a LONG or a TIMESTAMP. The table gains any that it lacks.
        record: The row's values, by column.

    Returns:
        Whether it is time to call `compact_records`.
    """
    import pyarrow as pa

    arrow_types = {
        "STRING": pa.string(),
        "LONG": pa.int64(),
        "TIMESTAMP": pa.timestamp("us", "UTC"),
    }
    schema = pa.schema({name: arrow_types[kind.kind] for name, kind in types.items()})
    row = pa.Table.from_pylist([record], schema)
    version = store_for_records(engine, place).append_record(engine, place, row)
    return version is not None and version % _COMPACT_EVERY == 0


def update_records(table: Snapshot, column: str, value: str, condition: str) -> None:
    """Set one column in the rows that match a condition.

    Args:
        value: A SQL expression. Both Spark and `deltalake` must understand it.
        condition: A SQL condition, which both must understand too.
    """
    store_for_records(table.engine, table.place).update_records(table, column, value, condition)


def compact_records(engine: Engine, place: Place) -> None:
    """Join the table's small files. Call it only when `append_record` has asked for that."""
    store_for_records(engine, place).compact_records(engine, place)
