"""Turns staged records into Bronze's write, and accounts for every one of them.

Loads of files and of streams both end here. The records have been *staged*: typed, and stored as
Parquet. Each is now *judged* by the table's contract, and so written, quarantined, filtered, left
out as an erased subject's, or named in an error. A *member* is a file, or one file in an archive.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from dkops_assets.bronze.expectations.limits import judge_limits
from dkops_assets.bronze.ledger.file_readings import summarize_file_reading
from dkops_assets.bronze.staging.columns import list_delivered_columns, list_known_columns
from dkops_assets.bronze.staging.provenance import Provenance
from dkops_assets.bronze.staging.reading_plan import plan_reading
from dkops_assets.bronze.staging.staged_delivery import Member, StagedDelivery
from dkops_assets.bronze.verdicts.in_arrow import judge_in_arrow
from dkops_assets.bronze.verdicts.in_spark import find_snapshot_breaches, has_sql, judge_in_spark
from dkops_assets.bronze.verdicts.last_delivery import note_breaches
from dkops_assets.bronze.verdicts.model import Verdicts
from dkops_assets.bronze.verdicts.primary_keys import can_check_key
from dkops_assets.bronze.verdicts.renamed_columns import Renames
from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.contracts.models.table import Column
from dkops_assets.contracts.types.spark_types import STRING, TIME_KINDS
from dkops_assets.engine.frames import empty_frame
from dkops_assets.errors import DataError
from dkops_assets.formats.columns.name_matches import list_undeclared_names, match_names
from dkops_assets.graph.technical_columns import RESCUED, technical_columns
from dkops_assets.state.ledger.model import Entry, Ledger
from dkops_assets.state.ledger.readings import FileReading
from dkops_assets.state.view import TableView
from dkops_assets.tables.screening import check_key_after_write
from dkops_assets.tables.write import Mode, Replace, Write
from dkops_assets.validation.aggregates import find_aggregate_breaches
from dkops_assets.validation.erased_rows import load_erased_rows
from dkops_assets.validation.outcome import SCHEMA, CheckResult, Remarking, Remarks
from dkops_assets.validation.rules import Tally, format_row_count
from dkops_assets.validation.verdict import (
    build_check_results,
    enforce_checks,
    format_list,
    remark_on_rows,
)


class Refusal(DataError):
    """A refused batch, with the files whose records are at fault, as far as they are known.

    Attributes:
        files: Those files, by the labels that messages use.
    """

    def __init__(self, message: str, checks: Iterable[CheckResult], files: Iterable[str]) -> None:
        super().__init__(message, checks)
        self.files = frozenset(files)


class Shortfall(Refusal):
    """A batch that is refused by the limits of `expect` alone, which `dkops accept` can waive.

    Attributes:
        contents: By the label of each file at fault, the content that would have to be accepted.
    """

    def __init__(
        self, message: str, checks: Iterable[CheckResult], contents: Mapping[str, str]
    ) -> None:
        super().__init__(message, checks, contents)
        self.contents = contents


def plan_delivery(
    view: TableView[Ledger],
    contract: IngestionContract,
    staged: StagedDelivery,
    provenance: Provenance,
    mode: Mode,
) -> Remarking[Write]:
    """Judge staged records, yield their counts and warnings, and return their write.

    Args:
        staged: The records of one batch.
        provenance: Where the records come from. Its ledger is told how each file was read.
        mode: Whether the write appends or replaces, which decides the rows that stay beside it.

    Raises:
        Refusal: If the contract says that an invalid record, or a failed check, stops the load.
        Shortfall: If a delivery is outside a limit of `expect`.
    """
    staged = _restage_for_new_columns(view, contract, staged)
    renames = Renames(view, contract, staged, provenance)
    may_quarantine_whole_file = renames.are_suspected and contract.invalid_action == "quarantine"
    if may_quarantine_whole_file and not staged.plan.keeps_records:
        # The quarantine needs each record's text, which is otherwise kept only for invalid ones.
        staged = staged.restage(replace(staged.plan, keeps_records=True))
    _remember_readings(staged, provenance)

    yield Remarks(warnings=_describe_absent_columns(staged, provenance))
    yield Remarks(warnings=_describe_guessed_date_orders(view, staged, provenance))

    # Arrow can judge only files, not streams, and only if they were staged on this machine.
    if staged.is_at_hand and provenance.files and not needs_spark(view, contract):
        verdicts = judge_in_arrow(view, contract, staged, provenance, renames, mode)
    else:
        verdicts = judge_in_spark(view, contract, staged, provenance, renames, mode)
    _refuse_on_errors(view, verdicts)

    tally = verdicts.counted
    _enforce_limits(view, contract, provenance, staged.members, tally)
    note_breaches(provenance, tally.breaches)
    yield remark_on_rows(tally, verdicts.results)
    # Only now, as a refused load keeps nothing.
    undeclared_warnings = _describe_undeclared_columns(staged, provenance)
    yield Remarks(warnings=undeclared_warnings)
    # `flagged` counts the valid rows that have something in `_rescued_data`.
    if tally.flagged and not undeclared_warnings:
        flagged_rows = format_row_count(tally.flagged)
        warning = f"{flagged_rows} with fields that the contract does not declare: see {RESCUED}."
        yield Remarks(warnings=[warning])

    row_count = tally.total - tally.filtered - tally.erased - tally.rejected
    comments = {column.name: column.comment for column in staged.plan.columns}
    write = Write(
        verdicts.rows, mode, row_count, verdicts.rejected, size=tally.total, comments=comments
    )
    if verdicts.erased:
        return write.without_erased_rows(verdicts.erased)
    return write


def judge_empty_delivery(
    view: TableView[Ledger], contract: IngestionContract, provenance: Provenance
) -> Remarks:
    """Judge a batch that has no record, and return the results of the checks.

    Only an `aggregate` check or a limit of `expect` can fail for such a batch.

    Raises:
        DataError: If a check fails, and the contract says that this stops the load.
    """
    remarks = _judge_no_rows(view, [file.entry for file in provenance.files])
    _enforce_limits(view, contract, provenance, (), Tally(0))
    note_breaches(provenance, ())
    return remarks


def _judge_no_rows(view: TableView[Ledger], entries: Sequence[Entry]) -> Remarks:
    """Make the aggregate checks on deliveries without records. Raise DataError if one refuses."""
    table = view.entity.table
    if not table.aggregates:
        return Remarks()
    # `layout.shaped` has the table's columns whose types are fully known.
    column_types = {column.name: column.type for column in view.layout.shaped}
    no_rows = empty_frame(view.engine.spark, column_types)
    tally = Tally(0)
    assert view.entity.ingestion
    if view.entity.ingestion.is_snapshot and entries:
        tally.breaches += find_snapshot_breaches(
            view, no_rows, entries, {entry.load: [] for entry in entries}
        )
    else:
        tally.breaches += find_aggregate_breaches(table, no_rows)
    results = build_check_results(table, tally) + check_key_after_write(
        view.entity, no_rows, Replace(), None, ()
    )
    enforce_checks(view.entity.name, tally, results, _advise_on_failed_check(view))
    return remark_on_rows(tally, results)


def needs_spark(view: TableView[Ledger], contract: IngestionContract) -> bool:
    """Tell whether it takes Spark to judge this table's records, or to give them their types."""
    if _has_retyped_technical_column(view, contract):
        return True
    columns = list_known_columns(view.entity.table, contract, view.table)
    has_variant = any(column.data_type.contains("VARIANT") for column in columns)
    has_technical_subject = _has_subject_in_technical_column(view, contract)
    return (
        has_sql(view, contract) or has_variant or has_technical_subject or not can_check_key(view)
    )


