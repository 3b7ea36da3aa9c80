"""Sources that Spark reads itself: Kafka, Delta tables, and `cloudFiles` on Databricks."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from dkops_assets.bronze.replacement import Replacement, ledger_of
from dkops_assets.bronze.staging.provenance import (
    PULLED_FILE,
    PULLED_ROW,
    PULLED_SOURCE,
    PullProvenance,
)
from dkops_assets.bronze.streams.delta_stream import plan_start, require_only_erasures
from dkops_assets.bronze.streams.sources import (
    SourceState,
    from_its_start,
    require_restart,
    source_state,
)
from dkops_assets.contracts.models.source import Source
from dkops_assets.engine.frames import types_of
from dkops_assets.engine.session import Engine
from dkops_assets.engine.sql import constants, literal
from dkops_assets.errors import EngineError
from dkops_assets.formats.content.skipped_names import UNFINISHED_PATH
from dkops_assets.graph.flows.kinds import Ingest
from dkops_assets.graph.model import Entity, Place
from dkops_assets.graph.technical_columns import RESCUED
from dkops_assets.state.ledger.model import Ledger, StreamPosition
from dkops_assets.state.view import Plan, PlannedWrite, TableView
from dkops_assets.storage.files import spark_path
from dkops_assets.tables.inbox import POSITION, Inbox
from dkops_assets.tables.snapshot import Snapshot, open_table
from dkops_assets.tables.staging import private_folder
from dkops_assets.tables.write import Write
from dkops_assets.validation.outcome import Remarks

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

    from dkops_assets.bronze.streams.pulls import Pull

# Ids rise within a task, and a task reads one block of a file from its start.
_ORDER_IN_FILE = "shiftleft(_metadata.file_block_start DIV 1024, 33) + (monotonically_increasing_id() & 8589934591)"
_FILE_ORDER = f"unix_millis(_metadata.file_modification_time) AS {PULLED_FILE}"
_MOST_RESTARTS = 100
_CORRUPT = "_corrupt_record"
_READ_EVERY_FILE = {"ignoreCorruptFiles": "false", "ignoreMissingFiles": "false"}


def position_of(engine: Engine, ingest: Ingest) -> Any:
    """How far a topic or a Delta source has come, without a JVM. None if the table does not exist yet."""
    return source_state(engine, ingest).position


def cloud_files_options(source: Source, folder: str) -> dict[str, str]:
    """Every value arrives as text, and is then typed by the contract like any other."""
    defaults = {
        "cloudFiles.format": source.format,
        "cloudFiles.schemaLocation": f"{folder}/schema",
        "cloudFiles.schemaEvolutionMode": "addNewColumns",
    }
    csv = {"header": "true", "escape": '"', "multiLine": "true"} if source.format == "csv" else {}
    forced = {
        "cloudFiles.inferColumnTypes": "false",
        "rescuedDataColumn": RESCUED,
    } | _READ_EVERY_FILE
    if source.format in (
        "csv",
        "json",
    ):  # without a column for its text, a malformed record is a row of nulls
        hints = ", ".join(
            filter(None, [source.option("cloudFiles.schemaHints"), f"{_CORRUPT} STRING"])
        )
        forced |= {
            "mode": "PERMISSIVE",
            "columnNameOfCorruptRecord": _CORRUPT,
            "cloudFiles.schemaHints": hints,
        }
    overruled = {"inferschema", "badrecordspath", "mode", *map(str.lower, forced)}
    given = {key: value for key, value in source.options.items() if key.lower() not in overruled}
    chosen = {key: value for key, value in (defaults | csv).items() if source.option(key) is None}
    return chosen | given | forced


def load_delta_snapshot(view: TableView[Ledger], ingest: Ingest) -> Plan[Ledger]:
    table = open_table(view.engine, Place(ingest.path))
    if not table or table.position == ledger_of(view).stream.at:
        return view
    change = Replacement(view)
    change.ledger.stream = StreamPosition(table.position)
    change.start_snapshot(whole=True)
    yield Remarks(details={"source_version": table.version})
    where = (
        f"{literal(str(ingest.path))} AS {PULLED_SOURCE}",
        _FILE_ORDER,
        f"{_ORDER_IN_FILE} AS {PULLED_ROW}",
    )
    return (
        yield from _delivered(view, ingest, table.delta_frame().selectExpr("*", *where), change)
    )


def load_stream(view: TableView[Ledger], ingest: Ingest) -> Plan[Ledger]:
    """Drain what the source has gained into the inbox, and deliver it as one batch."""
    engine = view.engine
    source = SourceState(None)
    if not ingest.uses_cloud_files(engine.settings):
        source = source_state(engine, ingest)
        if source.position is None and not view.unfinished:
            return view
        view = yield from _follow_source(view, ingest, source)
        if source.position == ledger_of(view).stream.at and not view.unfinished:
            return view
    ledger = ledger_of(view)
    if not ledger.stream.pull:
        suffix = (ingest.contract.checkpoint_suffix or "").strip("/")
        ledger.stream = StreamPosition(None, 1, suffix, source.identity)
        view = yield PlannedWrite(
            Write(), ledger
        )  # the checkpoint is tied to this table from now on
    if ledger.stream.restarts:
        ingest = from_its_start(ingest)
    drain = _drain_delta if ingest.contract.source.format == "delta" else _drain
    drain(view, ingest, inbox_of(engine, view.entity, ledger, view.generation), ledger.stream.pull)
    return (yield from _pulled(view, ingest, source.position))


def _follow_source(view: TableView[Ledger], ingest: Ingest, source: SourceState) -> Plan[Ledger]:
    """Make sure that the checkpoint is about this very source. A full refresh starts a new one if it is not."""
    stream = ledger_of(view).stream
    if not stream.pull or source.position is None:
        return view
    if replacement := source.replacement_since(stream):
        require_restart(view, replacement)
        view = yield from _pulled(
            view, ingest, stream.at
        )  # what was drained from the old source is not lost
        stream = ledger_of(view).stream
        stream = replace(stream, at=None, restarts=stream.restarts + 1)
    return (
        yield PlannedWrite(
            None, replace(ledger_of(view), stream=replace(stream, identity=source.identity))
        )
    )


def _pulled(view: TableView[Ledger], ingest: Ingest, position: Any) -> Plan[Ledger]:
    """Plan the write of the rows that wait in the inbox, after which the source has been read up to `position`."""
    ledger = ledger_of(view)
    stream = ledger.stream
    rows = inbox_of(view.engine, view.entity, ledger, view.generation).waiting(stream.pull)
    if rows is None:
        return (yield PlannedWrite(None, replace(ledger, stream=replace(stream, at=position))))
    change = Replacement(view)
    change.ledger.stream = replace(stream, at=position, pull=stream.pull + 1)
    change.ledger.date = view.options.date.isoformat()
    return (yield from _delivered(view, ingest, _in_arrival_order(view, ingest, rows), change))


def inbox_of(engine: Engine, entity: Entity, ledger: Ledger, generation: str) -> Inbox:
    folder = f"{generation}-{ledger.stream.restarts}" if ledger.stream.restarts else generation
    return Inbox(engine, f"{_inbox_parent(engine, entity, ledger.stream.suffix)}/{folder}")


def inboxes(engine: Engine, entity: Entity, ledger: Ledger) -> list[Snapshot]:
    """Also those of hand-written streams."""
    parents = {_inbox_parent(engine, entity, suffix) for suffix in ("", ledger.stream.suffix)}
    found = (
        open_table(engine, inbox.place)
        for parent in parents
        for inbox in Inbox.all_in(engine, parent)
    )
    return list(filter(None, found))


def _inbox_parent(engine: Engine, entity: Entity, suffix: str) -> str:
    return (
        f"{engine.settings.path('checkpoint')}/{suffix}"
        if suffix
        else f"{private_folder(engine, entity.key)}/stream"
    )


def _drain(view: TableView[Ledger], ingest: Ingest, inbox: Inbox, pull: int) -> None:
    """Auto Loader stops its stream once for each new column, and goes on when it is started again."""
    for restarts in range(_MOST_RESTARTS + 1):
        try:
            with view.engine.errors_of(view.entity):
                return inbox.drain(_open_stream(view, ingest, inbox.folder), pull)
        except EngineError as error:
            if "CF_EMPTY_DIR_FOR_SCHEMA_INFERENCE" in str(error.__cause__):
                return None  # no file yet
            if "UNKNOWN_FIELD_EXCEPTION" not in str(error.__cause__) or restarts == _MOST_RESTARTS:
                raise
    return None


def _drain_delta(view: TableView[Ledger], ingest: Ingest, inbox: Inbox, pull: int) -> None:
    """A Delta stream has no `_metadata`, and Unity Catalog allows no input_file_name()."""
    engine = view.engine
    start = plan_start(engine, ingest, inbox)
    if not start:
        return
    file, block = "''", "0L"
    if engine.settings.platform.has_input_file_name:
        file, block = "input_file_name()", "input_file_block_start()"
    where = (
        f"{literal(str(ingest.path))} AS {PULLED_SOURCE}",
        f"{file} AS {PULLED_FILE}",
        f"{block} AS {PULLED_ROW}",
    )
    with engine.errors_of(view.entity):
        rows = (
            engine.spark.readStream.format("delta")
            .options(**start.options)
            .load(spark_path(str(ingest.path)))
        )
        inbox.drain(rows.selectExpr("*", *where), pull, start.checkpoint)
    require_only_erasures(engine, ingest, start)


def _open_stream(view: TableView[Ledger], ingest: Ingest, folder: str) -> DataFrame:
    source, reader = ingest.contract.source, view.engine.spark.readStream
    if source.format == "kafka":
        from dkops_assets.engine.kafka import kafka_options

        messages = (
            reader.format("kafka").options(**kafka_options(source, view.engine.settings)).load()
        )
        where = (
            f"concat('kafka://', topic, '/', partition) AS {PULLED_SOURCE}",
            f"partition AS {PULLED_FILE}",
            f"offset AS {PULLED_ROW}",
        )
        return messages.selectExpr(
            "value", "key", "topic", "partition", "offset", "timestamp", *where
        )
    path = spark_path(str(ingest.path))
    rows = reader.format("cloudFiles").options(**cloud_files_options(source, folder)).load(path)
    decoded = "url_decode(replace(_metadata.file_path, '+', '%2B'))"
    rows = rows.selectExpr(
        "*",
        f"{decoded} AS {PULLED_SOURCE}",
        _FILE_ORDER,
        f"_metadata.file_block_start AS {PULLED_ROW}",
    )
    return rows.where(is_finished_upload(PULLED_SOURCE))


def is_finished_upload(path: str) -> str:
    """Return SQL that is false for the path of an unfinished upload.

    Auto Loader takes every file that it lists, and would load such a file a second time under its final name.
    """
    return f"NOT {path} RLIKE {literal(UNFINISHED_PATH)}"


def _in_arrival_order(view: TableView[Ledger], ingest: Ingest, rows: DataFrame) -> DataFrame:
    """A stream knows a row's file and block. The inbox keeps a block's order, and storage the files'."""
    from pyspark.sql.functions import expr

    if ingest.contract.source.format == "kafka":
        return rows.drop(POSITION)
    rows = rows.withColumn(
        PULLED_ROW, expr(f"shiftleft({PULLED_ROW} DIV 1048576, 46) + {POSITION}")
    ).drop(POSITION)
    if ingest.contract.source.format != "delta":
        return rows
    written = {
        file.name.rpartition("/")[2]: file.modified
        for file in view.engine.storage.list(str(ingest.path))
    }
    files = [row[0] for row in rows.select(PULLED_FILE).distinct().collect()]
    times = [int(1000 * written.get(file.rpartition("/")[2], 0)) for file in files]
    by_file = f"map_from_arrays({constants(files, 'string')}, {constants(times, 'long')})"
    return rows.withColumn(PULLED_FILE, expr(f"{by_file}[{PULLED_FILE}]"))


