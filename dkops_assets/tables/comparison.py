"""Compares two frames in Spark: their columns, and their rows by key or as bags."""

from __future__ import annotations

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from dkops_assets.contracts.types.spark_types import STRING, TIMES, TIMESTAMP, Type, quote_name
from dkops_assets.engine.frames import join_on, types_of
from dkops_assets.engine.sql import any_of, comparable, names, row_json
from dkops_assets.errors import DataError, SchemaError, did_you_mean
from dkops_assets.tables.staging import Staging
from dkops_assets.validation.casts import same_shape, widens
from dkops_assets.validation.verdict import repeated_keys

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_SAMPLES = 5


@dataclass
class Difference:
    added: int = 0
    removed: int = 0
    changed: int = 0
    schema_changes: list[dict[str, str | None]] = field(
        default_factory=list
    )  # column, change, before, after
    changed_by_column: dict[str, int] = field(default_factory=dict)
    samples: list[dict[str, Any]] = field(default_factory=list)  # change, before, after

    def __bool__(self) -> bool:
        return bool(self.added or self.removed or self.changed or self.schema_changes)


def compare(
    before: DataFrame,
    after: DataFrame,
    keys: Sequence[str],
    tolerance: float,
    hidden: Collection[str],
    staging: Staging,
) -> Difference:
    """Rows are compared on the columns that both sides have."""
    old, new = (
        types_of(before),
        {name.lower(): (name, kind) for name, kind in types_of(after).items()},
    )
    difference = Difference(schema_changes=_schema_changes(old, new))
    shared = {
        name: (kind, new[name.lower()][1]) for name, kind in old.items() if name.lower() in new
    }
    by_lower = {name.lower(): name for name in shared}
    for key in keys:
        if key.lower() not in by_lower:
            raise SchemaError(
                f'--key: "{key}" is not a column of both sides.{did_you_mean(key, shared)}'
            )
    if not shared:
        difference.removed, difference.added = before.count(), after.count()
        return difference
    common = {name: _common(*kinds) for name, kinds in shared.items()}
    left, right = (
        frame.selectExpr(
            *(f"{_as(n, kinds[side], common[n])} AS {quote_name(n)}" for n, kinds in shared.items())
        )
        for side, frame in enumerate((before, after))
    )
    keys = [by_lower[key.lower()] for key in keys]
    numbers = [name for name, kind in common.items() if kind.is_number and tolerance]
    if keys:
        for label, frame in (("first", left), ("second", right)):
            if not (unique := repeated_keys(frame, keys, hidden)).passed:
                raise DataError(
                    f"In the {label} side, {unique.message}.\nAdd another --key, or give none."
                )
        pairing = keys
    else:  # rows with no exact twin are paired in order, among those that agree on all that has no tolerance
        left, right = left.exceptAll(right), right.exceptAll(left)
        exact = [name for name in shared if name not in numbers]
        rank = f"row_number() OVER (PARTITION BY {names(exact) or 'true'} ORDER BY {names(numbers) or 'true'}) AS __nth"
        left, right, pairing = (
            left.selectExpr("*", rank),
            right.selectExpr("*", rank),
            [*exact, "__nth"],
        )
    differs = {
        name: _differs(name, tolerance if name in numbers else 0)
        for name in shared
        if name not in pairing
    }
    shown = [name for name in shared if name.lower() not in hidden]
    pairs = join_on(
        left.selectExpr("*", "true AS __in"), right.selectExpr("*", "true AS __in"), pairing, "full"
    )
    change = (
        "CASE WHEN l.__in IS NULL THEN 'added' WHEN r.__in IS NULL THEN 'removed' "
        f"WHEN {any_of(differs.values()) or 'false'} THEN 'changed' END"
    )
    rows = [
        f"CASE WHEN {s}.__in THEN {row_json(shown, f'{s}.') if shown else repr('{}')} END AS {s}_row"
        for s in "lr"
    ]
    flags = (
        f"l.__in AND r.__in AND {sql} AS d{index}" for index, sql in enumerate(differs.values())
    )
    found = staging.keep(
        pairs.selectExpr(f"{change} AS change", *rows, *flags).where("change IS NOT NULL")
    )
    _count(difference, found, list(differs), by_key=bool(keys))
    return difference


def _count(difference: Difference, found: DataFrame, columns: list[str], by_key: bool) -> None:
    kinds = ("added", "removed", "changed")
    by_kind = (f"count_if(change = '{kind}')" for kind in kinds)
    added, removed, changed, *counts = found.selectExpr(
        *by_kind, *(f"count_if(d{n})" for n in range(len(columns)))
    ).collect()[0]
    difference.added, difference.removed = (
        (added, removed) if by_key else (added + changed, removed + changed)
    )
    difference.changed = changed if by_key else 0
    difference.changed_by_column = {
        name: count for name, count in zip(columns, counts, strict=True) if count
    }
    for kind, count in zip(kinds, (added, removed, changed), strict=True):
        sample = found.where(f"change = '{kind}'").orderBy("l_row", "r_row").limit(_SAMPLES)
        for row in sample.collect() if count else ():
            before, after = (
                text and json.loads(text, parse_float=str) for text in (row["l_row"], row["r_row"])
            )
            difference.samples.append({"change": kind, "before": before, "after": after})


def _schema_changes(
    old: dict[str, Type], new: dict[str, tuple[str, Type]]
) -> list[dict[str, str | None]]:
    changes, unseen = [], dict(new)
    for name, kind in old.items():
        _, now = unseen.pop(name.lower(), (name, None))
        if now is None or not same_shape(kind, now):
            changes.append(
                (name, "retyped" if now else "removed", str(kind), str(now) if now else None)
            )
    changes += [(name, "added", "", str(kind)) for name, kind in unseen.values()]
    return [
        {"column": name, "change": change, "before": was or None, "after": now}
        for name, change, was, now in changes
    ]


def _common(one: Type, other: Type) -> Type:
    if one.is_nested or other.is_nested or "VARIANT" in (one.kind, other.kind):
        return one if same_shape(one, other) and comparable("", one) == "" else STRING
    if widens(one, other) or widens(other, one):
        return other if widens(one, other) else one
    if one.is_number and other.is_number:
        return Type("DOUBLE")
    return TIMESTAMP if one.kind in TIMES and other.kind in TIMES else STRING


def _as(name: str, kind: Type, common: Type) -> str:
    return f"CAST({comparable(quote_name(name), kind)} AS {common.sql})"


def _differs(name: str, tolerance: float) -> str:
    left, right = f"l.{quote_name(name)}", f"r.{quote_name(name)}"
    near = (
        f"coalesce(abs(try_subtract({left}, {right})) <= {tolerance!r}, false)"
        if tolerance
        else "false"
    )
    return f"NOT ({left} <=> {right} OR {near})"
