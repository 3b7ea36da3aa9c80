"""`keep_previous`: fills the gaps in an event with the values of the valid events before it."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from dkops_assets.contracts.models.checks import Check
from dkops_assets.contracts.models.feeds import KeepPrevious
from dkops_assets.contracts.types.spark_types import Type, quote_name
from dkops_assets.engine.sql import any_of, let, literal, names
from dkops_assets.graph.sql.parser import names_read
from dkops_assets.silver.events.exploded_lines import LINES
from dkops_assets.silver.strategies.model import DELETE, Shape
from dkops_assets.validation.frame_fit import REQUIRED
from dkops_assets.validation.outcome import SCHEMA
from dkops_assets.validation.rules import BROKEN, BROKEN_TYPE, Action, Rule, breaks, check_rule

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

EVENT_ID = "__id"


def without_markers(rows: DataFrame, flags: Mapping[str, str]) -> DataFrame:
    """A marker is no value, so it never reaches a check or a row."""
    values = (
        f"CASE WHEN NOT {flags[name]} THEN {quote_name(name)} END AS {quote_name(name)}"
        if name in flags
        else quote_name(name)
        for name in rows.columns
    )
    return rows.selectExpr(*values) if flags else rows


def gap_flags(keep: KeepPrevious, kept: Sequence[str], marked: Mapping[str, str]) -> list[str]:
    """For each kept column, a helper that is true where an event leaves it out."""
    flags = (
        f"{quote_name(name)} IS NULL"
        if None in keep.when or name == LINES
        else marked.get(name, "false")
        for name in kept
    )
    return [f"{flag} AS {_gap(index)}" for index, flag in enumerate(flags)]


def filled(shape: Shape, events: DataFrame, kept: Sequence[str]) -> DataFrame:
    """A delete stays as it is, and leaves nothing for later events to keep."""
    so_far = (
        f"PARTITION BY {names(shape.keys)} ORDER BY {shape.oldest_first} ROWS UNBOUNDED PRECEDING"
    )

    def value(name: str) -> str:
        if name not in kept:
            return quote_name(name)
        column, gap = quote_name(name), _gap(kept.index(name))
        supplied = f"CASE WHEN {DELETE} OR NOT {gap} THEN named_struct('v', CASE WHEN NOT {DELETE} THEN {column} END) END"
        return f"CASE WHEN {DELETE} THEN {column} ELSE (last({supplied}, true) OVER ({so_far})).v END AS {column}"

    return events.selectExpr(*map(value, events.columns))


def suppliers(shape: Shape, events: DataFrame, kept: Sequence[str]) -> DataFrame:
    """What can still matter: a key's last upsert, the last to give each column, and the deletes around them."""
    order = f"PARTITION BY {names(shape.keys)} ORDER BY {shape.newest_first}"
    later = f"OVER ({order} ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)"
    gives = [f"NOT {DELETE} AND NOT {_gap(index)}" for index in range(len(kept))]
    matters = any_of(
        [
            f"count_if(NOT {DELETE}) {later} = 0",
            f"{DELETE} AND NOT lag({DELETE}, 1, true) OVER ({order})",
            *(f"{condition} AND count_if({condition}) {later} = 0" for condition in gives),
        ]
    )
    return events.selectExpr("*", f"{matters} AS __matters").where("__matters").drop("__matters")


class FilledRules:
    """The rules that judge an event once it is filled.

    One that breaks a rule gives nothing to later events, so a key's events are judged in turn.
    """

    def __init__(
        self,
        shape: Shape,
        kept: Sequence[str],
        required: Sequence[str],
        checks: Sequence[Check],
        action: Action,
        hidden: Container[str],
    ) -> None:
        self._shape, self._kept = shape, list(kept)
        self.rules = [
            Rule(SCHEMA, name, REQUIRED, action, f"__f.{quote_name(name)} IS NULL")
            for name in required
        ]
        self._read = set(required)
        for check in checks:
            rule = check_rule(check, shape.keys, hidden)
            read = [name for name in shape.types if name.lower() in names_read(check.condition)]
            broken = rule.broken
            for name in (
                read
            ):  # the check's own text is evaluated, with each name bound to the filled value
                broken = let(quote_name(name), f"__f.{quote_name(name)}", broken)
            shows_key = any(key.lower() not in hidden for key in shape.keys)
            self.rules.append(
                replace(rule, broken=broken, sample=rule.sample if shows_key else None)
            )
            self._read.update(read)

    def broken(self, events: DataFrame, first: int) -> DataFrame:
        """EVENT_ID and BROKEN of each invalid event. The rules are numbered from `first`."""
        from pyspark.sql.functions import expr

        shape, read = self._shape, [name for name in self._shape.types if name in self._read]
        gaps = {name: _gap(self._kept.index(name)) for name in read if name in self._kept}
        fields = ["__turn", EVENT_ID, DELETE, *read, *gaps.values()]
        turn = f"row_number() OVER (PARTITION BY {names(shape.keys)} ORDER BY {shape.oldest_first}) AS __turn"
        by_key = events.selectExpr("*", turn).groupBy(*map(quote_name, shape.keys))
        listed = by_key.agg(expr(f"collect_list(struct({names(fields)})) AS __events"))

        def value(name: str) -> str:
            own = f"__e.{quote_name(name)}"
            return (
                f"IF(__e.{gaps[name]}, __so.last.{quote_name(name)}, {own})"
                if name in gaps
                else own
            )

        def state(last: str, invalid: str = "__so.invalid") -> str:
            return f"named_struct('last', {last}, 'invalid', {invalid})"

        nothing = f"CAST(NULL AS {Type('STRUCT', fields=tuple((name, shape.types[name]) for name in read)).sql})"
        verdict = breaks(
            [(number, rule.broken, rule.sample) for number, rule in enumerate(self.rules, first)]
        )
        noted = f"array_append(__so.invalid, named_struct('{EVENT_ID}', __e.{EVENT_ID}, '{BROKEN}', __v))"
        judged = let(
            "__v", verdict, f"IF(__v IS NULL, {state('__f')}, {state('__so.last', noted)})"
        )
        upsert = let(
            "__f",
            f"named_struct({', '.join(f'{literal(name)}, {value(name)}' for name in read)})",
            judged,
        )
        start = state(
            nothing, f"CAST(array() AS ARRAY<STRUCT<{EVENT_ID}: LONG, {BROKEN}: {BROKEN_TYPE}>>)"
        )
        in_turn = "array_sort(__events, (__a, __b) -> __a.__turn - __b.__turn)"
        step = f"(__so, __e) -> IF(__e.{DELETE}, {state(nothing)}, {upsert})"
        return listed.selectExpr(f"inline(aggregate({in_turn}, {start}, {step}).invalid)")


def _gap(index: int) -> str:
    return f"__gap{index}"
