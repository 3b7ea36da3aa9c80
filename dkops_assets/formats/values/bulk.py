"""Types a whole Arrow array at once, as far as its values are spelled in the commonest ways.

A shortcut has no rules of its own. It gives what `ValueReader` would give, or null for a value that it leaves to it.
So each pattern here is strict: Arrow's casts would take `0x10` for 16, and fail a whole array for one bad cell.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import tzinfo
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dkops_assets.contracts.types.arrow_types import arrow_type
from dkops_assets.contracts.types.spark_types import DATE, INTEGER_BITS, TIMES, Type
from dkops_assets.formats.arrays import as_mask, has_any, has_only, keep_where, matches_whole
from dkops_assets.formats.columns.name_matches import pair_fields
from dkops_assets.formats.values import numbers
from dkops_assets.formats.values.bulk_patterns import read_by_patterns
from dkops_assets.formats.values.model import COMMA, DOT, PADDING, Misfit
from dkops_assets.formats.values.reader import ValueReader
from dkops_assets.formats.values.zones import DAY, to_instants

_SURE_DIGITS = {"DOUBLE": 15, "FLOAT": 7}  # that a float keeps of any whole number
_OF_NUMBERS = b"-.0123456789"
_MOST_CHARACTERS = 39  # of a decimal that Arrow parses: 38 digits and a point
_SPELLS_MORE_THAN_TEXT = re.compile(r"[-0-9\[{]|true\Z|false\Z")
_DAY_AND_CLOCK = (
    r"[0-9./-]{6,10}[ T](?:[01]?[0-9]|2[0-3]):[0-5][0-9](?::[0-5][0-9](?:\.[0-9]{1,6})?)?"
    r"(?:Z|[+-](?:0[0-9]|1[0-7]):[0-5][0-9])?"
)


def read_in_bulk(
    values: pa.Array, target: Type, reader: ValueReader, is_json: bool
) -> pa.Array | None:
    """Return the values as the target type, with null for each that is left to `reader`. None if all of them are."""
    if values.null_count == len(values):
        return pa.nulls(len(values), arrow_type(target))
    if is_json and reader.null_values:
        if pa.types.is_string(values.type):
            values = keep_where(values, pc.invert(pc.is_in(values, pa.array(reader.null_values))))
        elif any(map(_SPELLS_MORE_THAN_TEXT.match, reader.null_values)):
            return None
    if target.kind == "VARIANT":
        return None
    if target.is_nested:
        return _read_nested(values, target, reader, is_json)
    if target.kind == "STRING":
        return _read_strings(values, target)
    if values.type == arrow_type(target):
        return values
    if target.is_number:
        return _read_numbers(values, target, reader.convention.mark)
    if (
        target.kind in TIMES
        and reader.patterns[target.kind]
        and not pa.types.is_timestamp(values.type)
    ):
        return read_by_patterns(values, target, reader)
    if (
        target.kind in TIMES and target.kind != "DATE"
    ):  # a column has few different days, which are read once each
        return _read_times(values, target, reader)
    return None


def _read_strings(values: pa.Array, target: Type) -> pa.Array | None:
    if not (pa.types.is_string(values.type) or pa.types.is_integer(values.type)):
        return None
    texts = values.cast(pa.string())
    if not target.size:
        return texts
    return keep_where(texts, pc.less_equal(pc.utf8_length(texts), target.size[0]))


def _read_numbers(values: pa.Array, target: Type, mark: str) -> pa.Array | None:
    if pa.types.is_string(values.type):
        texts = _with_decimal_point(_trimmed(values), target, mark)
    elif pa.types.is_decimal(values.type):
        zero = pc.equal(values, pa.scalar(0, values.type))
        texts = pc.if_else(zero, "0", values.cast(pa.string()))  # Arrow would write it as 0E-20
    elif pa.types.is_integer(values.type) or pa.types.is_floating(values.type):
        texts = values.cast(pa.string())
    else:
        return None
    if _may_all_fit(texts, target):
        with suppress(
            pa.ArrowInvalid
        ):  # one of them is like 1-2, or too large, and the pattern finds which
            return texts.cast(arrow_type(target))
    fits = matches_whole(texts, _fitting_form(target))
    if target.kind == "DECIMAL":
        fits = pc.and_(fits, pc.less_equal(pc.binary_length(texts), _MOST_CHARACTERS))
    return keep_where(texts, fits).cast(arrow_type(target))


def _trimmed(texts: pa.Array) -> pa.Array:
    return texts if has_only(texts, _OF_NUMBERS + b",") else pc.utf8_trim(texts, PADDING)


def _may_all_fit(texts: pa.Array, target: Type) -> bool:
    """Tell whether Arrow's own cast either refuses these texts, or reads them all rightly."""
    if target.kind == "DECIMAL" or not has_only(texts, _OF_NUMBERS):
        return False
    return (
        target.kind in INTEGER_BITS
        or (pc.max(pc.binary_length(texts)).as_py() or 0) <= _SURE_DIGITS[target.kind]
    )


