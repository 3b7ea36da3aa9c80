"""What staging gives Bronze: the columns of its Parquet files, and what it has learnt of each file.

Every record of a file is one staged row, also an invalid one. The row has the plan's columns,
typed, then `_rescued_data`, and then the columns that are named here. A rule is a number for one
thing that can be wrong with a record. This module loads no Arrow.
"""

from dataclasses import dataclass, field
from enum import IntEnum

from dkops_assets.contracts.types.spark_types import Type
from dkops_assets.formats.csv.padding import Padding

FILE_INDEX = "__file"  # the file's position in its delivery
# The record's position in its file, from 0. The bits from MEMBER_SHIFT up hold the position of
# its member in an archive.
POSITION = "__row"
MEMBER_SHIFT = 49
LINE = "__line"  # the line on which a CSV record starts
FAULTS = "__faults"  # what is wrong with the record, as a list of (rule, value), or null
RECORD = "__record"  # the record's text, if it has a fault or the plan keeps every record

UNREADABLE = 0  # The rule that a record breaks if it has no values at all. The value says why.


class Fault(IntEnum):
    """What can be wrong with a value. Each column has one rule for each."""

    MISFIT = 1  # The value is not of the column's type.
    AMBIGUOUS = 2  # It could be read in two ways, and its file does not show which.
    MISSING = 3  # It is null in a column that may not be.
    CLOCK_CHANGE = 4  # It is a local time that the clocks repeat or skip.

    def rule(self, column: int) -> int:
        """Return the number of the rule for this fault in the plan's column at this position.

        The first column has the rules 1 to 4, the second 5 to 8, and so on. Rule 0 is UNREADABLE.
        """
        return column * len(Fault) + self


def absence_column(column: int) -> str:
    """Return the name of the staged column that is true where a record lacks a column altogether.

    Only a column with a `default` has one, since the default fills an absent value but not a null.

    Args:
        column: The column's position in the plan.
    """
    return f"__absent{column}"


@dataclass
class FieldSummary:
    """What a file has under one name.

    Attributes:
        kind: The type in the file: STRING for a text cell, and VARIANT for JSON.
        count: How many records have the field.
        from_path: Whether the value comes from the file's path.
        shape: The type that the values show, if the field is undeclared and the plan asks for it.
    """

    kind: Type
    count: int = 0
    from_path: bool = False
    shape: Type | None = None


@dataclass
class StagedMember:
    """What staging has learnt of a file that is no archive, or of one member of an archive.

    Attributes:
        position: The member's position in its archive.
        records: How many records it has.
        readable: How many of those have values.
        faulty: How many break a rule.
        rescued: How many break none, and have something in `_rescued_data`.
        fields: What it has under each name.
        likely_dot: False for a kind of file that usually has decimal commas.
        padding: Which spaces beside a CSV file's separators were left out of the cells.
        marks: The decimal marks that its values prove.
        orders: The orders of day and month that its values prove.
        orders_used: The orders by which some column was then read.
    """

    position: int = 0
    records: int = 0
    readable: int = 0
    faulty: int = 0
    rescued: int = 0
    fields: dict[str, FieldSummary] = field(default_factory=dict)
    likely_dot: bool = True
    padding: Padding = Padding.NONE
    marks: frozenset[str] = frozenset()
    orders: frozenset[str] = frozenset()
    orders_used: frozenset[str] = frozenset()


@dataclass(frozen=True)
class StagedFile:
    """What staging has learnt of one file in Landing.

    Attributes:
        digest: The hash of the file's bytes as stored.
        members: The file itself, or each data file in it if it is an archive.
        notes: Warnings, such as of skipped title rows.
        error: Why the file, or a member, cannot be read. That is then staged as one invalid record.
    """

    digest: str
    members: tuple[StagedMember, ...]
    notes: tuple[str, ...] = ()
    error: str | None = None

    @property
    def records(self) -> int:
        """The number of records in all members, valid or not."""
        return sum(member.records for member in self.members)
