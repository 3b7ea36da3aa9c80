"""Prints the seconds of a tick of the landing sensor that finds nothing new."""

import sys
import time

import dagster as dg

from dkops_assets import build_definitions

definitions = build_definitions(".")
sensor = next(sensor for sensor in definitions.sensors if sensor.name.endswith("landing_sensor"))
cursor, deliveries = None, []
with dg.DagsterInstance.ephemeral() as instance:
    for _ in range(3):  # it sees the files, sees them hold still, and then has nothing to do
        with dg.build_sensor_context(instance=instance, cursor=cursor, definitions=definitions) as context:
            began = time.perf_counter()
            tick = sensor.evaluate_tick(context)
            seconds = time.perf_counter() - began
        cursor = tick.cursor
        deliveries.append(len(tick.asset_events))
if deliveries != [0, 1, 0]:
    sys.exit(
        f"The sensor should record one delivery, on its second tick, and recorded {deliveries}: {tick.skip_message}"
    )
print(seconds)
