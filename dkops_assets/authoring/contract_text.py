"""Edits one list of entries in a contract's text, and leaves every other character as it is.

`column_sync.py` edits `columns` through it. A library that loads a file and dumps it again would
change its quotes, indents and line breaks. So PyYAML only says where each value stands, in JSON
too, and the text is cut there. A new entry is laid out like its neighbour.

YAML writes a list or a mapping in *block* style, by dashes and indents, or in *flow* style, in
brackets. All of JSON is in flow style.
"""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

import yaml

from dkops_assets.contracts.documents import decode_exactly

_Loader: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_LINE_END = re.compile(r"\r\n|\r|\n")
# What may follow an entry that has its last line to itself: a comma and a comment.
_REST_OF_LINE = re.compile(r"[ \t]*,?[ \t]*(#[^\r\n]*)?(?=[\r\n]|\Z)")
# The comma after an entry, with any spaces and comments before it.
_NEXT_COMMA = re.compile(r"(?:\s|#[^\r\n]*[\r\n])*,")
_NEVER_FOLD = 10**9  # a width of lines that no value reaches


class UneditableText(Exception):
    """The list is not written out where it belongs, as when a YAML alias stands for it."""


class ContractText:
    """A contract file's text, in which one list of mappings is edited step by step.

    Example:
        text = ContractText(file.read_bytes(), is_json=False, steps=("columns",))
        text.insert_entry(2, {"name": "total", "type": "LONG"})
        file.write_bytes(text.encode())
    """

    def __init__(self, data: bytes, is_json: bool, steps: Sequence[str | int]) -> None:
        whole, self._encoding = decode_exactly(data)
        # A byte-order mark and DOS's end of file are no part of the document.
        self._text = whole.lstrip("\ufeff").rstrip("\x1a")
        self._prefix, _, self._suffix = whole.partition(self._text)
        self._is_json = is_json
        self._steps = steps
        first_line_end = _LINE_END.search(self._text)
        self._newline = first_line_end[0] if first_line_end else "\n"

    def encode(self) -> bytes:
        """Return the file's new content, in the encoding that it had."""
        return (self._prefix + self._text + self._suffix).encode(self._encoding)

    def set_key(self, index: int, key: str, value: str) -> None:
        """Give the entry at this position a key's value, in place of any that it has."""
        entry = self._find_list().value[index]
        written = self._format_value(value)
        for old_key, old_value in entry.value:
            if old_key.value == key:
                start = old_value.start_mark.index
                is_empty = start == old_value.end_mark.index
                self._replace(
                    start, self._find_end(old_value), f" {written}" if is_empty else written
                )
                return
        self._append_pair(entry, self._format_pair(entry, key, value))

    def start_list(self, keys: Mapping[str, str]) -> None:
        """Write the list with its first entry, where its key is missing or has an empty value."""
        holder = self._find_node(self._steps[:-1])
        name = str(self._steps[-1])
        pairs = [self._format_pair(holder, key, value) for key, value in keys.items()]
        entry = f"{{{', '.join(pairs)}}}"
        separator = self._copy_separator(holder)
        next_line = separator.lstrip(",")  # a line break and the keys' indent, or else one space
        if not holder.flow_style:
            written = f"{next_line}  - {entry}"
        elif self._newline in next_line:
            written = f" [{next_line}  {entry}{next_line}]"
        else:
            written = f" [{entry}]"
        written = f'"{name}":{written}' if self._is_json else f"{name}:{written}"
        for old_key, old_value in holder.value:
            if old_key.value == name:
                self._replace(old_key.start_mark.index, self._find_end(old_value), written)
                return
        self._append_pair(holder, written)

    def insert_entry(self, index: int, keys: Mapping[str, str]) -> None:
        """Add an entry at this position, to a list that has at least one."""
        entries = self._find_list()
        neighbour = entries.value[max(index - 1, 0)]
        written = self._format_entry(neighbour, keys)
        if entries.flow_style:
            self._insert_in_brackets(entries, index, written)
            return
        dash_line = self._find_dash_line(neighbour)
        lead = self._text[dash_line : neighbour.start_mark.index]
        line = re.sub(r" *(#[^\r\n]*|&\S+)", "", lead) + written  # less its comment and anchor
        if index == 0:
            start = self._skip_comments_above(dash_line)
            self._replace(start, start, line + self._newline)
        else:
            end = self._find_line_end(self._find_end(neighbour))
            self._replace(end, end, self._newline + line)

    def remove_entry(self, index: int) -> None:
        """Remove the entry at this position with its lines, from a list that has others."""
        entries = self._find_list()
        entry = entries.value[index]
        start = entry.start_mark.index
        end = self._find_end(entry)
        if not entries.flow_style:
            self._remove_lines(self._find_dash_line(entry), end)
            return
        comma = _NEXT_COMMA.match(self._text, end)
        if comma:
            end = comma.end()
        if self._starts_line(start) and _REST_OF_LINE.match(self._text, end):
            self._remove_lines(self._find_line_start(start), end)
        elif comma:
            self._text = self._text[:start] + self._text[end:].lstrip(" ")
        else:
            self._text = self._text[:start].rstrip(" ") + self._text[end:]
        if not comma:  # It was the last entry, so the comma before it is now one too many.
            previous_comma = _NEXT_COMMA.match(self._text, self._find_end(entries.value[index - 1]))
            assert previous_comma
            self._replace(previous_comma.end() - 1, previous_comma.end(), "")

    def _append_pair(self, mapping: Any, written: str) -> None:
        """Add the text of a key and its value after the last of a mapping."""
        end = self._find_end(mapping.value[-1][1])
        if not mapping.flow_style:
            end = self._find_line_end(end)
        self._replace(end, end, self._copy_separator(mapping) + written)

    def _insert_in_brackets(self, entries: Any, index: int, written: str) -> None:
        """Add an entry to a list in flow style: on a line of its own, if its neighbour has one."""
        neighbour = entries.value[max(index - 1, 0)]
        start = neighbour.start_mark.index
        end = self._find_end(neighbour)
        indent = self._text[self._find_line_start(start) : start]
        has_own_line = self._starts_line(start)
        if index == 0 and has_own_line:
            start = self._skip_comments_above(self._find_line_start(start))
            self._replace(start, start, f"{indent}{written},{self._newline}")
        elif index == 0:
            self._replace(start, start, f"{written}, ")
        elif has_own_line and _REST_OF_LINE.match(self._text, end):
            line_end = self._find_line_end(end)
            line = self._newline + indent + written
            if self._text[end:line_end].lstrip().startswith(","):
                self._replace(line_end, line_end, f"{line},")
            else:
                self._replace(line_end, line_end, line)
                self._replace(end, end, ",")
        else:
            self._replace(end, end, f", {written}")

    def _find_list(self) -> Any:
        """Return the YAML node of the list, which must have entries that are written out."""
        node = self._find_node(self._steps)
        if not isinstance(node, yaml.SequenceNode) or not node.value:
            raise UneditableText
        starts = [node.start_mark.index] + [entry.start_mark.index for entry in node.value]
        if starts != sorted(starts):  # an entry is an alias
            raise UneditableText
        return node

    def _find_node(self, steps: Sequence[str | int]) -> Any:
        """Return the YAML node at these steps, whose marks are positions in the present text."""
        # The parser gets a text of the same length, without what YAML reads otherwise than JSON.
        plain = re.sub(r"[^\r\n -~]", "x", self._text.replace("\t", " "))
        if self._is_json:
            plain = re.sub(r"\\.", "xx", plain)
        try:
            node: Any = yaml.compose(plain, _Loader)
        except yaml.YAMLError as error:
            raise UneditableText from error
        for step in steps:
            if isinstance(step, int):
                node = node.value[step]
                continue
            matches = [(key, value) for key, value in node.value if key.value == step]
            if not matches:
                raise UneditableText
            key, node = matches[0]
            if node.start_mark.index < key.end_mark.index:  # an alias of an earlier value
                raise UneditableText
        return node

    def _format_entry(self, model: Any, keys: Mapping[str, str]) -> str:
        """Return the text of a new entry, with the brackets, line breaks and quotes of `model`."""
        pairs = [self._format_pair(model, key, value) for key, value in keys.items()]
        written = self._copy_separator(model).join(pairs)
        if not model.flow_style:
            return written
        opening = self._copy_space_before(model.value[0][0].start_mark.index)
        closing = self._copy_space_before(model.end_mark.index - 1)
        return f"{{{opening}{written}{closing}}}"

    def _format_pair(self, model: Any, key: str, value: str) -> str:
        has_quoted_keys = model.value[0][0].style == '"'
        if has_quoted_keys:
            return f'"{key}": {self._format_value(value, quoted=True)}'
        return f"{key}: {self._format_value(value)}"

    def _format_value(self, value: str, quoted: bool = False) -> str:
        """Return a text as one line of JSON or YAML, with escapes for what the encoding lacks."""
        is_encodable = value.encode(self._encoding, "replace").decode(self._encoding) == value
        if self._is_json:
            return json.dumps(value, ensure_ascii=not is_encodable)
        needs_escapes = not is_encodable or not value.isprintable()
        in_brackets: str = yaml.safe_dump(
            [value],
            default_flow_style=True,
            default_style='"' if quoted or needs_escapes else None,
            allow_unicode=is_encodable,
            width=_NEVER_FOLD,
        )
        return in_brackets.strip()[1:-1]

    def _copy_separator(self, entry: Any) -> str:
        """Return what stands between two keys of an entry."""
        first_key: int = entry.value[0][0].start_mark.index
        if not entry.flow_style:
            return self._newline + " " * (first_key - self._find_line_start(first_key))
        last_key = entry.value[-1][0].start_mark.index
        if self._starts_line(last_key):
            return "," + self._copy_space_before(last_key)
        return ", "

    def _copy_space_before(self, position: int) -> str:
        """Return the line break and indent before a position, or else one space or none."""
        before = self._text[self._find_line_start(position) : position]
        if self._starts_line(position):
            return self._newline + before
        return " " if before.endswith(" ") else ""

    def _find_end(self, node: Any) -> int:
        """Return the position after a value's last character, before any comment or blank line."""
        if isinstance(node, yaml.ScalarNode) or node.flow_style:
            return len(self._text[: node.end_mark.index].rstrip(" \t\r\n"))
        if isinstance(node, yaml.SequenceNode):
            return max(map(self._find_end, node.value))
        # A value that is an alias has the marks of its anchor, which lies before its key.
        return max(max(key.end_mark.index, self._find_end(value)) for key, value in node.value)

    def _find_dash_line(self, entry: Any) -> int:
        """Return the start of the line with the dash of an entry of a block list."""
        start = self._find_line_start(entry.start_mark.index)
        while not self._text[start:].lstrip(" ").startswith("-"):
            start = self._find_previous_line(start)
        return start

    def _skip_comments_above(self, line_start: int) -> int:
        """Return the start of the comment lines directly above a line, or else of that line."""
        while line_start:
            previous = self._find_previous_line(line_start)
            if not self._text[previous:line_start].lstrip().startswith("#"):
                break
            line_start = previous
        return line_start

    def _find_previous_line(self, line_start: int) -> int:
        line_end_length = 2 if self._text.endswith("\r\n", 0, line_start) else 1
        return self._find_line_start(line_start - line_end_length)

    def _find_line_start(self, position: int) -> int:
        return max(self._text.rfind("\n", 0, position), self._text.rfind("\r", 0, position)) + 1

    def _find_line_end(self, position: int) -> int:
        line_end = _LINE_END.search(self._text, position)
        return line_end.start() if line_end else len(self._text)

    def _starts_line(self, position: int) -> bool:
        return not self._text[self._find_line_start(position) : position].strip()

    def _remove_lines(self, line_start: int, end: int) -> None:
        """Remove whole lines, from the start of one to the end of the one that holds `end`."""
        previous_end = self._find_line_end(self._find_previous_line(line_start))
        self._replace(previous_end, self._find_line_end(end), "")

    def _replace(self, start: int, end: int, text: str) -> None:
        self._text = self._text[:start] + text + self._text[end:]
