"""Checks a query of `dkops sql`: it may read the project's entities and history, and nothing else.

`dkops new` also asks here which entities a query reads.
"""

import re
from collections.abc import Collection
from itertools import pairwise
from typing import Literal, NamedTuple

import sqlglot
from sqlglot.tokens import Token, TokenType

from dkops_assets.errors import ContractError, did_you_mean
from dkops_assets.graph.model import Graph, Input, Key, find_named_input
from dkops_assets.graph.sql.parser import DIALECT, BadSql, Query, TableMention, parse_query

# Functions that call Java, read a file or a service, or name a table or function at run time.
_FORBIDDEN_FUNCTION = re.compile(
    r"java_method|(try_)?reflect|read_\w+|identifier|(try_|list_)?secrets?"
    r"|http_request|remote_query|ai_\w+|(from|to|schema_of)_(protobuf|avro|xml)"
    r"|table_changes\w*|cloud_files\w*|event_log|vector_search"
)

_QUARANTINE_SUFFIX = "__quarantine"


class QueriedTable(NamedTuple):
    """A table that `dkops sql` can read.

    Attributes:
        kind: An entity's own table, its quarantine, the control table or the check history.
        key: The entity, for the first two.
    """

    kind: Literal["entity", "quarantine", "runs", "checks"]
    key: Key | None = None


_HISTORY_TABLES = {"dkops_runs": QueriedTable("runs"), "dkops_checks": QueriedTable("checks")}


def parse_read_only_query(
    graph: Graph, text: str
) -> tuple[Query, dict[TableMention, QueriedTable]]:
    """Parse and check the query of `dkops sql`.

    Returns:
        The query with its functions and variables expanded and its comments blanked, which is the
        text to run, and the table that each mention names.

    Raises:
        ContractError: If the query is invalid, or does more than read those tables.
    """
    try:
        text = graph.definitions.expand(text, None, is_ad_hoc=True)
        parse_query(text)  # first, since text that cannot be parsed may not split into tokens
        tokens = sqlglot.tokenize(text, read=DIALECT)
        _refuse_outside_access(text, tokens)
        query = parse_query(_blank_comments(text, tokens))
    except BadSql as error:
        raise ContractError(f"The query {error}") from error
    return query, {read: _find_queried_table(graph, read) for read in query.reads}


def _find_queried_table(graph: Graph, read: TableMention) -> QueriedTable:
    """Return the table that a name stands for. An entity of that very name comes first.

    Raises:
        ContractError: If the name stands for no table, or for several.
    """
    entities = {key: QueriedTable("entity", key) for key in graph.known}
    quarantines = {
        Key(key.domain, f"{key.entity}{_QUARANTINE_SUFFIX}"): QueriedTable("quarantine", key)
        for key in graph.known
    }
    for tables in (entities, quarantines):
        source = find_named_input(map(Input, tables), "", read.parts)
        if source:
            return tables[source.key]
        is_ambiguous = len(read.parts) == 1 and _list_full_names(tables, read)
        if is_ambiguous:
            raise _unclear_name_error(read, tables)
    name = ".".join(read.parts).lower()
    if name in _HISTORY_TABLES:
        return _HISTORY_TABLES[name]
    raise _unclear_name_error(read, [*entities, *quarantines], _HISTORY_TABLES)


def find_entities_read(graph: Graph, query: Query, own_domain: str = "") -> dict[TableMention, Key]:
    """Return the entity that each of a query's mentions of a table names.

    Args:
        graph: The project, any of whose entities may be read.
        query: The parsed query.
        own_domain: The domain that wins if several have an entity of one name.

    Raises:
        ContractError: If a name stands for no entity, or for several.
    """
    candidates = [Input(key) for key in graph.known]
    keys = {}
    for read in query.reads:
        source = find_named_input(candidates, own_domain, read.parts)
        if not source:
            raise _unclear_name_error(read, graph.known)
        keys[read] = source.key
    return keys


def _unclear_name_error(
    read: TableMention, keys: Collection[Key], other_names: Collection[str] = ()
) -> ContractError:
    """Return the error for an unclear name, with its full forms, or else with a similar name.

    Args:
        keys: The tables that may be meant.
        other_names: The names of further tables, which belong to no domain.
    """
    full_names = _list_full_names(keys, read)
    if full_names:
        hint = f" Write {' or '.join(full_names)}."
    else:
        hint = did_you_mean(str(read), [*(key.entity for key in keys), *other_names])
    return ContractError(
        f"The query reads {read}, which names no single entity.{hint} `dkops ls` lists them."
    )


def _list_full_names(keys: Collection[Key], read: TableMention) -> list[str]:
    """Return, each with its domain, those of these tables that have the name which is mentioned."""
    return [str(key) for key in keys if key.entity.lower() == read.parts[-1].lower()]


def _refuse_outside_access(text: str, tokens: list[Token]) -> None:
    """Raise `BadSql` if a query could reach anything other than the lake's tables."""
    if "${" in text:
        raise BadSql(
            "must not hold ${, which Spark would fill from its settings. Write concat('$', '{')."
        )
    for name, following in pairwise(tokens):
        is_call = following.token_type == TokenType.L_PAREN
        if is_call and _FORBIDDEN_FUNCTION.fullmatch(name.text.lower()):
            raise BadSql(
                f"must not call {name.text}, which reaches beyond the lake's tables. Write a flow."
            )
    for previous, name, following in zip(tokens, tokens[1:], tokens[2:], strict=False):
        if previous.token_type == TokenType.DOT and following.token_type == TokenType.L_PAREN:
            raise BadSql(
                f"must not call {name.text} from a catalog. Only Spark's own functions can be used."
            )


def _blank_comments(text: str, tokens: list[Token]) -> str:
    """Return a query's text with spaces in place of its comments, hints and semicolons.

    Spark then cannot take for code what sqlglot took for a comment. Lines and offsets stay.
    """
    blanks = re.sub(r"\S", " ", text)
    pieces = []
    end = 0
    for token in tokens:
        is_dropped = token.token_type in (TokenType.HINT, TokenType.SEMICOLON)
        is_copied = token.start < end  # sqlglot makes three tokens of `1L`, all at one place
        if is_dropped or is_copied:
            continue
        pieces.append(blanks[end : token.start])
        end = token.end + 1
        pieces.append(text[token.start : end])
    return "".join(pieces)
