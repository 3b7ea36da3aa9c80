"""The commands that mend what a lake has loaded: `files`, `accept`, `retract` and `erase`.

A delivery is one arrival of a file's content. Accepting one lets it past the limits of `expect`.
Retracting one removes its rows from Bronze. Erasing removes one person's rows from every table.
"""

import sys
from contextlib import closing
from dataclasses import asdict
from typing import BinaryIO

import click

from dkops_assets.cli.invocation import Invocation, command
from dkops_assets.contracts.documents import MAX_BYTES, UnreadableDocument, decode_text
from dkops_assets.engine.session import Engine
from dkops_assets.errors import DataError, DkopsError
from dkops_assets.graph.model import Entity
from dkops_assets.graph.project import Project

_entity_argument = click.argument("name", metavar="ENTITY")


@command("files")
@_entity_argument
def files_command(invocation: Invocation, name: str) -> None:
    """List a Bronze table's deliveries, oldest first, and the files that wait or are skipped."""
    from dkops_assets.operations.deliveries import list_deliveries

    project, entity = _load_for_repair(invocation, name)
    with closing(Engine(project, verbose=invocation.verbose)) as engine:
        deliveries = list_deliveries(engine, entity)
    invocation.print_json(
        [asdict(delivery) | {"file": invocation.redact(delivery.file)} for delivery in deliveries]
    )
    if not deliveries:
        invocation.print_text(
            f"{entity.name} has no deliveries yet, and Landing has no file for it."
        )
        return
    table_rows = []
    for delivery in deliveries:
        # As text, the number gets no thousands mark, and so can be copied into a command.
        number = str(delivery.delivery or "")
        state = f"{delivery.state} (accepted)" if delivery.accepted else delivery.state
        counts = (delivery.rows, delivery.quarantined)
        table_rows.append((number, delivery.file, delivery.date, state, *counts))
    invocation.print_table(("delivery", "file", "date", "state", "rows", "quarantined"), table_rows)


@command("accept")
@_entity_argument
@click.option(
    "--delivery",
    "numbers",
    type=click.IntRange(1),
    multiple=True,
    required=True,
    metavar="N",
    help="A refused delivery that `dkops files` lists. Can be repeated.",
)
def accept_command(invocation: Invocation, name: str, numbers: tuple[int, ...]) -> None:
    """Let the next run load deliveries that a limit in `expect` has refused."""
    from dkops_assets.operations.deliveries import accept, describe_acceptance

    project, entity = _load_for_repair(invocation, name)
    with closing(Engine(project, verbose=invocation.verbose)) as engine:
        outcome = accept(engine, entity, numbers)
    if outcome.error:
        raise DkopsError(outcome.error)

    details = outcome.details
    invocation.print_json(
        {
            **entity.key._asdict(),
            "files": details["files"],
            "deliveries": details["deliveries"],
            "warnings": details["cautions"],
        }
    )
    invocation.print_text(describe_acceptance(outcome))
    for caution in details["cautions"]:
        invocation.print_note(f"Warning: {caution}")


@command("retract")
@_entity_argument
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
    "--rows",
    is_flag=True,
    help="With --dry-run, show what would change in each table and export below.",
)
@click.option(
    "--undo",
    is_flag=True,
    help="Lift the retraction, so that the next run loads the content from Landing.",
)
def retract_command(
    invocation: Invocation,
    name: str,
    glob: str | None,
    numbers: tuple[int, ...],
    dry_run: bool,
    rows: bool,
    undo: bool,
) -> None:
    """Withdraw bad deliveries from Bronze and its quarantine, and skip their content from now
    on.
    """
    from dkops_assets.bronze.repairs.retraction import RetractionRequest
    from dkops_assets.operations.deliveries import describe_retraction, retract
    from dkops_assets.operations.rehearsal.prediction import Prediction
    from dkops_assets.operations.rehearsal.retraction import predict_retraction
    from dkops_assets.operations.rehearsal.text import format_prediction

    has_glob = glob is not None
    if has_glob == bool(numbers):
        raise click.UsageError(
            f"Give either --file or --delivery. `dkops files {name}` lists the deliveries."
        )
    if rows and not dry_run:
        raise click.UsageError("--rows only shows what would change. Add --dry-run.")
    project, entity = _load_for_repair(invocation, name)
    request = RetractionRequest(glob, numbers, undo)
    prediction = Prediction()
    with closing(Engine(project, verbose=invocation.verbose)) as engine:
        outcome = retract(engine, entity, request, dry_run)
        if outcome.error:
            raise DkopsError(outcome.error)
        details = outcome.details
        if rows and details["deliveries"]:
            prediction = predict_retraction(engine, entity, request, details["files"])

    predicted = {}
    if rows:
        tables = [table.to_json() for table in prediction.tables]
        predicted = {
            "table": tables[0] if tables else None,
            "downstream": tables[1:],
            "exports": [export.to_json() for export in prediction.exports],
        }
    invocation.print_json(
        {
            **entity.key._asdict(),
            "files": [invocation.redact(file) for file in details["files"]],
            "deliveries": details["deliveries"],
            "rows_withdrawn": details["rows_withdrawn"],
            "warnings": [invocation.redact(warning) for warning in outcome.warnings],
            **predicted,
        }
    )
    invocation.print_text(describe_retraction(entity, outcome, dry_run, undo))
    if prediction.tables:
        invocation.print_text("\nAfter that and the next run:\n")
        invocation.print_text("\n".join(format_prediction(prediction)))
    for warning in outcome.warnings:
        invocation.print_note(f"Warning: {warning}")


