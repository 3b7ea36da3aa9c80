"""Proves that each row of a query's result is made from the rows of a single slice.

A *slice* is the rows that share a value of the flow's `slice_by` columns, such as one day. A flow
with `mode: slices` runs its query only over the slices that changed. That equals a full rebuild
only if no part of the query looks across slices, so `checks/slices.py` asks here.

The proof goes through the resolved query from its inputs outward. For each relation it keeps the
*terms* (values written over the inputs' own columns) that give a row's slice. Every step that
combines rows, such as a join, a grouping or a window, must then keep to one value of those terms.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from sqlglot import exp

from dkops_assets.graph.model import Entity, Key, find_named_input
from dkops_assets.graph.sql.names.rewrites import IS_LATERAL, PIVOT_KIND, WRITTEN, list_sources
from dkops_assets.graph.sql.names.sources import InputTable, Source, UnresolvableQuery
from dkops_assets.graph.sql.parser import DIALECT, Query, parse_expression
from dkops_assets.graph.sql.resolver import ResolvedQuery, resolve_flow_query, resolve_over_table
from dkops_assets.graph.sql.slice_terms import (
    Equalities,
    SliceTerms,
    Term,
    TermBuilder,
    add_reversed,
    cast_term,
    coalesce_slices,
    find_equal_terms,
    keys_determine_slice,
    make_variable,
    match_on_slice,
    substitute_all,
)

_CLAUSES_THAT_CHOOSE_ROWS = {"limit": "LIMIT", "offset": "OFFSET", "sample": "TABLESAMPLE"}


class AcrossSlices(Exception):
    """A part of a query may combine rows of several slices.

    Attributes:
        cause: What does so, as the start of a sentence for the user.
        line: The line of the query where that part starts.
    """

    def __init__(self, cause: str, node: exp.Expr) -> None:
        self.cause = cause
        lines = (part.meta["line"] for part in node.walk() if "line" in part.meta)
        self.line: int = next(lines, 1)


@dataclass(frozen=True)
class _Relation:
    """The rows of a table or a query.

    Attributes:
        columns: The term of each column, in order.
        slices: The terms that give a row's slice, or None if no sliced input is behind the rows.
    """

    columns: list[Term]
    slices: SliceTerms | None = None


@dataclass
class _JoinedRows:
    """The rows of a FROM clause, as far as its joins have been followed.

    Attributes:
        slices: The terms that give a row's slice, or None if no sliced input is joined yet.
        left_matches: Pairs that a LEFT JOIN compared: they are equal, or the second is null.
    """

    slices: SliceTerms | None = None
    left_matches: list[tuple[Term, Term]] = field(default_factory=list)


def find_unproven_columns(
    entity: Entity, query: Query, entities: Mapping[Key, Entity]
) -> list[str]:
    """Check that a query stays within each slice, and return the slice columns that may be wrong.

    Args:
        entity: The table of a flow with `mode: slices`.
        query: The flow's query.
        entities: The tables of the project, where the inputs' columns are looked up.

    Returns:
        The `slice_by` columns that the query is not seen to compute as the inputs' `slice` does.

    Raises:
        AcrossSlices: If a part of the query may combine rows of several slices.
    """
    for join in query.find_nodes(exp.Join):
        if not isinstance(join.parent, exp.Select):
            raise AcrossSlices("A join in brackets cannot be followed", join)
    try:
        resolved = resolve_flow_query(entity, query, entities)
        proof = _Proof(entity, resolved)
        result = proof.follow(resolved.tree, outer_slices=None)
        proof.refuse_unvisited_inputs()
    except (UnresolvableQuery, RecursionError) as error:
        raise AcrossSlices("The query's names cannot be followed", query.tree) from error

    unproven = []
    for name, terms in zip(entity.slice_by, result.slices or (), strict=False):
        position = resolved.result.columns.get(name.lower())
        if position is None or result.columns[position] not in terms:
            unproven.append(name)
    return unproven


class _Proof:
    """Follows the slice through one query. Each method raises `AcrossSlices` where it is lost.

    Several methods take `outer_slices`: the slice of the enclosing query's row, for which a
    correlated subquery is evaluated. It is None outside such a subquery.
    """

    def __init__(self, entity: Entity, resolved: ResolvedQuery) -> None:
        self._entity = entity
        self._resolved = resolved
        self._terms = TermBuilder(resolved)
        self._visited: set[int] = set()  # the ids of tables and CTEs
        self._slice_queries: dict[tuple[InputTable, str], ResolvedQuery] = {}

    def follow(self, node: exp.Expr, outer_slices: SliceTerms | None) -> _Relation:
        """Return the relation that a query or an item of FROM gives."""
        if isinstance(node, exp.Select):
            relation = self._follow_select(node, outer_slices)
        elif isinstance(node, exp.SetOperation):
            relation = self._follow_set_operation(node, outer_slices)
        elif isinstance(node, exp.Table):
            relation = self._follow_table(node)
        else:  # brackets
            relation = self.follow(node.this, outer_slices)
        for key, words in _CLAUSES_THAT_CHOOSE_ROWS.items():
            if relation.slices and node.args.get(key):
                raise AcrossSlices(f"{words} chooses among all rows", node.args[key])
        return relation

    def refuse_unvisited_inputs(self) -> None:
        """Refuse sliced rows that are read in a clause which `follow` does not enter.

        This is the safety net after `follow`: a sliced input that the proof never reached has not
        been shown to stay within its slice. A table in a CTE that nothing uses is ignored.
        """
        for table in self._resolved.tree.find_all(exp.Table):
            cte = table.find_ancestor(exp.CTE)
            is_in_unused_cte = cte and id(cte) not in self._visited
            if id(table) in self._visited or is_in_unused_cte:
                continue
            if not self._resolved.get_source(table) or self._follow_table(table).slices:
                name = table.meta.get(WRITTEN)
                raise AcrossSlices(f"{name} is read where its slice cannot be followed", table)

    def _follow_table(self, node: exp.Table) -> _Relation:
        """Return the relation that a name in FROM gives, which is an input or a CTE."""
        self._visited.add(id(node))
        source = self._resolved.get_source(node)
        if not source:
            raise UnresolvableQuery(f"{node.alias} lies outside every scope")
        if source.table:
            return self._follow_input(source, source.table)
        if source.is_recursive:
            return _Relation([make_variable() for _ in source.columns])
        assert source.scope
        cte = source.scope.expression.find_ancestor(exp.CTE)
        assert cte
        self._visited.add(id(cte))
        # Each mention of a CTE is followed anew, since two mentions are different rows.
        relation = self.follow(cte.this, outer_slices=None)
        if relation.slices and any(table.name == cte.alias for table in cte.find_all(exp.Table)):
            raise AcrossSlices(f"{cte.meta[WRITTEN]} is recursive", cte)
        return relation

    def _follow_input(self, source: Source, table: InputTable) -> _Relation:
        """Return an input's columns, and the terms that its `slice` in the flow contract gives."""
        entity = self._entity
        columns = [make_variable() for _ in source.columns]
        flow_input = find_named_input(entity.inputs, entity.key.domain, table.name)
        expressions = entity.find_slice_sql(flow_input) if flow_input else None
        if not expressions:
            return _Relation(columns)
        slices = []
        for name, sql in zip(entity.slice_by, expressions, strict=True):
            term = self._build_slice_term(sql, table, columns)
            column = entity.table.column(name)
            assert column
            # The write casts the value to the column's type, so the query may do that too.
            column_type = exp.DataType.build(column.data_type.sql, dialect=DIALECT)
            slices.append(frozenset({term, cast_term(term, column_type)}))
        return _Relation(columns, tuple(slices))

    def _build_slice_term(self, sql: str, table: InputTable, columns: list[Term]) -> Term:
        """Return the term for an input's `slice` expression, given the terms of its columns."""
        if (table, sql) not in self._slice_queries:
            self._slice_queries[table, sql] = resolve_over_table([parse_expression(sql)], table)
        resolved = self._slice_queries[table, sql]
        builder = TermBuilder(resolved)
        [table_node] = list_sources(resolved.tree)
        builder.columns[id(table_node)] = columns
        return builder.build(resolved.tree.expressions[0])

    def _follow_select(self, select: exp.Select, outer_slices: SliceTerms | None) -> _Relation:
        """Return the relation that a SELECT gives, and check each clause that combines rows."""
        slices = self._follow_from(select, outer_slices)
        conditions = self._terms.list_equalities(select.args.get("where"))
        if match_on_slice(slices, outer_slices, conditions):
            slices = None  # a subquery that stays in the slice of the row that it is asked about

        columns: list[Term] = []
        self._terms.columns[id(select)] = columns  # a projection may use an earlier one's alias
        for projection in select.expressions:
            columns.append(self._terms.build(projection))

        if select.meta.get(PIVOT_KIND) == "PIVOT":  # it groups by the columns that it keeps
            _require_one_slice(slices, columns, "PIVOT does not keep the slice", select)
        else:
            self._check_grouping(select, slices, columns)
        for node in _walk_own_clauses(select):
            if isinstance(node, exp.Window) and node.arg_key != "windows":
                keys = map(self._terms.build, _list_partition_keys(node, select))
                _require_one_slice(slices, keys, "A window is not partitioned by the slice", node)
            elif isinstance(node, exp.Query) and node is not select and not _is_source(node):
                self._check_subquery(node, slices, outer_slices)
        if select.args.get("distinct"):
            _require_one_slice(slices, columns, "DISTINCT leaves the slice out", select)
        return _Relation(columns, slices)

    def _follow_from(
        self, select: exp.Select, outer_slices: SliceTerms | None
    ) -> SliceTerms | None:
        """Follow the sources and joins of a SELECT, and return the terms of a row's slice."""
        sources = list_sources(select)
        for node in sources:  # forget the terms from an earlier mention of the same CTE
            self._terms.columns.pop(id(node), None)
        rows = _JoinedRows()
        for node in sources:
            enclosing_slices = outer_slices
            if node.meta.get(IS_LATERAL):
                enclosing_slices = rows.slices or outer_slices
            relation = self.follow(node, enclosing_slices)
            self._terms.columns[id(node)] = relation.columns
            if isinstance(node.parent, exp.Join):
                self._add_join(rows, relation, node.parent, select)
            else:
                rows.slices = relation.slices
        return rows.slices

    def _add_join(
        self, rows: _JoinedRows, right: _Relation, join: exp.Join, select: exp.Select
    ) -> None:
        """Update `rows` for one more join, whose right side is given.

        `rows` describes the sources before the join, and `right` the one that it adds. `select` is
        the SELECT that has the join, whose WHERE may hold the join's condition.
        """
        side = "LEFT" if join.is_semi_or_anti_join else join.side
        condition = join.args.get("on")
        pairs = self._terms.list_equalities(condition)
        if not side:  # an inner join's condition may stand in WHERE
            pairs += self._terms.list_equalities(select.args.get("where"))
        if condition and not condition.find(exp.NullSafeEQ):
            pairs += _chain_equalities(rows.left_matches, pairs)
        rows.slices = _join_slices(rows.slices, right.slices, side, pairs, join)
        if side == "LEFT":
            right_terms = set(right.columns)
            rows.left_matches += [pair for pair in add_reversed(pairs) if pair[1] in right_terms]

    def _check_subquery(
        self, query: exp.Expr, slices: SliceTerms | None, outer_slices: SliceTerms | None
    ) -> None:
        """Require a subquery in an expression to read only the slice of the row that it is run for.

        `slices` is the slice of the SELECT that holds the subquery. A subquery passes if it reads
        no sliced input, if its WHERE matches on the slice, or if it is the list of an IN that does.
        """
        inner = self.follow(query, slices or outer_slices)
        pairs: Equalities = []
        if isinstance(query.parent, exp.In) and _only_filters_rows(query.parent):
            values = map(self._terms.build, _list_members(query.parent.this))
            pairs = list(zip(values, inner.columns, strict=False))
        if inner.slices and not match_on_slice(inner.slices, slices, pairs):
            cause = "A subquery reads a sliced input, and does not match on the slice"
            raise AcrossSlices(cause, query)

    def _check_grouping(
        self, select: exp.Select, slices: SliceTerms | None, columns: list[Term]
    ) -> None:
        """Require every group of a SELECT that aggregates to lie in one slice.

        `columns` holds the terms of the SELECT's projections, to which `GROUP BY 1` refers. Of
        GROUPING SETS, only the keys that are in every set count.
        """
        group = select.args.get("group")
        if not group:
            for projection in select.expressions:
                for aggregate in _find_aggregates(projection):
                    _require_one_slice(slices, (), "An aggregate has no GROUP BY", aggregate)
            return
        keys = []
        for key in _list_keys_of_every_group(group, select):
            number = key.unnest()
            if number.is_int and 0 < number.to_py() <= len(columns):  # as in `GROUP BY 1`
                keys.append(columns[number.to_py() - 1])
            else:
                keys.append(self._terms.build(key))
        for grouping_sets in group.find_all(exp.GroupingSets):
            members = map(_list_members, grouping_sets.expressions)
            key_sets = [set(map(self._terms.build, member)) for member in members]
            keys += set.intersection(*key_sets)
        _require_one_slice(slices, keys, "GROUP BY leaves the slice out of some groups", group)

    def _follow_set_operation(
        self, node: exp.SetOperation, outer_slices: SliceTerms | None
    ) -> _Relation:
        """Return the relation that a UNION, INTERSECT or EXCEPT gives, and check its sides."""
        left = self.follow(node.this, outer_slices)
        right = self.follow(node.expression, outer_slices)
        operation = node.key.upper()
        is_union = isinstance(node, exp.Union)
        columns = [make_variable() for _ in left.columns]
        if not left.slices and not right.slices:
            return _Relation(columns)
        if left.slices and not right.slices and not is_union:  # the right side only filters
            _require_one_slice(left.slices, left.columns, f"{operation} leaves the slice out", node)
            return left
        if not left.slices or not right.slices:
            raise AcrossSlices(f"One side of {operation} reads no sliced input", node)

        sides = zip(_restate_slices(left, columns), _restate_slices(right, columns), strict=True)
        slices = tuple(left_terms & right_terms for left_terms, right_terms in sides)
        compares_rows = node.args.get("distinct") or not is_union
        if compares_rows and not all(slices):
            raise AcrossSlices(f"{operation} compares rows without their slice", node)
        return _Relation(columns, slices)


