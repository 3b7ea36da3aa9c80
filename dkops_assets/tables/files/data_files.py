"""A table as a list of Parquet files. Spark reads a short list without replaying the table's log."""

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

# What counts as small. At these bytes and files, delta-spark was measured to catch up. The rows are an estimate.
SMALL_ROWS, SMALL_BYTES, SMALL_FILES = 200_000, 16 * 2**20, 1000
PARTITION_KINDS = {
    "STRING",
    "DATE",
    "BOOLEAN",
    *INTEGER_BITS,
}  # each has one spelling, whatever the time zone
# Spark's names for the folders of these are not relied on, but Arrow's rows need no folder to tell their value.
ARROW_PARTITION_KINDS = {*PARTITION_KINDS, "DECIMAL", "TIMESTAMP_NTZ"}
NUMBER_COLUMNS = (BATCH, LOAD, FILE_ID)  # by which Bronze's rows are read and taken out
NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"
_LONGEST_FOLDER_NAME = 255
_UNESCAPED = re.compile(r"[\w.-]+", re.ASCII)
# Every writer spells such a path alike, and Spark's file reader takes it for neither a glob nor a hidden file.
_PLAIN_PATH = re.compile(r"([\w.=-]+/)*[a-zA-Z0-9][\w.-]*", re.ASCII)


@dataclass(frozen=True)
class DataFile:
    path: str  # in the table's folder
    size: int
    partition: dict[str, str | None]
    has_deleted_rows: bool
    modified: int  # in milliseconds, by the log
    ranges: dict[
        str, tuple[int, int]
    ]  # the lowest and highest value of each of NUMBER_COLUMNS, where the log has them

    @property
    def has_plain_path(self) -> bool:
        return bool(_PLAIN_PATH.fullmatch(self.path))

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def is_read_as_it_lies(self) -> bool:
        """Spark's Parquet reader knows no deletion vectors, and takes partition values from the folders' names."""
        is_in_its_folder = partition_folder(self.partition) == self.path.removesuffix(self.name)
        return self.has_plain_path and is_in_its_folder and not self.has_deleted_rows


def bypasses_delta_spark(engine: Engine, place: Place) -> bool:
    """Whether small reads and writes may. Whoever has set one of delta-spark's settings expects it to apply."""
    settings, spark = engine.settings, engine.settings.environment.spark
    return (
        spark.commits == "auto"
        and not (settings.platform.manages_tables or place.name)
        and str(place.location).startswith("/")
        and not any(".delta." in key for key in spark.conf)
    )


def list_files(table: DeltaTable) -> tuple[DataFile, ...]:
    """Return the files that hold a table's rows."""
    import pyarrow as pa

    actions = pa.table(table.get_add_actions())
    if not actions.num_rows:
        return ()
    partitions = {
        name: partition_texts(values) for name, values in _fields_of(actions, "partition").items()
    }
    lowest, highest = _fields_of(actions, "min"), _fields_of(actions, "max")
    bounds = {
        name: list(zip(lowest[name].to_pylist(), highest[name].to_pylist(), strict=True))
        for name in NUMBER_COLUMNS
        if name in lowest and name in highest and pa.types.is_integer(lowest[name].type)
    }
    wanted = [
        name
        for name in ("path", "size_bytes", "modification_time", "deletion_vector")
        if name in actions.schema.names
    ]
    files = []
    for index, row in enumerate(actions.select(wanted).to_pylist()):
        partition = {name: texts[index] for name, texts in partitions.items()}
        ranges = {name: pairs[index] for name, pairs in bounds.items() if None not in pairs[index]}
        has_deleted_rows = bool(row.get("deletion_vector"))
        files.append(
            DataFile(
                row["path"],
                row["size_bytes"],
                partition,
                has_deleted_rows,
                row["modification_time"],
                ranges,
            )
        )
    return tuple(files)


def is_small(files: Sequence[DataFile]) -> bool:
    """Tell whether a table of these files is read and merged faster without delta-spark, and its paths allow that."""
    if len(files) > SMALL_FILES or sum(file.size for file in files) > SMALL_BYTES:
        return False
    return all(file.has_plain_path for file in files)


def _fields_of(actions: Any, name: str) -> dict[str, Any]:
    """Return the fields of a struct column by name, or nothing if the table has no such column."""
    if name not in actions.schema.names:
        return {}
    column = actions[name]
    return dict(zip((field.name for field in column.type), column.flatten(), strict=True))


def partition_texts(values: Any) -> list[str | None]:
    """Spell an Arrow array of partition values as a table's log does. As in Spark, an empty text is null."""
    import pyarrow as pa

    if pa.types.is_decimal(values.type):  # Arrow would write a small one with an exponent
        return [None if value is None else format(value, "f") for value in values.to_pylist()]
    if values.type in (pa.binary(), pa.large_binary(), pa.binary_view()):
        return [value.decode("latin-1") if value else None for value in values.to_pylist()]
    return [
        None if text in ("", NULL_FOLDER) else text for text in values.cast(pa.string()).to_pylist()
    ]


def partition_folder(values: Mapping[str, str | None]) -> str | None:
    """Return a partition's folder, like `day=2026-03-01/`. None if its name would need escaping, or be too long."""
    pairs = [(name, NULL_FOLDER if value is None else value) for name, value in values.items()]
    if NULL_FOLDER in values.values() or not all(
        _UNESCAPED.fullmatch(text) for pair in pairs for text in pair
    ):
        return None
    if any(len(f"{name}={value}") > _LONGEST_FOLDER_NAME for name, value in pairs):
        return None
    return "".join(f"{name}={value}/" for name, value in pairs)


def is_plain_type(node: Any, is_top: bool = True) -> bool:
    """Of a schema's JSON: nothing in it asks more of a reader or writer than top-level columns that require values."""
    if isinstance(node, str):
        return node not in ("variant", "void")
    if node["type"] == "struct":
        return all(
            (is_top or f["nullable"])
            and set(f["metadata"]) <= {"comment"}
            and is_plain_type(f["type"], False)
            for f in node["fields"]
        )
    inner = (node[part] for part in ("elementType", "keyType", "valueType") if part in node)
    may_hold_nulls = node.get("containsNull") or node.get("valueContainsNull")
    return bool(may_hold_nulls) and all(is_plain_type(part, False) for part in inner)
