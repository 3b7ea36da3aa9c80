"""Cheap signs that something changed, for sensors."""

from xxhash import xxh3_128_intdigest

from dkops_assets.bronze.landing.listing import walk_landing
from dkops_assets.bronze.streams.planner import position_of
from dkops_assets.contracts.fingerprints import fingerprint
from dkops_assets.engine.session import Engine
from dkops_assets.graph.model import Entity
from dkops_assets.tables.inputs import pin


def source_token(engine: Engine, entity: Entity, settle_seconds: float) -> str | None:
    """Changes when what a Bronze flow of ours reads does; for any other entity, when its own data does."""
    ingest = entity.kind.ingest
    with engine.errors():
        if entity.external or not ingest:
            pinned = pin(engine, engine.project.reference_to(entity))
            return pinned.token if pinned else None
        if ingest.contract.source.format in ("kafka", "delta"):
            position = position_of(engine, ingest)
            return fingerprint(position) if position else None
        _, files = walk_landing(
            engine.storage, str(ingest.path), ingest.contract.source, settle_seconds
        )
        # A sum needs neither an order nor the whole listing.
        stamps = (ascii((file.name, file.size, file.modified, file.mark)) for file in files)
        total = sum(xxh3_128_intdigest(stamp.encode()) for stamp in stamps)
        return fingerprint(total) if total else None
