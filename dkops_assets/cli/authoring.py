"""The commands of init, infer, new, odcs."""

import json
import os
import re
import shlex
from contextlib import closing
from pathlib import Path, PurePosixPath
from typing import Any

import click
import yaml

from dkops_assets.authoring.derived_contracts import gold_flow, promotion, silver_table
from dkops_assets.authoring.domains import with_domain
from dkops_assets.authoring.inference.proposal import Proposal, propose
from dkops_assets.authoring.json_schema import schema_file, schema_files
from dkops_assets.authoring.odcs.documents import read_contract
from dkops_assets.authoring.odcs.exporter import as_document
from dkops_assets.authoring.odcs.importer import Importer
from dkops_assets.authoring.starter import IGNORED, create_file, start_project
from dkops_assets.cli.invocation import Invocation, command
from dkops_assets.cli.new_contracts import (
    as_yaml,
    chosen_domain,
    domain_option,
    require_free,
    write_contracts,
)
from dkops_assets.contracts.documents import Unreadable, read_text
from dkops_assets.contracts.models.strategies import TRAITS, StrategyName
from dkops_assets.contracts.names import TIERS, entity_name, snake_case, underscored
from dkops_assets.contracts.settings import CONTRACT_FOLDERS, is_project, is_url, resolve_path
from dkops_assets.engine.session import Engine
from dkops_assets.errors import ContractError, DataError, did_you_mean
from dkops_assets.governance.evaluation import evaluate
from dkops_assets.graph.discovery import holds_contracts
from dkops_assets.graph.model import Key
from dkops_assets.graph.project import Project
from dkops_assets.graph.sql.parser import BadSql, parse_query
from dkops_assets.graph.sql.read_only_queries import entities_read
from dkops_assets.storage.files import Storage


@command("init")
def init_command(invocation: Invocation) -> None:
    """Make a folder a project of one domain. No file is overwritten."""
    root = Path(invocation.folder or ".").expanduser()
    if root.exists() and not root.is_dir():
        raise ContractError(f"{root} is a file. Name a folder with --project.")
    if not invocation.folder and not is_project(root) and is_project(root / "contracts"):
        raise ContractError(
            "./contracts is already a project, and a new one here would hide it. Use --project DIR."
        )
    files = start_project(root)
    created = [name for name, is_new in files.items() if is_new]
    for name in files:
        invocation.say(f"{'created' if name in created else 'kept   '} {root / name}")
    if ".gitignore" not in created and ".lake" not in (root / ".gitignore").read_text(
        "utf-8", "replace"
    ):
        invocation.say(
            f"\nAdd these lines to .gitignore, so that no data is committed: {' '.join(IGNORED)}"
        )
    project = f" --project {shlex.quote(str(root))}" if invocation.folder else ""
    feed = root / "landing" / "orders"
    invocation.say(
        f"\nPut files in a folder such as {feed}, then: dkops infer {shlex.quote(str(feed))}{project}"
    )
    invocation.emit({"created": created, "kept": [name for name in files if name not in created]})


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


@click.group("new")
def new_command() -> None:
    """Write contracts that run as they are. None is overwritten."""


@command("domain")
@click.argument("name")
def _domain(call: Invocation, name: str) -> None:
    """Add a domain: a folder, and its name in dkops.yaml."""
    project, name = call.load(tolerant=True), _checked(name)
    settings, folder = project.settings, project.settings.root / name
    if errors := [
        e
        for e in project.unloadable.get(None, ())
        if not e.message.startswith("domains: none is listed")
    ]:
        raise ContractError("\n".join(map(str, errors)))
    domains = (
        project.graph.domains if settings.project.domains or holds_contracts(settings.root) else {}
    )
    if underscored(name).lower() in (underscored(other).lower() for other in domains):
        raise ContractError(f'There is a domain "{name}" already. Choose another name.')
    used = [
        *settings.placeholders.paths.values(),
        *(str(domain.folder) for domain in domains.values()),
    ]
    if name in CONTRACT_FOLDERS or str(folder) in used or folder.is_file():
        raise ContractError(f"{project.label(folder)} has another use. Choose another name.")
    text = with_domain(project, name)
    if not holds_contracts(folder):
        create_file(folder / "tables" / ".gitkeep", "")  # git keeps no empty folder
    Engine(project).storage.write(str(settings.file.resolve()), text.encode())
    call.say(
        f"Added {name} to {project.label(settings.file)}. Next: dkops infer PATH --domain {name}"
    )
    call.emit({"domain": name, "created": [project.label(folder)]})


