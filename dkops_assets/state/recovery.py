"""Makes a state agree with its table after a crash, a restored backup or a change by hand.

The table's log is the witness. Each of our commits carries a *note* with the state's *generation*
(its id) and the write's number. Before a write, the state records an *intent*, in `pending`.

Silver and Gold can nearly always recover, by comparing everything again. Bronze cannot, because
only its ledger knows which files are loaded. It raises `Disagreement`, which names the ways out.
Nothing here writes.

A Bronze table's *ledger* is its cursor, and lists the files that it has loaded, in numbered
*batches*. A state's `cleanup` is the SQL condition of the quarantine rows that are still to be
removed.
"""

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
from dkops_assets.tables.snapshot import Snapshot, open_table, sql_address
from dkops_assets.tables.write import ERASURE_NOTE, GONE, RESHAPE_NOTE

BRONZE = "ingestion"  # The `kind` in the state of a Bronze table.
# A generation of 32 hexadecimal digits and a write's number, such as "9f3c...e1:7". The note of a
# write that only deletes erased subjects' rows ends in ":erasure".
_OUR_NOTE = re.compile(rf"(?P<generation>[0-9a-f]{{32}}):(?P<number>\d+)(?:{ERASURE_NOTE})?")


class Disagreement(StateError):
    """The table is not what its state describes. A full refresh settles it."""


def recover_state(entity: Entity, state: State | None, table: Snapshot | None) -> State:
    """Return the state that describes an entity's table as it is now.

    Args:
        state: The saved state, if any.
        table: The table at the entity's place, if any.

    Raises:
        Disagreement: The table has rows that the state cannot account for, or lacks some.
    """
    kind = entity.kind.name
    if table and state and state.table_id == table.id and state.kind == kind:
        return _catch_up(entity, state, table)
    # The state, if any, is not this table's. A Silver or Gold table that we wrote, as its property
    # shows, can be rebuilt. Any other rows would be lost or loaded twice.
    is_rebuildable = table and FORMAT in table.properties and kind != BRONZE
    if table and not is_rebuildable and table.row_count:
        raise Disagreement(
            f"{entity.name}: the table at {table.place} has rows, but there is no record of how "
            "they were loaded.\n"
            f"Restore its checkpoint folder, or {_advise_repair(entity, table)}"
        )
    if kind != BRONZE:
        return State()
    # Bronze starts over, and so does its quarantine: the condition "true" removes every row.
    if not state or not isinstance(state.cursor, Ledger):
        return State(cleanup="true")
    if state.table_id is None:  # It never had a table: its deliveries were refused or retracted.
        return state
    return State(cursor=state.cursor.without_table(), cleanup="true")


def load_table_and_state(engine: Engine, entity: Entity) -> tuple[Snapshot | None, State | None]:
    """Return an entity's table and the state that describes it, for a reader without its lock.

    A writer may be at work. So the state is read before and after the table, until no write began
    in between.

    Raises:
        Disagreement: The state cannot describe the table.
    """
    reference = engine.project.reference_to(entity)
    while True:
        state = load_referenced_state(engine, reference)
        table = open_table(engine, reference.place)
        if not state:
            return table, None
        if not table:
            return None, recover_state(entity, state, None)
        again = load_referenced_state(engine, reference)
        if again and (again.generation, again.transaction) == (state.generation, state.transaction):
            return table, recover_state(entity, state, table)


def require_ledger(entity: Entity, table: Snapshot) -> None:
    """Check that a Bronze table which has no state may be read all the same.

    Raises:
        Disagreement: We loaded its rows, so its ledger is lost. Without the ledger's snapshots and
            withdrawals, a reader would bring deleted keys back.
    """
    # Only rows that we loaded have a batch. Given no state for them, `recover_state` raises.
    if _find_newest_batch(table):
        recover_state(entity, None, table)


