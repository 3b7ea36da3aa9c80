"""What a rehearsal found. The fields of these classes are the keys of the commands' JSON."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from dkops_assets.exports.comparison import FileDifference
from dkops_assets.graph.model import Key
from dkops_assets.tables.comparison import Difference

# "failed": the run would stop with an error, and keep what it had written until then.
# "skipped": the run would not reach it. "unknown": it cannot be rehearsed, or Spark or
# scratch space failed meanwhile.
Status = Literal["changed", "unchanged", "failed", "skipped", "unknown"]


@dataclass(frozen=True)
class FailedCheck:
    """A check that would fail.

    Attributes:
        count: How many rows, or keys, would break it.
        is_new: The stored table is not known to fail the check.
    """

    name: str
    severity: str
    message: str
    count: int
    is_new: bool


@dataclass
class Change:
    """What a run would do to a table or to a consumer's files. No text quotes a hidden value.

    Attributes:
        key: The table's or the consumer's `node`.
        reason: The run's error, or why it was skipped or is unknown.
        warnings: The warnings that the run would give.
        already_behind: What it was waiting for before the action that is rehearsed. The figures
            include the effect of that too.
    """

    key: Key
    status: Status = "unchanged"
    reason: str | None = None
    warnings: list[str] = field(default_factory=list)
    already_behind: list[str] = field(default_factory=list)

    @property
    def has_news(self) -> bool:
        """Whether there is anything to tell of the table or export."""
        return self.status != "unchanged" or bool(self.warnings)

    @property
    def is_problem(self) -> bool:
        """Whether the run would fail here, or nobody can know that it would not."""
        return self.status in ("failed", "unknown")

    def to_json(self) -> dict[str, Any]:
        """Return the fields, with `domain` and `entity` in place of the key."""
        fields = asdict(self)
        del fields["key"]
        return self.key._asdict() | fields


@dataclass
class TableChange(Change):
    """What a run would do to one table.

    Attributes:
        rows: How the table afterwards differs from the stored one.
        quarantined: How many records the run would put in the quarantine.
    """

    rows: Difference = field(default_factory=Difference)
    quarantined: int = 0
    failed_checks: list[FailedCheck] = field(default_factory=list)

    @property
    def has_news(self) -> bool:
        """Whether there is anything to tell of the table."""
        return super().has_news or bool(self.quarantined or self.failed_checks)

    @property
    def is_problem(self) -> bool:
        """Whether the run or a check that is no mere warning would fail, or that is not known."""
        return super().is_problem or any(check.severity == "error" for check in self.failed_checks)

    def to_json(self) -> dict[str, Any]:
        """Return the fields, with those of `rows`, such as `added`, among them."""
        fields = super().to_json()
        rows: dict[str, Any] = fields.pop("rows")
        return fields | rows


@dataclass
class ExportChange(Change):
    """What a run would do to one consumer's files. Those that stay the same are not listed."""

    files: list[FileDifference] = field(default_factory=list)


@dataclass
class Prediction:
    """What a run would do. Each table comes after those that it reads."""

    tables: list[TableChange] = field(default_factory=list)
    exports: list[ExportChange] = field(default_factory=list)

    @property
    def changes(self) -> list[Change]:
        """The tables, and then the exports."""
        return [*self.tables, *self.exports]
