"""Follows columns through one parsed query, in a single pass over its tree."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import or_

from sqlglot import exp

from dkops_assets.contracts.types.spark_types import Type, parse_type
from dkops_assets.graph.model import Key
from dkops_assets.graph.sql.copies import Copy, Tidying

ColumnRef = tuple[Key, str]
# For each way in which a value can come about, the fields that it then equals. A constant adds no way.
Copies = frozenset[frozenset[Copy]]
_COMPUTED: Copies = frozenset({frozenset()})

# Expressions whose result shows no value of their arguments. Any other may, in whole or in part.
_HIDING = (
    *(exp.MD5, exp.MD5Digest, exp.SHA, exp.SHA2, exp.Length, exp.ArraySize, exp.ArrayContains),
    *(
        exp.Count,
        exp.CountIf,
        exp.ApproxDistinct,
        exp.Sum,
        exp.Avg,
        exp.Corr,
        exp.CovarPop,
        exp.CovarSamp,
    ),
    *(exp.Stddev, exp.StddevPop, exp.StddevSamp, exp.Variance, exp.VariancePop),
    *(
        exp.Predicate,
        exp.Connector,
        exp.Not,
        exp.RegexpLike,
        exp.StartsWith,
        exp.EndsWith,
        exp.Contains,
    ),
)
_HIDING_FUNCTIONS = (
    "hash",
    "xxhash64",
    "crc32",
    "aes_encrypt",
    "mask",
    "try_sum",
    "try_avg",
    "mean",
    "std",
)
_ONLY_FIRST_SHOWS = (
    exp.Window,
    exp.ArgMax,
    exp.ArgMin,
    exp.Nullif,
    exp.Bracket,
    exp.Filter,
    exp.Order,
)
# Expressions that give a value of their first argument.
_PASSING = (
    *(exp.Nullif, exp.Paren, exp.Alias, exp.Window, exp.IgnoreNulls),
    *(
        exp.Min,
        exp.Max,
        exp.First,
        exp.Last,
        exp.AnyValue,
        exp.ArgMax,
        exp.ArgMin,
        exp.FirstValue,
        exp.LastValue,
    ),
)
_FILTERS = ("where", "having", "qualify")
_FIELDS = "*"  # one column of this name stands for the fields of a STRUCT, as the query does not name them
_NOT_CLAUSES = ("expressions", "from_", "joins", "laterals", "with_")


@dataclass(frozen=True)
class Origin:
    sources: frozenset[ColumnRef] = frozenset()
    shown: frozenset[ColumnRef] = (
        frozenset()
    )  # the sources whose values can be read from the result
    plain: bool = False  # one source, at most renamed
    copies: Copies = _COMPUTED

    @staticmethod
    def copy_of(key: Key, column: str) -> "Origin":
        only = frozenset({(key, column)})
        return Origin(only, only, True, frozenset({frozenset({Copy(key, column.lower())})}))

    def __or__(self, other: "Origin") -> "Origin":
        return Origin(
            self.sources | other.sources,
            self.shown | other.shown,
            copies=self.copies | other.copies,
        )

    def joined_to(self, other: "Origin", side: str) -> "Origin":
        """The one column that USING makes of two."""
        if side:
            return replace(
                self | other, copies={"LEFT": self, "RIGHT": other}.get(side, self | other).copies
            )
        return replace(
            self | other, copies=frozenset(one | two for one in self.copies for two in other.copies)
        )


@dataclass
class Relation:
    columns: list[tuple[str, Origin]] = field(default_factory=list)  # names in lower case
    open: tuple[Key, ...] = ()  # inputs that may supply columns that nobody declared

    def declared(self, name: str) -> Origin | None:
        return next((origin for known, origin in self.columns if known == name), None)

    def find(self, name: str) -> Origin | None:
        if declared := self.declared(name):
            return declared
        possible = [origin for known, origin in self.columns if known == _FIELDS]
        if self.open:
            possible.append(Origin.copy_of(self.open[0], name))
        return reduce(or_, possible) if possible else None

    def widened(self, width: int) -> "Relation":
        """Return the relation with this many columns, if it has a STRUCT's fields to fill the missing places."""
        for place, column in enumerate(self.columns):
            if column[0] == _FIELDS:
                filling = [column] * (width - len(self.columns))
                return Relation([*self.columns[:place], *filling, *self.columns[place:]], self.open)
        return self


