"""Rewrites a query into the few forms of SQL in which sqlglot resolves names as Spark does.

This is the first step of `graph/sql/resolver.py`. The result is only analysed, and never run. Each
of its sources is a table or a subquery with an alias, and each projection is one column or a
table's star. So generators, VALUES and PIVOT become subqueries, and a STRUCT's star a wildcard.

A *wildcard* is a column that stands for any number of columns whose names we do not know.
A *marker* is a call of a made-up function, which tells later steps what an expression stands for.
All made-up names start with `#` or `?`, so that they do not collide with a user's.
"""

from collections.abc import Collection
from dataclasses import dataclass

from sqlglot import exp
from sqlglot.errors import OptimizeError

from dkops_assets.graph.sql.parser import find_cte, is_generator

# Markers.
COMPUTED = "#computed"  # a value that may show its arguments, and equals none of them
ONE_OF = "#one_of"  # a name that may stand for any of the arguments

# How the names of made-up columns start.
WILDCARD = "?"
INPUT_WILDCARD = "?input"  # the columns of an input that no contract declares
FIELDS_WILDCARD = "?fields"  # the fields of a STRUCT, or what an unknown generator gives
UNNAMED = "#unnamed"  # a projection that Spark names after its text

# Keys in a node's `meta`, which survives when the tree is copied.
WRITTEN = "written"  # the user's own name for the node; what sqlglot adds has none
IS_LATERAL = "is_lateral"  # on a subquery that may read the sources before it
IS_BRACKETED_JOIN = "is_bracketed_join"  # on a SELECT whose tables can be named from outside
IS_WILDCARD = "is_wildcard"  # on the value of a wildcard, which may be renamed
PIVOT_KIND = "pivot_kind"  # "PIVOT" or "UNPIVOT", on the SELECT that replaces one


@dataclass(frozen=True)
class RewrittenQuery:
    """A rewritten copy of a query.

    Attributes:
        tree: The copy, with every name in lower case.
        tables: For each mention of a table, its made-up name and the parts of its real one.
    """

    tree: exp.Expr
    tables: dict[str, tuple[str, ...]]


def rewrite_query(query: exp.Expr) -> RewrittenQuery:
    """Return a copy of the query that uses only the forms that sqlglot resolves rightly.

    Raises:
        OptimizeError: If the query makes no sense, though sqlglot could parse it.
    """
    tree = query.copy()
    if not isinstance(tree, exp.Select | exp.SetOperation):
        tree = _wrap_in_select(tree)
    for subquery in list(tree.find_all(exp.Subquery)):
        if subquery.ctes:  # as in `WITH t AS (...) (SELECT ...) LIMIT 1`, which sqlglot overlooks
            subquery.replace(exp.Null()).replace(_wrap_in_select(subquery))
    nodes = list(tree.walk())
    for node in nodes:
        _record_written_name(node)
        node.pop_comments()  # sqlglot takes some comments, such as "source: x", for instructions
    tables = _give_tables_unique_names(nodes)
    for node in reversed(nodes):  # inner queries first
        if isinstance(node, exp.Select):
            _rewrite_select(node)
        elif isinstance(node, exp.Subquery) and node.arg_key == "on":
            node.replace(exp.Paren()).set("this", node)  # or sqlglot takes it for a joined table
    return RewrittenQuery(tree, tables)


def make_marker(name: str, arguments: list[exp.Expr]) -> exp.Expr:
    """Return a call of a made-up function, such as `COMPUTED`."""
    return exp.Anonymous(this=name, expressions=arguments)


def is_marker(node: exp.Expr, name: str) -> bool:
    return isinstance(node, exp.Anonymous) and node.this == name


def make_projection(value: exp.Expr, name: str) -> exp.Alias:
    return exp.Alias(this=value, alias=exp.to_identifier(name))


def select_star_from(source: exp.Expr) -> exp.Select:
    return exp.Select(expressions=[exp.Star()], from_=exp.From(this=source))


