"""Chooses the key under which each attribute and child of an XML element is stored.

A *part* is one kind of attribute or child. Its key is its *plain* name, which has no namespace.
Where two parts of an element have the same plain name, at most one keeps it. The other gets its
*qualified* name: `@id` for an attribute, `atom:link` for a name in another namespace, and `day.id`
for an attribute of the element `day` above the record. `objects` calls this module.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

from dkops_assets.contracts.models.table import Column
from dkops_assets.contracts.names import simplify_name
from dkops_assets.formats.limits import UnreadableFile, list_names

# Expat joins a name's namespace, plain name and prefix with this character, which XML forbids.
NAME_SEPARATOR = "\x1f"
TEXT_KEY = "value"  # for the text of an element that also has attributes or children


class Name(NamedTuple):
    """The name of an element or an attribute. A part of it that is missing is empty."""

    namespace: str
    plain: str
    prefix: str


class Rank(IntEnum):
    """Of an element's parts with one plain name, the one with the lowest rank keeps the name."""

    CHILD = 0  # in the element's own namespace, or in none
    FOREIGN_CHILD = 1
    TEXT = 2
    ATTRIBUTE = 3
    FOREIGN_ATTRIBUTE = 4
    ABOVE = 5  # an attribute of the record's parent. Each level further up adds 1.


class Part(NamedTuple):
    """One kind of attribute or child of an element, or its text."""

    rank: int
    namespace: str
    plain: str
    qualified: str

    @property
    def origin(self) -> tuple[int, str]:
        """What tells parts of one plain name apart. The prefix does not, as it may vary."""
        return self.rank, self.namespace


TEXT_PART = Part(Rank.TEXT, "", TEXT_KEY, "#text")


@lru_cache(maxsize=4096)
def split_name(expat_name: str) -> Name:
    """Return the namespace, plain name and prefix of a name as expat gives it."""
    if NAME_SEPARATOR not in expat_name:
        return Name("", expat_name, "")
    namespace, _, rest = expat_name.partition(NAME_SEPARATOR)
    plain, _, prefix = rest.partition(NAME_SEPARATOR)
    return Name(namespace, plain, prefix)


def describe_child(tag: str, parent_tag: str) -> Part:
    """Return the part that an element is of its parent."""
    name = split_name(tag)
    if name.namespace in ("", split_name(parent_tag).namespace):
        return Part(Rank.CHILD, name.namespace, name.plain, _join_prefix(name))
    return Part(Rank.FOREIGN_CHILD, name.namespace, name.plain, _join_prefix(name))


def describe_attribute(expat_name: str) -> Part:
    """Return the part that an attribute is of its own element."""
    name = split_name(expat_name)
    rank = Rank.FOREIGN_ATTRIBUTE if name.namespace else Rank.ATTRIBUTE
    return Part(rank, name.namespace, name.plain, f"@{_join_prefix(name)}")


def describe_attribute_above(expat_name: str, owner_tag: str, levels_up: int) -> Part:
    """Return the part that an attribute of an element above a record is of the record.

    Args:
        expat_name: The attribute's name.
        owner_tag: The name of the element that has the attribute.
        levels_up: 0 for the record's parent, 1 for that element's parent, and so on.
    """
    name = split_name(expat_name)
    qualified = f"{split_name(owner_tag).plain}.{_join_prefix(name)}"
    return Part(Rank.ABOVE + levels_up, name.namespace, name.plain, qualified)


def choose_keys(parts: Sequence[Part]) -> list[str]:
    """Return the key of each of one element's parts.

    Of parts with one plain name, the lowest rank keeps it. If that rank has the name in two
    namespaces, neither does.
    """
    rivals: dict[str, dict[tuple[int, str], str]] = defaultdict(dict)
    for part in parts:
        rivals[part.plain].setdefault(part.origin, part.qualified)
    for plain, key_by_origin in rivals.items():
        best, *others = sorted(key_by_origin)
        best_rank, _ = best
        if all(rank != best_rank for rank, _ in others):
            key_by_origin[best] = plain
    return [rivals[part.plain][part.origin] for part in parts]


