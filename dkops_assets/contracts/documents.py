"""Reads a JSON or YAML file as people save it, in any common encoding.

A document is the file's content as plain dicts and lists. `contracts/loader.py` turns documents
into models, and asks `find_field_line` where a mistake stands.
"""

import codecs
import json
import os
import re
from collections.abc import Sequence
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

import yaml

SUFFIXES = (".json", ".yaml", ".yml")
MAX_BYTES = 8 * 2**20
_SAFE_DEPTH = 2000
# UTF-32 comes first, since its little-endian mark starts with that of UTF-16.
_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
_NON_BREAKING_SPACE = "\u00a0"
# For a syntax error: a pattern that shows a common cause near the line, and the advice for it.
_SYNTAX_HINTS = {
    r"(?m)^```": "Remove the ``` lines that were copied with it.",
    r":\s+\$?\{[\w.]+\}": "Put quotes around a value that starts with a placeholder.",
    r",\s*[}\]]": "Remove the comma before the closing bracket.",
    r"(?m)(^|\s)(//|/\*)": 'JSON has no comments: use a "_doc" key.',
    "[\u201c\u201d\u2018\u2019]": "Replace the curly quotes with straight ones.",
    _NON_BREAKING_SPACE: "Replace the non-breaking spaces with plain ones.",
    r"(?m)^ *\t": "In YAML, indent with spaces, not tabs.",
    r"(?m)^\s*\{?\s*'": "JSON needs double quotes.",
}
_BaseLoader: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class UnreadableDocument(Exception):
    """A file cannot be read or parsed. The message is worded to follow the file's name."""

    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.line = line


class _TextLoader(_BaseLoader):  # type: ignore[misc]
    """Reads YAML, and leaves every scalar but true, false and null as text.

    So `no`, `010` and `1.10` stay as they are written. The models convert what they need.
    """

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        """Build a mapping, or raise UnreadableDocument for a key that YAML would misplace."""
        seen_keys = set()
        for key, _ in node.value:
            line = key.start_mark.line + 1
            if not isinstance(key, yaml.ScalarNode):
                raise UnreadableDocument("a key must be plain text.", line)
            # Such a key looks indented, and would land on the level above.
            if key.value.startswith(_NON_BREAKING_SPACE):
                raise UnreadableDocument(
                    "is indented with non-breaking spaces. Use plain ones.", line
                )
            if key.value in seen_keys:
                raise UnreadableDocument(f'the key "{key.value}" appears twice. Keep one.', line)
            seen_keys.add(key.value)
        return super().construct_mapping(node, deep)


_TextLoader.yaml_implicit_resolvers = {}
_TextLoader.add_implicit_resolver(
    "tag:yaml.org,2002:bool", re.compile(r"(?i)^(true|false)$"), list("tTfF")
)
_TextLoader.add_implicit_resolver(
    "tag:yaml.org,2002:null", re.compile(r"^(~|null|Null|NULL|)$"), ["~", "n", "N", ""]
)
_TextLoader.add_implicit_resolver("tag:yaml.org,2002:merge", re.compile(r"^<<$"), ["<"])


class _NumberLoader(_TextLoader):
    """A YAML loader that reads numbers as numbers, which `_TextLoader` keeps as text.

    Documents of other standards, such as ODCS, need that.
    """


_NumberLoader.add_implicit_resolver(
    "tag:yaml.org,2002:int", re.compile(r"^[-+]?(0|[1-9][0-9]*)$"), list("-+0123456789")
)
_FLOAT = re.compile(r"^[-+]?[0-9]+(\.[0-9]+([eE][-+]?[0-9]+)?|[eE][-+]?[0-9]+)$")
_NumberLoader.add_implicit_resolver("tag:yaml.org,2002:float", _FLOAT, list("-+0123456789"))


class _TypedLoader(_TextLoader):
    """A YAML loader for variables, which reads unquoted numbers, dates and times exactly.

    `no`, `010`, `+34` and `12:30` stay text.
    """


def _construct_time(loader: Any, node: Any) -> date:
    """Build a date, or a date with a time, or raise UnreadableDocument if there is no such one."""
    try:
        if len(node.value) == len("2027-06-30"):
            return date.fromisoformat(node.value)
        return datetime.fromisoformat(node.value)
    except ValueError as error:
        message = f'"{node.value}" is not a date or a time. If it is text, put quotes around it.'
        raise UnreadableDocument(message, node.start_mark.line + 1) from error


