"""Says where a delivery's records come from, and gives the technical columns that record it.

The values of those columns are called stamps. `verdicts` puts them on the staged rows.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from typing import NamedTuple

from dkops_assets.engine.sql import build_array_lookup, quote_literal
from dkops_assets.formats.staged import FILE_INDEX, POSITION
from dkops_assets.formats.values.model import Moment
from dkops_assets.graph.technical_columns import (
    BATCH,
    FILE_ID,
    INGESTED_AT,
    INGESTED_DATE,
    LOAD,
    ROW,
    SOURCE_FILE,
)
from dkops_assets.state.ledger.model import Entry, Ledger

LABEL = "__label"  # how messages call a row's file
# A pull is one read of a stream or a Delta table. Each of its records carries its `_source_file`,
# `_file_id` and `_row` under these names. They are stored in the inbox, where a pull waits.
PULLED_SOURCE = "dkops_source"
PULLED_FILE = "dkops_file"
PULLED_ROW = "dkops_row"
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class DeliveredFile(NamedTuple):
    """One file of a batch, with what its rows' technical columns say of it."""

    entry: Entry  # its delivery, as the ledger will have it
    path: str
    label: str  # for messages
    name: str  # as the ledger has it
    was_loaded: bool  # The table has had this very delivery before, so no limit refuses it.
    is_unreadable: bool  # The file, or one in its archive, is staged as one invalid record.


@dataclass(frozen=True)
class Provenance:
    """The origin of a batch of records from files. Each carries its file's position in `files`."""

    batch: int
    now: datetime
    files: Sequence[DeliveredFile] = ()
    # As it will be after the write; it is told how the files were read.
    ledger: Ledger | None = None

    def stamps_in_sql(self) -> dict[str, str]:
        """Return SQL over the staged rows for each technical column, and for LABEL."""
        entries = [file.entry for file in self.files]
        day = _build_lookup_by_file([entry.date for entry in entries], "string")
        return {
            INGESTED_AT: f"TIMESTAMP {quote_literal(self.now.isoformat())}",
            INGESTED_DATE: f"CAST({day} AS DATE)",
            SOURCE_FILE: _build_lookup_by_file([file.path for file in self.files], "string"),
            BATCH: f"{self.batch}L",
            LOAD: _build_lookup_by_file([entry.load for entry in entries], "long"),
            FILE_ID: _build_lookup_by_file([entry.id for entry in entries], "long"),
            ROW: POSITION,
            LABEL: _build_lookup_by_file([file.label for file in self.files], "string"),
        }

    def stamps_of(self, file: DeliveredFile) -> dict[str, Moment | str | int]:
        """Return the value that each technical column has in the rows of one file."""
        day = date.fromisoformat(file.entry.date)
        return {
            INGESTED_AT: Moment("TIMESTAMP", (self.now - _EPOCH) // timedelta(microseconds=1)),
            INGESTED_DATE: Moment("DATE", (day - _EPOCH.date()).days),
            SOURCE_FILE: file.path,
            BATCH: self.batch,
            LOAD: file.entry.load,
            FILE_ID: file.entry.id,
        }


@dataclass(frozen=True, kw_only=True)
class PullProvenance(Provenance):
    """The origin of a stream's or a Delta source's records, each of which carries its own."""

    day: date

    def stamps_in_sql(self) -> dict[str, str]:
        return {
            INGESTED_AT: f"TIMESTAMP {quote_literal(self.now.isoformat())}",
            INGESTED_DATE: f"DATE {quote_literal(self.day.isoformat())}",
            SOURCE_FILE: PULLED_SOURCE,
            BATCH: f"{self.batch}L",
            LOAD: f"{self.batch}L",
            FILE_ID: f"CAST({PULLED_FILE} AS LONG)",
            ROW: f"CAST({PULLED_ROW} AS LONG)",
            LABEL: PULLED_SOURCE,
        }


def _build_lookup_by_file(values: Sequence[object], kind: str) -> str:
    """Return SQL that picks the value of a staged row's file, out of one value for each file.

    `kind` is the values' SQL type. FILE_INDEX is the column with the position of a row's file.
    """
    if len(set(values)) == 1:
        return build_array_lookup(values[:1], kind, "0")
    return build_array_lookup(values, kind, FILE_INDEX)
