"""What a planner is given, and what it gives back. Only the runner writes tables and saves state."""

from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Generic, TypeVar

from dkops_assets.engine.frames import empty_frame
from dkops_assets.engine.session import Engine
from dkops_assets.errors import StateError
from dkops_assets.graph.commands import full_refresh_command
from dkops_assets.graph.flows.recipe import Recipe, changed_keys
from dkops_assets.graph.model import Entity, Input, Key, Place
from dkops_assets.state.cursors import Cursor, GoldCursor, SilverCursor
from dkops_assets.state.ledger.archive import Archive
from dkops_assets.state.ledger.model import Ledger
from dkops_assets.state.run_options import RunOptions
from dkops_assets.tables.inputs import Pinned, pin, pin_input
from dkops_assets.tables.schema.layout import Layout, layout_of
from dkops_assets.tables.snapshot import Snapshot
from dkops_assets.tables.staging import Staging
from dkops_assets.tables.write import UNNUMBERED_ERASURE, Replace, Transaction, Write
from dkops_assets.validation.outcome import Outcome, Remarks

C = TypeVar("C", Ledger, SilverCursor, GoldCursor)


@dataclass(frozen=True)
class TableView(Generic[C]):
    """An entity's table and cursor at one moment. A planner gets a new view after each write."""

    engine: Engine
    entity: Entity
    options: RunOptions
    folder: str  # scratch space, and caches that are kept beside the table
    outcome: Outcome = field(default_factory=Outcome)  # takes the run's counts and warnings
    table: Snapshot | None = None  # None also while it is `outdated`
    _cursor: C | None = None
    unfinished: C | None = None  # the cursor of a write that began, and was never seen to land
    generation: str = ""
    edited: int = -1  # the last version at which something else changed the table's rows
    adopting: bool = (
        False  # the state does not describe the table, and a full refresh is to rebuild it
    )
    outdated: Snapshot | None = (
        None  # the table, if a rebuild is to replace its columns along with its rows
    )
    now: datetime = field(default_factory=lambda: datetime.now(UTC))

    @property
    def cursor(self) -> C | None:
        """A copy, from which the next one can be made."""
        return None if self._cursor is None else self._cursor.copy()

    @property
    def layout(self) -> Layout:
        return layout_of(self.engine.project.graph, self.entity)

    @property
    def staging(self) -> Staging:
        return Staging(self.engine, f"{self.folder}/staging")

    @property
    def archive(self) -> Archive:
        return Archive(self.engine.storage, self.folder)

    @property
    def contract_file(self) -> str:
        return self.engine.project.label(self.entity.file)

    def possible_cursors(self) -> list[C]:
        """Return the cursors that may describe the stored rows: none, one or two.

        A write that was never seen to land may have landed all the same, so its cursor counts too.
        """
        return [cursor for cursor in (self.cursor, self.unfinished) if cursor]

    def edits_since_written(self, recipe: Recipe) -> set[str]:
        """Return the parts of today's recipe that the stored rows may not follow.

        A write that was never seen to land may have landed all the same, so its recipe counts too.
        """
        edits: set[str] = set()
        for cursor in (self._cursor, self.unfinished):
            if isinstance(cursor, SilverCursor | GoldCursor):
                edits |= changed_keys(cursor.recipe, recipe)
        return edits

    def loss_error(self, loss: str, alternative: str = "Undo the edit") -> StateError:
        """Return the error for a rebuild that would lose what the inputs cannot give back."""
        command = full_refresh_command(self.engine.project, self.entity)
        return StateError(
            f"{self.entity.name}: nothing was written. Its edit needs a rebuild, which would lose {loss}.\n"
            f"{alternative}, or accept the loss with {command}."
        )

    def warn(self, message: str) -> None:
        self.outcome.warn(message)

    def pinned(self, sources: Iterable[Input]) -> dict[Key, Pinned] | None:
        inputs = self.pin_inputs(sources)
        if isinstance(inputs, Remarks):
            self.warn(inputs.warnings[0])
            return None
        return inputs

    def lacks_input(self, name: str, place: Place) -> None:
        self.warn(self.wait_for_input(name, place).warnings[0])

    def pin_inputs(self, sources: Iterable[Input]) -> dict[Key, Pinned] | Remarks:
        """Fix each input at its present version, so that the whole run reads the same rows.

        Returns:
            The inputs by key. If one has no table yet, the remarks of `wait_for_input` instead,
            which the planner yields before it stops.

        Raises:
            StateError: An input has no table, and waiting for it would be wrong.
        """
        inputs: dict[Key, Pinned] = {}
        for source in sources:
            reference = self.engine.project.reference_to_input(source)
            pinned = inputs.get(source.key) or pin(self.engine, reference)
            if not pinned:
                return self.wait_for_input(str(source.key), reference.place)
            inputs[source.key] = pinned
        return inputs

    def wait_for_input(self, name: str, place: Place) -> Remarks:
        """Return the warning that the table stays empty, because an input has no table yet.

        Args:
            name: The missing input, as the user is told of it.
            place: Where its table was looked for.

        Raises:
            StateError: The table was built before, or another input already has rows for it.
                A run that succeeded would then leave the table wrong.
        """
        if self._cursor:
            raise StateError(
                f"{self.entity.name}: its input {name} is gone from {place}. "
                "Rebuild or restore it first."
            )
        for source in self.entity.dependencies:
            other = pin_input(self.engine, source)
            # An input that is no Delta table has no count, and is taken to have rows.
            if other and (not other.table or other.table.row_count):
                raise StateError(
                    f"{self.entity.name}: nothing was written. {source.key} has rows for it, "
                    f"but its input {name} has no table at {place}.\n"
                    "Write that table first, or correct its path."
                )
        return Remarks(warnings=[f"Waiting for {name}, which has no table at {place} yet."])


