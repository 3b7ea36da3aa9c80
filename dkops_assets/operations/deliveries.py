"""Lists and retracts a feed's deliveries. No finding stops either: a breach is when they are needed."""

from functools import partial

from dkops_assets.bronze.ledger.inventory import Delivery, deliveries
from dkops_assets.bronze.planner import plan_retraction, preview_retraction
from dkops_assets.bronze.repairs.retraction import Request
from dkops_assets.engine.session import Engine
from dkops_assets.errors import ContractError
from dkops_assets.governance.evaluation import current_report
from dkops_assets.graph.flows.kinds import Ingest
from dkops_assets.graph.model import Entity
from dkops_assets.runner.flow_run import FlowRun, read_only_view
from dkops_assets.runner.gate import execute
from dkops_assets.state.run_options import RunOptions
from dkops_assets.validation.outcome import Outcome


def list_deliveries(engine: Engine, entity: Entity) -> list[Delivery]:
    ingest = _feed(engine, entity)
    with engine.errors():
        return deliveries(read_only_view(engine, entity)[0], ingest)


def retract(engine: Engine, entity: Entity, request: Request, dry_run: bool = False) -> Outcome:
    _feed(engine, entity)
    if dry_run:
        with engine.errors():
            view, _ = read_only_view(engine, entity)
            return preview_retraction(view, request)
    entity = current_report(engine.project).without_forbidden_grants(entity)
    run = FlowRun(engine, entity, RunOptions.of_today(), follows_contract=False)
    return execute(
        run, lambda: run.follow(partial(plan_retraction, request=request)), only_removes=True
    )


def _feed(engine: Engine, entity: Entity) -> Ingest:
    ingest = entity.kind.ingest
    if (entity.external and not entity.paused) or not ingest:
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
