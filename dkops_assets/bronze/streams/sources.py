"""Finds which topics or Delta table a stream reads, and how far they reach, without a JVM.

A checkpoint holds offsets or a version, and Spark would apply them to whatever has the source's
name today. So `planner` asks here whether the source was replaced.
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

_CLUSTER = "the Kafka cluster"
_TABLE = "the source table"
_OFFSET = "_kafka_offset"


@dataclass(frozen=True)
class SourceState:
    """How far a stream's source reaches today, and the ids that tell it from a namesake."""

    # The end offset of each "topic/partition", or a table's id and version. None if the table does
    # not exist.
    position: Any
    # Ids, by what an error calls their owner, such as {"the source table": "5f1c..."}.
    identity: dict[str, str] = field(default_factory=dict)

    def describe_replacement(self, stream: StreamPosition) -> str | None:
        """Return why this is not the source that a stream has read so far, or None if it is."""
        earlier_identity = stream.identity or _infer_identity(stream.at)
        for name, earlier_id in earlier_identity.items():
            if name not in self.identity:
                return f"{name} is no longer its source"
            if earlier_id and self.identity[name] not in (earlier_id, ""):
                return f"{name} is not the one that it has read so far, though it has the same name"
        if isinstance(stream.at, list):  # a Delta table's id and version
            if self.position[1] < stream.at[1]:
                return f"{_TABLE} is older than what was read from it"
            return None
        for partition, end in (stream.at or {}).items():
            if self.position.get(partition, -1) < end:
                return f"the partition {partition} ends before what was read from it"
        return None


def read_source_state(engine: Engine, ingest: Ingest) -> SourceState:
    """Ask Kafka, or the source table's log, for the source's end position and its ids."""
    if ingest.contract.source.format == "kafka":
        from dkops_assets.engine.kafka import describe_topics

        topics = describe_topics(ingest.contract.source, engine.settings)
        ids = {_label_topic(name): topic_id for name, topic_id in topics.topic_ids.items()}
        return SourceState(topics.end_offsets, {_CLUSTER: topics.cluster_id} | ids)
    table = open_table(engine, Place(ingest.path))
    if not table:
        return SourceState(None)
    return SourceState(table.position, {_TABLE: table.id})


def is_source_ahead(engine: Engine, ingest: Ingest, stream: StreamPosition) -> bool:
    """Tell whether a stream's source has new records, or was replaced since the last run.

    The answer is always False for Auto Loader, which alone knows what it has read.
    """
    if ingest.uses_cloud_files(engine.settings):
        return False
    source = read_source_state(engine, ingest)
    if source.position is None:
        return False
    return source.position != stream.at or source.describe_replacement(stream) is not None


def require_restart(view: TableView[Ledger], replacement: str) -> None:
    """Raise StateError unless the run may read a replaced source from its start.

    That takes `--full-refresh`, and no Silver table that orders events by Kafka's offsets.
    `replacement` says, for the message, how the source differs.
    """
    head = (
        f"{view.entity.name}: {replacement}, so its position there means nothing. "
        "Nothing was written.\n"
    )
    ways = (
        f"Put the source back in {view.contract_file}, "
        "or delete the table to have only the new source's rows."
    )
    reader = _find_reader_by_offset(view)
    if reader:
        raise StateError(
            f"{head}{ways} To keep the old rows too, "
            f"first give {reader} another watermark than {_OFFSET}, as offsets "
            "start again."
        )
    if not view.options.full_refresh:
        command = full_refresh_command(view.engine.project, view.entity)
        raise StateError(
            f"{head}{ways} {command} keeps the old rows, and adds the new source's from its start."
        )


def drop_starting_point(ingest: Ingest) -> Ingest:
    """Return the flow without its contract's starting point, which was for an older source.

    Options such as `startingVersion` are dropped, so that a replaced source is read from its start.
    """
    source = ingest.contract.source
    options = {
        key: value
        for key, value in source.options.items()
        if not key.lower().startswith("starting")
    }
    kafka = source.kafka
    if kafka:
        kafka = kafka.model_copy(update={"starting_offsets": "earliest"})
    source = source.model_copy(update={"options": options, "kafka": kafka})
    return replace(ingest, contract=ingest.contract.model_copy(update={"source": source}))


def _label_topic(name: str) -> str:
    """Return a topic's key in `SourceState.identity`, which is also what errors call it."""
    return f'the topic "{name}"'


def _infer_identity(position: Any) -> dict[str, str]:
    """Return what a position tells of its source, for a stream that has not recorded its ids.

    A Delta position is `[id, version]`, and so has the table's id. A Kafka position such as
    `{"orders/0": 42}` has only the topics' names. Their ids are then "", which matches any id.
    """
    if isinstance(position, list):
        return {_TABLE: position[0]}
    return {_label_topic(partition.rpartition("/")[0]): "" for partition in position or ()}


def _find_reader_by_offset(view: TableView[Ledger]) -> str | None:
    """Return the name of a Silver table whose first watermark is Kafka's offset, if any.

    A watermark decides which of a key's events is the newest. Offsets start again in a new source,
    so its events would count as older than those of the old source.
    """
    for reader in view.engine.project.graph.readers.get(view.entity.key, ()):
        if not isinstance(reader, Entity) or not reader.ingestion:
            continue
        for contract in reader.ingestion.by_source:
            leading = [contract.select.get(name, name) for name in contract.watermarks[:1]]
            if any(_OFFSET in sql.lower() for sql in leading):
                return reader.name
    return None
