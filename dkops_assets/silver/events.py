"""Turns a source's rows into events: filtered, selected, typed, ordered and judged."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from dkops_assets.contracts.ingestion import Cdc, IngestionContract
from dkops_assets.contracts.types import Type, quote_name
from dkops_assets.engine.failures import is_engine_failure
from dkops_assets.engine.frames import types_of
from dkops_assets.engine.sql import any_of, enclosed, is_one_of, row_json
from dkops_assets.errors import EngineError
from dkops_assets.graph import technical
from dkops_assets.graph.model import Entity
from dkops_assets.graph.promotion import replaced_column
from dkops_assets.graph.sql import columns_in, parse_expression
from dkops_assets.graph.technical import BATCH, FILE_ID, INGESTED_DATE, IS_DELETED, SOURCE_FILE, TOMBSTONE
from dkops_assets.silver.expressions import computed, guarded, raises
from dkops_assets.silver.strategy import DAY, DELETE, LOAD, PART, Shape
from dkops_assets.tables.snapshot import Snapshot
from dkops_assets.validation.conform import fit_columns
from dkops_assets.validation.outcome import SCHEMA
from dkops_assets.validation.rules import Action, Rule, check_rules, is_rejected, judge
from dkops_assets.validation.verdict import wrong_shape

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

KEPT, RECORD = "__kept", "__record"
ORIGIN = {name: f"_{name}" for name in (SOURCE_FILE, INGESTED_DATE, BATCH, technical.LOAD, FILE_ID)}
_NOT_COMPUTED = 'cannot be cast, parsed or computed as "select" says'
_Failure = tuple[str, EngineError]  # a selected column, and what Spark says of it


class Events:
    def __init__(
        self, entity: Entity, contract: IngestionContract, source: Entity, rows: Snapshot, stored: Snapshot | None
    ):
        self._entity, self._contract, self._engine = entity, contract, rows.engine
        self._source_types = {name.lower(): kind for name, kind in rows.types.items()}
        self._action: Action = "fail" if contract.invalid_action == "fail" else "quarantine"
        masked = set(source.table.masked)
        self._selected = {name.lower(): guarded(text, self._source_types) for name, text in contract.select.items()}
        reads = {n.lower(): set(map(str.lower, columns_in(parse_expression(t)))) for n, t in contract.select.items()}
        self.hidden = {*entity.table.masked, *masked, *(name for name, read in reads.items() if read & masked)}
        self._passed = [name for name in rows.types if name.lower() not in self._selected]
        self._record = row_json(name for name in rows.types if name not in (BATCH, *technical.ARRIVAL))
        self._mentions_deleted = any(IS_DELETED in read for read in reads.values())
        self._cdc = contract.cdc or Cdc()
        self._present = {*self._source_types, *self._selected}

        offered = {name: kind for name, kind in self._selected_types(rows.frame()).items() if not name.startswith("__")}
        filled = {*technical.technical_columns(entity.table, contract)}
        filled |= {IS_DELETED} if contract.traits.marks_deletes else set()
        stored_types = stored.types if stored else None
        self._fit = fit_columns(entity.table, offered, stored_types, self._action, self.hidden, filled)
        self._helpers = self._ordering(offered)
        if self._fit.problems:
            raise wrong_shape(entity.name, self._fit.problems, 'Compute such a column in "select", or change its type.')
        self.warnings = self._fit.warnings
        keys = tuple(column.name for key in contract.merge_keys if (column := entity.table.column(key)))
        marks = tuple(f"__mark{index}" for index in range(len(contract.watermarks)))
        self.shape = Shape(entity.table, self._fit.types, keys, marks, contract.watermarks, (LOAD, "__file", "__row"))
        self.rules = self._rules({})

    def spare(self, checks_since: Mapping[str, int]) -> None:
        """A check does not apply to the batches that were accepted before it was added."""
        self.rules = self._rules(checks_since)

    def judged(self, rows: DataFrame) -> DataFrame:
        selected = self._select(rows)
        carried = [name for name in selected.columns if name.startswith("__")]
        return judge(self._fit.apply(selected, *carried, *self._helpers), self.rules)

    def valid(self, rows: DataFrame) -> DataFrame:
        """An event that breaks a `fail` check has either stopped the run or was accepted before that check."""
        shape = self.shape
        rules = [replace(r, action="warn") if r.check != SCHEMA and r.action == "fail" else r for r in self.rules]
        kept = self.judged(rows).where(f"{KEPT} AND NOT {is_rejected(rules)}")
        extra = (PART, DAY) if self._contract.traits.replaces_partitions else ()
        return kept.selectExpr(*shape.columns, *shape.watermarks, *shape.arrival, DELETE, *extra)

    def naming_failures(self, rows: Callable[[], DataFrame]) -> AbstractContextManager[None]:
        """If Spark fails in the block, and a `select` column fails on these source rows, the error names it.

        Frames are lazy, so the block must hold the write too. Only a failure costs anything: a job a column.
        """
        return self._naming(lambda: self._failure(rows()))

    def _selected_types(self, rows: DataFrame) -> dict[str, Type]:
        """Spark may refuse a guard where it wants a constant. Any failure of that column then stops the run."""
        with suppress(EngineError), self._engine.errors():
            return types_of(self._select(rows))
        for name, text in self._contract.select.items():
            if self._error_of(lambda: rows.limit(0), self._selected[name.lower()][0]):
                self._selected[name.lower()] = enclosed(text), None, None
        with self._naming(lambda: self._failure_among_kept(rows.limit(0))):
            return types_of(self._select(rows))

    @contextmanager
    def _naming(self, find: Callable[[], _Failure | None]) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not (isinstance(error, EngineError) or is_engine_failure(error)) or not (failure := find()):
                raise
            name, cause = failure
            raise EngineError(
                f"{self._entity.name}: the table was not written.\n  select.{name}: {cause}\n"
                'Change that expression, or keep such rows from it with "filter".'
            ) from error

    def _failure(self, rows: DataFrame) -> _Failure | None:
        """If the rows can be judged, only the valid ones are to blame: no more is computed for the others."""
        valid, shape = self.valid(rows), self.shape
        if self._error_of(lambda: valid, "1"):
            return self._failure_among_kept(rows)
        held = dict(zip(shape.watermark_names, shape.watermarks, strict=True)) | {name: name for name in shape.types}
        held = {name.lower(): quote_name(column) for name, column in held.items()}
        for name in self._contract.select:
            if name.lower() in held and (error := self._error_of(lambda: valid, held[name.lower()])):
                return name, error
        return None

    def _failure_among_kept(self, rows: DataFrame) -> _Failure | None:
        if self._error_of(lambda: self._filtered(rows, lets_deletes_pass=False), KEPT):
            return None  # the source or the filter is at fault
        # The column that marks a delete comes first, since the others cannot be tried without it.
        for name in sorted(self._contract.select, key=lambda name: name.lower() != self._delete_column):
            value = f"CASE WHEN {KEPT} THEN {self._selected[name.lower()][0]} END"
            if error := self._error_of(lambda: self._filtered(rows), value):
                return name, error
        return None

    def _error_of(self, frame: Callable[[], DataFrame], value: str) -> EngineError | None:
        masked = bool(self.hidden) or self._engine.project.graph.touches_masks(self._entity)
        try:
            with self._engine.errors(masked):
                frame().selectExpr(f"{value} AS __value").selectExpr(f"max({computed('__value')})").collect()
        except EngineError as error:
            return error
        return None

    @property
    def _has_operations(self) -> bool:
        contract = self._contract
        is_implied = contract.traits.expects_operations and BATCH in self._source_types and not self._tombstone
        is_offered = self._cdc.op_col.lower() in self._present
        return contract.traits.takes_operations and bool(contract.cdc or is_offered or is_implied)

    @property
    def _tombstone(self) -> str | None:
        """True for a Kafka message that deletes its key."""
        is_read = self._contract.traits.takes_operations and {TOMBSTONE, BATCH} <= set(self._source_types)
        return f"coalesce({TOMBSTONE}, false)" if is_read else None

    @property
    def _delete_column(self) -> str | None:
        """In lower case, the source's or selected column that tells a delete."""
        if self._has_operations:
            return self._cdc.op_col.lower()
        # A row that the Silver upstream marks as deleted is a delete, unless this one carries the mark along.
        declares = self._entity.table.column(IS_DELETED) and not self._contract.traits.marks_deletes
        is_marked = IS_DELETED in self._present and BATCH not in self._source_types
        return IS_DELETED if is_marked and not (self._mentions_deleted or declares) else None

    def _is_delete(self, value: str) -> str:
        return _is_one_of(value, self._cdc.delete) if self._has_operations else f"coalesce({value}, false)"

    def _filtered(self, rows: DataFrame, lets_deletes_pass: bool = True) -> DataFrame:
        """A delete may carry only its key, so a filter that is null for it keeps it."""
        contract, name, if_null = self._contract, self._delete_column, "false"
        if not contract.filter:
            return rows.selectExpr("*", f"true AS {KEPT}")
        if lets_deletes_pass and name and name in self._present:
            text = next((text for selected, text in contract.select.items() if selected.lower() == name), None)
            anchor = next(iter(self._source_types))
            value = f"CASE WHEN NOT {raises(text, anchor)} THEN {enclosed(text)} END" if text else quote_name(name)
            if_null = self._is_delete(value)
        if_null = str(any_of([if_null, self._tombstone]))
        return rows.selectExpr("*", f"coalesce({enclosed(contract.filter)}, {if_null}) AS {KEPT}")

    def _select(self, rows: DataFrame) -> DataFrame:
        """Nothing is computed for a row that the filter drops: it may be there to keep a cast from failing."""
        columns, flags = [KEPT, *map(quote_name, self._passed), f"{self._record} AS {RECORD}"], []
        for index, (name, (value, failed, sample)) in enumerate(self._selected.items()):
            if failed:
                flag = f"__failed{index}"
                flags.append(f"CASE WHEN {KEPT} THEN {failed} ELSE false END AS {flag}")
                columns += [flag, f"CASE WHEN {flag} THEN {sample or 'CAST(NULL AS STRING)'} END AS __on{index}"]
                value = value.replace(failed, flag)  # so that a row is tried once
            columns.append(f"CASE WHEN {KEPT} THEN {value} END AS {quote_name(name)}")
        rows = self._filtered(rows).selectExpr("*", *flags) if flags else self._filtered(rows)
        types = self._source_types
        columns += [f"{name if name in types else 'CAST(NULL AS STRING)'} AS {alias}" for name, alias in ORIGIN.items()]
        # Without Bronze's arrival order, the row's content breaks a tie, so that it is always broken alike.
        by_content = f"xxhash64({self._record})"
        by_time = "unix_micros(CAST(_ingested_at AS TIMESTAMP))" if technical.INGESTED_AT in types else "0L"
        file, row = (FILE_ID, technical.ROW) if technical.ROW in types else ("NULL", "NULL")
        columns += [f"coalesce({file}, {by_time}) AS __file", f"coalesce({row}, {by_content}) AS __row"]
        return rows.selectExpr(*columns)

    def _ordering(self, offered: dict[str, Type]) -> list[str]:
        contract, types = self._contract, self._source_types
        present = {name.lower(): kind for name, kind in offered.items()}

        def column(name: str) -> str:
            if name.lower() not in present:
                self._fit.problems.append(f"{name}: the source does not have it.")
                return quote_name(name)
            return self._fit.as_stored(name, quote_name(name), present[name.lower()])

        helpers = [f"{column(name)} AS __mark{index}" for index, name in enumerate(contract.watermarks)]
        if contract.traits.replaces_partitions:
            day = next((ORIGIN[name] for name in (INGESTED_DATE, technical.LOAD) if name in types), "0")
            part = replaced_column(self._entity, contract)
            typed = next((sql for name, sql in self._fit.values.items() if name.lower() == part.lower()), None)
            helpers += [f"{typed or column(part)} AS {PART}", f"{day} AS {DAY}"]
        if self._has_operations:
            operation, cdc = column(self._cdc.op_col), self._cdc
            unknown = f"NOT {any_of([_is_one_of(operation, cdc.upsert + cdc.delete), self._tombstone])} AS __unknown"
            sample = f"coalesce(CAST({operation} AS STRING), 'null') AS __operation"
            return [*helpers, f"{any_of([self._is_delete(operation), self._tombstone])} AS {DELETE}", unknown, sample]
        return [
            *helpers,
            f"{self._is_delete(IS_DELETED) if self._delete_column else self._tombstone or 'false'} AS {DELETE}",
        ]

    def _rules(self, checks_since: Mapping[str, int]) -> list[Rule]:
        """A delete needs only its key, and its place in time."""
        contract, cdc = self._contract, self._cdc
        always = {name.lower() for name in (*contract.merge_keys, *contract.watermarks, cdc.op_col)}
        rules, failed = [], {}
        for index, (name, (_, can_fail, _)) in enumerate(self._selected.items()):
            if can_fail:
                sample, failed[name] = None if name in self.hidden else f"__on{index}", f"__failed{index}"
                rules.append(Rule(SCHEMA, name, _NOT_COMPUTED, self._action, failed[name], sample))
        for rule in self._fit.all_rules:
            rules.append(replace(rule, broken=f"{rule.broken} AND NOT {failed.get(rule.subject.lower(), 'false')}"))
        rules = [r if r.subject.lower() in always else replace(r, broken=f"NOT {DELETE} AND {r.broken}") for r in rules]
        if any(helper.endswith("__unknown") for helper in self._helpers):
            complaint = f"is not an operation ({', '.join(cdc.upsert + cdc.delete)})"
            sample = None if cdc.op_col.lower() in self.hidden else "__operation"
            rules.append(Rule(SCHEMA, cdc.op_col, complaint, self._action, "__unknown", sample))
        table = self._entity.table
        on_events = table.model_copy(update={"checks": tuple(c for c in table.checks if self.is_on_events(c.expr))})
        checks = check_rules(on_events, self.shape.keys or table.primary_key, self.hidden, f"NOT {DELETE}")
        for check, rule in zip(on_events.checks, checks, strict=True):
            since = checks_since.get(check.expr)
            rules.append(replace(rule, broken=f"{ORIGIN[BATCH]} > {since} AND {rule.broken}") if since else rule)
        return rules

    def is_on_events(self, check: str) -> bool:
        """A check that reads what the strategy adds, such as `_valid_to`, can only be made on the derived rows."""
        return {name.lower() for name in columns_in(parse_expression(check))} <= set(map(str.lower, self._fit.types))


def _is_one_of(operation: str, codes: Sequence[str]) -> str:
    return f"coalesce({is_one_of(f'trim(CAST({operation} AS STRING))', codes)}, false)"
