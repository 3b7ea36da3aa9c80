"""Opens the Dagster instance in which `dkops run` and `dkops dev` keep their history."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import dagster as dg
from filelock import FileLock

from dkops_assets.contracts.settings import Settings
from dkops_assets.errors import DkopsError, EngineError

_DAGSTER_YAML = (
    "# Written once by dkops, and yours to change. There are no pool limits: "
    "on one host, each table's lock is enough.\n"
    "telemetry: {enabled: false}\n"
    "nux: {enabled: false}\n"
    "run_coordinator: {module: dagster._core.run_coordinator, class: DefaultRunCoordinator}\n"
    "retention:\n"
    "  sensor: {purge_after_days: {skipped: 1, failure: 30, success: 30}}\n"
)
_NO_COMPUTE_LOGS = {
    "module": "dagster._core.storage.noop_compute_log_manager",
    "class": "NoOpComputeLogManager",
}


def find_dagster_home(settings: Settings) -> Path:
    """Return the instance's folder: DAGSTER_HOME if it is set, else one in `.dkops/`."""
    chosen = os.environ.get("DAGSTER_HOME")
    if chosen:
        return Path(chosen).expanduser().resolve()
    return settings.home / "dagster"


@contextmanager
def open_instance(settings: Settings) -> Iterator[dg.DagsterInstance]:
    """Open the project's Dagster instance for use in this process, and create it if need be.

    The output of its steps stays on the terminal, and is not captured by helper processes.

    Raises:
        EngineError: The instance's folder or databases cannot be opened.
    """
    home = find_dagster_home(settings)
    try:
        instance = _load_or_create_instance(home)
    except DkopsError:
        raise
    except Exception as error:  # Dagster, YAML, SQLAlchemy and the file system each have their own.
        cause = str(error).strip().partition("\n")[0]
        raise EngineError(
            f"Dagster's run history in {home} cannot be opened: {cause}\n"
            "Mend or delete that folder, which holds no table's data, "
            "or set DAGSTER_HOME to another."
        ) from error
    with instance:
        yield instance


def _load_or_create_instance(home: Path) -> dg.DagsterInstance:
    """Return the instance in a folder. Only a folder that the user did not choose is configured."""
    home.mkdir(parents=True, exist_ok=True)
    config_file = home / "dagster.yaml"
    overrides = {"compute_logs": _NO_COMPUTE_LOGS, "telemetry": {"enabled": False}}
    # Dagster's databases do not survive being created by two processes at once.
    with FileLock(home / "create.lock"):
        if not os.environ.get("DAGSTER_HOME") and not config_file.exists():
            config_file.write_text(_DAGSTER_YAML)
        instance = dg.DagsterInstance.local_temp(str(home), overrides)
        # A database is created on first use, so these two are used while the lock is held.
        instance.get_runs(limit=1)
        instance.all_instigator_state()
    return instance
