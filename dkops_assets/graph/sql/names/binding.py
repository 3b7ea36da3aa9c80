"""Ties each column of a qualified query to its source, and follows it with sqlglot's lineage.

This is the last step of `graph/sql/resolver.py`. sqlglot's `qualify` has named the table of most
columns. Three kinds of name are still open: an alias from earlier in the same SELECT, a column of
an enclosing query, and a column that no contract declares. The last kind is looked for in a
*wildcard*: a made-up column that stands for any number of columns whose names we do not know.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice

from sqlglot import exp
from sqlglot.lineage import Node, lineage
from sqlglot.optimizer.scope import Scope
from sqlglot.schema import MappingSchema

from dkops_assets.graph.sql.names.rewrites import (
    COMPUTED,
    INPUT_WILDCARD,
    IS_BRACKETED_JOIN,
    IS_LATERAL,
    ONE_OF,
    UNNAMED,
    WILDCARD,
    WRITTEN,
    find_starred_struct,
    has_alias,
    list_sources,
    make_marker,
)
from dkops_assets.graph.sql.names.sources import Binding, InputTable, Source, UnresolvableQuery
from dkops_assets.graph.sql.parser import DIALECT

_BINDING = "binding"  # the key in the `meta` of a stand-in table; see `Binder._make_column`


class Binder:
    """Binds the columns of one qualified query, changing its tree in place.

    Attributes:
        sources: The source for each query and each item of FROM or JOIN, by the node's id.
        unknown_names: The identifiers of the columns that nothing supplies.
    """

    def __init__(
        self, scopes: list[Scope], tables: Mapping[str, InputTable], schema: MappingSchema
    ) -> None:
        """Bind every column.

        Args:
            scopes: sqlglot's scopes of the query, each after those that it reads.
            tables: The inputs, by the names that the query now uses for them.
            schema: Their columns, as `qualify` got them.

        Raises:
            UnresolvableQuery: If a name refers to a table that cannot be followed.
        """
        self.sources: dict[int, Source] = {}
        self.unknown_names: list[exp.Expr] = []
        self._tables = tables
        self._schema = schema
        self._scopes = {id(scope.expression): scope for scope in scopes}
        self._bindings: dict[int, tuple[exp.Column, Binding]] = {}  # by the column's id
        self._lineages: dict[int, dict[str, Node]] = {}  # by the scope's id, then by column
        self._table_columns: dict[tuple[int, str], list[Binding]] = {}  # by scope's id and column
        for scope in scopes:
            self._add_sources(scope)
            _flatten_set_operation(scope)
        for scope in scopes:
            self._bind_columns(scope)
        # What was followed so far may have reached a query whose columns were not yet bound.
        self._lineages.clear()
        self._table_columns.clear()

    def get_binding(self, node: exp.Expr) -> Binding | None:
        """Return the column that a node was bound to, or None if the node is no bound column."""
        entry = self._bindings.get(id(node))
        return entry[1] if entry else None

    def read_column(self, source: Source, name: str) -> exp.Expr | None:
        """Return a bound expression that reads a source's column, or None if it has none."""
        bindings = self._find_column(name, [source])
        return self._make_reference(bindings, scope=None) if bindings else None

    def follow_to_inputs(self, binding: Binding) -> list[Binding]:
        """Return the columns of tables that a column is computed from, through all subqueries."""
        scope = binding.source.scope
        if not scope:
            return [binding]
        key = (id(scope), binding.name)
        if key not in self._table_columns:
            distinct = {}
            for read in self._list_columns_read(scope, binding.name):
                for column in self.follow_to_inputs(read):
                    distinct[id(column.source.node), column.name] = column
            self._table_columns[key] = list(distinct.values())
        return self._table_columns[key]

    def _list_columns_read(self, scope: Scope, name: str) -> list[Binding]:
        """Return the columns of a query's sources from which it computes one of its own.

        `sqlglot.lineage` shares no work between calls. So each call covers one query and stops at
        its sources; otherwise a chain of CTEs would be followed anew from each of its links.
        """
        if id(scope) not in self._lineages:
            self._lineages[id(scope)] = lineage(
                None,  # every column
                scope.expression,
                self._schema,
                dialect=DIALECT,
                scope=scope,
                trim_selects=False,
                copy=False,
            )
        nodes = self._lineages[id(scope)][name].walk()
        expressions = [node.expression for node in nodes]
        return [item.meta[_BINDING] for item in expressions if _BINDING in item.meta]

    def _add_sources(self, scope: Scope) -> None:
        """Record in `sources` the output of a query, and each table and subquery that it reads."""
        query = scope.expression
        self.sources[id(query)] = Source(query, _number_columns(query), scope=scope)
        for node in list_sources(query):
            if isinstance(node, exp.Table) and node.name in self._tables:
                names = self._schema.column_names(node)
                columns = {name: position for position, name in enumerate(names)}
                self.sources[id(node)] = Source(node, columns, table=self._tables[node.name])
                continue
            target = scope.sources.get(node.alias)
            if not isinstance(target, Scope):
                raise UnresolvableQuery(f"{node.alias} names no query")
            # For a CTE's mention of itself, sqlglot makes a second scope of the first branch.
            inner = self._scopes[id(target.expression)]
            columns = _number_columns(inner.expression)
            is_recursive = inner is not target
            self.sources[id(node)] = Source(node, columns, scope=inner, is_recursive=is_recursive)

    def _bind_columns(self, scope: Scope) -> None:
        """Bind each column of one SELECT, and spell out the stars in calls such as `struct(*)`."""
        select = scope.expression
        if not isinstance(select, exp.Select):
            return
        for node in list(scope.walk(prune=_is_leaf_or_hint)):
            if not isinstance(node, exp.Column | exp.Star):
                continue
            if not node.is_star:
                self._bind_column(node, scope)
            elif not isinstance(node.parent, exp.Count | exp.Dot):
                self._expand_star(node, scope)

    def _expand_star(self, star: exp.Column | exp.Star, scope: Scope) -> None:
        """Replace the star of a call such as `struct(*)` by the columns that it reads."""
        sources = next(self._list_visible_sources(star))
        aliases = {source.node.alias for source in sources}
        if isinstance(star, exp.Column):
            struct = find_starred_struct(star, aliases)
            if struct:
                star.replace(make_marker(COMPUTED, [struct]))
                self._bind_column(struct, scope)
                return
            sources = self._select_by_alias(sources, star.table)
        modifiers = star.this if isinstance(star, exp.Column) else star
        # A dotted name in EXCEPT may drop only one field of a column, so that column stays.
        exceptions = modifiers.args.get("except_") or ()
        excluded = [item.name for item in exceptions if _is_undotted_name(item)]
        columns = []
        for source in sources:
            if source.is_own_aliases:
                continue
            names = [name for name in source.columns if name not in excluded]
            columns += [self._make_column(Binding(source, name), scope) for name in names]
        star.replace(make_marker(COMPUTED, columns))

    def _bind_column(self, column: exp.Expr, scope: Scope) -> None:
        """Replace a column by a bound one, with a `Dot` for each field of a STRUCT after it.

        A name that nothing supplies is recorded as unknown, and becomes a value that reads no
        column. `WRITTEN` holds the first part of the name as the user wrote it, before `qualify`
        added a table.
        """
        assert isinstance(column, exp.Column)
        parts = [part.name for part in column.parts]
        written = column.meta.get(WRITTEN)
        if len(parts) > 1 and written and written.lower() != parts[0]:
            # `qualify` added the table. That is a guess if the table is an enclosing query's,
            # since an alias or a wildcard of a nearer query comes first.
            local_sources = next(self._list_visible_sources(column))
            if not _find_declared(parts[1], self._select_by_alias(local_sources, parts[0])):
                parts = parts[1:]

        bindings, fields = self._look_up(parts, column)
        if bindings:
            reference = self._make_reference(bindings, scope, column)
        else:
            self._record_unknown(column, parts)
            reference = make_marker(COMPUTED, [])
        if reference is column and not fields:
            return
        holder = column.replace(exp.Null())
        for field in fields:
            reference = exp.Dot(this=reference, expression=exp.to_identifier(field))
        holder.replace(reference)

    def _look_up(self, parts: list[str], column: exp.Expr) -> tuple[list[Binding], list[str]]:
        """Return the columns that a dotted name may stand for, and the fields that follow.

        As in Spark, the nearest query that can supply the name wins. What a wildcard may supply is
        a guess, so the search then goes on, and a declared column further out counts as well.
        """
        guesses: list[Binding] = []
        guessed_fields: list[str] = []
        is_qualifier = len(parts) > 1 and self._names_a_source(parts[0], column)
        for sources in self._list_visible_sources(column):
            tables = self._select_by_alias(sources, parts[0]) if is_qualifier else []
            bindings = self._find_column(parts[1], tables) if tables else []
            if bindings:
                return bindings, parts[2:]
            bindings = _find_declared(parts[0], sources)
            if bindings:
                return [*guesses, *bindings], parts[1:]
            if not guesses and not is_qualifier:
                guesses = self._find_undeclared(parts[0], sources)
                guessed_fields = parts[1:]
        return guesses, guessed_fields

    def _select_by_alias(self, sources: list[Source], alias: str) -> list[Source]:
        """Return the sources that a qualifier names, looking inside bracketed joins too."""
        selected = []
        for source in sources:
            if source.is_own_aliases:
                continue
            if has_alias(source.node.alias, alias):
                selected.append(source)
            elif source.scope and source.scope.expression.meta.get(IS_BRACKETED_JOIN):
                inner = [self.sources[id(node)] for node in list_sources(source.scope.expression)]
                selected += self._select_by_alias(inner, alias)
        return selected

    def _names_a_source(self, name: str, column: exp.Expr) -> bool:
        """Tell whether a name is the alias of a table or subquery that the column can read."""
        levels = self._list_visible_sources(column)
        return any(self._select_by_alias(sources, name) for sources in levels)

    def _find_column(self, name: str, sources: list[Source]) -> list[Binding]:
        """Return the sources' columns of this name or, if there are none, those that may be it."""
        declared = _find_declared(name, sources)
        if declared:
            return declared
        return self._find_undeclared(name, sources)

    def _find_undeclared(self, name: str, sources: list[Source]) -> list[Binding]:
        """Return the columns that may supply a name which none of the sources declares."""
        bindings = []
        for source in sources:
            if source.is_own_aliases:
                continue
            for candidate in source.columns:
                if candidate.startswith(INPUT_WILDCARD):
                    bindings += self._guess_input_columns(Binding(source, candidate), name)
                elif _may_be_called(candidate, name):
                    bindings.append(Binding(source, candidate, is_declared=False))
        return bindings

    def _guess_input_columns(self, wildcard: Binding, name: str) -> list[Binding]:
        """Return what an undeclared name may stand for, if it is looked up in a wildcard.

        The wildcard is followed back to the open inputs, which are those that may hold undeclared
        columns. Each gives a guess: its column `name`.
        """
        leaves = self.follow_to_inputs(wildcard)
        open_inputs = [leaf.source for leaf in leaves if leaf.name.startswith(WILDCARD)]
        guesses = [Binding(source, name, is_declared=False) for source in open_inputs]
        if len(open_inputs) < len(leaves):  # a UNION pairs the wildcard with declared columns
            guesses.append(replace(wildcard, is_declared=False))
        return guesses

    def _list_visible_sources(self, node: exp.Expr) -> Iterator[list[Source]]:
        """Yield the sources that a name at this place can read, a list for each SELECT outward.

        The last source of a list may be the SELECT's own aliases.
        """
        path = [node]  # from the node up to the child of the SELECT that is looked at
        while path[-1].parent:
            parent = path[-1].parent
            if isinstance(parent, exp.Select) and id(parent) in self.sources:
                yield self._list_sources_for(parent, path)
            path.append(parent)

    def _list_sources_for(self, select: exp.Select, path: list[exp.Expr]) -> list[Source]:
        """Return the sources of one SELECT that a name inside it can read.

        Args:
            select: The SELECT.
            path: The name's node, followed by its ancestors up to a clause of the SELECT.
        """
        clause = path[-1]
        if clause.arg_key == "with_":
            return []
        nodes = list_sources(select)
        if clause.arg_key == "from_":
            return []
        if clause.arg_key == "joins":
            # ON sees the sources up to its own. A joined subquery sees none, unless it is LATERAL.
            is_in_source = path[-2] is clause.this
            if is_in_source and not clause.this.meta.get(IS_LATERAL):
                return []
            own_position = (clause.index or 0) + 1
            visible_count = own_position if is_in_source else own_position + 1
            nodes = nodes[:visible_count]
        sources = [self.sources[id(node)] for node in nodes if not _is_hidden(node, clause)]
        if clause.arg_key in ("joins", "where"):
            return sources
        aliases = self.sources[id(select)]
        if clause.arg_key == "expressions":
            earlier = islice(aliases.columns.items(), clause.index)
            aliases = replace(aliases, columns=dict(earlier))
        return [*sources, aliases]

    def _record_unknown(self, column: exp.Column, parts: list[str]) -> None:
        """Note a name that nothing supplies, which Spark may still know, like `current_user`.

        Args:
            column: The column's node.
            parts: Its name as the user wrote it, split at the dots.

        Raises:
            UnresolvableQuery: If it starts with the alias of a table that we cannot place, as in
                the star of an enclosing query's table.
        """
        identifiers = column.parts[-len(parts) :]
        if len(parts) > 1 and self._names_a_source(parts[0], column):
            self.unknown_names.append(identifiers[1])
            return
        if any(alias.name == parts[0] for alias in column.root().find_all(exp.TableAlias)):
            raise UnresolvableQuery(f"{parts[0]} cannot be followed")
        self.unknown_names.append(identifiers[0])

    def _make_reference(
        self, bindings: list[Binding], scope: Scope | None, written: exp.Column | None = None
    ) -> exp.Expr:
        """Return an expression for a name, given the columns that it may stand for.

        One binding gives that column, and reuses the node `written` if there is one. Several give a
        coalesce if all are declared, and otherwise a call of the made-up function `ONE_OF`.
        """
        if len(bindings) == 1:
            return self._make_column(bindings[0], scope, written)
        columns = [self._make_column(binding, scope) for binding in bindings]
        if all(binding.is_declared for binding in bindings):
            # Spark accepts a name that several tables declare only as the key of a USING.
            # `qualify` writes that as a coalesce too, but not in HAVING or QUALIFY.
            return exp.Coalesce(this=columns[0], expressions=columns[1:])
        return make_marker(ONE_OF, columns)

    def _make_column(
        self, binding: Binding, scope: Scope | None, column: exp.Column | None = None
    ) -> exp.Expr:
        """Return a column that stands for the binding, both for us and for `sqlglot.lineage`.

        The column's table becomes a stand-in that holds the binding, and that is added to the
        sources of the scope. sqlglot's lineage of the column ends there.

        Args:
            binding: What the column stands for.
            scope: The SELECT that holds the column, if any does.
            column: The node to reuse, which keeps its line number.
        """
        stand_in = exp.Table()
        stand_in.meta[_BINDING] = binding
        table_name = f"s{id(stand_in)}"
        if scope:
            scope.sources[table_name] = stand_in
        name = exp.to_identifier(binding.name)
        if column:
            name.update_positions(column.this)
        else:
            column = exp.Column()
        column.args.clear()
        column.set("this", name)
        column.set("table", exp.Identifier(this=table_name))
        self._bindings[id(column)] = (column, binding)  # holding the column keeps its id unique
        return column


