"""Prepares a SQL flow's text for Spark: finds the inputs that it names, and renames them.

`gold/frames.py` and `tables/views.py` run the resulting text, and `dkops trace` takes it apart.
"""

from collections.abc import Container, Mapping
from typing import NamedTuple

from dkops_assets.contracts.types.spark_types import quote_name
from dkops_assets.errors import ContractError
from dkops_assets.graph.model import Entity, Key, find_named_input
from dkops_assets.graph.sql.parser import Query, TableMention


class _Edit(NamedTuple):
    """The replacement of the characters from `start` up to `end` in a query's text."""

    start: int
    end: int
    replacement: str


def find_flow_query(
    entity: Entity, readable: Container[Key]
) -> tuple[Query, dict[TableMention, Key]]:
    """Return a SQL flow's query, and the input that is meant at each place where it names a table.

    Args:
        readable: The inputs whose rows the caller has.

    Raises:
        ContractError: There is no query that can be run, or it reads another table than those.
    """
    query = entity.kind.parsed_query
    file = entity.kind.code_file
    if not query or not file:
        raise ContractError(
            f"{entity.name} has no SQL or Python that can be run. `dkops check` says why."
        )
    tables = {}
    # Each `read` is one place where the query names a table, and `parts` are the name's parts.
    for read in query.reads:
        source = find_named_input(entity.inputs, entity.key.domain, read.parts)
        # A policy can switch off the rule about undeclared inputs, but they are still not read.
        if not source or source.key not in readable:
            raise ContractError(
                f"{file.name}:{read.line}: reads {read}, which is not a declared input. Declare it."
            )
        tables[read] = source.key
    return query, tables


def replace_tables_with_views(query: Query, views: Mapping[TableMention, str]) -> str:
    """Return the query's text with the name of each table replaced by that of a temporary view.

    The text is edited, and not generated from the parsed query, so Spark runs what the user wrote.
    """
    edits = []
    for read, view in views.items():
        replacement = view
        if not read.aliased:  # The query's columns may be qualified by the table's own name.
            replacement = f"{view} AS {quote_name(read.parts[-1])}"
        edits.append(_Edit(read.start, read.end, replacement))
    edits += _drop_domains_from_columns(query)
    text = query.text
    for edit in sorted(edits, reverse=True):  # From the end, so that positions stay valid.
        text = text[: edit.start] + edit.replacement + text[edit.end :]
    return text


def _drop_domains_from_columns(query: Query) -> list[_Edit]:
    """Return the edits that turn `domain.table.column` into `table.column`.

    The view that replaces `sales.orders` is called just `orders`, so Spark would not find
    `sales.orders.id`.
    """
    from sqlglot import exp

    qualified_tables = {
        (read.parts[0].lower(), read.parts[1].lower())
        for read in query.reads
        if len(read.parts) == 2
    }
    edits = []
    for column in query.find_nodes(exp.Column):
        if len(column.parts) <= 2:
            continue
        domain, table = column.parts[:2]
        if (domain.name.lower(), table.name.lower()) in qualified_tables:
            edits.append(_Edit(domain.meta["start"], table.meta["start"], ""))
    return edits
