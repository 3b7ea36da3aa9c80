"""The record of one error or warning about a project, as `dkops check` reports it."""

from dataclasses import dataclass
from typing import Literal

Severity = Literal["error", "warning"]

# The rule of a mistake in a file, as opposed to a breach of governance. No policy can waive it.
CONTRACT = "contract"


@dataclass(frozen=True)
class Finding:
    """One thing that is wrong with a project, whichever step noticed it.

    Attributes:
        file: The file to edit, relative to the project.
        message: The cause and the remedy.
        rule: The governance rule that is broken, or `contract` for a mistake in the file.
        severity: An error stops writes, and a warning does not.
        domain: None for a finding in the project file or the policy.
        entity: The table, flow or consumer. An error without one kept its file from loading.
        line: The line in the file, if it is known.
    """

    file: str
    message: str
    rule: str = CONTRACT
    severity: Severity = "error"
    domain: str | None = None
    entity: str | None = None
    line: int | None = None

    def __str__(self) -> str:
        if self.line:
            return f"{self.file}:{self.line}: {self.message}"
        return f"{self.file}: {self.message}"
