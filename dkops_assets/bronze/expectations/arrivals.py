"""Sums up a batch's records for each *arrival*, which is what `expect` judges by itself.

An arrival is one delivery or, in a feed of snapshots, all the files of one snapshot.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from dkops_assets.bronze.ledger.stored_deliveries import count_rows_by_delivery
from dkops_assets.bronze.staging.provenance import DeliveredFile, Provenance
from dkops_assets.bronze.staging.staged_delivery import Member
from dkops_assets.state.ledger.model import Entry, Ledger, identify_content
from dkops_assets.state.view import TableView
from dkops_assets.tables.snapshot import open_table
from dkops_assets.validation.rules import Tally


@dataclass(frozen=True)
class Arrival:
    """One delivery or one snapshot, with its figures.

    Attributes:
        files: Its files in the batch.
        content: Identifies the content of all its files, as `identify_content` does.
        records: All its records.
        invalid: Those that are quarantined, or have a value that was rescued as it does not fit.
        rows: Those that are neither filtered nor quarantined. Erased subjects' records count, so
            that an erasure makes no delivery look short.
    """

    files: Sequence[DeliveredFile]
    content: str
    records: int
    invalid: int
    rows: int


def list_arrivals(
    view: TableView[Ledger],
    provenance: Provenance,
    members: Sequence[Member],
    by_file: Mapping[int, Tally],
) -> list[Arrival]:
    """Return the deliveries or snapshots of a batch of files, in their order.

    Args:
        members: The staged files, which know how many records they have.
        by_file: The verdicts' counts by a file's position in the batch. A file may have none.
    """
    assert view.entity.ingestion and provenance.ledger
    is_snapshot = view.entity.ingestion.is_snapshot
    tallies = [Tally(0) for _ in provenance.files]
    for index, counted in by_file.items():
        tallies[index] = Tally(0, counted.filtered, counted.rejected, invalid=counted.invalid)
    for member in members:
        tallies[member.file].total += member.staged.records

    indexes_by_number: dict[int, list[int]] = {}
    for index, file in enumerate(provenance.files):
        indexes_by_number.setdefault(number_arrival(file.entry, is_snapshot), []).append(index)

    arrivals = []
    for indexes in indexes_by_number.values():
        files = [provenance.files[index] for index in indexes]
        entries = [file.entry for file in files]
        tally = sum((tallies[index] for index in indexes), Tally(0))
        if is_snapshot:
            other_parts = _find_other_parts(provenance.ledger, entries)
            tally += _count_stored_records(view, other_parts)
            entries += other_parts
        rows = tally.total - tally.filtered - tally.rejected
        arrivals.append(Arrival(files, identify_content(entries), tally.total, tally.invalid, rows))
    return arrivals


def number_arrival(entry: Entry, is_snapshot: bool) -> int:
    """Return the number of a delivery's arrival: its own, or in a snapshot that of the load."""
    if is_snapshot:
        return entry.load
    return entry.id


def _find_other_parts(ledger: Ledger, entries: list[Entry]) -> list[Entry]:
    """Return the rest of these deliveries' snapshot, which a reload leaves as it is stored."""
    numbers = {entry.id for entry in entries}
    return [
        entry
        for _, entry in ledger.loaded()
        if entry.load == entries[0].load and entry.id and entry.id not in numbers
    ]


def _count_stored_records(view: TableView[Ledger], entries: list[Entry]) -> Tally:
    """Count the records that the table and its quarantine have of some deliveries."""
    if not entries:
        return Tally(0)
    quarantine = open_table(view.engine, view.entity.quarantine)
    rows = sum(count_rows_by_delivery(view.table, entries).values())
    rejected = sum(count_rows_by_delivery(quarantine, entries).values())
    return Tally(rows + rejected, rejected=rejected, invalid=rejected)
