"""The fast path: proves a whole file valid with one regular expression, with no Python on each row."""

import json
import re
from collections import deque
from collections.abc import Collection, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc

from dkops_assets.contracts.names import loose
from dkops_assets.contracts.source import Source
from dkops_assets.contracts.table import Column
from dkops_assets.contracts.types import STRING, TIMES, Type
from dkops_assets.formats.content.encoding import Text
from dkops_assets.formats.content.streams import CHUNK_SIZE
from dkops_assets.formats.csv.layout import CsvLayout
from dkops_assets.formats.csv.records import header_word
from dkops_assets.formats.csv.splitting import Dialect
from dkops_assets.formats.grammar import csv_cell, json_scalar, literal
from dkops_assets.formats.matching import match_names
from dkops_assets.formats.parts import FILE_INDEX

_VALUE_OPTIONS = ("nullValue", "nanValue", "positiveInf", "negativeInf", "lineSep")
_TIME_OPTIONS = ("dateFormat", "timestampFormat", "timestampNTZFormat", "timeZone")
_LONGEST_PATTERN = 200_000
_SAMPLE_SIZE = 2**16
_SHORT_FILE = 2**15
_CHUNKS_IN_FLIGHT = 2
_COMMA, _COLON = " ?, ?", " ?: ?"


@dataclass(frozen=True)
class Proof:
    """What each line of a plain file matches, and how Spark then reads it."""

    format: str
    options: tuple[tuple[str, str], ...]
    fields: tuple[tuple[str, Type], ...]
    line: str
    forbidden: str | None = None  # lines that match and are no records
    separator: str = ""
    optional: frozenset[str] = frozenset()  # the JSON keys that one of the first records lacks

    def copy(self, text: Text, skipped: int, index: int | None, target: IO[bytes]) -> int | None:
        """Writes the records, led by any `index`, and counts them. None, with some written, if one is not plain."""
        stream = text.stream
        stream.seek(text.start)
        if any(b"\r" in stream.readline(CHUNK_SIZE)[:-2] for _ in range(skipped)):
            return None
        opening, indexed = "\n", f"\n{index}{self.separator}"
        if self.format == "json":
            opening, indexed = "\n{", f'\n{{"{FILE_INDEX}":{index},'
        records = 0
        # RE2 runs without Python's lock, so one chunk is proven while it is written and the next is read.
        with ThreadPoolExecutor(_CHUNKS_IN_FLIGHT) as pool:
            verdicts: deque[Future[bool]] = deque()
            while chunk := stream.read(4 * CHUNK_SIZE):
                rest = stream.readline(CHUNK_SIZE)
                if len(rest) == CHUNK_SIZE or (len(verdicts) == _CHUNKS_IN_FLIGHT and not verdicts.popleft().result()):
                    return None
                # Each line is led by its line break, so that one replacement reaches them all.
                if lines := b"".join((b"\n", chunk, rest)).rstrip(b"\r\n"):
                    if len(lines) > CHUNK_SIZE:
                        verdicts.append(pool.submit(self._admits, lines))
                    elif not self._admits(lines):  # starting a thread would take longer
                        return None
                    records += lines.count(b"\n")
                    marked = lines if index is None else lines.replace(opening.encode(), indexed.encode())
                    target.write(memoryview(marked)[1:])
                    target.write(b"\n")
            return records if all(verdict.result() for verdict in verdicts) else None

    def _admits(self, lines: bytes) -> bool:
        if len(lines) < _SHORT_FILE and len(self.line) < _SHORT_FILE:
            # pyarrow compiles the pattern at each call, which for a small file takes longer than Python's search.
            whole = re.fullmatch(rf"(?:\n{self.line}\r?(?=\n|$))*+".encode(), lines)
            return bool(whole) and not (self.forbidden and re.search(self.forbidden.encode(), lines))
        whole_lines = _matches(lines, rf"^(?:\n{self.line}\r?)*$")
        return whole_lines and not (self.forbidden and _matches(lines, self.forbidden))


def _matches(data: bytes, pattern: str) -> bool:
    offsets = pa.py_buffer(b"\0\0\0\0" + len(data).to_bytes(4, "little"))
    value = pa.Array.from_buffers(pa.binary(), 1, [None, offsets, pa.py_buffer(data)])
    return bool(pc.match_substring_regex(value, pattern)[0].as_py())


