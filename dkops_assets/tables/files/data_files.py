"""Describes a table as a list of Parquet files, and tells when it may be treated as just that.

Spark reads a short list of files without replaying the table's log, and `deltalake` commits to such
a table without a JVM. Both save seconds, but only suit *plain* paths and types: those that need
nothing from delta-spark.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from deltalake import DeltaTable

from dkops_assets.contracts.types.spark_types import INTEGER_BITS
from dkops_assets.engine.session import Engine
from dkops_assets.graph.model import Place
from dkops_assets.graph.technical_columns import BATCH, FILE_ID, LOAD

# What counts as small. At these bytes and files, delta-spark was measured to catch up. The number
# of rows is an estimate.
SMALL_ROWS = 200_000
SMALL_BYTES = 16 * 2**20
SMALL_FILES = 1000
# A partition value of these types has one spelling in a folder's name, whatever the time zone.
PARTITION_KINDS = {"STRING", "DATE", "BOOLEAN", *INTEGER_BITS}
# Rows in Arrow need no folder to tell their partition, so two more types are safe for them.
ARROW_PARTITION_KINDS = {*PARTITION_KINDS, "DECIMAL", "TIMESTAMP_NTZ"}
# The columns that number the commit, the load and the source file of each Bronze row. Rows are
# selected and deleted by these numbers, so it pays to know each file's range of them.
NUMBER_COLUMNS = (BATCH, LOAD, FILE_ID)
NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"  # Stands for null in the name of a partition's folder.
_LONGEST_FOLDER_NAME = 255
_UNESCAPED = re.compile(r"[\w.-]+", re.ASCII)
_PLAIN_PATH = re.compile(r"([\w.=-]+/)*[a-zA-Z0-9][\w.-]*", re.ASCII)
_LISTED_FIELDS = ("path", "size_bytes", "modification_time", "deletion_vector")


@dataclass(frozen=True)
class DataFile:
    """One of a table's Parquet files, as the table's log describes it.

    Attributes:
        path: Where the file is, relative to the table's folder.
        size: The file's size in bytes.
        partition: The value of each partition column, as text.
        has_deleted_rows: Whether a deletion vector hides some of the file's rows.
        modified: When the file was written, in milliseconds since 1970.
        ranges: The lowest and highest value of each of NUMBER_COLUMNS, where the log has them.
    """

    path: str
    size: int
    partition: dict[str, str | None]
    has_deleted_rows: bool
    modified: int
    ranges: dict[str, tuple[int, int]]

    @property
    def has_plain_path(self) -> bool:
        """Whether the path has only harmless characters, so that it can be opened as it is.

        `day=2026-03-01/part-1.parquet` is plain. `city=New%20York/part-1.parquet` is not, because
        writers escape such characters in different ways. Nor is a path with `*` or `[`, which Spark
        takes for a pattern, or a file name that starts with `_` or `.`, which Spark skips.
        """
        return bool(_PLAIN_PATH.fullmatch(self.path))

    @property
    def name(self) -> str:
        """The file's name, without its folders."""
        return self.path.rpartition("/")[2]

    @property
    def is_plain_parquet(self) -> bool:
        """Whether Spark's Parquet reader gives the same rows from this file as delta-spark.

        That reader knows no deletion vectors, and takes partition values from the folders' names.
        """
        is_in_its_folder = partition_folder(self.partition) == self.path.removesuffix(self.name)
        return self.has_plain_path and is_in_its_folder and not self.has_deleted_rows


def bypasses_delta_spark(engine: Engine, place: Place) -> bool:
    """Tell whether the settings let a table be read and written without delta-spark.

    The table must be on a disk and have no catalog name. No setting of delta-spark may be
    configured, because whoever has set one expects it to apply. `spark.commits` must also be
    "auto", and the platform must not be Databricks.
    """
    spark_settings = engine.settings.environment.spark
    return (
        spark_settings.commits == "auto"
        and not (engine.settings.platform.manages_tables or place.name)
        and str(place.location).startswith("/")
        and not any(".delta." in key for key in spark_settings.conf)
    )


