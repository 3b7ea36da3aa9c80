"""`dkops run`: brings tables up to date through Dagster, and reports on each.

An outcome says what a run did to one table or export. An outcome of None means that the step was
skipped.
"""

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

from dkops_assets.cli.formatting import format_count
from dkops_assets.cli.invocation import INTERRUPTED, Invocation, command
from dkops_assets.graph.model import CONSUMERS, Key
from dkops_assets.validation.outcome import CheckResult, Outcome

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
        lines = [f"{domain} and its readers cannot run:", *map(str, errors), ""]
        invocation.print_note("\n".join(lines))

    progress = _Progress(invocation)
    with _divert_output(invocation.verbose):
        from dkops_assets.orchestration.local.execution import Execution
        from dkops_assets.orchestration.local.selection import BadSelection
    try:
        with _divert_output(invocation.verbose):
            execution = Execution(project, select, progress.print_step, invocation.verbose)
            progress.total_steps = len(execution.keys)
            day = date.date().isoformat() if date else ""
            report = execution.run(date=day, full_refresh=full_refresh, reload=reload or "")
    except BadSelection as error:
        invocation.print_note(f"--select: {error}")
        invocation.print_json({"assets": [], "error": invocation.redact(str(error))})
        # Status 2 is wrong usage, but the selected table may be in a file that did not load.
        return 1 if project.unloadable else 2

    _print_report(invocation, report, time.monotonic() - progress.run_started_at)
    assets = [_asset_json(invocation, key, outcome) for key, outcome in report.outcomes.items()]
    invocation.print_json({"assets": assets})
    has_left_out_domains = bool(project.unloadable) and not select
    return 0 if report.succeeded and not has_left_out_domains else 1


class _Progress:
    """Prints a line on standard error when each step starts, and another when it ends."""

    def __init__(self, invocation: Invocation) -> None:
        self.total_steps = 0
        self.run_started_at = time.monotonic()
        self._invocation = invocation
        self._steps_started = 0
        self._step_started_at = self.run_started_at

    def print_step(self, key: Key, outcome: Outcome | None) -> None:
        """Print that a step starts, or how it ended. An unchanged table gets no second line.

        Args:
            key: The step's table or consumer.
            outcome: None when the step starts.
        """
        if outcome is None:
            self._steps_started += 1
            self._step_started_at = time.monotonic()
            self._invocation.print_note(f"[{self._steps_started}/{self.total_steps}] {key}")
            return
        if outcome.status in ("unchanged", "deferred"):
            return
        if outcome.status == "failed":
            result = "failed"
        else:
            result = f"{format_count(outcome.rows_written, 'row')} written"
        seconds = time.monotonic() - self._step_started_at
        self._invocation.print_note(f"      {result} ({seconds:.1f} s)")


@contextmanager
def _divert_output(verbose: bool) -> Iterator[None]:
    """Send what flows print to standard error, so that standard output holds only the result.

    The file descriptor is redirected too, for the flows' child processes. Python's warnings are
    hidden unless `verbose` is set.
    """
    sys.stdout.flush()
    original_stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr), warnings.catch_warnings():
            if not verbose:
                warnings.simplefilter("ignore")
            yield
    finally:
        sys.stdout.flush()
        os.dup2(original_stdout, 1)
        os.close(original_stdout)


def _print_report(invocation: Invocation, report: "RunReport", seconds: float) -> None:
    """Print the end of a run: a table of its assets, a total, and then warnings and errors."""
    if not report.outcomes:
        invocation.print_text(
            "There is nothing to run: no flow is enabled. "
            "`dkops infer PATH` writes one for your files."
        )
        return
    invocation.print_note("")
    header = ["asset", "status", "read", "written", "quarantined", "rows", "checks"]
    rows = [_asset_row(key, outcome) for key, outcome in report.outcomes.items()]
    invocation.print_table(header, rows)
    statuses = Counter(_status_of(outcome) for outcome in report.outcomes.values())
    totals = ", ".join(f"{count} {status}" for status, count in statuses.items())
    invocation.print_text(f"{totals} in {seconds:.0f} s.")
    _print_problems(invocation, report)


