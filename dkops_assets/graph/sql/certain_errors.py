"""Finds SQL that Spark is sure to refuse, so that `dkops check` can say so without starting it.

Where a refusal is not certain, nothing is reported: Spark still judges the query when it runs.
"""

import re
import shlex
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from sqlglot import exp

from dkops_assets.errors import did_you_mean
from dkops_assets.graph.model import Entity, Key, find_named_input
from dkops_assets.graph.sql.parser import DIALECT, Query, is_generator
from dkops_assets.graph.technical_columns import column_names

if TYPE_CHECKING:
    from dkops_assets.graph.sql.resolver import ResolvedQuery

# Functions that are aggregates beyond doubt. sqlglot's `AggFunc` also covers some that are not.
_AGGREGATES = (
    *(exp.Count, exp.CountIf, exp.ApproxDistinct, exp.Sum, exp.Avg, exp.Median, exp.Corr),
    *(exp.Min, exp.Max, exp.ArgMin, exp.ArgMax, exp.AnyValue, exp.First, exp.Last),
    *(exp.ArrayAgg, exp.ArrayUniqueAgg, exp.LogicalAnd, exp.LogicalOr),
    *(exp.Stddev, exp.StddevPop, exp.StddevSamp, exp.Variance, exp.VariancePop),
)
# Names that Spark knows though no table has them: functions without brackets, units of time,
# the columns that generators give, and keywords that sqlglot takes for columns.
_BUILT_IN_NAME = re.compile(
    r"current_\w+|(session_)?(user|window)|_metadata|grouping__id"
    r"|(nano|micro|milli)?seconds?|minutes?|hours?|days?|dayofyear|weeks?|months?|quarter|years?"
    r"|col\d*|c\d+|pos|key|value"
    r"|default|all|both|leading|trailing|x|table"
)
# A name that needs no quotes. Any other may be one that Spark makes of a text, such as `sum(n)`.
_PLAIN_NAME = re.compile(r"[^\W\d]\w*")


def find_row_mistake(expression: exp.Expr) -> str | None:
    """Return a message if an expression cannot give one value for one row, or else None.

    That is so if it calls an aggregate such as `sum`, or a generator such as `explode`, outside any
    window or subquery.
    """
    for node in expression.walk(prune=lambda node: isinstance(node, exp.Query | exp.Window)):
        if is_generator(node):
            return (
                f"{node.sql(DIALECT)} gives several rows or columns. "
                'For a row an element, use the key "explode".'
            )
        if isinstance(node, _AGGREGATES):
            return (
                f"{node.sql(DIALECT)} is an aggregate, and this sees one row. "
                'A check on the whole table takes "aggregate" instead of "expr".'
            )
    return None


def find_aggregate_mistake(expression: exp.Expr) -> str | None:
    """Return a message if a check on a whole table reads a column outside any aggregate."""
    # A function that sqlglot does not know (`Anonymous`) may be an aggregate.
    may_aggregate = (exp.AggFunc, exp.Anonymous, exp.Filter, exp.Lambda, exp.WithinGroup)
    for column in expression.find_all(exp.Column):
        if not column.find_ancestor(*may_aggregate):
            return (
                f'"{column.name}" is outside any aggregate. '
                'A check on each row takes "expr" instead of "aggregate".'
            )
    return None


