"""Names the technical columns, which flows add to a table whether or not it declares them.

The functions here tell which of them a table has, and what follows for its partitions and for
what may be printed.
"""

from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.contracts.models.table import TableKeys
from dkops_assets.contracts.types.spark_types import (
    BOOLEAN,
    DATE,
    INTEGER,
    LONG,
    STRING,
    TIMESTAMP,
    VOID,
    Type,
)
from dkops_assets.graph.model import Entity, Graph

INGESTED_AT = "_ingested_at"
INGESTED_DATE = "_ingested_date"
SOURCE_FILE = "_source_file"
RESCUED = "_rescued_data"
RAW_VALUE = "_raw_value"
CREATED_AT = "_silver_created_at"
MODIFIED_AT = "_silver_modified_at"
IS_DELETED = "is_deleted"

# The columns that date each version of a row under `scd2`.
VALID_FROM = "_valid_from"
VALID_TO = "_valid_to"
IS_CURRENT = "_is_current"
HISTORY = (VALID_FROM, VALID_TO, IS_CURRENT)

BATCH = "_batch"  # the commit that wrote a Bronze row
# A Bronze row's order of arrival: by load, then by file, then by row. A reload keeps that order.
LOAD = "_load"
FILE_ID = "_file_id"
ROW = "_row"
ARRIVAL = (LOAD, FILE_ID, ROW)

KAFKA_COLUMNS = {
    "_kafka_topic": STRING,
    "_kafka_partition": INTEGER,
    "_kafka_offset": LONG,
    "_kafka_ts": TIMESTAMP,
    RAW_VALUE: STRING,
    "_kafka_key": STRING,
}
TOMBSTONE = "_kafka_tombstone"  # true for a Kafka message that has a key and no value
KAFKA_ORDER = ("_kafka_offset", "_kafka_ts")

# Quarantine shares Bronze's bookkeeping columns, so one condition withdraws a delivery from both.
QUARANTINE_COLUMNS = {
    "_record": STRING,
    "_reason": STRING,
    SOURCE_FILE: STRING,
    "_quarantined_at": TIMESTAMP,
    INGESTED_DATE: DATE,
    BATCH: LONG,
    LOAD: LONG,
    FILE_ID: LONG,
}
# Bronze's and Silver's quarantines also have ROW, unless an earlier release made them.
# Only the quarantines that need them have the next four columns.
SOURCE_NUMBER = "_source_number"  # the position of the record's source in `sources`
# A hash of the key of an event that may yet become valid, or of a Gold row's slice.
KEY_HASH = "_key_hash"
ORPHAN_HASH = "_orphan_hash"  # a hash of that key together with the parents that it lacks
SUPERSEDED = "_superseded"  # 1 for an orphan whose key has a newer, valid event


def technical_columns(table: TableKeys, contract: IngestionContract | None) -> dict[str, Type]:
    """Return the types of the columns that a table's flow adds, by name, in their stored order.

    `_valid_from` and `_valid_to` are VOID here, since they take the type of the watermark.

    Args:
        table: The table's contract.
        contract: Its ingestion contract. A SQL or Python flow has none, and adds no columns.
    """
    if contract is None:
        return {}
    if contract.strategy:
        return _list_silver_columns(table, contract)
    return _list_bronze_columns(table, contract)


def _list_silver_columns(table: TableKeys, contract: IngestionContract) -> dict[str, Type]:
    """Return the technical columns of a Silver table, with their types.

    `add_silver_timestamps` adds both timestamps, unless the table declares just one of the two.
    """
    columns = {}
    if contract.traits.keeps_versions:
        columns = {VALID_FROM: VOID, VALID_TO: VOID, IS_CURRENT: BOOLEAN}
    if contract.metadata.add_silver_timestamps:
        timestamps = [CREATED_AT, MODIFIED_AT]
        declared_timestamps = [name for name in timestamps if table.column(name)]
        columns |= dict.fromkeys(declared_timestamps or timestamps, TIMESTAMP)
    return columns


def _list_bronze_columns(table: TableKeys, contract: IngestionContract) -> dict[str, Type]:
    """Return a Bronze load's technical columns. Declaring an optional one also switches it on."""
    metadata = contract.metadata
    columns = {}
    if metadata.add_ingested_at or table.column(INGESTED_AT):
        columns[INGESTED_AT] = TIMESTAMP
    if metadata.add_ingested_date or table.column(INGESTED_DATE):
        columns[INGESTED_DATE] = DATE
    if metadata.add_source_file or table.column(SOURCE_FILE):
        columns[SOURCE_FILE] = STRING
    if contract.source.format == "kafka":
        for name, data_type in KAFKA_COLUMNS.items():
            if metadata.add_kafka_metadata or table.column(name):
                columns[name] = data_type
    if contract.source.tombstones == "delete":
        for name in KAFKA_ORDER:
            columns[name] = KAFKA_COLUMNS[name]
        columns[TOMBSTONE] = BOOLEAN
    columns[RESCUED] = STRING
    return columns | dict.fromkeys((BATCH, *ARRIVAL), LONG)


def column_names(entity: Entity) -> list[str]:
    """Return the names of all columns that a table is known to have: declared, then technical."""
    added = technical_columns(entity.table, entity.ingestion)
    declared = [column.name for column in entity.table.columns]
    declared_lower_case = set(map(str.lower, declared))
    return declared + [name for name in added if name not in declared_lower_case]


def partition_columns(entity: Entity) -> tuple[str, ...]:
    """Return the columns that a table is partitioned by.

    A Bronze table whose contract sets neither `partitions` nor `clustering` is partitioned by day.
    """
    table = entity.table
    has_own_layout = "partitions" in table.model_fields_set or table.cluster_columns
    if not has_own_layout and INGESTED_DATE in technical_columns(table, entity.ingestion):
        return (INGESTED_DATE,)
    return table.partitions


# These keep a record, or a part of it, as it came, and so may hold the value of any column.
RAW_COLUMNS = {"_record", RESCUED, RAW_VALUE}


def hidden_columns(graph: Graph, entity: Entity) -> set[str]:
    """Return the lower-case names of a table's columns whose values no command may print.

    These are its masked columns, also under their earlier names. If the table or one of its inputs
    has a mask, the columns that keep raw records are hidden too, as they hold the masked values.
    """
    names = set(entity.table.masked)
    for column in entity.table.columns:
        if column.mask and column.renamed_from:
            names.add(column.renamed_from.lower())
    if graph.touches_masks(entity):
        names |= RAW_COLUMNS
    return names


def timestamp_partitions(entity: Entity) -> list[str]:
    """Return the declared partition columns of type TIMESTAMP.

    The text of such a partition's value depends on a time zone, so a migration of state asks for
    them.
    """
    columns = map(entity.table.column, entity.table.partitions)
    return [column.name for column in columns if column and column.data_type == TIMESTAMP]
