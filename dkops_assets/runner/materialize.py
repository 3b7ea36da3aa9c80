"""Brings one entity's table up to date, and records the execution."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace
from datetime import UTC, datetime

from dkops_assets.bronze.flow import plan_bronze
from dkops_assets.contracts.finding import Finding
from dkops_assets.engine.session import Engine
from dkops_assets.errors import ContractError, DkopsError, EngineError
from dkops_assets.gold.flow import plan_gold
from dkops_assets.graph.model import Entity, Ingest, Promote
from dkops_assets.runner.checks import checks_fingerprint, freshness, governance, table_checks
from dkops_assets.silver.flow import plan_silver
from dkops_assets.state.control import record
from dkops_assets.state.options import RunOptions
from dkops_assets.state.turn import Turn, take_turn
from dkops_assets.tables.outcome import CheckResult, Outcome
from dkops_assets.tables.write import Write

__all__ = ["RunOptions", "execute", "materialize"]


def materialize(engine: Engine, entity: Entity, options: RunOptions, findings: Sequence[Finding]) -> Outcome:
    """A failure that a user can mend is returned, not raised."""
    lawful = governance(engine, entity, findings)

    def work(turn: Turn) -> None:
        for write in _plan(turn):
            turn.perform(write)
        turn.close()
        _remember_checks(turn)

    refusal = None if lawful.passed or lawful.severity == "warning" else f"{entity.name} was not run.\n{lawful.message}"
    outcome = execute(engine, entity, options, work, refusal)
    outcome.checks.append(lawful)
    return outcome


def execute(
    engine: Engine, entity: Entity, options: RunOptions, work: Callable[[Turn], None], refusal: str | None = None
) -> Outcome:
    """Does some work in the entity's turn, and adds its row to the control table."""
    outcome, started_at = Outcome(), datetime.now(UTC)
    try:
        if refusal:
            raise ContractError(refusal)
        with (
            engine.errors(engine.project.graph.touches_masks(entity)),
            take_turn(engine, entity, options, outcome) as turn,
        ):
            work(turn)
            if turn.table:
                outcome.version, outcome.row_count = turn.table.version, turn.table.row_count
            outcome.checks += filter(None, [freshness(entity, turn.table, turn.state)])
    except (DkopsError, OSError) as error:
        is_named = str(error).startswith(entity.name) or isinstance(error, EngineError)
        outcome.status, outcome.error = "failed", str(error) if is_named else f"{entity.name}: {error}"
        outcome.checks = list(getattr(error, "checks", ()))
    try:
        record(engine, entity, options.run_id, started_at, outcome)
    except (DkopsError, OSError) as error:
        outcome.status, outcome.error = "failed", outcome.error or f"The control table could not be written: {error}"
    redact = engine.settings.redact
    outcome.error, outcome.warnings = outcome.error and redact(outcome.error), list(map(redact, outcome.warnings))
    outcome.checks = [
        replace(c, message=redact(c.message), samples=tuple(map(redact, c.samples))) for c in outcome.checks
    ]
    outcome.details = {
        key: list(map(redact, value)) if isinstance(value, list) else value for key, value in outcome.details.items()
    }
    return outcome


def _plan(turn: Turn) -> Iterator[Write]:
    producer = turn.entity.producer
    if isinstance(producer, Ingest):
        return plan_bronze(turn, producer)
    if isinstance(producer, Promote):
        return plan_silver(turn, producer.contract)
    assert producer, "an entity that is produced elsewhere is never materialized"
    return plan_gold(turn, producer)


def _remember_checks(turn: Turn) -> None:
    """With nothing new, the last results still stand, unless the checks themselves changed."""
    state, outcome, checked = turn.state, turn.outcome, checks_fingerprint(turn.entity)
    if not outcome.checks and state.checked == checked:
        outcome.checks = [CheckResult(**kept) for kept in state.checks]
        return
    if not outcome.checks:
        outcome.checks = table_checks(turn.engine, turn.entity, turn.table)
    state.checked, state.checks = checked, [asdict(result) for result in outcome.checks]