def find_query_mistakes(
    entity: Entity, query: Query, entities: Mapping[Key, Entity]
) -> Iterator[tuple[str, int]]:
    """Yield a message and a line for each column that a SQL flow reads or must give, but cannot.

    Args:
        entity: The table that the flow fills.
        query: The flow's query.
        entities: The tables of the project, where the inputs' columns are looked up.
    """
    if _makes_unforeseeable_names(query):
        return
    input_columns = _list_input_columns(entity, query, entities)
    if input_columns is not None:
        for name in _find_unknown_columns(entity, query, entities, input_columns):
            hint = did_you_mean(name.name, input_columns)
            message = f'no input of {entity.name} has a column "{name.name}".{hint}'
            yield message, name.meta.get("line", 1)

    select = _get_first_select(query)
    if not select or (select.is_star and input_columns is None):
        return
    result_names = _list_result_names(select, entity, query, entities)
    if result_names is None:
        return
    is_name_shared = sum(key.entity == entity.name for key in entities) > 1
    unique_name = str(entity.key) if is_name_shared else entity.name
    for column in entity.table.columns:
        names = {name.lower() for name in (column.name, column.renamed_from) if name}
        is_required = column.default is None and all(map(_PLAIN_NAME.fullmatch, names))
        if is_required and not names & result_names:
            message = (
                f'the query does not give "{column.name}", which {entity.name} declares. '
                "Name a result column so with AS, "
                f'give it a "default" in {entity.table_file.name}, '
                f"or remove it with `dkops sync {shlex.quote(unique_name)}`."
            )
            yield message, 1


def list_certain_result_names(
    entity: Entity, query: Query, entities: Mapping[Key, Entity]
) -> list[str]:
    """Return the names of the columns that a SQL flow's result is sure to have. It may have more.

    Args:
        entity: The table that the flow fills.
        query: The flow's query.
        entities: The tables of the project, where a `*` finds its columns.
    """
    select = _get_first_select(query)
    if not select:
        return []
    names = {}
    for projection in select.expressions:
        if isinstance(projection, exp.Alias | exp.Column) and not projection.is_star:
            names[projection.output_name.lower()] = projection.output_name
    if select.is_star and not _makes_unforeseeable_names(query):
        resolved = _resolve(entity, query, entities)
        for name in resolved.result.columns if resolved else ():
            # The resolver makes up names for wildcards, and `_col_1` for an unnamed expression.
            if _PLAIN_NAME.fullmatch(name) and not name.startswith("_col_"):
                names.setdefault(name, name)
    return list(names.values())


def _makes_unforeseeable_names(query: Query) -> bool:
    """Tell whether a query has a part whose column names only Spark knows for sure.

    Such parts are PIVOT, IDENTIFIER(), a function in FROM, and generators other than `explode`.
    """
    if query.find_nodes(exp.Pivot, exp.Inline, exp.Stack):
        return True
    if any(isinstance(table.this, exp.Func) for table in query.find_nodes(exp.Table)):
        return True
    calls = query.find_nodes(exp.Anonymous)
    return any(is_generator(call) or call.name.lower() == "identifier" for call in calls)


def _list_input_columns(
    entity: Entity, query: Query, entities: Mapping[Key, Entity]
) -> list[str] | None:
    """Return the columns of all tables that a query reads, or None if one may have others.

    A table that is produced elsewhere may hold more than its contract declares.
    """
    names = []
    for read in query.reads:
        flow_input = find_named_input(entity.inputs, entity.key.domain, read.parts)
        source = entities.get(flow_input.key) if flow_input else None
        if not source or not source.producer:
            return None
        if not source.table.columns or source.table.is_flag_set("merge_schema"):
            return None
        names += column_names(source)
    return names


def _resolve(
    entity: Entity, query: Query, entities: Mapping[Key, Entity]
) -> "ResolvedQuery | None":
    """Return the query with its names resolved, or None if they cannot be followed."""
    # Imported late, since every command checks the project and most queries need no resolving.
    from dkops_assets.graph.sql.names.sources import UnresolvableQuery
    from dkops_assets.graph.sql.resolver import resolve_flow_query

    try:
        return resolve_flow_query(entity, query, entities)
    except UnresolvableQuery:
        return None


