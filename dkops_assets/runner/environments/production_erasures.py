"""Makes a deferring environment's own tables follow production's erasures.

Such an environment obeys production's erasure list, so `erased_rows.py` deletes the rows that name
an erased person, and each flow derives the others again. That leaves two things for this file.
Rows that a table *keeps* although its inputs no longer give them may come from that person, so the
table is rebuilt. And its old versions still hold the person, so runs name the command that purges
them.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace

from dkops_assets.contracts.fingerprints import fingerprint
from dkops_assets.deferral.own_tables import load_basis
from dkops_assets.engine.session import Engine
from dkops_assets.graph.commands import resume_erasure_command
from dkops_assets.graph.model import Entity, Key
from dkops_assets.runner.flow_run import FlowRun
from dkops_assets.state.cursors import SilverCursor
from dkops_assets.state.erasures import is_unfinished
from dkops_assets.storage.json_records import read_record
from dkops_assets.tables.snapshot import Snapshot
from dkops_assets.tables.staging import own_state_folder
from dkops_assets.validation.erasure_list import ErasureList, load_erasure_list


@dataclass(frozen=True)
class _Followed:
    """The content of `erasures.json`, beside an own table's state.

    Attributes:
        token: Stands for the erasures that the table's present rows follow.
        table_id: The table whose old versions may hold erased people, if there is one.
        first_clean_version: The versions of that table from this one on do not.
    """

    token: str = ""
    table_id: str | None = None
    first_clean_version: int = 0


@contextmanager
def following_production_erasures(run: FlowRun) -> Iterator[None]:
    """Wrap the work of a run, so that its table follows the erasures made since its last one.

    This does nothing in an environment without `defer_to`.

    Raises:
        StateError: Production's erasure list, or the record of what was followed, is damaged.
    """
    engine = run.engine
    deferral = engine.project.deferral
    erased = load_erasure_list(engine) if deferral else None
    if not deferral or not erased or not _may_hold_subjects(engine, run.entity.key, erased):
        yield
        return

    # Until an erasure has finished, production's tables may hold the person. So its end counts too.
    # So does a newly marked table, from which `--resume` has erased the same people.
    is_running = is_unfinished(deferral.production_engine)
    token = fingerprint(erased.identity, erased.size, erased.tables, is_running)
    followed = _load_followed(engine, run.entity.key)
    had_rows = run.state.cursor is not None or run.state.pending is not None
    basis = load_basis(engine, run.entity.key)
    is_copy = bool(basis and basis.copy)  # An erasure has such a Bronze table copied anew.
    is_behind = had_rows and not is_copy and followed.token != token
    if is_behind and _keeps_rows(run):
        run.options = replace(run.options, full_refresh=True)
        run.outcome.details["rebuild"] = f'an erasure in "{deferral.env}"'
    yield

    if is_behind and run.table:
        followed = _Followed(followed.token, run.table.id, run.table.version)
    if _have_inputs_followed(engine, run.entity, erased, token):
        followed = replace(followed, token=token)
    _save_followed(engine, run.entity.key, followed)
    if run.table and _has_unpurged_versions(run.table, followed):
        run.outcome.warn(
            f'Its old versions may hold people who were erased in "{deferral.env}". '
            f"{resume_erasure_command(engine.project)} purges them."
        )


def _may_hold_subjects(engine: Engine, key: Key, erased: ErasureList) -> bool:
    """Tell whether a table, or one upstream of it, has a column for an erased kind of subject."""
    project = engine.project
    for ancestor in project.graph.ancestry([key]):
        if any(column.subject in erased.hashes for column in project.subjects.get(ancestor, ())):
            return True
    return False


def _keeps_rows(run: FlowRun) -> bool:
    """Tell whether a table keeps rows, or would start to, once its inputs no longer give them."""
    output = run.entity.output
    if output:
        return bool(output.keys_of_kept_rows)
    cursor = run.state.cursor
    return isinstance(cursor, SilverCursor) and bool(cursor.held)


def _have_inputs_followed(engine: Engine, entity: Entity, erased: ErasureList, token: str) -> bool:
    """Tell whether all own tables upstream have followed the erasures that a token stands for.

    One that a run has left out still gives the person's rows, so its readers are not done yet.
    """
    project = engine.project
    for key in project.graph.ancestry(entity.upstream):
        source = project.graph.entities[key]
        if source.external or source.is_view or project.is_deferred(source):
            continue
        if _may_hold_subjects(engine, key, erased) and _load_followed(engine, key).token != token:
            return False
    return True


def _has_unpurged_versions(table: Snapshot, followed: _Followed) -> bool:
    """Tell whether a table still has versions from before it followed the last erasure."""
    if table.id != followed.table_id:
        return False
    oldest_version = table.purge_record.version if table.purge_record else 0
    return oldest_version < followed.first_clean_version


def _load_followed(engine: Engine, key: Key) -> _Followed:
    path = _record_path(engine, key)
    return read_record(engine.storage, path, _Followed, "Delete it, and run again.") or _Followed()


def _save_followed(engine: Engine, key: Key, followed: _Followed) -> None:
    if followed != _load_followed(engine, key):
        engine.storage.write(_record_path(engine, key), json.dumps(asdict(followed)).encode())


def _record_path(engine: Engine, key: Key) -> str:
    return f"{own_state_folder(engine, key)}/erasures.json"
