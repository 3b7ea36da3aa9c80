"""Notes what a whole file decides: which field fills which column, the decimal mark, and the order of day and month.

A column's own values decide its mark and order. Where they are silent, the file's other columns do.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from dkops_assets.contracts.models.table import MAX_COLUMNS, Column
from dkops_assets.contracts.names import loose, signs
from dkops_assets.contracts.types.spark_types import STRING, TIMES, VARIANT
from dkops_assets.formats.columns.conventions import find_marks, find_orders
from dkops_assets.formats.columns.name_matches import match_names
from dkops_assets.formats.columns.shapes import find_shape, join_shapes
from dkops_assets.formats.limits import UnreadableFile
from dkops_assets.formats.plan import ReadingPlan
from dkops_assets.formats.records import Field, Records
from dkops_assets.formats.staged import FieldSummary, StagedMember
from dkops_assets.formats.values.model import LIKELY_DOT, UNKNOWN, Convention
from dkops_assets.formats.values.reader import patterns_for

PathValues = Mapping[str, str | None]


@dataclass(frozen=True)
class Decisions:
    """How to read a batch that has certain fields."""

    path_values: PathValues  # fields that every record has, beside its own
    names: Mapping[str, list[str]]  # by column: the fields that can fill it, best first
    conventions: Mapping[str, Convention]  # by column
    has_declared_column: bool  # somewhere in the file


class Survey:
    """Of one file, or of one member of an archive.

    Args:
        plan: What the contracts say.
        captured: The values from `columns_from_path`, which win over the file's own.
        in_folders: The values from `key=value` folders, which lose to the file's own.
        is_a_file: False for a stream's records. They prove nothing for each other, so only settings count.
    """

    def __init__(
        self,
        plan: ReadingPlan,
        captured: PathValues,
        in_folders: PathValues,
        is_a_file: bool = True,
    ) -> None:
        self._plan, self._captured, self._in_folders, self._is_a_file = (
            plan,
            captured,
            in_folders,
            is_a_file,
        )
        self._own: dict[str, FieldSummary] = {}
        self._from_path: dict[str, FieldSummary] = {}
        self._signs: dict[
            str, set[str]
        ] = {}  # by field: the marks, or the orders, that its values prove
        self._member = StagedMember()
        self._matched: dict[str, list[str]] = {}

    def add(self, batch: Records) -> None:
        """Take note of a batch. Raises UnreadableFile if the file has too many different fields."""
        self._member.records += len(batch)
        self._member.readable += len(batch) - len(batch.errors)
        self._member.likely_dot = self._member.likely_dot and batch.likely_dot
        own = self.own_fields(batch)
        is_first = not self._own and not self._from_path
        if is_first or not own.keys() <= self._own.keys():
            self._add_names(own)
        path_values = self._path_values()
        fields = own | path_fields(path_values, 1)
        for name, given in own.items():
            self._own[name].count += (
                int(given.is_present().sum()) if given.is_json else len(batch) - len(batch.errors)
            )
        for column in self._plan.columns if self._is_a_file else ():
            self._add_signs(column, fields)
        if self._plan.finds_shapes:
            self._add_shapes(fields)

    def own_fields(self, batch: Records) -> dict[str, Field]:
        """Return a batch's fields. One that has the name of a captured value gets another, and is rescued."""
        taken = {name.lower() for name in self._captured}
        return {
            f"{name} (in the file)" if name.lower() in taken else name: f
            for name, f in batch.fields.items()
        }

    def decide(self, own_names: Collection[str]) -> Decisions:
        """Return how to read a batch with these fields, by what the file has shown so far."""
        path_values = self._path_values()
        marks, orders = self._all_signs()
        silent_mark = LIKELY_DOT if self._member.likely_dot else UNKNOWN
        file_mark = self._plan.source.decimal or settle_signs(marks, silent_mark)
        file_order = self._plan.source.date_order or settle_signs(orders, UNKNOWN)
        names, conventions = {}, {}
        for column in self._plan.columns:
            found = [
                name
                for name in self._matched.get(column.name, ())
                if name in own_names or name in path_values
            ]
            if not found:
                continue
            names[column.name] = found
            kind, signs = column.data_type, self._signs_of(column)
            if kind.is_number:
                conventions[column.name] = Convention(mark=settle_signs(signs, file_mark))
            elif kind.kind in TIMES:
                conventions[column.name] = Convention(order=settle_signs(signs, file_order))
            elif kind.is_nested:
                conventions[column.name] = Convention(file_mark, file_order)
        has_declared = any(name in self._own for found in self._matched.values() for name in found)
        return Decisions(path_values, names, conventions, has_declared or not self._plan.columns)

    def summary(self) -> StagedMember:
        """Return what the file has shown."""
        member = self._member
        member.fields = self._own | self._from_path
        member.marks, member.orders = map(frozenset, self._all_signs())
        file_order = settle_signs(member.orders, UNKNOWN)
        used = {
            settle_signs(self._signs_of(column), file_order)
            for column in self._plan.columns
            if self._is_dated(column)
        }
        member.orders_used = frozenset(used - {UNKNOWN})
        return member

    def _add_names(self, own: Mapping[str, Field]) -> None:
        for name, given in own.items():
            self._own.setdefault(name, FieldSummary(given.kind))
        if len(self._own) > MAX_COLUMNS:
            raise UnreadableFile(
                f"the records have over {MAX_COLUMNS:,} different keys. Put keys that are data under one key"
            )
        if any(
            summary.kind == VARIANT for summary in self._own.values()
        ):  # JSON's keys have no order of their own
            self._own = dict(sorted(self._own.items()))
        self._from_path = {
            name: FieldSummary(STRING, from_path=True) for name in self._path_values()
        }
        self._matched = match_names([*self._own, *self._from_path], self._plan.columns)

    def _path_values(self) -> PathValues:
        if not self._in_folders:
            return self._captured
        taken = {loose(name) for name in (*self._own, *self._captured)}
        return {
            **self._captured,
            **{key: value for key, value in self._in_folders.items() if loose(key) not in taken},
        }

    def _add_signs(self, column: Column, fields: Mapping[str, Field]) -> None:
        if self._is_numbered(column):
            find_signs = find_marks
        elif self._is_dated(column):
            find_signs = find_orders
        else:
            return
        for name in self._filling(column):
            texts = fields[name].texts() if name in fields else None
            if texts is not None:
                self._signs.setdefault(name, set()).update(find_signs(texts))

    def _filling(self, column: Column) -> list[str]:
        """Return the fields whose values fill a column. JSON records may spell one key in several ways."""
        names = self._matched.get(column.name, [])
        spellings = [
            name for name in names if name in self._own and self._own[name].kind == VARIANT
        ]
        return spellings if names[:1] == spellings[:1] else names[:1]

    def _is_numbered(self, column: Column) -> bool:
        """Tell whether a column's values have a decimal mark that no setting gives."""
        return column.data_type.is_number and not self._plan.source.decimal

    def _is_dated(self, column: Column) -> bool:
        """Tell whether a column's values have an order of day and month that no setting gives."""
        kind, source = column.data_type.kind, self._plan.source
        return (
            kind in TIMES
            and not source.date_order
            and not patterns_for(kind, column.format, source)
        )

    def _signs_of(self, column: Column) -> set[str]:
        return {sign for name in self._filling(column) for sign in self._signs.get(name, ())}

    def _all_signs(self) -> tuple[set[str], set[str]]:
        """Return the decimal marks and the date orders that any of the file's columns proves."""
        marks: set[str] = set()
        orders: set[str] = set()
        for column in self._plan.columns:
            found = marks if column.data_type.is_number else orders
            found.update(self._signs_of(column))
        return marks, orders

    def _add_shapes(self, fields: Mapping[str, Field]) -> None:
        # `Margin %` fills `margin` only until a later record has that key, and then needs the shape of all its values.
        declared = {
            name
            for column, names in self._matched.items()
            for name in names
            if signs(name) == signs(column)
        }
        bare = _all_names(
            match_names(
                fields, [column for column in self._plan.expected if column.data_type.is_bare]
            )
        )
        infers_numbers = self._plan.source.enabled("inferSchema")
        for name, summary in (self._own | self._from_path).items():
            if name in fields and name not in declared:
                shape = find_shape(fields[name], infers_numbers, holds_json=name in bare)
                summary.shape = join_shapes([summary.shape, shape]) if summary.shape else shape


def path_fields(values: PathValues, size: int) -> dict[str, Field]:
    """Return fields that give each of so many records the same values."""
    return {
        name: Field(pa.array([value], pa.string()).take(np.zeros(size, int)))
        for name, value in values.items()
    }


def settle_signs(signs: Collection[str], if_silent: str) -> str:
    """Return the mark or order that the signs show. Signs of both kinds settle nothing."""
    if not signs:
        return if_silent
    return next(iter(signs)) if len(signs) == 1 else UNKNOWN


def _all_names(matched: Mapping[str, Iterable[str]]) -> set[str]:
    return {name for names in matched.values() for name in names}
