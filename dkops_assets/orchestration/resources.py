"""What a run holds: its Spark session, its options, and the IO manager that writes its tables."""

from dataclasses import replace
from datetime import date as Date
from datetime import datetime
from functools import partial
from typing import Any
from zoneinfo import ZoneInfo

import dagster as dg
from dagster._core.instance.config import PoolGranularity
from dagster_pyspark import LazyPySparkResource
from dagster_spark.utils import flatten_dict
from pydantic import Field, PrivateAttr
from pyspark.sql import DataFrame, SparkSession

from dkops_assets.engine.interrupts import interruptible
from dkops_assets.engine.session import Engine
from dkops_assets.errors import ContractError, did_you_mean
from dkops_assets.graph.model import Entity, Key
from dkops_assets.graph.project import Project
from dkops_assets.orchestration.names import Names
from dkops_assets.orchestration.results import check_evaluation, outcome_metadata
from dkops_assets.orchestration.scope import Scope
from dkops_assets.runner.gate import execute, refuse
from dkops_assets.runner.handwritten_writes import plan_frame, plan_stream
from dkops_assets.runner.materialize import materialize
from dkops_assets.runner.parallel_flows import Options, ParallelFlows
from dkops_assets.runner.table_run import PlanFunction, TableRun
from dkops_assets.runner.table_writer import require_writable, upsert_by
from dkops_assets.state.run_options import RunOptions
from dkops_assets.tables.reader import TableReader
from dkops_assets.tables.write import Append, Replace
from dkops_assets.validation.outcome import SCHEMA, CheckResult, Outcome

IO_MANAGER, SPARK, RUN = "dkops_io", "dkops_spark", "dkops_run"
SCHEDULE_TAG = "dkops/schedule"
_IN_PROCESS = ("in_process", "execute_in_process_executor")  # of Dagster's executors
_MODES = ("overwrite", "append", "upsert")


class SparkResource(LazyPySparkResource):
    """The session that the project's environment describes. It starts on first use and ends with the run."""

    project: dg.ResourceDependency[Project]
    spark_config: dict[str, Any] = Field(
        default={}, description="Spark settings. They win over dkops.yaml."
    )
    verbose: bool = Field(default=False, description="Show Spark's log.")
    _engine: Engine | None = PrivateAttr(default=None)

    @classmethod
    def _is_dagster_maintained(cls) -> bool:
        return False

    @property
    def engine(self) -> Engine:
        if self._engine is None:
            self._engine = Engine(_with_conf(self.project, self.spark_config), verbose=self.verbose)
        return self._engine

    @property
    def spark_session(self) -> SparkSession:
        return self.engine.spark

    @property
    def spark_context(self) -> Any:
        return self.spark_session.sparkContext

    def teardown_after_execution(self, context: dg.InitResourceContext) -> None:
        if self._engine:
            self._engine.close()


class RunResource(dg.ConfigurableResource):  # type: ignore[type-arg]
    """The options of one run, given once for all its assets."""

    date: str = Field(
        default="", description="The day to load Bronze as, like 2026-03-01. Default: today."
    )
    reload: str = Field(
        default="", description="Read the Landing files that match this glob again."
    )
    full_refresh: bool = Field(
        default=False, description="Rebuild Silver and Gold from their inputs."
    )
    settle_seconds: float = Field(
        default=0, description="Leave files that changed this recently for a later run."
    )
    _flows: ParallelFlows | None = PrivateAttr(default=None)

    def parallel_flows(
        self, context: dg.AssetExecutionContext, scope: Scope, engine: Engine
    ) -> ParallelFlows | None:
        """None if the run's flows have to go one at a time."""
        if self._flows is None and (keys := _only_flows(context, scope)):
            self._flows = ParallelFlows(
                engine, keys, _waiting_for_a_slot(context.instance, scope, keys)
            )
        return self._flows

    def options(self, context: dg.AssetExecutionContext, project: Project) -> Options:
        """Gives those of each flow of the run."""
        day, schedule = self._day(context, project), context.run.tags.get(SCHEDULE_TAG)
        shared = RunOptions(
            context.run.run_id,
            day,
            self.full_refresh,
            self.reload or None,
            False,
            self.settle_seconds,
        )
        return lambda entity: replace(
            shared, scheduled=bool(entity and schedule and schedule == entity.schedule)
        )

    def _day(self, context: dg.AssetExecutionContext, project: Project) -> Date:
        if self.date:
            try:
                return Date.fromisoformat(self.date)
            except ValueError:
                raise ContractError(
                    f'{RUN}.date: "{self.date}" is not a date. Write it like 2026-03-01.'
                ) from None
        # The run's own start, so that steps on both sides of midnight, or in several processes, agree.
        run = context.instance.get_run_record_by_id(context.run.run_id)
        zone = ZoneInfo(project.settings.project.timezone)
        return (
            datetime.fromtimestamp(run.start_time, zone)
            if run and run.start_time
            else datetime.now(zone)
        ).date()