def _load_for_repair(invocation: Invocation, name: str) -> tuple[Project, Entity]:
    """Return the project and the named entity, even if other contracts have mistakes."""
    from dkops_assets.operations.deliveries import find_table_to_repair

    project = invocation.load_with_mistakes()
    return project, find_table_to_repair(project, name)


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
    invocation: Invocation,
    subject: str | None,
    values: tuple[str, ...],
    file: BinaryIO | None,
    dry_run: bool,
    resume: bool,
) -> int:
    """Delete a person from every table, quarantine, export and old file, and keep them out. It
    cannot be undone.
    """
    from dkops_assets.operations.erasure.procedure import erase
    from dkops_assets.operations.erasure.request import ErasureRequest

    if resume == bool(subject) or (resume and file):
        raise click.UsageError("Give a SUBJECT and its values, or --resume alone.")
    request = None
    if subject:
        request = ErasureRequest(subject, _collect_values(values, file))
    with closing(Engine(invocation.load_for_running(), verbose=invocation.verbose)) as engine:
        receipt = erase(engine, request, dry_run, invocation.print_note)

    counts = [(key, table.rows, table.quarantined) for key, table in receipt.tables.items()]
    count_heading = "rows to erase" if dry_run else "rows erased"
    invocation.print_table(("table", count_heading, "in quarantine"), counts)
    _print_list(invocation, "Beyond this command", receipt.limits)
    _print_list(invocation, "NOT FINISHED", receipt.failures)
    if dry_run:
        invocation.print_text("\nThis was a dry run, and nothing was changed.")
    tables = [
        key._asdict() | {"rows_erased": erased, "quarantine_rows_erased": quarantined}
        for key, erased, quarantined in counts
    ]
    not_erased = [invocation.redact(text) for text in (*receipt.failures, *receipt.limits)]
    invocation.print_json({"tables": tables, "not_erased": not_erased})
    return 1 if receipt.failures else 0


def _collect_values(arguments: tuple[str, ...], file: BinaryIO | None) -> list[tuple[str, str]]:
    """Return the values to erase, from arguments and a file, as pairs of a label and a value.

    A label such as "Value 2" lets an error point to a value without quoting personal data. The
    single argument "-" stands for standard input.
    """
    if arguments == ("-",) and not file:
        return _read_values(sys.stdin.buffer)
    values = [(f"Value {number}", value) for number, value in enumerate(arguments, 1)]
    if file:
        values += _read_values(file)
    return values


def _read_values(file: BinaryIO) -> list[tuple[str, str]]:
    """Return each line of a file that is not blank, as a pair such as ("Line 3 of ids", "42")."""
    name = getattr(file, "name", "<stdin>")
    try:
        data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise UnreadableDocument(f"is larger than {MAX_BYTES // 2**20} MB. Split it.")
        lines = decode_text(data).split("\n")
    except UnreadableDocument as error:
        raise DataError(f"Nothing was erased. {name} {error}") from error
    values = []
    for number, line in enumerate(lines, 1):
        if line.strip():
            values.append((f"Line {number} of {name}", line.strip()))
    return values


def _print_list(invocation: Invocation, heading: str, items: list[str]) -> None:
    """Print items as bullets under a heading, or nothing if there are none."""
    if not items:
        return
    invocation.print_text(f"\n{heading}:")
    for item in items:
        invocation.print_text(f"- {item}")
