"""What a column must be to identify a person."""

from collections.abc import Sequence
from typing import Literal

from dkops_assets.contracts.types.spark_types import Type
from dkops_assets.errors import did_you_mean

Spelling = Literal["text", "number", "date"]  # types that share one are compared alike


def spelling_of(kind: Type) -> Spelling | None:
    return (
        "number"
        if kind.is_number
        else "text"
        if kind.kind == "STRING"
        else "date"
        if kind.kind == "DATE"
        else None
    )


def type_at(kind: Type, path: Sequence[str]) -> Type:
    """Of the field at this path, through any arrays. Raises ValueError if there is none. A bare type has all."""
    if kind.is_bare:
        return kind
    if kind.kind == "ARRAY":
        return type_at(kind.element, path)
    if not path:
        return kind
    fields = {name.lower(): inner for name, inner in kind.fields} if kind.kind == "STRUCT" else {}
    if path[0].lower() not in fields:
        raise ValueError(
            f'{kind} has no field "{path[0]}".{did_you_mean(path[0], fields) if fields else ""}'
        )
    return type_at(fields[path[0].lower()], path[1:])


def subject_mistake(kind: Type, subject: str, path: Sequence[str]) -> str | None:
    try:
        held = type_at(kind, path)
    except ValueError as error:
        return str(error)
    if held.kind == "STRUCT" and not (path and held.is_bare):
        return f'name the field that holds the identifier, as in {{"{subject}": "id"}}.'
    if not spelling_of(held) and not (held.is_bare and held.kind != "MAP"):
        return f"{held} cannot identify someone. Put it on a text, a number or a date."
    return None
