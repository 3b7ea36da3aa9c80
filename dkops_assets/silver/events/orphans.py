"""Finds the *orphans* among events: those that refer to a parent row that does not exist.

An event carries the parent keys that it needs, in one helper column for each `references` check.
derivation.py sets the orphans aside before the strategy runs.
"""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from typing import TYPE_CHECKING

from dkops_assets.contracts.models.checks import Check
from dkops_assets.contracts.types.spark_types import quote_name
from dkops_assets.engine.frames import join_on
from dkops_assets.engine.sql import any_of
from dkops_assets.graph.technical_columns import SUPERSEDED
from dkops_assets.silver.events.source_events import parents_column
from dkops_assets.silver.strategies.model import EventShape
from dkops_assets.validation.references import Materialize, build_orphan_rule, find_orphans
from dkops_assets.validation.rules import Rule

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

ORPHAN = "__orphan"  # a helper column: a hash of an orphan's key and of the parents that it lacks


class MissingParents:
    """The parent keys that some events need and that do not exist. Creating it runs Spark jobs.

    Args:
        parent_keys: The keys that do exist, by the name of the check. A check that has no entry
            finds no orphans.
        materialize: Computes a frame once.
    """

    def __init__(
        self,
        checks: Sequence[Check],
        events: DataFrame,
        parent_keys: Mapping[str, DataFrame],
        materialize: Materialize,
    ) -> None:
        from pyspark.sql.functions import expr

        # For each check, the helper column in which `mark` puts a key that an event lacks.
        self.columns = [_missing_column(number) for number in range(len(checks))]
        # By the number of a check: each array of keys that has absent ones, with the least.
        self._missing: dict[int, DataFrame] = {}
        for number, check in enumerate(checks):
            if check.name not in parent_keys:
                continue
            needed = parents_column(number)
            needed_keys = events.selectExpr(needed, f"explode({needed}) AS __parent")
            absent_keys = find_orphans(needed_keys, "__parent", parent_keys[check.name])
            least_absent = expr(f"min(__parent) AS {_missing_column(number)}")
            missing = materialize(absent_keys.groupBy(needed).agg(least_absent))
            if not missing.isEmpty():
                self._missing[number] = missing

    @property
    def has_orphans(self) -> bool:
        return bool(self._missing)

    @property
    def orphan_condition(self) -> str:
        """SQL that is true for an orphan, among the events that `mark` returns."""
        return str(any_of(f"{name} IS NOT NULL" for name in self.columns))

    def mark(self, events: DataFrame) -> DataFrame:
        """Add `columns` to events: for each check, a parent key that the event lacks, or null."""
        for number, name in enumerate(self.columns):
            if number in self._missing:
                events = events.join(self._missing[number], parents_column(number), "left")
            else:
                typed_null = f"CASE WHEN false THEN {parents_column(number)}[0] END"
                events = events.selectExpr("*", f"{typed_null} AS {name}")
        return events

    def select_orphans(self, events: DataFrame) -> DataFrame:
        """Return the orphans among some events, marked with the keys that they lack."""
        return self.mark(events).where(self.orphan_condition)

    def drop_orphans(self, events: DataFrame) -> DataFrame:
        return self.mark(events).where(f"NOT {self.orphan_condition}").drop(*self.columns)


def build_orphan_rules(
    checks: Sequence[Check], hidden: Container[str], keys: Sequence[str]
) -> list[Rule]:
    """Return a rule for each `references` check, to judge events that `MissingParents` has marked.

    Args:
        hidden: The columns whose values no message may show, in lower case.
        keys: The columns that name an orphan in a message.
    """
    return [
        build_orphan_rule(check, _missing_column(number), hidden, keys)
        for number, check in enumerate(checks)
    ]


def mark_superseded(shape: EventShape, orphans: DataFrame, valid: DataFrame) -> DataFrame:
    """Add SUPERSEDED to orphans: 1 if a valid event of the same key is newer, and otherwise null.

    Such an orphan has been mended or deleted at its source, so no row waits for its parent.
    """
    order = dict.fromkeys((*shape.keys, *shape.watermarks, *shape.arrival))
    valid_order = valid.selectExpr(*map(quote_name, order), "1 AS __is_valid")
    rivals = join_on(valid_order, orphans, shape.keys, "left_semi")
    events = orphans.unionByName(rivals, allowMissingColumns=True)
    has_newer_valid = f"max(__is_valid) OVER ({shape.window_by_key(shape.newest_first)})"
    marked = events.selectExpr("*", f"CAST({has_newer_valid} AS LONG) AS {SUPERSEDED}")
    return marked.where("__is_valid IS NULL").drop("__is_valid")


def _missing_column(number: int) -> str:
    return f"__missing{number}"