_DIGITS = list("-0123456789")
_INTEGER = re.compile(r"^-?(0|[1-9][0-9]*)$")
_DECIMAL = re.compile(r"^-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]{1,3})?$")
_TIME = re.compile(r"^\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,6})?)?(Z|[-+]\d\d:\d\d)?)?$")
_TypedLoader.add_implicit_resolver("tag:yaml.org,2002:int", _INTEGER, _DIGITS)
_TypedLoader.add_implicit_resolver("!decimal", _DECIMAL, _DIGITS)
_TypedLoader.add_implicit_resolver("!time", _TIME, _DIGITS)
_TypedLoader.add_constructor("!decimal", lambda loader, node: Decimal(node.value))
_TypedLoader.add_constructor("!time", _construct_time)


def parse_typed_document(text: str, path: Path) -> dict[str, Any]:
    """Return a text that `parse_document` has accepted, with its numbers, dates and times typed.

    A fraction is a `Decimal`. JSON has no dates.

    Raises:
        UnreadableDocument: The text has a date that does not exist.
    """
    if path.suffix.lower() == ".json":
        return dict(json.loads(text, parse_float=Decimal))
    return dict(yaml.load(text, _TypedLoader))


def read_document(path: Path, with_numbers: bool = False) -> dict[str, Any]:
    """Return the keys and values of a JSON or YAML file. An empty file has none.

    Args:
        path: The file. It is read as YAML unless its name ends in `.json`.
        with_numbers: Read all numbers as numbers. Otherwise only JSON's integers are.

    Raises:
        UnreadableDocument: The file cannot be read or parsed, or holds a list or a single value.
    """
    return parse_document(read_text(path), path, with_numbers)


def parse_document(text: str, path: Path, with_numbers: bool = False) -> dict[str, Any]:
    """Return the keys and values that a file would have with this text, as `read_document` does."""
    try:
        if path.suffix.lower() == ".json" and text.strip():
            document = _parse_json(text, with_numbers)
        else:
            _refuse_deep_nesting(text)
            document = yaml.load(text, _NumberLoader if with_numbers else _TextLoader)
    except json.JSONDecodeError as error:
        hint = _find_syntax_hint(text, error.lineno)
        raise UnreadableDocument(f"is not valid JSON: {error.msg}.{hint}", error.lineno) from error
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        line = mark.line + 1 if mark else None
        cause = getattr(error, "problem", None) or str(error).splitlines()[0]
        hint = _find_syntax_hint(text, line or 1)
        raise UnreadableDocument(f"is not valid YAML: {cause}.{hint}", line) from error
    except (RecursionError, ValueError, KeyError, AttributeError) as error:
        # The last two come from YAML tags, as in `!!bool x`.
        raise UnreadableDocument(f"cannot be parsed: {error}.") from error
    if not isinstance(document, dict | None):
        raise UnreadableDocument("must hold keys and values, not a list or a single value.", 1)
    return document or {}


def read_text(path: Path) -> str:
    """Return the text of a contract or a query, or raise UnreadableDocument."""
    try:
        with open(path, "rb") as file:
            if os.fstat(file.fileno()).st_size > MAX_BYTES:
                raise UnreadableDocument(
                    f"is larger than {MAX_BYTES // 2**20} MB. Is it data? Move it to Landing."
                )
            data = file.read()
    except OSError as error:
        raise UnreadableDocument(f"cannot be read: {error.strerror}.") from error
    return decode_text(data)


def decode_text(data: bytes) -> str:
    """Return a file's bytes as text with Unix line ends, in whichever encoding they have.

    Raises:
        UnreadableDocument: The bytes are not text in any encoding that is tried.
    """
    text, _ = decode_exactly(data)
    text = text.lstrip("\ufeff").rstrip("\x1a")  # a byte-order mark, and DOS's end of file
    return text.replace("\r\n", "\n").replace("\r", "\n")


