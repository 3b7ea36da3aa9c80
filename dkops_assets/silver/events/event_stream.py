"""Joins the events of all of a promotion's sources into one stream, for the rest of silver/."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.contracts.types.spark_types import TIME_KINDS, VOID, Type
from dkops_assets.engine.frames import read_column_types, union_of
from dkops_assets.graph.feed_columns import find_required_kept_columns
from dkops_assets.silver.events.source_events import EventReader
from dkops_assets.silver.partial_updates.gaps import FilledRules
from dkops_assets.silver.sources import Changes, SourceTable
from dkops_assets.state.cursors import SilverCursor
from dkops_assets.state.view import TableView
from dkops_assets.validation.casts import is_widening
from dkops_assets.validation.verdict import wrong_shape_error

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


@dataclass
class EventSource:
    """One source of a promotion: how its rows become events, and which of them are new."""

    reader: EventReader
    changes: Changes

    @property
    def upstream(self) -> SourceTable:
        return self.changes.source


class EventStream:
    """The events of all sources of a promotion.

    Args:
        changes: What each source has gained and lost, in the contract's order.

    Attributes:
        first_reader: The first source's reader, which answers for what all sources have in common.
        hidden: The columns whose values no message may show.
        references: The `references` checks that quarantine an event which lacks its parent.
        kept_columns: The columns that `keep_previous` fills.
        filled_rules: The rules that judge an event once those columns are filled.

    Raises:
        SchemaError: If a source does not fit the table, or the sources disagree on a type.
    """

    def __init__(
        self, view: TableView[SilverCursor], contract: IngestionContract, changes: Sequence[Changes]
    ) -> None:
        entity = view.entity
        # A type that the contract leaves open is the table's, unless all rows are derived again.
        is_incremental = any(source_changes.are_known for source_changes in changes)
        stored = view.table if is_incremental else None
        self.sources: list[EventSource] = []
        for number, source_changes in enumerate(changes):
            upstream = source_changes.source
            reader = EventReader(entity, contract, upstream.entity, upstream.table, stored, number)
            self.sources.append(EventSource(reader, source_changes))

        first = self.sources[0].reader
        self.first_reader = first
        self.references = first.references
        self.kept_columns = first.kept_columns
        self.hidden = first.hidden
        types = first.shape.types
        for source in self.sources[1:]:
            self.hidden = self.hidden | source.reader.hidden
            types = types | source.reader.shape.types
        self.shape = replace(first.shape, types=types)

        required = find_required_kept_columns(entity.table, contract)
        self.filled_rules = FilledRules(
            self.shape,
            self.kept_columns,
            [name for name in required if name in self.kept_columns],
            first.checks_after_filling,
            first.action,
            self.hidden,
        )
        problems = list(self._find_type_conflicts())
        if problems:
            raise wrong_shape_error(entity.name, problems, 'Cast it in the "select" of a source.')
        if not self.are_changes_known:
            self.compare_everything()

    @property
    def are_changes_known(self) -> bool:
        return all(source.changes.are_known for source in self.sources)

    @property
    def judges_in_context(self) -> bool:
        """Whether an event's validity depends on other events, or on another table."""
        return bool(self.references or self.filled_rules.rules)

    def compare_everything(self) -> None:
        """Forget what is known of the sources' changes, so that this run derives every key."""
        for source in self.sources:
            source.changes = Changes(source.upstream)

    def read_valid(self, after_batches: Sequence[int] = ()) -> DataFrame:
        """Return the events of all sources that are valid by themselves.

        Args:
            after_batches: For each source, the last Bronze batch to skip. By default all are read.
        """
        batches = after_batches or [0] * len(self.sources)
        return union_of(
            source.reader.read_valid(source.upstream.read_rows(batch), self.judges_in_context)
            for source, batch in zip(self.sources, batches, strict=True)
        )

    @contextmanager
    def naming_failures(self) -> Iterator[None]:
        """Make an error of Spark's in the block name the `select` column that is at fault."""
        with ExitStack() as stack:
            for source in self.sources:
                stack.enter_context(source.reader.naming_failures(source.upstream.read_rows))
            yield

    def _find_type_conflicts(self) -> Iterator[str]:
        """Describe each column in which a later source's events cannot join the first source's."""
        if len(self.sources) == 1:
            return
        types_by_source = [
            read_column_types(source.reader.read_valid(source.upstream.read_rows()))
            for source in self.sources
        ]
        first_name = self.sources[0].upstream.entity.name
        first_types = types_by_source[0]
        for source, types in zip(self.sources[1:], types_by_source[1:], strict=True):
            for name, column in zip(self.shape.watermark_names, self.shape.watermarks, strict=True):
                if not _sort_alike(first_types[column], types[column]):
                    yield (
                        f"{name}: is {first_types[column]} in {first_name}, "
                        f"and {types[column]} in {source.upstream.entity.name}."
                    )
            for name in self.shape.types:
                if (name in first_types) != (name in types):
                    yield f"{name}: has no type yet in one of the sources."


def _sort_alike(one: Type, other: Type) -> bool:
    """Tell whether watermarks of two types keep their order when Spark casts one to the other."""
    if VOID in (one, other):
        return True
    are_times = one.kind in TIME_KINDS and other.kind in TIME_KINDS
    return is_widening(one, other) or is_widening(other, one) or are_times
