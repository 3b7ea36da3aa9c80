"""Follows a project's files on disk, for a sensor whose code location is not reloaded on edits."""

from pathlib import Path
from threading import Lock

from dkops_assets.contracts.documents import SUFFIXES
from dkops_assets.contracts.loader import Loader
from dkops_assets.contracts.settings import CONTRACT_FOLDERS, SETTINGS_FILES
from dkops_assets.graph.building.discovery import find_contract_files
from dkops_assets.graph.functions.loading import FUNCTIONS_FOLDER
from dkops_assets.graph.project import Project, read_project

_WATCHED_SUFFIXES = (*SUFFIXES, ".sql", ".py")
_POLICY_FILES = tuple(f"governance{suffix}" for suffix in SUFFIXES)

# For each file that exists, its size and the times at which its content and its entry changed.
_FileStamps = dict[Path, tuple[int, int, int]]


class CurrentContracts:
    """Gives a project as a run that started now would load it, and loads it only after an edit."""

    def __init__(self, project: Project) -> None:
        self._project = project
        # None until the first call, as a file may have changed since the project was loaded.
        self._stamps: _FileStamps | None = None
        self._lock = Lock()

    def load(self) -> Project:
        """Return the project with today's files. What cannot be loaded is in its `mistakes`.

        Raises:
            ContractError: A folder of contracts cannot be listed.
        """
        with self._lock:
            stamps = _stamp_files(self._project)
            # The project file may name a folder or a policy that is missing, and so has no stamp.
            if stamps != self._stamps or None in self._project.unloadable:
                loader = Loader(self._project.settings.root)
                self._project = read_project(loader, self._project.requested_env)
                self._stamps = stamps
            return self._project


def _stamp_files(project: Project) -> _FileStamps:
    """Return a stamp of each file that the project was loaded from, or would be loaded from now."""
    root = project.settings.root
    files = {*project.files, *(root / name for name in (*SETTINGS_FILES, *_POLICY_FILES))}
    folders = {root / FUNCTIONS_FOLDER}
    for domain in project.graph.domains.values():
        folders.update(domain.folder / name for name in (*CONTRACT_FOLDERS, FUNCTIONS_FOLDER))
    for folder in folders:
        files.update(find_contract_files(folder, _WATCHED_SUFFIXES))
    stamps = {}
    for file in files:
        try:
            status = file.stat()
        except OSError:
            continue  # Loading reports a file that is needed and cannot be read.
        stamps[file] = (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return stamps
