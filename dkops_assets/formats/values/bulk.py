"""Converts a whole Arrow array at once, as far as its values are spelled in the commonest ways.

This is only a fast path for `columns.read_column`, and has no rules of its own. A value that it
converts gets what `ValueReader` would give. Any other it leaves *unread*, as a null, and the caller
passes that value to `ValueReader`. A function that returns None leaves the whole array unread.

So each regex here is strict: Arrow's casts would take `0x10` for 16, and fail a whole array for
one bad cell. A *plain* number has a decimal point, and nothing between its thousands. `mark` is
what the file has shown of its decimal mark.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import tzinfo
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dkops_assets.contracts.types.arrow_types import convert_to_arrow_type
from dkops_assets.contracts.types.spark_types import DATE, INTEGER_BITS, TIME_KINDS, Type
from dkops_assets.formats.arrays import (
    as_mask,
    has_only_characters,
    keep_where,
    matches_whole,
    may_have_character,
)
from dkops_assets.formats.columns.name_matches import pair_fields
from dkops_assets.formats.values import numbers
from dkops_assets.formats.values.bulk_patterns import read_by_patterns
from dkops_assets.formats.values.model import COMMA, DOT, PADDING, Misfit
from dkops_assets.formats.values.reader import ValueReader
from dkops_assets.formats.values.zones import DAY, to_instants

_EXACT_DIGITS = {"DOUBLE": 15, "FLOAT": 7}  # a float holds any whole number of so many digits
_NUMBER_CHARACTERS = b"-.0123456789"
_CLOCK_CHARACTERS = ":.0123456789"
_MAX_DECIMAL_LENGTH = 39  # that Arrow parses: 38 digits and a point
# Matches a text that could also be the spelling of a JSON number, array, object or boolean.
_NON_STRING_JSON = re.compile(r"[-0-9\[{]|true\Z|false\Z")
# Such as 25/03/2026 9:30 or 2026-03-25T09:30:00.5+01:00. The date is checked later.
_DATE_AND_TIME = (
    r"[0-9./-]{6,10}[ T](?:[01]?[0-9]|2[0-3]):[0-5][0-9](?::[0-5][0-9](?:\.[0-9]{1,6})?)?"
    r"(?:Z|[+-](?:0[0-9]|1[0-7]):[0-5][0-9])?"
)


def read_in_bulk(
    values: pa.Array, target: Type, reader: ValueReader, is_json: bool
) -> pa.Array | None:
    """Convert an array to the target type, as far as that can be done without a loop in Python.

    Args:
        reader: The rules for this column's single values.
        is_json: Whether the values come from a JSON document.

    Returns:
        The converted values, with null for each that is left to `reader`. None if all of them are.
    """
    if values.null_count == len(values):
        return pa.nulls(len(values), convert_to_arrow_type(target))
    if is_json and reader.null_values:
        if pa.types.is_string(values.type):
            means_null = pc.is_in(values, pa.array(reader.null_values))
            values = keep_where(values, pc.invert(means_null))
        elif any(_NON_STRING_JSON.match(text) for text in reader.null_values):
            return None  # one of `null_values`, such as -1, may stand for a value in this array
    if target.kind == "VARIANT":
        return None
    if target.is_nested:
        return _read_nested(values, target, reader, is_json)
    if target.kind == "STRING":
        return _read_strings(values, target)
    if values.type == convert_to_arrow_type(target):
        return values
    if target.is_number:
        return _read_numbers(values, target, reader.convention.mark)
    if target.kind not in TIME_KINDS:
        return None
    if reader.patterns[target.kind] and not pa.types.is_timestamp(values.type):
        return read_by_patterns(values, target, reader)
    if target.kind == "DATE":
        return None  # a column has few different days, and the caller reads each only once
    return _read_timestamps(values, target, reader)


def _read_strings(values: pa.Array, target: Type) -> pa.Array | None:
    """Convert texts or integers to a STRING. Those over a VARCHAR's length are left unread."""
    if not (pa.types.is_string(values.type) or pa.types.is_integer(values.type)):
        return None
    texts = values.cast(pa.string())
    # Only a STRING with a limit on its length, such as VARCHAR(10), has a size.
    if not target.size:
        return texts
    return keep_where(texts, pc.less_equal(pc.utf8_length(texts), target.size[0]))


