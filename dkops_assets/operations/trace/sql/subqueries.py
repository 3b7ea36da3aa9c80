"""Finds the rows that the subqueries in a SELECT's expressions add to each of its rows.

A scalar subquery adds the rows that its value was made from, EXISTS the rows that it finds, and IN
the rows with an equal value. A condition `NOT EXISTS` or `NOT IN` has found no row, and adds none.
A *correlated* subquery is one that reads columns of the SELECT around it.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from sqlglot import exp

from dkops_assets.operations.trace.sql.clauses import SelectText, list_window_keys, split_select
from dkops_assets.operations.trace.sql.from_clause import (
    BoundFrom,
    Matches,
    Scope,
    bind_from_clause,
)
from dkops_assets.operations.trace.sql.query_text import Span
from dkops_assets.operations.trace.sql.refusals import UntraceableError
from dkops_assets.operations.trace.sql.relations import Relation

_MATCH = "__dkops_match"


@dataclass
class Subqueries:
    """What the subqueries of one SELECT add to its rows.

    Attributes:
        constants: The results that are the same for every row, and so go into each.
        matches: The rows that the other subqueries find for each row of the FROM clause.
    """

    constants: list[Relation] = field(default_factory=list)
    matches: list[Matches] = field(default_factory=list)


@dataclass(frozen=True)
class _BoundSubquery:
    """A subquery that reads views with ids.

    Attributes:
        values: The SQL of each column that it selects.
        clauses: Its FROM and WHERE.
        sources: The id columns that those clauses give, each with its relation.
        result: Its staged result, unless it is correlated.
        is_grouped: Whether `values` aggregate the rows of `clauses`.
    """

    values: list[str]
    clauses: str
    sources: dict[str, Relation]
    result: Relation | None = None
    is_grouped: bool = False


def bind_subqueries(select: SelectText, bound: BoundFrom, scope: Scope) -> Subqueries:
    """Make the subqueries in a SELECT's text read views with ids, and return what they add."""
    span = select.span
    # All are bound first, since the SQL that finds the matches of one holds the whole WHERE.
    subqueries = {at: _bind_subquery(span.inside(at), scope) for at in _find_subqueries(select)}
    conditions = _split_conjunction(select.clauses["WHERE"]) if select.has("WHERE") else []
    found = Subqueries()
    for bracket, subquery in subqueries.items():
        end = span.query.closing[bracket] + 1
        condition = next((c for c in conditions if c.start < bracket and c.end == end), None)
        tested = None
        if span.word(bracket - 1) == "IN":
            tested = _find_tested_values(condition, subquery)
            if tested is None:
                continue
        elif condition and condition.before(bracket).list_words() == ["NOT", "EXISTS"]:
            continue
        if subquery.result and not tested:
            found.constants.append(subquery.result)
        else:
            found.matches.append(_find_matches(select, bound, subquery, tested or [], scope))
    return found


def _find_subqueries(select: SelectText) -> list[int]:
    """Return the position of the opening bracket of each subquery in a SELECT's expressions."""
    span = select.span
    brackets = []
    for position in span.walk():
        if not span.opens_query(position):
            continue
        tables = select.clauses.get("FROM")
        if not tables or not tables.start <= position < tables.end:
            brackets.append(position)
        elif position not in span.query.replacements and span.word(position - 1) != "LATERAL":
            raise UntraceableError("has a subquery in the condition of a join")
    return brackets


def _bind_subquery(query: Span, scope: Scope) -> _BoundSubquery:
    """Run a subquery by itself if Spark finds all its columns, or else bind it as correlated."""
    from pyspark.errors import AnalysisException

    try:
        result = scope.run(query, scope)
    except AnalysisException as error:
        if not (error.getCondition() or "").startswith("UNRESOLVED_COLUMN"):
            raise
        return _bind_correlated_subquery(query.unwrap(), scope)
    id_column = scope.workspace.make_name()
    view = scope.workspace.create_view(result.select_named(id_column, result.columns))
    query.replace(f"SELECT {', '.join(result.columns)} FROM {view}")
    values = [f"{view}.{column}" for column in result.columns]
    return _BoundSubquery(values, f"FROM {view}", {id_column: result}, result)


