"""`dkops status`."""

from contextlib import closing
from dataclasses import asdict
from datetime import datetime
from zoneinfo import ZoneInfo

from dkops_assets.cli.invocation import Invocation, command
from dkops_assets.engine.session import Engine
from dkops_assets.operations.plan import unclaimed_tables
from dkops_assets.operations.status import Status, statuses_of


@command("status", on_error={"tables": []})
def status_command(call: Invocation) -> None:
    """Show each table's size and last run, and what is late, behind, stale or failed."""
    project = call.load()
    with closing(Engine(project, verbose=call.verbose)) as engine, engine.errors():
        entities = [entity for entity in project.graph.listed.values() if entity.format == "delta"]
        statuses = statuses_of(engine, entities)
        warnings = list(map(call.redact, unclaimed_tables(engine)))

    def when(moment: datetime | None) -> str:
        return (
            f"{moment.astimezone(ZoneInfo(project.settings.project.timezone)):%Y-%m-%d %H:%M}"
            if moment
            else "never"
        )

    call.emit({"tables": list(map(asdict, statuses)), "warnings": warnings})
    call.table(
        ("asset", "rows", "quarantined", "data changed", "last run", "condition"),
        (
            (
                f"{s.domain}.{s.entity}",
                s.rows,
                s.quarantined,
                when(s.changed_at),
                when(s.last_run_at),
                _condition(s),
            )
            for s in statuses
        ),
    )
    for status in statuses:
        if status.error:
            call.say(f"\n{status.domain}.{status.entity} failed:\n{status.error}")
        if status.stale:
            call.say(f"\n{status.domain}.{status.entity} is stale. {status.stale_reason}")
        if status.waiting_files:
            more = " and more" if status.waiting_files > 5 else ""
            call.say(
                f"\nWaiting for {status.domain}.{status.entity}: {', '.join(status.waiting[:5])}{more}"
            )
    for warning in warnings:
        call.say(f"\nWarning: {warning}")


def _condition(status: Status) -> str:
    files = f"{status.waiting_files:,} file{'' if status.waiting_files == 1 else 's'} waiting"
    signs = (
        (status.error, "failed"),
        (status.late, "late"),
        (status.stale, "stale"),
        (status.waiting, files if status.waiting_files else f"behind {', '.join(status.waiting)}"),
    )
    return ", ".join(text for shows, text in signs if shows) or (
        "no table" if status.rows is None else "ok"
    )
