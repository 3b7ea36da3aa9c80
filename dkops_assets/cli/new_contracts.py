"""What the commands that write contracts share: the domain that gets them, and writing all or none."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import click
import yaml

from dkops_assets.authoring.json_schema import schema_file, schema_files
from dkops_assets.authoring.starter import create_file
from dkops_assets.cli.governance import finding_line
from dkops_assets.cli.invocation import Invocation
from dkops_assets.contracts.finding import CONTRACT
from dkops_assets.errors import ContractError, did_you_mean
from dkops_assets.governance.evaluation import evaluate
from dkops_assets.graph.model import Domain, Key
from dkops_assets.graph.project import Project

domain_option = click.option(
    "--domain", metavar="D", help="The domain that gets the contracts, if there are several."
)


def chosen_domain(project: Project, name: str | None) -> Domain:
    own = {domain.name: domain for domain in project.graph.domains.values() if not domain.external}
    if name is None and len(own) == 1:
        return next(iter(own.values()))
    if name in own:
        return own[name]
    if not own:
        raise ContractError(
            "\n".join(
                ["The project has no domain of its own to write to.", *map(str, project.mistakes)]
            )
        )
    problem = (
        f'There is no domain "{name}" here.'
        if name
        else "The project has several domains: name one with --domain."
    )
    raise click.UsageError(problem + did_you_mean(name or "", own))


def require_free(project: Project, key: Key, files: list[Path], how: str = "") -> None:
    taken = [file for file in files if os.path.lexists(file)]
    if existing := project.graph.known.get(key):
        taken.append(existing.file)
    if taken:
        raise ContractError(
            f"{project.label(taken[0])} already exists. Remove it, or choose another name{how}."
        )


def as_yaml(project: Project, file: Path, kind: str, document: dict[str, Any]) -> str:
    """With the line by which an editor finds the contract's schema."""
    schema = os.path.relpath(project.settings.root / schema_file(kind), file.parent)
    text = yaml.safe_dump(
        document, sort_keys=False, allow_unicode=True, default_flow_style=None, width=120
    )
    return f"# yaml-language-server: $schema={schema}\n{text}"


def write_contracts(
    call: Invocation, project: Project, texts: Mapping[Path, str], must_run: bool = True
) -> list[str]:
    """Takes them back if `check` finds an error in one. Without `must_run`, the policy's errors do not count."""
    for relative, text in schema_files().items():
        create_file(project.settings.root / relative, text)
    created = [file for file, text in texts.items() if create_file(file, text)]
    labels = list(map(project.label, texts))
    findings = [
        finding for finding in evaluate(call.load(tolerant=True)).findings if finding.file in labels
    ]
    errors = [
        f"{f} [{f.rule}]"
        for f in findings
        if f.severity == "error" and (must_run or f.rule == CONTRACT)
    ]
    errors += [
        f"{project.label(file)} appeared meanwhile." for file in texts if file not in created
    ]
    if errors:
        for file in created:
            file.unlink()
            with suppress(OSError):  # it holds other files
                file.parent.rmdir()
        raise ContractError(
            "\n".join(["Nothing was written, as the contracts would have errors:", *errors])
        )
    for label in labels:
        call.say(f"created {label}")
    for finding in findings:
        call.say(finding_line(finding))
    return labels
