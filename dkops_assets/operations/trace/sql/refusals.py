"""Names the SQL through which a trace cannot be exact, before any of it is run."""

from sqlglot import exp

from dkops_assets.graph.sql.parser import Query, find_cte, get_changing_function

_CONSTRUCTS: dict[type[exp.Expr], str] = {
    exp.Rollup: "ROLLUP",
    exp.Cube: "CUBE",
    exp.GroupingSets: "GROUPING SETS",
    exp.Pivot: "PIVOT or UNPIVOT",
    exp.TableSample: "TABLESAMPLE",
    exp.Version: "time travel",
}
# Functions that call code of which nothing is known.
_OPAQUE_FUNCTIONS = {"reflect", "try_reflect", "java_method"}
_CLOCKS = {"now", "curdate", "getdate", "localtimestamp", "current_date", "current_timestamp"}
# The texts that Spark casts to a date or a timestamp by reading the clock.
_CLOCK_TEXTS = {"now", "today", "yesterday", "tomorrow"}


class UntraceableError(Exception):
    """A query cannot be followed exactly. The message continues "Its query ...", as "uses CUBE"."""


def refuse_untraceable_sql(query: Query) -> None:
    """Raise `UntraceableError` if a query has a part that no trace follows."""
    for node in query.nodes:
        if type(node) in _CONSTRUCTS:
            raise UntraceableError(f"uses {_CONSTRUCTS[type(node)]}")
        if isinstance(node, exp.Table) and _is_recursive_read(node):
            raise UntraceableError("has a recursive CTE")
        if isinstance(node, exp.Limit | exp.Offset) and not _is_sorted(node.parent):
            raise UntraceableError(f"uses {node.key.upper()} without ORDER BY")
        function = _name_changing_function(node)
        if function and not _find_stamp(query, node):
            raise UntraceableError(f"uses {function}, which may give each run other rows")


def find_stamp_columns(query: Query) -> set[str]:
    """Return, in lower case, the result's columns that each run fills anew, as `now() AS built`."""
    calls = filter(_name_changing_function, query.nodes)
    return {name for name in (_find_stamp(query, call) for call in calls) if name}


def _find_stamp(query: Query, call: exp.Expr) -> str | None:
    """Return the result's column that a call helps to fill, if that column decides no row."""
    alias = call.find_ancestor(exp.Alias, exp.Query, exp.Window, exp.UDTF, exp.Explode, exp.Inline)
    if not isinstance(alias, exp.Alias) or alias.parent is not query.tree:
        return None
    name = alias.alias.lower()
    is_read = any(column.name.lower() == name for column in query.find_nodes(exp.Column))
    if is_read:
        return None
    # These clauses may use the column without naming it. Only the clock is the same for all rows.
    clauses = ("group", "distinct", "limit", "offset")
    if any(query.tree.args.get(clause) for clause in clauses):
        is_constant = get_changing_function(call) in _CLOCKS and not alias.find(exp.Column)
        return name if is_constant else None
    return name


def _name_changing_function(node: exp.Expr) -> str | None:
    """Return how a node reads the clock or chance, such as "rand()", or None if it does not."""
    if node.is_string and node.name.strip().lower() in _CLOCK_TEXTS:
        is_cast = isinstance(node.parent, exp.Cast | exp.TsOrDsToDate | exp.Date | exp.Timestamp)
        return f"'{node.name}'" if is_cast else None
    if isinstance(node, exp.Anonymous) and node.name.lower() in _OPAQUE_FUNCTIONS:
        return f"{node.name.lower()}()"
    if isinstance(node, exp.StrToUnix) and not node.this:
        return "unix_timestamp()"
    name = get_changing_function(node)
    return f"{name}()" if name else None


def _is_sorted(query: exp.Expr | None) -> bool:
    return bool(query and query.args.get("order"))


def _is_recursive_read(table: exp.Table) -> bool:
    """Tell whether a table's name stands for a CTE that the name is itself within."""
    cte = find_cte(table)
    return cte is not None and any(node is table for node in cte.find_all(exp.Table))
