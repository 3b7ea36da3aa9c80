"""What staging gives: the columns of its Parquet files, and what it has learnt of each file.

A staged row has the plan's columns, typed, then `_rescued_data`, and then the columns that are named here. Every record
of a file is one row, also one that is invalid.
"""

from dataclasses import dataclass, field
from enum import IntEnum

from dkops_assets.contracts.types.spark_types import Type

FILE_INDEX = "__file"  # the file's position in its delivery
POSITION = "__row"  # the record's position in its file, from 0; above MEMBER_SHIFT, its member's in an archive
LINE = "__line"  # on which a CSV record starts
FAULTS = "__faults"  # what is wrong with the record, as a list of (rule, value); null if nothing is
RECORD = "__record"  # its text, if it has a fault or the plan keeps every record
MEMBER_SHIFT = 49
UNREADABLE = 0  # the rule that a record breaks if it has no values at all. The value says why.


class Fault(IntEnum):
    """What can be wrong with a value. Each column has one rule for each."""

    MISFIT = 1
    AMBIGUOUS = 2
    MISSING = 3

    def rule(self, column: int) -> int:
        """Return the number of this rule for the column at this position in the plan."""
        return column * len(Fault) + self


def absence_column(column: int) -> str:
    """Return the staged column that is true where a record lacks a column that has a `default`."""
    return f"__absent{column}"


@dataclass
class FieldSummary:
    """What a file has under one name."""

    kind: Type  # in the file: STRING for a cell, and VARIANT for JSON
    count: int = 0  # of the records that have it
    from_path: bool = False
    shape: Type | None = None  # that its values show, if it is undeclared and the plan finds shapes


@dataclass
class StagedMember:
    """A file that is no archive, or one member of an archive."""

    position: int = 0  # in its archive
    records: int = 0
    readable: int = 0  # records that have values
    faulty: int = 0  # records that break a rule
    rescued: int = 0  # records that break none, and have something in `_rescued_data`
    fields: dict[str, FieldSummary] = field(default_factory=dict)
    likely_dot: bool = True
    marks: frozenset[str] = frozenset()  # the decimal marks that its values prove
    orders: frozenset[str] = frozenset()  # the date orders that its values prove
    orders_used: frozenset[str] = frozenset()  # those by which a column was then read


@dataclass(frozen=True)
class StagedFile:
    digest: str  # of its bytes as stored
    members: tuple[StagedMember, ...]
    notes: tuple[str, ...] = ()  # warnings, such as of skipped title rows
    error: str | None = (
        None  # why the file, or a member, cannot be read. That is then one invalid record.
    )

    @property
    def records(self) -> int:
        return sum(member.records for member in self.members)
