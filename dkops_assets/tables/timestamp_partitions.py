"""Refuses the one kind of instant that a TIMESTAMP partition cannot hold.

Spark names a partition by its local time, and Delta reads the value back from that name. When the
clocks go back, an instant in the second pass of the repeated hour would come back as the first.
The runner checks each write here, and a migration checks each rewrite.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from dkops_assets.contracts.types.spark_types import TIMESTAMP, quote_name
from dkops_assets.engine.session import Engine
from dkops_assets.errors import DataError
from dkops_assets.tables.files.arrow_rows import ArrowRows, column_types, to_spark_frame

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def refuse_repeated_times(
    engine: Engine, rows: DataFrame | ArrowRows, partitions: Iterable[str]
) -> None:
    """Raise DataError if a row's partition would store another instant than the row has.

    Args:
        rows: The rows that are about to be written.
        partitions: The names of the table's partition columns.
    """
    zone = engine.settings.project.timezone
    partition_names = {name.lower() for name in partitions}
    if zone == "UTC" or not partition_names:
        return
    for name, kind in column_types(rows).items():
        if kind != TIMESTAMP or name.lower() not in partition_names:
            continue
        column = quote_name(name)
        is_changed_by_round_trip = f"CAST(CAST({column} AS STRING) AS TIMESTAMP) <> {column}"
        if not to_spark_frame(rows).where(is_changed_by_round_trip).isEmpty():
            raise DataError(
                f"nothing was written. A value of {name} lies in the hour that the clocks of "
                f"{zone} repeat, and a TIMESTAMP partition would store it an hour early.\n"
                f'In its contract, move {name} from "partitions" to "clustering", '
                "or partition by a DATE."
            )