def csv_proof(layout: CsvLayout, source: Source, columns: Sequence[Column], in_path: Collection[str]) -> Proof | None:
    separator = layout.dialect.separator
    dialect = replace(layout.dialect, multi_line=None)  # no cell of a plain file spans lines
    if separator not in ",;|\t^~\x01" or dialect not in (Dialect(separator), Dialect(separator, escape='"')):
        return None
    trims = source.enabled("ignoreLeadingWhiteSpace") or source.enabled("ignoreTrailingWhiteSpace")
    if len(separator) > 1 or trims or (filled := _filled_columns(layout.names, source, columns, in_path)) is None:
        return None
    fields = tuple((name, filled[name].data_type if name in filled else STRING) for name in layout.names)
    required = {name for name, column in filled.items() if not column.nullable}
    cells = [csv_cell(type, name not in required, separator, source.decimal) for name, type in fields]
    line = literal(separator).join(cell or "" for cell in cells)
    if not all(cells) or len(line) > _LONGEST_PATTERN:
        return None
    options = (("sep", separator), ("quote", '"'), ("escape", '"'), ("header", "false"))
    # A required number or date already rules out blank rows, and any number or date a repeated header.
    typed = {name for name, type in fields if type.kind != "STRING"}
    forbidden = [] if typed & required else [rf'[{literal(separator)}" \t\r\xc2\xa0]*(?:\n|$)']
    if len(layout.header) > 1 and (not typed or any(name[0].isdigit() for name in layout.names)):
        words = {form for cell in layout.header for form in (cell, header_word(cell), cell.upper())}
        word = rf'[\xef\xbb\xbf" ]*(?i:{"|".join(map(literal, sorted(words)))})[" ]*'
        forbidden.append(rf"{word}{literal(separator)}{word}(?:[{literal(separator)}\r\n]|$)")
    return Proof("csv", options, fields, line, rf"\n(?:{'|'.join(forbidden)})" if forbidden else None, separator)


def json_proof(text: Text, source: Source, columns: Sequence[Column], in_path: Collection[str]) -> Proof | None:
    """For JSON lines whose keys all show in the first records, in one order."""
    head = text.head(_SAMPLE_SIZE)
    lines = head.splitlines()[: -1 if len(head) == _SAMPLE_SIZE else None]
    try:
        samples = json.loads(b"[%b]" % b",".join(filter(None, lines)))
    except (ValueError, RecursionError):
        return None  # the slow path names the fault
    if not head.startswith(b"{") or not (keys := _key_order(samples)):
        return None
    if (filled := _filled_columns(keys, source, columns, in_path)) is None or len(filled) < len(keys):
        return None
    types = {key: filled[key].data_type for key in keys}
    line = _json_object(samples, types, {key for key in keys if not filled[key].nullable})
    if not line or len(line) >= _LONGEST_PATTERN:
        return None
    common = set(keys).intersection(*(sample for sample in samples if isinstance(sample, dict)))
    return Proof("json", (), tuple(sorted(types.items())), line, optional=frozenset(keys) - common)


def _filled_columns(
    names: Sequence[str], source: Source, columns: Sequence[Column], in_path: Collection[str]
) -> dict[str, Column] | None:
    """The column that each name fills. None if the values need more than a typed read. `in_path` are loose names."""
    matched = match_names(names, columns)
    filled = {matched[column.name][0]: column for column in columns if column.name in matched}
    absent = (column for column in columns if column.name not in matched)
    has_times = any(column.data_type.contains(kind) for column in filled.values() for kind in TIMES)
    if (
        source.option(*_VALUE_OPTIONS)
        or source.null_values
        or (has_times and source.option(*_TIME_OPTIONS))
        or any(column.format for column in filled.values())
        or any(len(found) > 1 for found in matched.values())
        or any(not (c.nullable or c.default is not None or loose(c.name) in in_path) for c in absent)
        or len({name.lower() for name in (*names, FILE_INDEX, "_metadata")}) < len(names) + 2
        or any(re.search("[\ud800-\udfff]", name) for name in names)
    ):
        return None
    return filled


def _key_order(objects: list[Any]) -> list[str]:
    """One order that every object follows; empty if there is none."""
    sorter: TopologicalSorter[str] = TopologicalSorter()
    for keys in dict.fromkeys(tuple(found) for found in objects if isinstance(found, dict) and found):
        sorter.add(keys[0])
        for earlier, later in pairwise(keys):
            sorter.add(later, earlier)
    try:
        return list(sorter.static_order())
    except CycleError:
        return []


def _json_object(samples: list[Any], types: dict[str, Type], required: set[str]) -> str | None:
    objects = [sample for sample in samples if isinstance(sample, dict)]
    members: list[str] = []
    for key in _key_order(objects) or types:
        value = _json_value([found.get(key) for found in objects], types[key]) if key in types else None
        if not value:
            return None
        spellings = dict.fromkeys(literal(json.dumps(key, ensure_ascii=escaped)) for escaped in (False, True))
        member = f"(?:{'|'.join(spellings)}){_COLON}(?:{value}{'' if key in required else '|null'})"
        # The first key is always there, which keeps the commas regular.
        members.append(f"(?:{_COMMA}{member}){'' if key in required else '?'}" if members else member)
    return rf"\{{ ?{''.join(members)} ?\}}"


def _json_value(samples: list[Any], type: Type) -> str | None:
    if type.is_bare:
        return None
    if type.kind == "STRUCT":
        return _json_object(samples, dict(type.fields), set())
    if type.kind == "ARRAY":
        element = _json_value([item for found in samples if isinstance(found, list) for item in found], type.element)
        if not element or len(element) > _LONGEST_PATTERN:
            return None
        return rf"\[ ?(?:(?:{element}|null)(?:{_COMMA}(?:{element}|null))* ?)?\]"
    return json_scalar(type)
