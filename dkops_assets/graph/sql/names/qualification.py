"""Runs sqlglot's `qualify`, which expands stars and USING and names the table of each column.

This is the second step of `graph/sql/resolver.py`, on a tree from `rewrites.py`. Spark accepts
three things that `qualify` does not handle:

- a star over two columns of one name;
- a UNION or a list of column names over a *wildcard*, which is a made-up column that stands for
  any number of columns whose names we do not know;
- a USING key that no contract declares.

Each shows only once the queries below it are expanded. So `qualify` runs on a copy, the first such
place is repaired in the original, and `qualify` runs again.
"""

from sqlglot import exp
from sqlglot.errors import OptimizeError
from sqlglot.optimizer.qualify import qualify
from sqlglot.optimizer.resolver import Resolver
from sqlglot.optimizer.scope import Scope, traverse_scope
from sqlglot.schema import MappingSchema

from dkops_assets.graph.sql.names.rewrites import (
    COMPUTED,
    FIELDS_WILDCARD,
    INPUT_WILDCARD,
    IS_WILDCARD,
    UNNAMED,
    WILDCARD,
    WRITTEN,
    list_sources,
    make_marker,
    make_projection,
    select_star_from,
)
from dkops_assets.graph.sql.parser import DIALECT

_REPAIRS_PER_PLACE = 4

# Keys in the `meta` of a SELECT.
HAS_UNKNOWN_ORDER = "has_unknown_order"  # its columns may not line up with another branch's
_NUMBER = "number"  # the same in the original and in its copy
_IS_FITTED = "is_fitted"  # its width was repaired already


def qualify_query(tree: exp.Expr, schema: MappingSchema) -> exp.Expr:
    """Return a copy of the tree with no star left, and with distinct names in each SELECT.

    Args:
        tree: A query from `rewrites.rewrite_query`. Repairs change it.
        schema: The columns of every table that it reads.

    Raises:
        OptimizeError: If sqlglot cannot qualify the query, and no repair helps.
    """
    # A valid query needs a few repairs at most for each SELECT and each USING key.
    places = [
        node for node in tree.walk() if isinstance(node, exp.Select) or node.arg_key == "using"
    ]
    for _ in range(_REPAIRS_PER_PLACE * len(places)):
        originals = list(tree.find_all(exp.Select))
        for number, select in enumerate(originals):
            select.meta[_NUMBER] = number
        attempt = tree.copy()
        failure = _try_to_qualify(attempt, schema)
        scopes = traverse_scope(attempt)
        if _repair_first_obstacle(scopes, originals, schema):
            continue
        if failure:
            raise failure
        for scope in scopes:
            if _has_star(scope.expression):
                raise OptimizeError("A star cannot be expanded")
            _rename_duplicates(scope.expression)
        return attempt
    raise OptimizeError("The repairs do not end")


def list_branches(query: exp.Expr) -> list[exp.Expr]:
    """Return the SELECTs of a UNION, INTERSECT or EXCEPT from left to right, or the one SELECT."""
    branches: list[exp.Expr] = []
    waiting = [query]
    while waiting:  # not recursive, since generated SQL unites hundreds of branches
        node = waiting.pop().unnest()
        if isinstance(node, exp.SetOperation):
            waiting += [node.expression, node.this]
        elif isinstance(node, exp.Select):
            branches.append(node)
        else:
            raise OptimizeError("A side of a set operation is no query")
    return branches


def is_outermost_operation(query: exp.Expr) -> bool:
    """Tell whether a query is a whole SELECT or set operation, and not a branch of another."""
    parent = query.parent
    while isinstance(parent, exp.Subquery):
        parent = parent.parent
    return not isinstance(parent, exp.SetOperation)


