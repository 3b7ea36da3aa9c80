"""Says where an entity's columns come from, and which columns of its inputs it reads.

Masks, erasure, the governance rules, the data map and Dagster's column lineage all ask here. SQL
flows and Silver promotions can be followed; Python flows and Bronze loads cannot.

A table is *open* if it may hold columns that its contract does not declare. A *wildcard* is a
made-up column that stands for such columns.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from sqlglot import exp
from sqlglot.optimizer.scope import walk_in_scope

from dkops_assets.contracts.models.feeds import Cdc
from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.graph.model import Entity, Graph, Key, find_named_input
from dkops_assets.graph.sql.names.qualification import list_branches
from dkops_assets.graph.sql.names.rewrites import (
    INPUT_WILDCARD,
    PIVOT_KIND,
    WILDCARD,
    WRITTEN,
    make_marker,
    make_projection,
)
from dkops_assets.graph.sql.names.sources import ColumnRef, InputTable, UnresolvableQuery
from dkops_assets.graph.sql.origins import ELEMENT, Origin, OriginTracer
from dkops_assets.graph.sql.parser import BadSql, Query, parse_expression
from dkops_assets.graph.sql.resolver import (
    ResolvedQuery,
    describe_entity,
    resolve_flow_query,
    resolve_over_table,
)
from dkops_assets.graph.technical_columns import technical_columns


@dataclass(frozen=True)
class Lineage:
    """What one flow does with the columns of its inputs.

    Attributes:
        columns: The origin of each column, by its declared name. A column that the flow does not
            compute is absent.
        reads: Every input column that it reads, also those that only filter, join or order.
        reshapes: Whether it joins, groups, explodes or unites rows.
        filters: The input columns by which it leaves rows out.
    """

    columns: dict[str, Origin]
    reads: frozenset[ColumnRef]
    reshapes: bool = False
    filters: frozenset[ColumnRef] = frozenset()


def find_column_sources(graph: Graph, entity: Entity) -> dict[str, tuple[tuple[Key, str], ...]]:
    """Return the input columns that each of an entity's columns comes from, sorted.

    A column that comes from none is left out. The result is empty if the flow cannot be followed.
    """
    lineage = trace_lineage(graph.known, entity)
    if not lineage:
        return {}
    origins = lineage.columns.items()
    return {name: tuple(sorted(origin.sources)) for name, origin in origins if origin.sources}


def trace_lineage(entities: Mapping[Key, Entity], entity: Entity) -> Lineage | None:
    """Return the lineage of the flow that fills an entity.

        lineage = trace_lineage(graph.known, entity)
        lineage.columns["total"].sources  # {(Key("shop", "silver_orders"), "amount")}

    Args:
        entities: The tables of the project, where the inputs' columns are looked up.
        entity: The table that the flow fills.

    Returns:
        None unless the flow is a SQL query or a Silver promotion.
    """
    query = entity.kind.parsed_query
    if query:
        return _trace_query(entities, entity, query)
    promotion = entity.kind.promotion
    if promotion and entity.inputs:
        return _trace_promotion(entities, entity, promotion)
    return None


def _trace_query(entities: Mapping[Key, Entity], entity: Entity, query: Query) -> Lineage:
    """Return the lineage of a SQL flow."""
    try:
        resolved = resolve_flow_query(entity, query, entities)
    except UnresolvableQuery:
        return _assume_worst_lineage(entities, entity, query)
    columns = _trace_result(resolved, entity)
    reads: set[ColumnRef] = set()
    filters: set[ColumnRef] = set()
    for origin in columns.values():
        reads |= origin.sources
    for scope in resolved.scopes:
        for expression in _list_used_expressions(scope.expression):
            reads |= resolved.find_input_columns(expression)
        for condition in _list_row_filters(scope.expression):
            filters |= resolved.find_input_columns(condition)
    return Lineage(columns, frozenset(reads), _reshapes_rows(query), frozenset(filters))


def _trace_result(resolved: ResolvedQuery, entity: Entity) -> dict[str, Origin]:
    """Return the origin of each column that a query writes into the entity's table."""
    tracer = OriginTracer(resolved)
    result_names = {}  # by the name in the table
    for column in entity.table.columns:
        name = column.name.lower()
        earlier_name = (column.renamed_from or name).lower()
        if name not in resolved.result.columns and earlier_name in resolved.result.columns:
            name = earlier_name
        result_names[column.name] = name
    if entity.table.is_flag_set("merge_schema"):
        for name in resolved.result.columns:
            if not entity.table.column(name) and not name.startswith(INPUT_WILDCARD):
                result_names[name] = name

    columns: dict[str, Origin] = {}
    for column_name, result_name in result_names.items():
        value = resolved.read_result(result_name)
        if value:
            # The fields of a STRUCT, whose names we do not know, are listed together as "*".
            label = "*" if column_name.startswith(WILDCARD) else column_name
            _add_origin(columns, label, tracer.trace(value))
    return columns


