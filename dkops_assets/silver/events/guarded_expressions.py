"""Makes a row invalid if a `select` expression fails to cast, parse or compute on it.

Spark first tries the user's own text on each row, and computes it only where that went well. So
the expression's value and type never change, and Spark alone decides which branches it reaches and
which casts it implies. A *fatal* failure, such as a call of `raise_error`, still stops the run.
"""

from collections.abc import Collection
from typing import NamedTuple

from sqlglot import exp

from dkops_assets.contracts.types.spark_types import quote_name
from dkops_assets.engine.sql import json_of, parenthesize, quote_literal
from dkops_assets.graph.sql.parser import find_columns, parse_expression
from dkops_assets.silver.events.fatal_expressions import find_fatal_parts


class GuardedExpression(NamedTuple):
    """The SQL that computes one `select` expression.

    Attributes:
        value: The expression's value, or null on an invalid row.
        failed: True on an invalid row. None if the expression has no guard.
        sample: The values that the expression reads, as text for a message. None if there are none.
    """

    value: str
    failed: str | None = None
    sample: str | None = None


class _Insertion(NamedTuple):
    """SQL to insert into an expression. Insertions sort in the order in which they must stand."""

    position: int
    is_opening: bool  # at one position, a part closes before another opens
    negated_end: int  # and the longest part opens first
    sql: str


def guard_expression(text: str, available: Collection[str] | None = None) -> GuardedExpression:
    """Wrap an expression so that it gives null where it would fail, unless the failure is fatal.

    Args:
        available: The source's column names, in lower case. None stands for any name.
    """
    tree = parse_expression(text)
    columns_read = sorted(name.lower() for name in find_columns(tree))
    if available is not None:
        columns_read = [name for name in columns_read if name in available]
    any_column = next(iter(columns_read or available or ()), None)
    cannot_fail = isinstance(tree, exp.Column | exp.Literal | exp.Null | exp.Boolean)
    if any_column is None or cannot_fail:
        return GuardedExpression(parenthesize(text))

    failed = raises_condition(text, any_column)
    tolerant_text = _suppress_fatal_failures(text, any_column)
    if tolerant_text != text:
        still_fails = raises_condition(tolerant_text, any_column)
        failed = f"CASE WHEN {failed} THEN {still_fails} ELSE false END"
    value = f"CASE WHEN NOT {failed} THEN {parenthesize(text)} END"
    return GuardedExpression(value, failed, _sample_sql(tree, columns_read))


def raises_condition(text: str, any_column: str) -> str:
    """Return SQL that is true on the rows where an expression raises an error.

    Spark has no TRY(), but `try_to_binary` also catches what its argument raises.

    Args:
        any_column: A column of the frame, for a condition that is always true. That keeps Spark
            from computing a repeated part of the expression beforehand, where nothing catches it.
    """
    always = f"{force_evaluation(quote_name(any_column))} = 1"
    attempt = f"CASE WHEN {always} THEN CAST({force_evaluation(parenthesize(text))} AS STRING) END"
    return f"(try_to_binary({attempt}, 'utf-8') IS NULL)"


def force_evaluation(sql: str) -> str:
    """Return SQL that gives 1, but only after Spark has computed a value of any type.

    The plainer `size(array(x))` would not do: Spark reduces it to 1 without computing x.
    """
    return f"size(array_repeat({sql}, 1))"


def find_only_value_read(text: str, available: Collection[str]) -> str | None:
    """Return SQL for the text of the one column or field that an expression reads.

    Args:
        available: The source's column names, in lower case.

    Returns:
        None if the expression reads several values, or none.
    """
    values = list(find_values_read(parse_expression(text), available).values())
    return values[0] if len(values) == 1 else None


def find_values_read(tree: exp.Expr, available: Collection[str]) -> dict[str, str]:
    """Return SQL for the text of each column or field that an expression reads.

    Args:
        available: The source's column names, in lower case. Other names are ignored.

    Returns:
        The SQL by path, as in {"after.id": "CAST(`after`.`id` AS STRING)"}.
    """
    values = {}
    for column in tree.find_all(exp.Column, bfs=False):
        path = [part.name for part in column.parts]
        if path[0].lower() in available:
            values[".".join(path)] = f"CAST({'.'.join(map(quote_name, path))} AS STRING)"
    return values


def _suppress_fatal_failures(text: str, any_column: str) -> str:
    """Rewrite an expression so that each part gives null where it would fail fatally.

    If the result still raises an error on a row, then that row is merely invalid.
    """
    insertions = []
    for part in find_fatal_parts(text):
        operands_fail = raises_condition(f"struct({part.operands})", any_column)
        part_fails = raises_condition(part.attempt, any_column)
        opening = f" CASE WHEN {operands_fail} OR NOT {part_fails} THEN "
        insertions.append(_Insertion(part.start, True, -part.end, opening))
        insertions.append(_Insertion(part.end, False, 0, " END "))
    for insertion in sorted(insertions, reverse=True):
        text = text[: insertion.position] + insertion.sql + text[insertion.position :]
    return text


def _sample_sql(tree: exp.Expr, columns_read: list[str]) -> str | None:
    """Return SQL that shows what an expression reads: one value as text, or several as JSON."""
    values = find_values_read(tree, columns_read)
    if len(values) < 2:
        return next(iter(values.values()), None)
    fields = ", ".join(f"{quote_literal(path)}, {sql}" for path, sql in values.items())
    return json_of(f"named_struct({fields})")
