"""A small table as a list of Parquet files, which Spark reads without replaying the table's log."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from deltalake import DeltaTable

from dkops_assets.contracts.types import INTEGER_BITS
from dkops_assets.engine.session import Engine
from dkops_assets.graph.model import Place

# What counts as small. The bytes are measured, in the benchmark `stores`; the other two are estimates.
SMALL_ROWS, SMALL_BYTES, SMALL_FILES = 200_000, 16 * 2**20, 100
PARTITION_KINDS = {"STRING", "DATE", "BOOLEAN", *INTEGER_BITS}  # each has one spelling, whatever the time zone
NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"
_UNESCAPED = re.compile(r"[\w.-]+", re.ASCII)
# Every writer spells such a path alike, and Spark's file reader takes it for neither a glob nor a hidden file.
_PLAIN_PATH = re.compile(r"([\w.=-]+/)*[a-zA-Z0-9][\w.-]*", re.ASCII)


@dataclass(frozen=True)
class DataFile:
    path: str  # in the table's folder
    size: int
    partition: dict[str, str | None]
    has_deleted_rows: bool

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def is_read_as_it_lies(self) -> bool:
        """Spark's Parquet reader knows no deletion vectors, and takes partition values from the folders' names."""
        return not self.has_deleted_rows and partition_folder(self.partition) == self.path.removesuffix(self.name)


def bypasses_delta_spark(engine: Engine, place: Place) -> bool:
    """Whether small reads and writes may. Whoever has set one of delta-spark's settings expects it to apply."""
    settings, spark = engine.settings, engine.settings.environment.spark
    return (
        spark.commits == "auto"
        and not (settings.on_databricks or place.name)
        and str(place.location).startswith("/")
        and not any(".delta." in key for key in spark.conf)
    )


def small_files(table: DeltaTable) -> tuple[DataFile, ...] | None:
    """None unless the table is small, and its paths are plain."""
    import pyarrow as pa

    if len(table.file_uris()) > SMALL_FILES:
        return None
    actions = pa.table(table.get_add_actions())
    if not actions.num_rows:
        return ()
    names = table.metadata().partition_columns
    texts = {n: actions["partition"].combine_chunks().field(n).cast(pa.string()).to_pylist() for n in names}
    wanted = [name for name in ("path", "size_bytes", "deletion_vector") if name in actions.column_names]
    files = tuple(
        DataFile(row["path"], row["size_bytes"], {n: texts[n][at] for n in names}, bool(row.get("deletion_vector")))
        for at, row in enumerate(actions.select(wanted).to_pylist())
    )
    is_plain = all(_PLAIN_PATH.fullmatch(file.path) for file in files)
    return files if is_plain and sum(file.size for file in files) <= SMALL_BYTES else None


def partition_folder(values: Mapping[str, str | None]) -> str | None:
    """As Spark names it, with a last slash. None if it would need escaping."""
    pairs = [(name, NULL_FOLDER if value is None else value) for name, value in values.items()]
    if NULL_FOLDER in values.values() or not all(_UNESCAPED.fullmatch(text) for pair in pairs for text in pair):
        return None
    return "".join(f"{name}={value}/" for name, value in pairs)


def is_plain_type(node: Any, is_top: bool = True) -> bool:
    """Of a schema's JSON: nothing in it asks more of a reader or writer than top-level columns that require values."""
    if isinstance(node, str):
        return node not in ("variant", "void")
    if node["type"] == "struct":
        return all(
            (is_top or f["nullable"]) and set(f["metadata"]) <= {"comment"} and is_plain_type(f["type"], False)
            for f in node["fields"]
        )
    inner = (node[part] for part in ("elementType", "keyType", "valueType") if part in node)
    may_hold_nulls = node.get("containsNull") or node.get("valueContainsNull")
    return bool(may_hold_nulls) and all(is_plain_type(part, False) for part in inner)
