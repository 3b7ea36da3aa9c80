"""Finds the slices in which a row of an input came, changed or went."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import TYPE_CHECKING

from dkops_assets.contracts.fingerprints import fingerprint
from dkops_assets.contracts.types.spark_types import TIMESTAMP, Type, quote_name
from dkops_assets.engine.session import Engine
from dkops_assets.engine.sql import all_of, any_of, enclosed, hash_of, literal, row_json
from dkops_assets.errors import EngineError
from dkops_assets.graph.model import Entity, Key
from dkops_assets.graph.technical_columns import KEY_HASH
from dkops_assets.state.cursors import GoldCursor, ReadVersion
from dkops_assets.state.view import TableView
from dkops_assets.tables.inputs import Pinned
from dkops_assets.tables.snapshot import ARRIVED, Snapshot, open_table
from dkops_assets.validation.casts import as_partition_value

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

# Each slice is a literal in the write's condition, and several columns make that a chain of comparisons.
MOST_SLICES, MOST_SLICES_OF_SEVERAL_COLUMNS = 10_000, 1_000
_Value = tuple[str | None, ...]


@dataclass(frozen=True)
class Slices:
    entity: Entity
    values: Mapping[_Value, int]  # as text, each with the hash by which the quarantine knows it

    @property
    def condition(self) -> str:
        return self._holding(list(map(quote_name, self.entity.slice_by)))

    def rows_of(self, frame: DataFrame, expressions: Sequence[str]) -> DataFrame:
        return frame.where(self._holding(_as_stored(self.entity, expressions)))

    def rejects(self, engine: Engine) -> str | None:
        """The quarantine's rows of these slices."""
        quarantine = open_table(engine, self.entity.quarantine)
        hashes = ", ".join(map(str, self.values.values()))
        return f"{KEY_HASH} IN ({hashes})" if quarantine and quarantine.column(KEY_HASH) else None

    def _holding(self, columns: list[str]) -> str:
        last_by_others: dict[_Value, list[str | None]] = defaultdict(list)
        for value in self.values:
            last_by_others[value[:-1]].append(value[-1])
        types = _types(self.entity)
        conditions = (
            all_of(map(_is_in, columns, types, [*([text] for text in others), last]))
            for others, last in last_by_others.items()
        )
        return str(any_of(conditions))


class _Rebuild(Exception):
    """Says why the changed slices are not known, or are not enough."""


def read_versions(entity: Entity, inputs: Mapping[Key, Pinned]) -> dict[str, ReadVersion]:
    tables = {
        source.key: inputs[source.key].table for source in entity.inputs if entity.slice_of(source)
    }
    return {
        str(key): ReadVersion(
            fingerprint(table.id, [(name, kind.sql) for name, kind in table.types.items()]),
            table.version,
            table.time_of(table.version),
        )
        for key, table in tables.items()
        if table
    }


def changed_slices(
    view: TableView[GoldCursor], inputs: Mapping[Key, Pinned], new: GoldCursor, edits: set[str]
) -> Slices | None:
    """None if all are to be built."""
    entity, options, old = view.entity, view.options, view.cursor
    if not view.table or not old or options.full_refresh or (options.scheduled and entity.schedule):
        return None
    try:
        _require_same_flow(view, old, new, edits)
        values: dict[_Value, int] = {}
        for source in entity.dependencies:
            if old.has_read(source.key, pinned := inputs[source.key]):
                continue
            if not (pinned.table and (expressions := entity.slice_of(source))):
                raise _Rebuild(f"{source.key.entity} changed, and is not read in slices")
            read, now = old.versions.get(str(source.key)), new.versions[str(source.key)]
            if not read or read.shape != now.shape:
                raise _Rebuild(f"{source.key.entity} has other columns, or is a new table")
            values |= _changed_in(view, source.key, pinned.table, read, expressions)
        if len(values) > _most(entity):
            raise _Rebuild(f"more than {_most(entity):,} of them changed")
    except _Rebuild as reason:
        view.warn(f"All slices were rebuilt, because {reason}.")
        return None
    return Slices(entity, values)