def _number_columns(query: exp.Expr) -> dict[str, int]:
    """Return the position of each column of a SELECT or a set operation, by its name."""
    assert isinstance(query, exp.Query)
    return {name: position for position, name in enumerate(query.named_selects)}


def _is_leaf_or_hint(node: exp.Expr) -> bool:
    """Tell whether a node holds no columns to bind. A hint's arguments name tables."""
    return isinstance(node, exp.Column | exp.Star | exp.Hint)


def _is_undotted_name(node: exp.Expr) -> bool:
    return isinstance(node, exp.Column) and not node.table


def _is_hidden(source: exp.Expr, clause: exp.Expr) -> bool:
    """Tell whether a source is the right side of a SEMI or ANTI join, seen from another clause.

    The columns of such a source can be read only in that join's own ON.
    """
    join = source.parent
    return isinstance(join, exp.Join) and join.is_semi_or_anti_join and join is not clause


def _find_declared(name: str, sources: list[Source]) -> list[Binding]:
    """Return the columns of this name. A table's column wins over a SELECT's own alias."""
    bindings = [Binding(source, name) for source in sources if name in source.columns]
    of_tables = [binding for binding in bindings if not binding.source.is_own_aliases]
    return of_tables or bindings


def _may_be_called(column: str, name: str) -> bool:
    """Tell whether a source's column, which we call `column`, may be what a query calls `name`.

    That can be so if we made the column's name up: for a projection without an alias, for the
    result of `explode`, or for a wildcard.
    """
    if column.startswith(UNNAMED):
        return not name.isidentifier()  # such as `upper(email)`
    if column == "col":
        return name in ("key", "value")  # `explode` of a MAP
    return column.startswith(WILDCARD)


def _flatten_set_operation(scope: Scope) -> None:
    """Make the SELECTs that give a set operation its values the direct children of its scope.

    `sqlglot.lineage` recurses into both sides of each operation. That overflows the stack on a
    UNION of a thousand branches, and counts the right side of EXCEPT, which only removes rows.
    """
    if not scope.set_operation_scopes:
        return
    left, right = scope.set_operation_scopes
    branches = list(left.set_operation_scopes or [left])
    if not isinstance(scope.expression, exp.Except):
        branches += right.set_operation_scopes or [right]
    scope.set_operation_scopes = branches
