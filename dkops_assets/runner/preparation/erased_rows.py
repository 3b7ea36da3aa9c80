"""Finds and deletes the rows of erased subjects in one entity's table, quarantine and inboxes.

A *subject* is a person, and the *erasure list* holds the hashed identifiers of those who were
erased. A contract *marks* the columns that identify a subject. An *inbox* is a private table in
which a stream's records wait to be loaded. `dkops erase` calls `delete_erased`, and every run of a
flow begins with `keep_erased_out`.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

from dkops_assets.bronze.erasure.text_records import ErasedRecords
from dkops_assets.bronze.streams.planner import open_inbox_tables
from dkops_assets.contracts.fingerprints import fingerprint
from dkops_assets.engine.frames import empty_frame
from dkops_assets.engine.session import Engine
from dkops_assets.engine.sql import any_of, row_json
from dkops_assets.graph.commands import resume_erasure_command
from dkops_assets.graph.model import Entity
from dkops_assets.graph.subjects import SubjectColumn, find_quarantine_subjects
from dkops_assets.graph.technical_columns import RESCUED, SOURCE_FILE
from dkops_assets.runner.breaches.results import breaches_folder
from dkops_assets.runner.flow_run import FlowRun
from dkops_assets.runner.planners import planner_of
from dkops_assets.runner.table_run import TableRun
from dkops_assets.state.erasures import ErasureFindings, is_unfinished
from dkops_assets.state.ledger.model import Ledger
from dkops_assets.state.store import State
from dkops_assets.state.view import Plan, TableView, plan_erased_deletion
from dkops_assets.tables.snapshot import Snapshot, open_table
from dkops_assets.tables.stores.store import store_to_write
from dkops_assets.tables.write import Replace, Write
from dkops_assets.validation.erased_rows import match_erased_rows, require_subject_marks
from dkops_assets.validation.erasure_list import ErasureList, load_erasure_list
from dkops_assets.validation.rules import format_row_count


class SubjectRows:
    """The SQL conditions that select erased subjects' rows, in each place where an entity has rows.

    A condition is None if its place cannot hold such rows.

    Args:
        table: The entity's table, if it exists.
        erased: The subjects to look for.

    Attributes:
        in_table: The condition for the table.
        quarantine: The entity's quarantine, if it exists.
        are_inherited: Every marked column is a copy from a source that this project also erases.
    """

    def __init__(
        self, engine: Engine, entity: Entity, table: Snapshot | None, erased: ErasureList
    ) -> None:
        self._engine = engine
        self._entity = entity
        self._table = table
        self._erased = erased
        self.quarantine = open_table(engine, entity.quarantine)

        marked_columns = engine.project.subjects.get(entity.key, ())
        # Those of the marked columns whose kind of subject is on the list. None if there is none.
        listed = match_erased_rows(erased, _add_earlier_names(marked_columns, entity, table))
        self._records: ErasedRecords | None = None
        if listed:
            self._records = ErasedRecords.of(listed, entity, table.types if table else {})
        are_copies = not listed or all(column.is_inherited for column in listed.columns)
        self.are_inherited = are_copies and _are_sources_managed(engine, entity)

        self.in_table = None
        if self._records and table:
            # `_rescued_data` can hold an identifier too, and is searched only if the table has it.
            has_rescued_data = table.row_count and table.column(RESCUED)
            self.in_table = self._records.build_row_condition(
                table.frame() if has_rescued_data else None
            )

    @cached_property
    def in_quarantine(self) -> str | None:
        """The condition for the quarantine, which holds each rejected record as text."""
        quarantine = self.quarantine
        if not quarantine or not quarantine.row_count:
            return None
        if self._entity.kind.promotion:
            return self._match_source_rows(quarantine)
        if not self._records:
            return None
        by_text = self._records.build_record_condition(quarantine.frame(), "_record")
        return any_of([by_text, self._match_file_paths(self._records, quarantine)])

    def in_inbox(self, inbox: Snapshot) -> str | None:
        """Return the condition for one of the entity's inboxes."""
        records = self._records
        if not records or not inbox.row_count:
            return None
        if records.source.format != "kafka":
            return records.build_record_condition(inbox.frame(), row_json(inbox.types))
        # A Kafka tombstone has no value, and names its subject in its key.
        key = "key" if inbox.column("key") else "NULL"
        return records.build_record_condition(
            inbox.frame(), f"CAST(coalesce(value, {key}) AS STRING)"
        )

    def find(self) -> ErasureFindings:
        """Count the subjects' rows in the table and the quarantine. Bronze also names the files."""
        table_condition = self.in_table
        quarantine_condition = self.in_quarantine
        table_counts = _count_by_source(self._table, table_condition)
        quarantine_counts = _count_by_source(self.quarantine, quarantine_condition)
        sources = []
        if self._entity.kind.ingest:
            sources = sorted(source for source in {*table_counts, *quarantine_counts} if source)
        return ErasureFindings(sum(table_counts.values()), sum(quarantine_counts.values()), sources)

    def _match_source_rows(self, quarantine: Snapshot) -> str | None:
        """Return the condition for a Silver quarantine, whose records are rows of the sources.

        The identifiers are therefore looked for under the sources' column names and types.
        """
        project = self._engine.project
        source_columns = find_quarantine_subjects(project.graph, self._entity, project.subjects)
        listed = match_erased_rows(self._erased, sorted(source_columns))
        if not listed:
            return None
        conditions = []
        for source_input in self._entity.inputs:
            source = project.graph.known.get(source_input.key)
            if not source:
                continue
            table = open_table(self._engine, source.place)
            records = ErasedRecords.of(listed, source, table.types if table else {})
            conditions.append(records.build_row_text_condition(quarantine.frame(), "_record"))
        return any_of(dict.fromkeys(conditions))

    def _match_file_paths(self, records: ErasedRecords, quarantine: Snapshot) -> str | None:
        """Return the condition of rejected Bronze records whose file's path names a subject.

        That happens where a marked column is filled from the path, as in `customer=42/orders.csv`.
        """
        ingest = self._entity.kind.ingest
        if not ingest:
            return None
        files = quarantine.query(
            f"SELECT DISTINCT {SOURCE_FILE} FROM t WHERE {SOURCE_FILE} IS NOT NULL"
        )
        return records.build_path_condition(ingest, (file[SOURCE_FILE] for file in files))


