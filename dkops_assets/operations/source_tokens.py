"""Computes *tokens*: short texts that change when data does. Dagster's sensors compare them."""

from collections.abc import Sequence

from xxhash import xxh3_128_intdigest

from dkops_assets.bronze.landing.listing import walk_landing
from dkops_assets.bronze.streams.planner import read_source_position
from dkops_assets.contracts.fingerprints import fingerprint
from dkops_assets.engine.session import Engine
from dkops_assets.errors import StateError
from dkops_assets.graph.flows.kinds import Ingest
from dkops_assets.graph.model import Entity
from dkops_assets.state.ledger.model import Ledger
from dkops_assets.state.store import load_state, state_path
from dkops_assets.tables.inputs import pin_table
from dkops_assets.tables.snapshot import open_table, reaches_natively
from dkops_assets.tables.upkeep.damage import DamagedTable

# By the path of a Bronze table's state: the file's stamp, and the decisions that it held then.
_known_decisions: dict[str, tuple[object, Sequence[object]]] = {}


def compute_source_token(engine: Engine, entity: Entity, settle_seconds: float) -> str | None:
    """Return a token of the feed of a Bronze table of ours, or of any other entity's own table.

    Under `defer_to`, it also covers the other environment's tables from this entity down. For a
    flow of ours that has no feed, it covers only those.

    Args:
        settle_seconds: Files changed more recently than this are left out, as still arriving.

    Returns:
        The token, or None if there is no data yet.
    """
    engine.project.require_loaded(entity)
    deferral = engine.project.deferral
    if not deferral:
        return _compute_own_token(engine, entity, settle_seconds)
    own_token = None
    if entity.external or (entity.kind.ingest and not engine.project.is_deferred(entity)):
        own_token = _compute_own_token(engine, entity, settle_seconds)
    # The other environment writes its tables one after another, so each is a delivery by itself.
    their_tables = []
    for key in sorted(engine.project.graph.downstream([entity.key])):
        state = deferral.state_of(key)
        if state and state.table_id:
            progress = (state.table_id, state.generation, state.data_version)
            their_tables.append((key, progress, deferral.explain(key)))
    if not their_tables:
        return own_token
    return fingerprint(own_token, their_tables)


def compute_table_token(engine: Engine, entity: Entity, last_token: str | None) -> str | None:
    """Return a token that changes with each commit to a flow's table, and with its stored state.

    The token starts with the table's version. So, given the last one, three files' sizes and times
    tell that nothing has changed, however long the table's log is.

    Returns:
        The token, which is "absent" if there is no table and "damaged" if its log cannot be read.
        None if the table is another environment's.
    """
    engine.project.require_loaded(entity)
    if engine.project.is_deferred(entity):
        return None
    with engine.errors():
        if last_token and reaches_natively(engine, entity.place):
            last_version = last_token.partition(" ")[0]
            if last_version.isdigit() and last_token == _stamp(engine, entity, int(last_version)):
                return last_token
        try:
            table = open_table(engine, entity.place)
        except DamagedTable:
            return "damaged"
        if not table:
            return "absent"
        if not table.native:
            return fingerprint(table.id, table.version, _stamp_state(engine, entity))
        token = _stamp(engine, entity, table.version)
        return token or f"after {table.version}"


def is_history_replaced(last_token: str | None, token: str | None) -> bool:
    """Tell whether two tokens of a table show other commits under the same version.

    That is so if a backup was put in the table's place, which has as many commits but other rows.
    """
    before = (last_token or "").split()
    after = (token or "").split()
    if len(before) != 3 or len(after) != 3:  # Only the tokens of `_stamp` name their commit.
        return False
    return before[0] == after[0] and before[1] != after[1]


def _stamp(engine: Engine, entity: Entity, version: int) -> str | None:
    """Return a table's token if its log ends at this version, and None if it has a later commit.

    The token has three words: the version, a digest of its commit's file, and one of the state's.
    """
    log = f"{entity.place.location}/_delta_log"
    if engine.storage.stat(f"{log}/{version + 1:020}.json"):
        return None
    commit = engine.storage.stat(f"{log}/{version:020}.json")
    commit_stamp = (commit.size, commit.modified) if commit else None
    return f"{version} {fingerprint(commit_stamp)} {fingerprint(_stamp_state(engine, entity))}"


def _stamp_state(engine: Engine, entity: Entity) -> tuple[int, float, str] | None:
    """Return a value that changes whenever an entity's state is saved, or None if it has none."""
    file = engine.storage.stat(state_path(engine, entity.key))
    return (file.size, file.modified, file.mark) if file else None


def _compute_own_token(engine: Engine, entity: Entity, settle_seconds: float) -> str | None:
    """Return the token of a feed or a table alone, whatever is below it."""
    ingest = entity.kind.ingest
    with engine.errors():
        if entity.external or not ingest:
            pinned = pin_table(engine, engine.project.reference_to(entity))
            # After a restore, a write may take a version that an earlier one had. Its time differs.
            return fingerprint(pinned.token, pinned.written_at) if pinned else None
        if ingest.contract.source.format in ("kafka", "delta"):
            position = read_source_position(engine, ingest)
            return fingerprint(position) if position else None
        token = _fingerprint_files(engine, ingest, settle_seconds)
        decisions = _list_decisions(engine, entity)
        if token and decisions:
            return fingerprint(token, decisions)
        return token


def _list_decisions(engine: Engine, entity: Entity) -> Sequence[object]:
    """Return a feed's accepted deliveries, and its count of retractions and of their undoings.

    Each of those is work for a run although no file changed. The state is read only if it is new.
    """
    path = state_path(engine, entity.key)
    stamp = _stamp_state(engine, entity)
    known_stamp, known = _known_decisions.get(path, (None, []))
    if stamp == known_stamp:
        return known
    try:
        state = load_state(engine, entity.key)
    except StateError:
        return []  # The feed is still watched, so that a run starts and reports the damage.
    decisions: list[object] = []
    if state and isinstance(state.cursor, Ledger):
        decisions += sorted(state.cursor.limits.acceptances.items())
        if state.cursor.retractions:
            decisions.append(state.cursor.retractions)
    _known_decisions[path] = (stamp, decisions)
    return decisions


def _fingerprint_files(engine: Engine, ingest: Ingest, settle_seconds: float) -> str | None:
    """Return a digest of the names, sizes and times of a feed's files, or None if it has none."""
    source = ingest.contract.source
    _, files = walk_landing(engine.storage, str(ingest.path), source, settle_seconds)
    # A sum of hashes needs neither an order nor the whole listing in memory.
    total = 0
    for file in files:
        # `mark` is the file's ctime or ETag, which changes even if a writer keeps the old time.
        stamp = ascii((file.name, file.size, file.modified, file.mark))
        total += xxh3_128_intdigest(stamp.encode())
    return fingerprint(total) if total else None
