"""What a run of one table came to, what each of its checks found, and what its planner remarked.

The runner keeps one `Outcome` for each table that it runs. The command line prints it, and Dagster
and the control table record it. A planner never changes an outcome: it returns or yields `Remarks`,
which the runner adds to it.
"""

from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

# The names of the checks that no contract has to declare.
SCHEMA = "schema"
GOVERNANCE = "governance"
PRIMARY_KEY = "primary_key"
FRESHNESS = "freshness"
UP_TO_DATE = "up_to_date"

# Where the rows that fail a check are: in the table, in quarantine, or there until a parent comes.
Fate = Literal["stored", "quarantined", "waiting"]
T = TypeVar("T")


@dataclass(frozen=True)
class CheckResult:
    """What one check found.

    Attributes:
        name: One of the names above, or the name of a contract's check as it is written there.
        passed: Whether nothing broke the check.
        severity: What a failure means. An error stops the write, and a warning does not.
        message: What is wrong, with one line for each cause.
        count: How many rows, or keys, fail.
        samples: Some failing keys or values. Never those of a masked column or a private table.
        examples: For each cause, one row: its file, line, key and value.
        is_earlier: The result is that of an earlier run, and this run only repeats it.
        fates: Where the failing rows are. Empty if they have refused the write.
    """

    name: str
    passed: bool
    severity: Literal["error", "warning"] = "error"
    message: str = ""
    count: int = 0
    samples: tuple[str, ...] = ()
    examples: tuple[str, ...] = ()
    is_earlier: bool = False
    fates: tuple[Fate, ...] = ()


@dataclass(frozen=True)
class Remarks:
    """What a planner tells of its work. It returns or yields them, and never changes an outcome.

    Attributes:
        warnings: Sentences for the user.
        details: JSON values for the outcome's details. Each replaces an earlier one of its name.
        totals: Counts for the outcome's details. Each is added to an earlier one of its name.
        lists: Lists for the outcome's details. Each extends an earlier one, without repeats.
        rows_read: The records that were judged, among them those counted below.
        rows_filtered: The records that the contract's `filter` dropped.
        rows_erased: The records of erased subjects, which were left out.
        rows_quarantined: The records that go to the quarantine.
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


# A step of a plan that writes nothing. It yields its remarks as it goes, so that those made before
# an error still reach the user, and returns its result: `result = yield from step(...)`.
Remarking = Generator[Remarks, Any, T]


def ignore_remarks(step: Remarking[T]) -> T:
    """Run a step of a plan to its end, and return its result without the remarks that it yields.

    This is for a command that only looks and has no outcome, such as `dkops status`.
    """
    try:
        while True:
            next(step)
    except StopIteration as finished:
        result: T = finished.value
        return result


@dataclass
class Outcome:
    """What a run did to one table, summed over all its writes.

    Attributes:
        status: Whether the table was written, was already up to date, is read in another
            environment, or the run failed.
        rows_read: The records that were judged.
        rows_written: The rows that the commits added or changed.
        rows_quarantined: The records that went to the quarantine.
        rows_filtered: The records that the contract's `filter` dropped.
        checks: The checks' results. A check that the run did not reach is absent.
        warnings: Sentences for the user.
        details: JSON values, such as the files loaded or skipped, and the inputs' versions.
        error: The message of a failed run.
        version: The table's Delta version afterwards.
        row_count: The table's number of rows afterwards.
        rows_erased: The records of erased subjects, which were left out.
        is_outage: The run failed because Spark or the storage did, and not for its rows or code.
    """

    status: Literal["written", "unchanged", "deferred", "failed"] = "unchanged"
    rows_read: int = 0
    rows_written: int = 0
    rows_quarantined: int = 0
    rows_filtered: int = 0
    checks: list[CheckResult] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)
    error: str | None = None
    version: int | None = None
    row_count: int | None = None
    rows_erased: int = 0
    is_outage: bool = False

    def warn(self, message: str) -> None:
        """Add a warning, unless the run has given the same one before."""
        if message not in self.warnings:
            self.warnings.append(message)
