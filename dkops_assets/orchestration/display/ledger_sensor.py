"""The ledger sensor keeps each Landing asset's deliveries and periods true to its feed's ledger.

A ledger changes by many doors: a run that succeeds or fails, a repair job, a terminal. The sensor
therefore watches the file that holds the ledger, and reads the ledger only when that has changed.
"""

import json
import time
from contextlib import closing
from datetime import UTC, datetime
from functools import partial

import dagster as dg

from dkops_assets.engine.session import Engine
from dkops_assets.errors import DkopsError
from dkops_assets.graph.model import Entity
from dkops_assets.orchestration.display.landing import read_landing_display, update_landing
from dkops_assets.orchestration.display.partitions import find_calendar
from dkops_assets.orchestration.names import short_hash
from dkops_assets.orchestration.repairs.advice import word_for_ui
from dkops_assets.orchestration.scope import Scope
from dkops_assets.orchestration.sensors.history import read_last_materializations
from dkops_assets.orchestration.sensors.tick_budget import TICK_SECONDS, TimeBudget
from dkops_assets.state.store import stat_visible_state

_MOST_PERIODS_A_TICK = 200
# A run records why it refused a delivery after it has saved the ledger. So a ledger is read again
# once it is this old.
_SETTLE_SECONDS = 10


def build_ledger_sensor(scope: Scope) -> dg.SensorDefinition:
    """Return the sensor that shows each feed's deliveries and periods on its Landing asset."""

    @dg.sensor(
        name=scope.qualify_name("ledger_sensor"),
        description="Shows each feed's deliveries and periods on its Landing asset. Starts no run.",
        minimum_interval_seconds=scope.project.settings.environment.sensor_seconds("landing"),
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def ledger_sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        with closing(Engine(scope.project)) as engine:
            return _update_feeds(context, scope, engine)

    return ledger_sensor


def _update_feeds(
    context: dg.SensorEvaluationContext, scope: Scope, engine: Engine
) -> dg.SensorResult:
    """Bring the Landing assets up to date in turn, until the time is up: the sensor's tick.

    The cursor has, under "shown", what each asset was last brought up to date with: a token of the
    ledger, and the asset's last materialization then. Under "start" is the first feed to look at.
    """
    instance = context.instance
    feeds = {
        scope.names.landing_key(entity): entity
        for entity in scope.flows.values()
        if entity.kind.ingest
    }
    assets = list(feeds)
    cursor = json.loads(context.cursor or "{}")
    shown = cursor.get("shown", {})
    start = cursor.get("start", 0)
    last_events = _read_last_event_ids(instance, assets)
    budget = TimeBudget(TICK_SECONDS)
    periods_left = _MOST_PERIODS_A_TICK
    updated = []
    problems = []
    for position in range(start, start + len(assets)):
        asset = assets[position % len(assets)]
        name = asset.to_user_string()
        try:
            token = budget.run(partial(_compute_ledger_token, engine, feeds[asset]))
            if shown.get(name) == [token, last_events.get(asset)]:
                continue
            display = budget.run(partial(read_landing_display, engine, feeds[asset]))
        except DkopsError as error:
            problems.append(word_for_ui(scope, f"{name} cannot be updated: {error}"))
            continue
        except TimeoutError:
            problems.append(f"The time was up at {name}. The next tick starts after it.")
            start = (position + 1) % len(assets)
            break
        periods_left -= update_landing(instance, asset, display, periods_left)
        updated.append(name)
        if not periods_left:  # This feed may have more, so it does not count as shown.
            start = (position + 1) % len(assets)
            break
        shown[name] = [token, _read_last_event_ids(instance, [asset]).get(asset)]

    for problem in problems:
        context.log.warning(problem)
    summary = f"Feeds that are now shown afresh: {len(updated):,}."
    return dg.SensorResult(
        skip_reason="\n".join(problems) or (summary if updated else "No ledger has changed."),
        cursor=json.dumps({"shown": shown, "start": start}),
    )


def _compute_ledger_token(engine: Engine, entity: Entity) -> str:
    """Return a text that changes with a feed's ledger, its calendar and its present period."""
    engine.project.require_loaded(entity)
    with engine.errors():
        file = stat_visible_state(engine, entity)
    parts: list[object] = [file, file and time.time() > file.modified + _SETTLE_SECONDS]
    calendar = find_calendar(engine.project, entity)
    if calendar:
        assert entity.ingestion
        contract = entity.ingestion
        present = calendar.find_period(datetime.now(UTC))
        parts += [present, str(calendar.zone), contract.expect, contract.source.columns_from_path]
    return short_hash(repr(parts))


def _read_last_event_ids(
    instance: dg.DagsterInstance, assets: list[dg.AssetKey]
) -> dict[dg.AssetKey, int]:
    """Return the id of the last materialization of each of these assets that has one."""
    events = read_last_materializations(instance, assets)
    return {asset: event.storage_id for asset, event in events.items()}
