"""`dkops new`: a domain, a Silver table or a Gold flow, with all that can be worked out filled in."""

import re
from contextlib import closing
from pathlib import Path

import click

from dkops_assets.authoring.derived_contracts import gold_flow, promotion, silver_table
from dkops_assets.authoring.domains import with_domain
from dkops_assets.authoring.starter import create_file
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
from dkops_assets.contracts.names import entity_name, underscored
from dkops_assets.contracts.settings import CONTRACT_FOLDERS
from dkops_assets.engine.session import Engine
from dkops_assets.errors import ContractError
from dkops_assets.graph.discovery import holds_contracts
from dkops_assets.graph.model import Key
from dkops_assets.graph.sql.parser import BadSql, parse_query
from dkops_assets.graph.sql.read_only_queries import entities_read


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
