"""Keeps a copy of a project's contracts from the last time that all of them could be loaded.

A run's process loads the contracts afresh, and must find the assets, checks and jobs that its code
location has shown. `outline.py` builds those from this copy while a file is broken.
"""

import logging
import os
import tempfile
from pathlib import Path

from pydantic import TypeAdapter

from dkops_assets.contracts.documents import SUFFIXES, UnreadableDocument, read_text
from dkops_assets.contracts.settings import Settings
from dkops_assets.graph.project import Project
from dkops_assets.orchestration.names import short_hash

# The copy's content: each file's text, by the file's path relative to the project.
_TEXTS = TypeAdapter(dict[str, str])


def remember_contracts(project: Project) -> None:
    """Store the texts of a project's YAML and JSON files, unless they are stored already.

    The definitions load without a copy, so a failure to store one is only logged.
    """
    copy = _locate_copy(project.settings)
    files = [file for file in project.files if file.suffix.lower() in SUFFIXES]
    try:
        texts = {file: read_text(file) for file in files}
        if texts != recall_contracts(project):
            labelled = {project.label(file): text for file, text in texts.items()}
            _write_privately(copy, _TEXTS.dump_json(labelled))
    except (OSError, ValueError, UnreadableDocument) as error:
        logging.getLogger(__name__).info("No copy of the contracts is kept in %s: %s", copy, error)


def recall_contracts(project: Project) -> dict[Path, str]:
    """Return the stored text of each file. A copy that is missing or damaged has none."""
    try:
        texts = _TEXTS.validate_json(_locate_copy(project.settings).read_bytes())
    except (OSError, ValueError):
        return {}
    return {resolve_label(project, label): text for label, text in texts.items()}


def resolve_label(project: Project, label: str) -> Path:
    """Return the path of a file that is named as in messages, relative to the project."""
    return Path(os.path.normpath(project.settings.root / label))


def _locate_copy(settings: Settings) -> Path:
    """Return the copy's path: in the project's `.dkops/`, or in DAGSTER_HOME if that is read-only.

    A folder that is mounted read-only can still be edited from outside.
    """
    nearest_folder = settings.home if settings.home.exists() else settings.root
    dagster_home = os.environ.get("DAGSTER_HOME")
    if os.access(nearest_folder, os.W_OK) or not dagster_home:
        return settings.home / "last_loaded.json"
    name = f"last_loaded-{short_hash(str(settings.root))}.json"
    return Path(dagster_home).expanduser() / "dkops" / name


def _write_privately(file: Path, content: bytes) -> None:
    """Replace a file in one step, by one that only its owner can read. It may hold a secret."""
    file.parent.mkdir(exist_ok=True)
    descriptor, draft = tempfile.mkstemp(dir=file.parent, suffix=".tmp")
    try:
        with open(descriptor, "wb") as stream:
            stream.write(content)
        os.replace(draft, file)
    finally:
        Path(draft).unlink(missing_ok=True)
