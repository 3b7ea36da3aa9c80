"""A function's expression, with the places where it names its parameters and lambda variables.

Filling in those places gives the SQL that stands for one call.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from sqlglot import exp
from sqlglot.dialects.dialect import Dialect
from sqlglot.tokens import TokenType

from dkops_assets.contracts.types.spark_types import quote_name
from dkops_assets.errors import did_you_mean
from dkops_assets.graph.functions.built_in import AGGREGATES, BARE_FUNCTIONS
from dkops_assets.graph.functions.sql_text import HIDDEN, Edit, SqlText, apply_edits
from dkops_assets.graph.sql.parser import DIALECT, BadSql, is_generator, parse_expression

# With three arguments, the first one of these is a unit such as DAY, and no name.
_TAKE_A_UNIT = re.compile(r"timestamp(add|diff)|date_?(add|diff)|timediff")
# Names to Spark, but in some places keywords to sqlglot, which reads `list[0]` as a list of one 0.
_MISREAD_NAMES = {
    *("array", "list", "values", "curdate", "connect_by_root"),
    *("analyze", "begin", "commit", "fetch", "pragma", "rollback", "set"),
}


@dataclass(frozen=True)
class Mention:
    """One place where a body names a parameter or a lambda variable.

    Attributes:
        start: The offset of the name's first character in the body's text.
        end: The offset after its last.
        name: The name in lower case.
        is_parameter: False for a lambda variable.
        is_in_lambda: The place is evaluated once for each element of an array or a map.
        form: The SQL for the place, with `{}` for the value. Where Spark calls a field after the
            name, as in `struct(price)`, the form keeps that name.
    """

    start: int
    end: int
    name: str
    is_parameter: bool
    is_in_lambda: bool
    form: str


@dataclass(frozen=True)
class Body:
    """An expression on one line, without comments, and the names in it."""

    text: str
    mentions: tuple[Mention, ...]

    def list_uses(self, parameter: str) -> list[Mention]:
        return [use for use in self.mentions if use.is_parameter and use.name == parameter]

    def fill(self, function_name: str, values: Mapping[str, str]) -> str:
        """Return the expression with SQL in the place of each parameter.

        Lambda variables get names that occur in none of the values, and that no column is likely to
        have. Otherwise `x -> x + rate` would take a caller's column `x` for its own variable.
        """
        prefix = f"_{function_name}_"
        while any(prefix in value.lower() for value in values.values()):
            prefix += "_"
        edits = []
        for mention in self.mentions:
            if mention.is_parameter:
                value = values[mention.name]
            else:
                value = quote_name(prefix + mention.name)
            edits.append(Edit(mention.start, mention.end, mention.form.replace("{}", value, 1)))
        return apply_edits(self.text, edits)


def parse_body(text: str, function_name: str, parameters: Collection[str]) -> Body:
    """Parse a function's expression, in which calls of other functions are already expanded.

    Raises:
        BadSql: The expression needs more than its parameters. The line counts from the text's top.
    """
    written = SqlText(text)
    _require_one_value(written)
    list(_find_mentions(written, function_name, parameters))  # for errors at their own lines
    sql = SqlText(_write_on_one_line(written))
    return Body(sql.text, tuple(_find_mentions(sql, function_name, parameters)))


def _require_one_value(sql: SqlText) -> None:
    """Raise BadSql unless the text is one expression that looks at no other rows."""
    for index, token in enumerate(sql.tokens):
        if token.token_type == TokenType.SELECT and sql.word(index - 1) != ".":
            raise BadSql(
                "must not hold a query or read a table. Pass the value as an argument, or write a "
                'flow with "mode: view".',
                sql.line(index),
            )
    expression = parse_expression(sql.text)
    has_aggregate = any(word in AGGREGATES for word in list_calls(sql))
    spans_rows = expression.find(exp.Window) or any(map(is_generator, expression.walk()))
    if has_aggregate or spans_rows:
        raise BadSql(
            "must give one value for one row, so it cannot hold an aggregate, a window or explode. "
            "Write that around the call, or in an argument."
        )
    if expression.find(exp.Star) or "identifier" in list_calls(sql):
        raise BadSql("must name each parameter or field that it reads, without * or IDENTIFIER.")


def list_calls(sql: SqlText) -> list[str]:
    """Return each word that stands before a `(`, except the ANY and SOME of `LIKE ANY (...)`."""
    return [
        word.strip("`")
        for index, word in enumerate(sql.words)
        if sql.word(index + 1) == "(" and sql.word(index - 1) not in ("like", "ilike")
    ]


def _write_on_one_line(sql: SqlText) -> str:
    """Return an expression on one line, and with brackets after each bare `current_date`."""
    edits = []
    for index, word in enumerate(sql.words):
        is_bare = sql.word(index + 1) != "(" and sql.word(index - 1) not in (".", ":", "as")
        if word in BARE_FUNCTIONS and is_bare and index not in sql.in_types:
            edits.append(sql.replace(range(index, index + 1), f"{word}()"))
    edited = SqlText(apply_edits(sql.text, edits))
    return edited.join(range(len(edited.tokens)))


def _find_mentions(
    sql: SqlText, function_name: str, parameters: Collection[str]
) -> Iterator[Mention]:
    """Yield each mention of a parameter or a lambda variable. Raise BadSql for any other name."""
    for name in _find_names(sql):
        lower_name = name.name.lower()
        lambdas = _list_lambdas_around(name)
        is_variable = any(
            lower_name == variable.name.lower()
            for outer in lambdas
            for variable in outer.expressions
        )
        column = name.find_ancestor(exp.Column)
        if not column and not is_variable:
            continue
        parts = column.parts if column else [name]
        if not is_variable and lower_name not in parameters:
            # Spark lets a body write `is_late.delay` for its parameter `delay`.
            if lower_name != function_name or len(parts) < 2:
                raise _unknown_name_error(name, parameters)
            parts = parts[1:]
            if parts[0].name.lower() not in parameters:
                raise _unknown_name_error(parts[0], parameters)
        form = "{}"
        if len(parts) == 1:
            form = _choose_form(column or name, parts[0].name)
        yield Mention(
            start=name.meta["start"],
            end=parts[0].meta["end"] + 1,
            name=parts[0].name.lower(),
            is_parameter=not is_variable,
            is_in_lambda=bool(lambdas),
            form=form,
        )


def _find_names(sql: SqlText) -> Iterator[exp.Identifier]:
    """Yield the names that may stand for a value: `order` in `order.id`, but not `id`.

    sqlglot rearranges the arguments of the functions that it knows, so their calls are hidden from
    it. Those with a syntax of their own, such as CAST, cannot be. The names that it misreads are
    hidden too, since one that is not found would be taken for a column of the caller.
    """
    own_syntax = Dialect.get_or_raise(DIALECT).parser_class.FUNCTION_PARSERS
    known = Dialect.get_or_raise(DIALECT).parser_class.FUNCTIONS.keys() - own_syntax.keys()
    hidden = [index for index in sql.list_called_names() if sql.name(index).upper() in known]
    for index, word in enumerate(sql.words):
        is_called = sql.word(index + 1) == "("
        is_name = not is_called and index + 2 not in sql.in_types  # and no type, as in ARRAY<INT>
        if (is_called and word == "struct") or (is_name and word.strip("`") in _MISREAD_NAMES):
            hidden.append(index)
    tree = sql.parse(hidden)
    if not tree:
        raise BadSql("cannot be parsed. Write one SQL expression after RETURN.")
    for name in tree.find_all(exp.Identifier):
        if name.name.removeprefix(HIDDEN) in _MISREAD_NAMES:
            name.set("this", name.name.removeprefix(HIDDEN))
    for name in tree.find_all(exp.Identifier):
        parent = name.parent
        if isinstance(parent, exp.Column):
            if name is parent.parts[0] and not _is_unit(parent):
                yield name
        elif not _is_label(name):  # sqlglot leaves a lambda variable as a bare identifier
            yield name


def _is_label(name: exp.Identifier) -> bool:
    """Tell whether an identifier names a field or a function, and so stands for no value."""
    if isinstance(name.parent, exp.Dot):
        return name.arg_key == "expression"
    if isinstance(name.parent, exp.ColumnDef | exp.Anonymous):
        return name.arg_key == "this"
    return name.arg_key == "alias" or _is_unit(name)


def _is_unit(node: exp.Expr) -> bool:
    """Tell whether a node is the DAY of `timestampadd(DAY, 1, at)`."""
    call = node.parent
    if not isinstance(call, exp.Anonymous) or len(call.expressions) != 3 or node.index != 0:
        return False
    return bool(_TAKE_A_UNIT.fullmatch(call.name.removeprefix(HIDDEN).lower()))


def _list_lambdas_around(node: exp.Expr) -> list[exp.Lambda]:
    lambdas = []
    outer = node.find_ancestor(exp.Lambda)
    while outer:
        lambdas.append(outer)
        outer = outer.find_ancestor(exp.Lambda)
    return lambdas


def _choose_form(node: exp.Expr, name: str) -> str:
    """Return the `Mention.form` for a node that is just a name."""
    parent = node.parent
    call = parent.name.removeprefix(HIDDEN).lower() if isinstance(parent, exp.Anonymous) else ""
    if call == "struct" or isinstance(parent, exp.Tuple):
        return f"{{}} AS {quote_name(name)}"
    if call == "arrays_zip":
        return f"struct({{}} AS {quote_name(name)}).{quote_name(name)}"
    return "{}"


def _unknown_name_error(name: exp.Expr, parameters: Collection[str]) -> BadSql:
    return BadSql(
        f'"{name.name}" is not a parameter.{did_you_mean(name.name, parameters)} A function sees '
        "no columns: pass the value as an argument.",
        name.meta.get("line", 1),
    )
