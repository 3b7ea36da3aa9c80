"""Gives Bronze's earlier rows the values of what was declared later: a column, a STRUCT's field or an alias.

The values come from `_rescued_data`, so Landing is not needed. They are typed and judged as a delivery's are. The rows
are then withdrawn and written again in one batch, with their place in the order of arrival, and Silver follows that as
it follows a reload.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from dkops_assets.bronze.backfill.contract_edits import with_columns_filled
from dkops_assets.bronze.backfill.filled_rows import CHANGED, FilledRows, find_rescued_fields
from dkops_assets.bronze.backfill.rescued_records import RescuedFile
from dkops_assets.bronze.backfill.stored_files import StoredFile, StoredFiles
from dkops_assets.bronze.backfill.unfilled_columns import (
    edited_columns,
    is_newly_merging,
    takes_default,
)
from dkops_assets.bronze.erasure.text_records import ErasedRecords
from dkops_assets.bronze.landing.skipped_files import LISTED
from dkops_assets.bronze.replacement import Replacement, ledger_of
from dkops_assets.bronze.staging.columns import delivered_columns, known_columns
from dkops_assets.bronze.staging.reading_plan import plan_reading
from dkops_assets.bronze.verdicts.model import QUARANTINED
from dkops_assets.contracts.models.checks import Check
from dkops_assets.contracts.models.table import Column
from dkops_assets.contracts.types.spark_types import quote_name
from dkops_assets.engine.frames import types_of, union_of
from dkops_assets.engine.sql import lookup
from dkops_assets.errors import StateError
from dkops_assets.formats.staged import FILE_INDEX, RECORD
from dkops_assets.graph.commands import reload_command, retract_command
from dkops_assets.graph.flows.kinds import Ingest
from dkops_assets.graph.sql.parser import names_read
from dkops_assets.graph.technical_columns import BATCH, FILE_ID, LOAD, RESCUED, TOMBSTONE
from dkops_assets.state.ledger.model import Ledger
from dkops_assets.state.ledger.readings import FileReading, Readings
from dkops_assets.state.view import PlannedWrite, TableView
from dkops_assets.tables.screening import key_results
from dkops_assets.tables.snapshot import open_table
from dkops_assets.tables.write import Replace, Write
from dkops_assets.validation.aggregates import breaches_by_group
from dkops_assets.validation.erased_rows import erased_rows
from dkops_assets.validation.frame_fit import passing
from dkops_assets.validation.outcome import CheckResult, Remarking, Remarks
from dkops_assets.validation.rules import (
    BROKEN,
    ERASED,
    Rule,
    Tally,
    check_rule,
    is_rejected,
    judge_further,
    quarantine_rows,
    tally,
)
from dkops_assets.validation.verdict import (
    enforce,
    listed,
    remark_on_rows,
    repeated_keys,
    results_of,
)

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def plan_backfill(view: TableView[Ledger], ingest: Ingest) -> Remarking[PlannedWrite]:
    """Plan the batch that fills the edited columns, or only note that there was nothing to fill.

    Raises DataError if a value does not fit and the contract says that this stops a load.
    """
    view.staging.clear()
    return (yield from _Backfill(view, ingest).plan())


@dataclass(frozen=True)
class _Judged:
    """The rows of the files that may gain values, with those values and the rules that they break."""

    rows: DataFrame
    rules: list[Rule]
    stored: list[str]  # the columns that the table takes


class _Backfill:
    def __init__(self, view: TableView[Ledger], ingest: Ingest) -> None:
        self._view, self._ingest, self._contract = view, ingest, ingest.contract
        self._hidden = view.engine.privacy.hidden(view.entity)
        self._readings = ledger_of(view).readings
        known = known_columns(view.entity.table, ingest.contract, view.table)
        self._stored_files = StoredFiles(view, ingest, known)
        # Rows are withdrawn by whole deliveries or snapshots, which is how quarantines and readers know them.
        self._unit = (
            FILE_ID if self._stored_files.has_files and not ingest.contract.is_snapshot else LOAD
        )

        files = self._stored_files.all()
        columns = self._columns_of_today(known, files)
        untouched = {c.name for c in known} - {
            c.name for c in edited_columns(view, ingest, self._readings)
        }
        edited = [column for column in columns if column.name not in untouched]
        keys = {file: file.keys_by_column(columns, ingest.contract.source) for file in files}
        gaining = {
            file: [c for c in edited if c.name in keys[file] or self._lacks(file, c)]
            for file in files
        }
        units = {self._unit_of(file) for file in files if gaining[file]}
        self._files = [file for file in files if self._unit_of(file) in units]
        self._keys = [keys[file] for file in self._files]
        self._columns = [
            column for column in edited if any(column in gaining[file] for file in self._files)
        ]

    def plan(self) -> Remarking[PlannedWrite]:
        view = self._view
        if not self._files:
            return self._cursor_alone(self._readings)
        judged, readings = self._judge()
        is_touched = f"{CHANGED} OR {ERASED} OR {is_rejected(judged.rules)}"
        touched = {
            row[0] for row in judged.rows.where(is_touched).select(FILE_INDEX).distinct().collect()
        }
        units = {self._unit_of(self._files[index]) for index in touched}
        rewritten = judged.rows.where(self._condition(units))
        kept = rewritten.where(f"NOT {ERASED}")

        labels = lookup([file.label for file in self._files], "string", FILE_INDEX)
        counted = tally(judged.rows, judged.rules, labels, f"NOT {ERASED}")
        good = passing(kept, judged.rules, judged.stored)
        results = self._enforce(counted, good, units)
        counted.total = rewritten.count()
        yield remark_on_rows(counted, results)
        if not units:
            return self._cursor_alone(readings)
        self._refuse_masked()

        change = Replacement(view)
        oldest_load = min(file.load for file in self._files if self._unit_of(file) in units)
        change.withdraw(self._condition(units), oldest_load, replaced=True)
        change.ledger.readings = with_columns_filled(view, self._ingest, readings)
        count = counted.total - counted.erased - counted.rejected
        comments = {column.name: column.comment for column in self._columns}
        write = Write(good, change.mode, count, size=counted.total, comments=comments)
        rejected = self._already_quarantined(units, change.ledger.batch)
        if counted.rejected:
            known = {name: sql for name, sql in QUARANTINED.items() if sql in kept.columns}
            rejected.append(quarantine_rows(kept, judged.rules, known))
        if rejected:
            write = replace(write, rejected=union_of(rejected, fills_missing=True))
        yield Remarks(details={"filled_columns": [column.name for column in self._columns]})
        return change.planned(write)

    def _already_quarantined(self, units: Collection[int], batch: int) -> list[DataFrame]:
        """Return what these deliveries have in quarantine. That is withdrawn with them, so it is written again."""
        from pyspark.sql.functions import lit

        quarantine = open_table(self._view.engine, self._view.entity.quarantine)
        condition = f"{self._condition(units)} AND {BATCH} < {batch}"  # an attempt that died may have left others
        if not quarantine or not quarantine.query(
            f"SELECT 1 AS found FROM t WHERE {condition} LIMIT 1"
        ):
            return []
        rows = quarantine.frame().where(condition).withColumn(BATCH, lit(batch).cast("long"))
        return [self._view.staging.keep(rows)]

    def _columns_of_today(self, known: list[Column], files: Sequence[StoredFile]) -> list[Column]:
        """Return the known columns with bare types shaped by what was rescued, and those that `merge_schema` adds."""
        view, source = self._view, self._contract.source
        needs_values = is_newly_merging(view, self._readings) or any(
            column.data_type.is_bare for column in known
        )
        if not needs_values:
            return known
        rows = self._stored_files.rows_of(files, f"{RESCUED} IS NOT NULL")
        fields = find_rescued_fields(
            view.staging, rows, files, known, plan_reading(view, self._contract)
        )
        return delivered_columns(known, fields, view.entity.table, source)

    def _lacks(self, file: StoredFile, column: Column) -> bool:
        """Return whether a file's rows are due the default of a new column."""
        return takes_default(self._readings, column) and column.name not in file.filled

    def _unit_of(self, file: StoredFile) -> int:
        return file.number if self._unit == FILE_ID else file.load

    def _condition(self, units: Collection[int]) -> str:
        condition = f"{self._unit} IN ({', '.join(map(str, sorted(units)))})" if units else "false"
        return (
            f"({condition} OR {self._unit} IS NULL)" if 0 in units else condition
        )  # another tool numbered nothing

    def _judge(self) -> tuple[_Judged, Readings]:
        """Type the rescued values, and return the rows with the readings that now also know those values' signs."""
        from pyspark.sql.functions import expr

        view, table = self._view, self._view.entity.table
        assert view.table
        rows = self._stored_files.rows_of(
            self._files, self._condition(set(map(self._unit_of, self._files)))
        )
        plan = plan_reading(view, self._contract, self._columns)
        files = [
            RescuedFile(file, keys, plan, self._readings, self._stored_files.has_files)
            for file, keys in zip(self._files, self._keys, strict=True)
        ]
        filled, rules = FilledRows(
            view.staging, self._contract, plan, view.table.types, files
        ).fill(rows)
        filled = filled.withColumn(BATCH, expr(f"{ledger_of(view).batch + 1}L"))
        stored = list(
            dict.fromkeys([*view.table.types, *(column.name for column in self._columns)])
        )

        only_if = (
            f"{CHANGED} AND NOT {TOMBSTONE}"
            if self._contract.source.tombstones == "delete"
            else CHANGED
        )
        checks = [
            check_rule(c, table.primary_key, self._hidden, only_if)
            for c in self._concerning(table.row_checks)
        ]
        judged = judge_further(filled, checks, len(rules))
        erased = None
        if subjects := erased_rows(view.engine, view.entity):
            types = types_of(judged.selectExpr(*map(quote_name, stored)))
            erased = ErasedRecords.of(subjects, view.entity, types).in_rows(judged)
        judged = judged.withColumn(ERASED, expr(f"coalesce({erased or 'false'}, false)"))
        judged = judged.withColumn(
            RECORD, expr(f"CASE WHEN {BROKEN} IS NOT NULL THEN {RECORD} END")
        )
        result = _Judged(view.staging.keep(judged), [*rules, *checks], stored)
        return result, self._with_signs(files)

    def _with_signs(self, files: Sequence[RescuedFile]) -> Readings:
        """A column that is declared later still may be silent, and is then read by what these columns showed."""
        amended: dict[int, list[FileReading]] = {}
        for file, rescued in zip(self._files, files, strict=True):
            reading = rescued.reading
            if self._stored_files.has_files and file.is_remembered and reading != file.reading:
                members = amended.setdefault(
                    file.number, list(self._readings.of_delivery(file.number))
                )
                members[file.member] = reading
        return self._readings.with_deliveries(amended)

    def _concerning(self, checks: Iterable[Check]) -> list[Check]:
        """Return the checks that read a column that is being filled. The others judged these rows at their load."""
        names = {column.name.lower() for column in self._columns}
        return [check for check in checks if names.intersection(names_read(check.condition))]

    def _enforce(
        self, counted: Tally, good: DataFrame, units: Collection[int]
    ) -> list[CheckResult]:
        """Return the checks' results, or raise DataError if one refuses the rows."""
        view, table = self._view, self._view.entity.table
        labels: dict[int, list[str]] = {unit: [] for unit in units}
        for file in self._files:
            labels.get(self._unit_of(file), []).append(file.label)
        aggregates = self._concerning(table.aggregates)
        counted.breaches += breaches_by_group(
            aggregates, good, f"coalesce({self._unit}, 0)", labels
        )
        results = results_of(table, counted)
        if table.primary_key and self._contract.is_snapshot:  # every snapshot has the keys again
            results.append(repeated_keys(good, (*table.primary_key, LOAD), self._hidden))
        else:
            results += key_results(
                view.entity, good, Replace(self._condition(units)), view.table, self._hidden
            )
        enforce(view.entity.name, counted, results, self._way_out(counted))
        return results

    def _way_out(self, counted: Tally) -> str:
        view, project = self._view, self._view.engine.project
        names = listed([column.name for column in self._columns])
        way_out = (
            f"These are earlier rows, which were to get {names} from {RESCUED}. Correct the column or the check in "
            f'{project.label(view.entity.table_file)}, or set "on_invalid" to "rescue" in {view.contract_file}.'
        )
        at_fault = {
            name
            for breach in counted.breaches
            if breach.rule.action == "fail"
            for name in breach.files
        }
        numbers = [file.number for file in self._files if file.label in at_fault and file.number]
        if not self._stored_files.has_files or not numbers:
            return way_out
        reload = reload_command(project, view.entity, min(at_fault))
        retract = retract_command(project, view.entity, numbers[-LISTED:])
        return f"{way_out}\nOr mend a file and read it again, as in {reload}, or go on without with {retract}."

    def _refuse_masked(self) -> None:
        view = self._view
        if view.engine.settings.platform.enforces_access and view.entity.table.masked:
            names = listed([column.name for column in self._columns])
            reload = reload_command(view.engine.project, view.entity, "*")
            raise StateError(
                f"{view.entity.name}: earlier rows are due values in {names}, but writing them again could store "
                f"masked values.\nRead their files again with {reload}. If Landing no longer has them, undo the edit "
                f"in {view.engine.project.label(view.entity.table_file)}."
            )

    def _cursor_alone(self, readings: Readings) -> PlannedWrite:
        readings = with_columns_filled(self._view, self._ingest, readings)
        return PlannedWrite(None, replace(ledger_of(self._view), readings=readings))
