"""Follows a slice through a query, to show that each result row is made of one slice's rows.

Every value is written as a term over the inputs' own columns, so two spellings of a value are equal however many
subqueries and aliases lie between them.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count, takewhile

from sqlglot import exp

from dkops_assets.graph.model import Entity, Input, Key, input_named
from dkops_assets.graph.sql.parser import DIALECT, Query, columns_in, parse_expression
from dkops_assets.graph.technical_columns import column_names


class AcrossSlices(Exception):
    def __init__(self, cause: str, node: exp.Expr) -> None:
        self.cause = cause
        self.line: int = next((part.meta["line"] for part in node.walk() if "line" in part.meta), 1)


@dataclass(frozen=True)
class _Term:
    name: str
    arguments: tuple[_Term, ...] = ()
    varies: bool = False  # a column, as opposed to a constant or a function of its arguments

    def through(self, known: Mapping[_Term, _Term]) -> _Term | None:
        """The same value in other terms. None if it does not follow from those that are known."""
        if self in known or self.varies:
            return known.get(self)
        arguments = [argument.through(known) for argument in self.arguments]
        return _Term(self.name, tuple(filter(None, arguments))) if all(arguments) else None


_Slices = tuple[frozenset[_Term], ...]  # for each slice column, the terms that give it in every row
_Columns = list[tuple[str, _Term]]
_WITHIN_DAY = "truncated"
_Pairs = Sequence[tuple[_Term, _Term]]


@dataclass(frozen=True)
class _Relation:
    columns: _Columns
    slices: _Slices | None = None  # None: no sliced input is behind it


@dataclass
class _Scope:
    ctes: Mapping[str, exp.CTE]
    outer: _Scope | None = None
    tables: dict[str, _Columns] = field(default_factory=dict)
    columns: _Columns = field(default_factory=list)
    slices: _Slices | None = None
    matched: list[tuple[_Term, _Term]] = field(
        default_factory=list
    )  # by outer joins: equal, or the second is null

    def find(self, parts: list[str]) -> _Term | None:
        for start in (1, 2, 0):  # table.column, domain.table.column, column.field
            columns = (
                self.tables.get(parts[start - 1], [])
                if 0 < start < len(parts)
                else []
                if start
                else self.columns
            )
            if found := next((term for name, term in columns if name == parts[start]), None):
                return (
                    _Term("field", (found, *map(_Term, parts[start + 1 :])))
                    if parts[start + 1 :]
                    else found
                )
        return self.outer.find(parts) if self.outer else None


def unproven_columns(entity: Entity, query: Query, entities: Mapping[Key, Entity]) -> list[str]:
    """Raises AcrossSlices. Returns the slice columns that the result is not seen to take from the inputs' slices."""
    proof = _Proof(entity, entities)
    result = proof.relation(query.tree, _Scope({}))
    every_cte = _Scope({cte.alias.lower(): cte for cte in query.tree.find_all(exp.CTE, bfs=False)})
    for table in query.all_of(exp.Table):
        cte, source = table.find_ancestor(exp.CTE), proof.input_of(table)
        if id(table) in proof.followed or (cte and id(cte) not in proof.followed):
            continue
        if (source and entity.slice_of(source)) or proof.relation(table, every_cte).slices:
            raise AcrossSlices(f"{table.name} is read where its slice cannot be followed", table)
    given = dict(reversed(result.columns))
    return [
        name
        for name, terms in zip(entity.slice_by, result.slices or (), strict=False)
        if given.get(name.lower()) not in terms
    ]