def check_quarantine(engine: Engine, entity: Entity, state: State, table: Snapshot) -> None:
    """Check that a Bronze table's state knows every batch in its quarantine.

    A batch whose records were all rejected makes no commit in the table, so only this shows it.

    Raises:
        Disagreement: The quarantine has a later batch.
    """
    quarantine = open_table(engine, entity.quarantine)
    # While a cleanup is due, the quarantine may rightly have rows that the ledger does not know.
    if not quarantine or state.cleanup:
        return
    if _find_newest_batch(quarantine) > _last_known_batch(state):
        raise _build_unknown_loads_error(entity, table)


def _catch_up(entity: Entity, state: State, table: Snapshot) -> State:
    """Return a saved state, updated for the commits that its table has had since it was saved.

    The caller has made sure that the state belongs to this table. The result's `data_version` is
    the version of our last write, and `edited` moves up if rows may have been changed by hand.

    Raises:
        Disagreement: The table was restored to an older version, or is a Bronze table with loads
            that the state cannot account for.
    """
    commits = table.commits_after(state.version)
    if table.version < state.version or _is_restored(commits, state):
        raise _build_restored_error(entity, state, table, can_undo=bool(commits))
    # Delta cleans old commits out of its log, so some may no longer be seen.
    is_log_complete = len(commits) == table.version - state.version
    ours = [commit for commit in commits if _is_ours(commit, state)]
    hand_edits = [commit for commit in commits if commit not in ours and _is_edit(commit)]

    if _is_behind(state, table, ours, is_log_complete):
        if state.kind == BRONZE:
            raise _build_unknown_loads_error(entity, table)
        state = _rewind(state)
    elif state.pending:
        state = _settle_intent(entity, state, table, is_log_complete)
    if any(commit.operation == SALVAGE for commit in commits):
        # SALVAGE is the commit that repairs a damaged table. A commit that the table lost may have
        # deleted erased people's rows. `erased` and `checked` record which erasures and checks are
        # done, so clearing them makes the next run do both again.
        state = replace(state, erased="", checked="")

    # The commits are in order from the newest to the oldest.
    if ours:
        state = replace(state, data_version=ours[0].version)
    changes = [commit for commit in commits if commit in ours or commit in hand_edits]
    if changes:
        state = replace(state, changed_at=changes[0].at.timestamp())
    if hand_edits or not is_log_complete:
        state = replace(state, edited=table.version)
    return replace(state, version=table.version)


def _is_ours(commit: Commit, state: State) -> bool:
    """Tell whether a commit is a numbered write of a flow's run, under any generation.

    A merge can carry no note. Ours are known by the column that marks the rows to delete.
    """
    if commit.operation == "MERGE":
        return state.kind != BRONZE and GONE in str(commit.parameters.get("matchedPredicates"))
    return bool(_OUR_NOTE.fullmatch(commit.note or ""))


def _is_edit(commit: Commit) -> bool:
    """Tell whether a commit changed rows, other than by one of our migrations or erasures."""
    return commit.changes_rows and commit.note != RESHAPE_NOTE and not commit.is_erasure


def _is_behind(state: State, table: Snapshot, ours: list[Commit], is_log_complete: bool) -> bool:
    """Tell whether the table has a write of ours that the state never intended.

    That happens when the checkpoint folder is restored from an older backup than the table.

    Args:
        ours: Our commits since the state was saved.
        is_log_complete: The log still has every commit since then.
    """
    for commit in ours:
        note = _OUR_NOTE.fullmatch(commit.note or "")
        if not note:
            continue
        if note["generation"] != state.generation or int(note["number"]) > state.transaction:
            return True
    if state.kind != BRONZE:
        # Merges have no note, so the commits are counted. Only a pending write can explain one.
        intended_count = 1 if state.pending else 0
        return len(ours) > intended_count
    if is_log_complete:
        return False
    # The log has lost commits. Delta's own record of a writer's last number outlives them.
    if (table.lasting_transaction(state.generation) or 0) > state.transaction:
        return True
    return _find_newest_batch(table) > _last_known_batch(state)


