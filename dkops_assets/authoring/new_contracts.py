"""Writes new contract files into a project, and never overwrites one.

`scaffolding.py` and `bronze_contracts.py` work out what the files say, and call this module to put
them in place.
"""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from dkops_assets.authoring.json_schema import render_schema_files, schema_file_path
from dkops_assets.authoring.starter import create_file
from dkops_assets.contracts.finding import CONTRACT, Finding
from dkops_assets.errors import ContractError
from dkops_assets.governance.evaluation import evaluate
from dkops_assets.graph.model import Key
from dkops_assets.graph.project import Project, inspect_project


@dataclass(frozen=True)
class WrittenContracts:
    """The result of writing contracts.

    Attributes:
        files: The new files, as messages name them.
        findings: What `dkops check` reports about those files.
    """

    files: list[str]
    findings: list[Finding]


def require_unused(project: Project, key: Key, files: list[Path], option: str = "") -> None:
    """Raise ContractError if the project already has this entity, or one of these files.

    Args:
        project: The project that is to get the entity.
        key: The new entity.
        files: The files and folders that would be created for it.
        option: The command's option for another name, such as "--name", for the message.
    """
    taken = [file for file in files if os.path.lexists(file)]
    existing = project.graph.known.get(key)
    if existing:
        taken.append(existing.file)
    if not taken:
        return
    advice = "Remove it, or choose another name"
    if option:
        advice += f" with {option}"
    raise ContractError(f"{project.label(taken[0])} already exists. {advice}.")


def relative_schema_path(project: Project, file: Path, kind: str) -> str:
    """Return the path from a contract to its JSON Schema, by which editors complete its keys.

    Args:
        project: The project that holds the schemas.
        file: Where the contract will be.
        kind: "table", "ingestion" or "flow".
    """
    return os.path.relpath(project.settings.root / schema_file_path(kind), file.parent)


def format_yaml_contract(project: Project, file: Path, kind: str, document: dict[str, Any]) -> str:
    """Return a contract as YAML, under a comment that tells editors where its JSON Schema is.

    Args:
        project: The project that holds the schemas.
        file: Where the contract will be.
        kind: "table", "ingestion" or "flow".
        document: The contract's keys, in the order in which to write them.
    """
    schema = relative_schema_path(project, file, kind)
    text = yaml.safe_dump(
        document, sort_keys=False, allow_unicode=True, default_flow_style=None, width=120
    )
    return f"# yaml-language-server: $schema={schema}\n{text}"


def create_missing_schemas(project: Project) -> None:
    """Write the JSON Schemas that contracts point editors to, where the project lacks them."""
    for relative_path, text in render_schema_files().items():
        create_file(project.settings.root / relative_path, text)


def write_contracts(
    project: Project, texts: Mapping[Path, str], must_run: bool = True
) -> WrittenContracts:
    """Write all of the files or none: they are removed again if `dkops check` finds an error.

    Args:
        project: The project as it was loaded before the files existed.
        texts: The content of each new file.
        must_run: If False, a breach of the governance policy does not count as an error.

    Raises:
        ContractError: A new file has an error, or another process created it first.
    """
    create_missing_schemas(project)
    created = []
    for file, text in texts.items():
        if create_file(file, text):
            created.append(file)

    labels = [project.label(file) for file in texts]
    all_findings = evaluate(_reload_project(project)).findings
    findings = [finding for finding in all_findings if finding.file in labels]
    errors = []
    for finding in findings:
        # The rule CONTRACT is that of a mistake in the file itself. All others are the policy's.
        if finding.severity == "error" and (must_run or finding.rule == CONTRACT):
            errors.append(f"{finding} [{finding.rule}]")
    for file in texts:
        if file not in created:
            errors.append(f"{project.label(file)} appeared meanwhile.")
    if errors:
        _remove_files(created)
        heading = "Nothing was written, as the contracts would have errors:"
        raise ContractError("\n".join([heading, *errors]))
    return WrittenContracts(labels, findings)


def _reload_project(project: Project) -> Project:
    """Load the project again from its files, in the same environment, with any mistakes."""
    return inspect_project(project.settings.root, project.settings.env)


def _remove_files(files: list[Path]) -> None:
    """Delete files, and each one's folder if that leaves it empty."""
    for file in files:
        file.unlink()
        with suppress(OSError):  # The folder holds other files.
            file.parent.rmdir()
