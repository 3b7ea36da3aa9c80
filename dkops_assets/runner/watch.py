"""Cheap signs that something changed, for sensors."""

from dkops_assets.bronze.landing import list_landing
from dkops_assets.bronze.streams import position_of
from dkops_assets.engine.session import Engine
from dkops_assets.gold.inputs import pin
from dkops_assets.graph.model import Entity, Ingest
from dkops_assets.state.store import fingerprint


def source_token(engine: Engine, entity: Entity, settle_seconds: float) -> str | None:
    """Changes when what a Bronze flow of ours reads does; for any other entity, when its own data does."""
    ingest = entity.producer
    with engine.errors():
        if entity.external or not isinstance(ingest, Ingest):
            pinned = pin(engine, entity.place, entity.format)
            return pinned.token if pinned else None
        if ingest.contract.source.format in ("kafka", "delta"):
            position = position_of(engine, ingest)
            return fingerprint(position) if position else None
        files = list_landing(engine.storage, str(ingest.path), ingest.contract.source, settle_seconds).files
        return fingerprint([file[1:] for file in files]) if files else None
