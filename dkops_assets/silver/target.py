"""The Silver table as it is stored, and how a promotion's derived rows are written to it.

Two sets of columns matter here. The *scope columns* say what an event touches: a key, or a slice
for `incremental_replace`. The *identity* tells single rows apart, which takes more columns where a
key has several versions or lines. Some tables have no identity.

A *slice* is the rows with one value of the replaced column. A cursor's `keys` is the
`identity_fingerprint` under which the stored rows were written, and is empty if that is not known.
`view.outdated` is the stored table while a rebuild is to replace its columns, and `view.table` is
then None.
"""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass
from typing import TYPE_CHECKING

from dkops_assets.contracts.fingerprints import fingerprint
from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.contracts.types.spark_types import VOID, quote_name
from dkops_assets.engine.frames import join_on, read_column_types
from dkops_assets.engine.sql import quote_literal, quote_names
from dkops_assets.graph.checks.promotions import choose_replaced_column
from dkops_assets.graph.model import Entity
from dkops_assets.graph.technical_columns import (
    CREATED_AT,
    MODIFIED_AT,
    VALID_FROM,
    technical_columns,
)
from dkops_assets.silver.merges import merge_by_content, merge_by_identity
from dkops_assets.state.cursors import SilverCursor
from dkops_assets.state.view import TableView
from dkops_assets.tables.schema.steps import find_leftover_columns
from dkops_assets.tables.snapshot import Snapshot
from dkops_assets.tables.write import Append, Mode, Replace
from dkops_assets.validation.casts import is_stored_alike, is_widening
from dkops_assets.validation.outcome import PRIMARY_KEY, CheckResult
from dkops_assets.validation.verdict import check_unique_keys

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


@dataclass(frozen=True)
class Replacement:
    """Derived rows, and the part of the table that they replace.

    Attributes:
        touched: The keys or slices that were derived again, or None for all.
        held: The keys whose stored rows stay whatever was derived, if there are any.
    """

    rows: DataFrame
    touched: DataFrame | None
    held: DataFrame | None


def identity_fingerprint(entity: Entity, contract: IngestionContract) -> str:
    """Return a fingerprint of the settings that decide what identifies a row of a Silver table.

    The cursor keeps it, so that a later run can tell whether a merge can still match the stored
    rows.
    """
    if contract.explode:
        return fingerprint(contract.strategy, contract.merge_keys, entity.table.primary_key)
    return fingerprint(contract.strategy, contract.merge_keys)