def delete_erased(run: TableRun, erased: ErasureList) -> ErasureFindings:
    """Delete erased subjects' rows from a table, its quarantine and its inboxes.

    Args:
        run: A run that is open, and so holds the table's lock.
        erased: The subjects whose rows are deleted.

    Returns:
        What the table and the quarantine held of them.
    """
    engine = run.engine
    entity = run.entity
    subjects = SubjectRows(engine, entity, run.table, erased)
    found = subjects.find()
    cursor = run.view().cursor
    # The planner may have work even if the table has no such row. Silver can hold events of the
    # subject that no row shows, and it must learn of the records that leave Bronze's quarantine.
    may_hold_events = bool(entity.kind.promotion) and not subjects.are_inherited
    if subjects.in_table and (found.rows or found.quarantined or may_hold_events):
        delete_rows(run, subjects.in_table, subjects.are_inherited)
    if found.quarantined and subjects.quarantine:
        _delete_directly(subjects.quarantine, str(subjects.in_quarantine))
    ledger = cursor if isinstance(cursor, Ledger) else Ledger()
    for inbox in open_inbox_tables(engine, entity, ledger):
        condition = subjects.in_inbox(inbox)
        if condition and _count_by_source(inbox, condition):
            _delete_directly(inbox, condition)
    if isinstance(run, FlowRun):
        run.remember_erasure(_fingerprint_erasure(run.engine, run.entity, erased))
    return found


def delete_rows(run: TableRun, condition: str, are_inherited: bool = True) -> None:
    """Delete erased subjects' rows from a run's table, through its planner if it has a flow.

    Args:
        condition: The SQL condition of the rows.
        are_inherited: The sources lose the same subjects, as every marked column is their copy.
    """
    if isinstance(run, FlowRun):
        plan_erasure = planner_of(run.entity).erase
    else:
        plan_erasure = _plan_plain_deletion
    run.follow(lambda view: plan_erasure(view, condition, are_inherited))


