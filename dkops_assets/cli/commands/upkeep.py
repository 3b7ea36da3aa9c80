"""The command that compacts and purges stored tables: `maintain`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import chain

import click

from dkops_assets.cli.invocation import Invocation, command
from dkops_assets.engine.session import Engine
from dkops_assets.errors import DkopsError
from dkops_assets.graph.model import Entity, Key
from dkops_assets.graph.project import Project
from dkops_assets.graph.subjects import sort_upstream_first


@dataclass(frozen=True)
class _MaintenanceResult:
    key: Key
    message: str
    failed: bool


def choose_entities(
    project: Project, names: Sequence[str], default: Iterable[Entity]
) -> list[Entity]:
    """Return the named entities, or else the default ones, less those that others look after."""
    entities = default
    if names:
        entities = [project.entity(name) for name in names]
    return [entity for entity in entities if project.graph.is_managed_here(entity)]


@command("maintain", on_error={"tables": []})
@click.argument("names", nargs=-1, metavar="[ENTITY]...")
@click.option(
    "--purge",
    is_flag=True,
    help="Instead, remove all that is left of deleted rows. It ends time travel.",
)
def maintain_command(invocation: Invocation, names: tuple[str, ...], purge: bool) -> int:
    """Compact small files (OPTIMIZE), and remove those past their retention (VACUUM)."""
    project = invocation.load()
    tables = []
    with closing(Engine(project, verbose=invocation.verbose)) as engine:
        if purge:
            entities = _choose_own_tables(engine, names, sort_upstream_first(project.graph))
            results = _purge_tables(invocation, engine, entities)
        else:
            entities = _choose_own_tables(engine, names, project.graph.listed.values())
            results = _maintain_tables(engine, entities)
            if not names:
                results = chain(results, _maintain_history(engine))
        for result in results:
            name_prefix = f"{result.key.entity}: "
            invocation.print_text(name_prefix + result.message.removeprefix(name_prefix))
            message = invocation.redact(result.message)
            tables.append({**result.key._asdict(), "failed": result.failed, "message": message})
    invocation.print_json({"tables": tables})
    return 1 if any(table["failed"] for table in tables) else 0


def _choose_own_tables(
    engine: Engine, names: Sequence[str], default: Iterable[Entity]
) -> list[Entity]:
    """Return the tables to maintain, less deferred ones. Raise OwnershipError if one is named."""
    from dkops_assets.runner.gate import refuse_read_only_table

    project = engine.project
    entities = choose_entities(project, names, default)
    if names:
        for entity in entities:
            refuse_read_only_table(engine, entity)
    return [entity for entity in entities if not project.is_deferred(entity)]


def _maintain_tables(engine: Engine, entities: list[Entity]) -> Iterator[_MaintenanceResult]:
    """Compact and vacuum each table, and yield its result at once. A failure stops no other."""
    from dkops_assets.operations.maintenance import maintain

    for entity in entities:
        try:
            yield _MaintenanceResult(entity.key, maintain(engine, entity), failed=False)
        except DkopsError as error:
            message = f"{entity.name}: {error}"
            if str(error).startswith(entity.name):
                message = str(error)
            yield _MaintenanceResult(entity.key, message, failed=True)


def _maintain_history(engine: Engine) -> Iterator[_MaintenanceResult]:
    """Compact and vacuum the history of runs and checks, and yield a result only if that fails."""
    from dkops_assets.operations.maintenance import maintain_history

    try:
        maintain_history(engine)
    except DkopsError as error:
        yield _MaintenanceResult(Key("ops", "history"), str(error), failed=True)


def _purge_tables(
    invocation: Invocation, engine: Engine, entities: list[Entity]
) -> Iterator[_MaintenanceResult]:
    """Delete the old files and log entries of the tables that have data, and yield the results."""
    from dkops_assets.operations.erasure.purge import has_data, purge_all

    entities = [entity for entity in entities if has_data(engine, entity)]
    keys = [entity.key for entity in entities]
    names = ", ".join(map(str, keys))
    invocation.print_note(f"This ends time travel on {names or 'no table'}.")
    purged = purge_all(engine, entities, invocation.print_note)
    for key in dict.fromkeys([*keys, *purged.errors]):
        if key in purged.errors:
            message = purged.errors[key]
        elif key in purged.kept_logs:
            message = f"{key.entity}: its old files are gone, but its log cannot be rewritten."
        else:
            message = f"{key.entity}: purged."
        yield _MaintenanceResult(key, message, failed=key in purged.errors)
