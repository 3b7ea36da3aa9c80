"""Keeps one environment from changing the table of another. The gate in `runner/gate.py` calls it.

A table belongs to the environment that first wrote it, and to any other with the same paths. That
environment's *claim* is kept in `owner.json`, beside the table's state. An earlier release wrote no
claims, so for its tables the owner is worked out from what is stored.

"Ours" means the environment of the running `engine`. An entity's *twin* is the same entity as
another environment sees it. States of format 2 named their environment themselves, in
`state.owner`.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace

from dkops_assets.contracts.fingerprints import fingerprint
from dkops_assets.engine.session import Engine
from dkops_assets.errors import OwnershipError, StateError
from dkops_assets.graph.model import Consumer, Entity, Key
from dkops_assets.graph.project import Project
from dkops_assets.graph.technical_columns import BATCH, SOURCE_FILE
from dkops_assets.state.environments import (
    builds_same_table,
    find_sharing_environments,
    fingerprint_paths,
    fingerprint_sources,
    has_other_environments,
    other_environments,
    to_portable_path,
)
from dkops_assets.state.moves.detection import find_move
from dkops_assets.state.moves.stored_tables import stored_place
from dkops_assets.state.store import load_state
from dkops_assets.storage.json_records import read_record
from dkops_assets.tables.lock import locked
from dkops_assets.tables.snapshot import Snapshot, open_table
from dkops_assets.tables.staging import own_state_folder
from dkops_assets.tables.upkeep.damage import DamagedTable


@dataclass(frozen=True)
class Claim:
    """An environment's record that a table is its own. A person may write one with only `env`.

    Attributes:
        env: The environment's name.
        paths: A fingerprint of each of its `paths`. The paths themselves may hold a secret.
        place: A fingerprint of where the table was.
        table_id: The table's Delta id. None until the table exists.
    """

    env: str
    paths: dict[str, str] = field(default_factory=dict)
    place: str = ""
    table_id: str | None = None


@dataclass(frozen=True)
class _Owner:
    """A claim, and the file that holds it or would hold it."""

    claim: Claim
    file: str


def require_ownership(engine: Engine, entity: Entity) -> None:
    """Check that the engine's environment may change an entity's table and state.

    Raises:
        OwnershipError: One of them belongs to an environment with other paths.
    """
    if _is_recorded_as_ours(engine, entity):
        return
    owner = _find_owner(engine, entity)
    if owner is None or _has_same_paths(engine.project, entity, owner.claim):
        return
    their_env = owner.claim.env
    our_env = engine.settings.env
    project_file = engine.project.label(engine.settings.file)
    if their_env in engine.settings.project.environments:
        as_owner = f"Run with --env {their_env}, or"
    else:
        as_owner = f'If "{their_env}" was renamed, run once with the paths that it had. If not,'
    raise OwnershipError(
        f'{entity.name}: the table belongs to the environment "{their_env}", and "{our_env}" '
        "would change it, though their paths differ.\n"
        f'{as_owner} give "{our_env}" a paths.lake and a paths.checkpoint of its own in '
        f"{project_file}.\n"
        f"To hand the table over instead, write {json.dumps({'env': our_env})} to {owner.file}."
    )


def is_foreign(engine: Engine, entity: Entity) -> bool:
    """Tell whether an entity's table or state belongs to an environment with other paths."""
    try:
        require_ownership(engine, entity)
    except OwnershipError:
        return True
    return False


def has_own_inputs(engine: Engine, consumer: Consumer) -> bool:
    """Tell whether the engine's environment may change all the tables that a consumer reads.

    The exports use this to decide whether a consumer's files are this environment's.
    """
    for key, entity in engine.project.graph.entities.items():
        if key not in consumer.upstream:
            continue
        owner = _find_owner(engine, entity)
        if owner and not _has_same_paths(engine.project, entity, owner.claim):
            return False
    return True


@contextmanager
def lock_unclaimed_table(engine: Engine, entity: Entity) -> Iterator[None]:
    """Hold a lock on the ownership of a table, unless it is already recorded as ours.

    Otherwise two environments could both find a new table unowned, and both write it.
    """
    if _is_recorded_as_ours(engine, entity):
        yield
        return
    with locked(engine.settings, f"{entity.key}.owner"):
        yield


@contextmanager
def record_owner(engine: Engine, entity: Entity) -> Iterator[None]:
    """Record the owner of a table, around a change that `require_ownership` has allowed.

    The claim is saved first, so that a crash leaves no table without an owner. It counts only once
    the table exists, and gets the table's id afterwards. An environment that merely has the same
    paths as the owner writes the owner's claim, and so does not take the table from it.
    """
    if _is_recorded_as_ours(engine, entity):
        yield
        return
    owner = _find_owner(engine, entity)
    owning_project = engine.project
    if owner:
        owning_project = other_environments(engine.project).get(owner.claim.env, engine.project)
    claim = _build_claim(owning_project, entity)
    stored = _read_claim(engine, entity.key)
    if stored is None or replace(stored, table_id=None) != claim:
        _save_claim(engine, entity.key, claim)
    yield
    table = open_table(engine, entity.place)
    if table and stored != replace(claim, table_id=table.id):
        _save_claim(engine, entity.key, replace(claim, table_id=table.id))


