"""Values written as terms, and the rules by which `slice_proof.py` reasons about them.

A *term* is a value written over the inputs' own columns, so two spellings of a value are equal
however many subqueries and aliases lie between them. A *slice* is the rows that share a value of
the flow's `slice_by` columns, such as one day.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count, product

from sqlglot import exp

from dkops_assets.graph.sql.names.rewrites import COMPUTED, ONE_OF, is_marker
from dkops_assets.graph.sql.parser import DIALECT, is_generator
from dkops_assets.graph.sql.resolver import ResolvedQuery

_TRUNCATED_WITHIN_DAY = "truncated"  # the name of a term for a time that is cut to a day or less
_UNITS_WITHIN_DAY = ("DAY", "HOUR", "MINUTE", "SECOND")
_variable_numbers = count()


@dataclass(frozen=True)
class Term:
    """A value: a column, a constant, or a function of other terms.

    Attributes:
        name: The function, the constant, or a column's unique number.
        arguments: The function's arguments.
        is_variable: True for a column, whose value follows from no other term.
    """

    name: str
    arguments: tuple[Term, ...] = ()
    is_variable: bool = False

    def substitute(self, replacements: Mapping[Term, Term]) -> Term | None:
        """Return the same value in other terms, or None if a column in it has no replacement.

        With `{a: x}`, `lower(a)` becomes `lower(x)`, and `a + b` gives None.
        """
        if self in replacements or self.is_variable:
            return replacements.get(self)
        arguments = []
        for argument in self.arguments:
            replaced = argument.substitute(replacements)
            if replaced is None:
                return None
            arguments.append(replaced)
        return Term(self.name, tuple(arguments))


# For each `slice_by` column, the terms that give its value in every row of some relation.
SliceTerms = tuple[frozenset[Term], ...]
# Pairs of terms that a condition makes equal.
Equalities = Sequence[tuple[Term, Term]]


class TermBuilder:
    """Turns the expressions of a resolved query into terms.

    Attributes:
        columns: The terms of each source's columns, by the id of its node in the query. The caller
            fills this in as it goes through the FROM clause.
    """

    def __init__(self, resolved: ResolvedQuery) -> None:
        self._resolved = resolved
        self.columns: dict[int, list[Term]] = {}

    def build(self, node: exp.Expr) -> Term:
        """Return the term for an expression. One that we cannot describe equals nothing else."""
        if isinstance(node, exp.Alias | exp.Paren):
            return self.build(node.this)
        if isinstance(node, exp.Column):
            return self._look_up_column(node)
        if isinstance(node, exp.Identifier):
            return Term(node.name)
        if _is_opaque(node):
            return make_variable()
        if isinstance(node, exp.Cast):
            return cast_term(self.build(node.this), node.to)
        if isinstance(node, exp.Coalesce):
            return self._build_coalesce(node)
        unit = node.text("unit").upper()
        if isinstance(node, exp.TimestampTrunc) and unit in _UNITS_WITHIN_DAY:
            return Term(_TRUNCATED_WITHIN_DAY, (self.build(node.this), Term(unit)))
        return self._build_call(node)

    def list_equalities(self, condition: exp.Expr | None) -> list[tuple[Term, Term]]:
        """Return the pairs of terms that are equal in every row which meets a condition."""
        if isinstance(condition, exp.Where | exp.Paren):
            return self.list_equalities(condition.this)
        if isinstance(condition, exp.And):
            return self.list_equalities(condition.left) + self.list_equalities(condition.right)
        if isinstance(condition, exp.EQ | exp.NullSafeEQ):
            return [(self.build(condition.left), self.build(condition.right))]
        return []

    def _look_up_column(self, column: exp.Column) -> Term:
        """Return a column's term, or a new variable if its source is unknown or only a guess."""
        binding = self._resolved.get_binding(column)
        if not binding or not binding.is_declared:
            return make_variable()
        terms = self.columns.get(id(binding.source.node), [])
        position = binding.source.columns[binding.name]
        return terms[position] if position < len(terms) else make_variable()

    def _build_coalesce(self, node: exp.Coalesce) -> Term:
        """Return the term for a coalesce, or for the key that USING merges, which reads as one."""
        join_keys = self._resolved.list_join_keys(node)
        if not join_keys:
            return _coalesce_terms(map(self.build, [node.this, *node.expressions]))
        key = self.build(join_keys[0][0])
        for column, side in join_keys[1:]:
            if side == "FULL":
                key = _coalesce_terms([key, self.build(column)])
            elif side == "RIGHT":
                key = self.build(column)
        return key

    def _build_call(self, node: exp.Expr) -> Term:
        """Return the term for any other function, operator or constant, from all its arguments."""
        # sqlglot's "safe" says only whether a failure gives null.
        arguments = {key: node.args[key] for key in sorted(node.args) if node.args[key]}
        arguments.pop("safe", None)
        if isinstance(node, exp.Date | exp.TsOrDsToDate) and len(arguments) == 1:
            return cast_term(self.build(node.this), exp.DataType.build("DATE"))
        if isinstance(node, exp.Anonymous):
            arguments["this"] = node.name.lower()
        terms = tuple(map(self._build_argument, arguments.values()))
        return Term(f"{node.key}{list(arguments)}", terms)

    def _build_argument(self, argument: object) -> Term:
        """Return the term for whatever sqlglot keeps in a node: a list, a node or a plain value."""
        if isinstance(argument, list):
            return Term("list", tuple(map(self._build_argument, argument)))
        if isinstance(argument, exp.Expr):
            return self.build(argument)
        return Term(repr(argument))