def _read_numbers(values: pa.Array, target: Type, mark: str) -> pa.Array | None:
    """Convert texts or numbers to a numeric type. Any that might lose a digit is left unread."""
    if pa.types.is_string(values.type):
        texts = _to_plain_numbers(_strip_padding(values), target, mark)
    elif pa.types.is_decimal(values.type):
        is_zero = pc.equal(values, pa.scalar(0, values.type))
        texts = pc.if_else(is_zero, "0", values.cast(pa.string()))  # Arrow would write 0E-20
    elif pa.types.is_integer(values.type) or pa.types.is_floating(values.type):
        texts = values.cast(pa.string())
    else:
        return None
    if _is_cast_trustworthy(texts, target):
        # The cast fails if a text is like "1-2", or is too large. The regex below then finds which.
        with suppress(pa.ArrowInvalid):
            return texts.cast(convert_to_arrow_type(target))
    fits = matches_whole(texts, _lossless_number_regex(target))
    if target.kind == "DECIMAL":
        fits = pc.and_(fits, pc.less_equal(pc.binary_length(texts), _MAX_DECIMAL_LENGTH))
    return keep_where(texts, fits).cast(convert_to_arrow_type(target))


def _strip_padding(texts: pa.Array) -> pa.Array:
    """Return numbers' texts without spaces around them. A quick scan mostly spares that copy."""
    if has_only_characters(texts, _NUMBER_CHARACTERS + b","):
        return texts
    return pc.utf8_trim(texts, PADDING)


def _is_cast_trustworthy(texts: pa.Array, target: Type) -> bool:
    """Tell whether Arrow's own cast will either refuse these texts, or read them all rightly."""
    if target.kind == "DECIMAL" or not has_only_characters(texts, _NUMBER_CHARACTERS):
        return False
    if target.kind in INTEGER_BITS:
        return True
    longest: int = pc.max(pc.binary_length(texts)).as_py() or 0
    return longest <= _EXACT_DIGITS[target.kind]


def _to_plain_numbers(texts: pa.Array, target: Type, mark: str) -> pa.Array:
    """Rewrite people's numbers as plain ones. A text that could mean another number gives null.

    Texts that are no plain numbers may remain. The caller sorts those out.
    """
    if mark not in (DOT, COMMA):  # the decimal mark is not proved
        if numbers.takes_lone_dot_as_fraction(target, mark) or target.kind in INTEGER_BITS:
            return texts
        is_ambiguous = matches_whole(texts, numbers.AMBIGUOUS_FORM.pattern)
        return keep_where(texts, pc.invert(is_ambiguous))

    separator = "." if mark == COMMA else ","
    if may_have_character(texts, separator):
        # A number with its thousands rightly grouped, such as 1.234.567,89 for a decimal comma.
        grouped_number = rf"-?[1-9][0-9]{{0,2}}(?:[{separator}][0-9]{{3}})+(?:[{mark}][0-9]+)?"
        lacks_separator = pc.invert(pc.match_substring(texts, separator))
        texts = keep_where(texts, pc.or_(lacks_separator, matches_whole(texts, grouped_number)))
        texts = pc.replace_substring(texts, separator, "")
    if mark == COMMA and may_have_character(texts, ","):
        return pc.replace_substring(texts, ",", ".")
    return texts


