"""Carries a ledger's file names over to a `source.path` that is wider, narrower or elsewhere.

A ledger names each file by its path inside the feed's folder, and remembers that folder. If the
folder changes, the names have to follow, or every file would look new. Either the files *stayed*
and only the contract's path changed, or they were moved too. Their content tells which.
"""

import posixpath
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple

from dkops_assets.bronze.landing.digests import take_landing_digest
from dkops_assets.bronze.landing.listing import find_source_root, gives_same_values, walk_landing
from dkops_assets.contracts.settings import resolve_path
from dkops_assets.graph.flows.kinds import Ingest
from dkops_assets.state.environments import to_portable_path
from dkops_assets.state.ledger.model import UNKNOWN_SIZE, Entry, Ledger, Unloaded
from dkops_assets.state.view import TableView
from dkops_assets.storage.files import FileInfo
from dkops_assets.validation.outcome import Remarking, Remarks

_SAMPLE_SIZE = 200  # files whose content shows how the names have changed
_RECENT_FILES = 5  # files that are looked for, when a ledger does not know its folder

# Gives a file's new name for the one that the ledger has.
_Renaming = Callable[[str], str]


class _Shift(NamedTuple):
    """How the start of a name has changed: from "2026/a.csv" to "old/a.csv" is ("2026/", "old/").

    Attributes:
        lost: The folders that the name no longer starts with.
        gained: The folders that it starts with in their place.
    """

    lost: str
    gained: str


def follow_source_path(
    view: TableView[Ledger], ingest: Ingest, ledger: Ledger
) -> Remarking[Ledger]:
    """Return the ledger with its file names relative to the folder that the contract names today.

    A file that now lies outside that folder gets a name that starts with `../`. A warning is
    yielded if the loaded files were found under other names.

    Args:
        ledger: A copy, which may be changed.
    """
    settings = view.engine.settings
    root = find_source_root(str(ingest.path))
    if ledger.folder is not None and ledger.folder == to_portable_path(settings, root):
        return ledger
    if view.engine.storage.stat(root):  # the source is one file
        root = root.rpartition("/")[0]
    folder = to_portable_path(settings, root)
    if ledger.folder == folder:
        return ledger

    names_still_fit = ledger.folder is None and _has_recent_file_in(view, root, ledger)
    has_names = bool(ledger.files or ledger.pages or ledger.superseded or ledger.unloaded)
    if has_names and not names_still_fit:
        if not any(_walk_feed(view, ingest)):
            return ledger  # the path may be mistyped, and nothing shows yet where the files went
        ledger = view.archive.whole(ledger)
        old_root = None
        if ledger.folder is not None:
            old_root = resolve_path(ledger.folder, settings.root)
        renaming = yield from _choose_renaming(view, ingest, ledger, old_root, root)
        ledger.rename(renaming)
    ledger.folder = folder
    return ledger


def rebase_name(name: str, old_folder: str, new_folder: str) -> str:
    """Return the name that a file in one folder has when it is named from another folder.

    For example, "a.csv" in "landing/orders" is "orders/a.csv" from "landing".
    """
    return posixpath.relpath(f"/{old_folder}/{name}", f"/{new_folder}")


def are_nested(folder: str, other_folder: str) -> bool:
    """Tell whether two folders are the same, or one lies inside the other."""
    return f"{folder}/".startswith(f"{other_folder}/") or other_folder.startswith(f"{folder}/")


def _has_recent_file_in(view: TableView[Ledger], root: str, ledger: Ledger) -> bool:
    """Tell whether one of the last files loaded is in this folder, with its size and time.

    That is the cheap test for an older ledger, which does not say what its folder was.
    """
    for name, entry in islice(reversed(ledger.files.items()), _RECENT_FILES):
        file = view.engine.storage.stat(f"{root}/{name}")
        if file and file.size == entry.size and file.modified == entry.modified:
            return True
    return False


def _walk_feed(view: TableView[Ledger], ingest: Ingest) -> Iterator[FileInfo]:
    """Return the files that today's path reaches, one by one and in no order."""
    _, files = walk_landing(view.engine.storage, str(ingest.path), ingest.contract.source)
    return files


