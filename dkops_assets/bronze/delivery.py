"""Turns a staged delivery into Bronze's write, and accounts for every record."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from dkops_assets.bronze.ledger.file_readings import reading_of
from dkops_assets.bronze.staging.columns import delivered_columns, known_columns
from dkops_assets.bronze.staging.provenance import Provenance
from dkops_assets.bronze.staging.reading_plan import plan_reading
from dkops_assets.bronze.staging.staged_delivery import Member, StagedDelivery
from dkops_assets.bronze.verdicts.in_arrow import judge_in_arrow
from dkops_assets.bronze.verdicts.in_spark import has_sql, judge_in_spark, snapshot_breaches
from dkops_assets.bronze.verdicts.model import Verdicts
from dkops_assets.bronze.verdicts.primary_keys import can_check_key
from dkops_assets.bronze.verdicts.renamed_columns import Renames
from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.contracts.models.table import Column
from dkops_assets.contracts.types.spark_types import STRING, TIMES
from dkops_assets.engine.frames import empty_frame
from dkops_assets.errors import DataError
from dkops_assets.formats.columns.name_matches import match_names, undeclared_names
from dkops_assets.graph.technical_columns import RESCUED, technical_columns
from dkops_assets.state.ledger.model import Entry, Ledger
from dkops_assets.state.ledger.readings import FileReading
from dkops_assets.state.view import TableView
from dkops_assets.tables.screening import key_results
from dkops_assets.tables.write import Mode, Replace, Write
from dkops_assets.validation.aggregates import aggregate_breaches
from dkops_assets.validation.erased_rows import erased_rows
from dkops_assets.validation.outcome import SCHEMA, CheckResult, Remarking, Remarks
from dkops_assets.validation.rules import Tally, rows
from dkops_assets.validation.verdict import enforce, listed, remark_on_rows, results_of


class Refusal(DataError):
    """Names the files whose records are at fault, as far as they are known."""

    def __init__(self, message: str, checks: Iterable[CheckResult], files: Iterable[str]) -> None:
        super().__init__(message, checks)
        self.files = frozenset(files)


def deliver(
    view: TableView[Ledger],
    contract: IngestionContract,
    staged: StagedDelivery,
    origin: Provenance,
    mode: Mode,
) -> Remarking[Write]:
    """Return the write of a delivery that has records.

    Raises Refusal if the contract says that an invalid record, or a failed check, stops the load.
    """
    staged = _with_new_columns(view, contract, staged)
    renames = Renames(view, contract, staged, origin)
    if (
        renames.are_suspected
        and contract.invalid_action == "quarantine"
        and not staged.plan.keeps_records
    ):
        staged = staged.restage(replace(staged.plan, keeps_records=True))
    _remember_readings(staged, origin)
    has_undeclared = yield from _warn_of_columns(view, staged, origin)

    if staged.is_at_hand and origin.files and not needs_spark(view, contract):
        verdicts = judge_in_arrow(view, contract, staged, origin, renames, mode)
    else:
        verdicts = judge_in_spark(view, contract, staged, origin, renames, mode)
    _enforce(view, verdicts)
    counted = verdicts.counted
    yield remark_on_rows(counted, verdicts.results)
    if counted.flagged and not has_undeclared:
        yield Remarks(
            warnings=[
                f"{rows(counted.flagged)} with fields that the contract does not declare: see {RESCUED}."
            ]
        )

    count = counted.total - counted.filtered - counted.erased - counted.rejected
    comments = {column.name: column.comment for column in staged.plan.columns}
    write = Write(
        verdicts.rows, mode, count, verdicts.rejected, size=counted.total, comments=comments
    )
    return write.leaving_out(verdicts.erased) if verdicts.erased else write


def needs_spark(view: TableView[Ledger], contract: IngestionContract) -> bool:
    """Tell whether it takes Spark to judge this table's records, or to give them their types."""
    table = view.entity.table
    for name, kind in technical_columns(table, contract).items():
        declared = table.column(name)
        is_another_time = declared and declared.data_type.kind in TIMES and kind.kind in TIMES
        if declared and declared.data_type not in (kind, STRING) and not is_another_time:
            return True
    has_variant = any(
        column.data_type.contains("VARIANT")
        for column in known_columns(table, contract, view.table)
    )
    subjects = erased_rows(view.engine, view.entity)
    marked = {own.column.lower() for own in subjects.columns} if subjects else set()
    has_subject_in_stamp = not marked.isdisjoint(
        technical_columns(table, contract)
    )  # those are not staged
    return has_sql(view, contract) or has_variant or has_subject_in_stamp or not can_check_key(view)


