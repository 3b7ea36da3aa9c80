"""Splits JSON text into records, keeping each one's text exactly. A broken record costs only itself."""

import json
import re
from collections.abc import Generator, Iterator

from dkops_assets.contracts.models.source import Source
from dkops_assets.contracts.models.table import MAX_COLUMNS
from dkops_assets.formats.content.encoding import (
    NOT_UTF8,
    Text,
    has_bad_bytes,
    with_bad_bytes_shown,
)
from dkops_assets.formats.json.decoding import (
    STRING_TOKEN,
    TOO_DEEP,
    describe_syntax_error,
    is_too_deep,
)
from dkops_assets.formats.json.leniency import is_lenient
from dkops_assets.formats.json.parsing import NOT_AN_OBJECT, too_many_keys
from dkops_assets.formats.limits import KEPT_OF_OVERSIZED, MAX_RECORD_SIZE, TOO_LARGE

JsonRecord = tuple[str, str | None]
"""Its text, and why it cannot be read."""

_NOT_CLOSED = "the file ends before its array is closed, so it seems cut short"
_LOOKAHEAD = 256
_BETWEEN = re.compile(r"[\s,\ufeff\x1e]*")
_TOKEN = re.compile(rf'{STRING_TOKEN}|[\[\]{{}},"]')
_ARRAY_OF_RECORDS = re.compile(r"\[\s*[{\]]")
_ANY_ARRAY = re.compile(r'\[\s*(?:[{\]\["]|(?:null|true|false|-?[\d.]+)\s*[,\]])')
_AFTER_RECORD = re.compile(r"[ \t,]*(?:[\r\n{\x1e\ufeff]|\Z)")
_AFTER_ELEMENT = re.compile(r"\s*(?:[,\]{]|\Z)")
_SPANS_LINES = re.compile(r'\{[ \t]*[\r\n]|[^\r\n]*[,{\[][ \t]*\r?\n[ \t]+"')
_COMMENT = re.compile(r"//.*|/\*(?:(?!\*/).)*\*/")
_LINE_END = re.compile(r"(?=[\r\n])")
_NEXT_DOCUMENT = re.compile(r"[\r\n](?=\{)")
_KEY = re.compile(rf"({STRING_TOKEN})\s*:\s*")
_FIRST_KEY = re.compile(rf"\{{\s*{STRING_TOKEN}")


def json_records(text: Text, source: Source) -> Iterator[JsonRecord]:
    """From JSON lines, arrays or pretty-printed objects, in any mixture."""
    lenient = is_lenient(
        source
    )  # then a fault of syntax is judged later, once the record has been made strict
    pieces = text.pieces()
    if (line_end := source.option("lineSep") or "").strip() and len(line_end) == 1:
        pieces = (piece.replace(line_end, "\n") for piece in pieces)
    scanner = _Scanner(pieces, lenient)
    for record, error in (
        scanner.records_at(source.records) if source.records else scanner.records()
    ):
        if lenient and source.enabled("allowComments") and _COMMENT.fullmatch(record):
            continue
        if text.damaged and has_bad_bytes(record):
            yield with_bad_bytes_shown(record), NOT_UTF8
        else:
            yield record, TOO_DEEP if is_too_deep(record) else error


def _unquoted(key: str) -> str:
    try:
        return str(json.loads(key))
    except ValueError as error:
        raise _BrokenDocument from error


class _BrokenDocument(Exception):
    """What surrounds the records cannot be followed."""


