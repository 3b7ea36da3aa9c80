"""One thing that is wrong with a project, whichever step noticed it."""

from dataclasses import dataclass
from typing import Literal

Severity = Literal["error", "warning"]

# The rule of a mistake in a file, as opposed to a breach of governance. No policy can waive it.
CONTRACT = "contract"


@dataclass(frozen=True)
class Finding:
    file: str  # relative to the project
    message: str
    rule: str = CONTRACT
    severity: Severity = "error"
    domain: str | None = None
    entity: str | None = None
    line: int | None = None

    def __str__(self) -> str:
        return f"{self.file}{f':{self.line}' if self.line else ''}: {self.message}"
