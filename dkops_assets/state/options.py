"""What a run was asked to do."""

from dataclasses import dataclass
from datetime import date


@dataclass(frozen=True)
class RunOptions:
    run_id: str
    date: date  # stands for today
    full_refresh: bool = False
    reload: str | None = None  # a glob of files to read again
    scheduled: bool = False  # flows with a schedule run even if no input changed
    settle_seconds: float = 0  # younger files may still be growing, and wait
