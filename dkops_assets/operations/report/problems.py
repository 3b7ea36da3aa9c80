"""Says in plain words what is wrong now with a table, an export or a contract.

Each sentence is made here, from counts and dates. None repeats an error's message.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from dkops_assets.contracts.finding import CONTRACT, Finding
from dkops_assets.engine.session import Engine
from dkops_assets.errors import DkopsError
from dkops_assets.exports.planner import are_exports_outdated
from dkops_assets.graph.expectations import list_expectations
from dkops_assets.graph.model import Consumer, Entity, Key
from dkops_assets.operations.report.model import CheckReport, Problem
from dkops_assets.operations.report.wording import format_count, format_time
from dkops_assets.operations.status import Status
from dkops_assets.runner.checks import up_to_date_name
from dkops_assets.state.published_files import load_published
from dkops_assets.validation.outcome import FRESHNESS, PRIMARY_KEY, SCHEMA

_MOST_LISTED = 4


@dataclass(frozen=True)
class TableFacts:
    """What is known of one table now.

    Attributes:
        has_edited_checks: Its checks or its key are not those that its last run made.
        refused: The numbers of the refused deliveries that still wait in Landing.
    """

    entity: Entity
    status: Status
    checks: Sequence[CheckReport]
    has_edited_checks: bool
    refused: Sequence[int]
    time_zone: str

    @property
    def subject(self) -> str:
        return str(self.entity.key)

    @property
    def has_failed(self) -> bool:
        return self.status.last_status == "FAILED"


def find_table_problems(facts: TableFacts) -> list[Problem]:
    """Return what is wrong with a table. What merely follows from a failure is left out."""
    failures = list(_find_failures(facts))
    problems = [*failures, *_find_late_data(facts), *_find_failing_checks(facts)]
    if not failures:
        problems += _find_pending_work(facts)
    return problems


def _find_failures(facts: TableFacts) -> Iterator[Problem]:
    """Yield why the table cannot take new data, or cannot be judged."""
    # An error that is not the last run's was met while the status was found.
    if facts.status.error and not facts.has_failed:
        text = "The table is damaged, or it or its source cannot be read."
        yield Problem("unreadable", "error", facts.subject, text)
    if facts.refused:
        yield Problem("refused", "error", facts.subject, _describe_refusal(facts))
    elif facts.has_failed:
        when = format_time(facts.status.last_run_at, facts.time_zone)
        yield Problem("failed", "error", facts.subject, f"The last run failed, on {when}.")


def _describe_refusal(facts: TableFacts) -> str:
    """Return which deliveries were refused, and which of the feed's checks they broke."""
    if len(facts.refused) == 1:
        text = f"Delivery {facts.refused[0]} was refused, so its rows are not in the table."
    else:
        numbers = _list_newest([str(number) for number in facts.refused])
        text = f"Deliveries {numbers} were refused, so their rows are not in the table."
    expected = {item.check: item.description for item in list_expectations(facts.entity)}
    for check in filter(_blocks_writes, facts.checks):
        if check.name in expected:
            text += f' The rule is: "{expected[check.name]}"'
        else:
            text += f" {_describe_failing_check(check)}"
    return text


def _find_late_data(facts: TableFacts) -> Iterator[Problem]:
    """Yield the periods that have no delivery, and data that is older than its `freshness`."""
    status = facts.status
    if status.missing_periods:
        text = f"No delivery has been loaded for {_list_newest(status.missing_periods)}."
        yield Problem("missing", "warning", facts.subject, text)
    if status.late and status.changed_at:
        text = (
            f"The data last changed on {format_time(status.changed_at, facts.time_zone)}. "
            f"It should change at least every {facts.entity.table.freshness}."
        )
        yield Problem("late", "warning", facts.subject, text)


def _find_failing_checks(facts: TableFacts) -> Iterator[Problem]:
    """Yield each check whose newest result is a failure, unless another problem says the same."""
    told_by_status = {FRESHNESS, up_to_date_name(facts.entity)}
    for check in facts.checks:
        is_told = check.name in told_by_status or (facts.refused and _blocks_writes(check))
        if check.passes_now is False and not is_told:
            yield Problem("check", check.severity, facts.subject, _describe_failing_check(check))


def _blocks_writes(check: CheckReport) -> bool:
    return check.passes_now is False and check.severity == "error"


