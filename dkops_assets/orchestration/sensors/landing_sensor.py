"""The landing sensor records a materialization for each change that no run of Dagster's has made.

It watches two things. A *source* is a feed, or a table that this location does not write. The
tables that it does write can change too, as by a command in a terminal: see `table_changes.py`.
Each has a *token*, a text that changes with its content. `delivery_sensor.py` starts the runs.
"""

import json
import random
import time
from contextlib import closing
from functools import partial

import dagster as dg

from dkops_assets.engine.session import Engine
from dkops_assets.graph.model import Entity
from dkops_assets.operations.source_tokens import (
    compute_source_token,
    compute_table_token,
    is_history_replaced,
)
from dkops_assets.orchestration.repairs.advice import word_for_ui
from dkops_assets.orchestration.scope import Scope, WatchedSource
from dkops_assets.orchestration.sensors.pending_deliveries import (
    RESTLESS_SECONDS,
    SETTLE_SECONDS,
    SourceWatch,
    to_stored_fields,
)
from dkops_assets.orchestration.sensors.table_changes import TableEvent, TableRecorder
from dkops_assets.orchestration.sensors.tick_budget import TICK_SECONDS, Looks

# The part of a tick in which tokens are read. The rest is for describing what has changed.
_TOKEN_SECONDS = TICK_SECONDS - 10


def build_landing_sensor(scope: Scope) -> dg.SensorDefinition:
    """Return the sensor that watches this location's sources and tables, and records changes."""
    interval = scope.project.settings.environment.sensor_seconds("landing")
    # With long intervals, a change is recorded at once: a second look would come too late.
    patience = RESTLESS_SECONDS if interval < RESTLESS_SECONDS else 0

    @dg.sensor(
        name=scope.qualify_name("landing_sensor"),
        description=(
            "Records a materialization on each source that has a new, complete delivery, "
            "and on each table that has changed outside a run."
        ),
        minimum_interval_seconds=interval,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def landing_sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        engine = Engine(scope.project)
        looks = Looks(partial(word_for_ui, scope), TICK_SECONDS)
        recorder = TableRecorder(context, scope, engine, looks)
        with closing(engine), closing(recorder):
            return _record_changes(context, scope, engine, looks, recorder, patience)

    return landing_sensor


def _record_changes(
    context: dg.SensorEvaluationContext,
    scope: Scope,
    engine: Engine,
    looks: Looks,
    recorder: TableRecorder,
    patience: float,
) -> dg.SensorResult:
    """Return a materialization of each source and table that has changed. This is one tick.

    One that keeps changing is recorded after `patience` seconds. The cursor has a SourceWatch for
    each, by its asset key.
    """
    sources = {source.name: source for source in scope.sources if source.defined_here}
    tables = {
        scope.asset_key(key).to_user_string(): entity
        for key, entity in scope.flows.items()
        if not entity.is_view
    }
    stored = json.loads(context.cursor or "{}")
    watches = {name: SourceWatch(**stored.get(name, {})) for name in (*sources, *tables)}
    tokens = _read_tokens(engine, looks, sources, tables, watches)
    now = time.time()
    for name in tables.keys() & tokens.keys():
        if is_history_replaced(watches[name].seen, tokens[name]):
            watches[name].doubted_at = now
    changed = {
        name for name, token in tokens.items() if watches[name].observe(token, now, patience)
    }

    delivered = [source for name, source in sources.items() if name in changed]
    displays = recorder.describe_sources(delivered)
    events: list[TableEvent] = []
    for source in delivered:
        metadata = {"state": tokens[source.name]} | displays.get(source.name, {})
        events.append(dg.AssetMaterialization(source.asset, metadata=metadata))
    changed_tables = {name: entity for name, entity in tables.items() if name in changed}
    table_events, postponed = recorder.record(changed_tables, watches)
    events += table_events
    for name in postponed:
        watches[name].postpone(now - patience)

    reason = looks.log_problems(context.log)
    if not reason and not events:
        reason = "Nothing new has landed."
    return dg.SensorResult(
        asset_events=list(events),
        skip_reason=reason or None,
        cursor=json.dumps({name: to_stored_fields(watch) for name, watch in watches.items()}),
    )


def _read_tokens(
    engine: Engine,
    looks: Looks,
    sources: dict[str, WatchedSource],
    tables: dict[str, Entity],
    watches: dict[str, SourceWatch],
) -> dict[str, str | None]:
    """Return the token of each source and table that answers in time. None is that of no data."""
    works = {
        name: partial(compute_source_token, engine, source.entity, SETTLE_SECONDS)
        for name, source in sources.items()
    }
    # If the time does not reach to all tables, it must not be the same ones that are left out.
    for name in random.sample(list(tables), len(tables)):
        works[name] = partial(compute_table_token, engine, tables[name], watches[name].seen)
    tokens = looks.take(works, _TOKEN_SECONDS)
    for name in sources:
        if tokens.get(name):
            tokens[name] = engine.settings.redact(str(tokens[name]))
    return tokens
