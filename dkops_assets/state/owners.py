"""Keeps one environment from changing the table of another. The gate in `runner/gate.py` calls it.

A table belongs to the environment that first wrote it, and to any with the same paths. That environment is recorded
in `owner.json`, beside the table's state. For a table of an earlier release, it is worked out from what is stored.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace

from pydantic import TypeAdapter

from dkops_assets.contracts.fingerprints import fingerprint
from dkops_assets.engine.session import Engine
from dkops_assets.errors import OwnershipError, StateError
from dkops_assets.graph.model import Consumer, Entity, Key
from dkops_assets.graph.project import Project
from dkops_assets.graph.technical_columns import BATCH, SOURCE_FILE
from dkops_assets.state.environments import other_environments, portable
from dkops_assets.state.moved_tables import find_move, stored_place
from dkops_assets.state.store import load_state
from dkops_assets.tables.lock import locked
from dkops_assets.tables.snapshot import Snapshot, open_table
from dkops_assets.tables.staging import private_folder
from dkops_assets.tables.upkeep.damage import DamagedTable


@dataclass(frozen=True)
class Claim:
    """An environment's record that a table is its own. A person may write one that has only `env`."""

    env: str
    paths: dict[str, str] = field(default_factory=dict)  # fingerprints, as a path may hold a secret
    place: str = ""  # fingerprint of where the table was
    table_id: str | None = None  # None until the table exists


_CLAIM = TypeAdapter(Claim)


@dataclass(frozen=True)
class _Owner:
    """A claim, and the file that holds it or would hold it."""

    claim: Claim
    file: str


def require_ownership(engine: Engine, entity: Entity) -> None:
    """Raise OwnershipError if the entity's table, or its state, belongs to an environment with other paths."""
    if _is_recorded_as_mine(engine, entity):
        return
    owner = _find_owner(engine, entity)
    if owner is None or _has_same_paths(engine.project, entity, owner.claim):
        return
    theirs, mine = owner.claim.env, engine.settings.env
    project_file = engine.project.label(engine.settings.file)
    if theirs in engine.settings.project.environments:
        as_owner = f"Run with --env {theirs}, or"
    else:
        as_owner = f'If "{theirs}" was renamed, run once with the paths that it had. If not,'
    raise OwnershipError(
        f'{entity.name}: the table belongs to the environment "{theirs}", and "{mine}" would change it, '
        "though their paths differ.\n"
        f'{as_owner} give "{mine}" a paths.lake and a paths.checkpoint of its own in {project_file}.\n'
        f"To hand the table over instead, write {json.dumps({'env': mine})} to {owner.file}."
    )


def has_own_inputs(engine: Engine, consumer: Consumer) -> bool:
    """Tell whether this environment may change all the tables that a consumer reads."""
    for key, entity in engine.project.graph.entities.items():
        owner = _find_owner(engine, entity) if key in consumer.upstream else None
        if owner and not _has_same_paths(engine.project, entity, owner.claim):
            return False
    return True


@contextmanager
def first_writers_turn(engine: Engine, entity: Entity) -> Iterator[None]:
    """Let one environment at a time decide about, and write, a table that is not yet recorded as its own."""
    if _is_recorded_as_mine(engine, entity):
        yield
        return
    with locked(engine.settings, f"{entity.key}.owner"):
        yield


@contextmanager
def recording_owner(engine: Engine, entity: Entity) -> Iterator[None]:
    """Record the owner around a change that `require_ownership` has allowed.

    The claim is saved first, so that a crash leaves no table without an owner. It counts once the table exists.
    """
    if _is_recorded_as_mine(engine, entity):
        yield
        return
    owner = _find_owner(engine, entity)
    owning_project = other_environments(engine.project).get(owner.claim.env) if owner else None
    claim = _claim_of(owning_project or engine.project, entity)
    stored = _read_claim(engine, entity.key)
    if stored is None or replace(stored, table_id=None) != claim:
        _save_claim(engine, entity.key, claim)
    yield
    table = open_table(engine, entity.place)
    if table and stored != replace(claim, table_id=table.id):
        _save_claim(engine, entity.key, replace(claim, table_id=table.id))


def _is_recorded_as_mine(engine: Engine, entity: Entity) -> bool:
    """Answer for the usual case, without loading the other environments."""
    stored = _read_claim(engine, entity.key)
    if stored is None or stored.table_id is None:
        return False
    if replace(stored, table_id=None) != _claim_of(engine.project, entity):
        return False
    if len(engine.settings.project.environments) < 2:
        return True
    try:
        table = open_table(
            engine, entity.place
        )  # another environment may have written a new table in its place
    except DamagedTable:
        return False
    return table is not None and table.id == stored.table_id


