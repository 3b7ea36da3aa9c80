"""Reads the `_rescued_data` of one file's stored rows, as loading that file would today.

`filled_rows` brings the rows here, so this module needs no Spark. They pass twice. First a file's
values give signs of their decimal mark and date order, which together are its convention. Then they
are typed by the rules of `formats`. A `position` is a column's index in the plan.

A *sign* is a value with only one reading: `1,5` proves a decimal comma, and `31/01/2026` that the
day comes first. A row's `members` are the keys of its `_rescued_data`, each with its JSON text.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple

import pyarrow as pa

from dkops_assets.bronze.backfill.contract_edits import find_earlier_type
from dkops_assets.bronze.backfill.rescued_values import (
    fill_gaps,
    find_restored_type,
    restore_value,
    split_members,
)
from dkops_assets.bronze.backfill.stored_files import StoredFile
from dkops_assets.bronze.backfill.unfilled_columns import takes_default
from dkops_assets.bronze.ledger.file_readings import MARK_BITS, ORDER_BITS
from dkops_assets.contracts.models.table import Column
from dkops_assets.contracts.types.spark_types import STRING, TIME_KINDS, VARIANT, VOID
from dkops_assets.errors import LONGEST_SAMPLE
from dkops_assets.formats.columns.conventions import find_marks, find_orders
from dkops_assets.formats.columns.name_matches import match_names
from dkops_assets.formats.columns.shapes import find_shape, join_shapes
from dkops_assets.formats.columns.survey import settle_proofs
from dkops_assets.formats.json.decoding import InvalidJson, decode_json
from dkops_assets.formats.json.parsing import JsonField, JsonObjects
from dkops_assets.formats.plan import ReadingPlan
from dkops_assets.formats.records import Field
from dkops_assets.formats.staged import Fault, FieldSummary
from dkops_assets.formats.values.model import LIKELY_DOT, UNKNOWN, ClockChange, Convention, Misfit
from dkops_assets.formats.values.reader import TypedValue, ValueReader, choose_date_patterns
from dkops_assets.formats.values.texts import build_json_object
from dkops_assets.state.ledger.readings import FileReading, Readings


class StoredRow(NamedTuple):
    """What a row of the table has. The sequences follow the plan's columns."""

    number: int  # tells it from the other rows
    rescued: str
    values: Sequence[Any]  # None for null. Only a value that can gain fields is given in full.
    are_own: Sequence[bool]  # the value is neither null nor the column's default


@dataclass
class FilledRow:
    """What a row gains."""

    number: int
    rescued: str | None = None  # what stays in `_rescued_data`
    # By column's position, where a rescued value was taken.
    values: dict[int, Any] = field(default_factory=dict)
    # The rules that it breaks, and the values.
    faults: list[tuple[int, str | None]] = field(default_factory=list)


def unknown_convention_rule(plan: ReadingPlan, position: int) -> int:
    """Return the number of a column's rule for an ambiguous value in a forgotten file.

    Such a value has two readings, and the ledger no longer knows which its file showed. There is
    one rule for each column, after those of `typing_rules`.
    """
    return 1 + len(plan.columns) * len(Fault) + position