def _add_origin(columns: dict[str, Origin], name: str, origin: Origin) -> None:
    """Record one more place that a column's values come from."""
    if name in columns:
        origin = columns[name] | origin
    columns[name] = origin


def _list_used_expressions(query: exp.Expr) -> Iterator[exp.Expr]:
    """Yield the expressions that one SELECT or set operation reads.

    A column that a star only passes on is not read, unless whole rows are compared or grouped.
    """
    if isinstance(query, exp.SetOperation):
        # An enclosing operation that compares rows yields the same branches, and more.
        if _compares_rows(query) and not _compares_rows(query.parent):
            for branch in list_branches(query):
                yield from branch.expressions
        return
    reads_whole_rows = query.args.get("distinct") or query.meta.get(PIVOT_KIND)
    for node in walk_in_scope(query):
        if not isinstance(node, exp.Column):
            continue
        is_projection = isinstance(node.parent, exp.Alias) and node.parent.parent is query
        # Only a column that the user wrote has WRITTEN in its `meta`.
        is_from_star = is_projection and WRITTEN not in node.meta
        if reads_whole_rows or not is_from_star:
            yield node


def _compares_rows(node: exp.Expr | None) -> bool:
    """Tell whether a node is a set operation other than UNION ALL."""
    if isinstance(node, exp.Union):
        return bool(node.args.get("distinct"))
    return isinstance(node, exp.SetOperation)


def _list_row_filters(select: exp.Expr) -> Iterator[exp.Expr]:
    """Yield the conditions by which one SELECT leaves rows out."""
    for name in ("where", "having", "qualify"):
        if select.args.get(name):
            yield select.args[name]
    for join in select.args.get("joins") or ():
        if not join.args.get("on"):
            continue
        condition = join.args["on"].unnest()
        parts = condition.flatten() if isinstance(condition, exp.And) else [condition]
        yield from (part for part in parts if not _only_pairs_rows(part))


def _only_pairs_rows(condition: exp.Expr) -> bool:
    """Tell whether a part of a join's ON only matches columns with each other.

    `o.id = p.id` does. `p.kind = 'customer'` does not: it leaves rows out, as a WHERE would.
    """
    if isinstance(condition, exp.Between):
        return bool(condition.args["low"].find(exp.Column))
    if isinstance(condition, exp.Binary) and not isinstance(condition, exp.Or):
        return bool(condition.left.find(exp.Column) and condition.right.find(exp.Column))
    return False


def _reshapes_rows(query: Query) -> bool:
    """Tell whether a query joins, groups, explodes or unites rows."""
    if query.find_nodes(exp.Join, exp.Group, exp.SetOperation, exp.Lateral, exp.Values, exp.Pivot):
        return True
    return any(isinstance(table.this, exp.Func) for table in query.find_nodes(exp.Table))


def _assume_worst_lineage(entities: Mapping[Key, Entity], entity: Entity, query: Query) -> Lineage:
    """Return the lineage of a query whose names cannot be followed.

    Every column may then show any input column that the query can read, so no mask is lost. No
    column counts as a copy, so an erasure deletes no row because of a guess.
    """
    readable: set[ColumnRef] = set()
    for read in query.reads:
        source = find_named_input(entity.inputs, entity.key.domain, read.parts)
        if source:
            readable |= _list_readable_columns(query.tree, describe_entity(entities, source.origin))
    sources = frozenset(readable)
    names = [column.name for column in entity.table.columns]
    if entity.table.is_flag_set("merge_schema") or not names:
        names.append("*")
    columns = dict.fromkeys(names, Origin(sources, shown=sources))
    return Lineage(columns, sources, reshapes=True, filters=sources)


def _list_readable_columns(tree: exp.Expr, table: InputTable) -> set[ColumnRef]:
    """Return the columns of a table that some SQL may read, judged by its words alone.

    These are the columns whose names occur in it, or all of them if it has a star or renames
    columns by position. In an open table, any other identifier may be a column too.
    """
    assert table.key
    names = {identifier.name.lower() for identifier in tree.find_all(exp.Identifier)}
    has_star = any(not isinstance(star.parent, exp.Count) for star in tree.find_all(exp.Star))
    renames_columns = any(alias.columns for alias in tree.find_all(exp.TableAlias))
    readable = [name for name in table.columns if name.lower() in names]
    if has_star or renames_columns:
        readable = list(table.columns)
    if table.is_open:
        readable += names - {name.lower() for name in table.columns}
    return {(table.key, name) for name in readable}