def _describe_failing_check(check: CheckReport) -> str:
    if check.name == SCHEMA and check.failing_rows:
        return f"The declared columns do not fit {format_count(check.failing_rows, 'record')}."
    if check.failing_rows:
        return f'The check "{check.name}" fails on {format_count(check.failing_rows, "row")}.'
    return f'The check "{check.name}" fails.'


def _find_pending_work(facts: TableFacts) -> Iterator[Problem]:
    """Yield what a table that has not failed still needs: a build, a rebuild, a run or a check."""
    status = facts.status
    if status.rows is None:
        yield Problem("never_built", "warning", facts.subject, "The table does not exist yet.")
        return
    if status.stale:
        text = "The table keeps rows that a rebuild from its inputs would drop."
        yield Problem("stale", "warning", facts.subject, text)
    if status.behind:
        text = "The table has yet to take in a change of its inputs or its contract."
        if status.waiting_files:
            text = f"The table has yet to load {format_count(status.waiting_files, 'file')}."
        yield Problem("behind", "warning", facts.subject, text)
    elif _lacks_check_results(facts):
        text = "Not all of the table's checks have been made on the data that it holds now."
        yield Problem("unchecked", "warning", facts.subject, text)


def list_required_checks(entity: Entity) -> set[str]:
    """Return the names of the checks that need a result before all can be well with a table.

    These are the declared ones. A flow refuses repeated keys, so the key needs a result only in a
    table that no flow of this project fills.
    """
    names = {check.name for check in entity.table.checks}
    if entity.external and entity.table.primary_key:
        names.add(PRIMARY_KEY)
    return names


def _lacks_check_results(facts: TableFacts) -> bool:
    """Tell whether a required check has no result, or passed only before it or the rows changed."""
    table = facts.entity.table
    if facts.has_edited_checks and (table.checks or table.primary_key):
        return True
    required = list_required_checks(facts.entity)
    changed_at = facts.status.changed_at
    for check in facts.checks:
        if check.name not in required or check.passes_now is False:
            continue
        if not check.checked_at or (changed_at and check.checked_at < changed_at):
            return True
    return False


def find_export_problems(
    engine: Engine, consumer: Consumer, last_run: dict[str, Any] | None, behind: set[Key]
) -> list[Problem]:
    """Return what is wrong with a consumer's files.

    Args:
        last_run: The consumer's newest row in the control table.
        behind: The tables that the next run would change.
    """
    subject = str(consumer.node)
    if last_run and last_run["status"] == "FAILED":
        when = format_time(last_run["finished_at"], engine.settings.project.timezone)
        return [Problem("failed", "error", subject, f"The last export failed, on {when}.")]
    try:
        with engine.errors():
            published = load_published(engine, consumer)
            is_outdated = are_exports_outdated(engine, consumer, published)
    except (DkopsError, OSError):  # Its message may quote a file's name, which holds values.
        text = "The exported files or their inputs cannot be read, so their condition is not known."
        return [Problem("unreadable", "error", subject, text)]
    if not published.exports and not published.files:
        return [Problem("never_built", "warning", subject, "Nothing has been exported yet.")]
    inputs = [consumer.find_exported_input(export) for export in consumer.exports]
    if is_outdated or any(source and source.origin in behind for source in inputs):
        return [Problem("behind", "warning", subject, "The exported files are not up to date.")]
    return []


def describe_contract_error(finding: Finding, subject: str) -> Problem:
    """Return an error of `dkops check` by its place. Its message may quote a line with a secret."""
    place = finding.file
    if finding.line:
        place += f", line {finding.line},"
    fault = "has a mistake"
    if finding.rule != CONTRACT:
        fault = f'breaks the governance rule "{finding.rule}"'
    text = f"{place} {fault}. What depends on it is not updated until that is mended."
    return Problem("contract", "error", subject, text)


def _list_newest(names: list[str]) -> str:
    """Return names, which come oldest first, as a phrase such as "a, b and 9 earlier ones"."""
    listed = names[-_MOST_LISTED:]
    if len(names) > len(listed):
        listed.append(format_count(len(names) - len(listed), "earlier one"))
    if len(listed) == 1:
        return listed[0]
    return f"{', '.join(listed[:-1])} and {listed[-1]}"
