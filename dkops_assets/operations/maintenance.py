"""OPTIMIZE and VACUUM."""

from dkops_assets.bronze.streams.planner import inboxes
from dkops_assets.engine.session import Engine
from dkops_assets.graph.model import Entity
from dkops_assets.runner.gate import door
from dkops_assets.state.store import stored_ledger
from dkops_assets.tables.lock import locked
from dkops_assets.tables.log.commit_guard import shut_out_earlier_writers
from dkops_assets.tables.snapshot import Snapshot, open_table
from dkops_assets.tables.upkeep.maintenance import optimize, vacuum


def maintain(engine: Engine, entity: Entity) -> str:
    """Silver and Gold need no old file to catch up. A stream does, so VACUUM waits for those that lag."""
    with (
        engine.errors_of(entity),
        door(engine, entity, only_removes=True),
        locked(engine.settings, str(entity.key)),
    ):
        shut_out_earlier_writers(engine)
        if not (table := open_table(engine, entity.place)):
            return f"{entity.name}: no table yet."
        compacted = optimize(table)
        lagging = [reader.name for reader in lagging_streams(table)]
        lagging += [
            f"the streams of {domain}, whose contracts cannot be loaded"
            for domain in engine.project.unloadable
        ]
        if not lagging:
            vacuum(table)
        for private in private_tables(engine, entity):
            optimize(private)
            vacuum(private)
    vacuumed = (
        f"VACUUM waits for {', '.join(lagging)}, which has not read it all"
        if lagging
        else "vacuumed"
    )
    return f"{entity.name}: {compacted:,} files compacted; {vacuumed}."


def private_tables(engine: Engine, entity: Entity) -> list[Snapshot]:
    """Its quarantine and inboxes."""
    quarantine = open_table(engine, entity.quarantine)
    return [*filter(None, [quarantine]), *inboxes(engine, entity, stored_ledger(engine, entity))]


def lagging_streams(table: Snapshot) -> list[Entity]:
    def streams_it(reader: Entity) -> bool:
        ingest, location = reader.kind.ingest, table.place.location
        return (
            ingest is not None
            and ingest.contract.is_streaming
            and ingest.path == location is not None
        )

    readers = filter(streams_it, table.engine.project.graph.known.values())
    return [
        r for r in readers if stored_ledger(table.engine, r).stream.at not in (None, table.position)
    ]
