"""Turns a record's XML element into the JSON object as which the record is typed and stored.

    <order id="1"><price currency="EUR">5</price><tag>a</tag><tag>b</tag><note/></order>
    {"id": "1", "price": {"currency": "EUR", "value": "5"}, "tag": ["a", "b"], "note": null}

Every value is text. The shape follows the element alone and never a column's type, so a column
that is declared later finds in `_rescued_data` what a new load would give it.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

from dkops_assets.contracts.types.spark_types import MAX_NESTING
from dkops_assets.formats.xml.names import (
    TEXT_KEY,
    TEXT_PART,
    Part,
    RecordKeys,
    choose_keys,
    describe_attribute,
    describe_child,
    split_name,
)

_WHITE_SPACE = " \t\r\n"
_SCHEMA_INSTANCE = "http://www.w3.org/2001/XMLSchema-instance"  # the namespace of xsi:nil
_XML_SPACE = ("http://www.w3.org/XML/1998/namespace", "space")
_LAYOUTS_KEPT = 256


class AttributesAbove(NamedTuple):
    """The attributes that a record gets from the elements above it."""

    parts: tuple[Part, ...] = ()
    values: tuple[str, ...] = ()


class _Layout(NamedTuple):
    """The names in an element. Most elements of a file share a few layouts, and so their keys.

    Attributes:
        child_tags: Each different name of a child, once.
        above: For a record, the attributes above it. None for an element inside a record.
    """

    tag: str
    attribute_names: tuple[str, ...]
    child_tags: tuple[str, ...]
    has_text: bool
    above: tuple[Part, ...] | None


class ObjectBuilder:
    """Builds the objects of one file's records, whose own keys `record_keys` chooses."""

    def __init__(self, record_keys: RecordKeys) -> None:
        self._record_keys = record_keys
        self._get_keys = lru_cache(_LAYOUTS_KEPT)(self._choose_keys)

    def build_record(self, record: Element, above: AttributesAbove) -> dict[str, Any]:
        """Return a record as an object. Raise UnreadableFile if a column could mean two things."""
        return self._build_object(record, select_data_attributes(record), 0, above)

    def _build_value(self, element: Element, depth: int) -> Any:
        """Return the value of an element that has attributes or children, inside a record."""
        # What is cut off here is in a record that the JSON parser then refuses for its depth.
        if depth > MAX_NESTING + 1:
            return None
        attributes = select_data_attributes(element)
        if len(element):
            return self._build_object(element, attributes, depth)
        if not attributes:
            return _read_text(element)
        members = self._build_object(element, attributes, depth)
        # This tells <name lang="es"/>, which has no text, from an element that has children.
        members.setdefault(TEXT_KEY, None)
        return members

    def _build_object(
        self,
        element: Element,
        attributes: dict[str, str],
        depth: int,
        above: AttributesAbove | None = None,
    ) -> dict[str, Any]:
        """Return an element's attributes, text and children by their keys.

        This runs for every record, so the commonest child, a line of text, costs no call.

        Args:
            element: A record, or an element inside one.
            attributes: Those of the element's attributes that are data.
            depth: How many levels the element is below its record.
            above: For a record, the attributes above it.
        """
        tags = []
        child_values: list[Any] = []
        own_text = element.text or ""
        for child in element:
            tags.append(child.tag)
            text = child.text
            if len(child) or child.keys():
                child_values.append(self._build_value(child, depth + 1))
            elif text and "\n" in text:
                child_values.append(_read_text(child))
            else:
                child_values.append(text)
            if child.tail:
                own_text += child.tail

        values: list[Any] = list(attributes.values())
        if above:
            values += above.values
        text = None
        if not tags or own_text.strip(_WHITE_SPACE):
            text = _read_text(element)
        if text is not None:
            values.append(text)

        child_tags = tuple(dict.fromkeys(tags))
        parts_above = above.parts if above else None
        layout = _Layout(element.tag, tuple(attributes), child_tags, text is not None, parts_above)
        keys = self._get_keys(layout)
        if len(child_tags) < len(tags):
            key_by_tag = dict(zip(child_tags, keys[len(values) :], strict=True))
            keys = keys[: len(values)] + [key_by_tag[tag] for tag in tags]
        return _group_by_key(keys, values + child_values)

    def _choose_keys(self, layout: _Layout) -> list[Any]:
        """Return the keys of a layout's attributes, those above, its text, and its children."""
        parts = [describe_attribute(name) for name in layout.attribute_names]
        parts += layout.above or ()
        if layout.has_text:
            parts.append(TEXT_PART)
        parts += [describe_child(tag, layout.tag) for tag in layout.child_tags]
        if layout.above is None:
            return choose_keys(parts)
        return self._record_keys.choose(parts)


def select_data_attributes(element: Element) -> dict[str, str]:
    """Return an element's attributes, without those that only instruct a parser, as xsi:nil does.

    An `xsi:type` is kept unless the element is plain text, since it tells kinds of records apart.
    """
    attributes = element.attrib
    if not any(map(_is_instruction, attributes)):
        return attributes
    kept = {name: value for name, value in attributes.items() if not _is_instruction(name)}
    if kept or len(element):
        for name, value in attributes.items():
            if split_name(name)[:2] == (_SCHEMA_INSTANCE, "type"):
                kept[name] = value
    return kept


@lru_cache(maxsize=4096)
def _is_instruction(attribute_name: str) -> bool:
    """Tell whether an attribute is `xml:space`, or one of XML Schema's such as `xsi:nil`."""
    name = split_name(attribute_name)
    return name.namespace == _SCHEMA_INSTANCE or name[:2] == _XML_SPACE


def _read_text(element: Element) -> str | None:
    """Return all the text in an element, that of its children too, or None if there is none.

    Text that stands on lines of its own between the tags loses the white space around it, which is
    only indentation. Any other text stays as it is, and so does that under `xml:space="preserve"`.
    """
    text = "".join(element.itertext()) if len(element) else element.text
    if not text:
        return None
    if not (text.lstrip(" \t").startswith("\n") and text.rstrip(" \t").endswith("\n")):
        return text
    for name, value in element.items():
        if split_name(name)[:2] == _XML_SPACE and value == "preserve":
            return text
    return text.strip(_WHITE_SPACE) or None


def _group_by_key(keys: Sequence[Any], values: Sequence[Any]) -> dict[str, Any]:
    """Return each value under its key, and a list under a key that repeats. None is no key."""
    members = dict(zip(keys, values, strict=True))
    if len(members) < len(keys):
        groups: dict[str, list[Any]] = {key: [] for key in members}
        for key, value in zip(keys, values, strict=True):
            groups[key].append(value)
        members.update((key, group) for key, group in groups.items() if len(group) > 1)
    members.pop(None, None)
    return members
