"""Finds the slices in which a row of an input came, changed or went, for `mode: slices`.

A slice is the rows that share a value of the output's `slice_by` columns. An input's *expressions*
are SQL, one for each of those columns, that gives the slice of one of its rows.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from dkops_assets.contracts.types.spark_types import TIMESTAMP, Type, quote_name
from dkops_assets.engine.session import Engine
from dkops_assets.engine.sql import all_of, any_of, hash_of, parenthesize, quote_literal, row_json
from dkops_assets.errors import EngineError
from dkops_assets.graph.model import Entity
from dkops_assets.graph.technical_columns import KEY_HASH
from dkops_assets.state.cursors import GoldCursor, ReadVersion
from dkops_assets.state.view import TableView
from dkops_assets.tables.snapshot import IS_NEW_ROW, Snapshot, open_table
from dkops_assets.validation.casts import as_partition_value

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

# Each changed slice is a literal in the write's condition, which must stay of a size that Spark
# can plan. With several columns the condition is a chain of comparisons, so fewer slices fit.
MOST_SLICES = 10_000
MOST_SLICES_OF_SEVERAL_COLUMNS = 1_000

# Names one slice: the value of each slice column, as text. A timestamp is given in microseconds,
# because its usual text is ambiguous in the hour when the clocks go back.
SliceValue = tuple[str | None, ...]


class AllSlicesDueError(Exception):
    """The changed slices are not known, or are not enough. The message follows "because"."""


@dataclass(frozen=True)
class SliceSet:
    """Some slices of one table, and the SQL that selects their rows.

    Attributes:
        entity: The table that is written in slices.
        hashes: The slices, each with the hash by which its rows are known in the quarantine.
    """

    entity: Entity
    hashes: Mapping[SliceValue, int]

    def table_condition(self) -> str:
        """Return the SQL condition of the table's rows that lie in these slices."""
        return self._build_condition([quote_name(name) for name in self.entity.slice_by])

    def filter_input(self, frame: DataFrame, expressions: Sequence[str]) -> DataFrame:
        """Return the rows of an input that its slice expressions put in these slices."""
        return frame.where(self._build_condition(_cast_as_stored(self.entity, expressions)))

    def quarantine_condition(self, engine: Engine) -> str | None:
        """Return the SQL condition of these slices' rejected rows, or None if there can be none."""
        quarantine = open_table(engine, self.entity.quarantine)
        if not quarantine or not quarantine.column(KEY_HASH):
            return None
        return f"{KEY_HASH} IN ({', '.join(map(str, self.hashes.values()))})"

    def _build_condition(self, columns: list[str]) -> str:
        """Return the SQL condition that `columns` together have the value of one of the slices.

        Slices that differ only in the last column share one `IN` list, to keep the SQL short.
        """
        last_values: dict[SliceValue, list[str | None]] = defaultdict(list)
        for value in self.hashes:
            last_values[value[:-1]].append(value[-1])
        types = _slice_types(self.entity)
        alternatives = []
        for leading, last in last_values.items():
            allowed_by_column = [[text] for text in leading] + [last]
            alternatives.append(all_of(map(_build_in_test, columns, types, allowed_by_column)))
        return str(any_of(alternatives))


def slice_limit(entity: Entity) -> int:
    """Return the number of changed slices above which the whole table is built instead."""
    if len(entity.slice_by) == 1:
        return MOST_SLICES
    return MOST_SLICES_OF_SEVERAL_COLUMNS


def find_changed_slices(
    view: TableView[GoldCursor],
    input_name: str,
    table: Snapshot,
    last_read: ReadVersion,
    expressions: Sequence[str],
) -> dict[SliceValue, int]:
    """Return the slices in which an input's rows have changed since it was last read.

    Args:
        view: The table that is written in slices.
        input_name: The input's name, for messages.
        table: The input as it is now.
        last_read: The version of the input that the last write read.
        expressions: The SQL that gives the slice of a row of the input.

    Returns:
        Each slice with its hash. The search stops at one slice more than `slice_limit`.

    Raises:
        AllSlicesDueError: The input's history no longer tells what changed.
    """
    lost = (
        f"the changes of {input_name} since its version {last_read.version} can no longer be read"
    )
    # After a restored backup, the version that was read may be another commit of the same number.
    is_same_commit = (
        last_read.at is not None and table.commit_time_of(last_read.version) == last_read.at
    )
    if not is_same_commit or not table.can_time_travel:
        raise AllSlicesDueError(lost)
    commits = table.commits_after(last_read.version)
    if len(commits) < table.version - last_read.version:
        raise AllSlicesDueError(lost)
    write_versions = [commit.version for commit in commits if commit.changes_rows]
    if not write_versions:
        return {}
    try:
        with view.engine.errors_of(view.entity):
            signed_rows = _read_signed_rows(table, last_read.version, min(write_versions))
            return _find_unbalanced_slices(view.entity, table, signed_rows, expressions)
    except EngineError as error:
        raise AllSlicesDueError(f"{lost} ({str(error).rstrip('.')})") from error


