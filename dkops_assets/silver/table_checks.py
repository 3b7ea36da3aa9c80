"""Runs the checks that only a promotion's derived rows can answer, before they are written.

Those are the primary key, checks on the whole table, `references` that stop the write, and row
checks that read what the strategy adds, such as `_valid_to`. The other checks judge events. What
only warns is counted after the write, by `runner/breaches/`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from dkops_assets.contracts.models.checks import Check
from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.graph.feed_columns import build_live_rows_condition
from dkops_assets.graph.model import Entity
from dkops_assets.silver.events.event_stream import EventStream
from dkops_assets.silver.events.selection import INCLUDED
from dkops_assets.silver.events.verdicts import Arrivals, advise_retraction
from dkops_assets.silver.target import Replacement, Target
from dkops_assets.validation.aggregates import find_aggregate_breaches
from dkops_assets.validation.outcome import CheckResult
from dkops_assets.validation.references import Parents, find_reference_breaches
from dkops_assets.validation.rules import (
    Breach,
    Tally,
    build_check_rule,
    count_verdicts,
    judge_by_rules,
)
from dkops_assets.validation.verdict import build_check_results, enforce_checks

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


@dataclass(frozen=True)
class TableChecks:
    """The checks on the derived rows of one promotion.

    Attributes:
        parents: The rows of the other tables that `references` checks refer to, by check.
    """

    entity: Entity
    contract: IngestionContract
    stream: EventStream
    target: Target
    parents: Parents

    @property
    def reads_rows(self) -> bool:
        """Whether a whole-table check reads the derived rows, which are then worth staging."""
        table = self.entity.table
        checks_line_keys = self.contract.explode and table.primary_key
        return bool(table.aggregates or self._references or checks_line_keys)

    def run(
        self, replacement: Replacement, arrivals: Sequence[Arrivals], counted: Tally
    ) -> list[CheckResult]:
        """Check the derived rows, and return the results of all the table's checks.

        Args:
            arrivals: The new events, whose deliveries an error names.
            counted: The breaches that were found among the events, which the results include.

        Raises:
            DataError: If a check fails that stops the write.
        """
        table = self.entity.table
        hidden = self.stream.hidden
        breaches = counted.breaches + self._find_row_breaches(replacement.rows)
        key_results = []
        if table.primary_key or table.aggregates or self._references:
            all_rows = self.target.predict_table(replacement)
            # Rows that are marked as deleted, and closed versions, need no parent.
            is_live = build_live_rows_condition(table, self.contract)
            keys = table.primary_key or self.stream.shape.keys
            breaches += find_reference_breaches(
                self._references, all_rows, self.parents, hidden, keys, is_live
            )
            breaches += find_aggregate_breaches(table, all_rows)
            key_results = self.target.check_primary_key(all_rows, hidden)

        counted = replace(counted, breaches=breaches)
        results = [*build_check_results(table, counted), *key_results]
        if any(not result.passed and result.severity == "error" for result in results):
            advice = "Mend or retract the delivery, or change the contract."
            for arrived in arrivals:
                # INCLUDED is false for the events that the contract's `filter` drops.
                events = arrived.judged.where(INCLUDED)
                advice += advise_retraction(arrived.source.upstream, events, are_at_fault=False)
            enforce_checks(self.entity.name, counted, results, advice)
        return results

    @property
    def _references(self) -> list[Check]:
        """The `references` checks that an orphan anywhere in the table makes stop the write."""
        return [check for check in self.entity.table.references if check.on_failure == "fail"]

    def _find_row_breaches(self, rows: DataFrame) -> list[Breach]:
        """Judge the derived rows by the row checks that could not judge the events."""
        reader = self.stream.first_reader
        rules = []
        for check in self.entity.table.row_checks:
            if reader.can_judge_alone(check) or check in reader.checks_after_filling:
                continue
            rule = build_check_rule(check, reader.shape.keys, self.stream.hidden)
            if rule.action != "warn":
                rule = replace(rule, action="fail")  # a derived row has no record to quarantine
            rules.append(rule)
        if not rules:
            return []
        return count_verdicts(
            judge_by_rules(self.target.add_timestamps(rows), rules), rules
        ).breaches
