"""What came of judging a delivery's records, in Arrow or in Spark."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from dkops_assets.formats.staged import RECORD
from dkops_assets.graph.technical_columns import BATCH, FILE_ID, INGESTED_DATE, LOAD, SOURCE_FILE
from dkops_assets.tables.files.arrow_rows import ArrowRows
from dkops_assets.validation.outcome import CheckResult
from dkops_assets.validation.rules import Tally

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

# What quarantine keeps of a rejected record, and the columns that give it.
QUARANTINED = {name: name for name in (SOURCE_FILE, INGESTED_DATE, BATCH, LOAD, FILE_ID)} | {
    "_record": RECORD
}


@dataclass(frozen=True)
class Verdicts:
    """A delivery's records, parted into valid and rejected, with counts and results of checks."""

    rows: DataFrame | ArrowRows  # for the table
    rejected: DataFrame | ArrowRows | None  # for quarantine
    counted: Tally
    results: list[CheckResult]
    # SQL for the rows of erased subjects, if they are still among `rows`, and uncounted.
    erased: str | None = None
