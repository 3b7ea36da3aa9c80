"""Finds the mistakes in one SQL expression of a contract, such as a check, a default or a filter."""

from collections.abc import Callable, Iterator

from sqlglot import exp

from dkops_assets.errors import did_you_mean
from dkops_assets.graph.model import Entity
from dkops_assets.graph.sql.parser import BadSql, columns_in, parse_expression
from dkops_assets.graph.technical_columns import column_names


def find_expression_mistakes(
    field: str,
    text: str,
    over: Entity | None,
    judge: Callable[[exp.Expr], str | None] | None = None,
) -> Iterator[str]:
    try:
        read = columns_in(expression := parse_expression(text))
    except BadSql as error:
        yield f"{field}: {error}"
        return
    if judge and (mistake := judge(expression)):
        yield f"{field}: {mistake}"
    if over and over.table.columns and not over.table.flag("merge_schema"):
        names = column_names(over)
        for name in sorted(read):
            if name.lower() not in map(str.lower, names):
                hint = (
                    f" Text needs quotes: \"'{name}'\"."
                    if field.endswith("default")
                    else did_you_mean(name, names)
                )
                yield f'{field}: "{name}" is not a column.{hint}'
