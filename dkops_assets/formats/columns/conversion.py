"""Types a batch of records by the contract, noting what does not fit instead of dropping it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dkops_assets.contracts.models.table import Column
from dkops_assets.contracts.types.arrow_types import arrow_type
from dkops_assets.formats.arrays import as_mask, keep_where, replace_rows, spread
from dkops_assets.formats.columns.survey import Decisions, path_fields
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
from dkops_assets.formats.values.columns import TypedColumn, join_members, read_column, write_json
from dkops_assets.formats.values.model import Convention, JsonNumber
from dkops_assets.formats.values.reader import ValueReader
from dkops_assets.formats.values.texts import json_text
from dkops_assets.formats.values.zones import find_zone
from dkops_assets.graph.technical_columns import RESCUED

FAULTS_TYPE = pa.list_(pa.field("element", pa.struct({"rule": pa.int32(), "value": pa.string()})))
LONGEST_SAMPLE = 300  # characters of a value that a message shows
_SHOWN_OF_RECORD = 80
_NAMES_SHOWN = 8


class Converter:
    """Gives every batch that is read under one plan the same columns, which `staged` describes."""

    def __init__(self, plan: ReadingPlan) -> None:
        self.plan = plan
        self.zone = find_zone(plan.time_zone)
        self._readers: dict[tuple[tuple[str, ...], Convention], ValueReader] = {}

    def convert(
        self, batch: Records, own: Mapping[str, Field], decisions: Decisions, file: int, member: int
    ) -> pa.RecordBatch:
        """Return the staged rows of a batch.

        Args:
            batch: The records.
            own: Their fields, as the file's survey names them.
            decisions: What that survey has decided for them.
            file: The file's position in its delivery.
            member: The position in its archive.
        """
        staged = _BatchConversion(self, batch, own, decisions).stage_values()
        staged[FILE_INDEX] = pa.array(np.full(len(batch), file, np.int32))
        staged[POSITION] = pa.array(batch.numbers + (member << MEMBER_SHIFT), pa.int64())
        staged[LINE] = (
            pa.nulls(len(batch), pa.int64())
            if batch.lines is None
            else pa.array(batch.lines, pa.int64())
        )
        return pa.record_batch(staged | batch.carried)

    def reader_for(self, column: Column, convention: Convention) -> ValueReader:
        key = (column.format, convention)
        if key not in self._readers:
            self._readers[key] = ValueReader(
                self.plan.source, self.plan.time_zone, convention, column.format
            )
        return self._readers[key]


class _BatchConversion:
    """The work on one batch, which gathers its faults and its rescued values column by column."""

    def __init__(
        self, converter: Converter, batch: Records, own: Mapping[str, Field], decisions: Decisions
    ) -> None:
        self._converter, self._plan = converter, converter.plan
        self._batch, self._size, self._decisions = batch, len(batch), decisions
        self._fields = {**own, **path_fields(decisions.path_values, len(batch))}
        self._errors = self._find_errors()
        self._faults: dict[int, list[tuple[int, str | None]]] = defaultdict(
            list
        )  # by row: rules and values
        self._rescued = self._find_undeclared()  # keys, and their JSON for each row

    def stage_values(self) -> dict[str, pa.Array]:
        """Return the typed columns, and those that say what was rescued and what is wrong."""
        staged, absences = {}, {}
        for position, column in enumerate(self._plan.columns):
            staged[column.name], is_present = self._convert_column(position, column)
            if column.default is not None:
                absences[absence_column(position)] = pa.array(~is_present)
        texts = self._record_texts()
        self._note_errors(texts)
        faults = spread(self._faults, self._size, FAULTS_TYPE)
        return (
            staged
            | {RESCUED: join_members(self._rescued, self._size), FAULTS: faults, RECORD: texts}
            | absences
        )

    def _find_errors(self) -> dict[int, str]:
        """Return why records cannot be read, by row."""
        lacking = self._find_rows_without_columns()
        if not lacking:
            return self._batch.errors
        expected = ", ".join(column.name for column in self._plan.columns[:_NAMES_SHOWN])
        return (
            dict.fromkeys(lacking, f"has none of the declared columns ({expected})")
            | self._batch.errors
        )

    def _find_rows_without_columns(self) -> Sequence[int]:
        """Return the rows that have no declared column. A file is judged as a whole, and a pull record by record."""
        if not self._plan.pull or not self._plan.columns:
            return () if self._decisions.has_declared_column else range(self._size)
        has_column = np.zeros(self._size, bool)
        for names in self._decisions.names.values():
            for name in names:
                has_column |= self._fields[name].is_present()
            if has_column.all():
                return ()
        return list(np.flatnonzero(~has_column).tolist())

    def _find_undeclared(self) -> list[tuple[str, pa.Array]]:
        declared = {name for names in self._decisions.names.values() for name in names}
        undeclared = [name for name in self._fields if name not in declared]
        return [(name, write_json(self._fields[name], self._converter.zone)) for name in undeclared]

    def _convert_column(self, position: int, column: Column) -> tuple[pa.Array, np.ndarray]:
        """Return a column's typed values, and which records have the column at all."""
        convention = self._decisions.conventions.get(column.name, Convention())
        reader = self._converter.reader_for(column, convention)
        typed, is_present = self._read_first_present(column, reader)
        values = typed.values
        if column.name in self._plan.partitions and column.data_type.kind in ("STRING", "BINARY"):
            values = keep_where(values, pc.greater(pc.binary_length(values), 0))

        rescued = dict(typed.undeclared)
        for row, value in typed.misfits.items():
            fault = (
                Fault.AMBIGUOUS if reader.is_ambiguous(value, column.data_type) else Fault.MISFIT
            )
            self._faults[row].append((fault.rule(position), self._sample(column, reader, value)))
            is_long_code = column.data_type.kind == "STRING" and isinstance(
                value, JsonNumber
            )  # 1.50 is not 1.5
            rescued[row] = json_text(value.text if is_long_code else value, self._converter.zone)
        if rescued:
            self._rescued.append((column.name, spread(rescued, self._size, pa.string())))

        if not column.nullable and values.null_count:
            is_missing = as_mask(values.is_null())
            if column.default is not None:
                is_missing &= is_present
            for row in np.flatnonzero(is_missing).tolist():
                if row not in typed.misfits and row not in self._errors:
                    self._faults[row].append((Fault.MISSING.rule(position), None))
        return values, is_present

    def _read_first_present(
        self, column: Column, reader: ValueReader
    ) -> tuple[TypedColumn, np.ndarray]:
        """Fill a column from the best of its fields that each record has. A lesser one beside it is rescued."""
        names: Sequence[str] = self._decisions.names.get(column.name, ())
        if not names:
            return TypedColumn(pa.nulls(self._size, arrow_type(column.data_type))), np.zeros(
                self._size, bool
            )
        best = self._fields[names[0]]
        typed, is_filled = read_column(best, column.data_type, reader), best.is_present()
        for name in names[1:]:
            if name in self._decisions.path_values:
                continue
            lesser = self._fields[name]
            self._rescued.append(
                (name, keep_where(write_json(lesser, self._converter.zone), pa.array(is_filled)))
            )
            is_its_turn = lesser.is_present() & ~is_filled
            if is_its_turn.any():
                _take_rows(typed, read_column(lesser, column.data_type, reader), is_its_turn)
                is_filled = is_filled | is_its_turn
        return typed, is_filled

    def _sample(self, column: Column, reader: ValueReader, value: Any) -> str | None:
        if column.name in self._plan.hidden:
            return None
        return reader.text_of(value)[:LONGEST_SAMPLE]

    def _record_texts(self) -> pa.Array:
        """Return the text of each record that quarantine may come to hold, and null for the others."""
        nothing = pa.nulls(self._size, pa.string())
        if self._plan.keeps_records:
            rows = np.arange(self._size)
        elif self._faults or self._errors:
            rows = np.array(sorted({*self._faults, *self._errors}))
        else:
            return nothing
        texts = self._batch.read_texts(rows) if self._batch.read_texts else nothing.take(rows)
        if texts.null_count and self._batch.fields:
            texts = pc.coalesce(texts, self._fields_as_json(rows))
        return replace_rows(nothing, rows, texts)

    def _fields_as_json(self, rows: np.ndarray) -> pa.Array:
        members = []
        for name, given in self._batch.fields.items():
            texts = write_json(given.take(rows), self._converter.zone)
            members.append((name, texts.fill_null("null")))
        return join_members(members, len(rows))

    def _note_errors(self, texts: pa.Array) -> None:
        """Make each unreadable record's error its first fault, with the start of its text if that may be shown."""
        for row, error in self._errors.items():
            text = None if self._plan.hides_records else texts[row].as_py()
            shown = error if text is None else f"{error}: {text[:_SHOWN_OF_RECORD]}"
            self._faults[row].insert(0, (UNREADABLE, shown[:LONGEST_SAMPLE]))


def _take_rows(column: TypedColumn, other: TypedColumn, is_taken: np.ndarray) -> None:
    """Give a column the other's values, misfits and undeclared fields in some rows."""
    rows = np.flatnonzero(is_taken)
    column.values = replace_rows(column.values, rows, other.values.take(rows))
    column.misfits |= {row: value for row, value in other.misfits.items() if is_taken[row]}
    column.undeclared |= {row: text for row, text in other.undeclared.items() if is_taken[row]}
