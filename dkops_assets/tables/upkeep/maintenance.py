"""Compacts a table's files, and removes those that are past its retention."""

import threading

from dkops_assets.tables.log.commit_guard import committing
from dkops_assets.tables.snapshot import Snapshot, address

_OPTIMIZE = "spark.databricks.delta.optimize"
_changing_settings = threading.Lock()  # flows that run side by side share one session


def optimize(table: Snapshot) -> int:
    """Returns the number of files that were compacted."""
    with committing(table.engine, table.place):
        result = table.engine.spark.sql(f"OPTIMIZE {address(table.place)}").collect()
    return int(result[0]["metrics"]["numFilesRemoved"])


def optimize_files_below(table: Snapshot, size: int) -> int:
    """Compact the files that have fewer bytes than `size`, and leave larger ones alone. Return how many there were."""
    settings = {
        f"{_OPTIMIZE}.minFileSize": str(size),
        f"{_OPTIMIZE}.maxDeletedRowsRatio": "1",  # else a large file is written again for its deletion vector
        f"{_OPTIMIZE}.clustering.mergeStrategy.minCubeSize.threshold": str(
            size
        ),  # else 100 GB are clustered again
    }
    conf = table.engine.spark.conf
    with _changing_settings:
        before = conf.getAll
        try:
            for key, value in settings.items():
                conf.set(key, value)
            return optimize(table)
        finally:
            for key in settings:
                if key in before:
                    conf.set(key, before[key])
                else:
                    conf.unset(key)


def vacuum(table: Snapshot) -> None:
    with committing(table.engine, table.place):
        table.engine.spark.sql(f"VACUUM {address(table.place)}").collect()
