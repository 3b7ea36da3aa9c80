"""A second copy of a ledger's retractions, under `{path.ops}`.

A table's rows tell what was loaded, but not what must stay out. With this copy, a checkpoint folder that is lost or
restored does not bring retracted content back.
"""

import json
from dataclasses import dataclass

from pydantic import TypeAdapter

from dkops_assets.engine.session import Engine
from dkops_assets.errors import StateError
from dkops_assets.state.ledger.model import Ledger, Unloaded
from dkops_assets.state.store import FORMAT


@dataclass(frozen=True)
class Retractions:
    format: int
    count: int  # of changes, as in the ledger
    folder: str | None
    records: list[tuple[str, Unloaded]]
    whole: list[int]  # the loads of the snapshots that lacked no file, and so may delete keys


def stored_retractions(engine: Engine, table_id: str) -> Retractions | None:
    if (data := engine.storage.read(path := _path(engine, table_id))) is None:
        return None
    try:
        return TypeAdapter(Retractions).validate_python(json.loads(data))
    except ValueError as error:
        raise StateError(
            f"{path} is damaged.\nDelete it: the next run writes it again from the ledger."
        ) from error


def back_up_retractions(engine: Engine, table_id: str, ledger: Ledger) -> None:
    whole = [snapshot.load for snapshot in ledger.snapshots if snapshot.whole]
    if not ledger.retractions and not whole:
        return
    copy = Retractions(
        FORMAT, ledger.retractions, ledger.folder, ledger.with_fate("retracted", "lifted"), whole
    )
    stored = stored_retractions(engine, table_id)
    if not stored or (stored.count <= copy.count and stored != copy):
        engine.storage.write(_path(engine, table_id), json.dumps(vars(copy)).encode())


def _path(engine: Engine, table_id: str) -> str:
    return f"{engine.settings.path('ops')}/retractions/{table_id}.json"