def _find_unknown_columns(
    entity: Entity, query: Query, entities: Mapping[Key, Entity], input_columns: list[str]
) -> list[exp.Expr]:
    """Return the first mention of each column that neither an input nor the query defines."""
    suspects = _list_suspect_names(query, {name.lower() for name in input_columns})
    if not suspects:
        return []
    # Only the resolver can tell a misspelt column from, say, the field of a STRUCT.
    resolved = _resolve(entity, query, entities)
    if not resolved:
        return []
    # The resolver works on a copy of the tree, so nodes are matched by their offset in the text.
    unknown_offsets = {name.meta.get("start") for name in resolved.unknown_names}
    first_mentions: dict[str, exp.Expr] = {}
    for name in suspects:
        if name.meta.get("start", -1) in unknown_offsets:
            first_mentions.setdefault(name.name.lower(), name)
    return list(first_mentions.values())


def _list_suspect_names(query: Query, input_columns: set[str]) -> list[exp.Expr]:
    """Return the identifiers in a query that may be misspelt columns.

    An identifier is suspect if it is used as a column, is not among `input_columns` (which are in
    lower case), and is no name that Spark knows by itself. Spark also takes names from more places
    than we could list, such as the path in `doc:total`. So a name that stands anywhere in the query
    other than as a column is not suspect.
    """
    definitions = _group_definitions(query)
    suspects = []
    for column in query.find_nodes(exp.Column):
        if isinstance(column.parent, exp.Kwarg | exp.PropertyEQ):  # may name an argument or a field
            continue
        # The alias in `sum(total) AS total` does not define the column inside it.
        projection = column.find_ancestor(exp.Alias, exp.Query)
        own_alias = projection.args.get("alias") if projection else None
        for part in column.parts:
            name = part.name.lower()
            if name in input_columns or _BUILT_IN_NAME.fullmatch(name):
                continue
            is_defined = any(node is not own_alias for node in definitions.get(name, ()))
            if _PLAIN_NAME.fullmatch(name) and not is_defined:
                suspects.append(part)
    return suspects


def _group_definitions(query: Query) -> dict[str, list[exp.Expr]]:
    """Return the nodes that may give something a name, by that name in lower case."""
    definitions: dict[str, list[exp.Expr]] = {}
    for node in query.find_nodes(exp.Identifier, exp.Var, exp.Literal, exp.JSONPathKey):
        # A literal names a column only if it is a whole projection.
        is_plain_value = isinstance(node, exp.Literal) and not isinstance(node.parent, exp.Select)
        if not is_plain_value and not isinstance(node.parent, exp.Column):
            definitions.setdefault(node.name.lower(), []).append(node)
    return definitions


def _get_first_select(query: Query) -> exp.Select | None:
    """Return the SELECT that names the columns of a query's result, or None if none does."""
    if "|>" in query.text:  # sqlglot's translation of the pipe syntax does not keep every name
        return None
    select = query.tree
    while isinstance(select, exp.SetOperation | exp.Subquery):
        select = select.this
    return select if isinstance(select, exp.Select) else None


def _list_result_names(
    select: exp.Select, entity: Entity, query: Query, entities: Mapping[Key, Entity]
) -> set[str] | None:
    """Return every name, in lower case, that a column of a query's result may have.

    Args:
        select: The SELECT that names the result's columns.
        entity: The table that the flow fills.
        query: The whole query.
        entities: The tables of the project.

    Returns:
        None if a column may have any name.
    """
    names: set[str] = set()
    for projection in select.expressions:
        if projection.is_star:
            resolved = _resolve(entity, query, entities)
            if not resolved or resolved.result.has_wildcard or query.find_nodes(exp.Explode):
                return None
            # Every word of the query is added, since a name too many only loses a finding.
            names |= {*resolved.result.columns, *re.findall(r"\w+", query.text)}
        elif isinstance(projection, exp.Alias | exp.Column):
            names.add(projection.output_name)
        elif any(map(is_generator, projection.walk())):
            return None
        else:  # Spark names the column after the expression's text, or after a part of that
            names |= set(re.findall(r"\w+", projection.sql(DIALECT)))
    return {name.lower() for name in names}
