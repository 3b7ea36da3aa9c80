"""Runs a view's step, which writes nothing: the view's readers evaluate it. See `materialize`.

The step exists so that a run passes through a view to its readers, and stops there if the view's
contract has an error.
"""

from contextlib import AbstractContextManager, nullcontext

from dkops_assets.engine.session import Engine
from dkops_assets.graph.model import Entity
from dkops_assets.runner.checks import check_governance
from dkops_assets.runner.gate import Run, execute_run, findings_of
from dkops_assets.state.run_options import RunOptions
from dkops_assets.validation.outcome import Outcome


class _ViewRun(Run):
    def opened(self) -> AbstractContextManager[None]:
        """Take no lock, as a view has neither a table nor a state."""
        return nullcontext()


def run_view(engine: Engine, view: Entity, options: RunOptions) -> Outcome:
    """Pass a view through the gate, and return an outcome that is "unchanged" or "failed"."""
    run = _ViewRun(engine, view, options)
    run.standing_checks.append(check_governance(engine, view, findings_of(engine, view)))
    return execute_run(run, work=lambda: None)
