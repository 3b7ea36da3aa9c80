"""Splits one of Spark's date patterns, such as `dd.MM.yyyy[ HH:mm]`, into its parts.

`dkops check` uses it to refuse a pattern that cannot be honoured, and `formats.values.patterns`
to read values by one. Square brackets enclose an optional section.

Each ValueError here continues a sentence that starts with the pattern: `"dd]" has a "]" with ...`.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

LITERAL = "'"
SECTION_START = "["
SECTION_END = "]"

# Text in single quotes, a run of one letter, or any other character.
_TOKEN = re.compile(r"'(?P<quoted>(?:[^']|'')*)'|(?P<letter>[A-Za-z])(?P=letter)*|.", re.DOTALL)
# The supported letters, and how often each may be repeated.
_WIDTHS = {
    **dict.fromkeys("dHhKkms", (1, 2)),
    **dict.fromkeys("GMLz", (1, 2, 3, 4)),
    **dict.fromkeys("XxZ", (1, 2, 3, 4, 5)),
    **dict.fromkeys("Ov", (1, 4)),
    "y": (1, 2, 3, 4, 5, 6),
    "D": (1, 2, 3),
    "S": (1, 2, 3, 4, 5, 6, 7, 8, 9),
    "g": (1, 2, 3, 4, 5),
    "a": (1,),
    "V": (2,),
}
_QUOTE_IT = "Put text that stands for itself in single quotes, as in 'T'."
_CONVERT_LATER = "Declare the column as STRING, and convert it in Silver."
_ADVICE_BY_UNSUPPORTED_LETTER = {
    **dict.fromkeys("Yu", 'Write the year as "yyyy".'),
    **dict.fromkeys("Eec", f"A day of the week cannot be read. {_CONVERT_LATER}"),
    **dict.fromkeys("wWFQq", f"Weeks and quarters cannot be read. {_CONVERT_LATER}"),
    **dict.fromkeys("nNf", 'Write a fraction of a second as "SSSSSS".'),
}


class Token(NamedTuple):
    """One part of a pattern: a run of one letter, literal text, or a square bracket.

    Attributes:
        kind: The letter, or LITERAL, SECTION_START or SECTION_END.
        text: The whole run, such as "yyyy", or the literal text without its quotes.
    """

    kind: str
    text: str

    @property
    def is_number(self) -> bool:
        """Tell whether the token stands for digits. `MM` does, but `MMM` is a month's name."""
        is_month_number = self.kind in "ML" and len(self.text) <= 2
        return self.kind in "ydDgHhKkmsS" or is_month_number


def split_pattern(pattern: str) -> list[Token]:
    """Return a pattern's tokens. Optional sections that are left open are closed at the end.

    Raises:
        ValueError: No value can be read by the pattern. The message says what to change.
    """
    tokens = [_read_token(match) for match in _TOKEN.finditer(pattern)]
    open_sections = 0
    for token in tokens:
        if token.kind == SECTION_START:
            open_sections += 1
        elif token.kind == SECTION_END:
            open_sections -= 1
        if open_sections < 0:
            raise ValueError('has a "]" with no "[" before it.')
    _refuse_ambiguous_numbers(tokens)
    return tokens + [Token(SECTION_END, "]")] * open_sections


def find_pattern_mistakes(pattern: str) -> Iterator[str]:
    """Yield a message for `dkops check` if no value can be read by a pattern, else nothing."""
    if "${" in pattern:
        return  # the pattern is checked once its variable is filled in
    try:
        split_pattern(pattern)
    except ValueError as error:
        yield f'"{pattern}" {error}'


def _read_token(match: re.Match[str]) -> Token:
    """Return the token for one match of `_TOKEN`. Raises ValueError if it is not supported."""
    text = match[0]
    if match["quoted"] is not None:
        # Two quotes stand for one, both inside quoted text and by themselves.
        return Token(LITERAL, match["quoted"].replace("''", "'") or "'")
    if text in (SECTION_START, SECTION_END):
        return Token(text, text)
    if text == "'":
        raise ValueError(
            "has a single quote that is never closed. Write two for the character itself."
        )
    if text in "#{}":
        raise ValueError(f'has the reserved character "{text}". {_QUOTE_IT}')

    letter = match["letter"]
    if not letter:
        return Token(LITERAL, text)
    if letter not in _WIDTHS:
        advice = _ADVICE_BY_UNSUPPORTED_LETTER.get(letter, _QUOTE_IT)
        raise ValueError(f'has the letter "{letter}", which is not supported. {advice}')
    if len(text) not in _WIDTHS[letter]:
        longest_forms = " or ".join(f'"{letter * width}"' for width in _WIDTHS[letter][-2:])
        raise ValueError(
            f'has the letter "{letter}" as "{text}", which means nothing. Write {longest_forms}.'
        )
    return Token(letter, text)


def _refuse_ambiguous_numbers(tokens: list[Token]) -> None:
    """Raise ValueError if two numbers of variable width have no separator between them.

    By `dMyyyy`, for example, 1112026 could be in January or in November.
    """
    for numbers in _group_adjacent_numbers(tokens):
        variable = [token.text for token in numbers if _has_variable_width(token)]
        if len(variable) > 1:
            raise ValueError(
                f'does not show where "{variable[0]}" ends and "{variable[1]}" starts. '
                'Give each a fixed width, as in "ddMM".'
            )


def _group_adjacent_numbers(tokens: list[Token]) -> Iterator[list[Token]]:
    """Yield each run of numeric tokens that have nothing between them. A run may be empty."""
    run: list[Token] = []
    for token in tokens:
        if token.is_number:
            run.append(token)
        else:
            yield run
            run = []
    yield run


def _has_variable_width(number: Token) -> bool:
    """Tell whether a numeric token takes a varying count of digits, as `d` takes 1 and 31."""
    if number.kind == "S":
        return len(number.text) > 1  # a fraction may have fewer digits than letters
    # "g" is the Julian day. "yyy" also takes four digits, and "DD" (day of the year) three.
    return len(number.text) == 1 or number.kind == "g" or number.text in ("yyy", "DD")
