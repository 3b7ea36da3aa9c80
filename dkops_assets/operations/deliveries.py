"""Lists, accepts and retracts a Bronze table's deliveries: `dkops files`, `accept` and `retract`.

No governance finding stops a listing or a retraction, which are needed most when a rule is broken.

A *delivery* is one arrival of a file's content. The table's *ledger* records each one.
"""

from collections.abc import Sequence
from functools import partial

from dkops_assets.bronze.ledger.inventory import Delivery, list_feed_deliveries
from dkops_assets.bronze.planner import plan_retraction, preview_retraction
from dkops_assets.bronze.repairs.acceptance import plan_acceptance
from dkops_assets.bronze.repairs.retraction import RetractionRequest
from dkops_assets.deferral.own_tables import load_basis
from dkops_assets.engine.session import Engine
from dkops_assets.errors import ContractError
from dkops_assets.governance.evaluation import current_report
from dkops_assets.graph.flows.kinds import Ingest
from dkops_assets.graph.model import Entity
from dkops_assets.runner.flow_run import FlowRun, load_read_only_view
from dkops_assets.runner.gate import execute_run
from dkops_assets.state.run_options import RunOptions
from dkops_assets.validation.outcome import Outcome


def list_deliveries(engine: Engine, entity: Entity) -> list[Delivery]:
    """Return each arrival of a file that a Bronze table's ledger records.

    Raises:
        ContractError: The entity keeps no ledger of files.
    """
    ingest = _require_file_feed(engine, entity)
    with engine.errors():
        view, _ = load_read_only_view(engine, entity)
        return list_feed_deliveries(view, ingest)


def accept(engine: Engine, entity: Entity, numbers: Sequence[int]) -> Outcome:
    """Have the next run load deliveries that a limit of `expect` has refused.

    Args:
        numbers: The deliveries, as `list_deliveries` numbers them.

    Returns:
        An outcome whose details have their `files`, and as `deliveries` the numbers that were not
        accepted or loaded already. `cautions` says if a plain run will not load one. The outcome
        has failed if one of them cannot be accepted.

    Raises:
        ContractError: The entity keeps no ledger of files.
    """
    _require_file_feed(engine, entity)
    run = FlowRun(engine, entity, RunOptions.of_today(), follows_contract=False)
    return execute_run(run, lambda: run.follow(partial(plan_acceptance, numbers=numbers)))


def retract(
    engine: Engine, entity: Entity, request: RetractionRequest, dry_run: bool = False
) -> Outcome:
    """Withdraw deliveries from a Bronze table, which deletes their rows.

    Args:
        request: Which deliveries to withdraw.
        dry_run: Only report what would be withdrawn.

    Raises:
        ContractError: The entity keeps no ledger of files.
    """
    _require_file_feed(engine, entity)
    _require_own_deliveries(engine, entity)
    if dry_run:
        with engine.errors():
            view, _ = load_read_only_view(engine, entity)
            return preview_retraction(view, request)
    # This run goes ahead despite governance errors, so it must not apply a forbidden grant.
    entity = current_report(engine.project).remove_forbidden_grants(entity)
    run = FlowRun(engine, entity, RunOptions.of_today(), follows_contract=False)
    planner = partial(plan_retraction, request=request)
    return execute_run(run, lambda: run.follow(planner), only_removes=True)


def _require_own_deliveries(engine: Engine, entity: Entity) -> None:
    """Raise ContractError if a Bronze table is another environment's, or follows that as a copy."""
    deferral = engine.project.deferral
    if not deferral:
        return
    basis = load_basis(engine, entity.key)
    if engine.project.is_deferred(entity) or (basis and basis.copy):
        raise ContractError(
            f'{entity.name}: nothing was retracted. "{engine.settings.env}" follows the deliveries '
            f'of "{deferral.env}".\nTo retract one there, use --env {deferral.env}.'
        )


def _require_file_feed(engine: Engine, entity: Entity) -> Ingest:
    """Return an entity's Bronze load, or raise ContractError unless that keeps a file ledger."""
    ingest = entity.kind.ingest
    is_loaded_elsewhere = entity.external and not entity.paused
    if is_loaded_elsewhere or not ingest:
        raise ContractError(
            f"{entity.name} loads no files here. Name the Bronze entity that loaded them."
        )
    if ingest.is_read_by_spark(engine.settings):
        raise ContractError(
            f"{entity.name} keeps no ledger of files. Delete its rows by hand: Silver will follow."
        )
    if not ingest.path:
        raise ContractError(
            f"{engine.project.label(entity.file)}: source.path is not valid. Mend it first."
        )
    return ingest