def list_sources(select: exp.Expr) -> list[exp.Expr]:
    """Return the tables and subqueries that a SELECT reads in FROM and JOIN, in order."""
    clauses = [select.args.get("from_"), *(select.args.get("joins") or ())]
    return [clause.this for clause in clauses if clause]


def has_alias(unique_alias: str, qualifier: str) -> bool:
    """Tell whether a qualifier, such as the `t` of `t.id`, names the source with this alias.

    An alias that a SELECT repeats was made unique with a suffix, so `t` also names `t#1`.
    """
    return qualifier in (unique_alias, unique_alias.rpartition("#")[0])


def _wrap_in_select(query: exp.Expr) -> exp.Select:
    """Return `SELECT * FROM query`, which takes over the query's CTEs."""
    ctes = query.args.pop("with_", None)
    select = select_star_from(query)
    select.set("with_", ctes)
    return select


def _record_written_name(node: exp.Expr) -> None:
    """Put an identifier in lower case, or note under `WRITTEN` what the user called a node.

    Columns, coalesces, tables and CTEs get the note. sqlglot later adds columns and coalesces of
    its own, for stars and USING, and these are recognised by having none.
    """
    if isinstance(node, exp.Identifier):
        # A name may be empty, as after `PIVOT (... IN (''))`, and sqlglot's lineage refuses that.
        node.set("this", node.name.lower() or UNNAMED)
    elif isinstance(node, exp.Column):
        node.meta[WRITTEN] = node.parts[0].name
    elif isinstance(node, exp.Coalesce):
        node.meta[WRITTEN] = "coalesce"
    elif isinstance(node, exp.Table | exp.CTE):
        node.meta[WRITTEN] = node.name or node.alias


def _give_tables_unique_names(nodes: list[exp.Expr]) -> dict[str, tuple[str, ...]]:
    """Rename each CTE and each mention of a table, and return the tables' real names.

    A mention keeps its old name as its alias. Without this step, sqlglot would take a column's
    qualifier for a CTE of that name which the SELECT does not read.

    The new names are `#cte0`, `#table0` and so on. The result is like
    `{"#table0": ("sales", "orders")}`.
    """
    ctes = [node for node in nodes if isinstance(node, exp.CTE)]
    cte_names = {id(cte): f"#cte{number}" for number, cte in enumerate(ctes)}
    real_names: dict[str, tuple[str, ...]] = {}
    for table in nodes:
        if not isinstance(table, exp.Table) or not isinstance(table.this, exp.Identifier):
            continue
        cte = find_cte(table)
        if cte:
            unique_name = cte_names[id(cte)]
        else:
            unique_name = f"#table{len(real_names)}"
            real_names[unique_name] = tuple(part.name for part in table.parts)
        if not table.alias:
            table.set("alias", exp.TableAlias(this=table.this.copy()))
        table.this.set("this", unique_name)
        table.set("db", None)
        table.set("catalog", None)
    for cte in ctes:
        cte.args["alias"].this.set("this", cte_names[id(cte)])
    _drop_domains_from_columns(nodes, set(real_names.values()))
    return real_names


def _drop_domains_from_columns(nodes: list[exp.Expr], table_names: set[tuple[str, ...]]) -> None:
    """Turn `domain.table.column` into `table.column`, which is how the table's alias reads."""
    for column in nodes:
        if isinstance(column, exp.Column) and column.db:
            domain, table, *_ = column.parts
            if (domain.name, table.name) in table_names:
                column.set(domain.arg_key or "db", None)
                column.meta[WRITTEN] = table.name


