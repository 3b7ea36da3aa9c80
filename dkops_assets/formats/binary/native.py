"""What the readers of Parquet and Avro share.

That is how a file is opened or refused, and how Arrow batches in the file's own types become
records whose types a contract can name.
"""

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
from dkops_assets.contracts.types.arrow_types import convert_from_arrow_type
from dkops_assets.contracts.types.spark_types import MAX_NESTING, Type
from dkops_assets.formats.binary.julian import find_calendar
from dkops_assets.formats.binary.plain_columns import ColumnSimplifier, LeafEncoding
from dkops_assets.formats.binary.variants import VariantField, has_variant_layout
from dkops_assets.formats.columns.name_matches import match_names
from dkops_assets.formats.content.file_kinds import (
    detect_binary_kind,
    detect_text_kind,
    wrong_kind_error,
)
from dkops_assets.formats.content.streams import read_head
from dkops_assets.formats.json.decoding import InvalidJson, decode_json
from dkops_assets.formats.limits import UnreadableFile
from dkops_assets.formats.plan import ReadingPlan
from dkops_assets.formats.records import Field, Records

# The plan for a file that is read without any declared columns, as by `dkops infer`.
_NO_CONTRACT = ReadingPlan(Source(), columns=(), expected=())
# What Arrow, fastavro and the decompressors raise for damaged bytes.
_DAMAGE_ERRORS = (
    pa.ArrowException,
    zlib.error,
    lzma.LZMAError,
    OSError,
    EOFError,
    ValueError,
    LookupError,
    TypeError,
    ArithmeticError,
    RecursionError,
)


class NativeFile(ABC):
    """An open Parquet or Avro file.

    Args:
        content: The file's bytes.
        plan: What the contracts say of the file, if it is read for a table.

    Attributes:
        title: The format's name in messages.
        magic: The bytes with which every such file starts.
        stored_schema: The schema of the batches, in the file's own types.
        leaves: How each type without parts in that schema is stored, in the schema's order.
        metadata: The keys and values that the file's writer left in it.
        has_variants: Whether some of the file's structs are variants.

    Raises:
        UnreadableFile: The file is damaged, or of another format. Reading may raise it too.
    """

    title: ClassVar[str]
    magic: ClassVar[bytes]

    stored_schema: pa.Schema
    leaves: Sequence[LeafEncoding]
    metadata: Mapping[str, bytes]
    has_variants = False

    def __init__(self, content: IO[bytes], plan: ReadingPlan = _NO_CONTRACT) -> None:
        self._content = content
        self._plan = plan
        head = read_head(content)
        if not head.startswith(self.magic):
            kind = detect_binary_kind(head) or detect_text_kind(head) or "text or unknown data"
            raise wrong_kind_error(kind, self.title)
        with self._report_damage():
            self._open()
        _check_schema(self.stored_schema)
        self._declared_types = self._find_declared_types(self.stored_schema.names)
        self._calendar = find_calendar(self.metadata, plan)

    @abstractmethod
    def _open(self) -> None:
        """Read the file's header or footer, and set `stored_schema`, `leaves` and `metadata`."""

    @abstractmethod
    def _read_batches(self) -> Iterator[pa.RecordBatch]:
        """Yield the records in batches of a few megabytes, in the file's own types."""

    def count(self) -> int:
        """Return the number of records. This reads the whole file, and so finds any damage."""
        with self._report_damage():
            return sum(map(len, self._read_batches()))

    def column_types(self) -> dict[str, Type]:
        """Return the type in which `read_records` gives each column."""
        empty_columns = [pa.nulls(0, column.type) for column in self.stored_schema]
        empty_batch = pa.record_batch(empty_columns, self.stored_schema)
        records = self._convert_batch(empty_batch, 0, [])
        return {name: field.kind for name, field in records.fields.items()}

    def read_records(self, notes: list[str]) -> Iterator[Records]:
        """Yield the records in batches, and add warnings about the file to `notes`."""
        first_number = 0
        for batch in self._read_undamaged_batches():
            yield self._convert_batch(batch, first_number, notes)
            first_number += len(batch)

    def _read_undamaged_batches(self) -> Iterator[pa.RecordBatch]:
        """Yield the file's batches, and raise UnreadableFile where the file is damaged."""
        with self._report_damage():
            yield from self._read_batches()

    @contextmanager
    def _report_damage(self) -> Iterator[None]:
        """Turn whatever a library raises for a damaged file into UnreadableFile."""
        try:
            yield
        except _DAMAGE_ERRORS as error:
            raise UnreadableFile(
                f"the {self.title} file is cut short or damaged. Deliver it again"
            ) from error

    def _find_declared_types(self, names: Sequence[str]) -> dict[str, Type]:
        """Return the contract's type for each of the file's column names that fills a column.

        The keys are the file's names, as in `{"Order ID": LONG}`. A few conversions depend on the
        declared type: bytes that are not UTF-8 are accepted for a BINARY column, for example.
        """
        columns = {column.name: column for column in (*self._plan.expected, *self._plan.columns)}
        matches = match_names(names, list(columns.values()))
        return {
            file_names[0]: columns[column_name].data_type
            for column_name, file_names in matches.items()
        }

    def _convert_batch(self, batch: pa.RecordBatch, first_number: int, notes: list[str]) -> Records:
        """Return a batch in the file's own types as records, in types that a contract can name.

        A row with text that is not valid UTF-8 is marked as unreadable in the records' `errors`. A
        column that cannot be converted at all raises UnreadableFile.

        Args:
            batch: The rows as the file stores them.
            first_number: The position of the batch's first record in the file.
            notes: The list to which warnings about the file are added.
        """
        records = Records(np.arange(first_number, first_number + len(batch)), {})
        leaves = iter(self.leaves)  # Each column's simplifier takes its own leaves from this.
        for name, stored in zip(batch.schema.names, batch.columns, strict=True):
            simplifier = ColumnSimplifier(
                leaves, self._calendar, self._declared_types.get(name), self.has_variants
            )
            try:
                values = simplifier.simplify(stored)
                records.fields[name] = self._build_field(name, values, stored.type)
            except (*_DAMAGE_ERRORS, InvalidJson) as error:
                cause = "has a type or a value that cannot be read"
                raise unreadable_column_error(name, cause) from error

            for row in simplifier.garbled_rows:
                reason = f'the column "{name}" has text that is not valid UTF-8'
                records.errors.setdefault(row, reason)
            note = (
                f'the nanoseconds of "{name}" were cut to microseconds, '
                "which is all that Delta holds."
            )
            if simplifier.has_cut_digits and note not in notes:
                notes.append(note)
        return records

    def _build_field(self, name: str, values: pa.Array, stored_type: pa.DataType) -> Field:
        """Return a column's simplified values as a field. A variant's JSON text is parsed.

        For a column that is declared to hold variants, the JSON stays text, because only the text
        tells JSON's null from no value.

        `values` comes from `ColumnSimplifier`, which has turned each of Parquet's VARIANT structs
        into JSON text. `stored_type` is the column's type before that, and shows whether it was
        such a struct.
        """
        declared_type = self._declared_types.get(name)
        stays_text = declared_type is not None and declared_type.contains("VARIANT")
        if self.has_variants and has_variant_layout(stored_type) and not stays_text:
            texts = values.to_pylist()
            return VariantField([decode_json(text) if text else text for text in texts])
        return Field(values, convert_from_arrow_type(values.type))


