"""`dkops show`."""

from contextlib import closing
from datetime import UTC

import click

from dkops_assets.cli.invocation import Invocation, command
from dkops_assets.contracts.types.spark_types import quote_name
from dkops_assets.engine.session import Engine
from dkops_assets.errors import ContractError
from dkops_assets.governance.evaluation import evaluate
from dkops_assets.graph.technical_columns import ARRIVAL, BATCH, hidden_columns
from dkops_assets.state.masks import may_show_masked
from dkops_assets.tables.reader import existing_table
from dkops_assets.tables.snapshot import open_table

_WIDEST_CELL = 100


@command("show")
@click.argument("name", metavar="ENTITY")
@click.option("--quarantine", is_flag=True, help="Show the records that were set aside.")
@click.option(
    "--limit",
    type=click.IntRange(0, 10**9),
    default=20,
    show_default=True,
    help="The most rows to show.",
)
def show_command(call: Invocation, name: str, quarantine: bool, limit: int) -> None:
    """Show a table's rows. Masked columns are hidden."""
    project = call.load_for_running()
    if project.unloadable and (errors := evaluate(project).unloadable(project.entity(name).key)):
        raise ContractError("\n".join(map(str, errors)))  # a mask may be in such a file
    entity = project.entity(name)
    with closing(Engine(project, verbose=call.verbose)) as engine, engine.errors():
        table = (
            open_table(engine, entity.quarantine) if quarantine else existing_table(engine, entity)
        )
        if not table:
            call.emit([])
            call.say(f"{entity.name} has nothing in quarantine.")
            return
        hidden = hidden_columns(project.graph, entity)
        columns = [column for column in table.types if column not in (BATCH, *ARRIVAL)]
        selected = (
            f"'***' AS {quote_name(column)}" if column.lower() in hidden else quote_name(column)
            for column in columns
        )
        rows, count = table.first_rows(selected, limit), table.row_count
        until = may_show_masked(engine, entity) if quarantine else None
    for row in rows:
        if (
            until and row["_quarantined_at"].astimezone(UTC) < until
        ):  # its reason may quote what is masked now
            row["_reason"] = f"{(row['_reason'] or '').partition(':')[0]}: ***"
    call.emit(
        [
            {key: call.redact(v) if isinstance(v, str) else v for key, v in row.items()}
            for row in rows
        ]
    )
    widest = None if quarantine else _WIDEST_CELL
    call.table(columns, ([_cut(call, row[column], widest) for column in columns] for row in rows))
    call.say(f"{len(rows):,} of {count:,} rows.")


def _cut(call: Invocation, value: object, widest: int | None) -> str:
    text = "" if value is None else call.redact(str(value))
    return f"{text[: widest - 3]}..." if widest and len(text) > widest else text
