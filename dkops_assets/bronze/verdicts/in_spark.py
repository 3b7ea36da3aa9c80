"""Judges a staged delivery in Spark, which alone evaluates defaults, the filter and the checks.

`in_arrow` gives the same verdicts without a JVM, where the contracts have no such SQL. LABEL is
the column with a file's name for messages. UNREADABLE is the rule for a record that gave no values.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from dkops_assets.bronze.erasure.text_records import ErasedRecords
from dkops_assets.bronze.staging.provenance import LABEL, Provenance
from dkops_assets.bronze.staging.staged_delivery import MEMBER_KEY, StagedDelivery
from dkops_assets.bronze.verdicts.model import QUARANTINED, Verdicts
from dkops_assets.bronze.verdicts.renamed_columns import Renames
from dkops_assets.bronze.verdicts.typing_rules import (
    build_required_rule,
    find_spoiling_rules,
    typing_rules,
)
from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.contracts.types.spark_types import quote_name
from dkops_assets.engine.frames import read_column_types, union_of
from dkops_assets.engine.sql import any_of, parenthesize, quote_literal
from dkops_assets.errors import ContractError, did_you_mean
from dkops_assets.formats.columns.name_matches import list_undeclared_names
from dkops_assets.formats.staged import (
    FAULTS,
    FILE_INDEX,
    LINE,
    MEMBER_SHIFT,
    POSITION,
    RECORD,
    UNREADABLE,
    absence_column,
)
from dkops_assets.graph.expectations import list_limits
from dkops_assets.graph.sql.parser import find_columns, parse_expression
from dkops_assets.graph.technical_columns import (
    INGESTED_DATE,
    LOAD,
    RESCUED,
    ROW,
    SOURCE_FILE,
    TOMBSTONE,
    technical_columns,
)
from dkops_assets.state.ledger.model import Entry, Ledger, select_delivery_rows
from dkops_assets.state.view import TableView
from dkops_assets.tables.files.data_files import SMALL_ROWS
from dkops_assets.tables.screening import check_key_after_write
from dkops_assets.tables.write import Append, Mode
from dkops_assets.validation.aggregates import find_aggregate_breaches, find_breaches_by_group
from dkops_assets.validation.casts import as_partition_value
from dkops_assets.validation.erased_rows import load_erased_rows
from dkops_assets.validation.frame_fit import select_accepted_rows
from dkops_assets.validation.outcome import CheckResult
from dkops_assets.validation.rules import (
    BROKEN,
    ERASED,
    Breach,
    RowPlace,
    Rule,
    Tally,
    broke_any_condition,
    build_check_rules,
    count_verdicts,
    judge_by_more_rules,
    rejected_condition,
    row_context_sql,
    select_quarantine_rows,
)
from dkops_assets.validation.verdict import build_check_results, check_unique_keys

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_KEPT = "__kept"
_PLACE = "__place"
_PLACE_IN_FILE = f"coalesce('line ' || {LINE}, 'record ' || ({POSITION} % {2**MEMBER_SHIFT} + 1))"


def has_sql(view: TableView[Ledger], contract: IngestionContract) -> bool:
    """Tell whether the contracts have anything for Spark to evaluate in this table's records."""
    table = view.entity.table
    has_default = any(column.default is not None for column in table.columns)
    return bool(contract.filter or has_default or table.checks or contract.source.tombstones)


def judge_in_spark(
    view: TableView[Ledger],
    contract: IngestionContract,
    staged: StagedDelivery,
    origin: Provenance,
    renames: Renames,
    mode: Mode,
) -> Verdicts:
    """Return the verdicts on a staged delivery, with its rows as DataFrames.

    Args:
        view: The Bronze table.
        contract: Its ingestion contract.
        staged: The typed records.
        origin: Gives the technical columns.
        renames: Finds the files in which a column was renamed.
        mode: How the rows are to be written, which decides the stored keys that they may repeat.
    """
    return _Judge(view, contract, staged, origin).judge(renames, mode)