def advise_on_invalid_records(view: TableView[Ledger]) -> str:
    """Return the last line of an error about invalid records, which says what the user can do."""
    return f'Mend the file, or set "on_invalid": "quarantine" in {view.contract_file}.'


def _advise_on_failed_check(view: TableView[Ledger]) -> str:
    """Return the last line of an error about a failed check, which says what the user can do."""
    table_file = view.engine.project.label(view.entity.table_file)
    return f"Mend the file, or change the check in {table_file}."


def _has_retyped_technical_column(view: TableView[Ledger], contract: IngestionContract) -> bool:
    """Tell whether the contract gives a column such as `_batch` a type that only Spark casts to.

    Arrow can fill such a column with its usual type, with text, or with another type of time.
    """
    table = view.entity.table
    for name, usual_type in technical_columns(table, contract).items():
        declared = table.column(name)
        if not declared or declared.data_type in (usual_type, STRING):
            continue
        are_both_times = declared.data_type.kind in TIME_KINDS and usual_type.kind in TIME_KINDS
        if not are_both_times:
            return True
    return False


def _has_subject_in_technical_column(view: TableView[Ledger], contract: IngestionContract) -> bool:
    """Tell whether erased subjects must be looked for in a column such as `_source_file`.

    Technical columns are not in the staged files, so Arrow cannot look there.
    """
    erased = load_erased_rows(view.engine, view.entity)
    if not erased:
        return False
    subject_columns = {subject.column.lower() for subject in erased.columns}
    return not subject_columns.isdisjoint(technical_columns(view.entity.table, contract))


def _restage_for_new_columns(
    view: TableView[Ledger], contract: IngestionContract, staged: StagedDelivery
) -> StagedDelivery:
    """Return the records, staged again if they showed columns or types that were not known.

    That happens when `merge_schema` adds a column, and when the records give a shape to a column
    that is declared as a bare STRUCT, ARRAY or MAP.
    """
    if not staged.plan.finds_shapes:
        return staged
    table = view.entity.table
    fields_by_member = [member.staged.fields for member in staged.members]
    known = list_known_columns(table, contract, view.table)
    columns = tuple(list_delivered_columns(known, fields_by_member, table, contract.source))
    if columns == staged.plan.columns:
        return staged
    return staged.restage(plan_reading(view, contract, columns, staged.plan.in_folders))


