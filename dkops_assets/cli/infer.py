"""`dkops infer`."""

import json
import os
import re
from pathlib import Path, PurePosixPath
from typing import Any

import click

from dkops_assets.authoring.inference.proposal import Proposal, propose
from dkops_assets.authoring.json_schema import schema_file, schema_files
from dkops_assets.authoring.starter import create_file
from dkops_assets.cli.invocation import Invocation, command
from dkops_assets.cli.new_contracts import chosen_domain, domain_option, require_free
from dkops_assets.contracts.names import entity_name, snake_case
from dkops_assets.contracts.settings import is_url, resolve_path
from dkops_assets.errors import ContractError, DataError, did_you_mean
from dkops_assets.graph.model import Key
from dkops_assets.graph.project import Project
from dkops_assets.storage.files import Storage


@command("infer")
@click.argument("path")
@click.option("--name", metavar="NAME", help="The table's name. Default: the folder's.")
@domain_option
def infer_command(invocation: Invocation, path: str, name: str | None, domain: str | None) -> None:
    """Write Bronze contracts for the files, or the Delta table, at PATH. No file is overwritten."""
    project = invocation.load(tolerant=True)
    home = chosen_domain(project, domain)
    storage = Storage(project.settings.environment.storage_options)
    path = _existing(project, path)
    base = PurePosixPath(path).name
    name = snake_case(
        name
        or (
            re.sub(r"(\.\w+)?(\.(gz|bz2|xz|zstd?|zip))?$", "", base) if storage.stat(path) else base
        )
    )
    if not name:
        raise ContractError("The table's name needs a letter or a digit. Give one with --name.")
    table_file = home.folder / "tables" / "bronze" / f"{name}.json"
    ingestion_file = home.folder / "ingestion" / "batch" / f"{name}.json"
    entity = entity_name("bronze", name)
    require_free(project, Key(home.name, entity), [table_file, ingestion_file], " with --name")

    proposal = propose(storage, path)
    documents = {
        table_file: ("table", {"name": name, "columns": proposal.columns}),
        ingestion_file: (
            "ingestion",
            _ingestion(name, _as_written(project, path, ingestion_file), proposal),
        ),
    }
    for relative, text in schema_files().items():
        create_file(project.settings.root / relative, text)
    for file, (kind, document) in documents.items():
        schema = os.path.relpath(project.settings.root / schema_file(kind), file.parent)
        if not create_file(file, _as_json({"$schema": schema, **document})):
            raise ContractError(f"{project.label(file)} appeared meanwhile, and was left as it is.")
    _report(invocation, entity, proposal, [project.label(file) for file in documents])


def _existing(project: Project, written: str) -> str:
    """A relative path starts at the working folder, else at the project, else in Landing."""
    try:
        filled = project.settings.placeholders.fill(written)
    except ValueError as error:
        raise ContractError(f"{written}: {error}") from error
    landing = project.settings.path("landing")
    bases = [Path.cwd(), project.settings.root, *([] if is_url(landing) else [Path(landing)])]
    paths = [resolve_path(filled, base) for base in bases]
    if found := next((path for path in paths if is_url(path) or os.path.exists(path)), None):
        return found
    nearby = [str(other) for path in paths for other in Path(path).parent.glob("[!.]*")]
    raise DataError(f"{paths[0]} does not exist.{did_you_mean(paths[0], nearby)}")


def _as_written(project: Project, path: str, contract: Path) -> str:
    """A form of the path that still holds in another environment or checkout."""
    if not is_url(path):
        path = os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
    for name, folder in sorted(
        project.settings.placeholders.paths.items(), key=lambda entry: -len(entry[1])
    ):
        for form in (folder, folder if is_url(folder) else os.path.realpath(folder)):
            if f"{path}/".startswith(f"{form}/"):
                return f"{{path.{name}}}{path.removeprefix(form)}"
    if Path(path).is_relative_to(project.settings.root):
        return os.path.relpath(path, contract.parent)
    return project.settings.redact(path)


def _ingestion(name: str, path: str, proposal: Proposal) -> dict[str, Any]:
    return {
        "name": name,
        "ingest_type": "batch",
        "load_type": "full" if proposal.source["format"] == "delta" else "incremental",
        "source": {"format": None, "path": path} | proposal.source,
        "destination_contract": f"../../tables/bronze/{name}.json",
        "on_invalid": "quarantine" if proposal.has_invalid else "fail",
    }


def _as_json(document: dict[str, Any]) -> str:
    """One column a line, as a person would write it."""

    def text(key: str, value: Any) -> str:
        if key == "columns":
            return (
                "[\n"
                + ",\n".join(f"    {json.dumps(column, ensure_ascii=False)}" for column in value)
                + "\n  ]"
            )
        return json.dumps(value, ensure_ascii=False, indent=2).replace("\n", "\n  ")

    return (
        "{\n"
        + ",\n".join(f'  "{key}": {text(key, value)}' for key, value in document.items())
        + "\n}\n"
    )


def _report(invocation: Invocation, entity: str, proposal: Proposal, files: list[str]) -> None:
    if proposal.files:
        invocation.say(f"Read {proposal.records:,} record(s) in {proposal.files:,} file(s).\n")
    invocation.table(
        ("column", "type"), [(column["name"], column["type"]) for column in proposal.columns]
    )
    invocation.say(
        "\n".join(
            ["", *(f"note: {note}" for note in proposal.notes), *(f"created {f}" for f in files)]
        )
    )
    invocation.say(f"\nCheck the types, then load {entity} with: dkops run")
    notes = [invocation.redact(note) for note in proposal.notes]
    invocation.emit(
        {"entity": entity, "created": files, "columns": proposal.columns, "notes": notes}
    )