def _with_decimal_point(texts: pa.Array, target: Type, mark: str) -> pa.Array:
    """Return people's numbers as programs write them. A text that could mean another number gives null."""
    if mark not in (DOT, COMMA):
        if numbers.takes_lone_dot_as_fraction(target, mark) or target.kind in INTEGER_BITS:
            return texts
        return keep_where(texts, pc.invert(matches_whole(texts, numbers.EITHER_FORM.pattern)))
    between_thousands = "." if mark == COMMA else ","
    if has_any(texts, between_thousands):
        is_grouped = pc.match_substring(texts, between_thousands)
        grouped_form = (
            rf"-?[1-9][0-9]{{0,2}}(?:[{between_thousands}][0-9]{{3}})+(?:[{mark}][0-9]+)?"
        )
        texts = keep_where(texts, pc.or_(pc.invert(is_grouped), matches_whole(texts, grouped_form)))
        texts = pc.replace_substring(texts, between_thousands, "")
    if mark == COMMA and has_any(texts, ","):
        return pc.replace_substring(texts, ",", ".")
    return texts


def _fitting_form(target: Type) -> str:
    """Return a pattern for numbers, as programs write them, that the target surely holds without loss."""
    if target.kind in INTEGER_BITS:
        largest = str(2 ** (INTEGER_BITS[target.kind] - 1))
        digits = len(largest) - 1
        return rf"-?[0-{int(largest[0]) - 1}]?[0-9]{{1,{digits}}}"
    if target.kind == "DECIMAL":
        precision, scale = target.size
        whole = rf"[0-9]{{1,{precision - scale}}}" if precision > scale else "0"
        fraction = rf"[0-9]{{1,{scale}}}0*" if scale else "0+"
        return rf"-?{whole}(?:\.{fraction})?"
    exponent = r"(?:[eE][+-]?[0-9]{1,2})?" if target.kind == "DOUBLE" else ""
    return rf"-?[0-9]{{1,{_SURE_DIGITS[target.kind]}}}(?:\.[0-9]{{1,24}})?{exponent}"


def _read_times(values: pa.Array, target: Type, reader: ValueReader) -> pa.Array | None:
    if values.type == pa.timestamp("us"):
        return _in_zone(values.cast(pa.int64()), reader.project_zone).cast(arrow_type(target))
    if not pa.types.is_string(values.type) or reader.patterns["DATE"]:
        return None
    texts = keep_where(values, matches_whole(values, _DAY_AND_CLOCK))
    if has_any(texts, "T"):
        texts = pc.replace_substring(texts, "T", " ")
    parts = pc.split_pattern(texts, " ", max_splits=1)
    days, clocks = pc.list_element(parts, 0), pc.list_element(parts, 1)
    midnights = _map_distinct(
        days, lambda text: reader.read(text, DATE, is_json=False).value * DAY, pa.int64()
    )
    local, zoned = (pc.add(midnights, since_midnight) for since_midnight in _read_clocks(clocks))
    if target.kind == "TIMESTAMP":
        return pc.coalesce(zoned, _in_zone(local, reader.text_zone)).cast(arrow_type(target))
    return local.cast(arrow_type(target))


