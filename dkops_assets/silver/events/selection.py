"""Applies a promotion's `filter`, `explode` and `select` to the rows of one source.

This is the first step from a source row to an event; source_events.py takes the others. No row is
removed here. A row that the filter drops is only marked, so that it can still be counted.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from dkops_assets.contracts.models.feeds import Cdc
from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.contracts.types.spark_types import Type, quote_name
from dkops_assets.engine.frames import read_column_types
from dkops_assets.engine.sql import any_of, build_word_match, parenthesize, row_json
from dkops_assets.errors import EngineError
from dkops_assets.graph.feed_columns import keeps_lines
from dkops_assets.graph.model import Entity
from dkops_assets.graph.sql.parser import find_column_names
from dkops_assets.graph.technical_columns import (
    ARRIVAL,
    BATCH,
    FILE_ID,
    INGESTED_AT,
    INGESTED_DATE,
    IS_DELETED,
    LOAD,
    ROW,
    SOURCE_FILE,
    TOMBSTONE,
)
from dkops_assets.silver.events.exploded_lines import IS_LINE, LINE_HELPERS, spread_lines
from dkops_assets.silver.events.guarded_expressions import (
    GuardedExpression,
    find_only_value_read,
    force_evaluation,
    guard_expression,
    raises_condition,
)
from dkops_assets.silver.partial_updates.filter_guard import UNDECIDED, undecided_condition
from dkops_assets.silver.partial_updates.markers import marker_condition
from dkops_assets.tables.snapshot import Snapshot
from dkops_assets.validation.verdict import wrong_shape_error

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

INCLUDED = "__kept"  # a helper column: false for a row that the filter drops
RECORD = "__record"  # a helper column: the source row as JSON, for the quarantine
# For each of Bronze's columns that tell where a row came from, the helper column that carries it.
ORIGIN = {name: f"_{name}" for name in (SOURCE_FILE, INGESTED_DATE, BATCH, LOAD, FILE_ID)}


class SelectFailure(NamedTuple):
    """A `select` column that Spark cannot compute, and the error that it gives."""

    column: str
    error: EngineError


class HelperColumn(NamedTuple):
    """The name of a helper column, and the SQL that computes it."""

    name: str
    sql: str

    @property
    def definition(self) -> str:
        return f"{self.sql} AS {self.name}"


class Selection:
    """The `filter`, `explode` and `select` of one source.

    Attributes:
        source_types: The types of the source's columns, by lower-case name.
        expressions: The SQL of each `select` column, by lower-case name.
        hidden: The columns whose values no message may show, on either side of the promotion.
        cdc: How the source names its operations.
        undecided: SQL for a dropped row that the filter could not judge, because a partial update
            left out a value. None if that cannot happen.

    Raises:
        SchemaError: If `explode` gives its element the name of a source column.
    """

    def __init__(
        self, entity: Entity, contract: IngestionContract, source: Entity, source_table: Snapshot
    ) -> None:
        self._entity = entity
        self._contract = contract
        self._engine = source_table.engine
        self.source_types = {name.lower(): kind for name, kind in source_table.types.items()}
        if contract.line_name and contract.line_name in self.source_types:
            problem = f'explode: {source.name} already has a column "{contract.line_name}".'
            raise wrong_shape_error(entity.name, [problem], "Give the element another name.")

        line_names = [contract.line_name] if contract.line_name else []
        available = [*self.source_types, *line_names]
        self._select_texts = {name.lower(): text for name, text in contract.select.items()}
        self.expressions = {
            name: guard_expression(text, available) for name, text in self._select_texts.items()
        }
        self._names_read = {
            name: find_column_names(text) for name, text in self._select_texts.items()
        }

        privacy = self._engine.privacy
        hidden_in_source = privacy.hidden(source)
        hidden_in_source |= hidden_in_source.computed_by(contract.explode)
        self.hidden = (
            privacy.hidden(entity)
            | hidden_in_source
            | hidden_in_source.computed_by(contract.select)
        )

        self._unchanged_columns = [
            name
            for name in (*source_table.types, *line_names)
            if name.lower() not in self.expressions
        ]
        self._offered_names = {*self.source_types, *self.expressions}
        self._record_json = row_json(
            name for name in source_table.types if name not in (BATCH, *ARRIVAL)
        )
        self.cdc = contract.cdc or Cdc()
        self.undecided = undecided_condition(entity.table, contract, self.source_types)

    def apply(self, rows: DataFrame) -> DataFrame:
        """Return the source's rows with the `select` columns, and with helper columns.

        Nothing is computed for a row that the filter drops, since the filter may be there to keep
        a cast from failing.
        """
        rows = self._filter_and_explode(rows)
        columns = [INCLUDED, RECORD, *ORIGIN.values(), "__file", "__row"]
        if self._contract.line_name:
            columns += LINE_HELPERS
        if self.undecided:
            columns.append(UNDECIDED)
        columns += [quote_name(name) for name in self._unchanged_columns]

        failure_flags = []
        for index, (name, expression) in enumerate(self.expressions.items()):
            is_due = self._due_condition(name)
            value = expression.value
            if expression.failed:
                flag = failure_flag_column(index)
                failure_flags.append(
                    f"CASE WHEN {is_due} THEN {expression.failed} ELSE false END AS {flag}"
                )
                sample = expression.sample or "CAST(NULL AS STRING)"
                columns.append(flag)
                columns.append(
                    f"CASE WHEN {flag} THEN {sample} END AS {failure_sample_column(index)}"
                )
                value = value.replace(expression.failed, flag)  # so that a row is tried only once
            columns.append(f"CASE WHEN {is_due} THEN {value} END AS {quote_name(name)}")

        keep_previous = self._contract.keep_previous
        if keep_previous and keep_previous.markers:
            columns += [helper.definition for helper in self.source_texts.values()]
        if failure_flags:
            rows = rows.selectExpr("*", *failure_flags)
        return rows.selectExpr(*columns)

    @property
    def source_texts(self) -> dict[str, HelperColumn]:
        """For each `select` column that reads just one value, a helper with that value as text.

        A marker for "unchanged" is looked for there, since the expression may destroy it.
        """
        helpers = {}
        for index, (name, text) in enumerate(self._select_texts.items()):
            sql = find_only_value_read(text, self.source_types)
            if sql:
                helpers[name] = HelperColumn(f"__given{index}", sql)
        return helpers

    def resolve_types(self, rows: DataFrame) -> dict[str, Type]:
        """Return the types of the columns that `apply` gives, and drop guards that Spark refuses.

        Spark refuses a guard where it wants a constant. Any failure of a column that has lost its
        guard stops the run.
        """
        with suppress(EngineError), self._engine.errors():
            return read_column_types(self.apply(rows))
        for name, text in self._contract.select.items():
            value = self.expressions[name.lower()].value
            if self.try_computing(lambda: self._filter_and_explode(rows.limit(0)), value):
                self.expressions[name.lower()] = GuardedExpression(parenthesize(text))
        return read_column_types(self.apply(rows))

    def find_failure(self, rows: DataFrame) -> SelectFailure | None:
        """Return the first `select` column that Spark cannot compute for an included source row."""
        if self.try_computing(
            lambda: self._filter_and_explode(rows, lets_deletes_pass=False), INCLUDED
        ):
            return None  # the source, the filter or the array is at fault
        # The column that marks a delete comes first, since the others cannot be tried without it.
        in_order = sorted(
            self._contract.select, key=lambda name: name.lower() != self.delete_column
        )
        for name in in_order:
            is_due = self._due_condition(name.lower())
            value = f"CASE WHEN {is_due} THEN {self.expressions[name.lower()].value} END"
            error = self.try_computing(lambda: self._filter_and_explode(rows), value)
            if error:
                return SelectFailure(name, error)
        return None

    def try_computing(self, make_frame: Callable[[], DataFrame], value: str) -> EngineError | None:
        """Compute a SQL value for every row of a frame, and return Spark's error if there is one.

        Args:
            make_frame: Builds the frame. It is a function because that can fail too.
        """
        try:
            with self._engine.errors_of(self._entity):
                values = make_frame().selectExpr(f"{value} AS __value")
                values.selectExpr(f"max({force_evaluation('__value')})").collect()
        except EngineError as error:
            return error
        return None

    @property
    def has_operations(self) -> bool:
        """Whether a column must say of each row if it is an insert, an update or a delete."""
        contract = self._contract
        if not contract.traits.takes_operations:
            return False
        is_bronze = BATCH in self.source_types
        is_expected = contract.traits.expects_operations and is_bronze and not self.tombstone
        is_offered = self.cdc.op_col.lower() in self._offered_names and not contract.snapshot_col
        return bool(contract.cdc or is_offered or is_expected)

    @property
    def tombstone(self) -> str | None:
        """SQL that is true for a Kafka message that deletes its key. None if none can."""
        has_tombstones = TOMBSTONE in self.source_types and BATCH in self.source_types
        if has_tombstones and self._contract.traits.takes_operations:
            return f"coalesce({TOMBSTONE}, false)"
        return None

    @property
    def delete_column(self) -> str | None:
        """The lower-case name of the column that tells a delete, if there is one.

        That is the operation, or else the `is_deleted` of a Silver source. But a table that
        declares or selects `is_deleted` wants the marked rows as ordinary rows.
        """
        if self.has_operations:
            return self.cdc.op_col.lower()
        is_bronze = BATCH in self.source_types
        if is_bronze or IS_DELETED not in self._offered_names:
            return None
        if self._entity.table.column(IS_DELETED) and not self._contract.traits.marks_deletes:
            return None
        if any(IS_DELETED in names for names in self._names_read.values()):
            return None
        return IS_DELETED

    def delete_condition(self, value: str) -> str:
        """Return SQL that is true for a delete or truncate, given SQL for the `delete_column`."""
        if self.has_operations:
            return operation_condition(value, self.cdc.delete + self.cdc.truncate)
        return f"coalesce({value}, false)"

    def _due_condition(self, name: str) -> str:
        """Return SQL that is true for the rows on which a `select` column is to be computed."""
        if name == (self._contract.snapshot_col or "").lower():
            return "true"  # a snapshot counts even if the filter drops all its rows
        if self._contract.line_name in self._names_read[name]:
            return f"{INCLUDED} AND {IS_LINE}"
        return INCLUDED

    def _filter_and_explode(self, rows: DataFrame, lets_deletes_pass: bool = True) -> DataFrame:
        """Add the filter's verdict and each row's origin, and give each exploded line a row."""
        rows = rows.selectExpr(
            "*", *self._define_filter_columns(lets_deletes_pass), *self.define_origin_columns()
        )
        for line_name, array in self._contract.explode.items():
            included_array = f"CASE WHEN {INCLUDED} THEN {parenthesize(array)} END"
            is_left_out = partial(self._left_out_condition, array)
            rows = spread_lines(
                self._entity.name, rows, line_name, included_array, RECORD, is_left_out
            )
        return rows

    def define_origin_columns(self) -> list[str]:
        """Return SQL for the helper columns with a row's text, its origin and its order."""
        definitions = [f"{self._record_json} AS {RECORD}"]
        for name, helper in ORIGIN.items():
            value = name if name in self.source_types else "CAST(NULL AS STRING)"
            definitions.append(f"{value} AS {helper}")

        file_number = row_number = "NULL"
        if ROW in self.source_types:
            file_number = FILE_ID
            row_number = ROW
        # Without Bronze's numbers, time and content break a tie, so that it is always broken alike.
        by_time = "0L"
        if INGESTED_AT in self.source_types:
            by_time = "unix_micros(CAST(_ingested_at AS TIMESTAMP))"
        by_content = f"xxhash64({self._record_json})"
        definitions.append(f"coalesce({file_number}, {by_time}) AS __file")
        definitions.append(f"coalesce({row_number}, {by_content}) AS __row")
        return definitions

    def _left_out_condition(self, array_text: str, array_column: str, kind: Type) -> str:
        """Return SQL that is true where a partial update leaves the exploded array out.

        A marker may stand for the array, or for the text that the contract's `array_text` parses.
        """
        keep_previous = self._contract.keep_previous
        if not (keep_previous and keeps_lines(self._contract)):
            return "false"
        is_marker = None
        if keep_previous.markers:
            source_text = find_only_value_read(array_text, self.source_types)
            is_marker = marker_condition(array_column, kind, source_text, keep_previous.markers)
        is_null = f"{array_column} IS NULL" if None in keep_previous.when else "false"
        return str(any_of([is_marker, is_null]))

    def _define_filter_columns(self, lets_deletes_pass: bool) -> list[str]:
        """Return SQL for the helper columns that hold what the filter says of a row.

        A delete may carry only its key, so it passes a filter that is null for it. A partial update
        that the filter cannot judge passes too, and is marked UNDECIDED to be found invalid later.
        """
        if not self._contract.filter:
            return [f"true AS {INCLUDED}"]
        is_marked_delete = self._source_delete_condition() if lets_deletes_pass else "false"
        is_delete = any_of([is_marked_delete, self.tombstone])
        passes = f"coalesce({parenthesize(self._contract.filter)}, {is_delete})"
        if not self.undecided:
            return [f"{passes} AS {INCLUDED}"]
        undecided = f"NOT {passes} AND NOT ({is_delete}) AND ({self.undecided})"
        return [f"{passes} OR ({undecided}) AS {INCLUDED}", f"{undecided} AS {UNDECIDED}"]

    def _source_delete_condition(self) -> str:
        """Return SQL that tells a delete from the source's own columns, before `select` has run."""
        name = self.delete_column
        if not name or name not in self._offered_names:
            return "false"
        text = self._select_texts.get(name)
        if not text:
            return self.delete_condition(quote_name(name))
        any_column = next(iter(self.source_types))
        value = f"CASE WHEN NOT {raises_condition(text, any_column)} THEN {parenthesize(text)} END"
        return self.delete_condition(value)


def operation_condition(operation: str, codes: Sequence[str]) -> str:
    """Return SQL that is true where an operation is one of the codes, in any case and padding."""
    text = f"trim(CAST({operation} AS STRING))"
    return f"coalesce({build_word_match(text, codes)}, false)"


def failure_flag_column(index: int) -> str:
    """Return the helper column that is true where the `select` column at an index failed."""
    return f"__failed{index}"


def failure_sample_column(index: int) -> str:
    """Return the helper column with the values on which the `select` column at an index failed."""
    return f"__on{index}"
