"""Pins the inputs of a flow: opens each at its present version, which the whole run then reads.

An input is a Delta table, a view, or a folder of files that something else writes. Planners compare
an input's token with the one of their last run, to tell whether there is anything to do.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from dkops_assets.contracts.fingerprints import fingerprint
from dkops_assets.engine.session import Engine
from dkops_assets.errors import ContractError, StateError
from dkops_assets.graph.flows.recipe import build_recipe
from dkops_assets.graph.model import Entity, Input, Key, Place
from dkops_assets.graph.table_references import TableReference
from dkops_assets.tables.snapshot import Snapshot, open_table
from dkops_assets.tables.staging import escape_spark_glob
from dkops_assets.tables.views import evaluate_view
from dkops_assets.validation.erased_rows import load_erased_rows

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

# With `enforceSchema` off, Spark checks each file's header instead of trusting the column order.
_CSV_OPTIONS = {"header": "true", "escape": '"', "multiLine": "true", "enforceSchema": "false"}


@dataclass(frozen=True)
class PinnedInput:
    """An input as it was at one moment.

    Attributes:
        token: A fingerprint that changes when the input's rows or columns do.
        version: The table's version, or None for a view or a folder of files.
        frame: A function that returns the rows, so that pinning alone need not start Spark.
        written_at: When the table's rows last changed. It tells apart two commits that have one
            number, from before and after a backup was restored.
        table: The table, or None for a view or a folder of files.
        times_behind: For a view, the `written_at` of all that it reads, by `domain.entity`.
    """

    token: str
    version: int | None
    frame: Callable[[], DataFrame]
    written_at: float = 0
    table: Snapshot | None = None
    times_behind: Mapping[str, float] = field(default_factory=dict, compare=False)


def collect_write_times(inputs: Mapping[Key, PinnedInput]) -> dict[str, float]:
    """Return the `written_at` of some inputs and of all behind their views, by `domain.entity`."""
    times: dict[str, float] = {}
    for pinned in inputs.values():
        times.update(pinned.times_behind)
    return times | {str(key): pinned.written_at for key, pinned in inputs.items()}


def pin_input(engine: Engine, source: Input) -> PinnedInput | None:
    """Return a flow's or a consumer's input as it is now, or None if it has no table yet."""
    return pin_table(engine, engine.project.reference_to_input(source))


def pin_table(engine: Engine, reference: TableReference) -> PinnedInput | None:
    """Return a table, a view or a folder of files as it is now, or None if it has no data yet."""
    return Pins(engine).pin(reference)


class Pins:
    """Pins each table only once, so that a reader of a table and of a view on it sees one version.

    Example:
        inputs = Pins(engine).pin_inputs(entity.dependencies)
    """

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._pinned: dict[tuple[Key, Place], PinnedInput | None] = {}

    def pin_inputs(self, sources: Iterable[Input]) -> dict[Key, PinnedInput | None]:
        """Return a reader's inputs by key, with None for each that has no table yet."""
        project = self._engine.project
        inputs: dict[Key, PinnedInput | None] = {}
        for source in sources:
            if not inputs.get(source.key):
                inputs[source.key] = self.pin(project.reference_to_input(source))
        return inputs

    def pin(self, reference: TableReference) -> PinnedInput | None:
        """Return a table as it was when it was first asked for, or None if it had no data."""
        name = (reference.key, reference.place)
        if name not in self._pinned:
            self._pinned[name] = self._open(reference)
        return self._pinned[name]

    def _open(self, reference: TableReference) -> PinnedInput | None:
        if reference.view:
            return self._open_view(reference.view)
        if reference.format == "delta":
            return _pin_delta_table(self._engine, reference.place)
        return _pin_files(self._engine, reference.place, reference.format)

    def _open_view(self, view: Entity) -> PinnedInput | None:
        """Pin a view, or return None if one of its inputs has no table yet."""
        if view.key in self._engine.project.graph.cyclic:
            raise ContractError(self._engine.project.format_errors(view))
        inputs = self.pin_inputs(view.inputs)
        present = {key: pinned for key, pinned in inputs.items() if pinned}
        if len(present) < len(inputs):
            return None
        return pin_view(self._engine, view, present)


def pin_view(engine: Engine, view: Entity, inputs: Mapping[Key, PinnedInput]) -> PinnedInput:
    """Pin a view over its pinned inputs. Its token changes with their data, and with its recipe."""
    causes: list[object] = [build_recipe(engine.project, view)]
    causes += sorted((str(key), pinned.token, pinned.written_at) for key, pinned in inputs.items())
    erased = load_erased_rows(engine, view)
    if erased:  # An input that is written elsewhere keeps its token when someone is erased.
        marks = [(column.subject, column.column, column.path) for column in erased.columns]
        causes += [erased.erased.identity, erased.erased.size, marks]

    def read_view() -> DataFrame:
        frames = {key: pinned.frame() for key, pinned in inputs.items()}
        return evaluate_view(engine, view, frames, erased)

    written_at = max((pinned.written_at for pinned in inputs.values()), default=0)
    return PinnedInput(
        fingerprint(causes), None, read_view, written_at, times_behind=collect_write_times(inputs)
    )


def open_quarantine(engine: Engine, entity: Entity) -> Snapshot | None:
    """Return the quarantine of an entity that is read as an input, or None if it has none.

    A quarantine is the second table in which an entity keeps its rejected records.
    """
    place = engine.project.reference_to(entity).quarantine
    if not place:
        return None
    return open_table(engine, place)


def read_parent_tables(
    engine: Engine, entity: Entity, pinned: Mapping[Key, PinnedInput] | None = None
) -> dict[str, DataFrame]:
    """Return the rows of the table that each `references` check refers to, by the check's name.

    A `references` check is a foreign key, and its parent is the table that must hold the key.

    Args:
        entity: The table that has the checks.
        pinned: Inputs that the run has pinned already. Any other parent is read as it is now.

    Raises:
        StateError: A parent has no table yet.
    """
    pinned = pinned or {}
    frames = {}
    for parent in entity.dependencies:
        if not parent.check:
            continue
        table = pinned.get(parent.key) or pin_input(engine, parent)
        if not table:
            raise StateError(
                f"{entity.name}: {parent.check.name} refers to {parent.key}, "
                "which has no table yet. Write it first."
            )
        frames[parent.check.name] = table.frame()
    return frames


def _pin_delta_table(engine: Engine, place: Place) -> PinnedInput | None:
    """Pin a table, or return None if there is none."""
    table = open_table(engine, place)
    if not table:
        return None
    return pin_snapshot(table)


def pin_snapshot(table: Snapshot) -> PinnedInput:
    """Pin a table at the version at which it was opened. A compaction leaves its token as it is."""
    columns = [(name, kind.sql) for name, kind in table.types.items()]
    last_change = table.last_change
    return PinnedInput(
        token=fingerprint(table.id, last_change.version, columns),
        version=table.version,
        frame=table.frame,
        written_at=last_change.at.timestamp(),
        table=table,
    )


def _pin_files(engine: Engine, place: Place, format: str) -> PinnedInput | None:
    """Pin a folder by the names, sizes and times of its files, or return None if it has none."""
    location = str(place.location)
    files = sorted(
        (file.name, file.size, file.modified, file.mark) for file in engine.storage.list(location)
    )
    if not files:
        return None
    options = _CSV_OPTIONS if format == "csv" else {}

    def read_files() -> DataFrame:
        reader = engine.spark.read.format(format).options(**options, mode="FAILFAST")
        return reader.load(escape_spark_glob(location))

    return PinnedInput(fingerprint(files), None, read_files)
