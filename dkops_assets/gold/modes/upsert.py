"""`mode: upsert`: the flow's result updates the rows whose `merge_keys` exist, and adds the others.

The hard part is the *missing* rows: stored rows whose keys the result lacks. The contract's
`delete_missing` decides. True deletes them and false keeps them. If it is not set, a run that finds
any fails, and asks for the choice.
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
from dkops_assets.gold.modes.base import OutputMode
from dkops_assets.gold.modes.kept_rows import refuse_losing_kept_rows
from dkops_assets.graph.commands import drop_command, full_refresh_command
from dkops_assets.state.cursors import GoldCursor
from dkops_assets.state.view import PlannedWrite
from dkops_assets.tables.files.arrow_rows import to_spark_frame
from dkops_assets.tables.snapshot import Snapshot
from dkops_assets.tables.write import GONE, Merge, Mode, Replace, Write
from dkops_assets.validation.outcome import Remarks
from dkops_assets.validation.rules import format_row_count

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


class Upsert(OutputMode):
    """Merges the result into the table by its keys. `OutputMode` explains each method."""

    def write_mode(self) -> Mode:
        """Return the merge as the checks are to see it.

        If `delete_missing` is not set, a write that succeeds leaves no missing row either.
        """
        return Merge(self.output.merge_keys, deletes_missing=not self.output.keeps_missing_rows)

    def binding_table(self) -> Snapshot | None:
        """Return the table to merge into. None if it is rebuilt, or its columns are replaced."""
        if self.view.outdated:
            return None
        return self._find_table_to_match()

    def plan_write(self, write: Write, cursor: GoldCursor) -> PlannedWrite:
        """Plan a merge, or a replacement of all rows where that is needed and loses nothing.

        Raises:
            DataError: Rows are missing, and the contract does not say what becomes of them.
            StateError: An edit needs all rows to be replaced, and the table keeps some.
        """
        view = self.view
        delete_missing = self.output.delete_missing
        replacement = PlannedWrite(replace(write, mode=Replace()), cursor)
        stored = self._find_table_to_match()
        if not stored:
            if not delete_missing:
                refuse_losing_kept_rows(view)
            return replacement

        missing_count = 0
        if not delete_missing:
            missing_count = self._count_missing_rows(stored, write)
        if not missing_count:
            # After a hand edit, rows may share a key, and a merge cannot remove those.
            is_edited_by_hand = view.edited > self._last_overruled_edit()
            if view.outdated or is_edited_by_hand:
                return replacement
        elif delete_missing is None:
            # The contract has not chosen. Only rows that an edit alone took away may go unasked.
            if self._is_only_edited(cursor):
                return replacement
            raise self._build_choice_error(missing_count)
        elif view.outdated:  # The rows are to be kept, and replacing the columns would drop them.
            loss = f"the {format_row_count(missing_count)} that it keeps from earlier runs"
            raise view.loss_error(loss, self._suggest_lossless_way(stored))
        return self._plan_merge(write, cursor, stored, missing_count)

    def _plan_merge(
        self, write: Write, cursor: GoldCursor, stored: Snapshot, kept_count: int
    ) -> PlannedWrite:
        """Plan the merge of the result into `stored`, which keeps `kept_count` missing rows."""
        assert write.rows is not None
        warnings = []
        if kept_count and self._edits_of_rows():
            command = full_refresh_command(self.view.engine.project, self.view.entity)
            warnings.append(
                f'By "delete_missing": false, it keeps {format_row_count(kept_count)} from before '
                f"its edit. {command} drops them."
            )
        merge = Merge(self.output.merge_keys, deletes_missing=bool(self.output.delete_missing))
        merged_rows = _add_merge_columns(to_spark_frame(write.rows), stored)
        # A merge does not undo hand edits of kept rows, so `edited` stays where it was.
        cursor = replace(cursor, kept=kept_count, edited=self._last_overruled_edit())
        return PlannedWrite(
            replace(write, rows=merged_rows, mode=merge), cursor, remarks=Remarks(warnings=warnings)
        )

    def _find_table_to_match(self) -> Snapshot | None:
        """Return the stored table, if the result can and should be matched with its rows by key."""
        table = self.view.table or self.view.outdated
        if not table or self.view.options.full_refresh or self._has_other_keys():
            return None
        if not self.view.layout.can_match_by(self.output.merge_keys, table):
            return None
        return table

    def _has_other_keys(self) -> bool:
        """Tell whether the stored rows were merged by other columns than today's `merge_keys`.

        A key that was only renamed is the same key. A cursor has only the fingerprint of its keys,
        so that is compared with every combination of present and earlier names.
        """
        if "merge_keys" not in self.edits:
            return False
        names_by_key = []
        for key in self.output.merge_keys:
            column = self.view.entity.table.column(key)
            names = [key]
            if column and column.renamed_from:
                names.append(column.renamed_from)
            names_by_key.append(names)
        same_keys = {fingerprint(keys) for keys in product(*names_by_key)}
        cursors = self.view.possible_cursors()
        return any(cursor.recipe.get("merge_keys") not in same_keys for cursor in cursors)

    def _count_missing_rows(self, stored: Snapshot, write: Write) -> int:
        """Count the stored rows whose keys are not among the rows of the write."""
        assert write.rows is not None
        keys = self.output.merge_keys
        result = to_spark_frame(write.rows)
        stored_keys = stored.frame().selectExpr(*map(quote_name, keys))
        return join_on(stored_keys, result, keys, "left_anti").count()

    def _edits_of_rows(self) -> set[str]:
        """Return the edited parts of the recipe that can change the flow's result."""
        return self.edits - {"delete_missing"}

    def _last_overruled_edit(self) -> int:
        """Return the table's version up to which changes by hand have been written over."""
        cursors = self.view.possible_cursors()
        return min((cursor.edited for cursor in cursors), default=self.view.edited)

    def _is_only_edited(self, cursor: GoldCursor) -> bool:
        """Tell whether only an edit of the recipe can have taken keys from the result.

        Undoing the edit would then give the missing rows back, so dropping them loses nothing.

        Args:
            cursor: The cursor as it will be after the write.
        """
        previous = self.view.cursor
        if not previous or not self._edits_of_rows():
            return False
        has_same_inputs = previous.inputs == cursor.inputs
        return previous.kept == 0 and has_same_inputs and previous.edited == self.view.edited

    def _build_choice_error(self, missing_count: int) -> DataError:
        """Return the error that asks the user to set `delete_missing`."""
        view = self.view
        command = full_refresh_command(view.engine.project, view.entity)
        return DataError(
            f"{view.entity.name}: nothing was written. The table has "
            f"{format_row_count(missing_count)} whose keys the flow no longer gives.\n"
            f'Set "delete_missing" in {view.contract_file}: true deletes such rows, and false '
            f"keeps them. {command} drops them once."
        )

    def _suggest_lossless_way(self, stored: Snapshot) -> str:
        """Return advice on what to do instead of a rebuild that would lose the kept rows."""
        entity = self.view.entity
        dropped = [name for name in stored.types if not entity.table.column(name)]
        if not dropped:
            return "Undo the edit"
        command = drop_command(self.view.engine.project, entity, *dropped)
        return f"Drop only the columns with {command}"


def _add_merge_columns(result: DataFrame, stored: Snapshot) -> DataFrame:
    """Return the result with the further columns that a merge into `stored` needs.

    Each stored column that the result lacks is added as null. The column `GONE` marks rows to
    delete. It is false for all, and is there because it shows in the log that a merge was ours.
    """
    result_names = {name.lower() for name in result.columns}
    nulls = [
        f"{null_of(data_type)} AS {quote_name(name)}"
        for name, data_type in stored.types.items()
        if name.lower() not in result_names
    ]
    return result.selectExpr("*", *nulls, f"false AS {GONE}")
