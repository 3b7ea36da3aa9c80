"""Describes a delivery that `formats` has typed, and reads its rows back in Arrow or in Spark.

The rows are Parquet files in staging. `verdicts` judges them, and a backfill stages its values in
the same form.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from dkops_assets.bronze.staging.placement import Placement
from dkops_assets.contracts.types.spark_types import (
    BOOLEAN,
    INTEGER,
    LONG,
    STRING,
    VARIANT,
    Type,
    parse_type,
    quote_name,
)
from dkops_assets.engine.frames import empty_frame
from dkops_assets.engine.session import Engine
from dkops_assets.engine.sql import convert_struct_fields
from dkops_assets.formats.plan import ReadingPlan
from dkops_assets.formats.staged import (
    FAULTS,
    FILE_INDEX,
    LINE,
    MEMBER_SHIFT,
    POSITION,
    RECORD,
    StagedMember,
    absence_column,
)
from dkops_assets.graph.technical_columns import RESCUED
from dkops_assets.tables.staging import escape_spark_glob
from dkops_assets.validation.rules import BROKEN_TYPE

if TYPE_CHECKING:
    import pyarrow as pa
    from pyspark.sql import DataFrame

_MEMBERS_OF_A_FILE = 1 << (63 - MEMBER_SHIFT)
# SQL for the `Member.key` of a staged row. FILE_INDEX is the position of the row's file, and the
# bits of POSITION from MEMBER_SHIFT up are the position of its member in that archive.
MEMBER_KEY = (
    f"(CAST({FILE_INDEX} AS LONG) * {_MEMBERS_OF_A_FILE} + shiftright({POSITION}, {MEMBER_SHIFT}))"
)
# Staging limits a row group's size in bytes, so a share of one is small however wide the rows are.
_BATCHES_OF_A_ROW_GROUP = 8
_FEWEST_BATCH_ROWS = 1000


class Member(NamedTuple):
    """A file of the delivery, or one member of a file that is an archive."""

    file: int  # the file's position in the delivery
    staged: StagedMember

    @property
    def key(self) -> int:
        """The number that identifies this member in its delivery."""
        return member_key(self.file, self.staged.position)


def member_key(file: int, position: int) -> int:
    """Return a number that is unique to a member in its delivery, and rises in their order.

    `file` is the file's position in the delivery, and `position` the member's in that archive.
    """
    return file * _MEMBERS_OF_A_FILE + position


@dataclass(frozen=True)
class StagedDelivery:
    """A delivery's typed records in staging, and what each of its files has shown.

    Attributes:
        plan: The plan by which the records were read.
        folder: Where the Parquet files are.
        members: The counts and the fields of each file, or of each member of an archive.
        restage: Stages the same records under another plan, such as one with the columns that they
            turned out to bring.
        is_at_hand: The folder is on this machine's disk, and reading it here costs no more than
            staging did.
        carried: Further columns, which a stream's records bring along.
        parts: The Parquet files that count, if executors staged them. The folder may also hold
            those of attempts that lost.
        placement: Where the records were staged, and why.
    """

    plan: ReadingPlan
    folder: str
    members: Sequence[Member]
    restage: Callable[[ReadingPlan], StagedDelivery]
    is_at_hand: bool
    carried: dict[str, Type] = field(default_factory=dict)
    parts: Sequence[str] | None = None
    placement: Placement | None = None

    @property
    def records(self) -> int:
        """The number of records in all files, valid or not."""
        return sum(member.staged.records for member in self.members)

    @property
    def faulty(self) -> int:
        """The number of records in which staging found a fault."""
        return sum(member.staged.faulty for member in self.members)

    def read_batches(self, columns: list[str]) -> Iterator[pa.RecordBatch]:
        """Yield some columns of the staged rows, a few megabytes at a time.

        This reads this machine's disk, so `is_at_hand` must be true.
        """
        from pyarrow.parquet import ParquetFile

        for path in sorted(Path(self.folder).glob("*.parquet")):
            with path.open("rb") as stream, ParquetFile(stream, pre_buffer=False) as file:
                for group in range(file.num_row_groups):
                    row_count = file.metadata.row_group(group).num_rows
                    batch_rows = max(row_count // _BATCHES_OF_A_ROW_GROUP, _FEWEST_BATCH_ROWS)
                    # Each of Arrow's threads would keep memory of its own.
                    yield from file.iter_batches(batch_rows, [group], columns, use_threads=False)

    def read_frame(self, engine: Engine) -> DataFrame:
        """Return the staged rows in Spark.

        VARIANT values were staged as JSON text, and are parsed here.
        """
        declared = {column.name: column.data_type for column in self.plan.columns}
        types = declared | {RESCUED: STRING, FAULTS: parse_type(BROKEN_TYPE), RECORD: STRING}
        types |= {FILE_INDEX: INTEGER, POSITION: LONG, LINE: LONG} | self.carried
        for position, column in enumerate(self.plan.columns):
            if column.default is not None:
                types[absence_column(position)] = BOOLEAN
        if not self.records:
            return empty_frame(engine.spark, types)
        schema = ", ".join(
            f"{quote_name(name)} {_replace_variants_with_text(kind).sql}"
            for name, kind in types.items()
        )
        options = {
            "ignoreMissingFiles": "false",
            "ignoreCorruptFiles": "false",
            "datetimeRebaseMode": "CORRECTED",
        }
        paths = [self.folder] if self.parts is None else self.parts
        reader = engine.spark.read.schema(schema).options(**options)
        frame = reader.parquet(*map(escape_spark_glob, paths))
        if not any(kind.contains("VARIANT") for kind in declared.values()):
            return frame
        columns = []
        for name, kind in types.items():
            quoted = quote_name(name)
            columns.append(f"{_build_variant_parsing(quoted, kind)} AS {quoted}")
        return frame.selectExpr(*columns)


def _replace_variants_with_text(kind: Type) -> Type:
    """Return a type as it is staged, with a STRING wherever it has a VARIANT."""
    if kind == VARIANT:
        return STRING
    fields = tuple((name, _replace_variants_with_text(inner)) for name, inner in kind.fields)
    return Type(kind.kind, kind.size, fields)


def _build_variant_parsing(value: str, kind: Type, depth: int = 0) -> str:
    """Return SQL that parses the JSON text wherever the type has a VARIANT.

    For an ARRAY<VARIANT> `tags`, that is `transform(tags, __item0 -> parse_json(__item0))`.
    """
    if not kind.contains("VARIANT"):
        return value
    if kind == VARIANT:
        return f"parse_json({value})"
    if kind.kind == "STRUCT":
        return convert_struct_fields(value, kind, partial(_build_variant_parsing, depth=depth))
    item = _build_variant_parsing(f"__item{depth}", kind.element, depth + 1)
    if kind.kind == "ARRAY":
        return f"transform({value}, __item{depth} -> {item})"
    return f"transform_values({value}, (__key{depth}, __item{depth}) -> {item})"
