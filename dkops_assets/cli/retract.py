"""`dkops retract`."""

import uuid
from contextlib import closing
from datetime import UTC, datetime

import click

from dkops_assets.bronze.repairs import retract
from dkops_assets.cli.invocation import Invocation, command
from dkops_assets.engine.session import Engine
from dkops_assets.errors import ContractError, DkopsError
from dkops_assets.graph.model import Ingest
from dkops_assets.runner.materialize import RunOptions, execute


@command("retract")
@click.argument("name", metavar="ENTITY")
@click.option("--file", "glob", required=True, metavar="GLOB", help="The files, by name or by path in Landing.")
def retract_command(call: Invocation, name: str, glob: str) -> None:
    """Withdraw a bad delivery from Bronze and its quarantine, and skip that version of the file from now on."""
    project = call.load()
    entity = project.entity(name)
    if entity.external or not isinstance(ingest := entity.producer, Ingest):
        raise ContractError(f"{entity.name} loads no files here. Retract from the Bronze entity that loaded them.")
    with closing(Engine(project, verbose=call.verbose)) as engine:
        options = RunOptions(str(uuid.uuid4()), datetime.now(UTC).date())
        outcome = execute(engine, entity, options, lambda turn: turn.perform(retract(turn, ingest, glob)))
    if outcome.error:
        raise DkopsError(outcome.error)
    files, rows = outcome.details["files"], outcome.details.get("rows_withdrawn", 0)
    call.emit({"domain": entity.key.domain, "entity": entity.name, "files": files, "rows_withdrawn": rows})
    call.say(
        f"Retracted {', '.join(files)}: {rows:,} rows left {entity.name}. `dkops run` corrects what is downstream."
    )
