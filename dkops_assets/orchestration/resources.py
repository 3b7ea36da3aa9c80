"""The Dagster resources of a run: its Spark session, its options, and the IO manager for tables.

The assets in `assets.py` use all three. Users' hand-written assets use `SparkResource` and
`DeltaIOManager`. Dagster shows each class's docstring as the resource's description.
"""

from dataclasses import replace
from datetime import date as Date
from datetime import datetime
from functools import partial
from typing import Any
from zoneinfo import ZoneInfo

import dagster as dg
from dagster_pyspark import LazyPySparkResource
from pydantic import Field, PrivateAttr
from pyspark.sql import DataFrame, SparkSession

from dkops_assets.engine.interrupts import interruptible
from dkops_assets.engine.session import Engine
from dkops_assets.errors import ContractError, did_you_mean
from dkops_assets.graph.model import Entity, Key
from dkops_assets.graph.project import Project
from dkops_assets.orchestration.health.findings import list_stopping_errors
from dkops_assets.orchestration.local.parallel_flows import Options, ParallelFlows
from dkops_assets.orchestration.local.run_plan import find_feeds_to_reload, read_run_plan
from dkops_assets.orchestration.names import RUN_RESOURCE
from dkops_assets.orchestration.repairs.advice import restate_outcome
from dkops_assets.orchestration.results import build_check_evaluation, build_outcome_metadata
from dkops_assets.orchestration.scope import Scope
from dkops_assets.runner.gate import execute_run, fail_run
from dkops_assets.runner.materialize import materialize
from dkops_assets.runner.table_run import PlanFunction, TableRun
from dkops_assets.runner.table_writer import (
    build_upsert_mode,
    plan_frame,
    plan_stream,
    require_writable,
    write_and_check,
)
from dkops_assets.state.run_options import RunOptions
from dkops_assets.tables.reader import TableReader
from dkops_assets.tables.write import Append, Replace
from dkops_assets.validation.outcome import SCHEMA, CheckResult, Outcome

# The keys of the resources, which users write in run configuration and in their own assets.
IO_MANAGER = "dkops_io"
SPARK_RESOURCE = "dkops_spark"
# The tag of a run that a schedule started. Its value is the cron string.
SCHEDULE_TAG = "dkops/schedule"

_IN_PROCESS_EXECUTORS = ("in_process", "execute_in_process_executor")
_WRITE_MODES = ("overwrite", "append", "upsert")


class SparkResource(LazyPySparkResource):
    """The session that the project's environment describes. It starts on first use and ends with
    the run.
    """

    project: dg.ResourceDependency[Project]
    spark_config: dict[str, Any] = Field(
        default={}, description="Spark settings. They win over dkops.yaml."
    )
    verbose: bool = Field(default=False, description="Show Spark's log.")
    _engine: Engine | None = PrivateAttr(default=None)

    @property
    def engine(self) -> Engine:
        """The run's access to storage and Spark. Asking for it does not start Spark.

        Raises:
            dagster.Failure: The project file or the policy cannot be loaded. Defaults stand in for
                them then, which may be the wrong places and the wrong rules.
        """
        if None in self.project.unloadable:
            raise dg.Failure("\n".join(map(str, self.project.unloadable[None])))
        return self.open_engine()

    def open_engine(self) -> Engine:
        """Return the run's engine even under a broken policy, which does not stop `retract`."""
        if self._engine is None:
            project = _add_spark_conf(self.project, self.spark_config)
            self._engine = Engine(project, verbose=self.verbose)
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
        default="",
        description=(
            "The day under which new files are loaded, like 2026-03-01. Default: today. "
            "To run an earlier day again, set `reload` instead."
        ),
    )
    reload: str = Field(
        default="",
        description=(
            'Read again the loaded files that match this glob, such as "*2026-03-01*". '
            "Each keeps its day."
        ),
    )
    full_refresh: bool = Field(
        default=False, description="Rebuild Silver and Gold from their inputs."
    )
    settle_seconds: float = Field(
        default=0, description="Leave files that changed this recently for a later run."
    )
    _parallel_flows: ParallelFlows | None = PrivateAttr(default=None)
    _has_looked_for_overlap: bool = PrivateAttr(default=False)
    _reloaded_feeds: frozenset[Key] | None = PrivateAttr(default=None)

    def get_parallel_flows(
        self, context: dg.AssetExecutionContext, scope: Scope, engine: Engine
    ) -> ParallelFlows | None:
        """Return the run's one scheduler that starts independent flows ahead of their steps.

        Dagster's in-process executor runs one step at a time, so flows overlap only through this.

        Returns:
            None if the run's flows have to go one at a time.
        """
        if not self._has_looked_for_overlap:
            self._has_looked_for_overlap = True
            keys = _find_flows_that_may_overlap(context, scope)
            if keys:
                limited = _find_flows_with_pool_limits(context.instance, scope, keys)
                self._parallel_flows = ParallelFlows(engine, keys, limited)
        return self._parallel_flows

    def resolve_options(self, context: dg.AssetExecutionContext, project: Project) -> Options:
        """Return a function that gives this run's options for an entity, or for an export (None).

        The options differ only in `scheduled`: whether the entity's own schedule started the run.

        Raises:
            ContractError: The configured `date` is not a date, or `reload` can match no file.
        """
        if self.reload and not self._reloaded_feeds:
            self._reloaded_feeds = find_feeds_to_reload(context, project, self.reload)
        shared = RunOptions(
            run_id=context.run.run_id,
            date=self._resolve_date(context, project),
            full_refresh=self.full_refresh,
            reload=self.reload or None,
            reloaded_feeds=self._reloaded_feeds,
            settle_seconds=self.settle_seconds,
        )
        schedule = context.run.tags.get(SCHEDULE_TAG)

        def options_for(entity: Entity | None) -> RunOptions:
            is_scheduled = bool(entity and schedule and schedule == entity.schedule)
            return replace(shared, scheduled=is_scheduled)

        return options_for

    def _resolve_date(self, context: dg.AssetExecutionContext, project: Project) -> Date:
        """Return the day that stands for today: the configured one, or that of the run's start.

        With the start, steps on both sides of midnight, or in several processes, agree on the day.
        """
        if self.date:
            try:
                return Date.fromisoformat(self.date)
            except ValueError:
                raise ContractError(
                    f'{RUN_RESOURCE}.date: "{self.date}" is not a date. Write it like 2026-03-01.'
                ) from None
        run = context.instance.get_run_record_by_id(context.run.run_id)
        zone = ZoneInfo(project.settings.project.timezone)
        if run and run.start_time:
            return datetime.fromtimestamp(run.start_time, zone).date()
        return datetime.now(zone).date()