def make_variable() -> Term:
    """Return a term that equals no other."""
    return Term(str(next(_variable_numbers)), is_variable=True)


def cast_term(term: Term, data_type: exp.Expr) -> Term:
    """Return the term for a cast. Casting twice to one type is the same as casting once."""
    name = f"cast to {data_type.sql(DIALECT)}"
    return term if term.name == name else Term(name, (term,))


def keys_determine_slice(keys: Iterable[Term], slices: SliceTerms) -> bool:
    """Tell whether rows that agree on the keys, such as those of a GROUP BY, lie in one slice.

    They do if each `slice_by` column can be computed from the keys alone. For example, the key `ts`
    determines the slice `to_date(ts)`, but the key `to_date(ts)` does not determine the slice `ts`.
    """
    known = {key: key for key in keys}
    for key in list(known):
        if key.name == _TRUNCATED_WITHIN_DAY:  # such a time still tells its date
            date = cast_term(key.arguments[0], exp.DataType.build("DATE"))
            known[date] = date
    return all(substitute_all(terms, known) for terms in slices)


def substitute_all(terms: Iterable[Term], replacements: Mapping[Term, Term]) -> frozenset[Term]:
    """Return the terms with the replacements applied, dropping any with an unreplaced column."""
    substituted = (term.substitute(replacements) for term in terms)
    return frozenset(term for term in substituted if term)


def add_reversed(equalities: Equalities) -> list[tuple[Term, Term]]:
    """Return the equalities, followed by each with its sides swapped."""
    return [*equalities, *((right, left) for left, right in equalities)]


def find_equal_terms(terms: frozenset[Term], equalities: Equalities) -> frozenset[Term]:
    """Return what else gives the same value as the terms, in rows where the equalities hold.

    Given `a = b`, the term `to_date(a)` gives `to_date(b)`.
    """
    pairs = add_reversed(equalities)
    directly_equal = {new for old, new in pairs if old in terms}
    return substitute_all(terms, dict(pairs)) | directly_equal


def match_on_slice(left: SliceTerms | None, right: SliceTerms | None, pairs: Equalities) -> bool:
    """Tell whether both relations are sliced, and the equalities pair only rows of one slice.

    `left` and `right` are the slice terms of two relations, or None for one without slices. `pairs`
    holds the equalities of the condition that joins them, such as `a.day = b.day`.
    """
    if not left or not right:
        return False
    sides = zip(left, right, strict=True)
    return all(find_equal_terms(ours, pairs) & theirs for ours, theirs in sides)


def coalesce_slices(left: SliceTerms, right: SliceTerms) -> SliceTerms:
    """Return the terms that give the slice after a FULL JOIN, where either side may be null."""
    slices = []
    for left_terms, right_terms in zip(left, right, strict=True):
        pairs = add_reversed(list(product(left_terms, right_terms)))
        slices.append(frozenset(map(_coalesce_terms, pairs)))
    return tuple(slices)


def _coalesce_terms(terms: Iterable[Term]) -> Term:
    """Return the term for a coalesce, with nested ones flattened so that brackets do not matter."""
    arguments: list[Term] = []
    for term in terms:
        arguments += term.arguments if term.name == "coalesce" else [term]
    return Term("coalesce", tuple(arguments))


def _is_opaque(node: exp.Expr) -> bool:
    """Tell whether an expression's value does not follow from its arguments in the same row."""
    if isinstance(node, exp.Query | exp.Window) or is_generator(node):
        return True
    return is_marker(node, COMPUTED) or is_marker(node, ONE_OF)
