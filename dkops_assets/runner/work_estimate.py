"""Tells from the contracts and the sizes of folders what a run has ahead of it."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from dkops_assets.bronze.landing.listing import root_of
from dkops_assets.engine.forecast import Forecast
from dkops_assets.engine.session import Engine
from dkops_assets.errors import DkopsError
from dkops_assets.graph.model import Entity, Place
from dkops_assets.tables.snapshot import open_table, reaches_natively

_BYTES, _FILES = 32 * 2**20, 5000
_CHANGES_CASE = re.compile(r"\b(lower|upper|lcase|ucase|initcap)\s*\(|\bilike\b", re.IGNORECASE)


def forecast(engine: Engine, flows: Sequence[Entity]) -> Forecast:
    return Forecast(
        is_small_run(engine, flows),
        any(_CHANGES_CASE.search(sql) for flow in flows for sql in _sql(flow)),
    )


def _sql(entity: Entity) -> Iterator[str]:
    yield from (check.condition for check in entity.table.checks)
    for contract in entity.ingestion.by_source if entity.ingestion else ():
        yield from (contract.filter or "", *contract.select.values())
    if entity.kind.parsed_query:
        yield entity.kind.parsed_query.text


def is_small_run(engine: Engine, flows: Iterable[Entity]) -> bool:
    """True if all that they read and write is on this disk and, together, small. Looks no further than the limits."""
    folders = {folder for entity in flows for folder in _folders(engine, entity)}
    if not all(folder and folder.startswith("/") for folder in folders):
        return False
    sizes = chain.from_iterable(_file_sizes(engine, str(folder)) for folder in folders)
    size = 0
    try:
        for count, file_size in enumerate(sizes):
            size += file_size
            if size > _BYTES or count >= _FILES:
                return False
    except DkopsError:
        return False  # a table is damaged, which the step that reads it reports
    return True


def _file_sizes(engine: Engine, folder: str) -> Iterator[int]:
    """Yield the size of each file in a folder. Of a table, only those count that hold its present rows."""
    place = Place(folder)
    with engine.errors():
        table = open_table(engine, place) if reaches_natively(engine, place) else None
        files = table.files if table else engine.storage.list(folder)
        yield from (file.size for file in files)


def _folders(engine: Engine, entity: Entity) -> Iterator[str | None]:
    """None for what has no known size, such as a flow that has no input and so fetches its own rows."""
    yield entity.place.location if entity.inputs or entity.kind.ingest else None
    if entity.kind.ingest:
        yield entity.kind.ingest.path and root_of(entity.kind.ingest.path)
    for source in entity.dependencies:
        known = engine.project.graph.entities.get(source.key)
        places = [place for place in (source.place, known and known.place) if place]
        yield from (place.location for place in places) if places else [None]
