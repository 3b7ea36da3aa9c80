"""Reads a JSON or YAML file as people save it."""

import codecs
import json
import os
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import yaml

SUFFIXES = (".json", ".yaml", ".yml")
MAX_BYTES = 8 * 2**20
_SAFE_DEPTH = 2000
_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_BaseLoader: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class Unreadable(Exception):
    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.line = line


class _Loader(_BaseLoader):  # type: ignore[misc]
    """Leaves scalars as text, so `no`, `010` and `1.10` stay as written; the models convert what they need."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise Unreadable("a key must be plain text.", key.start_mark.line + 1)
            if key.value.startswith(
                "\u00a0"
            ):  # it looks indented, and would land silently on the level above
                raise Unreadable(
                    "is indented with non-breaking spaces. Use plain ones.", key.start_mark.line + 1
                )
            if key.value in seen:
                raise Unreadable(
                    f'the key "{key.value}" appears twice. Keep one.', key.start_mark.line + 1
                )
            seen.add(key.value)
        return super().construct_mapping(node, deep)


_Loader.yaml_implicit_resolvers = {}
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:bool", re.compile(r"(?i)^(true|false)$"), list("tTfF")
)
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:null", re.compile(r"^(~|null|Null|NULL|)$"), ["~", "n", "N", ""]
)
_Loader.add_implicit_resolver("tag:yaml.org,2002:merge", re.compile(r"^<<$"), ["<"])


class _NumberLoader(_Loader):
    """For documents of other standards, in which a number is not text."""


_NumberLoader.add_implicit_resolver(
    "tag:yaml.org,2002:int", re.compile(r"^[-+]?(0|[1-9][0-9]*)$"), list("-+0123456789")
)
_FLOAT = re.compile(r"^[-+]?[0-9]+(\.[0-9]+([eE][-+]?[0-9]+)?|[eE][-+]?[0-9]+)$")
_NumberLoader.add_implicit_resolver("tag:yaml.org,2002:float", _FLOAT, list("-+0123456789"))


def marked_encoding(head: bytes) -> str | None:
    """The encoding that a byte-order mark, or the zero bytes of UTF-16, show."""
    if head[:64].isascii() and 0 not in head[:64]:
        return None
    if marked := next((encoding for bom, encoding in _BOMS if head.startswith(bom)), None):
        return marked
    even, odd = head[0:64:2].count(0), head[1:64:2].count(0)
    if max(even, odd) > len(head[:64]) / 4 and not min(even, odd):
        return "utf-16-le" if odd else "utf-16-be"
    return None


def read_text(path: Path) -> str:
    try:
        with open(path, "rb", buffering=0) as file:
            if os.fstat(file.fileno()).st_size > MAX_BYTES:
                raise Unreadable(
                    f"is larger than {MAX_BYTES // 2**20} MB. Is it data? Move it to Landing."
                )
            data = file.readall()
    except OSError as error:
        raise Unreadable(f"cannot be read: {error.strerror}.") from error
    return decoded(data)


def decoded(data: bytes) -> str:
    for encoding in [marked] if (marked := marked_encoding(data)) else ["utf-8", "cp1252"]:
        try:
            return (
                data.decode(encoding)
                .lstrip("\ufeff")
                .rstrip("\x1a")
                .replace("\r\n", "\n")
                .replace("\r", "\n")
            )
        except UnicodeDecodeError:
            continue
    raise Unreadable("is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")


def read_document(path: Path, with_numbers: bool = False) -> dict[str, Any]:
    text = read_text(path)
    try:
        if path.suffix.lower() == ".json" and text.strip():
            document = _json_decoder(with_numbers).decode(text)
            if "\\u" in text:
                json.dumps(
                    document, ensure_ascii=False
                ).encode()  # refuses half of a surrogate pair
        else:
            _refuse_deep_nesting(text)
            document = yaml.load(text, _NumberLoader if with_numbers else _Loader)
    except json.JSONDecodeError as error:
        raise Unreadable(
            f"is not valid JSON: {error.msg}.{_hint(text, error.lineno)}", error.lineno
        ) from error
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        line = mark.line + 1 if mark else None
        cause = getattr(error, "problem", None) or str(error).splitlines()[0]
        raise Unreadable(f"is not valid YAML: {cause}.{_hint(text, line or 1)}", line) from error
    except (
        RecursionError,
        ValueError,
        KeyError,
        AttributeError,
    ) as error:  # the last two from tags, as in `!!bool x`
        raise Unreadable(f"cannot be parsed: {error}.") from error
    if not isinstance(document, dict | None):
        raise Unreadable("must hold keys and values, not a list or a single value.", 1)
    return document or {}


def line_of(path: Path, field: Sequence[str | int]) -> int | None:
    """The line of a field, or of the nearest thing around it. A list's item is given by position or by name.

    JSON is read as the YAML that it also is.
    """
    try:
        node = yaml.compose(read_text(path).replace("\t", " "), _Loader)
    except (yaml.YAMLError, Unreadable):
        return None  # the message stands without a line
    line = 0
    for step in field:
        if isinstance(node, yaml.MappingNode) and (
            pairs := [pair for pair in node.value if pair[0].value == step]
        ):
            line, node = pairs[0][0].start_mark.line, pairs[0][1]
        elif (
            isinstance(node, yaml.SequenceNode)
            and str(step).isdecimal()
            and int(step) < len(node.value)
        ):
            node = node.value[int(step)]
            line = node.start_mark.line
        elif isinstance(node, yaml.SequenceNode) and (
            items := [item for item in node.value if _is_named(item, step)]
        ):
            node = items[0]
            line = node.start_mark.line
    return line + 1


def _is_named(item: Any, name: str | int) -> bool:
    pairs = item.value if isinstance(item, yaml.MappingNode) else ()
    return any(key.value in ("name", "entity") and value.value == name for key, value in pairs)


def _refuse_deep_nesting(text: str) -> None:
    """libyaml before 0.2.6 has no limit, and overflowing its stack would end the process."""
    if sum(map(text.count, "[{-?:")) > _SAFE_DEPTH:
        depth = 0
        for event in yaml.parse(text, _Loader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(
                event, yaml.CollectionEndEvent
            )
            if depth > _SAFE_DEPTH:
                raise Unreadable("is nested too deeply.", 1)


@cache
def _json_decoder(with_numbers: bool) -> json.JSONDecoder:
    return json.JSONDecoder(
        object_pairs_hook=_unique_keys, parse_float=float if with_numbers else str
    )


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(mapping := dict(pairs)) < len(pairs):
        keys = [key for key, _ in pairs]
        raise Unreadable(
            f'the key "{next(key for key in keys if keys.count(key) > 1)}" appears twice. Keep one.'
        )
    return mapping


def _hint(text: str, line: int) -> str:
    near = "\n".join(text.split("\n")[max(line - 2, 0) : line])
    hints = {
        r"(?m)^```": "Remove the ``` lines that were copied with it.",
        r":\s+\$?\{[\w.]+\}": "Put quotes around a value that starts with a placeholder.",
        r",\s*[}\]]": "Remove the comma before the closing bracket.",
        r"(?m)(^|\s)(//|/\*)": 'JSON has no comments: use a "_doc" key.',
        "[\u201c\u201d\u2018\u2019]": "Replace the curly quotes with straight ones.",
        "\u00a0": "Replace the non-breaking spaces with plain ones.",
        r"(?m)^ *\t": "In YAML, indent with spaces, not tabs.",
        r"(?m)^\s*\{?\s*'": "JSON needs double quotes.",
    }
    return next((f" {hint}" for pattern, hint in hints.items() if re.search(pattern, near)), "")