class DeltaIOManager(dg.ConfigurableIOManager):
    """Writes and reads the tables of a project's contracts.

    A hand-written asset names its contract in the metadata `contract`, or has the contract's asset
    key. The metadata `mode` is overwrite (the default), append, or upsert with `merge_keys`. A
    streaming frame is appended exactly once.
    """

    spark: dg.ResourceDependency[SparkResource]
    # The code location, whose asset keys `map_spec` may have changed. Default: the whole project.
    scope: dg.ResourceDependency[Scope | None] = None  # type: ignore[assignment]

    def materialize(self, entity: Entity, options: RunOptions) -> Outcome:
        """Run the flow of an asset that was built from contracts, and return the outcome.

        Such an asset's body calls this, and does not leave the write to `handle_output`, because a
        body cannot see what that raises and so could not report its checks.
        """
        return materialize(self.spark.engine, entity, options)

    def handle_output(self, context: dg.OutputContext, obj: Any) -> None:
        """Write the frame that a hand-written asset returned to its table, under its contract.

        Args:
            context: Has the asset's key and metadata.
            obj: The frame. An asset that was built from contracts has written its table already,
                and gives an Outcome.

        Raises:
            dagster.Failure: The asset has no contract, or the write was refused.
        """
        if isinstance(obj, Outcome):
            return
        metadata = context.definition_metadata or {}
        entity = self._find_entity(context.asset_key, _unwrap(metadata.get("contract")))
        run = TableRun(self.spark.engine, entity, RunOptions.of_today(context.run_id))
        try:
            planner = self._choose_planner(entity, obj, metadata)
        except ContractError as error:
            outcome = fail_run(run, error)
        else:
            with interruptible():
                outcome = execute_run(
                    run, lambda: write_and_check(run, planner), needs_record=False
                )
        outcome = restate_outcome(self._get_scope(), outcome)
        for warning in outcome.warnings:
            context.log.warning(warning)
        if outcome.error:
            _report_failed_checks(context, outcome)
            raise dg.Failure(outcome.error)
        context.add_output_metadata(build_outcome_metadata(outcome))

    def load_input(self, context: dg.InputContext) -> DataFrame:
        """Return the table of an upstream asset, for a hand-written asset to read."""
        contract = None
        upstream = context.upstream_output
        if upstream and upstream.definition_metadata:
            contract = _unwrap(upstream.definition_metadata.get("contract"))
        entity = self._find_entity(context.asset_key, contract)
        return TableReader(self.spark.spark_session, self.spark.project, str(entity.key)).read()

    def _get_scope(self) -> Scope:
        return self.scope or Scope(self.spark.project)

    def _find_entity(self, asset: dg.AssetKey, contract: Any) -> Entity:
        """Return an asset's entity: by its key, else by its metadata `contract`, else by name."""
        project = self.spark.project
        names = self._get_scope().names
        key = names.find_table(asset)
        if key:
            if key not in project.graph.entities:  # Only the outline has this table.
                raise dg.Failure("\n".join(map(str, project.loading_errors)))
            return project.graph.entities[key]

        domain = names.find_domain(asset)
        if contract:
            name = str(contract)
        elif domain:  # A key that names one domain never stands for another's table.
            name = f"{domain}/{asset.path[-1]}"
        else:
            name = asset.path[-1]
        try:
            return project.entity(name)
        except ContractError as error:
            advice = 'Name its table contract in the asset\'s metadata, as "contract".'
            raise dg.Failure(f"{asset.to_user_string()}: {error} {advice}") from None

    def _choose_planner(self, entity: Entity, frame: Any, metadata: Any) -> PlanFunction:
        """Return the function that plans a hand-written asset's write, in its metadata's mode.

        Raises:
            ContractError: The asset's result or metadata is wrong, or it may not write the table.
        """
        project = self.spark.project
        mode = _unwrap(metadata.get("mode"))
        keys = _unwrap(metadata.get("merge_keys")) or entity.table.primary_key
        if not isinstance(frame, DataFrame):
            raise ContractError(
                f"{entity.name}: the asset must return a Spark DataFrame, "
                f"not {type(frame).__name__}."
            )
        if entity.producer and not entity.paused:
            raise ContractError(
                f"{entity.name} is written by {project.label(entity.file)}. A table has one writer."
            )
        if mode is not None and mode not in _WRITE_MODES:
            hint = did_you_mean(str(mode), _WRITE_MODES)
            raise ContractError(f'{entity.name}: mode "{mode}" is not allowed.{hint}')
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
        if mode == "upsert":
            return partial(plan_frame, frame=frame, mode=build_upsert_mode(entity, keys))
        if mode == "append":
            return partial(plan_frame, frame=frame, mode=Append())
        return partial(plan_frame, frame=frame, mode=Replace())


