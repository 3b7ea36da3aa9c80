"""Decides what becomes of the stored keys that a flow's result lacks. `gold/planner.py` calls it before each write.

An upsert may keep such keys. No input can give their rows back, so neither a run nor a rebuild drops them unasked.
"""

from __future__ import annotations

from dataclasses import replace
from itertools import product
from typing import TYPE_CHECKING

from dkops_assets.contracts.fingerprints import fingerprint
from dkops_assets.contracts.types.spark_types import quote_name
from dkops_assets.engine.frames import join_on
from dkops_assets.engine.sql import null_of
from dkops_assets.errors import DataError
from dkops_assets.graph.commands import drop_command, full_refresh_command
from dkops_assets.state.cursors import GoldCursor
from dkops_assets.state.view import PlannedWrite, TableView
from dkops_assets.tables.files.arrow_rows import frame_of
from dkops_assets.tables.snapshot import Snapshot
from dkops_assets.tables.write import GONE, Merge, Replace, Write
from dkops_assets.validation.rules import rows

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


class Upsert:
    """One write of a flow with `mode: upsert`. `edits` are the parts of its recipe that changed since the last."""

    def __init__(self, view: TableView[GoldCursor], edits: set[str]) -> None:
        output = view.entity.output
        assert output
        self._view, self._edits = view, edits - {"delete_missing"}
        self._keys, self._delete_missing = output.merge_keys, output.delete_missing
        # With no `delete_missing`, a write that succeeds keeps no key either.
        self.mode = Merge(self._keys, deletes_missing=self._delete_missing is not False)

    @property
    def stored(self) -> Snapshot | None:
        """The table, if the result is to be matched with its rows."""
        table = self._view.table or self._view.outdated
        if not table or self._view.options.full_refresh or self._has_other_keys():
            return None
        return table if self._view.layout.can_match_by(self._keys, table) else None

    def planned(self, write: Write, cursor: GoldCursor) -> PlannedWrite:
        """Plan the write of a validated result. Raises if it would keep, or lose, rows that nobody has chosen to."""
        view, stored = self._view, self.stored
        assert write.rows is not None
        replacement = PlannedWrite(replace(write, mode=Replace()), cursor)
        if not stored:
            if not self._delete_missing:
                refuse_losing_kept_rows(view)
            return replacement

        missing = 0 if self._delete_missing else self._count_missing(stored, frame_of(write.rows))
        if missing and self._delete_missing is None:
            if not self._is_only_edited(cursor):
                raise self._choice_error(missing)
            return replacement
        if missing and view.outdated:
            raise view.loss_error(
                f"the {rows(missing)} that it keeps from earlier runs", _drop_advice(view, stored)
            )
        if missing and self._edits:
            command = full_refresh_command(view.engine.project, view.entity)
            view.warn(
                f'By "delete_missing": false, it keeps {rows(missing)} from before its edit. {command} drops them.'
            )

        overruled = min(
            (earlier.edited for earlier in (view.cursor, view.unfinished) if earlier),
            default=view.edited,
        )
        is_edited_by_hand = view.edited > overruled
        if not missing and (view.outdated or is_edited_by_hand):
            return replacement  # a merge cannot remove rows that share a key
        merge = Merge(self._keys, deletes_missing=bool(self._delete_missing))
        after = replace(cursor, kept=missing, edited=overruled)
        return PlannedWrite(
            replace(write, rows=_merged_rows(frame_of(write.rows), stored), mode=merge), after
        )

    def _has_other_keys(self) -> bool:
        """Tell whether the stored rows were merged by other columns. A key that was only renamed is the same one."""
        if "merge_keys" not in self._edits:
            return False
        view, names = self._view, []
        for key in self._keys:
            column = view.entity.table.column(key)
            names.append([key, column.renamed_from] if column and column.renamed_from else [key])
        same_keys = {fingerprint(keys) for keys in product(*names)}
        return any(
            c.recipe.get("merge_keys") not in same_keys for c in (view.cursor, view.unfinished) if c
        )

    def _count_missing(self, stored: Snapshot, result: DataFrame) -> int:
        stored_keys = stored.frame().selectExpr(*map(quote_name, self._keys))
        return join_on(stored_keys, result, self._keys, "left_anti").count()

    def _is_only_edited(self, cursor: GoldCursor) -> bool:
        """Tell whether nothing but an edit can have taken keys from the result, so that undoing it gives them back."""
        view, old = self._view, self._view.cursor
        if not (self._edits and old):
            return False
        return old.kept == 0 and old.inputs == cursor.inputs and old.edited == view.edited

    def _choice_error(self, missing: int) -> DataError:
        view = self._view
        return DataError(
            f"{view.entity.name}: nothing was written. The table has {rows(missing)} whose keys the flow no longer "
            f'gives.\nSet "delete_missing" in {view.contract_file}: true deletes such rows, and false keeps them. '
            f"{full_refresh_command(view.engine.project, view.entity)} drops them once."
        )


def refuse_losing_kept_rows(view: TableView[GoldCursor]) -> None:
    """Raise StateError if replacing all rows would lose some that the table kept as an upsert."""
    table, output = view.table or view.outdated, view.entity.output
    if view.options.full_refresh or not table:
        return
    cursors = [cursor for cursor in (view.cursor, view.unfinished) if cursor]
    is_state_lost = not cursors and output and output.delete_missing is False
    may_keep_rows = is_state_lost or any(cursor.kept != 0 for cursor in cursors)
    if may_keep_rows and table.row_count:
        raise view.loss_error("the rows that it keeps from earlier runs")


def _drop_advice(view: TableView[GoldCursor], stored: Snapshot) -> str:
    dropped = [name for name in stored.types if not view.entity.table.column(name)]
    if not dropped:
        return "Undo the edit"
    return f"Drop only the columns with {drop_command(view.engine.project, view.entity, *dropped)}"


def _merged_rows(result: DataFrame, stored: Snapshot) -> DataFrame:
    """Add null for each stored column that the result lacks, and the column by which the log shows a merge as ours."""
    given = {name.lower() for name in result.columns}
    nulls = [
        f"{null_of(kind)} AS {quote_name(name)}"
        for name, kind in stored.types.items()
        if name.lower() not in given
    ]
    return result.selectExpr("*", *nulls, f"false AS {GONE}")
