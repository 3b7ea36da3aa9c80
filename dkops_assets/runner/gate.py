"""The one way to change a table, its state or an export: the gate before, the control row after.

The *gate* refuses a change if a governance error applies, or if the table is read-only or
another environment's. A run's *subject* is the table's entity, or the consumer whose files it
writes. Most callers make a `Run` and pass it to `execute_run`.

The *control table* gets one row for each run, with its status, counts and error. The *check
history* gets one for each result of a check.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from datetime import UTC, datetime

from dkops_assets.contracts.finding import Finding
from dkops_assets.engine.session import Engine
from dkops_assets.errors import ContractError, DkopsError, EngineError, OwnershipError, is_outage
from dkops_assets.governance.evaluation import current_report
from dkops_assets.graph.model import Consumer, Entity
from dkops_assets.state.check_history import record_checks
from dkops_assets.state.control import record_run
from dkops_assets.state.masks import note_masks, recall_undeclared_masks
from dkops_assets.state.moves.detection import require_moved_inputs
from dkops_assets.state.owners import lock_unclaimed_table, record_owner, require_ownership
from dkops_assets.state.run_options import RunOptions
from dkops_assets.validation.outcome import CheckResult, Outcome


class Run(ABC):
    """What a write to a table and the publishing of a consumer's files have in common.

    Attributes:
        subject: The entity whose table is written, or the consumer whose files are.
        dry_run: Everything is validated and counted, and nothing is written.
        outcome: The status, counts and warnings so far.
        standing_checks: Results that the outcome gets at the end, even if the run has failed.
        failure: The exception behind the outcome's error, for a caller that wants to raise it.
    """

    def __init__(
        self, engine: Engine, subject: Entity | Consumer, options: RunOptions, dry_run: bool = False
    ) -> None:
        self.engine = engine
        self.subject = subject
        self.options = options
        self.dry_run = dry_run
        self.outcome = Outcome()
        self.standing_checks: list[CheckResult] = []
        self.started_at = datetime.now(UTC)
        self.failure: Exception | None = None

    @abstractmethod
    def opened(self) -> AbstractContextManager[None]:
        """Return a context that holds the subject's lock, within which the run does its work."""


def execute_run(
    run: Run, work: Callable[[], None], *, only_removes: bool = False, needs_record: bool = True
) -> Outcome:
    """Do a run's work behind the gate and under its lock, and record it in the control table.

        run = FlowRun(engine, entity, options)
        outcome = execute_run(run, lambda: run.follow(plan_gold))

    Args:
        work: Called once the run is admitted and holds its lock.
        only_removes: The work loads and publishes nothing, so no governance error stops it.
        needs_record: If false, a control table that cannot be written is only a warning. That is
            for a caller whose write has landed by then, and would not be safe to repeat.

    Returns:
        The run's outcome, without secrets. A failure that a user can mend is in it, not raised.
    """
    engine = run.engine
    subject = run.subject
    try:
        with engine.errors_of(subject), ExitStack() as stack:
            if run.dry_run:
                admit(engine, subject, only_removes)
            else:
                stack.enter_context(pass_gate(engine, subject, only_removes))
            if not only_removes:
                require_moved_inputs(engine, subject)
            stack.enter_context(run.opened())
            recall_undeclared_masks(engine, subject)
            if not run.dry_run:
                # Record which columns are masked now, so that `dkops status` can later tell whether
                # a stored message may quote a value that has been masked since.
                note_masks(engine, subject, run.started_at)
            with engine.errors_of(subject):  # The recalled masks may hide more than above.
                work()
    except (DkopsError, OSError) as error:
        return fail_run(run, error, needs_record)
    return _finish_run(run, needs_record)


def fail_run(run: Run, error: Exception, needs_record: bool = True) -> Outcome:
    """End a run as failed, record that in the control table, and return its outcome.

    Args:
        error: Why it failed. If the error carries the results of checks, the outcome gets them.
        needs_record: If false, a control table that cannot be written is only a warning.
    """
    name = run.subject.name
    message = str(error)
    # A failure of Spark or of the storage is not about this table, so it does not get its name.
    if not message.startswith(name) and not isinstance(error, EngineError):
        message = f"{name}: {error}"
    run.outcome.status = "failed"
    run.outcome.error = message
    run.outcome.is_outage = is_outage(error)
    if run.engine.privacy.touches_hidden(run.subject):
        # A traceback would print Spark's own text, which may quote a hidden value.
        error.__cause__ = None
        error.__context__ = None
    run.failure = error
    if run.outcome.rows_quarantined:  # An earlier write of this run has set records aside.
        warn_of_failed_checks(run.outcome, run.outcome.checks)
    run.outcome.checks = list(getattr(error, "checks", ()))
    return _finish_run(run, needs_record)


def warn_of_failed_checks(outcome: Outcome, results: Iterable[CheckResult]) -> None:
    """Add a warning for each failed one of some results, which the outcome's checks will lack."""
    for result in results:
        if not result.passed:
            reason = result.message.removeprefix(f"{result.name}: ")
            outcome.warn(f"check {result.name}: {reason}")


