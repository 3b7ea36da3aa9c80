"""Finds the parts of a `select` expression whose failure stops the run, such as `raise_error` or a subscript."""

from collections.abc import Iterator
from dataclasses import dataclass

from sqlglot.dialects.dialect import Dialect
from sqlglot.tokens import TokenType

from dkops_assets.graph.sql.parser import DIALECT

# Spark does not tell why a row failed. These fail for reasons that `on_invalid` does not cover, and so stop the run.
_STOPPING_FUNCTIONS = frozenset({
    "raise_error", "assert_true",
    "element_at", "elt", "slice", "split_part", "array_insert", "array_repeat", "sequence", "bit_get", "getbit",
    "map", "map_concat", "map_from_arrays", "map_from_entries", "str_to_map",
    "regexp", "rlike", "regexp_like", "regexp_count", "regexp_extract", "regexp_extract_all", "regexp_instr",
    "regexp_replace", "regexp_substr", "split", "like", "ilike",
    "aes_decrypt", "aes_encrypt", "format_string", "printf", "java_method", "reflect",
})  # fmt: skip
_MATCHING_OPERATORS = {TokenType.RLIKE, TokenType.LIKE, TokenType.ILIKE}
_OPENING = {"(", "[", "case"}
_CLOSING = {")", "]", "end"}
_AFTER_A_PATTERN = {
    ",",
    "and",
    "or",
    "when",
    "then",
    "else",
    "as",
    "is",
    "escape",
    "order",
    "asc",
    "desc",
    ";",
}
_BEFORE_AN_OPERAND = {
    "and",
    "or",
    "not",
    "case",
    "when",
    "then",
    "else",
    "between",
    "div",
    "from",
    "in",
    "by",
    "for",
}


@dataclass(frozen=True)
class StoppingPart:
    """A part of an expression's text whose own failure stops the run."""

    start: int
    end: int
    attempt: str
    operands: str  # what fails in these is not its own failure


def stopping_parts(text: str) -> list[StoppingPart]:
    return list(_Tokens(text).stopping_parts())


class _Tokens:
    """Works on the text, since sqlglot does not regenerate every expression with its meaning."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._tokens = Dialect.get_or_raise(DIALECT).tokenize(text)
        self._words = [text[token.start : token.end + 1].lower() for token in self._tokens]
        self._partner: dict[int, int] = {}  # of each bracket, and of each CASE and its END
        opened: list[int] = []
        for index, word in enumerate(self._words):
            if self._word(index - 1) == ".":  # a field may be called `case` or `end`
                self._words[index] = "field"
            elif word in _OPENING:
                opened.append(index)
            elif word in _CLOSING:
                self._close(opened, index)

    def _close(self, opened: list[int], index: int) -> None:
        """A column may be called `case` or `end` too, and then has no partner."""
        is_end = self._words[index] == "end"
        if is_end and not self._ends_operand(index - 1):
            return
        while opened and not is_end and self._words[opened[-1]] == "case":
            opened.pop()
        if opened and is_end == (self._words[opened[-1]] == "case"):
            first = opened.pop()
            self._partner |= {first: index, index: first}

    def _ends_operand(self, index: int) -> bool:
        word = self._word(index)
        return (
            bool(word)
            and word not in _BEFORE_AN_OPERAND
            and (word[-1].isalnum() or word[-1] in ")]`'\"_")
        )

    def stopping_parts(self) -> Iterator[StoppingPart]:
        for index, token in enumerate(self._tokens):
            follows_operand = self._ends_operand(index - 1 - (self._word(index - 1) == "not"))
            if (
                token.token_type in _MATCHING_OPERATORS
                and self._words[index] != "field"
                and follows_operand
            ):
                yield from self._pattern(index)
            elif self._words[index] in _STOPPING_FUNCTIONS and self._word(index + 1) == "(":
                last = self._partner[index + 1]
                if "=>" not in self._words[index:last] and not self._is_options(index, last):
                    yield self._part(index, last, self._between(index + 2, last - 1))
            elif (
                self._words[index] == "["
                and (first := self._start_of_operand(index - 1)) is not None
            ):
                last = self._partner[index]
                yield self._part(
                    first,
                    last,
                    f"{self._between(first, index - 1)}, {self._between(index + 1, last - 1)}",
                )

    def _is_options(self, first: int, last: int) -> bool:
        """Functions such as `from_json` take their options only as a plain call of `map`."""
        kinds = {token.token_type for token in self._tokens[first + 2 : last]}
        return self._words[first] == "map" and kinds <= {TokenType.STRING, TokenType.COMMA}

    def _pattern(self, operator: int) -> Iterator[StoppingPart]:
        """The right side of LIKE or RLIKE, unless it is a list or has an ESCAPE."""
        after = operator + 1
        while (
            (word := self._word(after))
            and word not in _AFTER_A_PATTERN
            and self._partner.get(after, after) >= after
        ):
            after = self._partner.get(after, after) + 1
        if (
            after > operator + 1
            and word != "escape"
            and self._word(operator + 1) not in ("any", "all", "some")
        ):
            pattern = self._between(operator + 1, after - 1)
            start, end = self._tokens[operator + 1].start, self._tokens[after - 1].end + 1
            yield StoppingPart(start, end, f"'' {self._words[operator]} {pattern}", pattern)

    def _start_of_operand(self, last: int) -> int | None:
        """Of what a subscript applies to. None in a variant's path or after `::`, where it cannot be cut out."""
        first = self._partner.get(last, last)
        if self._word(first) == "[":
            return self._start_of_operand(first - 1)
        if self._word(first) == "(" and self._is_name(first - 1):
            first -= 1
        if self._word(first - 1) == ".":
            return self._start_of_operand(first - 2)
        is_whole = self._ends_operand(last) and self._word(first - 1) not in (":", "::", "over")
        return first if is_whole else None

    def _is_name(self, index: int) -> bool:
        return (
            self._ends_operand(index) and self._tokens[index].token_type not in _MATCHING_OPERATORS
        )

    def _part(self, first: int, last: int, operands: str) -> StoppingPart:
        return StoppingPart(
            self._tokens[first].start,
            self._tokens[last].end + 1,
            self._between(first, last),
            operands,
        )

    def _between(self, first: int, last: int) -> str:
        return (
            self._text[self._tokens[first].start : self._tokens[last].end + 1]
            if first <= last
            else ""
        )

    def _word(self, index: int) -> str:
        return self._words[index] if 0 <= index < len(self._words) else ""