def _require_one_slice(
    slices: SliceTerms | None, keys: Iterable[Term], cause: str, node: exp.Expr
) -> None:
    """Raise `AcrossSlices` unless rows that agree on the keys lie in one slice, or are unsliced.

    `cause` and `node` give the error its words and its line.
    """
    if slices and not keys_determine_slice(keys, slices):
        raise AcrossSlices(cause, node)


def _restate_slices(branch: _Relation, columns: list[Term]) -> SliceTerms:
    """Return the slice terms of a set operation's branch, written over the operation's columns.

    `columns` holds the terms of the operation's result, by position. A slice term that needs a
    column which the branch does not select is dropped.
    """
    replacements: dict[Term, Term] = {}
    for old, new in zip(branch.columns, columns, strict=False):
        replacements.setdefault(old, new)
    return tuple(substitute_all(terms, replacements) for terms in branch.slices or ())


def _chain_equalities(left_matches: Equalities, pairs: Equalities) -> list[tuple[Term, Term]]:
    """Return `a = c` for each earlier `LEFT JOIN ... ON a = b` and each new condition `b = c`.

    A row that meets `b = c` has a `b` that is not null, so the LEFT JOIN found a match for it.
    """
    chained = []
    for first, nullable in left_matches:
        chained += [(first, last) for middle, last in add_reversed(pairs) if middle == nullable]
    return chained


