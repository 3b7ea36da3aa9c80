"""Checks a query of `dkops sql`: it may read the project's entities, and nothing else.

`dkops new` also asks here which entities a query reads.
"""

import re
from itertools import pairwise

import sqlglot
from sqlglot.tokens import Token, TokenType

from dkops_assets.errors import ContractError, did_you_mean
from dkops_assets.graph.model import Entity, Graph, Input, Key, find_named_input
from dkops_assets.graph.sql.parser import DIALECT, BadSql, Query, TableMention, parse_query

# Functions that call Java, read a file or a service, or name a table or function at run time.
_FORBIDDEN_FUNCTION = re.compile(
    r"java_method|(try_)?reflect|read_\w+|identifier|(try_|list_)?secrets?"
    r"|http_request|remote_query|ai_\w+|(from|to|schema_of)_(protobuf|avro|xml)"
    r"|table_changes\w*|cloud_files\w*|event_log|vector_search"
)


def parse_read_only_query(graph: Graph, text: str) -> tuple[Query, dict[TableMention, Entity]]:
    """Parse and check the query of `dkops sql`.

    Returns:
        The query with its comments blanked, which is the text to run, and the entity that each
        mention of a table names.

    Raises:
        ContractError: If the query is invalid, or does more than read entities.
    """
    try:
        parse_query(text)  # first, since text that cannot be parsed may not split into tokens
        tokens = sqlglot.tokenize(text, read=DIALECT)
        _refuse_outside_access(text, tokens)
        query = parse_query(_blank_comments(text, tokens))
    except BadSql as error:
        raise ContractError(f"The query {error}") from error
    keys = find_entities_read(graph, query)
    return query, {read: graph.known[key] for read, key in keys.items()}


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
            raise ContractError(
                f"The query reads {read}, which names no single entity."
                f"{_suggest_entity(graph, read)} `dkops ls` lists them."
            )
        keys[read] = source.key
    return keys


def _suggest_entity(graph: Graph, read: TableMention) -> str:
    """Return a hint for an unclear name: its full forms with a domain, or else a similar name."""
    full_names = [str(key) for key in graph.known if key.entity == read.parts[-1].lower()]
    if full_names:
        return f" Write {' or '.join(full_names)}."
    return did_you_mean(str(read), [key.entity for key in graph.known])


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
