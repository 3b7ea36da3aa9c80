"""Finds where the lake may still hold something of a subject after an erasure.

Each such place makes `dkops erase` fail. Most are rows that were derived from the subject's, and
cannot be derived again without losing other people's. A *marked* column is one that identifies a
subject, by its contract or because it is a copy of such a column.
"""

from collections.abc import Collection, Iterator, Sequence
from functools import partial

from sqlglot import exp

from dkops_assets.engine.frames import join_on
from dkops_assets.engine.session import Engine
from dkops_assets.errors import DkopsError, StateError
from dkops_assets.graph.commands import drop_table_command, full_refresh_command
from dkops_assets.graph.model import Entity, Key
from dkops_assets.graph.project import Project
from dkops_assets.graph.subjects import SubjectColumn, find_undecided_sources
from dkops_assets.operations.diffs.scratch_build import compute_rebuilt_rows
from dkops_assets.operations.erasure.kept_keys import get_upsert_keys
from dkops_assets.operations.erasure.purge import run_removal
from dkops_assets.runner.table_run import TableRun
from dkops_assets.state.cursors import SilverCursor
from dkops_assets.state.erasures import load_unfinished, save_unfinished
from dkops_assets.state.moves.stored_tables import find_unclaimed_states, stored_place
from dkops_assets.state.recovery import BRONZE
from dkops_assets.state.store import load_state
from dkops_assets.tables.snapshot import Snapshot, open_table
from dkops_assets.validation.rules import format_row_count


def find_remaining_data(
    engine: Engine, subjects: Collection[str], tables: Sequence[Entity], failed: Collection[Key]
) -> list[str]:
    """Return a message, with its way out, for each place that may still hold the subjects.

    Args:
        subjects: The kinds of subject that were erased, such as "customer".
        tables: The tables that the erasure has gone through.
        failed: Those of them whose failure has been reported already.
    """
    failures = []
    for entity in tables:
        if not entity.producer or not entity.upstream or entity.key in failed:
            continue
        marked_subjects = {column.subject for column in engine.project.subjects.get(entity.key, ())}
        if marked_subjects.issuperset(subjects) and not get_upsert_keys(entity):
            continue  # the subjects' rows were found by their marked columns
        check = partial(_require_no_leftover_rows, subjects=subjects, failed=failed)
        error = run_removal(engine, entity, check)
        if error:
            cause = error.removeprefix(f"{entity.name}: ")
            failures.append(f"{entity.key}: {cause}")
    try:
        with engine.errors(masked=True):
            failures += _describe_undecided_sources(engine, subjects)
            failures += _describe_tables_without_contract(engine, subjects)
            failures += _describe_tables_left_by_views(engine)
    except DkopsError as failure:
        failures.append(str(failure))
    return failures


def find_marked_tables(project: Project, subject: str) -> list[Key]:
    """Return the tables with a column that identifies a kind of subject, such as "customer"."""
    marked_keys = []
    for key, columns in project.subjects.items():
        if any(column.subject == subject for column in columns):
            marked_keys.append(key)
    return marked_keys


def _require_no_leftover_rows(
    run: TableRun, subjects: Collection[str], failed: Collection[Key]
) -> None:
    """Raise StateError if a table keeps rows that its inputs no longer give.

    Such rows may come from the subject's, and no marked column says whose they are. An upsert, a
    Bronze copy of another table and a Silver table can each keep some. `failed` has the tables from
    which the subjects could not be erased.
    """
    entity = run.entity
    table = run.table
    project = run.engine.project
    if not table or not table.row_count:
        return
    for subject in sorted(subjects):
        upstream = project.graph.ancestry(entity.upstream)
        if upstream.isdisjoint(find_marked_tables(project, subject)):
            continue
        marked_columns = [
            column for column in project.subjects.get(entity.key, ()) if column.subject == subject
        ]
        if get_upsert_keys(entity) and not _is_each_row_about_one_person(entity, marked_columns):
            _require_no_kept_keys(run, table)
            return
        if marked_columns:
            continue
        if entity.kind.ingest:
            _require_loaded_anew(run, table, subject, failed)
        else:
            _require_no_withheld_deletes(run, subject)


def _require_loaded_anew(
    run: TableRun, table: Snapshot, subject: str, failed: Collection[Key]
) -> None:
    """Raise StateError if a Bronze table with no marked column has copied a table with the subject.

    Such a table is clean only if it was created after its sources were erased from. So its id is
    recorded at that point, and a resumed erasure accepts a table with another id.
    """
    engine = run.engine
    entity = run.entity
    erasure = load_unfinished(engine)
    assert erasure
    list_size, old_id = erasure.old_copies.get(str(entity.key), (None, None))
    is_created_anew = list_size == erasure.list_size and old_id != table.id
    if not entity.source_tables or is_created_anew:
        return
    if engine.project.graph.ancestry(entity.upstream).isdisjoint(failed):
        erasure.old_copies[str(entity.key)] = (erasure.list_size, table.id)
        save_unfinished(engine, erasure)
    raise StateError(
        "it keeps what it has loaded from a table with the subject, and no column of it "
        f"identifies a {subject}.\n"
        f'Mark that column with "subject". If there is none, delete {entity.place} and its '
        "quarantine, and load what its source has now with "
        f"{full_refresh_command(engine.project, entity)}."
    )