def _try_to_qualify(tree: exp.Expr, schema: MappingSchema) -> OptimizeError | None:
    """Qualify the tree in place, inner queries first, and return the error that stopped that."""
    try:
        qualify(
            tree,
            dialect=DIALECT,
            schema=schema,
            # Expanding copies an alias's expression into each use, which doubles at every step of
            # `a + a AS b, b + b AS c`. The resolver links each use to its alias instead.
            expand_alias_refs=False,
            allow_partial_qualification=True,
            validate_qualify_columns=False,
            quote_identifiers=False,
        )
    except OptimizeError as error:
        return error
    except AttributeError as error:  # sqlglot parses some nonsense, and then trips over its tree
        return OptimizeError(str(error))
    return None


def _repair_first_obstacle(
    scopes: list[Scope], originals: list[exp.Select], schema: MappingSchema
) -> bool:
    """Repair the first place that `qualify` got wrong, and tell whether there was one to repair.

    Args:
        scopes: The scopes of the qualified copy, inner ones first. Those after the first obstacle
            were qualified with wrong columns, so nothing is taken from them.
        originals: The SELECTs of the original tree, by their number.
        schema: The columns of the tables.
    """
    for position, scope in enumerate(scopes):
        query = scope.expression
        if isinstance(query, exp.Select):
            if _supply_join_key(scope, originals[query.meta[_NUMBER]], schema):
                return True
            if _has_star(query):
                return _repair_duplicates(scopes[:position], originals)
        if is_outermost_operation(query) and _repair_widths(query, originals):
            return True
    return False


def _has_star(query: exp.Expr) -> bool:
    return isinstance(query, exp.Select) and any(item.is_star for item in query.expressions)


def _repair_duplicates(scopes: list[Scope], originals: list[exp.Select]) -> bool:
    """Give distinct names to the columns of these scopes, and tell whether any needed one.

    `qualify` cannot expand a star over two columns of one name. The scopes belong to the qualified
    copy, so the renamed columns are also written into `originals`, for the next attempt.
    """
    is_repaired = False
    for scope in scopes:
        select = scope.expression
        if _rename_duplicates(select):
            projections = [projection.copy() for projection in select.expressions]
            originals[select.meta[_NUMBER]].set("expressions", projections)
            is_repaired = True
    return is_repaired


def _rename_duplicates(query: exp.Expr) -> bool:
    """Give each repeated column name in a SELECT a suffix, and return whether any was repeated.

    The suffix is the column's position: `SELECT id, a, b, id` ends in `id#3`.
    """
    if not isinstance(query, exp.Select):
        return False
    names: set[str] = set()
    has_duplicates = False
    for position, projection in enumerate(query.expressions):
        name = projection.alias
        while name in names:
            name = f"{name}#{position}"
            projection.set("alias", exp.to_identifier(name))
            has_duplicates = True
        names.add(name)
    return has_duplicates


def _repair_widths(query: exp.Expr, originals: list[exp.Select]) -> bool:
    """Make the branches of a query as wide as each other, and as its list of column names.

    Returns:
        Whether a branch had to be changed.
    """
    branches = list_branches(query)
    names = _list_column_aliases(query, originals)
    if len(branches) == 1 and not names:
        return False
    known_widths = [len(branch.expressions) for branch in branches if not _list_wildcards(branch)]
    all_widths = [len(branch.expressions) for branch in branches]
    # The names and the branches without wildcards show the true width. Failing those, the widest
    # branch sets it.
    width = max(len(names), *known_widths, 0) or max(all_widths)

    is_repaired = False
    for branch in branches:
        needs_repair = len(branch.expressions) != width or _list_wildcards(branch)
        if needs_repair and not branch.meta.get(_IS_FITTED):
            _fit_to_width(branch, originals[branch.meta[_NUMBER]], width)
            is_repaired = True
    return is_repaired