def _refuse_on_errors(view: TableView[Ledger], verdicts: Verdicts) -> None:
    """Raise Refusal, with the files at fault, if any check's result is an error."""
    breaches = verdicts.counted.breaches
    if any(breach.rule.check == SCHEMA for breach in breaches):
        advice = advise_on_invalid_records(view)
    else:
        advice = _advise_on_failed_check(view)
    try:
        enforce_checks(view.entity.name, verdicts.counted, verdicts.results, advice)
    except DataError as error:
        files_at_fault: list[str] = []
        for breach in breaches:
            if breach.rule.action == "fail":
                files_at_fault += breach.files
        raise Refusal(str(error), error.checks, files_at_fault) from None


def _enforce_limits(
    view: TableView[Ledger],
    contract: IngestionContract,
    provenance: Provenance,
    members: Sequence[Member],
    tally: Tally,
) -> None:
    """Raise Shortfall, with its figures, if a delivery breaks a limit of `expect`."""
    judgement = judge_limits(view, contract, provenance, members, tally.by_file)
    if not judgement.shortfalls:
        return
    lines = [f"{view.entity.name}: nothing was written. A delivery is not as expected."]
    for result in judgement.results:
        lines += result.message.splitlines()
    # The quarantine does not get the invalid records, so this is the only place to see the causes.
    for breach in tally.breaches:
        is_in_shortfall = not judgement.shortfalls.keys().isdisjoint(breach.files)
        if is_in_shortfall and breach.rule.action != "warn":
            lines.append(f"{breach} in {format_list(breach.places or breach.files)}")
    advice = f'Mend the file, or change "expect" in {view.contract_file}.'
    raise Shortfall("\n  ".join(lines) + f"\n{advice}", judgement.results, judgement.shortfalls)


def _remember_readings(staged: StagedDelivery, provenance: Provenance) -> None:
    """Note in the ledger what each file showed, such as its column names and decimal mark.

    A column that is declared later is filled by these, when the file may have left Landing.
    """
    ledger = provenance.ledger
    if not ledger or not provenance.files:
        return
    readings_by_delivery: dict[int, list[FileReading]] = {}
    for member in staged.members:
        number = provenance.files[member.file].entry.id
        reading = summarize_file_reading(member.staged, staged.plan)
        readings_by_delivery.setdefault(number, []).append(reading)
    ledger.readings = ledger.readings.with_deliveries(readings_by_delivery)


def _describe_undeclared_columns(staged: StagedDelivery, provenance: Provenance) -> list[str]:
    """Return one warning that names the columns which the contract lacks, or none."""
    names: list[str] = []
    file_indexes = set()
    for member in staged.members:
        for name in list_undeclared_names(member.staged.fields, staged.plan.columns):
            names.append(name)
            file_indexes.add(member.file)
    if not names:
        return []
    advice = 'Declare what you need, or set "merge_schema".'
    if staged.plan.source.format == "fixed_width":  # whose text has no name to give a new column
        advice = 'Declare a column with a "position" for what you need.'
    return [
        f"{format_list(names, 10)}{_name_files(provenance, file_indexes)}: not in the contract, "
        f"so kept in {RESCUED}. {advice}"
    ]


def _describe_absent_columns(staged: StagedDelivery, provenance: Provenance) -> list[str]:
    """Return a warning for each declared column that some file lacks. A stream gets none."""
    if not provenance.files:
        return []
    files_by_column: dict[str, list[int]] = {}
    for member in staged.members:
        for column in _find_absent_columns(member, staged.plan.columns):
            files_by_column.setdefault(column.name, []).append(member.file)
    return [
        f"{name}: absent{_name_files(provenance, file_indexes)}, so it is null there."
        for name, file_indexes in files_by_column.items()
    ]


def _describe_guessed_date_orders(
    view: TableView[Ledger], staged: StagedDelivery, provenance: Provenance
) -> list[str]:
    """Return a warning for each order of day and month that was told from a file's values."""
    files_by_order: dict[str, list[int]] = {}
    for member in staged.members:
        for order in sorted(member.staged.orders_used):
            files_by_order.setdefault(order, []).append(member.file)
    return [
        f"Dates{_name_files(provenance, file_indexes)} were read as {order}, which the values "
        f'show. The next file may not: set "source.date_order": "{order}" in {view.contract_file}.'
        for order, file_indexes in files_by_order.items()
    ]


def _name_files(provenance: Provenance, file_indexes: Iterable[int]) -> str:
    """Return a phrase such as " in a.csv, b.csv" for a warning, or "" if there are no files."""
    if not provenance.files:
        return ""
    labels = [provenance.files[index].label for index in sorted(file_indexes)]
    return f" in {format_list(labels, 3)}"


def _find_absent_columns(member: Member, columns: Sequence[Column]) -> list[Column]:
    """Return the columns that are null in all of a member's rows, as it has no such fields."""
    matched = match_names(member.staged.fields, columns)
    if not matched or not member.staged.readable:
        return []
    return [
        column
        for column in columns
        if column.name not in matched and column.nullable and column.default is None
    ]
