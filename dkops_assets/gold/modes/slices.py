"""`mode: slices`: the flow sees and replaces only the slices in which an input changed.

A slice is the rows that share a value of the `slice_by` columns, such as one day. A *sliced input*
is one whose contract says, in SQL, to which slice each of its rows belongs. Whenever the changed
slices cannot be known, the mode warns, and replaces the whole table as `overwrite` does.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from dkops_assets.contracts.fingerprints import fingerprint
from dkops_assets.gold.modes.changed_slices import (
    AllSlicesDueError,
    SliceSet,
    SliceValue,
    find_changed_slices,
    slice_limit,
)
from dkops_assets.gold.modes.overwrite import Overwrite
from dkops_assets.graph.model import Input, Key
from dkops_assets.state.cursors import GoldCursor, ReadVersion
from dkops_assets.state.view import PlannedWrite
from dkops_assets.tables.write import Mode, Replace, Write
from dkops_assets.validation.outcome import Remarks

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


class Slices(Overwrite):
    """Replaces the changed slices in one commit. `OutputMode` explains each method."""

    # Set by `prepare`. None means that every slice is built.
    _changed: SliceSet | None = None

    def describe_input_versions(self) -> dict[str, ReadVersion]:
        """Return the version of each sliced input, from which the next run looks for changes."""
        versions = {}
        for key in self._slice_expressions():
            table = self.inputs[key].table
            if not table:
                continue  # Files that are no Delta table have no versions.
            columns = [(name, data_type.sql) for name, data_type in table.types.items()]
            versions[str(key)] = ReadVersion(
                shape=fingerprint(table.id, columns),
                version=table.version,
                at=table.commit_time_of(table.version),
            )
        return versions

    def prepare(self, cursor: GoldCursor) -> Remarks:
        """Find the slices to build. Warn if all must be, unless that is what the run is for."""
        remarks = super().prepare(cursor)
        view = self.view
        previous = view.cursor
        is_scheduled = view.options.scheduled and view.entity.schedule
        if not view.table or not previous or view.options.full_refresh or is_scheduled:
            return remarks
        try:
            self._require_same_flow(previous, cursor)
            self._changed = self._collect_changed_slices(previous, cursor)
        except AllSlicesDueError as reason:
            return Remarks(warnings=[f"All slices were rebuilt, because {reason}."])
        return remarks

    def is_flow_needed(self) -> bool:
        """Tell whether a slice changed. An input may have been written again with the same rows."""
        return self._changed is None or bool(self._changed.hashes)

    def narrow_inputs(self, frames: dict[Key, DataFrame]) -> dict[Key, DataFrame]:
        """Return the inputs, with each sliced one cut down to its rows in the changed slices."""
        if self._changed is None:
            return frames
        narrowed = dict(frames)
        for key, expressions in self._slice_expressions().items():
            narrowed[key] = self._changed.filter_input(frames[key], expressions)
        return narrowed

    def write_mode(self) -> Mode:
        """Return the kind of write that replaces the rows of the changed slices, or all rows."""
        if self._changed is None:
            return Replace()
        return Replace(self._changed.table_condition())

    def count_rows_read(self, frames: Mapping[Key, DataFrame], result_count: int) -> int:
        """Count the rows that the flow saw of its sliced inputs, which shows what slicing saves."""
        sliced_keys = self._slice_expressions().keys()
        if not sliced_keys:
            return result_count
        return sum(frames[key].count() for key in sliced_keys)

    def plan_write(self, write: Write, cursor: GoldCursor) -> PlannedWrite:
        """Plan the write so that the quarantine keeps the rejects of the unchanged slices."""
        if self._changed is None:
            return super().plan_write(write, cursor)
        write = replace(write, stale_rejects=self._changed.quarantine_condition(self.view.engine))
        remarks = Remarks(details={"slices": len(self._changed.hashes)})
        return PlannedWrite(write, cursor, remarks=remarks)

    def _slice_expressions(self) -> dict[Key, list[str]]:
        """Return, for each sliced input, the SQL that gives each slice column from its rows."""
        entity = self.view.entity
        by_input = {}
        for source in entity.inputs:
            expressions = entity.find_slice_sql(source)
            if expressions:
                by_input[source.key] = expressions
        return by_input

    def _require_same_flow(self, previous: GoldCursor, cursor: GoldCursor) -> None:
        """Raise AllSlicesDueError if more than the inputs' rows changed since the last write.

        Args:
            previous: The cursor of the last write.
            cursor: The cursor as it will be after this one.
        """
        if self.edits or previous.recipe != cursor.recipe:
            # A recipe differs without an edit if a check went from "fail" to "quarantine".
            edited_parts = ", ".join(sorted(self.edits)) or "checks"
            raise AllSlicesDueError(f"its recipe changed ({edited_parts})")
        if self.view.unfinished or previous.inputs is None:
            raise AllSlicesDueError(
                "its last write was interrupted, or its state was behind the table"
            )
        if self.view.edited > previous.edited:
            raise AllSlicesDueError("something else changed its rows")
        if set(previous.inputs) != set(cursor.inputs or ()):
            raise AllSlicesDueError("it has other inputs")

    def _collect_changed_slices(self, previous: GoldCursor, cursor: GoldCursor) -> SliceSet:
        """Return the slices in which any input changed between these two cursors.

        Raises:
            AllSlicesDueError: They cannot be known, or they are too many.
        """
        entity = self.view.entity
        hashes: dict[SliceValue, int] = {}
        for source in entity.dependencies:
            if not previous.has_read(source.key, self.inputs[source.key]):
                hashes |= self._find_slices_changed_by(source, previous, cursor)
        if len(hashes) > slice_limit(entity):
            raise AllSlicesDueError(f"more than {slice_limit(entity):,} of them changed")
        return SliceSet(entity, hashes)

    def _find_slices_changed_by(
        self, source: Input, previous: GoldCursor, cursor: GoldCursor
    ) -> dict[SliceValue, int]:
        """Return the slices, with their hashes, in which one input changed between two cursors."""
        name = source.key.entity
        table = self.inputs[source.key].table
        expressions = self.view.entity.find_slice_sql(source)
        if not table or not expressions:
            raise AllSlicesDueError(f"{name} changed, and is not read in slices")
        last_read = previous.versions.get(str(source.key))
        present = cursor.versions[str(source.key)]
        if not last_read or last_read.shape != present.shape:
            raise AllSlicesDueError(f"{name} has other columns, or is a new table")
        return find_changed_slices(self.view, name, table, last_read, expressions)
