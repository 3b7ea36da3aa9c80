"""Plans the loads of the sources that Spark reads itself: Kafka, Delta tables and Auto Loader.

Bronze's planner calls `load_stream` or `load_delta_snapshot`. A stream is loaded in two steps.
Spark first *drains* all that is new into the *inbox*, a Delta table beside the stream's checkpoint.
That is one *pull*. The pull's records are then staged and judged as a file's are, and written as
one batch. If they are refused, they wait in the inbox, so the source is not read twice.

Each record carries its source, file and row in the `PULLED_` columns, which give Silver its order.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from dkops_assets.bronze.replacement import BatchChange, ledger_of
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
from dkops_assets.formats.registry import FORMATS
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

# A record's order in its file. Spark's ids rise within a task in their low 33 bits, and a task
# reads one block of a file from its start, so the block's offset goes above those bits.
_ORDER_IN_FILE = (
    "shiftleft(_metadata.file_block_start DIV 1024, 33) "
    "+ (monotonically_increasing_id() & 8589934591)"
)
_FILE_ORDER = f"unix_millis(_metadata.file_modification_time) AS {PULLED_FILE}"
_MAX_RESTARTS = 100  # of Auto Loader in one pull
_CORRUPT = "_corrupt_record"  # where Auto Loader puts the text of a record that it cannot parse


def load_delta_snapshot(view: TableView[Ledger], ingest: Ingest) -> Plan[Ledger]:
    """Plan the load of a whole Delta table as today's snapshot, unless it has not changed.

    Raises:
        DataError: If the records are refused.
    """
    source_table = open_table(view.engine, Place(ingest.path))
    if not source_table or source_table.position == ledger_of(view).stream.at:
        return view
    change = BatchChange(view)
    change.ledger.stream = StreamPosition(source_table.position)
    change.start_snapshot(whole=True)
    yield Remarks(details={"source_version": source_table.version})
    rows = source_table.delta_frame().selectExpr(
        "*",
        f"{literal(str(ingest.path))} AS {PULLED_SOURCE}",
        _FILE_ORDER,
        f"{_ORDER_IN_FILE} AS {PULLED_ROW}",
    )
    return (yield from _write_pulled_rows(view, ingest, rows, change))


def load_stream(view: TableView[Ledger], ingest: Ingest) -> Plan[Ledger]:
    """Drain what the source has gained into the inbox, and plan its write as one batch.

    Kafka and Delta are first asked how far they have come, so an idle run starts no Spark.

    Raises:
        DataError: If the records are refused. They then stay in the inbox.
        StateError: If the source was replaced by another, and the run is no full refresh.
    """
    engine = view.engine
    source = SourceState(None)  # only Spark can tell whether Auto Loader has new files
    if not ingest.uses_cloud_files(engine.settings):
        source = source_state(engine, ingest)
        if source.position is None and not view.unfinished:
            return view
        view = yield from _follow_replaced_source(view, ingest, source)
        if source.position == ledger_of(view).stream.at and not view.unfinished:
            return view

    ledger = ledger_of(view)
    if not ledger.stream.pull:
        suffix = (ingest.contract.checkpoint_suffix or "").strip("/")
        ledger.stream = StreamPosition(at=None, pull=1, suffix=suffix, identity=source.identity)
        # An empty write creates the table, to which the checkpoint is tied from now on.
        view = yield PlannedWrite(Write(), ledger)
    if ledger.stream.restarts:
        ingest = from_its_start(ingest)

    inbox = current_inbox(view, ledger)
    if ingest.contract.source.format == "delta":
        _drain_delta_table(view, ingest, inbox, ledger.stream.pull)
    else:
        _drain_stream(view, ingest, inbox, ledger.stream.pull)
    return (yield from _write_inbox(view, ingest, source.position))


def position_of(engine: Engine, ingest: Ingest) -> Any:
    """Return how far a Kafka topic or a Delta source has come, without starting Spark.

    The value is only good for comparing with an earlier one. It is None for a Delta table that does
    not exist yet.
    """
    return source_state(engine, ingest).position


def current_inbox(view: TableView[Ledger], ledger: Ledger) -> Inbox:
    """Return the inbox, and so the checkpoint, that the table's stream uses now.

    A table that is deleted and made anew gets another, as does one whose source was replaced.
    """
    folder = view.generation
    if ledger.stream.restarts:
        folder = f"{view.generation}-{ledger.stream.restarts}"
    parent = _inbox_parent_folder(view.engine, view.entity, ledger.stream.suffix)
    return Inbox(view.engine, f"{parent}/{folder}")


def inboxes(engine: Engine, entity: Entity, ledger: Ledger) -> list[Snapshot]:
    """Return the Delta table of every inbox that an entity has, for erasure, repair and upkeep.

    That includes earlier inboxes, and those of hand-written streams.

    Args:
        ledger: The entity's ledger, which has its `checkpoint_suffix`. It may be empty.
    """
    default_parent = _inbox_parent_folder(engine, entity, "")
    chosen_parent = _inbox_parent_folder(engine, entity, ledger.stream.suffix)
    tables = []
    for parent in {default_parent, chosen_parent}:
        for inbox in Inbox.all_in(engine, parent):
            table = open_table(engine, inbox.place)
            if table:
                tables.append(table)
    return tables


def cloud_files_options(source: Source, folder: str) -> dict[str, str]:
    """Return the options with which Auto Loader reads a source.

    Every value arrives as text, and is then typed by the contract like any other. The contract's
    options override the defaults, but none that would let Auto Loader drop or alter a record.

    Args:
        source: The contract's source.
        folder: The stream's own folder, where Auto Loader keeps the schema.
    """
    file_format = FORMATS[source.format]
    defaults = {
        "cloudFiles.format": source.format,
        "cloudFiles.schemaLocation": f"{folder}/schema",
        "cloudFiles.schemaEvolutionMode": "addNewColumns",
        **(file_format.auto_loader_options or {}),
    }
    forced = {
        "cloudFiles.inferColumnTypes": "false",
        "rescuedDataColumn": RESCUED,
        "ignoreCorruptFiles": "false",
        "ignoreMissingFiles": "false",
    }
    if not file_format.has_schema:
        # Without a column for its text, a malformed record would be a row of nulls.
        hints = f"{_CORRUPT} STRING"
        users_hints = source.option("cloudFiles.schemaHints")
        if users_hints:
            hints = f"{users_hints}, {hints}"
        forced["mode"] = "PERMISSIVE"
        forced["columnNameOfCorruptRecord"] = _CORRUPT
        forced["cloudFiles.schemaHints"] = hints

    overruled = {"inferschema", "badrecordspath", "mode", *map(str.lower, forced)}
    allowed = {key: value for key, value in source.options.items() if key.lower() not in overruled}
    unset = {key: value for key, value in defaults.items() if source.option(key) is None}
    return unset | allowed | forced


def is_finished_upload(path: str) -> str:
    """Return SQL that is false for the path of an unfinished upload.

    Auto Loader takes every file that it lists, and would load such a file a second time under its
    final name.

    Args:
        path: SQL that gives a file's path.
    """
    return f"NOT {path} RLIKE {literal(UNFINISHED_PATH)}"


def _inbox_parent_folder(engine: Engine, entity: Entity, suffix: str) -> str:
    """Return the folder of an entity's inboxes: its `checkpoint_suffix`, else beside its state."""
    if suffix:
        return f"{engine.settings.path('checkpoint')}/{suffix}"
    return f"{private_folder(engine, entity.key)}/stream"