class _Proof:
    def __init__(self, entity: Entity, entities: Mapping[Key, Entity]) -> None:
        self.entity, self.entities, self.numbers = entity, entities, count()
        self.followed: set[int] = set()  # the ids of tables and CTEs

    def input_of(self, table: exp.Table) -> Input | None:
        return input_named(
            self.entity.inputs, self.entity.key.domain, tuple(part.name for part in table.parts)
        )

    def fresh(self) -> _Term:
        return _Term(str(next(self.numbers)), varies=True)

    def relation(self, node: exp.Expr, around: _Scope) -> _Relation:
        scope = _Scope(
            {**around.ctes, **{cte.alias.lower(): cte for cte in getattr(node, "ctes", ())}}, around
        )
        if not isinstance(node, exp.Select) and (joins := node.args.get("joins")):
            raise AcrossSlices("A join in brackets cannot be followed", joins[0])
        if isinstance(node, exp.Select):
            result = self._select(node, scope)
        elif isinstance(node, exp.SetOperation):
            result = self._set_operation(node, scope)
        elif isinstance(node, exp.Table):
            result = self._table(node, scope)
        elif isinstance(node, exp.Subquery | exp.Lateral) and isinstance(
            node.this, exp.Query | exp.Table
        ):
            result = self.relation(node.this, scope)
        else:
            result = _Relation([])
        for key, words in (("limit", "LIMIT"), ("offset", "OFFSET"), ("sample", "TABLESAMPLE")):
            if result.slices and (clause := node.args.get(key)):
                raise AcrossSlices(f"{words} chooses among all rows", clause)
        for pivot in node.args.get("pivots") or ():
            used = {column.name.lower() for column in pivot.find_all(exp.Column)}
            result = replace(
                result, columns=[column for column in result.columns if column[0] not in used]
            )
            if not pivot.args.get("unpivot"):
                _require(
                    result.slices,
                    (term for _, term in result.columns),
                    "PIVOT does not keep the slice",
                    pivot,
                )
        return self._renamed(result, node.alias_column_names)

    def _renamed(self, relation: _Relation, names: list[str]) -> _Relation:
        terms = [term for _, term in relation.columns]
        columns = [
            (name.lower(), terms[at] if at < len(terms) else self.fresh())
            for at, name in enumerate(names)
        ]
        return replace(relation, columns=columns) if names else relation

    def _table(self, node: exp.Table, scope: _Scope) -> _Relation:
        self.followed.add(id(node))
        if len(node.parts) == 1 and (cte := scope.ctes.get(node.name.lower())):
            self.followed.add(id(cte))
            earlier = dict(takewhile(lambda named: named[1] is not cte, scope.ctes.items()))
            result = self.relation(cte.this, _Scope(earlier))
            calls_itself = any(
                table.name.lower() == cte.alias.lower() for table in cte.find_all(exp.Table)
            )
            if result.slices and calls_itself and cte.parent and cte.parent.args.get("recursive"):
                raise AcrossSlices(f"{cte.alias} is recursive", cte)
            return self._renamed(result, cte.alias_column_names)
        if not (source := self.input_of(node)):
            return _Relation([])
        table, expressions = (
            self.entities.get(source.key),
            [*map(parse_expression, self.entity.slice_of(source) or ())],
        )
        names = [
            *(column_names(table) if table else ()),
            *(name for e in expressions for name in columns_in(e)),
        ]
        columns = [(name, self.fresh()) for name in dict.fromkeys(map(str.lower, names))]
        slices = []
        for name, expression in zip(self.entity.slice_by, expressions, strict=False):
            term, column = (
                self.term(expression, _Scope({}, columns=columns)),
                self.entity.table.column(name),
            )
            assert column
            slices.append(
                frozenset(
                    {term, _cast(term, exp.DataType.build(column.data_type.sql, dialect=DIALECT))}
                )
            )
        return _Relation(columns, tuple(slices) or None)

    def _select(self, select: exp.Select, scope: _Scope) -> _Relation:
        if first := select.args.get("from_"):
            self._join(first.this, None, select, scope)
        for join in select.args.get("joins") or ():
            self._join(join.this, join, select, scope)
        for lateral in select.args.get("laterals") or ():
            scope.columns = [
                *scope.columns,
                *((name.lower(), self.fresh()) for name in lateral.alias_column_names),
            ]
        around = scope.outer
        while around and not around.slices:
            around = around.outer
        if around and _are_tied(
            scope.slices, around.slices, self._equalities(select.args.get("where"), scope)
        ):
            scope.slices = (
                None  # a subquery that stays in the slice of the row that it is asked about
            )
        projected: _Columns = []
        for projection in select.expressions:
            if projection.is_star:
                projected += self._starred(projection, scope)
            else:
                projected.append((projection.output_name.lower(), self.term(projection, scope)))
                scope.columns = [
                    *scope.columns,
                    projected[-1],
                ]  # a later expression may use the alias
        self._grouping(select, scope, projected)
        for node in select.walk(
            prune=lambda node: node is not select and isinstance(node, exp.Query | exp.From)
        ):
            if isinstance(node, exp.Window) and node.arg_key != "windows":
                keys = (self.term(key, scope) for key in _partition_of(node, select))
                _require(scope.slices, keys, "A window is not partitioned by the slice", node)
            elif isinstance(node, exp.Query) and node is not select and not _is_source(node):
                self._subquery(node, scope)
        if select.args.get("distinct"):
            _require(
                scope.slices,
                (term for _, term in projected),
                "DISTINCT leaves the slice out",
                select,
            )
        return _Relation(projected, scope.slices)

    def _starred(self, projection: exp.Expr, scope: _Scope) -> _Columns:
        table, star = projection.text("table").lower(), projection.find(exp.Star)
        left_out = {column.name.lower() for column in (star and star.args.get("except_")) or ()}
        return [
            pair
            for pair in (scope.tables.get(table, []) if table else scope.columns)
            if pair[0] not in left_out
        ]

    def _subquery(self, query: exp.Expr, scope: _Scope) -> None:
        inner, pairs = self.relation(query, scope), []
        if isinstance(query.parent, exp.In) and _only_filters(query.parent):
            asked = query.parent.this
            values = asked.expressions if isinstance(asked, exp.Tuple) else [asked]
            pairs = [
                (self.term(value, scope), term)
                for value, (_, term) in zip(values, inner.columns, strict=False)
            ]
        if inner.slices and not _are_tied(inner.slices, scope.slices, pairs):
            raise AcrossSlices(
                "A subquery reads a sliced input, and does not match on the slice", query
            )

    def _grouping(self, select: exp.Select, scope: _Scope, projected: _Columns) -> None:
        if not (group := select.args.get("group")):
            if aggregate := next(
                (node for e in select.expressions for node in _aggregates(e)), None
            ):
                _require(scope.slices, (), "An aggregate has no GROUP BY", aggregate)
            return
        keys = [
            key
            for key in group.expressions
            if not isinstance(key, exp.Rollup | exp.Cube | exp.GroupingSets)
        ]
        keys = [
            inner
            for key in keys
            for inner in (key.expressions if isinstance(key, exp.Tuple) else [key])
        ]
        if group.args.get("all"):
            keys = [
                projection for projection in select.expressions if not any(_aggregates(projection))
            ]
        elif group.args.get("grouping_sets") or any(
            not e.expressions for e in group.find_all(exp.Rollup, exp.Cube)
        ):
            keys = []  # as in `a, b WITH ROLLUP`, where each key is also left out
        terms = [
            projected[int(key.name) - 1][1]
            if key.is_int and 0 < int(key.name) <= len(projected)
            else self.term(key, scope)
            for key in keys
        ]
        for sets in group.find_all(exp.GroupingSets):
            members = [s.expressions if isinstance(s, exp.Tuple) else [s] for s in sets.expressions]
            terms += set.intersection(
                *({self.term(key, scope) for key in member} for member in members)
            )
        _require(scope.slices, terms, "GROUP BY leaves the slice out of some groups", group)

    def _join(
        self, node: exp.Expr, join: exp.Join | None, select: exp.Select, scope: _Scope
    ) -> None:
        before = (
            replace(scope, outer=None)
            if isinstance(node, exp.Lateral)
            else replace(scope.outer or scope)
        )
        right, left = (
            self.relation(node, replace(before, ctes=scope.ctes)),
            _Relation(scope.columns, scope.slices),
        )
        scope.tables[node.alias_or_name.lower()] = right.columns
        scope.columns = [*left.columns, *right.columns]
        if not join:
            scope.slices = right.slices
        else:
            side = "LEFT" if join.kind in ("SEMI", "ANTI") else join.side
            ours, theirs = dict(reversed(left.columns)), dict(reversed(right.columns))
            using = (
                ours
                if join.method == "NATURAL"
                else [name.name.lower() for name in join.args.get("using") or ()]
            )
            shared = {
                name: (ours[name], theirs[name])
                for name in using
                if name in ours and name in theirs
            }
            pairs = [*shared.values(), *self._equalities(join.args.get("on"), scope)]
            pairs += [] if side else self._equalities(select.args.get("where"), scope)
            strict = isinstance(on := join.args.get("on"), exp.Expr) and not on.find(exp.NullSafeEQ)
            through = (
                [(a, d) for a, b in scope.matched for c, d in _both_ways(pairs) if b == c]
                if strict
                else []
            )
            scope.slices = _joined(left.slices, right.slices, side, [*pairs, *through], join)
            if side == "LEFT":
                own = {term for _, term in right.columns}
                scope.matched += [
                    (one, other) for one, other in _both_ways([*pairs, *through]) if other in own
                ]
            merged = [(name, _kept(side, *pair)) for name, pair in shared.items()]
            offered = left.columns if join.kind in ("SEMI", "ANTI") else scope.columns
            scope.columns = merged + [column for column in offered if column[0] not in shared]

    def _set_operation(self, node: exp.SetOperation, scope: _Scope) -> _Relation:
        left, right = self.relation(node.this, scope), self.relation(node.expression, scope)
        if not left.slices and not right.slices:
            return _Relation([(name, self.fresh()) for name, _ in left.columns])
        if left.slices and not right.slices and not isinstance(node, exp.Union):
            _require(
                left.slices,
                (term for _, term in left.columns),
                f"{node.key.upper()} leaves the slice out",
                node,
            )
            return left
        if not left.slices or not right.slices:
            raise AcrossSlices(f"One side of {node.key.upper()} reads no sliced input", node)
        columns, sides = [(name, self.fresh()) for name, _ in left.columns], []
        for side in (left, right):
            known = {
                old: new
                for (_, old), (_, new) in reversed([*zip(side.columns, columns, strict=False)])
            }
            sides.append(
                [
                    frozenset(filter(None, (t.through(known) for t in terms)))
                    for terms in side.slices or ()
                ]
            )
        slices = tuple(one & other for one, other in zip(*sides, strict=True))
        if not all(slices) and (node.args.get("distinct") or not isinstance(node, exp.Union)):
            raise AcrossSlices(f"{node.key.upper()} compares rows without their slice", node)
        return _Relation(columns, slices)

    def _equalities(self, condition: exp.Expr | None, scope: _Scope) -> list[tuple[_Term, _Term]]:
        if isinstance(condition, exp.Where | exp.Paren):
            return self._equalities(condition.this, scope)
        if isinstance(condition, exp.And):
            return [
                *self._equalities(condition.this, scope),
                *self._equalities(condition.expression, scope),
            ]
        if isinstance(condition, exp.EQ | exp.NullSafeEQ):
            return [(self.term(condition.this, scope), self.term(condition.expression, scope))]
        return []

    def term(self, node: object, scope: _Scope) -> _Term:
        if isinstance(node, list):
            return _Term("list", tuple(self.term(item, scope) for item in node))
        if not isinstance(node, exp.Expr):
            return _Term(repr(node))
        if isinstance(node, exp.Alias | exp.Paren):
            return self.term(node.this, scope)
        if isinstance(node, exp.Column):
            return scope.find([part.name.lower() for part in node.parts]) or self.fresh()
        if isinstance(node, exp.Query | exp.Window):
            return self.fresh()
        given = {key: value for key, value in sorted(node.args.items()) if value and key != "safe"}
        if isinstance(node, exp.Cast):
            return _cast(self.term(node.this, scope), node.to)
        if isinstance(node, exp.Date | exp.TsOrDsToDate) and len(given) == 1:
            return _cast(self.term(node.this, scope), exp.DataType.build("DATE"))
        if isinstance(node, exp.Coalesce):
            return _coalesced(
                *(self.term(value, scope) for value in (node.this, *node.expressions))
            )
        if isinstance(node, exp.TimestampTrunc) and node.text("unit").upper() in (
            "DAY",
            "HOUR",
            "MINUTE",
            "SECOND",
        ):
            return _Term(
                _WITHIN_DAY, (self.term(node.this, scope), _Term(node.text("unit").upper()))
            )
        if isinstance(node, exp.Anonymous):
            given["this"] = node.name.lower()
        return _Term(
            f"{node.key}{list(given)}", tuple(self.term(value, scope) for value in given.values())
        )


