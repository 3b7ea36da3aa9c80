"""Splits JSON text into records, keeping their text exactly. A broken record costs only itself.

`reader` calls `scan_records` for any file that is not plainly one object a line. A document is a
value at the file's top level. It is a record, an array of records, or, with `source.records`, an
object that holds such an array. After a broken record, the file's lines and indentation show where
the next one starts.
"""

import json
import re
from collections.abc import Generator, Iterator

from dkops_assets.contracts.models.source import Source
from dkops_assets.contracts.models.table import MAX_COLUMNS
from dkops_assets.formats.content.encoding import NOT_UTF8, Text, escape_bad_bytes, has_bad_bytes
from dkops_assets.formats.json.buffer import MARGIN, TextBuffer
from dkops_assets.formats.json.decoding import (
    DEPTH_CHANGES,
    STRING_TOKEN,
    TOO_DEEP,
    describe_syntax_error,
    is_too_deep,
)
from dkops_assets.formats.json.leniency import is_lenient
from dkops_assets.formats.json.parsing import NOT_AN_OBJECT, describe_too_many_keys
from dkops_assets.formats.limits import KEPT_OF_OVERSIZED, MAX_RECORD_SIZE, TOO_LARGE

JsonRecord = tuple[str, str | None]
"""A record's text, and why it cannot be read or else None."""

_ARRAY_NOT_CLOSED = "the file ends before its array is closed, so it seems cut short"
_TOKEN = re.compile(rf'{STRING_TOKEN}|[\[\]{{}},"]')  # A lone quote starts an unclosed string.
# The start of an array of objects, `[{`, or an empty array.
_ARRAY_OF_RECORDS = re.compile(r"\[\s*[{\]]")
# The start of an array of any JSON values, such as `[1,`, but not a log's prefix such as `[INFO]`.
_ANY_ARRAY = re.compile(r'\[\s*(?:[{\]\["]|(?:null|true|false|-?[\d.]+)\s*[,\]])')
# What may follow a value at the top level, and what may follow an element of an array.
_AFTER_DOCUMENT = re.compile(r"[ \t,]*(?:[\r\n{\x1e\ufeff]|\Z)")
_AFTER_ELEMENT = re.compile(r"\s*(?:[,\]{]|\Z)")
# A record that spans lines: its `{` ends the line, or its second line is an indented key.
_PRETTY_PRINTED = re.compile(r'\{[ \t]*[\r\n]|[^\r\n]*[,{\[][ \t]*\r?\n[ \t]+"')
_COMMENT = re.compile(r"//.*|/\*(?:(?!\*/).)*\*/")
_LINE_END = re.compile(r"(?=[\r\n])")
# A line end that is followed by a `{` without indentation.
_NEXT_DOCUMENT = re.compile(r"[\r\n](?=\{)")
# A key with its colon, such as `"id": `.
_KEY = re.compile(rf"({STRING_TOKEN})\s*:\s*")
# An object's start up to the end of its first key, such as `{"id"`.
_FIRST_KEY = re.compile(rf"\{{\s*{STRING_TOKEN}")


def scan_records(text: Text, source: Source) -> Iterator[JsonRecord]:
    """Yield the records of JSON lines, arrays or pretty-printed objects, in any mixture.

    Args:
        text: The decoded file.
        source: The contract's source. It may name the array that holds the records, another line
            end, and options that relax the syntax.
    """
    lenient = is_lenient(source)
    skips_comments = lenient and source.is_option_on("allowComments")
    pieces = text.pieces()
    line_end = source.option("lineSep") or ""
    if len(line_end) == 1 and not line_end.isspace():
        pieces = (piece.replace(line_end, "\n") for piece in pieces)

    scanner = _Scanner(TextBuffer(pieces), lenient)
    if source.records:
        records = scanner.scan_wrapped_records(source.records)
    else:
        records = scanner.scan_plain_records()
    for record, error in records:
        if skips_comments and _COMMENT.fullmatch(record):
            continue
        if text.damaged and has_bad_bytes(record):
            yield escape_bad_bytes(record), NOT_UTF8
        elif is_too_deep(record):
            yield record, TOO_DEEP
        else:
            yield record, error


class _BrokenDocument(Exception):
    """The document around the array of records cannot be followed."""