def _trace_promotion(
    entities: Mapping[Key, Entity], entity: Entity, contract: IngestionContract
) -> Lineage:
    """Return the lineage of a promotion, which unites what each of its sources gives."""
    columns: dict[str, Origin] = {}
    reads: set[ColumnRef] = set()
    filters: set[ColumnRef] = set()
    for source, source_contract in zip(entity.inputs, contract.by_source, strict=False):
        row = _SourceRow(describe_entity(entities, source.key), source_contract)
        lineage = _trace_source(row, entity, source_contract)
        for name, origin in lineage.columns.items():
            _add_origin(columns, name, origin)
        reads |= lineage.reads
        filters |= lineage.filters
    reshapes = bool(contract.explode) or len(entity.inputs) > 1
    return Lineage(columns, frozenset(reads), reshapes, frozenset(filters))


class _SourceRow:
    """One row of a promotion's source, with the elements that `explode` adds to it."""

    def __init__(self, table: InputTable, contract: IngestionContract) -> None:
        self._table = table
        self._declared = {name.lower(): name for name in table.columns}
        self._selected = {name.lower(): sql for name, sql in contract.select.items()}
        self._arrays = {name.lower(): sql for name, sql in contract.explode.items()}

    def trace_column(self, name: str) -> Origin | None:
        """Return the origin of what fills a column of the Silver table, or None if nothing does.

        That is the column's entry in `select`, or else the source's column or the exploded element
        of the same name.
        """
        name = name.lower()
        assert self._table.key
        if name in self._selected:
            return self.trace_sql(self._selected[name])
        if name in self._declared:
            return Origin.copy_of(self._table.key, self._declared[name])
        if name in self._arrays:
            return self._trace_expression(exp.column(name))
        if self._table.is_open:
            return Origin.copy_of(self._table.key, name)
        return None

    def trace_sql(self, sql: str) -> Origin | None:
        """Return the origin of an expression, or None if it is invalid, which `check` reports."""
        try:
            return self._trace_expression(parse_expression(sql))
        except BadSql:
            return None

    def _trace_expression(self, expression: exp.Expr) -> Origin:
        """Return the origin of an expression over the source's row.

        It is traced as the last column of `SELECT element AS name, expression FROM source`, so that
        it can read the exploded element by name. If its names cannot be resolved, it is taken to
        show every column that it may read.
        """
        projections = [self._project_element(name) for name in self._arrays]
        projections.append(make_projection(expression, "#value"))
        try:
            resolved = resolve_over_table(projections, self._table)
        except UnresolvableQuery:
            sources = frozenset(
                _list_readable_columns(exp.Tuple(expressions=projections), self._table)
            )
            return Origin(sources, shown=sources)
        return OriginTracer(resolved).trace(resolved.tree.expressions[-1])

    def _project_element(self, name: str) -> exp.Expr:
        """Return the projection `element(array) AS name` for one entry of `explode`.

        `element` is a made-up function, which tells `origins.py` that the value is one element of
        the array.
        """
        try:
            array = parse_expression(self._arrays[name])
        except BadSql:  # `check` reports it
            array = exp.Array()
        return make_projection(make_marker(ELEMENT, [array]), name)


def _trace_source(row: _SourceRow, entity: Entity, contract: IngestionContract) -> Lineage:
    """Return the lineage of a promotion's rows that come from one of its sources."""
    filled_by_us = technical_columns(entity.table, contract)
    columns = {}
    for column in entity.table.columns:
        if column.name in filled_by_us:
            continue
        origin = row.trace_column(column.name)
        if not origin and column.renamed_from:
            origin = row.trace_column(column.renamed_from)
        if origin:
            columns[column.name] = origin

    condition = row.trace_sql(contract.filter) if contract.filter else None
    used = [*columns.values(), condition]
    used += [row.trace_column(name) for name in contract.watermarks]
    used += [row.trace_sql(array) for array in contract.explode.values()]
    if contract.cdc or contract.traits.expects_operations:
        used.append(row.trace_column((contract.cdc or Cdc()).op_col))
    reads: set[ColumnRef] = set()
    for origin in used:
        if origin:
            reads |= origin.sources
    filters = condition.sources if condition else frozenset()
    return Lineage(columns, frozenset(reads), filters=filters)
