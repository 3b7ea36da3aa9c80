"""Derives a Silver table's rows from events, for promotion.py.

The strategy does the main work. Each other setting of a promotion is a stage before or after it:

    1. Set aside the *orphans*, the events that lack a parent row.
    2. Add the deletes that dated snapshots imply.
    3. Set aside the events that are invalid once `keep_previous` has filled them.
    4. Add the deletes that truncates imply.
    5. Fill in kept values, and level the columns that `track_history` does not track.
    6. Apply the strategy, and give each exploded line its row.

A *scope* is a frame of the keys to derive, or of the slices for `incremental_replace`.

An *event* is one insert, update or delete of one key, and a *slice* is the rows with one value of
the replaced column. The capitalised names are helper columns of the events: DELETE and TRUNCATE
mark those kinds of event, SOURCE is the number of the event's source, RECORD is its source row as
JSON, and BROKEN lists the rules that it breaks. An `EventStream`'s `filled_rules` are those that
can judge an event only after `keep_previous` has filled its `kept_columns`.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.contracts.types.spark_types import quote_name
from dkops_assets.engine.frames import join_on, union_of
from dkops_assets.engine.sql import hash_of
from dkops_assets.graph.feed_columns import find_line_columns
from dkops_assets.graph.technical_columns import technical_columns
from dkops_assets.silver.deletes.dated_snapshots import find_snapshot_cuts
from dkops_assets.silver.deletes.delete_markers import (
    SnapshotCuts,
    apply_snapshots,
    apply_truncates,
    find_truncates,
    supersede_by_cuts,
    supersede_by_snapshots,
)
from dkops_assets.silver.events.event_stream import EventStream
from dkops_assets.silver.events.exploded_lines import unpack_lines
from dkops_assets.silver.events.orphans import (
    ORPHAN,
    MissingParents,
    build_orphan_rules,
    mark_superseded,
    mark_superseded_in_slices,
)
from dkops_assets.silver.events.selection import ORIGIN, RECORD
from dkops_assets.silver.events.source_events import parents_column
from dkops_assets.silver.partial_updates.gaps import EVENT_ID, fill_gaps, summarize_partial_updates
from dkops_assets.silver.strategies import (
    append_dedup,
    cdc_merge,
    full_merge,
    incremental_replace,
    scd2,
)
from dkops_assets.silver.strategies.model import DAY, DELETE, SLICE, SOURCE, TRUNCATE
from dkops_assets.silver.strategies.tracked_columns import level_untracked_columns
from dkops_assets.state.cursors import SilverCursor
from dkops_assets.state.view import TableView
from dkops_assets.validation.references import Parents, derive_without_orphans, select_parent_keys
from dkops_assets.validation.rules import BROKEN, judge_by_rules

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_STRATEGIES = {
    "full_merge": full_merge.STRATEGY,
    "cdc_merge": cdc_merge.STRATEGY,
    "append_dedup": append_dedup.STRATEGY,
    "incremental_replace": incremental_replace.STRATEGY,
    "scd2": scd2.STRATEGY,
}


@dataclass
class Byproducts:
    """What a derivation gives besides rows.

    Attributes:
        rejected: The events that were set aside, with the rules that they break in BROKEN. ORPHAN
            is null for an event that was set aside for another reason than a missing parent.
        warnings: About snapshots whose deletes are withheld.
    """

    rejected: DataFrame | None = None
    warnings: list[str] = field(default_factory=list)


class Derivation:
    """Turns the valid events of one promotion into rows.

    Args:
        parents: The rows of the other tables that `references` checks refer to, by check.

    Attributes:
        scope_columns: The events' columns that a scope consists of.
        orphan_rules: The rules that an orphan breaks.
        rules: All rules by which a derivation rejects events, in the order that BROKEN refers to.
    """

    def __init__(
        self,
        view: TableView[SilverCursor],
        contract: IngestionContract,
        stream: EventStream,
        parents: Parents,
    ) -> None:
        self._entity = view.entity
        self._contract = contract
        self._stream = stream
        self._parents = parents
        self._shape = stream.shape
        self._strategy = _STRATEGIES[str(contract.strategy)]
        self._materialize = view.staging.keep
        self.scope_columns = (SLICE,) if contract.traits.replaces_partitions else self._shape.keys
        self.orphan_rules = build_orphan_rules(stream.references, stream.hidden, self._shape.keys)
        self.rules = [*self.orphan_rules, *stream.filled_rules.rules]

    @property
    def are_keys_independent(self) -> bool:
        """Whether an event can change only the rows of its own key.

        That is not so with dated snapshots, or with a reference to the table itself.
        """
        if self._contract.snapshot_col:
            return False
        # `_parents` has no entry for a check that refers to the table itself.
        return all(check.name in self._parents for check in self._stream.references)

    @property
    def can_supersede_orphans(self) -> bool:
        """Whether a later valid event replaces an orphan, so that it no longer waits."""
        return not self._stream.kept_columns and self._contract.strategy != "append_dedup"

    @property
    def can_summarize(self) -> bool:
        """Whether `summarize` may be used, as the events that it drops can never matter again."""
        if self._stream.filled_rules.rules:
            return False  # a late event may change which of the later ones are valid once filled
        return bool(self._strategy.summarize) and self.are_keys_independent

    def summarize(self, events: DataFrame) -> DataFrame:
        """Return the events that can still matter, whatever arrives and whichever parents change.

        summaries.py caches them, so that later runs need not read all of Bronze. Their RECORD is
        null, to save space.
        """
        stream = self._stream
        has_truncates = self._contract.truncates
        assert self._strategy.summarize
        # A key's newest event may be taken away later, if its parent row goes or its source is
        # truncated. An older event with another parent or source then counts again, so each such
        # group of a key's events is summarized apart, and so are its deletes.
        apart = [parents_column(number) for number in range(len(stream.references))]
        # SOURCE helps to order the events only if there are several sources.
        if has_truncates and SOURCE in self._shape.arrival:
            apart.append(SOURCE)
        if apart:
            apart.append(DELETE)
        shape = replace(self._shape, keys=(*self._shape.keys, *apart))

        ordinary = events.where(f"NOT {TRUNCATE}") if has_truncates else events
        if stream.kept_columns:
            summary = summarize_partial_updates(shape, ordinary, stream.kept_columns)
        else:
            summary = self._strategy.summarize(shape, ordinary)
        if has_truncates:
            summary = summary.unionByName(events.where(TRUNCATE))

        values = {name: quote_name(name) for name in events.columns}
        if RECORD in values:
            values[RECORD] = f"CAST(NULL AS STRING) AS {RECORD}"
        return summary.selectExpr(*values.values())

    def select_scope(self, judged_frames: Iterable[DataFrame]) -> DataFrame:
        """Return the distinct keys, or slices, of some events that have been judged by the rules.

        With `cdc.truncate` it also has the column TRUNCATE, since a truncate touches every key.
        """
        columns = [quote_name(name) for name in self.scope_columns]
        if self._contract.truncates:
            columns.append(TRUNCATE)
        touches_key = self._stream.first_reader.touches_key
        scopes = [events.where(touches_key).selectExpr(*columns) for events in judged_frames]
        return union_of(scopes).distinct()

    def find_orphans(self, events: DataFrame) -> DataFrame | None:
        """Return the scope and ORPHAN hash of each event that lacks a parent in another table.

        Return None if every event has its parents. promotion.py compares the result with the
        orphans in quarantine, to find the keys whose parent has come or gone.
        """
        checks = self._stream.references
        keys = {
            check.name: select_parent_keys(check, self._parents[check.name]) for check in checks
        }
        missing = MissingParents(checks, events, keys, self._materialize)
        if not missing.has_orphans:
            return None
        scope = [quote_name(name) for name in self.scope_columns]
        return missing.select_orphans(events).selectExpr(*scope, self._define_orphan_hash(missing))

    def derive(self, history: DataFrame, scopes: list[DataFrame]) -> tuple[DataFrame, Byproducts]:
        """Return the table's rows, and the events that were set aside on the way.

        Args:
            history: All valid events that can still matter.
            scopes: Only the keys that are in all of these are derived. With none, every key is.
        """
        events = history
        truncates = None
        if self._contract.truncates:
            events = history.where(f"NOT {TRUNCATE}")
            truncates = self._materialize(find_truncates(self._shape, history))
            if truncates.isEmpty():
                truncates = None
        for scope in scopes:
            events = join_on(events, scope, self.scope_columns, "left_semi")
        references = self._stream.references
        if self._stream.filled_rules.rules or (scopes and references):
            # These events are read several times, and must have the same numbers each time.
            numbered = events.selectExpr("*", f"monotonically_increasing_id() AS {EVENT_ID}")
            events = self._materialize(numbered)

        # With a reference to the table itself, this repeats until no more orphans turn up.
        derive_once = partial(self._derive_once, events, truncates)
        return derive_without_orphans(
            self._entity.name, references, self._parents, derive_once, self._materialize
        )

    def _derive_once(
        self, events: DataFrame, truncates: DataFrame | None, parent_keys: Mapping[str, DataFrame]
    ) -> tuple[DataFrame, Byproducts]:
        """Run all stages on some events, given the parent keys that exist for each reference."""
        stream = self._stream
        byproducts = Byproducts()
        rejected = []

        orphans = None
        missing = MissingParents(stream.references, events, parent_keys, self._materialize)
        if missing.has_orphans:
            orphans = self._reject_orphans(events, missing)
            events = missing.drop_orphans(events)

        snapshots = None
        if self._contract.snapshot_col:
            snapshots, byproducts.warnings = find_snapshot_cuts(
                self._contract, stream.sources[0], events, orphans, self._materialize
            )
        if orphans is not None:
            rejected.append(self._mark_superseded(orphans, events, truncates, snapshots))
        if snapshots:
            events = apply_snapshots(self._shape, events, snapshots)

        if stream.filled_rules.rules:
            with_deletes = self._apply_truncates(events, truncates)
            invalid = stream.filled_rules.find_invalid(with_deletes, len(self.orphan_rules))
            invalid = self._materialize(invalid)
            if not invalid.isEmpty():
                columns = [*self._rejected_columns, f"CAST(NULL AS LONG) AS {ORPHAN}"]
                rejected.append(events.join(invalid, EVENT_ID).selectExpr(*columns))
                events = events.join(invalid, EVENT_ID, "left_anti")

        if rejected:
            byproducts.rejected = self._materialize(union_of(rejected, fills_missing=True))
        return self._apply_strategy(self._apply_truncates(events, truncates)), byproducts

    def _mark_superseded(
        self,
        orphans: DataFrame,
        valid: DataFrame,
        truncates: DataFrame | None,
        snapshots: SnapshotCuts | None,
    ) -> DataFrame:
        """Mark the orphans that a valid event, a truncate or a snapshot has replaced since."""
        if not self.can_supersede_orphans:
            return orphans
        if self._contract.traits.replaces_partitions:
            return mark_superseded_in_slices(self._shape, orphans, valid)
        marked = mark_superseded(self._shape, orphans, valid)
        if truncates is not None:
            marked = supersede_by_cuts(self._shape, marked, truncates)
        if snapshots:
            marked = supersede_by_snapshots(self._shape, marked, snapshots)
        return marked

    def _apply_truncates(self, events: DataFrame, truncates: DataFrame | None) -> DataFrame:
        """Return the events with the deletes that the truncates imply. None means no truncates."""
        if truncates is None:
            return events
        return apply_truncates(self._shape, events, truncates, self._contract.traits.keeps_versions)

    def _apply_strategy(self, events: DataFrame) -> DataFrame:
        """Return the table's rows for events from which nothing more is set aside."""
        contract = self._contract
        table = self._entity.table
        if self._stream.kept_columns:
            events = fill_gaps(self._shape, events, self._stream.kept_columns)
        if contract.track_history:
            # The columns that `explode` fills, which can differ between the lines of one event.
            in_line = [name for name in find_line_columns(table, contract) if table.column(name)]
            events = level_untracked_columns(self._shape, events, contract.track_history, in_line)
        rows = self._strategy.derive_rows(self._shape, events)
        if contract.explode:
            rows = unpack_lines(rows)
        return self._cast_technical_columns(rows)

    def _cast_technical_columns(self, rows: DataFrame) -> DataFrame:
        """Give columns such as `_valid_from` the type that the table declares for them, if any."""
        table = self._entity.table
        values = {name: quote_name(name) for name in rows.columns}
        for name in technical_columns(table, self._contract):
            declared = table.column(name)
            if declared and name in values:
                values[name] = f"CAST({name} AS {declared.data_type.sql}) AS {name}"
        return rows.selectExpr(*values.values())

    def _reject_orphans(self, events: DataFrame, missing: MissingParents) -> DataFrame:
        """Return the orphans among some events, judged and ready for the quarantine.

        A summary lacks the records, and some of a key's events. So a key that has an orphan in the
        summary is read again from Bronze.
        """

        def judge_orphans(candidates: DataFrame) -> DataFrame:
            judged = judge_by_rules(missing.select_orphans(candidates), self.orphan_rules)
            return judged.selectExpr(*self._rejected_columns, self._define_orphan_hash(missing))

        scope = self.scope_columns
        orphans = self._materialize(judge_orphans(events))
        summarized_keys = orphans.where(f"{RECORD} IS NULL").select(*map(quote_name, scope))
        if summarized_keys.isEmpty():
            return orphans
        reread = join_on(self._stream.read_valid(), summarized_keys.distinct(), scope, "left_semi")
        of_other_keys = join_on(orphans, summarized_keys, scope, "left_anti")
        return of_other_keys.union(judge_orphans(reread))

    @property
    def _rejected_columns(self) -> list[str]:
        """The columns that a rejected event keeps, for messages and for the quarantine."""
        slice_order = (DAY,) if self._contract.traits.replaces_partitions else ()
        columns = (
            *self.scope_columns,
            *slice_order,
            *self._shape.keys,
            *self._shape.watermarks,
            *self._shape.arrival,
            SOURCE,
            RECORD,
            *ORIGIN.values(),
            BROKEN,
        )
        return [quote_name(name) for name in dict.fromkeys(columns)]

    def _define_orphan_hash(self, missing: MissingParents) -> str:
        """Return SQL for the column ORPHAN: a hash of an event's key and the parents it lacks."""
        return f"{hash_of([*self.scope_columns, *missing.columns])} AS {ORPHAN}"
