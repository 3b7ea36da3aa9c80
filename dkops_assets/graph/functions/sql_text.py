"""SQL as a list of tokens, with the edits of its text that expanding needs."""

import copy
import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

from sqlglot import exp
from sqlglot.dialects.dialect import Dialect
from sqlglot.errors import SqlglotError
from sqlglot.tokens import Token, TokenType

from dkops_assets.graph.sql.parser import DIALECT, BadSql

# Starts the name of a call that `SqlText.parse` has hidden from sqlglot.
HIDDEN = "#"
_LINE_BREAKS = {"\n": r"\n", "\r": r"\r"}


class Edit(NamedTuple):
    """The replacement of the characters from `start` up to `end` in a text."""

    start: int
    end: int
    replacement: str


def apply_edits(text: str, edits: Iterable[Edit]) -> str:
    """Return the text after edits that do not overlap. Each keeps the line breaks it covers."""
    pieces = []
    position = 0
    for edit in sorted(edits):
        line_breaks = "\n" * text.count("\n", edit.start, edit.end)
        pieces += [text[position : edit.start], edit.replacement, line_breaks]
        position = edit.end
    return "".join([*pieces, text[position:]])


def quote_on_one_line(text: str) -> str:
    """Return any text as a SQL string literal without a line break."""
    escaped = re.sub(r"['\\]", r"\\\g<0>", text).translate(str.maketrans(_LINE_BREAKS))
    # Spark substitutes ${...} even inside quotes, so that is escaped too.
    return "'" + escaped.replace("${", "$\\u007B") + "'"


class SqlText:
    """A piece of SQL and its tokens. All methods refer to a token by its index.

    A span of tokens is a `range` of such indexes.

    Attributes:
        text: The SQL.
        tokens: Its tokens, without comments.
        words: Each token as it is written, in lower case. A quoted one keeps its quotes.
        depths: How many brackets are open around each token, those of a type such as `MAP<a, b>`
            included. A bracket has the depth of what is around it.
        in_types: The tokens between the angle brackets of a type.

    Raises:
        BadSql: The text cannot be split into tokens.
    """

    def __init__(self, text: str) -> None:
        self.text = text
        try:
            self.tokens: list[Token] = Dialect.get_or_raise(DIALECT).tokenize(text)
        except SqlglotError as error:
            raise BadSql("cannot be parsed: a quote or comment is not closed.") from error
        self.words = [text[token.start : token.end + 1].lower() for token in self.tokens]
        self.depths: list[int] = []
        self.in_types: set[int] = set()
        self._measure_depths()

    def _measure_depths(self) -> None:
        open_brackets: list[str] = []
        for index, word in enumerate(self.words):
            is_in_type = open_brackets[-1:] == ["<"]
            if open_brackets and (word in (")", "]") or (word == ">" and is_in_type)):
                open_brackets.pop()
            self.depths.append(len(open_brackets))
            if is_in_type:
                self.in_types.add(index)
            if word in ("(", "[") or (word == "<" and self._starts_type(index - 1)):
                open_brackets.append(word)

    def _starts_type(self, index: int) -> bool:
        """Tell whether the token before a `<` is a nested type, and no column such as `map`."""
        if self.word(index) not in ("array", "map", "struct"):
            return False
        before = self.word(index - 1)
        follows_parameter = self.word(index - 2) in ("(", ",") and self.word(0) == "create"
        return (
            index in self.in_types or before in ("as", "::", "?::", "returns") or follows_parameter
        )

    def word(self, index: int) -> str:
        """Return a token in lower case, or "" for an index before or after the text."""
        return self.words[index] if 0 <= index < len(self.words) else ""

    def name(self, index: int) -> str:
        """Return the name that a token spells, in lower case and without backticks."""
        return self.tokens[index].text.lower()

    def line(self, index: int) -> int:
        """Return the line on which a token starts, or the last token's for an index after it."""
        if not self.tokens:
            return 1
        token = self.tokens[min(index, len(self.tokens) - 1)]
        return self.text.count("\n", 0, token.start) + 1

    def list_called_names(self) -> list[int]:
        """Return the names before a `(`, without SQL's keywords. Most of them are calls."""
        return [
            index
            for index, token in enumerate(self.tokens)
            if token.token_type in (TokenType.VAR, TokenType.IDENTIFIER)
            and self.word(index + 1) == "("
        ]

    def find_closing(self, opening: int) -> int:
        """Return the bracket that closes another, or raise BadSql."""
        for index in range(opening + 1, len(self.tokens)):
            if self.depths[index] <= self.depths[opening]:
                return index
        raise BadSql('cannot be parsed: a "(" is not closed.', self.line(opening))

    def split_at_commas(self, span: range) -> list[range]:
        """Return the items of a list. Commas inside an item's brackets do not count."""
        if not span:
            return []
        items = []
        start = span.start
        for index in span:
            if self.words[index] == "," and self.depths[index] == self.depths[span.start]:
                items.append(range(start, index))
                start = index + 1
        return [*items, range(start, span.stop)]

    def replace(self, span: range, replacement: str) -> Edit:
        """Return the edit that puts other SQL in the place of some tokens."""
        return Edit(self.tokens[span[0]].start, self.tokens[span[-1]].end + 1, replacement)

    def cut(self, span: range) -> str:
        """Return the text of some tokens, with the comments and line breaks between them."""
        if not span:
            return ""
        return self.text[self.tokens[span[0]].start : self.tokens[span[-1]].end + 1]

    def join(self, span: range) -> str:
        """Return some tokens as SQL on one line, without comments."""
        pieces: list[str] = []
        end = 0
        for index in span:
            token = self.tokens[index]
            if token.start < end:  # sqlglot makes three tokens of `1L`, all at one place
                continue
            if pieces and token.start > end:
                pieces.append(" ")
            end = token.end + 1
            pieces.append(_write_on_one_line(token, self.text[token.start : end]))
        return "".join(pieces)

    def parse(self, hidden_calls: Collection[int] = ()) -> exp.Expr | None:
        """Return the first statement's tree, or None if the text cannot be parsed.

        Args:
            hidden_calls: Names that sqlglot must not take for the functions which it knows from
                other databases. Each call is then an `Anonymous`, with its arguments as written.
        """
        tokens = [copy.copy(token) for token in self.tokens]
        for index in hidden_calls:
            tokens[index].token_type = TokenType.VAR
            tokens[index].text = HIDDEN + self.name(index)
        try:
            statements = Dialect.get_or_raise(DIALECT).parser().parse(tokens, self.text)
        except (SqlglotError, RecursionError):
            return None
        return next(filter(None, statements), None)


def _write_on_one_line(token: Token, written: str) -> str:
    """Return a token's text without a line break, and with the same meaning."""
    if "\n" not in written:
        return written
    if token.token_type == TokenType.RAW_STRING:
        return quote_on_one_line(written[2:-1])
    if token.token_type == TokenType.STRING:
        # Matches a line break, with or without a backslash, or else any other escape.
        return re.sub(r"(\\?\n)|\\.", lambda match: r"\n" if match[1] else match[0], written)
    return written.replace("\n", " ")  # such as GROUP BY
