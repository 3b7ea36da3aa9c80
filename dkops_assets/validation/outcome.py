"""What a write, or a check, came to."""

from dataclasses import dataclass, field
from typing import Any, Literal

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
