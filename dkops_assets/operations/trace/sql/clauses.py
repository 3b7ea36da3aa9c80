"""Finds the clauses of a SELECT in its text, and the keys of its groups and windows."""

from dataclasses import dataclass

from sqlglot import exp

from dkops_assets.operations.trace.sql.query_text import Span
from dkops_assets.operations.trace.sql.refusals import UntraceableError

# Each clause's keyword, with sqlglot's name for the clause, in an order that Spark accepts.
_CLAUSES = {
    "FROM": "from_",
    "WHERE": "where",
    "GROUP BY": "group",
    "HAVING": "having",
    "WINDOW": "windows",
    "QUALIFY": "qualify",
    "ORDER BY": "order",
    "CLUSTER BY": "cluster",
    "DISTRIBUTE BY": "distribute",
    "SORT BY": "sort",
    "LIMIT": "limit",
    "OFFSET": "offset",
}
_OTHER_PARTS = {"expressions", "distinct", "joins", "laterals", "hint", "kind"}
ALL_CLAUSES = tuple(_CLAUSES)
# The clauses that sort or cut a result, and may also follow a set operation.
FINAL_CLAUSES = ("ORDER BY", "CLUSTER BY", "DISTRIBUTE BY", "SORT BY", "LIMIT", "OFFSET")
# Spark's aggregates that sqlglot may not know as such. One that is missing makes a trace stop.
_MORE_AGGREGATES = {
    *("any", "some", "every", "mean", "std", "try_sum", "try_avg", "percentile", "listagg"),
    *("percentile_approx", "histogram_numeric", "count_min_sketch", "bit_and", "bit_or", "bit_xor"),
    *("hll_sketch_agg", "hll_union_agg", "bitmap_construct_agg", "bitmap_or_agg", "collect_set"),
}


@dataclass(frozen=True)
class SelectText:
    """One SELECT, cut into its clauses.

    Attributes:
        span: All of it.
        tree: Its syntax tree.
        projections: What stands between SELECT, or SELECT DISTINCT, and the first clause.
        clauses: What follows each keyword that the SELECT has, such as "WHERE".
    """

    span: Span
    tree: exp.Select
    projections: Span
    clauses: dict[str, Span]

    def format_clauses(self, *keywords: str) -> str:
        """Return the text of those of these clauses that the SELECT has."""
        return " ".join(f"{word} {self.clauses[word]}" for word in keywords if word in self.clauses)

    def has(self, *keywords: str) -> bool:
        """Tell whether the SELECT has any of these clauses."""
        return any(keyword in self.clauses for keyword in keywords)

    @property
    def is_grouped(self) -> bool:
        """Whether the SELECT aggregates, with or without GROUP BY."""
        return self.has("GROUP BY", "HAVING") or any(map(_has_aggregate, self.tree.expressions))

    def list_projections(self) -> list[tuple[Span, exp.Expr]]:
        """Return the text and the tree of each member of the SELECT list."""
        spans = self.projections.split()
        if len(spans) != len(self.tree.expressions):
            raise UntraceableError("has a SELECT list that cannot be taken apart")
        return list(zip(spans, self.tree.expressions, strict=True))


def split_select(span: Span) -> SelectText:
    """Cut a SELECT that has no WITH into its clauses."""
    tree = span.parse()
    if span.first_word != "SELECT" or not isinstance(tree, exp.Select):
        raise UntraceableError("has a part that is not written as SELECT ... FROM")
    known_parts = {*_CLAUSES.values(), *_OTHER_PARTS}
    for name, part in tree.args.items():
        if part and name not in known_parts:
            raise UntraceableError(f"has a clause that is not understood ({name})")
    starts = find_clause_starts(span, tree)
    first = span.start + 1
    if span.word(first) in ("DISTINCT", "ALL"):
        first += 1
    projections = span.between(first, min(starts.values(), default=span.end))
    return SelectText(span, tree, projections, cut_clauses(span, starts))


def cut_clauses(span: Span, starts: dict[str, int]) -> dict[str, Span]:
    """Return what follows each keyword up to the next, given the keywords' positions."""
    ends = [*sorted(starts.values()), span.end]
    clauses = {}
    for keyword, start in starts.items():
        clauses[keyword] = span.between(start + 1, ends[ends.index(start) + 1])
    return clauses