def _find_owner(engine: Engine, entity: Entity) -> _Owner | None:
    """Return the owner of whatever a change of this entity would touch, or None if that is nobody's."""
    has_other_environments = len(engine.settings.project.environments) > 1
    claim = _stored_claim(engine, entity.key)
    if not has_other_environments and (claim is None or claim.env == engine.settings.env):
        return None

    try:
        table, state = open_table(engine, entity.place), load_state(engine, entity.key)
    except DamagedTable:  # its owner must be let in to mend it, so the claims alone decide
        return _recorded_owner(engine, entity, None)
    move = find_move(engine, entity, state, table) if entity.producer else None
    if move:
        entity = replace(entity, key=move.key, place=move.place)
        table = open_table(engine, move.place)
    owner = _owner_of_shared_state(engine, entity) if has_other_environments else None
    if owner or table is None:
        return owner
    owner = _recorded_owner(engine, entity, table)
    if owner or not has_other_environments:
        return owner
    likely = _likely_owner(engine, entity)
    return _Owner(_claim_of(likely, entity), _claim_file(engine, entity.key)) if likely else None


def _recorded_owner(engine: Engine, entity: Entity, table: Snapshot | None) -> _Owner | None:
    """Return the owner that a claim names, in our checkpoint folder or in that of another environment."""
    engines = {engine.settings.path("checkpoint"): engine}
    for project in _sharing(engine.project, entity):
        engines.setdefault(project.settings.path("checkpoint"), Engine(project))
    owners = []
    for keeper in engines.values():
        claim = _stored_claim(keeper, entity.key)
        if claim and _is_about(engine, entity, claim):
            owners.append(_Owner(claim, _claim_file(keeper, entity.key)))
    # A claim on this very table beats one on a table that is gone, or was never written.
    owners.sort(
        key=lambda owner: (
            owner.claim.table_id != table.id if table else owner.claim.table_id is None
        )
    )
    return owners[0] if owners else None


def _is_about(engine: Engine, entity: Entity, claim: Claim) -> bool:
    """Tell a claim on the table at the entity's place from one that came along in a copy of a lake."""
    if not claim.paths or claim.place == fingerprint(str(entity.place)):
        return True
    if any(project.settings.env == claim.env for project in _sharing(engine.project, entity)):
        return True
    is_same_lake = claim.paths.get("lake") == _paths_of(engine.project)["lake"]
    if entity.place.location is None:
        return not claim.place  # only a catalog's name tells such tables apart
    lies_in_lake = entity.place.location.startswith(f"{engine.settings.path('lake')}/")
    return is_same_lake or not lies_in_lake


def _owner_of_shared_state(engine: Engine, entity: Entity) -> _Owner | None:
    """Return the owner of a state that we share with another environment, and whose table is in that one's lake."""
    state = load_state(engine, entity.key)
    if state is None or state.table_id is None:
        return None
    for project in other_environments(engine.project).values():
        twin = project.graph.known.get(entity.key)
        if twin is None or project.settings.path("checkpoint") != engine.settings.path(
            "checkpoint"
        ):
            continue
        place = stored_place(Engine(project), state)
        table = open_table(engine, place) if str(place) != str(entity.place) else None
        if table and table.id == state.table_id:
            claim = _stored_claim(engine, entity.key) or _claim_of(project, twin)
            return _Owner(claim, _claim_file(engine, entity.key))
    return None


def _likely_owner(engine: Engine, entity: Entity) -> Project | None:
    """Work out whose a table is that has no claim, as an earlier release wrote it.

    Its own rows tell if it is a feed. If not, it goes with the tables above it, then with any other table of its lake,
    and at last with the default environment.
    """
    rivals = _sharing(engine.project, entity)
    if not rivals:
        return None
    candidates = {project.settings.env: project for project in (engine.project, *rivals)}
    graph = engine.project.graph
    above = graph.ancestry([entity.key])
    for witness in sorted(
        graph.known.values(), key=lambda other: (other.key != entity.key, other.key not in above)
    ):
        name = _evident_owner(engine, witness)
        if name in candidates:
            return candidates[name]
    return candidates.get(engine.settings.project.default_env or "")


def _evident_owner(engine: Engine, entity: Entity) -> str | None:
    """Name the environment that a table's claim or its own rows point to, if any."""
    try:
        table = open_table(engine, entity.place)
        if table is None:
            return None
        owner = _recorded_owner(engine, entity, table)
        return owner.claim.env if owner else _loader_of(engine, entity, table)
    except (
        StateError
    ):  # a damaged table or state is for its own run to report, and must not stop the others
        return None