def _follow_replaced_source(
    view: TableView[Ledger], ingest: Ingest, source: SourceState
) -> Plan[Ledger]:
    """Make sure that the checkpoint is about this very source, and note the source's identity.

    If the topic or table was replaced, a full refresh starts a new checkpoint, and any other run
    raises StateError.
    """
    stream = ledger_of(view).stream
    if not stream.pull or source.position is None:
        return view
    replacement = source.replacement_since(stream)
    if replacement:
        require_restart(view, replacement)
        # What was drained from the old source is written first, so that it is not lost.
        view = yield from _write_inbox(view, ingest, stream.at)
        stream = ledger_of(view).stream
        stream = replace(stream, at=None, restarts=stream.restarts + 1)
    stream = replace(stream, identity=source.identity)
    return (yield PlannedWrite(None, replace(ledger_of(view), stream=stream)))


def _write_inbox(view: TableView[Ledger], ingest: Ingest, position: Any) -> Plan[Ledger]:
    """Plan the write of the rows that wait in the inbox, and note the source as read to there."""
    ledger = ledger_of(view)
    stream = ledger.stream
    rows = current_inbox(view, ledger).waiting(stream.pull)
    if rows is None:
        ledger.stream = replace(stream, at=position)
        return (yield PlannedWrite(None, ledger))
    change = BatchChange(view)
    change.ledger.stream = replace(stream, at=position, pull=stream.pull + 1)
    change.ledger.date = view.options.date.isoformat()
    ordered_rows = _with_arrival_order(view, ingest, rows)
    return (yield from _write_pulled_rows(view, ingest, ordered_rows, change))


