"""Judges the elements of an XML file that are not loaded, so that no record is lost among them.

An element is *outside* if it is neither a record, nor inside or above one. A *stray* is an outside
element that seems to be a record, or to hold one. `record_search` shows this module each outside
element, and `reader` asks for the verdict.
"""

from collections import Counter, defaultdict
from collections.abc import Collection
from xml.etree.ElementTree import Element

from dkops_assets.formats.xml.names import TEXT_KEY, RecordKeys, split_name

# Elements of these names describe a delivery, and so are no sign that its records are elsewhere.
_HEADER_NAMES = {
    *("header", "head", "meta", "metadata", "cabecera", "generated", "created"),
    *("trailer", "footer", "summary", "count", "total"),
}
# In RSS and Atom, all that stands beside the records describes the feed. These are the names of
# the records' parent and of the records.
_FEEDS = (("channel", "item"), ("feed", "entry"))


class OutsideElements:
    """Notes the outside elements of one file. Each collection has their paths, in the file's order.

    Args:
        record_keys: Knows the declared columns.
        skipped: The paths that the contract says are not to be loaded, with all below them.

    Attributes:
        strays: Those that hold an element with the records' name and a declared column. Also those
            that stand beside the records, and have several of the columns, and most of them.
        doubtful: Those that repeat, hold the records' name, or have a column beside the records.
        unexplained: Those that are not named as a header is.
        has_unexplained_siblings: Whether one of those stands where the records should.
    """

    def __init__(self, record_keys: RecordKeys, skipped: Collection[str] = ()) -> None:
        self.strays: dict[str, None] = {}
        self.doubtful: dict[str, None] = {}
        self.unexplained: dict[str, None] = {}
        self.has_unexplained_siblings = False
        self._record_keys = record_keys
        self._skipped_prefixes = tuple(f"{path}." for path in skipped)
        self._counts: Counter[str] = Counter()
        self._columns_by_path: dict[str, set[str]] = defaultdict(set)

    def add(
        self, element: Element, path: str, record_name: str, parent_name: str | None, is_open: bool
    ) -> None:
        """Take note of an outside element.

        Args:
            element: What has been parsed of it, and not yet deleted.
            path: Its path.
            record_name: The plain name of the records.
            parent_name: The plain name of its parent if it stands beside the records, else None.
            is_open: Whether it may still grow, and so will be added again.
        """
        if f"{path}.".startswith(self._skipped_prefixes):
            return
        namesakes = _find_named(element, record_name)
        if any(map(self._find_columns, namesakes)):
            self.strays[path] = None
        if (parent_name, record_name) in _FEEDS:
            return

        is_sibling = parent_name is not None
        if split_name(element.tag).plain.lower() not in _HEADER_NAMES:
            self.unexplained[path] = None
            self.has_unexplained_siblings |= is_sibling
        if not is_open:
            self._counts[path] += 1
        columns = self._columns_by_path[path]
        if is_sibling:
            columns |= self._find_columns(element)
        if len(columns) > max(1, self._record_keys.column_count / 2):
            self.strays[path] = None
        if namesakes or columns or self._counts[path] > 1:
            self.doubtful[path] = None

    def _find_columns(self, element: Element) -> set[str]:
        """Return the declared columns that an element would fill if it were a record."""
        names = {child.tag for child in element}.union(element.keys())
        if (element.text or "").strip():
            names.add(TEXT_KEY)
        columns = (self._record_keys.find_column(split_name(name).plain) for name in names)
        return {column for column in columns if column}


def _find_named(element: Element, name: str) -> list[Element]:
    """Return the element, and those inside it, that have this plain name in any case."""
    tags = {inner.tag for inner in element.iter()}
    named_tags = {tag for tag in tags if split_name(tag).plain.lower() == name.lower()}
    return [inner for inner in element.iter() if inner.tag in named_tags] if named_tags else []
