"""OPTIMIZE and VACUUM."""

from dkops_assets.bronze.streams import inbox_of
from dkops_assets.engine.session import Engine
from dkops_assets.graph.model import Entity, Ingest, Place
from dkops_assets.state.ledger import Ledger
from dkops_assets.state.store import State, load_state
from dkops_assets.tables.lock import locked
from dkops_assets.tables.snapshot import open_table
from dkops_assets.tables.upkeep import optimize, vacuum


def maintain(engine: Engine, entity: Entity) -> str:
    """Silver and Gold need no old file to catch up. A stream does, so VACUUM waits for those that lag."""
    with engine.errors(), locked(engine.settings, str(entity.key)):
        if not (table := open_table(engine, entity.place)):
            return f"{entity.name}: no table yet."
        compacted = optimize(table)
        lagging = _lagging_streams(engine, entity.place, table.position)
        if not lagging:
            vacuum(table)
        state = load_state(engine, entity.key)
        ledger = _ledger(state)
        inbox = [inbox_of(engine, entity, ledger, state.generation).place] if state and ledger.stream.pull else []
        for place in (entity.quarantine, *inbox):
            if private := open_table(engine, place):
                optimize(private)
                vacuum(private)
    vacuumed = f"VACUUM waits for {', '.join(lagging)}, which has not read it all" if lagging else "vacuumed"
    return f"{entity.name}: {compacted:,} files compacted; {vacuumed}."


def _lagging_streams(engine: Engine, place: Place, position: list[object]) -> list[str]:
    def streams_it(reader: Entity) -> bool:
        ingest = reader.producer
        return isinstance(ingest, Ingest) and ingest.contract.is_streaming and ingest.path == place.location is not None

    readers = filter(streams_it, engine.project.graph.known.values())
    return [r.name for r in readers if _ledger(load_state(engine, r.key)).stream.at not in (None, position)]


def _ledger(state: State | None) -> Ledger:
    return state.cursor if state and isinstance(state.cursor, Ledger) else Ledger()
