"""The ledger's memory of the records that broke a check, and were quarantined or rescued for it.

A Bronze table's checks describe its last delivery, which after a retraction is an earlier one. The
table cannot tell what was kept out of it, so each load notes that here: as counts, with no values.
"""

from collections.abc import Collection, Iterable
from typing import Literal, NamedTuple

_REMEMBERED_LOADS = 30  # of those that had a breach


class DeliveryBreach(NamedTuple):
    """How often one delivery broke one check. It is stored as a list, so the order is fixed.

    Attributes:
        load: The delivery's place in the order of arrival.
        delivery: Its number. 0 for a source that Spark reads, where a whole load is one delivery.
        action: What became of the records, or of their values.
    """

    load: int
    delivery: int
    check: str
    action: Literal["quarantine", "rescue"]
    rows: int


def add_breaches(
    earlier: Iterable[DeliveryBreach], new: Iterable[DeliveryBreach]
) -> list[DeliveryBreach]:
    """Return the earlier breaches and the new ones, without those of the oldest loads."""
    breaches = [*earlier, *new]
    loads = sorted({breach.load for breach in breaches})
    remembered = set(loads[-_REMEMBERED_LOADS:])
    return [breach for breach in breaches if breach.load in remembered]


def forget_breaches(
    breaches: Iterable[DeliveryBreach], deliveries: Collection[tuple[int, int]]
) -> list[DeliveryBreach]:
    """Return the breaches without those of some deliveries, each given by its load and number."""
    return [breach for breach in breaches if (breach.load, breach.delivery) not in deliveries]