def _delivered(
    view: TableView[Ledger], ingest: Ingest, rows: DataFrame, change: Replacement
) -> Plan[Ledger]:
    from dkops_assets.bronze.delivery import deliver  # an idle run needs no Arrow
    from dkops_assets.bronze.staging.files import remark_on_placement
    from dkops_assets.bronze.streams.pulls import stage_pull

    staged = stage_pull(view, ingest.contract, _describe_pull(view, ingest, rows))
    yield remark_on_placement(staged)
    origin = PullProvenance(change.ledger.batch, view.now, day=view.options.date)
    write = yield from deliver(view, ingest.contract, staged, origin, change.mode)
    return (yield change.planned(write))


def _describe_pull(view: TableView[Ledger], ingest: Ingest, rows: DataFrame) -> Pull:
    """Tell the source's own columns from those that Spark and the inbox have added."""
    from dkops_assets.bronze.streams.kafka_messages import describe_messages
    from dkops_assets.bronze.streams.pulls import Pull

    origin = {name: name for name in (PULLED_SOURCE, PULLED_FILE, PULLED_ROW)}
    if ingest.contract.source.format == "kafka":
        return describe_messages(rows, origin, ingest.contract, view.entity.table)
    fields = {name: kind for name, kind in types_of(rows).items() if name not in origin}
    if (
        RESCUED in fields and rows.where(f"{RESCUED} IS NOT NULL").isEmpty()
    ):  # Auto Loader always adds it
        del fields[RESCUED]
    if _CORRUPT not in fields or not ingest.uses_cloud_files(view.engine.settings):
        return Pull(rows, fields, carried=origin)
    del fields[_CORRUPT]
    error = (
        f"CASE WHEN {_CORRUPT} IS NOT NULL THEN 'is malformed, so Auto Loader cannot parse it' END"
    )
    return Pull(rows, fields, _CORRUPT, error, origin)
