"""The Dagster instance in which `dkops run` and `dkops dev` keep their history."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import dagster as dg
from filelock import FileLock

from dkops_assets.contracts.settings import Settings
from dkops_assets.errors import DkopsError, EngineError

_CONFIG = """\
# Written once by dkops, and yours to change. There are no pool limits: on one host, each table's lock is enough.
telemetry: {enabled: false}
nux: {enabled: false}
run_coordinator: {module: dagster._core.run_coordinator, class: DefaultRunCoordinator}
retention:
  sensor: {purge_after_days: {skipped: 1, failure: 30, success: 30}}
"""
_NO_COMPUTE_LOGS = {
    "module": "dagster._core.storage.noop_compute_log_manager",
    "class": "NoOpComputeLogManager",
}


def dagster_home(settings: Settings) -> Path:
    chosen = os.environ.get("DAGSTER_HOME")
    return Path(chosen).expanduser().resolve() if chosen else settings.home / "dagster"


@contextmanager
def open_instance(settings: Settings) -> Iterator[dg.DagsterInstance]:
    """For use in this process: its steps' output stays on the terminal, and is not captured by helper processes."""
    home = dagster_home(settings)
    config, overrides = (
        home / "dagster.yaml",
        {"compute_logs": _NO_COMPUTE_LOGS, "telemetry": {"enabled": False}},
    )
    try:
        home.mkdir(parents=True, exist_ok=True)
        with FileLock(
            home / "create.lock"
        ):  # Dagster's databases do not survive being created twice at once
            if not os.environ.get("DAGSTER_HOME") and not config.exists():
                config.write_text(_CONFIG)
            instance = dg.DagsterInstance.local_temp(str(home), overrides)
            instance.get_runs(limit=1)
            instance.all_instigator_state()
    except DkopsError:
        raise
    except Exception as error:  # Dagster, YAML, SQLAlchemy and the file system each have their own
        cause = str(error).strip().partition("\n")[0]
        raise EngineError(
            f"Dagster's run history in {home} cannot be opened: {cause}\n"
            "Mend or delete that folder, which holds no table's data, or set DAGSTER_HOME to another."
        ) from error
    with instance:
        yield instance