class RescuedFile:
    """Fills the plan's columns in the rows of one file.

    Args:
        file: What is known of the file.
        keys: By column, the keys of `_rescued_data` that can fill it, best first.
        plan: The columns to fill, and how the contracts say that values are read.
        readings: The ledger's memory of the columns when they were last filled.
        is_a_file: False for a stream's batch. Its records prove nothing for each other, so only
            settings count.
    """

    def __init__(
        self,
        file: StoredFile,
        keys: Mapping[str, tuple[str, ...]],
        plan: ReadingPlan,
        readings: Readings,
        is_a_file: bool,
    ) -> None:
        self._file = file
        self._plan = plan
        self._readings = readings
        self._is_a_file = is_a_file
        self._keys = [keys.get(column.name, ()) for column in plan.columns]
        self._types = {key: file.type_of(key, plan.source) for key in chain(*self._keys)}
        self._earlier_types = [find_earlier_type(readings, column) for column in plan.columns]
        # The decimal mark and the date order that a setting gives, if any. The file's reading in
        # the ledger comes first. Today's contract counts only if the file's values did not prove
        # exactly one mark or order. `marks` and `orders` have one bit for each that was proved.
        self._decimal = file.reading.decimal
        self._date_order = file.reading.date_order
        if not self._decimal and file.reading.marks not in MARK_BITS.values():
            self._decimal = plan.source.decimal
        if not self._date_order and file.reading.orders not in ORDER_BITS.values():
            self._date_order = plan.source.date_order
        # The marks, or the orders, that values prove.
        self._signs: list[set[str]] = [set() for _ in plan.columns]
        self._readers: dict[int, ValueReader] = {}

    @property
    def reading(self) -> FileReading:
        """The file's reading from the ledger, with the marks and orders that `add_signs` found."""
        marks, orders = self._collect_signs()
        return self._file.reading._replace(
            marks=sum(MARK_BITS[mark] for mark in marks),
            orders=sum(ORDER_BITS[order] for order in orders),
        )

    @property
    def needs_signs(self) -> bool:
        """Whether the rows must pass `add_signs` before any is filled."""
        return any(map(self._may_show_signs, range(len(self._keys))))

    def takes_default(self, position: int) -> bool:
        """Tell whether a row that has no value for the column at `position` gets its default."""
        column = self._plan.columns[position]
        if not takes_default(self._readings, column):
            return False
        # A record that has the field keeps its value, even if that is null.
        if self._keys[position] and self._plan.source.has_fixed_fields:
            return False
        in_every_record = match_names(self._file.reading.names, self._plan.columns)
        return column.name not in in_every_record and not self._has_own_values(position)

    def add_signs(self, rows: Sequence[StoredRow]) -> None:
        """Take note of the decimal marks and date orders that some of the file's rows prove."""
        rows_and_members = [(row, split_members(row.rescued)) for row in rows]
        for position in filter(self._may_show_signs, range(len(self._keys))):
            texts = []
            for row, members in rows_and_members:
                held = self._get_held_value(position, row, members)
                key = self._choose_key(position, members, held)
                if key is None or self._types[key] not in (STRING, VARIANT):
                    continue
                if members[key].startswith('"'):
                    texts.append(_parse_or_none(members[key]))
            is_number = self._plan.columns[position].data_type.is_number
            find_signs = find_marks if is_number else find_orders
            self._signs[position] |= find_signs(pa.array(texts, pa.string()))

    def fill(self, row: StoredRow) -> FilledRow | None:
        """Return what a row gains, or None if it has no rescued value for the columns.

        If `needs_signs` is true, all the file's rows must have passed `add_signs` first. A value
        that does not fit its column stays rescued, and is listed in the result's `faults`.
        """
        members = split_members(row.rescued)
        filled = FilledRow(row.number)
        for position, column in enumerate(self._plan.columns):
            held = self._get_held_value(position, row, members)
            key = self._choose_key(position, members, held)
            if key is None:
                continue
            text = members.pop(key)
            try:
                filled.values[position], left = self._read_value(position, key, text, held)
            except (Misfit, InvalidJson) as error:
                filled.values[position] = held
                left = text
                filled.faults.append(self._describe_misfit(position, text, error))
            if left:
                # What stays rescued goes under the column's name, if that key is free.
                left_key = key if column.name in members else column.name
                members[left_key] = left
        if not filled.values:
            return None
        filled.rescued = build_json_object(members.items()) if members else None
        return filled

    def _has_own_values(self, position: int) -> bool:
        """Tell whether a column already has values from this file that no rescued key outranks.

        A rescued key outranks them if it is the column's best key, and every record has it.
        """
        keys = self._keys[position]
        has_better_name = bool(keys) and keys[0] in self._file.reading.names
        return self._plan.columns[position].name in self._file.filled and not has_better_name

    def _get_held_value(self, position: int, row: StoredRow, members: Collection[str]) -> Any:
        """Return the value that a row keeps in a column, or None if a rescued value may fill it.

        That is usually the stored value. But a row may have got the column's default only because
        its value came under an alias that was not declared yet. Such a default counts as None.
        """
        column = self._plan.columns[position]
        if column.default is None or (row.are_own[position] and self._has_own_values(position)):
            return row.values[position]
        has_alias = any(key != column.name and key in members for key in self._keys[position])
        return None if has_alias else row.values[position]

    def _choose_key(self, position: int, members: Collection[str], held: Any) -> str | None:
        """Return the rescued key from which a row's column is filled, or None if there is none.

        A row that already has a value, `held`, can only gain fields of a STRUCT.
        """
        column = self._plan.columns[position]
        for key in self._keys[position]:
            if key not in members:
                continue
            if held is None:
                return key
            if key in (column.name, column.renamed_from) and column.data_type.contains("STRUCT"):
                return key
        return None

    def _read_value(self, position: int, key: str, text: str, held: Any) -> TypedValue:
        """Return a column's value from a rescued JSON text, and the part that stays rescued.

        Args:
            key: The key of `_rescued_data` under which `text` is kept.
            held: The row's stored value, or None. A stored value only gains the struct fields that
                it lacks. The column's earlier type tells which fields are new.

        Raises:
            Misfit: The value does not fit the column.
            InvalidJson: The text is not JSON.
        """
        reader = self._get_reader(position)
        target = self._plan.columns[position].data_type
        value = decode_json(text)
        type_in_file = self._types[key]
        if held is not None:
            return fill_gaps(reader, held, value, target, self._earlier_types[position])
        # A value that was JSON in its file is read as JSON. Any other, such as a Parquet date,
        # became JSON only when it was rescued, so it first gets back the type that it had.
        if type_in_file.contains("VARIANT"):
            return reader.read(value, target, is_json=True)
        return reader.read(restore_value(value, type_in_file), target, is_json=False)

    def _describe_misfit(
        self, position: int, text: str, error: Exception
    ) -> tuple[int, str | None]:
        """Return the rule that a rescued value breaks, and the value as a message may show it."""
        reader = self._get_reader(position)
        column = self._plan.columns[position]
        value = _parse_or_none(text)
        if isinstance(error, ClockChange):
            rule = Fault.CLOCK_CHANGE.rule(position)
        elif not reader.is_ambiguous(value, column.data_type):
            rule = Fault.MISFIT.rule(position)
        elif self._file.is_remembered:
            rule = Fault.AMBIGUOUS.rule(position)
        else:
            rule = unknown_convention_rule(self._plan, position)
        if column.name in self._plan.hidden:
            return rule, None
        shown = value if isinstance(value, str) else text
        return rule, shown[:LONGEST_SAMPLE]

    def _may_show_signs(self, position: int) -> bool:
        """Tell whether to search a column's rescued values for their decimal mark or date order.

        That is needed for a number or a date that a rescued key can fill, unless a setting or a
        date pattern already says how it is written. No value is looked at here.
        """
        column = self._plan.columns[position]
        kind = column.data_type
        if not self._is_a_file or not self._keys[position]:
            return False
        if kind.kind in TIME_KINDS:
            if self._date_order:
                return False
            return not choose_date_patterns(kind.kind, column.format, self._plan.source)
        return kind.is_number and not self._decimal

    def _collect_signs(self) -> tuple[set[str], set[str]]:
        """Return the decimal marks and the date orders that any of the file's columns proves."""
        reading = self._file.reading
        shown = set[str]().union(*self._signs)
        marks = {
            mark for mark, bit in MARK_BITS.items() if mark in shown or (reading.marks or 0) & bit
        }
        orders = {
            order for order, bit in ORDER_BITS.items() if order in shown or reading.orders & bit
        }
        return marks, orders

    def _get_reader(self, position: int) -> ValueReader:
        """Return the reader that types a column's values, which is made on first use.

        The column's signs decide its decimal mark or date order. If it has none, the contract's
        setting decides, and then the signs of the whole file.
        """
        if position not in self._readers:
            column = self._plan.columns[position]
            signs = self._signs[position]
            marks, orders = self._collect_signs()
            likely_mark = LIKELY_DOT if self._file.reading.likely_dot else UNKNOWN
            mark = self._decimal or settle_proofs(marks, likely_mark)
            order = self._date_order or settle_proofs(orders, UNKNOWN)
            if column.data_type.is_number:
                convention = Convention(mark=settle_proofs(signs, mark))
            else:
                convention = Convention(mark, settle_proofs(signs, order))
            self._readers[position] = ValueReader(
                self._plan.source, self._plan.time_zone, convention, column.format
            )
        return self._readers[position]


