"""Finds SQL that Spark is sure to refuse, without starting it. Where that is not sure, nothing is said."""

import re
from collections.abc import Iterator, Mapping

from sqlglot import exp

from dkops_assets.errors import did_you_mean
from dkops_assets.graph.model import Entity, Key, input_named
from dkops_assets.graph.sql.parser import DIALECT, Query, is_generator
from dkops_assets.graph.technical_columns import column_names

_AGGREGATES = (
    *(
        exp.Count,
        exp.CountIf,
        exp.Sum,
        exp.Avg,
        exp.Min,
        exp.Max,
        exp.Median,
        exp.ApproxDistinct,
        exp.ArrayAgg,
    ),
    *(
        exp.ArrayUniqueAgg,
        exp.LogicalAnd,
        exp.LogicalOr,
        exp.Stddev,
        exp.StddevPop,
        exp.StddevSamp,
        exp.Variance,
    ),
    *(exp.VariancePop, exp.ArgMax, exp.ArgMin, exp.AnyValue, exp.First, exp.Last, exp.Corr),
)
# Spark knows these names, though no table has them: functions without brackets, units, and what generators give.
_BUILT_IN = re.compile(
    r"current_\w+|(session_)?(user|window)|_metadata|grouping__id|(nano|micro|milli)?seconds?|minutes?|hours?|days?|dayofyear"
    r"|weeks?|months?|quarter|years?|col\d*|c\d+|pos|key|value|default|all|both|leading|trailing|x|table"
)
_PLAIN_NAME = re.compile(r"[^\W\d]\w*")


def row_mistake(expression: exp.Expr) -> str | None:
    """Why an expression cannot give one value for one row."""
    for node in expression.walk(prune=lambda node: isinstance(node, exp.Query | exp.Window)):
        if is_generator(node):
            return f'{node.sql(DIALECT)} gives several rows or columns. For a row an element, use the key "explode".'
        if isinstance(node, _AGGREGATES):
            return (
                f"{node.sql(DIALECT)} is an aggregate, and this sees one row. "
                'A check on the whole table takes "aggregate" instead of "expr".'
            )
    return None


def aggregate_mistake(expression: exp.Expr) -> str | None:
    """A function that is not known here may be an aggregate."""
    for column in expression.find_all(exp.Column):
        if not column.find_ancestor(
            exp.AggFunc, exp.Anonymous, exp.Filter, exp.Lambda, exp.WithinGroup
        ):
            return f'"{column.name}" is outside any aggregate. A check on each row takes "expr" instead of "aggregate".'
    return None


def query_mistakes(
    entity: Entity, query: Query, entities: Mapping[Key, Entity]
) -> Iterator[tuple[str, int]]:
    """Each with its line."""
    offered = _input_columns(entity, query, entities)
    if _invents_names(query):
        return
    if offered is not None:
        for name in _unknown_columns(query, set(map(str.lower, offered))):
            message = f'no input of {entity.name} has a column "{name.name}".{did_you_mean(name.name, offered)}'
            yield message, name.meta.get("line", 1)
    if (given := _result_names(query, offered)) is None:
        return
    for column in entity.table.columns:
        names = {name.lower() for name in (column.name, column.renamed_from) if name}
        if column.default is None and all(map(_PLAIN_NAME.fullmatch, names)) and not names & given:
            advice = f'Name a result column so with AS, or give it a "default" in {entity.table_file.name}.'
            yield (
                f'the query does not give "{column.name}", which {entity.name} declares. {advice}',
                1,
            )


def _input_columns(
    entity: Entity, query: Query, entities: Mapping[Key, Entity]
) -> list[str] | None:
    """None if an input may hold more than it declares, as one that is produced elsewhere may."""
    names = []
    for read in query.reads:
        named = input_named(entity.inputs, entity.key.domain, read.parts)
        source = entities.get(named.key) if named else None
        if not (source and source.producer and source.table.columns) or source.table.flag(
            "merge_schema"
        ):
            return None
        names += column_names(source)
    return names