def _rewrite_select(select: exp.Select) -> None:
    """Rewrite the sources and projections of one SELECT, but not the queries inside it."""
    reads_joins = select.args.get("joins") or select.args.get("pivots")
    if reads_joins and not select.args.get("from_"):
        raise OptimizeError("A JOIN or PIVOT has no FROM")
    _move_pivots_off_joins(select)
    for lateral_view in select.args.pop("laterals", None) or ():
        if select.args.get("from_"):
            select.append("joins", exp.Join(this=lateral_view, kind="CROSS"))
        else:
            select.set("from_", exp.From(this=lateral_view))
    _flatten_bracketed_joins(select)

    aliases: list[str] = []
    for position, written_source in enumerate(list_sources(select)):
        clause = written_source.parent
        assert clause
        source = _rewrite_source(written_source)
        if not source.alias or source.alias in aliases:
            _set_alias(source, f"{source.alias}#{position}", source.alias_column_names)
        aliases.append(source.alias)
        clause.set("this", source)

    projections = []
    for position, projection in enumerate(select.expressions):
        projections += _rewrite_projection(projection, position, aliases)
    select.set("expressions", projections)
    _bracket_ordinals(select)


def _move_pivots_off_joins(select: exp.Select) -> None:
    """Make a subquery of the joins that a PIVOT follows, since it applies to all of them.

    `FROM a JOIN b PIVOT (...)` becomes `FROM (SELECT * FROM a JOIN b) PIVOT (...)`.
    """
    joins = list(select.args.get("joins") or ())
    for clause in [*joins, select]:
        pivots = clause.args.pop("pivots", None)
        if not pivots:
            continue
        remaining = select.args.get("joins") or []
        join_count = len(remaining)
        if clause is not select:
            join_count = (clause.index or 0) + 1
        joined = select_star_from(select.args["from_"].this)
        joined.set("joins", remaining[:join_count])
        if clause is select:
            joined.set("laterals", select.args.pop("laterals", None))
        _rewrite_select(joined)
        select.set("from_", exp.From(this=exp.Subquery(this=joined, pivots=pivots)))
        select.set("joins", remaining[join_count:])


def _flatten_bracketed_joins(select: exp.Select) -> None:
    """Turn `a JOIN (b JOIN c)` into `a JOIN b JOIN c`, where every name keeps its meaning.

    USING and NATURAL depend on the brackets, so with those the inner join becomes a subquery.
    """
    position = 0
    while position < len(list_sources(select)):
        source = list_sources(select)[position]
        clause = source.parent
        assert clause
        inner_joins = source.args.get("joins") or []
        if _is_only_brackets(source):
            clause.set("this", source.this)
        elif not inner_joins:
            position += 1
        elif position and any(map(_joins_by_name, [clause, *inner_joins])):
            inner = select_star_from(source)
            _rewrite_select(inner)
            inner.meta[IS_BRACKETED_JOIN] = True
            clause.set("this", exp.Subquery(this=inner))
        else:
            joins = select.args.get("joins") or []
            source.set("joins", None)
            select.set("joins", [*joins[:position], *inner_joins, *joins[position:]])


def _is_only_brackets(source: exp.Expr) -> bool:
    """Tell whether a source is a pair of brackets around another source, and nothing more."""
    if not isinstance(source, exp.Subquery) or isinstance(source.this, exp.UNWRAPPED_QUERIES):
        return False
    return not any(value for key, value in source.args.items() if key != "this")


def _joins_by_name(join: exp.Expr) -> bool:
    """Tell whether a join has USING or is NATURAL."""
    return bool(join.args.get("using") or join.args.get("method"))


