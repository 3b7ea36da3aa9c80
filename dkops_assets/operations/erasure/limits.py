"""Lists what lies beyond an erasure's reach, as the sentences of its receipt.

These do not make `dkops erase` fail. The places that do are found in `remaining_data.py`. A
*marked* column is one that identifies a subject who is being erased.
"""

import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence

from dkops_assets.engine.session import Engine
from dkops_assets.graph.model import Entity, Key
from dkops_assets.graph.sql.lineage import Lineage, trace_lineage
from dkops_assets.graph.subjects import SubjectColumn
from dkops_assets.state.erasures import ErasureFindings
from dkops_assets.state.moves.stored_tables import find_unclaimed_states, stored_place
from dkops_assets.tables.snapshot import open_table

_MARK_ADVICE = 'Mark its column with "subject", and run `dkops erase --resume`.'
_MarkedColumns = Mapping[Key, Sequence[SubjectColumn]]  # has only the tables with such a column


def describe_limits(
    engine: Engine,
    subjects: Collection[str],
    affected: Sequence[Entity],
    counts: Mapping[str, ErasureFindings],
) -> Iterator[str]:
    """Yield a sentence for each place that may hold the subjects, and that no erasure changes.

    Args:
        subjects: The kinds of subject that are erased, such as "customer".
        affected: The tables with a marked column, and all that are downstream of them.
        counts: What each table held of the subjects, by `domain.entity`.
    """
    graph = engine.project.graph
    affected_keys = {entity.key for entity in affected}
    marked = _find_marked_columns(engine, subjects)
    for entity in affected:
        if entity.is_view:
            continue  # It holds no rows.
        if engine.project.is_deferred(entity):
            continue  # The receipt of the environment that has the table tells of it.
        if graph.is_managed_here(entity):
            count = counts.get(str(entity.key), ErasureFindings())
            yield from _describe_table_limits(engine, entity, marked, count)
        else:
            yield (
                f"{entity.key} is written elsewhere, and was not changed. "
                "Ask its owner to erase the subject."
            )
    for entity in affected:
        if entity.key in marked:
            yield from _describe_upstream_limits(engine, entity, marked, counts)
    for key, entity in graph.known.items():
        is_filled_by_code = not entity.producer or entity.kind.python_flow
        if key not in affected_keys and is_filled_by_code and not entity.inputs:
            yield (
                f"{key} is filled by code whose lineage is unknown, "
                "and has no subject column to search."
            )
        yield from _describe_unmarked_references(entity, marked)
    yield from _describe_tables_without_contract(engine)
    for consumer in graph.consumers:
        if affected_keys.intersection(consumer.upstream):
            yield (
                f"The consumer {consumer.key} may have kept copies of what it read, "
                "or exported elsewhere."
            )
    yield from _describe_deferring_environments(engine)
    yield "Ledgers keep the names of Landing's files, also if a name holds the subject."
    yield "Dagster's history, Spark's and Dagster's logs, and alerts that were sent may quote rows."
    yield "Backups, and the earlier versions of objects in a bucket that keeps them."


def _describe_deferring_environments(engine: Engine) -> Iterator[str]:
    """Yield a sentence for each environment that builds tables from this one's data."""
    settings = engine.settings
    for name, environment in settings.project.environments.items():
        if environment.defer_to == settings.env:
            command = shlex.join(["dkops", "erase", "--resume", "--env", name])
            yield (
                f'The environment "{name}" defers to this one, and was not changed. Its own tables '
                "and exports lose the subject at its next run, but their old versions do not. "
                f"`{command}` does both, and is needed on each machine that has such a lake."
            )


def _find_marked_columns(engine: Engine, subjects: Collection[str]) -> _MarkedColumns:
    """Return the columns that identify one of these kinds of subject, for each table with any."""
    marked = {}
    for key, columns in engine.project.subjects.items():
        matching = [column for column in columns if column.subject in subjects]
        if matching:
            marked[key] = matching
    return marked


def _describe_table_limits(
    engine: Engine, entity: Entity, marked: _MarkedColumns, count: ErasureFindings
) -> Iterator[str]:
    """Yield what may remain around one table of ours: in its feed, quarantine or Python code."""
    key = entity.key
    ingest = entity.kind.ingest
    if ingest and key in marked:
        for source in count.sources:
            yield f"{source} held the subject. It is a source of {key}, and was not changed."
        kafka = ingest.contract.source.kafka
        feed = f"The topic {kafka.topic}" if kafka else ingest.path
        yield (
            f"{feed} was not searched. What {key} has not loaded from it, or no longer has, "
            "may hold the subject."
        )
    unparsed_count = _count_unparsed_records(engine, entity) if ingest else 0
    if unparsed_count:
        noun = "record" if unparsed_count == 1 else "records"
        yield (
            f"The quarantine of {key} has {unparsed_count:,} unparsed {noun}, whose subject "
            "cannot be told. Mend and reload their files, or retract them, and run "
            "`dkops maintain --purge`."
        )
    if entity.kind.python_flow:
        yield (
            f"{key} is a Python flow, whose lineage is unknown. "
            "What it takes from other than its inputs may stay."
        )


