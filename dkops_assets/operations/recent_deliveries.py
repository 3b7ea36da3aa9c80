"""Lists a feed's recent deliveries, each with the reason for its state, for Dagster to show.

`dkops files` lists every delivery, and compares the ledger with all of Landing. This list is made
after each run, so it is short, and its cost hardly grows with the feed: Landing is not listed, and
only the rows of the listed deliveries are counted.
"""

import heapq
import re
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass
from itertools import chain

from dkops_assets.bronze.landing.listing import find_source_root
from dkops_assets.bronze.ledger.inventory import is_admitted
from dkops_assets.bronze.ledger.recovery import read_current_ledger
from dkops_assets.bronze.ledger.stored_deliveries import count_rows_by_delivery
from dkops_assets.engine.session import Engine
from dkops_assets.graph.flows.kinds import Ingest
from dkops_assets.graph.project import Project
from dkops_assets.state.control import read_recent_errors
from dkops_assets.state.ledger.model import Entry, Fate, Ledger, Unloaded
from dkops_assets.state.view import TableView
from dkops_assets.tables.snapshot import open_table
from dkops_assets.validation.outcome import ignore_remarks

_MOST_RECENT = 20
# An operator needs the numbers of these deliveries for a repair, however many have come since.
_FATES_TO_REPAIR: tuple[Fate, ...] = ("refused", "retracted")
_MOST_OF_EACH_FATE = 10

_NamedDelivery = tuple[str, Entry | Unloaded]


@dataclass(frozen=True)
class RecentDelivery:
    """One delivery. `bronze.ledger.inventory.Delivery` explains the fields before `reason`.

    Attributes:
        reason: Why the delivery, or some of its records, is not in the table. Empty if all are.
    """

    delivery: int
    file: str
    date: str | None
    state: str
    rows: int = 0
    quarantined: int = 0
    reason: str = ""


def list_recent_deliveries(
    view: TableView[Ledger], ingest: Ingest, edited_project: Project | None = None
) -> list[RecentDelivery]:
    """Return a feed's last deliveries and its last refused and retracted ones, newest first.

    A file that has no number is left out: one that no run has read, or that another tool loaded.

    Args:
        view: The Bronze table and its ledger.
        ingest: The flow that loads the table. Its source is files.
        edited_project: The contracts as they are on disk now, if the view's may be older. They
            decide which values a reason may quote.
    """
    ledger = ignore_remarks(read_current_ledger(view, ingest))
    chosen = _choose_deliveries(view, ledger)
    entries = [delivery for _, delivery in chosen if isinstance(delivery, Entry)]
    row_counts = count_rows_by_delivery(view.table, entries)
    quarantine = open_table(view.engine, view.entity.quarantine)
    quarantine_counts = count_rows_by_delivery(quarantine, entries)
    errors = []
    if ledger.with_fate("refused"):
        errors = _read_safe_errors(view, edited_project)

    lines = []
    for name, delivery in chosen:
        rows = row_counts.get(delivery.id, 0)
        quarantined = quarantine_counts.get(delivery.id, 0)
        if isinstance(delivery, Entry):
            state, reason = "loaded", _explain_loaded(ledger, delivery)
        else:
            state, reason = _explain_unloaded(view, ingest, ledger, name, delivery)
        if state == "refused":
            reason = _find_refusal(name, errors)
        date = delivery.date or None
        lines.append(RecentDelivery(delivery.id, name, date, state, rows, quarantined, reason))
    return lines


def _read_safe_errors(view: TableView[Ledger], edited_project: Project | None) -> list[str]:
    """Return a table's recent errors, without those that may quote a value which is hidden now."""
    if not edited_project:
        return read_recent_errors(view.engine, view.entity)
    entity = edited_project.graph.entities.get(view.entity.key)
    if edited_project.unloadable or not entity:  # What is hidden now is not known.
        return []
    with closing(Engine(edited_project)) as engine:
        return read_recent_errors(engine, entity)


