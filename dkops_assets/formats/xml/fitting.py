"""Fits an XML element's value to a declared type of another shape.

XML does not show that a single child is a list of one, or that plain text could have had
attributes. So the declared type settles that. An element's value is None, its text, an object of
its attributes and children, or a list if the element repeats. `ValueReader` and erasure call this,
for records of files and for rescued data alike.

A *wrapper* is an element that only holds a list, as in `<tags><tag>a</tag><tag>b</tag></tags>`.
"""

import re
from typing import Any

from dkops_assets.contracts.types.spark_types import Type
from dkops_assets.formats.columns.name_matches import pair_fields
from dkops_assets.formats.values.model import PADDING, Misfit
from dkops_assets.formats.xml.names import TEXT_KEY

# XML Schema lets a date name a zone, as in 2026-03-25+01:00. Group 1 is the day.
_DATE_WITH_ZONE = re.compile(r"(\d{4}-\d\d-\d\d)(?:Z|[+-]\d\d:\d\d)")


def fit_element(value: Any, target: Type) -> tuple[Any, dict[str, Any]]:
    """Return an element's value in the shape of a type, and what that shape has no place for.

        fit_element("a", array_of(STRING))  # (["a"], {})
        fit_element({"currency": "EUR", "value": "5"}, LONG)  # ("5", {"currency": "EUR"})

    Raises:
        Misfit: The element repeats and the type is no ARRAY, or the shapes are too different.
    """
    if target.kind == "VARIANT":
        return value, {}
    if target.is_nested and isinstance(value, str) and not value.strip(PADDING):
        return None, {}
    if target.kind == "ARRAY":
        return _list_items(value, target.element), {}
    if isinstance(value, list):
        raise Misfit
    if target.is_nested:
        return _list_members(value, target), {}
    if not isinstance(value, dict) or TEXT_KEY not in value:
        return _drop_zone(value, target), {}
    if isinstance(value[TEXT_KEY], list | dict):  # This is no text, but a child of that name.
        raise Misfit
    rest = {key: member for key, member in value.items() if key != TEXT_KEY}
    return _drop_zone(value[TEXT_KEY], target), rest


def get_text(value: Any) -> str | None:
    """Return the text that an element would give a plain column, or None if it has none."""
    text = value.get(TEXT_KEY) if isinstance(value, dict) else value
    return text if isinstance(text, str) else None


def list_possible_items(value: Any, item_type: Type) -> list[Any]:
    """Return an element's repeats, and all that they may wrap, even if they fit no type.

    Erasure searches these, since a record in quarantine may hold a subject in any such shape.
    """
    items = []
    for repeat in _as_list(value):
        if not _is_wrapper(repeat, item_type):
            items.append(repeat)
            continue
        for member in repeat.values():
            items += _as_list(member)
    return items


def _drop_zone(value: Any, target: Type) -> Any:
    """Return the text of a DATE without its zone, and any other value as it is."""
    if target.kind != "DATE" or not isinstance(value, str):
        return value
    date = _DATE_WITH_ZONE.fullmatch(value.strip(PADDING))
    return date[1] if date else value


def _list_items(value: Any, item_type: Type) -> list[Any]:
    """Return the items that an element gives an ARRAY: its repeats, itself, or what it wraps.

    Raises:
        Misfit: A wrapper repeats, or has more than its items. Only a STRUCT can hold that.
    """
    if isinstance(value, dict) and len(value) == 1 and _is_wrapper(value, item_type):
        [value] = value.values()
    items = _as_list(value)
    if any(_is_wrapper(item, item_type) for item in items):
        raise Misfit
    return items


def _is_wrapper(value: Any, item_type: Type) -> bool:
    """Tell whether an element's value cannot be an item of this type, but may hold such items."""
    if not isinstance(value, dict) or item_type.kind in ("ARRAY", "MAP", "VARIANT"):
        return False
    if item_type.kind != "STRUCT":
        return TEXT_KEY not in value or isinstance(value[TEXT_KEY], list)
    if _has_declared_field(value, item_type):
        return False
    for member in value.values():
        if any(_has_declared_field(item, item_type) for item in _as_list(member)):
            return True
    return False


def _list_members(value: Any, target: Type) -> Any:
    """Return the object that an element gives a STRUCT or a MAP.

    Plain text fills a STRUCT's field `value`. Where there is no such field, it stays text, which
    the caller finds not to fit.
    """
    if not isinstance(value, dict):
        has_text_field = target.kind == "STRUCT" and _has_declared_field(value, target)
        return {TEXT_KEY: value} if has_text_field else value
    if TEXT_KEY in value and value[TEXT_KEY] is None:  # The element has only attributes.
        return {key: member for key, member in value.items() if key != TEXT_KEY}
    return value


def _has_declared_field(value: Any, struct: Type) -> bool:
    """Tell whether an element's value, be it an object or text, fills any field of a STRUCT."""
    keys = tuple(sorted(value)) if isinstance(value, dict) else (TEXT_KEY,)
    return bool(pair_fields(keys, tuple(name for name, _ in struct.fields)))


def _as_list(value: Any) -> list[Any]:
    """Return the values of an element that repeats, or a list of the one value of another."""
    return value if isinstance(value, list) else [value]