def _count_unparsed_records(engine: Engine, entity: Entity) -> int:
    """Count the quarantined records that could not be split into fields, and so not searched."""
    quarantine = open_table(engine, entity.quarantine)
    if not quarantine:
        return 0
    # `t` is the quarantine. A reason starts with "record: " if the whole record is at fault, and
    # not one of its columns.
    result = quarantine.query("SELECT count(*) AS n FROM t WHERE _reason LIKE 'record: %'")
    return int(result[0]["n"])


def _describe_upstream_limits(
    engine: Engine, entity: Entity, marked: _MarkedColumns, counts: Mapping[str, ErasureFindings]
) -> Iterator[str]:
    """Yield what may remain of the subject upstream of a table that has a marked column."""
    graph = engine.project.graph
    lineage = trace_lineage(graph.known, entity)
    unmarked = _find_unmarked_origins(lineage, entity, marked) if lineage else set()
    for key, name in sorted(unmarked):
        if graph.find_view(key):
            continue  # It holds no rows. Its tables are named below.
        yield (
            f"{key} is upstream of {entity.key}, and keeps the rows whose {name} is the subject. "
            f"{_MARK_ADVICE}"
        )
    unmarked_keys = {key for key, _ in unmarked}
    # Without lineage, any input may have given the subject.
    feeding_keys = unmarked_keys if lineage else entity.upstream
    for key in sorted(graph.ancestry(feeding_keys) - set(marked) - unmarked_keys):
        if graph.find_view(key):
            continue
        yield (
            f"{key} is upstream of {entity.key}, but has no subject column, so it keeps its rows. "
            f"{_MARK_ADVICE}"
        )

    contract = entity.ingestion
    if not contract or not contract.strategy:
        return  # the rest is about Silver promotions
    held_subject = counts.get(str(entity.key), ErasureFindings()).rows
    source_held_subject = any(
        counts.get(str(key), ErasureFindings()).rows for key in entity.upstream
    )
    if held_subject and not source_held_subject and not unmarked:
        yield (
            f"{entity.key} held the subject, and its source did not. "
            "Erase the value as the source spells it, too."
        )
    merge_keys = {name.lower() for name in contract.merge_keys}
    is_keyed_by_subject = any(column.column.lower() in merge_keys for column in marked[entity.key])
    if not is_keyed_by_subject and (contract.keep_previous or contract.traits.takes_operations):
        yield (
            f"{entity.key} is not keyed by the subject. Events of its keys that do not name the "
            "subject stay, such as partial updates and those of an earlier owner, and now decide "
            "those keys' rows."
        )


def _find_unmarked_origins(
    lineage: Lineage, entity: Entity, marked: _MarkedColumns
) -> set[tuple[Key, str]]:
    """Return the unmarked input columns, as table and name, that fill an entity's marked ones."""
    origins: set[tuple[Key, str]] = set()
    for column in marked[entity.key]:
        origin = lineage.columns.get(column.column)
        if not origin:
            continue
        copied: set[tuple[Key, str]] = set()
        for copies in origin.copies:
            copied.update((copy.key, copy.column) for copy in copies)
        if copied:
            origins |= copied
        else:  # the column is computed, so all that it is computed from counts
            origins.update((key, name.lower()) for key, name in origin.sources)
    for key, columns in marked.items():
        origins -= {(key, column.column.lower()) for column in columns}
    return origins


def _describe_unmarked_references(entity: Entity, marked: _MarkedColumns) -> Iterator[str]:
    """Yield a sentence for each unmarked column that a `references` check ties to a marked one.

    For example, `orders.customer_id` may refer to the marked `customers.id`. The erasure does not
    search `orders` by it, so the subject's identifier stays there.
    """
    marked_names = {column.column.lower() for column in marked.get(entity.key, ())}
    for parent in entity.parents:
        assert parent.check
        marked_parent_names = {column.column.lower() for column in marked.get(parent.key, ())}
        column_pairs = zip(parent.check.columns, parent.check.parent.columns, strict=False)
        for name, parent_name in column_pairs:
            if parent_name.lower() in marked_parent_names and name.lower() not in marked_names:
                yield (
                    f"{entity.key} refers to the subject in {name}, which keeps its values. "
                    f"{_MARK_ADVICE}"
                )


def _describe_tables_without_contract(engine: Engine) -> Iterator[str]:
    """Yield a sentence for each stored table that has a state, but no contract in this project."""
    for key, state in find_unclaimed_states(engine).items():
        if key in engine.project.graph.known and not engine.project.graph.find_view(key):
            continue
        place = stored_place(engine, state)
        if open_table(engine, place):
            yield (
                f"{key} has data at {place}, but no contract of this project, "
                "so it was not searched."
            )
