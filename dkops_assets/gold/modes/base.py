"""What Gold's planner asks of a mode. Each file beside this one that holds a mode answers it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING

from dkops_assets.graph.model import Key
from dkops_assets.state.cursors import GoldCursor, ReadVersion
from dkops_assets.state.view import PlannedWrite, TableView
from dkops_assets.tables.inputs import PinnedInput
from dkops_assets.tables.snapshot import Snapshot
from dkops_assets.tables.write import Mode, Write
from dkops_assets.validation.outcome import Remarks

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


class OutputMode(ABC):
    """How one run of a flow writes its result. The planner calls the methods in this order.

    Attributes:
        view: The table and its cursor before the write.
        inputs: The tables that the flow reads, or that its checks refer to, at fixed versions.
        edits: The parts of the recipe, such as "sql", that changed since the last write.
        output: The output's entry in the flow contract.
    """

    def __init__(
        self, view: TableView[GoldCursor], inputs: Mapping[Key, PinnedInput], edits: set[str]
    ) -> None:
        assert view.entity.output
        self.view = view
        self.inputs = inputs
        self.edits = edits
        self.output = view.entity.output

    def describe_input_versions(self) -> dict[str, ReadVersion]:
        """Return the versions of inputs that the cursor must keep for this mode, by their keys."""
        return {}

    def prepare(self, cursor: GoldCursor) -> Remarks:
        """Decide what can be decided before the flow runs, and return what to tell the user.

        Args:
            cursor: The cursor as it will be after the write.

        Raises:
            StateError: The write would lose rows that the inputs cannot give back.
        """
        return Remarks()

    def is_flow_needed(self) -> bool:
        """Tell whether the flow must run. If not, only the cursor moves."""
        return True

    def narrow_inputs(self, frames: dict[Key, DataFrame]) -> dict[Key, DataFrame]:
        """Return the rows that the flow is to see, given all the rows of each input."""
        return frames

    @abstractmethod
    def write_mode(self) -> Mode:
        """Return the kind of write to assume when the table is checked as it would be after it."""

    @abstractmethod
    def binding_table(self) -> Snapshot | None:
        """Return the stored table if the result must fit its rows and types, or else None."""

    def count_rows_read(self, frames: Mapping[Key, DataFrame], result_count: int) -> int:
        """Return the number of rows that the run reports as read.

        Args:
            frames: The inputs as the flow saw them.
            result_count: The rows of the flow's result, valid or not.
        """
        return result_count

    @abstractmethod
    def plan_write(self, write: Write, cursor: GoldCursor) -> PlannedWrite:
        """Plan the write of a result that has passed its checks.

        This is not asked for the first write of a new table, which is an append in every mode.

        Args:
            write: The result, in the kind of write that `write_mode` gave. Its rejected rows
                replace the whole quarantine, unless the mode changes `stale_rejects`.
            cursor: The cursor as it will be after the write.
        """
