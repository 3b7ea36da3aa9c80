"""Rewrites a record in the relaxed syntax of Spark's `allow...` options as strict JSON."""

import re

from dkops_assets.contracts.models.source import Source

_TOKEN = re.compile(
    r"""(?P<string>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')
    |(?P<comment>//[^\r\n]*|/\*.*?\*/)
    |(?P<key>[\w$@#*+-]+(?=\s*:))
    |(?P<special>[+-]INF|\+Infinity)
    |(?P<number>[0-9][0-9.eE+-]*)""",
    re.VERBOSE | re.DOTALL,
)
_IN_STRING = re.compile(r'\\(.)|(["\x00-\x1f])', re.DOTALL)
_ESCAPES = '"\\/bfnrtu'
_ON_UNLESS_TURNED_OFF = ("allowSingleQuotes", "allowNonNumericNumbers")


def is_lenient(source: Source) -> bool:
    """Tell whether the source turns on any of those options."""
    return any(key.lower().startswith("allow") and source.enabled(key) for key in source.options)


class Leniency:
    """The options of one source that is lenient."""

    def __init__(self, source: Source) -> None:
        turned_on = {key.lower() for key in source.options if source.enabled(key)}
        by_default = {name.lower() for name in _ON_UNLESS_TURNED_OFF if source.option(name) is None}
        self._options = turned_on | by_default

    def make_strict(self, record: str) -> str:
        """Return the record with each liberty that an option allows rewritten. Any other stays, and is invalid."""
        return _TOKEN.sub(self._strict_token, record)

    def _allows(self, option: str) -> bool:
        return option.lower() in self._options

    def _strict_token(self, token: re.Match[str]) -> str:
        text = token[0]
        if token["string"] and (text[0] == '"' or self._allows("allowSingleQuotes")):
            return f'"{_IN_STRING.sub(self._strict_character, text[1:-1])}"'
        if token["comment"] and self._allows("allowComments"):
            return " "
        if token["key"] and self._allows("allowUnquotedFieldNames"):
            return f'"{text}"'
        if token["special"] and self._allows("allowNonNumericNumbers"):
            return "-Infinity" if text[0] == "-" else "Infinity"
        if token["number"] and self._allows("allowNumericLeadingZeros"):
            return re.sub(r"^0+(?=[0-9])", "", text)
        return text

    def _strict_character(self, found: re.Match[str]) -> str:
        escaped, bare = found.groups()
        if escaped is None:
            may_stand = bare == '"' or self._allows("allowUnquotedControlChars")
            return f"\\u{ord(bare):04x}" if may_stand else bare
        if escaped not in _ESCAPES and (
            escaped == "'" or self._allows("allowBackslashEscapingAnyCharacter")
        ):
            return escaped
        return found[0]
