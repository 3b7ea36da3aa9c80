"""The rules by which one value of a file is converted to its column's type.

Any value may fill any type that its text fits exactly. One that does not fit raises Misfit.
`columns` calls this for each value of a load, and Bronze for single values that it reads again.

Throughout, `target` is the type to convert to, and `is_json` says that the value stands in a JSON
document. Text from anywhere else may itself hold JSON, as a CSV cell may hold `[1, 2]`.
"""

import base64
import binascii
import math
from collections.abc import Sequence
from datetime import tzinfo
from decimal import Decimal
from typing import Any, NamedTuple

from dkops_assets.contracts.models.source import Source
from dkops_assets.contracts.models.table import EPOCH_MICROS
from dkops_assets.contracts.types.spark_types import FLOAT_KINDS, TIME_KINDS, Type
from dkops_assets.formats.binary.unions import unwrap_union
from dkops_assets.formats.columns.name_matches import pair_fields
from dkops_assets.formats.json.decoding import InvalidJson, decode_json
from dkops_assets.formats.values import numbers, times
from dkops_assets.formats.values.model import (
    PADDING,
    ClockChange,
    Convention,
    JsonNumber,
    Map,
    Misfit,
    Moment,
    Struct,
)
from dkops_assets.formats.values.patterns import read_by_pattern
from dkops_assets.formats.values.texts import (
    build_json_object,
    format_float_as_id,
    to_json_text,
    to_plain_text,
)
from dkops_assets.formats.values.zones import find_zone
from dkops_assets.formats.xml.fitting import fit_element

_TRUE_WORDS = ("true", "t", "yes", "y", "sí", "si", "1", "verdadero")
_FALSE_WORDS = ("false", "f", "no", "n", "0", "falso")
_BOOLEANS = dict.fromkeys(_TRUE_WORDS, True) | dict.fromkeys(_FALSE_WORDS, False)
_PATTERN_OPTIONS = {
    "DATE": "dateFormat",
    "TIMESTAMP": "timestampFormat",
    "TIMESTAMP_NTZ": "timestampNTZFormat",
}


class TypedValue(NamedTuple):
    """The result of reading one value.

    Attributes:
        value: The value as `pyarrow.array` takes it for the column's type.
        undeclared: The fields of the value's structs that the type does not declare, as JSON, or
            None if there are none.
    """

    value: Any
    undeclared: str | None = None


_NULL = TypedValue(None)


def choose_date_patterns(kind: str, formats: Sequence[str], source: Source) -> tuple[str, ...]:
    """Return the date patterns by which a column is read, which may be none.

    Args:
        kind: "DATE", "TIMESTAMP" or "TIMESTAMP_NTZ".
        formats: The column's `format`. If it is empty, the source's option for that kind counts.
    """
    source_pattern = source.option(_PATTERN_OPTIONS[kind])
    if formats or not source_pattern:
        return tuple(formats)
    return (source_pattern,)