def _lossless_number_regex(target: Type) -> str:
    """Return a regex for the plain numbers that a numeric type surely holds without loss.

    For DECIMAL(5,2), it matches 123.45 and 1.500, but not 1234 or 1.234.
    """
    if target.kind in INTEGER_BITS:
        # Fewer digits than the limit has, or as many with a smaller first digit.
        limit = str(2 ** (INTEGER_BITS[target.kind] - 1))
        return rf"-?[0-{int(limit[0]) - 1}]?[0-9]{{1,{len(limit) - 1}}}"
    if target.kind == "DECIMAL":
        precision, scale = target.size
        whole = "0"
        if precision > scale:
            whole = rf"[0-9]{{1,{precision - scale}}}"
        fraction = "0+"
        if scale:
            fraction = rf"[0-9]{{1,{scale}}}0*"
        return rf"-?{whole}(?:\.{fraction})?"
    regex = rf"-?[0-9]{{1,{_EXACT_DIGITS[target.kind]}}}(?:\.[0-9]{{1,24}})?"
    if target.kind == "DOUBLE":
        regex += r"(?:[eE][+-]?[0-9]{1,2})?"
    return regex


def _read_timestamps(values: pa.Array, target: Type, reader: ValueReader) -> pa.Array | None:
    """Convert texts such as "2026-03-25 9:30", or times without a zone, to a timestamp type.

    Each different date is read once by `reader`, and the times of day all at once by Arrow.
    """
    if values.type == pa.timestamp("us"):
        instants = _apply_zone(values.cast(pa.int64()), reader.project_zone)
        return instants.cast(convert_to_arrow_type(target))
    # A pattern for DATE would change how `reader` reads the dates below.
    if not pa.types.is_string(values.type) or reader.patterns["DATE"]:
        return None

    texts = keep_where(values, matches_whole(values, _DATE_AND_TIME))
    if may_have_character(texts, "T"):
        texts = pc.replace_substring(texts, "T", " ")
    halves = pc.split_pattern(texts, " ", max_splits=1)
    midnights = _map_distinct(
        pc.list_element(halves, 0),
        lambda date: reader.read(date, DATE, is_json=False).value * DAY,
        pa.int64(),
    )
    local_clocks, utc_clocks = _read_times_of_day(pc.list_element(halves, 1))
    local_times = pc.add(midnights, local_clocks)
    if target.kind == "TIMESTAMP_NTZ":  # a text with an offset is left unread
        return local_times.cast(convert_to_arrow_type(target))
    instants = pc.coalesce(
        pc.add(midnights, utc_clocks), _apply_zone(local_times, reader.text_zone)
    )
    return instants.cast(convert_to_arrow_type(target))


