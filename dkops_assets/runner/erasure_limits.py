"""What an erasure cannot reach, as the sentences of its receipt."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from dkops_assets.engine.session import Engine
from dkops_assets.graph.commands import full_refresh_command
from dkops_assets.graph.lineage import trace
from dkops_assets.graph.model import Entity, Ingest, Key, PythonFlow
from dkops_assets.graph.subjects import SubjectColumn
from dkops_assets.runner.kept_keys import kept_keys
from dkops_assets.runner.plan import is_managed_here
from dkops_assets.state.erasures import Found
from dkops_assets.state.moves import left_behind, stored_place
from dkops_assets.tables.snapshot import open_table

_NO_COLUMN = 'Mark its column with "subject", and run `dkops erase --resume`.'
_Columns = Mapping[Key, Sequence[SubjectColumn]]


def beyond_reach(
    engine: Engine, subjects: Collection[str], affected: Sequence[Entity], found: Mapping[str, Found]
) -> Iterator[str]:
    graph, keys = engine.project.graph, {entity.key for entity in affected}
    everyone = {key: [c for c in own if c.subject in subjects] for key, own in engine.project.subjects.items()}
    columns = {key: own for key, own in everyone.items() if own}
    for entity in affected:
        if is_managed_here(engine, entity):
            yield from _of_table(engine, entity, columns, found.get(str(entity.key), Found()))
        else:
            yield f"{entity.key} is written elsewhere, and was not changed. Ask its owner to erase the subject."
    marked_first = [key for key, own in columns.items() if not all(column.is_inherited for column in own)]
    for key in sorted(graph.ancestry(marked_first) - set(columns)):
        yield f"{key} is upstream of the subject's rows, but has no subject column, so it keeps its own. {_NO_COLUMN}"
    for key, entity in graph.known.items():
        if key not in keys and (not entity.producer or isinstance(entity.producer, PythonFlow)) and not entity.inputs:
            yield f"{key} is filled by code whose lineage is unknown, and has no subject column to search."
        yield from _of_references(entity, columns)
    for key, state in left_behind(engine).items():
        if key not in graph.known and open_table(engine, place := stored_place(engine, state)):
            yield f"{key} has data at {place}, but no contract of this project, so it was not searched."
    for consumer in graph.consumers:
        if keys.intersection(consumer.upstream):
            yield f"The consumer {consumer.key} may have kept copies of what it read."
    yield "Ledgers keep the names of Landing's files, also if a name holds the subject."
    yield "Dagster's history, Spark's and Dagster's logs, and alerts that were sent may quote rows."
    yield "Backups, and the earlier versions of objects in a bucket that keeps them."


def _of_table(engine: Engine, entity: Entity, columns: _Columns, found: Found) -> Iterator[str]:
    key, producer = entity.key, entity.producer
    if isinstance(producer, Ingest) and key in columns:
        yield from (
            f"{source} held the subject. It is a source of {key}, and was not changed." for source in found.sources
        )
        kafka = producer.contract.source.kafka
        place = f"The topic {kafka.topic}" if kafka else producer.path
        yield f"{place} was not searched. What {key} has not loaded from it, or no longer has, may hold the subject."
    if isinstance(producer, Ingest) and (count := _unparsed(engine, entity)):
        yield (
            f"The quarantine of {key} has {count:,} unparsed {'record' if count == 1 else 'records'}, whose subject "
            "cannot be told. Mend and reload their files, or retract them, and run `dkops maintain --purge`."
        )
    if isinstance(producer, Ingest) and key not in columns:
        yield f"{key} keeps what it has loaded from a table with the subject, as it has no subject column. {_NO_COLUMN}"
    if isinstance(producer, PythonFlow):
        yield f"{key} is a Python flow, whose lineage is unknown. What it takes from other than its inputs may stay."
    if kept_keys(entity) and not _holds_only_copies(engine, entity, columns):
        yield (
            f"{key} may keep rows of earlier runs that were computed from the subject's. "
            f"{full_refresh_command(engine.project, entity)} drops all it keeps. Then run `dkops maintain --purge`."
        )


def _holds_only_copies(engine: Engine, entity: Entity, columns: _Columns) -> bool:
    """Whether each row says whose it is: by a key that is a subject column."""
    own = {column.column.lower() for column in columns.get(entity.key, ())}
    return bool(trace(engine.project.graph.known, entity) and own.intersection(map(str.lower, kept_keys(entity))))


def _unparsed(engine: Engine, entity: Entity) -> int:
    if not (quarantine := open_table(engine, entity.quarantine)):
        return 0
    return int(quarantine.query("SELECT count(*) AS n FROM t WHERE _reason LIKE 'record: %'")[0]["n"])


def _of_references(entity: Entity, columns: _Columns) -> Iterator[str]:
    marked = {column.column.lower() for column in columns.get(entity.key, ())}
    for parent in entity.parents:
        assert parent.check
        theirs = {column.column.lower() for column in columns.get(parent.key, ())}
        for own, other in zip(parent.check.columns, parent.check.parent.columns, strict=False):
            if other.lower() in theirs and own.lower() not in marked:
                yield f"{entity.key} refers to the subject in {own}, which keeps its values. {_NO_COLUMN}"
