"""Computes *tokens*: short texts that change when data does. Dagster's sensors compare them."""

from xxhash import xxh3_128_intdigest

from dkops_assets.bronze.landing.listing import walk_landing
from dkops_assets.bronze.streams.planner import read_source_position
from dkops_assets.contracts.fingerprints import fingerprint
from dkops_assets.engine.session import Engine
from dkops_assets.errors import StateError
from dkops_assets.graph.expectations import list_limits
from dkops_assets.graph.flows.kinds import Ingest
from dkops_assets.graph.model import Entity
from dkops_assets.state.ledger.model import Ledger
from dkops_assets.state.store import load_state
from dkops_assets.tables.inputs import pin_table


def compute_source_token(engine: Engine, entity: Entity, settle_seconds: float) -> str | None:
    """Return a token of the feed of a Bronze table of ours, or of any other entity's own table.

    Under `defer_to`, it also covers the other environment's tables from this entity down.

    Args:
        settle_seconds: Files changed more recently than this are left out, as still arriving.

    Returns:
        The token, or None if there is no data yet.
    """
    deferral = engine.project.deferral
    if not deferral:
        return _compute_own_token(engine, entity, settle_seconds)
    own_token = None
    if entity.external or not engine.project.is_deferred(entity):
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


def _compute_own_token(engine: Engine, entity: Entity, settle_seconds: float) -> str | None:
    """Return the token of a feed or a table alone, whatever is below it."""
    ingest = entity.kind.ingest
    with engine.errors():
        if entity.external or not ingest:
            pinned = pin_table(engine, engine.project.reference_to(entity))
            return pinned.token if pinned else None
        if ingest.contract.source.format in ("kafka", "delta"):
            position = read_source_position(engine, ingest)
            return fingerprint(position) if position else None
        token = _fingerprint_files(engine, ingest, settle_seconds)
        acceptances = _list_acceptances(engine, entity)
        if token and acceptances:
            return fingerprint(token, acceptances)
        return token


def _list_acceptances(engine: Engine, entity: Entity) -> list[tuple[int, str]]:
    """Return each accepted delivery and its content. Each is work although no file changed."""
    if not list_limits(entity):
        return []
    try:
        state = load_state(engine, entity.key)
    except StateError:
        return []  # The feed is still watched, so that a run starts and reports the damage.
    if state and isinstance(state.cursor, Ledger):
        return sorted(state.cursor.limits.acceptances.items())
    return []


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
