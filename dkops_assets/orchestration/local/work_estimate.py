"""Estimates, from the contracts and the sizes of folders, what a run has ahead of it.

A local run gives the estimate to the engine, which tunes Spark by it before Spark starts. A wrong
estimate costs time, and changes no result.
"""

import re
from collections.abc import Iterable, Iterator, Sequence

from dkops_assets.bronze.landing.listing import find_source_root
from dkops_assets.engine.forecast import Forecast
from dkops_assets.engine.session import Engine
from dkops_assets.errors import DkopsError
from dkops_assets.graph.model import Entity, Place
from dkops_assets.tables.snapshot import open_table, reaches_natively

# The most that a small run reads and writes, in all.
_BYTES = 32 * 2**20
_FILES = 5000

# The first call of one of these functions in a JVM takes seconds, which the engine can hide.
_CHANGES_CASE = re.compile(r"\b(lower|upper|lcase|ucase|initcap)\s*\(|\bilike\b", re.IGNORECASE)


def forecast_run(engine: Engine, flows: Sequence[Entity]) -> Forecast:
    """Return whether a run is small, and whether any of its SQL changes the case of text.

    Args:
        flows: The entities that the run brings up to date.
    """
    return Forecast(
        is_small=is_small_run(engine, flows),
        changes_case=any(_changes_case(flow) for flow in flows),
    )


def _changes_case(entity: Entity) -> bool:
    """Tell whether a check, filter, `select` or query of the entity calls lower() or the like."""
    texts = [check.condition for check in entity.table.checks]
    if entity.ingestion:
        for contract in entity.ingestion.by_source:
            texts.append(contract.filter or "")
            texts.extend(contract.select.values())
    if entity.kind.parsed_query:
        texts.append(entity.kind.parsed_query.text)
    return any(_CHANGES_CASE.search(sql) for sql in texts)


def is_small_run(engine: Engine, flows: Iterable[Entity]) -> bool:
    """Tell whether all that some flows read and write is on this disk, and small in total.

    The files are listed only until a limit is passed.
    """
    folders: set[str | None] = set()
    for entity in flows:
        folders.update(_list_folders(engine, entity))
    if not all(folder and folder.startswith("/") for folder in folders):
        return False
    total_bytes = 0
    file_count = 0
    try:
        for folder in folders:
            for size in _list_file_sizes(engine, str(folder)):
                total_bytes += size
                file_count += 1
                if total_bytes > _BYTES or file_count > _FILES:
                    return False
    except DkopsError:
        return False  # A table is damaged. The step that reads it will report that.
    return True


def _list_file_sizes(engine: Engine, folder: str) -> Iterator[int]:
    """Yield the size of each file in a folder. Of a table, only its present data files count."""
    place = Place(folder)
    with engine.errors():
        table = None
        if reaches_natively(engine, place):
            table = open_table(engine, place)
        files = table.files if table else engine.storage.list(folder)
        for file in files:
            yield file.size


def _list_folders(engine: Engine, entity: Entity) -> Iterator[str | None]:
    """Yield each folder that a flow reads or writes, and None for anything of unknown size."""
    project = engine.project
    if project.is_deferred(entity):
        return
    ingest = entity.kind.ingest
    if entity.inputs or ingest:
        yield entity.place.location
    else:
        yield None  # A flow with no input fetches its own rows.
    if ingest:
        yield find_source_root(ingest.path) if ingest.path else None
    for source in project.graph.list_stored_inputs(entity.dependencies):
        producer = project.graph.entities.get(source.key)
        if source.place or producer:
            yield project.reference_to_input(source).place.location
        else:
            yield None
