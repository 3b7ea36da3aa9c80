"""The rules for one value: any value may fill any type that its text fits exactly."""

import base64
import binascii
import math
from collections.abc import Sequence
from contextlib import suppress
from datetime import tzinfo
from decimal import Decimal
from typing import Any, NamedTuple

from dkops_assets.contracts.models.source import Source
from dkops_assets.contracts.models.table import EPOCH_MICROS
from dkops_assets.contracts.types.spark_types import FLOATS, TIMES, Type
from dkops_assets.formats.binary.unions import open_union
from dkops_assets.formats.columns.name_matches import pair_fields
from dkops_assets.formats.json.decoding import InvalidJson, decode_json
from dkops_assets.formats.values import numbers, times
from dkops_assets.formats.values.model import (
    PADDING,
    Convention,
    JsonNumber,
    Map,
    Misfit,
    Moment,
    Struct,
)
from dkops_assets.formats.values.patterns import read_by_pattern
from dkops_assets.formats.values.texts import float_as_code, json_object, json_text, plain_text
from dkops_assets.formats.values.zones import find_zone

_TRUE_WORDS = ("true", "t", "yes", "y", "sí", "si", "1", "verdadero")
_FALSE_WORDS = ("false", "f", "no", "n", "0", "falso")
_BOOLEANS = dict.fromkeys(_TRUE_WORDS, True) | dict.fromkeys(_FALSE_WORDS, False)
_PATTERN_OPTIONS = {
    "DATE": "dateFormat",
    "TIMESTAMP": "timestampFormat",
    "TIMESTAMP_NTZ": "timestampNTZFormat",
}


class Typed(NamedTuple):
    """A value as `pyarrow.array` takes it for its column's type."""

    value: Any
    undeclared: str | None = (
        None  # the fields of its structs that the type does not declare, as JSON
    )


_NULL = Typed(None)


def patterns_for(kind: str, formats: Sequence[str], source: Source) -> tuple[str, ...]:
    """Return the patterns by which a kind of time is read: the column's `format`, else the source's option."""
    option = source.option(_PATTERN_OPTIONS[kind])
    if formats or not option:
        return tuple(formats)
    return (option,)