def _bind_correlated_subquery(query: Span, scope: Scope) -> _BoundSubquery:
    too_complex = UntraceableError("has a correlated subquery that does more than join and filter")
    if query.first_word != "SELECT" or not isinstance(query.parse(), exp.Select):
        raise too_complex
    select = split_select(query)
    bound = bind_from_clause(select, scope)
    has_other_clauses = set(select.clauses) - {"FROM", "WHERE"}
    reads_more = bound.semi_joins or _find_subqueries(select) or list_window_keys(select)
    if has_other_clauses or reads_more:
        raise too_complex
    values = [str(projection) for projection in select.projections.split()]
    clauses = select.format_clauses("FROM", "WHERE")
    return _BoundSubquery(values, clauses, bound.sources, is_grouped=select.is_grouped)


def _split_conjunction(condition: Span) -> list[Span]:
    """Return the conditions that AND joins, which each row that is kept has met."""
    condition = condition.unwrap()
    ends = []
    open_cases = open_betweens = 0
    for position in condition.find("AND", "OR", "BETWEEN", "CASE", "END"):
        word = condition.word(position)
        if word == "CASE":
            open_cases += 1
        elif open_cases:
            open_cases -= word == "END"
        elif word == "OR":
            return []
        elif word == "BETWEEN":
            open_betweens += 1
        elif word == "AND" and open_betweens:
            open_betweens -= 1
        elif word == "AND":
            ends.append(position)
    if not ends:
        return [condition]
    starts = [condition.start, *(end + 1 for end in ends)]
    parts = map(condition.between, starts, [*ends, condition.end])
    return [member for part in parts for member in _split_conjunction(part)]


def _find_tested_values(condition: Span | None, subquery: _BoundSubquery) -> list[Span] | None:
    """Return `a` and `b` for the condition `(a, b) IN (subquery)`, or None for NOT IN."""
    tree = condition.parse() if condition else None
    if isinstance(tree, exp.Not) and isinstance(tree.this, exp.In):
        return None
    if not condition or not isinstance(tree, exp.In) or subquery.is_grouped:
        raise UntraceableError("uses IN with a subquery other than as a plain condition of WHERE")
    operand = condition.before(condition.find("IN")[-1])
    if isinstance(tree.this, exp.Tuple):
        return operand.unwrap().split()
    return [operand]


def _find_matches(
    select: SelectText, bound: BoundFrom, subquery: _BoundSubquery, tested: list[Span], scope: Scope
) -> Matches:
    """Pair each row of a SELECT with the rows that a subquery reads for it, by a lateral join.

    Args:
        tested: For IN, the values that the subquery's columns must equal.
    """
    outer_ids = bound.list_identifying_ids()
    inner_columns = list(subquery.sources)
    conditions = [f"({select.clauses.get('WHERE') or 'true'})"]
    if tested:
        if len(tested) != len(subquery.values):
            raise UntraceableError("uses IN with a subquery whose columns cannot be told apart")
        inner_columns += subquery.values
    value_names = [scope.workspace.make_name() for _ in tested]
    conditions += [f"({value}) = {name}" for value, name in zip(tested, value_names, strict=True)]
    inner = f"SELECT {', '.join(inner_columns)} {subquery.clauses}"
    sql = (
        f"SELECT {', '.join([*outer_ids, *subquery.sources])} {select.format_clauses('FROM')}, "
        f"LATERAL ({inner}) AS {_MATCH}({', '.join([*subquery.sources, *value_names])}) "
        f"WHERE {' AND '.join(conditions)}"
    )
    return Matches(scope.workspace.spark.sql(sql), outer_ids, subquery.sources)
