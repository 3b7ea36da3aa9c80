"""Where a delivery's records come from, and the technical columns that say so in each row."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from typing import NamedTuple

from dkops_assets.engine.sql import literal, lookup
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
# What each record of a pull carries: where it comes from, and its `_file_id` and `_row`. An inbox stores these names.
PULLED_SOURCE, PULLED_FILE, PULLED_ROW = "dkops_source", "dkops_file", "dkops_row"
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class DeliveredFile(NamedTuple):
    entry: Entry  # its delivery, as the ledger will have it
    path: str
    label: str  # for messages


@dataclass(frozen=True)
class Provenance:
    """Of records from files, which carry their file's position in `files`."""

    batch: int
    now: datetime
    files: Sequence[DeliveredFile] = ()
    ledger: Ledger | None = (
        None  # as it will be after the write; it is told how the files were read
    )

    def stamps_in_sql(self) -> dict[str, str]:
        """Return SQL over the staged rows for each technical column, and for LABEL."""
        entries = [file.entry for file in self.files]
        return {
            INGESTED_AT: f"TIMESTAMP {literal(self.now.isoformat())}",
            INGESTED_DATE: f"CAST({_by_file([entry.date for entry in entries], 'string')} AS DATE)",
            SOURCE_FILE: _by_file([file.path for file in self.files], "string"),
            BATCH: f"{self.batch}L",
            LOAD: _by_file([entry.load for entry in entries], "long"),
            FILE_ID: _by_file([entry.id for entry in entries], "long"),
            ROW: POSITION,
            LABEL: _by_file([file.label for file in self.files], "string"),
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
    """Of the records of a stream or a Delta source. They have no `files`, and each carries its own origin."""

    day: date

    def stamps_in_sql(self) -> dict[str, str]:
        return {
            INGESTED_AT: f"TIMESTAMP {literal(self.now.isoformat())}",
            INGESTED_DATE: f"DATE {literal(self.day.isoformat())}",
            SOURCE_FILE: PULLED_SOURCE,
            BATCH: f"{self.batch}L",
            LOAD: f"{self.batch}L",
            FILE_ID: f"CAST({PULLED_FILE} AS LONG)",
            ROW: f"CAST({PULLED_ROW} AS LONG)",
            LABEL: PULLED_SOURCE,
        }


def _by_file(values: Sequence[object], kind: str) -> str:
    if len(set(values)) == 1:
        return lookup(values[:1], kind, "0")
    return lookup(values, kind, FILE_INDEX)