def _write_pulled_rows(
    view: TableView[Ledger], ingest: Ingest, rows: DataFrame, change: BatchChange
) -> Plan[Ledger]:
    """Stage and judge the rows that Spark has read, and plan their write as this batch."""
    # Imported here, because an idle run needs no Arrow.
    from dkops_assets.bronze.delivery import plan_delivery
    from dkops_assets.bronze.staging.files import remark_on_placement
    from dkops_assets.bronze.streams.pulls import stage_pull

    staged = stage_pull(view, ingest.contract, _describe_pull(view, ingest, rows))
    yield remark_on_placement(staged)
    provenance = PullProvenance(change.ledger.batch, view.now, day=view.options.date)
    write = yield from plan_delivery(view, ingest.contract, staged, provenance, change.mode)
    return (yield change.plan_write(write))


def _drain_stream(view: TableView[Ledger], ingest: Ingest, inbox: Inbox, pull: int) -> None:
    """Copy all that is new in Kafka or Auto Loader into the inbox, under this pull's number.

    Auto Loader stops its stream once for each new column, and goes on when it is started again.
    """
    for restarts in range(_MAX_RESTARTS + 1):
        try:
            with view.engine.errors_of(view.entity):
                if ingest.contract.source.format == "kafka":
                    rows = _open_kafka(view, ingest.contract.source)
                else:
                    rows = _open_auto_loader(view, ingest, inbox.folder)
                inbox.drain(rows, pull)
            return
        except EngineError as error:
            cause = str(error.__cause__)
            if "CF_EMPTY_DIR_FOR_SCHEMA_INFERENCE" in cause:
                return  # no file has arrived yet
            has_new_column = "UNKNOWN_FIELD_EXCEPTION" in cause
            if not has_new_column or restarts == _MAX_RESTARTS:
                raise


def _drain_delta_table(view: TableView[Ledger], ingest: Ingest, inbox: Inbox, pull: int) -> None:
    """Copy the rows that a Delta source has gained into the inbox, under this pull's number."""
    engine = view.engine
    start = plan_start(engine, ingest, inbox)
    if not start:
        return
    # A Delta stream has no `_metadata`, and Unity Catalog allows no input_file_name().
    file = "''"
    block = "0L"
    if engine.settings.platform.has_input_file_name:
        file = "input_file_name()"
        block = "input_file_block_start()"
    with engine.errors_of(view.entity):
        reader = engine.spark.readStream.format("delta").options(**start.options)
        rows = reader.load(spark_path(str(ingest.path))).selectExpr(
            "*",
            f"{literal(str(ingest.path))} AS {PULLED_SOURCE}",
            f"{file} AS {PULLED_FILE}",
            f"{block} AS {PULLED_ROW}",
        )
        inbox.drain(rows, pull, start.checkpoint)
    require_only_erasures(engine, ingest, start)


def _open_kafka(view: TableView[Ledger], source: Source) -> DataFrame:
    """Return a streaming frame of messages. A partition counts as a file, an offset as a row."""
    from dkops_assets.engine.kafka import kafka_options

    reader = view.engine.spark.readStream.format("kafka")
    messages = reader.options(**kafka_options(source, view.engine.settings)).load()
    message_columns = ["value", "key", "topic", "partition", "offset", "timestamp"]
    return messages.selectExpr(
        *message_columns,
        f"concat('kafka://', topic, '/', partition) AS {PULLED_SOURCE}",
        f"partition AS {PULLED_FILE}",
        f"offset AS {PULLED_ROW}",
    )


