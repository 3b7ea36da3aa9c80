"""Finds where the records of an XML file are, from the file's start and with no contract.

`dkops infer` proposes the path as `source.records`, and `dkops diff` reads a file by it. A *kind*
is all the elements that have one path. A kind is *structured* if its elements have attributes or
children, and not only text.
"""

import re
from dataclasses import dataclass, field
from xml.etree.ElementTree import Element

from dkops_assets.contracts.types.spark_types import MAX_NESTING
from dkops_assets.formats.content.encoding import Text
from dkops_assets.formats.xml.document import Document
from dkops_assets.formats.xml.names import split_name
from dkops_assets.formats.xml.objects import select_data_attributes
from dkops_assets.formats.xml.record_search import ROOT_PATH

_BYTES_OUTLINED = 2 * 2**20
_USUAL_NAMES = {"entry", "item", "record", "registro", "row"}
_ID_NAME = re.compile(r"(?i:(.*[_-])?id)|.*[a-z]I[dD]")  # such as `id`, `order_id` or `orderId`


@dataclass
class _Kind:
    """What the elements with one path have shown.

    Attributes:
        name: Their plain name.
        count: How many there are.
        parent_count: How many elements have one as a child.
        attributes: The plain names of their attributes.
        children: The kinds of their children, by name.
    """

    name: str
    count: int = 0
    parent_count: int = 0
    attributes: set[str] = field(default_factory=set)
    children: dict[str, "_Kind"] = field(default_factory=dict)

    @property
    def repeats(self) -> bool:
        """Whether some parent has several of these elements."""
        return self.count > self.parent_count

    @property
    def is_structured(self) -> bool:
        return bool(self.attributes or self.children)

    @property
    def has_id(self) -> bool:
        """Whether an attribute or a child has a name such as `id`, as a record's would."""
        return any(map(_ID_NAME.fullmatch, [*self.attributes, *self.children]))

    @property
    def has_text_children(self) -> bool:
        return not all(child.is_structured for child in self.children.values())

    def count_repeated(self) -> int:
        """Count the structured elements that repeat, in this kind and all kinds below it."""
        own_count = self.count if self.repeats and self.is_structured else 0
        return own_count + sum(child.count_repeated() for child in self.children.values())


def find_records_path(text: Text) -> str | None:
    """Return the likeliest value of `source.records` for a file, or None for an empty root.

    Raises:
        UnreadableFile: The start of the file is not well formed, or exceeds a limit.
    """
    document = Document(text)
    while not document.is_complete and document.bytes_parsed < _BYTES_OUTLINED:
        document.parse_piece()
        document.check_growth(None)
    if document.root is None:
        return None
    root = _Kind(split_name(document.root.tag).plain, parent_count=1)
    _add_element(root, document.root, depth=0)
    if not root.is_structured and not (document.root.text or "").strip():
        return None

    names = []
    kind = root
    while inner := _choose_inner_kind(kind):
        names.append(inner.name)
        is_item_of_list = _is_list_of(kind, inner) or inner.name.lower() in _USUAL_NAMES
        kind = inner
        # The one order in <orders> is the record, even though its lines repeat.
        if is_item_of_list and (kind.has_text_children or kind.has_id):
            break
    return ".".join(names) or ROOT_PATH


def _add_element(kind: _Kind, element: Element, depth: int) -> None:
    """Add an element, and all that is in it, to the outline of its kind."""
    kind.count += 1
    kind.attributes.update(split_name(name).plain for name in select_data_attributes(element))
    if depth > MAX_NESTING:
        return
    namespaces: dict[str, str] = {}
    for child in element:
        namespace, name, _ = split_name(child.tag)
        if name not in kind.children:
            kind.children[name] = _Kind(name)
        # An <atom:link> is no repeat of a <link>.
        if namespaces.setdefault(name, namespace) == namespace:
            _add_element(kind.children[name], child, depth + 1)
    for name in namespaces:
        kind.children[name].parent_count += 1


def _choose_inner_kind(kind: _Kind) -> _Kind | None:
    """Return the kind of child in which the records are, or None if `kind` is the records."""
    children = list(kind.children.values())
    structured = [child for child in children if child.is_structured]
    only_child = children[0] if len(children) == 1 else None
    if kind.repeats:
        # Elements such as <day date="..."> only group the records, if each of them has some.
        is_group = only_child and only_child.repeats and only_child.parent_count == kind.count
        if is_group and structured and not kind.has_id:
            return only_child
        return None
    if only_child and (structured or only_child.repeats):
        return only_child
    if kind.name == "Envelope" and "Body" in kind.children:  # SOAP
        return kind.children["Body"]

    for child in structured:
        # A feed has an id of its own beside its entries. So has an order beside its items.
        is_feed = kind.name in ("feed", "channel") or not kind.has_id
        if _is_list_of(kind, child) or (is_feed and child.name.lower() in _USUAL_NAMES):
            return child
    fullest = max(structured, key=_Kind.count_repeated, default=None)
    if fullest and fullest.count_repeated() and not kind.has_id:
        return fullest
    return None


def _is_list_of(parent: _Kind, child: _Kind) -> bool:
    """Tell whether a parent is named as a list of a child, as `orders` and `orderList` are."""
    name = child.name.lower()
    plurals = (f"{name}s", f"{name}es", f"{name[:-1]}ies", f"{name}list", f"arrayof{name}")
    return parent.name.lower() in plurals