class RecordKeys:
    """Chooses the keys of records' own parts, which fill columns, and so depend on the contract.

    A part whose qualified name the contract declares always gets that name. An attribute above the
    record gets a key only if it is declared.

    Args:
        columns: The declared columns. With none, every attribute above gets a key.
        always_qualified: Further qualified names that are used as if they were declared.

    Attributes:
        column_count: How many columns are declared.
        qualified: The qualified names that have been given as keys.
    """

    def __init__(self, columns: Sequence[Column], always_qualified: Collection[str] = ()) -> None:
        column_by_spelling = {
            spelling: column.name
            for column in columns
            for spelling in (column.name_in_files, *column.other_names)
        }
        self._column_by_loose_name = {
            simplify_name(spelling): name for spelling, name in column_by_spelling.items()
        }
        self._exact_names = {*column_by_spelling, *always_qualified}
        self.column_count = len(columns)
        self.qualified: set[str] = set()
        # By column: the origins that have filled it under a plain name, and the qualified names
        # of the parts that had to give way.
        self._holders: dict[str, set[tuple[int, str]]] = defaultdict(set)
        self._displaced: dict[str, dict[tuple[int, str], str]] = defaultdict(dict)

    def find_column(self, name: str) -> str | None:
        """Return the column that has this name or alias, ignoring case and punctuation."""
        return self._column_by_loose_name.get(simplify_name(name))

    def is_declared(self, name: str) -> bool:
        """Tell whether a column or an alias has this name, ignoring case and punctuation."""
        return self.find_column(name) is not None

    def is_taken_from_above(self, part: Part) -> bool:
        """Tell whether an attribute above the records may fill a column."""
        if not self.column_count:
            return True
        return self.is_declared(part.plain) or self.is_declared(part.qualified)

    def choose(self, parts: Sequence[Part]) -> list[str | None]:
        """Return the key of each of a record's parts, or None for one that is left out.

        Raises:
            UnreadableFile: A declared name could mean either of two parts.
        """
        parts = [self._spell_as_nearer_rival(part, parts) for part in parts]
        unclaimed = [part for part in parts if not self._is_claimed(part)]
        key_by_part = dict(zip(unclaimed, choose_keys(unclaimed), strict=True))
        self._require_one_meaning(key_by_part)
        keys: list[str | None] = []
        for part in parts:
            key = key_by_part.get(part, part.qualified)
            if part.rank >= Rank.ABOVE and self.column_count and not self.is_declared(key):
                keys.append(None)
                continue
            if key != part.plain:
                self.qualified.add(key)
            keys.append(key)
        return keys

    def _spell_as_nearer_rival(self, part: Part, parts: Sequence[Part]) -> Part:
        """Return an attribute above the record under the name of a nearer part for its column.

        The two are then rivals. Else the `id` of a batch would fill the column `id` in place of
        the record's own `ID`, being the better match.
        """
        column = self.find_column(part.plain) if part.rank >= Rank.ABOVE else None
        if not column:
            return part
        rivals = [other for other in parts if self.find_column(other.plain) == column]
        nearest = min(rivals)
        return part._replace(plain=nearest.plain) if nearest.rank < part.rank else part

    def _is_claimed(self, part: Part) -> bool:
        """Tell whether the contract asks for a part by its qualified name."""
        if part.qualified == part.plain:
            return False
        if part.qualified in self._exact_names:
            return True
        if part.rank >= Rank.ABOVE:
            return self.is_declared(part.qualified)
        # The columns `title` and `media_title` tell <title> from <media:title>.
        is_prefixed = ":" in part.qualified
        return is_prefixed and self.is_declared(part.qualified) and self.is_declared(part.plain)

    def _require_one_meaning(self, key_by_part: dict[Part, str]) -> None:
        """Raise UnreadableFile if this record, with the earlier ones, leaves a column in doubt.

        That is so if two parts have an equal right to the column's name. It is also so if a part
        gives way to another in one record, and would fill the column in a record that lacks the
        other. An order with no `id` must not get the `id` of the customer above it.
        """
        keys = set(key_by_part.values())
        for part, key in key_by_part.items():
            column = self.find_column(part.plain)
            if not column:
                continue
            if key == part.plain:
                self._holders[column].add(part.origin)
            else:
                self._displaced[column][part.origin] = key
            if part.plain not in keys:
                raise _two_meanings_error(part.plain, key)
            for origin, qualified in self._displaced[column].items():
                if origin in self._holders[column]:
                    raise _two_meanings_error(part.plain, qualified)


def _join_prefix(name: Name) -> str:
    """Return a name as in `atom:link`. A namespace with no prefix is written out in its place."""
    if not name.namespace:
        return name.plain
    return f"{name.prefix or name.namespace}:{name.plain}"


def _two_meanings_error(plain: str, qualified: str) -> UnreadableFile:
    """Return the error for a column that two different parts of the records could fill."""
    alias = qualified if qualified.isprintable() else ascii(qualified)
    return UnreadableFile(
        f'"{list_names([plain])}" names two different things in the records. '
        f'Declare a column for one of them, with "{alias}" in its "aliases"'
    )