class _Scanner:
    """Goes once through a file's text, and cuts out its records.

    Args:
        buffer: The text.
        lenient: Whether the source relaxes the syntax. A fault of syntax is then not reported
            here, but judged later, once the record has been rewritten as strict JSON.
    """

    def __init__(self, buffer: TextBuffer, lenient: bool) -> None:
        self._buffer = buffer
        self._lenient = lenient
        self._in_array = False  # whether the next record is an element of an array
        # The values are thrown away. `len` stands in for `int`, which refuses very long numbers.
        self._decoder = json.JSONDecoder(parse_int=len)

    def scan_plain_records(self) -> Iterator[JsonRecord]:
        """Yield each document of the file as a record, or its elements if it is an array."""
        buffer = self._buffer
        # A file may start with any array. Later, a line such as `[1, 2]` is one invalid record.
        array_start = _ANY_ARRAY
        while buffer.skip_to_value():
            if self._in_array and buffer.peek() == "]":
                self._in_array = False
                buffer.position += 1
            elif not self._in_array and buffer.match(array_start):
                self._in_array = True
                buffer.position += 1
            else:
                yield self._take_record()
            array_start = _ARRAY_OF_RECORDS
        if self._in_array:
            yield "", _ARRAY_NOT_CLOSED

    def scan_wrapped_records(self, path: str) -> Iterator[JsonRecord]:
        """Yield the elements of the array at a dotted path in each document of the file.

        The documents may themselves stand in an array. No document is ever held whole.
        """
        buffer = self._buffer
        in_list_of_documents = False
        while buffer.skip_to_value():
            list_bracket = "]" if in_list_of_documents else "["
            if buffer.peek() == list_bracket:
                in_list_of_documents = not in_list_of_documents
                buffer.position += 1
            else:
                yield from self._scan_document(path)
        if in_list_of_documents:
            yield "", _ARRAY_NOT_CLOSED

    def _scan_document(self, path: str) -> Iterator[JsonRecord]:
        """Yield the elements of the array at a dotted path in the document that starts here.

        A document that lacks the array, or is broken, gives an invalid record with its start.
        """
        self._buffer.read_ahead(KEPT_OF_OVERSIZED)
        start = self._buffer.peek(KEPT_OF_OVERSIZED)
        try:
            has_array = yield from self._scan_object(path)
        except _BrokenDocument:
            error = (
                f'the document around "{path}" is cut short or is not valid JSON; '
                "only its start is kept"
            )
            yield start, error
            self._in_array = False
            self._buffer.skip_past(_NEXT_DOCUMENT)
            return
        if not has_array:
            error = (
                f'the document has no array at "{path}". Correct source.records, or mend the file'
            )
            yield start, error

    def _scan_object(self, path: str) -> Generator[JsonRecord, None, bool]:
        """Yield the elements of the array at a dotted path in the object that starts here.

        A key may itself hold dots.

        Returns:
            Whether the object has that array.
        """
        buffer = self._buffer
        if buffer.peek() != "{":
            raise _BrokenDocument
        buffer.position += 1
        has_array = False
        while self._peek_at_value() != "}":
            key = self._take_key()
            first_character = self._peek_at_value()
            if key == path and first_character == "[":
                has_array = True
                yield from self._scan_array()
            elif path.startswith(f"{key}.") and first_character == "{":
                has_array |= yield from self._scan_object(path.removeprefix(f"{key}."))
            else:
                self._skip_value()
        buffer.position += 1
        return has_array

    def _scan_array(self) -> Iterator[JsonRecord]:
        """Yield the elements of the array that starts here, and advance past its end."""
        self._in_array = True
        self._buffer.position += 1
        while self._peek_at_value() != "]":
            yield self._take_record()
        self._in_array = False
        self._buffer.position += 1

    def _peek_at_value(self) -> str:
        """Advance past whitespace and commas within a document, and return the next character."""
        if not self._buffer.skip_to_value():
            raise _BrokenDocument
        return self._buffer.peek()

    def _take_key(self) -> str:
        """Return the object's key that starts here, and advance past its colon."""
        buffer = self._buffer
        while not (key := buffer.match(_KEY)):
            if buffer.size_ahead > KEPT_OF_OVERSIZED or not buffer.read_more():
                raise _BrokenDocument
        buffer.position = key.end()
        try:
            return str(json.loads(key[1]))
        except ValueError as error:
            raise _BrokenDocument from error

    def _skip_value(self) -> None:
        """Advance to the comma or bracket after the value that starts here, without parsing it.

        A value that is cut short, or has an unclosed string, raises `_BrokenDocument`.
        """
        buffer = self._buffer
        depth = 0
        while True:
            token = _TOKEN.search(buffer.text, buffer.position)
            buffer.position = token.start() if token else len(buffer.text)
            if not token or token[0] == '"':
                # More text may close the string, unless it has already run over a line's end.
                spans_lines = buffer.text.find("\n", buffer.position) > 0
                if spans_lines or buffer.size_ahead > MAX_RECORD_SIZE or not buffer.read_more():
                    raise _BrokenDocument
            elif not depth and token[0] in ",}]":
                return
            else:
                depth += DEPTH_CHANGES.get(token[0], 0)
                buffer.position = token.end()

    def _take_record(self) -> JsonRecord:
        """Return the record that starts here, valid or not, and advance past it.

        The result is the record's text, and why it is invalid or else None. Of a record over the
        size limit, only the start is returned. For a lenient source, a fault of syntax gives no
        error yet.
        """
        buffer = self._buffer
        # An end is only trusted if the buffer goes on well beyond it, or holds the file's end.
        while True:
            end, error, is_syntax_error = self._parse_value()
            if end is None:
                end = self._find_end_of_broken_record()
            if buffer.is_complete or (end is not None and end + MARGIN < len(buffer.text)):
                break
            if buffer.size_ahead > MAX_RECORD_SIZE + MARGIN:
                return self._skip_oversized_record()
            buffer.read_more()

        if end is None:
            end = len(buffer.text)
        # Always advance, even if the broken record seems to be empty.
        end = max(end, buffer.position + 1)
        record = buffer.text[buffer.position : end]
        buffer.position = end
        if len(record) > MAX_RECORD_SIZE:
            return record[:KEPT_OF_OVERSIZED], TOO_LARGE
        if not error:
            return record, None
        record = record.rstrip(", \t\r\n")
        if is_syntax_error and self._lenient:
            return record, None
        return record, error

    def _parse_value(self) -> tuple[int | None, str | None, bool]:
        """Try to parse the value that starts here, without advancing.

        Returns:
            Where the value ends, or None if it is too broken to tell. Then why it is no valid
            record, if it is not, and whether that reason is a fault of syntax.
        """
        buffer = self._buffer
        try:
            value, end = self._decoder.raw_decode(buffer.text, buffer.position)
        except json.JSONDecodeError as error:
            is_near_end = error.pos + MARGIN > len(buffer.text)
            may_be_cut_off = is_near_end or error.msg.startswith("Unterminated")
            if may_be_cut_off and not buffer.is_complete:
                return len(buffer.text), "", True  # This end makes the caller read more.
            return None, describe_syntax_error(error), True
        except RecursionError:
            return None, TOO_DEEP, False

        may_follow = _AFTER_ELEMENT if self._in_array else _AFTER_DOCUMENT
        if not may_follow.match(buffer.text, end):
            return None, "the record is not valid JSON: text follows its end", True
        if not isinstance(value, dict):
            return end, NOT_AN_OBJECT, False
        if len(value) > MAX_COLUMNS:
            return end, describe_too_many_keys(len(value)), False
        return end, None, False

    def _choose_boundary(self) -> re.Pattern[str] | None:
        """Return a pattern for the line break between the record that starts here and the next.

        That is the line's end, or for a pretty-printed record the next `{` with the same
        indentation. The result is None for an array's element that does not start its line.

        The callers use it to get past a record that is broken or too long to parse.
        """
        buffer = self._buffer
        if not self._in_array and not buffer.match(_PRETTY_PRINTED):
            return _LINE_END
        before = buffer.text[max(0, buffer.position - MARGIN) : buffer.position]
        line_start = re.search(r"[\r\n]([ \t]*)\Z", before)
        indentation = line_start[1] if line_start else ""
        if not self._in_array:
            return re.compile(rf"[\r\n](?={indentation}\{{)")
        if line_start:
            return re.compile(rf"[\r\n](?={indentation}\{{|\]\s*\Z)")
        return None

    def _find_next_boundary(self, boundary: re.Pattern[str]) -> int | None:
        """Return where a boundary next occurs in the buffer, after the current character."""
        match = boundary.search(self._buffer.text, self._buffer.position + 1)
        return match.start() if match else None

    def _find_end_of_broken_record(self) -> int | None:
        """Return the end of the broken record that starts here, or None if none is in sight.

        An array's element ends where its brackets balance, or else where the next seems to start.
        """
        buffer = self._buffer
        boundary = self._choose_boundary()
        if boundary:
            limit = self._find_next_boundary(boundary)
        else:
            limit = self._find_next_element_on_line()
        if not self._in_array:
            return limit

        depth = 0
        for token in _TOKEN.finditer(buffer.text, buffer.position, limit or len(buffer.text)):
            if token[0] == '"':
                break  # After an unclosed string, the brackets cannot be trusted.
            if not depth and token[0] in ",]":
                return token.start()
            depth += DEPTH_CHANGES.get(token[0], 0)
        return limit

    def _find_next_element_on_line(self) -> int | None:
        """Return the position of the comma before the next object with the same first key.

        The result is None if a `[` comes before it, since that object could then be an element of
        an inner array.

        In `[{"id":1,oops},{"id":2}]`, that is the comma before `{"id":2}`. This finds the end of a
        broken element where no line break shows it.
        """
        first_key = self._buffer.match(_FIRST_KEY)
        if not first_key:
            return None
        up_to_sibling = re.compile(rf"[^\[]*?(?=,\s*{re.escape(first_key[0])})")
        match = self._buffer.match(up_to_sibling)
        return match.end() if match else None

    def _skip_oversized_record(self) -> JsonRecord:
        """Advance past a record that is too long to hold, and return its start as an invalid one.

        If the layout does not show where the next record starts, the rest of the file is given up.
        """
        buffer = self._buffer
        start = buffer.peek(KEPT_OF_OVERSIZED)
        boundary = self._choose_boundary()
        while boundary:
            end = self._find_next_boundary(boundary)
            if end is not None:
                buffer.position = end
                return start, TOO_LARGE
            buffer.position = max(buffer.position, len(buffer.text) - MARGIN)
            if not buffer.read_more():
                break
        buffer.skip_rest()
        self._in_array = False
        return start, f"{TOO_LARGE}, and nothing after it could be read"
