"""Lists, accepts, retracts and reloads a Bronze table's deliveries, for commands and for jobs.

No governance finding stops a listing or a retraction, which are needed most when a rule is broken.

A *delivery* is one arrival of a file's content. The table's *ledger* records each one.
"""

from collections.abc import Sequence
from datetime import datetime
from functools import partial
from zoneinfo import ZoneInfo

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
from dkops_assets.graph.project import Project
from dkops_assets.operations.report.wording import format_count
from dkops_assets.runner.flow_run import FlowRun, load_read_only_view
from dkops_assets.runner.gate import execute_run, refuse_read_only_table
from dkops_assets.runner.materialize import materialize
from dkops_assets.state.run_options import RunOptions
from dkops_assets.validation.outcome import Outcome
from dkops_assets.validation.verdict import format_list

_MOST_NAMES_SHOWN = 50


def find_table_to_repair(project: Project, name: str) -> Entity:
    """Return the entity that a user names, even if other contracts have mistakes.

    A mistake elsewhere must not stop a repair. One in the project file does stop it, because the
    table could then be looked for in the wrong place.

    Raises:
        ContractError: The project file has a mistake, or no entity that loaded has the name.
    """
    loading_errors = project.loading_errors
    project_file = project.label(project.settings.file)
    if any(error.file == project_file for error in loading_errors):
        raise ContractError("\n".join(map(str, loading_errors)))
    try:
        entity = project.entity(name)
        if loading_errors and not entity.producer:
            raise ContractError(f"{entity.name} has no flow that can be loaded.")
    except ContractError as error:
        # The entity may be missing because its file is among those that did not load.
        raise ContractError("\n".join([*map(str, loading_errors), str(error)])) from None
    return entity


def list_deliveries(engine: Engine, entity: Entity) -> list[Delivery]:
    """Return each arrival of a file that a Bronze table's ledger records.

    Raises:
        ContractError: The entity keeps no ledger of files.
    """
    ingest = require_file_feed(engine, entity)
    with engine.errors():
        view, _ = load_read_only_view(engine, entity)
        return list_feed_deliveries(view, ingest)


def accept(
    engine: Engine, entity: Entity, numbers: Sequence[int], run_id: str | None = None
) -> Outcome:
    """Have the next run load deliveries that a limit of `expect` has refused.

    Args:
        numbers: The deliveries, as `list_deliveries` numbers them.
        run_id: Identifies the run in the control table. The default is a new one.

    Returns:
        An outcome whose details have their `files`, and as `deliveries` the numbers that were not
        accepted or loaded already. `cautions` says if a plain run will not load one. The outcome
        has failed if one of them cannot be accepted.

    Raises:
        ContractError: The entity keeps no ledger of files.
    """
    require_file_feed(engine, entity)
    run = FlowRun(engine, entity, RunOptions.of_today(run_id), follows_contract=False)
    return execute_run(run, lambda: run.follow(partial(plan_acceptance, numbers=numbers)))


def describe_acceptance(outcome: Outcome) -> str:
    """Return the sentence that says what `accept` did."""
    details = outcome.details
    files = format_list(details["files"], _MOST_NAMES_SHOWN)
    if not details["deliveries"]:
        return f"{files}: already accepted or loaded. Nothing was changed."
    if details["cautions"]:
        return f"Accepted {files}."
    return f"Accepted {files}, which the next `dkops run` loads."


def retract(
    engine: Engine,
    entity: Entity,
    request: RetractionRequest,
    dry_run: bool = False,
    run_id: str | None = None,
) -> Outcome:
    """Withdraw deliveries from a Bronze table, which deletes their rows.

    Args:
        request: Which deliveries to withdraw.
        dry_run: Only report what would be withdrawn.
        run_id: Identifies the run in the control table. The default is a new one.

    Raises:
        ContractError: The entity keeps no ledger of files.
    """
    require_file_feed(engine, entity)
    _require_own_deliveries(engine, entity)
    if dry_run:
        with engine.errors():
            view, _ = load_read_only_view(engine, entity)
            return preview_retraction(view, request)
    # This run goes ahead despite governance errors, so it must not apply a forbidden grant.
    entity = current_report(engine.project).remove_forbidden_grants(entity)
    run = FlowRun(engine, entity, RunOptions.of_today(run_id), follows_contract=False)
    planner = partial(plan_retraction, request=request)
    return execute_run(run, lambda: run.follow(planner), only_removes=True)


def describe_retraction(entity: Entity, outcome: Outcome, dry_run: bool, undo: bool) -> str:
    """Return the sentence that says what `retract` did, or would do."""
    table = entity.name
    details = outcome.details
    files = format_list(details["files"], _MOST_NAMES_SHOWN)
    numbers = [str(number) for number in details["deliveries"]]
    if not numbers and undo:
        return f"{files} has no retraction to lift."
    if not numbers:
        return f"{files} has nothing more to retract: 0 rows left {table}."

    noun = "delivery" if len(numbers) == 1 else "deliveries"
    subject = f"{files} ({noun} {format_list(numbers, _MOST_NAMES_SHOWN)})"
    if undo:
        verb = "Would lift" if dry_run else "Lifted"
        return f"{verb} the retraction of {subject}. `dkops run` loads it again."
    withdrawn = format_count(details["rows_withdrawn"], "row")
    if dry_run:
        return f"Would retract {subject}: {withdrawn} would leave {table}. Nothing was changed."
    return (
        f"Retracted {subject}: {withdrawn} left {table}. `dkops run` corrects what is downstream."
    )


def reload(engine: Engine, entity: Entity, glob: str, run_id: str) -> Outcome:
    """Run one Bronze table as `dkops run --select ENTITY --reload GLOB` does.

    Args:
        glob: Matches the files to read again. The outcome has failed if it matches none.
        run_id: Identifies the run in the control table.

    Raises:
        ContractError: The entity keeps no ledger of files, or its flow is paused.
        OwnershipError: The table is read in another environment.
    """
    require_file_feed(engine, entity)
    if entity.paused:
        raise ContractError(
            f"{entity.name}: nothing was reloaded, as its flow is paused. "
            f'Remove "enabled: false" from {engine.project.label(entity.file)} first.'
        )
    refuse_read_only_table(engine, entity)
    today = datetime.now(ZoneInfo(engine.settings.project.timezone)).date()
    options = RunOptions(run_id, today, reload=glob, reloaded_feeds=frozenset([entity.key]))
    return materialize(engine, entity, options)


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


def require_file_feed(engine: Engine, entity: Entity) -> Ingest:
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
