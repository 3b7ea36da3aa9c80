"""Turns the rows of one source into events, each typed, ordered and judged by itself.

An event has the Silver table's columns and helper columns, whose names start with two underscores.
A *judged* frame has all events, with INCLUDED false for those that the filter drops, and with the
rules that each breaks in BROKEN. The *valid* events are the included ones that no rule rejects.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import TYPE_CHECKING

from dkops_assets.contracts.models.checks import Check
from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.contracts.types.spark_types import Type, quote_name
from dkops_assets.engine.sql import any_of
from dkops_assets.graph import technical_columns
from dkops_assets.graph.checks.promotions import choose_replaced_column
from dkops_assets.graph.feed_columns import (
    checks_after_filling,
    find_kept_columns,
    find_line_columns,
    find_strategy_columns,
    keeps_lines,
)
from dkops_assets.graph.model import Entity
from dkops_assets.graph.technical_columns import INGESTED_DATE, IS_DELETED
from dkops_assets.silver.events.event_rules import EventRules
from dkops_assets.silver.events.exploded_lines import (
    LINES,
    discard_lines,
    gather_lines,
    nest_line_types,
)
from dkops_assets.silver.events.select_failures import blame_select_column
from dkops_assets.silver.events.selection import (
    INCLUDED,
    ORIGIN,
    RECORD,
    HelperColumn,
    SelectFailure,
    Selection,
    operation_condition,
)
from dkops_assets.silver.partial_updates.gaps import define_gap_flags, erase_markers
from dkops_assets.silver.partial_updates.markers import marker_condition
from dkops_assets.silver.strategies.model import (
    DAY,
    DELETE,
    LOAD,
    SLICE,
    SOURCE,
    TRUNCATE,
    EventShape,
)
from dkops_assets.tables.snapshot import Snapshot
from dkops_assets.validation.erased_rows import load_erased_rows
from dkops_assets.validation.frame_fit import fit_columns
from dkops_assets.validation.outcome import SCHEMA
from dkops_assets.validation.references import parent_key_sql
from dkops_assets.validation.rules import ERASED, Action, judge_by_rules, rejected_condition
from dkops_assets.validation.verdict import wrong_shape_error

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


class EventReader:
    """Reads the rows of one source as events for a Silver table.

    Args:
        entity: The Silver table.
        stored: The Silver table as it is stored, if types that the contract leaves open must stay.
        number: The source's position in the contract's list.

    Attributes:
        action: What happens to an event that does not fit the table.
        hidden: The columns whose values no message may show.
        rules: The rules that judge an event by itself. BROKEN refers to them by position.
        kept_columns: The event's columns that `keep_previous` fills.
        checks_after_filling: The checks that can judge an event only once those are filled.
        references: The `references` checks that quarantine an event which lacks its parent.

    Raises:
        SchemaError: If the source's columns cannot fill the table's.
    """

    def __init__(
        self,
        entity: Entity,
        contract: IngestionContract,
        source: Entity,
        source_table: Snapshot,
        stored: Snapshot | None,
        number: int = 0,
    ) -> None:
        table = entity.table
        self._entity = entity
        self._contract = contract.by_source[number]
        self._number = number
        self._selection = Selection(entity, self._contract, source, source_table)
        self.action: Action = "fail" if contract.invalid_action == "fail" else "quarantine"
        self.hidden = self._selection.hidden

        offered = self._read_offered_types(source_table)
        self._offered_types = {name.lower(): kind for name, kind in offered.items()}
        stored_types = stored.types if stored else None
        skipped = find_strategy_columns(table, contract)
        self._fit = fit_columns(table, offered, stored_types, self.action, self.hidden, skipped)
        self.warnings = self._fit.warnings

        line_names = find_line_columns(table, contract)
        self._line_columns = [name for name in self._fit.types if name.lower() in line_names]
        kept_in_table = [
            name for name in find_kept_columns(table, contract) if name in self._fit.types
        ]
        markers = self._define_marker_flags(kept_in_table)
        self._marker_flags = {name: helper.name for name, helper in markers.items()}
        self._helper_definitions = [
            *self._define_watermarks(),
            *self._define_slice_columns(),
            *self._define_operation_columns(),
            *(helper.definition for helper in markers.values()),
        ]
        if self._fit.problems:
            advice = 'Compute such a column in "select", or change its type.'
            raise wrong_shape_error(entity.name, self._fit.problems, advice)

        self.shape = self._build_shape(contract)
        self.kept_columns = list(kept_in_table)
        if keeps_lines(contract):
            self.kept_columns.append(LINES)
        self.checks_after_filling = checks_after_filling(table, contract)
        # A summary stores their parent keys by position, so the contract's order must not matter.
        quarantining = [check for check in table.references if check.on_failure == "quarantine"]
        self.references = sorted(quarantining, key=lambda check: check.condition)
        self._erased = load_erased_rows(source_table.engine, entity)
        self._event_rules = EventRules(
            contract=self._contract,
            shape=self.shape,
            selection=self._selection,
            fit=self._fit,
            action=self.action,
            line_columns=self._line_columns,
            kept_columns=kept_in_table,
            marker_flags=self._marker_flags,
        )
        self.rules = self._event_rules.build()

    def read_judged(self, rows: DataFrame) -> DataFrame:
        """Return an event for each source row, with the verdicts of the filter and the rules."""
        selected = self._selection.apply(rows)
        helpers = [name for name in selected.columns if name.startswith("__")]
        helpers += self._helper_definitions
        helpers.append(f"{self._number} AS {SOURCE}")
        typed = self._fit.apply(selected, *helpers)
        typed = self._exclude_erased(typed)
        judged = judge_by_rules(erase_markers(typed, self._marker_flags), self.rules)
        if self.references:
            judged = judged.selectExpr("*", *self._define_parent_columns())
        if not self._contract.explode:
            return judged
        may_be_left_out = LINES in self.kept_columns
        return gather_lines(
            judged, self.shape.keys, self._line_columns, self._parent_columns, may_be_left_out
        )

    def read_valid(self, rows: DataFrame, with_origin: bool = False) -> DataFrame:
        """Return the valid events of some source rows, with only the helpers that later steps read.

        A check with `on_failure: fail` removes no event here. Its only effect is to stop the run
        when the event arrives.

        Args:
            with_origin: Also keep what the quarantine needs, since a later step may reject events.
        """
        rules = []
        for rule in self.rules:
            is_failing_check = rule.check != SCHEMA and rule.action == "fail"
            rules.append(replace(rule, action="warn") if is_failing_check else rule)
        valid = self.read_judged(rows).where(f"{INCLUDED} AND NOT {rejected_condition(rules)}")

        contract = self._contract
        helpers = [*self.shape.watermarks, *self.shape.arrival, DELETE, *self._parent_columns]
        if contract.traits.replaces_partitions:
            helpers += [SLICE, DAY]
        if contract.truncates:
            helpers += [TRUNCATE, SOURCE]
        if with_origin:
            helpers += [RECORD, SOURCE, *ORIGIN.values()]
        if contract.keep_previous:
            helpers += define_gap_flags(
                contract.keep_previous, self.kept_columns, self._marker_flags
            )
        return valid.selectExpr(*self.shape.quoted_columns, *dict.fromkeys(helpers))

    def add_origin(self, rows: DataFrame) -> DataFrame:
        """Return source rows with the helper columns that tell which event each of them becomes."""
        source_number = f"{self._number} AS {SOURCE}"
        return rows.selectExpr("*", *self._selection.define_origin_columns(), source_number)

    @property
    def touches_key(self) -> str:
        """SQL that is true for a judged event whose coming or going can change its key's rows."""
        if self._erased:
            return f"{INCLUDED} OR {ERASED}"
        return INCLUDED

    def can_judge_alone(self, check: Check) -> bool:
        """Tell whether a row check is among `rules`, as it needs nothing but the event itself."""
        return self._event_rules.can_judge_alone(check)

    def naming_failures(self, read_rows: Callable[[], DataFrame]) -> AbstractContextManager[None]:
        """Return a block in which an error of Spark's names the `select` column at fault.

        Frames are lazy, so the block must hold the write too. It costs nothing unless Spark fails,
        and then one job for each column.

        Args:
            read_rows: Returns the source rows on which to try the columns.
        """
        return blame_select_column(self._entity.name, lambda: self._find_failure(read_rows()))

    def _read_offered_types(self, source_table: Snapshot) -> dict[str, Type]:
        """Return the types of the source's columns after `select`, without helper columns."""

        def find_failure() -> SelectFailure | None:
            return self._selection.find_failure(source_table.frame().limit(0))

        with blame_select_column(self._entity.name, find_failure):
            types = self._selection.resolve_types(source_table.frame())
        return {name: kind for name, kind in types.items() if not name.startswith("__")}

    def _find_failure(self, rows: DataFrame) -> SelectFailure | None:
        """Return the `select` column that Spark cannot compute on some source rows, if any.

        If the rows can be judged at all, only the valid ones are tried, since a run computes no
        more for the others.
        """
        valid = self.read_valid(rows)
        if self._contract.explode or self._selection.try_computing(lambda: valid, "1"):
            return self._selection.find_failure(rows)

        event_columns = dict(zip(self.shape.watermark_names, self.shape.watermarks, strict=True))
        event_columns |= {name: name for name in self.shape.types}
        by_lower_name = {name.lower(): quote_name(column) for name, column in event_columns.items()}
        for name in self._contract.select:
            if name.lower() not in by_lower_name:
                continue
            error = self._selection.try_computing(lambda: valid, by_lower_name[name.lower()])
            if error:
                return SelectFailure(name, error)
        return None

    def _build_shape(self, contract: IngestionContract) -> EventShape:
        """Return which of an event's columns are its key, its watermarks and its tie-breakers."""
        table = self._entity.table
        key_columns = [table.column(key) for key in contract.merge_keys]
        keys = tuple(column.name for column in key_columns if column)
        watermarks = tuple(f"__mark{index}" for index in range(len(contract.watermarks)))
        types = self._fit.types
        if contract.explode:
            types = nest_line_types(types, self._line_columns)
        arrival = [LOAD, "__file", "__row"]
        if len(contract.sources) > 1:
            arrival.insert(0, SOURCE)
        return EventShape(table, types, keys, watermarks, contract.watermarks, tuple(arrival))

    def _exclude_erased(self, typed: DataFrame) -> DataFrame:
        """Mark the events of erased subjects as ERASED and not INCLUDED.

        If only an exploded line belongs to such a subject, that line alone goes.
        """
        from pyspark.sql.functions import expr

        if not self._erased:
            return typed
        types = self._fit.types
        is_erased_line = self._erased.condition({name: types[name] for name in self._line_columns})
        if is_erased_line:
            typed = discard_lines(typed, is_erased_line)
        document_types = {name: types[name] for name in types if name not in self._line_columns}
        is_erased = self._erased.condition(document_types) or "false"
        marked = typed.selectExpr("*", f"{INCLUDED} AND {is_erased} AS {ERASED}")
        return marked.withColumn(INCLUDED, expr(f"{INCLUDED} AND NOT {ERASED}"))

    @property
    def _parent_columns(self) -> list[str]:
        """The helper columns with the parent keys that an event needs, one for each reference."""
        return [parents_column(number) for number in range(len(self.references))]

    def _define_parent_columns(self) -> list[str]:
        """Return SQL for the parent key of each reference, in an array to which lines can add."""
        definitions = []
        for check, column in zip(self.references, self._parent_columns, strict=True):
            key = parent_key_sql(check, self._event_rules.has_values_condition(check.columns))
            definitions.append(f"CASE WHEN {key} IS NOT NULL THEN array({key}) END AS {column}")
        return definitions

    def _define_marker_flags(self, kept: list[str]) -> dict[str, HelperColumn]:
        """Return, by kept column, a helper that is true where the source says "unchanged"."""
        keep_previous = self._contract.keep_previous
        if not (keep_previous and keep_previous.markers):
            return {}
        source_texts = self._selection.source_texts
        offered = [name for name in kept if name.lower() in self._offered_types]
        flags = {}
        for index, name in enumerate(offered):
            source_text = source_texts.get(name.lower())
            is_marker = marker_condition(
                quote_name(name),
                self._offered_types[name.lower()],
                source_text.name if source_text else None,
                keep_previous.markers,
            )
            flags[name] = HelperColumn(f"__marked{index}", is_marker)
        return flags

    def _define_watermarks(self) -> list[str]:
        """Return SQL that copies each watermark to a helper column: `__mark0`, `__mark1`, ..."""
        return [
            f"{self._require_column(name)} AS __mark{index}"
            for index, name in enumerate(self._contract.watermarks)
        ]

    def _define_slice_columns(self) -> list[str]:
        """Return SQL for an event's slice and day of delivery, if the strategy replaces slices."""
        if not self._contract.traits.replaces_partitions:
            return []
        day = "0"
        if INGESTED_DATE in self._selection.source_types:
            day = ORIGIN[INGESTED_DATE]
        elif technical_columns.LOAD in self._selection.source_types:
            day = ORIGIN[technical_columns.LOAD]

        slice_name = choose_replaced_column(self._entity, self._contract)
        typed_values = {name.lower(): sql for name, sql in self._fit.values.items()}
        slice_value = typed_values.get(slice_name.lower())
        if not slice_value:
            slice_value = self._require_column(slice_name)
        return [f"{slice_value} AS {SLICE}", f"{day} AS {DAY}"]

    def _define_operation_columns(self) -> list[str]:
        """Return SQL for the helper columns that say what kind of change an event is.

        DELETE is always among them, and is true for a truncate too. A source with a column of
        operation codes, such as I, U and D, also gets `__unknown`, which is true for a code that
        the contract does not list, and `__operation`, the code as an error message quotes it. It
        gets TRUNCATE if the contract lists codes for that.
        """
        selection = self._selection
        # SQL that is true for a Kafka message that deletes its key, or None if there can be none.
        tombstone = selection.tombstone
        if not selection.has_operations:
            # Without codes, `delete_column` can only be the `is_deleted` of a Silver source. Only
            # a Bronze source has tombstones, so the two never meet.
            if selection.delete_column:
                return [f"{selection.delete_condition(IS_DELETED)} AS {DELETE}"]
            return [f"{tombstone or 'false'} AS {DELETE}"]

        cdc = selection.cdc
        operation = self._require_column(cdc.op_col)
        is_delete = any_of([selection.delete_condition(operation), tombstone])
        definitions = [f"{is_delete} AS {DELETE}"]
        if cdc.truncate:
            definitions.append(f"{operation_condition(operation, cdc.truncate)} AS {TRUNCATE}")
        has_known_code = operation_condition(operation, cdc.upsert + cdc.delete + cdc.truncate)
        definitions.append(f"NOT {any_of([has_known_code, tombstone])} AS __unknown")
        definitions.append(f"coalesce(CAST({operation} AS STRING), 'null') AS __operation")
        return definitions

    def _require_column(self, name: str) -> str:
        """Return SQL for a column that the source must offer, and note a problem if it does not."""
        if name.lower() not in self._offered_types:
            self._fit.problems.append(f"{name}: the source does not have it.")
            return quote_name(name)
        return self._fit.as_stored(name, quote_name(name), self._offered_types[name.lower()])


def parents_column(number: int) -> str:
    """Return the helper column with the parent keys that an event needs under one reference.

    It holds an array, since each exploded line may need another parent, or null if none is needed.

    Args:
        number: The position of the reference in `EventReader.references`.
    """
    return f"__parents{number}"
