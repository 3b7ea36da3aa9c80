"""The ledger sensor keeps each Landing asset's deliveries and periods true to its feed's ledger.

A ledger changes by many doors: a run that succeeds or fails, a repair job, a terminal. The sensor
therefore watches the file that holds the ledger, and reads the ledger only when that has changed.

It is apart from the landing sensor, which watches what there is to load, so that showing a long
ledger never delays a load, and so that an operator can stop it and still have files loaded.
"""

import json
import random
import time
from contextlib import closing
from datetime import UTC, datetime
from functools import cache, partial

import dagster as dg

from dkops_assets.engine.session import Engine
from dkops_assets.graph.model import Entity
from dkops_assets.orchestration.display.landing import (
    LandingDisplay,
    read_landing_display,
    update_landing,
)
from dkops_assets.orchestration.display.partitions import find_calendar
from dkops_assets.orchestration.names import short_hash
from dkops_assets.orchestration.repairs.advice import word_for_ui
from dkops_assets.orchestration.scope import Scope
from dkops_assets.orchestration.sensors.history import read_last_materializations
from dkops_assets.orchestration.sensors.tick_budget import TICK_SECONDS, Looks
from dkops_assets.state.store import stat_visible_state

_MOST_PERIODS_A_TICK = 200
# The part of a tick in which tokens are read. The rest is for the ledgers that have changed.
_TOKEN_SECONDS = TICK_SECONDS / 2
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
    """Bring the Landing assets up to date, as many as the time allows. This is one tick.

    The cursor has, by asset key, what each asset was last brought up to date with: a token of the
    ledger, and the id of the asset's last materialization then.
    """
    deadline = time.monotonic() + TICK_SECONDS
    looks = Looks(partial(word_for_ui, scope), TICK_SECONDS)
    entities = [entity for entity in scope.flows.values() if entity.kind.ingest]
    # If the time does not reach to all feeds, it must not be the same ones that are left out.
    random.shuffle(entities)
    feeds = {scope.names.landing_key(entity).to_user_string(): entity for entity in entities}
    assets = {name: scope.names.landing_key(entity) for name, entity in feeds.items()}
    shown = json.loads(context.cursor or "{}")
    works = {name: partial(_compute_ledger_token, engine, entity) for name, entity in feeds.items()}
    tokens = looks.take(works, _TOKEN_SECONDS)
    last_events = _read_last_event_ids(context.instance, list(assets.values()))
    outdated = [
        name for name in tokens if shown.get(name) != [tokens[name], last_events.get(assets[name])]
    ]
    load_contracts = cache(scope.current_contracts.load)

    def read_display(name: str) -> LandingDisplay:
        return read_landing_display(engine, feeds[name], load_contracts())

    periods_left = _MOST_PERIODS_A_TICK
    updated = 0
    for name in outdated:
        if time.monotonic() > deadline:
            break
        display = looks.take({name: partial(read_display, name)}).get(name)
        if not display:
            continue
        asset = assets[name]
        periods_left -= update_landing(context, asset, display, periods_left)
        updated += 1
        if not periods_left:  # This feed may have more, so it does not count as shown.
            break
        shown[name] = [tokens[name], _read_last_event_ids(context.instance, [asset]).get(asset)]

    summary = f"Feeds that are now shown afresh: {updated:,}."
    if not outdated:
        summary = "No ledger has changed."
    return dg.SensorResult(
        skip_reason=looks.log_problems(context.log) or summary,
        cursor=json.dumps({name: shown[name] for name in sorted(feeds) if name in shown}),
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
