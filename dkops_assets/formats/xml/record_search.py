"""Takes the records out of an XML file's tree while it is parsed, so that the tree stays small.

A *path* is the plain names of the elements below the root, joined by dots, as in `day.order`. An
element is *open* if it may still grow, which only the last child of an open element can. An
element is *outside* if it is neither a record nor above one. `reader` calls this module.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import Any
from xml.etree.ElementTree import Element

from dkops_assets.formats.limits import UnreadableFile, list_names
from dkops_assets.formats.xml.document import MAX_DEPTH, Document, too_deep_error
from dkops_assets.formats.xml.names import RecordKeys, describe_attribute_above, split_name
from dkops_assets.formats.xml.objects import AttributesAbove, ObjectBuilder, select_data_attributes
from dkops_assets.formats.xml.outside import OutsideElements

ROOT_PATH = "."  # as `source.records`, for a file that is one record
_MAX_LENGTH_ABOVE = 10_000  # characters of attributes, which are copied into every record below


class RecordSearch:
    """Finds the records of one file, and notes what else the file has.

    Args:
        path: The records' path. With None they are the root's children, which must have one name.
        record_keys: Chooses the keys of each record.
        skipped: The paths of outside elements that the contract says are not to be loaded.

    Attributes:
        outside: What the outside elements have shown.
    """

    def __init__(
        self, path: str | None, record_keys: RecordKeys, skipped: Collection[str] = ()
    ) -> None:
        self.outside = OutsideElements(record_keys, skipped)
        self._path = path or ""
        self._is_path_given = path is not None
        self._record_keys = record_keys
        self._builder = ObjectBuilder(record_keys)
        self._open_record: Element | None = None
        self._has_records = False
        self._has_parent = False  # The file has an element whose children would be records.
        self._undeclared_above: dict[str, None] = {}

    def read_records(self, document: Document) -> Iterator[dict[str, Any]]:
        """Parse a whole document, and yield each record as an object.

        Raises:
            UnreadableFile: The file is not well formed, exceeds a limit, or is ambiguous.
        """
        while not document.is_complete:
            document.parse_piece()
            root = document.root
            self._open_record = None
            if root is not None and self._path != ROOT_PATH:
                yield from self._take_records([root], "", is_open=not document.is_complete)
            elif root is not None and document.is_complete:
                self._has_records = True
                yield self._builder.build_record(root, AttributesAbove())
            else:
                self._open_record = root
            document.check_growth(self._open_record)

    @property
    def has_missed_records(self) -> bool:
        """Whether a file that was read gave no record, and is not plainly an empty list either.

        It is an empty list if all its other elements are headers or skipped. It is one too if the
        records' parent is there and has only such elements, while nothing else looks like records.
        """
        outside = self.outside
        if self._has_records or not outside.unexplained:
            return False
        if not self._has_parent or outside.has_unexplained_siblings:
            return True
        return not outside.doubtful.keys().isdisjoint(outside.unexplained)

    def list_notes(self) -> list[str]:
        """Return warnings about what a file that was read has beside its records."""
        notes = []
        if self.outside.doubtful:
            notes.append(
                f"{list_names(list(self.outside.doubtful))} in it: not loaded, because "
                f'source.records is "{self._path}".'
            )
        if self._undeclared_above:
            notes.append(
                f"{list_names(list(self._undeclared_above))} in it: not loaded, because an "
                "attribute above the records needs a declared column."
            )
        return notes

    def _take_records(
        self, ancestors: list[Element], prefix: str, is_open: bool
    ) -> Iterator[dict[str, Any]]:
        """Yield the complete records below an element, and then delete all children but its last.

        The last child stays because it may still be open. If it is complete, then so is the
        element, which is not searched again. So no record is yielded twice.

        Args:
            ancestors: The elements from the root down to the one to search.
            prefix: That element's path and a dot, or nothing for the root.
            is_open: Whether that element may still grow.
        """
        parent = ancestors[-1]
        # The element's children are records if one name is left, as in `day.order` after `day.`.
        is_records_parent = "." not in self._path.removeprefix(prefix)
        self._has_parent |= is_records_parent
        open_child = parent[-1] if is_open and len(parent) else None
        above = None
        for child in parent:
            path = prefix + split_name(child.tag).plain
            if not self._is_path_given:
                self._require_one_name(path)
            if path == self._path and child is open_child:
                self._open_record = child
            elif path == self._path:
                above = above or self._collect_attributes(ancestors)
                self._has_records = True
                yield self._builder.build_record(child, above)
            elif self._path.startswith(f"{path}."):
                yield from self._take_records([*ancestors, child], f"{path}.", child is open_child)
            else:
                record_name = self._path.rpartition(".")[2]
                parent_name = split_name(parent.tag).plain if is_records_parent else None
                self.outside.add(child, path, record_name, parent_name, child is open_child)
                _delete_complete(child)
        del parent[:-1]

    def _require_one_name(self, child_name: str) -> None:
        """Take the root's first child for a record. Raise UnreadableFile if a later one differs."""
        self._path = self._path or child_name
        if child_name != self._path:
            raise UnreadableFile(
                f"the root has different children ({list_names([self._path, child_name])}). "
                "Set source.records to the path of the records, "
                f'or to "{ROOT_PATH}" if the file is one record'
            )

    def _collect_attributes(self, ancestors: Sequence[Element]) -> AttributesAbove:
        """Return the attributes of the elements above a record that may fill its columns."""
        parts = []
        values = []
        for levels_up, ancestor in enumerate(reversed(ancestors)):
            for name, value in select_data_attributes(ancestor).items():
                part = describe_attribute_above(name, ancestor.tag, levels_up)
                if self._record_keys.is_taken_from_above(part):
                    parts.append(part)
                    values.append(value)
                # The root's attributes, such as RSS's version, describe the file.
                elif ancestor is not ancestors[0]:
                    self._undeclared_above[part.qualified] = None
        length = sum(map(len, values)) + sum(len(part.qualified) for part in parts)
        if length > _MAX_LENGTH_ABOVE:
            raise UnreadableFile(
                f"the attributes above a record are longer than the limit of {_MAX_LENGTH_ABOVE:,} "
                "characters. Set source.records to the element that has them"
            )
        return AttributesAbove(tuple(parts), tuple(values))


def _delete_complete(element: Element) -> None:
    """Delete all in an element but its open edge. Raise UnreadableFile if that is too deep."""
    for _ in range(MAX_DEPTH):
        if not len(element):
            return
        del element[:-1]
        element = element[0]
    raise too_deep_error()