def _read_clocks(clocks: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Return the microseconds since midnight: of the clocks that name no zone, and in UTC of those that do."""
    first_day = pc.if_else(
        pc.equal(pc.find_substring(clocks, ":"), 1), "1970-01-01 0", "1970-01-01 "
    )
    moments = pc.binary_join_element_wise(first_day, clocks, "")
    if has_only(clocks, b":.0123456789"):
        return moments.cast(pa.timestamp("us")).cast(pa.int64()), pa.nulls(len(clocks), pa.int64())
    has_zone = pc.invert(pc.equal(pc.ascii_ltrim(clocks, ":.0123456789"), ""))
    local = keep_where(moments, pc.invert(has_zone)).cast(pa.timestamp("us"))
    zoned = keep_where(moments, has_zone).cast(pa.timestamp("us", "UTC"))
    return local.cast(pa.int64()), zoned.cast(pa.int64())


def _in_zone(local: pa.Array, zone: tzinfo) -> pa.Array:
    """Return the instants of local times."""
    return pa.array(to_instants(local.fill_null(0).to_numpy(), zone), mask=as_mask(local.is_null()))


def _map_distinct(
    values: pa.Array, function: Callable[[Any], Any], result_type: pa.DataType
) -> pa.Array:
    """Apply a function once to each different value. Where it raises Misfit, the result is null."""
    encoded = values.dictionary_encode()
    results = []
    for value in encoded.dictionary.to_pylist():
        try:
            results.append(function(value))
        except Misfit:
            results.append(None)
    return pa.array(results, result_type).take(encoded.indices)


def _read_nested(
    values: pa.Array, target: Type, reader: ValueReader, is_json: bool
) -> pa.Array | None:
    if not is_json and values.type == arrow_type(target) and not _limits_its_values(target):
        return values
    if target.kind == "STRUCT" and pa.types.is_struct(values.type):
        return _read_structs(values, target, reader, is_json)
    if target.kind == "ARRAY" and pa.types.is_list(values.type):
        return _read_lists(values, target, reader, is_json)
    return None


def _limits_its_values(kind: Type) -> bool:
    """Tell whether a type asks more of a text than its Arrow type does."""
    is_limited = kind.kind == "VARIANT" or (kind.kind == "STRING" and bool(kind.size))
    return is_limited or any(_limits_its_values(inner) for _, inner in kind.fields)


def _read_structs(
    values: pa.Array, target: Type, reader: ValueReader, is_json: bool
) -> pa.Array | None:
    given = dict(zip(values.type.names, values.flatten(), strict=True))
    key_of = pair_fields(tuple(given), tuple(name for name, _ in target.fields))
    if len(key_of) < len(given):
        return None  # the undeclared fields have to be rescued
    is_left = as_mask(values.is_null())
    children = []
    for name, kind in target.fields:
        child = given[key_of[name]] if name in key_of else pa.nulls(len(values))
        typed, is_child_left = _read_part(child, kind, reader, is_json)
        children.append(typed)
        is_left |= is_child_left
    return pa.StructArray.from_arrays(
        children, fields=list(arrow_type(target)), mask=pa.array(is_left)
    )


def _read_lists(values: pa.Array, target: Type, reader: ValueReader, is_json: bool) -> pa.Array:
    lengths = values.value_lengths().fill_null(0).to_numpy()
    items, is_item_left = _read_part(values.flatten(), target.element, reader, is_json)
    is_left = as_mask(values.is_null())
    row_of_item = np.repeat(np.arange(len(values)), lengths)
    is_left[row_of_item[is_item_left]] = True
    offsets = pa.array(np.concatenate([[0], np.cumsum(lengths)]), pa.int32())
    lists = pa.ListArray.from_arrays(offsets, items, arrow_type(target))
    return lists.take(pa.array(np.arange(len(values)), mask=is_left))


def _read_part(
    values: pa.Array, target: Type, reader: ValueReader, is_json: bool
) -> tuple[pa.Array, np.ndarray]:
    """Return a struct's field or a list's items as the target type, and which of them are left to `reader`."""
    typed = read_in_bulk(values, target, reader, is_json)
    if typed is None and pa.types.is_string(values.type) and not target.is_nested:
        typed = _map_distinct(
            values, lambda text: reader.read(text, target, is_json).value, arrow_type(target)
        )
    if typed is None:
        typed = pa.nulls(len(values), arrow_type(target))
    return typed, as_mask(pc.and_(values.is_valid(), typed.is_null()))