def find_snapshot_breaches(
    view: TableView[Ledger],
    rows: DataFrame,
    entries: Sequence[Entry],
    labels: Mapping[int, Sequence[str]],
) -> list[Breach]:
    """Return the breaches of the table's aggregate checks, with each snapshot judged whole.

    A reload reads only some of a snapshot's files, so the others' rows are taken from the table.

    Args:
        view: The Bronze table.
        rows: The rows that are to be written.
        entries: The deliveries that they come from.
        labels: The labels of the files that are being read, by the `_load` of their snapshot.
    """
    if view.table and view.options.reload:
        loads = ", ".join(map(str, labels))
        staying = view.table.frame().where(
            f"{LOAD} IN ({loads}) AND NOT {select_delivery_rows(entries)}"
        )
        rows = union_of([rows, staying], fills_missing=True)
    return find_breaches_by_group(view.entity.table.aggregates, rows, LOAD, labels)


class _Judge:
    """Applies the contracts' rules to a staged delivery, step by step.

    The column BROKEN lists the rules that a record breaks, by their index in `_rules`, to which the
    steps add. The column _KEPT says whether the filter keeps the record.
    """

    def __init__(
        self,
        view: TableView[Ledger],
        contract: IngestionContract,
        staged: StagedDelivery,
        origin: Provenance,
    ) -> None:
        self._view = view
        self._contract = contract
        self._staged = staged
        self._origin = origin
        self._table = view.entity.table
        self._columns = staged.plan.columns
        self._hidden = view.engine.privacy.hidden(view.entity)
        self._rules = typing_rules(contract, self._columns)
        self._stored = [
            *(column.name for column in self._columns),
            *technical_columns(self._table, contract),
        ]

    def judge(self, renames: Renames, mode: Mode) -> Verdicts:
        """Return the verdicts. Where nothing can be wrong with a record, no rule is evaluated."""
        records = self._staged.read_frame(self._view.engine)
        records = self._fill_defaults(records)
        records = self._add_technical_columns(records)
        erased = self._build_erased_condition(records)
        has_rules = has_sql(self._view, self._contract) or self._table.primary_key
        is_settled = not (has_rules or self._staged.faulty or renames.are_suspected)
        # In a large append, the write itself drops and counts the records of erased subjects.
        # Counting them here would take a second scan.
        may_stay_uncounted = mode == Append() and self._staged.records > SMALL_ROWS
        if is_settled and (not erased or may_stay_uncounted):
            counted = Tally(
                self._staged.records,
                flagged=sum(member.staged.rescued for member in self._staged.members),
            )
            rows = records.selectExpr(*map(quote_name, self._stored))
            return Verdicts(rows, None, counted, build_check_results(self._table, counted), erased)

        records = self._apply_filter(records)
        records = self._apply_checks(records)
        records = self._reject_renames(records, renames)
        judged = self._freeze_verdicts(records, erased)
        counted = self._count(judged)
        kept = judged.where(_KEPT)
        if self._table.aggregates:
            counted.breaches += self._find_aggregate_breaches(
                select_accepted_rows(kept, self._rules, [*self._stored, LABEL])
            )
        rows = select_accepted_rows(kept, self._rules, self._stored)
        rejected = None
        if counted.rejected:
            rejected = select_quarantine_rows(kept, self._rules, QUARANTINED)
        results = build_check_results(self._table, counted) + self._check_key(rows, mode)
        return Verdicts(rows, rejected, counted, results)

    def _fill_defaults(self, records: DataFrame) -> DataFrame:
        """Give each record the defaults of the columns that it lacks, and start its BROKEN list.

        A default may read other columns. One that gives null in a required column breaks a rule.
        """
        from pyspark.sql.functions import expr

        values = {}
        lacking = []
        for position, column in enumerate(self._columns):
            if column.default is None:
                continue
            name = quote_name(column.name)
            is_absent = absence_column(position)
            default = f"CAST({parenthesize(column.default)} AS {column.data_type.sql})"
            if column.name in self._staged.plan.partitions:
                default = as_partition_value(default, column.data_type)
            values[column.name] = expr(f"CASE WHEN {is_absent} THEN {default} ELSE {name} END")
            if not column.nullable:
                is_missing = (
                    f"{is_absent} AND {name} IS NULL AND NOT {broke_any_condition([UNREADABLE])}"
                )
                lacking.append(
                    replace(build_required_rule(self._contract, column), broken=is_missing)
                )
        records = records.withColumnRenamed(FAULTS, BROKEN)
        if values:
            records = records.withColumns(values)
        return self._apply_rules(records, lacking)

    def _add_technical_columns(self, records: DataFrame) -> DataFrame:
        """Add columns such as `_batch`, cast to the type that the contract declares, if any."""
        stamps = []
        for name, sql in self._origin.stamps_in_sql().items():
            declared = self._table.column(name)
            if declared:
                stamps.append(f"CAST({sql} AS {declared.data_type.sql}) AS {name}")
            else:
                stamps.append(f"{sql} AS {name}")
        return records.selectExpr("*", *stamps)

    def _build_erased_condition(self, records: DataFrame) -> str | None:
        """Return SQL that is true for the records of erased subjects, or None if none can be."""
        subjects = load_erased_rows(self._view.engine, self._view.entity)
        if not subjects:
            return None
        types = read_column_types(records.selectExpr(*map(quote_name, self._stored)))
        has_rescued = any(
            member.staged.rescued or member.staged.faulty for member in self._staged.members
        )
        erased = ErasedRecords.of(subjects, self._view.entity, types)
        conditions = [erased.build_row_condition(records if has_rescued else None)]
        if self._staged.faulty:
            # A record that gave no values, such as JSON that repeats a key, may still name a
            # subject in its text.
            conditions.append(
                erased.build_record_condition(
                    records.where(broke_any_condition([UNREADABLE])), RECORD
                )
            )
        return any_of(conditions)

    def _apply_filter(self, records: DataFrame) -> DataFrame:
        """Add the column _KEPT, which is true for the records that the contract's filter keeps.

        A record is never dropped for a value that could not be read.
        """
        contract = self._contract
        wanted = f"NOT {TOMBSTONE}" if contract.source.tombstones == "skip" else "true"
        if not contract.filter:
            return records.selectExpr("*", f"{wanted} AS {_KEPT}")
        read = {name.lower() for name in find_columns(parse_expression(contract.filter))}
        present = {name.lower() for name in records.columns}
        records = self._add_rescued_fields(records, sorted(read - present))
        is_spoiled = broke_any_condition(find_spoiling_rules(self._rules, read))
        kept = f"coalesce({parenthesize(contract.filter)}, false) OR {is_spoiled}"
        if contract.source.tombstones == "delete" and TOMBSTONE not in read:
            kept += f" OR {TOMBSTONE}"  # it has only its key, so a filter on values cannot judge it
        return records.selectExpr("*", f"{wanted} AND ({kept}) AS {_KEPT}")

    def _add_rescued_fields(self, records: DataFrame, names: list[str]) -> DataFrame:
        """Add the undeclared fields that the filter reads, by these lower-case names, as text.

        Raises ContractError if no file has one of the fields.
        """
        if not names:
            return records
        undeclared: list[str] = []
        for member in self._staged.members:
            undeclared += list_undeclared_names(member.staged.fields, self._columns)
        for name in names:
            spellings = dict.fromkeys(
                spelling for spelling in undeclared if spelling.lower() == name
            )
            if not spellings:
                hint = did_you_mean(name, [*(column.name for column in self._columns), *undeclared])
                where = self._view.contract_file
                raise ContractError(
                    f'{where}: filter: "{name}" is neither declared nor in the files.{hint}'
                )
            values = (
                f"from_json({RESCUED}, 'map<string,string>')[{quote_literal(spelling)}]"
                for spelling in spellings
            )
            records = records.selectExpr(
                "*", f"coalesce({', '.join(values)}) AS {quote_name(name)}"
            )
        return records

    def _apply_checks(self, records: DataFrame) -> DataFrame:
        """Judge the records by the table's row checks, except those that have no values."""
        is_tombstone = TOMBSTONE if self._contract.source.tombstones == "delete" else "false"
        has_values = f"NOT {broke_any_condition([UNREADABLE])} AND NOT {is_tombstone}"
        return self._apply_rules(
            records,
            build_check_rules(self._table, self._table.primary_key, self._hidden, has_values),
        )

    def _reject_renames(self, records: DataFrame, renames: Renames) -> DataFrame:
        """Mark every record of a file in which the sender seems to have renamed a column."""
        from pyspark.sql.functions import expr

        if not renames.are_suspected:
            return records
        valid = records.where(f"{_KEPT} AND NOT {rejected_condition(self._rules)}")
        with_rows = {row[0] for row in valid.selectExpr(MEMBER_KEY).distinct().collect()}
        rules = [
            replace(rule, broken=f"{MEMBER_KEY} IN ({', '.join(map(str, members))})")
            for rule, members in renames.find(with_rows)
        ]
        # The filter may read the very column that is missing, so it cannot judge these records.
        is_kept = any_of([_KEPT, *(rule.broken for rule in rules)])
        records = records.withColumn(_KEPT, expr(str(is_kept)))
        return self._apply_rules(records, rules)

    def _apply_rules(self, records: DataFrame, rules: Sequence[Rule]) -> DataFrame:
        """Append rules to `_rules`, and add their numbers to BROKEN where a record breaks them."""
        if not rules:
            return records
        first = len(self._rules)
        self._rules += rules
        return judge_by_more_rules(records, rules, first)

    def _freeze_verdicts(self, judged: DataFrame, erased: str | None) -> DataFrame:
        """Compute the verdicts once, so that what is counted is what is written."""
        judged = judged.selectExpr("*", f"{erased or 'false'} AS {ERASED}")
        place = _PLACE_IN_FILE if self._origin.files else "CAST(NULL AS STRING)"
        names = dict.fromkeys([*self._stored, SOURCE_FILE, INGESTED_DATE, LABEL, ERASED, BROKEN])
        needed = judged.selectExpr(
            *map(quote_name, names),
            FILE_INDEX,
            f"{_KEPT} AND NOT {ERASED} AS {_KEPT}",
            f"CASE WHEN {BROKEN} IS NOT NULL THEN {place} END AS {_PLACE}",
            f"CASE WHEN {BROKEN} IS NOT NULL THEN {RECORD} END AS {RECORD}",
        )
        if not erased and not has_sql(self._view, self._contract):
            return needed  # nothing is computed that staging does not already hold
        return self._view.staging.keep(needed)

    def _count(self, judged: DataFrame) -> Tally:
        """Count the kept, rejected and rescued records, and describe each rule's breaches."""
        shown = row_context_sql(self._table, self._table.primary_key, judged, self._hidden)
        context = f"nullif(concat_ws(', ', {_PLACE}, {shown}), '')"
        is_rescued = f"{RESCUED} IS NOT NULL AND {BROKEN} IS NULL"
        file_count = len(self._origin.files)
        # Grouping by file costs a shuffle, which only the limits of `expect` are worth.
        file_index = FILE_INDEX if file_count > 1 and list_limits(self._view.entity) else None
        place = self._locate_in_source()
        counted = count_verdicts(
            judged, self._rules, LABEL, _KEPT, is_rescued, context, place, file_index
        )
        if file_count == 1:
            return replace(counted, by_file={0: counted})
        return counted

    def _locate_in_source(self) -> RowPlace:
        """Return SQL for a record's order and, if messages may not quote it, for its place.

        The place is its line in a file, or its offset in a topic.
        """
        if self._hidden and self._contract.source.format == "kafka":
            return RowPlace(f"'offset ' || {ROW}", ROW)
        if self._hidden and self._origin.files:  # a stream's pull may hold only a part of a file
            return RowPlace(_PLACE, ROW)
        return RowPlace("CAST(NULL AS STRING)", ROW)

    def _find_aggregate_breaches(self, rows: DataFrame) -> list[Breach]:
        """Judge each delivery, or each snapshot, apart from the others that share its commit."""
        contract = self._contract
        files = self._origin.files
        if contract.is_snapshot and files:
            by_load: dict[int, list[str]] = {}
            for file in files:
                by_load.setdefault(file.entry.load, []).append(file.label)
            return find_snapshot_breaches(self._view, rows, [file.entry for file in files], by_load)
        if contract.is_snapshot or contract.source.format in ("kafka", "delta"):
            # All that a run reads is one delivery.
            return find_aggregate_breaches(self._table, rows)
        labels = [file.label for file in files]
        if not labels:
            labels = [row[0] for row in rows.select(LABEL).distinct().collect()]
        return find_breaches_by_group(
            self._table.aggregates, rows, LABEL, {label: [label] for label in labels}
        )

    def _check_key(self, rows: DataFrame, mode: Mode) -> list[CheckResult]:
        """Check the primary key, within each snapshot or else over the table after the write."""
        view = self._view
        keys = self._table.primary_key
        if keys and self._contract.is_snapshot:  # every snapshot has the keys again
            if view.options.reload:  # one write may then hold several snapshots
                keys = (*keys, LOAD)
            return [check_unique_keys(rows, keys, self._hidden)]
        return check_key_after_write(view.entity, rows, mode, view.table, self._hidden)
