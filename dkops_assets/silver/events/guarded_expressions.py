"""Makes the rows on which a `select` expression fails to cast, parse or compute into invalid rows.

Spark tries the user's own text on each row, and computes it only where that went well. So its value and type never
change, and Spark alone decides which branches it reaches and which casts it implies.
"""

from collections.abc import Collection

from sqlglot import exp

from dkops_assets.contracts.types.spark_types import quote_name
from dkops_assets.engine.sql import enclosed, json_of, literal
from dkops_assets.graph.sql.parser import columns_in, parse_expression
from dkops_assets.silver.events.fatal_expressions import stopping_parts


def guarded(
    text: str, available: Collection[str] | None = None
) -> tuple[str, str | None, str | None]:
    """The expression, null on an invalid row; the condition for such a row; and the values that it reads there.

    `available` are the source's lower-case column names. The last two results are None if there is nothing to say.
    """
    tree = parse_expression(text)
    read = sorted(
        name for name in map(str.lower, columns_in(tree)) if available is None or name in available
    )
    anchor = next(iter(read or available or ()), None)
    if anchor is None or isinstance(tree, exp.Column | exp.Literal | exp.Null | exp.Boolean):
        return enclosed(text), None, None
    failed = raises(text, anchor)
    if (tolerant := _without_stopping(text, anchor)) != text:
        failed = f"CASE WHEN {failed} THEN {raises(tolerant, anchor)} ELSE false END"
    return f"CASE WHEN NOT {failed} THEN {enclosed(text)} END", failed, _sample(tree, read)


def raises(text: str, anchor: str) -> str:
    """True on the rows where the expression raises. `anchor` is any column.

    Spark has no TRY(), but `try_to_binary` also catches what its argument raises. The condition on `anchor` is always
    true: it keeps Spark from computing a repeated part of the expression beforehand, where nothing would catch it.
    """
    attempt = f"CASE WHEN {computed(quote_name(anchor))} = 1 THEN CAST({computed(enclosed(text))} AS STRING) END"
    return f"(try_to_binary({attempt}, 'utf-8') IS NULL)"


def computed(sql: str) -> str:
    """1, once Spark has computed a value of any type. It would reduce `size(array(x))` to 1 without computing x."""
    return f"size(array_repeat({sql}, 1))"


def _without_stopping(text: str, anchor: str) -> str:
    """The expression with null for each failure that stops the run, so that it raises only on an invalid row."""
    insertions = []  # at one position, a part closes before another opens, and the longest opens first
    for part in stopping_parts(text):
        operands_fail = raises(f"struct({part.operands})", anchor)
        opening = f" CASE WHEN {operands_fail} OR NOT {raises(part.attempt, anchor)} THEN "
        insertions += [(part.start, 1, -part.end, opening), (part.end, 0, 0, " END ")]
    for position, _, _, sql in sorted(insertions, reverse=True):
        text = f"{text[:position]}{sql}{text[position:]}"
    return text


def only_value_read(text: str, available: Collection[str]) -> str | None:
    """As text, the one column or field that the expression reads, if there is just one."""
    values = values_read(parse_expression(text), available)
    return next(iter(values.values())) if len(values) == 1 else None


def _sample(tree: exp.Expr, read: list[str]) -> str | None:
    if len(values := values_read(tree, read)) < 2:
        return next(iter(values.values()), None)
    return json_of(
        f"named_struct({', '.join(f'{literal(name)}, {sql}' for name, sql in values.items())})"
    )


def values_read(tree: exp.Expr, available: Collection[str]) -> dict[str, str]:
    """Return, by its path, SQL for the text of each column or field that the expression reads."""
    paths = (
        [part.name for part in column.parts] for column in tree.find_all(exp.Column, bfs=False)
    )
    return {
        ".".join(p): f"CAST({'.'.join(map(quote_name, p))} AS STRING)"
        for p in paths
        if p[0].lower() in available
    }