def _read_times_of_day(clocks: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Read texts such as "9:30" and "09:30:00+01:00" as microseconds since midnight.

    Returns:
        Two arrays: the times that have no offset, and those that have one, converted to UTC. Each
        is null in the rows of the other.
    """
    # Arrow parses only whole timestamps, with two digits for the hour.
    has_one_digit_hour = pc.equal(pc.find_substring(clocks, ":"), 1)
    prefixes = pc.if_else(has_one_digit_hour, "1970-01-01 0", "1970-01-01 ")
    timestamps = pc.binary_join_element_wise(prefixes, clocks, "")
    if has_only_characters(clocks, _CLOCK_CHARACTERS.encode()):
        local = timestamps.cast(pa.timestamp("us"))
        return local.cast(pa.int64()), pa.nulls(len(clocks), pa.int64())
    has_offset = pc.invert(pc.equal(pc.ascii_ltrim(clocks, _CLOCK_CHARACTERS), ""))
    local = keep_where(timestamps, pc.invert(has_offset)).cast(pa.timestamp("us"))
    in_utc = keep_where(timestamps, has_offset).cast(pa.timestamp("us", "UTC"))
    return local.cast(pa.int64()), in_utc.cast(pa.int64())


def _apply_zone(local_times: pa.Array, zone: tzinfo) -> pa.Array:
    """Return the instants at which a zone's clocks show these times. Both are in microseconds.

    A time that the clocks repeat or skip is left unread.
    """
    instants, is_doubtful = to_instants(local_times.fill_null(0).to_numpy(), zone)
    return pa.array(instants, mask=as_mask(local_times.is_null()) | is_doubtful)


def _map_distinct(
    values: pa.Array, function: Callable[[Any], Any], result_type: pa.DataType
) -> pa.Array:
    """Map an array through a function, which is called only once for each different value.

    Where the value is null, or the function raises Misfit, the result is null.
    """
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
    """Convert to an ARRAY, MAP or STRUCT. A map is taken only if it has the right type already."""
    if not is_json and values.type == convert_to_arrow_type(target) and not _restricts_text(target):
        return values
    if target.kind == "STRUCT" and pa.types.is_struct(values.type):
        return _read_structs(values, target, reader, is_json)
    if target.kind == "ARRAY" and pa.types.is_list(values.type):
        return _read_lists(values, target, reader, is_json)
    return None


def _restricts_text(data_type: Type) -> bool:
    """Tell whether a type holds a VARCHAR or a VARIANT, which not every Arrow string fits."""
    if data_type.kind == "VARIANT" or (data_type.kind == "STRING" and data_type.size):
        return True
    return any(_restricts_text(inner) for _, inner in data_type.fields)


def _read_structs(
    values: pa.Array, target: Type, reader: ValueReader, is_json: bool
) -> pa.Array | None:
    """Convert structs field by field. A struct with any unread field is left unread as a whole.

    The result is None if the structs have a field that the target type does not declare.
    """
    children_by_key = dict(zip(values.type.names, values.flatten(), strict=True))
    key_by_field = pair_fields(tuple(children_by_key), tuple(name for name, _ in target.fields))
    if len(key_by_field) < len(children_by_key):
        return None  # there are undeclared fields, which only `reader` can rescue
    is_null_or_unread = as_mask(values.is_null())
    converted_children = []
    for name, field_type in target.fields:
        if name in key_by_field:
            child = children_by_key[key_by_field[name]]
        else:
            child = pa.nulls(len(values))
        converted, is_unread = _read_child(child, field_type, reader, is_json)
        converted_children.append(converted)
        is_null_or_unread |= is_unread
    return pa.StructArray.from_arrays(
        converted_children,
        fields=list(convert_to_arrow_type(target)),
        mask=pa.array(is_null_or_unread),
    )


def _read_lists(values: pa.Array, target: Type, reader: ValueReader, is_json: bool) -> pa.Array:
    """Convert the items of all lists together. A list with any unread item is left unread."""
    lengths = values.value_lengths().fill_null(0).to_numpy()
    items, is_item_unread = _read_child(values.flatten(), target.element, reader, is_json)
    row_of_item = np.repeat(np.arange(len(values)), lengths)
    is_null_or_unread = as_mask(values.is_null())
    is_null_or_unread[row_of_item[is_item_unread]] = True
    offsets = pa.array(np.concatenate([[0], np.cumsum(lengths)]), pa.int32())
    lists = pa.ListArray.from_arrays(offsets, items, convert_to_arrow_type(target))
    return lists.take(pa.array(np.arange(len(values)), mask=is_null_or_unread))


def _read_child(
    values: pa.Array, target: Type, reader: ValueReader, is_json: bool
) -> tuple[pa.Array, np.ndarray]:
    """Convert one field of some structs, or the items of some lists.

    Returns:
        The converted values, and a mask of those that were not null but are left unread.
    """
    converted = read_in_bulk(values, target, reader, is_json)
    if converted is None and pa.types.is_string(values.type) and not target.is_nested:
        converted = _map_distinct(
            values,
            lambda text: reader.read(text, target, is_json).value,
            convert_to_arrow_type(target),
        )
    if converted is None:
        converted = pa.nulls(len(values), convert_to_arrow_type(target))
    return converted, as_mask(pc.and_(values.is_valid(), converted.is_null()))