def find_clause_starts(span: Span, tree: exp.Expr) -> dict[str, int]:
    """Return the position of the keyword of each clause that a query's tree has."""
    starts = {}
    for keyword, name in _CLAUSES.items():
        # `IS DISTINCT FROM` starts no clause. A column may be called `offset` or `window`, so the
        # tree says whether there is a clause, and the last such word is taken for its start.
        found = [at for at in span.find(keyword) if span.word(at - 1) != "DISTINCT"]
        if found and (tree.args.get(name) or span.word(found[-1] + 1) == "ALL"):
            starts[keyword] = found[-1]
    return starts


def list_group_keys(select: SelectText) -> list[Span]:
    """Return the expressions that a SELECT groups by, with ordinals and ALL looked up.

    A constant, such as `current_timestamp()`, separates no rows and is left out.
    """
    if not select.has("GROUP BY"):
        return []
    return [key for key in _list_written_keys(select) if key.parse().find(exp.Column, exp.Star)]


def _list_written_keys(select: SelectText) -> list[Span]:
    projections = select.list_projections()
    if select.tree.args["group"].args.get("all"):
        return [_strip_alias(*projection) for projection in _list_row_projections(select)]
    keys = []
    for key in select.clauses["GROUP BY"].split():
        written = key.unwrap().written
        if written.isdecimal() and 0 < int(written) <= len(projections):
            keys.append(_strip_alias(*projections[int(written) - 1]))
        else:
            keys.append(key)
    return keys


def list_aliased_projections(select: SelectText) -> list[Span]:
    """Return the members of the SELECT list whose aliases a group's key may use."""
    return [span for span, node in _list_row_projections(select) if isinstance(node, exp.Alias)]


def list_window_keys(select: SelectText) -> list[list[Span]]:
    """Return the PARTITION BY expressions of each window. Windows that agree in them count once."""
    span = select.span
    named = {}
    if select.has("WINDOW"):
        for definition in select.clauses["WINDOW"].split():  # name AS (...)
            named[span.name(definition.start)] = definition.after(definition.start + 2)
    partitions = {}
    for position in span.walk():
        if span.word(position) != "OVER":
            continue
        last = span.query.closing.get(position + 1, position + 1)
        window = span.between(position + 1, last + 1).unwrap()
        while window.end == window.start + 1 and span.name(window.start) in named:
            window = named[span.name(window.start)].unwrap()
        keys = _list_partition_keys(window)
        partitions[tuple(key.written for key in keys)] = keys
    return list(partitions.values())


def _list_partition_keys(window: Span) -> list[Span]:
    """Return the PARTITION BY expressions of what stands in the brackets after OVER."""
    if window.first_word not in ("PARTITION BY", "DISTRIBUTE BY", "CLUSTER BY"):
        if window.first_word not in ("", "ORDER BY", "SORT BY", "ROWS", "RANGE"):
            raise UntraceableError("has a window whose partitions cannot be told")
        return []
    keys = window.after(window.start + 1)
    ends = keys.find("ORDER BY", "SORT BY")
    for position in keys.find("ROWS", "RANGE"):
        is_column = keys.word(position - 1) in ("", ",")
        if not is_column:
            ends.append(position)
    return keys.before(min(ends, default=keys.end)).split()


def _list_row_projections(select: SelectText) -> list[tuple[Span, exp.Expr]]:
    """Return the members of the SELECT list that are computed from one row, before grouping."""
    found = []
    aggregate_aliases: set[str] = set()
    for span, node in select.list_projections():
        is_aggregate = _has_aggregate(node) or node.find(exp.Window)
        bare_names = {column.name.lower() for column in node.find_all(exp.Column)}
        if is_aggregate or bare_names & aggregate_aliases:
            if node.alias.lower() not in bare_names:  # In `sum(n) AS n`, the name stays a column.
                aggregate_aliases.add(node.alias.lower())
        else:
            found.append((span, node))
    return found


def _strip_alias(projection: Span, node: exp.Expr) -> Span:
    if not isinstance(node, exp.Alias):
        return projection
    end = projection.end - 1
    if projection.word(end - 1) == "AS":
        end -= 1
    return projection.before(end)


def _has_aggregate(projection: exp.Expr) -> bool:
    """Tell whether an expression aggregates, other than by a window or within a subquery."""
    for node in projection.walk(prune=lambda node: isinstance(node, exp.Query)):
        is_listed = isinstance(node, exp.Anonymous) and node.name.lower() in _MORE_AGGREGATES
        if (is_listed or isinstance(node, exp.AggFunc)) and not _is_window_function(node):
            return True
    return False


def _is_window_function(call: exp.Expr) -> bool:
    while isinstance(
        call.parent, exp.IgnoreNulls | exp.RespectNulls | exp.Filter | exp.WithinGroup
    ):
        call = call.parent
    return isinstance(call.parent, exp.Window) and call.arg_key == "this"
