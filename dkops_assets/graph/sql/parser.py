"""Parses users' SQL, refuses what would do more than read, and lists the tables that it reads.

Every command loads this file, since building the graph parses each flow's query. It needs no
contracts. What the names of columns stand for is the job of `resolver.py`.
"""

import logging
import re
from dataclasses import dataclass, field
from typing import TypeVar

from sqlglot import exp
from sqlglot.errors import ParseError, SqlglotError

from dkops_assets.graph.sql.names.subscripts import parse_keeping_names

NodeType = TypeVar("NodeType", bound=exp.Expr)
DIALECT = "databricks"  # a superset of Spark's

_WRITING_STATEMENTS = (exp.DML, exp.DDL, exp.Into)
# Functions that give rows or several columns, and may stand in a SELECT list.
_GENERATORS = {
    *("explode", "explode_outer", "posexplode", "posexplode_outer", "inline", "inline_outer"),
    *("stack", "json_tuple", "variant_explode", "variant_explode_outer"),
}
# Functions that may stand in FROM without reading any table or file.
_HARMLESS_TABLE_FUNCTIONS = {*_GENERATORS, "range", "generate_series"}
# Functions that give each run another value.
_CHANGING_FUNCTIONS = {
    *("rand", "random", "randn", "randstr", "uniform", "uuid", "shuffle"),
    *("now", "curdate", "getdate", "localtimestamp"),
    *("current_date", "current_time", "current_timestamp"),
    *("monotonically_increasing_id", "input_file_name", "spark_partition_id"),
}

# sqlglot logs a warning for each statement that it cannot parse and keeps as text. Such a
# statement is refused here, with a message of our own.
logging.getLogger("sqlglot").setLevel(logging.ERROR)


class BadSql(ValueError):
    """SQL that is invalid or not allowed. The message continues a sentence, as "must be ..."."""

    def __init__(self, message: str, line: int = 1) -> None:
        super().__init__(message)
        self.line = line


@dataclass(frozen=True)
class TableMention:
    """One mention of a table in a query.

    Attributes:
        parts: The name, split at its dots. A table function, such as `read_files`, has its whole
            call as the only part.
        line: The line of the mention, counted from 1.
        start: The offset of the name's first character in the query's text.
        end: The offset after the name's last character.
        aliased: Whether the query gives the table an alias there.
    """

    parts: tuple[str, ...]
    line: int
    start: int
    end: int
    aliased: bool

    def __str__(self) -> str:
        return ".".join(self.parts)


@dataclass(frozen=True)
class Query:
    """A parsed query that only reads.

    Attributes:
        text: The SQL as written.
        tree: sqlglot's syntax tree, which callers must not change.
        reads: Each mention of a table that is not a CTE.
        nodes: The tree's nodes, breadth first. They are kept because walking the tree is slow.
    """

    text: str
    tree: exp.Expr = field(compare=False, repr=False)
    reads: tuple[TableMention, ...]
    nodes: tuple[exp.Expr, ...] = field(compare=False, repr=False)

    def find_nodes(self, *kinds: type[NodeType]) -> list[NodeType]:
        """Return the nodes of the tree that are instances of these classes."""
        return [node for node in self.nodes if isinstance(node, kinds)]


def parse_query(text: str) -> Query:
    """Parse the text of a SQL flow, or of `dkops sql`.

        parse_query("SELECT id FROM silver_orders").reads[0].parts  # ("silver_orders",)

    Raises:
        BadSql: If the text is not exactly one query, or does more than read tables.
    """
    statements = _parse_statements(text)
    if len(statements) != 1 or not isinstance(statements[0], exp.Query | exp.Values):
        raise BadSql(
            "must hold exactly one query (SELECT or WITH), and nothing that changes a table."
        )
    tree = statements[0]
    _unlink_hinted_names(tree)
    nodes = tuple(tree.walk())
    reads = []
    for node in nodes:
        _refuse_if_forbidden(node)
        if isinstance(node, exp.Table):
            read = _describe_read(node)
            if read:
                reads.append(read)
    return Query(text, tree, tuple(reads), nodes)


def parse_expression(text: str) -> exp.Expr:
    """Parse SQL over one row, such as a filter, a check, a default or a `select` entry.

    Raises:
        BadSql: If the text is not exactly one expression, or reads a table.
    """
    statements = _parse_statements(text)
    not_expressions = (exp.Command, exp.DML, exp.DDL, exp.Alias)
    if len(statements) != 1 or isinstance(statements[0], not_expressions):
        raise BadSql("must be one SQL expression.")
    if statements[0].find(exp.Table):
        raise BadSql("must not read a table: it sees one row. Use a SQL flow to join.")
    return statements[0]


def find_columns(expression: exp.Expr) -> set[str]:
    """Return the top-level columns that an expression reads, as written: `after` for `after.id`."""
    lambda_variables: set[str] = set()
    for function in expression.find_all(exp.Lambda):
        lambda_variables.update(variable.name.lower() for variable in function.expressions)
    names = {column.parts[0].name for column in expression.find_all(exp.Column)}
    return {name for name in names if name.lower() not in lambda_variables}


def find_column_names(text: str) -> set[str]:
    """Return the top-level columns that the text of an expression reads, in lower case.

    The set is empty if the text is invalid, which `dkops check` reports elsewhere.
    """
    try:
        expression = parse_expression(text)
    except BadSql:
        return set()
    return {name.lower() for name in find_columns(expression)}


