"""What passes between the runner and a planner: the view that goes in, and the plan that comes out.

A planner (Bronze's, Silver's or Gold's) looks at a `TableView` and yields `PlannedWrite`s. Only the
runner writes tables and saves state. A *cursor* is the part of a table's state that says how far it
has read its inputs. A *recipe* is all else that decides a Silver or Gold table's rows.
"""

from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Generic, TypeVar

from dkops_assets.engine.frames import empty_frame
from dkops_assets.engine.session import Engine
from dkops_assets.errors import StateError
from dkops_assets.graph.commands import full_refresh_command
from dkops_assets.graph.flows.recipe import Recipe, find_changed_keys
from dkops_assets.graph.model import Entity, Input, Key, Place
from dkops_assets.state.cursors import Cursor, GoldCursor, SilverCursor
from dkops_assets.state.ledger.archive import Archive
from dkops_assets.state.ledger.model import Ledger
from dkops_assets.state.run_options import RunOptions
from dkops_assets.tables.inputs import PinnedInput, Pins, pin_input
from dkops_assets.tables.schema.layout import Layout, build_layout
from dkops_assets.tables.snapshot import Snapshot
from dkops_assets.tables.staging import Staging, own_state_folder
from dkops_assets.tables.write import UNNUMBERED_ERASURE, Replace, Transaction, Write
from dkops_assets.validation.outcome import Remarks

# The kind of cursor that a planner works with.
C = TypeVar("C", Ledger, SilverCursor, GoldCursor)


@dataclass(frozen=True)
class TableView(Generic[C]):
    """An entity's table and cursor at one moment. A planner gets a new view after each write.

    Attributes:
        folder: The entity's own folder, for scratch space and for caches kept beside the table.
        table: The stored table. None if there is none yet, and also while it is `outdated`.
        _cursor: The saved cursor. Planners read it through `cursor`.
        unfinished: The cursor of a write that began, and was never seen to land.
        generation: An id of the state, which is new when the table is made anew.
        edited: The last version at which something other than a run changed the table's rows.
        adopting: The state does not describe this Bronze table, and a full refresh is to rebuild
            the ledger from the table's rows.
        outdated: The stored table, if a rebuild is to replace its columns along with its rows.
        now: The time at which the run got the table's lock.
        has_read_rows: The run has judged records. Only the view given to `Planner.tidy` says so.
    """

    engine: Engine
    entity: Entity
    options: RunOptions
    folder: str
    table: Snapshot | None = None
    _cursor: C | None = None
    unfinished: C | None = None
    generation: str = ""
    edited: int = -1
    adopting: bool = False
    outdated: Snapshot | None = None
    now: datetime = field(default_factory=lambda: datetime.now(UTC))
    has_read_rows: bool = False

    @property
    def cursor(self) -> C | None:
        """A copy of the saved cursor, which a planner may change into the next one."""
        if self._cursor is None:
            return None
        return self._cursor.copy()

    @property
    def layout(self) -> Layout:
        """The columns, partitions and properties that the table should have by its contract."""
        return build_layout(self.engine.project.graph, self.entity)

    @property
    def staging(self) -> Staging:
        """The run's scratch space, which the runner empties before and after the run."""
        folder = self.folder
        if self.engine.project.is_deferred(self.entity):  # `folder` is another environment's.
            folder = own_state_folder(self.engine, self.entity.key)
        return Staging(self.engine, f"{folder}/staging")

    @property
    def archive(self) -> Archive:
        """The files that hold the older entries of a Bronze table's ledger."""
        return Archive(self.engine.storage, self.folder)

    @property
    def contract_file(self) -> str:
        """The name by which messages call the flow's contract."""
        return self.engine.project.label(self.entity.file)

    def possible_cursors(self) -> list[C]:
        """Return the cursors that may describe the stored rows: none, one or two.

        A write that was never seen to land may have landed all the same, so its cursor counts too.
        """
        return [cursor for cursor in (self.cursor, self.unfinished) if cursor]

    def edits_since_written(self, recipe: Recipe) -> set[str]:
        """Return the parts of today's recipe, such as "filter", that the rows may not follow.

        The recipe of a write that was never seen to land counts too, as it may have landed.

        Args:
            recipe: The recipe by today's contracts.
        """
        edits: set[str] = set()
        for cursor in (self._cursor, self.unfinished):
            if isinstance(cursor, SilverCursor | GoldCursor):
                edits |= find_changed_keys(cursor.recipe, recipe)
        return edits

    def loss_error(self, loss: str, alternative: str = "Undo the edit") -> StateError:
        """Return the error for a rebuild that would lose what the inputs cannot give back.

        The planner raises it when an edit of the contract needs such a rebuild.

        Args:
            loss: What would be lost, in words that follow "would lose".
            alternative: What the user can do instead of accepting the loss.
        """
        command = full_refresh_command(self.engine.project, self.entity)
        return StateError(
            f"{self.entity.name}: nothing was written. "
            f"Its edit needs a rebuild, which would lose {loss}.\n"
            f"{alternative}, or accept the loss with {command}."
        )

    def pin_inputs(self, sources: Iterable[Input]) -> dict[Key, PinnedInput] | Remarks:
        """Fix each input at its present version, so that the whole run reads the same rows.

        Returns:
            The inputs by key. If one has no table yet, the remarks of `wait_for_input` instead,
            which the planner yields before it stops.

        Raises:
            StateError: An input has no table, and waiting for it would be wrong.
        """
        project = self.engine.project
        pins = Pins(self.engine)
        inputs: dict[Key, PinnedInput] = {}
        for source in sources:
            if source.key in inputs:
                continue
            for stored in project.graph.list_stored_inputs([source]):  # A view waits for its own.
                reference = project.reference_to_input(stored)
                if not pins.pin(reference):
                    return self.wait_for_input(str(stored.key), reference.place)
            pinned = pins.pin(project.reference_to_input(source))
            assert pinned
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
        for source in self.engine.project.graph.list_stored_inputs(self.entity.dependencies):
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
    """One step of a plan: a commit, and the cursor that holds once the commit has landed.

    Attributes:
        write: None if only the cursor moves. An empty `Write()` makes sure that the table exists.
        cursor: What the flow has consumed afterwards.
        cleanup: If only the cursor moves, the SQL condition of quarantine rows that go with it.
        compact: The ledger's settled entries may be moved to its archive.
        transaction: Numbers a write that moves no cursor. The state numbers all others.
        remarks: What the planner says of this step. They count even if the write fails.
    """

    write: Write | None
    cursor: Cursor | None = None
    cleanup: str | None = None
    compact: bool = False
    transaction: Transaction | None = None
    remarks: Remarks = field(default_factory=Remarks)


