"""Loads a project as it was at a git ref, from a temporary copy. The work tree and the index are never touched."""

import os
import re
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from dkops_assets.contracts.documents import MAX_BYTES, SUFFIXES
from dkops_assets.contracts.loader import Loader
from dkops_assets.contracts.settings import CONTRACT_FOLDERS, is_project
from dkops_assets.errors import ContractError, EngineError
from dkops_assets.graph.project import Project, read_project

# Git sets these for its hooks, and they would send every call to the hook's repository.
_HOOK_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
_SYMLINK = b"120000"


@dataclass(frozen=True)
class Past:
    project: Project | None  # None if it did not exist yet
    elsewhere: tuple[
        str, ...
    ]  # domains in other repositories, where the ref means nothing; taken as they are now


@contextmanager
def project_at(project: Project, ref: str, folder: Path) -> Iterator[Past]:
    """`ref` is looked up in the repository that holds `folder`."""
    if not (repository := _repository_of(folder)):
        raise ContractError(
            f"--against needs git history, and {folder} is not in a git repository."
        )
    commit = _commit(repository, ref)
    with tempfile.TemporaryDirectory(prefix="dkops-") as name:
        mirror = Path(name).resolve()

        def mirrored(path: Path) -> Path:
            return mirror / path.relative_to(path.anchor)

        def relocate(path: Path) -> Path:
            real = (
                Path(mirror.anchor) / path.relative_to(mirror)
                if path.is_relative_to(mirror)
                else path
            ).resolve()
            return mirrored(real) if _repository_of(real) == repository else real

        _export(repository, commit, mirrored(repository))
        root, domains = relocate(project.settings.root), project.graph.domains.values()
        elsewhere = tuple(
            domain.name for domain in domains if _repository_of(domain.folder) != repository
        )
        then = (
            read_project(Loader(root, relocate=relocate), project.settings.env)
            if is_project(root)
            else None
        )
        yield Past(then, elsewhere)


def _repository_of(path: Path) -> Path | None:
    path = path.resolve()
    return next(
        (folder for folder in (path, *path.parents) if os.path.exists(folder / ".git")), None
    )


def _commit(repository: Path, ref: str) -> str:
    # On standard input a ref cannot pass for an option. One that is not found comes back with "missing".
    found = _git(
        repository,
        "cat-file",
        "--batch-check=%(objectname)",
        feed=os.fsencode(f"{ref}^{{commit}}\n"),
    )
    if not re.fullmatch(rb"[0-9a-f]+\n", found):
        raise ContractError(
            f'"{ref}" is not a commit, branch or tag of {repository}. In a shallow clone, `git fetch` it first.'
        )
    return found.decode().strip()


def _export(repository: Path, commit: str, target: Path) -> None:
    entries = []
    for entry in filter(None, _git(repository, "ls-tree", "-r", "-l", "-z", commit).split(b"\0")):
        details, _, name = entry.partition(b"\t")
        mode, kind, blob, size = details.split()
        path = Path(os.fsdecode(name))
        wanted = mode == _SYMLINK or _may_be_contract(path)
        if kind == b"blob" and wanted and int(size) <= MAX_BYTES and ".." not in path.parts:
            entries.append((mode, blob, target / path))
    contents = _git(
        repository, "cat-file", "--batch", feed=b"".join(blob + b"\n" for _, blob, _ in entries)
    )
    links, end = [], -1
    for mode, _, path in entries:
        start = contents.index(b"\n", end + 1) + 1
        end = start + int(contents[end + 1 : start].split()[2])
        path.parent.mkdir(parents=True, exist_ok=True)
        if mode == _SYMLINK:
            links.append((path, os.fsdecode(contents[start:end])))
        else:
            path.write_bytes(contents[start:end])
    for path, points_to in links:  # last, so that nothing is written through one
        path.symlink_to(points_to)


def _may_be_contract(path: Path) -> bool:
    """Sample deliveries are JSON too, and there may be many."""
    is_data = "landing" in path.parts and not set(CONTRACT_FOLDERS).intersection(path.parts)
    return path.suffix.lower() in (*SUFFIXES, ".sql") and not (
        is_data and path.suffix.lower() == ".json"
    )


def _git(repository: Path, *arguments: str, feed: bytes = b"") -> bytes:
    environment = {name: value for name, value in os.environ.items() if name not in _HOOK_VARIABLES}
    try:
        done = subprocess.run(
            ["git", *arguments], cwd=repository, env=environment, input=feed, capture_output=True
        )
    except FileNotFoundError as error:
        raise EngineError("--against needs git, which is not on the PATH. Install it.") from error
    if done.returncode:
        raise EngineError(
            f"git cannot read {repository}: {done.stderr.decode(errors='replace').strip()}"
        )
    return done.stdout
