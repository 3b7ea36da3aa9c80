"""`dkops erase`."""

import sys
from contextlib import closing
from typing import BinaryIO

import click

from dkops_assets.cli.invocation import Invocation, command
from dkops_assets.contracts.documents import MAX_BYTES, Unreadable, decoded
from dkops_assets.engine.session import Engine
from dkops_assets.errors import DataError
from dkops_assets.operations.erasure.procedure import erase
from dkops_assets.operations.erasure.request import ErasureRequest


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
