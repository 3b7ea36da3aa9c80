"""Keeps a second copy of a ledger's retractions and acceptances, under `{path.ops}`.

To *retract* a delivery is to take its rows out of Bronze for good. If the checkpoint folder is lost
or restored, the table's rows still tell what was loaded, but not what must stay out. With this
copy, retracted content does not come back. Bronze writes it after a run, and reads it to recover.
"""

import json
from dataclasses import dataclass, field

from dkops_assets.engine.session import Engine
from dkops_assets.state.ledger.model import Ledger, Unloaded
from dkops_assets.state.store import FORMAT
from dkops_assets.storage.json_records import read_record


@dataclass(frozen=True)
class Retractions:
    """The copy for one table.

    Attributes:
        count: The number of changes to the retractions so far, which tells the newer of two copies.
        folder: The folder that the file names start from, as in the ledger.
        records: Each delivery that was retracted, or whose retraction was undone, with its file.
        whole: The loads of the snapshots that lacked no file, and so may delete keys.
        acceptances: The content that `dkops accept` has let in, as in the ledger.
    """

    format: int
    count: int
    folder: str | None
    records: list[tuple[str, Unloaded]]
    whole: list[int]
    acceptances: dict[int, str] = field(default_factory=dict)


def load_retractions(engine: Engine, table_id: str) -> Retractions | None:
    """Return the copy of a Bronze table's retractions, or None if there is none.

    Args:
        table_id: The table's Delta id.

    Raises:
        StateError: The copy is damaged.
    """
    way_out = "Delete it: the next run writes it again from the ledger."
    return read_record(engine.storage, _copy_path(engine, table_id), Retractions, way_out)


def back_up_retractions(engine: Engine, table_id: str, ledger: Ledger) -> None:
    """Write the copy of a ledger's retractions, unless the stored copy is the same or newer.

    Args:
        table_id: The Delta id of the ledger's table.
    """
    whole_loads = [snapshot.load for snapshot in ledger.snapshots if snapshot.whole]
    if not ledger.retractions and not whole_loads and not ledger.limits.acceptances:
        return
    records = ledger.with_fate("retracted", "lifted")
    copy = Retractions(
        FORMAT, ledger.retractions, ledger.folder, records, whole_loads, ledger.limits.acceptances
    )
    stored = load_retractions(engine, table_id)
    if stored and (stored.count > copy.count or stored == copy):
        return
    engine.storage.write(_copy_path(engine, table_id), json.dumps(vars(copy)).encode())


def discard_retractions(engine: Engine, table_id: str) -> None:
    """Delete the copy for a table that is itself deleted."""
    engine.storage.remove(_copy_path(engine, table_id))


def retractions_folder(engine: Engine) -> str:
    """Return the folder that holds the copy for each table."""
    return f"{engine.settings.path('ops')}/retractions"


def _copy_path(engine: Engine, table_id: str) -> str:
    return f"{retractions_folder(engine)}/{table_id}.json"