def _choose_renaming(
    view: TableView[Ledger], ingest: Ingest, ledger: Ledger, old_root: str | None, new_root: str
) -> Remarking[_Renaming]:
    """Return the function that gives each name in the ledger its name in the new folder.

    A sample of the new folder's files is matched with the ledger by content, to see whether the
    files stayed or were moved. `old_root` is None if the ledger does not know its folder.
    """
    name_if_stayed: _Renaming = _keep_name
    if old_root:
        name_if_stayed = partial(rebase_name, old_folder=old_root, new_folder=new_root)
    matches = list(islice(_match_by_content(view, ingest, ledger, name_if_stayed), _SAMPLE_SIZE))
    if any(name_if_stayed(name) == file.name for name, file in matches):
        return name_if_stayed

    shifts = Counter(_find_shift(name, file.name) for name, file in matches)
    if old_root and are_nested(old_root, new_root):
        # The path was widened or narrowed. The files stayed, unless they were moved along with it.
        # The empty shift means that a file has the same name in the new folder as in the old.
        if _Shift("", "") in shifts:
            return _keep_name
        return name_if_stayed

    for shift, _ in shifts.most_common():
        if old_root is None and shift.lost and shift.gained:
            # Nothing says that the path has changed, and a feed may well repeat a file in a new
            # subfolder.
            continue
        if shift.lost or shift.gained:
            warning = (
                f'Loaded files were found at a new place: "{shift.lost}" is now "{shift.gained}" '
                "in their names."
            )
            yield Remarks(warnings=[warning])
        return partial(_shift_name, shift=shift)

    if not old_root or not any(view.engine.storage.list(old_root)):
        return _keep_name
    # This is another folder. A loaded file that follows it later is recognized as moved.
    return name_if_stayed


def _keep_name(name: str) -> str:
    """Return the name unchanged: the renaming for files that moved along with their folder."""
    return name


def _shift_name(name: str, shift: _Shift) -> str:
    """Return a name with its first folders exchanged. One outside the feed stays as it is.

    With the shift ("2026/", "old/"), "2026/a.csv" becomes "old/a.csv".
    """
    if name.startswith("../"):
        return name
    rest = rebase_name(name, "", shift.lost)
    return posixpath.normpath(shift.gained + rest)


def _match_by_content(
    view: TableView[Ledger], ingest: Ingest, ledger: Ledger, name_if_stayed: _Renaming
) -> Iterator[tuple[str, FileInfo]]:
    """Yield names in the ledger, each with a file in the new folder that has its content.

    A file is hashed only if a delivery has its base name and its size.
    """
    deliveries: list[tuple[str, Entry | Unloaded]] = [
        *ledger.loaded(),
        *ledger.with_fate("retracted", "refused", "lifted"),
    ]
    by_base_name: dict[str, list[tuple[str, Entry | Unloaded]]] = {}
    for name, delivery in deliveries:
        by_base_name.setdefault(posixpath.basename(name), []).append((name, delivery))

    # Digests are cached by name, and the real ledger's names do not fit these files yet.
    digest_cache = Ledger()
    for file in _walk_feed(view, ingest):
        candidates = [
            (name, delivery)
            for name, delivery in by_base_name.get(posixpath.basename(file.name), ())
            if _may_be_same_file(ingest, name, delivery, file, name_if_stayed)
        ]
        if not candidates:
            continue
        digest = take_landing_digest(view.engine.storage, file, digest_cache)
        names = [name for name, delivery in candidates if delivery.digest in (digest, None)]
        if names:
            yield _choose_likeliest_name(names, file, name_if_stayed), file


def _may_be_same_file(
    ingest: Ingest,
    name: str,
    delivery: Entry | Unloaded,
    file: FileInfo,
    name_if_stayed: _Renaming,
) -> bool:
    """Tell, without opening a file, whether it may be a known delivery under a new name.

    The same bytes under a path that gives other column values are other rows, unless the file's
    place or modified time shows it to be the very same file.
    """
    if delivery.size not in (file.size, UNKNOWN_SIZE):
        return False
    if name_if_stayed(name) == file.name:
        return True
    if isinstance(delivery, Entry) and delivery.modified == file.modified:
        return True
    return gives_same_values(name, file.name, ingest.contract.source)


def _choose_likeliest_name(names: list[str], file: FileInfo, name_if_stayed: _Renaming) -> str:
    """Return which of several old names with this content most likely belongs to a file.

    A name that fits without any move wins. Otherwise it is the name whose leading folders need the
    shortest cut to give the file's name.
    """
    for name in names:
        if name_if_stayed(name) == file.name:
            return name
    return min(names, key=lambda name: len(_find_shift(name, file.name).lost))


def _find_shift(old_name: str, new_name: str) -> _Shift:
    """Return the folders in which two names differ, before the ending that they share."""
    old_segments = old_name.split("/")
    new_segments = new_name.split("/")
    while old_segments and new_segments and old_segments[-1] == new_segments[-1]:
        old_segments.pop()
        new_segments.pop()
    lost = "".join(f"{segment}/" for segment in old_segments)
    gained = "".join(f"{segment}/" for segment in new_segments)
    return _Shift(lost, gained)