def _is_recorded_as_ours(engine: Engine, entity: Entity) -> bool:
    """Tell whether the table's claim is exactly this environment's, which is the usual case.

    This is quick, as it loads no other environment. False does not mean that another owns it.
    """
    stored = _read_claim(engine, entity.key)
    if stored is None or stored.table_id is None:
        return False
    if replace(stored, table_id=None) != _build_claim(engine.project, entity):
        return False
    if not has_other_environments(engine.project):
        return True
    # Another environment may have written a new table in the place of the one that we claimed.
    try:
        table = open_table(engine, entity.place)
    except DamagedTable:
        return False
    return table is not None and table.id == stored.table_id


def _has_same_paths(project: Project, entity: Entity, claim: Claim) -> bool:
    """Tell whether this environment is a claim's owner, or would write the table just as it does.

    The owner's paths of today count. If the project file no longer lists it, the recorded ones do.
    """
    if claim.env == project.settings.env:
        return True
    owner = other_environments(project).get(claim.env)
    if owner is not None:
        return builds_same_table(project, owner, entity.key)
    our_paths = fingerprint_paths(project)
    # A path that the claim records and that we lack does not count as a difference.
    return all(our_paths.get(name, path) == path for name, path in claim.paths.items())


def _find_owner(engine: Engine, entity: Entity) -> _Owner | None:
    """Return the owner of whatever a change of this entity would touch, or None if it has none.

    With only one environment listed, None also stands for that environment itself.
    """
    has_rivals = has_other_environments(engine.project)
    claim = _load_claim(engine, entity.key)
    if not has_rivals and (claim is None or claim.env == engine.settings.env):
        return None

    try:
        table = open_table(engine, entity.place)
        state = load_state(engine, entity.key)
    except DamagedTable:  # Its owner must be let in to mend it, so the claims alone decide.
        return _find_recorded_owner(engine, entity, None)
    move = None
    # A table that no known flow fills is never moved.
    if entity.producer:
        move = find_move(engine, entity, state, table)
    if move:  # A run would take the data from its old place, so its owner there counts.
        entity = replace(entity, key=move.key, place=move.place)
        table = open_table(engine, move.place)

    owner = None
    if has_rivals:
        owner = _find_owner_of_shared_state(engine, entity)
    if owner or table is None:
        return owner
    owner = _find_recorded_owner(engine, entity, table)
    if owner or not has_rivals:
        return owner
    likely = _infer_owner(engine, entity)
    if not likely:
        return None
    return _Owner(_build_claim(likely, entity), _claim_path(engine, entity.key))


def _find_recorded_owner(engine: Engine, entity: Entity, table: Snapshot | None) -> _Owner | None:
    """Return the owner that a claim names, in our checkpoint folder or in another environment's.

    Args:
        table: The entity's table, or None if it cannot be opened.
    """
    engines_by_checkpoint = {engine.settings.path("checkpoint"): engine}
    for project in find_sharing_environments(engine.project, entity):
        engines_by_checkpoint.setdefault(project.settings.path("checkpoint"), Engine(project))
    owners = []
    for keeper in engines_by_checkpoint.values():
        claim = _load_claim(keeper, entity.key)
        if claim and _is_claim_on_table(engine, entity, claim):
            owners.append(_Owner(claim, _claim_path(keeper, entity.key)))
    # A claim on this very table beats one on a table that is gone, or was never written.
    for owner in owners:
        claimed_id = owner.claim.table_id
        if claimed_id is not None and (table is None or claimed_id == table.id):
            return owner
    return owners[0] if owners else None


def _is_claim_on_table(engine: Engine, entity: Entity, claim: Claim) -> bool:
    """Tell whether a claim is on the table at the entity's place.

    When a lake is copied, its claims are copied too. Such a claim is on the original table, and not
    on the copy.
    """
    is_handwritten = not claim.paths
    if is_handwritten or claim.place == fingerprint(str(entity.place)):
        return True
    sharing = find_sharing_environments(engine.project, entity)
    if any(project.settings.env == claim.env for project in sharing):
        return True
    if entity.place.location is None:
        # Only its name in the catalog tells a managed table apart, and that name is another.
        return not claim.place
    is_same_lake = claim.paths.get("lake") == fingerprint_paths(engine.project)["lake"]
    lies_in_lake = entity.place.location.startswith(f"{engine.settings.path('lake')}/")
    return is_same_lake or not lies_in_lake


def _find_owner_of_shared_state(engine: Engine, entity: Entity) -> _Owner | None:
    """Return the owner of the entity's state, if that describes a table in another's lake.

    That happens when two environments have one checkpoint folder, but not one lake.
    """
    state = load_state(engine, entity.key)
    if state is None or state.table_id is None:
        return None
    for project in other_environments(engine.project).values():
        if project.settings.path("checkpoint") != engine.settings.path("checkpoint"):
            continue
        place = stored_place(Engine(project), state)
        if str(place) == str(entity.place):
            continue
        table = open_table(engine, place)
        if table and table.id == state.table_id:
            # A table that is being dropped has no contract, and so no twin.
            twin = project.graph.known.get(entity.key) or replace(entity, place=place)
            claim = _load_claim(engine, entity.key) or _build_claim(project, twin)
            return _Owner(claim, _claim_path(engine, entity.key))
    return None


