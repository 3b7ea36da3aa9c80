"""Finds the mistakes in a table's checks with `references`, for `consistency.py`.

Such a check looks up each row's values in a parent table. A row without a parent is an orphan.
"""

from collections.abc import Iterator, Mapping

from dkops_assets.contracts.models.checks import Check
from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.contracts.types.spark_types import TIME_KINDS, Type
from dkops_assets.errors import did_you_mean
from dkops_assets.graph.feed_columns import find_kept_columns, find_strategy_columns
from dkops_assets.graph.model import Entity, Key
from dkops_assets.graph.technical_columns import column_names

_WARN_OR_FAIL = 'Use "on_failure": "warn" or "fail"'


def find_reference_mistakes(entity: Entity, entities: Mapping[Key, Entity]) -> Iterator[str]:
    """Yield a mistake for each of an entity's references that cannot be checked as it is written.

    A parent table that does not exist is not reported here. `governance/rules/inputs.py` reports
    that, as it does a flow's missing input.
    """
    for parent in entity.parents:
        check = parent.check
        assert check
        if entity.tier == "bronze":
            yield (
                f"checks.{check.name}: Bronze keeps what was delivered, whatever other tables "
                "hold. Put the reference on Silver."
            )
            continue
        mistakes = list(_find_column_mistakes(entity, check, entities.get(parent.key)))
        if check.on_failure == "quarantine":
            mistakes += _find_quarantine_mistakes(entity, check, parent.key == entity.key)
        for mistake in mistakes:
            yield f"checks.{check.name}: {mistake}"


def _find_column_mistakes(entity: Entity, check: Check, parent: Entity | None) -> Iterator[str]:
    """Yield a mistake for each column of a reference that is missing or cannot be compared."""
    for name, parent_name in zip(check.columns, check.parent.columns, strict=False):
        column = entity.table.column(name)
        if not column:
            hint = did_you_mean(name, [declared.name for declared in entity.table.columns])
            yield f'"{name}" is not a column of {entity.name}.{hint}'
        elif column.data_type.is_nested or column.data_type.kind == "VARIANT":
            yield (
                f"{name} is {column.data_type}, which cannot refer. "
                "Put the field that does in a column of its own."
            )
        if not parent or not parent.table.columns:
            continue
        parent_names = column_names(parent)
        parent_column = parent.table.column(parent_name)
        is_in_parent = parent_name.lower() in map(str.lower, parent_names)
        if not is_in_parent and not parent.table.is_flag_set("merge_schema"):
            hint = did_you_mean(parent_name, parent_names)
            yield f'{parent.name} has no column "{parent_name}".{hint}'
        if not column or not parent_column:
            continue
        if not _are_comparable(column.data_type, parent_column.data_type):
            yield (
                f"{name} is {column.data_type}, and {parent.name}.{parent_name} is "
                f"{parent_column.data_type}. Give them one type."
            )


def _are_comparable(one: Type, other: Type) -> bool:
    """Tell whether two types are of one kind, both numbers, or both dates or timestamps."""
    return (
        one.kind == other.kind
        or (one.is_number and other.is_number)
        or {one.kind, other.kind} <= set(TIME_KINDS)
    )


def _find_quarantine_mistakes(entity: Entity, check: Check, is_own_parent: bool) -> Iterator[str]:
    """Yield each reason why this entity's flow cannot send a reference's orphans to quarantine.

    `is_own_parent` is true if the check refers to the entity's own table.
    """
    if entity.output and entity.output.may_keep_missing_rows:
        yield (
            "an upsert that keeps old rows could neither take an orphan out nor bring it back. "
            'Set "delete_missing": true, or "on_failure": "warn" or "fail".'
        )
    contract = entity.kind.promotion
    if not contract:
        return
    columns = set(map(str.lower, check.columns))
    if columns & find_strategy_columns(entity.table, contract):
        yield (
            "it reads a column that no event has, so there is no event to set aside. "
            f"{_WARN_OR_FAIL}."
        )
    kept = set(map(str.lower, find_kept_columns(entity.table, contract)))
    if len(columns) > 1 and columns & kept:
        yield (
            "with keep_previous, its columns could come from different events, and none of those "
            f'is the orphan. {_WARN_OR_FAIL}, or leave them out of "keep_previous.columns".'
        )
    if is_own_parent and _may_revive_parent(contract, check):
        yield (
            "in its own table, setting an orphan aside could bring back the parent that it lacks. "
            "That is ruled out only for a reference to merge_keys, without snapshot_col or "
            f"incremental_replace. {_WARN_OR_FAIL}."
        )


def _may_revive_parent(contract: IngestionContract, check: Check) -> bool:
    """Tell whether, in a table that refers to itself, dropping an orphan can restore its parent.

    Setting an event aside can undo what it did to other rows: it may have replaced the parent's
    row, or belonged to a snapshot or partition that removed it. That is ruled out only if the
    reference is to `merge_keys`, and the promotion replaces neither snapshots nor partitions.
    """
    if contract.snapshot_col or contract.traits.replaces_partitions:
        return True
    parent_columns = set(map(str.lower, check.parent.columns))
    return not parent_columns <= set(map(str.lower, contract.merge_keys))
