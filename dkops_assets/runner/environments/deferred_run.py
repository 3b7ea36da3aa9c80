"""What a run does for a deferred table: it reports on production's, and writes nothing there.

The one thing that it changes is this environment's: a table that is left from an edit which has
since been undone or merged is deleted, so that nothing can read or continue it.
"""

from dataclasses import replace

from dkops_assets.deferral.own_tables import discard_own_table, load_basis
from dkops_assets.engine.session import Engine
from dkops_assets.errors import DkopsError, StateError, is_outage
from dkops_assets.graph.model import Entity
from dkops_assets.runner.checks import check_names, check_stored, checks_fingerprint
from dkops_assets.runner.environments.own_table_losses import refuse_loss_of_own_table
from dkops_assets.runner.flow_run import load_read_only_view
from dkops_assets.runner.gate import findings_of, refuse_breaches
from dkops_assets.runner.planners import planner_of
from dkops_assets.state.control import read_last_runs
from dkops_assets.state.owners import require_ownership
from dkops_assets.state.run_options import RunOptions
from dkops_assets.state.store import load_referenced_state
from dkops_assets.tables.lock import locked
from dkops_assets.tables.snapshot import open_table
from dkops_assets.validation.outcome import CheckResult, Outcome
from dkops_assets.validation.verdict import format_list


def report_deferred(engine: Engine, entity: Entity, options: RunOptions) -> Outcome:
    """Return the outcome of a deferred table's step. A failure is in it, not raised."""
    reference = engine.project.reference_to(entity)
    env = reference.deferred_to
    outcome = Outcome("deferred", details={"deferred_to": env})
    outcome.details["location"] = engine.settings.redact(str(reference.place))
    try:
        with engine.errors_of(entity):
            has_discarded = discard_leftover(engine, entity, accepts_loss=options.full_refresh)
            if has_discarded:
                outcome.details["steps"] = ["delete this environment's earlier table"]
            refuse_breaches(engine, entity)
            table = open_table(engine, reference.place)
            if not table:
                raise StateError(
                    f'{entity.name} is read in "{env}", whose table is gone from '
                    f"{reference.place}. Run it there first."
                )
            _judge_lag(engine, entity, outcome)
            outcome.version = table.version
            outcome.row_count = table.row_count
            outcome.checks = _check_deferred_table(engine, entity)
    except (DkopsError, OSError) as error:
        message = engine.settings.redact(str(error))
        return Outcome("failed", error=message, is_outage=is_outage(error))
    is_reload = options.reload and entity.kind.ingest
    if is_reload or (options.full_refresh and not has_discarded):
        flag = "--reload" if is_reload else "--full-refresh"
        outcome.warn(f'{flag} leaves this table as it is, because it is read in "{env}".')
    return outcome


def discard_leftover(engine: Engine, entity: Entity, accepts_loss: bool = False) -> bool:
    """Delete this environment's own table of a deferred entity, and tell whether it had one.

    Raises:
        StateError: The table could not be built again, and the user has not accepted that.
    """
    if not load_basis(engine, entity.key):
        return False
    with locked(engine.settings, str(entity.key)):
        require_ownership(engine, entity)
        if not accepts_loss:
            env = engine.project.reference_to(entity).deferred_to
            refuse_loss_of_own_table(engine, entity, f'the entity is now read in "{env}"')
        discard_own_table(engine, entity)
    return True


def _judge_lag(engine: Engine, entity: Entity, outcome: Outcome) -> None:
    """Warn if production's Silver or Gold table has yet to read newer rows of its inputs.

    That is usual between two of its runs. The table is then right as of earlier deliveries.

    Raises:
        StateError: It is behind because its last run failed, as a run here would.
    """
    deferral = engine.project.deferral
    if not deferral or not entity.kind.derives_rows:
        return
    view, _ = load_read_only_view(engine, entity)
    inputs = {source.key.entity for source in entity.inputs}
    unread = [name for name in planner_of(entity).waiting(view).names if name in inputs]
    if not unread:
        return
    lag = f"{deferral.env}'s table has yet to read the newest rows of {format_list(unread)}"
    last_run = read_last_runs(deferral.production_engine).get(entity.key)
    if last_run and last_run["status"] == "FAILED":
        raise StateError(
            f"{entity.name}: {lag}, and its last run there failed. `dkops status` shows why.\n"
            "Mend it there, or edit it here. To build on it as it is, leave it out with --select."
        )
    outcome.warn(f"{lag}.")


def _check_deferred_table(engine: Engine, entity: Entity) -> list[CheckResult]:
    """Return the results of our contract's checks on production's table.

    Production's own results are repeated if it has the same checks and masks. Otherwise the rows
    are read, so that a new warning can be tried without building anything.
    """
    state = load_referenced_state(engine, engine.project.reference_to(entity))
    names = check_names(entity)
    kept = []
    has_own_parent = any(
        not engine.project.reference_to_input(parent).deferred_to for parent in entity.parents
    )
    is_alike = state and state.checked.startswith(checks_fingerprint(engine, entity))
    if state and is_alike and not has_own_parent:
        kept = [replace(check, is_earlier=True) for check in state.checks if check.name in names]
    unmade = set(names) - {check.name for check in kept}
    made = check_stored(engine, entity, unmade, findings_of(engine, entity))
    return [*kept, *made]
