"""Gives Bronze's earlier rows the values of what was declared later: a column, field or alias.

Bronze's planner calls this before it loads new files. The values come from `_rescued_data`, so
Landing is not needed. They are typed and judged as a delivery's are. The rows are then withdrawn
and written again in one batch, with their place in the order of arrival, and Silver follows that as
it follows a reload.

Rows are written again by whole *units*, because that is how the quarantine and Silver know them. A
unit is a delivery, or a load if the table has snapshots or its source has no files. The ledger's
*readings* say how each file was read, such as its decimal mark.

While rows are judged, FILE_INDEX is the position of a row's file in `_Backfill._files`. CHANGED is
true if the row gained a value, and ERASED if it belongs to a person whose data was erased.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from dkops_assets.bronze.backfill.contract_edits import mark_columns_filled
from dkops_assets.bronze.backfill.filled_rows import CHANGED, FilledRows, find_rescued_fields
from dkops_assets.bronze.backfill.rescued_records import RescuedFile
from dkops_assets.bronze.backfill.stored_files import StoredFile, StoredFiles
from dkops_assets.bronze.backfill.unfilled_columns import (
    is_newly_merging,
    list_edited_columns,
    takes_default,
)
from dkops_assets.bronze.batch_change import BatchChange, copy_ledger
from dkops_assets.bronze.erasure.text_records import ErasedRecords
from dkops_assets.bronze.landing.skipped_files import MAX_LISTED_NAMES
from dkops_assets.bronze.staging.columns import list_delivered_columns, list_known_columns
from dkops_assets.bronze.staging.reading_plan import plan_reading
from dkops_assets.bronze.verdicts.model import QUARANTINED
from dkops_assets.contracts.models.checks import Check
from dkops_assets.contracts.models.table import Column
from dkops_assets.contracts.types.spark_types import quote_name
from dkops_assets.engine.frames import read_column_types, union_of
from dkops_assets.engine.sql import build_array_lookup
from dkops_assets.errors import StateError
from dkops_assets.formats.staged import FILE_INDEX, RECORD
from dkops_assets.graph.commands import reload_command, retract_command
from dkops_assets.graph.flows.kinds import Ingest
from dkops_assets.graph.sql.parser import find_column_names
from dkops_assets.graph.technical_columns import BATCH, FILE_ID, LOAD, RESCUED, TOMBSTONE
from dkops_assets.state.ledger.model import Ledger
from dkops_assets.state.ledger.readings import FileReading, Readings
from dkops_assets.state.view import PlannedWrite, TableView
from dkops_assets.tables.screening import check_key_after_write
from dkops_assets.tables.snapshot import open_table
from dkops_assets.tables.write import Replace, Write
from dkops_assets.validation.aggregates import find_breaches_by_group
from dkops_assets.validation.erased_rows import load_erased_rows
from dkops_assets.validation.frame_fit import select_accepted_rows
from dkops_assets.validation.outcome import CheckResult, Remarking, Remarks
from dkops_assets.validation.rules import (
    BROKEN,
    ERASED,
    Rule,
    Tally,
    build_check_rule,
    count_verdicts,
    judge_by_more_rules,
    rejected_condition,
    select_quarantine_rows,
)
from dkops_assets.validation.verdict import (
    build_check_results,
    check_unique_keys,
    enforce_checks,
    format_list,
    remark_on_rows,
)

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def plan_backfill(view: TableView[Ledger], ingest: Ingest) -> Remarking[PlannedWrite]:
    """Return the batch that fills the edited columns, and yield its counts and check results.

    If no row gains a value, the planned write only notes in the ledger that the columns are filled.

    Args:
        view: A table that has rows, and a contract that declares more than they were read with.

    Raises:
        DataError: If a value does not fit, and the contract says that this stops a load.
        StateError: If the platform masks the table, so that a rewrite could store masked values.
    """
    view.staging.clear()
    return (yield from _Backfill(view, ingest).plan())


@dataclass(frozen=True)
class _JudgedRows:
    """The rows of the files that may gain values, with those values filled in and judged.

    Attributes:
        rows: Each says which rules it breaks, and whether it has changed or is an erased subject's.
        rules: The typing rules and checks that they were judged by.
        table_columns: The columns of `rows` that the table takes.
        readings: The ledger's readings, which now also know what the new values showed.
    """

    rows: DataFrame
    rules: list[Rule]
    table_columns: list[str]
    readings: Readings


class _Backfill:
    """One backfill of one table: finds the files and columns concerned, and plans their write."""

    def __init__(self, view: TableView[Ledger], ingest: Ingest) -> None:
        """Find the columns that some file can fill, and all files in the units of such files."""
        self._view = view
        self._ingest = ingest
        self._contract = ingest.contract
        self._hidden_columns = view.engine.privacy.hidden(view.entity)
        self._readings = copy_ledger(view).readings
        known = list_known_columns(view.entity.table, ingest.contract, view.table)
        self._stored_files = StoredFiles(view, ingest, known)
        is_by_delivery = self._stored_files.has_files and not ingest.contract.is_snapshot
        self._unit_column = FILE_ID if is_by_delivery else LOAD

        all_files = self._stored_files.all()
        columns = self._find_todays_columns(known, all_files)
        unedited_names = {column.name for column in known}
        unedited_names -= {
            column.name for column in list_edited_columns(view, ingest, self._readings)
        }
        edited = [column for column in columns if column.name not in unedited_names]

        keys_by_file = {}
        units = set()
        names_to_fill = set()
        for file in all_files:
            keys_by_file[file] = file.keys_by_column(columns, ingest.contract.source)
            for column in edited:
                if column.name in keys_by_file[file] or self._is_due_default(file, column):
                    units.add(self._unit_of(file))
                    names_to_fill.add(column.name)

        self._files = [file for file in all_files if self._unit_of(file) in units]
        # For each of those files, the keys in `_rescued_data` that fill each column.
        self._rescued_keys = [keys_by_file[file] for file in self._files]
        self._columns = [column for column in edited if column.name in names_to_fill]

    def plan(self) -> Remarking[PlannedWrite]:
        """Fill and judge the rows, yield the results, and return the write of what has changed."""
        if not self._files:
            return self._plan_ledger_only(self._readings)
        judged = self._fill_and_judge()
        units = self._find_changed_units(judged)
        rewritten_rows = judged.rows.where(self._units_sql(units))
        unerased_rows = rewritten_rows.where(f"NOT {ERASED}")

        file_labels = build_array_lookup([file.label for file in self._files], "string", FILE_INDEX)
        counted = count_verdicts(judged.rows, judged.rules, file_labels, f"NOT {ERASED}")
        good_rows = select_accepted_rows(unerased_rows, judged.rules, judged.table_columns)
        results = self._enforce_checks(counted, good_rows, units)
        counted.total = rewritten_rows.count()
        yield remark_on_rows(counted, results)
        if not units:
            return self._plan_ledger_only(judged.readings)
        self._refuse_masked_table()

        change = self._withdraw_units(units, judged.readings)
        rejected = self._read_quarantined_rows(units, change.ledger.batch)
        if counted.rejected:
            carried = {
                name: sql for name, sql in QUARANTINED.items() if sql in unerased_rows.columns
            }
            rejected.append(select_quarantine_rows(unerased_rows, judged.rules, carried))

        row_count = counted.total - counted.erased - counted.rejected
        comments = {column.name: column.comment for column in self._columns}
        write = Write(good_rows, change.mode, row_count, size=counted.total, comments=comments)
        if rejected:
            write = replace(write, rejected=union_of(rejected, fills_missing=True))
        yield Remarks(details={"filled_columns": self._column_names})
        return change.plan_write(write)

    @property
    def _column_names(self) -> list[str]:
        """Return the names of the columns that are being filled."""
        return [column.name for column in self._columns]

    def _find_todays_columns(
        self, known: list[Column], files: Sequence[StoredFile]
    ) -> list[Column]:
        """Return the columns that loading the stored files today would give the table.

        Those are the known ones, and any that a newly set `merge_schema` adds. A column that is
        declared as just STRUCT, ARRAY or MAP gets its inner types from the rescued values.
        """
        view = self._view
        has_bare_type = any(column.data_type.is_bare for column in known)
        if not is_newly_merging(view, self._readings) and not has_bare_type:
            return known
        rows = self._stored_files.rows_of(files, f"{RESCUED} IS NOT NULL")
        reading_plan = plan_reading(view, self._contract)
        fields = find_rescued_fields(view.staging, rows, files, known, reading_plan)
        return list_delivered_columns(known, fields, view.entity.table, self._contract.source)

    def _is_due_default(self, file: StoredFile, column: Column) -> bool:
        """Tell whether a column is new and has a default, and the file gave it no value."""
        return takes_default(self._readings, column) and column.name not in file.filled

    def _unit_of(self, file: StoredFile) -> int:
        """Return the number of the delivery, or of the load, with which a file is rewritten."""
        return file.number if self._unit_column == FILE_ID else file.load

    def _units_sql(self, units: Collection[int]) -> str:
        """Return SQL that is true for the rows of these units."""
        if not units:
            return "false"
        condition = f"{self._unit_column} IN ({', '.join(map(str, sorted(units)))})"
        if 0 in units:  # the rows that another tool loaded, which have no number
            return f"({condition} OR {self._unit_column} IS NULL)"
        return condition

    def _fill_and_judge(self) -> _JudgedRows:
        """Return the files' stored rows with the rescued values typed, filled in and judged."""
        from pyspark.sql.functions import expr

        view = self._view
        assert view.table
        units = {self._unit_of(file) for file in self._files}
        stored_rows = self._stored_files.rows_of(self._files, self._units_sql(units))
        reading_plan = plan_reading(view, self._contract, self._columns)
        rescued_files = [
            RescuedFile(file, keys, reading_plan, self._readings, self._stored_files.has_files)
            for file, keys in zip(self._files, self._rescued_keys, strict=True)
        ]
        filler = FilledRows(
            view.staging, self._contract, reading_plan, view.table.types, rescued_files
        )
        rows, typing_rules = filler.fill(stored_rows)
        rows = rows.withColumn(BATCH, expr(f"{copy_ledger(view).batch + 1}L"))
        table_columns = list(dict.fromkeys([*view.table.types, *self._column_names]))

        check_rules = self._build_check_rules()
        rows = judge_by_more_rules(rows, check_rules, len(typing_rules))
        rows = rows.withColumn(ERASED, expr(self._is_erased_sql(rows, table_columns)))
        # Only the quarantine needs a record's text, so it is kept for invalid rows alone.
        rows = rows.withColumn(RECORD, expr(f"CASE WHEN {BROKEN} IS NOT NULL THEN {RECORD} END"))
        return _JudgedRows(
            rows=view.staging.keep(rows),
            rules=[*typing_rules, *check_rules],
            table_columns=table_columns,
            readings=self._amend_readings(rescued_files),
        )

    def _build_check_rules(self) -> list[Rule]:
        """Return a rule for each row check that reads a filled column, to judge changed rows."""
        table = self._view.entity.table
        only_if = CHANGED
        if self._contract.source.tombstones == "delete":
            only_if = f"{CHANGED} AND NOT {TOMBSTONE}"  # a Kafka tombstone has no values to check
        return [
            build_check_rule(check, table.primary_key, self._hidden_columns, only_if)
            for check in self._select_affected_checks(table.row_checks)
        ]

    def _is_erased_sql(self, rows: DataFrame, table_columns: list[str]) -> str:
        """Return SQL that is true for an erased subject's row, which a new value may reveal."""
        view = self._view
        condition = None
        subjects = load_erased_rows(view.engine, view.entity)
        if subjects:
            types = read_column_types(rows.selectExpr(*map(quote_name, table_columns)))
            condition = ErasedRecords.of(subjects, view.entity, types).build_row_condition(rows)
        return f"coalesce({condition or 'false'}, false)"

    def _amend_readings(self, rescued_files: Sequence[RescuedFile]) -> Readings:
        """Return the readings with the decimal marks and date orders that the new values showed.

        The next backfill needs them, if the values of its columns prove no mark or order.
        """
        amended: dict[int, list[FileReading]] = {}
        for file, rescued in zip(self._files, rescued_files, strict=True):
            reading = rescued.reading
            if self._stored_files.has_files and file.is_remembered and reading != file.reading:
                if file.number not in amended:
                    amended[file.number] = list(self._readings.of_delivery(file.number))
                amended[file.number][file.member] = reading
        return self._readings.with_deliveries(amended)

    def _select_affected_checks(self, checks: Iterable[Check]) -> list[Check]:
        """Return the checks that read a column being filled. The others judged the rows before."""
        names = {name.lower() for name in self._column_names}
        return [check for check in checks if names.intersection(find_column_names(check.condition))]

    def _find_changed_units(self, judged: _JudgedRows) -> set[int]:
        """Return the units in which some row gains a value, or has to leave the table."""
        is_touched = f"{CHANGED} OR {ERASED} OR {rejected_condition(judged.rules)}"
        touched_files = judged.rows.where(is_touched).select(FILE_INDEX).distinct().collect()
        return {self._unit_of(self._files[row[0]]) for row in touched_files}

    def _enforce_checks(
        self, counted: Tally, good_rows: DataFrame, units: Collection[int]
    ) -> list[CheckResult]:
        """Check the aggregates and the primary key too, and return the results of all checks.

        Raises DataError if any check refuses the rows.
        """
        view = self._view
        table = view.entity.table
        labels_by_unit: dict[int, list[str]] = {unit: [] for unit in units}
        for file in self._files:
            if self._unit_of(file) in labels_by_unit:
                labels_by_unit[self._unit_of(file)].append(file.label)
        aggregates = self._select_affected_checks(table.aggregates)
        unit_sql = f"coalesce({self._unit_column}, 0)"
        counted.breaches += find_breaches_by_group(aggregates, good_rows, unit_sql, labels_by_unit)

        results = build_check_results(table, counted)
        if table.primary_key and self._contract.is_snapshot:
            key_in_snapshot = (*table.primary_key, LOAD)  # every snapshot has the keys again
            results.append(check_unique_keys(good_rows, key_in_snapshot, self._hidden_columns))
        else:
            mode = Replace(self._units_sql(units))
            results += check_key_after_write(
                view.entity, good_rows, mode, view.table, self._hidden_columns
            )
        enforce_checks(view.entity.name, counted, results, self._advise_on_refusal(counted))
        return results

    def _advise_on_refusal(self, counted: Tally) -> str:
        """Return the end of the error for a refused backfill, which says what the user can do."""
        view = self._view
        project = view.engine.project
        advice = (
            f"These are earlier rows, which were to get {format_list(self._column_names)} from "
            f"{RESCUED}. Correct the column or the check in "
            f'{project.label(view.entity.table_file)}, or set "on_invalid" to "rescue" in '
            f"{view.contract_file}."
        )
        labels_at_fault: set[str] = set()
        for breach in counted.breaches:
            if breach.rule.action == "fail":
                labels_at_fault.update(breach.files)
        numbers = [
            file.number for file in self._files if file.label in labels_at_fault and file.number
        ]
        if not self._stored_files.has_files or not numbers:
            return advice
        reload = reload_command(project, view.entity, min(labels_at_fault))
        retract = retract_command(project, view.entity, numbers[-MAX_LISTED_NAMES:])
        return (
            f"{advice}\nOr mend a file and read it again, as in {reload}, "
            f"or go on without with {retract}."
        )

    def _refuse_masked_table(self) -> None:
        """Raise StateError if the platform masks this table, as its rows may be read masked."""
        view = self._view
        if not view.engine.settings.platform.enforces_access or not view.entity.table.masked:
            return
        project = view.engine.project
        reload = reload_command(project, view.entity, "*")
        raise StateError(
            f"{view.entity.name}: earlier rows are due values in "
            f"{format_list(self._column_names)}, but writing them again could store masked "
            "values.\n"
            f"Read their files again with {reload}. If Landing no longer has them, undo the edit "
            f"in {project.label(view.entity.table_file)}."
        )

    def _withdraw_units(self, units: Collection[int], readings: Readings) -> BatchChange:
        """Return the batch that takes these units' rows out, and notes the columns as filled."""
        change = BatchChange(self._view)
        oldest_load = min(file.load for file in self._files if self._unit_of(file) in units)
        change.withdraw(self._units_sql(units), oldest_load, replaced=True)
        change.ledger.readings = mark_columns_filled(self._view, self._ingest, readings)
        return change

    def _read_quarantined_rows(self, units: Collection[int], batch: int) -> list[DataFrame]:
        """Return what these units have in quarantine, as one frame of the new batch, or none.

        Withdrawing a unit also deletes those rows, so they have to be written again.
        """
        from pyspark.sql.functions import lit

        quarantine = open_table(self._view.engine, self._view.entity.quarantine)
        if not quarantine:
            return []
        # An attempt that died may have left rows under the new batch's number.
        condition = f"{self._units_sql(units)} AND {BATCH} < {batch}"
        if not quarantine.query(f"SELECT 1 AS found FROM t WHERE {condition} LIMIT 1"):
            return []
        rows = quarantine.frame().where(condition).withColumn(BATCH, lit(batch).cast("long"))
        return [self._view.staging.keep(rows)]

    def _plan_ledger_only(self, readings: Readings) -> PlannedWrite:
        """Return the write that changes no row, and notes in the ledger that all is filled."""
        readings = mark_columns_filled(self._view, self._ingest, readings)
        return PlannedWrite(None, replace(copy_ledger(self._view), readings=readings))
