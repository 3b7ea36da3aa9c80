"""Works out what a resolved query does to the values of its inputs' columns.

`resolver.py` says which input columns an expression reads. Masks also need to know whether their
values can be read from the result, and erasure whether the result still equals them. An `Origin`
holds all three answers. `lineage.py` calls this file for each flow.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from itertools import product
from operator import or_

from sqlglot import exp

from dkops_assets.contracts.types.spark_types import Type, parse_type
from dkops_assets.graph.model import Key
from dkops_assets.graph.sql.copies import Copy, Tidying
from dkops_assets.graph.sql.names.qualification import HAS_UNKNOWN_ORDER
from dkops_assets.graph.sql.names.rewrites import ONE_OF, is_marker
from dkops_assets.graph.sql.names.sources import Binding, ColumnRef
from dkops_assets.graph.sql.resolver import ResolvedQuery

# A value can come about in several ways, such as the branches of a UNION or a CASE. Each way is
# the set of input fields that the value then equals. A constant adds no way.
Copies = frozenset[frozenset[Copy]]
_COMPUTED: Copies = frozenset({frozenset()})  # one way, in which the value equals no field

# A made-up function for one element of an array, as a promotion's `explode` gives it.
ELEMENT = "#element"

# Expressions whose result shows no value of their arguments. Any other may, in whole or in part.
_HIDING = (
    *(exp.MD5, exp.MD5Digest, exp.SHA, exp.SHA2, exp.Length, exp.ArraySize, exp.ArrayContains),
    *(exp.Count, exp.CountIf, exp.ApproxDistinct, exp.Sum, exp.Avg),
    *(exp.Corr, exp.CovarPop, exp.CovarSamp),
    *(exp.Stddev, exp.StddevPop, exp.StddevSamp, exp.Variance, exp.VariancePop),
    *(exp.Predicate, exp.Connector, exp.Not),
    *(exp.RegexpLike, exp.StartsWith, exp.EndsWith, exp.Contains),
)
# The same, for functions that sqlglot has no class for.
_HIDING_FUNCTIONS = (
    *("hash", "xxhash64", "crc32", "aes_encrypt", "mask"),
    *("try_sum", "try_avg", "mean", "std"),
)
# Expressions whose other arguments only choose or order the values of the first.
_ONLY_FIRST_SHOWS = (
    *(exp.Window, exp.ArgMax, exp.ArgMin, exp.Nullif),
    *(exp.Bracket, exp.Filter, exp.Order),
)
# Expressions that give a value of their first argument, unchanged.
_PASSING = (
    *(exp.Nullif, exp.Paren, exp.Alias, exp.Window, exp.IgnoreNulls),
    *(exp.Min, exp.Max, exp.First, exp.Last, exp.AnyValue),
    *(exp.ArgMax, exp.ArgMin, exp.FirstValue, exp.LastValue),
)


@dataclass(frozen=True)
class Origin:
    """Where the values of a column or an expression come from.

    Attributes:
        sources: Every input column that it is computed from.
        shown: The sources whose values can be read from the result, in whole or in part.
        plain: Whether it is one source, at most renamed.
        copies: For each way in which a value can come about, the input fields that it then equals.
    """

    sources: frozenset[ColumnRef] = frozenset()
    shown: frozenset[ColumnRef] = frozenset()
    plain: bool = False
    copies: Copies = _COMPUTED

    @staticmethod
    def copy_of(key: Key, column: str) -> "Origin":
        """Return the origin of a value that is taken from an input's column unchanged."""
        sources = frozenset({(key, column)})
        way = frozenset({Copy(key, column.lower())})
        return Origin(sources, shown=sources, plain=True, copies=frozenset({way}))

    def __or__(self, other: "Origin") -> "Origin":
        """Return the origin of a value that comes from either, as in a UNION."""
        return Origin(
            sources=self.sources | other.sources,
            shown=self.shown | other.shown,
            copies=self.copies | other.copies,
        )


