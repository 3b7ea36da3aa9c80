"""Adds a domain to the project file, for `dkops new`, and leaves the rest as it was written."""

import io
import json
from typing import Any

from ruamel.yaml import YAML

from dkops_assets.contracts.documents import read_text
from dkops_assets.errors import ContractError
from dkops_assets.graph.building.discovery import holds_contracts
from dkops_assets.graph.project import Project


def render_project_file_with_domain(project: Project, name: str) -> str:
    """Return the text of the project file with one more entry in `domains`. Nothing is written.

    A project that lists no domains is itself one domain. If it has contracts, that domain is
    listed too, so that they keep belonging to it.

    Raises:
        ContractError: The project file is DKOps' `config.json`, which cannot list domains.
    """
    settings = project.settings
    if settings.file.name == "config.json":
        raise ContractError(
            "DKOps' config.json cannot list domains. Move its settings to a dkops.yaml first."
        )
    new_domains: list[Any] = [name]
    if not settings.project.domains and holds_contracts(settings.root):
        root_domain = next(iter(project.graph.domains))
        new_domains.insert(0, {"name": root_domain, "path": "."})

    text = ""
    if settings.file.exists():
        text = read_text(settings.file)
    if settings.file.suffix == ".json":
        return _add_domains_to_json(text, new_domains)
    return _add_domains_to_yaml(text, new_domains)


def _add_domains_to_json(text: str, new_domains: list[Any]) -> str:
    document = json.loads(text or "{}")
    old_domains = document.get("domains") or []
    document["domains"] = [*old_domains, *new_domains]
    return json.dumps(document, indent=2) + "\n"


def _add_domains_to_yaml(text: str, new_domains: list[Any]) -> str:
    """Return YAML text with more entries in `domains`. Its comments and quotes are kept."""
    yaml = YAML()
    yaml.preserve_quotes = True
    yaml.width = 4096  # so that no long line is folded
    yaml.indent(mapping=2, sequence=4, offset=2)

    output = io.StringIO()
    document = yaml.load(text)
    if document is None:  # the file has at most comments, which the library would drop
        if text:
            output.write(f"{text.rstrip()}\n")
        document = {}
    if document.get("domains"):
        document["domains"].extend(new_domains)
    else:
        document["domains"] = new_domains
    yaml.dump(document, output)
    return output.getvalue()
