"""Makes a state agree with its table after a crash, a restored backup or a change by hand, or says why it cannot."""

import re
import uuid
from dataclasses import replace

from dkops_assets.engine.session import Engine
from dkops_assets.errors import StateError
from dkops_assets.graph.commands import full_refresh_command
from dkops_assets.graph.model import Entity
from dkops_assets.graph.technical_columns import BATCH
from dkops_assets.state.cursors import GoldCursor, SilverCursor
from dkops_assets.state.ledger.model import Ledger
from dkops_assets.state.store import State, load_referenced_state
from dkops_assets.tables.log.history import SALVAGE, Commit
from dkops_assets.tables.schema.layout import FORMAT
from dkops_assets.tables.snapshot import Snapshot, address, open_table
from dkops_assets.tables.write import ERASURE_NOTE, GONE, RESHAPE_NOTE

_OUR_NOTE = re.compile(
    rf"([0-9a-f]{{32}}):(\d+)(?:{ERASURE_NOTE})?"
)  # a state's generation, and a transaction
BRONZE = "ingestion"


class Disagreement(StateError):
    """The table is not what its state describes. A full refresh settles it."""


def kind_of(entity: Entity) -> str:
    return entity.kind.name


def recovered(entity: Entity, state: State | None, table: Snapshot | None) -> State:
    """The state that describes the table as it is now. Writes nothing."""
    kind = kind_of(entity)
    if table and state and (state.table_id, state.kind) == (table.id, kind):
        return _caught_up(entity, state, table)
    is_derived = table and FORMAT in table.properties and kind != BRONZE
    if table and not is_derived and table.row_count:
        raise Disagreement(
            f"{entity.name}: the table at {table.place} has rows, but there is no record of how they were loaded.\n"
            f"Restore its checkpoint folder, or {_repair(entity, table)}"
        )
    if kind != BRONZE:
        return State()
    if not state or not isinstance(state.cursor, Ledger):
        return State(cleanup="true")
    if state.table_id is None:  # its first deliveries were refused or retracted
        return state
    return State(cursor=state.cursor.without_table(), cleanup="true")


def committed_view(engine: Engine, entity: Entity) -> tuple[Snapshot | None, State | None]:
    """A table and the state that describes it, for a reader that does not hold its lock."""
    reference = engine.project.reference_to(entity)
    while True:
        state = load_referenced_state(engine, reference)
        table = open_table(engine, reference.place)
        if not state:
            return table, None
        again = load_referenced_state(engine, reference) if table else state
        if again and (again.generation, again.transaction) == (state.generation, state.transaction):
            return table, recovered(entity, state, table)


def require_ledger(entity: Entity, table: Snapshot) -> None:
    """For a Bronze table with no state. Without its snapshots and withdrawals, a reader would revive deleted keys."""
    if _newest_batch(table):
        recovered(entity, None, table)


def outrun(entity: Entity, table: Snapshot) -> Disagreement:
    return Disagreement(
        f"{entity.name}: the table has loads that its state does not know, as when the checkpoint folder is restored "
        f"from an older backup.\nPut the newer checkpoint folder back, or {_repair(entity, table)}"
    )


def check_quarantine(engine: Engine, entity: Entity, state: State, table: Snapshot) -> None:
    """A batch whose records were all set aside leaves no commit in the table, so only the quarantine shows it."""
    quarantine = open_table(engine, entity.quarantine)
    if quarantine and not state.cleanup and _newest_batch(quarantine) > _last_batch(state):
        raise outrun(entity, table)


