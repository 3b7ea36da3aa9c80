"""What surrounds every write: the governance gate before it, and the control row after it."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from dkops_assets.contracts.finding import Finding
from dkops_assets.errors import ContractError, DkopsError, EngineError
from dkops_assets.runner.run import Run
from dkops_assets.state.control import record
from dkops_assets.state.masks import note_masks
from dkops_assets.validation.outcome import CheckResult, Outcome


def execute(run: Run, work: Callable[[], None], findings: Sequence[Finding], *, only_warns: bool = False) -> Outcome:
    """Does some work in the run. A failure that a user can mend is returned, not raised.

    With `only_warns`, neither a finding nor a control table that cannot be written fails it.
    """
    engine, entity, outcome = run.engine, run.subject, run.outcome
    lines = [f"{finding} [{finding.rule}]" for finding in findings]
    try:
        if not run.dry_run:
            note_masks(engine, entity, run.started_at)
        if only_warns:
            outcome.warnings += lines
        elif any(finding.severity == "error" for finding in findings):
            raise ContractError("\n".join([f"{entity.name} was not run.", *lines]))
        with engine.errors(engine.project.graph.touches_masks(entity)), run.opened():
            work()
    except (DkopsError, OSError) as error:
        return refuse(run, error, only_warns)
    return _recorded(run, only_warns)


def refuse(run: Run, error: Exception, only_warns: bool = False) -> Outcome:
    """Ends a run as failed."""
    name, outcome = run.subject.name, run.outcome
    is_named = str(error).startswith(name) or isinstance(error, EngineError)
    outcome.status, outcome.error = "failed", str(error) if is_named else f"{name}: {error}"
    run.failure, outcome.checks = error, list(getattr(error, "checks", ()))
    return _recorded(run, only_warns)


def _recorded(run: Run, only_warns: bool) -> Outcome:
    engine, entity, outcome = run.engine, run.subject, run.outcome
    try:
        if not run.dry_run:
            record(engine, entity, run.options.run_id, run.started_at, outcome)
    except (DkopsError, OSError) as error:
        message = f"The control table could not be written: {error}"
        if only_warns:
            outcome.warn(message)
        else:
            outcome.status, outcome.error = "failed", outcome.error or message
    return _redacted(outcome, engine.settings.redact)


def _redacted(outcome: Outcome, redact: Callable[[str], str]) -> Outcome:
    def detail(value: object) -> object:
        return [redact(v) if isinstance(v, str) else v for v in value] if isinstance(value, list) else value

    def check(result: CheckResult) -> CheckResult:
        samples, examples = (tuple(map(redact, texts)) for texts in (result.samples, result.examples))
        return replace(result, message=redact(result.message), samples=samples, examples=examples)

    return replace(
        outcome,
        error=outcome.error and redact(outcome.error),
        warnings=list(map(redact, outcome.warnings)),
        checks=list(map(check, outcome.checks)),
        details={key: detail(value) for key, value in outcome.details.items()},
    )
