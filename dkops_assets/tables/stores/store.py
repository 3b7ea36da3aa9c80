"""Chooses the store, delta-spark or `deltalake`, for every operation that changes a table.

This is the only place where that choice is made. A caller asks the function for its operation, and
then calls the method of `Store` on the result:

    store_to_maintain().vacuum(table)

`deltalake` is preferred where it gives the same result, because it needs no JVM.
"""

from __future__ import annotations

from dkops_assets.engine.session import Engine
from dkops_assets.graph.model import Place
from dkops_assets.tables.files.file_groups import Group, limit_to_budget
from dkops_assets.tables.schema.layout import Layout
from dkops_assets.tables.snapshot import Snapshot, StoredColumn, reaches_natively
from dkops_assets.tables.stores import eligibility
from dkops_assets.tables.stores.delta_spark import DeltaSparkStore
from dkops_assets.tables.stores.deltalake_store import DeltalakeStore
from dkops_assets.tables.stores.interface import Store as Store
from dkops_assets.tables.write import Write

# Operations that both stores have.


def store_to_create(engine: Engine, layout: Layout) -> Store:
    """Return the store that creates a table with this layout."""
    if eligibility.can_create(engine, layout):
        return DeltalakeStore()
    return DeltaSparkStore()


def store_to_write(table: Snapshot, write: Write) -> Store:
    """Return the store that commits this append, replacement, merge or delete."""
    if eligibility.can_write(table, write):
        return DeltalakeStore()
    return DeltaSparkStore()


def commits_without_spark(engine: Engine, layout: Layout, table: Snapshot | None) -> bool:
    """Tell whether a load can expect to commit without a JVM, before its rows are known.

    Args:
        layout: What the contract asks of the table.
        table: The stored table, or None if the load will create it.
    """
    if table:
        return eligibility.is_writable(table)
    return eligibility.can_create(engine, layout)


def store_to_append_columns(table: Snapshot, columns: tuple[StoredColumn, ...]) -> Store:
    """Return the store that adds these nullable columns after the table's last column."""
    if eligibility.can_append_columns(table, columns):
        return DeltalakeStore()
    return DeltaSparkStore()


def store_to_set_property(table: Snapshot) -> Store:
    """Return the store that sets one of our own properties on the table."""
    if eligibility.is_writable(table):
        return DeltalakeStore()
    return DeltaSparkStore()


def store_to_compact(table: Snapshot, groups: list[Group]) -> tuple[Store, list[Group]]:
    """Return the store that joins a table's small files, and the groups that it is to join.

    No JVM is started for a compaction. If some files need Spark and none is running, they stay as
    they are, so fewer groups may come back than were given, or none.
    """
    copyable_groups = eligibility.choose_copyable_groups(table, groups)
    if copyable_groups != groups and table.engine.started:
        return DeltaSparkStore(), groups
    return DeltalakeStore(), limit_to_budget(copyable_groups)


def store_to_purge(table: Snapshot) -> Store:
    """Return the store that deletes a table's history: `deltalake` wherever it reaches."""
    if table.native:
        return DeltalakeStore()
    return DeltaSparkStore()


def store_for_records(engine: Engine, place: Place) -> Store:
    """Return the store that changes a log-like table: `deltalake` wherever it reaches.

    A log-like table, such as the control table, grows by one row at a time.
    """
    if reaches_natively(engine, place):
        return DeltalakeStore()
    return DeltaSparkStore()


# Operations that only delta-spark has.


def store_to_alter() -> Store:
    """Return the store for `run_step` and `reshape`: always delta-spark, as both need Spark SQL."""
    return DeltaSparkStore()


def store_to_maintain() -> Store:
    """Return the store for `optimize`, `vacuum` and `rewrite_hidden_values`: always delta-spark."""
    return DeltaSparkStore()


def store_for_catalog() -> Store:
    """Return the store that registers, drops and renames catalog names: always delta-spark."""
    return DeltaSparkStore()


def store_for_inbox() -> Store:
    """Return the store of a table that a Spark stream fills: always delta-spark."""
    return DeltaSparkStore()


def store_to_shut_out_writers() -> Store:
    """Return the store for `shut_out_writers`: always delta-spark.

    A lease's new holder uses it to stop the writes that an earlier holder has begun in Spark.
    """
    return DeltaSparkStore()


# Operations that only `deltalake` has. Where it cannot perform them, they are left out.


def store_to_checkpoint(table: Snapshot) -> Store | None:
    """Return the store for `write_checkpoint`, or None: delta-spark checkpoints by itself."""
    if eligibility.is_writable(table):
        return DeltalakeStore()
    return None


def store_to_repair(engine: Engine, place: Place) -> Store | None:
    """Return the store for `restart_log`, or None if only Spark can reach the table's log."""
    if reaches_natively(engine, place):
        return DeltalakeStore()
    return None
