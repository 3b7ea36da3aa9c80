"""Runs a query part by part: its CTEs, its set operations, and each SELECT in them."""

from __future__ import annotations

from dataclasses import replace
from functools import cache, partial

from sqlglot import exp

from dkops_assets.operations.trace.sql.clauses import FINAL_CLAUSES, cut_clauses, find_clause_starts
from dkops_assets.operations.trace.sql.from_clause import Scope
from dkops_assets.operations.trace.sql.query_text import Span
from dkops_assets.operations.trace.sql.refusals import UntraceableError
from dkops_assets.operations.trace.sql.relations import ROW_ID, Relation, Workspace, list_origins
from dkops_assets.operations.trace.sql.selects import run_select
from dkops_assets.operations.trace.sql.ties import watch_for_ties


def run_query(span: Span, scope: Scope) -> Relation:
    """Run a query, and return a result that can be followed back.

    Raises:
        UntraceableError: A part of the query cannot be followed exactly.
    """
    span = span.unwrap()
    if span.find("|>"):
        raise UntraceableError("uses the pipe syntax")
    if span.first_word == "WITH":
        return _run_with_ctes(span, scope)
    if span.first_word == "VALUES" and not span.parse().find(exp.Table):
        return scope.workspace.add_result(scope.workspace.spark.sql(str(span)), [], lambda _: [])
    operator = _find_last_operator(span)
    if operator is None and span.first_word != "(":
        return run_select(span, scope)

    starts = find_clause_starts(span, span.parse())
    final_starts = [starts[keyword] for keyword in FINAL_CLAUSES if keyword in starts]
    if final_starts:
        end = min(final_starts)
        result = run_query(span.before(end), scope)
        if "LIMIT" in starts or "OFFSET" in starts:
            return _run_final_clauses(result, span.after(end), starts, scope.workspace)
        return result
    if operator is None:
        raise UntraceableError("has a query in brackets that cannot be taken apart")
    return _run_set_operation(span, operator, scope)


def _run_with_ctes(span: Span, scope: Scope) -> Relation:
    """Run a query that starts with WITH. A CTE is run once, when it is first read."""
    position = span.start + 1
    if span.word(position) == "RECURSIVE":
        position += 1
    for cte in span.parse().args["with_"].expressions:
        brackets = span.after(position).find("(")
        body = span.inside(brackets[1] if cte.alias_column_names else brackets[0])
        read_cte = cache(partial(_run_cte, body, tuple(cte.alias_column_names), scope))
        scope = replace(scope, tables={**scope.tables, cte.alias.lower(): read_cte})
        position = body.end + 1
    return run_query(span.after(position), scope)


def _run_cte(body: Span, column_names: tuple[str, ...], scope: Scope) -> Relation:
    result = run_query(body, scope)
    result.names = column_names or result.names
    return result


def _find_last_operator(span: Span) -> int | None:
    """Return the position of the set operator that is applied last. INTERSECT binds tightest."""
    for words in (("UNION", "EXCEPT", "MINUS"), ("INTERSECT",)):
        operators = [at for at in span.find(*words) if span.word(at - 1) != "*"]  # `* EXCEPT (a)`
        if operators:
            return operators[-1]
    return None


def _run_set_operation(span: Span, operator: int, scope: Scope) -> Relation:
    """Run a UNION, INTERSECT or EXCEPT.

    A row of UNION ALL is made from one row. Any other is made from the equal rows of both sides.
    """
    workspace = scope.workspace
    right_start = operator + 1
    if span.word(right_start) in ("ALL", "DISTINCT"):
        right_start += 1
    left = run_query(span.before(operator), scope)
    right = run_query(span.after(right_start), scope)
    sources = {workspace.make_name(): left, workspace.make_name(): right}
    left_rows = left.frame.selectExpr(*left.columns, ROW_ID, "CAST(NULL AS LONG)")
    right_rows = right.frame.selectExpr(*right.columns, "CAST(NULL AS LONG)", ROW_ID)
    all_rows = left_rows.union(right_rows).toDF(*left.names, *sources)
    both = workspace.add_result(all_rows, list(sources), partial(list_origins, sources=sources))
    if (span.word(operator), span.word(operator + 1)) == ("UNION", "ALL"):
        return both
    left_view = workspace.create_view(left.frame.select(*left.columns))
    right_view = workspace.create_view(right.frame.select(*right.columns))
    words = span.between(operator, right_start)
    frame = workspace.spark.sql(f"SELECT * FROM {left_view} {words} SELECT * FROM {right_view}")
    return workspace.add_distinct_result(frame.toDF(*left.names), both)


def _run_final_clauses(
    result: Relation, clauses: Span, starts: dict[str, int], workspace: Workspace
) -> Relation:
    """Apply the ORDER BY and LIMIT that follow a set operation or a query in brackets.

    Args:
        starts: The position of each clause's keyword.
    """
    if any(map(clauses.opens_query, clauses.walk())) or clauses.find("OVER"):
        raise UntraceableError("sorts a set operation by a subquery or a window")
    id_column = workspace.make_name()
    view = workspace.create_view(result.select_named(id_column))
    frame = workspace.spark.sql(f"SELECT * FROM {view} {clauses}")
    follow = partial(list_origins, sources={id_column: result})
    limited = workspace.add_result(frame, [id_column], follow)
    identity = {id_column: id_column}
    watch_for_ties(
        workspace, limited, f"SELECT * FROM {view}", cut_clauses(clauses, starts), identity
    )
    return limited
