"""Predicts what a retraction and the run after it would change, for `retract --dry-run --rows`.

That run also takes up whatever else is waiting. So each table and export says whether it was
already behind, and its figures are then not the retraction's alone.
"""

from collections.abc import Collection

from dkops_assets.bronze.repairs.retraction import RetractionRequest
from dkops_assets.engine.session import Engine
from dkops_assets.errors import DkopsError
from dkops_assets.graph.model import Entity, Key
from dkops_assets.operations.deliveries import retract
from dkops_assets.operations.rehearsal.backlog import list_waiting
from dkops_assets.operations.rehearsal.prediction import Prediction
from dkops_assets.operations.rehearsal.runs import list_readers_below, rehearse_run
from dkops_assets.operations.rehearsal.scratch_lake import open_scratch_lake


def predict_retraction(
    engine: Engine, entity: Entity, request: RetractionRequest, files: Collection[str]
) -> Prediction:
    """Retract deliveries from a copy of a Bronze table, and rehearse a run of it and all below.

    Args:
        request: Which deliveries to withdraw, or to let in again.
        files: The names of their files, as a dry run of the retraction gives them.

    Returns:
        The prediction, whose first table is the Bronze table itself.

    Raises:
        DkopsError: The retraction itself would fail, or the rehearsal cannot be made.
    """
    with engine.errors_of(entity), open_scratch_lake(engine) as lake:
        backlog = _find_backlog(engine, entity, files)
        outcome = retract(lake.engine, lake.copy(entity), request)
        if outcome.error:
            raise DkopsError(lake.restore_paths(outcome.error))
        prediction = rehearse_run(lake, [entity.key, *backlog])
    for change in prediction.changes:
        change.already_behind = backlog.get(change.key, [])
    return prediction


def _find_backlog(engine: Engine, entity: Entity, files: Collection[str]) -> dict[Key, list[str]]:
    """Return what each table and export is waiting for, from a Bronze table down, if anything.

    One that reads a table which is behind is waiting for that table.

    Args:
        files: The Bronze table's files that are being retracted, and so do not count.
    """
    backlog: dict[Key, list[str]] = {}
    for reader in list_readers_below(engine.project.graph, [entity.key]):
        names = list_waiting(engine, reader)
        if reader.node == entity.key:
            names = [name for name in names if name not in files]
        names += [key.entity for key in reader.upstream if key in backlog]
        if names:
            backlog[reader.node] = [engine.settings.redact(name) for name in dict.fromkeys(names)]
    return backlog