class _Scanner:
    def __init__(self, pieces: Iterator[str], lenient: bool) -> None:
        self._pieces, self._lenient = pieces, lenient
        self._buffer, self._at, self._ended = "", 0, False
        self._in_array = False
        # Of a whole number only the length matters, and Python refuses to convert very long ones.
        self._decoder = json.JSONDecoder(parse_int=len)

    def records(self) -> Iterator[JsonRecord]:
        opening = _ANY_ARRAY
        while self._skip_to_value():
            if self._in_array and self._buffer[self._at] == "]":
                self._in_array, self._at = False, self._at + 1
            elif not self._in_array and opening.match(self._buffer, self._at):
                self._in_array, self._at = True, self._at + 1
            else:
                yield self._record()
            opening = _ARRAY_OF_RECORDS
        if self._in_array:
            yield "", _NOT_CLOSED

    def records_at(self, path: str) -> Iterator[JsonRecord]:
        """The elements of one array in each document. Neither the document nor the array is ever held whole."""
        in_list = False  # of documents
        while self._skip_to_value():
            if self._buffer[self._at] == ("]" if in_list else "["):
                in_list, self._at = not in_list, self._at + 1
                continue
            while len(self._buffer) - self._at < KEPT_OF_OVERSIZED and self._read_more():
                pass
            start = self._buffer[self._at : self._at + KEPT_OF_OVERSIZED]
            try:
                if not (yield from self._object(path)):
                    yield (
                        start,
                        f'the document has no array at "{path}". Correct source.records, or mend the file',
                    )
            except _BrokenDocument:
                yield (
                    start,
                    f'the document around "{path}" is cut short or is not valid JSON; only its start is kept',
                )
                self._in_array = False
                self._skip_to(_NEXT_DOCUMENT)
        if in_list:
            yield "", _NOT_CLOSED

    def _object(self, path: str) -> Generator[JsonRecord, None, bool]:
        """Returns whether it has the array. A key may itself hold dots."""
        if self._buffer[self._at] != "{":
            raise _BrokenDocument
        self._at, found = self._at + 1, False
        while self._next() != "}":
            while not (key := _KEY.match(self._buffer, self._at)):
                if len(self._buffer) - self._at > KEPT_OF_OVERSIZED or not self._read_more():
                    raise _BrokenDocument
            self._at = key.end()
            name, opening = _unquoted(key[1]), self._next()
            if name == path and opening == "[":
                self._in_array, self._at, found = True, self._at + 1, True
                while self._next() != "]":
                    yield self._record()
                self._in_array, self._at = False, self._at + 1
            elif path.startswith(f"{name}.") and opening == "{":
                found |= yield from self._object(path[len(name) + 1 :])
            else:
                self._skip_value()
        self._at += 1
        return found

    def _next(self) -> str:
        if not self._skip_to_value():
            raise _BrokenDocument
        return self._buffer[self._at]

    def _skip_value(self) -> None:
        depth = 0
        while True:
            token = _TOKEN.search(self._buffer, self._at)
            self._at = token.start() if token else len(self._buffer)
            if not token or token[0] == '"':
                is_broken = (
                    self._buffer.find("\n", self._at) > 0
                    or len(self._buffer) - self._at > MAX_RECORD_SIZE
                )
                if is_broken or not self._read_more():
                    raise _BrokenDocument
            elif not depth and token[0] in ",}]":
                return
            else:
                depth, self._at = depth + (token[0] in "[{") - (token[0] in "]}"), token.end()

    def _skip_to(self, boundary: re.Pattern[str]) -> None:
        """Or to the end."""
        while not (found := boundary.search(self._buffer, self._at)):
            self._at = max(self._at, len(self._buffer) - 1)
            if not self._read_more():
                break
        self._at = found.end() if found else len(self._buffer)

    def _skip_to_value(self) -> bool:
        while True:
            self._at = _BETWEEN.match(self._buffer, self._at).end()  # type: ignore[union-attr]
            if len(self._buffer) - self._at > _LOOKAHEAD or not self._read_more():
                return self._at < len(self._buffer)

    def _read_more(self) -> bool:
        """Doubles what is ahead. A little of what is behind stays, to show the indentation."""
        if self._ended:
            return False
        kept = max(0, self._at - _LOOKAHEAD)
        parts, wanted = [self._buffer[kept:]], max(1, len(self._buffer) - self._at)
        while wanted > 0 and not self._ended:
            piece = next(self._pieces, None)
            self._ended = piece is None
            parts.append(piece or "")
            wanted -= len(parts[-1])
        self._buffer, self._at = "".join(parts), self._at - kept
        return True

    def _record(self) -> JsonRecord:
        while True:
            end, error, is_syntax = self._parse()
            if end is None:
                end = self._end_of_broken()
            if self._ended or (end is not None and end + _LOOKAHEAD < len(self._buffer)):
                break
            if len(self._buffer) - self._at > MAX_RECORD_SIZE + _LOOKAHEAD:
                return self._skip_oversized()
            self._read_more()
        end = max(self._at + 1, len(self._buffer) if end is None else end)
        record, self._at = self._buffer[self._at : end], end
        if len(record) > MAX_RECORD_SIZE:
            return record[:KEPT_OF_OVERSIZED], TOO_LARGE
        if error:
            return record.rstrip(", \t\r\n"), None if is_syntax and self._lenient else error
        return record, None

    def _parse(self) -> tuple[int | None, str | None, bool]:
        """Where the value ends if it is sound, what is wrong with it, and whether that is its syntax."""
        try:
            value, end = self._decoder.raw_decode(self._buffer, self._at)
        except json.JSONDecodeError as error:
            at_the_end = error.pos + _LOOKAHEAD > len(self._buffer) or error.msg.startswith(
                "Unterminated"
            )
            if at_the_end and not self._ended:
                return len(self._buffer), "", True  # more text may complete it
            return None, describe_syntax_error(error), True
        except RecursionError:
            return None, TOO_DEEP, False
        if not (_AFTER_ELEMENT if self._in_array else _AFTER_RECORD).match(self._buffer, end):
            return None, "the record is not valid JSON: text follows its end", True
        if not isinstance(value, dict):
            return end, NOT_AN_OBJECT, False
        if len(value) > MAX_COLUMNS:
            return end, too_many_keys(len(value)), False
        return end, None, False

    def _boundary(self) -> re.Pattern[str] | None:
        """What the layout puts before the next record, whatever state this one is in."""
        if not self._in_array and not _SPANS_LINES.match(self._buffer, self._at):
            return _LINE_END
        before = self._buffer[max(0, self._at - _LOOKAHEAD) : self._at]
        indent = re.search(r"[\r\n]([ \t]*)\Z", before)
        if indent and self._in_array:
            return re.compile(rf"[\r\n](?={indent[1]}\{{|\]\s*\Z)")
        return (
            None if self._in_array else re.compile(rf"[\r\n](?={indent[1] if indent else ''}\{{)")
        )

    def _end_of_broken(self) -> int | None:
        boundary = self._boundary()
        found = boundary.search(self._buffer, self._at + 1) if boundary else None
        limit = found.start() if found else None
        if not self._in_array:
            return limit
        if not boundary and (key := _FIRST_KEY.match(self._buffer, self._at)):
            # On one line, the next element starts with the same key, unless that could be an inner array's element.
            sibling = re.compile(rf"[^\[]*?(?=,\s*{re.escape(key[0])})").match(
                self._buffer, self._at
            )
            limit = sibling.end() if sibling else None
        depth = 0
        for token in _TOKEN.finditer(self._buffer, self._at, limit or len(self._buffer)):
            if token[0] == '"':
                break
            if not depth and token[0] in ",]":
                return token.start()
            depth += (token[0] in "[{") - (token[0] in "]}")
        return limit

    def _skip_oversized(self) -> JsonRecord:
        start, boundary = self._buffer[self._at : self._at + KEPT_OF_OVERSIZED], self._boundary()
        while not (found := boundary.search(self._buffer, self._at + 1) if boundary else None):
            self._at = max(self._at, len(self._buffer) - _LOOKAHEAD)
            if not boundary or not self._read_more():
                self._buffer, self._at, self._ended, self._in_array = "", 0, True, False
                return start, f"{TOO_LARGE}, and nothing after it could be read"
        self._at = found.start()
        return start, TOO_LARGE
