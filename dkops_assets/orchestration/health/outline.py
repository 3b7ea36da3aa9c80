"""Loads a project for Dagster, such that no mistake in a file takes an asset out of the graph.

While a file cannot be loaded, the result is an *outline*: the project as it would be with another
text in that file. The text is the last one that loaded, or else a guess. An outline only gives the
definitions their shape. It keeps the real mistakes, which fail the checks and stop the steps.
"""

import os
from dataclasses import replace
from pathlib import Path

from dkops_assets.contracts.documents import SUFFIXES
from dkops_assets.contracts.loader import Loader
from dkops_assets.errors import ContractError, did_you_mean
from dkops_assets.governance.unreadable_contracts import UnreadableContracts
from dkops_assets.graph.building.discovery import holds_contracts
from dkops_assets.graph.model import Consumer, Domain, Key
from dkops_assets.graph.project import Project, read_project
from dkops_assets.orchestration.health.guesses import guess_contract, guess_project_file
from dkops_assets.orchestration.health.last_loaded import (
    recall_contracts,
    remember_contracts,
    resolve_label,
)

# The name of the consumer that shows a mistake which no other asset can.
_PLACEHOLDER = "unreadable_contracts"


def outline_project(project: Project, domain: str | None = None) -> Project:
    """Return the project from which to build definitions: itself, or its outline if it is broken.

    Args:
        project: As `inspect_project` has loaded it.
        domain: The only domain that the code location defines, if there is one.

    Raises:
        ContractError: The project has no such domain, or lacks the environment that was asked for.
    """
    _require_environment(project)
    if not project.unloadable:
        _require_domain(project, domain)
        remember_contracts(project)
        return project
    outline = _load_with_substitutes(project)
    if not UnreadableContracts(project).may_lack_domains:
        _require_domain(outline, domain)
    return replace(
        _add_placeholders(outline, project, domain),
        mistakes=project.mistakes,
        files=project.files | outline.files,
        as_loaded=project,
    )


def _require_environment(project: Project) -> None:
    """Raise ContractError if the caller named an environment that the project file lacks."""
    if not (project.requested_env or os.environ.get("DKOPS_ENV")):
        return
    for error in project.unloadable.get(None, ()):
        if error.message.startswith("there is no environment"):
            raise ContractError(str(error))


def _require_domain(project: Project, domain: str | None) -> None:
    if domain is not None and domain not in project.graph.domains:
        hint = did_you_mean(domain, project.graph.domains)
        raise ContractError(f'There is no domain "{domain}".{hint}')


def _load_with_substitutes(project: Project) -> Project:
    """Load the project again and again, until each broken file loads or has no text left to try.

    One round is not enough, as a project file that loads may bring further broken files to light.
    """
    remembered = recall_contracts(project)
    # A table contract that is gone is read from its copy, if a flow still names it.
    substitutes = {file: text for file, text in remembered.items() if not file.exists()}
    guessed: set[Path] = set()
    outline = project
    while True:
        has_new_text = False
        for file, domain in _find_broken_files(outline).items():
            if file in remembered and file not in substitutes:
                substitutes[file] = remembered[file]
            elif file in guessed:
                continue
            elif domain:
                substitutes[file] = guess_contract(domain, file)
                guessed.add(file)
            elif file == project.settings.file and _may_have_lost_domains(outline):
                substitutes[file] = guess_project_file(outline)
                guessed.add(file)
            else:
                continue
            has_new_text = True
            if file == project.settings.file:
                break  # The other files' mistakes may be echoes of this one's.
        if not has_new_text:
            return outline
        loader = Loader(project.settings.root, substitutes=dict(substitutes))
        outline = read_project(loader, project.requested_env)


def _find_broken_files(project: Project) -> dict[Path, Domain | None]:
    """Return the YAML and JSON files that cannot be loaded, with their domains.

    The project's own files have no domain, and come first.
    """
    files: dict[Path, Domain | None] = {}
    for error in sorted(project.loading_errors, key=lambda error: error.domain is not None):
        file = resolve_label(project, error.file)
        if file.suffix.lower() in SUFFIXES:
            files.setdefault(file, project.graph.domains.get(error.domain or ""))
    return files


def _may_have_lost_domains(project: Project) -> bool:
    """Tell whether a mistake in the project file may hide a domain's folder."""
    settings = project.settings
    is_one_domain = not settings.project.domains and holds_contracts(settings.root)
    return not is_one_domain and UnreadableContracts(project).may_lack_domains


def _add_placeholders(outline: Project, project: Project, only_domain: str | None) -> Project:
    """Return the outline with a consumer in each domain that has a mistake and no asset to show it.

    Args:
        project: The project with its real mistakes.
        only_domain: The only domain that the code location defines. The outline may lack it.
    """
    graph = outline.graph
    root = project.settings.root
    broken_domains = {name for name in project.unloadable if name}
    if None in project.unloadable:
        broken_domains |= {only_domain} if only_domain else set(graph.domains) or {root.name}
    domains_with_assets = {key.domain for key in graph.listed}
    domains_with_assets |= {consumer.key.domain for consumer in graph.consumers}
    domains = dict(graph.domains)
    consumers = list(graph.consumers)
    for name in sorted(broken_domains - domains_with_assets):
        if name not in domains and only_domain not in (None, name):
            continue
        domains.setdefault(name, Domain(name, root, ()))
        description = "Stands for the contracts that cannot be loaded. Its check says why."
        consumers.append(Consumer(Key(name, _PLACEHOLDER), project.settings.file, (), description))
    return replace(outline, graph=replace(graph, domains=domains, consumers=tuple(consumers)))
