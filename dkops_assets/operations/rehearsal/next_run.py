"""Predicts what the next run would change, for `dkops plan --rows`.

The prediction may end up in a pull request, before anyone has agreed to the edits in it. So the
values that the last run hid stay hidden, even if an edit takes their mask or class away. So do
those of every table below one with a sensitive class, as an edit can also waive its inheritance.
"""

from collections.abc import Collection
from dataclasses import replace

from dkops_assets.engine.session import Engine
from dkops_assets.errors import ContractError, DkopsError, StateError
from dkops_assets.governance.privacy import Privacy
from dkops_assets.graph.model import Consumer, Entity, Graph, Key
from dkops_assets.graph.project import Project, inspect_project
from dkops_assets.operations.rehearsal.backlog import has_work
from dkops_assets.operations.rehearsal.prediction import Prediction
from dkops_assets.operations.rehearsal.runs import list_readers_below, rehearse_run
from dkops_assets.operations.rehearsal.scratch_lake import open_scratch_lake
from dkops_assets.runner.flow_run import load_read_only_view
from dkops_assets.runner.planners import planner_of
from dkops_assets.state.masks import is_protection_lifted
from dkops_assets.state.moves.detection import find_pending_move
from dkops_assets.state.run_options import RunOptions
from dkops_assets.tables.staging import own_state_folder

# The keys of the environment that is deferred to which a prediction does not use.
_UNUSED_KEYS = ("storage_options", "spark", "alerts", "paths.scratch")


def predict_next_run(
    engine: Engine, keys: Collection[Key] = (), options: RunOptions | None = None
) -> Prediction:
    """Predict what `dkops run` would do now, to the tables and exports of which there is news.

        prediction = predict_next_run(engine)
        print([change.key for change in prediction.changes if change.is_problem])

    Args:
        engine: It is only read through. From now on it also hides what the last run hid. For an
            environment with `defer_to`, make it from `load_deferred_project`.
        keys: Limits the prediction to these tables, what is below them, and what all those read.
        options: The default is a plain run, dated today.

    Raises:
        ContractError, EngineError: The copies cannot be made. A run's own error is in the result.
    """
    readers = _choose_readers(engine.project.graph, keys)
    _keep_hidden_values_hidden(engine, readers)
    due = [reader.node for reader in readers if has_work(engine, reader)]
    if not due:
        return Prediction()
    nodes = {reader.node for reader in readers}
    arrivals = _find_arrivals(engine, due)
    with open_scratch_lake(engine) as lake:
        prediction = rehearse_run(lake, due, options, among=nodes)
    for change in prediction.changes:
        change.already_behind = arrivals.get(change.key, [])
    return Prediction(
        [table for table in prediction.tables if table.has_news],
        [export for export in prediction.exports if export.has_news],
    )


def load_deferred_project(project: Project) -> Project:
    """Return the project as the environment that it defers to would run it, to be read from here.

    Paths and variables are that environment's. Credentials, Spark and scratch space stay those of
    the deferring one, so that nothing is written over there, and none of its secrets is needed.

    Raises:
        ContractError: One of its paths needs an environment variable that is not set, or a file
            cannot be loaded for that environment.
    """
    own = project.settings
    other = inspect_project(own.root, own.environment.defer_to)
    settings = other.settings
    paths = {name: path for name, path in settings.placeholders.paths.items() if name != "scratch"}
    for name, path in paths.items():
        if "${" in path:
            raise ContractError(
                f'{project.label(own.file)}: --rows predicts the next run of "{settings.env}", '
                f'whose "paths.{name}" needs an environment variable that is not set. Set it here.'
            )
    if "scratch" in own.placeholders.paths:
        paths["scratch"] = own.path("scratch")
    access = {"storage_options": own.environment.storage_options, "spark": own.environment.spark}
    settings = replace(
        settings,
        environment=settings.environment.model_copy(update=access),
        placeholders=replace(settings.placeholders, paths=paths),
        caller=own.caller,
    )
    unused = tuple(f"environments.{settings.env}.{key}" for key in _UNUSED_KEYS)
    mistakes = [mistake for mistake in other.mistakes if not mistake.message.startswith(unused)]
    deferred = replace(other, settings=settings, mistakes=tuple(mistakes))
    if deferred.loading_errors:
        heading = f'--rows predicts the next run of "{settings.env}", which cannot load this:'
        raise ContractError("\n".join([heading, *map(str, deferred.loading_errors)]))
    return deferred


def _choose_readers(graph: Graph, keys: Collection[Key]) -> list[Entity | Consumer]:
    """Return the tables and consumers whose runs decide what becomes of some tables and below."""
    if not keys:
        return [*graph.entities.values(), *graph.consumers]
    below = graph.downstream(keys)
    consumers = [consumer for consumer in graph.consumers if below.intersection(consumer.upstream)]
    exported = [key for consumer in consumers if consumer.exports for key in consumer.upstream]
    needed = graph.ancestry([*below, *exported])
    return [*(entity for key, entity in graph.entities.items() if key in needed), *consumers]


def _find_arrivals(engine: Engine, due: Collection[Key]) -> dict[Key, list[str]]:
    """Return the tables and exports that waiting files reach, each with what it is waiting for.

    Their figures are not those of the edits alone. The files are only counted, as the name of one
    may hold a protected value.
    """
    arrivals: dict[Key, list[str]] = {}
    for reader in list_readers_below(engine.project.graph, due):
        names = [key.entity for key in reader.upstream if key in arrivals]
        if isinstance(reader, Entity) and reader.kind.ingest and reader.key in due:
            count = _count_waiting_files(engine, reader)
            if count:
                names.append(f"{count:,} {'file' if count == 1 else 'files'} in Landing")
        if names:
            arrivals[reader.node] = list(dict.fromkeys(names))
    return arrivals


def _count_waiting_files(engine: Engine, entity: Entity) -> int:
    """Return how many files in Landing the next run of a Bronze table would take up."""
    if engine.project.format_errors(entity):
        return 0
    try:
        with engine.errors_of(entity):
            view, _ = load_read_only_view(engine, entity)
            waiting = planner_of(entity).waiting(view)
    except DkopsError:  # Its rehearsal meets the same error, and reports it.
        return 0
    return len(waiting.names) if waiting.are_files else 0


def _keep_hidden_values_hidden(engine: Engine, readers: list[Entity | Consumer]) -> None:
    """Make an engine treat as private each sensitive or newly unmasked table, and all below it.

    The published files of a consumer may come from a protected table that it reads no more. Its
    present inputs then count as private, so that no row of those files is shown.
    """
    with engine.errors():
        unmasked = [reader for reader in readers if _is_unmasked(engine, reader)]
    privacy = engine.privacy
    protected = [key for key in engine.project.graph.known if privacy.has_sensitive_class(key)]
    for reader in unmasked:
        protected += reader.upstream if isinstance(reader, Consumer) else [reader.key]
    private = privacy.review.find_reached_from(protected)
    if private:
        engine.privacy = Privacy(privacy.review, private)


def _is_unmasked(engine: Engine, reader: Entity | Consumer) -> bool:
    """Tell whether today's contracts may show values that the last run of a table or export hid."""
    key = reader.node
    if isinstance(reader, Entity) and reader.producer:
        try:
            move = find_pending_move(engine, reader)
        except StateError:  # It cannot be known what the last run hid.
            return True
        if move:
            key = move.key
    return is_protection_lifted(engine, reader, own_state_folder(engine, key))
