"""Finds the mistakes in one SQL expression of a contract: a check, a default or a filter."""

from collections.abc import Callable, Iterator

from sqlglot import exp

from dkops_assets.errors import did_you_mean
from dkops_assets.graph.model import Entity
from dkops_assets.graph.sql.parser import BadSql, find_columns, parse_expression
from dkops_assets.graph.technical_columns import column_names


def find_expression_mistakes(
    field: str,
    text: str,
    over: Entity | None,
    judge: Callable[[exp.Expr], str | None] | None = None,
) -> Iterator[str]:
    """Yield a mistake if an expression cannot be parsed or run, or reads an unknown column.

    Args:
        field: The contract's key that holds the expression. Each message starts with it.
        text: The expression's SQL.
        over: The entity whose columns the expression reads. None leaves the columns unchecked.
        judge: Returns why Spark is certain to refuse the parsed expression, or None.
    """
    try:
        expression = parse_expression(text)
        columns_read = find_columns(expression)
    except BadSql as error:
        yield f"{field}: {error}"
        return
    if judge:
        mistake = judge(expression)
        if mistake:
            yield f"{field}: {mistake}"
    if not over or not over.table.columns or over.table.is_flag_set("merge_schema"):
        return  # the table may have any column
    existing_names = column_names(over)
    for name in sorted(columns_read):
        if name.lower() in map(str.lower, existing_names):
            continue
        if field.endswith("default"):
            hint = f" Text needs quotes: \"'{name}'\"."
        else:
            hint = did_you_mean(name, existing_names)
        yield f'{field}: "{name}" is not a column.{hint}'