class DeltaIOManager(dg.ConfigurableIOManager):
    """Writes and reads the tables of a project's contracts.

    A hand-written asset names its contract in the metadata `contract`, or has the contract's asset key. The metadata
    `mode` is overwrite (the default), append, or upsert with `merge_keys`. A streaming frame is appended exactly once.
    """

    spark: dg.ResourceDependency[SparkResource]

    def materialize(self, entity: Entity, options: RunOptions) -> Outcome:
        """Writes a compiled asset. Its body calls this, as a body cannot see what `handle_output` raises."""
        return materialize(self.spark.engine, entity, options)

    def handle_output(self, context: dg.OutputContext, obj: Any) -> None:
        if isinstance(obj, Outcome):
            return
        metadata = context.definition_metadata or {}
        entity = self._entity(context.asset_key, _plain(metadata.get("contract")))
        run = TableRun(self.spark.engine, entity, RunOptions.of_today(context.run_id))
        try:
            planner = self._planner(entity, obj, metadata)
        except ContractError as error:
            outcome = refuse(run, error)
        else:
            with interruptible():
                outcome = execute(run, lambda: run.follow(planner), needs_record=False)
        for warning in outcome.warnings:
            context.log.warning(warning)
        if outcome.error:
            _report_refusal(context, outcome)
            raise dg.Failure(outcome.error)
        context.add_output_metadata(outcome_metadata(outcome))

    def load_input(self, context: dg.InputContext) -> DataFrame:
        upstream = (context.upstream_output and context.upstream_output.definition_metadata) or {}
        entity = self._entity(context.asset_key, _plain(upstream.get("contract")))
        return TableReader(self.spark.spark_session, self.spark.project, str(entity.key)).read()

    def _entity(self, asset: dg.AssetKey, contract: Any) -> Entity:
        project = self.spark.project
        names = Names(project.graph)
        keyed = next(
            (entity for key, entity in project.graph.entities.items() if names.asset(key) == asset),
            None,
        )
        domain = names.domain_of(
            asset
        )  # a key that names one domain never stands for another's table
        try:
            return keyed or project.entity(
                str(contract or "/".join(filter(None, (domain, asset.path[-1]))))
            )
        except ContractError as error:
            advice = 'Name its table contract in the asset\'s metadata, as "contract".'
            raise dg.Failure(f"{asset.to_user_string()}: {error} {advice}") from None

    def _planner(self, entity: Entity, frame: Any, metadata: Any) -> PlanFunction:
        project = self.spark.project
        mode, keys = (
            _plain(metadata.get("mode")),
            _plain(metadata.get("merge_keys")) or entity.table.primary_key,
        )
        if not isinstance(frame, DataFrame):
            raise ContractError(
                f"{entity.name}: the asset must return a Spark DataFrame, not {type(frame).__name__}."
            )
        if entity.producer and not entity.paused:
            raise ContractError(
                f"{entity.name} is written by {project.label(entity.file)}. A table has one writer."
            )
        if mode not in (None, *_MODES):
            raise ContractError(
                f'{entity.name}: mode "{mode}" is not allowed.{did_you_mean(str(mode), _MODES)}'
            )
        if frame.isStreaming and mode not in (None, "append"):
            raise ContractError(
                f'{entity.name}: a streaming frame is appended. Remove the mode "{mode}".'
            )
        if mode == "upsert" and not keys:
            raise ContractError(
                f'{entity.name}: an upsert needs the metadata "merge_keys", or a primary key.'
            )
        require_writable(project, entity)
        if frame.isStreaming:
            return partial(plan_stream, stream=frame)
        how = (
            upsert_by(entity, keys)
            if mode == "upsert"
            else Append()
            if mode == "append"
            else Replace()
        )
        return partial(plan_frame, frame=frame, mode=how)


def _only_flows(context: dg.AssetExecutionContext, scope: Scope) -> list[Key]:
    """The flows that this process is to run, inputs first. Empty if it has other work, for which one might wait."""
    step = context.get_step_execution_context()
    if context.job_def.executor_def.name not in _IN_PROCESS:
        return []
    steps, selected = (
        set(step.execution_plan.step_keys_to_execute),
        context.job_def.asset_layer.selected_asset_keys,
    )
    keys = [
        key for key in scope.flows if scope.names.op(key) in steps and scope.asset(key) in selected
    ]
    return keys if steps <= set(map(scope.names.op, (*scope.entities, *scope.consumers))) else []


def _waiting_for_a_slot(instance: dg.DagsterInstance, scope: Scope, keys: list[Key]) -> set[Key]:
    """Return the flows whose pool has a limit. Dagster claims the slot of such a flow only when its step starts."""
    storage = instance.event_log_storage
    if not storage.supports_global_concurrency_limits:
        return set()
    pools = storage.get_pool_config()
    if (
        pools.pool_granularity == PoolGranularity.RUN
    ):  # the run was given all its pools before it started
        return set()
    if pools.default_pool_limit is not None:
        return set(keys)
    limited = {pool.name for pool in storage.get_pool_limits()}
    return {key for key in keys if scope.names.op(key) in limited}


def _report_refusal(context: dg.OutputContext, outcome: Outcome) -> None:
    """The asset's body has yielded and will not resume, so the checks that it declares are failed from here."""
    failed = {SCHEMA: CheckResult(SCHEMA, False, message=outcome.error or "")}
    failed |= {check.name: check for check in outcome.checks if not check.passed}
    step = context.step_context
    for name, check in failed.items():
        if (
            dg.AssetCheckKey(context.asset_key, name)
            in step.job_def.asset_layer.asset_graph.asset_check_keys
        ):
            dg.DagsterEvent.asset_check_evaluation(
                step, check_evaluation(context.asset_key, name, check)
            )


def _plain(value: Any) -> Any:
    return value.value if isinstance(value, dg.MetadataValue) else value


def _with_conf(project: Project, conf: dict[str, Any]) -> Project:
    if not conf:
        return project
    flat = flatten_dict(conf)  # type: ignore[no-untyped-call]
    added = {
        key: str(value).lower() if isinstance(value, bool) else str(value) for key, value in flat
    }
    environment = project.settings.environment
    spark = environment.spark.model_copy(update={"conf": environment.spark.conf | added})
    settings = replace(
        project.settings, environment=environment.model_copy(update={"spark": spark})
    )
    return replace(project, settings=settings)