def _open_auto_loader(view: TableView[Ledger], ingest: Ingest, folder: str) -> DataFrame:
    """Return a streaming frame of the records in Landing, without those of unfinished uploads."""
    reader = view.engine.spark.readStream.format("cloudFiles")
    options = cloud_files_options(ingest.contract.source, folder)
    rows = reader.options(**options).load(spark_path(str(ingest.path)))
    # The path is a URL, in which a "+" is no space, though url_decode would take it for one.
    plain_path = "url_decode(replace(_metadata.file_path, '+', '%2B'))"
    rows = rows.selectExpr(
        "*",
        f"{plain_path} AS {PULLED_SOURCE}",
        _FILE_ORDER,
        f"_metadata.file_block_start AS {PULLED_ROW}",
    )
    return rows.where(is_finished_upload(PULLED_SOURCE))


def _with_arrival_order(view: TableView[Ledger], ingest: Ingest, rows: DataFrame) -> DataFrame:
    """Return an inbox's rows with numbers for their file and row that rise in order of arrival.

    Kafka has those already. A stream of files knows only each row's block, so the row's position
    in the inbox, which keeps a block's order, is added below the block's offset.
    """
    from pyspark.sql.functions import expr

    source_format = ingest.contract.source.format
    if source_format == "kafka":
        return rows.drop(POSITION)
    row_order = f"shiftleft({PULLED_ROW} DIV 1048576, 46) + {POSITION}"
    rows = rows.withColumn(PULLED_ROW, expr(row_order)).drop(POSITION)
    if source_format == "delta":
        return _with_times_for_file_names(view, ingest, rows)
    return rows


def _with_times_for_file_names(
    view: TableView[Ledger], ingest: Ingest, rows: DataFrame
) -> DataFrame:
    """Return a Delta stream's rows with each data file's path replaced by its modified time.

    The time is in milliseconds, from a listing of the source. It is 0 for an unknown file.
    """
    from pyspark.sql.functions import expr

    modified_by_base_name = {
        file.name.rpartition("/")[2]: file.modified
        for file in view.engine.storage.list(str(ingest.path))
    }
    paths = [row[0] for row in rows.select(PULLED_FILE).distinct().collect()]
    times = [int(1000 * modified_by_base_name.get(path.rpartition("/")[2], 0)) for path in paths]
    time_by_path = f"map_from_arrays({constants(paths, 'string')}, {constants(times, 'long')})"
    return rows.withColumn(PULLED_FILE, expr(f"{time_by_path}[{PULLED_FILE}]"))


def _describe_pull(view: TableView[Ledger], ingest: Ingest, rows: DataFrame) -> Pull:
    """Return the rows as a `Pull` for staging, which says which columns are the source's own.

    The others were added by Spark or by this module. A record that Auto Loader could not parse is
    marked as invalid.
    """
    from dkops_assets.bronze.streams.kafka_messages import describe_messages
    from dkops_assets.bronze.streams.pulls import Pull

    carried = {name: name for name in (PULLED_SOURCE, PULLED_FILE, PULLED_ROW)}
    if ingest.contract.source.format == "kafka":
        return describe_messages(rows, carried, ingest.contract, view.entity.table)
    fields = {name: data_type for name, data_type in types_of(rows).items() if name not in carried}
    if RESCUED in fields and rows.where(f"{RESCUED} IS NOT NULL").isEmpty():
        del fields[RESCUED]  # Auto Loader always adds this column
    if _CORRUPT not in fields or not ingest.uses_cloud_files(view.engine.settings):
        return Pull(rows, fields, carried=carried)
    del fields[_CORRUPT]
    error = (
        f"CASE WHEN {_CORRUPT} IS NOT NULL THEN 'is malformed, so Auto Loader cannot parse it' END"
    )
    return Pull(rows, fields, _CORRUPT, error, carried)
