"""Splits one of Spark's date patterns, such as `dd.MM.yyyy[ HH:mm]`, into its parts.

`dkops check` uses it to refuse a pattern that cannot be honoured, and `formats.values.patterns` to read values by one.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

LITERAL, SECTION_START, SECTION_END = "'", "[", "]"

_TOKEN = re.compile(r"'(?P<quoted>(?:[^']|'')*)'|(?P<letter>[A-Za-z])(?P=letter)*|.", re.DOTALL)
# How often each letter may be repeated.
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
_ADVICE = {
    **dict.fromkeys("Yu", 'Write the year as "yyyy".'),
    **dict.fromkeys("Eec", f"A day of the week cannot be read. {_CONVERT_LATER}"),
    **dict.fromkeys("wWFQq", f"Weeks and quarters cannot be read. {_CONVERT_LATER}"),
    **dict.fromkeys("nNf", 'Write a fraction of a second as "SSSSSS".'),
}


class Token(NamedTuple):
    """A run of one letter, literal text, or a bracket of an optional section."""

    kind: str  # the letter, or one of the constants above
    text: str

    @property
    def is_number(self) -> bool:
        return self.kind in "ydDgHhKkmsS" or (self.kind in "ML" and len(self.text) <= 2)


def split_pattern(pattern: str) -> list[Token]:
    """Return a pattern's tokens, with every section closed. Raises ValueError, which says what to change."""
    tokens = [_read_token(found) for found in _TOKEN.finditer(pattern)]
    open_sections = 0
    for token in tokens:
        open_sections += (token.kind == SECTION_START) - (token.kind == SECTION_END)
        if open_sections < 0:
            raise ValueError('has a "]" with no "[" before it.')
    _check_adjacent_numbers(tokens)
    return tokens + [Token(SECTION_END, "]")] * open_sections


def pattern_mistakes(pattern: str) -> Iterator[str]:
    """Yield why no value can be read by a pattern, if that is so."""
    if "${" in pattern:
        return  # it is checked once its variable is filled in
    try:
        split_pattern(pattern)
    except ValueError as error:
        yield f'"{pattern}" {error}'


def _read_token(found: re.Match[str]) -> Token:
    text, letter = found[0], found["letter"]
    if found["quoted"] is not None:
        return Token(LITERAL, found["quoted"].replace("''", "'") or "'")
    if text in (SECTION_START, SECTION_END):
        return Token(text, text)
    if text == "'":
        raise ValueError(
            "has a single quote that is never closed. Write two for the character itself."
        )
    if text in "#{}":
        raise ValueError(f'has the reserved character "{text}". {_QUOTE_IT}')
    if not letter:
        return Token(LITERAL, text)
    if letter not in _WIDTHS:
        raise ValueError(
            f'has the letter "{letter}", which is not supported. {_ADVICE.get(letter, _QUOTE_IT)}'
        )
    if len(text) not in _WIDTHS[letter]:
        forms = " or ".join(f'"{letter * width}"' for width in _WIDTHS[letter][-2:])
        raise ValueError(
            f'has the letter "{letter}" as "{text}", which means nothing. Write {forms}.'
        )
    return Token(letter, text)


def _check_adjacent_numbers(tokens: list[Token]) -> None:
    """Refuse `dMyyyy`, by which 1112026 could be in January or in November."""
    for numbers in _runs_of_numbers(tokens):
        loose = [token.text for token in numbers if _has_any_width(token)]
        if len(loose) > 1:
            raise ValueError(
                f'does not show where "{loose[0]}" ends and "{loose[1]}" starts. Give each a fixed width, as in "ddMM".'
            )


def _runs_of_numbers(tokens: list[Token]) -> Iterator[list[Token]]:
    run: list[Token] = []
    for token in tokens:
        if token.is_number:
            run.append(token)
        else:
            yield run
            run = []
    yield run


def _has_any_width(number: Token) -> bool:
    if number.kind == "S":
        return len(number.text) > 1
    return len(number.text) == 1 or number.kind == "g" or number.text in ("yyy", "DD")
