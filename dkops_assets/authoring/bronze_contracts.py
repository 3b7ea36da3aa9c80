"""Writes the table and ingestion contracts of a new Bronze table, for `dkops infer`.

`inference/` reads the user's files and makes a proposal: their format, columns and types. This
module finds the files, names the table, and writes the proposal as two JSON contracts.
"""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from dkops_assets.authoring.inference.proposal import Proposal, propose
from dkops_assets.authoring.inference.survey import Choices
from dkops_assets.authoring.new_contracts import (
    create_missing_schemas,
    relative_schema_path,
    require_unused,
)
from dkops_assets.authoring.starter import create_file
from dkops_assets.contracts.names import entity_name, snake_case
from dkops_assets.contracts.settings import is_url, resolve_path
from dkops_assets.errors import ContractError, DataError, did_you_mean
from dkops_assets.graph.model import Domain, Key
from dkops_assets.graph.project import Project
from dkops_assets.storage.files import Storage

# A format's suffix, a compression's, or both, at the end of a name: .csv, .zip or .csv.gz.
_FILE_SUFFIXES = r"(\.\w+)?(\.(gz|bz2|xz|zstd?|zip))?$"


@dataclass(frozen=True)
class InferredBronze:
    """A new Bronze entity, the proposal behind it, and its contracts as messages name them."""

    entity: str
    proposal: Proposal
    files: list[str]


def write_bronze_contracts(
    project: Project, domain: Domain, typed_path: str, name: str | None, members: str | None = None
) -> InferredBronze:
    """Read the data at a path, and write the contracts that load it into Bronze.

    Args:
        project: The project that gets the contracts.
        domain: The domain in whose folder they are written.
        typed_path: A file, a folder or a Delta table, as the user typed it.
        name: The table's name. None takes the name of the file or folder.
        members: A glob that chooses which members of archives are read. None reads them all.

    Raises:
        ContractError: The name cannot be used, or is taken.
        DataError: The path does not exist, or its data cannot be read.
    """
    storage = Storage(project.settings.environment.storage_options)
    path = _find_source(project, typed_path)
    name = snake_case(name or _default_table_name(storage, path))
    if not name:
        raise ContractError("The table's name needs a letter or a digit. Give one with --name.")
    table_file = domain.folder / "tables" / "bronze" / f"{name}.json"
    ingestion_file = domain.folder / "ingestion" / "batch" / f"{name}.json"
    entity = entity_name("bronze", name)
    require_unused(project, Key(domain.name, entity), [table_file, ingestion_file], "--name")

    proposal = propose(storage, path, Choices(project.settings.project.timezone, members))
    portable_path = _make_path_portable(project, path, ingestion_file)
    ingestion = _build_ingestion_contract(name, portable_path, proposal)
    create_missing_schemas(project)
    _create_contract(project, table_file, "table", {"name": name, "columns": proposal.columns})
    _create_contract(project, ingestion_file, "ingestion", ingestion)
    files = [project.label(table_file), project.label(ingestion_file)]
    return InferredBronze(entity, proposal, files)


def _find_source(project: Project, typed_path: str) -> str:
    """Return the absolute path, or the URL, that the user means.

    A relative path is looked for in the working folder, then in the project, then in Landing.
    """
    try:
        filled = project.settings.placeholders.fill(typed_path)
    except ValueError as error:
        raise ContractError(f"{typed_path}: {error}") from error
    bases = [Path.cwd(), project.settings.root]
    landing = project.settings.path("landing")
    if not is_url(landing):
        bases.append(Path(landing))

    candidates = [resolve_path(filled, base) for base in bases]
    for path in candidates:
        if is_url(path) or os.path.exists(path):
            return path
    nearby: list[str] = []
    for path in candidates:
        nearby.extend(str(sibling) for sibling in Path(path).parent.glob("[!.]*"))
    raise DataError(f"{candidates[0]} does not exist.{did_you_mean(candidates[0], nearby)}")


def _default_table_name(storage: Storage, path: str) -> str:
    """Return a folder's name, or a file's name without suffixes such as ".csv.gz"."""
    base_name = PurePosixPath(path).name
    is_file = storage.stat(path)
    if is_file:
        return re.sub(_FILE_SUFFIXES, "", base_name)
    return base_name


def _make_path_portable(project: Project, path: str, contract_file: Path) -> str:
    """Return a form of the source's path that still holds in another environment or checkout.

    That is a placeholder such as `{path.landing}/orders` if one fits, else a path relative to the
    contract if the source is in the project, else the path itself without its secrets.
    """
    if not is_url(path):
        path = os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
    named_folders = project.settings.placeholders.paths.items()
    longest_first = sorted(named_folders, key=lambda entry: -len(entry[1]))
    for name, folder in longest_first:
        spellings = [folder]
        if not is_url(folder):
            spellings.append(os.path.realpath(folder))
        for spelling in spellings:
            if f"{path}/".startswith(f"{spelling}/"):
                return f"{{path.{name}}}{path.removeprefix(spelling)}"
    if Path(path).is_relative_to(project.settings.root):
        return os.path.relpath(path, contract_file.parent)
    return project.settings.redact(path)


def _build_ingestion_contract(name: str, path: str, proposal: Proposal) -> dict[str, Any]:
    """Return the ingestion contract that loads the data at `path` into the Bronze table `name`.

    A Delta source is loaded whole each time. Invalid records are quarantined if the proposal has
    met any, so that the first run succeeds.
    """
    is_delta = proposal.source["format"] == "delta"
    contract: dict[str, Any] = {
        "name": name,
        "ingest_type": "batch",
        "load_type": "full" if is_delta else "incremental",
        # The proposal fills in the format. It is named here so that it is the first key.
        "source": {"format": None, "path": path} | proposal.source,
        "destination_contract": f"../../tables/bronze/{name}.json",
        "on_invalid": "quarantine" if proposal.has_invalid else "fail",
    }
    if proposal.expect:
        contract["expect"] = proposal.expect
    return contract


def _create_contract(project: Project, file: Path, kind: str, document: dict[str, Any]) -> None:
    """Write a JSON contract that names its JSON Schema. Raise ContractError if the file exists."""
    schema = relative_schema_path(project, file, kind)
    if not create_file(file, _format_json_contract({"$schema": schema, **document})):
        raise ContractError(f"{project.label(file)} appeared meanwhile, and was left as it is.")


def _format_json_contract(document: dict[str, Any]) -> str:
    """Return a contract as indented JSON with one column a line, as a person would write it."""
    entries = []
    for key, value in document.items():
        if key == "columns":
            lines = [f"    {json.dumps(column, ensure_ascii=False)}" for column in value]
            text = "[\n" + ",\n".join(lines) + "\n  ]"
        else:
            text = json.dumps(value, ensure_ascii=False, indent=2).replace("\n", "\n  ")
        entries.append(f'  "{key}": {text}')
    return "{\n" + ",\n".join(entries) + "\n}\n"