@dataclass
class _Scope:
    ctes: dict[str, Relation]
    outer: "_Scope | None" = None
    tables: dict[str, Relation] = field(default_factory=dict)
    joined: Relation = field(default_factory=Relation)
    aliases: Relation = field(
        default_factory=Relation
    )  # Spark lets a projection use an earlier one


@dataclass
class Tracer:
    table: Callable[[tuple[str, ...]], Relation]
    mentioned: set[ColumnRef] = field(default_factory=set)  # in any clause
    filtering: set[ColumnRef] = field(default_factory=set)  # in a clause that chooses rows
    reshapes: bool = False  # it joins, groups, explodes or unites rows

    def trace(self, query: exp.Expr) -> Relation:
        return self._query(query, _Scope({}))

    def trace_expression(self, expression: exp.Expr, over: Relation) -> Origin:
        return self._expression(expression, _Scope({}, joined=over))

    def _query(self, node: exp.Expr, outer: _Scope) -> Relation:
        scope = _Scope(dict(outer.ctes), outer)
        for cte in getattr(node, "ctes", ()):
            scope.ctes[cte.alias.lower()] = _renamed(
                self._query(cte.this, scope), cte.alias_column_names
            )
        if isinstance(node, exp.Select):
            return self._select(node, scope)
        if isinstance(node, exp.SetOperation):
            return self._set_operation(node, scope)
        if isinstance(node, exp.Subquery):
            return self._query(node.this, scope)
        if isinstance(node, exp.Table):
            self._add_source(node, scope)
        return scope.joined

    def _set_operation(self, node: exp.SetOperation, scope: _Scope) -> Relation:
        self.reshapes = True
        branches = []
        left: exp.Expr = node
        while isinstance(
            left, exp.SetOperation
        ):  # a loop, as generated SQL unites hundreds of branches
            branches.append((left, self._query(left.expression, scope)))
            left = left.this
        result = self._query(left, scope)
        for operation, right in reversed(branches):
            if operation.args.get("distinct") or not isinstance(operation, exp.Union):
                self._mention(origin for _, origin in (*result.columns, *right.columns))
            if not isinstance(operation, exp.Except):
                result, right = (
                    result.widened(len(right.columns)),
                    right.widened(len(result.columns)),
                )
                pairs = zip(result.columns, right.columns, strict=False)
                united = [(name, first | second) for (name, first), (_, second) in pairs]
                united += result.columns[len(united) :]
                if (
                    len(result.columns) != len(right.columns) or right.open or result.open
                ):  # their places are not known
                    united = [(name, replace(origin, copies=_COMPUTED)) for name, origin in united]
                result = Relation(united, result.open + right.open)
        return result

    def _select(self, node: exp.Select, scope: _Scope) -> Relation:
        if source := node.args.get("from_"):
            self._add_source(source.this, scope)
        self._add_joins(node, scope)
        result = scope.aliases
        for projection in node.expressions:
            if isinstance(projection, exp.Star | exp.Column) and projection.is_star:
                expanded = self._star(projection, scope)
                result.columns += expanded.columns
                result.open += expanded.open
            elif isinstance(projection, exp.Aliases):
                origin = self._expression(projection.this, scope)
                result.columns += _generated(
                    projection.this, [alias.name for alias in projection.aliases], origin
                )
            elif isinstance(projection, exp.Inline):
                result.columns.append(_fields_of(self._expression(projection, scope)))
            else:
                name = (
                    "col" if isinstance(projection, exp.Explode) else projection.output_name.lower()
                )
                result.columns.append((name, self._expression(projection, scope)))
        for name, clause in node.args.items():
            if name not in _NOT_CLAUSES:
                for part in clause if isinstance(clause, list) else [clause]:
                    if isinstance(part, exp.Expr):
                        origin = self._expression(part, scope)
                        if name in _FILTERS:
                            self.filtering |= origin.sources
        if node.args.get("distinct"):
            self._mention(origin for _, origin in result.columns)
        self.reshapes |= bool(node.args.get("group"))
        return result

    def _add_joins(self, node: exp.Expr, scope: _Scope) -> None:
        for lateral in node.args.get("laterals") or ():
            self._add_source(lateral, scope)
        for join in node.args.get("joins") or ():
            self.reshapes = True
            left = Relation(list(scope.joined.columns), scope.joined.open)
            right = self._add_source(join.this, scope)
            shared = [name.name.lower() for name in join.args.get("using") or ()]
            if join.method == "NATURAL":
                shared = [name for name, _ in left.columns if right.declared(name)]
            if condition := join.args.get("on"):
                self._join_condition(condition, scope)
            if shared:
                keys = [
                    (
                        name,
                        (left.find(name) or Origin()).joined_to(
                            right.find(name) or Origin(), join.side
                        ),
                    )
                    for name in shared
                ]
                self._mention(origin for _, origin in keys)
                scope.joined.columns = keys + [
                    column for column in scope.joined.columns if column[0] not in shared
                ]
            if join.kind in ("SEMI", "ANTI"):
                scope.joined = left

    def _join_condition(self, condition: exp.Expr, scope: _Scope) -> None:
        """A part that compares with a constant, as `p.kind = 'customer'` does, chooses rows like a WHERE."""
        condition = condition.unnest()
        for part in condition.flatten() if isinstance(condition, exp.And) else [condition]:
            origin = self._expression(part, scope)
            pairs_columns = (
                isinstance(part, exp.Binary)
                and part.left.find(exp.Column)
                and part.right.find(exp.Column)
            )
            is_between_columns = isinstance(part, exp.Between) and part.args["low"].find(exp.Column)
            if isinstance(part, exp.Or) or not (pairs_columns or is_between_columns):
                self.filtering |= origin.sources

    def _add_source(self, node: exp.Expr, scope: _Scope) -> Relation:
        name = node.alias
        if isinstance(node, exp.Table) and not isinstance(node.this, exp.Func):
            parts, name = tuple(part.name for part in node.parts), name or node.name
            relation = (
                scope.ctes.get(parts[0].lower()) if len(parts) == 1 else None
            ) or self.table(parts)
            relation = _renamed(relation, node.alias_column_names)
        elif isinstance(node, exp.Subquery) and isinstance(node.this, exp.Table) and not name:
            return self._add_source(node.this, scope)  # joins in brackets
        elif isinstance(node, exp.Subquery) or isinstance(node.this, exp.Subquery):
            relation = _renamed(self._query(node.this, scope), node.alias_column_names)
        else:  # VALUES, or a generator such as explode
            self.reshapes = True
            origin = (
                self._expression(node.this, scope) if isinstance(node.this, exp.Expr) else Origin()
            )
            relation = Relation(_generated(node.this, node.alias_column_names or ["col"], origin))
            if isinstance(node.this, exp.Inline) and not node.alias_column_names:
                relation = Relation([_fields_of(origin)])
        for pivot in node.args.get("pivots") or ():
            relation, name = self._pivot(pivot, relation), pivot.alias or name
        scope.tables[name.lower()] = relation
        scope.joined = Relation(
            scope.joined.columns + relation.columns, scope.joined.open + relation.open
        )
        self._add_joins(node, scope)
        return relation

    def _pivot(self, pivot: exp.Expr, source: Relation) -> Relation:
        """Every column is read: those that the clause does not name are grouped by."""
        self.reshapes = True
        self._mention(origin for _, origin in source.columns)
        named = {identifier.name.lower() for identifier in pivot.find_all(exp.Identifier)}
        used = frozenset(
            ref for name, origin in source.columns if name in named for ref in origin.sources
        )
        made = [column.name.lower() for column in pivot.args.get("columns") or ()]
        made = made or sorted(name for name in named if not source.declared(name))
        kept = [column for column in source.columns if column[0] not in named]
        shown = used
        if not pivot.args.get("unpivot"):
            shown = frozenset(
                ref
                for value in pivot.expressions
                for ref in self.trace_expression(value, source).shown
            )
        origin = Origin(used, shown)
        return Relation(kept + [(name, origin) for name in made], source.open)

    def _star(self, node: exp.Expr, scope: _Scope) -> Relation:
        star, relation = node, scope.joined
        if isinstance(node, exp.Column):
            star = node.this
            if node.table.lower() not in scope.tables:
                struct = self._column([part.name.lower() for part in node.parts[:-1]], scope)
                self.reshapes = True
                return Relation([_fields_of(struct)] if struct else [])
            relation = scope.tables[node.table.lower()]
        left_out = {column.name.lower() for column in star.args.get("except_") or ()}
        return Relation(
            [column for column in relation.columns if column[0] not in left_out], relation.open
        )

    def _expression(self, node: exp.Expr, scope: _Scope) -> Origin:
        while isinstance(node, exp.Alias | exp.Paren):
            node = node.this
        origins = list(self._leaves(node, scope))
        if isinstance(node, exp.Column) and origins:
            return origins[0][0]
        return Origin(
            frozenset(ref for origin, _ in origins for ref in origin.sources),
            frozenset(ref for origin, shows in origins if shows for ref in origin.shown),
            copies=self._copies(node, scope),
        )

    def _copies(self, node: exp.Expr, scope: _Scope) -> Copies:
        if isinstance(node, exp.Column) and not node.is_star:
            return (
                self._column([part.name.lower() for part in node.parts], scope) or Origin()
            ).copies
        if isinstance(node, _PASSING) and isinstance(node.this, exp.Expr):
            return self._copies(node.this, scope)
        if isinstance(node, exp.Explode | exp.Filter):
            return in_part(self._copies(node.this, scope))
        if step := _step_of(node):
            argument = node.expressions[0] if isinstance(node, exp.Anonymous) else node.this
            return _changed(
                self._copies(argument, scope), lambda copy: replace(copy, steps=(*copy.steps, step))
            )
        if isinstance(node, exp.Dot) and isinstance(node.expression, exp.Identifier):
            return _within(self._copies(node.this, scope), [node.name])
        if isinstance(node, exp.Bracket):
            fields = [index.name for index in node.expressions if index.is_string]
            copies = _within(self._copies(node.this, scope), fields)
            return copies if fields else in_part(copies)
        if isinstance(node, exp.Coalesce | exp.Case | exp.If):
            branches = (child for child in node.iter_expressions() if _shows(node, child))
            copies = frozenset(way for child in branches for way in self._copies(child, scope))
            only_fills_nulls = isinstance(node, exp.Coalesce) and len(copies) == 1
            return copies if only_fills_nulls else in_part(copies)
        return frozenset() if isinstance(node, exp.Null | exp.Literal) else _COMPUTED

    def _leaves(self, root: exp.Expr, scope: _Scope) -> Iterator[tuple[Origin, bool]]:
        """What an expression reads, and whether each value shows in its result."""
        waiting = [(root, True)]
        while waiting:
            node, shows = waiting.pop()
            if isinstance(node, exp.Query):
                yield from ((origin, shows) for _, origin in self._query(node, scope).columns)
            elif isinstance(node, exp.Star | exp.Column) and node.is_star:
                if not isinstance(node.parent, exp.Count):
                    self._mention(
                        origins := [origin for _, origin in self._star(node, scope).columns]
                    )
                    yield from ((origin, shows) for origin in origins)
            elif isinstance(node, exp.Column):
                if origin := self._column([part.name.lower() for part in node.parts], scope):
                    yield origin, shows
            else:
                waiting += [
                    (child, shows and _shows(node, child)) for child in node.iter_expressions()
                ]

    def _column(self, parts: list[str], innermost: _Scope) -> Origin | None:
        scope: _Scope | None = innermost
        while scope:
            # `column`, `table.column` or `domain.table.column`, then any fields of a STRUCT
            at = next(
                (index + 1 for index, part in enumerate(parts[:-1][:2]) if part in scope.tables), 0
            )
            if at:
                origin = scope.tables[parts[at - 1]].find(parts[at])
            else:
                name = parts[0]
                origin = (
                    scope.joined.declared(name)
                    or scope.aliases.declared(name)
                    or scope.joined.find(name)
                )
            if origin:
                self.mentioned |= origin.sources
                fields = parts[at + 1 :]
                return (
                    replace(origin, plain=False, copies=_within(origin.copies, fields))
                    if fields
                    else origin
                )
            scope = scope.outer
        return None

    def _mention(self, origins: Iterable[Origin]) -> None:
        self.mentioned.update(ref for origin in origins for ref in origin.sources)


