"""Compacts a table's files (OPTIMIZE) and deletes its expired ones (VACUUM).

`dkops maintain` and Dagster's maintenance job call `maintain` and `maintain_history`. A purge
shares the other functions.

An *inbox* is a private table in which a stream's records wait to be loaded. A *purge* deletes at
once all the old files from which deleted rows could be recovered.
"""

from dkops_assets.bronze.streams.planner import open_inbox_tables
from dkops_assets.engine.session import Engine
from dkops_assets.graph.model import Entity
from dkops_assets.runner.gate import pass_gate
from dkops_assets.state.check_history import CHECKS_LOCK, check_history_place
from dkops_assets.state.control import CONTROL_LOCK, control_place
from dkops_assets.state.owners import is_foreign
from dkops_assets.state.store import stored_ledger
from dkops_assets.tables.lock import locked
from dkops_assets.tables.log.commit_guard import shut_out_earlier_writers
from dkops_assets.tables.record_tables import maintain_records
from dkops_assets.tables.snapshot import Snapshot, open_table
from dkops_assets.tables.upkeep.maintenance import optimize, vacuum


def maintain(engine: Engine, entity: Entity) -> str:
    """Compact and vacuum an entity's table, quarantine and inboxes, under the table's lock.

    Silver and Gold flows need no old file to catch up. A stream does, so the table is not
    vacuumed while a stream has yet to read all of it.

    Returns:
        A line for the user that says what was done.
    """
    if entity.is_view:
        return f"{entity.name}: a view has no files."
    with (
        engine.errors_of(entity),
        pass_gate(engine, entity, only_removes=True),
        locked(engine.settings, str(entity.key)),
    ):
        shut_out_earlier_writers(engine)
        table = open_table(engine, entity.place)
        if not table:
            return f"{entity.name}: no table yet."
        compacted_count = optimize(table)
        lagging = [reader.name for reader in find_lagging_streams(table)]
        for domain in engine.project.unloadable:
            lagging.append(f"the streams of {domain}, whose contracts cannot be loaded")
        if not lagging:
            vacuum(table)
        for side_table in open_side_tables(engine, entity):
            optimize(side_table)
            vacuum(side_table)
    compaction = f"{entity.name}: {compacted_count:,} files compacted"
    if lagging:
        return f"{compaction}; VACUUM waits for {', '.join(lagging)}, which has not read it all."
    return f"{compaction}; vacuumed."


def maintain_history(engine: Engine) -> None:
    """Compact and vacuum the control table and the check history, each under its lock.

    An environment that may change none of the lake's tables leaves their history alone too.
    """
    entities = engine.project.graph.listed.values()
    own_entities = [entity for entity in entities if not (entity.external or entity.is_view)]
    if own_entities and all(is_foreign(engine, entity) for entity in own_entities):
        return
    places = {CONTROL_LOCK: control_place(engine), CHECKS_LOCK: check_history_place(engine)}
    for lock_name, place in places.items():
        with engine.errors(), locked(engine.settings, lock_name):
            table = open_table(engine, place)
            if table:
                maintain_records(table)


def open_side_tables(engine: Engine, entity: Entity) -> list[Snapshot]:
    """Return the Delta tables kept beside an entity's own: its quarantine and streams' inboxes."""
    tables = []
    quarantine = open_table(engine, entity.quarantine)
    if quarantine:
        tables.append(quarantine)
    tables.extend(open_inbox_tables(engine, entity, stored_ledger(engine, entity)))
    return tables


def find_lagging_streams(table: Snapshot) -> list[Entity]:
    """Return the Bronze entities that have begun to stream a table, and are not at its end."""
    lagging = []
    for reader in table.engine.project.graph.known.values():
        if not _is_streaming_from(reader, table):
            continue
        read_position = stored_ledger(table.engine, reader).stream.at
        # None means that the stream has not begun, and so needs no old files.
        if read_position not in (None, table.position):
            lagging.append(reader)
    return lagging


def _is_streaming_from(reader: Entity, table: Snapshot) -> bool:
    """Tell whether `reader` is a Bronze entity that streams from the folder of `table`."""
    ingest = reader.kind.ingest
    if ingest is None or not ingest.contract.is_streaming:
        return False
    return table.place.location is not None and ingest.path == table.place.location
