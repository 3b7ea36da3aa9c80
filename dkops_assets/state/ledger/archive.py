"""The settled part of a long ledger, in pages that never change, so that a run neither holds nor rewrites it.

A file's entry is in `Ledger.files` or on one page. A page is reopened, whole, before one of its entries is used.
"""

import hashlib
import json
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import chain
from typing import Any

from dkops_assets.errors import StateError
from dkops_assets.state.ledger.model import Entry, Ledger
from dkops_assets.storage.files import FileInfo, Storage

PAGE_FILES = 10_000
FOLDER = "ledger"


@dataclass(frozen=True)
class Archive:
    storage: Storage
    parent: str  # the folder of the entity's state

    def seal(self, ledger: Ledger) -> None:
        """Moves the oldest entries to as many pages as they fill."""
        names = sorted(ledger.files, key=lambda name: ledger.files[name].id)
        for end in range(PAGE_FILES, len(names) + 1, PAGE_FILES):
            content = json.dumps(
                {name: ledger.files.pop(name) for name in names[end - PAGE_FILES : end]}
            ).encode()
            if self.storage.read(self._path(page := _page_name(content))) != content:
                self.storage.write(self._path(page), content)
            ledger.pages = sorted([*ledger.pages, page])

    def whole(self, ledger: Ledger) -> Ledger:
        """A copy with every entry at hand."""
        ledger = ledger.copy()
        for page in ledger.pages:
            self._reopen(ledger, page)
        return ledger

    def holds_content(self, ledger: Ledger, digest: str) -> bool:
        """Whether any delivery in the table has this content."""
        return any(
            entry.digest == digest for _, entry in chain(ledger.loaded(), self.entries(ledger))
        )

    def entries(self, ledger: Ledger) -> Iterator[tuple[str, Entry]]:
        """Yield the names and entries on a ledger's pages, which stay closed."""
        for page in ledger.pages:
            for name, entry in self._read(page).items():
                yield name, Entry(*entry)

    def reopen_files(self, ledger: Ledger, names: Iterable[str]) -> None:
        """Reopen the pages that hold any of these files."""
        wanted = set(names) - ledger.files.keys()
        for page in ledger.pages:
            if wanted and not wanted.isdisjoint(self._read(page)):
                self._reopen(ledger, page)

    def unsettled(self, ledger: Ledger, files: Iterable[FileInfo]) -> Iterator[FileInfo]:
        """Leaves out the files that are unchanged since a page recorded them, and reopens the page of any other."""
        if not ledger.pages:
            yield from files
            return
        with closing(sqlite3.connect(":memory:")) as index:  # a third of the size of a dictionary
            index.execute(
                "CREATE TABLE files (name PRIMARY KEY, page, size, modified, mark) WITHOUT ROWID"
            )
            for number, page in enumerate(pages := ledger.pages):
                entries = ((name, Entry(*entry)) for name, entry in self._read(page).items())
                rows = (
                    (_key(name), number, entry.size, entry.modified, entry.mark)
                    for name, entry in entries
                )
                index.executemany("INSERT INTO files VALUES (?, ?, ?, ?, ?)", rows)
            for file in files:
                known = index.execute(
                    "SELECT * FROM files WHERE name = ?", (_key(file.name),)
                ).fetchone()
                if known and file.is_unchanged_since(*known[2:]):
                    continue
                if known and pages[known[1]] in ledger.pages:
                    self._reopen(ledger, pages[known[1]])
                yield file

    def sweep(self, saved: Iterable[Ledger]) -> None:
        """Removes the pages that no saved ledger names."""
        named = {page for ledger in saved for page in ledger.pages}
        for file in list(self.storage.list(f"{self.parent}/{FOLDER}")):
            if file.name not in named:
                self.storage.remove_tree(file.path)

    def _reopen(self, ledger: Ledger, page: str) -> None:
        ledger.files.update((name, Entry(*entry)) for name, entry in self._read(page).items())
        ledger.pages = [other for other in ledger.pages if other != page]

    def _read(self, page: str) -> dict[str, list[Any]]:
        content = self.storage.read(self._path(page))
        if content is None or _page_name(content) != page:
            raise StateError(
                f"{self._path(page)}, a part of the ledger, is missing or damaged.\n"
                f"Restore it, or delete {self.parent}/state.json and run the table with --full-refresh."
            )
        return dict(json.loads(content))

    def _path(self, page: str) -> str:
        return f"{self.parent}/{FOLDER}/{page}"


def _page_name(content: bytes) -> str:
    return f"{hashlib.sha256(content).hexdigest()[:24]}.json"


def _key(name: str) -> bytes:
    return name.encode(errors="surrogatepass")  # a file's name need not be valid text