def _is_restored(commits: list[Commit], state: State) -> bool:
    """Tell whether a RESTORE has taken the table back to before our last write.

    The restores are followed back from the newest commit, as one may only undo an earlier one.

    Args:
        commits: The commits since the state was saved, from the newest to the oldest.
    """
    version = commits[0].version if commits else state.version  # The table has this version's rows.
    for commit in commits:
        if commit.version <= version and commit.operation == "RESTORE":
            target = str(commit.parameters.get("version"))
            if not target.isdigit():  # It went back to a time, and which version is not known.
                return True
            version = int(target)
    return version < state.data_version


def _rewind(state: State) -> State:
    """Return a Silver or Gold state with which the next run compares the whole table anew."""
    cursor = None
    if isinstance(state.cursor, SilverCursor | GoldCursor):
        cursor = state.cursor.rewound()
    return replace(state, generation=uuid.uuid4().hex, cursor=cursor, pending=None)


def _settle_intent(entity: Entity, state: State, table: Snapshot, is_log_complete: bool) -> State:
    """Return the state with its pending write counted as done, if the table shows that commit.

    Otherwise the intent stays, and the write is planned again.

    Raises:
        Disagreement: The log no longer tells whether a Bronze table's first load landed. That
            load's number is not put in Delta's own record, which outlives the log's cleanup.
    """
    intent = state.pending
    assert intent
    if table.transaction(state.generation) == state.transaction:
        return replace(state, cursor=intent.cursor, cleanup=intent.cleanup, pending=None)
    # Version 0 is the commit that created the table, so the pending write is its first load.
    if not is_log_complete and state.version == 0 and state.kind == BRONZE:
        raise Disagreement(
            f"{entity.name}: its first load was interrupted, and the table's log no longer tells "
            "how far it came.\n"
            f"To go on, {_advise_repair(entity, table)}"
        )
    return state


def _last_known_batch(state: State) -> int:
    """Return the last batch in a Bronze state's ledger or in its pending write, or 0 if none."""
    cursors = [state.cursor]
    if state.pending:
        cursors.append(state.pending.cursor)
    return max((cursor.batch for cursor in cursors if isinstance(cursor, Ledger)), default=0)


def _find_newest_batch(table: Snapshot) -> int:
    """Return the highest `_batch` in a table's rows, or 0 if it has none."""
    if not table.column(BATCH):
        return 0
    # `max` is null for a table without rows.
    return int(table.query(f"SELECT max({BATCH}) AS n FROM t")[0]["n"] or 0)


def _build_unknown_loads_error(entity: Entity, table: Snapshot) -> Disagreement:
    """Return the error for a Bronze table that has later loads than its state knows."""
    return Disagreement(
        f"{entity.name}: the table has loads that its state does not know, as when the checkpoint "
        "folder is restored from an older backup.\n"
        f"Put the newer checkpoint folder back, or {_advise_repair(entity, table)}"
    )


def _build_restored_error(
    entity: Entity, state: State, table: Snapshot, can_undo: bool
) -> Disagreement:
    """Return the error for a table that has gone back to before the state's last write.

    Args:
        can_undo: It went back by a RESTORE command, and not by a copy of older files.
    """
    way_back = "Put the newer table back"
    if can_undo:
        restore = f"RESTORE TABLE {sql_address(table.place)} TO VERSION AS OF {state.version}"
        way_back = f"Undo that with `{restore}`"
    return Disagreement(
        f"{entity.name}: the table was restored to an older version, so it lacks rows that count "
        "as loaded.\n"
        f"{way_back}, or {_advise_repair(entity, table)}"
    )


def _advise_repair(entity: Entity, table: Snapshot) -> str:
    """Return the words that end a `Disagreement`: how to go on without the right backup."""
    command = full_refresh_command(table.engine.project, entity)
    ingest = entity.kind.ingest
    if not ingest:
        return f"run {command} to replace its rows with what its inputs give."
    if ingest.is_spark_stream(table.engine.settings):
        return (
            "delete the table to load its source again. "
            "A stream's position cannot be rebuilt from its rows."
        )
    return f"run {command} to keep the rows that it has and load the files that it lacks."
