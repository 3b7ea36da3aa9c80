"""Rewrites a record in the relaxed syntax of Spark's `allow...` options as strict JSON.

A source is lenient if it turns on one of those options, such as `allowComments`. Its records
pass through here before they are parsed.
"""

import re

from dkops_assets.contracts.models.source import Source

# A key is looked for only at the start of a word. Trying again from each later character would
# take quadratic time on a long word that no colon follows.
_TOKEN = re.compile(
    r"""(?P<string>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')
    |(?P<comment>//[^\r\n]*|/\*.*?\*/)
    |(?P<key>(?<![\w$@#*+-])[\w$@#*+-]++(?=\s*+:))
    |(?P<infinity>[+-]INF|\+Infinity)
    |(?P<number>[0-9][0-9.eE+-]*)""",
    re.VERBOSE | re.DOTALL,
)
# Either a backslash and the character that it escapes, or a bare double quote or control character.
_SPECIAL_IN_STRING = re.compile(r'\\(.)|(["\x00-\x1f])', re.DOTALL)
_STRICT_ESCAPES = '"\\/bfnrtu'
_ON_UNLESS_TURNED_OFF = ("allowSingleQuotes", "allowNonNumericNumbers")  # as in Spark


def is_lenient(source: Source) -> bool:
    """Tell whether a source turns on any of the `allow...` options that relax JSON's syntax."""
    return any(
        key.lower().startswith("allow") and source.is_option_on(key) for key in source.options
    )


class Leniency:
    """Rewrites the records of one lenient source, as far as its options allow."""

    def __init__(self, source: Source) -> None:
        turned_on = {key.lower() for key in source.options if source.is_option_on(key)}
        by_default = {name.lower() for name in _ON_UNLESS_TURNED_OFF if source.option(name) is None}
        self._options = turned_on | by_default

    def make_strict(self, record: str) -> str:
        """Return a record as strict JSON. What no option allows stays, and fails to parse later.

        For example, `{id: 007, 'a': 1}` becomes `{"id": 7, "a": 1}` if the options allow all three.
        """
        return _TOKEN.sub(self._rewrite_token, record)

    def _allows(self, option: str) -> bool:
        return option.lower() in self._options

    def _rewrite_token(self, token: re.Match[str]) -> str:
        """Return a token in strict syntax if an option allows its relaxed form, else unchanged."""
        text = token[0]
        if token["string"] and (text[0] == '"' or self._allows("allowSingleQuotes")):
            inside = _SPECIAL_IN_STRING.sub(self._rewrite_character, text[1:-1])
            return f'"{inside}"'
        if token["comment"] and self._allows("allowComments"):
            return " "
        if token["key"] and self._allows("allowUnquotedFieldNames"):
            return f'"{text}"'
        if token["infinity"] and self._allows("allowNonNumericNumbers"):
            return "-Infinity" if text[0] == "-" else "Infinity"
        if token["number"] and self._allows("allowNumericLeadingZeros"):
            return re.sub(r"^0+(?=[0-9])", "", text)
        return text

    def _rewrite_character(self, special: re.Match[str]) -> str:
        """Return the strict form of an escape, a quote or a control character in a string.

        `special` is a match of `_SPECIAL_IN_STRING`. A needless escape such as `\\'` loses its
        backslash, and a bare tab becomes `\\u0009`. What no option allows is returned unchanged.
        """
        escaped, bare = special.groups()
        if escaped is None:
            # A bare double quote can only stand in a string that was in single quotes.
            if bare == '"' or self._allows("allowUnquotedControlChars"):
                return f"\\u{ord(bare):04x}"
            return bare
        is_allowed = escaped == "'" or self._allows("allowBackslashEscapingAnyCharacter")
        if escaped not in _STRICT_ESCAPES and is_allowed:
            return escaped
        return special[0]