@command("silver")
@click.argument("source", metavar="BRONZE_ENTITY")
@click.option(
    "--key",
    "keys",
    multiple=True,
    required=True,
    metavar="COLUMN",
    help="Identifies a row. Repeatable.",
)
@click.option(
    "--watermark",
    metavar="COLUMN",
    help="Tells which of a key's rows is the latest. Default: arrival.",
)
@click.option(
    "--strategy",
    type=click.Choice(list(TRAITS)),
    help="Default: full_merge, or cdc_merge for a CDC feed.",
)
@click.option("--name", metavar="NAME", help="The table's name. Default: Bronze's.")
@domain_option
def _silver(
    call: Invocation,
    source: str,
    keys: tuple[str, ...],
    watermark: str | None,
    strategy: StrategyName | None,
    name: str | None,
    domain: str | None,
) -> None:
    """Write a Silver table with a Bronze table's columns, and one row a key."""
    project = call.load()
    named = chosen_domain(project, domain).name if domain else None
    bronze = project.graph.known.get(Key(named or "", source)) or project.entity(source)
    if bronze.tier != "bronze":
        raise ContractError(f"{bronze.name} is not Bronze. `dkops ls` lists the entities.")
    home, name = (
        chosen_domain(project, domain or bronze.key.domain),
        _checked(name or bronze.name.removeprefix("bronze_")),
    )
    table_file, file = (
        home.folder / folder / "silver" / f"{name}.yaml" for folder in ("tables", "ingestion")
    )
    key = Key(home.name, entity_name("silver", name))
    require_free(project, key, [table_file, file], " with --name")
    strategy = strategy or (
        "cdc_merge" if bronze.ingestion and bronze.ingestion.load_type == "cdc" else "full_merge"
    )
    columns = [column.strip() for given in keys for column in given.split(",")]
    with closing(Engine(project, verbose=call.verbose)) as engine, engine.errors():
        table = silver_table(engine, bronze, name, columns, TRAITS[strategy].keeps_versions)
    flow = promotion(
        bronze,
        name,
        file,
        table_file,
        strategy=strategy,
        merge_keys=columns,
        watermark_col=watermark,
    )
    texts = {
        table_file: as_yaml(project, table_file, "table", table),
        file: as_yaml(project, file, "ingestion", flow),
    }
    call.emit({"entity": key.entity, "created": write_contracts(call, project, texts)})


@command("gold")
@click.argument("name")
@click.option(
    "--sql",
    required=True,
    metavar="QUERY_OR_FILE",
    help="One query over entities, or a file that holds it.",
)
@domain_option
def _gold(call: Invocation, name: str, sql: str, domain: str | None) -> None:
    """Write a Gold flow, with the inputs, columns and types of a query."""
    project, name = call.load(), _checked(name).removeprefix("gold_")
    is_file = sql.lower().endswith(".sql") or not re.search(r"\s", sql)
    try:
        query = parse_query(read_text(Path(sql)) if is_file else f"{sql.rstrip()}\n")
    except (BadSql, Unreadable) as error:
        raise ContractError(f"{sql if is_file else 'The query'} {error}") from error
    tables = entities_read(project.graph, query, domain or "")
    read_from = {
        key.domain for key in tables.values() if not project.graph.domains[key.domain].external
    }
    home = chosen_domain(project, domain or (read_from.pop() if len(read_from) == 1 else None))
    key, folder = Key(home.name, f"gold_{name}"), home.folder / "flows" / "gold" / name
    require_free(project, key, [folder])
    code, file = folder / f"{name}.sql", folder / "settings.yaml"
    with closing(Engine(project, verbose=call.verbose)) as engine:
        flow = gold_flow(engine, key, query, tables, code)
    texts = {code: query.text, file: as_yaml(project, file, "flow", flow)}
    call.emit({"entity": key.entity, "created": write_contracts(call, project, texts)})


def _checked(name: str) -> str:
    if not re.fullmatch(r"[^\W_][\w-]{0,99}", name):
        raise ContractError(
            f'"{name}" becomes a folder\'s name: use up to 100 letters, digits, "_" and "-".'
        )
    return name


for _command in (_domain, _silver, _gold):
    new_command.add_command(_command)


@click.group("odcs")
def odcs_command() -> None:
    """Exchange table contracts in the Open Data Contract Standard."""


@command("import")
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--tier", type=click.Choice(TIERS), required=True, help="The tier of the tables.")
@domain_option
def _import(call: Invocation, file: Path, tier: str, domain: str | None) -> None:
    """Write a table contract for each schema object of a version 3 file. None is overwritten."""
    project = call.load()
    home, importer = (
        chosen_domain(project, domain),
        Importer(read_contract(file), tier, project.policy),
    )
    try:
        tables = importer.tables()
    except ContractError as error:
        raise ContractError(f"{file}: {error}") from error
    texts, entities = {}, [entity_name(tier, str(table["name"])) for table in tables]
    for table, entity in zip(tables, entities, strict=True):
        target = home.folder / "tables" / tier / f"{table['name']}.yaml"
        require_free(project, Key(home.name, entity), [target])
        texts[target] = as_yaml(project, target, "table", table)
    created = write_contracts(call, project, texts, must_run=False)
    left_out = [f"These have no equivalent, and were left out: {', '.join(importer.left_out)}."]
    warnings = list(dict.fromkeys(importer.warnings)) + (left_out if importer.left_out else [])
    for warning in warnings:
        call.note(f"Warning: {warning}")
    call.emit({"entities": entities, "created": created, "warnings": warnings})


@command("export")
@click.argument("name", metavar="ENTITY")
def _export(call: Invocation, name: str) -> None:
    """Print an entity's table contract in the standard."""
    project = call.load()
    entity = project.entity(name)
    document = as_document(project, entity, evaluate(project).classification.get(entity.key))
    call.emit(document)
    if not call.as_json:
        click.echo(yaml.safe_dump(document, sort_keys=False, allow_unicode=True), nl=False)


for _command in (_import, _export):
    odcs_command.add_command(_command)
