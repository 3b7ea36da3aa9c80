"""Which types a column's `subject` may stand on.

A subject is a kind of person whom `dkops erase` can remove, and the column holds the person's
identifier, possibly in a nested field. A bare type is a STRUCT, ARRAY or MAP that is declared
without its fields or elements.
"""

from collections.abc import Sequence
from typing import Literal

from dkops_assets.contracts.types.spark_types import Type
from dkops_assets.errors import did_you_mean

# How an identifier is written. Types with the same spelling are compared alike.
Spelling = Literal["text", "number", "date"]


def find_spelling(kind: Type) -> Spelling | None:
    """Return how an identifier of this type is written, or None if the type cannot hold one."""
    if kind.is_number:
        return "number"
    if kind.kind == "STRING":
        return "text"
    if kind.kind == "DATE":
        return "date"
    return None


def find_field_type(kind: Type, path: Sequence[str]) -> Type:
    """Return the type of a nested field, looking through any arrays on the way.

    Args:
        kind: The column's type. A bare type may have any field, and is returned as it is.
        path: The names of the fields that lead from the column to the wanted one.

    Raises:
        ValueError: There is no such field.
    """
    if kind.is_bare:
        return kind
    if kind.kind == "ARRAY":
        return find_field_type(kind.element, path)
    if not path:
        return kind
    field_types = {}
    if kind.kind == "STRUCT":
        field_types = {name.lower(): field_type for name, field_type in kind.fields}
    name = path[0]
    if name.lower() not in field_types:
        raise ValueError(f'{kind} has no field "{name}".{did_you_mean(name, field_types)}')
    return find_field_type(field_types[name.lower()], path[1:])


def find_subject_mistake(kind: Type, subject: str, path: Sequence[str]) -> str | None:
    """Return why a column cannot hold a subject's identifier, or None if it can.

    Args:
        kind: The column's type.
        subject: The subject's name, such as `customer`.
        path: The fields that lead to the identifier. Empty if it is the column itself.
    """
    try:
        identifier_type = find_field_type(kind, path)
    except ValueError as error:
        return str(error)
    # A bare type declares no fields, so a field that is named inside it is taken on trust.
    is_field_of_bare_type = bool(path) and identifier_type.is_bare
    if identifier_type.kind == "STRUCT" and not is_field_of_bare_type:
        return f'name the field that holds the identifier, as in {{"{subject}": "id"}}.'
    may_hold_anything = identifier_type.is_bare and identifier_type.kind != "MAP"
    if not find_spelling(identifier_type) and not may_hold_anything:
        return f"{identifier_type} cannot identify someone. Put it on a text, a number or a date."
    return None
