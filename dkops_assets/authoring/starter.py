"""The files with which a project starts."""

from pathlib import Path

from dkops_assets.authoring.json_schema import schema_file, schema_files
from dkops_assets.contracts.settings import SETTINGS_FILES

_PROJECT_FILE = f"""\
# yaml-language-server: $schema={schema_file("project")}
# Without "domains", this folder is one domain, named after it. Every key is optional.
timezone: UTC
environments:
  local:
    paths:
      landing: landing # files arrive here, one folder a feed
      lake: .lake # the Delta tables
"""
IGNORED = ("/landing/", "/.lake/", "/.dkops/", "__pycache__/")


def create_file(path: Path, text: str) -> bool:
    """False if something is there already, which is then left as it is."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("x", encoding="utf-8", newline="\n") as file:
            file.write(text)
    except FileExistsError:
        return False
    return True


def start_project(root: Path) -> dict[str, bool]:
    """For each file, whether it was created. None is overwritten."""
    # A second settings file would take precedence over the one that is there.
    settings = next((name for name in SETTINGS_FILES if (root / name).exists()), SETTINGS_FILES[0])
    files = {
        settings: _PROJECT_FILE,
        ".gitignore": "".join(f"{line}\n" for line in IGNORED),
        **schema_files(),
    }
    created = {name: create_file(root / name, text) for name, text in files.items()}
    if created[settings]:
        (root / "landing").mkdir(exist_ok=True)
    return created
