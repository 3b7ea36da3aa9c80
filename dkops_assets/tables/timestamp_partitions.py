"""Refuses the one kind of instant that a TIMESTAMP partition cannot hold.

Spark names a partition by its local time, and Delta reads the value back from that name. When the clocks go back,
an instant of the repeated hour's second pass would come back as the first.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from dkops_assets.contracts.types.spark_types import TIMESTAMP, quote_name
from dkops_assets.engine.session import Engine
from dkops_assets.errors import DataError
from dkops_assets.tables.files.arrow_rows import ArrowRows, column_types, frame_of

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def refuse_repeated_times(
    engine: Engine, rows: DataFrame | ArrowRows, partitions: Iterable[str]
) -> None:
    """Raise DataError if a row would be stored under another instant than its own."""
    zone, lowered = engine.settings.project.timezone, {name.lower() for name in partitions}
    if zone == "UTC" or not lowered:
        return
    for name, kind in column_types(rows).items():
        if kind != TIMESTAMP or name.lower() not in lowered:
            continue
        column = quote_name(name)
        if (
            not frame_of(rows)
            .where(f"CAST(CAST({column} AS STRING) AS TIMESTAMP) <> {column}")
            .isEmpty()
        ):
            raise DataError(
                f"nothing was written. A value of {name} lies in the hour that the clocks of {zone} repeat, and a "
                "TIMESTAMP partition would store it an hour early.\n"
                f'In its contract, move {name} from "partitions" to "clustering", or partition by a DATE.'
            )