def _read_signed_rows(
    table: Snapshot, last_read: int, first_write: int
) -> list[tuple[DataFrame, str]]:
    """Return frames of an input's rows, each with SQL that is 1 for a new row and -1 for an old.

    The change data feed has just the rows that changed. Without one, both versions are read whole.

    Args:
        last_read: The version that the last write read.
        first_write: The first version after that which changed rows.
    """
    if table.has_change_feed and table.as_of(first_write).has_change_feed:
        return [(table.change_feed(first_write), f"if({IS_NEW_ROW}, 1, -1)")]
    return [(table.as_of(last_read).frame(), "-1"), (table.frame(), "1")]


def _find_unbalanced_slices(
    entity: Entity,
    table: Snapshot,
    signed_rows: list[tuple[DataFrame, str]],
    expressions: Sequence[str],
) -> dict[SliceValue, int]:
    """Return the slices, with their hashes, whose old and new rows are not the same.

    Each row of the input `table` weighs its hash: a new row for its slice, and an old row against
    it. A row that was only written again cancels out, so an unchanged slice sums to zero.
    """
    from pyspark.sql.functions import expr

    names = [f"slice{index}" for index in range(len(expressions))]
    values = _cast_as_stored(entity, expressions)
    slice_columns = [f"{sql} AS {name}" for sql, name in zip(values, names, strict=True)]
    weight = f"CAST(xxhash64({row_json(table.types)}) AS DECIMAL(20, 0))"
    frames = [
        frame.selectExpr(*slice_columns, f"{sign} * {weight} AS weight")
        for frame, sign in signed_rows
    ]
    weighed = frames[0]
    for frame in frames[1:]:
        weighed = weighed.union(frame)
    sums = weighed.groupBy(*names).agg(expr("sum(weight) AS weight"))

    types = _slice_types(entity)
    texts = [_cast_to_text(name, data_type) for name, data_type in zip(names, types, strict=True)]
    unbalanced = sums.where("weight <> 0").selectExpr(*texts, hash_of(names))
    slices = unbalanced.limit(slice_limit(entity) + 1).collect()
    return {tuple(row[:-1]): row[-1] for row in slices}


def _slice_types(entity: Entity) -> list[Type]:
    """Return the declared type of each `slice_by` column."""
    columns = [entity.table.column(name) for name in entity.slice_by]
    return [column.data_type for column in columns if column]


def _cast_as_stored(entity: Entity, expressions: Sequence[str]) -> list[str]:
    """Return an input's slice expressions, made to give the values that the table would store."""
    partitions = {name.lower() for name in entity.table.partitions}
    types = _slice_types(entity)
    stored_values = []
    for name, data_type, sql in zip(entity.slice_by, types, expressions, strict=True):
        value = f"try_cast({parenthesize(sql)} AS {data_type.sql})"
        if name.lower() in partitions:
            value = as_partition_value(value, data_type)
        stored_values.append(value)
    return stored_values


def _cast_to_text(column: str, data_type: Type) -> str:
    """Return SQL that gives a slice column's value as the text in a `SliceValue`."""
    if data_type == TIMESTAMP:
        return f"CAST(unix_micros({column}) AS STRING)"
    return f"CAST({column} AS STRING)"


def _cast_from_text(text: str, data_type: Type) -> str:
    """Return the SQL constant for a text in a `SliceValue`."""
    if data_type == TIMESTAMP:
        return f"timestamp_micros({text}L)"
    return f"CAST({quote_literal(text)} AS {data_type.sql})"


def _build_in_test(column: str, data_type: Type, texts: list[str | None]) -> str | None:
    """Return the SQL condition that a column has one of these values, among which may be null."""
    constants = [_cast_from_text(text, data_type) for text in texts if text is not None]
    tests = []
    if constants:
        tests.append(f"{column} IN ({', '.join(constants)})")
    if None in texts:
        tests.append(f"{column} IS NULL")
    return any_of(tests)