def list_files(table: DeltaTable) -> tuple[DataFile, ...]:
    """Return the files that hold a table's rows."""
    import pyarrow as pa

    actions = pa.table(table.get_add_actions())
    if not actions.num_rows:
        return ()
    partition_fields = _split_struct(actions, "partition")
    partitions = {name: spell_partition_values(values) for name, values in partition_fields.items()}
    bounds = _list_number_bounds(actions)
    fields = [name for name in _LISTED_FIELDS if name in actions.schema.names]
    files = []
    for index, row in enumerate(actions.select(fields).to_pylist()):
        ranges = {name: pairs[index] for name, pairs in bounds.items() if None not in pairs[index]}
        file = DataFile(
            path=row["path"],
            size=row["size_bytes"],
            partition={name: texts[index] for name, texts in partitions.items()},
            has_deleted_rows=bool(row.get("deletion_vector")),
            modified=row["modification_time"],
            ranges=ranges,
        )
        files.append(file)
    return tuple(files)


def is_small(files: Sequence[DataFile]) -> bool:
    """Tell whether a table of these files is read and merged faster without delta-spark.

    All paths must be plain too, since that shortcut reads the files by their paths.
    """
    if len(files) > SMALL_FILES or sum(file.size for file in files) > SMALL_BYTES:
        return False
    return all(file.has_plain_path for file in files)


def spell_partition_values(values: Any) -> list[str | None]:
    """Return an Arrow array of partition values as the texts that a table's log holds.

    As in Spark, an empty text is stored as null.
    """
    import pyarrow as pa

    if pa.types.is_decimal(values.type):  # Arrow would write a small decimal with an exponent.
        return [None if value is None else format(value, "f") for value in values.to_pylist()]
    if values.type in (pa.binary(), pa.large_binary(), pa.binary_view()):
        return [value.decode("latin-1") if value else None for value in values.to_pylist()]
    texts = values.cast(pa.string()).to_pylist()
    return [None if text in ("", NULL_FOLDER) else text for text in texts]


def partition_folder(values: Mapping[str, str | None]) -> str | None:
    """Return the folder of a partition with these values, such as `day=2026-03-01/`.

    The result is None if a name would need escaping, be too long, or be mistaken for null.
    """
    folder = ""
    for name, value in values.items():
        if value == NULL_FOLDER:
            return None
        text = NULL_FOLDER if value is None else value
        if not _UNESCAPED.fullmatch(name) or not _UNESCAPED.fullmatch(text):
            return None
        if len(f"{name}={text}") > _LONGEST_FOLDER_NAME:
            return None
        folder += f"{name}={text}/"
    return folder


def is_plain_type(node: Any, is_top: bool = True) -> bool:
    """Tell whether a schema asks nothing of a reader or writer beyond required top-level columns.

    It does ask more with VARIANT or VOID, with a nested value that may not be null, or with any
    metadata but a comment, such as that of column mapping.

    Only a table with a plain schema is read or written without delta-spark.

    Args:
        node: The parsed JSON of a Delta schema, or of a type inside one.
        is_top: Whether the node is the whole schema.
    """
    if isinstance(node, str):
        return node not in ("variant", "void")
    if node["type"] == "struct":
        return all(
            (is_top or field["nullable"])
            and set(field["metadata"]) <= {"comment"}
            and is_plain_type(field["type"], is_top=False)
            for field in node["fields"]
        )
    # What is left is an array or a map, whose elements or values must be allowed to be null.
    if not node.get("containsNull") and not node.get("valueContainsNull"):
        return False
    inner_types = [node[part] for part in ("elementType", "keyType", "valueType") if part in node]
    return all(is_plain_type(inner, is_top=False) for inner in inner_types)


def _list_number_bounds(actions: Any) -> dict[str, list[tuple[Any, Any]]]:
    """Return each file's lowest and highest value, for those NUMBER_COLUMNS that have statistics.

    Args:
        actions: An Arrow table with a row for each file. A bound that the log lacks is None.
    """
    import pyarrow as pa

    lowest = _split_struct(actions, "min")
    highest = _split_struct(actions, "max")
    bounds = {}
    for name in NUMBER_COLUMNS:
        if name in lowest and name in highest and pa.types.is_integer(lowest[name].type):
            pairs = zip(lowest[name].to_pylist(), highest[name].to_pylist(), strict=True)
            bounds[name] = list(pairs)
    return bounds


def _split_struct(actions: Any, name: str) -> dict[str, Any]:
    """Return the fields of an Arrow table's struct column as arrays, or none if it is missing."""
    if name not in actions.schema.names:
        return {}
    column = actions[name]
    return dict(zip((field.name for field in column.type), column.flatten(), strict=True))
