"""Plans a Bronze table's writes. Each is performed before the next is planned."""

import time
from collections.abc import Iterator

from dkops_assets.bronze.batches import load_files
from dkops_assets.bronze.repairs import adopt
from dkops_assets.bronze.replacing import Replacement
from dkops_assets.bronze.streams import is_read_by_spark, load_delta_snapshot, load_stream
from dkops_assets.errors import StateError
from dkops_assets.graph.model import Ingest
from dkops_assets.state.turn import Turn
from dkops_assets.tables.write import Write

_CONTINUOUS_SECONDS = 60  # then what is downstream gets its turn


def plan_bronze(turn: Turn, ingest: Ingest) -> Iterator[Write]:
    contract = ingest.contract
    if turn.adopting:
        adopt(turn, ingest)
    if turn.options.date.isoformat() < (newest := turn.state.cursor.get("date", "")):
        raise StateError(
            f"{turn.entity.name}: the run's date, {turn.options.date}, is before the newest one loaded, {newest}.\n"
            "Use a later --date. To mend an earlier day, use --reload or `dkops retract`."
        )
    load = load_files
    if is_read_by_spark(turn.engine, ingest):
        load = load_delta_snapshot if contract.is_snapshot else load_stream
        if turn.options.reload:
            turn.warn("--reload reads files again, and this source keeps no ledger of files.")
    if turn.state.cursor.get("batch") and (load is load_stream) != ("pull" in turn.state.cursor["stream"]):
        raise StateError(
            f"{turn.entity.name}: {turn.contract_file} now reads its source another way, which would load it twice.\n"
            "Change the contract back, or delete the table to load the source anew."
        )
    deadline = time.monotonic() + _CONTINUOUS_SECONDS
    while True:
        batch = turn.state.cursor.get("batch", 0)
        yield from load(turn, ingest)
        goes_on = contract.trigger == "continuous" and not turn.options.reload and time.monotonic() < deadline
        if not goes_on or turn.state.cursor.get("batch", 0) == batch:
            break
    if turn.state.pending:  # an attempt died, and its files have since left
        yield Replacement(turn).describe(Write())
