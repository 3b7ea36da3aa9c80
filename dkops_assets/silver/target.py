"""The Silver table as it is stored: what identifies its rows, what it would be after a write, and that write."""

from __future__ import annotations

from collections.abc import Container
from typing import TYPE_CHECKING

from dkops_assets.contracts.fingerprints import fingerprint
from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.contracts.types.spark_types import VOID, quote_name
from dkops_assets.engine.frames import join_on, types_of
from dkops_assets.engine.sql import literal, names
from dkops_assets.graph.checks.promotions import replaced_column
from dkops_assets.graph.model import Entity
from dkops_assets.graph.technical_columns import (
    CREATED_AT,
    MODIFIED_AT,
    VALID_FROM,
    technical_columns,
)
from dkops_assets.silver.merges import as_bags, by_identity
from dkops_assets.state.cursors import SilverCursor
from dkops_assets.state.view import TableView
from dkops_assets.tables.schema.steps import leftover_columns
from dkops_assets.tables.write import Append, Mode, Replace
from dkops_assets.validation.casts import same_shape, widens
from dkops_assets.validation.outcome import PRIMARY_KEY, CheckResult
from dkops_assets.validation.verdict import repeated_keys

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def identity_fingerprint(entity: Entity, contract: IngestionContract) -> str:
    of_lines = [entity.table.primary_key] if contract.explode else []
    return fingerprint(contract.strategy, contract.merge_keys, *of_lines)


