"""Finds the domains' folders, and the contract files in them, before the graph is built."""

import os
from collections.abc import Iterator
from pathlib import Path

from dkops_assets.contracts.documents import (
    SUFFIXES,
    UnreadableDocument,
    find_field_line,
    parse_document,
)
from dkops_assets.contracts.loader import Loader
from dkops_assets.contracts.models.project import DomainRef
from dkops_assets.contracts.settings import CONTRACT_FOLDERS, Settings, resolve_path
from dkops_assets.errors import ContractError, did_you_mean
from dkops_assets.graph.model import Domain


def find_domains(loader: Loader, settings: Settings) -> dict[str, Domain]:
    """Return the project's domains by name. A wrong entry in `domains` is reported and left out."""
    if not settings.project.domains:
        only_domain = _make_root_domain(loader, settings)
        return {only_domain.name: only_domain}
    domains: dict[str, Domain] = {}
    for index, entry in enumerate(settings.project.domains):
        try:
            domain = _make_listed_domain(loader, settings, entry, domains)
        except ValueError as error:
            line = find_field_line(settings.file, ("domains", index))
            loader.report(settings.file, f"domains[{index}]: {error}", line)
        else:
            domains[domain.name] = domain
    return domains


def _make_root_domain(loader: Loader, settings: Settings) -> Domain:
    """Return the project's own folder as the one domain of a project that lists none.

    If the contracts are in subfolders, the user forgot to list those, and that is reported.

    The domain is named as the paths of its flows' outputs begin, or else after the folder.
    """
    project_file = loader.label(settings.file)
    has_mistakes = any(finding.file == project_file for finding in loader.findings)
    if not has_mistakes and not holds_contracts(settings.root):
        subfolders = find_domain_folders(settings.root)
        if subfolders:
            message = (
                "domains: none is listed, so no contract is read. "
                f'Write "domains: [{", ".join(subfolders)}]".'
            )
            loader.report(settings.file, message, 1)
    flows = flow_files(settings.root)
    name = _find_domain_in_output_paths(loader, flows) or settings.root.name
    return Domain(name, settings.root, flows)


def _make_listed_domain(
    loader: Loader, settings: Settings, entry: DomainRef, earlier_domains: dict[str, Domain]
) -> Domain:
    """Return the domain of one entry in `domains`, or raise ValueError with the user's mistake."""
    written_path = settings.placeholders.fill(str(entry.path or entry.name))
    folder = loader.relocate(Path(resolve_path(written_path, settings.root)))
    name = entry.name or folder.name
    if not folder.is_dir():
        siblings = [path.name for path in folder.parent.glob("[!.]*") if path.is_dir()]
        hint = did_you_mean(folder.name, siblings)
        raise ValueError(f'the folder "{written_path}" does not exist.{hint}')
    if not holds_contracts(folder):
        subfolders = find_domain_folders(folder)
        if subfolders:
            suggestion = f"{written_path}/{subfolders[0]}"
            raise ValueError(f'"{written_path}" holds no contracts. Did you mean "{suggestion}"?')
    is_folder_taken = any(domain.folder == folder for domain in earlier_domains.values())
    if name in earlier_domains or is_folder_taken:
        raise ValueError(
            f'"{name}" is listed twice. Remove one, or give each its own "name" and "path".'
        )
    return Domain(name, folder, flow_files(folder), entry.external)


def find_contract_files(folder: Path, suffixes: tuple[str, ...] = SUFFIXES) -> list[Path]:
    """Return the files with these endings at any depth in a folder, sorted, without hidden ones."""
    contracts = []
    for parent, _, file_names in _walk_visible_folders(str(folder)):
        for name in file_names:
            if _is_visible(name) and name.lower().endswith(suffixes):
                contracts.append(Path(parent, name))
    return sorted(contracts, key=str)


def flow_files(domain_folder: Path) -> tuple[Path, ...]:
    """Return the path of the settings file of each flow in a domain.

    A flow is a folder under `flows/` that has a settings file. A folder `flows/<tier>/<flow>` with
    other files counts too, so that governance can report that its `settings.yaml` is missing.
    """
    settings_files = []
    root = str(domain_folder / "flows")
    possible_names = [f"settings{suffix}" for suffix in SUFFIXES]
    for parent, subfolders, file_names in _walk_visible_folders(root):
        settings_name = next((name for name in possible_names if name in file_names), None)
        depth = parent[len(root) :].count(os.sep)
        looks_like_flow = depth == 2 and any(map(_is_visible, file_names))
        if depth > 0 and (settings_name or looks_like_flow):
            settings_files.append(Path(parent, settings_name or "settings.yaml"))
            subfolders.clear()  # a flow holds no other flows
    return tuple(settings_files)


def _walk_visible_folders(root: str) -> Iterator[tuple[str, list[str], list[str]]]:
    """Walk like `os.walk`, but sorted, without hidden folders, and through each link only once.

    Raises:
        ContractError: A folder exists and cannot be listed. It must not pass for an empty one.
    """

    def raise_unless_missing(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError | NotADirectoryError):
            raise ContractError(f"{error.filename} cannot be listed: {error.strerror}.") from error

    visited = set()
    walk = os.walk(root, onerror=raise_unless_missing, followlinks=True)
    for parent, subfolders, file_names in walk:
        status = os.stat(parent)
        identity = (status.st_dev, status.st_ino or parent)  # some file systems have no inodes
        if identity in visited:
            subfolders.clear()
            continue
        visited.add(identity)
        subfolders[:] = sorted(filter(_is_visible, subfolders))
        yield parent, subfolders, file_names


def holds_contracts(folder: Path) -> bool:
    """Tell whether a folder is laid out as a domain, with `tables/`, `flows/` or the like."""
    return any(os.path.isdir(folder / name) for name in CONTRACT_FOLDERS)


def find_domain_folders(folder: Path) -> list[str]:
    """Return the relative paths of the domains in a folder or its `contracts/`, to suggest them."""
    candidates = [*folder.glob("[!.]*"), *folder.glob("contracts/[!.]*")]
    domain_folders = [path for path in candidates if holds_contracts(path)]
    return sorted(path.relative_to(folder).as_posix() for path in domain_folders)


def _is_visible(name: str) -> bool:
    """Tell whether a name is the user's own: not hidden, an Office lock or Python's cache."""
    return not name.startswith((".", "~$", "__"))


def _find_domain_in_output_paths(loader: Loader, settings_files: tuple[Path, ...]) -> str | None:
    """Return the domain's name that the `path` of every flow output starts with, if they agree.

    Outputs at `sales/gold/...` give "sales". The result is None if no output has a path, if the
    paths disagree, or if their first segment cannot be a name.
    """
    first_segments = set()
    for file in settings_files:
        try:
            outputs = parse_document(loader.read_text(file), file)["data_contract"]["outputs"]
            paths = [output["path"] for output in outputs if output.get("path")]
            first_segments |= {path.split("/")[0] for path in paths}
        except (UnreadableDocument, KeyError, TypeError, AttributeError):
            continue  # it is reported when the flow is loaded
    if len(first_segments) != 1:
        return None
    name: str = first_segments.pop()
    if not name.replace("-", "_").isidentifier():
        return None
    return name
