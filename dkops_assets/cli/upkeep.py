"""The commands of plan, maintain."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import asdict
from typing import Any

import click

from dkops_assets.cli.invocation import Invocation, command
from dkops_assets.engine.session import Engine
from dkops_assets.errors import DkopsError, EngineError
from dkops_assets.governance.evaluation import current_report
from dkops_assets.graph.model import Entity, Key
from dkops_assets.graph.subjects import upstream_first
from dkops_assets.operations.erasure.purge import has_data, purge_all
from dkops_assets.operations.maintenance import maintain
from dkops_assets.operations.plan import (
    TablePlan,
    apply,
    auto_loader_options,
    drop_warnings,
    plan,
    unclaimed_tables,
)

_entities = click.argument("names", nargs=-1, metavar="[ENTITY]...")


@command("plan", on_error={"tables": []})
@_entities
@click.option(
    "--sql", "with_sql", is_flag=True, help="Also print each statement. Always so for Databricks."
)
def plan_command(call: Invocation, names: tuple[str, ...], with_sql: bool) -> int:
    """Show the steps between the contracts and the stored tables, and each rebuild. Exits 1 if data would be lost."""
    with closing(Engine(call.load(), verbose=call.verbose)) as engine:
        as_new = not _reaches_workspace(call, engine)
        tables, warnings = [], []
        for entity in _chosen(engine, names):
            planned, error = _planned(engine, entity, as_new)
            tables.append(
                _report(
                    call,
                    entity,
                    planned,
                    error,
                    with_sql or engine.settings.platform.enforces_access,
                )
            )
            warnings += planned.warnings
            for key, value in auto_loader_options(engine, entity).items():
                call.say(f"  cloudFiles stream option {key} = {value}")
        warnings += [] if as_new else unclaimed_tables(engine)
        return _close(call, tables, warnings, "`dkops apply` performs them.")


@command("apply", on_error={"tables": []})
@_entities
@click.option(
    "--drop",
    "drops",
    multiple=True,
    metavar="COLUMN",
    help="Lose a column that the contract no longer has.",
)
def apply_command(call: Invocation, names: tuple[str, ...], drops: tuple[str, ...]) -> int:
    """Perform the steps that `plan` shows. A table with a step that would lose data is left as it is."""
    if drops and len(names) != 1:
        raise click.UsageError("--drop needs exactly one ENTITY.")
    with closing(Engine(call.load(), verbose=call.verbose)) as engine:
        report, tables, warnings = current_report(engine.project), [], []
        for entity in _chosen(engine, names):
            remains = drop_warnings(engine, entity, drops) if drops else []
            planned, error = _planned(engine, entity, False, drops)
            breaches = report.gate(entity.key)
            if not error and (breaches or planned.can_be_applied):
                error = apply(engine, entity, drops).error
                warnings += [] if error else remains
            tables.append(_report(call, entity, planned, error, with_sql=False))
        return _close(call, tables, [*warnings, *unclaimed_tables(engine)], "Done.")


def _chosen(engine: Engine, names: Sequence[str]) -> list[Entity]:
    entities = list(map(engine.project.entity, names)) or engine.project.graph.listed.values()
    return [entity for entity in entities if engine.project.graph.is_managed_here(entity)]


def _reaches_workspace(call: Invocation, engine: Engine) -> bool:
    try:
        return not engine.settings.platform.provides_spark or bool(engine.spark)
    except EngineError as error:
        call.note(
            f"{error}\nThe stored tables cannot be seen, so these are the statements for tables that are new.\n"
        )
        return False


def _planned(
    engine: Engine, entity: Entity, as_new: bool, drops: Sequence[str] = ()
) -> tuple[TablePlan, str | None]:
    if mistakes := engine.project.errors_of(entity):
        return TablePlan(), mistakes
    try:
        return plan(engine, entity, as_new, drops), None
    except DkopsError as error:
        return TablePlan(), str(error)


def _report(
    call: Invocation, entity: Entity, planned: TablePlan, error: str | None, with_sql: bool
) -> dict[str, Any]:
    steps, rebuild = planned.steps, planned.rebuild and planned.rebuild.reason
    if steps or rebuild or error:
        call.say(str(entity.key))
    for step in steps:
        rebuilds = (
            ""
            if entity.tier == "bronze" or entity.external
            else " Or rebuild it with `dkops run --full-refresh`."
        )
        call.say(
            f"  REFUSED: {step.description}. {step.refusal}{rebuilds}"
            if step.refusal
            else f"  {step.description}"
        )
        if step.shuts_out:
            call.say(f"    This shuts out {step.shuts_out}.")
        if with_sql and step.sql:
            call.say(f"    {step.sql}")
    if rebuild:
        call.say(f"  the next run rebuilds it, as {rebuild}")
    if error:
        call.say(f"  FAILED: {error}")
    described = [
        {k: v and call.redact(v) for k, v in asdict(step).items() if k != "rewrite"}
        for step in steps
    ]
    return {
        "domain": entity.key.domain,
        "entity": entity.name,
        "steps": described,
        "rebuild": rebuild,
        "error": error and call.redact(error),
    }


def _close(
    call: Invocation, tables: list[dict[str, Any]], warnings: list[str], last_word: str
) -> int:
    tables = [table for table in tables if table["steps"] or table["rebuild"] or table["error"]]
    blocked = sum(
        bool(table["error"]) or any(step["refusal"] for step in table["steps"]) for table in tables
    )
    for warning in warnings:
        call.say(f"Warning: {warning}")
    if blocked:
        call.say(
            f"\n{blocked} of {len(tables)} tables with changes cannot follow their contract, and stay as they are."
        )
    elif any(table["rebuild"] for table in tables):
        call.say("\n`dkops run` rebuilds the edited tables, and what is below them follows.")
    else:
        call.say(f"\n{last_word}" if tables else "Every table matches its contract.")
    call.emit({"tables": tables, "warnings": list(map(call.redact, warnings))})
    return 1 if blocked else 0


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
