"""Has Spark read Kafka, Delta tables and Auto Loader, and says where each record came from.

The planner of streams calls this. To *drain* a stream is to copy all that is new into its *inbox*,
a Delta table beside the checkpoint. One such read is a *pull*. Each record gets its source, file
and row in the `PULLED_` columns, which give Silver its order.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from dkops_assets.bronze.staging.provenance import (
    PULLED_FILE,
    PULLED_ROW,
    PULLED_SOURCE,
)
from dkops_assets.bronze.streams.delta_stream import plan_start, require_only_erasures
from dkops_assets.contracts.models.source import Source
from dkops_assets.engine.sql import build_constant_array, quote_literal
from dkops_assets.errors import EngineError
from dkops_assets.formats.content.skipped_names import UNFINISHED_PATH
from dkops_assets.formats.registry import FORMATS
from dkops_assets.graph.flows.kinds import Ingest
from dkops_assets.graph.technical_columns import RESCUED
from dkops_assets.state.ledger.model import Ledger
from dkops_assets.state.view import TableView
from dkops_assets.storage.files import spark_path
from dkops_assets.tables.inbox import POSITION, Inbox
from dkops_assets.tables.snapshot import Snapshot

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

# A record's order in its file. Spark's ids rise within a task in their low 33 bits, and a task
# reads one block of a file from its start, so the block's offset goes above those bits.
# 8589934591 is 2**33 - 1, the mask for them.
_ORDER_IN_FILE = (
    "shiftleft(_metadata.file_block_start DIV 1024, 33) "
    "+ (monotonically_increasing_id() & 8589934591)"
)
# A file's modified time serves as its number, so that later files sort later.
_FILE_ORDER = f"unix_millis(_metadata.file_modification_time) AS {PULLED_FILE}"
_MAX_RESTARTS = 100  # of Auto Loader in one pull
CORRUPT_RECORD = "_corrupt_record"  # where Auto Loader puts a record that it cannot parse


def read_delta_snapshot(source_table: Snapshot, ingest: Ingest) -> DataFrame:
    """Return all rows of a Delta source, each with its place in the order of arrival."""
    return source_table.delta_frame().selectExpr(
        "*",
        f"{quote_literal(str(ingest.path))} AS {PULLED_SOURCE}",
        _FILE_ORDER,
        f"{_ORDER_IN_FILE} AS {PULLED_ROW}",
    )


def drain_stream(view: TableView[Ledger], ingest: Ingest, inbox: Inbox, pull: int) -> None:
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


def drain_delta_table(view: TableView[Ledger], ingest: Ingest, inbox: Inbox, pull: int) -> None:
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
            f"{quote_literal(str(ingest.path))} AS {PULLED_SOURCE}",
            f"{file} AS {PULLED_FILE}",
            f"{block} AS {PULLED_ROW}",
        )
        inbox.drain(rows, pull, start.checkpoint)
    require_only_erasures(engine, ingest, start)


def with_arrival_order(view: TableView[Ledger], ingest: Ingest, rows: DataFrame) -> DataFrame:
    """Return an inbox's rows with numbers for their file and row that rise in order of arrival.

    Kafka has those already. A stream of files knows only each row's block, so the row's position
    in the inbox, which keeps a block's order, is added below the block's offset.
    """
    from pyspark.sql.functions import expr

    source_format = ingest.contract.source.format
    if source_format == "kafka":
        return rows.drop(POSITION)
    # The block's offset in MiB goes in the high bits, and the row's POSITION in the low 46.
    row_order = f"shiftleft({PULLED_ROW} DIV 1048576, 46) + {POSITION}"
    rows = rows.withColumn(PULLED_ROW, expr(row_order)).drop(POSITION)
    if source_format == "delta":
        return _with_times_for_file_names(view, ingest, rows)
    return rows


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
        hints = f"{CORRUPT_RECORD} STRING"
        users_hints = source.option("cloudFiles.schemaHints")
        if users_hints:
            hints = f"{users_hints}, {hints}"
        forced["mode"] = "PERMISSIVE"
        forced["columnNameOfCorruptRecord"] = CORRUPT_RECORD
        forced["cloudFiles.schemaHints"] = hints

    overruled = {"inferschema", "badrecordspath", "mode", *map(str.lower, forced)}
    allowed = {key: value for key, value in source.options.items() if key.lower() not in overruled}
    unset = {key: value for key, value in defaults.items() if source.option(key) is None}
    return unset | allowed | forced


def is_finished_upload_sql(path: str) -> str:
    """Return SQL that is false for the path of an unfinished upload.

    Auto Loader takes every file that it lists, and would load such a file a second time under its
    final name.

    Args:
        path: SQL that gives a file's path.
    """
    return f"NOT {path} RLIKE {quote_literal(UNFINISHED_PATH)}"


def _open_kafka(view: TableView[Ledger], source: Source) -> DataFrame:
    """Return a streaming frame of messages. A partition counts as a file, an offset as a row."""
    from dkops_assets.engine.kafka import build_kafka_options

    reader = view.engine.spark.readStream.format("kafka")
    messages = reader.options(**build_kafka_options(source, view.engine.settings)).load()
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
    return rows.where(is_finished_upload_sql(PULLED_SOURCE))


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
    path_array = build_constant_array(paths, "string")
    time_array = build_constant_array(times, "long")
    time_by_path = f"map_from_arrays({path_array}, {time_array})"
    return rows.withColumn(PULLED_FILE, expr(f"{time_by_path}[{PULLED_FILE}]"))
