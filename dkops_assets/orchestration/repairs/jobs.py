"""The jobs `retract`, `accept` and `reload`, which do what the commands of those names do.

A job's first op has the job's name, takes the config, and chooses a Bronze table. After it comes an
op for each table, of which only the chosen one runs. The repair needs that second op because it
must be in the table's concurrency pool, and Dagster fixes an op's pool when it is defined.
Where a table's lock reaches only one host, that pool is all that keeps a flow and a repair apart.

The jobs report no materialization. The sensors notice what has changed, as they do after a command.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import dagster as dg
from pydantic import Field

from dkops_assets.bronze.repairs.retraction import RetractionRequest
from dkops_assets.engine.interrupts import interruptible
from dkops_assets.engine.session import Engine
from dkops_assets.errors import ContractError, DkopsError
from dkops_assets.graph.commands import files_command
from dkops_assets.graph.model import Entity, Key
from dkops_assets.operations import deliveries
from dkops_assets.orchestration.names import short_hash, simplify_name
from dkops_assets.orchestration.repairs.advice import word_for_ui
from dkops_assets.orchestration.resources import SPARK_RESOURCE
from dkops_assets.orchestration.scope import Scope


class _TableConfig(dg.Config):
    entity: str = Field(description="The Bronze table, such as bronze_orders.")


class _RetractConfig(_TableConfig):
    deliveries: list[int] = Field(
        default=[], description="The deliveries' numbers, as the table's asset lists them: [3, 4]."
    )
    dry_run: bool = Field(
        default=False, description="Say in the run's log what would happen, and change nothing."
    )
    undo: bool = Field(
        default=False, description="Lift the retraction, so that the content is loaded again."
    )


class _AcceptConfig(_TableConfig):
    deliveries: list[int] = Field(
        default=[], description="The numbers of refused deliveries, as the refusal names them: [3]."
    )


class _ReloadConfig(_TableConfig):
    files: str = Field(
        description="A file's name in the feed's folder, or a glob such as \"2026-03-*.csv\"."
    )


@dataclass(frozen=True)
class _Result:
    """What a repair has to tell: any warnings, and one sentence on what it did, or its error."""

    warnings: list[str]
    summary: str = ""
    error: str | None = None


@dataclass(frozen=True)
class _Repair:
    """One of the jobs.

    Attributes:
        name: That of the job, and of its first op.
        description: What the UI says of the job.
        config: The class of the first op's config.
        perform: Does the repair, given an engine, the table, the config and the run's id.
    """

    name: str
    description: str
    config: type[_TableConfig]
    perform: Callable[[Engine, Entity, Any, str], _Result]


def _retract(engine: Engine, entity: Entity, config: _RetractConfig, run_id: str) -> _Result:
    _require_delivery_numbers(engine, entity, config.deliveries)
    request = RetractionRequest(deliveries=tuple(config.deliveries), undo=config.undo)
    outcome = deliveries.retract(engine, entity, request, config.dry_run, run_id)
    if outcome.error:
        return _Result(outcome.warnings, error=outcome.error)
    summary = deliveries.describe_retraction(entity, outcome, config.dry_run, config.undo)
    return _Result(outcome.warnings, summary)


def _accept(engine: Engine, entity: Entity, config: _AcceptConfig, run_id: str) -> _Result:
    _require_delivery_numbers(engine, entity, config.deliveries)
    outcome = deliveries.accept(engine, entity, config.deliveries, run_id)
    if outcome.error:
        return _Result(outcome.warnings, error=outcome.error)
    return _Result(outcome.details["cautions"], deliveries.describe_acceptance(outcome))


def _reload(engine: Engine, entity: Entity, config: _ReloadConfig, run_id: str) -> _Result:
    if not config.files:
        raise ContractError(f'{entity.name}: "files" is empty. Give a file\'s name, or a glob.')
    outcome = deliveries.reload(engine, entity, config.files, run_id)
    if outcome.error:
        return _Result(outcome.warnings, error=outcome.error)
    summary = (
        f"{entity.name}: {outcome.rows_read:,} row(s) read, {outcome.rows_written:,} written and "
        f"{outcome.rows_quarantined:,} quarantined."
    )
    return _Result(outcome.warnings, summary)


def _require_delivery_numbers(engine: Engine, entity: Entity, numbers: list[int]) -> None:
    """Raise ContractError unless the config has numbers, and each could be that of a delivery."""
    if not numbers or min(numbers) < 1:
        raise ContractError(
            f'{entity.name}: "deliveries" needs one or more numbers from 1 up, as in [3, 4]. '
            f"{files_command(engine.project, entity)} lists the deliveries."
        )


_REPAIRS = (
    _Repair(
        "retract",
        "Withdraws deliveries from a Bronze table, or takes that back. All below it follows.",
        _RetractConfig,
        _retract,
    ),
    _Repair(
        "accept",
        "Lets in deliveries that a limit in `expect` has refused. A run then loads them.",
        _AcceptConfig,
        _accept,
    ),
    _Repair(
        "reload",
        "Reads loaded files again, in place of their rows and as of their day. All below follows.",
        _ReloadConfig,
        _reload,
    ),
)
REPAIR_JOB_NAMES = tuple(repair.name for repair in _REPAIRS)


def build_repair_jobs(scope: Scope) -> Iterator[dg.JobDefinition]:
    """Yield the three jobs, unless the location has no Bronze table of its own."""
    tables = []
    # A paused table that nothing reads has no asset, but may be repaired like any other.
    for key, entity in scope.project.graph.known.items():
        is_own = scope.domain in (None, key.domain) and (entity.paused or not entity.external)
        if is_own and entity.kind.ingest:
            tables.append(entity)
    if tables:
        for repair in _REPAIRS:
            yield _build_job(scope, repair, tables)


def _build_job(scope: Scope, repair: _Repair, tables: list[Entity]) -> dg.JobDefinition:
    """Return a repair's job: the op that chooses a table, and after it an op for each table."""
    outputs = {table.key: _name_pool(scope, table.key) for table in tables}
    ops = [_build_choosing_op(scope, repair, outputs)]
    dependencies = {}
    for table in tables:
        op = _build_table_op(scope, repair, table.key)
        ops.append(op)
        dependencies[op.name] = {"chosen": dg.DependencyDefinition(repair.name, outputs[table.key])}
    # Dagster wants the names of all graphs and ops to differ, and the first op has the job's.
    graph = dg.GraphDefinition(f"{repair.name}_graph", node_defs=ops, dependencies=dependencies)
    return graph.to_job(scope.qualify_name(repair.name), description=repair.description)


