"""From events to rows. Each key of a promotion is a stage before or after the strategy."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.contracts.types.spark_types import quote_name
from dkops_assets.engine.frames import join_on, union_of
from dkops_assets.engine.sql import hash_of
from dkops_assets.graph.feed_columns import line_columns
from dkops_assets.graph.technical_columns import technical_columns
from dkops_assets.silver.deletes import delete_markers as cuts
from dkops_assets.silver.deletes.dated_snapshots import deleting_snapshots
from dkops_assets.silver.events import exploded_lines as lines
from dkops_assets.silver.events.event_stream import EventStream
from dkops_assets.silver.events.orphans import Orphans, orphan_rules
from dkops_assets.silver.events.selection import ORIGIN, RECORD
from dkops_assets.silver.events.source_events import parents_column
from dkops_assets.silver.partial_updates import gaps as filling
from dkops_assets.silver.partial_updates.gaps import EVENT_ID
from dkops_assets.silver.strategies import (
    append_dedup,
    cdc_merge,
    full_merge,
    incremental_replace,
    scd2,
)
from dkops_assets.silver.strategies.model import DELETE, PART, SOURCE, TRUNCATE
from dkops_assets.silver.strategies.tracked_columns import with_last_values
from dkops_assets.state.cursors import SilverCursor
from dkops_assets.state.view import TableView
from dkops_assets.validation.references import Parents, parent_keys, settled
from dkops_assets.validation.rules import BROKEN, judge

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

ORPHAN = "__orphan"  # of a rejected event: a hash of its key and the parents that it lacks; null if it lacks none
_STRATEGIES = {
    "full_merge": full_merge.STRATEGY,
    "cdc_merge": cdc_merge.STRATEGY,
    "append_dedup": append_dedup.STRATEGY,
    "incremental_replace": incremental_replace.STRATEGY,
    "scd2": scd2.STRATEGY,
}


@dataclass
class Findings:
    rejected: DataFrame | None = (
        None  # events that are invalid in their context, with BROKEN and ORPHAN
    )
    warnings: list[str] = field(default_factory=list)


class Derivation:
    def __init__(
        self,
        view: TableView[SilverCursor],
        contract: IngestionContract,
        stream: EventStream,
        parents: Parents,
    ) -> None:
        self._view, self._contract, self._stream, self._parents = view, contract, stream, parents
        self._shape, self._strategy, self._keep = (
            stream.shape,
            _STRATEGIES[str(contract.strategy)],
            view.staging.keep,
        )
        self.scope = (
            (PART,) if contract.traits.replaces_partitions else self._shape.keys
        )  # what an event touches
        self._orphan_rules = orphan_rules(stream.references, stream.hidden)
        self.rules = [*self._orphan_rules, *stream.filled_rules.rules]  # as BROKEN numbers them

    @property
    def is_by_key(self) -> bool:
        """False if any event may change the rows of any key."""
        return not self._contract.snapshot_col and all(
            check.name in self._parents for check in self._stream.references
        )

    @property
    def can_summarize(self) -> bool:
        """A late event may change which of the later ones are valid once filled, so all of those can still matter."""
        return (
            bool(self._strategy.summary) and self.is_by_key and not self._stream.filled_rules.rules
        )

    def summary(self, events: DataFrame) -> DataFrame:
        """The events that can still matter, whatever arrives later and whichever parents come or go."""
        contract, stream, shape = self._contract, self._stream, self._shape
        assert self._strategy.summary
        apart = [parents_column(number) for number in range(len(stream.references))]
        apart += [SOURCE] if contract.truncates and SOURCE in shape.arrival else []
        grouped = replace(shape, keys=(*shape.keys, *apart, *([DELETE] if apart else [])))
        ordinary = events.where(f"NOT {TRUNCATE}") if contract.truncates else events
        kept = (
            filling.suppliers(grouped, ordinary, stream.kept)
            if stream.kept
            else self._strategy.summary(grouped, ordinary)
        )
        kept = kept.unionByName(events.where(TRUNCATE)) if contract.truncates else kept
        no_record = f"CAST(NULL AS STRING) AS {RECORD}"
        return kept.selectExpr(
            *(no_record if name == RECORD else quote_name(name) for name in events.columns)
        )

    def orphans(self, events: DataFrame) -> DataFrame | None:
        """The scope and ORPHAN of the events that lack a parent in another table."""
        keys = {
            check.name: parent_keys(check, self._parents[check.name])
            for check in self._stream.references
        }
        if not (orphans := Orphans(self._stream.references, events, keys, self._keep)):
            return None
        return (
            orphans.marked(events)
            .where(orphans.condition)
            .selectExpr(*map(quote_name, self.scope), self._hash(orphans))
        )

    def derive(self, past: DataFrame, scopes: list[DataFrame]) -> tuple[DataFrame, Findings]:
        """The table's rows for what is in all the scopes."""
        events, truncates = past, None
        if self._contract.truncates:
            events, truncates = (
                past.where(f"NOT {TRUNCATE}"),
                self._keep(cuts.truncates_in(self._shape, past)),
            )
            truncates = None if truncates.isEmpty() else truncates
        for scope in scopes:
            events = join_on(events, scope, self.scope, "left_semi")
        if self._stream.filled_rules.rules or (scopes and self._stream.references):
            events = self._keep(
                events.selectExpr("*", f"monotonically_increasing_id() AS {EVENT_ID}")
            )
        name, checks = self._view.entity.name, self._stream.references
        return settled(
            name,
            checks,
            self._parents,
            lambda keys: self._once(events, truncates, keys),
            self._keep,
        )

    def _once(
        self, events: DataFrame, truncates: DataFrame | None, parents: Mapping[str, DataFrame]
    ) -> tuple[DataFrame, Findings]:
        contract, stream, shape, rejected = self._contract, self._stream, self._shape, []

        def truncated(events: DataFrame) -> DataFrame:
            return (
                events
                if truncates is None
                else cuts.truncated(shape, events, truncates, contract.traits.keeps_versions)
            )

        if orphans := Orphans(stream.references, events, parents, self._keep):
            rejected.append(self._rejected_orphans(events, orphans))
            events = orphans.marked(events).where(f"NOT {orphans.condition}").drop(*orphans.columns)
        findings = Findings()
        if contract.snapshot_col:
            snapshots, findings.warnings = deleting_snapshots(
                contract, stream.feeds[0], events, next(iter(rejected), None), self._keep
            )
            events = cuts.ended_by_snapshots(shape, events, snapshots)
        if stream.filled_rules.rules:
            broken = self._keep(
                stream.filled_rules.broken(truncated(events), len(self._orphan_rules))
            )
            if not broken.isEmpty():
                rejected.append(
                    events.join(broken, EVENT_ID).selectExpr(
                        *self._described, f"CAST(NULL AS LONG) AS {ORPHAN}"
                    )
                )
                events = events.join(broken, EVENT_ID, "left_anti")
        findings.rejected = self._keep(union_of(rejected)) if rejected else None
        return self._rows(truncated(events)), findings

    def _rows(self, events: DataFrame) -> DataFrame:
        contract, shape, table = self._contract, self._shape, self._view.entity.table
        if self._stream.kept:
            events = filling.filled(shape, events, self._stream.kept)
        if contract.track_history:
            in_line = [name for name in line_columns(table, contract) if table.column(name)]
            events = with_last_values(shape, events, contract.track_history, in_line)
        rows = self._strategy.rows(shape, events)
        rows = lines.as_rows(rows) if contract.explode else rows
        added = {
            name: column.data_type
            for name in technical_columns(table, contract)
            if (column := table.column(name))
        }
        return rows.selectExpr(
            *(
                f"CAST({n} AS {added[n].sql}) AS {n}" if n in added else quote_name(n)
                for n in rows.columns
            )
        )

    def _rejected_orphans(self, events: DataFrame, orphans: Orphans) -> DataFrame:
        """A summary lacks records, and some of a key's events, so its orphans are read again from Bronze."""

        def among(events: DataFrame) -> DataFrame:
            judged = judge(orphans.marked(events).where(orphans.condition), self._orphan_rules)
            return judged.selectExpr(*self._described, self._hash(orphans))

        found = self._keep(among(events))
        summarized = found.where(f"{RECORD} IS NULL").select(*map(quote_name, self.scope))
        if summarized.isEmpty():
            return found
        in_full = join_on(self._stream.valid(), summarized.distinct(), self.scope, "left_semi")
        return join_on(found, summarized, self.scope, "left_anti").union(among(in_full))

    @property
    def _described(self) -> list[str]:
        columns = (
            *self.scope,
            *self._shape.watermarks,
            *self._shape.arrival,
            SOURCE,
            RECORD,
            *ORIGIN.values(),
            BROKEN,
        )
        return [quote_name(name) for name in dict.fromkeys(columns)]

    def _hash(self, orphans: Orphans) -> str:
        return f"{hash_of([*self.scope, *orphans.columns])} AS {ORPHAN}"
