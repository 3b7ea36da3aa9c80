"""What a write, or a check, came to."""

from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

SCHEMA, GOVERNANCE, PRIMARY_KEY, FRESHNESS = "schema", "governance", "primary_key", "freshness"
UP_TO_DATE = "up_to_date"


@dataclass(frozen=True)
class CheckResult:
    name: str  # one of those above, or a contract check's name as written
    passed: bool
    severity: Literal["error", "warning"] = "error"
    message: str = ""
    count: int = 0  # of rows, or keys, that fail
    samples: tuple[str, ...] = ()  # keys or values, never those that `Privacy` hides
    examples: tuple[str, ...] = ()  # for each cause, one row: its file, line, key and value
    is_earlier: bool = False  # the result of the last write, which this run only repeats


@dataclass(frozen=True)
class Remarks:
    """What a planner tells of its work. It returns or yields them, and never changes an outcome.

    Attributes:
        warnings: Sentences for the user.
        details: JSON values for the outcome's details. Each replaces an earlier one of its name.
        totals: Counts for the outcome's details. Each is added to an earlier one of its name.
        lists: Lists for the outcome's details. Each extends an earlier one, without repeats.
        rows_read: The records that were judged, among them those counted below.
        checks: The results of the checks on those records. None if no records were judged.
        has_written: The run counts as having written the table, even without a commit.
    """

    warnings: Sequence[str] = ()
    details: Mapping[str, Any] = field(default_factory=dict)
    totals: Mapping[str, int] = field(default_factory=dict)
    lists: Mapping[str, Sequence[str]] = field(default_factory=dict)
    rows_read: int = 0
    rows_filtered: int = 0
    rows_erased: int = 0
    rows_quarantined: int = 0
    checks: Sequence[CheckResult] | None = None
    has_written: bool = False


T = TypeVar("T")

# A step of a plan that writes nothing. It yields its remarks as it goes, so that those made before
# an error still reach the user, and returns its result: `result = yield from step(...)`.
Remarking = Generator[Remarks, Any, T]


def ignore_remarks(step: Remarking[T]) -> T:
    """Run a step of a plan outside any run, where nobody hears remarks, and return its result."""
    try:
        while True:
            next(step)
    except StopIteration as finished:
        result: T = finished.value
        return result


@dataclass
class Outcome:
    status: Literal["written", "unchanged", "failed"] = "unchanged"
    rows_read: int = 0
    rows_written: int = 0
    rows_quarantined: int = 0
    rows_filtered: int = 0
    checks: list[CheckResult] = field(
        default_factory=list
    )  # a check that was not reached is absent
    warnings: list[str] = field(default_factory=list)
    details: dict[str, Any] = field(
        default_factory=dict
    )  # JSON values: files, skipped names, input versions
    error: str | None = None
    version: int | None = None  # the table's, afterwards
    row_count: int | None = None  # the table's, afterwards
    rows_erased: int = 0  # records of erased subjects, which were left out

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)
