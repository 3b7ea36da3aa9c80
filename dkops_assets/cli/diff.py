"""`dkops diff`."""

import json
from contextlib import closing
from dataclasses import asdict

import click

from dkops_assets.cli.invocation import Invocation, command
from dkops_assets.engine.session import Engine
from dkops_assets.exports.comparison import FileDifference
from dkops_assets.operations.diff import diff
from dkops_assets.operations.file_diff import diff_files


@command("diff")
@click.argument("a")
@click.argument("b")
@click.option(
    "--key",
    "keys",
    multiple=True,
    metavar="COLUMN",
    help="Match rows by this column. Repeat it, or use commas.",
)
@click.option(
    "--tolerance",
    type=click.FloatRange(0, 1e30),
    default=0.0,
    help="Numbers this close count as equal.",
)
@click.option(
    "--upstream",
    is_flag=True,
    help="For @new, first rebuild what changed above it, in scratch space.",
)
def diff_command(
    call: Invocation, a: str, b: str, keys: tuple[str, ...], tolerance: float, upstream: bool
) -> int:
    """Compare the columns and rows of A and B.

    Each is ENTITY, ENTITY@VERSION, ENTITY@new (what a rebuild would give), or a Delta, Parquet, CSV or JSON path.
    CONSUMER and CONSUMER@new compare its files.
    """
    if upstream and not (a.endswith("@new") or b.endswith("@new")):
        raise click.UsageError("--upstream needs a side that ends in @new.")
    with closing(Engine(call.load(), verbose=call.verbose)) as engine:
        first, second = (engine.project.consumer(side.removesuffix("@new")) for side in (a, b))
        if consumer := first or second:
            if first != second or a.endswith("@new") == b.endswith("@new") or keys or tolerance:
                name = consumer.name
                raise click.UsageError(
                    f"A consumer's files are compared byte by byte: dkops diff {name} {name}@new"
                )
            return _report_files(
                call, diff_files(engine, consumer, upstream, new_first=a.endswith("@new"))
            )
        found = diff(
            engine,
            a,
            b,
            [name.strip() for key in keys for name in key.split(",")],
            tolerance,
            upstream,
        )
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


def _report_files(call: Invocation, files: list[FileDifference]) -> int:
    counts = {
        word: sum(file.status == word for file in files)
        for word in ("identical", "changed", "added", "removed")
    }
    call.emit({**counts, "files": list(map(asdict, files))})
    for file in (file for file in files if file.status != "identical"):
        call.say(f"{file.status}: {file.path}")
        for sample in file.samples:
            for sign, row in (("-", sample["before"]), ("+", sample["after"])):
                if row is not None:
                    call.say(f"  {sign} {row}")
    call.say(
        ", ".join(
            f"{count:,} {word}" for word, count in counts.items() if count or word == "identical"
        )
    )
    return int(counts["identical"] < len(files))
