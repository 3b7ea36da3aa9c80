"""Keeps a copy of a project's contracts from the last time that all of them could be loaded.

A run's process loads the contracts afresh, and must find the assets, checks and jobs that its code
location has shown. `outline.py` builds those from this copy while a file is broken.
"""

import json
import logging
import os
import tempfile
from pathlib import Path

from dkops_assets.contracts.documents import SUFFIXES, UnreadableDocument, read_text
from dkops_assets.graph.project import Project

_FILE_NAME = "last_loaded.json"


def remember_contracts(project: Project) -> None:
    """Store the texts of a project's YAML and JSON files, unless they are stored already.

    A project in a read-only folder gets no copy. Its files do not change under a code location.
    """
    home = project.settings.home
    files = [file for file in project.files if file.suffix.lower() in SUFFIXES]
    try:
        texts = {file: read_text(file) for file in files}
        if texts == recall_contracts(project):
            return
        home.mkdir(exist_ok=True)
        # Only the owner can read a temporary file, which matters if a contract holds a secret.
        with tempfile.NamedTemporaryFile("w", dir=home, suffix=".tmp", delete=False) as copy:
            json.dump({project.label(file): text for file, text in texts.items()}, copy)
        os.replace(copy.name, home / _FILE_NAME)
    except (OSError, UnreadableDocument) as error:
        logging.getLogger(__name__).info("No copy of the contracts is kept in %s: %s", home, error)


def recall_contracts(project: Project) -> dict[Path, str]:
    """Return the stored text of each file. A copy that is missing or damaged has none."""
    try:
        texts = json.loads((project.settings.home / _FILE_NAME).read_bytes())
    except (OSError, ValueError):
        return {}
    return {resolve_label(project, label): text for label, text in texts.items()}


def resolve_label(project: Project, label: str) -> Path:
    """Return the path of a file that is named as in messages, relative to the project."""
    return Path(os.path.normpath(project.settings.root / label))
