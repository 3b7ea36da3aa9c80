"""What surrounds each commit of rows: the check of the lease before it, and the sync after it.

A check alone cannot stop a holder that is paused just after it, or a Spark server that goes on with the write of a
dead client. So a late commit is made to fail, by two things that the next holder does before it reads the table:

1. It removes the last holder's *permit*, a small file that Spark reads as part of each write. That stops a write
   which Spark has yet to begin.
2. It commits a table property. Delta refuses any transaction that began before a change of metadata.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from dkops_assets.engine.session import Engine
from dkops_assets.engine.sql import literal
from dkops_assets.graph.model import Place
from dkops_assets.storage.lease import Lease, check_leases, innermost_lease
from dkops_assets.tables.log.durability import sync_table
from dkops_assets.tables.snapshot import address, open_table
from dkops_assets.tables.staging import literal_path

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_WRITER = "dkops.writer"


@contextmanager
def committing(engine: Engine, place: Place) -> Iterator[None]:
    """Surround a commit to a table. Raises LeaseLost, before the block, if another writer has taken over."""
    lease = innermost_lease()
    table = json.dumps([place.location, place.name])
    if lease:
        lease.unsettled |= {table}
        lease.renew()
        check_leases()
    yield
    if lease:
        lease.unsettled -= {table}  # not after a failure, as a server may be writing still
    sync_table(engine, place)


def with_permit(engine: Engine, rows: DataFrame) -> DataFrame:
    """Return the same rows, which under a lease Spark can compute only until another writer has taken over.

    Call it before `committing`, whose check then proves that the next holder will find the permit.
    """
    lease = innermost_lease()
    if not lease:
        return rows
    permit = f"{_permits(lease)}/{lease.holder}"
    engine.storage.write(permit, b"write")
    lines = engine.spark.read.option("ignoreMissingFiles", False).text(literal_path(permit))
    no_rows = lines.where("value != 'write'").drop("value")
    if (
        rows.isStreaming
    ):  # a stream takes no union with a batch, and reads a joined one anew for each of its commits
        return rows.join(no_rows.hint("broadcast"), how="left_anti")
    return rows.unionByName(no_rows, allowMissingColumns=True)


def shut_out_earlier_writers(engine: Engine) -> None:
    """Make the commits fail that earlier holders of the lease may still be about to make."""
    lease = innermost_lease()
    if not lease:
        return
    engine.storage.remove_tree(_permits(lease))
    for table in sorted(lease.unsettled):
        location, name = json.loads(table)
        place = Place(location, name and tuple(name))
        if open_table(engine, place):
            setting = f"{literal(_WRITER)} = {literal(lease.holder)}"
            target = address(place if engine.settings.platform.manages_tables else Place(location))
            engine.spark.sql(f"ALTER TABLE {target} SET TBLPROPERTIES ({setting})").collect()
            sync_table(engine, place)
        lease.unsettled -= {table}


def _permits(lease: Lease) -> str:
    return f"{lease.path}.permits"
