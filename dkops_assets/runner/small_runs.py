"""Tells, before a JVM starts, that flows cannot have much to compute. Its optimizing compiler would only cost time."""

from collections.abc import Iterable, Iterator

from dkops_assets.bronze.landing import root_of
from dkops_assets.engine.session import Engine
from dkops_assets.graph.model import Entity, Ingest, PythonFlow

_BYTES, _FILES = 32 * 2**20, 5000


def is_small_run(engine: Engine, flows: Iterable[Entity]) -> bool:
    """True if all that they read and write is on this disk and, together, small. Looks no further than the limits."""
    folders = {folder for entity in flows for folder in _folders(engine, entity)}
    if not all(folder and folder.startswith("/") for folder in folders):
        return False
    size = 0
    for count, file in enumerate(file for folder in folders for file in engine.storage.list(str(folder))):
        size += file.size
        if size > _BYTES or count >= _FILES:
            return False
    return True


def _folders(engine: Engine, entity: Entity) -> Iterator[str | None]:
    """None for what has no known size."""
    yield None if isinstance(entity.producer, PythonFlow) else entity.place.location
    if isinstance(entity.producer, Ingest):
        yield entity.producer.path and root_of(entity.producer.path)
    for source in entity.inputs:
        known = engine.project.graph.entities.get(source.key)
        places = [place for place in (source.place, known and known.place) if place]
        yield from (place.location for place in places) if places else [None]
