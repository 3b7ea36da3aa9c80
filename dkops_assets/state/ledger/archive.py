"""Keeps the older entries of a long ledger in *pages*: files that never change once written.

A run then neither holds those entries in memory nor writes them again. A landed file's entry is
either in `Ledger.files` or on one page. Before an entry on a page is used, the whole page is
*reopened*: its entries move back into `Ledger.files`, and the ledger no longer names it. A page's
name is the hash of its content.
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

PAGE_FILES = 10_000  # The number of entries on a page.
FOLDER = "ledger"


@dataclass(frozen=True)
class Archive:
    """The pages of one Bronze table's ledger.

    Attributes:
        parent: The folder of the entity's state, below which the pages lie.
    """

    storage: Storage
    parent: str

    def seal_pages(self, ledger: Ledger) -> None:
        """Move a ledger's oldest entries out of it, to as many whole pages as they fill."""
        names = sorted(ledger.files, key=lambda name: ledger.files[name].id)
        for end in range(PAGE_FILES, len(names) + 1, PAGE_FILES):
            entries = {name: ledger.files.pop(name) for name in names[end - PAGE_FILES : end]}
            content = json.dumps(entries).encode()
            page = _name_page(content)
            if self.storage.read(self._page_path(page)) != content:
                self.storage.write(self._page_path(page), content)
            ledger.pages = sorted([*ledger.pages, page])

    def whole(self, ledger: Ledger) -> Ledger:
        """Return a copy of a ledger with all its pages reopened, so that it has every entry."""
        ledger = ledger.copy()
        for page in ledger.pages:
            self._reopen(ledger, page)
        return ledger

    def holds_content(self, ledger: Ledger, digest: str) -> bool:
        """Tell whether any delivery in the table, under any name, has content with this hash."""
        named_entries = chain(ledger.loaded(), self.entries(ledger))
        return any(entry.digest == digest for _, entry in named_entries)

    def entries(self, ledger: Ledger) -> Iterator[tuple[str, Entry]]:
        """Yield each file's name and entry on a ledger's pages, which stay closed."""
        for page in ledger.pages:
            yield from self._read_entries(page)

    def reopen_files(self, ledger: Ledger, names: Iterable[str]) -> None:
        """Reopen, in the ledger itself, the pages that hold any of these files."""
        wanted = set(names) - ledger.files.keys()
        if not wanted:
            return
        for page in ledger.pages:
            if not wanted.isdisjoint(self._read_page(page)):
                self._reopen(ledger, page)

    def unsettled(self, ledger: Ledger, files: Iterable[FileInfo]) -> Iterator[FileInfo]:
        """Yield the landed files that may be new: all but those unchanged since a page got them.

        Args:
            ledger: Is changed: a changed file's page is reopened before the file is yielded.
            files: The files in Landing.
        """
        pages = ledger.pages
        if not pages:
            yield from files
            return
        # In SQLite, the entries take a third of the memory that they would in a dictionary.
        with closing(sqlite3.connect(":memory:")) as index:
            self._fill_index(index, pages)
            query = "SELECT page, size, modified, mark FROM files WHERE name = ?"
            for file in files:
                row = index.execute(query, (_encode_name(file.name),)).fetchone()
                if row:
                    page_number, size, modified, mark = row
                    if file.is_unchanged_since(size, modified, mark):
                        continue
                    if pages[page_number] in ledger.pages:
                        self._reopen(ledger, pages[page_number])
                yield file

    def sweep(self, saved: Iterable[Ledger]) -> None:
        """Delete the pages that are no longer needed.

        Args:
            saved: Every ledger in the saved state. The pages that one of them names stay.
        """
        needed: set[str] = set()
        for ledger in saved:
            needed.update(ledger.pages)
        for file in list(self.storage.list(f"{self.parent}/{FOLDER}")):
            if file.name not in needed:
                self.storage.remove_tree(file.path)

    def _fill_index(self, index: sqlite3.Connection, pages: list[str]) -> None:
        """Make a table `files` of these pages' entries, each with its page's place in the list."""
        index.execute(
            "CREATE TABLE files (name PRIMARY KEY, page, size, modified, mark) WITHOUT ROWID"
        )
        for number, page in enumerate(pages):
            rows = (
                (_encode_name(name), number, entry.size, entry.modified, entry.mark)
                for name, entry in self._read_entries(page)
            )
            index.executemany("INSERT INTO files VALUES (?, ?, ?, ?, ?)", rows)

    def _reopen(self, ledger: Ledger, page: str) -> None:
        """Move a page's entries back into the ledger. Its file stays until `sweep` deletes it."""
        ledger.files.update(self._read_entries(page))
        # This must be a new list, as callers are looping over the old one.
        ledger.pages = [other for other in ledger.pages if other != page]

    def _read_entries(self, page: str) -> Iterator[tuple[str, Entry]]:
        """Yield each file's name and entry on one page."""
        for name, fields in self._read_page(page).items():
            yield name, Entry(*fields)

    def _read_page(self, page: str) -> dict[str, list[Any]]:
        """Return a page as it is stored: by file name, the fields of its entry.

        Raises:
            StateError: The page is missing, or its content does not have the hash in its name.
        """
        content = self.storage.read(self._page_path(page))
        if content is None or _name_page(content) != page:
            raise StateError(
                f"{self._page_path(page)}, a part of the ledger, is missing or damaged.\n"
                f"Restore it, or delete {self.parent}/state.json and run the table with "
                "--full-refresh."
            )
        return dict(json.loads(content))

    def _page_path(self, page: str) -> str:
        return f"{self.parent}/{FOLDER}/{page}"


def _name_page(content: bytes) -> str:
    """Return the file name of a page, which is the hash of its content."""
    return f"{hashlib.sha256(content).hexdigest()[:24]}.json"


def _encode_name(name: str) -> bytes:
    """Return a file's name as a key for SQLite. The name need not be valid Unicode."""
    return name.encode(errors="surrogatepass")
