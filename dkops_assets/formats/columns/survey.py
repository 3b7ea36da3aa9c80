"""Notes what only a whole file can decide, as `staging` shows it the file batch by batch.

That is which field fills which column, the decimal mark, and the order of day and month. A proof
is a mark or an order that some value leaves no doubt about. A column's own proofs decide how it
is read. Where it has none, those of the file's other columns do.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from dkops_assets.contracts.models.table import MAX_COLUMNS, Column
from dkops_assets.contracts.names import extract_signs, simplify_name
from dkops_assets.contracts.types.spark_types import STRING, TIME_KINDS, VARIANT
from dkops_assets.formats.columns.conventions import find_marks, find_orders
from dkops_assets.formats.columns.name_matches import collect_matched_names, match_names
from dkops_assets.formats.columns.shapes import find_shape, join_shapes
from dkops_assets.formats.limits import UnreadableFile
from dkops_assets.formats.plan import ReadingPlan
from dkops_assets.formats.records import Field, Records
from dkops_assets.formats.staged import FieldSummary, StagedMember
from dkops_assets.formats.values.model import LIKELY_DOT, UNKNOWN, Convention
from dkops_assets.formats.values.reader import choose_date_patterns
from dkops_assets.formats.xml.fitting import get_text

PathValues = Mapping[str, str | None]


@dataclass(frozen=True)
class Decisions:
    """How to read a batch that has certain fields.

    Attributes:
        path_values: The fields that the file's path gives to every record.
        names: For each column, the names of the fields that can fill it, best first.
        conventions: For each column, its decimal mark and its order of day and month.
        has_declared_column: Whether some declared column occurs anywhere in the file.
    """

    path_values: PathValues
    names: Mapping[str, list[str]]
    conventions: Mapping[str, Convention]
    has_declared_column: bool


class Survey:
    """What one file, or one member of an archive, has shown so far.

    Args:
        plan: What the contracts say of the file.
        captured: The values from `columns_from_path`, which win over the file's own.
        in_folders: The values from `key=value` folders, which lose to the file's own.
        is_a_file: False for a stream's records. They prove nothing for each other, so only the
            contract's settings count.
    """

    def __init__(
        self,
        plan: ReadingPlan,
        captured: PathValues,
        in_folders: PathValues,
        is_a_file: bool = True,
    ) -> None:
        self._plan = plan
        self._captured = captured
        self._in_folders = in_folders
        self._is_a_file = is_a_file
        self._file_fields: dict[str, FieldSummary] = {}
        self._path_fields: dict[str, FieldSummary] = {}
        self._proofs_by_field: dict[str, set[str]] = {}
        self._names_by_column: dict[str, list[str]] = {}
        self._member = StagedMember()

    def add(self, batch: Records) -> None:
        """Take note of a batch's counts, names, proofs and shapes.

        Raises:
            UnreadableFile: The file has too many different fields.
        """
        readable_count = len(batch) - len(batch.errors)
        self._member.records += len(batch)
        self._member.readable += readable_count
        # `likely_dot` is false for a kind of file that usually has decimal commas: CSV with ";".
        if not batch.likely_dot:
            self._member.likely_dot = False
        self._member.padding = max(self._member.padding, batch.padding)

        fields = self.name_fields(batch)
        is_first = not self._file_fields and not self._path_fields
        if is_first or not fields.keys() <= self._file_fields.keys():
            self._add_names(fields)
        for name, field in fields.items():
            # A JSON record may lack a key. In other formats, every readable record has every field.
            count = int(field.is_present().sum()) if field.is_json else readable_count
            self._file_fields[name].count += count

        all_fields = fields | build_path_fields(self._choose_path_values(), 1)
        if self._is_a_file:
            for column in self._plan.columns:
                self._add_proofs(column, all_fields)
        # A shape is the type that an undeclared field's values show, in case it becomes a column.
        if self._plan.finds_shapes:
            self._add_shapes(all_fields)

    def name_fields(self, batch: Records) -> dict[str, Field]:
        """Return a batch's fields by the names under which they are matched to columns.

        A field with the name of a value from `columns_from_path` gets another name. So the path
        fills the column, and the file's own value is rescued.
        """
        captured_names = {name.lower() for name in self._captured}
        fields = {}
        for name, field in batch.fields.items():
            if name.lower() in captured_names:
                name = f"{name} (in the file)"
            fields[name] = field
        return fields

    def decide(self, field_names: Collection[str]) -> Decisions:
        """Return how to read a batch with these fields, by what the file has shown so far.

        `staging` asks before it types each batch, and again at the file's end. If an answer has
        changed by then, it types the whole file once more.
        """
        path_values = self._choose_path_values()
        file_convention = self._decide_file_convention()
        names = {}
        conventions = {}
        for column in self._plan.columns:
            candidates = self._names_by_column.get(column.name, ())
            present = [name for name in candidates if name in field_names or name in path_values]
            if not present:
                continue
            names[column.name] = present
            convention = self._decide_convention(column, file_convention)
            if convention:
                conventions[column.name] = convention

        declared_names = collect_matched_names(self._names_by_column)
        has_declared = not declared_names.isdisjoint(self._file_fields)
        return Decisions(path_values, names, conventions, has_declared or not self._plan.columns)

    def summarise(self) -> StagedMember:
        """Return the counts, fields, marks and orders that the file has shown."""
        member = self._member
        member.fields = self._file_fields | self._path_fields
        marks, orders = self._collect_file_proofs()
        member.marks = frozenset(marks)
        member.orders = frozenset(orders)
        file_order = settle_proofs(orders, UNKNOWN)
        orders_used = {
            settle_proofs(self._collect_proofs(column), file_order)
            for column in self._plan.columns
            if self._needs_date_order(column)
        }
        member.orders_used = frozenset(orders_used - {UNKNOWN})
        return member

    def _decide_file_convention(self) -> Convention:
        """Return the mark and order for a column without proofs: the contract's, or the file's.

        If neither gives a decimal mark, it is LIKELY_DOT for a kind of file that rarely has decimal
        commas. Otherwise a missing or contradictory proof gives UNKNOWN.
        """
        marks, orders = self._collect_file_proofs()
        assumed_mark = LIKELY_DOT if self._member.likely_dot else UNKNOWN
        mark = self._plan.source.decimal or settle_proofs(marks, assumed_mark)
        order = self._plan.source.date_order or settle_proofs(orders, UNKNOWN)
        return Convention(mark, order)

    def _decide_convention(self, column: Column, file_convention: Convention) -> Convention | None:
        """Return how a column's numbers or dates are written, or None if it can hold neither.

        The column's own proofs win over `file_convention`. A nested column always takes the file's.
        """
        kind = column.data_type
        if kind.is_number:
            return Convention(
                mark=settle_proofs(self._collect_proofs(column), file_convention.mark)
            )
        if kind.kind in TIME_KINDS:
            order = settle_proofs(self._collect_proofs(column), file_convention.order)
            return Convention(order=order)
        if kind.is_nested:
            return file_convention
        return None

    def _add_names(self, fields: Mapping[str, Field]) -> None:
        """Note the fields that are new to the file, and match all names to the columns again."""
        for name, field in fields.items():
            self._file_fields.setdefault(name, FieldSummary(field.kind))
        if len(self._file_fields) > MAX_COLUMNS:
            raise UnreadableFile(
                f"the records have over {MAX_COLUMNS:,} different keys. "
                "Put keys that are data under one key"
            )
        # JSON's keys have no order of their own, so they are sorted.
        # A field from JSON has the kind VARIANT.
        if any(summary.kind == VARIANT for summary in self._file_fields.values()):
            self._file_fields = dict(sorted(self._file_fields.items()))
        self._path_fields = {
            name: FieldSummary(STRING, from_path=True) for name in self._choose_path_values()
        }
        all_names = [*self._file_fields, *self._path_fields]
        self._names_by_column = match_names(all_names, self._plan.columns)

    def _choose_path_values(self) -> PathValues:
        """Return the path's values. A folder's value is left out if another field has its name."""
        if not self._in_folders:
            return self._captured
        taken = {simplify_name(name) for name in (*self._file_fields, *self._captured)}
        from_folders = {
            key: value for key, value in self._in_folders.items() if simplify_name(key) not in taken
        }
        return {**self._captured, **from_folders}

    def _add_proofs(self, column: Column, fields: Mapping[str, Field]) -> None:
        """Note the decimal marks or date orders that a batch's texts for one column prove."""
        if self._needs_decimal_mark(column):
            find_proofs = find_marks
        elif self._needs_date_order(column):
            find_proofs = find_orders
        else:
            return
        for name in self._list_filling_names(column):
            if name not in fields:
                continue
            texts = self._list_texts(fields[name])
            if texts is not None:
                self._proofs_by_field.setdefault(name, set()).update(find_proofs(texts))

    def _list_texts(self, field: Field) -> pa.Array | None:
        """Return a field's texts, with those of XML elements that also have attributes."""
        is_plain_text = field.array is not None and pa.types.is_string(field.array.type)
        if is_plain_text or not self._plan.source.has_elements:
            return field.texts()
        values, _ = field.distinct(np.flatnonzero(field.has_value()))
        return pa.array(map(get_text, values), pa.string()).drop_null()

    def _list_filling_names(self, column: Column) -> list[str]:
        """Return the names of the fields whose values end up in a column.

        That is only the best match, unless it is a JSON key, which each record may spell its way.

        For example, if some JSON records have "orderId" and others "order_id", both keys are
        returned. In a CSV file with both headers, only the better one is.
        """
        names = self._names_by_column.get(column.name, [])
        # A field from JSON has the kind VARIANT.
        json_keys = [
            name
            for name in names
            if name in self._file_fields and self._file_fields[name].kind == VARIANT
        ]
        # The best match is a JSON key, or there is no match at all.
        if names[:1] == json_keys[:1]:
            return json_keys
        return names[:1]

    def _needs_decimal_mark(self, column: Column) -> bool:
        """Tell whether a column holds numbers whose decimal mark the contract does not give."""
        return column.data_type.is_number and not self._plan.source.decimal

    def _needs_date_order(self, column: Column) -> bool:
        """Tell whether a column holds dates whose order or pattern the contract does not give."""
        kind = column.data_type.kind
        source = self._plan.source
        if kind not in TIME_KINDS or source.date_order:
            return False
        return not choose_date_patterns(kind, column.format, source)

    def _collect_proofs(self, column: Column) -> set[str]:
        """Return the decimal marks, or the date orders, that one column's values prove."""
        proofs: set[str] = set()
        for name in self._list_filling_names(column):
            proofs.update(self._proofs_by_field.get(name, ()))
        return proofs

    def _collect_file_proofs(self) -> tuple[set[str], set[str]]:
        """Return the decimal marks, and the date orders, that any of the file's columns proves."""
        marks: set[str] = set()
        orders: set[str] = set()
        for column in self._plan.columns:
            if column.data_type.is_number:
                marks.update(self._collect_proofs(column))
            else:
                orders.update(self._collect_proofs(column))
        return marks, orders

    def _add_shapes(self, fields: Mapping[str, Field]) -> None:
        """Widen the shape of each undeclared field, so that it also holds this batch's values."""
        # `Margin %` fills `margin` only until a later record has that very key. It is undeclared
        # from then on, and needs the shape of all its values. So it does not count as declared.
        # A name's signs are the characters such as `%` at its ends.
        declared: set[str] = set()
        for column_name, names in self._names_by_column.items():
            declared.update(
                name for name in names if extract_signs(name) == extract_signs(column_name)
            )
        # A bare column is an ARRAY, MAP or STRUCT without inner types. Its text cells hold JSON.
        bare_columns = [column for column in self._plan.expected if column.data_type.is_bare]
        holding_json = collect_matched_names(match_names(fields, bare_columns))
        infers_numbers = self._plan.source.is_option_on("inferSchema")
        has_elements = self._plan.source.has_elements

        for name, summary in (self._file_fields | self._path_fields).items():
            if name not in fields or name in declared:
                continue
            shape = find_shape(fields[name], infers_numbers, name in holding_json, has_elements)
            if summary.shape:
                shape = join_shapes([summary.shape, shape])
            summary.shape = shape


def build_path_fields(values: PathValues, size: int) -> dict[str, Field]:
    """Return a text field for each value from a file's path, repeated for `size` records."""
    return {
        name: Field(pa.array([value], pa.string()).take(np.zeros(size, int)))
        for name, value in values.items()
    }


def settle_proofs(proofs: Collection[str], if_silent: str) -> str:
    """Return the one decimal mark or date order that was proved, or UNKNOWN if both kinds were.

    Args:
        proofs: The marks, or the orders, that some values leave no doubt about.
        if_silent: The result if there are none.
    """
    if not proofs:
        return if_silent
    if len(proofs) == 1:
        return next(iter(proofs))
    return UNKNOWN
