"""Finds the domains' folders and the contract files in them."""

import os
from collections.abc import Iterator
from pathlib import Path

from dkops_assets.contracts.documents import SUFFIXES, Unreadable, line_of
from dkops_assets.contracts.loader import Loader
from dkops_assets.contracts.settings import CONTRACT_FOLDERS, Settings, resolve_path
from dkops_assets.errors import ContractError, did_you_mean
from dkops_assets.graph.model import Domain


def find_domains(loader: Loader, settings: Settings) -> dict[str, Domain]:
    if not settings.project.domains:
        is_sound = all(finding.file != loader.label(settings.file) for finding in loader.findings)
        if (
            is_sound
            and not holds_contracts(settings.root)
            and (inner := _domain_folders_in(settings.root))
        ):
            message = f'domains: none is listed, so no contract is read. Write "domains: [{", ".join(inner)}]".'
            loader.report(settings.file, message, 1)
        name = (
            _shared_first_segment(loader, flows := flow_files(settings.root)) or settings.root.name
        )
        return {name: Domain(name, settings.root, flows)}
    domains: dict[str, Domain] = {}
    for index, listed in enumerate(settings.project.domains):

        def report(message: str, index: int = index) -> None:
            loader.report(
                settings.file,
                f"domains[{index}]: {message}",
                line_of(settings.file, ("domains", index)),
            )

        try:
            written = settings.placeholders.fill(str(listed.path or listed.name))
        except ValueError as error:
            report(str(error))
            continue
        folder = loader.relocate(Path(resolve_path(written, settings.root)))
        name = listed.name or folder.name
        if not folder.is_dir():
            nearby = [path.name for path in folder.parent.glob("[!.]*") if path.is_dir()]
            report(f'the folder "{written}" does not exist.{did_you_mean(folder.name, nearby)}')
        elif not holds_contracts(folder) and (inner := _domain_folders_in(folder)):
            report(f'"{written}" holds no contracts. Did you mean "{written}/{inner[0]}"?')
        elif name in domains or any(domain.folder == folder for domain in domains.values()):
            report(f'"{name}" is listed twice. Remove one, or give each its own "name" and "path".')
        else:
            domains[name] = Domain(name, folder, flow_files(folder), listed.external)
    return domains


def contract_files(folder: Path) -> list[Path]:
    found = []
    for parent, _, files in _walk(str(folder)):
        found += [
            Path(parent, name)
            for name in files
            if _is_visible(name) and name.lower().endswith(SUFFIXES)
        ]
    return sorted(found, key=str)


def flow_files(domain_folder: Path) -> tuple[Path, ...]:
    """The settings file of each `flows/<tier>/<flow>` folder, whether or not it exists."""
    found = []
    root = str(domain_folder / "flows")
    for parent, folders, files in _walk(root):
        settings = next(
            (name for suffix in SUFFIXES if (name := f"settings{suffix}") in files), None
        )
        depth = parent[len(root) :].count(os.sep)
        if depth and (settings or (depth == 2 and any(map(_is_visible, files)))):
            found.append(Path(parent, settings or "settings.yaml"))
            folders.clear()
    return tuple(found)


def _walk(root: str) -> Iterator[tuple[str, list[str], list[str]]]:
    """Visible folders in order, through links, each once. One that cannot be listed is an error, never empty."""

    def refuse(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError | NotADirectoryError):
            raise ContractError(f"{error.filename} cannot be listed: {error.strerror}.") from error

    seen = set()
    for parent, folders, files in os.walk(root, onerror=refuse, followlinks=True):
        status = os.stat(parent)
        is_new = (identity := (status.st_dev, status.st_ino or parent)) not in seen
        seen.add(identity)
        folders[:] = sorted(filter(_is_visible, folders)) if is_new else []
        if is_new:
            yield parent, folders, files


def holds_contracts(folder: Path) -> bool:
    return any(os.path.isdir(folder / name) for name in CONTRACT_FOLDERS)


def _domain_folders_in(folder: Path) -> list[str]:
    inner = [*folder.glob("[!.]*"), *folder.glob("contracts/[!.]*")]
    return sorted(path.relative_to(folder).as_posix() for path in inner if holds_contracts(path))


def _is_visible(name: str) -> bool:
    return not name.startswith((".", "~$", "__"))


def _shared_first_segment(loader: Loader, flows: tuple[Path, ...]) -> str | None:
    segments = set()
    for file in flows:
        try:
            outputs = loader.peek(file)["data_contract"]["outputs"]
            segments |= {output["path"].split("/")[0] for output in outputs if output.get("path")}
        except (Unreadable, KeyError, TypeError, AttributeError):
            continue  # reported when the flow is loaded
    segment = segments.pop() if len(segments) == 1 else ""
    return segment if segment.replace("-", "_").isidentifier() else None
