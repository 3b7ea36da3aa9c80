"""Describes a write to a table as data. A planner makes it, and a store performs it as one commit.

A commit's *note* is Delta's `userMetadata`, by which later runs recognize our own commits.

An *erased subject* is a person, or another key, whose rows `dkops erase` has been asked to remove.
A table's *quarantine* is a second table, which holds its rejected records.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from dkops_assets.contracts.types.spark_types import Type
from dkops_assets.tables.files.arrow_rows import ArrowRows, column_types, to_spark_frame

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

GONE = "__gone"  # A column of a merge's rows. Where it is true, the matching stored row is deleted.
RESHAPE_NOTE = "dkops:reshape"  # Marks a commit that writes the same rows in another layout.
COMPACTION_NOTE = "dkops:compact"  # Marks a commit that only joins small files.
ERASURE_NOTE = ":erasure"  # Ends the note of a commit that only deletes rows of erased subjects.


@dataclass(frozen=True)
class Append:
    """Add the rows to the table."""


@dataclass(frozen=True)
class Replace:
    """Put the rows in place of the stored rows that match `where`, or of all if that is None."""

    where: str | None = None


@dataclass(frozen=True)
class Merge:
    """Insert the rows that match no stored row, and update the matches in which a value differs.

    Attributes:
        keys: The columns by which rows match.
        on: A SQL condition to match by instead, in which the table is `t` and the rows are `s`.
            Matches are then only deleted, never updated.
        deletes_missing: Whether stored rows that match no offered row are deleted.
    """

    keys: tuple[str, ...] = ()
    on: str | None = None
    deletes_missing: bool = False


@dataclass(frozen=True)
class Delete:
    """Delete the stored rows that match a SQL condition. The write has no rows."""

    where: str


Mode = Append | Replace | Merge


@dataclass(frozen=True)
class Write:
    """One change of a table's rows, and the change of its quarantine that goes with it.

    Attributes:
        rows: The rows for the table, or None.
        mode: What to do with the rows.
        count: The number of `rows`, if they have been counted.
        rejected: The records for the quarantine, or None.
        stale_rejects: A SQL condition for the quarantine rows that `rejected` replaces. They are
            deleted before the table's commit.
        withdrawn_rejects: A SQL condition for quarantine rows to delete after the table's commit.
        size: About how many records the write was made from, by which a store is chosen.
        comments: By name, the comments of columns that the write adds to the table.
        offered: The number of rows before `without_erased_rows` filtered them, or 0 if it did not.
            Subtracting the rows that were committed gives the number that were left out.
        erases: Whether the write does nothing but delete the rows of erased subjects.
    """

    rows: DataFrame | ArrowRows | None = None
    mode: Mode | Delete = Append()
    count: int | None = None
    rejected: DataFrame | ArrowRows | None = None
    stale_rejects: str | None = None
    withdrawn_rejects: str | None = None
    size: int = 0
    comments: Mapping[str, str] = field(default_factory=dict)
    offered: int = 0
    erases: bool = False

    def without_erased_rows(self, erased: str) -> Write:
        """Return this append of counted rows without those that match the SQL condition `erased`.

        The rows are not counted again here. The old count moves to `offered`, so that the commit's
        own count tells how many were left out.
        """
        assert self.rows is not None and self.count
        kept_rows = to_spark_frame(self.rows).where(f"NOT {erased}")
        return replace(self, rows=kept_rows, count=None, offered=self.count)

    @property
    def touches_table(self) -> bool:
        """Whether the write may change the table itself, and not only its quarantine."""
        return self.rows is not None or isinstance(self.mode, Delete)

    @property
    def types(self) -> dict[str, Type]:
        """The types of the rows' columns, without helper columns, whose names start with `__`."""
        if self.rows is None:
            return {}
        types = column_types(self.rows)
        return {name: kind for name, kind in types.items() if not name.startswith("__")}


@dataclass(frozen=True)
class Transaction:
    """A mark on a commit, by which a later run can see whether the commit landed.

    Attributes:
        app: Names the writer.
        number: Rises with each of the writer's commits.
        lasting: Whether the mark is also stored as Delta's own transaction. That outlives the note,
            which goes when the log is cleaned, but costs a replay of the log.
        erases: Whether the commit does nothing but delete the rows of erased subjects.
    """

    app: str
    number: int
    lasting: bool = True
    erases: bool = False

    @property
    def note(self) -> str:
        """The text that the commit carries, such as `dkops:7`."""
        if self.erases:
            return f"{self.app}:{self.number}{ERASURE_NOTE}"
        return f"{self.app}:{self.number}"


# Marks a commit that deletes the rows of erased subjects. No later run has to ask whether it
# landed, since it is safe to repeat, so it needs no number.
UNNUMBERED_ERASURE = Transaction("dkops", 0, lasting=False, erases=True)