def _rewrite_source(source: exp.Expr) -> exp.Expr:
    """Return a plain table or a subquery that gives the same columns as an item of FROM.

    `t AS x(a, b)` becomes `(SELECT * FROM t AS x) AS x(a, b)`. VALUES, a lateral view and a table
    function become a subquery with one projection for each column. A PIVOT adds a subquery on top.
    """
    alias = source.alias
    column_names = source.alias_column_names
    pivots = source.args.pop("pivots", None) or []

    if isinstance(source, exp.Lateral) and isinstance(source.this, exp.Subquery):
        source = source.this
        source.meta[IS_LATERAL] = True
        _set_alias(source, alias or source.alias, column_names or source.alias_column_names)

    if isinstance(source, exp.Subquery):
        if not isinstance(source.this, exp.UNWRAPPED_QUERIES):
            inner = select_star_from(source.this)
            _rewrite_select(inner)
            source.set("this", inner)
    elif isinstance(source, exp.Table) and isinstance(source.this, exp.Identifier):
        if column_names:
            _set_alias(source, alias, [])
            source = exp.Subquery(this=select_star_from(source))
            _set_alias(source, alias, column_names)
    else:
        source = exp.Subquery(this=exp.Select(expressions=_list_generated(source, column_names)))
        source.meta[IS_LATERAL] = True
        _set_alias(source, alias, [])

    for pivot in pivots:
        source = _rewrite_pivot(source, pivot)
    return source


def _set_alias(source: exp.Expr, alias: str, column_names: list[str]) -> None:
    columns = [exp.to_identifier(name) for name in column_names]
    source.set("alias", exp.TableAlias(this=exp.to_identifier(alias), columns=columns))


def _list_generated(source: exp.Expr, names: list[str]) -> list[exp.Expr]:
    """Return a projection for each column of VALUES, a lateral view or a table function."""
    if isinstance(source, exp.Lateral | exp.Table):
        source = source.this
    if not isinstance(source, exp.Values):
        return _split_generator(source, names, position=0)
    rows = [row.expressions or [row] for row in source.expressions]
    projections: list[exp.Expr] = []
    for position, values in enumerate(zip(*rows, strict=False)):
        name = f"col{position + 1}"
        if position < len(names):
            name = names[position]
        # Constants are dropped, since they come from no input and there may be thousands.
        variables = [value for value in values if not isinstance(value, exp.Literal)]
        projections.append(make_projection(make_marker(COMPUTED, variables), name))
    return projections


def _split_generator(generator: exp.Expr, names: list[str], position: int) -> list[exp.Expr]:
    """Return a projection for each column that a function such as `posexplode` gives.

    Args:
        generator: The call.
        names: The names that the query gives to the columns. If empty, Spark's defaults apply.
        position: The call's place in its SELECT, which keeps two wildcards apart.
    """
    projections: list[exp.Expr] = []
    for name in names or _list_default_names(generator, position):
        is_position = isinstance(generator, exp.Posexplode) and not projections
        value = generator.copy()
        if is_position or not isinstance(generator, exp.Explode):
            value = make_marker(COMPUTED, [value])
            value.meta[IS_WILDCARD] = name.startswith(WILDCARD)
        projections.append(make_projection(value, name))
    return projections


def _list_default_names(generator: exp.Expr, position: int) -> list[str]:
    """Return the names that Spark gives to a generator's columns, or else a wildcard."""
    if isinstance(generator, exp.Posexplode):
        return ["pos", "col"]
    if isinstance(generator, exp.Explode):
        return ["col"]
    if isinstance(generator, exp.GenerateSeries) or generator.name.lower() == "range":
        return ["id"]
    return [f"{FIELDS_WILDCARD}{position}"]


