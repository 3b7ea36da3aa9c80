"""Decides whether `deltalake` can commit an operation exactly as delta-spark would.

`store.py` asks these questions to choose between the two libraries. The rules list what is known to
be safe, so any other table feature, property or type goes to delta-spark. "The library" is
`deltalake`, and `table.native` is its object for a table.
"""

import os
import re
from itertools import chain

from dkops_assets.contracts.types.spark_types import FLOAT_KINDS, INTEGER_BITS, VOID, Type
from dkops_assets.engine.session import Engine
from dkops_assets.tables.files.arrow_rows import ArrowRows
from dkops_assets.tables.files.data_files import (
    ARROW_PARTITION_KINDS,
    PARTITION_KINDS,
    SMALL_ROWS,
    DataFile,
    bypasses_delta_spark,
)
from dkops_assets.tables.files.file_groups import Group, choose_groups
from dkops_assets.tables.schema.definitions import REQUIRED, creation_properties
from dkops_assets.tables.schema.layout import Layout
from dkops_assets.tables.snapshot import CHANGE_FEED, Snapshot, StoredColumn
from dkops_assets.tables.write import Append, Delete, Merge, Replace, Write

# The Delta properties that our own layouts set, with which the library may create a table.
_OUR_PROPERTIES = {
    CHANGE_FEED: "true",
    "delta.enableDeletionVectors": "true",
    "delta.dataSkippingNumIndexedCols": "-1",
}
# None of these asks anything of a writer that only adds and removes whole files.
_HARMLESS_PROPERTIES = {*_OUR_PROPERTIES, "delta.checkpointInterval", "delta.minWriterVersion"}
_RETENTIONS = ("delta.logRetentionDuration", "delta.deletedFileRetentionDuration")
# The library reads any other spelling of a retention as its own default, and would then clean up
# history that was to be kept.
_INTERVAL = re.compile(r"interval [0-9]+ (second|minute|hour|day|week)s?")
_SESSION_DEFAULTS = "spark.databricks.delta.properties.defaults."
# CREATE TABLE refuses properties that start like this, or takes them for clauses.
_RESERVED_PREFIXES = (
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
    "is_managed_location",
    "table_type",
    "clusteringcolumns",
)
# A table uses these features only through a property or a column's metadata, which are checked too.
_WRITER_FEATURES = {
    "appendOnly",
    "invariants",
    "checkConstraints",
    "generatedColumns",
    "changeDataFeed",
    "deletionVectors",
    "timestampNtz",
}
_SUPPORTED_KINDS = {
    "STRING",
    "BOOLEAN",
    "BINARY",
    "DECIMAL",
    "DATE",
    "TIMESTAMP",
    "TIMESTAMP_NTZ",
    "ARRAY",
    "MAP",
    "STRUCT",
    *INTEGER_BITS,
    *FLOAT_KINDS,
}


def can_create(engine: Engine, layout: Layout) -> bool:
    """Tell whether the library would create the same table from this layout as delta-spark."""
    if not bypasses_delta_spark(engine, layout.place) or layout.table.cluster_columns:
        return False
    location = str(layout.place.location)
    if os.path.isdir(location) and os.listdir(location):
        return False  # delta-spark refuses a folder that holds files.
    types = {column.name: column.type for column in layout.shaped}
    if not all(map(_is_supported_type, types.values())) or any(map(_is_change_feed_name, types)):
        return False
    if not _has_supported_partitions(ARROW_PARTITION_KINDS, types, layout.partitions):
        return False
    for key, value in creation_properties(layout).items():
        if _OUR_PROPERTIES.get(key) != value and key.lower().startswith(_RESERVED_PREFIXES):
            return False
    return not _has_default_properties(engine)


def is_writable(table: Snapshot) -> bool:
    """Tell whether the library may commit to a table at all, whatever the operation."""
    if not table.native or not bypasses_delta_spark(table.engine, table.place):
        return False
    if not table.has_plain_columns:
        return False
    protocol = table.native.protocol()
    return (
        protocol.min_writer_version not in (5, 6)  # They imply column mapping or identity columns.
        and set(protocol.writer_features or ()) <= _WRITER_FEATURES
        and _has_supported_partitions(ARROW_PARTITION_KINDS, table.types, table.partitions)
        and all(_is_harmless_property(key, value) for key, value in table.properties.items())
        and not _may_confuse_partitions(table)
    )