@dataclass(frozen=True)
class PlannedWrite:
    write: Write | None  # None: only the cursor moves. An empty write makes sure of the table.
    cursor: Cursor | None = None  # what the flow has consumed afterwards
    cleanup: str | None = None  # quarantine rows that go with a cursor that moves alone
    compact: bool = False  # the ledger's settled entries may go to the archive
    transaction: Transaction | None = None  # for a table that has no state to number its writes
    remarks: Remarks = field(default_factory=Remarks)  # they count even if the write fails


# A planner yields its writes one by one, is sent the view after each, and returns the last view.
# What it has to say apart from any write, it yields as `Remarks`.
Plan = Generator[PlannedWrite | Remarks, TableView[C], TableView[C]]


def first_write(plan: Plan[Any]) -> PlannedWrite | None:
    """Return the first write of a plan that is only tried out. Remarks before it are dropped."""
    for step in plan:
        if isinstance(step, PlannedWrite):
            return step
    return None


def deletion_of(view: TableView[Any], condition: str) -> PlannedWrite:
    """Of erased subjects' rows, from a table whose cursor need not know of it."""
    assert view.table
    nothing = empty_frame(view.engine.spark, view.table.types)
    return PlannedWrite(
        Write(nothing, Replace(condition), 0, erases=True), transaction=UNNUMBERED_ERASURE
    )


@dataclass(frozen=True)
class Planner:
    """What the runner asks of a tier."""

    plan: Callable[[TableView[Any]], Plan[Any]]
    # The files, or the inputs, that the next run would take up.
    waiting: Callable[[TableView[Any]], "Waiting"]
    # Deletes the rows that meet a condition. It is told whether the subjects' columns are all inherited.
    erase: Callable[[TableView[Any], str, bool], Plan[Any]]
    # Why the table keeps rows that a rebuild would drop, and the command that drops them. None if it has no recipe.
    staleness: Callable[[TableView[Any]], str | None] | None = None
    # Once the state is saved: removes the caches that it does not name.
    tidy: Callable[[TableView[Any]], None] | None = None
    # The parts of the recipe, such as "filter", that were edited since the rows were derived.
    edits: Callable[[TableView[Any]], set[str]] | None = None


@dataclass(frozen=True)
class Waiting:
    names: list[str]
    are_files: bool = False
