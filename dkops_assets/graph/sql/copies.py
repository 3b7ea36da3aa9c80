"""When one column's values still identify the same people as another's, and which spellings they join on the way.

`tracing.py` records what a query does to a value as a `Copy`. `subjects.py` asks here whether a mark follows it.
"""

from dataclasses import dataclass
from typing import Literal

from dkops_assets.contracts.types.spark_types import DATE, FLOATS, INTEGER_BITS, STRING, Type
from dkops_assets.graph.model import Key

# What makes one identifier of several spellings. "integer" and "decimal" are casts between text and such a number.
Tidying = Literal["trim", "lower", "upper", "integer", "decimal"]
_EXACT_DIGITS = {"FLOAT": 6, "DOUBLE": 15}


@dataclass(frozen=True)
class Copy:
    """A field of an input, as it reaches a result."""

    key: Key
    column: str  # in lower case
    path: tuple[str, ...] = ()  # of the fields that lead into the column, in lower case
    steps: tuple[Tidying | Type, ...] = ()  # what is done to the value, in order; a type is a cast
    is_whole: bool = (
        True  # false for one element of an array, or one branch of a CASE or a coalesce
    )


def tidyings_of(copy: Copy, source: Type | None, target: Type | None) -> frozenset[Tidying] | None:
    """Return the tidyings on a value's way into a column, or None if a cast may give two people one value.

    `source` and `target` are the identifier's declared types, or None where no contract says.
    """
    found: set[Tidying] = set()
    kind = source or STRING
    for step in copy.steps:
        after = step if isinstance(step, Type) else STRING
        if not _is_lossless(kind, after):
            return None
        found |= _tidyings_of_cast(kind, after)
        if not isinstance(step, Type):
            found.add(step)
        kind = after
    if target is None or (source is None and not copy.steps):
        return frozenset(found)
    # A write refuses a value that does not fit its column, but it rounds a number to a fraction's digits.
    may_round = kind.is_number and target.is_number and target.kind not in INTEGER_BITS
    if may_round and not _is_lossless(kind, target):
        return None
    return frozenset(found | _tidyings_of_cast(kind, target))


def _is_lossless(old: Type, new: Type) -> bool:
    """Whether a cast keeps different values apart. One that overflows fails or gives null, and joins nobody."""
    if new.kind == "STRING":
        return old.kind == "STRING" or old == DATE or old.is_number
    if new.kind in INTEGER_BITS:
        return old.kind == "STRING" or _scale(old) == 0  # text with a fraction is refused, not cut
    if new.kind == "DECIMAL":
        scale = _scale(old)
        return scale is not None and scale <= new.size[1]
    if new.kind in FLOATS and old != new:
        return _scale(old) is not None and _digits(old) <= _EXACT_DIGITS[new.kind]
    return old == new


def _tidyings_of_cast(old: Type, new: Type) -> set[Tidying]:
    if "STRING" not in (old.kind, new.kind) or not (old.is_number or new.is_number):
        return set()
    is_integer = old.kind in INTEGER_BITS or new.kind in INTEGER_BITS
    return {"integer"} if is_integer else {"decimal"}


def _scale(kind: Type) -> int | None:
    """Return the digits that an exact number has after its point, or None for any other type."""
    if kind.kind == "DECIMAL":
        return kind.size[1]
    return 0 if kind.kind in INTEGER_BITS else None


def _digits(kind: Type) -> int:
    if kind.kind == "DECIMAL":
        return kind.size[0]
    return len(str(2 ** (INTEGER_BITS[kind.kind] - 1)))