class Target:
    """The table that a promotion writes.

    Args:
        keys: The contract's `merge_keys`, spelt as the table declares them.
    """

    def __init__(
        self, view: TableView[SilverCursor], contract: IngestionContract, keys: tuple[str, ...]
    ) -> None:
        self._view = view
        self._contract = contract
        self._version_columns = (VALID_FROM,) if contract.traits.keeps_versions else ()
        self.scope_columns = keys
        if contract.traits.replaces_partitions:
            slice_column = view.entity.table.column(choose_replaced_column(view.entity, contract))
            self.scope_columns = (slice_column.name,) if slice_column else ()
        self._identity = self._choose_identity(keys)

    def has_current_keys(self) -> bool:
        """Tell whether the stored rows can be found by the keys of today's contract.

        Only then can the rows of keys that the source no longer has be held in the table.
        """
        table = self._view.table or self._view.outdated
        if not table:
            return False
        cursor = self._view.cursor or SilverCursor()
        if cursor.keys and cursor.keys != identity_fingerprint(self._view.entity, self._contract):
            return False
        return self._view.layout.can_match_by(self.scope_columns, table)

    def must_overwrite(self, next_cursor: SilverCursor, rows: DataFrame) -> bool:
        """Tell whether a merge cannot make the table equal to `rows`, which are all of its rows.

        A merge can neither change a column's type, nor remove one of two rows with one identity.
        """
        view = self._view
        table = view.table
        if not table:
            return bool(view.options.full_refresh or view.outdated)
        if self._has_unmergeable_column(table, rows):
            return True
        if not (table.row_count and self._identity and _has_columns(table, self._identity)):
            return False

        cursor = view.cursor or SilverCursor()
        if cursor.keys and cursor.keys != next_cursor.keys:
            return True
        was_edited_by_hand = view.edited > cursor.edited
        may_have_duplicates = (
            view.options.full_refresh or view.unfinished or was_edited_by_hand or not cursor.keys
        )
        return bool(may_have_duplicates) and self._has_duplicates(table)

    def has_leftover_columns(self, rows: DataFrame) -> bool:
        """Tell whether the table has a column that `rows` lack. A merge would leave it."""
        table = self._view.table
        if not table:
            return False
        return bool(
            find_leftover_columns(self._view.layout, table, self.add_timestamps(rows).columns)
        )

    def add_timestamps(self, rows: DataFrame) -> DataFrame:
        """Add `_silver_created_at` and `_silver_modified_at`, if wanted, with the run's time."""
        wanted = technical_columns(self._view.entity.table, self._contract)
        now = f"TIMESTAMP {quote_literal(self._view.now.isoformat())}"
        timestamps = [f"{now} AS {name}" for name in (CREATED_AT, MODIFIED_AT) if name in wanted]
        return rows.selectExpr("*", *timestamps)

    def predict_table(self, replacement: Replacement) -> DataFrame:
        """Return all the rows that the table will have once a replacement is written.

        The checks on the whole table read these rows, so that they can fail before the write.
        """
        rows = self.add_timestamps(replacement.rows)
        if not self._view.table:
            return rows
        if replacement.touched is not None:
            untouched_rows = self._read_stored(replacement.touched, "left_anti")
            rows = rows.unionByName(untouched_rows, allowMissingColumns=True)
        if replacement.held is not None:
            held_rows = self._read_stored(replacement.held, "left_semi")
            rows = rows.unionByName(held_rows, allowMissingColumns=True)
        return rows

    def check_primary_key(self, all_rows: DataFrame, hidden: Container[str]) -> list[CheckResult]:
        """Check that no two rows share a primary key. Return one result, or none without a key.

        Args:
            hidden: The columns whose values no message may show, in lower case.
        """
        primary_key = self._view.entity.table.primary_key
        if not primary_key:
            return []
        columns = tuple(dict.fromkeys((*primary_key, *self._version_columns)))
        identity = {name.lower() for name in self._identity}
        contains_identity = bool(identity) and identity <= {name.lower() for name in columns}
        if contains_identity and not self._contract.explode:
            return [CheckResult(PRIMARY_KEY, True)]  # a strategy gives each identity only one row
        return [check_unique_keys(all_rows.selectExpr(*map(quote_name, columns)), columns, hidden)]

    def plan_write(
        self, replacement: Replacement, next_cursor: SilverCursor, overwrites: bool
    ) -> tuple[DataFrame, Mode]:
        """Return the rows to write for a replacement, and whether to append, merge or overwrite.

        Args:
            overwrites: The rows must replace the whole table.
        """
        table = self._view.table
        rows = self.add_timestamps(replacement.rows)
        identity = self._identity
        if self._contract.explode:
            current_keys = identity_fingerprint(self._view.entity, self._contract)
            if next_cursor.keys != current_keys:
                identity = ()  # the stored lines were written under another primary key

        if overwrites or (table and not _has_columns(table, identity)):
            return self._restore_creation_times(rows), Replace()
        if not table or not table.row_count:
            # A run that died may still be committing on a server. An overwrite conflicts with that
            # commit, where an append would double the rows.
            return rows, Replace() if self._view.unfinished else Append()

        has_rows_within_key = self._contract.traits.replaces_partitions or self._contract.explode
        is_one_row_per_key = identity == self.scope_columns and not has_rows_within_key
        if replacement.touched is not None and is_one_row_per_key:
            return merge_by_identity(rows, replacement.touched, identity)

        stored = self._read_stored(replacement.touched, "left_semi")
        if replacement.held is not None:
            stored = join_on(stored, replacement.held, self.scope_columns, "left_anti")
        if not identity:
            compared = [name for name in replacement.rows.columns if table.column(name)]
            return merge_by_content(rows, stored, compared)
        stored_identities = stored.selectExpr(*map(quote_name, identity)).distinct()
        return merge_by_identity(rows, stored_identities, identity)

    def _choose_identity(self, keys: tuple[str, ...]) -> tuple[str, ...]:
        """Return the columns that tell the table's rows apart, or none if rows may repeat."""
        table = self._view.entity.table
        identity = keys
        if self._contract.explode:
            declared = [table.column(name) for name in table.primary_key]
            identity = tuple(column.name for column in declared if column)
        elif self._contract.traits.replaces_partitions:
            if not (self.scope_columns and keys):
                return ()
            identity = (*self.scope_columns, *keys)
        if not identity:
            return ()
        return tuple(dict.fromkeys((*identity, *self._version_columns)))

    def _has_unmergeable_column(self, table: Snapshot, rows: DataFrame) -> bool:
        """Tell whether `rows` have a column of a new type, or a new one that a merge would miss."""
        for name, kind in read_column_types(rows).items():
            stored = table.column(name)
            # VOID is the type of a bare NULL, which fits any column.
            if stored and kind != VOID and not is_stored_alike(stored.type, kind):
                return True
            if not stored and not self._identity and table.row_count:
                return True  # rows without an identity are compared by the stored columns alone
        return False

    def _has_duplicates(self, table: Snapshot) -> bool:
        """Tell whether two stored rows have the same identity."""
        columns = [table.column(name) for name in self._identity]
        identity = quote_names(column.name for column in columns if column)
        query = f"SELECT 1 AS found FROM t GROUP BY {identity} HAVING count(*) > 1 LIMIT 1"
        return bool(table.query(query))

    def _restore_creation_times(self, rows: DataFrame) -> DataFrame:
        """Give each row its stored `_silver_created_at`, which an overwrite would lose for good.

        A new row keeps the run's time. So do all rows if they cannot be matched with the stored
        ones, as when the table has no identity, or a column of it has an incompatible type.
        """
        from pyspark.sql.functions import expr

        table = self._view.table or self._view.outdated
        if not (table and table.column(CREATED_AT) and CREATED_AT in rows.columns):
            return rows
        if not self._identity:
            return rows
        derived_types = read_column_types(rows)
        for name in self._identity:
            stored = table.column(name)
            if not stored or not is_widening(stored.type, derived_types[name]):
                return rows

        by_identity = table.frame().groupBy(*map(quote_name, self._identity))
        creation_times = by_identity.agg(expr(f"min({CREATED_AT}) AS __first"))
        # `join_on` calls the derived rows `l` and the stored creation times `r`.
        values = {name: f"l.{quote_name(name)}" for name in rows.columns}
        values[CREATED_AT] = f"coalesce(r.__first, l.{CREATED_AT}) AS {CREATED_AT}"
        return join_on(rows, creation_times, self._identity, "left").selectExpr(*values.values())

    def _read_stored(self, scope: DataFrame | None, how: str) -> DataFrame:
        """Return the stored rows in a scope ("left_semi") or outside it ("left_anti").

        Without a scope, return all rows.
        """
        assert self._view.table
        stored = self._view.table.frame()
        if scope is None:
            return stored
        return join_on(stored, scope.toDF(*self.scope_columns), self.scope_columns, how)


def _has_columns(table: Snapshot, columns: tuple[str, ...]) -> bool:
    return all(table.column(name) for name in columns)