def _list_column_aliases(query: exp.Expr, originals: list[exp.Select]) -> list[str]:
    """Return the `x, y` of `(query) t(x, y)`. `qualify` removes them, so the original is asked."""
    node: exp.Expr = originals[list_branches(query)[0].meta[_NUMBER]]
    while isinstance(node.parent, exp.Subquery | exp.SetOperation | exp.CTE):
        node = node.parent
        if node.alias_column_names:
            return node.alias_column_names
    return []


def _list_wildcards(select: exp.Expr) -> list[exp.Expr]:
    """Return the projections that are wildcards, even if a list of names has renamed them."""
    wildcards = []
    for projection in select.expressions:
        value = projection.unalias()
        if value.output_name.startswith(WILDCARD) or value.meta.get(IS_WILDCARD):
            wildcards.append(projection)
    return wildcards


def _fit_to_width(select: exp.Expr, original: exp.Select, width: int) -> None:
    """Rewrite a SELECT so that it has `width` columns, to line up with other branches or names.

    `select` is the qualified copy, whose stars are expanded, and `original` is the SELECT that is
    changed. The wildcards are replaced by as many made-up columns as are missing.

    A SELECT that is too narrow and has no wildcard may explode a MAP, which gives two columns.
    Otherwise it reads a table with more columns than its contract declares, and gets columns of
    unknown origin at its end.
    """
    wildcards = _list_wildcards(select)
    if not wildcards and len(select.expressions) < width:
        wildcards = [item for item in select.expressions if isinstance(item.this, exp.Explode)]
    wildcard_ids = {id(wildcard) for wildcard in wildcards}
    projections = [item.copy() for item in select.expressions if id(item) not in wildcard_ids]
    is_open = any(item.unalias().output_name.startswith(INPUT_WILDCARD) for item in wildcards)
    gap = len(projections)
    prefix = UNNAMED
    if wildcards:
        gap = wildcards[0].index or 0
        prefix = INPUT_WILDCARD if is_open else FIELDS_WILDCARD
    for _ in range(width - len(projections)):
        values = [wildcard.unalias().copy() for wildcard in wildcards]
        name = f"{prefix}#{len(projections)}"
        projections.insert(gap, make_projection(make_marker(COMPUTED, values), name))
    original.set("expressions", projections)
    original.meta[_IS_FITTED] = True
    original.meta[HAS_UNKNOWN_ORDER] = is_open or not wildcards


def _supply_join_key(scope: Scope, original: exp.Select, schema: MappingSchema) -> bool:
    """Declare a USING key that one side of its join is not known to have.

    That source becomes `(SELECT *, key FROM source)`.

    Returns:
        Whether there was such a key.
    """
    resolver = Resolver(scope, schema)
    sources = list_sources(original)
    for position, join in enumerate(scope.expression.args.get("joins") or (), start=1):
        for key in join.args.get("using") or ():  # `qualify` has removed those that it could join
            for side in (sources[:position], [sources[position]]):
                source = _find_supplier(key.name, side, resolver)
                if source:
                    _add_column(source, key.name)
                    return True
    return False


def _find_supplier(name: str, sources: list[exp.Expr], resolver: Resolver) -> exp.Expr | None:
    """Return the source that most likely holds an undeclared column, or None if one declares it."""
    with_wildcard = []
    for source in sources:
        columns = resolver.get_source_columns(source.alias)
        if name in columns or "*" in columns:
            return None
        if any(column.startswith(WILDCARD) for column in columns):
            with_wildcard.append(source)
    # Even a table without a wildcard may hold more than its contract says, if others produce it.
    return with_wildcard[0] if with_wildcard else sources[0]


def _add_column(source: exp.Expr, name: str) -> None:
    """Replace a source by `(SELECT *, name FROM source)`, under the same alias."""
    column = exp.column(name)
    column.meta[WRITTEN] = name
    select = select_star_from(source.copy())
    select.append("expressions", make_projection(column, name))
    alias = exp.TableAlias(this=exp.to_identifier(source.alias))
    source.replace(exp.Subquery(this=select, alias=alias))
