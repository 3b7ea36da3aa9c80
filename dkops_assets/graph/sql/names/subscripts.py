"""Keeps sqlglot from losing a column that is called `list`, `array` or `values`.

To Spark, `t.list[0]` is an item of a column. sqlglot reads it as other databases' way to write a
list of one 0, and drops the name. Lineage, masks and erasure would then miss that the column is
read. `parser.py` parses all SQL through this file.
"""

from sqlglot import exp
from sqlglot.dialects.dialect import Dialect
from sqlglot.tokens import Token, TokenType

_MISREAD = ("array", "list", "values")
_NAME_TYPES = (
    TokenType.VAR,
    TokenType.IDENTIFIER,
    TokenType.ARRAY,
    TokenType.LIST,
    TokenType.VALUES,
)
_DISGUISE = "\0"  # stands before such a name while it is parsed


def parse_keeping_names(text: str, dialect_name: str) -> list[exp.Expr | None]:
    """Return what `sqlglot.parse` does, but with a column for each name before a `[`."""
    dialect = Dialect.get_or_raise(dialect_name)
    tokens = dialect.tokenize(text)
    misread = _find_misread_names(tokens)
    for token in misread:
        token.text = _DISGUISE + token.text
        if token.token_type != TokenType.IDENTIFIER:
            token.token_type = TokenType.VAR
    statements = dialect.parser().parse(tokens, text)
    if misread:
        for statement in filter(None, statements):
            _remove_disguises(statement)
    return statements


def _find_misread_names(tokens: list[Token]) -> list[Token]:
    """Return every mention of a name that sqlglot may misread, so that they all stay alike."""
    followers = [token.token_type for token in tokens[1:]]
    names = [
        (token, follower)
        for token, follower in zip(tokens, [*followers, None], strict=False)
        if token.token_type in _NAME_TYPES and token.text.lower() in _MISREAD
    ]
    subscripted = {name.text.lower() for name, after in names if after == TokenType.L_BRACKET}
    if TokenType.L_BRACKET in followers:
        # sqlglot looks through a cast for these two, as in CAST(list AS ARRAY<INT>)[0].
        subscripted |= {"array", "list"}
    # Before these, the word is a function or a type, as in array(1) and ARRAY<INT>.
    not_after_a_name = (TokenType.L_PAREN, TokenType.LT)
    return [
        name
        for name, after in names
        if name.text.lower() in subscripted and after not in not_after_a_name
    ]


def _remove_disguises(statement: exp.Expr) -> None:
    for node in statement.walk():
        if isinstance(node.this, str) and node.this.lower().removeprefix(_DISGUISE) in _MISREAD:
            node.set("this", node.this.removeprefix(_DISGUISE))
