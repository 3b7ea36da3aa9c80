"""Stops a Silver or Gold flow whose inputs have their rows in another environment, and not here.

A flow without data leaves an empty table and succeeds, which is right for a new project. In an
empty development lake beside a full production, it would pass every check and prove nothing. So
`materialize.py` first calls `refuse_inputs_held_elsewhere`, whose error says how to defer.
"""

from dkops_assets.engine.connectors import find_clouds
from dkops_assets.engine.session import Engine
from dkops_assets.errors import DkopsError, StateError
from dkops_assets.graph.model import Entity, Key, Place
from dkops_assets.graph.project import Project
from dkops_assets.runner.flow_run import FlowRun
from dkops_assets.state.environments import has_other_environments, other_environments
from dkops_assets.storage.options import cloud_of
from dkops_assets.tables.snapshot import open_table


def refuse_inputs_held_elsewhere(run: FlowRun) -> None:
    """Check that a flow does not lack data only because it runs in the wrong environment.

    If the other environment's storage cannot be read from here, the run only gets a warning.

    Raises:
        StateError: An input has no data here, and has rows in another environment.
    """
    engine = run.engine
    if not run.entity.kind.derives_rows or not _could_defer(engine.project):
        return
    unseen = []
    for key in _find_unfilled_inputs(engine, run.entity):
        for name, other in other_environments(engine.project).items():
            twin = other.graph.known.get(key)
            if not twin or other.settings.environment.defer_to:
                continue
            has_rows = _has_rows(engine, other.reference_to(twin).place)
            if has_rows:
                raise StateError(
                    f"{run.entity.name}: no rows were written. Its input {key.entity} has no data "
                    f'in the environment "{engine.settings.env}", but has rows in "{name}".\n'
                    f"{_explain_deferring(engine.project, name)} Or load data here first."
                )
            if has_rows is None:
                unseen.append(name)
    if unseen:
        run.outcome.warn(
            f'Its inputs have no data here, and those of "{unseen[0]}" cannot be read with this '
            f"environment's storage_options. {_explain_deferring(engine.project, unseen[0])}"
        )


def _could_defer(project: Project) -> bool:
    """Tell whether `defer_to` could be added: the environment neither defers nor is deferred to."""
    settings = project.settings
    targets = {other.defer_to for other in settings.project.environments.values()}
    is_involved = settings.environment.defer_to or settings.env in targets
    return has_other_environments(project) and not is_involved


def _find_unfilled_inputs(engine: Engine, entity: Entity) -> list[Key]:
    """Return a flow's inputs that have no data because this environment never got any.

    Those are the inputs without a table. A run also leaves empty tables for feeds without files.
    These count only if no feed has ever delivered here, as one quiet feed is usual anywhere.
    """
    project = engine.project
    tables = {}
    for source in project.graph.list_stored_inputs(entity.inputs):
        reference = project.reference_to_input(source)
        if source.key in project.graph.entities and reference.format == "delta":
            tables[source.key] = open_table(engine, reference.place)
    empty = [key for key, table in tables.items() if not table or not table.row_count]
    if empty and not _has_loaded_any_feed(engine):
        return empty
    return [key for key, table in tables.items() if not table]


def _has_loaded_any_feed(engine: Engine) -> bool:
    """Tell whether rows were ever written to a Bronze table of this environment."""
    for entity in engine.project.graph.entities.values():
        if not entity.kind.ingest:
            continue
        try:
            with engine.errors():
                table = open_table(engine, engine.project.reference_to(entity).place)
                # Version 0 may be no more than the commit that created the table.
                if table and (table.row_count or table.last_change.version > 0):
                    return True
        except DkopsError:
            return True  # Something is stored there. The table's own run reports its fault.
    return False


def _has_rows(engine: Engine, place: Place) -> bool | None:
    """Tell whether another environment's table has rows. Return None if that cannot be seen.

    A cloud is only asked if this environment is set up for one, so that a run on a laptop does not
    search for credentials that nobody has given it.
    """
    settings = engine.settings
    if not place.location:
        is_reachable = settings.platform.manages_tables
    else:
        cloud = cloud_of(place.location)
        has_options = bool(settings.environment.storage_options)
        is_reachable = not cloud or has_options or cloud in find_clouds(engine.project)
    if not is_reachable:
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