def _invents_names(query: Query) -> bool:
    """Whether the query may have columns whose names stand nowhere in it."""
    tables = {
        source.alias_or_name.lower() for source in query.all_of(exp.Table, exp.Subquery, exp.Values)
    }
    stars = (node for node in query.all_of(exp.Column, exp.Dot) if node.is_star)
    return (
        bool(query.all_of(exp.Pivot, exp.Inline, exp.Stack))
        or any(isinstance(table.this, exp.Func) for table in query.all_of(exp.Table))
        or any(
            is_generator(call) or call.name.lower() == "identifier"
            for call in query.all_of(exp.Anonymous)
        )
        or any(
            not (isinstance(star, exp.Column) and star.table.lower() in tables) for star in stars
        )  # of a STRUCT
    )


def _unknown_columns(query: Query, offered: set[str]) -> Iterator[exp.Expr]:
    """Names that neither an input nor any part of the query defines. Scopes are not told apart."""
    tables = {node.name.lower() for node in query.all_of(exp.TableAlias)}
    tables |= {part.name.lower() for table in query.all_of(exp.Table) for part in table.parts}
    used = []
    for node in query.all_of(exp.Column):
        parts = node.parts
        at = next(
            (index for index, part in enumerate(parts) if part.name.lower() not in tables), None
        )
        is_field = at and any(part.name.lower() in offered for part in parts[:at])
        if at is not None and not is_field and isinstance(parts[at], exp.Identifier):
            used.append(parts[at])
    if all(name.name.lower() in offered for name in used):
        return
    in_use = set(map(id, used))
    defined = [
        node
        for node in query.all_of(exp.Identifier, exp.Var, exp.Literal, exp.JSONPathKey)
        if id(node) not in in_use
    ]
    # In `t.field`, the qualifier may be a STRUCT that the query made, and that shares a table's name.
    aliases = {node.alias.lower() for node in query.all_of(exp.Alias)}
    aliases |= {
        name.lower()
        for alias in query.all_of(exp.TableAlias)
        for name in (c.name for c in alias.columns)
    }
    aliases |= {
        name.name.lower() for function in query.all_of(exp.Lambda) for name in function.expressions
    }
    reported: set[str] = set()
    for name in used:
        lower, column = name.name.lower(), name.parent
        assert isinstance(column, exp.Column)
        if (
            lower in offered | reported
            or _BUILT_IN.fullmatch(lower)
            or not _PLAIN_NAME.fullmatch(lower)
        ):
            continue
        if isinstance(column.parent, exp.Kwarg | exp.PropertyEQ) or column.find_ancestor(exp.Hint):
            continue
        own_alias = (alias := column.find_ancestor(exp.Alias, exp.Query)) and alias.args.get(
            "alias"
        )
        is_defined = any(node is not own_alias and _defines(node, lower) for node in defined)
        if not is_defined and not any(
            part.name.lower() in aliases for part in column.parts if part is not name
        ):
            reported.add(lower)
            yield name


def _defines(node: exp.Expr, name: str) -> bool:
    """A literal names a column only as a projection."""
    return node.name.lower() == name and (
        not isinstance(node, exp.Literal) or isinstance(node.parent, exp.Select)
    )


def _result_names(query: Query, offered: list[str] | None) -> set[str] | None:
    """In lower case, every name that a column of the result may have. None if it may have any."""
    select = query.tree
    while isinstance(select, exp.SetOperation | exp.Subquery):
        select = select.this
    if not isinstance(select, exp.Select) or "|>" in query.text:
        return None
    names: set[str] = set()
    for projection in select.expressions:
        if projection.is_star:
            if offered is None or query.tree.find(exp.Explode, exp.Values):
                return None
            names |= {*offered, *re.findall(r"\w+", query.text)}
        elif isinstance(projection, exp.Alias | exp.Column):
            names.add(projection.output_name)
        elif projection.find(exp.Explode):
            return None
        else:  # Spark names it after its text, or after a part of it
            names |= set(re.findall(r"\w+", projection.sql(DIALECT)))
    return set(map(str.lower, names))
