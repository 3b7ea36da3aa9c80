"""Lists a feed's deliveries for `dkops files`, and the files in Landing that are not one yet.

The ledger tells what became of each delivery, and the table how many rows it has of each. A
comparison with Landing tells what the next run would load or skip. Nothing is saved.
"""

from dataclasses import dataclass
from typing import Literal

from dkops_assets.bronze.landing.changed_files import ChangedFiles, find_changed_files
from dkops_assets.bronze.landing.digests import take_landing_digest
from dkops_assets.bronze.landing.listing import Listing, get_arrival_order, list_landing
from dkops_assets.bronze.ledger.recovery import read_current_ledger
from dkops_assets.bronze.ledger.stored_deliveries import count_rows_by_delivery
from dkops_assets.graph.flows.kinds import Ingest
from dkops_assets.state.ledger.model import Ledger
from dkops_assets.state.view import TableView
from dkops_assets.tables.snapshot import open_table
from dkops_assets.validation.outcome import ignore_remarks

_State = Literal["loaded", "replaced", "retracted", "waiting", "refused", "skipped"]


@dataclass(frozen=True)
class Delivery:
    """One line of `dkops files`. The fields' names are the keys of its JSON.

    Attributes:
        delivery: The number. None until a run has read the file, and if another tool loaded it.
        file: The file's name inside the feed's folder.
        date: The day of the load, if it is known.
        state: What became of it. The next run loads a file that is "waiting".
        rows: How many rows the table has of it now. None if another tool loaded it.
        quarantined: How many of its records are in the quarantine. None as for `rows`.
        accepted: Whether `dkops accept` has let it past the limits of `expect`.
    """

    delivery: int | None
    file: str
    date: str | None
    state: _State
    rows: int | None = 0
    quarantined: int | None = 0
    accepted: bool = False


def list_feed_deliveries(view: TableView[Ledger], ingest: Ingest) -> list[Delivery]:
    """Return a feed's deliveries, oldest first, and then the files that no run has read.

    Args:
        view: The Bronze table and its ledger.
        ingest: The flow that loads the table. Its source is files.
    """
    storage = view.engine.storage
    ledger = view.archive.whole(ignore_remarks(read_current_ledger(view, ingest)))
    listing = list_landing(storage, str(ingest.path), ingest.contract.source)
    changes = find_changed_files(view, listing, ledger, ingest.contract)

    files_to_be_read = changes.due
    if ingest.contract.is_snapshot and changes.due:
        files_to_be_read = changes.current  # a snapshot is read whole if any of its files is due
    waiting_digests = {
        file.name: take_landing_digest(storage, file, ledger)
        for file in files_to_be_read
        if file.name in ledger.unloaded
    }

    numbered = _list_loaded(view, ledger)
    numbered += _list_unloaded(ledger, waiting_digests, ingest.contract.is_snapshot)
    numbered.sort(key=lambda line: line.delivery or 0)
    return numbered + _list_unread(ledger, listing, changes, waiting_digests)


def _list_loaded(view: TableView[Ledger], ledger: Ledger) -> list[Delivery]:
    """Return a line for each delivery that is in the table."""
    row_counts = count_rows_by_delivery(view.table)
    quarantine_counts = count_rows_by_delivery(open_table(view.engine, view.entity.quarantine))
    lines = []
    for name, entry in ledger.loaded():
        date = entry.date or None
        if entry.id:
            rows = row_counts.get(entry.id, 0)
            quarantined = quarantine_counts.get(entry.id, 0)
            accepted = entry.id in ledger.limits.acceptances
            lines.append(Delivery(entry.id, name, date, "loaded", rows, quarantined, accepted))
        else:
            lines.append(Delivery(None, name, date, "loaded", rows=None, quarantined=None))
    return lines


def _list_unloaded(
    ledger: Ledger, waiting_digests: dict[str, str], is_snapshot: bool
) -> list[Delivery]:
    """Return a line for each delivery that has a number, and is not in the table.

    One that a run began to load ("held"), whose retraction was undone ("lifted"), or that was
    accepted, is waiting if the next run will read that content. `waiting_digests` has its hash, by
    file name.
    """
    lines = []
    for name, records in ledger.unloaded.items():
        for record in records:
            is_due = waiting_digests.get(name) == record.digest
            is_let_in = record.fate == "refused" and is_admitted(ledger, record.id, is_snapshot)
            state: _State
            if record.fate == "held" or record.fate == "lifted":
                state = "waiting" if is_due else "skipped"
            elif is_let_in and is_due:
                state = "waiting"
            else:
                state = record.fate
            accepted = is_let_in or record.id in ledger.limits.acceptances
            lines.append(Delivery(record.id, name, record.date or None, state, accepted=accepted))
    return lines


def is_admitted(ledger: Ledger, number: int, is_snapshot: bool) -> bool:
    """Tell whether a refused delivery was accepted, itself or by another file of its snapshot."""
    content = ledger.limits.shortfalls.get(number)
    if is_snapshot:
        return content in ledger.limits.admitted.values()
    return content is not None and ledger.limits.admitted.get(number) == content


def _list_unread(
    ledger: Ledger, listing: Listing, changes: ChangedFiles, waiting_digests: dict[str, str]
) -> list[Delivery]:
    """Return a line for each file in Landing whose content has no delivery number yet."""
    waiting = set()
    for file in changes.due:
        digest = waiting_digests.get(file.name)
        if not ledger.find(file.name, digest, "held", "refused", "lifted"):
            waiting.add(file)
    passed_over = [file for file in changes.passed_over if file.name not in ledger.unloaded]
    unread = {*waiting, *changes.ignored_changes, *changes.renamed, *passed_over}

    lines = []
    for file in sorted(unread, key=get_arrival_order):
        state: _State = "waiting" if file in waiting else "skipped"
        lines.append(Delivery(None, file.name, None, state))
    for name in listing.skipped + listing.broken_links:
        lines.append(Delivery(None, name, None, "skipped"))
    return lines
