"""Reports the mistakes in a flow with `mode: slices`, for `dkops check`.

A *slice* is the rows that share a value of the `slice_by` columns, such as one day. Such a flow
builds again only the slices whose input rows changed. That equals a full rebuild only if each
slice follows from its own rows alone, and from nothing that changes between runs.
"""

from collections.abc import Iterator, Mapping

from sqlglot import exp

from dkops_assets.contracts.loader import Loader
from dkops_assets.contracts.types.spark_types import INTEGER_BITS, TIME_KINDS
from dkops_assets.errors import did_you_mean
from dkops_assets.graph.model import Entity, Input, Key
from dkops_assets.graph.sql.certain_errors import find_row_mistake
from dkops_assets.graph.sql.parser import (
    DIALECT,
    BadSql,
    Query,
    find_columns,
    get_changing_function,
    has_window,
    parse_expression,
)
from dkops_assets.graph.technical_columns import column_names

# The types whose values compare exactly, and so can tell slices apart.
_SLICE_KINDS = {"STRING", "BOOLEAN", "DECIMAL", *INTEGER_BITS, *TIME_KINDS}


def check_slices(loader: Loader, entity: Entity, entities: Mapping[Key, Entity]) -> None:
    """Report the mistakes in a sliced flow's contract or, if that has none, in its query.

    Args:
        loader: Collects the mistakes.
        entity: The table of a flow with `mode: slices`.
        entities: The tables of the project, where the inputs' columns are looked up.
    """
    mistakes = list(_find_output_mistakes(entity))
    for source in entity.inputs:
        mistakes += _find_input_mistakes(entity, source, entities.get(source.key))
    loader.report_all(entity.file, mistakes, entity.name)

    query = entity.kind.parsed_query
    query_file = entity.kind.code_file
    if mistakes or not query or not query_file:
        return
    for message in _find_changing_calls(entity, query):
        loader.report(query_file, message, 1, entity.name)
    for message, line in _find_proof_failures(entity, query, entities):
        loader.report(query_file, message, line, entity.name)


def _find_changing_calls(entity: Entity, query: Query) -> Iterator[str]:
    """Yield a message for each call, such as `current_date()`, that would leave slices stale.

    Two uses are allowed: a result column that only stamps its rows, as `now() AS built_at` does,
    and any call in a flow that has a schedule.
    """
    for node in query.nodes:
        if not get_changing_function(node):
            continue
        is_stamp = isinstance(node.parent, exp.Alias) and node.parent.parent is query.tree
        # Row numbers start again in each run, so those of two slices would collide.
        numbers_rows = node.name.lower() == "monotonically_increasing_id"
        if numbers_rows or not (is_stamp or entity.schedule):
            yield (
                f"{node.sql(DIALECT)} gives each run another value, and a slice is built only "
                'when its rows change. Remove it, or use "mode: overwrite".'
            )


def _find_proof_failures(
    entity: Entity, query: Query, entities: Mapping[Key, Entity]
) -> Iterator[tuple[str, int]]:
    """Yield a message and a line if the query looks across slices, or misplaces rows in them.

    The proof is that of `graph/sql/slice_proof.py`. A row is misplaced if the query computes a
    `slice_by` column in another way than the inputs' `slice` does.
    """
    # Imported late, so that a project without slices does not load the proof.
    from dkops_assets.graph.sql.slice_proof import AcrossSlices, find_unproven_columns

    try:
        unproven = find_unproven_columns(entity, query, entities)
    except AcrossSlices as error:
        message = (
            f"{error.cause}, so it looks across slices. A slice of {', '.join(entity.slice_by)} "
            'must follow from its own rows. Else use "mode: overwrite".'
        )
        yield message, error.line
        return
    for name in unproven:
        message = (
            f'"{name}" is not computed as the inputs\' "slice" says. If the two ever differ, rows '
            'lie in the wrong slice. Write the same expression in both, or use "mode: overwrite".'
        )
        yield message, 1


def _find_output_mistakes(entity: Entity) -> Iterator[str]:
    """Yield a message for each unfit `slice_by` column, and each check that spans slices."""
    table = entity.table
    for name in entity.slice_by:
        column = table.column(name)
        if not column:
            yield f'slice_by: "{name}" is not a column.{did_you_mean(name, column_names(entity))}'
        elif column.data_type.kind not in _SLICE_KINDS:
            yield (
                f'slice_by: "{name}" is {column.data_type}. '
                "Slice by text, a time, or an exact number."
            )
    if not any(map(entity.find_slice_sql, entity.inputs)):
        names = " and ".join(entity.slice_by)
        yield f'slice_by: no input has a "slice" that gives {names}. Add one.'

    checks_across_rows = []
    for parent in entity.parents:
        refers_to_own_table = parent.key == entity.key
        if refers_to_own_table and parent.check and parent.check.on_failure == "quarantine":
            checks_across_rows.append(parent.check)
    checks_across_rows += [check for check in table.row_checks if has_window(check.condition)]
    for check in checks_across_rows:
        yield (
            f"checks.{check.name}: judges a row by others, which may lie in another slice. "
            'Use "mode: overwrite".'
        )


def _find_input_mistakes(
    entity: Entity, source: Input, source_entity: Entity | None
) -> Iterator[str]:
    """Yield a message for each mistake in the `slice` of one input.

    Args:
        entity: The table of the sliced flow.
        source: One of the flow's inputs.
        source_entity: The table that the input names, or None if the project has no such table.
    """
    field = f"data_contract.inputs.{source.key.entity}.slice"
    expressions = entity.find_slice_sql(source)
    if not expressions and source.declared:
        declared = {name.lower() for name in source.declared.slice}
        # The input gives some of the `slice_by` columns, but not all.
        if declared and declared < {name.lower() for name in entity.slice_by}:
            yield (
                f"{field}: must give all of {', '.join(entity.slice_by)}. "
                "Without a slice, the input is read whole."
            )
    for sql in expressions or ():
        for mistake in _find_expression_mistakes(sql, source_entity):
            yield f"{field}: {mistake}"


def _find_expression_mistakes(sql: str, source_entity: Entity | None) -> Iterator[str]:
    """Yield the reasons why an expression cannot give the slice of a row of an input."""
    try:
        expression = parse_expression(sql)
    except BadSql as error:
        yield str(error)
        return
    reads_other_rows = find_row_mistake(expression) or expression.find(exp.Window)
    if reads_other_rows or any(map(get_changing_function, expression.walk())):
        yield f"{sql} must follow from one row alone, and never change. Use the row's own columns."

    if not source_entity:
        return
    if not source_entity.table.columns or source_entity.table.is_flag_set("merge_schema"):
        return  # the table may have columns that its contract does not declare
    offered = column_names(source_entity)
    for name in sorted(find_columns(expression)):
        if name.lower() not in map(str.lower, offered):
            yield f'"{name}" is not a column of {source_entity.name}.{did_you_mean(name, offered)}'