def _join_slices(
    left: SliceTerms | None, right: SliceTerms | None, side: str, pairs: Equalities, join: exp.Join
) -> SliceTerms | None:
    """Return the terms that give a row's slice after a join.

    Args:
        left: The slice terms of the rows so far, or None if they are unsliced.
        right: The same for the joined relation.
        side: "LEFT", "RIGHT", "FULL", or "" for an inner join.
        pairs: The terms that the join's condition makes equal.
        join: The clause, for an error's line.
    """
    if left and right and not match_on_slice(left, right, pairs):
        raise AcrossSlices("A join of two sliced inputs does not match on the slice", join)
    keeps_unsliced_left = right and not left and side in ("LEFT", "FULL")
    keeps_unsliced_right = left and not right and side in ("RIGHT", "FULL")
    if keeps_unsliced_left or keeps_unsliced_right:
        cause = "A join keeps the rows of an unsliced input by what a sliced one holds"
        raise AcrossSlices(cause, join)
    if left and right and side == "FULL":
        return coalesce_slices(left, right)
    if side:
        return right if side == "RIGHT" else left
    slices = left or right
    if not slices:
        return None
    return tuple(terms | find_equal_terms(terms, pairs) for terms in slices)


def _walk_own_clauses(select: exp.Select) -> Iterator[exp.Expr]:
    """Yield the nodes of a SELECT, without going into its FROM or the queries inside it."""
    return select.walk(
        prune=lambda node: node is not select and isinstance(node, exp.Query | exp.From)
    )


