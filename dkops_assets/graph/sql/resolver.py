"""Tells what each name in a query stands for. Lineage, the proof of slices and checks all ask here.

    resolved = resolve_flow_query(entity, query, entities)
    total = resolved.read_result("total")
    resolved.find_input_columns(total)  # {(Key("shop", "silver_orders"), "amount")}

sqlglot does most of the work: `qualify` expands stars and USING and assigns columns to tables, its
scopes say what each SELECT reads, and `sqlglot.lineage` what each column is computed from. The
package `names` holds the steps around those calls. A source whose columns are not all known has a
*wildcard*: a made-up column that stands for the others.

To see through another kind of name, such as a view, a function or a variable, replace it by its
definition in the tree that `resolve_query` gets.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache

from sqlglot import exp
from sqlglot.errors import SqlglotError
from sqlglot.optimizer.scope import traverse_scope, walk_in_scope
from sqlglot.schema import MappingSchema

from dkops_assets.graph.model import Entity, Key, find_named_input
from dkops_assets.graph.sql.names.binding import Binder
from dkops_assets.graph.sql.names.qualification import qualify_query
from dkops_assets.graph.sql.names.rewrites import INPUT_WILDCARD, WRITTEN, rewrite_query
from dkops_assets.graph.sql.names.sources import (
    Binding,
    ColumnRef,
    InputTable,
    Source,
    UnresolvableQuery,
)
from dkops_assets.graph.sql.parser import DIALECT, Query, find_column_names
from dkops_assets.graph.technical_columns import column_names


def describe_entity(entities: Mapping[Key, Entity], key: Key) -> InputTable:
    """Return what the contracts say of an entity's columns. One that has none may hold any."""
    entity = entities.get(key)
    if not entity:
        return InputTable(key)
    is_open = entity.table.is_flag_set("merge_schema") or not entity.table.columns
    return InputTable(key, tuple(column_names(entity)), is_open)


def resolve_flow_query(
    entity: Entity, query: Query, entities: Mapping[Key, Entity]
) -> "ResolvedQuery":
    """Resolve the query of a SQL flow against the contracts of the flow's inputs.

    Args:
        entity: The table that the flow fills.
        query: The flow's query.
        entities: The tables of the project, where the inputs are looked up.

    Raises:
        UnresolvableQuery: If the query's names cannot be followed.
    """
    tables = []
    for read in query.reads:
        source = find_named_input(entity.inputs, entity.key.domain, read.parts)
        table = InputTable(key=None)
        if source:
            table = describe_entity(entities, source.origin)
            table = _add_slice_columns(table, entity.find_slice_sql(source) or [])
        tables.append(replace(table, name=tuple(part.lower() for part in read.parts)))
    return _resolve_once(query, tuple(tables))


def resolve_query(
    tree: exp.Expr, find_table: Callable[[tuple[str, ...]], InputTable]
) -> "ResolvedQuery":
    """Resolve the names of any query, whose tree is left as it is.

    Args:
        tree: The parsed query.
        find_table: Describes a table, given the parts of its name in lower case.

    Raises:
        UnresolvableQuery: If the query's names cannot be followed.
    """
    try:
        rewritten = rewrite_query(tree)
        tables = {name: find_table(parts) for name, parts in rewritten.tables.items()}
        schema = _build_schema(tables)
        return ResolvedQuery(qualify_query(rewritten.tree, schema), tables, schema)
    except (SqlglotError, RecursionError) as error:
        raise UnresolvableQuery(str(error)) from error


def resolve_over_table(projections: list[exp.Expr], table: InputTable) -> "ResolvedQuery":
    """Resolve SQL over one row of a table, as the query `SELECT projections FROM table`.

    Raises:
        UnresolvableQuery: If the names cannot be followed.
    """
    select = exp.Select(expressions=projections, from_=exp.From(this=exp.table_("#row")))
    return resolve_query(select, lambda _: table)


