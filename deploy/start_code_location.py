"""Fails the runs that died with the last code location, and then becomes `dagster api grpc`.

The code location executes runs as its child processes, so they end with its container. Dagster does
not notice that. Such a run would stay "started" and keep its table's slot, and the delivery sensor
would wait for it. Once the run has failed, the sensor starts another.

The arguments are passed on to `dagster api grpc`.
"""

import os
import sys

import dagster as dg

# The `location_name` in workspace.yaml.
LOCATION = "lake"


def fail_abandoned_runs(instance: dg.DagsterInstance) -> None:
    """Mark as failed each unfinished run that was handed to this code location.

    A queued run has not been handed over yet, and a `dkops run` belongs to no location.
    """
    status = dg.DagsterRunStatus
    unfinished = dg.RunsFilter(statuses=[status.STARTING, status.STARTED, status.CANCELING])
    for run in instance.get_runs(unfinished):
        origin = run.remote_job_origin
        if origin and origin.location_name == LOCATION:
            instance.report_run_failed(run, "The code location stopped before this run had ended.")


if __name__ == "__main__":
    with dg.DagsterInstance.get() as instance:
        fail_abandoned_runs(instance)
    os.execvp("dagster", ["dagster", "api", "grpc", *sys.argv[1:]])