def unreadable_column_error(column: str, cause: str) -> UnreadableFile:
    """Return the error for a file with a column that cannot be read.

    Args:
        column: The column's name in the file.
        cause: What follows the name in the message, such as "has two fields of the same name".
    """
    return UnreadableFile(
        f'the column "{column}" {cause}. Write it as text, or leave it out of the file'
    )


def too_deep_error() -> UnreadableFile:
    """Return the error for a file whose columns are nested beyond the limit."""
    return UnreadableFile(f"the file's columns are nested more than {MAX_NESTING} levels deep")


def _check_schema(schema: pa.Schema) -> None:
    """Raise UnreadableFile if a file has too many columns, repeats a name, or nests too deep."""
    if len(schema) > MAX_COLUMNS:
        raise UnreadableFile(f"the file has {len(schema):,} columns; the limit is {MAX_COLUMNS:,}")
    names = [name.lower() for name in schema.names]
    if len(set(names)) < len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        raise UnreadableFile(
            f'two of the file\'s columns have the same name, "{repeated}". Rename one'
        )
    for column in schema:
        _check_nested_type(column.name, column.type, depth=0)


def _check_nested_type(column: str, data_type: pa.DataType, depth: int) -> None:
    """Raise UnreadableFile if a type within a column nests too deep, or repeats a field's name."""
    if depth > MAX_NESTING:
        raise too_deep_error()
    if isinstance(data_type, pa.BaseExtensionType):
        data_type = data_type.storage_type
    fields = [data_type.field(position) for position in range(data_type.num_fields)]
    if len({field.name for field in fields}) < len(fields):
        raise unreadable_column_error(column, "has two fields of the same name")
    for field in fields:
        _check_nested_type(column, field.type, depth + 1)
