"""The commands that write contracts for the user: `init`, `infer`, `new`, `sync` and `odcs`.

Only `sync` edits a contract that exists. The package `dkops_assets.authoring` does the work.
"""

from __future__ import annotations

import shlex
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click
import yaml

from dkops_assets.cli.formatting import format_finding
from dkops_assets.cli.invocation import Invocation, command, split_column_names
from dkops_assets.contracts.models.strategies import TRAITS, StrategyName
from dkops_assets.contracts.names import TIERS, entity_name
from dkops_assets.contracts.settings import is_project
from dkops_assets.errors import ContractError, did_you_mean
from dkops_assets.graph.model import Domain, Entity, Key
from dkops_assets.graph.project import Project

if TYPE_CHECKING:
    from dkops_assets.authoring.new_contracts import WrittenContracts

_domain_option = click.option(
    "--domain", metavar="D", help="The domain that gets the contracts, if there are several."
)


@command("init")
def init_command(invocation: Invocation) -> None:
    """Make a folder a project of one domain. No file is overwritten."""
    from dkops_assets.authoring.starter import GITIGNORE_LINES, start_project

    root = Path(invocation.folder or ".").expanduser()
    if root.exists() and not root.is_dir():
        raise ContractError(f"{root} is a file. Name a folder with --project.")
    if not invocation.folder and not is_project(root) and is_project(root / "contracts"):
        raise ContractError(
            "./contracts is already a project, and a new one here would hide it. Use --project DIR."
        )
    created = []
    kept = []
    for name, is_new in start_project(root).items():
        if is_new:
            created.append(name)
            invocation.print_text(f"created {root / name}")
        else:
            kept.append(name)
            invocation.print_text(f"kept    {root / name}")

    if ".gitignore" in kept and ".lake" not in (root / ".gitignore").read_text("utf-8", "replace"):
        ignored = " ".join(GITIGNORE_LINES)
        invocation.print_text(
            f"\nAdd these lines to .gitignore, so that no data is committed: {ignored}"
        )
    feed = root / "landing" / "orders"
    next_command = f"dkops infer {shlex.quote(str(feed))}"
    if invocation.folder:
        next_command += f" --project {shlex.quote(str(root))}"
    invocation.print_text(f"\nPut files in a folder such as {feed}, then: {next_command}")
    invocation.print_json({"created": created, "kept": kept})


@command("infer")
@click.argument("path")
@click.option("--name", metavar="NAME", help="The table's name. Default: the folder's.")
@click.option("--members", metavar="GLOB", help="The members of archives to read. Default: all.")
@_domain_option
def infer_command(
    invocation: Invocation, path: str, name: str | None, members: str | None, domain: str | None
) -> None:
    """Write Bronze contracts for the files, or the Delta table, at PATH. No file is overwritten."""
    from dkops_assets.authoring.bronze_contracts import write_bronze_contracts

    project = invocation.load_with_mistakes()
    bronze = write_bronze_contracts(project, _choose_domain(project, domain), path, name, members)

    proposal = bronze.proposal
    if proposal.files:
        invocation.print_text(
            f"Read {proposal.records:,} record(s) in {proposal.files:,} file(s).\n"
        )
    types = [(column["name"], column["type"]) for column in proposal.columns]
    invocation.print_table(("column", "type"), types)
    invocation.print_text()
    for note in proposal.notes:
        invocation.print_text(f"note: {note}")
    for file in bronze.files:
        invocation.print_text(f"created {file}")
    invocation.print_text(f"\nCheck the types, then load {bronze.entity} with: dkops run")
    invocation.print_json(
        {
            "entity": bronze.entity,
            "created": bronze.files,
            "columns": proposal.columns,
            "notes": [invocation.redact(note) for note in proposal.notes],
        }
    )


@command("domain")
@click.argument("name")
def new_domain_command(invocation: Invocation, name: str) -> None:
    """Add a domain: a folder, and its name in dkops.yaml."""
    from dkops_assets.authoring.scaffolding import create_domain

    project = invocation.load_with_mistakes()
    folder = create_domain(project, name)
    project_file = project.label(project.settings.file)
    invocation.print_text(f"Added {name} to {project_file}. Next: dkops infer PATH --domain {name}")
    invocation.print_json({"domain": name, "created": [project.label(folder)]})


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
@_domain_option
def new_silver_command(
    invocation: Invocation,
    source: str,
    keys: tuple[str, ...],
    watermark: str | None,
    strategy: StrategyName | None,
    name: str | None,
    domain: str | None,
) -> None:
    """Write a Silver table with a Bronze table's columns, and one row a key."""
    from dkops_assets.authoring.scaffolding import (
        SilverChoices,
        require_folder_name,
        write_silver_contracts,
    )
    from dkops_assets.engine.session import Engine

    project = invocation.load()
    bronze = _find_bronze(project, source, domain)
    target_domain = _choose_domain(project, domain or bronze.key.domain)
    name = name or bronze.name.removeprefix("bronze_")
    require_folder_name(name)
    choices = SilverChoices(name, split_column_names(keys), watermark, strategy)
    with closing(Engine(project, verbose=invocation.verbose)) as engine:
        written = write_silver_contracts(engine, target_domain, bronze, choices)
    _print_written(invocation, written)
    invocation.print_json({"entity": entity_name("silver", name), "created": written.files})


