"""Turns raw records into Bronze's write: types them, stamps them, and accounts for every one."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import TYPE_CHECKING

from dkops_assets.bronze.erased_records import ErasedRecords
from dkops_assets.bronze.raw import Raw
from dkops_assets.bronze.sql_columns import delivered_columns, known_columns
from dkops_assets.bronze.sql_conversion import PLACE, RECORD, Conversion
from dkops_assets.contracts.ingestion import IngestionContract
from dkops_assets.contracts.types import quote_name
from dkops_assets.engine.frames import empty_frame, types_of, union_of
from dkops_assets.engine.sql import enclosed, literal
from dkops_assets.errors import ContractError, DataError, did_you_mean
from dkops_assets.graph import technical
from dkops_assets.graph.sql import columns_in, parse_expression
from dkops_assets.graph.technical import (
    BATCH,
    FILE_ID,
    INGESTED_DATE,
    LOAD,
    RESCUED,
    SOURCE_FILE,
    TOMBSTONE,
)
from dkops_assets.state.ledger import Entry, Ledger, rows_of
from dkops_assets.state.view import TableView
from dkops_assets.tables.data_files import SMALL_ROWS
from dkops_assets.tables.screening import account, key_results
from dkops_assets.tables.write import Append, Mode, Replace, Write
from dkops_assets.validation.aggregates import aggregate_breaches, breaches_by_group
from dkops_assets.validation.conform import passing
from dkops_assets.validation.erased_rows import erased_rows
from dkops_assets.validation.outcome import SCHEMA, CheckResult
from dkops_assets.validation.rules import (
    BROKEN,
    ERASED,
    Breach,
    RowPlace,
    Rule,
    Tally,
    broke,
    check_rules,
    judge_further,
    quarantine_rows,
    row_context,
    rows,
    tally,
)
from dkops_assets.validation.verdict import enforce, listed, repeated_keys, results_of

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_KEPT, _LABEL = "__kept", "__label"
# What quarantine keeps of a rejected record, and the columns that give it.
QUARANTINED = {name: name for name in (SOURCE_FILE, INGESTED_DATE, BATCH, LOAD, FILE_ID)} | {"_record": RECORD}


class Refusal(DataError):
    """Names the files whose records are at fault, as far as they are known."""

    def __init__(self, message: str, checks: Iterable[CheckResult], files: Iterable[str]) -> None:
        super().__init__(message, checks)
        self.files = frozenset(files)


@dataclass(frozen=True)
class Provenance:
    """Where a delivery's records come from, as SQL over a raw frame."""

    batch: int
    load: str
    file_id: str
    date: str
    source_file: str
    label: str  # for messages
    names: Sequence[str] = ()  # of the files, by index; none for a stream
    records: int | None = None  # if they are already counted
    entries: Sequence[Entry] = ()  # the delivery of each file, by index
    ledger: Ledger | None = None  # as it will be after the write; it is told how the files were read


