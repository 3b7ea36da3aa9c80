"""Finds the table that a path lies in, however the path is spelt.

A flow can read a table by its path, without naming its entity. `builder.py` has such reads added
as edges, so that governance follows them like any other.
"""

import os
import posixpath
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

from dkops_assets.contracts.settings import is_url
from dkops_assets.graph.model import Entity, Input, Key

# The URL schemes that reach the same files as another.
SAME_SCHEME = {"s3a": "s3", "s3n": "s3", "abfs": "abfss"}


@dataclass
class _Folder:
    """A node in the tree of folders: the entities that are stored right here, and subfolders."""

    tables: list[Key] = field(default_factory=list)
    children: dict[str, "_Folder"] = field(default_factory=dict)


class Locations:
    """The folders of all tables and quarantines, as a tree in which paths and globs are found."""

    def __init__(self, entities: dict[Key, Entity]) -> None:
        self._entities = entities
        self._root = _Folder()
        self._real_paths: dict[str, str] = {}
        for key, entity in entities.items():
            for location in (entity.place.location, entity.quarantine.location):
                if location:
                    self._add_table(key, location)

    def link_entity(self, entity: Entity) -> Entity:
        """Return the entity with edges to the tables that its source, location or inputs lie in.

        A Bronze load, and a table without a flow, get `source_tables`: the other tables whose files
        they read. Each input of any other entity may get `lies_in`.
        """
        ingest = entity.kind.ingest
        if ingest and ingest.path:
            tables = self._find_tables_holding(ingest.path, is_glob="*" in ingest.path)
            tables += self._find_tables_below(ingest.path, ingest.contract.source.format)
            other_tables = tuple(key for key in dict.fromkeys(tables) if key != entity.key)
            return replace(entity, source_tables=other_tables)
        if not entity.producer and entity.place.location:
            # A table contract without a flow may be another name for a flow's table.
            tables = self._find_tables_holding(entity.place.location, is_glob=False)
            written_tables = tuple(key for key in tables if self._entities[key].producer)
            entity = replace(entity, source_tables=written_tables)
        return replace(entity, inputs=self.link_inputs(entity.inputs))

    def link_inputs(self, inputs: Iterable[Input]) -> tuple[Input, ...]:
        """Return the inputs, each with `lies_in` set if its path leads into a table."""
        return tuple(self._link_input(source) for source in inputs)

    def _link_input(self, source: Input) -> Input:
        """Return the input with `lies_in` set to the innermost table that holds its path."""
        if source.key in self._entities:
            return source  # it is read where that entity is, whatever its path says
        if not source.place or not source.place.location:
            return source
        tables = self._find_tables_holding(source.place.location, is_glob=False)
        if not tables:
            return source
        return replace(source, lies_in=tables[0])

    def _add_table(self, key: Key, location: str) -> None:
        """Enter an entity in the tree at a location, with the folders that lead there."""
        folder = self._root
        for name in self._split_path(location):
            folder = folder.children.setdefault(name, _Folder())
        folder.tables.append(key)

    def _find_tables_holding(self, path: str, is_glob: bool) -> list[Key]:
        """Return the tables that are stored at a path or in a folder above it, innermost first."""
        folders = [self._root]
        tables: list[Key] = []
        for name in self._split_path(path):
            folders = _find_subfolders(folders, name, is_glob)
            tables_here = []
            for folder in folders:
                tables_here += folder.tables
            tables = tables_here + tables
        return list(dict.fromkeys(tables))

    def _find_tables_below(self, path: str, file_format: str) -> Iterator[Key]:
        """Yield the tables whose files a load of this format would pick up from below a path.

        A load reads a folder at any depth, except for hidden folders.
        """
        folders = [self._root]
        for name in self._split_path(path):
            if name == "**":
                break
            folders = _find_subfolders(folders, name, is_glob="*" in path)
        while folders:
            folder = folders.pop()
            for key in folder.tables:
                # A Delta table's data files are Parquet, so a load of Parquet would read them.
                stored_format = self._entities[key].format.replace("delta", "parquet")
                if stored_format == file_format:
                    yield key
            for name, child in folder.children.items():
                if not name.startswith((".", "_")):
                    folders.append(child)

    def _split_path(self, path: str) -> list[str]:
        """Return the segments of a path or URL, the same for every spelling of one place.

        Symbolic links are followed, and `s3a://bucket/x` gives the same as `s3://bucket/x`.
        """
        if not is_url(path):
            return self._resolve_links(path).split(os.sep)
        scheme, _, rest = path.partition(":")
        normal_path = posixpath.normpath(f"/{rest.lstrip('/')}")
        return [f"{SAME_SCHEME.get(scheme, scheme)}:", *normal_path.split("/")]

    def _resolve_links(self, path: str) -> str:
        """Return a local path with its symbolic links followed, like `os.path.realpath`.

        Each folder is looked at only once. A lake's tables share most of their folders, and the
        lake may be on a mount where every look is a network call.
        """
        if path in self._real_paths:
            return self._real_paths[path]
        parent, name = os.path.split(path)
        real_path = parent
        if name:
            real_path = os.path.join(self._resolve_links(parent), name)
        if os.path.islink(real_path):
            real_path = os.path.realpath(real_path)
        self._real_paths[path] = real_path
        return real_path


def _find_subfolders(folders: list[_Folder], name: str, is_glob: bool) -> list[_Folder]:
    """Return the children of these folders that one segment of a path, or of a glob, leads to."""
    is_pattern = is_glob and re.search(r"[*?\[{]", name)
    subfolders = []
    for folder in folders:
        if name in folder.children:
            subfolders.append(folder.children[name])
        elif is_pattern:
            for child_name, child in folder.children.items():
                if _matches_glob(child_name, name):
                    subfolders.append(child)
    return subfolders


def _matches_glob(name: str, glob: str) -> bool:
    """Tell whether a folder's name matches a glob, which may have choices such as `{a,b}`."""
    choice = re.search(r"\{([^{}]*)\}", glob)
    if not choice:
        return fnmatchcase(name, glob)
    options = choice[1].split(",")
    return any(_matches_glob(name, glob.replace(choice[0], option, 1)) for option in options)