def in_part(copies: Copies) -> Copies:
    """Return the copies for a result that takes only some of their values, such as one element of an array."""
    return _changed(copies, lambda copy: replace(copy, is_whole=False))


def _step_of(node: exp.Expr) -> Tidying | Type | None:
    """Return the trimming, change of case or cast that an expression performs, or None if it does something else."""
    if isinstance(node, exp.Lower | exp.Initcap):  # initcap joins the same spellings as lower
        return "lower"
    if isinstance(node, exp.Upper):
        return "upper"
    if isinstance(node, exp.Trim):
        trims_spaces = not node.expression or (
            node.expression.is_string and node.expression.name == " "
        )
        return "trim" if trims_spaces else None
    if (
        isinstance(node, exp.Anonymous)
        and node.name.lower() == "btrim"
        and len(node.expressions) == 1
    ):
        return "trim"
    if isinstance(node, exp.Cast):
        return _type_of_cast(node)
    return None


def _type_of_cast(cast: exp.Cast) -> Type | None:
    """Return None for a type that no identifier has, such as an interval or a STRUCT."""
    text = cast.to.sql("spark")
    try:
        kind = parse_type(
            "DECIMAL(10,0)" if text == "DECIMAL" else text
        )  # a contract's default is wider than Spark's
    except ValueError:
        return None
    return None if kind.is_nested else kind