def _rewrite_pivot(source: exp.Expr, pivot: exp.Expr) -> exp.Expr:
    """Return `(SELECT * EXCEPT (what the pivot reads), what it makes FROM source)`."""
    if not source.alias:
        _set_alias(source, "#pivoted", source.alias_column_names)
    if pivot.args.get("unpivot"):
        kind = "UNPIVOT"
        fields = pivot.args["fields"]
        entries = [entry for field in fields for entry in field.expressions]
        arguments = _find_all(entries, exp.Column)
        declarations = [*(field.this for field in fields), *pivot.expressions]
        new_columns = _find_all(declarations, exp.Identifier)
    else:
        kind = "PIVOT"
        aggregates = [aggregate.unalias() for aggregate in pivot.expressions]
        arguments = [*aggregates, *pivot.args["fields"]]
        new_columns = pivot.args.get("columns") or []

    consumed = [exp.column(column.name) for column in _find_all(arguments, exp.Column)]
    select = select_star_from(source)
    select.meta[PIVOT_KIND] = kind
    select.expressions[0].set("except_", consumed)
    for column in new_columns:
        value = make_marker(COMPUTED, [argument.copy() for argument in arguments])
        select.append("expressions", make_projection(value, column.name.lower()))
    subquery = exp.Subquery(this=select)
    _set_alias(subquery, pivot.alias or source.alias, pivot.alias_column_names)
    return subquery


def _find_all(roots: list[exp.Expr], kind: type[exp.Expr]) -> list[exp.Expr]:
    matches: list[exp.Expr] = []
    for root in roots:
        matches += root.find_all(kind, bfs=False)
    return matches


def _rewrite_projection(projection: exp.Expr, position: int, aliases: list[str]) -> list[exp.Expr]:
    """Return the projections, each one column or a table's star, that replace a written one.

    Args:
        projection: An item of a SELECT list.
        position: Its place in that list, which keeps made-up names apart.
        aliases: The names of the SELECT's sources, to tell `table.*` from `struct.*`.
    """
    if isinstance(projection, exp.Aliases):
        names = [alias.name for alias in projection.aliases]
        return _split_generator(projection.this, names, position)
    if is_generator(projection):
        return _split_generator(projection, [], position)
    if isinstance(projection, exp.Column | exp.Dot) and projection.is_star:
        struct = find_starred_struct(projection, aliases)
        if not struct:
            tables = [name for name in aliases if has_alias(name, projection.text("table"))]
            return [exp.column(projection.this.copy(), table=table) for table in tables]
        fields = make_marker(COMPUTED, [struct])
        fields.meta[IS_WILDCARD] = True
        return [make_projection(fields, f"{FIELDS_WILDCARD}{position}")]
    if isinstance(projection, exp.Star | exp.Alias):
        return [projection]
    name = _guess_name(projection) or f"{UNNAMED}{position}"
    return [make_projection(projection, name)]


def _guess_name(projection: exp.Expr) -> str:
    """Return Spark's name for a projection without an alias, or "" if that is its whole text."""
    while isinstance(projection, exp.Cast | exp.Paren):
        projection = projection.this
    if isinstance(projection, exp.Subquery) or projection.output_name == "*":
        return ""
    return projection.output_name.lower()


def find_starred_struct(star: exp.Expr, aliases: Collection[str]) -> exp.Expr | None:
    """Return the `x` of `x.*`, or None if `x` is one of the aliases of tables."""
    if not isinstance(star, exp.Column):
        value: exp.Expr = star.this
        return value.copy()
    qualifiers = [part.copy() for part in star.parts[:-1]]
    if len(qualifiers) == 1 and qualifiers[0].name in aliases:
        return None
    # sqlglot stores `a.b.c` as db=a, table=b and this=c, even where these are a STRUCT's fields.
    parts = zip(("this", "table", "db"), reversed(qualifiers), strict=False)
    struct = exp.Column(**dict(parts))
    struct.meta[WRITTEN] = star.meta.get(WRITTEN)
    return struct


def _bracket_ordinals(select: exp.Select) -> None:
    """Turn `GROUP BY 1` into `GROUP BY (1)`, and likewise in ORDER BY.

    sqlglot would replace a bare number by the column at that position, and it miscounts after a
    wildcard. It leaves a number in brackets alone.
    """
    for clause in (select.args.get("group"), select.args.get("order")):
        if not clause:
            continue
        for item in list(clause.expressions):
            key = item.this if isinstance(item, exp.Ordered) else item
            if key.is_int:
                key.replace(exp.Paren(this=key.copy()))
