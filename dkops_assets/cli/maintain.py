"""`dkops maintain`."""

from contextlib import closing

import click

from dkops_assets.cli.invocation import Invocation, command
from dkops_assets.engine.session import Engine
from dkops_assets.errors import DkopsError
from dkops_assets.runner.maintain import maintain
from dkops_assets.runner.plan import is_managed_here


@command("maintain", on_error={"tables": []})
@click.argument("names", nargs=-1, metavar="[ENTITY]...")
def maintain_command(call: Invocation, names: tuple[str, ...]) -> int:
    """Compact small files (OPTIMIZE), and remove those past their retention (VACUUM)."""
    project, tables = call.load(), []
    with closing(Engine(project, verbose=call.verbose)) as engine:
        for entity in list(map(project.entity, names)) or project.graph.listed.values():
            if not is_managed_here(engine, entity):
                continue
            try:
                message, failed = maintain(engine, entity), False
            except DkopsError as error:
                message, failed = f"{entity.name}: {error}", True
            call.say(message)
            tables.append({**entity.key._asdict(), "failed": failed, "message": call.redact(message)})
    call.emit({"tables": tables})
    return int(any(table["failed"] for table in tables))
