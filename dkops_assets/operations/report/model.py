"""The report as plain data. The fields' names are the keys of the command's JSON.

Each list of numbers has one for every step of the report's timeline.
"""

from dataclasses import dataclass, field
from datetime import date, datetime
from typing import Any, Literal

from pydantic import TypeAdapter

from dkops_assets.contracts.finding import Severity

# In the order in which problems of one severity are listed.
ProblemKind = Literal[
    "contract",
    "unreadable",
    "refused",
    "failed",
    "missing",
    "check",
    "never_built",
    "late",
    "stale",
    "behind",
    "unchecked",
]
Condition = Literal["error", "warning", "ok"]  # That of a table's or an export's worst problem.


@dataclass(frozen=True)
class Problem:
    """One thing that is wrong now.

    Attributes:
        subject: `domain.entity`, `domain.consumers/name`, or a domain whose file cannot be loaded.
        text: What is wrong, in sentences for someone who does not know the product.
    """

    kind: ProblemKind
    severity: Severity
    subject: str
    text: str


@dataclass(frozen=True)
class RunHistory:
    """The runs of one table or export, summed for each step."""

    runs: list[int]
    failed_runs: list[int]
    rows_written: list[int]
    rows_quarantined: list[int]


@dataclass(frozen=True)
class CheckHistory:
    """How often a check passed and failed in each step, and the most rows that failed at once."""

    passed: list[int]
    failed: list[int]
    failing_rows: list[int]


@dataclass(frozen=True)
class CheckReport:
    """One check of one table.

    Attributes:
        passed, failed: How often it did so in the report's time.
        passes_now, severity, failing_rows, checked_at: Of its newest result, however old that is.
            `passes_now` and `checked_at` are None if it has no result.
        description: What a built-in check demands.
    """

    name: str
    passed: int
    failed: int
    history: CheckHistory
    passes_now: bool | None = None
    severity: Severity = "warning"
    failing_rows: int = 0
    checked_at: datetime | None = None
    description: str = ""


@dataclass(frozen=True)
class PeriodCounts:
    """What became of a feed's expected periods, each counted in the step in which it was due."""

    on_time: list[int]
    late: list[int]
    missing: list[int]


@dataclass(frozen=True)
class TableReport:
    """One table's condition and history.

    Attributes:
        external: No flow of this project fills it.
        rows, quarantined: The sizes now of the table and its quarantine. `rows` is None if there
            is no table, or it cannot be read.
        runs, failed_runs, rows_written, rows_quarantined: The sums of `history`.
        punctuality: None unless its contract has `expect.every`.
    """

    domain: str
    entity: str
    tier: str
    owner: str
    description: str
    external: bool
    condition: Condition
    rows: int | None
    quarantined: int
    changed_at: datetime | None
    last_run_at: datetime | None
    runs: int
    failed_runs: int
    rows_written: int
    rows_quarantined: int
    history: RunHistory
    checks: list[CheckReport]
    punctuality: PeriodCounts | None


@dataclass(frozen=True)
class ExportReport:
    """The condition of the files that one consumer gets. `entity` is `consumers/name`."""

    domain: str
    entity: str
    owner: str
    description: str
    condition: Condition
    last_run_at: datetime | None
    runs: int
    failed_runs: int


@dataclass
class QualityReport:
    """All that `dkops report` says.

    Attributes:
        domain: The one domain that it covers, or None for all.
        since, step_days, steps: Those of its timeline.
        all_well: There is no problem, and at least one table was looked at.
        problems: The errors first.
        notes: What the report could not judge, and what does not count as a problem.
    """

    project: str
    environment: str
    domain: str | None
    timezone: str
    made_at: datetime
    since: datetime
    step_days: int
    steps: list[date]
    all_well: bool = False
    problems: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    tables: list[TableReport] = field(default_factory=list)
    exports: list[ExportReport] = field(default_factory=list)


def convert_to_json(report: QualityReport) -> dict[str, Any]:
    """Return a report as dictionaries and lists, with each date and time as ISO text."""
    document: dict[str, Any] = TypeAdapter(QualityReport).dump_python(report, mode="json")
    return document
