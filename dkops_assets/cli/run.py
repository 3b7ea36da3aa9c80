"""`dkops run`."""

import os
import sys
import time
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from datetime import datetime
from typing import TYPE_CHECKING, Any

import click

from dkops_assets.cli.invocation import INTERRUPTED, Invocation, command
from dkops_assets.graph.model import CONSUMERS, Key
from dkops_assets.validation.outcome import Outcome

if TYPE_CHECKING:
    from dkops_assets.orchestration.local.execution import RunReport


@command("run", on_error={"assets": []})
@click.option(
    "--select",
    multiple=True,
    metavar="S",
    help="An entity, a domain, or Dagster's syntax: silver_orders+",
)
@click.option(
    "--date", type=click.DateTime(["%Y-%m-%d"]), metavar="YYYY-MM-DD", help="Stands for today."
)
@click.option("--full-refresh", is_flag=True, help="Rebuild Silver and Gold from their inputs.")
@click.option("--reload", metavar="GLOB", help="Read the Landing files that match again.")
def run_command(
    invocation: Invocation,
    select: tuple[str, ...],
    date: datetime | None,
    full_refresh: bool,
    reload: str | None,
) -> int:
    """Brings tables up to date."""
    project = invocation.load_for_running()
    for domain, errors in project.unloadable.items():
        invocation.note("\n".join([f"{domain} and its readers cannot run:", *map(str, errors), ""]))
    progress = _Progress(invocation)
    with _quiet(invocation.verbose):
        from dkops_assets.orchestration.local.execution import Execution
        from dkops_assets.orchestration.local.selection import BadSelection

        try:
            execution = Execution(project, select, progress.observe, invocation.verbose)
        except BadSelection as error:
            refusal = str(error)
        else:
            refusal, progress.total = "", len(execution.keys)
            day = date.date().isoformat() if date else ""
            report = execution.run(date=day, full_refresh=full_refresh, reload=reload or "")
    if refusal:
        invocation.note(f"--select: {refusal}")
        invocation.emit({"assets": [], "error": invocation.redact(refusal)})
        return 1 if project.unloadable else 2
    _close(invocation, report, time.monotonic() - progress.began)
    invocation.emit(
        {"assets": [_as_json(invocation, key, outcome) for key, outcome in report.outcomes.items()]}
    )
    return 0 if report.succeeded and (select or not project.unloadable) else 1


class _Progress:
    def __init__(self, invocation: Invocation) -> None:
        self.invocation, self.total, self.count = invocation, 0, 0
        self.began = self.step_began = time.monotonic()

    def observe(self, key: Key, outcome: Outcome | None) -> None:
        if outcome is None:
            self.count, self.step_began = self.count + 1, time.monotonic()
            self.invocation.note(f"[{self.count}/{self.total}] {key}")
        elif outcome.status != "unchanged":
            rows = (
                f"{outcome.rows_written:,} {'row' if outcome.rows_written == 1 else 'rows'} written"
            )
            result = "failed" if outcome.status == "failed" else rows
            self.invocation.note(f"      {result} ({time.monotonic() - self.step_began:.1f} s)")


@contextmanager
def _quiet(verbose: bool) -> Iterator[None]:
    """Keeps standard output for the result: what flows and their child processes print goes to standard error."""
    sys.stdout.flush()
    kept = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr), warnings.catch_warnings():
            if not verbose:
                warnings.simplefilter("ignore")
            yield
    finally:
        sys.stdout.flush()
        os.dup2(kept, 1)
        os.close(kept)


def _close(invocation: Invocation, report: "RunReport", seconds: float) -> None:
    if not report.outcomes:
        invocation.say(
            "There is nothing to run: no flow is enabled. `dkops infer PATH` writes one for your files."
        )
        return
    invocation.note("")
    header = ["asset", "status", "read", "written", "quarantined", "rows", "checks"]
    invocation.table(header, [_row(key, outcome) for key, outcome in report.outcomes.items()])
    statuses = Counter(map(_status, report.outcomes.values()))
    invocation.say(
        f"{', '.join(f'{count} {status}' for status, count in statuses.items())} in {seconds:.0f} s."
    )

    errors: dict[str, list[Key]] = defaultdict(list)
    for key, outcome in report.outcomes.items():
        for warning in _warnings(outcome) if outcome else ():
            invocation.note(f"\nWarning: {key}: {warning.removeprefix(f'{_name(key)}: ')}")
        if outcome and outcome.error:
            errors[outcome.error.removeprefix(f"{_name(key)}: ")].append(key)
    for error, keys in errors.items():  # a missing Java fails every flow in the same words
        invocation.note(f"\nError: {', '.join(map(str, keys))}: {error}")
    for problem in [*report.problems, *([INTERRUPTED] if report.interrupted else [])]:
        invocation.note(f"\n{problem}")


def _warnings(outcome: Outcome) -> list[str]:
    said = "\n".join([outcome.error or "", *outcome.warnings])
    failed = [
        check
        for check in outcome.checks
        if not (check.passed or check.is_earlier or check.message in said)
    ]
    # A check's message may repeat the outcome's warnings, with more to say.
    alone = [
        warning
        for warning in outcome.warnings
        if not any(warning in check.message for check in failed)
    ]
    checks = [
        f"check {check.name}: {check.message.removeprefix(f'{check.name}: ')}" for check in failed
    ]
    return list(dict.fromkeys([*alone, *checks]))


def _name(key: Key) -> str:
    return key.entity.removeprefix(CONSUMERS)


def _status(outcome: Outcome | None) -> str:
    return outcome.status if outcome else "skipped"


def _row(key: Key, outcome: Outcome | None) -> list[object]:
    if outcome is None:
        return [key, "skipped", None, None, None, None, None]
    verdicts = Counter(
        "passed" if c.passed else "failed" if c.severity == "error" else "warned"
        for c in outcome.checks
    )
    checks = ", ".join(
        f"{verdicts[word]} {word}" for word in ("passed", "warned", "failed") if verdicts[word]
    )
    counts = (outcome.rows_read, outcome.rows_written, outcome.rows_quarantined)
    shown = counts if outcome.status == "written" else (None, None, None)
    return [key, outcome.status, *shown, outcome.row_count, checks]


def _as_json(invocation: Invocation, key: Key, outcome: Outcome | None) -> dict[str, Any]:
    known = outcome or Outcome()
    return {
        "domain": key.domain,
        "entity": _name(key),
        "status": _status(outcome),
        "rows_written": known.rows_written,
        "rows_read": known.rows_read,
        "rows_quarantined": known.rows_quarantined,
        "rows_erased": known.rows_erased,
        "warnings": list(map(invocation.redact, _warnings(known))),
        "error": known.error and invocation.redact(known.error),
    }
