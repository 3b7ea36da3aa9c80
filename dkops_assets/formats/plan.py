"""All that reading a file needs to know of its contracts.

Bronze builds the plan and hands it to `staging`. It is plain data, so that it can be sent to a
Spark executor.
"""

from dataclasses import dataclass

from dkops_assets.contracts.models.source import Source
from dkops_assets.contracts.models.table import Column
from dkops_assets.formats.pulls.layout import PullLayout

CELLS_OF_A_BATCH = 2_000_000
_FEWEST_COLUMNS = 16  # A narrow table counts as this wide, since staging adds columns of its own.


@dataclass(frozen=True)
class ReadingPlan:
    """How the files of one delivery are to be read.

    A bare column is one that is declared as ARRAY, MAP or STRUCT without saying what is inside.

    Attributes:
        source: The ingestion contract's source.
        columns: The columns that are typed and staged. None of them is bare.
        expected: The columns by which a header is found. They include the bare columns, and those
            of `source.schema`.
        time_zone: The project's time zone.
        partitions: The partition columns. Empty text in them is null, as Delta stores it.
        hidden: The columns whose values no message may quote.
        hides_records: Whether no message may quote any part of a record.
        in_folders: The simplified names of the columns that `key=value` folders fill.
        keeps_records: Whether a valid record's text is staged too, because a later check may still
            send the record to quarantine.
        finds_shapes: Whether the types of undeclared fields are worked out, because they may
            become columns.
        keeps_totals: Whether a row of totals is a record like any other, as for `dkops diff`.
        pull: What the files hold, if they are not a sender's, but rows that Spark has read from a
            stream.
    """

    source: Source
    columns: tuple[Column, ...]
    expected: tuple[Column, ...]
    time_zone: str = "UTC"
    partitions: frozenset[str] = frozenset()
    hidden: frozenset[str] = frozenset()
    hides_records: bool = False
    in_folders: frozenset[str] = frozenset()
    keeps_records: bool = False
    finds_shapes: bool = False
    keeps_totals: bool = False
    pull: PullLayout | None = None

    def batch_rows(self, field_count: int = 0) -> int:
        """Return how many records a batch may have. A column takes room even where it is null.

        Args:
            field_count: How many fields the file's records have, if that is known.
        """
        return CELLS_OF_A_BATCH // max(len(self.columns), field_count, _FEWEST_COLUMNS)
