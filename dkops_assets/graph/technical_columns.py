"""The columns that flows add to a table, declared or not."""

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

INGESTED_AT, INGESTED_DATE = "_ingested_at", "_ingested_date"
SOURCE_FILE, RESCUED, RAW_VALUE = "_source_file", "_rescued_data", "_raw_value"
CREATED_AT, MODIFIED_AT = "_silver_created_at", "_silver_modified_at"
VALID_FROM, VALID_TO, IS_CURRENT = "_valid_from", "_valid_to", "_is_current"
HISTORY = (VALID_FROM, VALID_TO, IS_CURRENT)
IS_DELETED = "is_deleted"

# The commit that wrote a Bronze row, and its arrival order: load, then file, then row. A reload keeps the order.
BATCH, LOAD, FILE_ID, ROW = "_batch", "_load", "_file_id", "_row"
ARRIVAL = (LOAD, FILE_ID, ROW)

KAFKA_COLUMNS = {
    "_kafka_topic": STRING,
    "_kafka_partition": INTEGER,
    "_kafka_offset": LONG,
    "_kafka_ts": TIMESTAMP,
    RAW_VALUE: STRING,
    "_kafka_key": STRING,
}
TOMBSTONE, KAFKA_ORDER = "_kafka_tombstone", ("_kafka_offset", "_kafka_ts")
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
# Only the quarantines that need them have these: the place of a record's source in `sources`; a hash of the key of an
# event that may yet become valid, or of a Gold row's slice; and a hash of that key with the parents that it lacks.
SOURCE_NUMBER, KEY_HASH, ORPHAN_HASH = "_source_number", "_key_hash", "_orphan_hash"


def technical_columns(table: TableKeys, contract: IngestionContract | None) -> dict[str, Type]:
    """The validity columns of scd2 are VOID here: they take the watermark's type."""
    if contract is None:
        return {}
    metadata = contract.metadata
    if contract.strategy:
        stamps = [name for name in (CREATED_AT, MODIFIED_AT) if table.column(name)] or [
            CREATED_AT,
            MODIFIED_AT,
        ]
        history = (
            {VALID_FROM: VOID, VALID_TO: VOID, IS_CURRENT: BOOLEAN}
            if contract.traits.keeps_versions
            else {}
        )
        return history | (
            dict.fromkeys(stamps, TIMESTAMP) if metadata.add_silver_timestamps else {}
        )
    optional = (
        (INGESTED_AT, TIMESTAMP, metadata.add_ingested_at),
        (INGESTED_DATE, DATE, metadata.add_ingested_date),
        (SOURCE_FILE, STRING, metadata.add_source_file),
    )
    columns = {name: kind for name, kind, wanted in optional if wanted or table.column(name)}
    if contract.source.format == "kafka":
        columns |= {
            n: kind
            for n, kind in KAFKA_COLUMNS.items()
            if metadata.add_kafka_metadata or table.column(n)
        }
    if contract.source.tombstones == "delete":
        columns |= {name: KAFKA_COLUMNS[name] for name in KAFKA_ORDER} | {TOMBSTONE: BOOLEAN}
    return columns | {RESCUED: STRING} | dict.fromkeys((BATCH, *ARRIVAL), LONG)


def column_names(entity: Entity) -> list[str]:
    """Every column that the entity's table is known to have."""
    added = technical_columns(entity.table, entity.ingestion)
    declared = [column.name for column in entity.table.columns]
    taken = set(map(str.lower, declared))
    return declared + [name for name in added if name not in taken]


def partition_columns(entity: Entity) -> tuple[str, ...]:
    table = entity.table
    says_otherwise = "partitions" in table.model_fields_set or table.cluster_columns
    by_day = not says_otherwise and INGESTED_DATE in technical_columns(table, entity.ingestion)
    return (INGESTED_DATE,) if by_day else table.partitions


def hidden_columns(graph: Graph, entity: Entity) -> set[str]:
    """In lower case, those that nothing prints. A raw record holds masked values too: its table's, or its source's."""
    earlier = {
        column.renamed_from.lower()
        for column in entity.table.columns
        if column.mask and column.renamed_from
    }
    return {
        *entity.table.masked,
        *earlier,
        *(("_record", RESCUED, RAW_VALUE) if graph.touches_masks(entity) else ()),
    }


def timestamp_partitions(entity: Entity) -> list[str]:
    """Return the declared partition columns that hold an instant."""
    columns = map(entity.table.column, entity.table.partitions)
    return [column.name for column in columns if column and column.data_type == TIMESTAMP]