def _cast(term: _Term, to: exp.Expr) -> _Term:
    name = f"cast to {to.sql(DIALECT)}"
    return term if term.name == name else _Term(name, (term,))


def _coalesced(*terms: _Term) -> _Term:
    flat = (
        inner
        for term in terms
        for inner in (term.arguments if term.name == "coalesce" else (term,))
    )
    return _Term("coalesce", tuple(flat))


def _dates_of(key: _Term) -> list[_Term]:
    """A time that is cut to a day, or less, still tells its date."""
    return [_cast(key.arguments[0], exp.DataType.build("DATE"))] if key.name == _WITHIN_DAY else []


def _is_source(query: exp.Expr) -> bool:
    return query.arg_key == "this" and isinstance(query.parent, exp.Join | exp.CTE)


def _only_filters(condition: exp.Expr) -> bool:
    """Elsewhere null is not false, and whether IN is null depends on the rows of every slice."""
    while isinstance(condition.parent, exp.And | exp.Paren):
        condition = condition.parent
    return isinstance(condition.parent, exp.Where | exp.Having | exp.Join)


def _aggregates(node: exp.Expr) -> Iterator[exp.Expr]:
    found = node.walk(prune=lambda inner: isinstance(inner, exp.Query | exp.Window))
    return (inner for inner in found if isinstance(inner, exp.AggFunc))