def _find_flows_that_may_overlap(context: dg.AssetExecutionContext, scope: Scope) -> list[Key]:
    """Return the flows of this run, inputs first, or none if it is unsafe to start any early.

    It is unsafe if the steps run in several processes, or if the run has steps that are not ours,
    for which a flow might have to wait.
    """
    if context.job_def.executor_def.name not in _IN_PROCESS_EXECUTORS:
        return []
    plan = read_run_plan(context.instance, context.run.run_id)
    our_steps = {scope.names.op_name(key) for key in (*scope.entities, *scope.consumers)}
    if not plan.steps <= our_steps:
        return []
    keys = [key for key in scope.flows if scope.names.op_name(key) in plan.materializing_steps]
    if any(list_stopping_errors(scope.project, scope.flows[key]) for key in keys):
        return []  # Dagster will skip the steps below such a flow, so none may have started.
    return keys


def _find_flows_with_pool_limits(
    instance: dg.DagsterInstance, scope: Scope, keys: list[Key]
) -> set[Key]:
    """Return the flows whose Dagster pool has a limit, and which therefore must not start early.

    Dagster claims the slot of such a flow only when its step starts.
    """
    storage = instance.event_log_storage
    if not storage.supports_global_concurrency_limits:
        return set()
    pools = storage.get_pool_config()
    if pools.pool_granularity and pools.pool_granularity.value == "run":
        return set()  # The run was given all its slots before it started.
    if pools.default_pool_limit is not None:
        return set(keys)
    limited_pools = {pool.name for pool in storage.get_pool_limits()}
    return {key for key in keys if scope.names.op_name(key) in limited_pools}


def _report_failed_checks(context: dg.OutputContext, outcome: Outcome) -> None:
    """Record, of the checks that a hand-written asset declares, those that refused its write.

    The asset's body has yielded its frame and will not resume, so it cannot report them itself.

    If no failed check is called `schema`, that check is reported as failed too, with the write's
    error as its message.
    """
    failed = {SCHEMA: CheckResult(SCHEMA, False, message=outcome.error or "")}
    failed |= {check.name: check for check in outcome.checks if not check.passed}
    step = context.step_context
    declared_checks = step.job_def.asset_layer.asset_graph.asset_check_keys
    for name, check in failed.items():
        if dg.AssetCheckKey(context.asset_key, name) in declared_checks:
            evaluation = build_check_evaluation(context.asset_key, name, check)
            dg.DagsterEvent.asset_check_evaluation(step, evaluation)  # Creating it logs it.


def _unwrap(value: Any) -> Any:
    """Return an asset's metadata entry as a plain value, whether or not Dagster has wrapped it."""
    if isinstance(value, dg.MetadataValue):
        return value.value
    return value


def _add_spark_conf(project: Project, conf: dict[str, Any]) -> Project:
    """Return a copy of the project with these Spark settings, which may be nested, on top."""
    if not conf:
        return project
    environment = project.settings.environment
    merged = dict(environment.spark.conf) | _flatten_spark_conf(conf)
    spark = environment.spark.model_copy(update={"conf": merged})
    environment = environment.model_copy(update={"spark": spark})
    return replace(project, settings=replace(project.settings, environment=environment))


def _flatten_spark_conf(conf: dict[str, Any], prefix: str = "") -> dict[str, str]:
    """Return nested settings as Spark takes them: {"a": {"b": True}} becomes {"a.b": "true"}."""
    flat: dict[str, str] = {}
    for key, value in conf.items():
        if isinstance(value, dict):
            flat |= _flatten_spark_conf(value, f"{prefix}{key}.")
        elif isinstance(value, bool):
            flat[f"{prefix}{key}"] = str(value).lower()
        else:
            flat[f"{prefix}{key}"] = str(value)
    return flat