def _infer_owner(engine: Engine, entity: Entity) -> Project | None:
    """Work out which environment owns a table that has no claim, as an earlier release wrote it.

    A Bronze table's own rows may tell. Otherwise it goes with the tables upstream of it, then with
    any other table of its lake, and at last with the default environment.

    Returns:
        None if no other environment reaches the table, or nothing points to an owner.
    """
    rivals = find_sharing_environments(engine.project, entity)
    if not rivals:
        return None
    candidates = {project.settings.env: project for project in (engine.project, *rivals)}
    graph = engine.project.graph
    upstream = graph.ancestry([entity.key])
    # False sorts first: the entity itself, then the tables upstream, then all the others.
    witnesses = sorted(
        graph.known.values(), key=lambda other: (other.key != entity.key, other.key not in upstream)
    )
    for witness in witnesses:
        env = _find_evident_owner(engine, witness)
        if env in candidates:
            return candidates[env]
    return candidates.get(engine.settings.project.default_env or "")


def _find_evident_owner(engine: Engine, entity: Entity) -> str | None:
    """Return the name of the environment that a table's claim or rows point to, if any."""
    try:
        table = open_table(engine, entity.place)
        if table is None:
            return None
        owner = _find_recorded_owner(engine, entity, table)
        if owner:
            return owner.claim.env
        return _find_loading_environment(engine, entity, table)
    except StateError:
        # A damaged table or state is for its own run to report, and must not stop the others.
        return None


def _find_loading_environment(engine: Engine, entity: Entity, table: Snapshot) -> str | None:
    """Return the name of the environment whose source filled a Bronze table, if that can be told.

    A state of format 2 names the source. Failing that, the path of the newest file may show it.
    """
    if not entity.kind.ingest:
        return None
    projects = [engine.project, *find_sharing_environments(engine.project, entity)]
    sources: dict[str, str] = {}
    folders: dict[str, str] = {}
    for project in projects:
        twin = project.graph.known.get(entity.key)
        if twin:
            sources[project.settings.env] = fingerprint_sources(project, twin)
            folders[project.settings.env] = _source_folder(project, twin)
    if len(set(sources.values())) < 2:  # All read the same source, so it cannot tell them apart.
        return None

    state = load_state(engine, entity.key)
    for env, source in sources.items():
        if state and state.owner and state.owner.sources == source:
            return env
    return _match_newest_file(table, folders)


def _match_newest_file(table: Snapshot, folders: dict[str, str]) -> str | None:
    """Return the environment whose source folder held a Bronze table's newest file, or None.

    Args:
        folders: Each environment's source folder. If several match, the longest wins.
    """
    if not table.column(SOURCE_FILE) or not table.column(BATCH):
        return None
    newest = table.query(f"SELECT {SOURCE_FILE} AS path FROM t ORDER BY {BATCH} DESC LIMIT 1")
    if not newest:
        return None
    path = f"/{newest[0]['path']}/"
    matching = [env for env, folder in folders.items() if f"/{folder}/" in path]
    return max(matching, key=lambda env: len(folders[env]), default=None)


def _source_folder(project: Project, entity: Entity) -> str:
    """Return a Bronze table's `source.path` up to its first `*`, relative to the project."""
    ingest = entity.kind.ingest
    path = ingest.path if ingest else None
    fixed_start = (path or "").partition("*")[0]
    return to_portable_path(project.settings, fixed_start).strip("/")


def _build_claim(project: Project, entity: Entity) -> Claim:
    """Return the claim that an environment would write for an entity, without a table id."""
    return Claim(project.settings.env, fingerprint_paths(project), fingerprint(str(entity.place)))


def _load_claim(engine: Engine, key: Key) -> Claim | None:
    """Return the claim in an entity's `owner.json`, or else the one in its state of format 2.

    That older one counts only if it names an environment that is still listed.
    """
    claim = _read_claim(engine, key)
    if claim or not has_other_environments(engine.project):
        return claim
    state = load_state(engine, key)
    if state is None or state.owner is None:
        return None
    if state.owner.env not in engine.settings.project.environments:
        return None
    return Claim(state.owner.env, {"lake": fingerprint(state.owner.lake)}, table_id=state.table_id)


def _read_claim(engine: Engine, key: Key) -> Claim | None:
    """Return the claim in an entity's `owner.json`, or None if there is no such file."""
    example = json.dumps({"env": engine.settings.env})
    way_out = f"Name the table's environment in it, like {example}."
    return read_record(engine.storage, _claim_path(engine, key), Claim, way_out)


def _save_claim(engine: Engine, key: Key, claim: Claim) -> None:
    engine.storage.write(_claim_path(engine, key), json.dumps(asdict(claim)).encode())


def _claim_path(engine: Engine, key: Key) -> str:
    return f"{own_state_folder(engine, key)}/owner.json"
