"""Compares an entity's contracts with what built production's table, as its state recorded that.

Production's contracts of today do not count, since a branch has edited those very files. They only
give the paths that today's contracts would have there. An entity's *twin* is the same entity with
those paths.

A Silver or Gold cursor holds the table's recipe. What no cursor holds is kept in `State.contract`.
"""

from dataclasses import replace

from dkops_assets.contracts.fingerprints import fingerprint
from dkops_assets.graph.flows.recipe import Recipe, build_recipe, name_contract_key
from dkops_assets.graph.flows.user_modules import module_digests
from dkops_assets.graph.model import Entity, Key
from dkops_assets.graph.project import Project
from dkops_assets.state.cursors import GoldCursor, SilverCursor
from dkops_assets.state.environments import to_portable_path
from dkops_assets.state.store import State
from dkops_assets.tables.snapshot import Snapshot

# Options of a source that say how it is reached. They may hold secrets, and decide no value.
_OPTIONS_OF_ACCESS = ("kafka.", "cloudfiles.", "fs.")
# These options of Auto Loader do decide rows.
_OPTIONS_OF_READING = (
    "cloudfiles.allowoverwrites",
    "cloudfiles.format",
    "cloudfiles.includeexistingfiles",
    "cloudfiles.infercolumntypes",
    "cloudfiles.partitioncolumns",
    "cloudfiles.schemaevolutionmode",
    "cloudfiles.schemahints",
)
_PATHS = "paths"


def describe_contract(project: Project, entity: Entity) -> Recipe:
    """Return a fingerprint of each thing that decides a table's rows, and that no cursor records.

    That is the whole recipe of a Bronze table, and the paths of any other table's inputs.
    """
    parts = _describe_paths(project, entity)
    if entity.kind.python_flow:  # Unlike a query, a function need not name the inputs that it uses.
        parts["inputs"] = fingerprint(sorted(str(source.key) for source in entity.inputs))
    ingest = entity.kind.ingest
    if not ingest:
        return parts
    source = ingest.contract.source
    reading = source.model_dump(exclude={"path", "kafka", "options"}, exclude_defaults=True)
    options = sorted(
        (name.lower(), value)
        for name, value in source.options.items()
        if name.lower() in _OPTIONS_OF_READING or not name.lower().startswith(_OPTIONS_OF_ACCESS)
    )
    parts["source"] = fingerprint(reading, options, source.tombstones)
    if _is_read_as_dated_snapshots(project, entity):
        parts["a reader's snapshot_col"] = fingerprint(True)
    return build_recipe(project, entity) | parts


def note_contract(state: State, contract: Recipe, table: Snapshot | None) -> State:
    """Return a state that says by which contract its table is built, and since when."""
    cursor = state.cursor
    recipe = cursor.recipe if isinstance(cursor, SilverCursor | GoldCursor) else {}
    built_by = fingerprint(sorted(contract.items()), sorted(recipe.items()))
    state = replace(state, contract=contract)
    if built_by == state.built_by or not table:
        return state
    return replace(state, built_by=built_by, built_since=table.last_change.at.timestamp())


def find_read_time(state: State, key: Key) -> float | None:
    """Return the time of the input's commit that a table last read, or None if it is not known."""
    cursor = state.cursor
    if isinstance(cursor, GoldCursor):
        return cursor.written_at.get(str(key))
    if isinstance(cursor, SilverCursor):
        times = (source.seen_at for source in cursor.sources if source.key == str(key))
        return next(times, cursor.parents_written_at.get(str(key)))
    return None


def _is_read_as_dated_snapshots(project: Project, entity: Entity) -> bool:
    """Tell whether a Bronze table's ledger must note the dates of its empty deliveries."""
    for reader in project.graph.readers.get(entity.key, ()):
        promotion = reader.kind.promotion if isinstance(reader, Entity) else None
        if promotion and any(contract.snapshot_col for contract in promotion.by_source):
            return True
    return False


def _describe_paths(project: Project, entity: Entity) -> Recipe:
    """Return a fingerprint of the paths or the topic that a flow reads, also through a view."""
    settings = project.settings
    ingest = entity.kind.ingest
    if ingest:
        kafka = ingest.contract.source.kafka
        topic = kafka.topic if kafka else None
        return {_PATHS: fingerprint(to_portable_path(settings, ingest.path or ""), topic)}
    paths = [
        (str(source.key), to_portable_path(settings, str(source.place)), source.declared.format)
        for source in project.graph.list_stored_inputs(entity.inputs)
        if source.place and source.declared and source.key not in project.graph.entities
    ]
    if not paths:
        return {}
    return {_PATHS: fingerprint(sorted(paths, key=str))}


def find_differences(
    project: Project, production: Project, entity: Entity, state: State
) -> set[str]:
    """Return the contract keys in which an entity differs from what built production's table.

    Args:
        project: The deferring environment.
        state: The state of production's table.
    """
    if state.kind != entity.kind.name:
        return {"the kind of flow"}
    contract = describe_contract(project, entity)
    twin = production.graph.known.get(entity.key)
    if twin:
        contract |= _describe_paths(production, twin)
    differences = _compare_parts(state.contract, contract)
    # A write that was never seen to land may have landed, so its cursor counts too.
    cursors = [state.cursor, state.pending.cursor if state.pending else None]
    for cursor in cursors:
        if isinstance(cursor, SilverCursor | GoldCursor):
            differences |= _compare_parts(cursor.recipe, build_recipe(project, entity))
            differences |= _compare_inputs(project, entity, cursor)
    return differences


def _compare_parts(before: Recipe, now: Recipe) -> set[str]:
    """Return the keys whose parts differ. All parts that stand for checks are called "checks"."""
    changed = {part for part in {*before, *now} if before.get(part) != now.get(part)}
    return {name_contract_key(part) for part in changed}


def _compare_inputs(
    project: Project, entity: Entity, cursor: SilverCursor | GoldCursor
) -> set[str]:
    """Return what a recipe does not show: other inputs, or an edited module found at run time."""
    differences = set()
    if isinstance(cursor, SilverCursor):
        read = [source.key for source in cursor.sources]
        # An earlier release did not record the names of the sources.
        if all(read) and read != [str(source.key) for source in entity.inputs]:
            differences.add("sources")
        return differences
    # A check that only warns may have been added or removed, with the table that it refers to.
    needed = {str(source.key) for source in entity.dependencies if source.decides_rows}
    if cursor.inputs is not None and not needed <= set(cursor.inputs):
        differences.add("inputs")
    root = project.settings.root
    if cursor.modules != module_digests(root, [root / name for name in cursor.modules]):
        differences.add("python")
    return differences
