"""`references` checks: finds *orphans*, the rows whose parent row does not exist.

The parent is in another table, or in the rows' own. Both sides of the comparison call the parts of
a key `k0`, `k1` and so on, since their columns may have different names. `hidden` always holds the
lower-case names of the columns whose values no message may show.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from typing import TYPE_CHECKING, TypeVar

from dkops_assets.contracts.models.checks import Check
from dkops_assets.contracts.types.spark_types import BOOLEAN, quote_name
from dkops_assets.engine.frames import join_on, read_column_types
from dkops_assets.engine.sql import all_of, json_of, quote_literal
from dkops_assets.errors import DataError
from dkops_assets.graph.technical_columns import IS_CURRENT, IS_DELETED
from dkops_assets.validation.rules import Breach, Rule, count_verdicts, judge_by_rules

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

MAX_GENERATIONS = 100  # of orphans whose parent is an orphan too. Each costs a pass over the rows.
# By the name of a check, the rows of the table that it refers to, unless that is its own table.
Parents = Mapping[str, "DataFrame"]
# Computes a frame once, and returns a frame that reads the result.
Materialize = Callable[["DataFrame"], "DataFrame"]
T = TypeVar("T")


def parent_key_sql(check: Check, only_if: str = "true") -> str:
    """Return SQL for the key of the parent that a row needs, as a STRUCT.

    The key is null, and no parent is needed, if any of its columns is null.

    For a check on `customer_id`, the key is `named_struct('k0', customer_id)`.

    Args:
        only_if: SQL that is false for the other rows that need no parent.
    """
    conditions = [only_if]
    fields = []
    for index, name in enumerate(check.columns):
        conditions.append(f"{quote_name(name)} IS NOT NULL")
        fields.append(f"{quote_literal(f'k{index}')}, {quote_name(name)}")
    return f"CASE WHEN {all_of(conditions)} THEN named_struct({', '.join(fields)}) END"


def select_parent_keys(check: Check, parent: DataFrame) -> DataFrame:
    """Return the keys that a parent table has. Deleted rows and closed versions do not count."""
    # Silver adds IS_DELETED to a table with soft deletes, and IS_CURRENT to one with versions.
    flags = {name.lower() for name, kind in read_column_types(parent).items() if kind == BOOLEAN}
    conditions = []
    if IS_DELETED in flags:
        conditions.append(f"{IS_DELETED} IS NOT TRUE")
    if IS_CURRENT in flags:
        conditions.append(IS_CURRENT)
    is_live = str(all_of([*conditions, "true"]))
    columns = [f"{quote_name(name)} AS k{index}" for index, name in enumerate(check.parent.columns)]
    return parent.where(is_live).selectExpr(*columns)


def find_orphans(rows: DataFrame, key_column: str, parent_keys: DataFrame) -> DataFrame:
    """Return the rows that need a parent which does not exist.

    Args:
        key_column: The rows' column that `parent_key_sql` computed.
        parent_keys: The result of `select_parent_keys`.
    """
    from pyspark.sql.functions import expr

    is_parent = all_of(f"l.{key_column}.{name} = r.{name}" for name in parent_keys.columns)
    children = rows.where(f"{key_column} IS NOT NULL")
    return children.alias("l").join(parent_keys.alias("r"), expr(str(is_parent)), "left_anti")


def build_orphan_rule(
    check: Check, missing: str, hidden: Container[str], keys: Sequence[str] = ()
) -> Rule:
    """Return the rule that the orphans of a `references` check break.

    Args:
        missing: The column with the parent key that a row lacks, which is null for other rows.
        keys: The columns that name the orphan itself. A sample has them before the parent's key.
    """
    looked_up = {name.lower() for name in check.columns}
    shown_fields = [
        f"{quote_literal(name)}, {quote_name(name)}"
        for name in keys
        if name.lower() not in hidden and name.lower() not in looked_up
    ]
    shown_fields += [
        f"{quote_literal(name)}, {missing}.k{index}"
        for index, name in enumerate(check.columns)
        if name.lower() not in hidden
    ]
    sample = None
    if shown_fields:
        sample = json_of(f"named_struct({', '.join(shown_fields)})")
    column_names = ", ".join(check.columns)
    return Rule(
        check=check.name,
        subject=check.name,
        complaint=f"is not in {check.references}",
        action=check.on_failure,
        broken=f"{missing} IS NOT NULL",
        sample=sample,
        about=column_names if len(check.columns) == 1 else f"({column_names})",
    )


def mark_missing_parent(
    rows: DataFrame, check: Check, keys: DataFrame | None, name: str
) -> DataFrame:
    """Add a column with the parent key that each row lacks, or null, for `build_orphan_rule`.

    Args:
        keys: The parent keys that exist. If None, no row lacks one.
        name: The name of the new column.
    """
    if keys is None:
        return rows.selectExpr("*", f"{parent_key_sql(check, 'false')} AS {name}")
    keyed = rows.selectExpr("*", f"{parent_key_sql(check)} AS __parent")
    missing_keys = find_orphans(keyed.select("__parent").distinct(), "__parent", keys)
    # `join_on` calls the rows `l` and the missing keys `r`.
    joined = join_on(keyed, missing_keys, ["__parent"], "left")
    columns = [f"l.{quote_name(column)}" for column in rows.columns]
    return joined.selectExpr(*columns, f"r.__parent AS {name}")


def find_reference_breaches(
    checks: Sequence[Check],
    rows: DataFrame,
    parents: Parents,
    hidden: Container[str],
    keys: Sequence[str],
    only_if: str = "true",
) -> list[Breach]:
    """Return a breach for each `references` check that finds orphans among some rows.

    Args:
        keys: The columns that name a row in a message.
        only_if: SQL that is true for the rows to which the checks apply.
    """
    breaches = []
    for check in checks:
        needed_keys = rows.selectExpr("*", f"{parent_key_sql(check, only_if)} AS __parent")
        # A check that has no entry in `parents` refers to the table itself.
        parent_keys = select_parent_keys(check, parents.get(check.name, rows))
        orphans = find_orphans(needed_keys, "__parent", parent_keys)
        rule = build_orphan_rule(check, "__parent", hidden, keys)
        breaches += count_verdicts(judge_by_rules(orphans, [rule]), [rule]).breaches
    return breaches


def derive_without_orphans(
    label: str,
    checks: Sequence[Check],
    parents: Parents,
    derive: Callable[[Mapping[str, DataFrame]], tuple[DataFrame, T]],
    keep: Materialize,
) -> tuple[DataFrame, T]:
    """Derive a table's rows without their orphans, as often as it takes until no more turn up.

    Once is enough unless a check refers to the table itself. Then the child of an orphan is an
    orphan too, so each pass removes one more generation. Rows that refer to each other in a ring
    all stay.

    Args:
        label: The table's name, for the error.
        derive: Given the parent keys that exist, by check, returns the rows that are no orphans and
            any second result. It skips a check that has no entry.
        keep: Computes a frame once, so that a pass does not repeat the passes before it.

    Returns:
        The last result of `derive`.

    Raises:
        DataError: If there are more than MAX_GENERATIONS generations of orphans.
    """
    parent_keys = {}
    self_references = []
    for check in checks:
        if check.name in parents:
            parent_keys[check.name] = select_parent_keys(check, parents[check.name])
        else:
            self_references.append(check)
    if not self_references:
        return derive(parent_keys)

    previous_counts = None
    # The first pass only finds the table's keys, and the last only confirms that none has gone.
    for _ in range(MAX_GENERATIONS + 2):
        rows, second_result = derive(parent_keys)
        for check in self_references:
            remaining_keys = select_parent_keys(check, rows).distinct()
            # After the first pass, keys may only go. Equal counts then mean equal keys.
            if previous_counts:
                remaining_keys = remaining_keys.intersect(parent_keys[check.name])
            parent_keys[check.name] = keep(remaining_keys)
        counts = [parent_keys[check.name].count() for check in self_references]
        if counts == previous_counts:
            return rows, second_result
        previous_counts = counts
    raise DataError(
        f"{label}: nothing was written. {self_references[0].name} finds a chain of over "
        f"{MAX_GENERATIONS} orphans, each the parent of the next. Deliver the parent at its head, "
        'or set "on_failure": "warn".'
    )
