"""All that reading a file needs to know of its contracts. It can be sent to a Spark executor."""

from dataclasses import dataclass

from dkops_assets.contracts.models.source import Source
from dkops_assets.contracts.models.table import Column
from dkops_assets.formats.pulls.layout import PullLayout

CELLS_OF_A_BATCH = 2_000_000
_FEWEST_COLUMNS = 16  # as staging adds columns of its own


@dataclass(frozen=True)
class ReadingPlan:
    source: Source
    columns: tuple[Column, ...]  # that are typed and staged. None of them is bare.
    expected: tuple[
        Column, ...
    ]  # by which a header is found: also the bare columns, and those of `source.schema`
    time_zone: str = "UTC"  # the project's
    partitions: frozenset[str] = (
        frozenset()
    )  # the columns in which empty text is null, as Delta stores it
    hidden: frozenset[str] = frozenset()  # the columns whose values no message may quote
    hides_records: bool = False  # no message may quote any part of a record
    in_folders: frozenset[str] = (
        frozenset()
    )  # the loose names that `key=value` folders give to the delivery's files
    keeps_records: bool = (
        False  # a valid record's text is staged too, as a later check may still quarantine it
    )
    finds_shapes: bool = (
        False  # undeclared fields may become columns, so their types are worked out
    )
    pull: PullLayout | None = (
        None  # if the files are not a sender's, but hold what Spark has read from a stream
    )

    def batch_rows(self, fields: int = 0) -> int:
        """Return how many records with so many fields a batch may have. A column takes room even where it is null."""
        return CELLS_OF_A_BATCH // max(len(self.columns), fields, _FEWEST_COLUMNS)