def _name_pool(scope: Scope, key: Key) -> str:
    """Return the pool of a table's flow, or a pool of its own if the table is not in the graph."""
    if key in scope.project.graph.dormant:
        return f"{simplify_name(key.entity)}_{short_hash(str(key))}"
    return scope.names.op_name(key)


def _build_choosing_op(scope: Scope, repair: _Repair, outputs: dict[Key, str]) -> dg.OpDefinition:
    """Return the op that takes the config, and gives only the output of the table that it names.

    Args:
        outputs: The name of the op's output for each table that it can choose.
    """

    @dg.op(
        name=repair.name,
        description=repair.description,
        out={name: dg.Out(dg.Nothing, is_required=False) for name in outputs.values()},
        required_resource_keys={SPARK_RESOURCE},
    )
    def choose_table(context: dg.OpExecutionContext, config: repair.config) -> Iterator[Any]:  # type: ignore[name-defined]
        engine = getattr(context.resources, SPARK_RESOURCE).open_engine()
        try:
            entity = _find_table(scope, engine, config.entity)
            deliveries.require_file_feed(engine, entity)
            if entity.key not in outputs:
                raise ContractError(
                    f"{entity.key} is not defined in this code location. "
                    f"Use the job `{repair.name}` of the location that has it."
                )
        except DkopsError as error:
            raise dg.Failure(word_for_ui(scope, str(error))) from None
        yield dg.Output(None, outputs[entity.key])

    return choose_table


def _find_table(scope: Scope, engine: Engine, name: str) -> Entity:
    """Return the entity that a config names. In a location of one domain, its own come first."""
    if scope.domain and Key(scope.domain, name) in scope.project.graph.known:
        name = f"{scope.domain}/{name}"
    return deliveries.find_table_to_repair(engine.project, name)


def _build_table_op(scope: Scope, repair: _Repair, key: Key) -> dg.OpDefinition:
    """Return the op that repairs one table, in the pool of that table's flow."""
    pool = _name_pool(scope, key)

    @dg.op(
        name=f"{repair.name}_{pool}",
        ins={"chosen": dg.In(dg.Nothing)},
        out={},
        pool=pool,
        required_resource_keys={SPARK_RESOURCE},
    )
    def repair_table(context: dg.OpExecutionContext) -> Iterator[Any]:
        engine = getattr(context.resources, SPARK_RESOURCE).open_engine()
        # The run has the config even if it repeats only this step, which an output would not.
        config = repair.config(**context.run_config["ops"][repair.name]["config"])  # type: ignore[index]
        try:
            entity = _find_table(scope, engine, config.entity)
            if entity.key != key:  # The launchpad can select this op without the first one.
                raise ContractError(
                    f"Nothing was changed. This step repairs {key}, and the config names "
                    f"{entity.key}. Launch the whole job."
                )
            with interruptible():
                result = repair.perform(engine, entity, config, context.run.run_id)
        except DkopsError as error:
            raise dg.Failure(word_for_ui(scope, str(error))) from None
        for warning in result.warnings:
            context.log.warning(word_for_ui(scope, warning))
        if result.error:
            raise dg.Failure(word_for_ui(scope, result.error))
        context.log.info(word_for_ui(scope, result.summary))
        yield from ()  # The op has no output to store.

    return repair_table