def has_window(text: str) -> bool:
    """Tell whether the text of an expression calls a window function, and so sees other rows.

    The answer is False if the text is invalid, which `dkops check` reports elsewhere.
    """
    try:
        return parse_expression(text).find(exp.Window) is not None
    except BadSql:
        return False


def is_generator(node: exp.Expr) -> bool:
    """Tell whether a node calls a function that gives rows or several columns, like `explode`."""
    if isinstance(node, exp.Anonymous):  # a function that sqlglot has no class for
        return node.name.lower() in _GENERATORS
    return isinstance(node, exp.Explode | exp.Inline | exp.Stack)


def get_changing_function(node: exp.Expr) -> str | None:
    """Return the name of the function that a node calls, if it gives each run another value."""
    if not isinstance(node, exp.Func):
        return None
    name = _get_function_name(node)
    return name if name in _CHANGING_FUNCTIONS else None


def find_cte(table: exp.Table) -> exp.CTE | None:
    """Return the CTE that a table's name stands for, or None if it names a real table.

    A CTE is visible in its query and in later CTEs, and in itself only if it is recursive.
    sqlglot's scopes are not asked, since this decides what a query may read, and they skip the
    tables in some clauses, such as the ORDER BY of a query in brackets.
    """
    if len(table.parts) != 1:
        return None
    name = table.name.lower()
    child: exp.Expr = table
    while (parent := child.parent) is not None:
        for cte in _list_visible_ctes(parent, child):
            if cte.alias.lower() == name:
                return cte
        child = parent
    return None


def _list_visible_ctes(parent: exp.Expr, child: exp.Expr) -> list[exp.CTE]:
    """Return the CTEs that a node defines and that one of its children can read."""
    # The child is itself a CTE. It sees those before it, and itself if it is recursive.
    if isinstance(parent, exp.With):
        count = child.index or 0
        if parent.args.get("recursive"):
            count += 1
        return parent.expressions[:count]
    if isinstance(child, exp.With):
        return []
    return getattr(parent, "ctes", [])


def _parse_statements(text: str) -> list[exp.Expr]:
    """Return the statements of the text, or raise `BadSql` with a message for the user."""
    try:
        parsed = parse_keeping_names(text, DIALECT)
    except ParseError as error:
        details = error.errors[0] if error.errors else {}
        description = str(details.get("description", error))
        # sqlglot ends its descriptions with Python objects, which mean nothing to the user.
        cause = re.sub(r" but got <Token.*| for <class.*", "", description, flags=re.DOTALL)
        message = f'cannot be parsed near "{details.get("highlight")}": {cause}.'
        raise BadSql(message, details.get("line") or 1) from error
    except (SqlglotError, RecursionError) as error:
        raise BadSql(
            "cannot be parsed: a quote or comment is not closed, or it is nested too deeply."
        ) from error
    return [node for node in parsed if node and not isinstance(node, exp.Semicolon)]


def _unlink_hinted_names(tree: exp.Expr) -> None:
    """Turn the names in a hint such as `BROADCAST(p)` into plain words, since they read nothing.

    sqlglot parses them as tables. Anything but a name stays, and is checked like the rest.
    """
    for hint in list(tree.find_all(exp.JoinHint)):
        for argument in list(hint.expressions):
            is_name = all(isinstance(node, exp.Table | exp.Identifier) for node in argument.walk())
            if is_name:
                argument.replace(exp.var(argument.sql(DIALECT)))


def _refuse_if_forbidden(node: exp.Expr) -> None:
    """Raise `BadSql` for a part of a query that writes, runs a script or hides a table."""
    if isinstance(node, _WRITING_STATEMENTS):
        raise BadSql("must only read: remove the statement that changes a table.")
    if isinstance(node, exp.QueryTransform):
        raise BadSql("must not run a script with TRANSFORM ... USING. Write a Python flow.")
    if isinstance(node, exp.Alias) and _is_table_statement(node):
        message = 'cannot be checked: write "SELECT * FROM name" for "TABLE name".'
        raise BadSql(message, node.this.this.meta["line"])


def _is_table_statement(node: exp.Alias) -> bool:
    """Tell whether a node is `(TABLE name)`: a read for Spark, an aliased column for sqlglot."""
    if isinstance(node.parent, exp.Select):
        return False
    return isinstance(node.this, exp.Column) and node.this.sql().lower() == "table"


def _describe_read(table: exp.Table) -> TableMention | None:
    """Return what an item of FROM reads, or None for a CTE or a function that reads nothing."""
    if isinstance(table.this, exp.Func):
        call = table.this
        if _get_function_name(call) in _HARMLESS_TABLE_FUNCTIONS or isinstance(call, exp.UDTF):
            return None
        return TableMention(
            (call.sql(DIALECT),), call.meta.get("line", 1), start=0, end=0, aliased=False
        )
    if find_cte(table):
        return None
    parts = table.parts
    return TableMention(
        parts=tuple(part.name for part in parts),
        line=parts[0].meta.get("line", 1),
        start=parts[0].meta.get("start", 0),
        end=parts[-1].meta.get("end", 0) + 1,
        aliased=bool(table.alias),
    )


def _get_function_name(call: exp.Func) -> str:
    if isinstance(call, exp.Anonymous):
        return call.name.lower()
    return call.sql_name().lower()