def deliver(
    view: TableView[Ledger], contract: IngestionContract, raws: Sequence[Raw], origin: Provenance, mode: Mode
) -> Write:
    """Raises DataError if the contract says that an invalid record stops the load."""
    from pyspark.sql.functions import expr

    entity, table = view.entity, view.entity.table
    known = known_columns(table, contract, view.table)
    columns = delivered_columns(known, raws, table, contract.source)
    hidden = view.engine.privacy.hidden(entity)
    conversion = Conversion(contract, columns, hidden, partitions=table.partitions)
    parts = [conversion.convert(raw, by_file=bool(origin.names)) for raw in raws]
    _warn(view, conversion, origin)
    stamped = _stamp(view, reduce(lambda one, other: one.union(other), parts), origin)
    stored = [*(column.name for column in conversion.columns), *technical.technical_columns(table, contract)]

    comments = {column.name: column.comment for column in columns}
    subjects = erased_rows(view.engine, entity)
    erased = (
        subjects
        and ErasedRecords.of(subjects, entity, types_of(stamped.selectExpr(*map(quote_name, stored)))).in_rows()
    )
    is_proven = not (conversion.may_break or contract.filter or table.checks or table.primary_key)
    if is_proven and origin.records is not None and (not erased or (mode == Append() and origin.records > SMALL_ROWS)):
        counted = Tally(origin.records)  # proven valid, so one scan takes the records straight to the table
        account(view.outcome, counted, results_of(table, counted))
        write = Write(
            stamped.selectExpr(*map(quote_name, stored)), mode, counted.total, size=counted.total, comments=comments
        )
        return write.leaving_out(erased) if erased else write

    judged, rules = _judge(view, contract, stamped, conversion)
    if erased:
        judged = judged.selectExpr("*", f"{erased} AS {ERASED}").withColumn(_KEPT, expr(f"{_KEPT} AND NOT {ERASED}"))
    judged = view.staging.keep(
        judged.selectExpr(
            *map(quote_name, dict.fromkeys([*stored, SOURCE_FILE, INGESTED_DATE, _KEPT, _LABEL])),
            ERASED if erased else f"false AS {ERASED}",
            f"CASE WHEN {BROKEN} IS NOT NULL THEN {PLACE} END AS {PLACE}",
            BROKEN,
            f"CASE WHEN {BROKEN} IS NOT NULL THEN {RECORD} END AS {RECORD}",
        )
    )
    shown = row_context(table, table.primary_key, judged, hidden)
    context = f"nullif(concat_ws(', ', {PLACE}, {shown}), '')"
    place = _place(contract, origin) if hidden else None
    counted = tally(judged, rules, _LABEL, _KEPT, f"{RESCUED} IS NOT NULL AND {BROKEN} IS NULL", context, place)
    good = passing(judged.where(_KEPT), rules, stored)
    if table.aggregates:
        labelled = passing(judged.where(_KEPT), rules, [*stored, _LABEL])
        counted.breaches += _aggregate_breaches(view, contract, labelled, origin)
    results = results_of(table, counted)
    if table.primary_key and contract.is_snapshot:  # every snapshot has the keys again
        results.append(repeated_keys(good, (*table.primary_key, *([LOAD] if view.options.reload else [])), hidden))
    else:
        results += key_results(entity, good, mode, view.table, hidden)
    is_invalid = any(breach.rule.check == SCHEMA for breach in counted.breaches)
    try:
        enforce(entity.name, counted, results, way_out(view, is_invalid))
    except DataError as error:
        at_fault = (file for breach in counted.breaches if breach.rule.action == "fail" for file in breach.files)
        raise Refusal(str(error), error.checks, at_fault) from None
    account(view.outcome, counted, results)
    if counted.flagged and not conversion.undeclared:
        view.warn(f"{rows(counted.flagged)} with fields that the contract does not declare: see {RESCUED}.")
    rejected = quarantine_rows(judged.where(_KEPT), rules, QUARANTINED)
    count = counted.total - counted.filtered - counted.erased - counted.rejected
    write = Write(good, mode, count, size=counted.total, comments=comments)
    return replace(write, rejected=rejected) if counted.rejected else write


def _judge(
    view: TableView[Ledger], contract: IngestionContract, records: DataFrame, conversion: Conversion
) -> tuple[DataFrame, list[Rule]]:
    """Mark the typed records that the filter keeps and the rules that each breaks. Return them with all the rules."""

    table = view.entity.table
    unreadable = broke(conversion.rules_of(set()))
    is_tombstone = TOMBSTONE if contract.source.tombstones == "delete" else "false"
    checks = check_rules(table, table.primary_key, conversion.hidden, f"NOT {unreadable} AND NOT {is_tombstone}")
    judged = judge_further(_filter(view, records, contract, conversion), checks, len(conversion.rules))
    rules = [*conversion.rules, *checks]

    return judged, rules


def judge_no_records(view: TableView[Ledger], entries: Sequence[Entry] = ()) -> None:
    """Judge deliveries that have no record, which can break only a check on the whole of them."""
    table, counted = view.entity.table, Tally(0)
    if table.aggregates:
        nothing = empty_frame(view.engine.spark, {column.name: column.type for column in view.layout.shaped})
        assert view.entity.ingestion
        if view.entity.ingestion.is_snapshot and entries:
            counted.breaches += _snapshot_breaches(view, nothing, entries, {entry.load: [] for entry in entries})
        else:
            counted.breaches += aggregate_breaches(table, nothing)
        results = results_of(table, counted) + key_results(view.entity, nothing, Replace(), None, ())
        enforce(view.entity.name, counted, results, way_out(view, is_invalid=False))
        account(view.outcome, counted, results)


def _aggregate_breaches(
    view: TableView[Ledger], contract: IngestionContract, rows: DataFrame, origin: Provenance
) -> list[Breach]:
    """Judge each delivery, or each snapshot, apart from the others that share its commit."""
    table = view.entity.table
    if contract.is_snapshot and origin.entries:
        files: dict[int, list[str]] = {}
        for entry, name in zip(origin.entries, origin.names, strict=True):
            files.setdefault(entry.load, []).append(name)
        return _snapshot_breaches(view, rows, origin.entries, files)
    if contract.is_snapshot or contract.source.format in ("kafka", "delta"):  # all that one run takes is one delivery
        return aggregate_breaches(table, rows)
    names = origin.names or [row[0] for row in rows.select(_LABEL).distinct().collect()]
    return breaches_by_group(table.aggregates, rows, _LABEL, {name: [name] for name in names})