class Target:
    """`touched` is the scope that is derived again, or None for all. `held` is one that stays whatever is derived."""

    def __init__(
        self, view: TableView[SilverCursor], contract: IngestionContract, keys: tuple[str, ...]
    ) -> None:
        self._view, self._contract, table = view, contract, view.entity.table
        self.scope = keys  # the columns that hold what an event touches
        self._identity = keys  # those that tell rows apart
        self._versions = (VALID_FROM,) if contract.traits.keeps_versions else ()
        if contract.traits.replaces_partitions:
            stored = table.column(replaced_column(view.entity, contract))
            self.scope = (stored.name,) if stored else ()
            self._identity = (*self.scope, *keys) if stored and keys else ()
        if contract.explode:
            self._identity = tuple(
                column.name for name in table.primary_key if (column := table.column(name))
            )
        self._identity = (
            tuple(dict.fromkeys((*self._identity, *self._versions))) if self._identity else ()
        )

    def has_keys_of_today(self) -> bool:
        """Tell whether the stored rows have the columns that are the keys under today's contract."""
        table, old = self._view.table or self._view.outdated, self._view.cursor or SilverCursor()
        if not table or old.keys not in (
            "",
            identity_fingerprint(self._view.entity, self._contract),
        ):
            return False
        return self._view.layout.can_match_by(self.scope, table)

    def must_overwrite(self, cursor: SilverCursor, rows: DataFrame) -> bool:
        """Tell whether `rows` must replace the table: a merge can neither retype nor remove rows that share a key."""
        view, table, old = self._view, self._view.table, self._view.cursor or SilverCursor()
        if not table:
            return bool(view.options.full_refresh or view.outdated)
        for name, kind in types_of(rows).items():
            stored_column = table.column(name)
            if stored_column and kind != VOID and not same_shape(stored_column.type, kind):
                return True
            if not stored_column and not self._identity and table.row_count:
                return True  # rows with no identity are compared by the stored columns alone
        if not table.row_count or not self._identity or not all(map(table.column, self._identity)):
            return False
        if old.keys and old.keys != cursor.keys:
            return True
        is_suspect = (
            view.options.full_refresh or view.unfinished or view.edited > old.edited or not old.keys
        )
        stored = names(column.name for name in self._identity if (column := table.column(name)))
        return bool(
            is_suspect
            and table.query(
                f"SELECT 1 AS found FROM t GROUP BY {stored} HAVING count(*) > 1 LIMIT 1"
            )
        )

    def has_leftover_columns(self, rows: DataFrame) -> bool:
        """Tell whether the table has a column that `rows` do not fill. A merge would leave its old values."""
        table = self._view.table
        return bool(
            table and leftover_columns(self._view.layout, table, self.stamped(rows).columns)
        )

    def stamped(self, rows: DataFrame) -> DataFrame:
        added, now = (
            technical_columns(self._view.entity.table, self._contract),
            literal(self._view.now.isoformat()),
        )
        return rows.selectExpr(
            "*",
            *(f"TIMESTAMP {now} AS {name}" for name in (CREATED_AT, MODIFIED_AT) if name in added),
        )

    def as_it_would_be(
        self, rows: DataFrame, touched: DataFrame | None, held: DataFrame | None
    ) -> DataFrame:
        whole = self.stamped(rows)
        for scope, how in ((touched, "left_anti"), (held, "left_semi")):
            if scope is not None and self._view.table:
                whole = whole.unionByName(self._stored(scope, how), allowMissingColumns=True)
        return whole

    def key_results(self, whole: DataFrame, hidden: Container[str]) -> list[CheckResult]:
        if not (key := self._view.entity.table.primary_key):
            return []
        key = tuple(dict.fromkeys((*key, *self._versions)))
        is_implied = self._identity and set(map(str.lower, self._identity)) <= set(
            map(str.lower, key)
        )
        if is_implied and not self._contract.explode:
            return [CheckResult(PRIMARY_KEY, True)]  # the strategy gives one row an identity
        return [repeated_keys(whole.selectExpr(*map(quote_name, key)), key, hidden)]

    def write(
        self,
        rows: DataFrame,
        touched: DataFrame | None,
        held: DataFrame | None,
        cursor: SilverCursor,
        overwrite: bool,
    ) -> tuple[DataFrame, Mode]:
        table, stamped, identity = self._view.table, self.stamped(rows), self._identity
        if self._contract.explode and cursor.keys != identity_fingerprint(
            self._view.entity, self._contract
        ):
            identity = ()  # the stored lines were written under another primary key
        if overwrite or (table and not all(map(table.column, identity))):
            return self._with_creation_times(stamped), Replace()
        if not table or not table.row_count:
            # A run that died may be committing still on a server; an overwrite conflicts with it, an append would not.
            return stamped, Replace() if self._view.unfinished else Append()
        is_one_row_a_key = identity == self.scope and not (
            self._contract.traits.replaces_partitions or self._contract.explode
        )
        if touched is not None and is_one_row_a_key:
            return by_identity(stamped, touched, identity)
        stored = self._stored(touched, "left_semi")
        stored = stored if held is None else join_on(stored, held, self.scope, "left_anti")
        if not identity:
            return as_bags(stamped, stored, [name for name in rows.columns if table.column(name)])
        return by_identity(
            stamped, stored.selectExpr(*map(quote_name, identity)).distinct(), identity
        )

    def _with_creation_times(self, rows: DataFrame) -> DataFrame:
        """Give each row the `_silver_created_at` that it has in the stored table, which no input can give back."""
        from pyspark.sql.functions import expr

        table = self._view.table or self._view.outdated
        if not (
            table and table.column(CREATED_AT) and CREATED_AT in rows.columns and self._identity
        ):
            return rows
        derived = types_of(rows)
        for name in self._identity:
            stored = table.column(name)
            if not stored or not widens(stored.type, derived[name]):
                return rows
        earliest = (
            table.frame()
            .groupBy(*map(quote_name, self._identity))
            .agg(expr(f"min({CREATED_AT}) AS __first"))
        )
        values = {name: f"l.{quote_name(name)}" for name in rows.columns}
        values[CREATED_AT] = f"coalesce(r.__first, l.{CREATED_AT}) AS {CREATED_AT}"
        return join_on(rows, earliest, self._identity, "left").selectExpr(*values.values())

    def _stored(self, scope: DataFrame | None, how: str) -> DataFrame:
        assert self._view.table
        frame = self._view.table.frame()
        return frame if scope is None else join_on(frame, scope.toDF(*self.scope), self.scope, how)
