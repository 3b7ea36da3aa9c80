"""Compares two Spark frames, for `dkops diff`: their columns, and their rows.

Rows are paired by key. Without a key, rows that are on both sides cancel out, and the rest are
paired only so that numbers within the tolerance can count as equal. In the SQL, `l` is the frame
from before and `r` is the one from after.
"""

from __future__ import annotations

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from dkops_assets.contracts.types.spark_types import STRING, TIME_KINDS, TIMESTAMP, Type, quote_name
from dkops_assets.engine.frames import join_on, read_column_types
from dkops_assets.engine.sql import any_of, make_comparable, quote_names, row_json
from dkops_assets.errors import DataError, SchemaError, did_you_mean
from dkops_assets.tables.staging import Staging
from dkops_assets.validation.casts import is_stored_alike, is_widening
from dkops_assets.validation.verdict import check_unique_keys

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_SAMPLES_PER_CHANGE = 5
_CHANGES = ("added", "removed", "changed")


@dataclass
class Difference:
    """How two frames differ. It is false if they do not.

    Attributes:
        added: The number of rows that only the second frame has.
        removed: The number of rows that only the first frame has.
        changed: The number of keys whose values differ. Without a key, it is 0.
        schema_changes: The "column", "change", "before" and "after" of each column that differs.
        changed_by_column: For each column with differences, in how many rows.
        samples: The "change", "before" and "after" of a few rows of each kind of change.
    """

    added: int = 0
    removed: int = 0
    changed: int = 0
    schema_changes: list[dict[str, str | None]] = field(default_factory=list)
    changed_by_column: dict[str, int] = field(default_factory=dict)
    samples: list[dict[str, Any]] = field(default_factory=list)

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
    """Return how two frames differ. Rows are compared on the columns that both have.

    Args:
        keys: The columns that identify a row, or none.
        tolerance: By how much two numbers may differ and still count as equal.
        hidden: The lower-case names of columns whose values no sample or error may show.
        staging: Keeps the differing rows, so that they are computed only once.

    Raises:
        SchemaError: A key is not a column of both frames.
        DataError: A frame has several rows with one key.
    """
    old_types = read_column_types(before)
    new_columns = {name.lower(): (name, kind) for name, kind in read_column_types(after).items()}
    difference = Difference(schema_changes=_list_schema_changes(old_types, new_columns))
    shared = [name for name in old_types if name.lower() in new_columns]
    keys = _resolve_keys(keys, shared)
    if not shared:
        difference.removed = before.count()
        difference.added = after.count()
        return difference

    new_types = {name: new_columns[name.lower()][1] for name in shared}
    common_types = {name: _find_common_type(old_types[name], new_types[name]) for name in shared}
    left = _cast_columns(before, old_types, common_types)
    right = _cast_columns(after, new_types, common_types)
    inexact = [name for name in shared if common_types[name].is_number and tolerance]
    if keys:
        _require_unique_keys(left, keys, hidden, "first")
        _require_unique_keys(right, keys, hidden, "second")
        pairing = list(keys)
    else:
        # Rows with no exact twin are paired in order, among those that agree in all exact columns.
        exact = [name for name in shared if name not in inexact]
        only_left = left.exceptAll(right)
        only_right = right.exceptAll(left)
        left = _number_rows(only_left, exact, inexact)
        right = _number_rows(only_right, exact, inexact)
        pairing = [*exact, "__nth"]

    conditions = {}
    for name in shared:
        if name not in pairing:
            conditions[name] = _build_inequality(name, tolerance if name in inexact else 0)
    shown = [name for name in shared if name.lower() not in hidden]
    changes = staging.keep(_find_changes(left, right, pairing, list(conditions.values()), shown))
    _summarize_changes(difference, changes, list(conditions), has_keys=bool(keys))
    return difference


def _resolve_keys(keys: Sequence[str], columns: list[str]) -> list[str]:
    """Return the keys spelled as the columns are. Raise SchemaError for one that is no column."""
    by_lower_name = {name.lower(): name for name in columns}
    for key in keys:
        if key.lower() not in by_lower_name:
            hint = did_you_mean(key, columns)
            raise SchemaError(f'--key: "{key}" is not a column of both sides.{hint}')
    return [by_lower_name[key.lower()] for key in keys]


def _require_unique_keys(
    frame: DataFrame, keys: Sequence[str], hidden: Collection[str], side: str
) -> None:
    """Raise DataError if several rows have one key. `side` names the frame in the message."""
    result = check_unique_keys(frame, keys, hidden)
    if not result.passed:
        raise DataError(f"In the {side} side, {result.message}.\nAdd another --key, or give none.")


def _cast_columns(
    frame: DataFrame, types: dict[str, Type], common_types: dict[str, Type]
) -> DataFrame:
    """Return the columns in `common_types`, each cast from its type in `types` to that type."""
    values = []
    for name, common_type in common_types.items():
        column = quote_name(name)
        values.append(
            f"CAST({make_comparable(column, types[name])} AS {common_type.sql}) AS {column}"
        )
    return frame.selectExpr(*values)


def _number_rows(frame: DataFrame, exact: list[str], inexact: list[str]) -> DataFrame:
    """Add `__nth`: a row's rank by the `inexact` columns, among rows equal in the `exact` ones.

    Without a key, this rank pairs the rows of the two frames. The inexact columns are the numbers
    that may differ within the tolerance, and the exact ones are all others.
    """
    window = (
        f"PARTITION BY {quote_names(exact) or 'true'} ORDER BY {quote_names(inexact) or 'true'}"
    )
    return frame.selectExpr("*", f"row_number() OVER ({window}) AS __nth")


