"""Appends single rows to a log-like table, without a JVM wherever `deltalake` reaches it."""

from typing import Any

from deltalake import DeltaTable, write_deltalake
from deltalake.exceptions import DeltaError

from dkops_assets.contracts.types.spark_types import Type
from dkops_assets.engine.session import Engine
from dkops_assets.graph.model import Place
from dkops_assets.storage.files import spark_path
from dkops_assets.storage.lease import check_leases
from dkops_assets.tables.log.durability import is_on_disk, sync_commits
from dkops_assets.tables.log.folder import parse_entry
from dkops_assets.tables.schema.layout import FORMAT
from dkops_assets.tables.snapshot import (
    Snapshot,
    address,
    native_address,
    open_table,
    reaches_natively,
)
from dkops_assets.tables.upkeep.damage import check_data_files, refuse_faults

_CHECKPOINT_EVERY = 20  # commits
_COMPACT_EVERY = 50  # commits; each leaves a file of one row
_FULL_BYTES = 2**20  # a compaction fills files up to this size, and never copies them again


def update_records(table: Snapshot, column: str, value: str, condition: str) -> None:
    """With SQL that both engines understand."""
    if table.native:
        table.native.update({column: value}, predicate=condition)
    else:
        table.engine.spark.sql(
            f"UPDATE {address(table.place)} SET {column} = {value} WHERE {condition}"
        ).collect()


def append_record(
    engine: Engine, place: Place, types: dict[str, Type], record: dict[str, Any]
) -> bool:
    """Append one row. Return whether it is time to call `compact_records`."""
    import pyarrow as pa

    arrow = {"STRING": pa.string(), "LONG": pa.int64(), "TIMESTAMP": pa.timestamp("us", "UTC")}
    row = pa.Table.from_pylist(
        [record], pa.schema({name: arrow[kind.kind] for name, kind in types.items()})
    )
    location = str(place.location)
    if not reaches_natively(engine, place):
        writer = engine.spark.createDataFrame(row).write.format("delta").mode("append")
        writer.option("mergeSchema", True).save(spark_path(location))
        return False
    try:
        return _append(engine, place, row)
    except (DeltaError, OSError):
        damaged = open_table(engine, place)  # names the file, if damage is the cause
        if damaged and damaged.native:
            check_data_files(engine, place, damaged.native, opens_files=True)
        raise


def _append(engine: Engine, place: Place, row: Any) -> bool:
    location = str(place.location)
    with engine.storage.for_deltalake(location) as options:
        table = DeltaTable.create(
            native_address(location),
            row.schema,
            mode="ignore",
            configuration={FORMAT: "1", "delta.checkpointInterval": str(_CHECKPOINT_EVERY)},
            storage_options=options,
            raise_if_key_not_exists=False,
        )
    before = table.version()
    _check_recent_entries(engine, place, before)
    check_leases()
    write_deltalake(table, row, mode="append", schema_mode="merge")
    if is_on_disk(engine, place):
        first = before + 1 if before else 0  # the table may have been created just now
        sync_commits(location, range(first, table.version() + 1))
    return table.version() % _COMPACT_EVERY == 0


def compact_records(engine: Engine, place: Place) -> None:
    """Join the small files of a table that `deltalake` reaches. The caller holds its lock."""
    table = open_table(engine, place)
    assert table and table.native
    check_data_files(engine, place, table.native, opens_files=True)
    check_leases()
    table.native.optimize.compact(target_size=_FULL_BYTES)
    if is_on_disk(engine, place):
        sync_commits(str(place.location), range(table.version + 1, table.native.version() + 1))


def _check_recent_entries(engine: Engine, place: Place, newest: int) -> None:
    """Such a log is long, so look only at the entries that no checkpoint has yet, and in a bucket only at the last."""
    oldest = max(0, newest - _CHECKPOINT_EVERY) if is_on_disk(engine, place) else newest
    for version in range(oldest, newest + 1):
        path = f"{place.location}/_delta_log/{version:020}.json"
        content = engine.storage.read(path)
        if content is not None and parse_entry(content) is None:
            refuse_faults(engine, place, {path: "is cut short" if content else "is empty"})
