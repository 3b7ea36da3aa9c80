"""Turns one source's rows into events: typed, ordered and judged, each by itself."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from dkops_assets.contracts.models.checks import Check
from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.contracts.types.spark_types import Type, quote_name
from dkops_assets.engine.failures import is_engine_failure
from dkops_assets.engine.sql import all_of, any_of
from dkops_assets.errors import EngineError
from dkops_assets.graph import technical_columns as technical
from dkops_assets.graph.checks.promotions import replaced_column
from dkops_assets.graph.feed_columns import (
    checks_after_filling,
    filled_by_strategy,
    keeps_lines,
    kept_columns,
    line_columns,
)
from dkops_assets.graph.model import Entity
from dkops_assets.graph.sql.parser import names_read
from dkops_assets.graph.technical_columns import INGESTED_DATE, IS_DELETED
from dkops_assets.silver.events import exploded_lines as lines
from dkops_assets.silver.events.selection import (
    KEPT,
    ORIGIN,
    RECORD,
    Failure,
    Selection,
    is_operation,
)
from dkops_assets.silver.partial_updates import filter_guard as partial_updates
from dkops_assets.silver.partial_updates import gaps as filling
from dkops_assets.silver.partial_updates.markers import is_marker
from dkops_assets.silver.strategies.model import DAY, DELETE, LOAD, PART, SOURCE, TRUNCATE, Shape
from dkops_assets.tables.snapshot import Snapshot
from dkops_assets.validation.erased_rows import erased_rows
from dkops_assets.validation.frame_fit import REQUIRED, fit_columns
from dkops_assets.validation.outcome import SCHEMA
from dkops_assets.validation.references import parent_key
from dkops_assets.validation.rules import ERASED, Action, Rule, check_rule, is_rejected, judge
from dkops_assets.validation.verdict import wrong_shape

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_NOT_COMPUTED = 'cannot be cast, parsed or computed as "select" says'


class Events:
    """`number` is the source's place in the promotion's list."""

    def __init__(
        self,
        entity: Entity,
        contract: IngestionContract,
        source: Entity,
        rows: Snapshot,
        stored: Snapshot | None,
        number: int = 0,
    ):
        table = entity.table
        self._entity, self._contract, self._number = entity, contract.by_source[number], number
        self._selection = selection = Selection(entity, self._contract, source, rows)
        self.action: Action = "fail" if contract.invalid_action == "fail" else "quarantine"
        self.hidden = selection.hidden
        with self._naming(lambda: selection.failure(rows.frame().limit(0))):
            offered = {
                name: kind
                for name, kind in selection.types(rows.frame()).items()
                if not name.startswith("__")
            }
        stored_types, filled = stored.types if stored else None, filled_by_strategy(table, contract)
        self._fit = fit_columns(table, offered, stored_types, self.action, self.hidden, filled)
        self._in_line = [
            name for name in self._fit.types if name.lower() in line_columns(table, contract)
        ]
        self._kept = [name for name in kept_columns(table, contract) if name in self._fit.types]
        self._markers = self._marker_flags(offered)
        self._helpers = [
            *self._ordering(offered),
            *(f"{sql} AS {flag}" for flag, sql in self._markers.values()),
        ]
        if self._fit.problems:
            raise wrong_shape(
                entity.name,
                self._fit.problems,
                'Compute such a column in "select", or change its type.',
            )
        self.warnings = self._fit.warnings
        keys = tuple(column.name for key in contract.merge_keys if (column := table.column(key)))
        marks = tuple(f"__mark{index}" for index in range(len(contract.watermarks)))
        types = (
            lines.document_types(self._fit.types, self._in_line)
            if contract.explode
            else self._fit.types
        )
        arrival = (*([SOURCE] if len(contract.sources) > 1 else []), LOAD, "__file", "__row")
        self.shape = Shape(table, types, keys, marks, contract.watermarks, arrival)
        self.kept = [*self._kept, *([lines.LINES] if keeps_lines(contract) else [])]
        # What can only be judged among other events, or against another table. Events carry what that needs.
        self.checks_after_filling = checks_after_filling(table, contract)
        setting_aside = (check for check in table.references if check.on_failure == "quarantine")
        self.references = sorted(
            setting_aside, key=lambda check: check.condition
        )  # the summary has them by position
        self._subjects = erased_rows(rows.engine, entity)
        self.rules = self._rules()

    def judged(self, rows: DataFrame) -> DataFrame:
        selected = self._selection.apply(rows)
        carried = [name for name in selected.columns if name.startswith("__")]
        fitted = self._fit.apply(selected, *carried, *self._helpers, f"{self._number} AS {SOURCE}")
        fitted = self._without_erased(fitted)
        judged = judge(
            filling.without_markers(
                fitted, {name: flag for name, (flag, _) in self._markers.items()}
            ),
            self.rules,
        )
        if self.references:
            keys = (
                parent_key(check, f"NOT {DELETE} AND {self._has_values_for(check.columns)}")
                for check in self.references
            )
            judged = judged.selectExpr(
                "*",
                *(
                    f"CASE WHEN {key} IS NOT NULL THEN array({key}) END AS {parents_column(n)}"
                    for n, key in enumerate(keys)
                ),
            )
        if not self._contract.explode:
            return judged
        lists = [parents_column(n) for n in range(len(self.references))]
        return lines.gathered(
            judged, self.shape.keys, self._in_line, lists, lines.LINES in self.kept
        )

    @property
    def touching(self) -> str:
        """True for a judged event whose key is derived again when it comes or goes."""
        return f"{KEPT} OR {ERASED}" if self._subjects else KEPT

    def _without_erased(self, fitted: DataFrame) -> DataFrame:
        """The event of an erased subject is not kept. If only a line is theirs, that line alone goes."""
        from pyspark.sql.functions import expr

        if not self._subjects:
            return fitted
        types = self._fit.types
        if is_their_line := self._subjects.condition({name: types[name] for name in self._in_line}):
            fitted = lines.without(fitted, is_their_line)
        is_theirs = self._subjects.condition(
            {name: kind for name, kind in types.items() if name not in self._in_line}
        )
        marked = fitted.selectExpr("*", f"{KEPT} AND {is_theirs or 'false'} AS {ERASED}")
        return marked.withColumn(KEPT, expr(f"{KEPT} AND NOT {ERASED}"))

    def valid(self, rows: DataFrame, with_origin: bool = False) -> DataFrame:
        """Return the events that count. One that breaks a `fail` check has stopped the run when it arrived."""
        shape, contract = self.shape, self._contract
        rules = [
            replace(r, action="warn") if r.check != SCHEMA and r.action == "fail" else r
            for r in self.rules
        ]
        kept = self.judged(rows).where(f"{KEPT} AND NOT {is_rejected(rules)}")
        helpers = [
            *shape.watermarks,
            *shape.arrival,
            DELETE,
            *map(parents_column, range(len(self.references))),
        ]
        helpers += [PART, DAY] if contract.traits.replaces_partitions else []
        helpers += [TRUNCATE, SOURCE] if contract.truncates else []
        helpers += [RECORD, SOURCE, *ORIGIN.values()] if with_origin else []
        if contract.keep_previous:
            markers = {name: flag for name, (flag, _) in self._markers.items()}
            helpers += filling.gap_flags(contract.keep_previous, self.kept, markers)
        return kept.selectExpr(*shape.columns, *dict.fromkeys(helpers))

    def is_on_events(self, check: Check) -> bool:
        """A check that reads what is added later, such as `_valid_to` or a kept value, cannot judge a lone event."""
        return names_read(check.condition) <= {
            name.lower() for name in self._fit.types if name not in self._kept
        }

    def naming_failures(self, rows: Callable[[], DataFrame]) -> AbstractContextManager[None]:
        """If Spark fails in the block, and a `select` column fails on these source rows, the error names it.

        Frames are lazy, so the block must hold the write too. Only a failure costs anything: a job a column.
        """
        return self._naming(lambda: self._failure(rows()))

    @contextmanager
    def _naming(self, find: Callable[[], Failure | None]) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            is_of_spark = isinstance(error, EngineError) or is_engine_failure(error)
            if isinstance(error, _NamedFailure) or not is_of_spark or not (failure := find()):
                raise
            name, cause = failure
            raise _NamedFailure(
                f"{self._entity.name}: the table was not written.\n  select.{name}: {cause}\n"
                'Change that expression, or keep such rows from it with "filter".'
            ) from error

    def _failure(self, rows: DataFrame) -> Failure | None:
        """If the rows can be judged, only the valid ones are to blame: no more is computed for the others."""
        valid, shape, error_of = self.valid(rows), self.shape, self._selection.error_of
        if self._contract.explode or error_of(lambda: valid, "1"):
            return self._selection.failure(rows)
        held = dict(zip(shape.watermark_names, shape.watermarks, strict=True)) | {
            name: name for name in shape.types
        }
        held = {name.lower(): quote_name(column) for name, column in held.items()}
        for name in self._contract.select:
            if name.lower() in held and (error := error_of(lambda: valid, held[name.lower()])):
                return name, error
        return None

    def _marker_flags(self, offered: dict[str, Type]) -> dict[str, tuple[str, str]]:
        """By kept column: a helper's name, and the condition that the source sent a marker for it."""
        if not (
            markers := self._contract.keep_previous.markers if self._contract.keep_previous else ()
        ):
            return {}
        present, raw, flags = (
            {name.lower(): kind for name, kind in offered.items()},
            self._selection.raw_values,
            {},
        )
        for index, name in enumerate(name for name in self._kept if name.lower() in present):
            given = raw[name.lower()][0] if name.lower() in raw else None
            flags[name] = (
                f"__marked{index}",
                is_marker(quote_name(name), present[name.lower()], given, markers),
            )
        return flags

    def _ordering(self, offered: dict[str, Type]) -> list[str]:
        contract, selection, cdc = self._contract, self._selection, self._selection.cdc
        present, tombstone = (
            {name.lower(): kind for name, kind in offered.items()},
            selection.tombstone,
        )

        def column(name: str) -> str:
            if name.lower() not in present:
                self._fit.problems.append(f"{name}: the source does not have it.")
                return quote_name(name)
            return self._fit.as_stored(name, quote_name(name), present[name.lower()])

        helpers = [
            f"{column(name)} AS __mark{index}" for index, name in enumerate(contract.watermarks)
        ]
        if contract.traits.replaces_partitions:
            day = next(
                (
                    ORIGIN[name]
                    for name in (INGESTED_DATE, technical.LOAD)
                    if name in selection.source_types
                ),
                "0",
            )
            part = replaced_column(self._entity, contract)
            typed = next(
                (sql for name, sql in self._fit.values.items() if name.lower() == part.lower()),
                None,
            )
            helpers += [f"{typed or column(part)} AS {PART}", f"{day} AS {DAY}"]
        if not selection.has_operations:
            is_delete = (
                selection.is_delete(IS_DELETED) if selection.delete_column else tombstone or "false"
            )
            return [*helpers, f"{is_delete} AS {DELETE}"]
        operation = column(cdc.op_col)
        return [
            *helpers,
            f"{any_of([selection.is_delete(operation), tombstone])} AS {DELETE}",
            *([f"{is_operation(operation, cdc.truncate)} AS {TRUNCATE}"] if cdc.truncate else []),
            f"NOT {any_of([is_operation(operation, cdc.upsert + cdc.delete + cdc.truncate), tombstone])} AS __unknown",
            f"coalesce(CAST({operation} AS STRING), 'null') AS __operation",
        ]

    def _rules(self) -> list[Rule]:
        contract, table, cdc = self._contract, self._entity.table, self._selection.cdc
        rules, failed = [], {}
        for index, (name, (_, can_fail, _)) in enumerate(self._selection.selected.items()):
            if can_fail:
                sample, failed[name] = (
                    None if name in self.hidden else f"__on{index}",
                    f"__failed{index}",
                )
                rules.append(Rule(SCHEMA, name, _NOT_COMPUTED, self.action, failed[name], sample))
        for rule in self._fit.all_rules:
            if rule.complaint != REQUIRED or rule.subject not in self._kept:
                rules.append(
                    replace(
                        rule,
                        broken=f"{rule.broken} AND NOT {failed.get(rule.subject.lower(), 'false')}",
                    )
                )
        rules = [
            replace(rule, broken=str(all_of([*self._needs(rule.subject), rule.broken])))
            for rule in rules
        ]
        if self._selection.has_operations:
            complaint = f"is not an operation ({', '.join(cdc.upsert + cdc.delete + cdc.truncate)})"
            sample = None if cdc.op_col.lower() in self.hidden else "__operation"
            rules.append(Rule(SCHEMA, cdc.op_col, complaint, self.action, "__unknown", sample))
        if self._selection.undecided:
            rules.append(
                Rule(
                    SCHEMA,
                    "filter",
                    partial_updates.COMPLAINT,
                    self.action,
                    partial_updates.UNDECIDED,
                )
            )
        if contract.snapshot_col or contract.truncates:
            why = (
                "a row needs its snapshot"
                if contract.snapshot_col
                else "a truncate needs its place in time"
            )
            broken = f"__mark0 IS NULL AND {TRUNCATE if contract.truncates else 'true'}"
            rules.append(
                Rule(SCHEMA, contract.watermarks[0], f"is null, but {why}", self.action, broken)
            )
        for check in filter(self.is_on_events, table.row_checks):
            only_if = f"NOT {DELETE} AND {self._has_values_for(names_read(check.condition))}"
            rules.append(
                check_rule(check, self.shape.keys or table.primary_key, self.hidden, only_if)
            )
        return rules

    def _needs(self, column: str) -> Iterator[str]:
        """When an event needs a good value there. A delete needs its key and watermark, and a truncate no key."""
        contract, name = self._contract, column.lower()
        if name in map(str.lower, contract.merge_keys):
            yield from [f"NOT {TRUNCATE}"] if contract.truncates else []
        elif name not in map(str.lower, (*contract.watermarks, self._selection.cdc.op_col)):
            yield f"NOT {DELETE}"
        if name in map(str.lower, self._in_line):
            yield lines.IS_LINE
        yield from (
            f"NOT {flag}" for kept, (flag, _) in self._markers.items() if kept.lower() == name
        )

    def _has_values_for(self, columns: Iterable[str]) -> str:
        """Return SQL that is false for a document with no lines, if one of the columns belongs to a line."""
        is_of_line = set(map(str.lower, columns)) & set(map(str.lower, self._in_line))
        return lines.IS_LINE if is_of_line else "true"


class _NamedFailure(EngineError):
    """No other source need be searched for its cause."""


def parents_column(number: int) -> str:
    """Of an event: all that it refers to by that reference, as an array; null if nothing."""
    return f"__parents{number}"
