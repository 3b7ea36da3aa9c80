"""`mode: overwrite`, the default: the flow's result replaces all the rows of the table."""

from dkops_assets.gold.modes.base import OutputMode
from dkops_assets.gold.modes.kept_rows import refuse_losing_kept_rows
from dkops_assets.state.cursors import GoldCursor
from dkops_assets.state.view import PlannedWrite
from dkops_assets.tables.snapshot import Snapshot
from dkops_assets.tables.write import Mode, Replace, Write
from dkops_assets.validation.outcome import Remarks


class Overwrite(OutputMode):
    """Replaces the whole table in one commit. `OutputMode` explains each method."""

    def prepare(self, cursor: GoldCursor) -> Remarks:
        """Refuse to run if the table was an upsert, and holds rows that it kept as one."""
        refuse_losing_kept_rows(self.view)
        return Remarks()

    def write_mode(self) -> Mode:
        """Return the kind of write that replaces all rows."""
        return Replace()

    def binding_table(self) -> Snapshot | None:
        """Return the table whose types the result must fit, or None in a rebuild."""
        is_rebuild = self.view.options.full_refresh or self.view.outdated or self.edits
        if is_rebuild:
            return None
        return self.view.table

    def plan_write(self, write: Write, cursor: GoldCursor) -> PlannedWrite:
        """Plan the validated write unchanged, as it already replaces all rows and rejects."""
        return PlannedWrite(write, cursor)
