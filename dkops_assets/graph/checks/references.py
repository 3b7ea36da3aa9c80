"""Checks that a table's references can be followed."""

from collections.abc import Iterator, Mapping

from dkops_assets.contracts.models.checks import Check
from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.contracts.types.spark_types import TIMES, Type
from dkops_assets.errors import did_you_mean
from dkops_assets.graph.feed_columns import filled_by_strategy, kept_columns
from dkops_assets.graph.model import Entity, Key
from dkops_assets.graph.technical_columns import column_names


def reference_mistakes(entity: Entity, entities: Mapping[Key, Entity]) -> Iterator[str]:
    """A parent that does not exist is a finding of governance, as an input's is."""
    for parent in entity.parents:
        assert parent.check
        check = parent.check
        found = [*_column_mistakes(entity, check, entities.get(parent.key))]
        if entity.tier == "bronze":
            found = [
                "Bronze keeps what was delivered, whatever other tables hold. Put the reference on Silver."
            ]
        elif check.on_failure == "quarantine":
            found += _quarantine_mistakes(entity, check, parent.key == entity.key)
        yield from (f"checks.{check.name}: {mistake}" for mistake in found)


def _column_mistakes(entity: Entity, check: Check, parent: Entity | None) -> Iterator[str]:
    for own, theirs in zip(check.columns, check.parent.columns, strict=False):
        if not (column := entity.table.column(own)):
            declared = [column.name for column in entity.table.columns]
            yield f'"{own}" is not a column of {entity.name}.{did_you_mean(own, declared)}'
        elif column.data_type.is_nested or column.data_type.kind == "VARIANT":
            yield f"{own} is {column.data_type}, which cannot refer. Put the field that does in a column of its own."
        if not parent or not parent.table.columns:
            continue
        other, offered = parent.table.column(theirs), column_names(parent)
        if theirs.lower() not in map(str.lower, offered) and not parent.table.flag("merge_schema"):
            yield f'{parent.name} has no column "{theirs}".{did_you_mean(theirs, offered)}'
        elif column and other and not _are_comparable(column.data_type, other.data_type):
            yield f"{own} is {column.data_type}, and {parent.name}.{theirs} is {other.data_type}. Give them one type."


def _are_comparable(one: Type, other: Type) -> bool:
    return (
        one.kind == other.kind
        or (one.is_number and other.is_number)
        or {one.kind, other.kind} <= set(TIMES)
    )


def _quarantine_mistakes(entity: Entity, check: Check, is_own: bool) -> Iterator[str]:
    if entity.output and entity.output.mode == "upsert" and not entity.output.delete_missing:
        yield (
            "an upsert that keeps old rows could neither take an orphan out nor bring it back. "
            'Set "delete_missing": true, or "on_failure": "warn" or "fail".'
        )
    if (contract := entity.ingestion) and contract.strategy:
        yield from _promotion_mistakes(entity, contract, check, is_own)


def _promotion_mistakes(
    entity: Entity, contract: IngestionContract, check: Check, is_own: bool
) -> Iterator[str]:
    columns, way_out = set(map(str.lower, check.columns)), 'Use "on_failure": "warn" or "fail"'
    if columns & filled_by_strategy(entity.table, contract):
        yield f"it reads a column that no event has, so there is no event to set aside. {way_out}."
    if len(columns) > 1 and columns & set(map(str.lower, kept_columns(entity.table, contract))):
        yield (
            "with keep_previous, its columns could come from different events, and none of those is the orphan. "
            f'{way_out}, or leave them out of "keep_previous.columns".'
        )
    is_to_keys = set(map(str.lower, check.parent.columns)) <= set(
        map(str.lower, contract.merge_keys)
    )
    if is_own and (not is_to_keys or contract.snapshot_col or contract.traits.replaces_partitions):
        yield (
            "in its own table, setting an orphan aside could bring back the parent that it lacks. That is ruled out "
            f"only for a reference to merge_keys, without snapshot_col or incremental_replace. {way_out}."
        )
