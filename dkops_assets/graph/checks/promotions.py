"""Checks that a Silver promotion's source can supply what the promotion asks of it."""

import re
from collections.abc import Iterator, Sequence

from dkops_assets.contracts.models.feeds import Cdc
from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.errors import did_you_mean
from dkops_assets.graph.feed_columns import (
    checks_after_filling,
    filled_by_strategy,
    kept_columns,
    line_columns,
    required_after_filling,
)
from dkops_assets.graph.model import Entity
from dkops_assets.graph.sql.certain_errors import row_mistake
from dkops_assets.graph.sql.null_inputs import gives_value_for_nulls
from dkops_assets.graph.sql.parser import BadSql, columns_in, names_read, parse_expression
from dkops_assets.graph.technical_columns import (
    INGESTED_DATE,
    KAFKA_ORDER,
    TOMBSTONE,
    column_names,
)

_HANDLES_NULL = re.compile(r"\bnull\b|coalesce|nvl|<=>", re.IGNORECASE)


def replaced_column(entity: Entity, contract: IngestionContract) -> str:
    """The column whose values `incremental_replace` replaces."""
    return next(iter((*contract.watermarks, *entity.table.partitions)), INGESTED_DATE)


def promotion_mistakes(
    entity: Entity, contract: IngestionContract, sources: Sequence[Entity]
) -> Iterator[str]:
    table = entity.table
    declared = [column.name for column in table.columns]
    keep, track = contract.keep_previous, contract.track_history
    listed = {
        "merge_keys": contract.merge_keys,
        "keep_previous.columns": [
            name for name in keep.columns if name.lower() != contract.line_name
        ]
        if keep
        else (),
        "track_history": (*track.columns, *track.untracked) if track else (),
    }
    for field, names in listed.items():
        for name in names:
            if not table.column(name):
                yield f'{field}: "{name}" is not a column of {entity.name}.{did_you_mean(name, declared)}'
    found: list[str] = []
    for index, (own, source) in enumerate(zip(contract.by_source, sources, strict=True)):
        overridden = (
            tuple(f"select.{name}:" for name in contract.sources[index].select)
            if contract.sources
            else ()
        )
        for mistake in _source_mistakes(entity, own, source):
            found.append(
                f"sources.{index}.{mistake}" if mistake.startswith(overridden) else mistake
            )
    yield from dict.fromkeys(found)
    yield from _line_mistakes(entity, contract)
    yield from _filling_mistakes(entity, contract)
    yield from _gap_filling_selects(entity, contract)


def promotion_warnings(entity: Entity, contract: IngestionContract) -> Iterator[str]:
    """`filter` sees an event as it came, before its gaps are filled."""
    kept = set(map(str.lower, kept_columns(entity.table, contract)))
    for own in contract.by_source if kept else ():
        if (
            own.filter
            and (read := sorted(names_read(own.filter) & kept))
            and not _HANDLES_NULL.search(own.filter)
        ):
            yield (
                f'filter: reads "{read[0]}", which an event may leave out, and such an event is then invalid. Let it '
                f'pass with "OR {read[0]} IS NULL", or filter in Gold.'
            )


def _gap_filling_selects(entity: Entity, contract: IngestionContract) -> Iterator[str]:
    """Name each `select` that turns a value which an event left out into one that would replace the kept value."""
    if not contract.keep_previous or None not in contract.keep_previous.when:
        return
    kept = set(map(str.lower, kept_columns(entity.table, contract)))
    selects = {(name, sql) for source in contract.by_source for name, sql in source.select.items()}
    op_col = (contract.cdc or Cdc()).op_col
    always_sent = {name.lower() for name in (*contract.merge_keys, *contract.watermarks, op_col)}

    def fills_a_gap(sql: str) -> bool:
        may_be_left_out = any(name[0] != "_" for name in names_read(sql) - always_sent)
        return may_be_left_out and gives_value_for_nulls(parse_expression(sql))

    for name in sorted(
        {name for name, sql in selects if name.lower() in kept and fills_a_gap(sql)}
    ):
        yield (
            f"select.{name}: may give a value where the event left its input out, which would replace the kept one. "
            'Let it give null there, list "keep_previous.columns" without it, or compute it in Gold.'
        )


def _line_mistakes(entity: Entity, contract: IngestionContract) -> Iterator[str]:
    if not (lines := line_columns(entity.table, contract)):
        return
    steering = {"merge_keys": contract.merge_keys, "watermark_col": contract.watermarks}
    steering["cdc.op_col"] = (
        ((contract.cdc or Cdc()).op_col,) if contract.traits.takes_operations else ()
    )
    if contract.traits.replaces_partitions:
        steering["watermark_col"] = (replaced_column(entity, contract),)
    for field, names in steering.items():
        for name in (name for name in names if name.lower() in lines):
            yield (
                f'{field}: "{name}" comes from a line, but this key describes the whole document. '
                'What identifies a line belongs in the table\'s "primary_key".'
            )
    for name in contract.keep_previous.columns if contract.keep_previous else ():
        if name.lower() in lines - {contract.line_name}:
            yield (
                f'keep_previous.columns: "{name}" comes from a line, and a new version replaces all lines. '
                f'To keep them when the array is null, list "{contract.line_name}".'
            )
    track = contract.track_history
    if track and len({track.tracks(name) for name in lines if entity.table.column(name)}) > 1:
        yield "track_history: a version holds all the lines of a document, so track all of their columns, or none."


