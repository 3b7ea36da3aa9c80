"""Runs a view's step, which writes no rows: the view's readers evaluate it. See `materialize`.

The step fails, and so stops the view's readers, if the view's contract has an error or Spark
refuses its query. Spark is asked only when the view's *shape* has changed: its recipe, or the
columns of the tables behind it. `view.json` keeps the shape that Spark last accepted.
"""

import json
from contextlib import AbstractContextManager, nullcontext

from dkops_assets.contracts.fingerprints import fingerprint
from dkops_assets.engine.session import Engine
from dkops_assets.graph.flows.recipe import build_recipe
from dkops_assets.graph.model import Entity
from dkops_assets.runner.checks import check_governance
from dkops_assets.runner.gate import Run, execute_run, findings_of
from dkops_assets.state.run_options import RunOptions
from dkops_assets.tables.inputs import Pins, pin_table
from dkops_assets.tables.staging import own_state_folder
from dkops_assets.validation.outcome import Outcome


class _ViewRun(Run):
    def opened(self) -> AbstractContextManager[None]:
        """Take no lock. A view has no table, and a lost record only makes Spark look again."""
        return nullcontext()


def run_view(engine: Engine, view: Entity, options: RunOptions) -> Outcome:
    """Check that a view can be read, and return an outcome that is "unchanged" or "failed"."""
    run = _ViewRun(engine, view, options)
    run.standing_checks.append(check_governance(engine.settings, view, findings_of(engine, view)))

    def work() -> None:
        record = _describe_new_shape(engine, view)
        if record:
            analyze_view(engine, view)
            engine.storage.write(_record_path(engine, view), record)

    return execute_run(run, work)


def is_analysis_due(engine: Engine, view: Entity) -> bool:
    """Tell whether a view's next step would have Spark look at its query."""
    return _describe_new_shape(engine, view) is not None


def analyze_view(engine: Engine, view: Entity) -> None:
    """Have Spark resolve a view's query and columns, without running it. Raises what a reader gets.

    Nothing happens if one of the view's inputs has no table yet.
    """
    pinned = pin_table(engine, engine.project.reference_to(view))
    if pinned:
        _ = pinned.frame().schema  # Spark Connect resolves a frame only when asked.


def _describe_new_shape(engine: Engine, view: Entity) -> bytes | None:
    """Return the view's shape as the content of `view.json`, if Spark has yet to accept it.

    Returns:
        None also if an input has no table yet. Under `defer_to`, a shape that was accepted in the
        other environment counts.
    """
    project = engine.project
    columns = {}
    for key, pinned in (
        Pins(engine).pin_inputs(project.graph.list_stored_inputs(view.inputs)).items()
    ):
        if not pinned:
            return None
        if pinned.table:
            columns[str(key)] = [f"{name} {kind.sql}" for name, kind in pinned.table.types.items()]
        else:  # Only Spark knows a folder's columns, and any new file may change them.
            columns[str(key)] = [pinned.token]
    shape = fingerprint(build_recipe(project, view), sorted(columns.items()))
    record = json.dumps({"shape": shape}).encode()
    engines = [engine, project.deferral.production_engine] if project.deferral else [engine]
    if any(other.storage.read(_record_path(other, view)) == record for other in engines):
        return None
    return record


def _record_path(engine: Engine, view: Entity) -> str:
    return f"{own_state_folder(engine, view.key)}/view.json"
