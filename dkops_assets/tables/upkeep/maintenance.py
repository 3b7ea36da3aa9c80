"""The two operations that `dkops maintain` performs on a table. Both need Spark."""

from dkops_assets.tables.snapshot import Snapshot
from dkops_assets.tables.stores.store import store_to_maintain


def optimize(table: Snapshot) -> int:
    """Compact and cluster a whole table. Return the number of files that were replaced."""
    return store_to_maintain().optimize(table)


def vacuum(table: Snapshot) -> None:
    """Delete the files that the table stopped using longer ago than its retention."""
    store_to_maintain().vacuum(table)