def _filling_mistakes(entity: Entity, contract: IngestionContract) -> Iterator[str]:
    table, steering = (
        entity.table,
        {name.lower() for name in (*contract.merge_keys, *contract.watermarks)},
    )
    for name in contract.keep_previous.columns if contract.keep_previous else ():
        if name.lower() in steering:
            yield f'keep_previous.columns: "{name}" places an event, so each event needs its own. Remove it.'
    if not (contract.keep_previous and contract.snapshot_col):
        return
    by_check = any(
        check.on_failure == "quarantine" for check in checks_after_filling(table, contract)
    )
    if by_check or (contract.invalid_action != "fail" and required_after_filling(table, contract)):
        yield (
            'keep_previous: with "snapshot_col", a kept column cannot send a row to quarantine: that row would stop '
            "its snapshot's deletes, which decide what is kept. Let such a row fail, or do not keep that column."
        )


def _source_mistakes(entity: Entity, contract: IngestionContract, source: Entity) -> Iterator[str]:
    table, line = entity.table, contract.line_name
    declared = [column.name for column in table.columns]
    offered = column_names(source)
    selected = {name.lower() for name in contract.select}
    is_open = (
        source.table.flag("merge_schema") or not source.table.columns
    )  # it may hold more than it declares
    in_source = {name.lower() for name in offered}

    def lacks(name: str, or_selected: bool = True) -> bool:
        return not (
            is_open or name.lower() in in_source or (or_selected and name.lower() in selected)
        )

    def absent(name: str) -> str:
        return f'{source.name} has no column "{name}".{did_you_mean(name, offered)}'

    if line in in_source:
        yield f'explode: {source.name} already has a column "{line}". Give the element another name.'
    selected |= {line} if line else set()
    field = "snapshot_col" if contract.snapshot_col else "watermark_col"
    yield from (f"{field}: {absent(name)}" for name in contract.watermarks if lacks(name))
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
    expressions = {"filter": contract.filter} | {
        f"explode.{name}": sql for name, sql in contract.explode.items()
    }
    for field, text in (
        expressions | {f"select.{name}": sql for name, sql in contract.select.items()}
    ).items():
        try:
            expression = parse_expression(text) if text else None
        except BadSql as error:
            yield f"{field}: {error}"
            continue
        if expression and not entity.external and (mistake := row_mistake(expression)):
            yield f"{field}: {mistake}"
        for name in sorted(columns_in(expression)) if expression else ():
            if name.lower() != line:
                yield from [f"{field}: {absent(name)}"] * lacks(name, or_selected=False)
            elif field in expressions:
                yield f'{field}: only "select" sees "{name}". To drop lines, explode filter(array, x -> ...).'
    for name, text in contract.explode.items():
        if (array := source.table.column(text)) and array.data_type.kind != "ARRAY":
            yield f"explode.{name}: {text} is {array.data_type}, not an ARRAY. Write SQL that gives one."
    filled = filled_by_strategy(table, contract)
    for column in table.columns:
        is_unsupplied = lacks(column.name) and lacks(column.renamed_from or column.name)
        if is_unsupplied and column.name.lower() not in filled and column.default is None:
            yield f'destination_contract: {absent(column.name)} Compute it in "select", or give it a "default".'

    ingest = source.kind.ingest
    if contract.delete_missing and ingest and not ingest.contract.is_snapshot:
        yield f'delete_missing: needs snapshots, but {source.name} does not have "load_type": "full".'
    if contract.traits.replaces_partitions and lacks(name := replaced_column(entity, contract)):
        yield f"watermark_col: incremental_replace needs the column to replace by, and {absent(name)}"


def _tombstone_mistakes(
    entity: Entity, contract: IngestionContract, source: Entity
) -> Iterator[str]:
    if not contract.traits.takes_operations:
        if (
            not entity.table.column(TOMBSTONE)
            and TOMBSTONE not in f"{contract.filter} {contract.select}".lower()
        ):
            yield (
                f"strategy: {contract.strategy} would take the tombstones of {source.name} for rows of nulls. "
                f'Use cdc_merge or scd2, or leave them out with "filter": "NOT {TOMBSTONE}".'
            )
        return
    selected = {name.lower(): text for name, text in contract.select.items()}
    first = next((selected.get(name.lower(), name).lower() for name in contract.watermarks), "")
    if not any(name in first for name in KAFKA_ORDER):
        yield f"watermark_col: a tombstone has only its key, so the watermark must be {' or '.join(KAFKA_ORDER)}."