class RescuedShapes:
    """Finds the types that one file's rescued values show.

    They are needed for bare columns, whose contract leaves the inner types open, and for those that
    `merge_schema` adds. `fields` then holds what staging the file would have found, as
    `list_delivered_columns` takes it.
    """

    def __init__(self, file: StoredFile, known: Sequence[Column], plan: ReadingPlan) -> None:
        self._infers_numbers = plan.source.is_option_on("inferSchema")
        self._has_elements = plan.source.has_elements
        declared = chain(*match_names(file.reading.names, known).values())
        self.fields = {
            name: FieldSummary(file.type_of(name, plan.source)) for name in (*declared, *file.keys)
        }
        bare = match_names(self.fields, [column for column in known if column.data_type.is_bare])
        self._bare_keys = set(chain(*bare.values()))
        for summary in self.fields.values():
            summary.kind = find_restored_type(summary.kind)
            summary.shape = VOID if summary.kind in (STRING, VARIANT) else summary.kind
        # The keys that came as text or JSON, so that only their values can show a type.
        self._open_keys = [
            key for key in file.keys if file.type_of(key, plan.source) in (STRING, VARIANT)
        ]

    def add(self, rescued: Sequence[str]) -> None:
        """Widen the shapes in `fields` by some rows' `_rescued_data`."""
        parsed = [
            record if isinstance(record, dict) else {} for record in map(_parse_or_none, rescued)
        ]
        objects = JsonObjects(pa.array(rescued, pa.string()), parsed)
        for key in self._open_keys:
            summary = self.fields[key]
            values: Field = JsonField(key, objects)
            if summary.kind == STRING:
                values = Field(values.texts())
            holds_json = key in self._bare_keys
            shape = find_shape(values, self._infers_numbers, holds_json, self._has_elements)
            summary.shape = join_shapes([summary.shape or VOID, shape])


def _parse_or_none(text: str) -> Any:
    """Return the value of a JSON text, or None if the text is invalid."""
    try:
        return decode_json(text)
    except InvalidJson:
        return None  # it shows no sign and no shape, and is a misfit once it is read
