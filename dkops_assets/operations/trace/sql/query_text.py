"""Cuts a query's text at its tokens, and puts the pieces together again with some replaced.

SQL that sqlglot generates can mean something else than what it parsed, and its trees do not say
where a clause starts or ends. So a trace asks the tree what a query holds, and this file where.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import sqlglot
from sqlglot import exp
from sqlglot.errors import ParseError
from sqlglot.tokens import TokenType

from dkops_assets.graph.sql.names.subscripts import parse_keeping_names
from dkops_assets.graph.sql.parser import DIALECT


class QueryText:
    """The tokens of one query.

    Attributes:
        text: The SQL.
        tokens: sqlglot's tokens, without optimizer hints and semicolons.
        words: Each token as written, in upper case. "GROUP BY" and its like are one word. A name
            after a dot is "NAME", so that it is never taken for a keyword.
        closing: For the position of each opening bracket, that of its closing one.
        replacements: By a token's position, the position after the last token to replace, and the
            text to put there.
    """

    def __init__(self, text: str) -> None:
        self.text = text
        ignored = (TokenType.HINT, TokenType.SEMICOLON)
        tokens = sqlglot.tokenize(text, read=DIALECT)
        self.tokens = [token for token in tokens if token.token_type not in ignored]
        self.words: list[str] = []
        self.closing: dict[int, int] = {}
        self.replacements: dict[int, tuple[int, str]] = {}
        open_brackets = []
        for position, token in enumerate(self.tokens):
            word = " ".join(text[token.start : token.end + 1].upper().split())
            if self.words[-1:] == ["."] and word.isidentifier():
                word = "NAME"
            self.words.append(word)
            if word in ("(", "["):
                open_brackets.append(position)
            elif word in (")", "]"):
                self.closing[open_brackets.pop()] = position

    @property
    def whole(self) -> Span:
        return Span(self, 0, len(self.tokens))


@dataclass(frozen=True)
class Span:
    """The tokens of a query from the position `start` up to `end`. An empty span is false."""

    query: QueryText
    start: int
    end: int

    def __bool__(self) -> bool:
        return self.start < self.end

    def __str__(self) -> str:
        """Return the span's text, with the replacements that have been made within it."""
        tokens = self.query.tokens
        pieces = []
        copy_from = position = self.start
        while position < self.end:
            end, replacement = self.query.replacements.get(position, (position + 1, None))
            if replacement is not None and end <= self.end:
                before = self.query.text[tokens[copy_from].start : tokens[position].start]
                pieces += [before, replacement, " "]
                copy_from = position = end
            else:
                position += 1
        return "".join(pieces) + self.after(copy_from).written

    @property
    def written(self) -> str:
        """The span's text with no replacements."""
        if not self:
            return ""
        tokens = self.query.tokens
        return self.query.text[tokens[self.start].start : tokens[self.end - 1].end + 1]

    def parse(self) -> exp.Expr:
        """Return the syntax tree of the span as it was written."""
        tree = parse_keeping_names(self.written, DIALECT)[0]
        if not tree:
            raise ParseError("There is no SQL to parse.")
        return tree

    def replace(self, text: str) -> None:
        """Put other text in the place of this span, wherever a span that holds it is printed."""
        self.query.replacements[self.start] = (self.end, text)

    def word(self, position: int) -> str:
        """Return the word at a position of the query, or "" if that is outside the span."""
        return self.query.words[position] if self.start <= position < self.end else ""

    def list_words(self) -> list[str]:
        return self.query.words[self.start : self.end]

    def name(self, position: int) -> str:
        """Return the identifier at a position, in lower case and without quotes."""
        return self.query.tokens[position].text.lower()

    @property
    def first_word(self) -> str:
        return self.word(self.start)

    def between(self, start: int, end: int) -> Span:
        return Span(self.query, start, end)

    def before(self, position: int) -> Span:
        return self.between(self.start, position)

    def after(self, position: int) -> Span:
        """Return the rest of the span, from a position on."""
        return self.between(position, self.end)

    def inside(self, bracket: int) -> Span:
        """Return what stands between the opening bracket at a position and its closing one."""
        return self.between(bracket + 1, self.query.closing[bracket])

    def unwrap(self) -> Span:
        """Return the span without the brackets, if any, that enclose all of it."""
        if self.first_word == "(" and self.query.closing[self.start] == self.end - 1:
            return self.inside(self.start).unwrap()
        return self

    def find(self, *words: str) -> list[int]:
        """Return the positions of these words, where they stand outside all brackets."""
        positions = []
        position = self.start
        while position < self.end:
            if self.word(position) in words:
                positions.append(position)
            position = self.query.closing.get(position, position) + 1
        return positions

    def split(self) -> list[Span]:
        """Return the members of a list that is separated by commas."""
        if not self:
            return []
        commas = self.find(",")
        starts = [self.start, *(comma + 1 for comma in commas)]
        return list(map(self.between, starts, [*commas, self.end]))

    def opens_query(self, position: int) -> bool:
        """Tell whether the token at a position is a bracket that holds a query."""
        if self.word(position) != "(":
            return False
        inner = self.inside(position).unwrap()
        if inner.first_word in ("SELECT", "WITH"):
            return True
        continues_query = inner.find("UNION", "INTERSECT", "EXCEPT", "MINUS", "ORDER BY", "LIMIT")
        return bool(continues_query) and inner.opens_query(inner.start)

    def walk(self) -> Iterator[int]:
        """Yield each position, but of a query in brackets only that of the opening bracket."""
        position = self.start
        while position < self.end:
            yield position
            if self.opens_query(position):
                position = self.query.closing[position]
            position += 1
