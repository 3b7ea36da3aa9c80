"""Records as Spark first sees them: named fields, not yet matched to the contract or typed by it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from dkops_assets.bronze.values import VARIANT_FIELDS
from dkops_assets.contracts.source import Source
from dkops_assets.contracts.table import MAX_COLUMNS
from dkops_assets.contracts.types import VARIANT, Type, quote_name
from dkops_assets.engine.sql import literal, row_json
from dkops_assets.errors import DataError
from dkops_assets.formats.parts import FILE_INDEX

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

# Ids rise within a task, and a task reads one block of a file from its start.
ROW_ORDER = "shiftleft(_metadata.file_block_start DIV 1024, 33) + (monotonically_increasing_id() & 8589934591)"
_STAGED = f"{FILE_INDEX} INT, __row LONG, __record STRING, __error STRING"


@dataclass(frozen=True)
class StoredValue:
    """What a row of the table already has in a column that is being filled from `_rescued_data`."""

    sql: str
    type_in_file: Type  # of the rescued value, before it became JSON
    earlier_type: Type | None  # of the column when it was last filled; VOID if it is new, and None if not known
    knows_conventions: bool  # the ledger remembers what the row's file showed


@dataclass(frozen=True)
class Field:
    sql: str
    type: Type
    files: frozenset[int] | None = None  # that have it; None: all
    present: str = "true"  # in this record
    from_path: bool = False
    optional_in: frozenset[int] = frozenset()  # the files in which only some records have it
    stored: StoredValue | None = None

    def is_in(self, file: int) -> bool:
        return self.files is None or file in self.files


@dataclass
class Raw:
    """The frame has FILE_INDEX and `__row`, and whatever the fields' SQL reads."""

    frame: DataFrame
    files: tuple[int, ...]
    fields: dict[str, Field]
    record: str
    error: str | None = None
    proven: bool = False  # its own fields are known to be valid
    likely_dot: bool = True
    carried: list[str] = field(default_factory=list)  # columns that pass through as they are
    place: str = "NULL"  # where a person finds the record in its file, as far as that is known
    signs: dict[int, tuple[int, int]] = field(default_factory=dict)  # by file: the marks and date orders seen so far


def named_fields(frame: DataFrame, files: tuple[int, ...], types: dict[str, Type]) -> Raw:
    return Raw(frame, files, {name: Field(quote_name(name), kind) for name, kind in types.items()}, row_json(types))


def json_records(frame: DataFrame, files: tuple[int, ...], source: Source) -> Raw:
    """VARIANT keeps every digit and tells a number from text. One pass finds the keys that the records have."""
    from pyspark.sql.functions import expr

    lenient = [literal(text) for pair in source.options.items() if pair[0].lower().startswith("allow") for text in pair]
    parsed = f"from_json(__record, 'variant', map({', '.join(lenient)}))" if lenient else "try_parse_json(__record)"
    opened = f"CASE WHEN __error IS NULL THEN try_cast({parsed} AS {VARIANT_FIELDS.sql}) END"
    frame = frame.selectExpr("*", f"{opened} AS __fields")
    # Every record also gives a null key, which so counts the records.
    keys = frame.selectExpr(FILE_INDEX, "explode(array_append(map_keys(__fields), CAST(NULL AS STRING))) AS key")
    counts = expr(f"map_from_entries(collect_list(struct({FILE_INDEX}, count)))")
    counted = keys.groupBy("key", FILE_INDEX).count().groupBy("key").agg(counts)
    found = {row[0]: row[1] for row in counted.limit(MAX_COLUMNS + 2).collect()}
    records = found.pop(None, {})
    if len(found) > MAX_COLUMNS:
        raise DataError(f"the records have over {MAX_COLUMNS:,} different keys. Put keys that are data under one key.")
    fields = {
        key: Field(
            f"__fields[{literal(key)}]",
            VARIANT,
            frozenset(by_file),
            f"map_contains_key(__fields, {literal(key)})",
            optional_in=frozenset(file for file, count in by_file.items() if count < records[file]),
        )
        for key, by_file in sorted(found.items())
    }
    error = "coalesce(__error, CASE WHEN __fields IS NULL THEN 'is not a JSON object, or repeats a key' END)"
    return Raw(frame, files, fields, "__record", error)