def _print_problems(invocation: Invocation, report: "RunReport") -> None:
    """Print a run's warnings and errors.

    An error that several assets share is printed once: a missing Java fails every flow in the same
    words.
    """
    assets_by_error: dict[str, list[Key]] = defaultdict(list)
    for key, outcome in report.outcomes.items():
        if outcome is None:
            continue
        name_prefix = f"{_short_name(key)}: "
        for warning in _collect_warnings(outcome):
            invocation.print_note(f"\nWarning: {key}: {warning.removeprefix(name_prefix)}")
        if outcome.error:
            assets_by_error[outcome.error.removeprefix(name_prefix)].append(key)
    for error, keys in assets_by_error.items():
        invocation.print_note(f"\nError: {_name_assets_in_error(keys, error)}")
    for problem in report.problems:
        invocation.print_note(f"\n{problem}")
    if report.interrupted:
        invocation.print_note(f"\n{INTERRUPTED}")


def _name_assets_in_error(keys: list[Key], error: str) -> str:
    """Return an error with the assets that it has failed in front, unless it opens with its own."""
    if len(keys) == 1:
        name = _short_name(keys[0])
        if error.startswith((f"{name} is damaged", f"{name}'s quarantine is damaged")):
            return f"{keys[0]}{error.removeprefix(name)}"
    return f"{', '.join(map(str, keys))}: {error}"


def _collect_warnings(outcome: Outcome) -> list[str]:
    """Return an outcome's warnings and its newly failed checks, with nothing said twice."""
    already_said = "\n".join([outcome.error or "", *outcome.warnings])
    failed_checks = []
    for check in outcome.checks:
        is_new_failure = not check.passed and not check.is_earlier
        # After several deliveries, a check describes the last one, and a warning all of them.
        has_fuller_warning = f"\ncheck {check.name}: " in already_said
        if is_new_failure and not has_fuller_warning and check.message not in already_said:
            failed_checks.append(check)

    messages = []
    for warning in outcome.warnings:
        # A check's message may repeat a warning, with more to say. It then takes its place.
        if not any(warning in check.message for check in failed_checks):
            messages.append(warning)
    for check in failed_checks:
        reason = check.message.removeprefix(f"{check.name}: ")
        messages.append(f"check {check.name}: {reason}")
    return list(dict.fromkeys(messages))


def _short_name(key: Key) -> str:
    """Return a table's or a consumer's name as messages give it: no domain, no "consumers/"."""
    return key.entity.removeprefix(CONSUMERS)


def _status_of(outcome: Outcome | None) -> str:
    return outcome.status if outcome else "skipped"


def _asset_row(key: Key, outcome: Outcome | None) -> list[object]:
    """Return an asset's cells in the final table. Only a written one shows the run's counts."""
    if outcome is None:
        return [key, "skipped", None, None, None, None, None]
    counts: list[int | None] = [None, None, None]
    if outcome.status == "written":
        counts = [outcome.rows_read, outcome.rows_written, outcome.rows_quarantined]
    return [key, outcome.status, *counts, outcome.row_count, _summarize_checks(outcome.checks)]


def _summarize_checks(checks: list[CheckResult]) -> str:
    """Return a text such as "3 passed, 1 warned"."""
    counts = {"passed": 0, "warned": 0, "failed": 0}
    for check in checks:
        if check.passed:
            counts["passed"] += 1
        elif check.severity == "error":
            counts["failed"] += 1
        else:
            counts["warned"] += 1
    return ", ".join(f"{count} {verdict}" for verdict, count in counts.items() if count)


def _asset_json(invocation: Invocation, key: Key, outcome: Outcome | None) -> dict[str, Any]:
    """Return an asset's entry in the output of --json. A skipped asset has counts of zero."""
    status = _status_of(outcome)
    if outcome is None:
        outcome = Outcome()
    return {
        "domain": key.domain,
        "entity": _short_name(key),
        "status": status,
        "rows_written": outcome.rows_written,
        "rows_read": outcome.rows_read,
        "rows_quarantined": outcome.rows_quarantined,
        "rows_erased": outcome.rows_erased,
        "warnings": [invocation.redact(warning) for warning in _collect_warnings(outcome)],
        "error": invocation.redact(outcome.error) if outcome.error else None,
    }
