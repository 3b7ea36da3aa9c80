"""Lets content past the limits of `expect` that the table had until a retraction, now undone.

Such content may return under a new number, as a snapshot always does. So it is noted as admitted
in the ledger, where the note also outlasts a run that dies before its write.
"""

from collections.abc import Mapping

from dkops_assets.state.ledger.model import Entry, Ledger, Unloaded, identify_content


def find_returning_content(
    ledger: Ledger, held: Mapping[str, Unloaded], is_snapshot: bool
) -> dict[int, str]:
    """Return the content to admit, by the number of the delivery that brings it back.

    Args:
        ledger: As it was before the batch's files were given their numbers.
        held: The batch's deliveries, by the names of their files.
        is_snapshot: Whether they are one snapshot. That returns only if all its files are as then.
    """
    earlier_loads = {}
    for name, record in held.items():
        earlier = ledger.find(name, record.digest, "held", "refused", "lifted")
        if earlier and earlier.load:  # Only what was in the table has a load.
            earlier_loads[record] = earlier.load
    if not is_snapshot:
        return {record.id: identify_content([record]) for record in earlier_loads}

    content = identify_content(held.values())
    for record, load in earlier_loads.items():
        if _identify_snapshot(ledger, load) == content:
            return {record.id: content}
    return {}


def _identify_snapshot(ledger: Ledger, load: int) -> str:
    """Return the content that a snapshot had, with the files that have left the table since."""
    parts: list[Entry | Unloaded] = [entry for _, entry in ledger.loaded()]
    for records in ledger.unloaded.values():
        parts += records
    return identify_content(part for part in parts if part.load == load)
