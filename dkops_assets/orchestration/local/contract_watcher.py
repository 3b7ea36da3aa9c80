"""Notices edits of a project's contracts, so that `dkops dev` can have Dagster reload them."""

import os
from collections.abc import Iterator
from pathlib import Path

import watchfiles

from dkops_assets.contracts.documents import SUFFIXES
from dkops_assets.contracts.settings import CONTRACT_FOLDERS
from dkops_assets.graph.functions.loading import FUNCTIONS_FOLDER
from dkops_assets.graph.project import Project

_WAIT_MILLISECONDS = 1000
_WATCHED_SUFFIXES = (*SUFFIXES, ".sql", ".py")

# What happened to which paths.
_Changes = set[tuple[watchfiles.Change, str]]


class ContractWatcher:
    """Watches the files that a project was loaded from, and the folders where new ones may appear.

    Each folder is watched by itself. Watching the whole project would include the lake and
    Landing, whose many folders can exhaust the system's limit on watches.

    Attributes:
        project: The project to watch. Replace it after a reload, as it may have new domains.
    """

    def __init__(self, project: Project) -> None:
        self.project = project

    def watch(self) -> Iterator[bool]:
        """Yield whether a contract has changed, at least about once a second. This never ends."""
        has_changed = False
        while True:
            folders = self._find_folders()
            try:
                for changes in _watch_folders(folders):
                    if self._find_folders() != folders or _has_lost_folder(changes, folders):
                        break
                    yield has_changed or self._has_edited_contract(changes)
                    has_changed = False
            except FileNotFoundError:  # A folder was deleted just after it was found.
                pass
            # A folder came or went. That is reported only once the new folders are watched, so
            # that a file which is written into one during the reload is not missed.
            has_changed = True

    def _find_folders(self) -> set[Path]:
        """Return the real path of each existing folder that holds a contract, or may get one."""
        folders = {self.project.settings.root}
        for file in self.project.files:
            folders.add(file.parent)
            folders.add(file.resolve().parent)  # The file may be a link.
        for top_folder in self._top_folders():
            folders |= _find_folder_tree(top_folder)
        return {folder.resolve() for folder in folders if folder.is_dir()}

    def _top_folders(self) -> list[Path]:
        """Return the folders for contracts and functions, such as `tables/`, existing or not."""
        folders = [self.project.settings.root / FUNCTIONS_FOLDER]
        for domain in self.project.graph.domains.values():
            folders.append(domain.folder / FUNCTIONS_FOLDER)
            folders.extend(domain.folder / name for name in CONTRACT_FOLDERS)
        return folders

    def _has_edited_contract(self, changes: _Changes) -> bool:
        """Tell whether a changed file is one that the project was loaded from, or could be next."""
        if not changes:
            return False
        loaded_files = {file.resolve() for file in self.project.files}
        for _, changed_path in changes:
            path = Path(changed_path)
            if path.resolve() in loaded_files:
                return True
            # The project's own folder is watched for dkops.yaml, and may hold unrelated files too.
            if path.parent == self.project.settings.root or _is_ignored(path.name):
                continue
            if path.suffix.lower() in _WATCHED_SUFFIXES:
                return True
        return False


def _watch_folders(folders: set[Path]) -> Iterator[_Changes]:
    """Yield each batch of changes in these folders, or an empty one after a second without any."""
    return watchfiles.watch(
        *folders,
        # With a filter, watchfiles yields nothing for as long as another file, such as a log,
        # keeps changing.
        watch_filter=None,
        recursive=False,
        rust_timeout=_WAIT_MILLISECONDS,
        yield_on_timeout=True,
        ignore_permission_denied=True,
    )


def _has_lost_folder(changes: _Changes, folders: set[Path]) -> bool:
    """Tell whether a watched folder, or one above it, was deleted or moved away.

    A watch does not pass to a new folder of the same name, as a switch of git branches makes one.
    """
    deleted = {Path(path) for change, path in changes if change == watchfiles.Change.deleted}
    if not deleted:
        return False
    return any(deleted.intersection([folder, *folder.parents]) for folder in folders)


def _find_folder_tree(top_folder: Path) -> set[Path]:
    """Return the real paths of a folder and those below it. Each link is followed once."""
    folders = set()
    for parent, subfolders, _ in os.walk(top_folder, followlinks=True):
        folder = Path(parent).resolve()
        if folder in folders:
            subfolders.clear()
            continue
        folders.add(folder)
        subfolders[:] = [name for name in subfolders if not _is_ignored(name)]
    return folders


def _is_ignored(name: str) -> bool:
    """Tell whether a file or folder is hidden, or is the cache that running a Python flow makes."""
    return name.startswith(".") or name == "__pycache__"
