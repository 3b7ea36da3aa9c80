"""Predicts what the next run would change, for `dkops plan --rows`.

The prediction may end up in a pull request, before anyone has agreed to the edits in it. So the
values that the last run hid stay hidden, even if an edit takes their mask or class away.
"""

from collections.abc import Collection
from dataclasses import replace

from dkops_assets.engine.session import Engine
from dkops_assets.errors import ContractError, StateError
from dkops_assets.governance.privacy import Privacy
from dkops_assets.graph.model import Consumer, Entity, Graph, Key
from dkops_assets.graph.project import Project, inspect_project
from dkops_assets.operations.rehearsal.backlog import has_work
from dkops_assets.operations.rehearsal.prediction import Prediction
from dkops_assets.operations.rehearsal.runs import rehearse_run
from dkops_assets.operations.rehearsal.scratch_lake import open_scratch_lake
from dkops_assets.state.masks import is_protection_lifted
from dkops_assets.state.moves.detection import find_pending_move
from dkops_assets.state.run_options import RunOptions
from dkops_assets.tables.staging import own_state_folder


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
    with open_scratch_lake(engine) as lake:
        prediction = rehearse_run(lake, due, options, among=nodes)
    return Prediction(
        [table for table in prediction.tables if table.has_news],
        [export for export in prediction.exports if export.has_news],
    )


def load_deferred_project(project: Project) -> Project:
    """Return the project as the environment that it defers to would run it, to be read from here.

    Paths and variables are that environment's. Credentials, Spark and scratch space stay those of
    the deferring one, so that nothing is written over there, and none of its secrets is needed.

    Raises:
        ContractError: One of its paths needs an environment variable that is not set.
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
    # The project file has loaded here, so all that it can lack over there is such a secret.
    mistakes = tuple(mistake for mistake in other.mistakes if mistake.domain)
    return replace(other, settings=settings, mistakes=mistakes)


def _choose_readers(graph: Graph, keys: Collection[Key]) -> list[Entity | Consumer]:
    """Return the tables and consumers whose runs decide what becomes of some tables and below."""
    if not keys:
        return [*graph.entities.values(), *graph.consumers]
    below = graph.downstream(keys)
    consumers = [consumer for consumer in graph.consumers if below.intersection(consumer.upstream)]
    exported = [key for consumer in consumers if consumer.exports for key in consumer.upstream]
    needed = graph.ancestry([*below, *exported])
    return [*(entity for key, entity in graph.entities.items() if key in needed), *consumers]


def _keep_hidden_values_hidden(engine: Engine, readers: list[Entity | Consumer]) -> None:
    """Make an engine treat as private each table that an edit unmasks, and all tables below it.

    The published files of a consumer may come from a protected table that it reads no more. Its
    present inputs then count as private, so that no row of those files is shown.
    """
    with engine.errors():
        unmasked = [reader for reader in readers if _is_unmasked(engine, reader)]
    private: set[Key] = set()
    for reader in unmasked:
        if isinstance(reader, Consumer):
            private.update(reader.upstream)
        else:
            private.update(engine.project.graph.downstream([reader.key]))
    if private:
        engine.privacy = Privacy(engine.privacy.review, private)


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
