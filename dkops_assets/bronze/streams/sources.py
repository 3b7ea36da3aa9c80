"""Which topics or which Delta table a stream reads, and how far they have come, all without a JVM.

A checkpoint holds offsets or a version, and Spark would apply them to whatever has the source's name today.
"""

from dataclasses import dataclass, field, replace
from typing import Any

from dkops_assets.engine.session import Engine
from dkops_assets.errors import StateError
from dkops_assets.graph.commands import full_refresh_command
from dkops_assets.graph.flows.kinds import Ingest
from dkops_assets.graph.model import Entity, Place
from dkops_assets.state.ledger.model import Ledger, StreamPosition
from dkops_assets.state.view import TableView
from dkops_assets.tables.snapshot import open_table

_CLUSTER, _TABLE = "the Kafka cluster", "the source table"
_OFFSET = "_kafka_offset"


@dataclass(frozen=True)
class SourceState:
    # The end offset of each "topic/partition", or a table's id and version. None if the table does not exist.
    position: Any
    identity: dict[str, str] = field(
        default_factory=dict
    )  # ids, under the names that a message gives them

    def replacement_since(self, stream: StreamPosition) -> str | None:
        """Say why this is not the source that the stream has read so far, or return None if it is."""
        for name, earlier_id in (stream.identity or _identity_at(stream.at)).items():
            if name not in self.identity:
                return f"{name} is no longer its source"
            if earlier_id and self.identity[name] not in (earlier_id, ""):
                return f"{name} is not the one that it has read so far, though it has the same name"
        if isinstance(stream.at, list):
            is_rewound = self.position[1] < stream.at[1]
            return f"{_TABLE} is older than what was read from it" if is_rewound else None
        for partition, end in (stream.at or {}).items():
            if self.position.get(partition, -1) < end:
                return f"the partition {partition} ends before what was read from it"
        return None


def source_state(engine: Engine, ingest: Ingest) -> SourceState:
    if ingest.contract.source.format == "kafka":
        from dkops_assets.engine.kafka import describe_topics

        topics = describe_topics(ingest.contract.source, engine.settings)
        ids = {_topic(name): topic_id for name, topic_id in topics.topic_ids.items()}
        return SourceState(topics.end_offsets, {_CLUSTER: topics.cluster_id} | ids)
    table = open_table(engine, Place(ingest.path))
    return SourceState(table.position, {_TABLE: table.id}) if table else SourceState(None)


def is_source_ahead(engine: Engine, ingest: Ingest, stream: StreamPosition) -> bool:
    """Return whether the next run would read the source, or refuse it. Only Auto Loader knows what it has read."""
    if ingest.uses_cloud_files(engine.settings):
        return False
    source = source_state(engine, ingest)
    if source.position is None:
        return False
    return source.position != stream.at or source.replacement_since(stream) is not None


def require_restart(view: TableView[Ledger], replacement: str) -> None:
    """Raise StateError unless the run may read a replaced source from its start, beside the rows that the table has."""
    head = f"{view.entity.name}: {replacement}, so its position there means nothing. Nothing was written.\n"
    ways = f"Put the source back in {view.contract_file}, or delete the table to have only the new source's rows."
    if reader := _reader_by_offset(view):
        raise StateError(
            f"{head}{ways} To keep the old rows too, first give {reader} another watermark than {_OFFSET}, as offsets "
            "start again."
        )
    if not view.options.full_refresh:
        command = full_refresh_command(view.engine.project, view.entity)
        raise StateError(
            f"{head}{ways} {command} keeps the old rows, and adds the new source's from its start."
        )


def from_its_start(ingest: Ingest) -> Ingest:
    """Return the flow without the starting point that its contract gives, which was meant for the first source."""
    source = ingest.contract.source
    options = {
        key: value
        for key, value in source.options.items()
        if not key.lower().startswith("starting")
    }
    kafka = source.kafka and source.kafka.model_copy(update={"starting_offsets": "earliest"})
    source = source.model_copy(update={"options": options, "kafka": kafka})
    return replace(ingest, contract=ingest.contract.model_copy(update={"source": source}))


def _topic(name: str) -> str:
    return f'the topic "{name}"'


def _identity_at(position: Any) -> dict[str, str]:
    """Return what a position alone tells of its source, for a stream that has not recorded its ids."""
    if isinstance(position, list):
        return {_TABLE: position[0]}
    return {_topic(partition.rpartition("/")[0]): "" for partition in position or ()}


def _reader_by_offset(view: TableView[Ledger]) -> str | None:
    """Return the name of a Silver table in which a new source's events would lose to the old one's."""
    for reader in view.engine.project.graph.readers.get(view.entity.key, ()):
        contracts = (
            reader.ingestion.by_source if isinstance(reader, Entity) and reader.ingestion else []
        )
        for contract in contracts:
            leading = [contract.select.get(name, name) for name in contract.watermarks[:1]]
            if any(_OFFSET in sql.lower() for sql in leading):
                return reader.name
    return None