def _loader_of(engine: Engine, entity: Entity, table: Snapshot) -> str | None:
    """Name the environment whose source filled a feed, going by its state or else by its newest file."""
    if not entity.kind.ingest:
        return None
    projects = [engine.project, *_sharing(engine.project, entity)]
    feeds = [
        (project, project.graph.known[entity.key])
        for project in projects
        if entity.key in project.graph.known
    ]
    if len({_sources(project, feed) for project, feed in feeds}) < 2:
        return None

    state = load_state(engine, entity.key)
    for project, feed in feeds:
        if state and state.owner and state.owner.sources == _sources(project, feed):
            return project.settings.env

    if not (table.column(SOURCE_FILE) and table.column(BATCH)):
        return None
    newest = table.query(f"SELECT {SOURCE_FILE} AS path FROM t ORDER BY {BATCH} DESC LIMIT 1")
    folders = {project.settings.env: _source_folder(project, feed) for project, feed in feeds}
    matching = [
        name for name in folders if newest and f"/{folders[name]}/" in f"/{newest[0]['path']}/"
    ]
    return max(matching, key=lambda name: len(folders[name]), default=None)


def _source_folder(project: Project, feed: Entity) -> str:
    path = feed.kind.ingest.path if feed.kind.ingest else None
    return portable(project.settings, (path or "").partition("*")[0]).strip("/")


def _has_same_paths(project: Project, entity: Entity, claim: Claim) -> bool:
    """Compare with the owner's paths of today, or with the recorded ones if the project file does not list it."""
    if claim.env == project.settings.env:
        return True
    mine = _paths_of(project)
    owner = other_environments(project).get(claim.env)
    if owner is None:
        return all(mine.get(name, path) == path for name, path in claim.paths.items())
    return _paths_of(owner) == mine and _reach(owner, entity.key) == _reach(project, entity.key)


def _reach(project: Project, key: Key) -> dict[Key, tuple[str, str]]:
    """Return the places and sources of a table and all above it, which `{env}` or a catalog can set apart too."""
    graph = project.graph
    entities = [
        graph.known[above] for above in {key, *graph.ancestry([key])} if above in graph.known
    ]
    return {entity.key: (str(entity.place), _sources(project, entity)) for entity in entities}


def _sources(project: Project, entity: Entity) -> str:
    """Return a fingerprint of what a flow reads. State format 2 stored the same one for a feed."""
    settings, ingest = project.settings, entity.kind.ingest
    if ingest:
        kafka = ingest.contract.source.kafka
        return fingerprint(
            [
                portable(settings, ingest.path or ""),
                kafka and (kafka.topic, kafka.bootstrap_servers),
            ]
        )
    return fingerprint([portable(settings, str(source.place)) for source in entity.inputs])


def _sharing(project: Project, entity: Entity) -> list[Project]:
    """Return the other environments that reach this table: under its key, or in the same lake if it has lost that."""
    sharing = []
    for other in other_environments(project).values():
        twin = other.graph.known.get(entity.key)
        if twin:
            is_shared = str(twin.place) == str(entity.place)
        else:
            is_shared = other.settings.path("lake") == project.settings.path("lake")
        if is_shared:
            sharing.append(other)
    return sharing


def _claim_of(project: Project, entity: Entity) -> Claim:
    return Claim(project.settings.env, _paths_of(project), fingerprint(str(entity.place)))


def _paths_of(project: Project) -> dict[str, str]:
    """Return a fingerprint of each path, which stays the same when the project is moved."""
    settings = project.settings
    return {
        name: fingerprint(portable(settings, path))
        for name, path in settings.placeholders.paths.items()
    }


def _stored_claim(engine: Engine, key: Key) -> Claim | None:
    """Return the claim in `owner.json`, or the one that state format 2 kept, if that names an environment of today."""
    claim = _read_claim(engine, key)
    if claim or len(engine.settings.project.environments) < 2:
        return claim
    state = load_state(engine, key)
    if (
        state is None
        or state.owner is None
        or state.owner.env not in engine.settings.project.environments
    ):
        return None
    return Claim(state.owner.env, {"lake": fingerprint(state.owner.lake)}, table_id=state.table_id)


def _read_claim(engine: Engine, key: Key) -> Claim | None:
    path = _claim_file(engine, key)
    data = engine.storage.read(path)
    if data is None:
        return None
    try:
        return _CLAIM.validate_json(data)
    except ValueError as error:
        example = json.dumps({"env": engine.settings.env})
        raise StateError(
            f"{path} is damaged.\nName the table's environment in it, like {example}."
        ) from error


def _save_claim(engine: Engine, key: Key, claim: Claim) -> None:
    engine.storage.write(_claim_file(engine, key), json.dumps(asdict(claim)).encode())


def _claim_file(engine: Engine, key: Key) -> str:
    return f"{private_folder(engine, key)}/owner.json"