def _find_changes(
    left: DataFrame, right: DataFrame, pairing: list[str], conditions: list[str], shown: list[str]
) -> DataFrame:
    """Return a row for each pair of rows that differs, and for each row without a partner.

    The result has the columns `change` (added, removed or changed), `l_row` and `r_row` (JSON), and
    `d0`, `d1` and so on, which tell whether each of the conditions holds.

    Args:
        pairing: The columns by which rows are paired.
        conditions: For each other column, SQL that is true if its two values differ.
        shown: The columns that the JSON may hold.
    """
    left = left.selectExpr("*", "true AS __in")
    right = right.selectExpr("*", "true AS __in")
    pairs = join_on(left, right, pairing, "full")
    change = (
        "CASE WHEN l.__in IS NULL THEN 'added' WHEN r.__in IS NULL THEN 'removed' "
        f"WHEN {any_of(conditions) or 'false'} THEN 'changed' END"
    )
    values = [f"{change} AS change"]
    for side in ("l", "r"):
        row = row_json(shown, f"{side}.") if shown else "'{}'"
        values.append(f"CASE WHEN {side}.__in THEN {row} END AS {side}_row")
    for index, condition in enumerate(conditions):
        values.append(f"l.__in AND r.__in AND {condition} AS d{index}")
    return pairs.selectExpr(*values).where("change IS NOT NULL")


def _summarize_changes(
    difference: Difference, changes: DataFrame, columns: list[str], has_keys: bool
) -> None:
    """Fill in a difference's counts and samples, from the result of `_find_changes`.

    Args:
        columns: The names of the columns for which `d0`, `d1` and so on stand.
        has_keys: Whether rows were paired by key. If not, a changed pair counts as one row added
            and one removed.
    """
    counts = [f"count_if(change = '{change}')" for change in _CHANGES]
    counts += [f"count_if(d{index})" for index in range(len(columns))]
    added, removed, changed, *column_counts = changes.selectExpr(*counts).collect()[0]
    difference.added = added
    difference.removed = removed
    if has_keys:
        difference.changed = changed
    else:
        difference.added += changed
        difference.removed += changed
    difference.changed_by_column = {
        name: count for name, count in zip(columns, column_counts, strict=True) if count
    }
    for change, count in zip(_CHANGES, (added, removed, changed), strict=True):
        if not count:
            continue
        ordered = changes.where(f"change = '{change}'").orderBy("l_row", "r_row")
        for row in ordered.limit(_SAMPLES_PER_CHANGE).collect():
            before = _parse_row(row["l_row"])
            after = _parse_row(row["r_row"])
            difference.samples.append({"change": change, "before": before, "after": after})


def _parse_row(row_as_json: str | None) -> Any:
    """Return a sample row's values, or None. Fractions stay text, so that no digit is lost."""
    if row_as_json is None:
        return None
    return json.loads(row_as_json, parse_float=str)


def _list_schema_changes(
    old_types: dict[str, Type], new_columns: dict[str, tuple[str, Type]]
) -> list[dict[str, str | None]]:
    """Describe each column that was removed, retyped or added.

    Args:
        new_columns: The name and type of each new column, by its lower-case name.
    """
    changes = []
    unmatched = dict(new_columns)
    for name, old_type in old_types.items():
        if name.lower() not in unmatched:
            changes.append(_describe_change(name, "removed", str(old_type), None))
            continue
        _, new_type = unmatched.pop(name.lower())
        if not is_stored_alike(old_type, new_type):
            changes.append(_describe_change(name, "retyped", str(old_type), str(new_type)))
    for name, new_type in unmatched.values():
        changes.append(_describe_change(name, "added", None, str(new_type)))
    return changes


def _describe_change(
    column: str, change: str, before: str | None, after: str | None
) -> dict[str, str | None]:
    return {"column": column, "change": change, "before": before, "after": after}


def _find_common_type(one: Type, other: Type) -> Type:
    """Return the type in which values of two types are compared. Text is the last resort."""
    if one.is_nested or other.is_nested or "VARIANT" in (one.kind, other.kind):
        # `make_comparable` wraps an expression only if Spark cannot compare its type as it is.
        is_compared_directly = make_comparable("", one) == ""
        return one if is_stored_alike(one, other) and is_compared_directly else STRING
    if is_widening(one, other):
        return other
    if is_widening(other, one):
        return one
    if one.is_number and other.is_number:
        return Type("DOUBLE")
    if one.kind in TIME_KINDS and other.kind in TIME_KINDS:
        return TIMESTAMP
    return STRING


def _build_inequality(name: str, tolerance: float) -> str:
    """Return SQL that is true if a column differs between `l` and `r` by more than a tolerance.

    Two nulls are equal, and a null differs from any value. With a tolerance of 0, the column may be
    of any type.
    """
    left = f"l.{quote_name(name)}"
    right = f"r.{quote_name(name)}"
    is_near = "false"
    if tolerance:
        is_near = f"coalesce(abs(try_subtract({left}, {right})) <= {tolerance!r}, false)"
    return f"NOT ({left} <=> {right} OR {is_near})"
