"""Mistakes in the contract of a flow with `mode: slices`."""

from collections.abc import Iterator, Mapping

from sqlglot import exp

from dkops_assets.contracts.loader import Loader
from dkops_assets.contracts.types.spark_types import INTEGER_BITS, TIMES
from dkops_assets.errors import did_you_mean
from dkops_assets.graph.model import Entity, Input, Key, SqlFlow
from dkops_assets.graph.sql.certain_errors import row_mistake
from dkops_assets.graph.sql.parser import (
    DIALECT,
    BadSql,
    changing_function,
    columns_in,
    has_window,
    parse_expression,
)
from dkops_assets.graph.technical_columns import column_names

_SLICE_KINDS = {"STRING", "BOOLEAN", "DECIMAL", *INTEGER_BITS, *TIMES}


def check_slices(loader: Loader, entity: Entity, entities: Mapping[Key, Entity]) -> None:
    from dkops_assets.graph.sql.slice_proof import AcrossSlices, unproven_columns

    mistakes = [*_output_mistakes(entity)]
    for source in entity.inputs:
        mistakes += _input_mistakes(entity, source, entities.get(source.key))
    loader.report_all(entity.file, mistakes, entity.name)
    if mistakes or not (isinstance(flow := entity.producer, SqlFlow) and flow.query):
        return
    for node in filter(changing_function, flow.query.nodes):
        is_stamp = isinstance(node.parent, exp.Alias) and node.parent.parent is flow.query.tree
        if not (is_stamp or entity.schedule) or node.name.lower() == "monotonically_increasing_id":
            message = f"{node.sql(DIALECT)} gives each run another value, and a slice is built only when its rows change."
            loader.report(
                flow.file, f'{message} Remove it, or use "mode: overwrite".', 1, entity.name
            )
    try:
        unproven = unproven_columns(entity, flow.query, entities)
    except AcrossSlices as error:
        advice = f'A slice of {", ".join(entity.slice_by)} must follow from its own rows. Else use "mode: overwrite".'
        loader.report(
            flow.file,
            f"{error.cause}, so it looks across slices. {advice}",
            error.line,
            entity.name,
        )
        return
    for name in unproven:
        message = (
            f'"{name}" is not computed as the inputs\' "slice" says. If the two ever differ, rows lie in the wrong '
            'slice. Write the same expression in both, or use "mode: overwrite".'
        )
        loader.report(flow.file, message, 1, entity.name)


def _output_mistakes(entity: Entity) -> Iterator[str]:
    table = entity.table
    for name in entity.slice_by:
        if not (column := table.column(name)):
            yield f'slice_by: "{name}" is not a column.{did_you_mean(name, column_names(entity))}'
        elif column.data_type.kind not in _SLICE_KINDS:
            yield f'slice_by: "{name}" is {column.data_type}. Slice by text, a time, or an exact number.'
    if not any(map(entity.slice_of, entity.inputs)):
        yield f'slice_by: no input has a "slice" that gives {" and ".join(entity.slice_by)}. Add one.'
    own = [parent.check for parent in entity.parents if parent.check and parent.key == entity.key]
    across = [check for check in own if check.on_failure == "quarantine"]
    for check in across + [check for check in table.row_checks if has_window(check.condition)]:
        yield f'checks.{check.name}: judges a row by others, which may lie in another slice. Use "mode: overwrite".'


def _input_mistakes(entity: Entity, source: Input, table: Entity | None) -> Iterator[str]:
    field, expressions = f"data_contract.inputs.{source.key.entity}.slice", entity.slice_of(source)
    given = set(map(str.lower, source.declared.slice)) if source.declared else set()
    if not expressions and given and given < set(map(str.lower, entity.slice_by)):
        yield f"{field}: must give all of {', '.join(entity.slice_by)}. Without a slice, the input is read whole."
    for sql in expressions or ():
        try:
            expression = parse_expression(sql)
        except BadSql as error:
            yield f"{field}: {error}"
            continue
        if (
            row_mistake(expression)
            or expression.find(exp.Window)
            or any(map(changing_function, expression.walk()))
        ):
            yield f"{field}: {sql} must follow from one row alone, and never change. Use the row's own columns."
        if table and table.table.columns and not table.table.flag("merge_schema"):
            offered = column_names(table)
            for name in sorted(columns_in(expression)):
                if name.lower() not in map(str.lower, offered):
                    yield f'{field}: "{name}" is not a column of {table.name}.{did_you_mean(name, offered)}'