class ValueReader:
    """Reads the values of one column.

    Args:
        source: The contract's source, for its `null_values` and options.
        time_zone: The project's time zone.
        convention: What the file has shown of this column's decimal mark and date order.
        formats: The column's `format`.

    For example, `ValueReader(Source(), "UTC").read(" 12 ", LONG, is_json=False).value` is 12.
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
        self.patterns = {kind: patterns_for(kind, formats, source) for kind in TIMES}
        self._has_unions = source.format == "avro"
        self.project_zone = find_zone(time_zone)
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
        """The zone of a time that is written as text, and names none."""
        return find_zone(self._text_zone_name)

    def read(self, value: Any, target: Type, is_json: bool) -> Typed:
        """Return a value as the target type. Raises Misfit if it, or any part of it, is not one.

        `is_json` says that the value stands in a JSON document. Text from anywhere else may itself hold JSON.
        """
        if self._has_unions:
            value = open_union(value, target)
        if target.kind == "VARIANT" and is_json:  # JSON's null is one of a VARIANT's values
            return Typed(json_text(value, self.project_zone, keeps_spelling=True))
        if value is None:
            return _NULL
        if is_json and self.null_values and self.text_of(value) in self.null_values:
            return _NULL
        if target.kind == "VARIANT" or target.is_nested:
            return self._read_structured(value, target, is_json)
        return Typed(self._read_scalar(value, target, is_json))

    def is_ambiguous(self, value: Any, target: Type) -> bool:
        """Tell whether `source.decimal` or `source.date_order` would let a misfit be read."""
        if not isinstance(value, str):
            return False
        text = value.strip(PADDING)
        if target.is_number:
            return numbers.needs_mark(text, self.convention.mark)
        if target.kind in TIMES and not self.patterns[target.kind]:
            return times.needs_order(text, self.convention.order)
        return False

    def text_of(self, value: Any) -> str:
        return plain_text(value, self.project_zone)

    def _json(self, value: Any) -> str:
        return json_text(value, self.project_zone)

    def _read_scalar(self, value: Any, target: Type, is_json: bool) -> Any:
        if target.kind == "STRING":
            return self._read_string(value, target)
        if isinstance(value, Moment) and target.kind in TIMES:
            return times.convert_moment(value, target, self.project_zone)
        if target.kind == "BINARY" and not is_json:
            return value if isinstance(value, bytes) else self.text_of(value).encode()
        if target.is_number and isinstance(value, JsonNumber):
            return numbers.fit_number(value.text, target)
        text = self.text_of(value).strip(PADDING)
        if not text:
            return None
        if target.is_number:
            return self._read_number(text, target, was_number=type(value) in (int, float, Decimal))
        if target.kind in TIMES:
            return self._read_time(text, target)
        if target.kind == "BINARY":
            return _read_base64(text)
        if text.lower() not in _BOOLEANS:
            raise Misfit
        return _BOOLEANS[text.lower()]

    def _read_string(self, value: Any, target: Type) -> str:
        if isinstance(value, float):
            text = float_as_code(value)
        elif isinstance(value, JsonNumber):
            text = value.text
        elif isinstance(value, bytes):
            text = _read_utf8(value)
        else:
            text = self.text_of(value)
        if target.size and len(text) > target.size[0]:
            raise Misfit
        return text

    def _read_number(self, text: str, target: Type, was_number: bool) -> int | float | Decimal:
        if text in self._special_floats and target.kind in FLOATS:
            return self._special_floats[text]
        if was_number and text[-1].isdigit():
            return numbers.fit_number(text, target)
        return numbers.read_number(text, target, self.convention.mark)

    def _read_time(self, text: str, target: Type) -> int:
        """Try the patterns in their order, and then the usual forms. Beside a pattern, 01/02/2026 is no usual form."""
        patterns = self.patterns[target.kind]
        for pattern in patterns:
            with suppress(Misfit):
                if pattern in EPOCH_MICROS:
                    return times.read_epoch(text, EPOCH_MICROS[pattern], target, self.project_zone)
                return read_by_pattern(text, pattern, target, self.text_zone)
        order = None if patterns else self.convention.order
        return times.read_time(text, target, order, self.text_zone)

    def _read_structured(self, value: Any, target: Type, is_json: bool) -> Typed:
        """Read a value for an ARRAY, a MAP, a STRUCT or a VARIANT."""
        if isinstance(value, str):
            if not value.strip(PADDING):
                return _NULL
            if is_json:
                raise Misfit
            return self._read_json_text(value, target)
        if target.kind == "VARIANT":
            return Typed(self._json(value))
        if target.kind == "ARRAY" and type(value) is list:
            return self._read_items(value, target.element, is_json)
        if target.kind == "STRUCT" and isinstance(value, dict):
            return self._read_struct(value, target, is_json)
        if target.kind == "MAP" and type(value) is dict:
            return self._read_map(
                sorted(value.items(), key=lambda member: member[0]), target, is_json
            )
        if target.kind == "MAP" and isinstance(value, Map):
            return self._read_map(value, target, is_json)
        if isinstance(value, Struct | Map) and target.kind != "ARRAY":  # as JSON, both are objects
            return self._read_json_text(self._json(value), target)
        raise Misfit

    def _read_json_text(self, text: str, target: Type) -> Typed:
        try:
            parsed = decode_json(text)
        except InvalidJson as error:
            raise Misfit from error
        return self.read(parsed, target, is_json=True)

    def _read_items(self, items: list[Any], element: Type, is_json: bool) -> Typed:
        """What the items do not declare is kept as an array, position by position."""
        typed = [self.read(item, element, is_json) for item in items]
        values = [item.value for item in typed]
        if not any(item.undeclared for item in typed):
            return Typed(values)
        return Typed(values, f"[{','.join(item.undeclared or 'null' for item in typed)}]")

    def _read_map(self, members: list[tuple[Any, Any]], target: Type, is_json: bool) -> Typed:
        key_type = target.fields[0][1]
        keys = [self.read(key, key_type, is_json=False).value for key, _ in members]
        if None in keys or len(set(map(repr, keys))) < len(keys):
            raise Misfit
        items = self._read_items([item for _, item in members], target.element, is_json)
        return Typed(list(zip(keys, items.value, strict=True)), items.undeclared)

    def _read_struct(self, members: dict[str, Any], target: Type, is_json: bool) -> Typed:
        is_typed = isinstance(members, Struct)
        keys = tuple(members if is_typed else sorted(members))
        key_of = pair_fields(keys, tuple(name for name, _ in target.fields))
        if is_typed and not key_of:
            raise Misfit
        unused = [
            key
            for key in keys
            if key not in key_of.values() and not (is_typed and members[key] is None)
        ]
        undeclared = [(key, self._json(members[key])) for key in unused]
        values = {}
        for name, kind in target.fields:
            field = self.read(members[key_of[name]], kind, is_json) if name in key_of else _NULL
            values[name] = field.value
            if field.undeclared:
                undeclared.append((name, field.undeclared))
        return Typed(values, json_object(undeclared) if undeclared else None)


def _read_utf8(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        raise Misfit from error


def _read_base64(text: str) -> bytes:
    """Line breaks may stand anywhere, and the padding at the end may be left out."""
    digits = "".join(text.split())
    try:
        return base64.b64decode(digits + "=" * (-len(digits) % 4), validate=True)
    except (binascii.Error, ValueError) as error:
        raise Misfit from error
