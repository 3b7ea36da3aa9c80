"""Finds and deletes the rows of erased subjects in one entity's table, quarantine and inboxes."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

from dkops_assets.bronze.erasure.text_records import ErasedRecords
from dkops_assets.bronze.streams.planner import inboxes
from dkops_assets.contracts.fingerprints import fingerprint
from dkops_assets.engine.frames import empty_frame
from dkops_assets.engine.session import Engine
from dkops_assets.engine.sql import any_of, row_json
from dkops_assets.graph.commands import resume_erasure_command
from dkops_assets.graph.model import Entity
from dkops_assets.graph.subjects import SubjectColumn, in_source_records
from dkops_assets.graph.technical_columns import RESCUED, SOURCE_FILE
from dkops_assets.runner.flow_run import FlowRun
from dkops_assets.runner.planners import planner_of
from dkops_assets.runner.table_run import TableRun
from dkops_assets.state.erasures import Found, is_unfinished
from dkops_assets.state.ledger.model import Ledger
from dkops_assets.state.view import Plan, TableView, deletion_of
from dkops_assets.tables.snapshot import Snapshot, open_table
from dkops_assets.tables.stores.store import store_to_write
from dkops_assets.tables.write import Replace, Write
from dkops_assets.validation.erased_rows import listed_in, require_marks
from dkops_assets.validation.erasure_list import ErasureList, load_erasure_list
from dkops_assets.validation.rules import rows


class SubjectRows:
    """The conditions that tell them, in each place. None where that place can have none."""

    def __init__(
        self, engine: Engine, entity: Entity, table: Snapshot | None, erased: ErasureList
    ) -> None:
        self._engine, self._entity, self._table, self._erased = engine, entity, table, erased
        self.quarantine = open_table(engine, entity.quarantine)
        own = listed_in(
            erased, _as_stored(engine.project.subjects.get(entity.key, ()), entity, table)
        )
        self._records = own and ErasedRecords.of(own, entity, table.types if table else {})
        is_copy = not own or all(column.is_inherited for column in own.columns)
        sources = [engine.project.graph.known.get(source.key) for source in entity.inputs]
        # A source that is written elsewhere keeps the subject's events, whatever its marks say.
        self.are_inherited = is_copy and all(
            source and engine.project.graph.is_managed_here(source) for source in sources
        )
        self.in_table = None
        if self._records and table:
            has_rescued_data = table.row_count and table.column(RESCUED)
            self.in_table = self._records.in_rows(table.frame() if has_rescued_data else None)

    @cached_property
    def in_quarantine(self) -> str | None:
        engine, entity, records = self._engine, self._entity, self._records
        if not self.quarantine or not self.quarantine.row_count:
            return None
        if not entity.kind.promotion:
            if not records:
                return None
            return any_of(
                [records.in_text(self.quarantine.frame(), "_record"), self._by_path(records)]
            )
        graph = engine.project.graph
        own = listed_in(
            self._erased, sorted(in_source_records(graph, entity, engine.project.subjects))
        )
        if not own:
            return None
        conditions = []
        for source in (
            graph.known[source.key] for source in entity.inputs if source.key in graph.known
        ):
            table = open_table(engine, source.place)
            of_source = ErasedRecords.of(own, source, table.types if table else {})
            conditions.append(of_source.in_row_text(self.quarantine.frame(), "_record"))
        return any_of(dict.fromkeys(conditions))

    def in_inbox(self, inbox: Snapshot) -> str | None:
        records = self._records
        if not records or not inbox.row_count:
            return None
        if records.source.format != "kafka":
            return records.in_text(inbox.frame(), row_json(inbox.types))
        message = f"CAST(coalesce(value, {'key' if inbox.column('key') else 'NULL'}) AS STRING)"
        return records.in_text(inbox.frame(), message)

    def find(self) -> Found:
        counts, sources = [], set[str]()
        for table, condition in (
            (self._table, self.in_table),
            (self.quarantine, self.in_quarantine),
        ):
            by_source = _by_source(table, condition) if table and condition else {}
            counts.append(sum(by_source.values()))
            sources.update(filter(None, by_source))
        return Found(
            counts[0],
            counts[1],
            sorted(sources) if self._entity.kind.ingest else [],
        )

    def _by_path(self, records: ErasedRecords) -> str | None:
        ingest = self._entity.kind.ingest
        if not (ingest and self.quarantine):
            return None
        files = self.quarantine.query(
            f"SELECT DISTINCT {SOURCE_FILE} FROM t WHERE {SOURCE_FILE} IS NOT NULL"
        )
        return records.in_paths(ingest, (file[SOURCE_FILE] for file in files))


def delete_erased(run: TableRun, erased: ErasureList) -> Found:
    """In a run that holds the lock."""
    engine, entity = run.engine, run.entity
    subjects = SubjectRows(engine, entity, run.table, erased)
    found, cursor = subjects.find(), run.view().cursor
    # Silver can hold events of the subject that no row shows, and it follows what leaves Bronze's quarantine.
    may_hold_events = bool(entity.kind.promotion) and not subjects.are_inherited
    if subjects.in_table and (found.rows or found.quarantined or may_hold_events):
        delete_rows(run, subjects.in_table, subjects.are_inherited)
    if found.quarantined and subjects.quarantine:
        _delete(subjects.quarantine, str(subjects.in_quarantine))
    for inbox in inboxes(engine, entity, cursor if isinstance(cursor, Ledger) else Ledger()):
        if (condition := subjects.in_inbox(inbox)) and _by_source(inbox, condition):
            _delete(inbox, condition)
    if isinstance(run, FlowRun):
        run.remember_erasure(_token(run, erased))
    return found


def delete_rows(run: TableRun, condition: str, are_inherited: bool = True) -> None:
    erase = planner_of(run.entity).erase if isinstance(run, FlowRun) else _plan_deletion
    run.follow(lambda view: erase(view, condition, are_inherited))


def keep_erased_out(run: FlowRun) -> None:
    """Before each run. A restored backup, a newly marked column or an interrupted erasure may have left some."""
    engine, entity = run.engine, run.entity
    columns = engine.project.subjects.get(entity.key, ())
    if not (erased := load_erasure_list(engine)):
        return
    require_marks(engine, entity, erased)
    if is_unfinished(engine) and listed_in(erased, columns):
        run.outcome.warn(
            f"An erasure is not finished. If none is running, run {resume_erasure_command(engine.project)}."
        )
    if run.state.erased != _token(run, erased) and listed_in(erased, columns):
        found = delete_erased(run, erased)
        if count := found.rows + found.quarantined:
            command = resume_erasure_command(engine.project)
            run.outcome.warn(
                f"It held {rows(count)} of erased subjects, now deleted. {command} purges what is left."
            )


def _as_stored(
    columns: Iterable[SubjectColumn], entity: Entity, table: Snapshot | None
) -> Iterator[SubjectColumn]:
    """Also under the name that a column has until its rename is applied."""
    for own in columns:
        yield own
        earlier = column.renamed_from if (column := entity.table.column(own.column)) else None
        if table and earlier and table.column(earlier) and not table.column(own.column):
            yield replace(own, column=earlier)


def _token(run: FlowRun, erased: ErasureList) -> str:
    columns = run.engine.project.subjects.get(run.entity.key, ())
    compared = [(own.subject, own.column, own.path, *own.tidyings) for own in columns]
    return fingerprint(erased.identity, erased.size, compared)


def _plan_deletion(view: TableView[Any], condition: str, are_inherited: bool) -> Plan[Any]:
    return (yield deletion_of(view, condition))


def _by_source(table: Snapshot, condition: str) -> dict[str | None, int]:
    if not table.row_count:
        return {}
    source = SOURCE_FILE if table.column(SOURCE_FILE) else "CAST(NULL AS STRING)"
    counts = (
        table.frame().where(condition).selectExpr(f"{source} AS source").groupBy("source").count()
    )
    return {row[0]: row[1] for row in counts.collect()}


def _delete(table: Snapshot, condition: str) -> None:
    write = Write(empty_frame(table.engine.spark, table.types), Replace(condition), 0)
    store_to_write(table, write).write(table, write, None)
