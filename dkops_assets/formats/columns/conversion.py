"""Types a batch of records by the contract, noting what does not fit instead of dropping it.

`staging` calls `Converter.convert` for each batch. A value that does not fit its column is a
misfit: the column gets null, the record gets a fault, and the value is rescued, which means kept
as JSON in `_rescued_data`. Undeclared fields are rescued too.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import tzinfo
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dkops_assets.contracts.models.table import Column
from dkops_assets.contracts.types.arrow_types import convert_to_arrow_type
from dkops_assets.errors import LONGEST_SAMPLE
from dkops_assets.formats.arrays import as_mask, keep_where, replace_rows, spread_over_rows
from dkops_assets.formats.columns.name_matches import collect_matched_names
from dkops_assets.formats.columns.survey import Decisions, build_path_fields
from dkops_assets.formats.limits import NAMES_SHOWN
from dkops_assets.formats.plan import ReadingPlan
from dkops_assets.formats.records import Field, Records
from dkops_assets.formats.staged import (
    FAULTS,
    FILE_INDEX,
    LINE,
    MEMBER_SHIFT,
    POSITION,
    RECORD,
    UNREADABLE,
    Fault,
    absence_column,
)
from dkops_assets.formats.values.columns import (
    TypedColumn,
    join_json_members,
    read_column,
    write_json,
)
from dkops_assets.formats.values.model import Convention, JsonNumber
from dkops_assets.formats.values.reader import ValueReader
from dkops_assets.formats.values.texts import to_json_text
from dkops_assets.formats.values.zones import find_zone
from dkops_assets.graph.technical_columns import RESCUED

FAULTS_TYPE = pa.list_(pa.field("element", pa.struct({"rule": pa.int32(), "value": pa.string()})))
_SHOWN_OF_RECORD = 80  # characters of an unreadable record that a message shows


class Converter:
    """Types batches under one plan, into the columns that `formats.staged` describes."""

    def __init__(self, plan: ReadingPlan) -> None:
        self.plan = plan
        self.zone = find_zone(plan.time_zone)
        self._readers: dict[tuple[tuple[str, ...], Convention], ValueReader] = {}

    def convert(
        self,
        batch: Records,
        fields: Mapping[str, Field],
        decisions: Decisions,
        file_index: int,
        member_position: int,
    ) -> pa.RecordBatch:
        """Return the staged rows of a batch, one for each record.

        Args:
            batch: The records.
            fields: Their fields, as the file's survey names them.
            decisions: Which fields fill which columns, and how numbers and dates are written.
            file_index: The file's position in its delivery.
            member_position: The position of the batch's member in its archive.
        """
        columns = _BatchConversion(self, batch, fields, decisions).convert_values()
        columns[FILE_INDEX] = pa.array(np.full(len(batch), file_index, np.int32))
        # One number orders an archive's records: the member in the high bits, the record in the
        # low.
        columns[POSITION] = pa.array(batch.numbers + (member_position << MEMBER_SHIFT), pa.int64())
        if batch.lines is None:
            columns[LINE] = pa.nulls(len(batch), pa.int64())
        else:
            columns[LINE] = pa.array(batch.lines, pa.int64())
        # `carried` has the further columns that a stream supplies, which are staged unchanged.
        return pa.record_batch(columns | batch.carried)

    def get_reader(self, column: Column, convention: Convention) -> ValueReader:
        """Return the reader for a column's values. Columns that are written alike share one.

        `convention` is the decimal mark and the order of day and month in which the column is
        written.
        """
        key = (column.format, convention)
        if key not in self._readers:
            self._readers[key] = ValueReader(
                self.plan.source, self.plan.time_zone, convention, column.format
            )
        return self._readers[key]


def write_fields_as_json(fields: Mapping[str, Field], zone: tzinfo) -> pa.Array:
    """Return for each row a JSON object with all of the fields, also those that are null.

    Args:
        fields: At least one field. All have the same number of rows.
        zone: The time zone in which timestamps are written.
    """
    members = [(name, write_json(field, zone).fill_null("null")) for name, field in fields.items()]
    _, first_texts = members[0]
    return join_json_members(members, len(first_texts))


class _BatchConversion:
    """The work on one batch, which gathers its faults and its rescued values column by column."""

    def __init__(
        self,
        converter: Converter,
        batch: Records,
        fields: Mapping[str, Field],
        decisions: Decisions,
    ) -> None:
        self._converter = converter
        self._plan = converter.plan
        self._zone = converter.zone
        self._batch = batch
        self._size = len(batch)
        self._decisions = decisions
        self._fields = {**fields, **build_path_fields(decisions.path_values, len(batch))}
        self._errors = self._find_errors()
        # By row: the number of each rule that the record breaks, and the value to show for it.
        self._faults: dict[int, list[tuple[int, str | None]]] = defaultdict(list)
        # The keys of `_rescued_data`, each with its JSON text or null for every row.
        self._rescued = self._write_undeclared_fields()

    def convert_values(self) -> dict[str, pa.Array]:
        """Return the typed columns, then those that say what was rescued, is wrong or is absent.

        The latter are `_rescued_data`, each record's faults, its text for quarantine, and one flag
        for each column with a `default`, which is true where the record lacks that column.
        """
        columns = {}
        absences = {}
        for position, column in enumerate(self._plan.columns):
            columns[column.name], is_present = self._convert_column(position, column)
            if column.default is not None:
                absences[absence_column(position)] = pa.array(~is_present)
        record_texts = self._collect_record_texts()
        self._add_errors_to_faults(record_texts)
        columns[RESCUED] = join_json_members(self._rescued, self._size)
        columns[FAULTS] = spread_over_rows(self._faults, self._size, FAULTS_TYPE)
        columns[RECORD] = record_texts
        return columns | absences

    def _find_errors(self) -> dict[int, str]:
        """Return why records cannot be read, by row: the reader's reason, or a lack of columns."""
        rows = self._find_rows_without_columns()
        if not rows:
            return self._batch.errors
        expected = ", ".join(column.name for column in self._plan.columns[:NAMES_SHOWN])
        errors = dict.fromkeys(rows, f"has none of the declared columns ({expected})")
        return errors | self._batch.errors

    def _find_rows_without_columns(self) -> Sequence[int]:
        """Return the rows that have no declared column.

        A file is judged as a whole, so that is all rows or none. A stream's records are judged
        one by one.
        """
        # `plan.pull` is set if Spark has read the rows from a stream, and is None for a sender's
        # file.
        if not self._plan.pull or not self._plan.columns:
            return () if self._decisions.has_declared_column else range(self._size)
        has_column = np.zeros(self._size, bool)
        for names in self._decisions.names.values():
            for name in names:
                has_column |= self._fields[name].is_present()
            if has_column.all():
                return ()
        return list(np.flatnonzero(~has_column).tolist())

    def _write_undeclared_fields(self) -> list[tuple[str, pa.Array]]:
        """Return the name of each field that fills no column, with its values as JSON texts."""
        declared = collect_matched_names(self._decisions.names)
        return [
            (name, write_json(field, self._zone))
            for name, field in self._fields.items()
            if name not in declared
        ]

    def _convert_column(self, position: int, column: Column) -> tuple[pa.Array, np.ndarray]:
        """Type one column of the plan, and note its faults and rescued values.

        Returns:
            The typed values, and for each record whether it has the column at all.
        """
        convention = self._decisions.conventions.get(column.name, Convention())
        reader = self._converter.get_reader(column, convention)
        typed, is_present = self._read_best_fields(column, reader)
        values = typed.values
        if column.name in self._plan.partitions and column.data_type.kind in ("STRING", "BINARY"):
            # Delta stores an empty partition value as null.
            values = keep_where(values, pc.greater(pc.binary_length(values), 0))
        self._note_misfits(position, column, typed, reader)

        if not column.nullable and values.null_count:
            is_missing = as_mask(values.is_null())
            if column.default is not None:
                is_missing &= is_present  # The default will fill the others.
            for row in np.flatnonzero(is_missing).tolist():
                if row not in typed.misfits and row not in self._errors:
                    # `rule` gives one number that stands for both the fault and the column.
                    self._faults[row].append((Fault.MISSING.rule(position), None))
        return values, is_present

    def _note_misfits(
        self, position: int, column: Column, typed: TypedColumn, reader: ValueReader
    ) -> None:
        """Add a fault for each of a column's misfits, and rescue them and its undeclared fields.

        The undeclared fields are those inside a STRUCT's values that its type does not list. A
        misfit such as 01/02/2026, which could be read in two ways, gets the fault AMBIGUOUS.
        `position` is the column's index in the plan.
        """
        rescued = dict(typed.undeclared)
        for row, value in typed.misfits.items():
            if row in typed.clock_changes:
                fault = Fault.CLOCK_CHANGE
            elif reader.is_ambiguous(value, column.data_type):
                fault = Fault.AMBIGUOUS
            else:
                fault = Fault.MISFIT
            self._faults[row].append(
                (fault.rule(position), self._show_value(column, reader, value))
            )
            # For a text column a number's spelling matters, since the code 1.50 is not 1.5.
            if column.data_type.kind == "STRING" and isinstance(value, JsonNumber):
                value = value.text
            rescued[row] = to_json_text(value, self._zone)
        if rescued:
            self._rescued.append((column.name, spread_over_rows(rescued, self._size, pa.string())))

    def _read_best_fields(
        self, column: Column, reader: ValueReader
    ) -> tuple[TypedColumn, np.ndarray]:
        """Fill a column in each record from the best matching field that the record has.

        Where a record also has a lesser match, that field is rescued.

        Returns:
            The typed column, and for each record whether it has any of the fields.
        """
        names = self._decisions.names.get(column.name)
        if not names:
            nulls = pa.nulls(self._size, convert_to_arrow_type(column.data_type))
            return TypedColumn(nulls), np.zeros(self._size, bool)

        best_field = self._fields[names[0]]
        typed = read_column(best_field, column.data_type, reader)
        is_filled = best_field.is_present()
        for name in names[1:]:
            # A value from the file's path is used only where it is the best match.
            if name in self._decisions.path_values:
                continue
            lesser_field = self._fields[name]
            unused = keep_where(write_json(lesser_field, self._zone), pa.array(is_filled))
            self._rescued.append((name, unused))
            is_used = lesser_field.is_present() & ~is_filled
            if is_used.any():
                _copy_rows(read_column(lesser_field, column.data_type, reader), typed, is_used)
                is_filled = is_filled | is_used
        return typed, is_filled

    def _show_value(self, column: Column, reader: ValueReader, value: Any) -> str | None:
        """Return the start of a value for a message, or None if its column may not be quoted."""
        if column.name in self._plan.hidden:
            return None
        return reader.text_of(value)[:LONGEST_SAMPLE]

    def _collect_record_texts(self) -> pa.Array:
        """Return the text of each record that may go to quarantine, and null for the others.

        A record that has no text of its own is written as the JSON of its fields.
        """
        no_texts = pa.nulls(self._size, pa.string())
        # With `keeps_records`, a later check may still reject a valid record, so all texts are
        # kept.
        if self._plan.keeps_records:
            rows = np.arange(self._size)
        elif self._faults or self._errors:
            rows = np.array(sorted({*self._faults, *self._errors}))
        else:
            return no_texts

        # `read_texts` takes row numbers, and returns those records as written. Parquet has none.
        read_texts = self._batch.read_texts or no_texts.take
        texts = read_texts(rows)
        if texts.null_count and self._batch.fields:
            fields = {name: field.take(rows) for name, field in self._batch.fields.items()}
            texts = pc.coalesce(texts, write_fields_as_json(fields, self._zone))
        return replace_rows(no_texts, rows, texts)

    def _add_errors_to_faults(self, record_texts: pa.Array) -> None:
        """Make each unreadable record's error its first fault, quoting the record if allowed."""
        for row, error in self._errors.items():
            message = error
            if not self._plan.hides_records and record_texts[row].is_valid:
                message = f"{error}: {record_texts[row].as_py()[:_SHOWN_OF_RECORD]}"
            self._faults[row].insert(0, (UNREADABLE, message[:LONGEST_SAMPLE]))


def _copy_rows(source: TypedColumn, target: TypedColumn, is_copied: np.ndarray) -> None:
    """Copy the values, misfits and undeclared fields of the marked rows to another column."""
    rows = np.flatnonzero(is_copied)
    target.values = replace_rows(target.values, rows, source.values.take(rows))
    target.misfits |= {row: value for row, value in source.misfits.items() if is_copied[row]}
    target.undeclared |= {row: text for row, text in source.undeclared.items() if is_copied[row]}
    target.clock_changes |= {row for row in source.clock_changes if is_copied[row]}
