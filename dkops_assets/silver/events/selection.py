"""Applies a promotion's `filter`, `explode` and `select` to one source's rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from dkops_assets.contracts.models.feeds import Cdc
from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.contracts.types.spark_types import Type, quote_name
from dkops_assets.engine.frames import types_of
from dkops_assets.engine.sql import any_of, enclosed, is_one_of, row_json
from dkops_assets.errors import EngineError
from dkops_assets.graph import technical_columns as technical
from dkops_assets.graph.feed_columns import keeps_lines
from dkops_assets.graph.model import Entity
from dkops_assets.graph.sql.parser import names_read
from dkops_assets.graph.technical_columns import (
    BATCH,
    FILE_ID,
    INGESTED_DATE,
    IS_DELETED,
    SOURCE_FILE,
    TOMBSTONE,
)
from dkops_assets.silver.events import exploded_lines as lines
from dkops_assets.silver.events.guarded_expressions import (
    computed,
    guarded,
    only_value_read,
    raises,
)
from dkops_assets.silver.partial_updates.filter_guard import UNDECIDED, undecided_condition
from dkops_assets.silver.partial_updates.markers import is_marker
from dkops_assets.tables.snapshot import Snapshot
from dkops_assets.validation.verdict import wrong_shape

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

KEPT, RECORD = "__kept", "__record"
ORIGIN = {name: f"_{name}" for name in (SOURCE_FILE, INGESTED_DATE, BATCH, technical.LOAD, FILE_ID)}
Failure = tuple[str, EngineError]  # a selected column, and what Spark says of it


class Selection:
    """Its frames have the columns that the source offers, and helpers whose names start with two underscores."""

    def __init__(
        self, entity: Entity, contract: IngestionContract, source: Entity, rows: Snapshot
    ) -> None:
        self._entity, self._contract, self._engine = entity, contract, rows.engine
        self.source_types = {name.lower(): kind for name, kind in rows.types.items()}
        self._line = [contract.line_name] if contract.line_name else []
        if any(name in self.source_types for name in self._line):
            problem = f'explode: {source.name} already has a column "{contract.line_name}".'
            raise wrong_shape(entity.name, [problem], "Give the element another name.")
        available = [*self.source_types, *self._line]
        self.selected = {
            name.lower(): guarded(text, available) for name, text in contract.select.items()
        }
        self._reads = {name.lower(): names_read(text) for name, text in contract.select.items()}
        of_source = self._engine.privacy.hidden(source)
        of_source |= of_source.computed_by(contract.explode)
        self.hidden = (
            self._engine.privacy.hidden(entity) | of_source | of_source.computed_by(contract.select)
        )
        self._passed = [
            name for name in (*rows.types, *self._line) if name.lower() not in self.selected
        ]
        self._record = row_json(
            name for name in rows.types if name not in (BATCH, *technical.ARRIVAL)
        )
        self.cdc = contract.cdc or Cdc()
        self._present = {*self.source_types, *self.selected}
        self.undecided = undecided_condition(entity.table, contract, self.source_types)

    def apply(self, rows: DataFrame) -> DataFrame:
        """Nothing is computed for a row that the filter drops: it may be there to keep a cast from failing."""
        rows = self._prepared(rows)
        helpers = [
            KEPT,
            RECORD,
            *ORIGIN.values(),
            "__file",
            "__row",
            *(lines.HELPERS if self._line else ()),
        ]
        helpers += [UNDECIDED] if self.undecided else []
        columns, flags = [*helpers, *map(quote_name, self._passed)], []
        for index, (name, (value, failed, sample)) in enumerate(self.selected.items()):
            if failed:
                flag = f"__failed{index}"
                flags.append(
                    f"CASE WHEN {self._is_due(name)} THEN {failed} ELSE false END AS {flag}"
                )
                columns += [
                    flag,
                    f"CASE WHEN {flag} THEN {sample or 'CAST(NULL AS STRING)'} END AS __on{index}",
                ]
                value = value.replace(failed, flag)  # so that a row is tried once
            columns.append(f"CASE WHEN {self._is_due(name)} THEN {value} END AS {quote_name(name)}")
        if self._contract.keep_previous and self._contract.keep_previous.markers:
            columns += [f"{sql} AS {alias}" for alias, sql in self.raw_values.values()]
        return (rows.selectExpr("*", *flags) if flags else rows).selectExpr(*columns)

    @property
    def raw_values(self) -> dict[str, tuple[str, str]]:
        """For each selected column that is computed from one value: a helper's name, and that value as text."""
        found = {
            name.lower(): only_value_read(text, self.source_types)
            for name, text in self._contract.select.items()
        }
        return {
            name: (f"__given{index}", sql) for index, (name, sql) in enumerate(found.items()) if sql
        }

    def types(self, rows: DataFrame) -> dict[str, Type]:
        """Spark may refuse a guard where it wants a constant. Any failure of that column then stops the run."""
        with suppress(EngineError), self._engine.errors():
            return types_of(self.apply(rows))
        for name, text in self._contract.select.items():
            if self.error_of(lambda: self._prepared(rows.limit(0)), self.selected[name.lower()][0]):
                self.selected[name.lower()] = enclosed(text), None, None
        return types_of(self.apply(rows))

    def failure(self, rows: DataFrame) -> Failure | None:
        """The first selected column that Spark cannot compute for a row that the filter keeps."""
        if self.error_of(lambda: self._prepared(rows, lets_deletes_pass=False), KEPT):
            return None  # the source, the filter or the array is at fault
        # The column that marks a delete comes first, since the others cannot be tried without it.
        for name in sorted(
            self._contract.select, key=lambda name: name.lower() != self.delete_column
        ):
            value = (
                f"CASE WHEN {self._is_due(name.lower())} THEN {self.selected[name.lower()][0]} END"
            )
            if error := self.error_of(lambda: self._prepared(rows), value):
                return name, error
        return None

    def error_of(self, frame: Callable[[], DataFrame], value: str) -> EngineError | None:
        try:
            with self._engine.errors_of(self._entity):
                frame().selectExpr(f"{value} AS __value").selectExpr(
                    f"max({computed('__value')})"
                ).collect()
        except EngineError as error:
            return error
        return None

    @property
    def has_operations(self) -> bool:
        contract = self._contract
        is_implied = (
            contract.traits.expects_operations and BATCH in self.source_types and not self.tombstone
        )
        is_offered = self.cdc.op_col.lower() in self._present and not contract.snapshot_col
        return contract.traits.takes_operations and bool(contract.cdc or is_offered or is_implied)

    @property
    def tombstone(self) -> str | None:
        """True for a Kafka message that deletes its key."""
        is_read = self._contract.traits.takes_operations and {TOMBSTONE, BATCH} <= set(
            self.source_types
        )
        return f"coalesce({TOMBSTONE}, false)" if is_read else None

    @property
    def delete_column(self) -> str | None:
        """In lower case, the source's or selected column that tells a delete."""
        if self.has_operations:
            return self.cdc.op_col.lower()
        # A row that the Silver upstream marks as deleted is a delete, unless this one carries the mark along.
        declares = self._entity.table.column(IS_DELETED) and not self._contract.traits.marks_deletes
        is_marked = IS_DELETED in self._present and BATCH not in self.source_types
        is_mentioned = any(IS_DELETED in read for read in self._reads.values())
        return IS_DELETED if is_marked and not (is_mentioned or declares) else None

    def is_delete(self, value: str) -> str:
        codes = self.cdc.delete + self.cdc.truncate
        return is_operation(value, codes) if self.has_operations else f"coalesce({value}, false)"

    def _is_due(self, name: str) -> str:
        if name == (self._contract.snapshot_col or "").lower():
            return "true"  # a snapshot counts even if the filter drops all its rows
        return f"{KEPT} AND {lines.IS_LINE}" if self._reads[name].intersection(self._line) else KEPT

    def _prepared(self, rows: DataFrame, lets_deletes_pass: bool = True) -> DataFrame:
        """The source's columns, with the filter's verdict and where each row came from. One row a line, if any."""
        types = self.source_types
        helpers = [*self._verdict(lets_deletes_pass), f"{self._record} AS {RECORD}"]
        helpers += [
            f"{name if name in types else 'CAST(NULL AS STRING)'} AS {alias}"
            for name, alias in ORIGIN.items()
        ]
        # Without Bronze's arrival order, the row's content breaks a tie, so that it is always broken alike.
        by_content = f"xxhash64({self._record})"
        by_time = (
            "unix_micros(CAST(_ingested_at AS TIMESTAMP))"
            if technical.INGESTED_AT in types
            else "0L"
        )
        file, row = (FILE_ID, technical.ROW) if technical.ROW in types else ("NULL", "NULL")
        helpers += [
            f"coalesce({file}, {by_time}) AS __file",
            f"coalesce({row}, {by_content}) AS __row",
        ]
        rows = rows.selectExpr("*", *helpers)
        for name, array in self._contract.explode.items():
            due = f"CASE WHEN {KEPT} THEN {enclosed(array)} END"
            rows = lines.spread(
                self._entity.name, rows, name, due, RECORD, partial(self._is_left_out, array)
            )
        return rows

    def _is_left_out(self, sql: str, array: str, kind: Type) -> str:
        """Whether the source sent, for the exploded array or the text that it is parsed from, what keeps the lines."""
        if not ((keep := self._contract.keep_previous) and keeps_lines(self._contract)):
            return "false"
        is_marked = (
            is_marker(array, kind, only_value_read(sql, self.source_types), keep.markers)
            if keep.markers
            else None
        )
        return str(any_of([is_marked, f"{array} IS NULL" if None in keep.when else "false"]))

    def _verdict(self, lets_deletes_pass: bool) -> list[str]:
        """Return the helper columns that hold what the filter says of a row.

        A delete may carry only its key, so a filter that is null for it keeps it. A partial update that the filter
        cannot judge is kept too, to be found invalid.
        """
        if not self._contract.filter:
            return [f"true AS {KEPT}"]
        is_delete = any_of(
            [self._marks_a_delete() if lets_deletes_pass else "false", self.tombstone]
        )
        kept = f"coalesce({enclosed(self._contract.filter)}, {is_delete})"
        if not self.undecided:
            return [f"{kept} AS {KEPT}"]
        undecided = f"NOT {kept} AND NOT ({is_delete}) AND ({self.undecided})"
        return [f"{kept} OR ({undecided}) AS {KEPT}", f"{undecided} AS {UNDECIDED}"]

    def _marks_a_delete(self) -> str:
        """Return SQL over the source's row that is true if its operation, or its `is_deleted`, makes it a delete."""
        name = self.delete_column
        if not name or name not in self._present:
            return "false"
        text = next(
            (text for selected, text in self._contract.select.items() if selected.lower() == name),
            None,
        )
        anchor = next(iter(self.source_types))
        return self.is_delete(
            f"CASE WHEN NOT {raises(text, anchor)} THEN {enclosed(text)} END"
            if text
            else quote_name(name)
        )


def is_operation(operation: str, codes: Sequence[str]) -> str:
    return f"coalesce({is_one_of(f'trim(CAST({operation} AS STRING))', codes)}, false)"
