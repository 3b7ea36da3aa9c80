"""What Parquet and Avro files share: how they are opened and refused, and how their batches become records."""

import lzma
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import IO, ClassVar

import numpy as np
import pyarrow as pa

from dkops_assets.contracts.models.source import Source
from dkops_assets.contracts.models.table import MAX_COLUMNS
from dkops_assets.contracts.types.arrow_types import contract_type
from dkops_assets.contracts.types.spark_types import MAX_NESTING, Type
from dkops_assets.formats.binary.julian import find_calendar
from dkops_assets.formats.binary.plain_columns import ColumnSimplifier, Storage
from dkops_assets.formats.binary.variants import VariantField, has_variant_layout
from dkops_assets.formats.columns.name_matches import match_names
from dkops_assets.formats.content.streams import binary_kind, head_of, text_kind, wrong_kind
from dkops_assets.formats.json.decoding import InvalidJson, decode_json
from dkops_assets.formats.limits import UnreadableFile
from dkops_assets.formats.plan import ReadingPlan
from dkops_assets.formats.records import Field, Records

_NO_CONTRACT = ReadingPlan(Source(), columns=(), expected=())
_SIGNS_OF_DAMAGE = (
    *(pa.ArrowException, zlib.error, lzma.LZMAError, OSError, EOFError),
    *(ValueError, LookupError, TypeError, ArithmeticError, RecursionError),
)


class NativeFile(ABC):
    """An open Parquet or Avro file. Opening and reading raise UnreadableFile if it is damaged, or of another format.

    Args:
        content: Its bytes.
        plan: What the contracts say of it, if it is read for a table.
    """

    format: ClassVar[str]
    magic: ClassVar[bytes]

    # What `_open` has to set.
    stored_schema: pa.Schema  # of the batches, in the file's own types
    leaves: Sequence[Storage]  # for each type in that schema that has no parts, in their order
    metadata: Mapping[str, bytes]
    has_variants = False

    def __init__(self, content: IO[bytes], plan: ReadingPlan = _NO_CONTRACT) -> None:
        self._content, self._plan = content, plan
        head = head_of(content)
        if not head.startswith(self.magic):
            raise wrong_kind(
                binary_kind(head) or text_kind(head) or "text or unknown data", self.format
            )
        with reading(self.format):
            self._open()
        _check_shape(self.stored_schema)
        self._declared = self._declared_types(self.stored_schema.names)
        self._calendar = find_calendar(self.metadata, plan)

    @abstractmethod
    def _open(self) -> None: ...

    @abstractmethod
    def _read_batches(self) -> Iterator[pa.RecordBatch]:
        """Yield the records in batches of a few megabytes."""

    def count(self) -> int:
        """Return the number of records. It goes through the whole file, and so finds any damage."""
        with reading(self.format):
            return sum(map(len, self._read_batches()))

    def column_types(self) -> dict[str, Type]:
        """Return the type in which `read_records` gives each column."""
        empty = pa.record_batch(
            [pa.nulls(0, column.type) for column in self.stored_schema], self.stored_schema
        )
        return {name: given.kind for name, given in self._as_records(empty, 0, []).fields.items()}

    def read_records(self, notes: list[str]) -> Iterator[Records]:
        """Yield the records in batches, and add warnings about the file to `notes`."""
        first = 0
        for batch in self._checked_batches():
            yield self._as_records(batch, first, notes)
            first += len(batch)

    def _checked_batches(self) -> Iterator[pa.RecordBatch]:
        with reading(self.format):
            yield from self._read_batches()

    def _declared_types(self, names: Sequence[str]) -> dict[str, Type]:
        """Return the contract's types, by the file's names for the columns."""
        columns = {column.name: column for column in (*self._plan.expected, *self._plan.columns)}
        matched = match_names(names, list(columns.values()))
        return {found[0]: columns[column].data_type for column, found in matched.items()}

    def _as_records(self, batch: pa.RecordBatch, first: int, notes: list[str]) -> Records:
        records = Records(np.arange(first, first + len(batch)), {})
        leaves = iter(self.leaves)
        for name, stored in zip(batch.schema.names, batch.columns, strict=True):
            simplifier = ColumnSimplifier(
                leaves, self._calendar, self._declared.get(name), self.has_variants
            )
            try:
                records.fields[name] = self._as_field(
                    name, simplifier.simplify(stored), stored.type
                )
            except (*_SIGNS_OF_DAMAGE, InvalidJson) as error:
                raise unreadable_column(
                    name, "has a type or a value that cannot be read"
                ) from error
            for row in simplifier.garbled_rows:
                records.errors.setdefault(
                    row, f'the column "{name}" has text that is not valid UTF-8'
                )
            note = f'the nanoseconds of "{name}" were cut to microseconds, which is all that Delta holds.'
            if simplifier.has_cut_digits and note not in notes:
                notes.append(note)
        return records

    def _as_field(self, name: str, values: pa.Array, stored_type: pa.DataType) -> Field:
        """A variant stays JSON text for a column that holds variants, since that tells JSON's null from no value."""
        stays_text = name in self._declared and self._declared[name].contains("VARIANT")
        if self.has_variants and has_variant_layout(stored_type) and not stays_text:
            return VariantField([text and decode_json(text) for text in values.to_pylist()])
        return Field(values, contract_type(values.type))


@contextmanager
def reading(format: str) -> Iterator[None]:
    """Turn whatever a library raises for a damaged file into UnreadableFile."""
    try:
        yield
    except _SIGNS_OF_DAMAGE as error:
        raise UnreadableFile(
            f"the {format.title()} file is cut short or damaged. Deliver it again"
        ) from error


def unreadable_column(column: str, cause: str) -> UnreadableFile:
    return UnreadableFile(
        f'the column "{column}" {cause}. Write it as text, or leave it out of the file'
    )


def too_deep() -> UnreadableFile:
    return UnreadableFile(f"the file's columns are nested more than {MAX_NESTING} levels deep")


def _check_shape(schema: pa.Schema) -> None:
    if len(schema) > MAX_COLUMNS:
        raise UnreadableFile(f"the file has {len(schema):,} columns; the limit is {MAX_COLUMNS:,}")
    lowered = [name.lower() for name in schema.names]
    if len(set(lowered)) < len(lowered):
        twice = next(name for name in lowered if lowered.count(name) > 1)
        raise UnreadableFile(
            f'two of the file\'s columns have the same name, "{twice}". Rename one'
        )
    for column in schema:
        _check_type(column.name, column.type, depth=0)


def _check_type(column: str, kind: pa.DataType, depth: int) -> None:
    if depth > MAX_NESTING:
        raise too_deep()
    if isinstance(kind, pa.BaseExtensionType):
        kind = kind.storage_type
    fields = [kind.field(position) for position in range(kind.num_fields)]
    if len({field.name for field in fields}) < len(fields):
        raise unreadable_column(column, "has two fields of the same name")
    for field in fields:
        _check_type(column, field.type, depth + 1)
