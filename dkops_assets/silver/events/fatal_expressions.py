"""Finds the parts of a `select` expression whose failure must stop the run.

A failed cast, parse or calculation only makes its row invalid. Other failures, such as a call of
`raise_error` or a subscript out of bounds, are *fatal*: `on_invalid` does not cover them. Spark
does not tell why a row failed, so guarded_expressions.py tries these parts separately.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from sqlglot.dialects.dialect import Dialect
from sqlglot.tokens import TokenType

from dkops_assets.graph.sql.parser import DIALECT

_FATAL_FUNCTIONS = frozenset({
    "raise_error", "assert_true",
    "element_at", "elt", "slice", "split_part", "array_insert", "array_repeat", "sequence",
    "bit_get", "getbit",
    "map", "map_concat", "map_from_arrays", "map_from_entries", "str_to_map",
    "regexp", "rlike", "regexp_like", "regexp_count", "regexp_extract", "regexp_extract_all",
    "regexp_instr", "regexp_replace", "regexp_substr", "split", "like", "ilike",
    "aes_decrypt", "aes_encrypt", "format_string", "printf", "java_method", "reflect",
})  # fmt: skip
_MATCHING_OPERATORS = {TokenType.RLIKE, TokenType.LIKE, TokenType.ILIKE}
_OPENING = {"(", "[", "case"}
_CLOSING = {")", "]", "end"}
_AFTER_A_PATTERN = {
    ",", "and", "or", "when", "then", "else", "as", "is", "escape", "order", "asc", "desc", ";",
}  # fmt: skip
_BEFORE_AN_OPERAND = {
    "and", "or", "not", "case", "when", "then", "else", "between", "div", "from", "in", "by", "for",
}  # fmt: skip


@dataclass(frozen=True)
class FatalPart:
    """A part of an expression whose own failure stops the run, such as `tags[n + 1]`.

    Attributes:
        start: The offset of its first character in the expression.
        end: The offset just after its last character.
        attempt: SQL that fails where the part does.
        operands: Its operands, separated by commas: `tags, n + 1`. If one of these fails, that is
            not the part's own failure.
    """

    start: int
    end: int
    attempt: str
    operands: str


def find_fatal_parts(text: str) -> list[FatalPart]:
    """Return the fatal function calls, subscripts and LIKE patterns in a SQL expression."""
    return list(_TokenizedExpression(text).find_fatal_parts())


class _TokenizedExpression:
    """An expression as a list of tokens, which all methods refer to by index.

    It is not parsed into a tree, since sqlglot changes the meaning of some expressions when it
    writes a tree as SQL again.
    """

    def __init__(self, text: str) -> None:
        self._text = text
        self._tokens = Dialect.get_or_raise(DIALECT).tokenize(text)
        self._words = [text[token.start : token.end + 1].lower() for token in self._tokens]
        # For each bracket, CASE and END, the index of the token that closes or opens it.
        self._partner: dict[int, int] = {}
        unclosed: list[int] = []
        for index, word in enumerate(self._words):
            if self._word_at(index - 1) == ".":
                self._words[index] = "field"  # so that a field called `case` or `end` is no keyword
            elif word in _OPENING:
                unclosed.append(index)
            elif word in _CLOSING:
                self._pair_with_opening(index, unclosed)

    def find_fatal_parts(self) -> Iterator[FatalPart]:
        for index, word in enumerate(self._words):
            part = None
            if self._is_matching_operator(index):
                part = self._read_pattern(index)
            elif word in _FATAL_FUNCTIONS and self._word_at(index + 1) == "(":
                part = self._read_call(index)
            elif word == "[":
                part = self._read_subscript(index)
            if part:
                yield part

    def _pair_with_opening(self, closing: int, unclosed: list[int]) -> None:
        """Record which token a closing bracket or END closes, and pop that from `unclosed`.

        A column may be called `case` or `end` too, and then gets no partner.
        """
        is_end = self._words[closing] == "end"
        if is_end and not self._ends_operand(closing - 1):
            return
        while unclosed and not is_end and self._words[unclosed[-1]] == "case":
            unclosed.pop()
        if not unclosed:
            return
        is_case = self._words[unclosed[-1]] == "case"
        if is_end == is_case:
            opening = unclosed.pop()
            self._partner[opening] = closing
            self._partner[closing] = opening

    def _is_matching_operator(self, index: int) -> bool:
        """Tell whether a token is the operator LIKE, ILIKE or RLIKE, and no function or field."""
        if self._tokens[index].token_type not in _MATCHING_OPERATORS:
            return False
        if self._words[index] == "field":
            return False
        left_operand_end = index - 1
        if self._word_at(left_operand_end) == "not":
            left_operand_end -= 1
        return self._ends_operand(left_operand_end)

    def _read_pattern(self, operator: int) -> FatalPart | None:
        """Return the right side of a LIKE or RLIKE. None if it is a list, or has an ESCAPE."""
        first = operator + 1
        after = first
        while not self._ends_pattern(after):
            after = self._partner.get(after, after) + 1
        is_list = self._word_at(first) in ("any", "all", "some")
        if after == first or is_list or self._word_at(after) == "escape":
            return None
        pattern = self._text_between(first, after - 1)
        attempt = f"'' {self._words[operator]} {pattern}"
        return FatalPart(
            self._tokens[first].start, self._tokens[after - 1].end + 1, attempt, pattern
        )

    def _ends_pattern(self, index: int) -> bool:
        """Tell whether a token can no longer belong to the LIKE pattern that precedes it."""
        word = self._word_at(index)
        closes_outer_bracket = self._partner.get(index, index) < index
        return not word or word in _AFTER_A_PATTERN or closes_outer_bracket

    def _read_call(self, name: int) -> FatalPart | None:
        """Return the call whose function is named by a token. None if it must stay as written."""
        closing = self._partner[name + 1]
        has_named_arguments = "=>" in self._words[name:closing]
        if has_named_arguments or self._is_options_map(name, closing):
            return None
        return self._make_part(name, closing, self._text_between(name + 2, closing - 1))

    def _is_options_map(self, name: int, closing: int) -> bool:
        """Tell whether a call is a `map` of plain texts.

        Functions such as `from_json` take their options only in that form, so it cannot be wrapped.
        """
        kinds = {token.token_type for token in self._tokens[name + 2 : closing]}
        return self._words[name] == "map" and kinds <= {TokenType.STRING, TokenType.COMMA}

    def _read_subscript(self, opening: int) -> FatalPart | None:
        """Return a subscript with what it applies to, as in `a.b[1]`. None if that is unclear."""
        first = self._find_operand_start(opening - 1)
        if first is None:
            return None
        closing = self._partner[opening]
        collection = self._text_between(first, opening - 1)
        subscript = self._text_between(opening + 1, closing - 1)
        return self._make_part(first, closing, f"{collection}, {subscript}")

    def _find_operand_start(self, last: int) -> int | None:
        """Return the first token of the operand that ends at `last`, such as `f(x).a[0]`.

        Return None in a variant's path, or after `::` or OVER, where no operand can be cut out.
        """
        first = self._partner.get(last, last)
        if self._word_at(first) == "[":
            return self._find_operand_start(first - 1)
        if self._word_at(first) == "(" and self._is_function_name(first - 1):
            first -= 1
        if self._word_at(first - 1) == ".":
            return self._find_operand_start(first - 2)
        if self._ends_operand(last) and self._word_at(first - 1) not in (":", "::", "over"):
            return first
        return None

    def _ends_operand(self, index: int) -> bool:
        """Tell whether a token can be the last of a value: a name, literal or closing bracket."""
        word = self._word_at(index)
        if not word or word in _BEFORE_AN_OPERAND:
            return False
        return word[-1].isalnum() or word[-1] in ")]`'\"_"

    def _is_function_name(self, index: int) -> bool:
        """Tell whether the token before an opening parenthesis names a function."""
        if not self._ends_operand(index):
            return False
        return self._tokens[index].token_type not in _MATCHING_OPERATORS

    def _make_part(self, first: int, last: int, operands: str) -> FatalPart:
        start = self._tokens[first].start
        end = self._tokens[last].end + 1
        return FatalPart(start, end, self._text_between(first, last), operands)

    def _text_between(self, first: int, last: int) -> str:
        """Return the text from one token to another, both included."""
        if first > last:
            return ""
        return self._text[self._tokens[first].start : self._tokens[last].end + 1]

    def _word_at(self, index: int) -> str:
        """Return a token's text in lower case, or "" beyond either end of the expression."""
        return self._words[index] if 0 <= index < len(self._words) else ""
