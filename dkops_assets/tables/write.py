"""A description of a write, and the one commit that performs it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from dkops_assets.contracts.types import Type, quote_name
from dkops_assets.engine.session import Engine
from dkops_assets.graph.model import Place
from dkops_assets.graph.technical import CREATED_AT, MODIFIED_AT
from dkops_assets.storage.files import spark_path
from dkops_assets.tables.conform import with_all_columns
from dkops_assets.tables.frames import types_of, view_of
from dkops_assets.tables.snapshot import Snapshot, address
from dkops_assets.tables.sql import all_of, any_of, comparable, names

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

GONE = "__gone"  # in a merge's rows: true deletes the match
RESHAPE_NOTE = "dkops:reshape"  # of a commit that writes the same rows again in another layout


@dataclass(frozen=True)
class Append:
    pass


@dataclass(frozen=True)
class Replace:
    where: str | None = None  # None: every row


@dataclass(frozen=True)
class Merge:
    """Updates only rows in which a value differs. `on` replaces the keys; the table is `t` and the rows are `s`."""

    keys: tuple[str, ...] = ()
    on: str | None = None
    deletes_missing: bool = False  # stored rows that match none are deleted


@dataclass(frozen=True)
class Delete:
    where: str


Mode = Append | Replace | Merge


@dataclass(frozen=True)
class Write:
    rows: DataFrame | None = None
    mode: Mode | Delete = Append()
    count: int | None = None  # of rows, if they are already counted
    rejected: DataFrame | None = None
    stale_rejects: str | None = None  # quarantine rows that `rejected` replaces, before the table's commit
    withdrawn_rejects: str | None = None  # quarantine rows that go once the table has its commit

    @property
    def touches_table(self) -> bool:
        return self.rows is not None or isinstance(self.mode, Delete)

    @property
    def types(self) -> dict[str, Type]:
        offered = types_of(self.rows) if self.rows is not None else {}
        return {name: kind for name, kind in offered.items() if not name.startswith("__")}


@dataclass(frozen=True)
class Transaction:
    """Lets a later run see whether a commit landed. It is the commit's note, which goes when the log is cleaned."""

    app: str
    number: int
    lasting: bool = True  # also as Delta's own transaction, which stays, but costs a replay of the log

    @property
    def note(self) -> str:
        return f"{self.app}:{self.number}"


def commit(table: Snapshot, rows: DataFrame, mode: Mode, transaction: Transaction | None = None) -> int | None:
    """Returns the number of rows that a merge changed."""
    if isinstance(mode, Merge):
        return _merge(table, rows, mode)
    writer = with_all_columns(rows, table.types).write.format("delta")
    writer = writer.mode("append" if isinstance(mode, Append) else "overwrite")
    if isinstance(mode, Replace):
        writer = writer.option("partitionOverwriteMode", "static")
    if isinstance(mode, Replace) and mode.where:
        writer = writer.option("replaceWhere", mode.where)
    if transaction:
        writer = writer.option("userMetadata", transaction.note)
    if transaction and transaction.lasting:
        writer = writer.options(txnAppId=transaction.app, txnVersion=transaction.number)
    _save(writer, table, by_name=isinstance(mode, Append))
    return None


def reshape(table: Snapshot, rows: DataFrame, partitions: tuple[str, ...], note: str = RESHAPE_NOTE) -> None:
    """Replaces a table's columns and rows in one commit."""
    writer = rows.write.format("delta").mode("overwrite").options(overwriteSchema=True, partitionOverwriteMode="static")
    writer = writer.option("userMetadata", note)
    _save(writer.partitionBy(*partitions) if partitions else writer, table, by_name=False)


def delete(engine: Engine, place: Place, condition: str) -> int:
    result = engine.spark.sql(f"DELETE FROM {address(place)} WHERE {condition}").collect()
    return max(int(result[0][0]), 0) if result else 0


def _save(writer: Any, table: Snapshot, by_name: bool) -> None:
    place = table.place
    # Open Spark's catalog recreates a table that is overwritten by name, which would drop its metadata.
    if place.name and (by_name or table.engine.settings.on_databricks):
        writer.saveAsTable(place.sql)
    else:
        writer.save(spark_path(str(place.location)))


def _merge(table: Snapshot, rows: DataFrame, mode: Merge) -> int:
    offered = {name.lower() for name in rows.columns}
    columns = {name: kind for name, kind in table.types.items() if name.lower() in offered}
    gone = f"s.{GONE}" if GONE in offered else "false"
    keys = {key.lower() for key in mode.keys}

    def same(name: str, kind: Type) -> str:
        return f"{comparable(f't.{quote_name(name)}', kind)} <=> {comparable(f's.{quote_name(name)}', kind)}"

    updated = {name: kind for name, kind in columns.items() if name.lower() not in keys and name != CREATED_AT}
    differs = any_of(f"NOT ({same(name, kind)})" for name, kind in updated.items() if name != MODIFIED_AT)
    on = mode.on or all_of(same(name, kind) for name, kind in columns.items() if name.lower() in keys)
    clauses = [f"WHEN MATCHED AND {gone} THEN DELETE"] if GONE in offered else []
    if differs and not mode.on:
        assignments = ", ".join(f"t.{quote_name(name)} = s.{quote_name(name)}" for name in updated)
        clauses.append(f"WHEN MATCHED AND {differs} THEN UPDATE SET {assignments}")
    values = ", ".join(f"s.{quote_name(name)}" for name in columns)
    clauses.append(f"WHEN NOT MATCHED AND NOT {gone} THEN INSERT ({names(columns)}) VALUES ({values})")
    clauses += ["WHEN NOT MATCHED BY SOURCE THEN DELETE"] if mode.deletes_missing else []
    with view_of(rows) as view:
        statement = f"MERGE INTO {address(table.place)} t USING {view} s ON {on} {' '.join(clauses)}"
        return int(table.engine.spark.sql(statement).collect()[0][0])