def _generated(
    generator: exp.Expr | None, names: list[str], origin: Origin
) -> list[tuple[str, Origin]]:
    """An element's position is no copy of it."""
    first = replace(origin, copies=_COMPUTED) if isinstance(generator, exp.Posexplode) else origin
    return [(name.lower(), origin if index else first) for index, name in enumerate(names)]


def _fields_of(struct: Origin) -> tuple[str, Origin]:
    return _FIELDS, Origin(struct.sources, struct.shown)


def _within(copies: Copies, fields: list[str]) -> Copies:
    deeper = tuple(map(str.lower, fields))
    return _changed(copies, lambda copy: replace(copy, path=copy.path + deeper))


def _changed(copies: Copies, change: Callable[[Copy], Copy]) -> Copies:
    return frozenset(frozenset(map(change, way)) for way in copies)


def _shows(parent: exp.Expr, child: exp.Expr) -> bool:
    if isinstance(parent, exp.Case | exp.If):
        return child.arg_key != "this"  # the condition
    if isinstance(parent, _HIDING) or (
        isinstance(parent, exp.Anonymous) and parent.name.lower() in _HIDING_FUNCTIONS
    ):
        return False
    return child.arg_key == "this" or not isinstance(parent, _ONLY_FIRST_SHOWS)


def _renamed(relation: Relation, names: list[str]) -> Relation:
    if not names:
        return relation
    origins = [origin for _, origin in relation.widened(len(names)).columns] + [Origin()] * len(
        names
    )
    return Relation([(name.lower(), origin) for name, origin in zip(names, origins, strict=False)])
