"""Tells whether one record, kept as text, is an erased subject's.

An *erased subject* is a person whose data `dkops erase` has removed. A *marked* column is one that
identifies such people, such as `customer_id`. `text_records` and `staged_rows` call this module.

The identifier is found and read as loading would. A record does not say which decimal mark or date
order its file had. Unless the contract does, every reading counts, so that no spelling of the
subject stays behind.

The text is JSON, except for a line of a fixed-width file that could not be cut into cells.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from functools import lru_cache
from typing import Any

import numpy as np

from dkops_assets.contracts.models.reader_options import find_codec
from dkops_assets.contracts.models.source import Source
from dkops_assets.contracts.models.subjects import find_spelling
from dkops_assets.contracts.models.table import Column, TableKeys
from dkops_assets.contracts.names import extract_signs, simplify_name
from dkops_assets.contracts.types.spark_types import STRING, Type
from dkops_assets.formats.columns.name_matches import match_names, pair_fields
from dkops_assets.formats.fixed_width.layout import UNDECLARED_TEXT, cut_cell, cut_cell_by_bytes
from dkops_assets.formats.json.leniency import Leniency, is_lenient
from dkops_assets.formats.values.model import (
    COMMA,
    DAY_FIRST,
    DOT,
    MONTH_FIRST,
    Convention,
    JsonNumber,
    Misfit,
)
from dkops_assets.formats.values.reader import ValueReader
from dkops_assets.formats.values.texts import format_float_as_id
from dkops_assets.formats.xml.fitting import list_possible_items
from dkops_assets.formats.xml.names import TEXT_KEY
from dkops_assets.graph.subjects import SubjectColumn
from dkops_assets.graph.technical_columns import RESCUED
from dkops_assets.validation.erased_values import ErasedValues
from dkops_assets.validation.erasure_list import ErasureList

# This accepts more than loading does, as a record may be in quarantine for a repeated key or for
# its depth.
_DECODER = json.JSONDecoder(
    parse_float=JsonNumber, parse_int=JsonNumber, parse_constant=str, strict=False
)
# Quarantine writes a byte that is not UTF-8 as four characters, such as `\xf1`.
_ESCAPED_BYTE = re.compile(r"\\x[89a-f][0-9a-f]")
_USUAL_TAB_SIZE = 8


class SubjectSearch:
    """Looks in records for the erased subjects of one column.

    Args:
        erased: The list of erased subjects.
        marked: The column, and the path to the identifier inside it.
        table: The contract whose columns the records were to fill.
        types: The columns' types as they are stored.
        source: How the records are read.
    """

    def __init__(
        self,
        erased: ErasureList,
        marked: SubjectColumn,
        table: TableKeys,
        types: Mapping[str, Type],
        source: Source,
    ) -> None:
        self._marked = marked
        self._erased = ErasedValues(erased, marked)
        self._column = table.column(marked.column) or Column(name=marked.column, type="STRING")
        other_columns = [column for column in table.columns if column is not self._column]
        self._columns = [self._column, *other_columns]
        stored_types = {name.lower(): kind for name, kind in types.items()}
        self._kind = stored_types.get(marked.column.lower(), self._column.data_type)
        self._names = [self._column.name, *self._column.other_names]
        # The column's names without case or punctuation. Callers skip texts that have no such key.
        self.loose_names = set(map(simplify_name, self._names))
        if self._column.position:
            self.loose_names.add(simplify_name(UNDECLARED_TEXT))
        self._leniency = Leniency(source) if is_lenient(source) else None
        self._has_elements = source.has_elements
        charset = source.option("encoding", "charset") or "utf-8"
        self._encodings = {"utf-8", find_codec(charset) or "utf-8"}
        self._find_key = lru_cache(maxsize=1024)(self._match_key)
        conventions = [
            Convention(source.decimal or mark, source.date_order or order)
            for mark, order in ((DOT, DAY_FIRST), (COMMA, MONTH_FIRST))
        ]
        self._readers = [
            ValueReader(source, "UTC", convention, self._column.format)
            for convention in conventions
        ]

    def is_in_record(self, text: str) -> bool:
        """Tell whether a whole record names an erased subject."""
        fields = self._parse_object(text)
        if not fields:
            return self._is_in_line(text)
        return self.is_in_fields(fields)

    def is_in_rescued(self, text: str) -> bool:
        """Tell whether `_rescued_data`, which is a part of a record, names an erased subject."""
        return self.is_in_fields(self._parse_object(text), is_whole=False)

    def is_in_row(self, text: str) -> bool:
        """Tell whether a stored row names an erased subject, in its column or `_rescued_data`."""
        fields = self._parse_object(text)
        if self.is_in_fields(fields):
            return True
        rescued = fields.get(RESCUED)
        # A plain column is rescued only if it has no value. A nested one may be rescued in part.
        may_be_rescued = bool(self._marked.path) or fields.get(self._marked.column) is None
        return may_be_rescued and isinstance(rescued, str) and self.is_in_rescued(rescued)

    def is_in_fields(self, fields: Mapping[str, Any], is_whole: bool = True) -> bool:
        """Tell whether a record's fields name an erased subject.

        Args:
            is_whole: False if these are only some of the record's fields.
        """
        key = self._find_key(tuple(sorted(fields)), is_whole)
        if key is not None:
            return self._holds_erased(fields[key], self._kind, self._marked.path)
        # A fixed-width line may have been read before the column was declared.
        undeclared = fields.get(UNDECLARED_TEXT)
        return isinstance(undeclared, str) and self._is_in_undeclared_text(undeclared)

    def _is_in_undeclared_text(self, text: str) -> bool:
        """Tell whether the rest of a valid fixed-width line has an erased subject in its place.

        A tab after the declared columns leaves the place in doubt, so both readings count.
        """
        position = self._column.position
        if not position:
            return False
        readings = {text, text.expandtabs(_USUAL_TAB_SIZE)}
        return any(self._is_in_cell(cut_cell(reading, position)) for reading in readings)

    def _is_in_line(self, line: str) -> bool:
        """Tell whether an invalid fixed-width line has an erased subject at the column's position.

        A tab, a bad byte or padding by bytes leaves the position in doubt, so each likely reading
        counts.
        """
        position = self._column.position
        if not position:
            return False
        readings = {line, _ESCAPED_BYTE.sub("\ufffd", line)}
        readings |= {reading.expandtabs(_USUAL_TAB_SIZE) for reading in readings}
        cells = {cut_cell(reading, position) for reading in readings}
        cells |= {cut_cell_by_bytes(line, position, encoding) for encoding in self._encodings}
        return any(map(self._is_in_cell, cells))

    def _is_in_cell(self, cell: str) -> bool:
        return bool(cell) and self._holds_erased(cell, self._kind, self._marked.path)

    def _match_key(self, keys: tuple[str, ...], is_whole: bool) -> str | None:
        """Return which of a record's keys would fill the marked column, if any."""
        matched = match_names(keys, self._columns).get(self._column.name, [])
        if not is_whole:
            # `_id` fills `id` only in a record that has no `id`, which a part cannot show. So here
            # a key must have the same punctuation around it as one of the column's names.
            matched = [
                key for key in matched if extract_signs(key) in map(extract_signs, self._names)
            ]
        return matched[0] if matched else None

    def _holds_erased(self, value: Any, kind: Type, path: Sequence[str]) -> bool:
        """Tell whether a value has an erased identifier at this path.

        The identifier is found even if other parts of the value do not fit the type `kind`.
        """
        if value is None:
            return False
        if self._has_elements:
            return self._has_erased_element(value, kind, path)
        if isinstance(value, str) and (path or kind.kind == "ARRAY"):
            # A cell of a CSV file or a sheet holds what is nested as JSON text.
            value = _parse_json(value)
        if kind.kind == "ARRAY":
            element = kind.element if kind.fields else STRING
            if not isinstance(value, list):
                return False
            return any(self._holds_erased(item, element, path) for item in value)
        if path:
            return isinstance(value, dict) and self._has_erased_field(value, kind, path)
        return self._is_erased_identifier(value, kind)

    def _has_erased_element(self, value: Any, kind: Type, path: Sequence[str]) -> bool:
        """Do as `_holds_erased` for an XML element, which may repeat or not, whatever its type."""
        if kind.kind == "ARRAY":
            element = kind.element if kind.fields else STRING
            items = list_possible_items(value, element)
            return any(self._holds_erased(item, element, path) for item in items)
        if isinstance(value, list):
            return any(self._holds_erased(item, kind, path) for item in value)
        if path:
            members = value if isinstance(value, dict) else {TEXT_KEY: value}
            return self._has_erased_field(members, kind, path)
        return self._is_erased_identifier(value, kind)

    def _is_erased_identifier(self, value: Any, kind: Type) -> bool:
        """Tell whether a value, read as this type, is an erased subject's identifier."""
        # The list of erased subjects compares an identifier as text, as a number or as a date.
        spelling = find_spelling(kind)
        if spelling == "text":
            return any(map(self._erased.has_text, self._read_texts(value)))
        if spelling == "number":
            numbers = self._read_all_ways(value, kind)
            return any(
                self._erased.has_number(_convert_to_decimal(number, kind), kind)
                for number in numbers
            )
        if spelling == "date":
            return any(
                self._erased.has_date(str(np.datetime64(days, "D")))
                for days in self._read_all_ways(value, kind)
            )
        return False

    def _has_erased_field(self, members: dict[str, Any], kind: Type, path: Sequence[str]) -> bool:
        """Tell whether a JSON object has an erased identifier in the field where `path` starts."""
        types = dict(kind.fields)
        name = next((name for name in types if name.lower() == path[0]), path[0])
        key = pair_fields(tuple(sorted(members)), tuple(types | {name: STRING})).get(name)
        if key is None:
            return False
        return self._holds_erased(members[key], types.get(name, STRING), path[1:])

    def _read_all_ways(self, value: Any, kind: Type) -> set[Any]:
        """Return each value of this type that loading could make of a record's value."""
        readings = set()
        for reader in self._readers:
            try:
                readings.add(reader.read(value, kind, is_json=True).value)
            except Misfit:
                continue  # by this convention it is nobody's identifier
        return readings - {None}

    def _read_texts(self, value: Any) -> Iterator[str]:
        """Yield each text that a record's value may stand for in a STRING column.

        A JSON number that is not a plain integer has further spellings: `42.0` may be the id "42".
        """
        texts = self._read_all_ways(value, STRING)
        yield from texts
        if texts and isinstance(value, JsonNumber) and not value.text.lstrip("-").isdigit():
            yield self._readers[0].text_of(value)
            yield format_float_as_id(float(value.text))

    def _parse_object(self, text: str) -> dict[str, Any]:
        """Return the fields of a JSON object, or none if the text is not one.

        If the source's options allow lax JSON, such as single quotes, that is accepted here too.
        """
        if self._leniency:
            text = self._leniency.make_strict(text)
        parsed = _parse_json(text)
        return parsed if isinstance(parsed, dict) else {}


def _parse_json(text: str) -> Any:
    """Return the value of a JSON text, or None if the text is not valid JSON."""
    try:
        return _DECODER.decode(text)
    except (json.JSONDecodeError, RecursionError):
        return None


def _convert_to_decimal(number: int | float | Decimal, kind: Type) -> Decimal:
    """Return a number as a Decimal. A float counts by its shortest text, as in a column."""
    if kind.kind == "FLOAT":
        return Decimal(str(np.float32(number)))
    return Decimal(str(number))
