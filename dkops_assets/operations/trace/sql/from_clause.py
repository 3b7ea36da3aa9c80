"""Makes a SELECT read each of its tables from a view that has one more column: the row's id.

The joins stay as the user wrote them, so Spark itself says which rows met.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from sqlglot import exp

from dkops_assets.contracts.types.spark_types import quote_name
from dkops_assets.operations.trace.sql.clauses import SelectText
from dkops_assets.operations.trace.sql.query_text import Span
from dkops_assets.operations.trace.sql.refusals import UntraceableError
from dkops_assets.operations.trace.sql.relations import Relation, Workspace

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_UNCLEAR_FROM = "has a FROM clause that cannot be taken apart"
# After these words, `*` stands for columns. After any other it multiplies.
_BEFORE_STAR = ("SELECT", "DISTINCT", "ALL", ",", "(", ".")


@dataclass(frozen=True)
class Scope:
    """What a part of a query can read.

    Attributes:
        tables: For the lower-case name of each input and CTE, a function that gives its rows.
        run: Runs a query that is nested in this part.
    """

    workspace: Workspace
    tables: Mapping[str, Callable[[], Relation]]
    run: Callable[[Span, Scope], Relation]


@dataclass(frozen=True)
class Matches:
    """The rows that a semi-join or a subquery finds for each row of a FROM clause.

    Attributes:
        pairs: A row for each match, with the columns that the other two attributes name.
        outer_ids: The id columns that name the row for which the match was found.
        sources: The id columns of the rows that were found, each with its relation.
    """

    pairs: DataFrame
    outer_ids: list[str]
    sources: dict[str, Relation]


@dataclass
class BoundFrom:
    """The tables of a FROM clause.

    Attributes:
        sources: The id column of each table whose columns the SELECT sees, with its relation.
        semi_joins: The matches of each semi-join.
        has_generator: Whether rows also come from `explode`, VALUES or the like, and have no id.
    """

    sources: dict[str, Relation] = field(default_factory=dict)
    semi_joins: list[Matches] = field(default_factory=list)
    has_generator: bool = False

    def list_identifying_ids(self) -> list[str]:
        """Return the id columns, which together must tell the joined rows apart."""
        if self.has_generator:
            raise UntraceableError("looks up rows for those of VALUES, explode or the like")
        return list(self.sources)


def bind_from_clause(select: SelectText, scope: Scope) -> BoundFrom:
    """Replace the tables in a SELECT's text by views with ids, and keep those out of its stars."""
    bound = BoundFrom()
    if not select.has("FROM"):
        return bound
    clause = select.clauses["FROM"]
    ids_by_alias = {}
    first = select.tree.args["from_"].this
    for item, node in _list_items(clause, first, select.tree.args.get("joins") or []):
        source = _read_source(item, node, scope)
        if not source:
            bound.has_generator = True
            continue
        relation, end = source
        id_column = scope.workspace.make_name()
        view = scope.workspace.create_view(
            relation.select_named(id_column, node.alias_column_names)
        )
        alias = node.alias or (node.name if isinstance(node, exp.Table) else view)
        item.before(_skip_alias(item.after(end), node)).replace(f"{view} AS {quote_name(alias)}")
        kind = node.parent.kind if isinstance(node.parent, exp.Join) else ""
        if kind == "SEMI":
            outer_ids = bound.list_identifying_ids()
            joined = _format_as_inner_join(clause, item)
            sql = f"SELECT {', '.join([*outer_ids, id_column])} FROM {joined}"
            pairs = scope.workspace.spark.sql(sql)
            bound.semi_joins.append(Matches(pairs, outer_ids, {id_column: relation}))
        elif kind != "ANTI":  # A row that an anti-join keeps has met no row.
            bound.sources[id_column] = relation
            ids_by_alias[alias.lower()] = id_column
    if select.tree.args.get("laterals"):
        bound.has_generator = True
    _hide_ids_from_stars(select.span, list(bound.sources), ids_by_alias)
    return bound