def _partition_of(window: exp.Window, select: exp.Select) -> list[exp.Expr]:
    named = {other.name.lower(): other for other in select.args.get("windows") or ()}
    while (name := window.text("alias").lower()) in named:
        window = named.pop(name)
    return list(window.args.get("partition_by") or ())


def _require(slices: _Slices | None, keys: Iterable[_Term], cause: str, node: exp.Expr) -> None:
    """Rows that agree on the keys must lie in one slice."""
    known = {term: term for key in keys for term in (key, *_dates_of(key))}
    if not all(any(term.through(known) for term in terms) for terms in slices or ()):
        raise AcrossSlices(cause, node)


def _both_ways(pairs: _Pairs) -> list[tuple[_Term, _Term]]:
    return [*pairs, *((other, one) for one, other in pairs)]


def _equal_terms(terms: frozenset[_Term], pairs: _Pairs) -> frozenset[_Term]:
    """What else gives the same value, in rows where the pairs are equal."""
    both_ways, direct = (
        dict(_both_ways(pairs)),
        (new for old, new in _both_ways(pairs) if old in terms),
    )
    return frozenset(filter(None, (*(term.through(both_ways) for term in terms), *direct)))


def _are_tied(left: _Slices | None, right: _Slices | None, pairs: _Pairs) -> bool:
    return bool(
        left
        and right
        and all(_equal_terms(one, pairs) & other for one, other in zip(left, right, strict=True))
    )


def _kept(side: str, left: _Term, right: _Term) -> _Term:
    return _coalesced(left, right) if side == "FULL" else right if side == "RIGHT" else left


def _joined(
    left: _Slices | None, right: _Slices | None, side: str, pairs: _Pairs, join: exp.Join
) -> _Slices | None:
    if left and right and not _are_tied(left, right, pairs):
        raise AcrossSlices("A join of two sliced inputs does not match on the slice", join)
    if (right and not left and side in ("LEFT", "FULL")) or (
        left and not right and side in ("RIGHT", "FULL")
    ):
        raise AcrossSlices(
            "A join keeps the rows of an unsliced input by what a sliced one holds", join
        )
    if left and right and side == "FULL":
        return tuple(
            frozenset(_kept(side, *pair) for a in one for b in other for pair in ((a, b), (b, a)))
            for one, other in zip(left, right, strict=True)
        )
    if side:
        return right if side == "RIGHT" else left
    slices = left or right
    return slices and tuple(terms | _equal_terms(terms, pairs) for terms in slices)
