"""The landing sensor notices deliveries, and the delivery sensor runs what is downstream of them.

Both compare levels instead of counting events, so that a delivery stays due until a run has handled it.
"""

import json
import time
import uuid
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import asdict
from typing import Any

import dagster as dg

from dkops_assets.engine.session import Engine
from dkops_assets.errors import DkopsError
from dkops_assets.graph.model import Key
from dkops_assets.operations.source_tokens import source_token
from dkops_assets.orchestration.names import digest
from dkops_assets.orchestration.resources import RUN
from dkops_assets.orchestration.scope import Scope, WatchedSource
from dkops_assets.orchestration.sensors.pending_deliveries import (
    RESTLESS_SECONDS,
    SETTLE_SECONDS,
    Deliveries,
    Feed,
    Watch,
)
from dkops_assets.orchestration.sensors.tick_budget import TICK_SECONDS

DELIVERY_TAG = "dkops/delivery"
_LONGEST_DELIVERY_TICK = 300
_LAUNCH_SECONDS = 120
_SILENT_SECONDS = 6 * 3600


def landing_sensor(scope: Scope) -> dg.SensorDefinition:
    interval = scope.project.settings.environment.sensor_seconds("landing")
    patience = (
        RESTLESS_SECONDS if interval < RESTLESS_SECONDS else 0
    )  # a second look would come too late

    @dg.sensor(
        name=scope.named("landing_sensor"),
        description="Records a materialization on each source that has a new, complete delivery.",
        minimum_interval_seconds=interval,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        sources = [source for source in scope.sources if source.defined_here]
        stored = json.loads(context.cursor or "{}")
        watches = {_name(source): Watch(**stored.get(_name(source), {})) for source in sources}
        tokens, problems = _look(context, scope, sources)
        delivered = [
            dg.AssetMaterialization(source.asset, metadata={"state": tokens[name]})
            for source in sources
            if (name := _name(source)) in tokens
            and watches[name].observe(tokens[name], time.time(), patience)
        ]
        return dg.SensorResult(
            asset_events=list(delivered),
            skip_reason=problems or (None if delivered else "Nothing new has landed."),
            cursor=json.dumps({name: asdict(watch) for name, watch in watches.items()}),
        )

    return sensor


def delivery_sensor(scope: Scope) -> dg.SensorDefinition:
    interval = scope.project.settings.environment.sensor_seconds("landing")
    looks_at_tables = not all(source.defined_here for source in scope.sources)

    @dg.sensor(
        name=scope.named("delivery_sensor"),
        description="Runs all that is downstream of a source's materialization, until a run succeeds.",
        asset_selection=dg.AssetSelection.assets(*map(scope.asset, scope.runnable)),
        minimum_interval_seconds=interval
        if looks_at_tables
        else min(interval, _LONGEST_DELIVERY_TICK),
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        sources = {_name(source): source for source in scope.sources if source.downstream}
        stored = json.loads(context.cursor or "{}")
        deliveries = Deliveries(
            {name: Feed(**stored.get("feeds", {}).get(name, {})) for name in sources}
        )
        if (running := stored.get("running")) and not _settle(
            context.instance, scope, sources, deliveries, running
        ):
            return dg.SensorResult(skip_reason="The last run has not finished.")

        levels, problems = _levels(context, scope, list(sources.values()))
        contracts = _contracts_state(scope)
        due = deliveries.due(levels, contracts, time.time())
        cursor: dict[str, Any] = {
            "feeds": {name: asdict(feed) for name, feed in deliveries.feeds.items()}
        }
        if not due:
            failing = [name for name, feed in deliveries.feeds.items() if feed.failures]
            reason = (
                f"Waiting to retry {', '.join(failing)}."
                if failing
                else "Every delivery is loaded."
            )
            return dg.SensorResult(skip_reason=problems or reason, cursor=json.dumps(cursor))

        keys = _with_unbuilt_inputs(
            context.instance, scope, {key for name in due for key in sources[name].downstream}
        )
        cursor["running"] = {
            "id": uuid.uuid4().hex,
            "levels": due,
            "contracts": contracts,
            "at": time.time(),
        }
        request = dg.RunRequest(
            asset_selection=[scope.asset(key) for key in sorted(keys)],
            run_config={"resources": {RUN: {"config": {"settle_seconds": SETTLE_SECONDS}}}},
            tags={DELIVERY_TAG: cursor["running"]["id"]},
        )
        return dg.SensorResult(run_requests=[request], cursor=json.dumps(cursor))

    return sensor


def _name(source: WatchedSource) -> str:
    return source.asset.to_user_string()


def _look(
    context: dg.SensorEvaluationContext, scope: Scope, sources: list[WatchedSource]
) -> tuple[dict[str, str | None], str]:
    """The token of each source that answers in time, and what is wrong with the others."""
    engine, pool = Engine(scope.project), ThreadPoolExecutor(max_workers=32)
    looks = {
        _name(source): pool.submit(source_token, engine, source.entity, SETTLE_SECONDS)
        for source in sources
    }
    answered = wait(looks.values(), TICK_SECONDS).done
    pool.shutdown(wait=False, cancel_futures=True)
    engine.close()
    tokens, problems = {}, []
    for name, look in looks.items():
        if look not in answered:
            problems.append(f"{name} did not answer in {TICK_SECONDS} seconds.")
        elif error := look.exception():
            problems.append(
                f"{name} cannot be watched: {error if isinstance(error, DkopsError) else repr(error)}"
            )
        else:
            tokens[name] = (token := look.result()) and engine.settings.redact(token)
    if report := engine.settings.redact("\n".join(problems)):
        context.log.warning(report)
    return tokens, report


def _levels(
    context: dg.SensorEvaluationContext, scope: Scope, sources: list[WatchedSource]
) -> tuple[dict[str, str], str]:
    tokens, problems = _look(
        context, scope, [source for source in sources if not source.defined_here]
    )
    levels = {name: token for name, token in tokens.items() if token}
    here = [source.asset for source in sources if source.defined_here]
    for record in context.instance.get_asset_records(here) if here else ():
        if last := record.asset_entry.last_materialization_record:
            levels[record.asset_entry.asset_key.to_user_string()] = str(last.storage_id)
    # A delivery is due again for a flow that has come to be downstream of it, as by a mended typo.
    readers = {_name(source): digest(repr(sorted(source.downstream))) for source in sources}
    return {name: f"{level} {readers[name]}" for name, level in levels.items()}, problems


def _contracts_state(scope: Scope) -> str:
    states = []
    for file in sorted(scope.project.files):
        try:
            states.append((str(file), file.stat().st_mtime_ns))
        except FileNotFoundError:
            states.append((str(file), 0))
    return digest(repr(states))


def _with_unbuilt_inputs(instance: dg.DagsterInstance, scope: Scope, keys: set[Key]) -> set[Key]:
    """A flow cannot read a table that no run has created, such as that of a feed which has not delivered yet."""
    built = _built(instance, scope, set(scope.flows) - keys)
    waiting = list(keys)
    while waiting:
        for source in scope.runnable[waiting.pop()].dependencies:
            if (key := source.origin) in scope.flows and key not in keys and key not in built:
                keys.add(key)
                waiting.append(key)
    return keys


def _built(instance: dg.DagsterInstance, scope: Scope, keys: set[Key]) -> set[Key]:
    records = instance.get_asset_records(list(map(scope.asset, keys))) if keys else ()
    assets = {
        record.asset_entry.asset_key
        for record in records
        if record.asset_entry.last_materialization_record
    }
    return {key for key in keys if scope.asset(key) in assets}


def _settle(
    instance: dg.DagsterInstance,
    scope: Scope,
    sources: dict[str, WatchedSource],
    deliveries: Deliveries,
    running: Any,
) -> bool:
    """Books the result of the run that was requested last. False while it is still going."""
    now = time.time()
    run = next(
        iter(instance.get_runs(dg.RunsFilter(tags={DELIVERY_TAG: running["id"]}), limit=1)), None
    )
    if not run and now < running["at"] + _LAUNCH_SECONDS:
        return False
    if run and not run.is_finished:
        # A run whose host died stays "started". Giving up on a live one is harmless: each table has its lock.
        last = instance.get_records_for_run(run.run_id, limit=1, ascending=False).records
        if now < (last[0].timestamp if last else running["at"]) + _SILENT_SECONDS:
            return False

    kinds = {dg.DagsterEventType.STEP_SUCCESS, dg.DagsterEventType.STEP_FAILURE}
    steps = instance.all_logs(run.run_id, of_type=kinds) if run else ()
    passed = {
        step.step_key: step.dagster_event_type == dg.DagsterEventType.STEP_SUCCESS for step in steps
    }
    levels = {name: level for name, level in running["levels"].items() if name in sources}
    results = {
        name: {passed.get(scope.names.op(key)) for key in sources[name].downstream}
        for name in levels
    }
    some_feed_failed = any(False in result for result in results.values())
    for name, level in levels.items():
        if results[name] == {True}:
            deliveries.succeeded(name, level)
        elif False not in results[name] and (some_feed_failed or (run and run.is_success)):
            deliveries.held_up(name)
        else:
            deliveries.failed(name, level, running["contracts"], now)
    return True
