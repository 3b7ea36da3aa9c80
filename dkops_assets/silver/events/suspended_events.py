"""Follows the *suspended* events: those in quarantine that may yet become valid.

An event is suspended if it is an orphan, whose parent row may still arrive, or if it is invalid
once `keep_previous` has filled it, which a late event may change. Its quarantine row has a hash of
its key. Whenever a key is derived again, the new verdicts on all its events replace those rows.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from dkops_assets.contracts.types.spark_types import quote_name
from dkops_assets.engine.sql import hash_of
from dkops_assets.graph.technical_columns import KEY_HASH, ORPHAN_HASH
from dkops_assets.silver.events.orphans import ORPHAN
from dkops_assets.state.cursors import SilverCursor
from dkops_assets.state.view import TableView
from dkops_assets.tables.snapshot import open_table

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

IS_SUSPENDED = f"{KEY_HASH} IS NOT NULL"  # of a quarantine row


@dataclass(frozen=True)
class Remainder:
    """The suspended events that a run leaves alone, since it does not derive their keys again.

    Attributes:
        count: How many stay.
        needs_rewrite: The run removes some other suspended events. It does so by deleting all of
            them from the quarantine, and writing `rows` again.
        rows: The quarantine rows of the events that stay. None if there are none.
    """

    count: int = 0
    needs_rewrite: bool = False
    rows: DataFrame | None = None


class SuspendedEvents:
    """The suspended events in a Silver table's quarantine, as the run finds them.

    Args:
        key_columns: The events' columns that the hash of a key is computed from.
    """

    def __init__(self, view: TableView[SilverCursor], key_columns: Sequence[str]) -> None:
        self._materialize = view.staging.keep
        self._key_columns = key_columns
        self.quarantine = open_table(view.engine, view.entity.quarantine)
        self.count = 0
        if self.quarantine and self.quarantine.column(KEY_HASH):
            result = self.quarantine.query(f"SELECT count({KEY_HASH}) AS n FROM t")
            self.count = int(result[0]["n"])

    def find_keys_with_changed_parents(
        self, history: DataFrame, orphans: DataFrame | None
    ) -> DataFrame | None:
        """Return the keys of which a parent row has come or gone, or None if there are none.

        Those are the keys whose orphans today are not the ones that the quarantine has.

        Args:
            history: All events that can still matter, in which a hash is traced back to its key.
            orphans: The key and ORPHAN hash of each event that is an orphan today, if any is.
        """
        keys = [quote_name(name) for name in self._key_columns]
        if not self.count:
            if orphans is None:
                return None
            return self._materialize(orphans.select(*keys).distinct())

        stored = self._read_rows().where(f"{ORPHAN_HASH} IS NOT NULL").select(KEY_HASH, ORPHAN_HASH)
        differing = stored
        if orphans is not None:
            current = orphans.selectExpr(self._key_hash, f"{ORPHAN} AS {ORPHAN_HASH}")
            current = self._materialize(current)
            differing = stored.subtract(current).union(current.subtract(stored))
        hashes = self._materialize(differing.select(KEY_HASH).distinct())
        if hashes.isEmpty():
            return None
        hashed_keys = history.selectExpr(*keys, self._key_hash)
        changed_keys = hashed_keys.join(hashes, KEY_HASH, "left_semi").select(*keys)
        return self._materialize(changed_keys.distinct())

    def find_remainder(self, touched: DataFrame | None) -> Remainder:
        """Return the suspended events that stay as they are.

        Args:
            touched: The keys that the run derives again, or None for all.
        """
        if not self.count or touched is None:
            return Remainder(0, needs_rewrite=bool(self.count))
        touched_hashes = touched.selectExpr(self._key_hash)
        rows = self._materialize(self._read_rows().join(touched_hashes, KEY_HASH, "left_anti"))
        count = rows.count()
        return Remainder(count, needs_rewrite=count < self.count, rows=rows if count else None)

    @property
    def _key_hash(self) -> str:
        return f"{hash_of(self._key_columns)} AS {KEY_HASH}"

    def _read_rows(self) -> DataFrame:
        assert self.quarantine
        return self.quarantine.frame().where(IS_SUSPENDED)