@command("gold")
@click.argument("name")
@click.option(
    "--sql",
    required=True,
    metavar="QUERY_OR_FILE",
    help="One query over entities, or a file that holds it.",
)
@_domain_option
def new_gold_command(invocation: Invocation, name: str, sql: str, domain: str | None) -> None:
    """Write a Gold flow, with the inputs, columns and types of a query."""
    from dkops_assets.authoring.scaffolding import (
        find_domain_of_query,
        read_gold_query,
        require_folder_name,
        write_gold_flow,
    )
    from dkops_assets.engine.session import Engine

    project = invocation.load()
    require_folder_name(name)
    name = name.removeprefix("gold_")
    query = read_gold_query(sql)
    target_domain = _choose_domain(project, find_domain_of_query(project, query, domain))
    with closing(Engine(project, verbose=invocation.verbose)) as engine:
        written = write_gold_flow(engine, target_domain, name, query, domain)
    _print_written(invocation, written)
    invocation.print_json({"entity": f"gold_{name}", "created": written.files})


@click.group("new", commands=[new_domain_command, new_silver_command, new_gold_command])
def new_command() -> None:
    """Write contracts that run as they are. None is overwritten."""


@command("sync")
@click.argument("name", metavar="ENTITY")
@click.option(
    "--retype", is_flag=True, help="Also replace the declared types that the result is cast to."
)
def sync_command(invocation: Invocation, name: str, retype: bool) -> int:
    """Make a flow's declared columns those of its SQL or Python."""
    from dkops_assets.authoring.column_sync import sync_columns
    from dkops_assets.engine.session import Engine

    project = invocation.load()
    entity = project.entity(name)
    with closing(Engine(project, verbose=invocation.verbose)) as engine:
        synced = sync_columns(engine, entity, retype)

    if synced.changes:
        invocation.print_text(f"updated {synced.file}")
    else:
        invocation.print_text(f"{synced.file} declares the columns of {entity.name} already.")
    for change in synced.changes:
        invocation.print_text(f"  {change}")
    for note in synced.notes:
        invocation.print_text(f"note: {note}")
    if synced.errors:
        invocation.print_text(f"\nMend these before {entity.name} and its readers can run:")
    for error in synced.errors:
        invocation.print_text(format_finding(error))
    invocation.print_json({"entity": entity.name, **asdict(synced)})
    return 1 if synced.errors else 0


@command("import")
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--tier", type=click.Choice(TIERS), required=True, help="The tier of the tables.")
@_domain_option
def odcs_import_command(invocation: Invocation, file: Path, tier: str, domain: str | None) -> None:
    """Write a table contract for each schema object of a version 3 file. None is overwritten."""
    from dkops_assets.authoring.scaffolding import import_odcs_tables

    project = invocation.load()
    imported = import_odcs_tables(project, _choose_domain(project, domain), file, tier)
    _print_written(invocation, imported.written)
    for warning in imported.warnings:
        invocation.print_note(f"Warning: {warning}")
    invocation.print_json(
        {
            "entities": imported.entities,
            "created": imported.written.files,
            "warnings": imported.warnings,
        }
    )


@command("export")
@click.argument("name", metavar="ENTITY")
def odcs_export_command(invocation: Invocation, name: str) -> None:
    """Print an entity's table contract in the standard."""
    from dkops_assets.authoring.odcs.exporter import build_odcs_document
    from dkops_assets.governance.evaluation import evaluate

    project = invocation.load()
    entity = project.entity(name)
    classification = evaluate(project).classification.get(entity.key)
    document = build_odcs_document(project, entity, classification)
    invocation.print_json(document)
    if not invocation.as_json:
        click.echo(yaml.safe_dump(document, sort_keys=False, allow_unicode=True), nl=False)


@click.group("odcs", commands=[odcs_import_command, odcs_export_command])
def odcs_command() -> None:
    """Exchange table contracts in the Open Data Contract Standard."""


def _choose_domain(project: Project, name: str | None) -> Domain:
    """Return the domain that gets new contracts: the named one, or else the project's only one.

    An external domain belongs to another project, and cannot be chosen.
    """
    domains = {
        domain.name: domain for domain in project.graph.domains.values() if not domain.external
    }
    if name is None and len(domains) == 1:
        return next(iter(domains.values()))
    if name in domains:
        return domains[name]
    if not domains:
        lines = ["The project has no domain of its own to write to.", *map(str, project.mistakes)]
        raise ContractError("\n".join(lines))
    if name:
        problem = f'There is no domain "{name}" here.'
    else:
        problem = "The project has several domains: name one with --domain."
    raise click.UsageError(problem + did_you_mean(name or "", domains))


def _find_bronze(project: Project, name: str, domain: str | None) -> Entity:
    """Return the Bronze entity of this name, looking first in the domain that --domain gave."""
    entity = None
    if domain:
        entity = project.graph.known.get(Key(_choose_domain(project, domain).name, name))
    if not entity:
        entity = project.entity(name)
    if entity.tier != "bronze":
        raise ContractError(f"{entity.name} is not Bronze. `dkops ls` lists the entities.")
    return entity


def _print_written(invocation: Invocation, written: WrittenContracts) -> None:
    """Print the new files, and what `dkops check` finds in them."""
    for file in written.files:
        invocation.print_text(f"created {file}")
    for finding in written.findings:
        invocation.print_text(format_finding(finding))
