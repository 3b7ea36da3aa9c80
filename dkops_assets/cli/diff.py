"""`dkops diff`."""

import json
from contextlib import closing
from dataclasses import asdict

import click

from dkops_assets.cli.invocation import Invocation, command
from dkops_assets.engine.session import Engine
from dkops_assets.runner.diff import diff


@command("diff")
@click.argument("a")
@click.argument("b")
@click.option(
    "--key", "keys", multiple=True, metavar="COLUMN", help="Match rows by this column. Repeat it, or use commas."
)
@click.option("--tolerance", type=click.FloatRange(0, 1e30), default=0.0, help="Numbers this close count as equal.")
def diff_command(call: Invocation, a: str, b: str, keys: tuple[str, ...], tolerance: float) -> int:
    """Compare the columns and rows of A and B.

    Each is ENTITY, ENTITY@VERSION, ENTITY@new (what a rebuild would give), or a Delta, Parquet, CSV or JSON path.
    """
    with closing(Engine(call.load(), verbose=call.verbose)) as engine:
        found = diff(engine, a, b, [name.strip() for key in keys for name in key.split(",")], tolerance)
    call.emit(asdict(found))
    if not found:
        call.say("No difference.")
        return 0
    for change in found.schema_changes:
        types = " to ".join(filter(None, (change["before"], change["after"])))
        call.say(f"Column {change['column']}: {change['change']} ({types})")
    call.say(f"Rows: {found.added:,} added, {found.removed:,} removed, {found.changed:,} changed.")
    if found.changed_by_column:
        call.say()
        call.table(("column", "rows changed"), found.changed_by_column.items())
    for sample in found.samples:
        call.say()
        for sign, row in (("-", sample["before"]), ("+", sample["after"])):
            if row is not None:
                call.say(f"{sign} {json.dumps(row, ensure_ascii=False)}")
    return 1