@lru_cache(maxsize=256)
def _resolve_once(query: Query, tables: tuple[InputTable, ...]) -> "ResolvedQuery":
    """Resolve a query, or reuse the result: one command's checks ask about each several times."""
    by_name = {table.name: table for table in tables}
    return resolve_query(query.tree, lambda name: by_name.get(name, InputTable(key=None)))


def _add_slice_columns(table: InputTable, slice_expressions: list[str]) -> InputTable:
    """Return an input with the columns that its `slice` reads, even if no contract has them."""
    names: set[str] = set()
    for expression in slice_expressions:
        names |= find_column_names(expression)
    undeclared = names - {name.lower() for name in table.columns}
    return replace(table, columns=(*table.columns, *sorted(undeclared)))


def _build_schema(tables: Mapping[str, InputTable]) -> MappingSchema:
    """Return the tables' columns as sqlglot wants them, with a wildcard for each open table."""
    mapping: dict[str, object] = {}
    for number, (name, table) in enumerate(tables.items()):
        columns = [column.lower() for column in table.columns]
        if table.is_open:
            columns.append(f"{INPUT_WILDCARD}{number}")
        mapping[name] = dict.fromkeys(columns, "UNKNOWN")
    return MappingSchema(mapping, dialect=DIALECT, normalize=False)


class ResolvedQuery:
    """A query in which every column is bound to its source. `resolve_query` builds one.

    Attributes:
        tree: The query in the forms that `names/rewrites.py` describes, with stars expanded and
            USING turned into ON. A STRUCT's field is a `Dot` on its column. It must not be changed.
        scopes: Each SELECT and set operation, after those that it reads.
        result: The columns that the whole query gives.
        unknown_names: The identifiers of the columns that nothing supplies.
    """

    def __init__(
        self, tree: exp.Expr, tables: Mapping[str, InputTable], schema: MappingSchema
    ) -> None:
        self.tree = tree
        self.scopes = traverse_scope(tree)
        self._binder = Binder(self.scopes, tables, schema)
        self.unknown_names = self._binder.unknown_names
        # The result is read from outside, as a subquery would be.
        self.result = replace(self._binder.sources[id(tree)], node=exp.Subquery())

    def get_source(self, node: exp.Expr) -> Source | None:
        """Return the source for an item of FROM or JOIN, or the output of a query."""
        return self._binder.sources.get(id(node))

    def get_binding(self, node: exp.Expr) -> Binding | None:
        """Return what a column of `tree` stands for, or None for any other node."""
        return self._binder.get_binding(node)

    def list_definitions(self, source: Source, name: str) -> list[exp.Expr]:
        """Return the projections that give a query's column: one, or one for each branch."""
        assert source.scope
        position = source.columns[name]
        branches = source.scope.set_operation_scopes or [source.scope]
        return [branch.expression.expressions[position] for branch in branches]

    def list_join_keys(self, node: exp.Expr) -> list[tuple[exp.Expr, str]]:
        """Return the columns that USING merges into this node, each with the side of its join.

        `qualify` writes such a key as a coalesce. For any other node the list is empty.
        """
        if not isinstance(node, exp.Coalesce) or WRITTEN in node.meta:
            return []
        keys = []
        for column in (node.this, *node.expressions):
            binding = self.get_binding(column)
            clause = binding.source.node.parent if binding else None
            keys.append((column, clause.side if isinstance(clause, exp.Join) else ""))
        return keys

    def read_result(self, name: str) -> exp.Expr | None:
        """Return an expression that reads a column of the result, or None if there is none."""
        return self._binder.read_column(self.result, name)

    def find_input_columns(self, expression: exp.Expr) -> frozenset[ColumnRef]:
        """Return the columns of the inputs that an expression of `tree` is computed from."""
        bindings: list[Binding] = []
        for node in walk_in_scope(expression):
            binding = self.get_binding(node)
            subquery = self.get_source(node)
            if binding:
                bindings.append(binding)
            elif subquery:
                bindings += [Binding(subquery, name) for name in subquery.columns]
        columns = set()
        for binding in bindings:
            columns |= {leaf.input_column for leaf in self._binder.follow_to_inputs(binding)}
        return frozenset(column for column in columns if column)
