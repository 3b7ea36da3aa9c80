"""`dkops init`."""

import shlex
from pathlib import Path

from dkops_assets.authoring.starter import IGNORED, start_project
from dkops_assets.cli.invocation import Invocation, command
from dkops_assets.contracts.settings import is_project
from dkops_assets.errors import ContractError


@command("init")
def init_command(invocation: Invocation) -> None:
    """Make a folder a project of one domain. No file is overwritten."""
    root = Path(invocation.folder or ".").expanduser()
    if root.exists() and not root.is_dir():
        raise ContractError(f"{root} is a file. Name a folder with --project.")
    if not invocation.folder and not is_project(root) and is_project(root / "contracts"):
        raise ContractError(
            "./contracts is already a project, and a new one here would hide it. Use --project DIR."
        )
    files = start_project(root)
    created = [name for name, is_new in files.items() if is_new]
    for name in files:
        invocation.say(f"{'created' if name in created else 'kept   '} {root / name}")
    if ".gitignore" not in created and ".lake" not in (root / ".gitignore").read_text(
        "utf-8", "replace"
    ):
        invocation.say(
            f"\nAdd these lines to .gitignore, so that no data is committed: {' '.join(IGNORED)}"
        )
    project = f" --project {shlex.quote(str(root))}" if invocation.folder else ""
    feed = root / "landing" / "orders"
    invocation.say(
        f"\nPut files in a folder such as {feed}, then: dkops infer {shlex.quote(str(feed))}{project}"
    )
    invocation.emit({"created": created, "kept": [name for name in files if name not in created]})
