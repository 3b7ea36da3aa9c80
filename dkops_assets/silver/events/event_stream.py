"""The events of all of a promotion's sources, as one stream."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import reduce
from operator import or_
from typing import TYPE_CHECKING

from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.contracts.types.spark_types import TIMES, VOID
from dkops_assets.engine.frames import types_of, union_of
from dkops_assets.graph.feed_columns import required_after_filling
from dkops_assets.silver.events.source_events import Events
from dkops_assets.silver.partial_updates.gaps import FilledRules
from dkops_assets.silver.sources import Changes, SourceTable
from dkops_assets.state.cursors import SilverCursor
from dkops_assets.state.view import TableView
from dkops_assets.validation.casts import widens
from dkops_assets.validation.verdict import wrong_shape

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


@dataclass
class Feed:
    """One source: how its rows become events, and which of them are new."""

    events: Events
    changes: Changes

    @property
    def source(self) -> SourceTable:
        return self.changes.source


class EventStream:
    def __init__(
        self, view: TableView[SilverCursor], contract: IngestionContract, changes: Sequence[Changes]
    ) -> None:
        entity = view.entity
        # A type that the contract leaves open is the table's, unless all rows are derived again.
        stored = view.table if any(own.are_known for own in changes) else None
        self.feeds = [
            Feed(Events(entity, contract, own.source.entity, own.source.table, stored, number), own)
            for number, own in enumerate(changes)
        ]
        self.first = first = self.feeds[0].events
        self.shape = replace(
            first.shape,
            types={n: kind for feed in self.feeds for n, kind in feed.events.shape.types.items()},
        )
        self.hidden = reduce(or_, (feed.events.hidden for feed in self.feeds))
        self.references, self.kept = first.references, first.kept
        required = [
            name for name in required_after_filling(entity.table, contract) if name in self.kept
        ]
        self.filled_rules = FilledRules(
            self.shape, self.kept, required, first.checks_after_filling, first.action, self.hidden
        )
        if len(self.feeds) > 1 and (problems := list(self._disagreements())):
            raise wrong_shape(entity.name, problems, 'Cast it in the "select" of a source.')
        if not self.are_changes_known:
            self.compare_everything()

    @property
    def are_changes_known(self) -> bool:
        return all(feed.changes.are_known for feed in self.feeds)

    @property
    def judges_in_context(self) -> bool:
        """Whether an event's validity depends on other events, or on another table."""
        return bool(self.references or self.filled_rules.rules)

    def compare_everything(self) -> None:
        for feed in self.feeds:
            feed.changes = Changes(feed.source)

    def valid(self, after_batches: Sequence[int] = ()) -> DataFrame:
        """Those that are valid by themselves."""
        batches = after_batches or [0] * len(self.feeds)
        return union_of(
            feed.events.valid(feed.source.rows(batch), self.judges_in_context)
            for feed, batch in zip(self.feeds, batches, strict=True)
        )

    @contextmanager
    def naming_failures(self) -> Iterator[None]:
        with ExitStack() as stack:
            for feed in self.feeds:
                stack.enter_context(feed.events.naming_failures(feed.source.rows))
            yield

    def _disagreements(self) -> Iterator[str]:
        """Spark would cast one source's watermark to the other's type, and might put events in another order so."""
        (first, ours), *others = [
            (feed, types_of(feed.events.valid(feed.source.rows()))) for feed in self.feeds
        ]
        for feed, theirs in others:
            for name, mark in zip(self.shape.watermark_names, self.shape.watermarks, strict=True):
                one, other = ours[mark], theirs[mark]
                if not (
                    VOID in (one, other)
                    or widens(one, other)
                    or widens(other, one)
                    or {one.kind, other.kind} <= set(TIMES)
                ):
                    yield f"{name}: is {one} in {first.source.entity.name}, and {other} in {feed.source.entity.name}."
            for name in (name for name in self.shape.types if (name in ours) != (name in theirs)):
                yield f"{name}: has no type yet in one of the sources."