def can_write(table: Snapshot, write: Write) -> bool:
    """Tell whether the library can commit this append, replacement, merge or delete.

    An append needs no stored row, and neither does a replacement of all rows. Other writes take
    rows out of stored files. Arrow can do that for conditions on Bronze's numbers, such as
    `_batch = 7`. Otherwise Spark must, and the table must be small and have no change feed.
    """
    if not is_writable(table) or not _needs_no_cast(table, write):
        return False
    has_spark_rows = write.rows is not None and not isinstance(write.rows, ArrowRows)
    if has_spark_rows and not _can_stage_with_spark(table, write):
        return False
    mode = write.mode
    if mode == Append():
        return True
    if mode == Replace():
        return all(file.has_plain_path for file in table.files)
    if isinstance(mode, Replace | Delete) and _can_remove_with_arrow(table, str(mode.where)):
        return True
    # From here on, Spark must read the stored files and rewrite those that lose rows.
    if table.small_files is None or not _can_stage_with_spark(table, write):
        return False
    if table.has_change_feed:
        return False  # That needs change data files, which the library cannot add to our commit.
    return isinstance(mode, Merge) or table.is_list_of_files


def can_append_columns(table: Snapshot, columns: tuple[StoredColumn, ...]) -> bool:
    """Tell whether the library can add these nullable columns after a table's last column."""
    if not is_writable(table):
        return False
    for column in columns:
        if not _is_supported_type(column.type) or column.type.contains("TIMESTAMP_NTZ"):
            return False
        if _is_change_feed_name(column.name):
            return False
    return True


def choose_copyable_groups(table: Snapshot, groups: list[Group]) -> list[Group]:
    """Group anew those files of a compaction's `groups` that Arrow can copy without Spark.

    No file outside the groups is opened. The result is empty if too few files would be saved.
    """
    # A run that compacts nothing needs no Arrow.
    from dkops_assets.tables.files.arrow_reader import arrow_reads_like_spark

    if not is_writable(table):
        return []
    candidate_paths = {
        file.path
        for file in chain.from_iterable(groups)
        if file.has_plain_path and not file.has_deleted_rows
    }

    def is_copyable(file: DataFile) -> bool:
        return file.path in candidate_paths and arrow_reads_like_spark(table, file)

    return choose_groups(table.files, is_copyable)


def _can_stage_with_spark(table: Snapshot, write: Write) -> bool:
    """Tell whether Spark may write this write's Parquet files for the library to commit.

    The write must be small, and its partition values readable from the names of Spark's folders.
    """
    if write.size > SMALL_ROWS:
        return False
    return _has_supported_partitions(PARTITION_KINDS, table.types, table.partitions)


def _can_remove_with_arrow(table: Snapshot, where: str) -> bool:
    """Tell whether the rows that match a condition can be taken out of the table without Spark."""
    from dkops_assets.tables.stores.removal import find_removal  # An idle run needs no Arrow.

    return find_removal(table, where) is not None


def _has_default_properties(engine: Engine) -> bool:
    """Tell whether Spark would give a new table properties of its own. No JVM is started.

    The library would not apply those defaults. Only a Spark that is running already is asked: one
    that we start gets them only from `spark.conf`, which `bypasses_delta_spark` has checked.
    """
    if not engine.has_running_spark:
        return False
    return any(key.startswith(_SESSION_DEFAULTS) for key in engine.spark.conf.getAll)


def _is_change_feed_name(name: str) -> bool:
    """Tell whether a column's name may clash with the columns that a change data feed adds."""
    return name.lower().startswith(("_change_type", "_commit_"))


def _is_harmless_property(key: str, value: str) -> bool:
    """Tell whether the library can write a table that has this property without breaking it."""
    if key in _RETENTIONS:
        return bool(_INTERVAL.fullmatch(value))
    return (
        key in _HARMLESS_PROPERTIES
        or key.startswith(REQUIRED)  # Our constraints on required columns, which staging enforces.
        or not key.lower().startswith("delta.")
    )


def _may_confuse_partitions(table: Snapshot) -> bool:
    """Tell whether a table has text partitions on a disk that ignores the case of names.

    Partition values are read back from the names of folders, where "a" and "A" would be one.
    """
    has_text = any(table.types[name].kind == "STRING" for name in table.partitions)
    # The folder is called `_delta_log`, so this path exists only where case is ignored.
    return has_text and os.path.exists(f"{table.place.location}/_DELTA_LOG")


def _needs_no_cast(table: Snapshot, write: Write) -> bool:
    """Tell whether each column of the write has its stored column's type, or holds only nulls."""
    stored_types = {name.lower(): kind for name, kind in table.types.items()}
    for name, kind in write.types.items():
        if kind not in (VOID, stored_types.get(name.lower(), kind)):
            return False
    return True


def _is_supported_type(kind: Type) -> bool:
    """Tell whether the library can declare a column of this type, with all the types inside it."""
    if kind.kind not in _SUPPORTED_KINDS:
        return False
    return all(_is_supported_type(inner) for _, inner in kind.fields)


def _has_supported_partitions(
    kinds: set[str], types: dict[str, Type], partitions: tuple[str, ...]
) -> bool:
    """Tell whether every partition column has one of the types in `kinds`.

    At least one of the table's columns, `types`, must not be a partition column, since data files
    hold only the others.
    """
    if len(partitions) >= len(types):
        return False
    return all(name in types and types[name].kind in kinds for name in partitions)