def _require_no_withheld_deletes(run: TableRun, subject: str) -> None:
    """Raise StateError if a Silver table with no marked column keeps rows that its source lost."""
    cursor = run.view().cursor
    # `held` says why the table keeps keys that its source no longer has. It is empty if none are.
    if isinstance(cursor, SilverCursor) and cursor.held:
        raise StateError(
            "it keeps rows that its source no longer has, and no column of it identifies a "
            f"{subject}.\n{full_refresh_command(run.engine.project, run.entity)} drops them."
        )


def _require_no_kept_keys(run: TableRun, table: Snapshot) -> None:
    """Raise StateError if an upsert's table has keys that its flow no longer gives."""
    entity = run.entity
    flow_rows = compute_rebuilt_rows(entity, run.view().staging)
    kept_count = join_on(table.frame(), flow_rows, get_upsert_keys(entity), "left_anti").count()
    if kept_count:
        raise StateError(
            f"it keeps {format_row_count(kept_count)} whose keys its flow no longer gives. They "
            "may have been computed from the subject's, and do not say whose they are.\n"
            f"{full_refresh_command(run.engine.project, entity)} drops them, and so does "
            '"delete_missing": true.'
        )


def _is_each_row_about_one_person(entity: Entity, marked_columns: Sequence[SubjectColumn]) -> bool:
    """Tell whether each row of an upsert is about the person in its marked column, and no other.

    If so, deleting by that column has removed all that came from the subject. It holds if the
    column is a merge key, or if the query copies it and neither groups rows nor uses a window.
    """
    keys = {key.lower() for key in get_upsert_keys(entity)}
    query = entity.kind.parsed_query
    if not query:  # Python cannot be analysed, so its contract is believed
        return any(column.column.lower() in keys for column in marked_columns)
    copied_names = {column.column.lower() for column in marked_columns if column.is_inherited}
    if copied_names & keys:
        return True
    combines_rows = query.tree.find(exp.Group, exp.AggFunc, exp.Window)
    return bool(copied_names) and not combines_rows


def _describe_undecided_sources(engine: Engine, subjects: Collection[str]) -> Iterator[str]:
    """Yield a failure for each unmarked column of which only some rows fill a marked column.

    For example, Silver's `customer_id` may be Bronze's `party_id` in the rows that pass a filter.
    Whether `party_id` means a customer in the other rows is for a person to decide.
    """
    project = engine.project
    for key, column in find_undecided_sources(project.graph, project.subjects):
        entity = project.graph.known[key]
        if column.subject not in subjects:
            continue
        # A view's rows are kept by the tables that it reads.
        has_table = project.graph.is_managed_here(entity) and open_table(engine, entity.place)
        if not has_table and not entity.is_view:
            continue
        name = ".".join((column.column, *column.path))
        yield (
            f"{key} keeps the subject in {name}. Only some of its rows fill a column for a "
            f"{column.subject}, so the others may be other people's.\n"
            f'In {project.label(entity.table_file)}, mark it with "subject": as {column.subject} '
            "if a value always means the same person, and else under a name of its own."
        )


def _describe_tables_left_by_views(engine: Engine) -> Iterator[str]:
    """Yield a failure for each view whose table is still stored, from before it became a view.

    No flow derives that table again, and nothing says any more what it was made from.
    """
    for key, view in engine.project.graph.entities.items():
        if not view.is_view or view.external:
            continue
        state = load_state(engine, key)
        place = stored_place(engine, state) if state and state.table_id else view.place
        if open_table(engine, place) or open_table(engine, view.quarantine):
            yield (
                f"{key} is a view now, and its earlier table at {place} may hold the subject.\n"
                f"Delete that with {drop_table_command(engine.project, key)}."
            )


def _describe_tables_without_contract(engine: Engine, subjects: Collection[str]) -> Iterator[str]:
    """Yield a failure for each table of ours that has lost its contract and may hold a subject.

    Any Silver or Gold table may, since nothing says any more what it was made from. A Bronze table
    may if one of its columns has the name of a marked column.
    """
    project = engine.project
    marked_names: set[str] = set()
    for columns in project.subjects.values():
        marked_names.update(
            column.column.lower() for column in columns if column.subject in subjects
        )
    for key, state in find_unclaimed_states(engine).items():
        domain = project.graph.domains.get(key.domain)
        if domain is None or domain.external:
            continue
        if key in project.graph.known or key.domain in project.unloadable:
            continue
        table = open_table(engine, stored_place(engine, state))
        if not table or not table.row_count:
            continue
        if state.kind != BRONZE or any(table.column(name) for name in marked_names):
            yield (
                f"{key} may hold the subject, and has no contract any more by which to search it "
                "or derive it again.\n"
                f"Put its contract back, or delete it with {drop_table_command(project, key)}."
            )
