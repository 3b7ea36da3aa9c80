"""Notices edits of a project's contracts, so that `dkops dev` can have Dagster reload them."""

import os
from collections.abc import Iterator
from pathlib import Path

import watchfiles

from dkops_assets.contracts.documents import SUFFIXES
from dkops_assets.contracts.settings import CONTRACT_FOLDERS
from dkops_assets.graph.project import Project

_WAIT_MILLISECONDS = 1000
_WATCHED_SUFFIXES = (*SUFFIXES, ".sql", ".py")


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
        """Yield True after each edit, and False after each second without one. This never ends."""
        has_changed = False
        while True:
            folders = self._find_folders()
            try:
                for changes in self._watch_folders(folders):
                    if self._find_folders() != folders:
                        break
                    yield has_changed or bool(changes)
                    has_changed = False
            except FileNotFoundError:  # A folder was deleted just after it was found.
                pass
            # A folder came or went. That is reported only once the new folders are watched, so
            # that a file which is written into one during the reload is not missed.
            has_changed = True

    def _watch_folders(self, folders: set[Path]) -> Iterator[set[tuple[watchfiles.Change, str]]]:
        """Yield each batch of changed contracts in these folders, or an empty one each second."""
        return watchfiles.watch(
            *folders,
            watch_filter=self._is_contract,
            recursive=False,
            rust_timeout=_WAIT_MILLISECONDS,
            yield_on_timeout=True,
            ignore_permission_denied=True,
        )

    def _find_folders(self) -> set[Path]:
        """Return the real path of each existing folder that holds a contract, or may get one."""
        folders = {self.project.settings.root}
        for file in self.project.files:
            folders.add(file.parent)
            folders.add(file.resolve().parent)  # The file may be a link.
        for top_folder in self._top_folders():
            for parent, subfolders, _ in os.walk(top_folder):
                subfolders[:] = [name for name in subfolders if not _is_ignored(name)]
                folders.add(Path(parent))
                folders.update(Path(parent, name) for name in subfolders)  # Links are not walked.
        return {folder.resolve() for folder in folders if folder.is_dir()}

    def _top_folders(self) -> list[Path]:
        """Return each domain's folders for contracts, such as `tables/`, existing or not."""
        folders: list[Path] = []
        for domain in self.project.graph.domains.values():
            folders.extend(domain.folder / name for name in CONTRACT_FOLDERS)
        return folders

    def _is_contract(self, _change: watchfiles.Change, changed_path: str) -> bool:
        """Tell whether a changed file is one that the project was loaded from, or could be next."""
        path = Path(changed_path)
        if any(path.resolve() == file.resolve() for file in self.project.files):
            return True
        if _is_ignored(path.name) or path.suffix.lower() not in _WATCHED_SUFFIXES:
            return False
        # The project's own folder is watched for dkops.yaml, and may hold unrelated files too.
        return path.parent != self.project.settings.root


def _is_ignored(name: str) -> bool:
    """Tell whether a file or folder is hidden, or is the cache that running a Python flow makes."""
    return name.startswith(".") or name == "__pycache__"
