"""Finds a table's stored rows in the result that its query gives now.

The result is first cast and checked as a run would do it. A stored row is then the result's row
with the same values. Failing that, it is one that differs only as two runs may: in the last digits
of a sum, or in the order of an array. Failing that too, it is the row with the same key.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from dkops_assets.contracts.types.spark_types import FLOAT_KINDS, Type, quote_name
from dkops_assets.engine.frames import read_column_types, union_of
from dkops_assets.engine.sql import all_of, json_of, make_comparable
from dkops_assets.graph.model import Entity
from dkops_assets.operations.trace.sql.refusals import UntraceableError
from dkops_assets.operations.trace.sql.relations import ROW_ID, Relation, Workspace
from dkops_assets.validation.frame_fit import fit_frame, select_accepted_rows
from dkops_assets.validation.rules import build_check_rules, judge_by_rules

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

# By which share of its size a sum may differ when its terms are added in another order.
_ROUNDING = {"DOUBLE": 1e-9, "FLOAT": 1e-6}


def find_stored_rows(
    entity: Entity, result: Relation, stored: DataFrame, stamps: set[str], workspace: Workspace
) -> tuple[DataFrame, list[str]]:
    """Return the ids of the result's rows that are these stored ones, and a stop for the others.

    Args:
        stored: Some rows of the entity's table.
        stamps: The lower-case names of the columns that each run fills anew.

    Raises:
        UntraceableError: The result has more rows like the stored ones than were chosen.
    """
    rows, types = _fit_result(entity, result, read_column_types(stored), stamps)
    stored = workspace.keep(stored.selectExpr(*map(quote_name, types), "1 AS __dkops_one"))
    stored_count = stored.count()
    keys = entity.table.primary_key or (entity.output.merge_keys if entity.output else ())
    key_types = {name: kind for name, kind in types.items() if name.lower() in map(str.lower, keys)}

    conditions = [_compare(types, is_loose=False), _compare(types, is_loose=True)]
    if keys and len(key_types) == len(keys):
        conditions.append(_compare(key_types, is_loose=False))
    found = []
    unmatched_counts = []
    for condition in conditions:
        matched = workspace.keep(_join(rows, stored, condition, "left_semi"))
        found.append(matched.select(ROW_ID))
        stored = _join(stored, matched, condition, "left_anti")
        unmatched_counts.append(stored.count())
        if not unmatched_counts[-1]:
            break

    ids = union_of(found).distinct()
    found_count = ids.count()
    if found_count > stored_count - unmatched_counts[-1]:
        raise UntraceableError("gives more rows like the chosen ones, and no key tells them apart")
    missing = stored_count - found_count  # A stored row may repeat more often than it is given.
    changed = 0
    if len(unmatched_counts) == 3:  # Some rows were looked for by their key.
        changed = unmatched_counts[1] - unmatched_counts[2]
    stops = []
    if changed:
        stops.append(
            f"Its query now gives other values for {changed:,} of the rows. "
            "They were followed by their key, to the rows that they would be made from now."
        )
    if missing:
        stops.append(f"Its query no longer gives {missing:,} of the rows, which were not followed.")
    return ids, stops


def _fit_result(
    entity: Entity, result: Relation, stored_types: dict[str, Type], stamps: set[str]
) -> tuple[DataFrame, dict[str, Type]]:
    """Return the result's valid rows as they would be stored, and the columns to compare."""
    named = result.select_named(ROW_ID)
    hidden = {name.lower() for name in (*result.names, *stored_types)}  # No error shows a value.
    fit = fit_frame(named.drop(ROW_ID), entity.table, entity.name, stored_types, hidden)
    rules = fit.all_rules + build_check_rules(entity.table, (), hidden)
    judged = judge_by_rules(fit.apply(named, ROW_ID), rules)
    comparable = {name.lower() for name in stored_types} - stamps
    types = {name: fit.types[name] for name in fit.values if name.lower() in comparable}
    return select_accepted_rows(judged, rules, [*types, ROW_ID]), types


def _compare(types: Mapping[str, Type], is_loose: bool) -> str:
    """Return the condition that the rows `l` and `r` agree in these columns."""
    conditions = []
    for name, kind in types.items():
        left, right = f"l.{quote_name(name)}", f"r.{quote_name(name)}"
        if is_loose and kind.kind in FLOAT_KINDS:
            margin = f"{_ROUNDING[kind.kind]} * least(abs({left}), abs({right}))"
            conditions.append(f"{left} <=> {right} OR abs({left} - {right}) <= {margin}")
        elif is_loose and kind.kind == "ARRAY":
            conditions.append(f"{_sort_elements(left)} <=> {_sort_elements(right)}")
        else:
            conditions.append(f"{make_comparable(left, kind)} <=> {make_comparable(right, kind)}")
    return all_of(conditions) or "true"


def _sort_elements(array: str) -> str:
    """Return SQL for an array's elements as sorted JSON, which any type can be turned into."""
    return f"array_sort(transform({array}, element -> {json_of('array(element)')}))"


def _join(left: DataFrame, right: DataFrame, condition: str, how: str) -> DataFrame:
    from pyspark.sql.functions import expr

    return left.alias("l").join(right.alias("r"), expr(condition), how)
