"""What came of judging a delivery's records, in Arrow or in Spark."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from dkops_assets.formats.staged import RECORD
from dkops_assets.graph.technical_columns import (
    BATCH,
    FILE_ID,
    INGESTED_DATE,
    LOAD,
    ROW,
    SOURCE_FILE,
)
from dkops_assets.tables.files.arrow_rows import ArrowRows
from dkops_assets.validation.outcome import CheckResult
from dkops_assets.validation.rules import Tally

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

# By column of the quarantine table, the column of a judged record that fills it.
QUARANTINED = {name: name for name in (SOURCE_FILE, INGESTED_DATE, BATCH, LOAD, FILE_ID, ROW)} | {
    "_record": RECORD
}


@dataclass(frozen=True)
class Verdicts:
    """A delivery's records, parted into valid and rejected, with counts and results of checks."""

    rows: DataFrame | ArrowRows  # for the table
    rejected: DataFrame | ArrowRows | None  # for quarantine
    counted: Tally
    results: list[CheckResult]
    # If `rows` still has records of people whose data was erased: SQL that is true for those.
    # The write then leaves them out and counts them.
    erased: str | None = None