def _snapshot_breaches(
    view: TableView[Ledger], rows: DataFrame, entries: Sequence[Entry], files: Mapping[int, Sequence[str]]
) -> list[Breach]:
    """Judge each snapshot whole: a reload reads only some of its files, and the table has the others' rows."""
    if view.table and view.options.reload:
        loads = ", ".join(map(str, files))
        staying = view.table.frame().where(f"{LOAD} IN ({loads}) AND NOT {rows_of(entries)}")
        rows = union_of([rows, staying], fills_missing=True)
    return breaches_by_group(view.entity.table.aggregates, rows, LOAD, files)


def way_out(view: TableView[Ledger], is_invalid: bool = True) -> str:
    if is_invalid:
        return f'Mend the file, or set "on_invalid": "quarantine" in {view.contract_file}.'
    return f"Mend the file, or change the check in {view.engine.project.label(view.entity.table_file)}."


def _place(contract: IngestionContract, origin: Provenance) -> RowPlace | None:
    """Return where a record is in its file or its topic, for messages that may not quote it."""
    if contract.source.format == "kafka":
        return RowPlace(f"'offset ' || {technical.ROW}", technical.ROW)
    if not origin.names:
        return None  # a stream's pull may hold only a part of a file
    number = f"row_number() OVER (PARTITION BY {_LABEL} ORDER BY {technical.ROW})"
    return RowPlace(f"coalesce({PLACE}, 'record ' || {number})", technical.ROW)


def _stamp(view: TableView[Ledger], frame: DataFrame, origin: Provenance) -> DataFrame:
    stamps = {
        technical.INGESTED_AT: f"TIMESTAMP {literal(view.now.isoformat())}",
        INGESTED_DATE: f"CAST({origin.date} AS DATE)",
        SOURCE_FILE: origin.source_file,
        BATCH: f"{origin.batch}L",
        LOAD: f"CAST({origin.load} AS LONG)",
        FILE_ID: f"CAST({origin.file_id} AS LONG)",
        technical.ROW: "CAST(__row AS LONG)",
    }
    declared = {name: column.data_type for name in stamps if (column := view.entity.table.column(name))}
    typed = (
        f"CAST({sql} AS {declared[n].sql}) AS {n}" if n in declared else f"{sql} AS {n}" for n, sql in stamps.items()
    )
    return frame.selectExpr("*", *typed, f"{origin.label} AS {_LABEL}")


def _filter(
    view: TableView[Ledger], frame: DataFrame, contract: IngestionContract, conversion: Conversion
) -> DataFrame:
    """A row is never filtered out for a value that could not be read: it stays, and is invalid."""
    wanted = f"NOT {TOMBSTONE}" if contract.source.tombstones == "skip" else "true"
    if not contract.filter:
        return frame.selectExpr("*", f"{wanted} AS {_KEPT}")
    read = {name.lower() for name in columns_in(parse_expression(contract.filter))}
    undeclared = {name.lower(): name for name in conversion.undeclared}
    for name in sorted(read - {name.lower() for name in frame.columns}):
        if name not in undeclared:
            hint = did_you_mean(name, [*(column.name for column in conversion.columns), *conversion.undeclared])
            raise ContractError(f'{view.contract_file}: filter: "{name}" is neither declared nor in the files.{hint}')
        value = f"from_json({RESCUED}, 'map<string,string>')[{literal(undeclared[name])}]"
        frame = frame.selectExpr("*", f"{value} AS {quote_name(name)}")
    kept = f"coalesce({enclosed(contract.filter)}, false) OR {broke(conversion.rules_of(read))}"
    if contract.source.tombstones == "delete" and TOMBSTONE not in read:
        kept += f" OR {TOMBSTONE}"  # it has only its key, so a filter on values cannot judge it
    return frame.selectExpr("*", f"{wanted} AND ({kept}) AS {_KEPT}")


def _warn(view: TableView[Ledger], conversion: Conversion, origin: Provenance) -> None:
    def where(files: Collection[int]) -> str:
        return f" in {listed([origin.names[index] for index in sorted(files)], 3)}" if origin.names else ""

    if undeclared := conversion.undeclared:
        view.warn(
            f"{listed(list(undeclared), 10)}{where(set().union(*undeclared.values()))}: not in the contract, "
            f'so kept in {RESCUED}. Declare what you need, or set "merge_schema".'
        )
    for name, files in conversion.absent.items():
        view.warn(f"{name}: absent{where(files)}, so it is null there.")
    for order, dated in conversion.dated_by_file.items():
        view.warn(
            f"Dates{where(dated)} were read as {order}, which the values show. The next file may not: "
            f'set "source.date_order": "{order}" in {view.contract_file}.'
        )
