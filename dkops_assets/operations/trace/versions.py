"""Opens a table's inputs as they were when the traced rows were made from them.

A table's cursor says which data of each input it last read. It says nothing of the table's earlier
versions, which a trace meets above a table that is behind. The inputs of such a version are taken
as they were at the time of its commit.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from dkops_assets.contracts.types.spark_types import quote_name
from dkops_assets.engine.frames import read_column_types
from dkops_assets.engine.session import Engine
from dkops_assets.errors import EngineError
from dkops_assets.graph.model import Entity, Input, Key
from dkops_assets.operations.trace.model import Untraceable
from dkops_assets.state.cursors import GoldCursor, SourceCursor
from dkops_assets.tables.inputs import PinnedInput, pin_input, pin_snapshot, pin_view
from dkops_assets.tables.snapshot import Snapshot, StoredColumn
from dkops_assets.validation.erased_rows import load_erased_rows

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


@dataclass(frozen=True)
class TableVersion:
    """A table, a view or a folder of files, as a reader saw it.

    Attributes:
        is_current: The table's rows have not changed since.
        lies_in: The entity whose table or quarantine holds it, if the reader names it by a path.
        inputs: For a view, the version of each of its inputs, in their order.
    """

    key: Key
    pinned: PinnedInput
    is_current: bool = True
    lies_in: Key | None = None
    inputs: tuple[TableVersion, ...] = ()

    @property
    def identity(self) -> tuple[Key, str, int]:
        """What is equal if two readers saw the same rows. They may give one name to two paths."""
        table = self.pinned.table
        return self.key, table.id if table else self.pinned.token, self.last_write

    @property
    def last_write(self) -> int:
        """The version that wrote these rows. A compaction makes a version, but does not count."""
        table = self.pinned.table
        return table.last_change.version if table else 0


def open_flow_input(engine: Engine, source: Input, cursor: GoldCursor) -> TableVersion:
    """Return an input of a SQL flow with the data that the flow's cursor has read.

    Raises:
        Untraceable: The input no longer has that version.
    """
    view = engine.project.graph.find_view(source.key)
    if view:
        # A view's time is that of the last write among the inputs that it was evaluated on.
        for moment in (math.inf, cursor.written_at.get(str(source.key), math.inf)):
            over_inputs = open_view_at(engine, view, moment)
            if cursor.has_read(source.key, over_inputs.pinned):
                return over_inputs
        raise _build_lost_version_error(source.key)
    newest = _pin_newest(engine, source)
    if cursor.has_read(source.key, newest):
        return TableVersion(source.key, newest)
    if not newest.table:
        raise Untraceable(
            f"The files of {source.key.entity} have changed since it was built. Run it again."
        )
    # Several versions have the rows of one write. They differ at most in their columns.
    written_at = cursor.written_at.get(str(source.key))
    candidates = []
    for commit in newest.table.commits_after(-1):
        candidates.append(commit.version)
        if not commit.is_write:
            continue
        if commit.at.timestamp() == written_at:
            for version in candidates:
                earlier = _open_version(source.key, newest.table, version)
                if cursor.has_read(source.key, earlier.pinned):
                    return earlier
        candidates = []
    raise _build_lost_version_error(source.key)


def open_promotion_source(engine: Engine, source: Input, cursor: SourceCursor) -> TableVersion:
    """Return a source of a promotion at the version that its cursor last saw.

    Raises:
        Untraceable: The source no longer has that version.
    """
    table = _pin_newest(engine, source).table
    assert table
    is_same_table = table.id == cursor.position.table
    if not (is_same_table and 0 <= cursor.seen_version <= table.version):
        raise _build_lost_version_error(source.key)
    # After a backup was restored, another commit may have the version's number.
    committed_at = table.commit_time_of(cursor.seen_version)
    if None not in (committed_at, cursor.seen_at) and committed_at != cursor.seen_at:
        raise _build_lost_version_error(source.key)
    if cursor.seen_version >= table.last_change.version:
        return TableVersion(source.key, pin_snapshot(table))
    if committed_at is None:
        raise _build_lost_version_error(source.key)
    return _open_version(source.key, table, cursor.seen_version)


def open_input_at(engine: Engine, source: Input, moment: float) -> TableVersion:
    """Return an input as it was at a moment, in seconds since 1970.

    Raises:
        Untraceable: The input has no version from that time.
    """
    view = engine.project.graph.find_view(source.key)
    if view:
        return open_view_at(engine, view, moment)
    newest = _pin_newest(engine, source)
    if not newest.table and moment == math.inf:
        return TableVersion(source.key, newest)
    if not newest.table:
        raise _build_lost_version_error(source.key)
    if newest.written_at <= moment:
        return TableVersion(source.key, newest)
    for commit in newest.table.commits_after(-1):
        if commit.at.timestamp() <= moment:
            return _open_version(source.key, newest.table, commit.version)
    raise _build_lost_version_error(source.key)


def open_view_at(engine: Engine, view: Entity, moment: float = math.inf) -> TableVersion:
    """Return a view over its inputs as they were at a moment. The default is now.

    Raises:
        Untraceable: An input has no version from that time.
    """
    inputs = tuple(open_input_at(engine, source, moment) for source in view.inputs)
    pinned = pin_view(engine, view, {version.key: version.pinned for version in inputs})
    is_current = all(version.is_current for version in inputs)
    return TableVersion(view.key, pinned, is_current, inputs=inputs)


def drop_erased_rows(engine: Engine, entity: Entity, rows: DataFrame) -> DataFrame:
    """Remove the rows of erased subjects, which a table's history holds until it is purged.

    Returns:
        The very frame that was given, if the table can have no such rows.
    """
    erased = load_erased_rows(engine, entity)
    if not erased:
        return rows
    is_erased = erased.condition(read_column_types(rows))
    if not is_erased:
        return rows
    return rows.where(f"NOT {is_erased}")


def _pin_newest(engine: Engine, source: Input) -> PinnedInput:
    pinned = pin_input(engine, source)
    if not pinned:
        raise Untraceable(f"Its input {source.key.entity} has no table any more.")
    return pinned


def _open_version(key: Key, newest: Snapshot, version: int) -> TableVersion:
    """Return an earlier version of a table, with the columns that it had then."""
    is_purged = newest.purge_record and version < newest.purge_record.version
    if is_purged or not newest.can_time_travel:
        raise _build_lost_version_error(key)
    is_current = version >= newest.last_change.version
    try:
        with newest.engine.errors():
            table = _with_own_columns(newest.as_of(version))
            if not is_current:
                _open_every_file(table)
    except EngineError as error:
        raise _build_lost_version_error(key) from error
    return TableVersion(key, pin_snapshot(table), is_current)


def _with_own_columns(table: Snapshot) -> Snapshot:
    """Correct the result of `as_of`, which has the newest version's columns and partitions."""
    types = read_column_types(table.delta_frame())
    columns = tuple(StoredColumn(name, kind) for name, kind in types.items())
    partitions = table.partitions
    if table.native:
        partitions = tuple(table.native.metadata().partition_columns)
    return replace(table, columns=columns, partitions=partitions)


def _open_every_file(table: Snapshot) -> None:
    """Read one column of a table, which fails if VACUUM has removed one of its files."""
    stored_in_files = [name for name in table.types if name not in table.partitions]
    table.frame().selectExpr(f"count_if({quote_name(stored_in_files[0])} IS NULL)").collect()


def _build_lost_version_error(key: Key) -> Untraceable:
    return Untraceable(
        f"It was built from a version of {key.entity} that can no longer be read. "
        "Bring the tables up to date with `dkops run`."
    )
