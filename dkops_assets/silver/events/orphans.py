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
from dkops_assets.engine.sql import any_of, quote_names
from dkops_assets.graph.technical_columns import SUPERSEDED
from dkops_assets.silver.events.source_events import parents_column
from dkops_assets.silver.strategies.model import DAY, SLICE, EventShape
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
    has_newer_valid = f"max(__is_valid) OVER ({shape.window_by_key(shape.newest_first)})"
    return _mark_against_valid(orphans, valid, shape.keys, has_newer_valid)


def mark_superseded_in_slices(shape: EventShape, orphans: DataFrame, valid: DataFrame) -> DataFrame:
    """Do what `mark_superseded` does, for `incremental_replace`.

    There an orphan is superseded by a valid event of its slice from a later day, or by a newer one
    of its key from the same day.
    """
    last_valid_day = f"max(CASE WHEN __is_valid = 1 THEN {DAY} END) OVER (PARTITION BY {SLICE})"
    # In a struct, a null day comes before every other.
    is_replaced = f"named_struct('day', {last_valid_day}) > named_struct('day', {DAY})"
    has_newer_valid = "NULL"
    if shape.keys:
        same_row = quote_names((SLICE, DAY, *shape.keys))
        window = f"PARTITION BY {same_row} ORDER BY {shape.newest_first}"
        has_newer_valid = f"max(__is_valid) OVER ({window})"
    mark = f"CASE WHEN {is_replaced} THEN 1 ELSE {has_newer_valid} END"
    return _mark_against_valid(orphans, valid, (SLICE,), mark)


def _mark_against_valid(
    orphans: DataFrame, valid: DataFrame, scope: Sequence[str], mark: str
) -> DataFrame:
    """Add SUPERSEDED to orphans, by comparing them with the valid events of the same scope.

    Args:
        mark: SQL for its value, over both kinds of event. `__is_valid` is 1 or, for orphans, null.
    """
    shared_columns = [name for name in valid.columns if name in orphans.columns]
    valid = valid.selectExpr(*map(quote_name, shared_columns), "1 AS __is_valid")
    rivals = join_on(valid, orphans, scope, "left_semi")
    events = orphans.unionByName(rivals, allowMissingColumns=True)
    marked = events.selectExpr("*", f"CAST({mark} AS LONG) AS {SUPERSEDED}")
    return marked.where("__is_valid IS NULL").drop("__is_valid")


def _missing_column(number: int) -> str:
    return f"__missing{number}"
