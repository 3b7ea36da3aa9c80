"""Makes a state agree with its table after a crash or a change by hand, or says why it cannot."""

from dataclasses import replace

from dkops_assets.engine.session import Engine
from dkops_assets.errors import StateError
from dkops_assets.graph.model import Entity, Ingest
from dkops_assets.state.store import State, load_state
from dkops_assets.tables.layout import FORMAT
from dkops_assets.tables.snapshot import Commit, Snapshot, address, open_table

_SURVIVES_THE_TABLE = ("retracted",)


class Disagreement(StateError):
    """The table is not what its state describes. A full refresh settles it."""


def kind_of(entity: Entity) -> str:
    return "ingestion" if isinstance(entity.producer, Ingest) else "promotion" if entity.ingestion else "flow"


def agree(entity: Entity, state: State | None, table: Snapshot | None) -> State:
    """The state that describes the table as it is now. Writes nothing."""
    if table and state and (state.table_id, state.kind) == (table.id, kind_of(entity)):
        return _caught_up(entity, state, table)
    is_derived = table and FORMAT in table.properties and not isinstance(entity.producer, Ingest)
    if table and not is_derived and table.row_count:
        raise Disagreement(
            f"{entity.name}: the table at {table.place} has rows, but there is no record of how they were loaded.\n"
            f"Restore its checkpoint folder, or {_repair(entity)}"
        )
    kept = {key: state.cursor[key] for key in _SURVIVES_THE_TABLE if state and key in state.cursor}
    return State(cursor=kept, cleanup="true" if isinstance(entity.producer, Ingest) else None)


def committed_view(engine: Engine, entity: Entity) -> tuple[Snapshot | None, State | None]:
    """A table and the state that describes it, for a reader that does not hold its lock."""
    while True:
        state = load_state(engine, entity.key)
        table = open_table(engine, entity.place)
        if not (table and state):
            return table, None
        if (again := load_state(engine, entity.key)) and again.transaction == state.transaction:
            return table, agree(entity, state, table)


def _caught_up(entity: Entity, state: State, table: Snapshot) -> State:
    commits = table.commits_after(state.version)
    if table.version < state.version or _is_restored(commits, state):
        back = f"`RESTORE TABLE {address(table.place)} TO VERSION AS OF {state.version}`"
        raise Disagreement(
            f"{entity.name}: the table was restored to an older version, so it lacks rows that count as loaded.\n"
            f"{f'Undo that with {back}' if commits else 'Put the newer table back'}, or {_repair(entity)}"
        )
    changes = [commit for commit in commits if commit.changes_rows]
    is_complete = len(commits) == table.version - state.version
    state = replace(state)
    if pending := state.pending:
        has_landed = table.transaction(state.generation) == state.transaction
        if not has_landed and not is_complete and state.version == 0 and isinstance(entity.producer, Ingest):
            raise Disagreement(
                f"{entity.name}: its first load was interrupted, and the table's log no longer tells how far it came.\n"
                f"To go on, {_repair(entity)}"
            )
        if has_landed:
            state.cursor, state.cleanup, state.pending = pending["cursor"], pending["cleanup"], None
        if changes and (has_landed or not isinstance(entity.producer, Ingest)):  # a merge carries no transaction
            state.data_version, state.changed_at = changes[0].version, changes.pop().at.timestamp()
    if changes or not is_complete:
        state.edited = table.version
    if changes:
        state.changed_at = changes[0].at.timestamp()
    state.version = table.version
    return state


def _is_restored(commits: list[Commit], state: State) -> bool:
    """Follows restores back: one that undoes an earlier one does no harm."""
    version = commits[0].version if commits else state.version
    for commit in commits:
        if commit.version <= version and commit.operation == "RESTORE":
            target = str(commit.parameters.get("version"))
            if not target.isdigit():
                return True
            version = int(target)
    return version < state.data_version


def _repair(entity: Entity) -> str:
    run = f"run `dkops run --select {entity.name} --full-refresh`"
    if isinstance(entity.producer, Ingest):
        return f"{run} to keep the rows that it has and load the files that it lacks."
    return f"{run} to replace its rows with what its inputs give."
