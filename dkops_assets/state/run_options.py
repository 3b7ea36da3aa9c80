"""What a run was asked to do."""

import uuid
from dataclasses import dataclass
from datetime import UTC, date, datetime


@dataclass(frozen=True)
class RunOptions:
    run_id: str
    date: date  # stands for today
    full_refresh: bool = False
    reload: str | None = None  # a glob of files to read again
    scheduled: bool = False  # flows with a schedule run even if no input changed
    settle_seconds: float = 0  # younger files may still be growing, and wait

    @classmethod
    def of_today(cls, run_id: str | None = None) -> "RunOptions":
        """For work that loads nothing, and so gives no row a date."""
        return cls(run_id or str(uuid.uuid4()), datetime.now(UTC).date())
