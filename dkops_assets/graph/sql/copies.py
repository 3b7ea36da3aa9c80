"""Decides whether a copied value still identifies the same person as its source does.

`origins.py` records what a query does to a value as a `Copy`. Erasure (`graph/subjects.py`) asks
here whether the result is still an identifier, and which *tidyings* it has undergone. A tidying
makes one identifier of several spellings, as `lower` does of "Ann" and "ANN".
"""

from dataclasses import dataclass
from typing import Literal

from dkops_assets.contracts.types.spark_types import DATE, FLOAT_KINDS, INTEGER_BITS, STRING, Type
from dkops_assets.graph.model import Key

# "integer" and "decimal" are casts between text and such a number, which join "007" and "7".
Tidying = Literal["trim", "lower", "upper", "integer", "decimal"]
# How many decimal digits a floating-point type is sure to keep.
_EXACT_DIGITS = {"FLOAT": 6, "DOUBLE": 15}


@dataclass(frozen=True)
class Copy:
    """A field of an input, as it reaches a query's result.

    Attributes:
        key: The input.
        column: Its column, in lower case.
        path: The names of the fields that lead from the column to the value, in lower case.
        steps: What is done to the value, in order. A type stands for a cast to it.
        is_whole: False if the result takes only some of the values, as one element of an array
            or one branch of a CASE or a coalesce does.
        nested_casts: Each cast to a STRUCT, ARRAY or MAP on the way, after the length that `path`
            had there. A function's parameter of such a type makes one.
    """

    key: Key
    column: str
    path: tuple[str, ...] = ()
    steps: tuple[Tidying | Type, ...] = ()
    is_whole: bool = True
    nested_casts: tuple[tuple[int, Type], ...] = ()


def find_tidyings(
    copy: Copy, source: Type | None, target: Type | None
) -> frozenset[Tidying] | None:
    """Return the tidyings that an identifier undergoes on its way into a column.

    Args:
        copy: What the flow does to the identifier.
        source: Its declared type in the input, or None where no contract says.
        target: Its declared type in the column that is written, or None where no contract says.

    Returns:
        None if a cast may give two people one value, so that the result identifies nobody.
    """
    tidyings: set[Tidying] = set()
    current = source or STRING
    for step in copy.steps:
        step_result = step if isinstance(step, Type) else STRING
        if not _is_lossless(current, step_result):
            return None
        tidyings |= _find_tidyings_of_cast(current, step_result)
        if not isinstance(step, Type):
            tidyings.add(step)
        current = step_result

    is_type_known = source is not None or bool(copy.steps)
    if target is None or not is_type_known:
        return frozenset(tidyings)
    # The write casts once more. It refuses a value that does not fit its column, but it rounds a
    # number to the digits that a fractional type has.
    may_round = current.is_number and target.is_number and target.kind not in INTEGER_BITS
    if may_round and not _is_lossless(current, target):
        return None
    return frozenset(tidyings | _find_tidyings_of_cast(current, target))


def _is_lossless(old: Type, new: Type) -> bool:
    """Tell whether a cast keeps different values apart.

    An overflow does not count as a loss: it fails or gives null, and so confuses no two people.
    """
    scale = _get_scale(old)
    if new.kind == "STRING":
        return old.kind == "STRING" or old == DATE or old.is_number
    if new.kind in INTEGER_BITS:
        return old.kind == "STRING" or scale == 0  # text with a fraction is refused, not cut
    if new.kind == "DECIMAL":
        return scale is not None and scale <= new.size[1]
    if new.kind in FLOAT_KINDS and old != new:
        return scale is not None and _count_digits(old) <= _EXACT_DIGITS[new.kind]
    return old == new


def _find_tidyings_of_cast(old: Type, new: Type) -> set[Tidying]:
    """Return the tidying of a cast between text and a number, or nothing for any other cast."""
    involves_text = "STRING" in (old.kind, new.kind)
    involves_number = old.is_number or new.is_number
    if not (involves_text and involves_number):
        return set()
    if old.kind in INTEGER_BITS or new.kind in INTEGER_BITS:
        return {"integer"}
    return {"decimal"}


def _get_scale(data_type: Type) -> int | None:
    """Return the digits that an exact number has after its point, or None for any other type."""
    if data_type.kind == "DECIMAL":
        return data_type.size[1]
    return 0 if data_type.kind in INTEGER_BITS else None


def _count_digits(data_type: Type) -> int:
    """Return the most digits that a value of a DECIMAL or an integer type can have."""
    if data_type.kind == "DECIMAL":
        return data_type.size[0]
    largest = 2 ** (INTEGER_BITS[data_type.kind] - 1)
    return len(str(largest))
