"""`dkops files` and `dkops retract`."""

from contextlib import closing
from dataclasses import asdict, astuple

import click

from dkops_assets.bronze.repairs.retraction import Request
from dkops_assets.cli.invocation import Invocation, command
from dkops_assets.engine.session import Engine
from dkops_assets.errors import ContractError, DkopsError
from dkops_assets.graph.model import Entity
from dkops_assets.graph.project import Project
from dkops_assets.operations.deliveries import list_deliveries, retract
from dkops_assets.validation.rules import rows
from dkops_assets.validation.verdict import listed

_entity = click.argument("name", metavar="ENTITY")


@command("files")
@_entity
def files_command(call: Invocation, name: str) -> None:
    """List a Bronze table's deliveries, oldest first, and the files that wait or are skipped."""
    project, entity = _load(call, name)
    with closing(Engine(project, verbose=call.verbose)) as engine:
        deliveries = list_deliveries(engine, entity)
    call.emit([asdict(delivery) | {"file": call.redact(delivery.file)} for delivery in deliveries])
    if not deliveries:
        call.say(f"{entity.name} has no deliveries yet, and Landing has no file for it.")
        return
    # A number has no thousands mark here, so that it can be copied into a command.
    lines = ((str(delivery.delivery or ""), *astuple(delivery)[1:]) for delivery in deliveries)
    call.table(("delivery", "file", "date", "state", "rows"), lines)


@command("retract")
@_entity
@click.option(
    "--file",
    "glob",
    metavar="GLOB",
    help="One delivery of each file that matches, inside the feed.",
)
@click.option(
    "--delivery",
    "numbers",
    type=click.IntRange(1),
    multiple=True,
    metavar="N",
    help="A delivery that `dkops files` lists. Can be repeated.",
)
@click.option("--dry-run", is_flag=True, help="Say what would happen, and change nothing.")
@click.option(
    "--undo",
    is_flag=True,
    help="Lift the retraction, so that the next run loads the content from Landing.",
)
def retract_command(
    call: Invocation,
    name: str,
    glob: str | None,
    numbers: tuple[int, ...],
    dry_run: bool,
    undo: bool,
) -> None:
    """Withdraw bad deliveries from Bronze and its quarantine, and skip their content from now on."""
    if (glob is None) != bool(numbers):
        raise click.UsageError(
            f"Give either --file or --delivery. `dkops files {name}` lists the deliveries."
        )
    project, entity = _load(call, name)
    with closing(Engine(project, verbose=call.verbose)) as engine:
        outcome = retract(engine, entity, Request(glob, numbers, undo), dry_run)
    if outcome.error:
        raise DkopsError(outcome.error)
    files, deliveries, count = (
        outcome.details[key] for key in ("files", "deliveries", "rows_withdrawn")
    )
    call.emit(
        {
            **entity.key._asdict(),
            "files": list(map(call.redact, files)),
            "deliveries": deliveries,
            "rows_withdrawn": count,
            "warnings": list(map(call.redact, outcome.warnings)),
        }
    )
    numbered = f"{'delivery' if len(deliveries) == 1 else 'deliveries'} {listed(list(map(str, deliveries)), 50)}"
    which = f"{listed(files, 50)} ({numbered})"
    if not deliveries:
        nothing = (
            "has no retraction to lift"
            if undo
            else f"has nothing more to retract: 0 rows left {entity.name}"
        )
        call.say(f"{listed(files, 50)} {nothing}.")
    elif undo:
        call.say(
            f"{'Would lift' if dry_run else 'Lifted'} the retraction of {which}. `dkops run` loads it again."
        )
    elif dry_run:
        call.say(
            f"Would retract {which}: {rows(count)} would leave {entity.name}. Nothing was changed."
        )
    else:
        call.say(
            f"Retracted {which}: {rows(count)} left {entity.name}. `dkops run` corrects what is downstream."
        )
    for warning in outcome.warnings:
        call.note(f"Warning: {warning}")


def _load(call: Invocation, name: str) -> tuple[Project, Entity]:
    """A mistake in another contract must not stop a repair. One in the project file could misplace it."""
    project = call.load(tolerant=True)
    unloaded = project.loading_errors
    if any(mistake.file == project.label(project.settings.file) for mistake in unloaded):
        raise ContractError("\n".join(map(str, unloaded)))
    try:
        entity = project.entity(name)
        if unloaded and not entity.producer:
            raise ContractError(f"{entity.name} has no flow that can be loaded.")
    except ContractError as error:
        raise ContractError("\n".join([*map(str, unloaded), str(error)])) from None
    return project, entity