def _choose_deliveries(view: TableView[Ledger], ledger: Ledger) -> list[_NamedDelivery]:
    """Return the deliveries to list with their files' names, newest first."""
    unloaded = ledger.with_fate("held", "refused", "replaced", "retracted", "lifted")
    recent = _take_newest(chain(ledger.loaded(), unloaded), _MOST_RECENT)
    last_numbers = range(ledger.next_id - _MOST_RECENT, ledger.next_id)
    if {delivery.id for _, delivery in recent} != set(last_numbers):
        # The others may be on the pages that hold a long ledger's older entries.
        recent = _take_newest(chain(recent, view.archive.entries(ledger)), _MOST_RECENT)
    chosen = set(recent)
    for fate in _FATES_TO_REPAIR:
        chosen.update(_take_newest(ledger.with_fate(fate), _MOST_OF_EACH_FATE))
    return _take_newest(chosen, len(chosen))


def _take_newest(deliveries: Iterable[_NamedDelivery], count: int) -> list[_NamedDelivery]:
    """Return the deliveries with the highest numbers, newest first, and none without a number."""
    numbered = (named for named in deliveries if named[1].id)
    return heapq.nlargest(count, numbered, key=lambda named: named[1].id)


def _explain_loaded(ledger: Ledger, entry: Entry) -> str:
    """Return whether a loaded delivery was accepted, and the checks that its records broke."""
    sentences = []
    if entry.id in ledger.limits.acceptances:
        sentences.append("Accepted despite a limit.")
    for breach in ledger.breaches:
        if (breach.load, breach.delivery) == (entry.load, entry.id):
            action = "quarantined" if breach.action == "quarantine" else "rescued"
            sentences.append(f"{breach.check}: {breach.rows:,} {action}.")
    return " ".join(sentences)


def _explain_unloaded(
    view: TableView[Ledger], ingest: Ingest, ledger: Ledger, name: str, record: Unloaded
) -> tuple[str, str]:
    """Return the state of a delivery that is not in the table, and the reason for that state.

    The ledger does not have the reason of a refusal, so that is empty.
    """
    if record.fate == "replaced":
        return "replaced", "Newer content took its place."
    if record.fate == "retracted":
        return "retracted", "It was withdrawn."
    if record.fate == "refused" and not is_admitted(ledger, record.id, ingest.contract.is_snapshot):
        return "refused", ""
    if not _is_still_landed(view, ingest, ledger, name, record):
        state = "refused" if record.fate == "refused" else "skipped"
        return state, "Landing no longer has this content."
    reasons = {
        "held": "A run began to load it, and has not finished.",
        "lifted": "Its retraction was undone.",
        "refused": "Accepted despite a limit.",
    }
    return "waiting", reasons[record.fate]


def _is_still_landed(
    view: TableView[Ledger], ingest: Ingest, ledger: Ledger, name: str, record: Unloaded
) -> bool:
    """Tell whether Landing has a delivery's file, as far as that shows without reading the file."""
    deliveries: list[Entry | Unloaded] = [*ledger.versions(name), *ledger.unloaded[name]]
    if any(other.id > record.id for other in deliveries):
        return False
    storage = view.engine.storage
    root = find_source_root(str(ingest.path))  # a folder, or the feed's only file
    file = storage.stat(root) or storage.stat(f"{root}/{name}")
    return file is not None and file.size == record.size


def _find_refusal(name: str, errors: list[str]) -> str:
    """Return the cause in the newest of a table's errors that names a file, without its advice."""
    whole_name = re.compile(rf"(?<![\w.-]){re.escape(name)}(?![\w-]|\.\w)")
    for error in errors:
        if whole_name.search(error):
            first_line, *other_lines = error.splitlines()
            causes = [line.strip() for line in other_lines if line.startswith("  ")]
            return " ".join([first_line.split("nothing was written. ")[-1], *causes])
    return "The log of the run that refused it says why."