def _list_items(
    clause: Span, first: exp.Expr, joins: list[exp.Join]
) -> Iterator[tuple[Span, exp.Expr]]:
    """Yield each joined table: its text up to the next JOIN or comma, and its node."""
    views = [at for at in clause.find("LATERAL") if clause.word(at + 1) == "VIEW"]
    clause = clause.before(min(views, default=clause.end))
    separators = clause.find(",", "JOIN")
    nodes = [first, *(join.this for join in joins)]
    if len(nodes) != len(separators) + 1:
        raise UntraceableError(_UNCLEAR_FROM)
    starts = [clause.start, *(separator + 1 for separator in separators)]
    for start, end, node in zip(starts, [*separators, clause.end], nodes, strict=True):
        item = clause.between(start, end)
        if not isinstance(node, exp.Subquery) or item.opens_query(start):
            yield item, node
            continue
        # A join in brackets.
        is_filtering = any(join.is_semi_or_anti_join for join in node.find_all(exp.Join))
        is_filter = isinstance(node.parent, exp.Join) and node.parent.is_semi_or_anti_join
        if node.alias or is_filtering or is_filter:
            raise UntraceableError("has a join in brackets with an alias, a semi- or an anti-join")
        yield from _list_items(item.inside(start), node.this, node.this.args.get("joins") or [])


def _read_source(item: Span, node: exp.Expr, scope: Scope) -> tuple[Relation, int] | None:
    """Return the rows of an item of FROM, and the position after its name or query.

    The result is None for an item that reads no table, such as `explode(...)` or VALUES.
    """
    if item.opens_query(item.start):
        query = item.inside(item.start)
        return scope.run(query, scope), query.end + 1
    if isinstance(node, exp.Table) and isinstance(node.this, exp.Identifier):
        return scope.tables[node.name.lower()](), item.start + 1
    if any(isinstance(table.this, exp.Identifier) for table in node.find_all(exp.Table)):
        raise UntraceableError("reads a table within LATERAL, VALUES or a table function")
    return None


def _skip_alias(rest: Span, node: exp.Expr) -> int:
    """Return the position after the alias, as in `AS t(a, b)`, with which `rest` may start."""
    position = rest.start
    if not node.alias:
        return position
    if rest.word(position) == "AS":
        position += 1
    position += 1
    if node.alias_column_names:
        position = rest.query.closing[position] + 1
    return position


def _format_as_inner_join(clause: Span, item: Span) -> str:
    """Return a FROM clause up to the end of a semi-join, with that join as an inner one."""
    start = item.start - 2  # the word SEMI
    if clause.word(start - 1) == "LEFT":
        start -= 1
    end = item.end
    next_join = ("NATURAL", "INNER", "CROSS", "LEFT", "RIGHT", "FULL", "OUTER", "SEMI", "ANTI")
    while clause.word(end - 1) in next_join:
        end -= 1
    return f"{clause.before(start)} JOIN {item.before(end)}"


def _hide_ids_from_stars(select: Span, ids: list[str], ids_by_alias: Mapping[str, str]) -> None:
    """Turn each `*` and `table.*` into `* EXCEPT (ids)`, so that it gives what it gave before."""
    for position in select.walk():
        previous = select.word(position - 1)
        if select.word(position) != "*" or previous not in _BEFORE_STAR:
            continue
        if previous == "(" and select.word(position - 2) == "COUNT":
            continue
        hidden = ids
        if previous == ".":
            qualifier = select.name(position - 2)
            is_table = qualifier in ids_by_alias and select.word(position - 3) != "."
            hidden = [ids_by_alias[qualifier]] if is_table else []
        if not hidden:
            continue
        listed = ", ".join(hidden)
        if select.word(position + 1) == "EXCEPT":
            select.between(position, position + 3).replace(f"* EXCEPT ({listed},")
        else:
            select.between(position, position + 1).replace(f"* EXCEPT ({listed})")