def keep_erased_out(run: FlowRun) -> None:
    """Delete any rows of erased subjects that a table may hold at the start of a run, and warn.

    A restored backup, a newly marked column or an interrupted erasure can leave such rows. The
    table is searched only if the list or its marks have changed since it was last cleared.
    """
    engine = run.engine
    erased = load_erasure_list(engine)
    if not erased:
        return
    require_subject_marks(engine, run.entity, erased)
    if not match_erased_rows(erased, engine.project.subjects.get(run.entity.key, ())):
        return
    command = resume_erasure_command(engine.project)
    if is_unfinished(engine):
        run.outcome.warn(f"An erasure is not finished. If none is running, run {command}.")
    if run.state.erased == _fingerprint_erasure(run.engine, run.entity, erased):
        return
    found = delete_erased(run, erased)
    count = found.rows + found.quarantined
    if count:
        # The kept results of the checks may name those rows.
        run.forget_samples()
        engine.storage.remove_tree(breaches_folder(engine, run.entity))
        run.outcome.warn(
            f"It held {format_row_count(count)} of erased subjects, now deleted. "
            f"{command} purges what is left."
        )


def _are_sources_managed(engine: Engine, entity: Entity) -> bool:
    """Tell whether this project looks after all the entity's inputs, and so erases from them.

    A source that is written elsewhere keeps a subject's events, whatever its marks say.
    """
    graph = engine.project.graph
    sources = [graph.known.get(source.key) for source in entity.inputs]
    return all(source and graph.is_managed_here(source) for source in sources)


def _add_earlier_names(
    columns: Iterable[SubjectColumn], entity: Entity, table: Snapshot | None
) -> Iterator[SubjectColumn]:
    """Yield each marked column, and again under its old name if the table has yet to rename it."""
    for marked in columns:
        yield marked
        declared = entity.table.column(marked.column)
        old_name = declared.renamed_from if declared else None
        if table and old_name and table.column(old_name) and not table.column(marked.column):
            yield replace(marked, column=old_name)


def may_hold_erased_rows(engine: Engine, entity: Entity, state: State) -> bool:
    """Tell whether a table's next run would search it for the rows of erased subjects.

    Raises:
        DkopsError: That run would fail, as the table has lost a subject's mark.
    """
    erased = load_erasure_list(engine)
    if not erased:
        return False
    require_subject_marks(engine, entity, erased)
    if not match_erased_rows(erased, engine.project.subjects.get(entity.key, ())):
        return False
    return state.erased != _fingerprint_erasure(engine, entity, erased)


def _fingerprint_erasure(engine: Engine, entity: Entity, erased: ErasureList) -> str:
    """Return a fingerprint that changes with the erasure list, or with the table's marks.

    A run saves it in the state once the table is cleared, and skips the search while it still
    matches. The "trim" of CSV text is left out, as in earlier releases. Otherwise an upgrade would
    search every such table in Spark, and delete rows that nobody had the chance to count first.
    """
    columns = engine.project.subjects.get(entity.key, ())
    marks = [(own.subject, own.column, own.path, *own.flow_tidyings) for own in columns]
    return fingerprint(erased.identity, erased.size, marks)


def _plan_plain_deletion(view: TableView[Any], condition: str, are_inherited: bool) -> Plan[Any]:
    """Yield the deletion of rows from a table that has no flow, and so no planner of its own.

    `are_inherited` is unused. It is there to match the signature of a planner's `erase`.
    """
    return (yield plan_erased_deletion(view, condition))


def _count_by_source(table: Snapshot | None, condition: str | None) -> dict[str | None, int]:
    """Count the rows that meet a SQL condition, by their source file, or under None without one."""
    if not table or not condition or not table.row_count:
        return {}
    source = SOURCE_FILE if table.column(SOURCE_FILE) else "CAST(NULL AS STRING)"
    matches = table.frame().where(condition).selectExpr(f"{source} AS source")
    return {row[0]: row[1] for row in matches.groupBy("source").count().collect()}


def _delete_directly(table: Snapshot, condition: str) -> None:
    """Delete rows from a quarantine or an inbox. Neither has a state that must know of it."""
    # The rows that meet the condition are replaced by no rows.
    write = Write(empty_frame(table.engine.spark, table.types), Replace(condition), count=0)
    store_to_write(table, write).write(table, write, None)
