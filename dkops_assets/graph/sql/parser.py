"""Parses users' SQL, to know what it really reads."""

import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TypeVar

import sqlglot
from sqlglot import exp
from sqlglot.errors import ParseError, SqlglotError

E = TypeVar("E", bound=exp.Expr)
DIALECT = "databricks"  # a superset of Spark's
_CHANGES = (exp.DML, exp.DDL, exp.Into)
_GENERATORS = {
    "range",
    "explode",
    "explode_outer",
    "inline",
    "inline_outer",
    "posexplode",
    "posexplode_outer",
} | {
    "stack",
    "json_tuple",
    "variant_explode",
    "variant_explode_outer",
    "generate_series",
}
_CHANGING = {
    "rand",
    "random",
    "randn",
    "uuid",
    "now",
    "curdate",
    "getdate",
    "localtimestamp",
    "shuffle",
    "randstr",
}
_CHANGING |= {
    "current_date",
    "current_timestamp",
    "uniform",
    "monotonically_increasing_id",
    "input_file_name",
}
_CHANGING |= {"current_time", "spark_partition_id"}

# sqlglot logs a warning for each statement that it keeps as text; those are refused here with a message.
logging.getLogger("sqlglot").setLevel(logging.ERROR)


class BadSql(ValueError):
    def __init__(self, message: str, line: int = 1) -> None:
        super().__init__(message)
        self.line = line


@dataclass(frozen=True)
class Read:
    """One mention of a table. A table function, such as `read_files`, has its call as its only part."""

    parts: tuple[str, ...]
    line: int
    start: int
    end: int
    aliased: bool

    def __str__(self) -> str:
        return ".".join(self.parts)


@dataclass(frozen=True)
class Query:
    text: str
    tree: exp.Expr = field(compare=False, repr=False)
    reads: tuple[Read, ...]
    nodes: tuple[exp.Expr, ...] = field(
        compare=False, repr=False
    )  # the tree's, breadth first: a walk is slow

    def all_of(self, *kinds: type[E]) -> list[E]:
        return [node for node in self.nodes if isinstance(node, kinds)]


def parse_query(text: str) -> Query:
    statements = _parse(text)
    if len(statements) != 1 or not isinstance(statements[0], exp.Query | exp.Values):
        raise BadSql(
            "must hold exactly one query (SELECT or WITH), and nothing that changes a table."
        )
    tree = statements[0]
    reads: list[Read] = []
    for node in (nodes := tuple(tree.walk())):
        if isinstance(node, _CHANGES):
            raise BadSql("must only read: remove the statement that changes a table.")
        if isinstance(node, exp.QueryTransform):
            raise BadSql("must not run a script with TRANSFORM ... USING. Write a Python flow.")
        if isinstance(node, exp.Alias) and _is_table_statement(node):
            raise BadSql(
                'cannot be checked: write "SELECT * FROM name" for "TABLE name".',
                node.this.this.meta["line"],
            )
        if isinstance(node, exp.Table):
            reads += _reads(node)
    return Query(text, tree, tuple(reads), nodes)


def parse_expression(text: str) -> exp.Expr:
    """A filter, check, default or `select` entry: SQL over one row."""
    statements = _parse(text)
    if len(statements) != 1 or isinstance(
        statements[0], exp.Command | exp.DML | exp.DDL | exp.Alias
    ):
        raise BadSql("must be one SQL expression.")
    if statements[0].find(exp.Table):
        raise BadSql("must not read a table: it sees one row. Use a SQL flow to join.")
    return statements[0]


def columns_in(expression: exp.Expr) -> set[str]:
    """The top-level columns that an expression reads: `after` for `after.id`."""
    variables = {
        name.name.lower()
        for function in expression.find_all(exp.Lambda)
        for name in function.expressions
    }
    names = {column.parts[0].name for column in expression.find_all(exp.Column)}
    return {name for name in names if name.lower() not in variables}


def names_read(text: str) -> set[str]:
    """In lower case, the columns that an expression reads. Empty if it is no expression, which `check` reports."""
    try:
        return set(map(str.lower, columns_in(parse_expression(text))))
    except BadSql:
        return set()


def has_window(text: str) -> bool:
    """False if it is no expression, which `check` reports."""
    try:
        return parse_expression(text).find(exp.Window) is not None
    except BadSql:
        return False


def is_generator(node: exp.Expr) -> bool:
    """A function that gives rows, or several columns."""
    is_named = isinstance(node, exp.Anonymous) and node.name.lower() in _GENERATORS - {
        "range",
        "generate_series",
    }
    return is_named or isinstance(node, exp.Explode | exp.Inline | exp.Stack)


def changing_function(node: exp.Expr) -> str | None:
    """The name of a function that gives each run another value."""
    name = (
        node.name
        if isinstance(node, exp.Anonymous)
        else node.sql_name()
        if isinstance(node, exp.Func)
        else ""
    )
    return name.lower() if name.lower() in _CHANGING else None


def _parse(text: str) -> list[exp.Expr]:
    try:
        parsed = sqlglot.parse(text, read=DIALECT)
    except ParseError as error:
        first = error.errors[0] if error.errors else {}
        cause = re.sub(
            r" but got <Token.*| for <class.*",
            "",
            str(first.get("description", error)),
            flags=re.DOTALL,
        )
        raise BadSql(
            f'cannot be parsed near "{first.get("highlight")}": {cause}.', first.get("line") or 1
        ) from error
    except (SqlglotError, RecursionError) as error:
        raise BadSql(
            "cannot be parsed: a quote or comment is not closed, or it is nested too deeply."
        ) from error
    return [
        statement for statement in parsed if statement and not isinstance(statement, exp.Semicolon)
    ]


def _reads(table: exp.Table) -> Iterator[Read]:
    if isinstance(table.this, exp.Func):
        function = (
            table.this.name if isinstance(table.this, exp.Anonymous) else table.this.sql_name()
        )
        if function.lower() not in _GENERATORS and not isinstance(table.this, exp.UDTF):
            yield Read((table.this.sql(DIALECT),), table.this.meta.get("line", 1), 0, 0, False)
        return
    parts = table.parts
    if len(parts) == 1 and _names_a_cte(table):
        return
    first, last = parts[0].meta, parts[-1].meta
    names = tuple(part.name for part in parts)
    yield Read(
        names,
        first.get("line", 1),
        first.get("start", 0),
        last.get("end", 0) + 1,
        bool(table.alias),
    )


def _is_table_statement(node: exp.Alias) -> bool:
    """In `(TABLE name)`, Spark reads a table where sqlglot sees a column with an alias."""
    is_bracketed = not isinstance(node.parent, exp.Select)
    return is_bracketed and isinstance(node.this, exp.Column) and node.this.sql().lower() == "table"


def _names_a_cte(table: exp.Table) -> bool:
    """A CTE is visible in its query and in later CTEs; in itself only if it is recursive."""
    name = table.name.lower()
    child: exp.Expr = table
    while (parent := child.parent) is not None:
        if isinstance(parent, exp.With):
            visible = parent.expressions[: (child.index or 0) + bool(parent.args.get("recursive"))]
        else:
            visible = [] if isinstance(child, exp.With) else getattr(parent, "ctes", [])
        if any(cte.alias.lower() == name for cte in visible):
            return True
        child = parent
    return False
