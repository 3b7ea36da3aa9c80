"""Finds where the lake may still hold something of a subject after an erasure. Each such place makes `erase` fail.

Most are rows that were derived from the subject's, and cannot be derived again without losing other people's.
"""

from collections.abc import Collection, Iterator, Sequence
from functools import partial

from sqlglot import exp

from dkops_assets.engine.frames import join_on
from dkops_assets.engine.session import Engine
from dkops_assets.errors import DkopsError, StateError
from dkops_assets.graph.commands import full_refresh_command
from dkops_assets.graph.model import Entity, Key
from dkops_assets.graph.subjects import SubjectColumn, undecided_sources
from dkops_assets.operations.erasure.kept_keys import kept_keys
from dkops_assets.operations.erasure.purge import under_lock
from dkops_assets.operations.scratch_build import rebuilt
from dkops_assets.runner.table_run import TableRun
from dkops_assets.state.cursors import SilverCursor
from dkops_assets.state.erasures import load_unfinished, save_unfinished
from dkops_assets.state.moved_tables import left_behind, stored_place
from dkops_assets.state.recovery import BRONZE
from dkops_assets.tables.snapshot import Snapshot, open_table
from dkops_assets.validation.rules import rows


def remaining_data(
    engine: Engine, subjects: Collection[str], tables: Sequence[Entity], failed: Collection[Key]
) -> list[str]:
    """Return a message, with its way out, for each place that may still hold something of the subjects.

    `tables` are those that the erasure has gone through. Those in `failed` have been reported already.
    """
    failures = []
    for entity in tables:
        marked = {column.subject for column in engine.project.subjects.get(entity.key, ())}
        is_erased_by_its_marks = marked.issuperset(subjects) and not kept_keys(entity)
        if (
            not entity.producer
            or not entity.upstream
            or is_erased_by_its_marks
            or entity.key in failed
        ):
            continue
        error = under_lock(
            engine, entity, partial(_require_derived, subjects=subjects, failed=failed)
        )
        if error:
            failures.append(f"{entity.key}: {error.removeprefix(f'{entity.name}: ')}")
    try:
        with engine.errors(masked=True):
            failures += _undecided_sources(engine, subjects)
            failures += _tables_without_contract(engine, subjects)
    except DkopsError as error:
        failures.append(str(error))
    return failures


def _require_derived(run: TableRun, subjects: Collection[str], failed: Collection[Key]) -> None:
    """Raise StateError if a table has rows that its inputs no longer give, and that do not say whose they are."""
    entity, table, project = run.entity, run.table, run.engine.project
    if not table or not table.row_count:
        return
    for subject in sorted(subjects):
        holding = {
            key
            for key, columns in project.subjects.items()
            if any(c.subject == subject for c in columns)
        }
        if holding.isdisjoint(project.graph.ancestry(entity.upstream)):
            continue
        columns = [
            column for column in project.subjects.get(entity.key, ()) if column.subject == subject
        ]
        if kept_keys(entity) and not _names_each_rows_subject(entity, columns):
            return _require_no_kept_keys(run, table)
        if not columns and entity.kind.ingest:
            _require_loaded_anew(run, table, subject, failed)
        elif not columns:
            _require_nothing_held(run, subject)
    return None


def _require_loaded_anew(
    run: TableRun, table: Snapshot, subject: str, failed: Collection[Key]
) -> None:
    """For a Bronze with no column for the subject. Only a table that was made after the erasure above it is clean."""
    engine, entity = run.engine, run.entity
    erasure = load_unfinished(engine)
    assert erasure
    list_size, old_id = erasure.old_copies.get(str(entity.key), (None, None))
    if not entity.source_tables or (list_size == erasure.list_size and old_id != table.id):
        return
    if engine.project.graph.ancestry(entity.upstream).isdisjoint(failed):
        erasure.old_copies[str(entity.key)] = (erasure.list_size, table.id)
        save_unfinished(engine, erasure)
    raise StateError(
        f"it keeps what it has loaded from a table with the subject, and no column of it identifies a {subject}.\n"
        f'Mark that column with "subject". If there is none, delete {entity.place} and its quarantine, and load what '
        f"its source has now with {full_refresh_command(engine.project, entity)}."
    )


def _require_nothing_held(run: TableRun, subject: str) -> None:
    """For a derived table with no column for the subject."""
    entity, cursor = run.entity, run.view().cursor
    if isinstance(cursor, SilverCursor) and cursor.held:
        raise StateError(
            f"it keeps rows that its source no longer has, and no column of it identifies a {subject}.\n"
            f"{full_refresh_command(run.engine.project, entity)} drops them."
        )


def _require_no_kept_keys(run: TableRun, table: Snapshot) -> None:
    entity = run.entity
    given = rebuilt(entity, run.view().staging)
    count = join_on(table.frame(), given, kept_keys(entity), "left_anti").count()
    if count:
        raise StateError(
            f"it keeps {rows(count)} whose keys its flow no longer gives. They may have been computed from the "
            f"subject's, and do not say whose they are.\n{full_refresh_command(run.engine.project, entity)} drops "
            'them, and so does "delete_missing": true.'
        )


def _names_each_rows_subject(entity: Entity, columns: Sequence[SubjectColumn]) -> bool:
    """Whether a row of an upsert is about the one person in its subject column, and about nobody else."""
    keys = set(map(str.lower, kept_keys(entity)))
    query = entity.kind.parsed_query
    if not query:  # Python cannot be followed, so its contract is believed
        return any(column.column.lower() in keys for column in columns)
    copies = {column.column.lower() for column in columns if column.is_inherited}
    combines_rows = query.tree.find(exp.Group, exp.AggFunc, exp.Window)
    return bool(copies & keys) or bool(copies and not combines_rows)


def _undecided_sources(engine: Engine, subjects: Collection[str]) -> Iterator[str]:
    project = engine.project
    for key, own in undecided_sources(project.graph, project.subjects):
        entity = project.graph.known[key]
        if (
            own.subject in subjects
            and engine.project.graph.is_managed_here(entity)
            and open_table(engine, entity.place)
        ):
            name = ".".join((own.column, *own.path))
            yield (
                f"{key} keeps the subject in {name}. Only some of its rows fill a column for a {own.subject}, so the "
                f'others may be other people\'s.\nIn {project.label(entity.table_file)}, mark it with "subject": as '
                f"{own.subject} if a value always means the same person, and else under a name of its own."
            )


def _tables_without_contract(engine: Engine, subjects: Collection[str]) -> Iterator[str]:
    """Nothing says any more what a Silver or Gold table was made from. A Bronze table is judged by its columns."""
    project = engine.project
    names = {
        c.column.lower()
        for columns in project.subjects.values()
        for c in columns
        if c.subject in subjects
    }
    for key, state in left_behind(engine).items():
        is_ours = (
            key.domain in project.graph.domains and not project.graph.domains[key.domain].external
        )
        if not is_ours or key in project.graph.known or key.domain in project.unloadable:
            continue
        table = open_table(engine, stored_place(engine, state))
        if not table or not table.row_count:
            continue
        if state.kind != BRONZE or any(table.column(name) for name in names):
            yield (
                f"{key} may hold the subject, and has no contract any more by which to search it or derive it again.\n"
                f"Put its contract back, or delete {table.place} with its quarantine."
            )
