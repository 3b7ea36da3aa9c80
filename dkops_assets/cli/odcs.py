"""`dkops odcs import` and `dkops odcs export`."""

from pathlib import Path

import click
import yaml

from dkops_assets.authoring.odcs.documents import read_contract
from dkops_assets.authoring.odcs.exporter import as_document
from dkops_assets.authoring.odcs.importer import Importer
from dkops_assets.cli.invocation import Invocation, command
from dkops_assets.cli.new_contracts import (
    as_yaml,
    chosen_domain,
    domain_option,
    require_free,
    write_contracts,
)
from dkops_assets.contracts.names import TIERS, entity_name
from dkops_assets.errors import ContractError
from dkops_assets.governance.evaluation import evaluate
from dkops_assets.graph.model import Key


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
