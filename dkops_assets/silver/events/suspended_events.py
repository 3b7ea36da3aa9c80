"""The events in quarantine that may yet become valid: orphans, and those that are invalid once filled.

Whenever a key is derived again, the verdicts on all its events replace those that the quarantine has for it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from dkops_assets.contracts.types.spark_types import quote_name
from dkops_assets.engine.sql import hash_of, literal
from dkops_assets.graph.technical_columns import KEY_HASH, ORPHAN_HASH
from dkops_assets.silver.derivation import ORPHAN
from dkops_assets.state.cursors import SilverCursor
from dkops_assets.state.view import TableView
from dkops_assets.tables.snapshot import open_table
from dkops_assets.validation.rules import Breach, Rule

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

IS_SUSPENDED = f"{KEY_HASH} IS NOT NULL"


@dataclass(frozen=True)
class Remainder:
    """What a run leaves of the suspended events."""

    count: int = 0
    is_replaced: bool = False  # all are removed from the quarantine, and `rows` are written again
    rows: DataFrame | None = None


class Suspended:
    def __init__(self, view: TableView[SilverCursor], scope: Sequence[str]) -> None:
        self._keep, self._scope = view.staging.keep, scope
        self.quarantine = table = open_table(view.engine, view.entity.quarantine)
        counted = (
            table.query(f"SELECT count({KEY_HASH}) AS n FROM t")
            if table and table.column(KEY_HASH)
            else None
        )
        self.count = int(counted[0]["n"]) if counted else 0

    def with_other_parents(self, past: DataFrame, orphans: DataFrame | None) -> DataFrame | None:
        """The scope whose `orphans` are not those that the quarantine has: a parent of theirs came or went."""
        scope = [quote_name(name) for name in self._scope]
        if not self.count:
            return None if orphans is None else self._keep(orphans.select(*scope).distinct())
        differing = known = (
            self._rows().where(f"{ORPHAN_HASH} IS NOT NULL").select(KEY_HASH, ORPHAN_HASH)
        )
        if orphans is not None:
            found = self._keep(
                orphans.selectExpr(
                    f"{hash_of(self._scope)} AS {KEY_HASH}", f"{ORPHAN} AS {ORPHAN_HASH}"
                )
            )
            differing = known.subtract(found).union(found.subtract(known))
        if (hashes := self._keep(differing.select(KEY_HASH).distinct())).isEmpty():
            return None
        hashed = past.selectExpr(*scope, f"{hash_of(self._scope)} AS {KEY_HASH}")
        return self._keep(hashed.join(hashes, KEY_HASH, "left_semi").select(*scope).distinct())

    def remainder(self, touched: DataFrame | None) -> Remainder:
        if not self.count or touched is None:
            return Remainder(0, bool(self.count))
        hashes = touched.selectExpr(f"{hash_of(self._scope)} AS {KEY_HASH}")
        rows = self._keep(self._rows().join(hashes, KEY_HASH, "left_anti"))
        return Remainder(count := rows.count(), count < self.count, rows if count else None)

    def _rows(self) -> DataFrame:
        assert self.quarantine
        return self.quarantine.frame().where(IS_SUSPENDED)


def still_waiting(remainder: Remainder, orphan_rules: Sequence[Rule]) -> list[Breach]:
    """So that a reference's check does not pass while orphans of earlier runs wait."""
    if remainder.rows is None or not orphan_rules:
        return []
    orphans = remainder.rows.where(f"{ORPHAN_HASH} IS NOT NULL")
    counts = orphans.selectExpr(
        *(
            f"count_if(contains(concat('; ', _reason), {literal(f'; {rule.subject}: ')}))"
            for rule in orphan_rules
        )
    ).collect()[0]
    return [
        Breach(replace(rule, complaint=f"still {rule.complaint}"), count, (), ())
        for rule, count in zip(orphan_rules, counts, strict=True)
        if count
    ]
