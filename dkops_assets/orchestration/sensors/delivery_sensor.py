"""The delivery sensor runs all that is downstream of a change, until a run has succeeded.

Two things can be due. A *source* is a feed or a table that changes outside this location's runs. A
*reader* is a flow or an export, which one of its inputs may have left behind. Each has a *level*, a
text that changes with each delivery or materialization. The sensor compares it with the last level
that was handled. Since it counts no events, a change stays due until a run has handled it.
"""

import json
import time
import uuid
from collections.abc import Iterable
from contextlib import closing
from dataclasses import asdict, dataclass
from functools import cache, partial
from typing import Any

import dagster as dg

from dkops_assets.engine.session import Engine
from dkops_assets.graph.model import Key
from dkops_assets.operations.source_tokens import compute_source_token
from dkops_assets.orchestration.display.landing import is_from_ledger
from dkops_assets.orchestration.names import short_hash
from dkops_assets.orchestration.repairs.advice import word_for_ui
from dkops_assets.orchestration.resources import RUN_RESOURCE
from dkops_assets.orchestration.scope import Scope, WatchedSource
from dkops_assets.orchestration.sensors.history import (
    Materializations,
    is_run_alive,
    read_last_materializations,
    read_step_statuses,
)
from dkops_assets.orchestration.sensors.lagging_readers import Reader, ReaderSurvey, list_readers
from dkops_assets.orchestration.sensors.pending_deliveries import (
    SETTLE_SECONDS,
    PendingDeliveries,
    SourceProgress,
    to_stored_fields,
)
from dkops_assets.orchestration.sensors.tick_budget import TICK_SECONDS, Looks

# The tag by which the delivery sensor finds a run that it requested.
DELIVERY_TAG = "dkops/delivery"

_LONGEST_DELIVERY_INTERVAL = 300
# A requested run that has not appeared after this long is given up on.
_LAUNCH_SECONDS = 120
# The part of a tick in which other locations' tables are read. The rest is for the readers.
_TOKEN_SECONDS = TICK_SECONDS - 10
_EVENTS_PER_PAGE = 100


@dataclass(frozen=True)
class _RequestedRun:
    """The run that the delivery sensor asked for last. Its cursor stores it by field name.

    Attributes:
        id: The value of the run's DELIVERY_TAG.
        levels: The level of each source and reader that the run is to handle.
        contracts: The version of the contracts at the time of the request.
        at: The time of the request.
    """

    id: str
    levels: dict[str, str]
    contracts: str
    at: float