class OriginTracer:
    """Gives the origins of the expressions of one resolved query."""

    def __init__(self, resolved: ResolvedQuery) -> None:
        self._resolved = resolved
        self._origins: dict[int, Origin] = {}  # by the id of a projection
        # Inner queries come first, so that a long chain of CTEs needs no deep recursion.
        for scope in resolved.scopes:
            for projection in scope.expression.expressions:
                self._trace_projection(projection)

    def trace(self, expression: exp.Expr) -> Origin:
        """Return the origin of an expression of the resolved query."""
        node = expression
        while isinstance(node, exp.Alias | exp.Paren):
            node = node.this
        sources = self._resolved.find_input_columns(node)
        binding = self._resolved.get_binding(node)
        if binding:
            return replace(self._trace_column(binding), sources=sources)
        return Origin(sources, self._find_shown(node), copies=self._find_copies(node))

    def _trace_projection(self, projection: exp.Expr) -> Origin:
        """Return the origin of an item of a SELECT list, which is worked out only once."""
        if id(projection) not in self._origins:
            self._origins[id(projection)] = self.trace(projection)
        return self._origins[id(projection)]

    def _trace_column(self, binding: Binding) -> Origin:
        """Return the origin of a column of an input, a CTE or a subquery.

        A column of a UNION combines the origins of all branches. It counts as a copy of nothing if
        the branches' columns may not line up as we think, or if it comes from a recursive CTE.
        """
        source = binding.source
        if not source.scope:
            input_column = binding.input_column
            return Origin.copy_of(*input_column) if input_column else Origin()
        projections = self._resolved.list_definitions(source, binding.name)
        origin = reduce(or_, map(self._trace_projection, projections))
        is_union = len(projections) > 1
        if source.is_recursive or (is_union and any(map(_has_unknown_place, projections))):
            return replace(origin, plain=False, copies=_COMPUTED)
        return origin

    def _find_shown(self, expression: exp.Expr) -> frozenset[ColumnRef]:
        """Return the input columns whose values can be read from an expression's result."""
        shown: set[ColumnRef] = set()
        waiting = [expression]
        while waiting:
            node = waiting.pop()
            binding = self._resolved.get_binding(node)
            subquery = self._resolved.get_source(node)
            if binding:
                shown |= self._trace_column(binding).shown
            elif subquery:
                for name in subquery.columns:
                    shown |= self._trace_column(Binding(subquery, name)).shown
            elif is_marker(node, ELEMENT):
                # An element shows what its array does, through whatever function made that.
                shown |= self._resolved.find_input_columns(node)
            else:
                waiting += _list_shown_arguments(node)
        return frozenset(shown)

    def _find_copies(self, node: exp.Expr) -> Copies:
        """Return the input fields that an expression equals, for each way that it comes about.

        `lower(email)` gives one way, with a copy of `email` that has the step "lower". A constant
        gives no way. An expression that computes its value, such as `a + b`, gives one way without
        copies.
        """
        binding = self._resolved.get_binding(node)
        if binding:
            return self._trace_column(binding).copies
        if isinstance(node, _PASSING) and isinstance(node.this, exp.Expr):
            return self._find_copies(node.this)
        if isinstance(node, exp.Explode | exp.Filter):
            return _mark_as_partial(self._find_copies(node.this))
        if is_marker(node, ELEMENT):
            return _mark_as_partial(self._find_copies(node.expressions[0]))
        if isinstance(node, exp.Dot) and isinstance(node.expression, exp.Identifier):
            return _descend_into(self._find_copies(node.this), [node.name])
        if isinstance(node, exp.Bracket):
            copies = self._find_copies(node.this)
            fields = [index.name for index in node.expressions if index.is_string]
            return _descend_into(copies, fields) if fields else _mark_as_partial(copies)
        if isinstance(node, exp.Coalesce | exp.Case | exp.If) or is_marker(node, ONE_OF):
            return self._find_copies_of_choice(node)
        if isinstance(node, exp.Null | exp.Literal):
            return frozenset()
        step = _find_step(node)
        if not step:
            return _COMPUTED
        argument = node.expressions[0] if isinstance(node, exp.Anonymous) else node.this
        copies = self._find_copies(argument)
        return _change_each(copies, lambda copy: _add_step(copy, step))

    def _find_copies_of_choice(self, node: exp.Expr) -> Copies:
        """Return the copies of an expression that gives one of its arguments, such as CASE.

        Each branch adds its ways, marked as partial since only some rows take that branch. They
        stay whole for `coalesce(id, 0)`, which only fills nulls, for a key that USING merges, and
        for `ONE_OF`, which stands for a name that may mean any of several columns.
        """
        join_keys = self._resolved.list_join_keys(node)
        if join_keys:
            copies = self._find_copies(join_keys[0][0])
            for column, side in join_keys[1:]:
                copies = _merge_join_keys(copies, self._find_copies(column), side)
            return copies
        copies = frozenset()
        for branch in _list_shown_arguments(node):
            copies |= self._find_copies(branch)
        only_fills_nulls = isinstance(node, exp.Coalesce) and len(copies) == 1
        if only_fills_nulls or is_marker(node, ONE_OF):
            return copies
        return _mark_as_partial(copies)


