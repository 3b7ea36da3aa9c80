"""Guards each commit of rows: checks the lease before it, and syncs it to disk afterwards.

A *lease* is a lock in object storage, which expires. A check alone cannot stop a holder that is
paused just after the check, or a Spark server that goes on with the write of a dead client. So a
late commit is made to fail, by two things that the next holder does before it reads the table:

1. It removes the last holder's *permit*, a small file that Spark reads as part of each write. That
   stops a write which Spark has yet to begin.
2. It commits a property to each *unsettled* table, where a commit was begun and not seen to end.
   Delta refuses any transaction that began before a change of metadata.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from dkops_assets.engine.session import Engine
from dkops_assets.graph.model import Place
from dkops_assets.storage.lease import Lease, check_leases, innermost_lease
from dkops_assets.tables.log.durability import sync_table
from dkops_assets.tables.snapshot import open_table
from dkops_assets.tables.staging import escape_spark_glob

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


@contextmanager
def committing(engine: Engine, place: Place) -> Iterator[None]:
    """Guard a block that commits to a table: check the lease first, and sync the table after.

    If the block fails, the table stays unsettled, because a Spark server may still be writing.

    Raises:
        LeaseLost: Another writer has taken over. The block is not run.
    """
    lease = innermost_lease()
    table_key = json.dumps([place.location, place.name])
    if lease:
        lease.unsettled |= {table_key}
        lease.renew()
        check_leases()
    yield
    if lease:
        lease.unsettled -= {table_key}
    sync_table(engine, place)


def with_permit(engine: Engine, rows: DataFrame) -> DataFrame:
    """Return the same rows in a frame that fails once another writer has taken over the lease.

    Without a lease, the frame is returned as it is. Call this before `committing`, whose check then
    proves that the next holder will find the permit.
    """
    lease = innermost_lease()
    if not lease:
        return rows
    permit = f"{_permit_folder(lease)}/{lease.holder}"
    engine.storage.write(permit, b"write")
    lines = engine.spark.read.option("ignoreMissingFiles", False).text(escape_spark_glob(permit))
    # The permit's only line is "write", so this adds no row. But Spark must read the file to find
    # that out, and fails if the next holder has removed it.
    no_rows = lines.where("value != 'write'").drop("value")
    if rows.isStreaming:
        # A stream takes no union with a batch. It reads a joined batch anew for each commit.
        return rows.join(no_rows.hint("broadcast"), how="left_anti")
    return rows.unionByName(no_rows, allowMissingColumns=True)


def shut_out_earlier_writers(engine: Engine) -> None:
    """Stop the commits that an earlier holder of the present lease may still be about to make.

    This takes the two steps that the module's docstring lists. Without a lease, it does nothing.
    """
    # Imported here because the stores import this module.
    from dkops_assets.tables.stores.store import store_to_shut_out_writers

    lease = innermost_lease()
    if not lease:
        return
    engine.storage.remove_tree(_permit_folder(lease))
    for table_key in sorted(lease.unsettled):
        location, name = json.loads(table_key)
        place = Place(location, tuple(name) if name else None)
        if open_table(engine, place):
            store_to_shut_out_writers().shut_out_writers(engine, place, lease.holder)
        lease.unsettled -= {table_key}


def _permit_folder(lease: Lease) -> str:
    return f"{lease.path}.permits"