def build_delivery_sensor(scope: Scope) -> dg.SensorDefinition:
    """Return the sensor that requests a run of all that is downstream of a new delivery."""
    interval = scope.project.settings.environment.sensor_seconds("landing")
    # With no other location's table to look at, an idle tick reads only Dagster's records.
    sources = _list_sources(scope)
    if all(source.defined_here for source in sources.values()):
        interval = min(interval, _LONGEST_DELIVERY_INTERVAL)
    assets = [scope.asset_key(key) for key in scope.runnable]
    get_readers = cache(partial(list_readers, scope))  # `dkops run` must not pay for them.

    @dg.sensor(
        name=scope.qualify_name("delivery_sensor"),
        description=(
            "Runs all that is downstream of a delivery or a changed table, until a run succeeds."
        ),
        asset_selection=dg.AssetSelection.assets(*assets),
        minimum_interval_seconds=interval,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def delivery_sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        return _request_due_run(context, scope, sources, get_readers())

    return delivery_sensor


def _list_sources(scope: Scope) -> dict[str, WatchedSource]:
    """Return the sources that have something downstream, by their name in the cursor.

    Under `defer_to`, those include the other environment's tables of the flows that read nothing,
    since no feed's token covers them.
    """
    sources = {source.name: source for source in scope.sources if source.downstream}
    other_env = scope.project.settings.environment.defer_to
    for key, entity in scope.flows.items():
        if other_env and not entity.kind.ingest and not entity.dependencies:
            downstream = scope.find_downstream([key])
            source = WatchedSource(scope.asset_key(key), entity, downstream, defined_here=False)
            sources[f"{source.name} in {other_env}"] = source  # The plain name is the reader's.
    return sources


def _request_due_run(
    context: dg.SensorEvaluationContext,
    scope: Scope,
    sources: dict[str, WatchedSource],
    readers: dict[str, Reader],
) -> dg.SensorResult:
    """Request one run for all sources and readers that are due, once the last run is over.

    This is the delivery sensor's tick. Its cursor has the progress of each under "feeds", the
    sources' last deliveries under "landed", and the run that it waits for under "running".
    """
    instance = context.instance
    stored = json.loads(context.cursor or "{}")
    stored_progress = stored.get("feeds", {})
    pending = PendingDeliveries(
        {name: SourceProgress(**stored_progress.get(name, {})) for name in (*sources, *readers)}
    )
    if stored.get("running"):
        requested = _RequestedRun(**stored["running"])
        run = _find_run(instance, requested)
        if _is_still_running(instance, requested, run):
            return dg.SensorResult(skip_reason="The last run has not finished.")
        _record_run_result(instance, scope, sources, readers, pending, requested, run)

    contracts = _hash_contract_times(scope)
    landed = _find_last_deliveries(instance, list(sources.values()), stored.get("landed", {}))
    with closing(Engine(scope.project)) as engine:
        looks = Looks(partial(word_for_ui, scope), TICK_SECONDS)
        levels = _read_source_levels(engine, looks, sources, landed)
        for name, level in levels.items():
            # A flow that is new below a feed lags as a reader, so the others need not run again.
            if not sources[name].entity.external and sources[name].entity.kind.ingest:
                pending.ignore_new_downstream(name, level)
        survey = ReaderSurvey(instance, scope, readers)
        levels |= _find_lagging_readers(engine, looks, survey, pending, contracts)
    problems = looks.log_problems(context.log)
    now = time.time()
    wanted = [name for name in levels if pending.is_due(name, levels[name], contracts, now)]
    doomed = _find_doomed(scope, sources, readers, wanted)
    runnable_levels = {name: levels[name] for name in wanted if name not in doomed}
    due = pending.find_due(runnable_levels, contracts, now)
    cursor: dict[str, Any] = {
        "feeds": {name: to_stored_fields(progress) for name, progress in pending.sources.items()},
        "landed": landed,
    }
    if not due:
        reason = problems or _explain_idle_tick(pending, doomed)
        return dg.SensorResult(skip_reason=reason, cursor=json.dumps(cursor))

    keys = _find_downstream(scope, sources, readers, list(due))
    keys = _add_unbuilt_inputs(scope, survey.events, keys)
    requested = _RequestedRun(uuid.uuid4().hex, due, contracts, time.time())
    cursor["running"] = asdict(requested)
    request = dg.RunRequest(
        asset_selection=[scope.asset_key(key) for key in sorted(keys)],
        run_config=build_sensor_run_config(),
        tags={DELIVERY_TAG: requested.id},
    )
    return dg.SensorResult(run_requests=[request], cursor=json.dumps(cursor))


def build_sensor_run_config() -> dict[str, Any]:
    """Return the config of a run that a sensor starts, which leaves files that may still grow."""
    return {"resources": {RUN_RESOURCE: {"config": {"settle_seconds": SETTLE_SECONDS}}}}


def _find_doomed(
    scope: Scope, sources: dict[str, WatchedSource], readers: dict[str, Reader], names: list[str]
) -> list[str]:
    """Return those of some sources and readers whose run would fail in every step.

    A run loads the contracts afresh, and one that cannot be loaded stops its whole domain.
    """
    if not names:
        return []
    broken = scope.current_contracts.load().unloadable
    if not broken:
        return []
    stopped = scope.find_downstream(
        [key for key in scope.runnable if None in broken or key.domain in broken]
    )
    return [name for name in names if _find_downstream(scope, sources, readers, [name]) <= stopped]


def _explain_idle_tick(pending: PendingDeliveries, doomed: list[str]) -> str:
    """Return the sentence that Dagster shows for a tick in which no delivery is due."""
    if doomed:
        return f"A contract cannot be loaded, so {', '.join(doomed)} must wait. See the checks."
    failing = [name for name, progress in pending.sources.items() if progress.failures]
    if failing:
        return f"Waiting to retry {', '.join(failing)}."
    return "Every delivery is loaded."


def _find_downstream(
    scope: Scope, sources: dict[str, WatchedSource], readers: dict[str, Reader], names: list[str]
) -> set[Key]:
    """Return the flows and exports that a run for these sources and readers has to cover."""
    nodes = [readers[name].subject.node for name in names if name in readers]
    keys = set(scope.find_downstream(nodes))
    for name in names:
        if name in sources:
            keys |= sources[name].downstream
    return keys


def _find_last_deliveries(
    instance: dg.DagsterInstance, sources: list[WatchedSource], known: dict[str, list[int]]
) -> dict[str, list[int]]:
    """Return two event ids for each of this location's sources that has been materialized.

    The first is that of its last materialization. The second is that of the last one which stands
    for a delivery, or 0 if none does. Those that only show what the ledger says stand for none.

    Args:
        known: The result of the last tick, which spares reading the same events again.
    """
    assets = [source.asset for source in sources if source.defined_here]
    landed = {}
    for asset, last in read_last_materializations(instance, assets).items():
        name = asset.to_user_string()
        known_id, delivery_id = known.get(name, (0, 0))
        if not is_from_ledger(last.event_log_entry):
            delivery_id = last.storage_id
        elif last.storage_id != known_id:
            delivery_id = _find_delivery_after(instance, asset, known_id) or delivery_id
        landed[name] = [last.storage_id, delivery_id]
    return landed


def _find_delivery_after(instance: dg.DagsterInstance, asset: dg.AssetKey, event_id: int) -> int:
    """Return the id of a source's last delivery, if that came after an event. Else return 0."""
    wanted = dg.AssetRecordsFilter(asset, after_storage_id=event_id)
    cursor = None
    while True:
        page = instance.fetch_materializations(wanted, _EVENTS_PER_PAGE, cursor)
        for event in page.records:
            if not is_from_ledger(event.event_log_entry):
                return event.storage_id
        if not page.has_more:
            return 0
        cursor = page.cursor


def _read_source_levels(
    engine: Engine, looks: Looks, sources: dict[str, WatchedSource], landed: dict[str, list[int]]
) -> dict[str, str]:
    """Return the level of each source that has delivered.

    The level of a source of this location comes from its last delivery. That of another location's
    table comes from the table itself.
    """
    works = {
        name: partial(compute_source_token, engine, source.entity, SETTLE_SECONDS)
        for name, source in sources.items()
        if not source.defined_here
    }
    tokens = looks.take(works, _TOKEN_SECONDS)
    levels = {name: engine.settings.redact(token) for name, token in tokens.items() if token}
    for name, (_, delivery_id) in landed.items():
        if delivery_id:
            levels[name] = str(delivery_id)

    # What is downstream is part of the level, so that a delivery is due again for a flow that has
    # come to be downstream of it, as by a mended typo.
    return {
        name: f"{level} {short_hash(repr(sorted(sources[name].downstream)))}"
        for name, level in levels.items()
    }


def _find_lagging_readers(
    engine: Engine, looks: Looks, survey: ReaderSurvey, pending: PendingDeliveries, contracts: str
) -> dict[str, str]:
    """Return the level of each reader that needs a run. Note in `pending` those that need none.

    A reader that has failed in the run that wrote its input waits for its retry, whoever started
    that run.
    """
    now = time.time()
    levels = survey.read_levels()
    unhandled = [name for name in levels if pending.is_due(name, levels[name], contracts, now)]
    lagging = {}
    for name, lags in survey.find_lags(engine, looks, unhandled).items():
        level = levels[name]
        if not lags:
            pending.record_success(name, level)
        elif not pending.has_failed_at(name, level) and survey.has_just_failed(name):
            pending.record_failure(name, level, contracts, now)
        else:
            lagging[name] = level
    return lagging


def _hash_contract_times(scope: Scope) -> str:
    """Return a text that changes when any contract does, so that a failed run is tried at once."""
    modified_times = []
    for file in sorted(scope.project.files):
        try:
            modified_times.append((str(file), file.stat().st_mtime_ns))
        except FileNotFoundError:
            modified_times.append((str(file), 0))
    return short_hash(repr(modified_times))


def _add_unbuilt_inputs(scope: Scope, built_assets: Materializations, keys: set[Key]) -> set[Key]:
    """Return these keys, and the flows upstream of them that no run has materialized yet.

    A flow cannot read a table that does not exist, such as that of a feed with no delivery so far.
    """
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
    """Tell whether to keep waiting for a requested run, which is None if it has not appeared."""
    if not run:
        return time.time() < requested.at + _LAUNCH_SECONDS
    return is_run_alive(instance, run)


def _record_run_result(
    instance: dg.DagsterInstance,
    scope: Scope,
    sources: dict[str, WatchedSource],
    readers: dict[str, Reader],
    pending: PendingDeliveries,
    requested: _RequestedRun,
    run: dg.DagsterRun | None,
) -> None:
    """Note in `pending`, for each source and reader of a run that is over, how its steps fared.

    A source's steps are all that are downstream of it. A reader has only its own, as those below it
    are readers too. Either has succeeded if all its steps did. It was only held up if none of them
    failed, but some were skipped because another's step failed, or in a run that succeeded. In
    every other case it has failed, as when the run crashed or never started.
    """
    step_statuses = read_step_statuses(instance, run.run_id) if run else {}

    def find_statuses(keys: Iterable[Key]) -> set[str]:
        return {step_statuses.get(scope.names.op_name(key), "skipped") for key in keys}

    covered = _find_downstream(scope, sources, readers, list(requested.levels))
    are_skips_explained = "failed" in find_statuses(covered) or bool(run and run.is_success)
    for name, level in requested.levels.items():
        if name in sources:
            statuses = find_statuses(sources[name].downstream)
        elif name in readers:
            statuses = find_statuses([readers[name].subject.node])
        else:
            continue  # An edit of the contracts has removed it since.
        if statuses == {"succeeded"}:
            pending.record_success(name, level)
        elif "failed" not in statuses and are_skips_explained:
            pending.record_held_up(name)
        else:
            pending.record_failure(name, level, requested.contracts, time.time())