def judge_no_records(view: TableView[Ledger], entries: Sequence[Entry] = ()) -> Remarks:
    """Judge deliveries that have no record, which can break only a check on the whole of them."""
    table, counted = view.entity.table, Tally(0)
    if not table.aggregates:
        return Remarks()
    nothing = empty_frame(
        view.engine.spark, {column.name: column.type for column in view.layout.shaped}
    )
    assert view.entity.ingestion
    if view.entity.ingestion.is_snapshot and entries:
        counted.breaches += snapshot_breaches(
            view, nothing, entries, {entry.load: [] for entry in entries}
        )
    else:
        counted.breaches += aggregate_breaches(table, nothing)
    results = results_of(table, counted) + key_results(view.entity, nothing, Replace(), None, ())
    enforce(view.entity.name, counted, results, way_out(view, is_invalid=False))
    return remark_on_rows(counted, results)


def way_out(view: TableView[Ledger], is_invalid: bool = True) -> str:
    if is_invalid:
        return f'Mend the file, or set "on_invalid": "quarantine" in {view.contract_file}.'
    return f"Mend the file, or change the check in {view.engine.project.label(view.entity.table_file)}."


def _with_new_columns(
    view: TableView[Ledger], contract: IngestionContract, staged: StagedDelivery
) -> StagedDelivery:
    """Stage the records again if they have shaped a bare column, or brought one that `merge_schema` adds."""
    if not staged.plan.finds_shapes:
        return staged
    table = view.entity.table
    fields = [member.staged.fields for member in staged.members]
    columns = tuple(
        delivered_columns(
            known_columns(table, contract, view.table), fields, table, contract.source
        )
    )
    if columns == staged.plan.columns:
        return staged
    return staged.restage(plan_reading(view, contract, columns, staged.plan.in_folders))


def _enforce(view: TableView[Ledger], verdicts: Verdicts) -> None:
    breaches = verdicts.counted.breaches
    is_invalid = any(breach.rule.check == SCHEMA for breach in breaches)
    try:
        enforce(view.entity.name, verdicts.counted, verdicts.results, way_out(view, is_invalid))
    except DataError as error:
        at_fault = (
            file for breach in breaches if breach.rule.action == "fail" for file in breach.files
        )
        raise Refusal(str(error), error.checks, at_fault) from None


def _remember_readings(staged: StagedDelivery, origin: Provenance) -> None:
    """Tell the ledger how each delivery's files were read."""
    if not origin.ledger:
        return
    by_delivery: dict[int, list[FileReading]] = {}
    for member in staged.members:
        by_delivery.setdefault(origin.files[member.file].entry.id, []).append(
            reading_of(member.staged, staged.plan)
        )
    origin.ledger.readings = origin.ledger.readings.with_deliveries(by_delivery)


def _warn_of_columns(
    view: TableView[Ledger], staged: StagedDelivery, origin: Provenance
) -> Remarking[bool]:
    """Warn of undeclared and absent columns, and of dates that were read by their values.

    Returns whether a file has an undeclared column.
    """
    undeclared: dict[str, list[int]] = {}  # the files, by name
    absent: dict[str, list[int]] = {}
    dated: dict[str, list[int]] = {}  # the files, by the order that they show
    for member in staged.members:
        for name in undeclared_names(member.staged.fields, staged.plan.columns):
            undeclared.setdefault(name, []).append(member.file)
        for column in _absent_columns(member, staged.plan.columns) if origin.files else ():
            absent.setdefault(column.name, []).append(member.file)
        for order in sorted(member.staged.orders_used):
            dated.setdefault(order, []).append(member.file)

    def where(files: Iterable[int]) -> str:
        return (
            f" in {listed([origin.files[file].label for file in sorted(files)], 3)}"
            if origin.files
            else ""
        )

    if undeclared:
        files = {file for having in undeclared.values() for file in having}
        yield Remarks(
            warnings=[
                f"{listed(list(undeclared), 10)}{where(files)}: not in the contract, "
                f'so kept in {RESCUED}. Declare what you need, or set "merge_schema".'
            ]
        )
    for name, lacking in absent.items():
        yield Remarks(warnings=[f"{name}: absent{where(lacking)}, so it is null there."])
    for order, showing in dated.items():
        yield Remarks(
            warnings=[
                f"Dates{where(showing)} were read as {order}, which the values show. The next file may not: "
                f'set "source.date_order": "{order}" in {view.contract_file}.'
            ]
        )
    return bool(undeclared)


def _absent_columns(member: Member, columns: Sequence[Column]) -> list[Column]:
    """Return the columns that are null in all of a member's rows, because it has nothing under their names."""
    matched = match_names(member.staged.fields, columns)
    if not matched or not member.staged.readable:
        return []
    return [
        column
        for column in columns
        if column.name not in matched and column.nullable and column.default is None
    ]
