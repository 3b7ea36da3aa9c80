"""For how long only an erasure can change the keys that a flow gives. The clock and chance change them too."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Literal

from sqlglot import exp

from dkops_assets.graph.model import Entity
from dkops_assets.graph.project import Project
from dkops_assets.graph.sql.parser import BadSql, changing_function, parse_expression

Repeatability = Literal["always", "day", "never"]
_DATES = {"current_date", "curdate", "today", "yesterday", "tomorrow"}
_CLOCK_TEXTS = {
    "now",
    "today",
    "yesterday",
    "tomorrow",
}  # Spark casts these to a date or a timestamp


def derived_again(project: Project, entity: Entity) -> list[Entity]:
    """The entity, and the flows above it that an erasure may run. The other tables above it stay as they are."""
    graph = project.graph
    flows = (graph.entities[key] for key in sorted(graph.ancestry([entity.key]) - {entity.key}))
    reached = (
        above for above in flows if not graph.ancestry([above.key]).isdisjoint(project.subjects)
    )
    return [entity, *(above for above in reached if above.inputs and not above.external)]


def repeatability_of(project: Project, entity: Entity) -> Repeatability:
    """Only the entity itself may read the date: a table above it may hold what an earlier day gave."""
    flows = derived_again(project, entity)
    if any(above.kind.python_flow for above in flows[1:]):
        return "never"
    is_python = bool(
        entity.kind.python_flow
    )  # it may read the clock unseen, and mostly does for the date
    trees = [(above, tree) for above in flows for tree in _sql_of(above)]
    nodes = [(above, tree, node) for above, tree in trees for node in tree.walk()]
    used = {node.name.lower() for _, _, node in nodes if isinstance(node, exp.Column)}
    for above in flows:
        used.update(
            key.lower()
            for part in (above.output, above.ingestion)
            if part
            for key in part.merge_keys
        )
    uses_all = is_python or any(_reads_unnamed_columns(node) for _, _, node in nodes)
    reads_date = is_python
    for above, tree, node in nodes:
        if not (change := _change(node)) or (
            (above is entity or not uses_all) and _only_stamps(node, tree, used)
        ):
            continue
        if above is not entity or change not in _DATES:
            return "never"
        reads_date = True
    return "day" if reads_date else "always"


def _sql_of(entity: Entity) -> Iterator[exp.Expr]:
    """All that can decide its rows. What fills a column has that column's name as its alias."""
    if entity.kind.parsed_query:
        yield entity.kind.parsed_query.tree
    texts: list[tuple[str | None, str | None]] = [
        (column.name, column.default) for column in entity.table.columns
    ]
    texts += [
        (None, check.expr) for check in entity.table.row_checks if check.on_failure == "quarantine"
    ]
    for part in entity.ingestion.by_source if entity.ingestion else ():
        texts += [
            *part.select.items(),
            (None, part.filter),
            *((None, name) for name in part.watermark_col or ()),
        ]
    for name, text in texts:
        with suppress(BadSql):  # `check` reports it, and the flow does not run
            if text:
                yield (
                    exp.select(parse_expression(text).as_(name)) if name else parse_expression(text)
                )


def _change(node: exp.Expr) -> str | None:
    """The name of what may give the next run something else."""
    if isinstance(node, exp.TableSample | exp.Limit):
        return node.key
    if node.is_string and (text := node.name.strip().lower()) in _CLOCK_TEXTS:
        return text
    return changing_function(node)


def _only_stamps(node: exp.Expr, tree: exp.Expr, used: set[str]) -> bool:
    """As in `now() AS built_at`: it fills a column that is no key, and that nothing reads by name."""
    alias = node.find_ancestor(exp.Alias)
    return bool(
        alias
        and alias.parent is tree
        and not alias.find(exp.Column)
        and alias.alias.lower() not in used
    )


def _reads_unnamed_columns(node: exp.Expr) -> bool:
    """As in `hash(*)`, `t(a, b)` and `IDENTIFIER('a')`."""
    if isinstance(node, exp.Star):
        return not isinstance(
            node.find_ancestor(exp.Func, exp.Select), exp.Count | exp.Select | None
        )
    if isinstance(node, exp.TableAlias):
        return bool(node.columns) and isinstance(node.parent, exp.Table | exp.Subquery | exp.CTE)
    return isinstance(node, exp.Anonymous) and node.name.lower() == "identifier"
