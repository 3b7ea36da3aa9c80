"""Checks a query of `dkops sql`: it may read entities, and nothing else."""

import re
from itertools import pairwise

import sqlglot
from sqlglot.tokens import TokenType

from dkops_assets.errors import ContractError, did_you_mean
from dkops_assets.graph.model import Entity, Graph, Input, Key, input_named
from dkops_assets.graph.sql.parser import DIALECT, BadSql, Query, Read, parse_query

# These call Java, read a file or a service, or name a table or function at run time.
_REACHING_OUT = re.compile(
    r"java_method|(try_)?reflect|read_\w+|identifier|(try_|list_)?secrets?|http_request|remote_query|ai_\w+"
    r"|(from|to|schema_of)_(protobuf|avro|xml)|table_changes\w*|cloud_files\w*|event_log|vector_search"
)


def parse_question(graph: Graph, text: str) -> tuple[Query, dict[Read, Entity]]:
    try:
        parse_query(text)
        query = parse_query(_checked_tokens(text))
    except BadSql as error:
        raise ContractError(f"The query {error}") from error
    return query, {read: graph.known[key] for read, key in entities_read(graph, query).items()}


def entities_read(graph: Graph, query: Query, own_domain: str = "") -> dict[Read, Key]:
    inputs, tables = [Input(key) for key in graph.known], {}
    for read in query.reads:
        if not (source := input_named(inputs, own_domain, read.parts)):
            named = [str(key) for key in graph.known if key.entity == read.parts[-1].lower()]
            hint = (
                f" Write {' or '.join(named)}."
                if named
                else did_you_mean(str(read), [i.key.entity for i in inputs])
            )
            raise ContractError(
                f"The query reads {read}, which names no single entity.{hint} `dkops ls` lists them."
            )
        tables[read] = source.key
    return tables


def _checked_tokens(text: str) -> str:
    """The text with its comments blanked, so that Spark cannot take one for code."""
    if "${" in text:
        raise BadSql(
            "must not hold ${, which Spark would fill from its settings. Write concat('$', '{')."
        )
    tokens = sqlglot.tokenize(text, read=DIALECT)
    for token, following in pairwise(tokens):
        if following.token_type == TokenType.L_PAREN and _REACHING_OUT.fullmatch(
            token.text.lower()
        ):
            raise BadSql(
                f"must not call {token.text}, which reaches beyond the lake's tables. Write a flow."
            )
    for dot, name, following in zip(tokens, tokens[1:], tokens[2:], strict=False):
        if (dot.token_type, following.token_type) == (TokenType.DOT, TokenType.L_PAREN):
            raise BadSql(
                f"must not call {name.text} from a catalog. Only Spark's own functions can be used."
            )
    blanked = re.sub(r"\S", " ", text)
    pieces, end = [], 0
    for token in tokens:
        if (
            token.token_type not in (TokenType.HINT, TokenType.SEMICOLON) and token.start >= end
        ):  # 1L is three tokens
            pieces += [blanked[end : token.start], text[token.start : token.end + 1]]
            end = token.end + 1
    return "".join(pieces)
