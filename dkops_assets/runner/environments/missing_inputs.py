"""Stops a Silver or Gold flow whose inputs have their rows in another environment, and not here.

A flow without data leaves an empty table and succeeds, which is right for a new project. In an
empty development lake beside a full production, it would pass every check and prove nothing. So
`materialize.py` first calls `refuse_inputs_held_elsewhere`, whose error says how to defer.

Nothing says which environment is production, where a feed may be quiet while a developer has test
data for it. So only an environment that has never had any data is stopped.
"""

from dkops_assets.bronze.landing.listing import walk_landing
from dkops_assets.engine.session import Engine
from dkops_assets.errors import DkopsError, StateError
from dkops_assets.graph.model import Entity, Graph, Key, Place
from dkops_assets.graph.project import Project
from dkops_assets.runner.flow_run import FlowRun
from dkops_assets.state.environments import has_other_environments, other_environments
from dkops_assets.storage.options import cloud_of, parse_address
from dkops_assets.tables.snapshot import Snapshot, open_table


def refuse_inputs_held_elsewhere(run: FlowRun) -> None:
    """Check that a flow does not lack data only because it runs in the wrong environment.

    The run only gets a warning if this environment has other data, or if the other environment's
    table cannot be seen from here.

    Raises:
        StateError: This environment has no data, and an input has rows in another.
    """
    engine = run.engine
    if not run.entity.kind.derives_rows or not _could_defer(engine.project):
        return
    tables = _open_inputs(engine, run.entity)
    unfilled = [key for key, table in tables.items() if not table]
    has_data = not tables or _has_had_data(engine)
    if not has_data:
        # A run leaves empty tables for feeds without files. In a first run, that may be before it
        # has come to the feeds that have some.
        empty = [key for key, table in tables.items() if table and not table.row_count]
        if empty and not _may_data_be_waiting(engine):
            unfilled += empty

    warnings = []
    for key in unfilled:
        lack = f'Its input {key.entity} has no data in the environment "{engine.settings.env}"'
        for name, place in _find_other_tables(engine, key).items():
            has_rows = _has_rows(engine, place)
            advice = f"{_explain_deferring(engine.project, name)} Or load data here first."
            if has_rows and not has_data:
                raise StateError(
                    f'{run.entity.name}: no rows were written. {lack}, but has rows in "{name}".\n'
                    f"{advice}"
                )
            if has_rows:
                warnings.append(f'{lack}, but has rows in "{name}". {advice}')
            elif has_rows is None:
                warnings.append(f'{lack}, and may have some in "{name}". {advice}')
    if warnings:
        run.outcome.warn(warnings[0])


def _could_defer(project: Project) -> bool:
    """Tell whether `defer_to` could be added: the environment neither defers nor is deferred to."""
    settings = project.settings
    targets = {other.defer_to for other in settings.project.environments.values()}
    is_involved = settings.environment.defer_to or settings.env in targets
    return has_other_environments(project) and not is_involved


def _open_inputs(engine: Engine, entity: Entity) -> dict[Key, Snapshot | None]:
    """Return the table, if it exists, of each Delta input that is an entity of the project."""
    project = engine.project
    tables = {}
    for source in project.graph.list_stored_inputs(entity.inputs):
        reference = project.reference_to_input(source)
        if source.key in project.graph.entities and reference.format == "delta":
            tables[source.key] = open_table(engine, reference.place)
    return tables


def _has_had_data(engine: Engine) -> bool:
    """Tell whether rows were ever written to a table through which data enters the project."""
    graph = engine.project.graph
    for entity in graph.entities.values():
        if not _is_entry(graph, entity):
            continue
        if entity.format != "delta":
            return True  # Such files have no log to ask.
        try:
            with engine.errors():
                table = open_table(engine, engine.project.reference_to(entity).place)
                # Version 0 may be no more than the commit that created the table.
                if table and (table.last_change.version > 0 or table.row_count):
                    return True
        except DkopsError:
            return True  # Something is stored there. The table's own run reports its fault.
    return False


def _is_entry(graph: Graph, entity: Entity) -> bool:
    """Tell whether a table gets rows from outside the project: from a feed, a path or code."""
    if entity.kind.ingest or not entity.producer:
        return True
    if not entity.inputs:
        return bool(entity.kind.python_flow)
    return any(source.key not in graph.entities for source in entity.inputs)


def _may_data_be_waiting(engine: Engine) -> bool:
    """Tell whether a feed has a file in Landing, or another entry has yet to have its first run."""
    graph = engine.project.graph
    for entity in graph.entities.values():
        can_run = entity.producer and not (entity.paused or entity.external or entity.is_view)
        if not can_run or not _is_entry(graph, entity):
            continue
        ingest = entity.kind.ingest
        try:
            with engine.errors():
                if ingest and ingest.contract.source.file_format:
                    _, files = walk_landing(
                        engine.storage, str(ingest.path), ingest.contract.source
                    )
                    if next(files, None):
                        return True
                elif not open_table(engine, entity.place):
                    return True
        except DkopsError:
            return True  # The feed's own run reports its fault.
    return False


def _find_other_tables(engine: Engine, key: Key) -> dict[str, Place]:
    """Return the place of an entity's table in each environment that this one could defer to.

    A lake in a bucket or a catalog cannot build on a table on somebody's disk.
    """
    settings = engine.settings
    is_on_disk = settings.path("lake").startswith("/") and not settings.platform.manages_tables
    places = {}
    for name, other in other_environments(engine.project).items():
        twin = other.graph.known.get(key)
        if not twin or other.settings.environment.defer_to:
            continue
        place = other.reference_to(twin).place
        if is_on_disk or not str(place.location).startswith("/"):
            places[name] = place
    return places


def _is_in_our_storage(engine: Engine, place: Place) -> bool:
    """Tell whether a place is on this disk, in our lake's bucket or in our platform's catalog."""
    if not place.location:
        return engine.settings.platform.manages_tables
    lake = engine.settings.path("lake")
    if cloud_of(place.location) and cloud_of(lake):
        return place.location.startswith(f"{parse_address(lake).bucket_url}/")
    return place.location.startswith("/")


def _has_rows(engine: Engine, place: Place) -> bool | None:
    """Tell whether another environment's table has rows. Return None if that cannot be seen.

    Nobody chose that environment, so no host is contacted, and no credentials are sought, for it.
    """
    if not _is_in_our_storage(engine, place):
        return None
    try:
        with engine.errors():
            table = open_table(engine, place)
            return bool(table and table.row_count)
    except (DkopsError, OSError):
        return None  # The caller warns. A fault over there must not stop this environment.


def _explain_deferring(project: Project, other_name: str) -> str:
    """Return the sentence that says how to make this environment defer to another."""
    settings = project.settings
    return (
        f'To build on the data of "{other_name}", add "defer_to: {other_name}" under '
        f"environments.{settings.env} in {project.label(settings.file)}."
    )
