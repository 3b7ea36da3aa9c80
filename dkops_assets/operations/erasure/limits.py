"""What lies beyond an erasure, as the sentences of its receipt. What makes it fail is in `erasure_failures.py`."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from dkops_assets.engine.session import Engine
from dkops_assets.graph.model import Entity, Key
from dkops_assets.graph.sql.lineage import trace
from dkops_assets.graph.subjects import SubjectColumn
from dkops_assets.state.erasures import Found
from dkops_assets.state.moved_tables import left_behind, stored_place
from dkops_assets.tables.snapshot import open_table

_NO_COLUMN = 'Mark its column with "subject", and run `dkops erase --resume`.'
_Columns = Mapping[Key, Sequence[SubjectColumn]]


def beyond_reach(
    engine: Engine,
    subjects: Collection[str],
    affected: Sequence[Entity],
    found: Mapping[str, Found],
) -> Iterator[str]:
    graph, keys = engine.project.graph, {entity.key for entity in affected}
    everyone = {
        key: [c for c in own if c.subject in subjects]
        for key, own in engine.project.subjects.items()
    }
    columns = {key: own for key, own in everyone.items() if own}
    for entity in affected:
        if engine.project.graph.is_managed_here(entity):
            yield from _of_table(engine, entity, columns, found.get(str(entity.key), Found()))
        else:
            yield f"{entity.key} is written elsewhere, and was not changed. Ask its owner to erase the subject."
    for entity in (entity for entity in affected if entity.key in columns):
        yield from _of_sources(engine, entity, columns, found)
    for key, entity in graph.known.items():
        if (
            key not in keys
            and (not entity.producer or entity.kind.python_flow)
            and not entity.inputs
        ):
            yield f"{key} is filled by code whose lineage is unknown, and has no subject column to search."
        yield from _of_references(entity, columns)
    for key, state in left_behind(engine).items():
        if key not in graph.known and open_table(engine, place := stored_place(engine, state)):
            yield f"{key} has data at {place}, but no contract of this project, so it was not searched."
    for consumer in graph.consumers:
        if keys.intersection(consumer.upstream):
            yield f"The consumer {consumer.key} may have kept copies of what it read, or exported elsewhere."
    yield "Ledgers keep the names of Landing's files, also if a name holds the subject."
    yield "Dagster's history, Spark's and Dagster's logs, and alerts that were sent may quote rows."
    yield "Backups, and the earlier versions of objects in a bucket that keeps them."


def _of_table(engine: Engine, entity: Entity, columns: _Columns, found: Found) -> Iterator[str]:
    key, ingest = entity.key, entity.kind.ingest
    if ingest and key in columns:
        yield from (
            f"{source} held the subject. It is a source of {key}, and was not changed."
            for source in found.sources
        )
        kafka = ingest.contract.source.kafka
        place = f"The topic {kafka.topic}" if kafka else ingest.path
        yield f"{place} was not searched. What {key} has not loaded from it, or no longer has, may hold the subject."
    if ingest and (count := _unparsed(engine, entity)):
        yield (
            f"The quarantine of {key} has {count:,} unparsed {'record' if count == 1 else 'records'}, whose subject "
            "cannot be told. Mend and reload their files, or retract them, and run `dkops maintain --purge`."
        )
    if entity.kind.python_flow:
        yield f"{key} is a Python flow, whose lineage is unknown. What it takes from other than its inputs may stay."


def _of_sources(
    engine: Engine, entity: Entity, columns: _Columns, found: Mapping[str, Found]
) -> Iterator[str]:
    graph, own, contract = engine.project.graph, columns[entity.key], entity.ingestion
    lineage, unmarked = trace(graph.known, entity), set[tuple[Key, str]]()
    for column in own if lineage else ():
        origin = lineage.columns.get(column.column) if lineage else None
        copied = (
            {(copy.key, copy.column) for way in origin.copies for copy in way} if origin else set()
        )
        unmarked |= copied or {
            (key, name.lower()) for key, name in (origin.sources if origin else ())
        }
    unmarked -= {
        (key, column.column.lower()) for key, theirs in columns.items() for column in theirs
    }
    for key, name in sorted(unmarked):
        yield f"{key} is upstream of {entity.key}, and keeps the rows whose {name} is the subject. {_NO_COLUMN}"
    feeding = [key for key, _ in unmarked] if lineage else entity.upstream
    for key in sorted(graph.ancestry(feeding) - set(columns) - {key for key, _ in unmarked}):
        yield f"{key} is upstream of {entity.key}, but has no subject column, so it keeps its rows. {_NO_COLUMN}"
    if not (contract and contract.strategy):
        return
    counts = [found.get(str(key), Found()).rows for key in (entity.key, *entity.upstream)]
    if counts[0] and not any(counts[1:]) and not unmarked:
        yield f"{entity.key} held the subject, and its source did not. Erase the value as the source spells it, too."
    is_by_key = any(column.column.lower() in map(str.lower, contract.merge_keys) for column in own)
    if not is_by_key and (contract.keep_previous or contract.traits.takes_operations):
        yield (
            f"{entity.key} is not keyed by the subject. Events of its keys that do not name the subject stay, such as "
            "partial updates and those of an earlier owner, and now decide those keys' rows."
        )


def _unparsed(engine: Engine, entity: Entity) -> int:
    if not (quarantine := open_table(engine, entity.quarantine)):
        return 0
    return int(
        quarantine.query("SELECT count(*) AS n FROM t WHERE _reason LIKE 'record: %'")[0]["n"]
    )


def _of_references(entity: Entity, columns: _Columns) -> Iterator[str]:
    marked = {column.column.lower() for column in columns.get(entity.key, ())}
    for parent in entity.parents:
        assert parent.check
        theirs = {column.column.lower() for column in columns.get(parent.key, ())}
        for own, other in zip(parent.check.columns, parent.check.parent.columns, strict=False):
            if other.lower() in theirs and own.lower() not in marked:
                yield f"{entity.key} refers to the subject in {own}, which keeps its values. {_NO_COLUMN}"