def admit(engine: Engine, subject: Entity | Consumer, only_removes: bool = False) -> None:
    """Check that a table, or a consumer's files, may be changed now. This gate writes nothing.

    Args:
        only_removes: The change only takes rows or files out. Governance errors then do not count,
            because a breach is when rows most need to be taken out.

    Raises:
        OwnershipError: The table is not this environment's to change.
        ContractError: A governance error applies to the subject, or to something upstream.
    """
    if isinstance(subject, Entity):
        refuse_read_only_table(engine, subject)
        require_ownership(engine, subject)
    if not only_removes:
        refuse_breaches(engine, subject)


def refuse_breaches(engine: Engine, subject: Entity | Consumer) -> None:
    """Raise ContractError if a governance error applies to the subject or to something upstream.

    A policy that cannot be loaded applies to everything, as the default rules stand in for it.
    """
    findings = [*engine.project.unloadable.get(None, ()), *findings_of(engine, subject)]
    if any(finding.severity == "error" for finding in findings):
        lines = [f"{finding} [{finding.rule}]" for finding in findings]
        raise ContractError("\n".join([f"{subject.name} was not run.", *lines]))


@contextmanager
def pass_gate(
    engine: Engine, subject: Entity | Consumer, only_removes: bool = False
) -> Iterator[None]:
    """Let a block change a table or a consumer's files, if the gate admits that.

    For a table, this also records which environment owns it. The arguments and errors are those
    of `admit`.
    """
    if isinstance(subject, Consumer):
        admit(engine, subject, only_removes)
        yield
        return
    refuse_read_only_table(engine, subject)  # Not even the lock below may be written for one.
    with lock_unclaimed_table(engine, subject):
        admit(engine, subject, only_removes)
        with record_owner(engine, subject):
            yield


def refuse_read_only_table(engine: Engine, entity: Entity) -> None:
    """Raise OwnershipError for a table that this project only reads, as an external domain's.

    Every command leaves such tables out by itself. This stops one that forgets to.
    """
    reference = engine.project.reference_to(entity)
    if reference.deferred_to:
        env = reference.deferred_to
        raise OwnershipError(
            f'{entity.name}: nothing was written. "{engine.settings.env}" reads this table in '
            f'"{env}", and changes nothing there.\nTo change it there, use --env {env}.'
        )
    if reference.is_read_only:
        raise OwnershipError(f"{entity.name}: nothing was written. This project only reads it.")


def findings_of(engine: Engine, subject: Entity | Consumer) -> list[Finding]:
    """Return a table's or a consumer's own errors and warnings, and the errors upstream of it."""
    report = current_report(engine.project)
    if isinstance(subject, Consumer):
        return report.list_export_findings(subject)
    return report.list_write_findings(subject.key)


def _finish_run(run: Run, needs_record: bool) -> Outcome:
    """Record the run and the results of its checks, and return its outcome without secrets.

    If the control table cannot be written, the run fails. Without `needs_record`, it only gets a
    warning.
    """
    outcome = run.outcome
    outcome.checks = [*outcome.checks, *run.standing_checks]
    # The owner's `dkops status` must not show another environment's attempt as the last run.
    is_foreign = isinstance(run.failure, OwnershipError)
    if run.dry_run or is_foreign:
        return _redact_outcome(run)
    _record_checks(run)
    try:
        _write_control_row(run)
    except (DkopsError, OSError) as error:
        message = f"The control table could not be written: {error}"
        if needs_record:
            outcome.status = "failed"
            outcome.is_outage = outcome.is_outage or not outcome.error
            outcome.error = outcome.error or message
        else:
            outcome.warn(message)
    return _redact_outcome(run)


def _record_checks(run: Run) -> None:
    """Add the results of the run's checks to the history, or to the batch that will."""
    options = run.options
    if options.check_batch:
        options.check_batch.add(run.subject.node, run.outcome.checks, options.run_id)
        return
    warning = record_checks(run.engine, run.subject.node, run.outcome.checks, options.run_id)
    if warning:
        run.outcome.warn(warning)


def _write_control_row(run: Run) -> None:
    """Record in the control table how the run ended."""
    if run.failure:
        # The row may quote values, so it must be known which columns were masked when it was
        # written. A run that failed may have stopped before noting the masks.
        note_masks(run.engine, run.subject, run.started_at)
    record_run(run.engine, run.subject, run.options.run_id, run.started_at, run.outcome)


def _redact_outcome(run: Run) -> Outcome:
    """Return a copy of the run's outcome whose texts show no secret and no hidden file name."""
    engine = run.engine
    outcome = run.outcome

    def redact(text: str) -> str:
        return engine.settings.redact(engine.privacy.redact_export_paths(run.subject, text))

    error = outcome.error
    if error:
        error = redact(error)
    return replace(
        outcome,
        error=error,
        warnings=[redact(warning) for warning in outcome.warnings],
        checks=[_redact_check(result, redact) for result in outcome.checks],
        details={name: _redact_detail(value, redact) for name, value in outcome.details.items()},
    )


def _redact_check(result: CheckResult, redact: Callable[[str], str]) -> CheckResult:
    """Return a check's result with `redact` applied to each of its texts."""
    return replace(
        result,
        message=redact(result.message),
        samples=tuple(map(redact, result.samples)),
        examples=tuple(map(redact, result.examples)),
    )


def _redact_detail(value: object, redact: Callable[[str], str]) -> object:
    """Return one of an outcome's details. In a list, as of file names, each text is redacted."""
    if not isinstance(value, list):
        return value
    return [redact(item) if isinstance(item, str) else item for item in value]
