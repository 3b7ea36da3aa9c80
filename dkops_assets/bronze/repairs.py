"""Retracts a delivery, and takes over a table whose ledger was lost or outrun."""

from urllib.parse import unquote

from dkops_assets.bronze.landing import list_landing, root_of
from dkops_assets.bronze.replacing import Replacement
from dkops_assets.bronze.streams import is_read_by_spark
from dkops_assets.errors import ContractError, StateError, did_you_mean
from dkops_assets.graph.model import Ingest
from dkops_assets.graph.technical import BATCH, FILE_ID, INGESTED_AT, INGESTED_DATE, LOAD, SOURCE_FILE
from dkops_assets.state.ledger import Entry, Ledger, rows_of
from dkops_assets.state.turn import Turn
from dkops_assets.tables.write import Write


def retract(turn: Turn, ingest: Ingest, glob: str) -> Write:
    """Takes out the newest version of each matching file. Doing it twice takes out nothing more."""
    from dkops_assets.bronze.files.spool import digest_of

    if is_read_by_spark(turn.engine, ingest):
        raise ContractError(
            f"{turn.entity.name} keeps no ledger of files. Delete the rows by hand: Silver will follow."
        )
    turn.state.cursor = turn.archive.whole(turn.state.cursor).cursor()
    storage, change = turn.engine.storage, Replacement(turn)
    ledger, listing = change.ledger, list_landing(storage, str(ingest.path), ingest.contract.source)
    present = {file.name: file for file in listing.files}
    known = {*present, *ledger.files, *ledger.superseded, *ledger.retracted}
    if not (names := sorted(name for name in known if listing.matches(name, glob))):
        raise ContractError(f'{turn.entity.name} has no file that matches "{glob}".{did_you_mean(glob, known)}')
    withdrawn: list[Entry] = []
    for name in names:
        entry = ledger.newest(name)
        is_loaded = entry and entry.id > ledger.retracted_ids.get(name, -1)
        digest = entry.digest if entry and is_loaded else None
        if entry and is_loaded:
            withdrawn += ledger.forget(name, entry, keep_earlier=not ingest.contract.is_snapshot)
        if not digest and name in present:
            with storage.open(present[name].path) as stream:
                digest = digest_of(stream)
        if digest and digest not in ledger.retracted.setdefault(name, []):
            ledger.retracted[name].append(digest)
    turn.outcome.details["files"] = [listing.label(name) for name in names]
    if withdrawn:
        assert turn.table
        loads = {entry.load for entry in withdrawn}
        for snapshot in ledger.snapshots:
            snapshot["whole"] &= snapshot["load"] not in loads
        count = turn.table.query(f"SELECT count(*) AS n FROM t WHERE {rows_of(withdrawn)}")[0]["n"]
        turn.outcome.details["rows_withdrawn"] = count
        change.withdraw(rows_of(withdrawn), min(loads))
    return change.describe(Write())


def adopt(turn: Turn, ingest: Ingest) -> None:
    """Rebuilds the ledger from the rows that the table has, so that no file is loaded twice."""
    table, old = turn.table, turn.archive.whole(turn.state.cursor)
    assert table
    is_stream = is_read_by_spark(turn.engine, ingest)
    if (is_stream and not ingest.contract.is_snapshot) or not (is_stream or table.column(SOURCE_FILE)):
        raise StateError(
            f"{turn.entity.name}: its rows do not tell what was loaded.\n"
            "Put back the table and checkpoint that belong together, or delete the table to load its source again."
        )
    day = f"CAST({INGESTED_DATE} AS STRING)" if table.column(INGESTED_DATE) else "''"
    source, file_id = ("''", "0") if is_stream else (SOURCE_FILE, FILE_ID)
    at = INGESTED_AT if table.column(INGESTED_AT) else "CAST(NULL AS TIMESTAMP)"
    found = table.query(
        f"SELECT path, id, loaded, day, max({BATCH}) AS batch, max(moment) AS moment FROM (SELECT {source} AS path, "
        f"{file_id} AS id, {LOAD} AS loaded, {day} AS day, {BATCH}, {at} AS moment FROM t) files "
        "GROUP BY path, id, loaded, day"
    )
    root = root_of(str(ingest.path))
    recorded = {entry.id: entry for name in {*old.files, *old.superseded} for entry in old.versions(name)}
    ledger = Ledger(batch=max((row["batch"] or 0 for row in found), default=0), retracted=old.retracted)
    ledger.next_id = max([old.next_id, *((row["id"] or 0) + 1 for row in found)])
    for row in sorted(found, key=lambda row: (row["day"] or "", row["id"] or 0)):
        # Rows from before this product have a URL for a path, and no id; no later delivery replaces them.
        path, date = (row["path"] or "" if row["id"] else unquote(row["path"] or "")), row["day"] or ""
        name = path.partition(f"{root.rpartition('/')[2]}/")[2] or path.rpartition("/")[2]
        name = path.removeprefix(f"{root}/") if path.startswith(f"{root}/") else name
        if name in ledger.files:
            ledger.supersede(name)
        loaded_at = (row["moment"] or turn.now).timestamp()
        unknown = Entry(-1, loaded_at, "" if old.newest(name) else None, row["id"] or 0, row["loaded"] or 0, date)
        ledger.files[name] = recorded.get(row["id"], unknown)
        ledger.date = max(ledger.date, date)
    if ingest.contract.is_snapshot:
        days = {row["loaded"]: row["day"] for row in found if row["loaded"]}
        whole = {snapshot["load"]: snapshot["whole"] for snapshot in old.snapshots}
        ledger.snapshots = [
            {"load": load, "date": days[load], "whole": whole.get(load, False)} for load in sorted(days)
        ]
    ids = ", ".join(str(entry.id) for name in ledger.files for entry in ledger.versions(name)) or "0"
    turn.state.cursor = ledger.cursor()
    turn.state.cleanup = f"{BATCH} > {ledger.batch}" + ("" if is_stream else f" OR {FILE_ID} NOT IN ({ids})")
    turn.save()
    turn.clean_up()
