"""`keep_previous`: fills the gaps in an event with the values of the valid events before it.

A *kept column* is one that `keep_previous` applies to. An event has a *gap* in it if the sender
left the value out, by sending null or a marker. Each kept column has a helper column, `__gap0` and
so on, that is true for such an event. An *upsert* is any event that is not a delete.
"""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from dkops_assets.contracts.models.checks import Check
from dkops_assets.contracts.models.feeds import KeepPrevious
from dkops_assets.contracts.types.spark_types import Type, quote_name
from dkops_assets.engine.sql import any_of, bind_value, quote_literal, quote_names
from dkops_assets.graph.sql.parser import find_column_names
from dkops_assets.silver.events.exploded_lines import LINES
from dkops_assets.silver.strategies.model import DELETE, EventShape
from dkops_assets.validation.frame_fit import REQUIRED
from dkops_assets.validation.outcome import SCHEMA
from dkops_assets.validation.rules import (
    BROKEN,
    BROKEN_TYPE,
    Action,
    Rule,
    broken_rules_sql,
    build_check_rule,
)

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

EVENT_ID = "__id"  # a helper column: a number that tells the events of one run apart


def erase_markers(rows: DataFrame, marker_flags: Mapping[str, str]) -> DataFrame:
    """Replace each marker with null, so that it never reaches a check or the table.

    Args:
        marker_flags: For each kept column, the helper column that is true where it holds a marker.
    """
    if not marker_flags:
        return rows
    values = []
    for name in rows.columns:
        column = quote_name(name)
        if name in marker_flags:
            values.append(f"CASE WHEN NOT {marker_flags[name]} THEN {column} END AS {column}")
        else:
            values.append(column)
    return rows.selectExpr(*values)


def define_gap_flags(
    keep_previous: KeepPrevious, kept_columns: Sequence[str], marker_flags: Mapping[str, str]
) -> list[str]:
    """Return SQL for the helper column of each kept column, which is true where it has a gap.

    Args:
        marker_flags: For each kept column, the helper column that is true where it held a marker.
    """
    definitions = []
    for index, name in enumerate(kept_columns):
        # Markers are null by now, so where null is a gap, one test finds both.
        if None in keep_previous.when or name == LINES:
            is_gap = f"{quote_name(name)} IS NULL"
        else:
            is_gap = marker_flags.get(name, "false")
        definitions.append(f"{is_gap} AS {gap_column(index)}")
    return definitions


def fill_gaps(shape: EventShape, events: DataFrame, kept_columns: Sequence[str]) -> DataFrame:
    """Fill each gap with the last value that an earlier event of the same key gave.

    A delete stays as it is, and leaves nothing for later events to keep:

        at=1  city=Lima           city=Lima
        at=2  city=(gap)    ->    city=Lima
        at=3  (delete)            (delete)
        at=4  city=(gap)          city=null
    """
    so_far = f"{shape.window_by_key(shape.oldest_first)} ROWS UNBOUNDED PRECEDING"
    values = []
    for name in events.columns:
        column = quote_name(name)
        if name not in kept_columns:
            values.append(column)
            continue
        gap = gap_column(kept_columns.index(name))
        # In a struct, a null that was really given is not skipped by `last`, as a gap is.
        boxed = f"named_struct('v', CASE WHEN NOT {DELETE} THEN {column} END)"
        supplied = f"CASE WHEN {DELETE} OR NOT {gap} THEN {boxed} END"
        last_supplied = f"(last({supplied}, true) OVER ({so_far})).v"
        values.append(f"CASE WHEN {DELETE} THEN {column} ELSE {last_supplied} END AS {column}")
    return events.selectExpr(*values)


def summarize_partial_updates(
    shape: EventShape, events: DataFrame, kept_columns: Sequence[str]
) -> DataFrame:
    """Return only the events that can still affect their key's row, whatever arrives later.

    Those are the last upsert and the deletes after it, each delete that an upsert follows, and for
    each kept column the last upsert that gave it a value.
    """
    newest_first = shape.window_by_key(shape.newest_first)
    over_later = f"OVER ({newest_first} ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)"
    reasons = [
        f"count_if(NOT {DELETE}) {over_later} = 0",
        f"{DELETE} AND NOT lag({DELETE}, 1, true) OVER ({newest_first})",
    ]
    for index in range(len(kept_columns)):
        gives_value = f"NOT {DELETE} AND NOT {gap_column(index)}"
        reasons.append(f"{gives_value} AND count_if({gives_value}) {over_later} = 0")
    marked = events.selectExpr("*", f"{any_of(reasons)} AS __matters")
    return marked.where("__matters").drop("__matters")


