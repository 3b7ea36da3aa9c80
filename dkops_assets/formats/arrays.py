"""Small operations on Arrow arrays, which the readers and the typing of values share."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def as_mask(conditions: pa.Array) -> np.ndarray:
    """Return Arrow's booleans as NumPy's, with false for null."""
    if conditions.null_count:
        conditions = conditions.fill_null(False)
    mask: np.ndarray = conditions.to_numpy(zero_copy_only=False)
    return mask


def matches_whole(texts: pa.Array, pattern: str) -> pa.Array:
    """Tell for each text whether all of it matches a regular expression in RE2's syntax."""
    return pc.match_substring_regex(texts, f"^(?:{pattern})$")


def keep_where(values: pa.Array, conditions: pa.Array) -> pa.Array:
    """Return the values, with null wherever the condition is not true.

    Args:
        values: Any array.
        conditions: One boolean for each value. It is either never null, or null where the value is.
    """
    if conditions.false_count == 0 and conditions.null_count == values.null_count:
        return values
    return pc.if_else(conditions, values, pa.scalar(None, values.type))


def replace_rows(values: pa.Array, rows: np.ndarray, replacements: pa.Array) -> pa.Array:
    """Return an array with some of its values replaced.

    Args:
        values: The array.
        rows: The positions to replace.
        replacements: One new value for each of those positions.
    """
    if not len(rows):
        return values
    # The replacements are appended to the values, and each replaced row picks from that tail.
    choices = np.arange(len(values))
    choices[rows] = np.arange(len(values), len(values) + len(rows))
    return pa.concat_arrays([values, replacements]).take(choices)


def spread_over_rows(by_row: Mapping[int, object], size: int, data_type: pa.DataType) -> pa.Array:
    """Return an array that has a few values in their rows, and null in all others.

    Args:
        by_row: The values, by their positions in the array.
        size: The array's length.
        data_type: The array's type.
    """
    if not by_row:
        return pa.nulls(size, data_type)
    rows = np.fromiter(by_row, np.int64, len(by_row))
    choices = np.full(size, -1)
    choices[rows] = np.arange(len(rows))
    values = pa.array(list(by_row.values()), data_type)
    return values.take(pa.array(choices, mask=choices < 0))


def join_bytes(texts: pa.Array) -> pa.Buffer:
    """Return the bytes of an array's texts one after another, without copying them."""
    _, offsets, data = texts.buffers()
    if not len(texts) or data is None:
        return pa.py_buffer(b"")
    bounds = np.frombuffer(offsets, np.int32)
    start = bounds[texts.offset]
    end = bounds[texts.offset + len(texts)]
    return data.slice(start, end - start)


def has_only_characters(texts: pa.Array, characters: bytes) -> bool:
    """Tell whether all texts consist of these characters. This is far quicker than a pattern."""
    other_characters = join_bytes(texts).to_pybytes().translate(None, characters)
    return not other_characters


def may_have_character(texts: pa.Array, character: str) -> bool:
    """Tell quickly whether any of the texts may have this character.

    A false answer is sure. A true one may come from bytes that Arrow still holds behind a null.
    """
    return character.encode() in join_bytes(texts).to_pybytes()