def _require_same_flow(
    view: TableView[GoldCursor], old: GoldCursor, new: GoldCursor, edits: set[str]
) -> None:
    if edits or old.recipe != new.recipe:
        raise _Rebuild(f"its recipe changed ({', '.join(sorted(edits)) or 'checks'})")
    if view.unfinished or old.inputs is None:
        raise _Rebuild("its last write was interrupted, or its state was behind the table")
    if view.edited > old.edited:
        raise _Rebuild("something else changed its rows")
    if set(old.inputs) != set(new.inputs or ()):
        raise _Rebuild("it has other inputs")


def _changed_in(
    view: TableView[GoldCursor],
    key: Key,
    table: Snapshot,
    read: ReadVersion,
    expressions: Sequence[str],
) -> dict[_Value, int]:
    lost = f"the changes of {key.entity} since its version {read.version} can no longer be read"
    if read.at is None or table.time_of(read.version) != read.at or not table.can_time_travel:
        raise _Rebuild(lost)
    commits = table.commits_after(read.version)
    if len(commits) < table.version - read.version:
        raise _Rebuild(lost)
    if not (writes := [commit.version for commit in commits if commit.changes_rows]):
        return {}
    try:
        with view.engine.errors_of(view.entity):
            if table.has_change_feed and table.as_of(min(writes)).has_change_feed:
                sides = [(table.change_feed(min(writes)), f"if({ARRIVED}, 1, -1)")]
            else:
                sides = [(table.as_of(read.version).frame(), "-1"), (table.frame(), "1")]
            return _differing(view.entity, table, sides, expressions)
    except EngineError as error:
        raise _Rebuild(f"{lost} ({str(error).rstrip('.')})") from error


def _differing(
    entity: Entity, table: Snapshot, sides: list[tuple[DataFrame, str]], expressions: Sequence[str]
) -> dict[_Value, int]:
    """A row counts with its hash, for or against its slice, so one that was only written again cancels out."""
    from pyspark.sql.functions import expr

    names = [f"slice{index}" for index in range(len(expressions))]
    values = [
        f"{sql} AS {name}" for sql, name in zip(_as_stored(entity, expressions), names, strict=True)
    ]
    weight = f"CAST(xxhash64({row_json(table.types)}) AS DECIMAL(20, 0))"
    weighed = (frame.selectExpr(*values, f"{sign} * {weight} AS weight") for frame, sign in sides)
    sums = (
        reduce(lambda one, other: one.union(other), weighed)
        .groupBy(*names)
        .agg(expr("sum(weight) AS weight"))
    )
    texts = (
        f"CAST({f'unix_micros({name})' if kind == TIMESTAMP else name} AS STRING)"
        for name, kind in zip(names, _types(entity), strict=True)
    )
    found = (
        sums.where("weight <> 0")
        .selectExpr(*texts, hash_of(names))
        .limit(_most(entity) + 1)
        .collect()
    )
    return {tuple(row[:-1]): row[-1] for row in found}


def _most(entity: Entity) -> int:
    return MOST_SLICES if len(entity.slice_by) == 1 else MOST_SLICES_OF_SEVERAL_COLUMNS


def _types(entity: Entity) -> list[Type]:
    return [column.data_type for name in entity.slice_by if (column := entity.table.column(name))]


def _as_stored(entity: Entity, expressions: Sequence[str]) -> list[str]:
    """A row's slice, as the output would hold it."""
    partitions, stored = set(map(str.lower, entity.table.partitions)), []
    for name, kind, sql in zip(entity.slice_by, _types(entity), expressions, strict=True):
        value = f"try_cast({enclosed(sql)} AS {kind.sql})"
        stored.append(as_partition_value(value, kind) if name.lower() in partitions else value)
    return stored


def _is_in(column: str, kind: Type, texts: list[str | None]) -> str | None:
    """A timestamp is given in microseconds, as its text is ambiguous when the clocks go back."""
    constants = [
        f"timestamp_micros({text}L)"
        if kind == TIMESTAMP
        else f"CAST({literal(text)} AS {kind.sql})"
        for text in texts
        if text is not None
    ]
    listed = f"{column} IN ({', '.join(constants)})" if constants else None
    return any_of([listed, f"{column} IS NULL" if None in texts else None])