class ValueReader:
    """Converts the values of one column.

        ValueReader(Source(), "UTC").read(" 12 ", LONG, is_json=False).value == 12

    Args:
        source: The contract's source, for its `null_values`, `clock_changes` and options.
        time_zone: The project's time zone.
        convention: What the file has shown of this column's decimal mark and date order.
        formats: The column's `format`.
    """

    def __init__(
        self,
        source: Source,
        time_zone: str,
        convention: Convention | None = None,
        formats: Sequence[str] = (),
    ) -> None:
        self.convention = convention or Convention()
        self.null_values = frozenset(source.null_values)
        self.patterns = {kind: choose_date_patterns(kind, formats, source) for kind in TIME_KINDS}
        self.project_zone = find_zone(time_zone)
        self._clock_changes = source.clock_changes
        self._has_unions = bool(source.file_format and source.file_format.has_unions)
        self._has_elements = source.has_elements
        self._text_zone_name = source.option("timeZone") or time_zone
        self._special_floats = {
            "NaN": math.nan,
            "Infinity": math.inf,
            "-Infinity": -math.inf,
            source.option("nanValue") or "NaN": math.nan,
            source.option("positiveInf") or "Inf": math.inf,
            source.option("negativeInf") or "-Inf": -math.inf,
        }

    @property
    def text_zone(self) -> tzinfo:
        """Return the zone of a time that is written as text and names no zone itself."""
        return find_zone(self._text_zone_name)

    def read(self, value: Any, target: Type, is_json: bool) -> TypedValue:
        """Convert a file's value to the target type.

        Args:
            is_json: Whether the value stands in a JSON document.

        Raises:
            Misfit: The value, or any part of it, does not fit. This is a ClockChange if it is a
                local time that needs `source.clock_changes`.
        """
        # An Avro union comes as a struct with a field for each member type, of which one is set.
        if self._has_unions:
            value = unwrap_union(value, target)
        if self._has_elements and is_json and value is not None:
            return self._read_element(value, target)
        return self._read_value(value, target, is_json)

    def _read_element(self, element: Any, target: Type) -> TypedValue:
        """Convert an XML element. Attributes that the type has no place for are undeclared."""
        value, attributes = fit_element(element, target)
        typed = self._read_value(value, target, is_json=True)
        if not attributes:
            return typed
        # A backfill reads again what a null has rescued, and must not take it for the value.
        if typed.value is None:
            return TypedValue(None, self._to_json(element))
        return TypedValue(typed.value, self._to_json(attributes))

    def _read_value(self, value: Any, target: Type, is_json: bool) -> TypedValue:
        """Do as `read` for a value that its format's own rules are done with."""
        if target.kind == "VARIANT" and is_json:  # JSON's null is one of a VARIANT's values
            return TypedValue(to_json_text(value, self.project_zone, keeps_spelling=True))
        if value is None:
            return _NULL
        if is_json and self.null_values and self.text_of(value) in self.null_values:
            return _NULL
        if target.kind == "VARIANT" or target.is_nested:
            return self._read_structured(value, target, is_json)
        return TypedValue(self._read_scalar(value, target, is_json))

    def is_ambiguous(self, value: Any, target: Type) -> bool:
        """Tell whether a value that did not fit has two meanings, as 1,234 and 01/02/2026 have.

        Setting `source.decimal` or `source.date_order` would let such a value be read.
        """
        if not isinstance(value, str):
            return False
        text = value.strip(PADDING)
        if target.is_number:
            return numbers.needs_decimal_mark(text, self.convention.mark)
        if target.kind in TIME_KINDS and not self.patterns[target.kind]:
            return times.needs_date_order(text, self.convention.order)
        return False

    def text_of(self, value: Any) -> str:
        """Return a file's value as plain text, with times in the project's zone."""
        return to_plain_text(value, self.project_zone)

    def _to_json(self, value: Any) -> str:
        return to_json_text(value, self.project_zone)

    def _read_scalar(self, value: Any, target: Type, is_json: bool) -> Any:
        """Convert a value to a type that has no parts. Blank text is null, except in a STRING.

        A BINARY is read as Base64 from JSON, and as the value's own bytes from any other file.
        """
        if target.kind == "STRING":
            return self._read_string(value, target)
        if isinstance(value, Moment) and target.kind in TIME_KINDS:
            return times.convert_moment(value, target, self.project_zone, self._clock_changes)
        if target.kind == "BINARY" and not is_json:
            if isinstance(value, bytes):
                return value
            return self.text_of(value).encode()
        if target.is_number and isinstance(value, JsonNumber):
            return numbers.fit_number(value.text, target)

        # Everything else is read from its text.
        text = self.text_of(value).strip(PADDING)
        if not text:
            return None
        if target.is_number:
            return self._read_number(text, target, was_number=type(value) in (int, float, Decimal))
        if target.kind in TIME_KINDS:
            return self._read_time(text, target)
        if target.kind == "BINARY":
            return _read_base64(text)
        return _read_boolean(text)

    def _read_string(self, value: Any, target: Type) -> str:
        """Return a value as text. Raises Misfit if that is too long, or for bytes not in UTF-8."""
        if isinstance(value, float):
            text = format_float_as_id(value)
        elif isinstance(value, JsonNumber):
            text = value.text
        elif isinstance(value, bytes):
            text = _read_utf8(value)
        else:
            text = self.text_of(value)
        # Only a STRING with a limit on its length, such as VARCHAR(10), has a size.
        if target.size and len(text) > target.size[0]:
            raise Misfit
        return text

    def _read_number(self, text: str, target: Type, was_number: bool) -> int | float | Decimal:
        """Convert text to a numeric type. Raises Misfit.

        Args:
            was_number: Whether the file held a number, of which we made the text. The file's
                decimal mark then does not apply.
        """
        if text in self._special_floats and target.kind in FLOAT_KINDS:
            return self._special_floats[text]
        if was_number and text[-1].isdigit():  # and so is not NaN or Infinity
            return numbers.fit_number(text, target)
        return numbers.read_number(text, target, self.convention.mark)

    def _read_time(self, text: str, target: Type) -> int:
        """Convert text to days since 1970 for a DATE, and else to microseconds. Raises Misfit.

        The column's patterns are tried in their order, and then the usual forms. If the column
        has a pattern, a form such as 01/02/2026, which has two meanings, is not among those.
        """
        patterns = self.patterns[target.kind]
        for pattern in patterns:
            try:
                if pattern in EPOCH_MICROS:  # no real pattern, but the unit of a count since 1970
                    return times.read_epoch(text, EPOCH_MICROS[pattern], target, self.project_zone)
                return read_by_pattern(text, pattern, target, self.text_zone, self._clock_changes)
            except ClockChange:
                raise  # the pattern fits, so a later one must not give the text another meaning
            except Misfit:
                continue
        order = None if patterns else self.convention.order
        return times.read_time(text, target, order, self.text_zone, self._clock_changes)

    def _read_structured(self, value: Any, target: Type, is_json: bool) -> TypedValue:
        """Convert a value to an ARRAY, a MAP, a STRUCT or a VARIANT. Raises Misfit.

        Blank text is null. Other text is parsed as JSON, unless it already is a string within a
        JSON document, which does not fit.
        """
        if isinstance(value, str):
            if not value.strip(PADDING):
                return _NULL
            if is_json:
                raise Misfit
            return self._read_json_text(value, target)
        if target.kind == "VARIANT":
            return TypedValue(self._to_json(value))
        # `type(...) is` keeps out Map and Struct, which are subclasses of list and dict.
        if target.kind == "ARRAY" and type(value) is list:
            return self._read_items(value, target.element, is_json)
        if target.kind == "STRUCT" and isinstance(value, dict):
            return self._read_struct(value, target, is_json)
        if target.kind == "MAP" and type(value) is dict:
            entries = [(key, value[key]) for key in sorted(value)]
            return self._read_map(entries, target, is_json)
        if target.kind == "MAP" and isinstance(value, Map):
            return self._read_map(value, target, is_json)
        if isinstance(value, Struct | Map) and target.kind != "ARRAY":
            # A struct fills a MAP, and a map a STRUCT, by way of JSON, where both are objects.
            return self._read_json_text(self._to_json(value), target)
        raise Misfit

    def _read_json_text(self, text: str, target: Type) -> TypedValue:
        """Parse text as JSON, and convert the result to the target type. Raises Misfit."""
        try:
            parsed = decode_json(text)
        except InvalidJson as error:
            raise Misfit from error
        return self.read(parsed, target, is_json=True)

    def _read_items(self, items: list[Any], element_type: Type, is_json: bool) -> TypedValue:
        """Convert each item of a list. Raises Misfit if any does not fit.

        Undeclared fields of the items are returned as a JSON array, with one entry for each item.
        """
        typed_items = [self.read(item, element_type, is_json) for item in items]
        values = [item.value for item in typed_items]
        if not any(item.undeclared for item in typed_items):
            return TypedValue(values)
        undeclared = ",".join(item.undeclared or "null" for item in typed_items)
        return TypedValue(values, f"[{undeclared}]")

    def _read_map(self, entries: list[tuple[Any, Any]], target: Type, is_json: bool) -> TypedValue:
        """Convert pairs of key and value to a MAP.

        Raises:
            Misfit: A key or value does not fit, or once converted a key is null or repeated.
        """
        # A MAP type has two fields, its key's type and its value's. `element` is the latter.
        _, key_type = target.fields[0]
        keys = [self.read(key, key_type, is_json=False).value for key, _ in entries]
        distinct_keys = {repr(key) for key in keys}  # a key may be a list, which has no hash
        if None in keys or len(distinct_keys) < len(keys):
            raise Misfit
        items = self._read_items([item for _, item in entries], target.element, is_json)
        return TypedValue(list(zip(keys, items.value, strict=True)), items.undeclared)

    def _read_struct(self, members: dict[str, Any], target: Type, is_json: bool) -> TypedValue:
        """Convert a JSON object or a typed file's struct to a STRUCT, matching fields by name.

        A declared field that is missing is null. Members that match no field are returned as
        `undeclared`.

        Raises:
            Misfit: A field does not fit, or a typed file's struct has none of the declared fields.
        """
        is_from_typed_file = isinstance(members, Struct)
        keys = tuple(members if is_from_typed_file else sorted(members))
        key_by_field = pair_fields(keys, tuple(name for name, _ in target.fields))
        if is_from_typed_file and not key_by_field:
            raise Misfit

        undeclared = []
        for key in keys:
            # A typed file's struct has every field, so there null means that a field is absent.
            is_absent = is_from_typed_file and members[key] is None
            if key not in key_by_field.values() and not is_absent:
                undeclared.append((key, self._to_json(members[key])))

        values = {}
        for name, field_type in target.fields:
            field = _NULL
            if name in key_by_field:
                field = self.read(members[key_by_field[name]], field_type, is_json)
            values[name] = field.value
            if field.undeclared:
                undeclared.append((name, field.undeclared))
        if not undeclared:
            return TypedValue(values)
        return TypedValue(values, build_json_object(undeclared))


def _read_boolean(text: str) -> bool:
    """Read an English or Spanish word for true or false, or 1 or 0. Raises Misfit for any other."""
    word = text.lower()
    if word not in _BOOLEANS:
        raise Misfit
    return _BOOLEANS[word]


def _read_utf8(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        raise Misfit from error


def _read_base64(text: str) -> bytes:
    """Decode Base64, which may have line breaks and may lack its final "=". Raises Misfit."""
    digits = "".join(text.split())
    padding = "=" * (-len(digits) % 4)
    try:
        return base64.b64decode(digits + padding, validate=True)
    except (binascii.Error, ValueError) as error:
        raise Misfit from error