def decode_exactly(data: bytes) -> tuple[str, str]:
    """Return a file's text, with its own marks and line ends, and the encoding that restores it.

    Raises:
        UnreadableDocument: The bytes are not text in any encoding that is tried.
    """
    encodings = ["utf-8", "cp1252"]
    wide_or_marked = _detect_encoding(data)
    if wide_or_marked:
        encodings = [wide_or_marked]
    for encoding in encodings:
        try:
            return data.decode(encoding), encoding
        except UnicodeDecodeError:
            continue
    raise UnreadableDocument("is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")


def _detect_encoding(data: bytes) -> str | None:
    """Return the encoding that a byte-order mark, or the zero bytes of UTF-16, show, if any."""
    head = data[:64]
    for byte_order_mark, encoding in _BOMS:
        if head.startswith(byte_order_mark):
            return encoding
    even_zeros = head[0::2].count(0)
    odd_zeros = head[1::2].count(0)
    if odd_zeros > len(head) / 4 and not even_zeros:
        return "utf-16-le"
    if even_zeros > len(head) / 4 and not odd_zeros:
        return "utf-16-be"
    return None


def find_field_line(path: Path, field: Sequence[str | int]) -> int | None:
    """Return the line of a field in a file, or of the nearest entry around a field that is missing.

    Args:
        path: A YAML file, or a JSON file, which is read as the YAML that it also is.
        field: The steps from the top of the document, such as `("columns", "id", "type")`. An item
            of a list is given by its position or by its name.

    Returns:
        The line, counted from 1. None if the file cannot be parsed.
    """
    try:
        node = yaml.compose(read_text(path).replace("\t", " "), _TextLoader)
    except (yaml.YAMLError, UnreadableDocument):
        return None
    line = 0
    for step in field:
        child = _find_child(node, step)
        if child:
            line, node = child
    return line + 1


def _find_child(node: Any, step: str | int) -> tuple[int, Any] | None:
    """Return the line (from 0) and the YAML node of a mapping's key or a list's item, if found."""
    if isinstance(node, yaml.MappingNode):
        for key, value in node.value:
            if key.value == step:
                return key.start_mark.line, value
    elif isinstance(node, yaml.SequenceNode):
        if str(step).isdecimal() and int(step) < len(node.value):
            item = node.value[int(step)]
            return item.start_mark.line, item
        for item in node.value:
            if _is_named(item, step):
                return item.start_mark.line, item
    return None


def _is_named(item: Any, name: str | int) -> bool:
    """Tell whether a YAML list's item has this name as its `name` or its `entity`."""
    if not isinstance(item, yaml.MappingNode):
        return False
    return any(key.value in ("name", "entity") and value.value == name for key, value in item.value)


def _refuse_deep_nesting(text: str) -> None:
    """Raise UnreadableDocument for YAML that is nested deeply enough to crash the parser.

    libyaml before 0.2.6 has no limit, and overflowing its stack would end the process.
    """
    most_possible_levels = sum(text.count(opener) for opener in "[{-?:")
    if most_possible_levels <= _SAFE_DEPTH:
        return
    depth = 0
    for event in yaml.parse(text, _TextLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            depth += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            depth -= 1
        if depth > _SAFE_DEPTH:
            raise UnreadableDocument("is nested too deeply.", 1)


def _parse_json(text: str, with_numbers: bool) -> Any:
    """Parse JSON, and refuse repeated keys. Fractions stay text unless `with_numbers` is true."""
    parse_float = float if with_numbers else str
    document = json.loads(text, object_pairs_hook=_build_object, parse_float=parse_float)
    if "\\u" in text:
        # Encoding raises a ValueError for an escape that is half of a surrogate pair.
        json.dumps(document, ensure_ascii=False).encode()
    return document


def _build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Return a JSON object's pairs as a dict, or raise UnreadableDocument for a repeated key."""
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        keys = [key for key, _ in pairs]
        repeated = next(key for key in keys if keys.count(key) > 1)
        raise UnreadableDocument(f'the key "{repeated}" appears twice. Keep one.')
    return mapping


def _find_syntax_hint(text: str, line: int) -> str:
    """Return advice for a syntax error at a line, with a leading space, or "" if there is none."""
    nearby_lines = text.split("\n")[max(line - 2, 0) : line]
    for pattern, hint in _SYNTAX_HINTS.items():
        if re.search(pattern, "\n".join(nearby_lines)):
            return f" {hint}"
    return ""