# A planner yields its writes one by one, is sent the view after each, and returns the last view.
# What it has to say apart from any write, it yields as `Remarks`.
Plan = Generator[PlannedWrite | Remarks, TableView[C], TableView[C]]


def first_write(plan: Plan[Any]) -> PlannedWrite | None:
    """Return a plan's first write without performing it, or None if the plan has no write.

    This is for a plan that is only tried out. The remarks before the write are dropped.
    """
    for step in plan:
        if isinstance(step, PlannedWrite):
            return step
    return None


def plan_erased_deletion(view: TableView[Any], condition: str) -> PlannedWrite:
    """Plan the deletion of erased subjects' rows, from a table whose cursor need not know of it.

    Args:
        view: The table, which must exist.
        condition: The SQL condition of the rows to delete.
    """
    assert view.table
    no_rows = empty_frame(view.engine.spark, view.table.types)
    # Replacing the rows with none deletes them. The write needs no number, because it moves no
    # cursor and is safe to repeat.
    write = Write(no_rows, Replace(condition), count=0, erases=True)
    return PlannedWrite(write, transaction=UNNUMBERED_ERASURE)


@dataclass(frozen=True)
class Waiting:
    """What a table's next run would take up, as `dkops status` shows it.

    Attributes:
        names: Files, inputs, or another reason such as "its contract". Empty if it is up to date.
        are_files: The names are those of files in Landing.
    """

    names: list[str]
    are_files: bool = False


@dataclass(frozen=True)
class Planner:
    """The functions through which the runner uses Bronze, Silver or Gold. Each takes a view.

    Attributes:
        plan: Plans the writes that bring the table up to date.
        waiting: Returns what the next run would take up.
        erase: Plans the deletion of erased subjects' rows. It is given their SQL condition, and
            whether all the columns that identify a subject are inherited from the table's sources.
        staleness: Returns why the table keeps rows that a rebuild would drop, with the command
            that drops them, or None. Bronze has no such function, as it is never rebuilt.
        tidy: Removes the caches that the state no longer names, once the state is saved.
        edits: Returns the parts of the recipe, such as "filter", that were edited since the rows
            were derived. Bronze has no such function, as it has no recipe.
    """

    plan: Callable[[TableView[Any]], Plan[Any]]
    waiting: Callable[[TableView[Any]], Waiting]
    erase: Callable[[TableView[Any], str, bool], Plan[Any]]
    staleness: Callable[[TableView[Any]], str | None] | None = None
    tidy: Callable[[TableView[Any]], None] | None = None
    edits: Callable[[TableView[Any]], set[str]] | None = None
