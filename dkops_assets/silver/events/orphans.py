"""Tells the events that refer to a missing parent from the others."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from typing import TYPE_CHECKING

from dkops_assets.contracts.models.checks import Check
from dkops_assets.engine.sql import any_of
from dkops_assets.silver.events.source_events import parents_column
from dkops_assets.validation.references import Keep, orphan_rule, without_parent
from dkops_assets.validation.rules import Rule

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


class Orphans:
    """Knows the parents that some events lack. `keys` has those that exist, by check; a check with none is skipped."""

    def __init__(
        self, checks: Sequence[Check], events: DataFrame, keys: Mapping[str, DataFrame], keep: Keep
    ) -> None:
        from pyspark.sql.functions import expr

        self._checks, self._lacking = checks, {}
        for number, check in enumerate(checks):
            if check.name in keys:
                column = parents_column(number)
                each = events.selectExpr(column, f"explode({column}) AS __parent")
                lacking = without_parent(each, "__parent", keys[check.name]).groupBy(column)
                if not (
                    kept := keep(lacking.agg(expr(f"min(__parent) AS {_missing(number)}")))
                ).isEmpty():
                    self._lacking[number] = kept

    def __bool__(self) -> bool:
        return bool(self._lacking)

    @property
    def condition(self) -> str:
        """True for an orphan among marked events."""
        return str(any_of(f"{name} IS NOT NULL" for name in self.columns))

    @property
    def columns(self) -> list[str]:
        """Of marked events: for each reference, a key that it lacks."""
        return [_missing(number) for number in range(len(self._checks))]

    def marked(self, events: DataFrame) -> DataFrame:
        for number, name in enumerate(self.columns):
            if number in self._lacking:
                events = events.join(self._lacking[number], parents_column(number), "left")
            else:
                events = events.selectExpr(
                    "*", f"CASE WHEN false THEN {parents_column(number)}[0] END AS {name}"
                )
        return events


def orphan_rules(checks: Sequence[Check], hidden: Container[str]) -> list[Rule]:
    """For marked events."""
    return [orphan_rule(check, _missing(number), hidden) for number, check in enumerate(checks)]


def _missing(number: int) -> str:
    return f"__missing{number}"
