"""The landing sensor notices deliveries, and the delivery sensor runs what is downstream of them.

A source is a feed or a table that changes outside this location's runs. The landing sensor compares
its token, a text that changes with its content, and records a materialization for each delivery.
The delivery sensor compares its level, a text that changes with each delivery, with the last level
that a run handled. Since neither counts events, a delivery stays due until a run has handled it.
"""

import json
import time
import uuid
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import asdict, dataclass
from typing import Any

import dagster as dg

from dkops_assets.engine.session import Engine
from dkops_assets.errors import DkopsError
from dkops_assets.graph.model import Key
from dkops_assets.operations.source_tokens import compute_source_token
from dkops_assets.orchestration.names import short_hash
from dkops_assets.orchestration.resources import RUN_RESOURCE
from dkops_assets.orchestration.scope import Scope, WatchedSource
from dkops_assets.orchestration.sensors.pending_deliveries import (
    RESTLESS_SECONDS,
    SETTLE_SECONDS,
    PendingDeliveries,
    SourceProgress,
    SourceWatch,
)
from dkops_assets.orchestration.sensors.tick_budget import TICK_SECONDS

# The tag by which the delivery sensor finds a run that it requested.
DELIVERY_TAG = "dkops/delivery"

_LONGEST_DELIVERY_INTERVAL = 300
# A requested run that has not appeared after this long is given up on.
_LAUNCH_SECONDS = 120
# A run that has logged nothing for this long is given up on too.
_SILENT_SECONDS = 6 * 3600


@dataclass(frozen=True)
class _RequestedRun:
    """The run that the delivery sensor asked for last. Its cursor stores it by field name.

    Attributes:
        id: The value of the run's DELIVERY_TAG.
        levels: The level of each source that the run is to handle.
        contracts: The version of the contracts at the time of the request.
        at: The time of the request.
    """

    id: str
    levels: dict[str, str]
    contracts: str
    at: float


