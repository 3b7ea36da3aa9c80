"""Adds a domain to the project file, and leaves the rest of it as its authors wrote it."""

import io
import json
from typing import Any

from ruamel.yaml import YAML

from dkops_assets.contracts.documents import read_text
from dkops_assets.errors import ContractError
from dkops_assets.graph.discovery import holds_contracts
from dkops_assets.graph.project import Project


def with_domain(project: Project, name: str) -> str:
    """The new text of the project file. Contracts at the top stay the domain that they were."""
    settings, added = project.settings, list[Any]([name])
    if settings.file.name == "config.json":
        raise ContractError(
            "DKOps' config.json cannot list domains. Move its settings to a dkops.yaml first."
        )
    if not settings.project.domains and holds_contracts(settings.root):
        added.insert(0, {"name": next(iter(project.graph.domains)), "path": "."})
    text = read_text(settings.file) if settings.file.exists() else ""
    if settings.file.suffix == ".json":
        document = json.loads(text or "{}")
        return (
            json.dumps(document | {"domains": [*(document.get("domains") or ()), *added]}, indent=2)
            + "\n"
        )
    yaml, written = YAML(), io.StringIO()
    yaml.preserve_quotes, yaml.width = True, 4096
    yaml.indent(mapping=2, sequence=4, offset=2)
    if (document := yaml.load(text)) is None:  # comments alone
        written.write(text and f"{text.rstrip()}\n")
        document = {}
    if document.get("domains"):
        document["domains"].extend(added)
    else:
        document["domains"] = added
    yaml.dump(document, written)
    return written.getvalue()
