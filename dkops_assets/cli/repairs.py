"""The commands of deliveries, erase."""

import sys
from contextlib import closing
from dataclasses import asdict, astuple
from typing import BinaryIO

import click

from dkops_assets.bronze.repairs.retraction import Request
from dkops_assets.cli.invocation import Invocation, command
from dkops_assets.contracts.documents import MAX_BYTES, Unreadable, decoded
from dkops_assets.engine.session import Engine
from dkops_assets.errors import ContractError, DataError, DkopsError
from dkops_assets.graph.model import Entity
from dkops_assets.graph.project import Project
from dkops_assets.operations.deliveries import list_deliveries, retract
from dkops_assets.operations.erasure.procedure import erase
from dkops_assets.operations.erasure.request import ErasureRequest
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


@command("erase", on_error={"tables": [], "not_erased": []})
@click.argument("subject", required=False)
@click.argument("values", nargs=-1, metavar="[VALUE]...")
@click.option(
    "--file",
    type=click.File("rb"),
    help="Read the values from this file, one a line. - is standard input.",
)
@click.option("--dry-run", is_flag=True, help="Say what would go, and change nothing.")
@click.option(
    "--resume",
    is_flag=True,
    help="Finish an erasure, or apply the list to columns that were marked since.",
)
def erase_command(
    call: Invocation,
    subject: str | None,
    values: tuple[str, ...],
    file: BinaryIO | None,
    dry_run: bool,
    resume: bool,
) -> int:
    """Delete a person from every table, quarantine, export and old file, and keep them out. It cannot be undone."""
    if resume == bool(subject) or (resume and file):
        raise click.UsageError("Give a SUBJECT and its values, or --resume alone.")
    if values == ("-",) and not file:
        values, file = (), sys.stdin.buffer
    given = [(f"Value {number}", value) for number, value in enumerate(values, 1)]
    request = (
        ErasureRequest(subject, [*given, *(_lines(file) if file else ())]) if subject else None
    )
    with closing(Engine(call.load_for_running(), verbose=call.verbose)) as engine:
        receipt = erase(engine, request, dry_run, call.note)
    rows = [(key, found.rows, found.quarantined) for key, found in receipt.tables.items()]
    call.table(("table", "rows to erase" if dry_run else "rows erased", "in quarantine"), rows)
    for heading, texts in (
        ("Beyond this command", receipt.limits),
        ("NOT FINISHED", receipt.failures),
    ):
        if texts:
            call.say("\n".join([f"\n{heading}:", *(f"- {text}" for text in texts)]))
    if dry_run:
        call.say("\nThis was a dry run, and nothing was changed.")
    tables = [
        key._asdict() | {"rows_erased": count, "quarantine_rows_erased": aside}
        for key, count, aside in rows
    ]
    not_erased = [call.redact(text) for text in (*receipt.failures, *receipt.limits)]
    call.emit({"tables": tables, "not_erased": not_erased})
    return int(bool(receipt.failures))


def _lines(file: BinaryIO) -> list[tuple[str, str]]:
    name = getattr(file, "name", "<stdin>")
    try:
        if len(data := file.read(MAX_BYTES + 1)) > MAX_BYTES:
            raise Unreadable(f"is larger than {MAX_BYTES // 2**20} MB. Split it.")
        lines = decoded(data).split("\n")
    except Unreadable as error:
        raise DataError(f"Nothing was erased. {name} {error}") from error
    return [
        (f"Line {number} of {name}", line.strip())
        for number, line in enumerate(lines, 1)
        if line.strip()
    ]
