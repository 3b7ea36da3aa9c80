"""Checks that a Silver promotion's source can supply what the promotion asks of it."""

from collections.abc import Iterator

from dkops_assets.contracts.ingestion import Cdc, IngestionContract
from dkops_assets.errors import did_you_mean
from dkops_assets.graph.model import Entity, Ingest
from dkops_assets.graph.sql import BadSql, columns_in, parse_expression
from dkops_assets.graph.technical import (
    INGESTED_DATE,
    IS_DELETED,
    KAFKA_ORDER,
    TOMBSTONE,
    column_names,
    technical_columns,
)


def replaced_column(entity: Entity, contract: IngestionContract) -> str:
    """The column whose values `incremental_replace` replaces."""
    return next(iter((*contract.watermarks, *entity.table.partitions)), INGESTED_DATE)


def promotion_mistakes(entity: Entity, contract: IngestionContract, source: Entity) -> Iterator[str]:
    table = entity.table
    declared = [column.name for column in table.columns]
    offered = column_names(source)
    selected = {name.lower() for name in contract.select}
    is_open = source.table.flag("merge_schema") or not source.table.columns  # it may hold more than it declares
    in_source = {name.lower() for name in offered}

    def lacks(name: str, or_selected: bool = True) -> bool:
        return not (is_open or name.lower() in in_source or (or_selected and name.lower() in selected))

    def absent(name: str) -> str:
        return f'{source.name} has no column "{name}".{did_you_mean(name, offered)}'

    for key in contract.merge_keys:
        if not table.column(key):
            yield f'merge_keys: "{key}" is not a column of {entity.name}.{did_you_mean(key, declared)}'
    yield from (f"watermark_col: {absent(name)}" for name in contract.watermarks if lacks(name))
    if has_tombstones := bool(source.ingestion and source.ingestion.source.tombstones == "delete"):
        yield from _tombstone_mistakes(entity, contract, source)
    op_col = (contract.cdc or Cdc()).op_col
    needs_operations = contract.cdc or (
        contract.traits.expects_operations and source.tier == "bronze" and not has_tombstones
    )
    if needs_operations and lacks(op_col):
        yield f"cdc.op_col: {absent(op_col)}"

    used = {name.lower() for name in (*declared, *contract.watermarks, op_col)}
    for name in contract.select:
        if name.lower() not in used:
            yield f"select.{name}: is not a column of {entity.name}.{did_you_mean(name, declared)}"
    for field, text in {
        "filter": contract.filter,
        **{f"select.{n}": sql for n, sql in contract.select.items()},
    }.items():
        try:
            names = sorted(columns_in(parse_expression(text))) if text else []
        except BadSql as error:
            yield f"{field}: {error}"
        else:
            yield from (f"{field}: {absent(name)}" for name in names if lacks(name, or_selected=False))

    filled = {*technical_columns(table, contract), *([IS_DELETED] if contract.traits.marks_deletes else [])}
    for column in table.columns:
        is_unsupplied = lacks(column.name) and lacks(column.renamed_from or column.name)
        if is_unsupplied and column.name.lower() not in filled and column.default is None:
            yield f'destination_contract: {absent(column.name)} Compute it in "select", or give it a "default".'

    if contract.delete_missing and isinstance(source.producer, Ingest) and not source.producer.contract.is_snapshot:
        yield f'delete_missing: needs snapshots, but {source.name} does not have "load_type": "full".'
    if contract.traits.replaces_partitions and lacks(name := replaced_column(entity, contract)):
        yield f"watermark_col: incremental_replace needs the column to replace by, and {absent(name)}"


def _tombstone_mistakes(entity: Entity, contract: IngestionContract, source: Entity) -> Iterator[str]:
    if not contract.traits.takes_operations:
        if not entity.table.column(TOMBSTONE) and TOMBSTONE not in f"{contract.filter} {contract.select}".lower():
            yield (
                f"strategy: {contract.strategy} would take the tombstones of {source.name} for rows of nulls. "
                f'Use cdc_merge or scd2, or leave them out with "filter": "NOT {TOMBSTONE}".'
            )
        return
    selected = {name.lower(): text for name, text in contract.select.items()}
    first = next((selected.get(name.lower(), name).lower() for name in contract.watermarks), "")
    if not any(name in first for name in KAFKA_ORDER):
        yield f"watermark_col: a tombstone has only its key, so the watermark must be {' or '.join(KAFKA_ORDER)}."
