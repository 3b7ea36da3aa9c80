"""Whether `deltalake` can commit an operation exactly as delta-spark would. What is not known here, it cannot."""

import os
import re

from dkops_assets.contracts.types.spark_types import FLOATS, INTEGER_BITS, VOID, Type
from dkops_assets.engine.session import Engine
from dkops_assets.tables.files.arrow_rows import ArrowRows
from dkops_assets.tables.files.data_files import (
    ARROW_PARTITION_KINDS,
    PARTITION_KINDS,
    SMALL_ROWS,
    bypasses_delta_spark,
)
from dkops_assets.tables.schema.layout import Layout
from dkops_assets.tables.schema.steps import REQUIRED, creation_properties
from dkops_assets.tables.snapshot import CHANGE_FEED, Snapshot, StoredColumn
from dkops_assets.tables.write import Append, Delete, Merge, Replace, Write

_OUR_PROPERTIES = {
    CHANGE_FEED: "true",
    "delta.enableDeletionVectors": "true",
    "delta.dataSkippingNumIndexedCols": "-1",
}
# None of these asks anything of a writer that only adds and removes whole files.
_HARMLESS_PROPERTIES = {*_OUR_PROPERTIES, "delta.checkpointInterval", "delta.minWriterVersion"}
_RETENTIONS = ("delta.logRetentionDuration", "delta.deletedFileRetentionDuration")
# The library takes any other spelling for its own default, and would clean up history that was to be kept.
_INTERVAL = re.compile(r"interval [0-9]+ (second|minute|hour|day|week)s?")
_SESSION_DEFAULTS = "spark.databricks.delta.properties.defaults."
# CREATE TABLE refuses these properties, or takes them for clauses.
_RESERVED = (
    *(
        "delta.",
        "spark.",
        "option",
        "comment",
        "collation",
        "location",
        "path",
        "owner",
        "provider",
        "external",
    ),
    *("is_managed_location", "table_type", "clusteringcolumns"),
)
# A table uses these only through a property or a column's metadata, which are checked too.
_WRITER_FEATURES = {"appendOnly", "invariants", "checkConstraints", "generatedColumns"}
_WRITER_FEATURES |= {"changeDataFeed", "deletionVectors", "timestampNtz"}
_PLAINEST_KINDS = {
    "STRING",
    "BOOLEAN",
    "BINARY",
    "DECIMAL",
    "DATE",
    "TIMESTAMP",
    "ARRAY",
    "MAP",
    "STRUCT",
}
_PLAINEST_KINDS |= {"TIMESTAMP_NTZ", *INTEGER_BITS, *FLOATS}


def can_create(engine: Engine, layout: Layout) -> bool:
    if not bypasses_delta_spark(engine, layout.place) or layout.table.cluster_columns:
        return False
    types, location = (
        {column.name: column.type for column in layout.shaped},
        str(layout.place.location),
    )
    return (
        not (
            os.path.isdir(location) and os.listdir(location)
        )  # delta-spark refuses a folder that holds files
        and all(map(_needs_no_feature, types.values()))
        and not any(map(_is_feed_name, types))
        and _has_partitions_of(ARROW_PARTITION_KINDS, types, layout.partitions)
        and all(
            _OUR_PROPERTIES.get(key) == value or not key.lower().startswith(_RESERVED)
            for key, value in creation_properties(layout).items()
        )
        and not _has_default_properties(engine)
    )


def can_write(table: Snapshot, write: Write) -> bool:
    if not is_writable(table) or not _needs_no_cast(table, write):
        return False
    is_in_spark = write.rows is not None and not isinstance(write.rows, ArrowRows)
    if is_in_spark and not _can_stage_with_spark(table, write):
        return False
    mode = write.mode
    if mode == Append():
        return True
    if mode == Replace():
        return all(file.has_plain_path for file in table.files)
    if isinstance(mode, Replace | Delete) and _can_remove_with_arrow(table, str(mode.where)):
        return True
    if table.small_files is None or not _can_stage_with_spark(table, write):
        return False
    # Changing some rows of a file needs change data files, which the library cannot add to a commit of ours.
    if table.has_change_feed:
        return False
    return isinstance(mode, Merge) or table.is_list_of_files


def can_append_columns(table: Snapshot, columns: tuple[StoredColumn, ...]) -> bool:
    """Tell whether the library can add these nullable columns after a table's last."""
    return is_writable(table) and all(
        _needs_no_feature(column.type)
        and not column.type.contains("TIMESTAMP_NTZ")
        and not _is_feed_name(column.name)
        for column in columns
    )


def _can_stage_with_spark(table: Snapshot, write: Write) -> bool:
    return write.size <= SMALL_ROWS and _has_partitions_of(
        PARTITION_KINDS, table.types, table.partitions
    )


def _can_remove_with_arrow(table: Snapshot, where: str) -> bool:
    from dkops_assets.tables.stores.removal import find_removal  # an idle run needs none of this

    return find_removal(table, where) is not None


def _has_default_properties(engine: Engine) -> bool:
    """Tell whether Spark would give a new table properties of its own. No JVM is started to find out."""
    if not engine.has_running_spark:
        return False
    return any(key.startswith(_SESSION_DEFAULTS) for key in engine.spark.conf.getAll)


def _is_feed_name(name: str) -> bool:
    """Tell whether a column may clash with those that a change data feed adds."""
    return name.lower().startswith(("_change_type", "_commit_"))


def is_writable(table: Snapshot) -> bool:
    """Tell whether the library may commit to a table at all."""
    if not (
        table.native and bypasses_delta_spark(table.engine, table.place) and table.has_plain_columns
    ):
        return False
    protocol = table.native.protocol()
    return (
        protocol.min_writer_version not in (5, 6)  # these imply column mapping and identity columns
        and set(protocol.writer_features or ()) <= _WRITER_FEATURES
        and _has_partitions_of(ARROW_PARTITION_KINDS, table.types, table.partitions)
        and all(_is_harmless(key, value) for key, value in table.properties.items())
        and not _may_confuse_partitions(table)
    )


def _is_harmless(key: str, value: str) -> bool:
    if key in _RETENTIONS:
        return bool(_INTERVAL.fullmatch(value))
    return (
        key in _HARMLESS_PROPERTIES
        or key.startswith(REQUIRED)
        or not key.lower().startswith("delta.")
    )


def _may_confuse_partitions(table: Snapshot) -> bool:
    """Partition values are read back from the names of folders, and some disks ignore their case."""
    has_text = any(table.types[name].kind == "STRING" for name in table.partitions)
    return has_text and os.path.exists(f"{table.place.location}/_DELTA_LOG")


def _needs_no_cast(table: Snapshot, write: Write) -> bool:
    stored = {name.lower(): kind for name, kind in table.types.items()}
    return all(kind in (VOID, stored.get(name.lower(), kind)) for name, kind in write.types.items())


def _needs_no_feature(kind: Type) -> bool:
    return kind.kind in _PLAINEST_KINDS and all(
        _needs_no_feature(inner) for _, inner in kind.fields
    )


def _has_partitions_of(
    kinds: set[str], types: dict[str, Type], partitions: tuple[str, ...]
) -> bool:
    return len(partitions) < len(types) and all(
        name in types and types[name].kind in kinds for name in partitions
    )
