"""The command `dkops drop`, which deletes a table that no contract describes any more."""

from contextlib import closing

import click

from dkops_assets.cli.formatting import format_count
from dkops_assets.cli.invocation import Invocation, command
from dkops_assets.engine.session import Engine
from dkops_assets.errors import StateError


@command("drop", on_error={"dropped": False})
@click.argument("name", metavar="ENTITY")
@click.option("--dry-run", is_flag=True, help="Only say what would be deleted.")
def drop_command(invocation: Invocation, name: str, dry_run: bool) -> None:
    """Delete a table that no contract describes any more, with its quarantine and state."""
    from dkops_assets.operations.drop import drop_table, find_leftover
    from dkops_assets.tables.staging import own_state_folder

    with closing(Engine(invocation.load(), verbose=invocation.verbose)) as engine:
        leftover = find_leftover(engine, name)
        entity = leftover.entity
        state_folder = own_state_folder(engine, entity.key)
        if not dry_run:
            error = drop_table(engine, leftover).error
            if error:
                raise StateError(error)

    invocation.print_text(f"{'Would drop' if dry_run else 'Dropped'} {entity.key}:")
    invocation.print_text(f"  the table at {entity.place}{_describe_size(leftover.rows)}")
    if leftover.quarantined is not None:
        size = _describe_size(leftover.quarantined)
        invocation.print_text(f"  its quarantine at {entity.quarantine}{size}")
    invocation.print_text(f"  its state at {state_folder}")
    invocation.print_json(
        {
            **entity.key._asdict(),
            "dropped": not dry_run,
            "location": invocation.redact(str(entity.place)),
            "rows": leftover.rows,
            "quarantined": leftover.quarantined or 0,
        }
    )


def _describe_size(rows: int | None) -> str:
    """Return words such as ", with 3 rows", or nothing if the number is not known."""
    if rows is None:
        return ""
    return f", with {format_count(rows, 'row')}"
