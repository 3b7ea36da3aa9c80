"""Replaces the calls of users' functions in a piece of SQL by the functions' bodies.

`is_late(a + b)` becomes `CAST(CAST(a + b AS BIGINT) > 15 AS BOOLEAN)`. Spark makes the same casts
for a function that is registered with it, and their brackets keep each operator's precedence.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from sqlglot import exp

from dkops_assets.contracts.types.spark_types import quote_name
from dkops_assets.errors import did_you_mean
from dkops_assets.graph.functions.body import Body, list_calls
from dkops_assets.graph.functions.built_in import AGGREGATES, RANDOM, is_built_in
from dkops_assets.graph.functions.sql_text import Edit, SqlText, apply_edits
from dkops_assets.graph.functions.statement import Statement
from dkops_assets.graph.sql.parser import BadSql, is_generator

# A function that passes on a parameter twice doubles its length at each level of calls.
_MAX_CALL_LENGTH = 200_000
_AFTER_A_SELECT_LIST = {
    *("from", "where", "group", "having", "order", "limit", ";", "|>"),
    *("union", "except", "intersect", "minus"),
}
_NOT_ARGUMENTS = (exp.Distinct, exp.Lambda, exp.Alias, exp.Order, exp.IgnoreNulls, exp.Select)
_NOT_AROUND_A_CALL = (exp.Window, exp.Filter, exp.WithinGroup, exp.Table, exp.Lateral)


@dataclass(frozen=True)
class Function:
    """A user's function, ready to be called.

    Attributes:
        statement: The function as its file defines it.
        body: Its expression, in which variables and other functions are expanded.
        defaults: The SQL for each parameter that a call may leave out, expanded too.
    """

    statement: Statement
    body: Body
    defaults: Mapping[str, str]

    @property
    def signature(self) -> str:
        """The function as messages show it: `is_late(delay BIGINT)`."""
        parameters = [f"{entry.name} {entry.type}" for entry in self.statement.parameters]
        return f"{self.statement.name}({', '.join(parameters)})"


@dataclass(frozen=True)
class Call:
    """One call of a user's function.

    Attributes:
        function: The function.
        span: The call's tokens, up to its closing bracket.
        opening: The token of its opening bracket.
        node: The call in the text's tree.
    """

    function: Function
    span: range
    opening: int
    node: exp.Expr


def replace_calls(sql: SqlText, calls: list[Call]) -> str:
    """Return the text with these calls expanded, or raise BadSql for one that is wrong."""
    calls = sorted(calls, key=lambda call: call.span.start)
    edits = [
        sql.replace(call.span, _expand_call(sql, call, calls))
        for call in _list_outermost(calls, range(len(sql.tokens)))
    ]
    return apply_edits(sql.text, [*edits, *_name_result_columns(sql, calls)])


def _list_outermost(calls: list[Call], span: range) -> Iterator[Call]:
    """Yield the calls in a span that are not inside another one there."""
    position = span.start
    for call in calls:
        if position <= call.span.start < span.stop:
            position = call.span.stop
            yield call


def _expand_call(sql: SqlText, call: Call, calls: list[Call]) -> str:
    """Return the SQL, on one line, that stands for a call."""
    function = call.function
    line = sql.line(call.span.start)
    has_odd_argument = any(
        isinstance(argument, _NOT_ARGUMENTS) or argument.is_star
        for argument in call.node.expressions
    )
    is_misplaced = isinstance(call.node.parent, _NOT_AROUND_A_CALL) and call.node.arg_key == "this"
    if has_odd_argument or is_misplaced:
        raise BadSql(
            f"calls {function.signature}, which takes plain values and gives one. It cannot stand "
            "in FROM, or take *, DISTINCT, a lambda, FILTER or OVER.",
            line,
        )
    arguments = dict(function.defaults)
    for name, span in _match_arguments(sql, call).items():
        arguments[name] = _expand_span(sql, span, calls)
    values = {}
    for parameter in function.statement.parameters:
        if parameter.name not in arguments:
            raise BadSql(f'calls {function.signature} without "{parameter.name}". Add it.', line)
        _require_repeatable(function, parameter.name, arguments[parameter.name], line)
        values[parameter.name] = f"CAST({arguments[parameter.name]} AS {parameter.type})"
    body = function.body.fill(function.statement.name, values)
    if len(body) > _MAX_CALL_LENGTH:
        raise BadSql(
            f"calls {function.signature}, which expands to over {_MAX_CALL_LENGTH:,} characters. "
            "Compute its arguments in a subquery first.",
            line,
        )
    return f"CAST({body} AS {function.statement.result_type})"


def _expand_span(sql: SqlText, span: range, calls: list[Call]) -> str:
    """Return some tokens as SQL on one line, with the calls among them expanded."""
    pieces = []
    position = span.start
    for call in _list_outermost(calls, span):
        pieces += [sql.join(range(position, call.span.start)), _expand_call(sql, call, calls)]
        position = call.span.stop
    pieces.append(sql.join(range(position, span.stop)))
    return " ".join(filter(None, pieces))


def _match_arguments(sql: SqlText, call: Call) -> dict[str, range]:
    """Return the tokens of each argument of a call, by the name of its parameter."""
    names = [parameter.name for parameter in call.function.statement.parameters]
    spans = sql.split_at_commas(range(call.opening + 1, call.span[-1]))
    subject = f"calls {call.function.signature}"
    line = sql.line(call.span.start)
    if len(spans) > len(names):
        raise BadSql(f"{subject} with {len(spans)} argument(s). It takes {len(names)}.", line)
    arguments: dict[str, range] = {}
    has_named = False
    for name_at_position, span in zip(names, spans, strict=False):
        if not span:
            raise BadSql(f"{subject} with an empty argument. Remove the comma.", line)
        if sql.word(span.start + 1) != "=>":
            if has_named:
                raise BadSql(f"{subject} with a plain argument after a named one. Name it.", line)
            arguments[name_at_position] = span
            continue
        has_named = True
        name = sql.name(span.start)
        if name not in names:
            raise BadSql(f'{subject}, which has no "{name}".{did_you_mean(name, names)}', line)
        if name in arguments:
            raise BadSql(f'{subject} with "{name}" twice. Keep one.', line)
        arguments[name] = span[2:]
    return arguments


def _require_repeatable(function: Function, parameter: str, argument: str, line: int) -> None:
    """Raise BadSql if an argument must be evaluated exactly once, and the body would not."""
    uses = function.body.list_uses(parameter)
    if len(uses) == 1 and not uses[0].is_in_lambda:
        return
    sql = SqlText(argument)
    if not uses:
        # Without its aggregate, a query would give a row for each row, instead of one in all.
        for name in AGGREGATES.intersection(list_calls(sql)):
            raise BadSql(
                f'passes {name}() to {function.signature}, which never uses "{parameter}". '
                "Remove the parameter, or pass NULL.",
                line,
            )
        return
    tree = sql.parse()
    # Nothing is known of a function that is registered with Spark, so it may be random too.
    names = [call.name.lower() for call in tree.find_all(exp.Anonymous)] if tree else []
    changing = [name for name in names if not is_built_in(name)]
    changing += sorted(RANDOM.intersection(list_calls(sql)))
    if changing:
        raise BadSql(
            f'passes {changing[0]}() to {function.signature}, which uses "{parameter}" more than '
            "once, and each use could get another value. Compute it in a subquery or an earlier "
            "table, and pass the column.",
            line,
        )


def _name_result_columns(sql: SqlText, calls: list[Call]) -> set[Edit]:
    """Return the edits that give an alias to each item of a SELECT that has a call and no alias.

    Spark calls such a column after its SQL, which would now be the function's body.
    """
    edits = set()
    for call in _list_outermost(calls, range(len(sql.tokens))):
        item = call.node
        while item.parent and not isinstance(item.parent, exp.Select):
            item = item.parent
        is_unnamed = item.arg_key == "expressions" and not isinstance(item, exp.Alias | exp.Aliases)
        if not is_unnamed or item.is_star or any(map(is_generator, item.walk())):
            continue
        span = _find_select_item(sql, call.span.start)
        hidden = [other.opening - 1 - span.start for other in calls if other.span.start in span]
        # The alias is added only where the tokens are certain to be that item and no more.
        if span and SqlText(sql.cut(span)).parse(hidden) == item:
            end = sql.tokens[span[-1]].end + 1
            edits.add(Edit(end, end, f" AS {quote_name(sql.join(span))}"))
    return edits


def _find_select_item(sql: SqlText, inner: int) -> range:
    """Return the item of the nearest SELECT list around a token, or an empty span."""
    select = inner
    depth = sql.depths[inner]
    while select >= 0 and (sql.words[select] != "select" or sql.depths[select] > depth):
        depth = min(depth, sql.depths[select])
        select -= 1
    start = select + 1
    while sql.word(start) in ("distinct", "all") or sql.word(start).startswith("/*+"):
        start += 1
    end = inner
    while end < len(sql.words) and sql.depths[end] >= depth:
        is_keyword = sql.word(end - 1) not in (".", "distinct")  # as in IS DISTINCT FROM
        ends_list = is_keyword and sql.words[end].split()[0] in _AFTER_A_SELECT_LIST
        if ends_list and sql.depths[end] == depth:
            break
        end += 1
    items = sql.split_at_commas(range(start, end))
    return next((item for item in items if inner in item), range(0))
