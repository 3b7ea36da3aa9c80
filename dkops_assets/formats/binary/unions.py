"""An Avro union of several types is held as Spark holds it: as a struct with the fields member0, member1 and so on.

That keeps each value's type, also in `_rescued_data`. `ValueReader` fills a column with the one member that is set.
"""

from collections.abc import Iterable
from typing import Any

from dkops_assets.contracts.types.spark_types import Type
from dkops_assets.formats.values.model import Struct


def member_name(position: int) -> str:
    return f"member{position}"


def is_union(kind: Type) -> bool:
    return kind.kind == "STRUCT" and _are_members(name for name, _ in kind.fields)


def open_union(value: Any, target: Type) -> Any:
    """Return the value that a union holds, unless the target declares its members. Any other value is left as it is."""
    if not isinstance(value, Struct) or not _are_members(value) or is_union(target):
        return value
    return next((member for member in value.values() if member is not None), None)


def _are_members(field_names: Iterable[str]) -> bool:
    names = list(field_names)
    return len(names) > 1 and names == [member_name(position) for position in range(len(names))]
