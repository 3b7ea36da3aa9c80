"""Represents an Avro union of several types as Spark does: as a struct of member0, member1 and on.

That keeps each value's type, also in `_rescued_data`. `avro_schema` makes such structs, and
`ValueReader` fills a column with the one member that is set.
"""

from collections.abc import Iterable
from typing import Any

from dkops_assets.contracts.types.spark_types import Type
from dkops_assets.formats.values.model import Struct


def member_name(position: int) -> str:
    """Return the name of the struct field that holds a union's member, counting from 0."""
    return f"member{position}"


def is_union(data_type: Type) -> bool:
    """Tell whether a type is a STRUCT whose fields are named as a union's members."""
    return data_type.kind == "STRUCT" and _are_member_names(name for name, _ in data_type.fields)


def unwrap_union(value: Any, target: Type) -> Any:
    """Return the one member that is set in a union's struct, or None if none is.

    The value is returned unchanged if it is no union, or if its column's type, `target`, declares
    the members itself.
    """
    if not isinstance(value, Struct) or not _are_member_names(value) or is_union(target):
        return value
    for member in value.values():
        if member is not None:
            return member
    return None


def _are_member_names(field_names: Iterable[str]) -> bool:
    """Tell whether some names are exactly member0, member1 and so on, and are at least two."""
    names = list(field_names)
    return len(names) > 1 and names == [member_name(position) for position in range(len(names))]