def _has_unknown_place(projection: exp.Expr) -> bool:
    """Tell whether a projection's true position in its SELECT is unknown.

    That happens if the SELECT passes on undeclared columns. A UNION pairs columns by position, so
    it may then pair this one with another than we think.
    """
    return bool(projection.parent and projection.parent.meta.get(HAS_UNKNOWN_ORDER))


def _list_shown_arguments(node: exp.Expr) -> Iterator[exp.Expr]:
    """Yield the arguments of an expression whose values can be read from its result."""
    is_choice = isinstance(node, exp.Case | exp.If)
    if isinstance(node, _HIDING):
        return
    if isinstance(node, exp.Anonymous) and node.name.lower() in _HIDING_FUNCTIONS:
        return
    if isinstance(node, exp.WithinGroup) and not isinstance(node.this, exp.GroupConcat):
        # `mode() WITHIN GROUP (ORDER BY x)` and the percentiles give a value of their ordering.
        yield from node.find_all(exp.Ordered)
    for argument in node.iter_expressions():
        is_first = argument.arg_key == "this"
        if is_choice and is_first:  # the condition
            continue
        if is_first or not isinstance(node, _ONLY_FIRST_SHOWS):
            yield argument


def _merge_join_keys(left: Copies, right: Copies, side: str) -> Copies:
    """Return the copies of the one column that USING makes of two, in a join of this side.

    `side` is "LEFT", "RIGHT", "FULL", or "" for an inner join.
    """
    if side == "LEFT":
        return left
    if side == "RIGHT":
        return right
    if side == "FULL":
        return left | right
    # In an inner join, the value equals both keys at once.
    return frozenset(left_way | right_way for left_way, right_way in product(left, right))


def _find_step(node: exp.Expr) -> Tidying | Type | None:
    """Return the trimming, change of case or cast that an expression performs, if it is one."""
    if isinstance(node, exp.Lower | exp.Initcap):  # initcap joins the same spellings as lower
        return "lower"
    if isinstance(node, exp.Upper):
        return "upper"
    if isinstance(node, exp.Trim):
        characters = node.expression
        trims_spaces = not characters or (characters.is_string and characters.name == " ")
        return "trim" if trims_spaces else None
    if isinstance(node, exp.Anonymous) and node.name.lower() == "btrim":
        return "trim" if len(node.expressions) == 1 else None
    if isinstance(node, exp.Cast):
        return _find_cast_type(node)
    return None


def _find_cast_type(cast: exp.Cast) -> Type | None:
    """Return the type that a cast gives, or None for one that no column has, like an interval."""
    text = cast.to.sql("spark")
    if text == "DECIMAL":  # a contract's default is wider than Spark's
        text = "DECIMAL(10,0)"
    try:
        return parse_type(text)
    except ValueError:
        return None


def _add_step(copy: Copy, step: Tidying | Type) -> Copy:
    if isinstance(step, Type) and step.is_nested:
        return replace(copy, nested_casts=(*copy.nested_casts, (len(copy.path), step)))
    return replace(copy, steps=(*copy.steps, step))


def _mark_as_partial(copies: Copies) -> Copies:
    """Return the copies for a result that takes only some values, such as an array's element."""
    return _change_each(copies, lambda copy: replace(copy, is_whole=False))


def _descend_into(copies: Copies, fields: list[str]) -> Copies:
    """Return the copies for a field of the value, such as `city` in `place.city`."""
    path = tuple(field.lower() for field in fields)
    return _change_each(copies, lambda copy: replace(copy, path=copy.path + path))


def _change_each(copies: Copies, change: Callable[[Copy], Copy]) -> Copies:
    return frozenset(frozenset(map(change, way)) for way in copies)
