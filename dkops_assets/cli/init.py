"""`dkops init`."""

import shlex
from pathlib import Path

from dkops_assets.cli.invocation import Invocation, command
from dkops_assets.contracts.json_schema import schema_file, schema_files
from dkops_assets.contracts.settings import is_project
from dkops_assets.errors import ContractError

_PROJECT_FILE = f"""\
# yaml-language-server: $schema={schema_file("project")}
# This folder is one domain, named after it. Every key is optional.
timezone: UTC
environments:
  local:
    paths:
      landing: landing # files arrive here, one folder a feed
      lake: .lake # the Delta tables
"""
_IGNORED = ("/landing/", "/.lake/", "/.dkops/", "__pycache__/")
_SETTINGS = ("dkops.yaml", "dkops.yml", "dkops.json", "config.json", "config/config.json")


def create_file(path: Path, text: str) -> bool:
    """False if something is there already, which is then left as it is."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("x", encoding="utf-8", newline="\n") as file:
            file.write(text)
    except FileExistsError:
        return False
    return True


@command("init")
def init_command(invocation: Invocation) -> None:
    """Make a folder a project of one domain. No file is overwritten."""
    root = Path(invocation.folder or ".").expanduser()
    if root.exists() and not root.is_dir():
        raise ContractError(f"{root} is a file. Name a folder with --project.")
    if not invocation.folder and not is_project(root) and is_project(root / "contracts"):
        raise ContractError("./contracts is already a project, and a new one here would hide it. Use --project DIR.")
    # A second settings file would take precedence over the one that is there.
    settings = next((name for name in _SETTINGS if (root / name).exists()), _SETTINGS[0])
    files = {settings: _PROJECT_FILE, ".gitignore": "".join(f"{line}\n" for line in _IGNORED), **schema_files()}
    created = [name for name, text in files.items() if create_file(root / name, text)]
    if settings in created:
        (root / "landing").mkdir(exist_ok=True)
    for name in files:
        invocation.say(f"{'created' if name in created else 'kept   '} {root / name}")
    if ".gitignore" not in created and ".lake" not in (root / ".gitignore").read_text("utf-8", "replace"):
        invocation.say(f"\nAdd these lines to .gitignore, so that no data is committed: {' '.join(_IGNORED)}")
    project = f" --project {shlex.quote(str(root))}" if invocation.folder else ""
    feed = root / "landing" / "orders"
    invocation.say(f"\nPut files in a folder such as {feed}, then: dkops infer {shlex.quote(str(feed))}{project}")
    invocation.emit({"created": created, "kept": [name for name in files if name not in created]})