class FilledRules:
    """The rules that can judge an event only once its gaps are filled.

    An event that breaks one gives no values to later events, so each verdict depends on the earlier
    ones. No window function can express that, so SQL's `aggregate` walks through each key's events,
    with these variables:

        __e     the event
        __f     its values once filled, as a struct
        __v     the rules that those values break, or null
        __so    the state so far: the `last` valid values, and a list of the `invalid` events

    Args:
        required: The kept columns that may not be null.
        checks: The contract's checks that read a kept column.
        action: What happens to an event that lacks a required value.
        hidden: The columns whose values no message may show, in lower case.
    """

    def __init__(
        self,
        shape: EventShape,
        kept_columns: Sequence[str],
        required: Sequence[str],
        checks: Sequence[Check],
        action: Action,
        hidden: Container[str],
    ) -> None:
        self._shape = shape
        self._kept_columns = list(kept_columns)
        self.rules = [
            Rule(SCHEMA, name, REQUIRED, action, f"__f.{quote_name(name)} IS NULL")
            for name in required
        ]
        columns_read = set(required)
        for check in checks:
            names_in_check = find_column_names(check.condition)
            columns = [name for name in shape.types if name.lower() in names_in_check]
            self.rules.append(self._build_check_rule(check, columns, hidden))
            columns_read.update(columns)
        self._columns_read = [name for name in shape.types if name in columns_read]

    def find_invalid(self, events: DataFrame, first_number: int) -> DataFrame:
        """Return the EVENT_ID of each event that breaks a rule, and in BROKEN the rules it breaks.

        Args:
            first_number: The number by which BROKEN refers to the first of these rules.
        """
        from pyspark.sql.functions import expr

        shape = self._shape
        turn = f"row_number() OVER ({shape.window_by_key(shape.oldest_first)}) AS __turn"
        fields = ["__turn", EVENT_ID, DELETE, *self._columns_read, *self._gap_columns.values()]
        by_key = events.selectExpr("*", turn).groupBy(*map(quote_name, shape.keys))
        event_lists = by_key.agg(expr(f"collect_list(struct({quote_names(fields)})) AS __events"))

        value_types = tuple((name, shape.types[name]) for name in self._columns_read)
        no_values = f"CAST(NULL AS {Type('STRUCT', fields=value_types).sql})"
        no_events = f"CAST(array() AS ARRAY<STRUCT<{EVENT_ID}: LONG, {BROKEN}: {BROKEN_TYPE}>>)"
        start = _state_sql(no_values, no_events)
        after_delete = _state_sql(no_values, "__so.invalid")
        after_upsert = self._state_after_upsert(first_number)
        step = f"(__so, __e) -> IF(__e.{DELETE}, {after_delete}, {after_upsert})"
        in_order = "array_sort(__events, (__a, __b) -> __a.__turn - __b.__turn)"
        return event_lists.selectExpr(f"inline(aggregate({in_order}, {start}, {step}).invalid)")

    @property
    def _gap_columns(self) -> dict[str, str]:
        """For each kept column that a rule reads, the helper column that marks its gaps."""
        return {
            name: gap_column(self._kept_columns.index(name))
            for name in self._columns_read
            if name in self._kept_columns
        }

    def _build_check_rule(
        self, check: Check, columns: Sequence[str], hidden: Container[str]
    ) -> Rule:
        """Return the rule for a check, in which each of `columns` stands for its filled value."""
        rule = build_check_rule(check, self._shape.keys, hidden)
        condition = rule.broken
        for name in columns:
            condition = bind_value(quote_name(name), f"__f.{quote_name(name)}", condition)
        can_show_key = any(key.lower() not in hidden for key in self._shape.keys)
        return replace(rule, broken=condition, sample=rule.sample if can_show_key else None)

    def _state_after_upsert(self, first_number: int) -> str:
        """Return SQL that fills and judges the event `__e`, and gives the next state."""
        gap_columns = self._gap_columns
        fields = []
        for name in self._columns_read:
            value = f"__e.{quote_name(name)}"
            if name in gap_columns:
                value = f"IF(__e.{gap_columns[name]}, __so.last.{quote_name(name)}, {value})"
            fields.append(f"{quote_literal(name)}, {value}")
        filled_values = f"named_struct({', '.join(fields)})"

        entry = f"named_struct('{EVENT_ID}', __e.{EVENT_ID}, '{BROKEN}', __v)"
        if_valid = _state_sql("__f", "__so.invalid")
        if_invalid = _state_sql("__so.last", f"array_append(__so.invalid, {entry})")
        verdict = broken_rules_sql(self.rules, first_number)
        next_state = bind_value("__v", verdict, f"IF(__v IS NULL, {if_valid}, {if_invalid})")
        return bind_value("__f", filled_values, next_state)


def _state_sql(last_values: str, invalid_events: str) -> str:
    """Return SQL for the state that `FilledRules` carries from one event to the next."""
    return f"named_struct('last', {last_values}, 'invalid', {invalid_events})"


def gap_column(index: int) -> str:
    """Return the helper column that marks the gaps in the kept column at an index."""
    return f"__gap{index}"
