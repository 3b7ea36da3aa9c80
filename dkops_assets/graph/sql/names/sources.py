"""The types in which `graph/sql/resolver.py` says what a name in a query stands for.

A *wildcard* is a made-up column that stands for any number of columns whose names we do not know,
such as those that an input with `merge_schema` has besides the declared ones.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from sqlglot import exp
from sqlglot.optimizer.scope import Scope

from dkops_assets.graph.model import Key
from dkops_assets.graph.sql.names.rewrites import WILDCARD

ColumnRef = tuple[Key, str]  # a column of an input, spelled as its contract does


class UnresolvableQuery(Exception):
    """The query's names cannot be followed with certainty, so a caller must assume the worst."""


@dataclass(frozen=True)
class InputTable:
    """What is known of a table that a query reads.

    Attributes:
        key: The entity whose data it holds, or None if the name is no input of the flow.
        columns: Its declared columns, in order.
        is_open: Whether it may hold other columns too.
        name: The parts of its name in the query, in lower case.
    """

    key: Key | None
    columns: tuple[str, ...] = ()
    is_open: bool = True
    name: tuple[str, ...] = ()


@dataclass(frozen=True)
class Source:
    """Something from which a SELECT takes columns: a table, a CTE, a subquery, or its own aliases.

    Attributes:
        node: The item of FROM or JOIN. For a SELECT's own aliases, the SELECT.
        columns: The position of each column, by its name in lower case.
        table: The input, if the source is one.
        scope: The query that gives the rows, if the source is no input.
        is_recursive: Whether this is a recursive CTE's mention of itself. `scope` is then only
            the CTE's first branch.
    """

    node: exp.Expr
    columns: Mapping[str, int]
    table: InputTable | None = None
    scope: Scope | None = None
    is_recursive: bool = False

    @property
    def is_own_aliases(self) -> bool:
        """Whether the source is a SELECT's own list of aliases, and not something in its FROM.

        In `SELECT a + 1 AS b, b * 2 FROM t`, the second `b` comes from such a source.
        """
        return isinstance(self.node, exp.Select)

    @property
    def has_wildcard(self) -> bool:
        """Whether the source may have columns whose names are not in `columns`."""
        return any(name.startswith(WILDCARD) for name in self.columns)


@dataclass(frozen=True)
class Binding:
    """The column that a name stands for.

    Attributes:
        source: Where the column comes from.
        name: Its name there. An open input's `source.columns` may lack it.
        is_declared: False for a guess, where no source has a column of the name that was written.
    """

    source: Source
    name: str
    is_declared: bool = True

    @property
    def input_column(self) -> ColumnRef | None:
        """The column of an input, or None for a query's column, a wildcard or an unknown table."""
        table = self.source.table
        if not table or not table.key or self.name.startswith(WILDCARD):
            return None
        position = self.source.columns.get(self.name)
        if position is None:
            return table.key, self.name
        return table.key, table.columns[position]
