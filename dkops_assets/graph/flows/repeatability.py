"""Tells whether a flow gives the same keys each time that it runs on the same inputs.

An erasure runs flows again, and takes a key that has gone from the result for the erased
person's. That holds only if nothing else can change the keys, as the clock and chance do.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from sqlglot import exp

from dkops_assets.graph.model import Entity
from dkops_assets.graph.project import Project
from dkops_assets.graph.sql.parser import BadSql, get_changing_function, parse_expression

# For how long a flow gives the same keys: for ever, until the date changes, or not even twice.
Repeatability = Literal["always", "day", "never"]
# The functions and texts whose value changes only with the date.
_DATES = {"current_date", "curdate", "today", "yesterday", "tomorrow"}
# The texts that Spark casts to a date or a timestamp by reading the clock.
_CLOCK_TEXTS = {"now", "today", "yesterday", "tomorrow"}


@dataclass(frozen=True)
class _SqlNode:
    """One node of a flow's SQL, with the whole statement that it is in and the flow's entity."""

    entity: Entity
    tree: exp.Expr
    node: exp.Expr


def list_flows_rerun_by_erasure(project: Project, entity: Entity) -> list[Entity]:
    """Return the entity, followed by the upstream entities whose flows an erasure may run again.

    Those are this project's flows that read, at any distance, a table with a subject's data.
    Every view counts too, since it is evaluated whenever its reader runs.
    """
    graph = project.graph
    entities = [entity]
    for key in sorted(graph.ancestry([entity.key]) - {entity.key}):
        ancestor = graph.entities[key]
        holds_subjects = not graph.ancestry([key]).isdisjoint(project.subjects)
        if ancestor.is_view or (holds_subjects and ancestor.inputs and not ancestor.external):
            entities.append(ancestor)
    return entities


def judge_repeatability(project: Project, entity: Entity) -> Repeatability:
    """Return for how long running an entity's flow again would give the same keys.

    The upstream flows that an erasure also runs again are judged with it. The answer is "day" if
    only the entity's own flow reads the date, or is Python and so may. It is "never" if an upstream
    flow does either, since that table may hold an earlier day's rows, or if anything else can
    change the result, as `rand()` or LIMIT can. Otherwise it is "always".
    """
    entities = list_flows_rerun_by_erasure(project, entity)
    if any(ancestor.kind.python_flow for ancestor in entities[1:]):
        return "never"
    is_python = bool(entity.kind.python_flow)
    sql_nodes = list(_walk_sql(entities))
    used_columns = _find_used_columns(entities, sql_nodes)
    may_use_any_column = is_python or any(_reads_unnamed_columns(sql.node) for sql in sql_nodes)
    # Python may read the clock unseen, and mostly does so for the date.
    reads_date = is_python
    for sql in sql_nodes:
        cause = _name_cause_of_change(sql.node)
        if not cause:
            continue
        is_own_sql = sql.entity is entity
        may_be_read_unnamed = may_use_any_column and not is_own_sql
        if not may_be_read_unnamed and _only_stamps_rows(sql, used_columns):
            continue
        if not is_own_sql or cause not in _DATES:
            return "never"
        reads_date = True
    return "day" if reads_date else "always"


def is_repeatable_expression(sql: str) -> bool:
    """Tell whether a SQL expression gives a row the same value each time, as `now()` does not."""
    return not any(_name_cause_of_change(node) for node in parse_expression(sql).walk())


def _walk_sql(entities: list[Entity]) -> Iterator[_SqlNode]:
    """Yield every node of all the SQL that can decide these entities' rows."""
    for entity in entities:
        for tree in _parse_deciding_sql(entity):
            for node in tree.walk():
                yield _SqlNode(entity, tree, node)


def _parse_deciding_sql(entity: Entity) -> Iterator[exp.Expr]:
    """Yield an entity's query, and each expression in its contracts that can decide its rows.

    An expression that fills a column is given as `SELECT expression AS column`.
    """
    if entity.kind.parsed_query:
        yield entity.kind.parsed_query.tree
    # Each expression's SQL, after the name of the column that it fills, if it fills one.
    expressions: list[tuple[str | None, str | None]] = []
    for column in entity.table.columns:
        expressions.append((column.name, column.default))
    for check in entity.table.row_checks:
        if check.on_failure == "quarantine":
            expressions.append((None, check.expr))
    if entity.ingestion:
        for contract in entity.ingestion.by_source:
            expressions += contract.select.items()
            expressions.append((None, contract.filter))
            expressions += [(None, name) for name in contract.watermark_col or ()]
    for column_name, sql in expressions:
        if not sql:
            continue
        try:
            expression = parse_expression(sql)
        except BadSql:
            continue  # `dkops check` reports it, and the flow does not run
        if column_name:
            expression = exp.select(expression.as_(column_name))
        yield expression


def _find_used_columns(entities: list[Entity], sql_nodes: list[_SqlNode]) -> set[str]:
    """Return the lower-case names of the columns that the SQL reads, or that are merge keys."""
    names = {sql.node.name.lower() for sql in sql_nodes if isinstance(sql.node, exp.Column)}
    for entity in entities:
        for contract in (entity.output, entity.ingestion):
            if contract:
                names.update(map(str.lower, contract.merge_keys))
    return names


def _name_cause_of_change(node: exp.Expr) -> str | None:
    """Return a node's name if it may give the next run another result, such as `rand` or `now`."""
    if isinstance(node, exp.TableSample | exp.Limit):
        return node.key
    if node.is_string:
        text = node.name.strip().lower()
        if text in _CLOCK_TEXTS:
            return text
    return get_changing_function(node)


def _only_stamps_rows(sql: _SqlNode, used_columns: set[str]) -> bool:
    """Tell whether a node only fills a column that decides nothing, as in `now() AS built_at`."""
    alias = sql.node.find_ancestor(exp.Alias)
    if not alias or alias.parent is not sql.tree:
        return False
    return not alias.find(exp.Column) and alias.alias.lower() not in used_columns


def _reads_unnamed_columns(node: exp.Expr) -> bool:
    """Tell whether a node reads columns without naming them.

    `hash(*)`, a table alias such as `t(a, b)`, and `IDENTIFIER('a')` do.

    With such a node in the SQL, a column that is never named may still decide rows.
    """
    if isinstance(node, exp.Star):
        enclosing = node.find_ancestor(exp.Func, exp.Select)
        return not isinstance(enclosing, exp.Count | exp.Select | None)
    if isinstance(node, exp.TableAlias):
        return bool(node.columns) and isinstance(node.parent, exp.Table | exp.Subquery | exp.CTE)
    return isinstance(node, exp.Anonymous) and node.name.lower() == "identifier"
