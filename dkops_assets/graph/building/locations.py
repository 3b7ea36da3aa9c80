"""Which table a path lies in, however the path is spelt."""

import os
import posixpath
import re
import stat
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from itertools import takewhile

from dkops_assets.contracts.settings import is_url
from dkops_assets.graph.model import Entity, Input, Key

_SAME_SCHEME = {"s3a": "s3", "s3n": "s3", "abfs": "abfss"}


@dataclass
class _Folder:
    tables: list[Key] = field(default_factory=list)
    children: dict[str, "_Folder"] = field(default_factory=dict)


class Locations:
    """The folders of tables and quarantines, as a tree, so that a look-up costs the depth of its path."""

    def __init__(self, entities: dict[Key, Entity]) -> None:
        self._entities, self._root = entities, _Folder()
        self._real: dict[str, str] = {}
        self._absent: set[str] = set()
        for key, entity in entities.items():
            for location in filter(None, (entity.place.location, entity.quarantine.location)):
                folder = self._root
                for name in self._segments(location):
                    folder = folder.children.get(name) or folder.children.setdefault(
                        name, _Folder()
                    )
                folder.tables.append(key)

    def linked(self, entity: Entity) -> Entity:
        """The entity, knowing the tables that its paths lie in."""
        ingest = entity.kind.ingest
        if ingest and (path := ingest.path):
            found = self._tables_at(path, is_glob="*" in path)
            found += self._tables_below(path, ingest.contract.source.format)
            tables = tuple(key for key in dict.fromkeys(found) if key != entity.key)
            return replace(entity, source_tables=tables) if tables else entity
        if not entity.producer and (
            location := entity.place.location
        ):  # it may be another name for a flow's table
            written = [
                key
                for key in self._tables_at(location, is_glob=False)
                if self._entities[key].producer
            ]
            entity = replace(entity, source_tables=tuple(written)) if written else entity
        inputs = self.linked_inputs(entity.inputs)
        return entity if inputs == entity.inputs else replace(entity, inputs=inputs)

    def linked_inputs(self, inputs: Iterable[Input]) -> tuple[Input, ...]:
        return tuple(map(self._linked_input, inputs))

    def _linked_input(self, source: Input) -> Input:
        """An input that names an entity is read where that entity is, so its path leads nowhere else."""
        if source.key in self._entities or not (source.place and source.place.location):
            return source
        tables = self._tables_at(source.place.location, is_glob=False)
        return replace(source, lies_in=tables[0]) if tables else source

    def _tables_at(self, path: str, is_glob: bool) -> list[Key]:
        """Innermost first."""
        folders = [self._root]
        found: list[Key] = []
        for name in self._segments(path):
            folders = [child for folder in folders for child in _children(folder, name, is_glob)]
            found = [key for folder in folders for key in folder.tables] + found
        return list(dict.fromkeys(found))

    def _tables_below(self, path: str, format: str) -> Iterator[Key]:
        """A folder is read at any depth, hidden folders apart, and a Delta table's files are Parquet."""
        folders = [self._root]
        for name in takewhile(lambda name: name != "**", self._segments(path)):
            folders = [
                child for folder in folders for child in _children(folder, name, "*" in path)
            ]
        while folders:
            folder = folders.pop()
            yield from (
                key
                for key in folder.tables
                if self._entities[key].format.replace("delta", "parquet") == format
            )
            folders += [
                child for name, child in folder.children.items() if not name.startswith((".", "_"))
            ]

    def _segments(self, path: str) -> list[str]:
        if not is_url(path):
            return self._real_path(path).split(os.sep)
        scheme, _, rest = path.partition(":")
        return [
            f"{_SAME_SCHEME.get(scheme, scheme)}:",
            *posixpath.normpath(f"/{rest.lstrip('/')}").split("/"),
        ]

    def _real_path(self, path: str) -> str:
        """`os.path.realpath`, which looks at each folder once: a lake's tables share most of theirs."""
        if path not in self._real:
            parent, name = os.path.split(path)
            above = self._real_path(parent) if name else None
            real = parent if above is None else os.path.join(above, name)
            if (mode := None if above in self._absent else _mode_of(real)) is None:
                self._absent.add(real)
            elif stat.S_ISLNK(mode):
                real = os.path.realpath(real)
            self._real[path] = real
        return self._real[path]


def _mode_of(path: str) -> int | None:
    """None for what `os.path.lexists` denies."""
    try:
        return os.lstat(path).st_mode
    except (OSError, ValueError):
        return None


def _children(folder: _Folder, name: str, is_glob: bool) -> Iterator[_Folder]:
    if name in folder.children:
        yield folder.children[name]
    elif is_glob and re.search(r"[*?\[{]", name):
        yield from (child for known, child in folder.children.items() if _fits(known, name))


def _fits(name: str, glob: str) -> bool:
    if choice := re.search(r"\{([^{}]*)\}", glob):
        return any(
            _fits(name, glob.replace(choice[0], option, 1)) for option in choice[1].split(",")
        )
    return fnmatchcase(name, glob)
