"""A description of a write, which a store performs as one commit."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from dkops_assets.contracts.types.spark_types import Type
from dkops_assets.tables.files.arrow_rows import ArrowRows, column_types, frame_of

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

GONE = "__gone"  # in a merge's rows: true deletes the match
RESHAPE_NOTE = "dkops:reshape"  # of a commit that writes the same rows again in another layout
COMPACTION_NOTE = "dkops:compact"  # of a commit that only joins small files
ERASURE_NOTE = ":erasure"  # ends the note of a commit that only deletes the rows of erased subjects


@dataclass(frozen=True)
class Append:
    pass


@dataclass(frozen=True)
class Replace:
    where: str | None = None  # None: every row


@dataclass(frozen=True)
class Merge:
    """Updates only rows in which a value differs. `on` replaces the keys; the table is `t` and the rows are `s`."""

    keys: tuple[str, ...] = ()
    on: str | None = None
    deletes_missing: bool = False  # stored rows that match none are deleted


@dataclass(frozen=True)
class Delete:
    where: str


Mode = Append | Replace | Merge


@dataclass(frozen=True)
class Write:
    rows: DataFrame | ArrowRows | None = None
    mode: Mode | Delete = Append()
    count: int | None = None  # of rows, if they are already counted
    rejected: DataFrame | ArrowRows | None = None
    stale_rejects: str | None = (
        None  # quarantine rows that `rejected` replaces, before the table's commit
    )
    withdrawn_rejects: str | None = None  # quarantine rows that go once the table has its commit
    size: int = 0  # about how many records it was made from, by which a store is chosen
    comments: Mapping[str, str] = field(
        default_factory=dict
    )  # for the columns that it adds to the table
    offered: int = 0  # rows before those of erased subjects were left out, if only the commit counts the others
    erases: bool = False  # it only deletes the rows of erased subjects

    def leaving_out(self, erased: str) -> Write:
        """For an append of counted rows."""
        assert self.rows is not None and self.count
        return replace(
            self, rows=frame_of(self.rows).where(f"NOT {erased}"), count=None, offered=self.count
        )

    @property
    def touches_table(self) -> bool:
        return self.rows is not None or isinstance(self.mode, Delete)

    @property
    def types(self) -> dict[str, Type]:
        offered = column_types(self.rows) if self.rows is not None else {}
        return {name: kind for name, kind in offered.items() if not name.startswith("__")}


@dataclass(frozen=True)
class Transaction:
    """Lets a later run see whether a commit landed. It is the commit's note, which goes when the log is cleaned."""

    app: str
    number: int
    lasting: bool = (
        True  # also as Delta's own transaction, which stays, but costs a replay of the log
    )
    erases: bool = False

    @property
    def note(self) -> str:
        return f"{self.app}:{self.number}{ERASURE_NOTE * self.erases}"


UNNUMBERED_ERASURE = Transaction(
    "dkops", 0, lasting=False, erases=True
)  # it moves no cursor, and is safe to repeat
