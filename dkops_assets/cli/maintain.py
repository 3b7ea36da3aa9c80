"""`dkops maintain`."""

from collections.abc import Iterator
from contextlib import closing

import click

from dkops_assets.cli.invocation import Invocation, command
from dkops_assets.engine.session import Engine
from dkops_assets.errors import DkopsError
from dkops_assets.graph.model import Entity, Key
from dkops_assets.graph.subjects import upstream_first
from dkops_assets.operations.erasure.purge import has_data, purge_all
from dkops_assets.operations.maintenance import maintain


@command("maintain", on_error={"tables": []})
@click.argument("names", nargs=-1, metavar="[ENTITY]...")
@click.option(
    "--purge",
    is_flag=True,
    help="Instead, remove all that is left of deleted rows. It ends time travel.",
)
def maintain_command(call: Invocation, names: tuple[str, ...], purge: bool) -> int:
    """Compact small files (OPTIMIZE), and remove those past their retention (VACUUM)."""
    project, tables = call.load(), []
    with closing(Engine(project, verbose=call.verbose)) as engine:
        every = upstream_first(project.graph) if purge else project.graph.listed.values()
        entities = [
            entity
            for entity in list(map(project.entity, names)) or every
            if engine.project.graph.is_managed_here(entity)
        ]
        for key, message, failed in (
            _purged(call, engine, entities) if purge else _maintained(engine, entities)
        ):
            call.say(f"{key.entity}: {message.removeprefix(f'{key.entity}: ')}")
            tables.append({**key._asdict(), "failed": failed, "message": call.redact(message)})
    call.emit({"tables": tables})
    return int(any(table["failed"] for table in tables))


def _maintained(engine: Engine, entities: list[Entity]) -> Iterator[tuple[Key, str, bool]]:
    for entity in entities:
        try:
            yield entity.key, maintain(engine, entity), False
        except DkopsError as error:
            yield entity.key, f"{entity.name}: {error}", True


def _purged(
    call: Invocation, engine: Engine, entities: list[Entity]
) -> Iterator[tuple[Key, str, bool]]:
    entities = [entity for entity in entities if has_data(engine, entity)]
    call.note(
        f"This ends time travel on {', '.join(str(entity.key) for entity in entities) or 'no table'}."
    )
    purged = purge_all(engine, entities, call.note)
    for key in dict.fromkeys([*(entity.key for entity in entities), *purged.errors]):
        done = (
            "its old files are gone, but its log cannot be rewritten."
            if key in purged.kept_logs
            else "purged."
        )
        yield key, purged.errors.get(key, f"{key.entity}: {done}"), key in purged.errors
