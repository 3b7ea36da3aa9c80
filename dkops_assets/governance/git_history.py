"""Loads a project as it was at a git ref, for `dkops check --against`.

`git archive` gives the commit's files, and the contracts among them are written to a temporary
folder, the mirror. The mirror repeats the repository's absolute path, so that relative paths in
contracts work in it. The work tree and the index are never touched.
"""

import os
import re
import subprocess
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO

from dkops_assets.contracts.documents import MAX_BYTES, SUFFIXES
from dkops_assets.contracts.loader import Loader
from dkops_assets.contracts.settings import CONTRACT_FOLDERS, is_project
from dkops_assets.errors import ContractError, EngineError
from dkops_assets.graph.project import Project, read_project

# Git sets these for its hooks, and they would send every call to the hook's repository.
_HOOK_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")


@dataclass(frozen=True)
class Past:
    """A project as it was at an earlier commit.

    Attributes:
        project: None if the project did not exist yet.
        elsewhere: The domains in other repositories, where the ref means nothing. They are loaded
            as they are now.
    """

    project: Project | None
    elsewhere: tuple[str, ...]


@contextmanager
def load_project_at(project: Project, ref: str, folder: Path) -> Iterator[Past]:
    """Load a project as it was at a git ref. Its files exist until the `with` block ends.

    Args:
        project: The project as it is now.
        ref: A commit, branch or tag.
        folder: Any folder of the repository in which `ref` is looked up.

    Raises:
        ContractError: The folder is in no repository, or the ref names no commit.
        EngineError: Git is missing, or cannot read the repository.
    """
    repository = _find_repository(folder)
    if not repository:
        raise ContractError(
            f"--against needs git history, and {folder} is not in a git repository."
        )
    commit = _resolve_commit(repository, ref)
    elsewhere = tuple(
        domain.name
        for domain in project.graph.domains.values()
        if _find_repository(domain.folder) != repository
    )
    with tempfile.TemporaryDirectory(prefix="dkops-") as mirror_name:
        mirror = Path(mirror_name).resolve()
        relocate = partial(_relocate_path, mirror, repository)
        _export_contracts(repository, commit, relocate(repository))
        root = relocate(project.settings.root)
        past_project = None
        if is_project(root):
            past_project = read_project(Loader(root, relocate=relocate), project.settings.env)
        yield Past(past_project, elsewhere)


def _relocate_path(mirror: Path, repository: Path, path: Path) -> Path:
    """Return where a path is read: in the mirror if it lies in the repository, else in place.

    With the mirror `/tmp/m`, `/repo/sales` is read at `/tmp/m/repo/sales`. A path that already
    starts with the mirror is first turned back into the real one, since a relative path in a
    mirrored contract may lead out of the repository.
    """
    if path.is_relative_to(mirror):
        path = Path(mirror.anchor) / path.relative_to(mirror)
    real_path = path.resolve()
    if _find_repository(real_path) != repository:
        return real_path
    return mirror / real_path.relative_to(real_path.anchor)


def _find_repository(path: Path) -> Path | None:
    """Return the top folder of the innermost git repository that holds a path."""
    path = path.resolve()
    for folder in (path, *path.parents):
        if os.path.exists(folder / ".git"):
            return folder
    return None


def _resolve_commit(repository: Path, ref: str) -> str:
    """Return the hash of the commit that a ref names, or raise ContractError."""
    # On standard input a ref cannot pass for an option. An unknown one comes back with "missing".
    with _start_git(repository, "cat-file", "--batch-check=%(objectname)") as git:
        answer = _finish_git(git, repository, os.fsencode(f"{ref}^{{commit}}\n"))
    if not re.fullmatch(rb"[0-9a-f]+\n", answer):
        raise ContractError(
            f'"{ref}" is not a commit, branch or tag of {repository}. '
            "In a shallow clone, `git fetch` it first."
        )
    return answer.decode().strip()


def _export_contracts(repository: Path, commit: str, target: Path) -> None:
    """Write a commit's contracts, queries and symbolic links under the target folder."""
    # `git archive` obeys `.gitattributes`, where `export-ignore` would hide a contract and
    # `export-subst` would edit one. So git is told to look for them in an empty work tree.
    with tempfile.TemporaryDirectory(prefix="dkops-") as empty_folder:
        arguments = (
            f"--git-dir={repository / '.git'}",
            f"--work-tree={empty_folder}",
            "-c",
            f"core.attributesFile={os.devnull}",
            "archive",
            "--worktree-attributes",
            "--format=tar",
            commit,
        )
        # Git would also find attributes in the index, and in the machine's own file.
        missing_index = os.path.join(empty_folder, "index")
        variables = {"GIT_INDEX_FILE": missing_index, "GIT_ATTR_NOSYSTEM": "1"}
        with _start_git(Path(empty_folder), *arguments, **variables) as git:
            assert git.stdout
            # tarfile cannot read the archive of an empty commit. If git failed, its status tells.
            with suppress(tarfile.ReadError):
                _extract_contracts(git.stdout, target)
            _finish_git(git, repository)


def _extract_contracts(tar_stream: IO[bytes], target: Path) -> None:
    """Write a tar stream's symbolic links, and the files that may be contracts, under a folder."""
    links = {}
    with tarfile.open(fileobj=tar_stream, mode="r|") as archive:
        for member in archive:
            name = Path(member.name)
            if name.is_absolute() or ".." in name.parts:
                continue
            path = target / name
            if member.issym():
                links[path] = member.linkname
            elif member.isfile() and member.size <= MAX_BYTES and _may_be_contract(name):
                content = archive.extractfile(member)
                assert content
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content.read())
    # Links are made last, so that no file is written through one.
    for path, destination in links.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(destination)


def _may_be_contract(path: Path) -> bool:
    """Tell whether a file of the commit may be a contract or a query, and so must be extracted.

    A JSON file under a `landing` folder is taken for data, unless its path also has a folder of
    contracts, such as `tables`.
    """
    suffix = path.suffix.lower()
    is_delivery = "landing" in path.parts and set(CONTRACT_FOLDERS).isdisjoint(path.parts)
    if is_delivery and suffix == ".json":
        return False
    return suffix in (*SUFFIXES, ".sql")


def _start_git(folder: Path, *arguments: str, **variables: str) -> subprocess.Popen[bytes]:
    """Start git in a folder, with pipes for its three streams and extra environment variables."""
    environment = {name: value for name, value in os.environ.items() if name not in _HOOK_VARIABLES}
    try:
        return subprocess.Popen(
            ["git", *arguments],
            cwd=folder,
            env=environment | variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
    except FileNotFoundError as error:
        raise EngineError("--against needs git, which is not on the PATH. Install it.") from error


def _finish_git(git: subprocess.Popen[bytes], repository: Path, stdin: bytes = b"") -> bytes:
    """Wait for git and return its unread output. Raise EngineError if it failed."""
    output, errors = git.communicate(stdin)
    if git.returncode:
        cause = errors.decode(errors="replace").strip()
        raise EngineError(f"git cannot read {repository}: {cause}")
    return output