def _caught_up(entity: Entity, state: State, table: Snapshot) -> State:
    commits = table.commits_after(state.version)
    if table.version < state.version or _is_restored(commits, state):
        back = f"`RESTORE TABLE {address(table.place)} TO VERSION AS OF {state.version}`"
        raise Disagreement(
            f"{entity.name}: the table was restored to an older version, so it lacks rows that count as loaded.\n"
            f"{f'Undo that with {back}' if commits else 'Put the newer table back'}, or {_repair(entity, table)}"
        )
    is_complete = len(commits) == table.version - state.version
    ours = [commit for commit in commits if _is_ours(commit, state)]
    edits = [
        c
        for c in commits
        if c.changes_rows and c not in ours and c.note != RESHAPE_NOTE and not c.is_erasure
    ]
    if _is_behind(state, table, ours, is_complete):
        if state.kind == BRONZE:
            raise outrun(entity, table)
        state = _rewound(state)
    elif state.pending:
        state = _settled(entity, state, table, is_complete)
    if any(commit.operation == SALVAGE for commit in commits):
        state = replace(
            state, erased="", checked=""
        )  # a lost commit may have deleted erased subjects' rows
    if ours:
        state = replace(state, data_version=ours[0].version)
    if newest := next((commit for commit in commits if commit in ours or commit in edits), None):
        state = replace(state, changed_at=newest.at.timestamp())
    return replace(
        state,
        version=table.version,
        edited=table.version if edits or not is_complete else state.edited,
    )


def _is_ours(commit: Commit, state: State) -> bool:
    """A merge can carry no note. Ours are known by the column that marks the rows to delete."""
    if commit.operation == "MERGE":
        return state.kind != BRONZE and GONE in str(commit.parameters.get("matchedPredicates"))
    return bool(_OUR_NOTE.fullmatch(commit.note or ""))


def _is_behind(state: State, table: Snapshot, ours: list[Commit], is_complete: bool) -> bool:
    """Whether the table has a write of ours that the state never intended."""
    notes = filter(None, (_OUR_NOTE.fullmatch(commit.note or "") for commit in ours))
    if any(note[1] != state.generation or int(note[2]) > state.transaction for note in notes):
        return True
    if state.kind != BRONZE:
        return len(ours) > bool(state.pending)
    if is_complete:
        return False
    return (table.lasting_transaction(state.generation) or 0) > state.transaction or (
        _newest_batch(table) > _last_batch(state)
    )


def _rewound(state: State) -> State:
    """Silver and Gold catch up by comparing everything."""
    cursor = state.cursor.rewound() if isinstance(state.cursor, SilverCursor | GoldCursor) else None
    return replace(state, generation=uuid.uuid4().hex, cursor=cursor, pending=None)


def _settled(entity: Entity, state: State, table: Snapshot, is_complete: bool) -> State:
    """An intent counts once its commit is seen. Else it stays, and the write is planned again."""
    assert state.pending
    if table.transaction(state.generation) == state.transaction:
        return replace(
            state, cursor=state.pending.cursor, cleanup=state.pending.cleanup, pending=None
        )
    if not is_complete and state.version == 0 and state.kind == BRONZE:
        raise Disagreement(
            f"{entity.name}: its first load was interrupted, and the table's log no longer tells how far it came.\n"
            f"To go on, {_repair(entity, table)}"
        )
    return state


def _last_batch(state: State) -> int:
    cursors = (state.cursor, state.pending and state.pending.cursor)
    return max((cursor.batch for cursor in cursors if isinstance(cursor, Ledger)), default=0)


def _newest_batch(table: Snapshot) -> int:
    return (
        int(table.query(f"SELECT max({BATCH}) AS n FROM t")[0]["n"] or 0)
        if table.column(BATCH)
        else 0
    )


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


def _repair(entity: Entity, table: Snapshot) -> str:
    run, ingest = f"run {full_refresh_command(table.engine.project, entity)}", entity.kind.ingest
    if not ingest:
        return f"{run} to replace its rows with what its inputs give."
    if ingest.is_spark_stream(table.engine.settings):
        return "delete the table to load its source again. A stream's position cannot be rebuilt from its rows."
    return f"{run} to keep the rows that it has and load the files that it lacks."
