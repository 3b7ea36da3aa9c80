"""Writes the files with which a project starts, for `dkops init` and the Dagster component."""

from pathlib import Path

from dkops_assets.authoring.json_schema import render_schema_files, schema_file_path
from dkops_assets.contracts.settings import SETTINGS_FILES

_PROJECT_FILE = f"""\
# yaml-language-server: $schema={schema_file_path("project")}
# Without "domains", this folder is one domain, named after it. Every key is optional.
timezone: UTC
environments:
  local:
    paths:
      landing: landing # files arrive here, one folder a feed
      lake: .lake # the Delta tables
"""
# The lines of a new .gitignore.
GITIGNORE_LINES = ("/landing/", "/.lake/", "/.dkops/", "__pycache__/")


def create_file(path: Path, text: str) -> bool:
    """Write a new file, and return True. If the path exists, leave it alone and return False."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("x", encoding="utf-8", newline="\n") as file:
            file.write(text)
    except FileExistsError:
        return False
    return True


def start_project(root: Path) -> dict[str, bool]:
    """Create the project file, `.gitignore` and the editors' schemas in a folder.

    No file is overwritten. A project that is new also gets an empty `landing` folder.

    Returns:
        For each file, by its path relative to `root`, whether it was created.
    """
    project_file = _choose_project_file(root)
    texts = {
        project_file: _PROJECT_FILE,
        ".gitignore": "".join(f"{line}\n" for line in GITIGNORE_LINES),
        **render_schema_files(),
    }
    was_created = {}
    for name, text in texts.items():
        was_created[name] = create_file(root / name, text)
    if was_created[project_file]:
        (root / "landing").mkdir(exist_ok=True)
    return was_created


def _choose_project_file(root: Path) -> str:
    """Return the name of the folder's project file, or the default name if it has none.

    A second project file must not be created, as it would take precedence over the first.
    """
    for name in SETTINGS_FILES:
        if (root / name).exists():
            return name
    return SETTINGS_FILES[0]
