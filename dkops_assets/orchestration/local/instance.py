"""The Dagster instance in which `dkops run` and `dkops dev` keep their history."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import dagster as dg
import sqlalchemy
from dagster._core.storage.event_log import SqliteEventLogStorage
from dagster._core.storage.sqlite import SQLITE_BUSY_TIMEOUT_SECONDS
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
            if config.exists() and config.read_text() == _CONFIG:
                overrides["event_log_storage"] = {
                    "module": __name__,
                    "class": ConnectedEventLog.__name__,
                    "config": {"base_dir": str(home / "history" / "runs")},
                }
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


class ConnectedEventLog(SqliteEventLogStorage):
    """Dagster's default event log, on the same files. The original connects anew, and syncs, for each event."""

    def __init__(self, base_dir: str, inst_data: Any = None) -> None:
        self._engines: dict[str, sqlalchemy.Engine] = {}
        super().__init__(base_dir, inst_data)

    @classmethod
    def from_config_value(cls, inst_data: Any, config_value: Any) -> "ConnectedEventLog":
        return cls(inst_data=inst_data, **config_value)

    @contextmanager
    def _connect(self, shard: str) -> Iterator[sqlalchemy.Connection]:
        if shard not in self._engines:
            with super()._connect(shard):  # creates the database
                pass
            url = self.conn_string_for_shard(shard)
            engine = sqlalchemy.create_engine(
                url, connect_args={"timeout": SQLITE_BUSY_TIMEOUT_SECONDS}
            )
            sqlalchemy.event.listen(
                engine, "connect", lambda made, _: made.execute("PRAGMA synchronous=NORMAL")
            )
            self._engines[shard] = engine
        with self._engines[shard].begin() as connection:
            yield connection

    def dispose(self) -> None:
        for engine in self._engines.values():
            engine.dispose()
        super().dispose()