def _is_source(query: exp.Expr) -> bool:
    """Tell whether a query is a CTE or a joined table, as opposed to part of an expression."""
    return query.arg_key == "this" and isinstance(query.parent, exp.Join | exp.CTE)


def _only_filters_rows(condition: exp.Expr) -> bool:
    """Tell whether a condition stands where null counts as false, as a part of WHERE does.

    Anywhere else an IN looks across slices: whether it is null depends on the rows of all of them.
    """
    while isinstance(condition.parent, exp.And | exp.Paren):
        condition = condition.parent
    return isinstance(condition.parent, exp.Where | exp.Having | exp.Join)


def _find_aggregates(projection: exp.Expr) -> list[exp.Expr]:
    """Return the aggregates of a projection, apart from those of its windows and subqueries."""
    nodes = projection.walk(prune=lambda node: isinstance(node, exp.Query | exp.Window))
    return [node for node in nodes if isinstance(node, exp.AggFunc)]


def _list_members(node: exp.Expr) -> list[exp.Expr]:
    """Return `a` and `b` for `(a, b)`, or else the one expression."""
    return node.expressions if isinstance(node, exp.Tuple) else [node]


def _list_keys_of_every_group(group: exp.Group, select: exp.Select) -> list[exp.Expr]:
    """Return the keys of a GROUP BY that no ROLLUP, CUBE or GROUPING SETS leaves out of a group."""
    if group.args.get("all"):
        return [item for item in select.expressions if not _find_aggregates(item)]
    # In `a, b WITH ROLLUP` and `a, b GROUPING SETS (...)`, the keys before it are left out too.
    has_suffix = any(not node.expressions for node in group.find_all(exp.Rollup, exp.Cube))
    if has_suffix or group.args.get("grouping_sets"):
        return []
    keys = []
    for key in group.expressions:
        if not isinstance(key, exp.Rollup | exp.Cube | exp.GroupingSets):
            keys += _list_members(key)
    return keys


def _list_partition_keys(window: exp.Window, select: exp.Select) -> list[exp.Expr]:
    """Return a window's PARTITION BY, looked up in the WINDOW clause if the window is named."""
    definitions = {definition.name: definition for definition in select.args.get("windows") or ()}
    while (name := window.text("alias").lower()) in definitions:
        window = definitions.pop(name)
    return list(window.args.get("partition_by") or ())
