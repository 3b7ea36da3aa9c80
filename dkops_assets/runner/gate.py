"""The one door to every change of a table, its state or an export: the gate before it, the control row after it."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from dkops_assets.contracts.finding import Finding
from dkops_assets.engine.session import Engine
from dkops_assets.errors import ContractError, DkopsError, EngineError, OwnershipError
from dkops_assets.governance.evaluation import current_report
from dkops_assets.graph.model import Consumer, Entity
from dkops_assets.runner.run import Run
from dkops_assets.state.control import record
from dkops_assets.state.masks import note_masks
from dkops_assets.state.owners import first_writers_turn, recording_owner, require_ownership
from dkops_assets.validation.outcome import CheckResult, Outcome


def admit(engine: Engine, subject: Entity | Consumer, only_removes: bool = False) -> None:
    """Check that a table, or a consumer's files, may be changed now. This is the gate, and it writes nothing.

    With `only_removes`, governance errors do not count: a breach is when rows most need to be taken out.
    Raises OwnershipError for another environment's table, and ContractError for a governance error.
    """
    if isinstance(subject, Entity):
        require_ownership(engine, subject)
    findings = findings_of(engine, subject)
    if not only_removes and any(finding.severity == "error" for finding in findings):
        lines = [f"{finding} [{finding.rule}]" for finding in findings]
        raise ContractError("\n".join([f"{subject.name} was not run.", *lines]))


def findings_of(engine: Engine, subject: Entity | Consumer) -> list[Finding]:
    """Return the errors that stop a table or a consumer, those from upstream included, and its own warnings."""
    report = current_report(engine.project)
    if isinstance(subject, Consumer):
        return report.for_export(subject)
    return report.for_write(subject.key)


@contextmanager
def door(engine: Engine, subject: Entity | Consumer, only_removes: bool = False) -> Iterator[None]:
    """Let a block change a table or a consumer's files if the gate admits that, and record whose the table is."""
    with ExitStack() as stack:
        if isinstance(subject, Entity):
            stack.enter_context(first_writers_turn(engine, subject))
        admit(engine, subject, only_removes)
        if isinstance(subject, Entity):
            stack.enter_context(recording_owner(engine, subject))
        yield


def execute(
    run: Run, work: Callable[[], None], *, only_removes: bool = False, needs_record: bool = True
) -> Outcome:
    """Do some work in a run, behind the gate and under the run's lock. A failure that a user can mend is returned.

    `only_removes` is for work that loads and publishes nothing, as in `admit`. Without `needs_record`, a control table
    that cannot be written is a warning: the caller's write has landed, and repeating it would not be safe.
    """
    engine, subject = run.engine, run.subject
    try:
        with engine.errors_of(subject), ExitStack() as stack:
            if run.dry_run:
                admit(engine, subject, only_removes)
            else:
                stack.enter_context(door(engine, subject, only_removes))
            stack.enter_context(run.opened())
            if not run.dry_run:
                note_masks(engine, subject, run.started_at)
            work()
    except (DkopsError, OSError) as error:
        return refuse(run, error, needs_record)
    return _recorded(run, needs_record)


def refuse(run: Run, error: Exception, needs_record: bool = True) -> Outcome:
    """End a run as failed."""
    name, outcome = run.subject.name, run.outcome
    is_named = str(error).startswith(name) or isinstance(error, EngineError)
    outcome.status, outcome.error = "failed", str(error) if is_named else f"{name}: {error}"
    if run.engine.privacy.touches_hidden(run.subject):
        error.__cause__ = error.__context__ = None  # a traceback would print Spark's own text
    run.failure, outcome.checks = error, list(getattr(error, "checks", ()))
    return _recorded(run, needs_record)


def _recorded(run: Run, needs_record: bool) -> Outcome:
    engine, subject, outcome = run.engine, run.subject, run.outcome
    # The owner's `dkops status` must not show another environment's attempt as the table's last run.
    is_foreign = isinstance(run.failure, OwnershipError)
    try:
        if not run.dry_run and not is_foreign:
            if run.failure:
                note_masks(
                    engine, subject, run.started_at
                )  # the run may have stopped before it did this
            record(engine, subject, run.options.run_id, run.started_at, outcome)
    except (DkopsError, OSError) as error:
        message = f"The control table could not be written: {error}"
        if needs_record:
            outcome.status, outcome.error = "failed", outcome.error or message
        else:
            outcome.warn(message)
    return _redacted(
        outcome,
        lambda text: engine.settings.redact(engine.privacy.without_file_names(subject, text)),
    )


def _redacted(outcome: Outcome, redact: Callable[[str], str]) -> Outcome:
    def detail(value: object) -> object:
        return (
            [redact(v) if isinstance(v, str) else v for v in value]
            if isinstance(value, list)
            else value
        )

    def check(result: CheckResult) -> CheckResult:
        samples, examples = (
            tuple(map(redact, texts)) for texts in (result.samples, result.examples)
        )
        return replace(result, message=redact(result.message), samples=samples, examples=examples)

    return replace(
        outcome,
        error=outcome.error and redact(outcome.error),
        warnings=list(map(redact, outcome.warnings)),
        checks=list(map(check, outcome.checks)),
        details={key: detail(value) for key, value in outcome.details.items()},
    )