def build_landing_sensor(scope: Scope) -> dg.SensorDefinition:
    """Return the sensor that watches this location's sources, and records each new delivery."""
    interval = scope.project.settings.environment.sensor_seconds("landing")
    # With long intervals, a change is recorded at once: a second look would come too late.
    patience = RESTLESS_SECONDS if interval < RESTLESS_SECONDS else 0

    @dg.sensor(
        name=scope.qualify_name("landing_sensor"),
        description="Records a materialization on each source that has a new, complete delivery.",
        minimum_interval_seconds=interval,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def landing_sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        return _record_deliveries(context, scope, patience)

    return landing_sensor


def _record_deliveries(
    context: dg.SensorEvaluationContext, scope: Scope, patience: float
) -> dg.SensorResult:
    """Return a materialization of each source that has a new delivery: the landing sensor's tick.

    A source that keeps changing counts as delivered after `patience` seconds.
    """
    sources = [source for source in scope.sources if source.defined_here]
    stored = json.loads(context.cursor or "{}")
    tokens, problems = _read_tokens(context, scope, sources)
    watches: dict[str, SourceWatch] = {}
    delivered = []
    for source in sources:
        name = _source_name(source)
        watch = watches.setdefault(name, SourceWatch(**stored.get(name, {})))
        if name in tokens and watch.observe(tokens[name], time.time(), patience):
            metadata = {"state": tokens[name]}
            delivered.append(dg.AssetMaterialization(source.asset, metadata=metadata))

    reason = None
    if problems:
        reason = problems
    elif not delivered:
        reason = "Nothing new has landed."
    return dg.SensorResult(
        asset_events=list(delivered),
        skip_reason=reason,
        cursor=json.dumps({name: asdict(watch) for name, watch in watches.items()}),
    )


def build_delivery_sensor(scope: Scope) -> dg.SensorDefinition:
    """Return the sensor that requests a run of all that is downstream of a new delivery."""
    interval = scope.project.settings.environment.sensor_seconds("landing")
    # With no other location's table to look at, a tick reads only Dagster's records, and is cheap.
    if all(source.defined_here for source in scope.sources):
        interval = min(interval, _LONGEST_DELIVERY_INTERVAL)
    assets = [scope.asset_key(key) for key in scope.runnable]

    @dg.sensor(
        name=scope.qualify_name("delivery_sensor"),
        description=(
            "Runs all that is downstream of a source's materialization, until a run succeeds."
        ),
        asset_selection=dg.AssetSelection.assets(*assets),
        minimum_interval_seconds=interval,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def delivery_sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        return _request_due_run(context, scope)

    return delivery_sensor


def _request_due_run(context: dg.SensorEvaluationContext, scope: Scope) -> dg.SensorResult:
    """Request one run for all deliveries that are due, once the last run is over.

    This is the delivery sensor's tick. Its cursor has each source's progress under "feeds", and
    the run that it waits for under "running".
    """
    sources = {_source_name(source): source for source in scope.sources if source.downstream}
    stored = json.loads(context.cursor or "{}")
    stored_progress = stored.get("feeds", {})
    pending = PendingDeliveries(
        {name: SourceProgress(**stored_progress.get(name, {})) for name in sources}
    )
    if stored.get("running"):
        requested = _RequestedRun(**stored["running"])
        run = _find_run(context.instance, requested)
        if _is_still_running(context.instance, requested, run):
            return dg.SensorResult(skip_reason="The last run has not finished.")
        _record_run_result(context.instance, scope, sources, pending, requested, run)

    levels, problems = _read_levels(context, scope, list(sources.values()))
    contracts = _hash_contract_times(scope)
    due = pending.find_due(levels, contracts, time.time())
    cursor: dict[str, Any] = {
        "feeds": {name: asdict(progress) for name, progress in pending.sources.items()}
    }
    if not due:
        reason = problems or _explain_idle_tick(pending)
        return dg.SensorResult(skip_reason=reason, cursor=json.dumps(cursor))

    keys: set[Key] = set()
    for name in due:
        keys |= sources[name].downstream
    keys = _add_unbuilt_inputs(context.instance, scope, keys)
    requested = _RequestedRun(uuid.uuid4().hex, due, contracts, time.time())
    cursor["running"] = asdict(requested)
    request = dg.RunRequest(
        asset_selection=[scope.asset_key(key) for key in sorted(keys)],
        run_config={"resources": {RUN_RESOURCE: {"config": {"settle_seconds": SETTLE_SECONDS}}}},
        tags={DELIVERY_TAG: requested.id},
    )
    return dg.SensorResult(run_requests=[request], cursor=json.dumps(cursor))


def _explain_idle_tick(pending: PendingDeliveries) -> str:
    """Return the sentence that Dagster shows for a tick in which no delivery is due."""
    failing = [name for name, progress in pending.sources.items() if progress.failures]
    if failing:
        return f"Waiting to retry {', '.join(failing)}."
    return "Every delivery is loaded."


def _source_name(source: WatchedSource) -> str:
    """Return the name by which cursors and messages know a source: its asset key as text."""
    return source.asset.to_user_string()


def _read_tokens(
    context: dg.SensorEvaluationContext, scope: Scope, sources: list[WatchedSource]
) -> tuple[dict[str, str | None], str]:
    """Look at the sources in parallel, for as long as a tick may take.

    Returns:
        The token of each source that answered, which is None for an empty one. And a text, also
        logged, that says what is wrong with the others. It is empty if all answered.
    """
    engine = Engine(scope.project)
    redact = engine.settings.redact
    pool = ThreadPoolExecutor(max_workers=32)
    futures = {
        _source_name(source): pool.submit(
            compute_source_token, engine, source.entity, SETTLE_SECONDS
        )
        for source in sources
    }
    answered = wait(futures.values(), TICK_SECONDS).done
    pool.shutdown(wait=False, cancel_futures=True)
    engine.close()

    tokens = {}
    problems = []
    for name, future in futures.items():
        if future not in answered:
            problems.append(f"{name} did not answer in {TICK_SECONDS} seconds.")
            continue
        error = future.exception()
        if isinstance(error, DkopsError):
            problems.append(f"{name} cannot be watched: {error}")
        elif error:
            problems.append(f"{name} cannot be watched: {error!r}")
        else:
            token = future.result()
            tokens[name] = redact(token) if token else token
    problem_text = redact("\n".join(problems))
    if problem_text:
        context.log.warning(problem_text)
    return tokens, problem_text


def _read_levels(
    context: dg.SensorEvaluationContext, scope: Scope, sources: list[WatchedSource]
) -> tuple[dict[str, str], str]:
    """Return the level of each source that has delivered, and a text about the unreadable ones.

    The level of a source of this location comes from its last materialization. That of another
    location's table comes from the table itself.
    """
    sources_elsewhere = [source for source in sources if not source.defined_here]
    tokens, problems = _read_tokens(context, scope, sources_elsewhere)
    levels = {name: token for name, token in tokens.items() if token}
    assets_here = [source.asset for source in sources if source.defined_here]
    for asset, event_id in _read_last_materializations(context.instance, assets_here).items():
        levels[asset.to_user_string()] = str(event_id)

    # The readers are part of the level, so that a delivery is due again for a flow that has come
    # to be downstream of it, as by a mended typo.
    readers = {
        _source_name(source): short_hash(repr(sorted(source.downstream))) for source in sources
    }
    return {name: f"{level} {readers[name]}" for name, level in levels.items()}, problems


def _read_last_materializations(
    instance: dg.DagsterInstance, assets: list[dg.AssetKey]
) -> dict[dg.AssetKey, int]:
    """Return the id of the last materialization event of each of these assets that has one."""
    if not assets:
        return {}
    event_ids = {}
    for record in instance.get_asset_records(assets):
        last = record.asset_entry.last_materialization_record
        if last:
            event_ids[record.asset_entry.asset_key] = last.storage_id
    return event_ids


def _hash_contract_times(scope: Scope) -> str:
    """Return a text that changes when any contract does, so that a failed run is tried at once."""
    modified_times = []
    for file in sorted(scope.project.files):
        try:
            modified_times.append((str(file), file.stat().st_mtime_ns))
        except FileNotFoundError:
            modified_times.append((str(file), 0))
    return short_hash(repr(modified_times))


def _add_unbuilt_inputs(instance: dg.DagsterInstance, scope: Scope, keys: set[Key]) -> set[Key]:
    """Return these keys, and the flows upstream of them that no run has materialized yet.

    A flow cannot read a table that does not exist, such as that of a feed with no delivery so far.
    """
    other_assets = [scope.asset_key(key) for key in scope.flows if key not in keys]
    built_assets = _read_last_materializations(instance, other_assets)
    needed = set(keys)
    to_visit = list(keys)
    while to_visit:
        reader = scope.runnable[to_visit.pop()]
        for source in reader.dependencies:
            key = source.origin
            if key not in scope.flows or key in needed:
                continue
            if scope.asset_key(key) not in built_assets:
                needed.add(key)
                to_visit.append(key)
    return needed


def _find_run(instance: dg.DagsterInstance, requested: _RequestedRun) -> dg.DagsterRun | None:
    """Return the run that Dagster made of a request, or None if it has not made one."""
    runs = instance.get_runs(dg.RunsFilter(tags={DELIVERY_TAG: requested.id}), limit=1)
    return runs[0] if runs else None


def _is_still_running(
    instance: dg.DagsterInstance, requested: _RequestedRun, run: dg.DagsterRun | None
) -> bool:
    """Tell whether to keep waiting for a requested run, which is None if it has not appeared yet.

    A run whose host died stays "started", so one that is silent for long counts as over. Giving up
    on a live run is harmless, because each table has its lock.
    """
    if not run:
        return time.time() < requested.at + _LAUNCH_SECONDS
    if run.is_finished:
        return False
    last_events = instance.get_records_for_run(run.run_id, limit=1, ascending=False).records
    last_sign_of_life = last_events[0].timestamp if last_events else requested.at
    return time.time() < last_sign_of_life + _SILENT_SECONDS


def _record_run_result(
    instance: dg.DagsterInstance,
    scope: Scope,
    sources: dict[str, WatchedSource],
    pending: PendingDeliveries,
    requested: _RequestedRun,
    run: dg.DagsterRun | None,
) -> None:
    """Note in `pending`, for each source of a run that is over, how its downstream steps fared.

    A source has succeeded if all of them did. It was only held up if none of them failed, but some
    were skipped because another source's step failed, or in a run that succeeded. In every other
    case it has failed, as when the run crashed or never started.
    """
    step_statuses = _read_step_statuses(instance, run) if run else {}
    statuses_by_source = {}
    for name in requested.levels:
        if name in sources:  # An edit of the contracts may have removed it since.
            steps = [scope.names.op_name(key) for key in sources[name].downstream]
            statuses_by_source[name] = {step_statuses.get(step, "skipped") for step in steps}

    has_failed_step = any("failed" in statuses for statuses in statuses_by_source.values())
    are_skips_explained = has_failed_step or bool(run and run.is_success)
    for name, statuses in statuses_by_source.items():
        level = requested.levels[name]
        if statuses == {"succeeded"}:
            pending.record_success(name, level)
        elif "failed" not in statuses and are_skips_explained:
            pending.record_held_up(name)
        else:
            pending.record_failure(name, level, requested.contracts, time.time())


def _read_step_statuses(instance: dg.DagsterInstance, run: dg.DagsterRun) -> dict[str, str]:
    """Return "succeeded" or "failed" for each step of a run that ended, by the step's name."""
    endings = {dg.DagsterEventType.STEP_SUCCESS, dg.DagsterEventType.STEP_FAILURE}
    statuses = {}
    for entry in instance.all_logs(run.run_id, of_type=endings):
        has_succeeded = entry.dagster_event_type == dg.DagsterEventType.STEP_SUCCESS
        statuses[str(entry.step_key)] = "succeeded" if has_succeeded else "failed"
    return statuses
