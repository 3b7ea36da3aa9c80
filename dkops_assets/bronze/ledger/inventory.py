"""Lists a feed's deliveries, and the files in Landing that are not one yet."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from dkops_assets.bronze.landing.changed_files import find_changed_files
from dkops_assets.bronze.landing.digests import digest_in_landing
from dkops_assets.bronze.landing.listing import arrival, list_landing
from dkops_assets.bronze.ledger.recovery import current_ledger
from dkops_assets.bronze.ledger.stored_deliveries import row_counts
from dkops_assets.graph.flows.kinds import Ingest
from dkops_assets.state.ledger.model import Ledger
from dkops_assets.state.view import TableView
from dkops_assets.validation.outcome import ignore_remarks


@dataclass(frozen=True)
class Delivery:
    delivery: (
        int | None
    )  # None until a run has read the file, and for rows that another tool loaded
    file: str
    date: str | None
    state: Literal["loaded", "replaced", "retracted", "waiting", "refused", "skipped"]
    rows: int | None = 0  # that the table has of it now


def deliveries(view: TableView[Ledger], ingest: Ingest) -> list[Delivery]:
    """Oldest first."""
    storage, ledger = (
        view.engine.storage,
        view.archive.whole(ignore_remarks(current_ledger(view, ingest))),
    )
    listing, counts = (
        list_landing(storage, str(ingest.path), ingest.contract.source),
        row_counts(view.table),
    )
    found = find_changed_files(view, listing, ledger, ingest.contract)
    next_read = found.current if ingest.contract.is_snapshot and found.due else found.due
    landed = {
        f.name: digest_in_landing(storage, f, ledger)
        for f in next_read
        if f.name in ledger.unloaded
    }

    def numbered() -> Iterator[Delivery]:
        for name, entry in ledger.loaded():
            rows = counts.get(entry.id, 0) if entry.id else None
            yield Delivery(entry.id or None, name, entry.date or None, "loaded", rows)
        for name, records in ledger.unloaded.items():
            for id, fate, digest, _, date, *_ in records:
                if fate == "held" or fate == "lifted":
                    yield Delivery(
                        id,
                        name,
                        date or None,
                        "waiting" if landed.get(name) == digest else "skipped",
                    )
                else:
                    yield Delivery(id, name, date or None, fate)

    waiting = {
        f
        for f in found.due
        if not ledger.find(f.name, landed.get(f.name), "held", "refused", "lifted")
    }
    passed_over = (file for file in found.passed_over if file.name not in ledger.unloaded)
    unread = sorted({*waiting, *found.ignored_changes, *found.renamed, *passed_over}, key=arrival)
    return [
        *sorted(numbered(), key=lambda delivery: delivery.delivery or 0),
        *(
            Delivery(None, file.name, None, "waiting" if file in waiting else "skipped")
            for file in unread
        ),
        *(
            Delivery(None, name, None, "skipped")
            for name in (*listing.skipped, *listing.broken_links)
        ),
    ]
