"""The programs that a workload compares. Each such *side* has its own project, Landing and lake."""

import json
import os
import shlex
import shutil
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
from deltalake import DeltaTable, QueryBuilder

from benchmarks.commands import BenchmarkError, Finished, execute
from benchmarks.contracts import Feed, write_files, write_project
from benchmarks.data import format_day
from benchmarks.folders import build_once, copy_lake, digest_files, discard, read_stamp
from dkops_assets import load_project
from dkops_assets.engine.conf import LOOPBACK, build_project_conf
from dkops_assets.engine.jvm.jars import fetch_project_jars
from dkops_assets.storage.files import Storage

_HERE = Path(__file__).resolve().parent
_JOBS = _HERE / "jobs"
_REPOSITORY = _HERE.parent
_STATE_FOLDERS = (".lake", ".dkops")
_DKOPS_PACKAGES = ("DKOps[local]==0.3.6",)
# dbt-core 1.11 and later download a binary while they install.
_DLT_PACKAGES = (
    "dlt==1.31.0",
    "dbt-core==1.10.23",
    "dbt-duckdb==1.12.0",
    "duckdb==2.0.1",
    "pyarrow==27.0.0",
)


class Side(ABC):
    """A program that loads feeds.

    Args:
        root: The folder of the side's project, which is written there.
        feeds: What the project loads.
        work: The folder in which sides keep the environments that they install.
    """

    name: str
    stores_comments = False

    def __init__(self, root: Path, feeds: Sequence[Feed], work: Path) -> None:
        self.root = root
        self.feeds = feeds
        self._saved = root.with_name(f"{root.name}-saved")
        write_project(root, feeds)

    @abstractmethod
    def run(self, day: int = 1, new_files: str = "*") -> Finished:
        """Load what has landed, as far as the feeds go.

        Args:
            day: The date of the run, for the sides that can be told one.
            new_files: A glob of the files to read, for the sides that keep no record of what they
                have loaded.
        """

    @abstractmethod
    def _list_code(self) -> Iterable[Path]:
        """List the files that decide what a run leaves."""

    def open_table(self, tier: str, feed: Feed) -> DeltaTable:
        return DeltaTable(self.root / ".lake" / tier / feed.name)

    def read_rows(self, tier: str, feed: Feed) -> pa.RecordBatchReader:
        # Only the query engine of `deltalake` reads deletion vectors.
        query = QueryBuilder().register("stored", self.open_table(tier, feed))
        return pa.RecordBatchReader.from_stream(query.execute("SELECT * FROM stored"))

    def land(self, feed: Feed, files: Sequence[Path]) -> None:
        """Make these the only files in a feed's Landing.

        A file that is there already is not touched, and none is linked: a new ctime would make a
        run read it again.
        """
        folder = self.root / "landing" / feed.name
        folder.mkdir(parents=True, exist_ok=True)
        wanted = set(map(_identify_file, files))
        for landed in folder.iterdir():
            if _identify_file(landed) not in wanted:
                landed.unlink()
        for file in files:
            if not (folder / file.name).exists():
                shutil.copy2(file, folder)

    def empty(self) -> None:
        """Delete the lake, and all that the side remembers of earlier runs."""
        for name in _STATE_FOLDERS:
            discard(self.root / name)

    def save_state(
        self, build: Callable[[], object], files: Sequence[Path], accept_stale: bool
    ) -> None:
        """Save the lake that `build` leaves, for `restore`.

        Nothing is built if the same code has already saved a lake from the same files.

        Args:
            build: Lands files and loads them into the empty lake.
            files: The files that `build` loads.
            accept_stale: Keep a saved lake even if the side's code has changed since.
        """

        def build_and_copy(folder: Path) -> None:
            print(f"  Building the lake of {self.root}", file=sys.stderr, flush=True)
            self.empty()
            build()
            _copy_state(self.root, folder)

        inputs = repr(
            [str(self.root), digest_files([_HERE / "contracts.py"]), *map(_identify_file, files)]
        )
        stamp = f"{inputs} {digest_files(self._list_code())}"
        saved_stamp = read_stamp(self._saved) or ""
        if accept_stale and saved_stamp != stamp and saved_stamp.startswith(inputs):
            print(
                f"  The lake of {self.root} was built by other code.", file=sys.stderr, flush=True
            )
            return
        build_once(self._saved, stamp, build_and_copy)

    def restore(self) -> None:
        """Put the saved lake back where it was built, since its state may hold absolute paths."""
        self.empty()
        _copy_state(self._saved, self.root)


class Ours(Side):
    """`dkops run`, with default settings."""

    name = "ours"
    stores_comments = True
    code = _REPOSITORY

    def run(self, day: int = 1, new_files: str = "*") -> Finished:
        return self._run_expecting("written", day, {})

    def run_idle(self) -> Finished:
        """Run with nothing new. There is no Java to find, so a run that wants a JVM fails."""
        return self._run_expecting("unchanged", 1, {"JAVA_HOME": str(self.root / "no-java")})

    def run_days(self, files: Sequence[Path]) -> None:
        """Land and load one file a day from day 1, each in its own run, all in one process."""
        [feed] = self.feeds
        self.land(feed, [])
        order = {
            "feed": feed.name,
            "files": {format_day(day): str(file) for day, file in enumerate(files, 1)},
        }
        _run_job(sys.executable, "daily_runs.py", order, self.root, {"PYTHONPATH": str(self.code)})

    def call(
        self, *arguments: str, variables: dict[str, str] | None = None, on_terminal: bool = False
    ) -> Finished:
        """Call the `dkops` command in this side's project."""
        program = Path(sys.executable).with_name("dkops")
        variables = {"PYTHONPATH": str(self.code)} | (variables or {})
        return execute([program, *arguments], self.root, variables, on_terminal)

    def find_engine(self) -> int | None:
        """Return the process id of the project's warm engine, if one is running."""
        return json.loads(self.call("engine", "status", "--json").output).get("pid")

    def open_table(self, tier: str, feed: Feed) -> DeltaTable:
        project = load_project(self.root)
        location = project.entity(f"{tier}_{feed.name}").place.location
        storage = Storage(project.settings.environment.storage_options)
        return DeltaTable(location, storage_options=storage.delta_options(location))

    def open_quarantine(self, feed: Feed) -> DeltaTable:
        return DeltaTable(load_project(self.root).entity(f"bronze_{feed.name}").quarantine.location)

    def _run_expecting(self, status: str, day: int, variables: dict[str, str]) -> Finished:
        """Call `dkops run`, and raise BenchmarkError unless every asset ends with `status`."""
        finished = self.call("run", "--json", "--date", format_day(day), variables=variables)
        statuses = {asset["status"] for asset in json.loads(finished.output)["assets"]}
        if statuses != {status}:
            raise BenchmarkError(
                f"Every asset of {self.root} should be {status}, and they are {sorted(statuses)}."
            )
        return finished

    def _list_code(self) -> Iterable[Path]:
        return (self.code / "dkops_assets").rglob("*.py")


class Commit(Ours):
    """This product as it was at a commit, with the libraries that are installed now.

    Its figures are never stored.
    """

    name = "the commit"

    def __init__(self, root: Path, feeds: Sequence[Feed], work: Path, commit: str) -> None:
        super().__init__(root, feeds, work)
        git = ["git", "-C", _REPOSITORY]
        commit_id = execute([*git, "rev-parse", "--verify", commit], root).output.strip()

        def unpack(home: Path) -> None:
            archive = home / "code.tar"
            execute([*git, "archive", "--output", archive, commit_id, "dkops_assets"], home)
            execute(["tar", "xf", archive], home)

        self.code = build_once(work / "commit", commit_id, unpack)


class Floor(Side):
    """Hand-written Spark for one feed, with the Spark settings that this product would use."""

    name = "floor"

    def run(self, day: int = 1, new_files: str = "*") -> Finished:
        project = load_project(self.root)
        [feed] = self.feeds
        order = {
            "conf": build_project_conf(project, fetch_project_jars(project)),
            "name": feed.name,
            "format": feed.format,
            "schema": ", ".join(f"{name} {kind}" for name, kind in feed.columns.items()),
            "files": new_files,
            "date": format_day(day),
            "cdc": feed.is_cdc,
        }
        return _run_job(
            sys.executable, "floor.py", order, self.root, {"PYTHONPATH": str(_REPOSITORY)}
        )

    def _list_code(self) -> Iterable[Path]:
        return [_JOBS / "floor.py"]


class Limit(Side):
    """Hand-written DuckDB and `deltalake`, for CSV feeds."""

    name = "limit"

    def run(self, day: int = 1, new_files: str = "*") -> Finished:
        feeds = [
            {
                "name": feed.name,
                "columns": _type_for_duckdb(feed),
                "last_tier": feed.last_tier,
                "cdc": feed.is_cdc,
            }
            for feed in self.feeds
        ]
        order = {"feeds": feeds, "files": new_files, "date": format_day(day)}
        return _run_job(sys.executable, "limit.py", order, self.root, {})

    def _list_code(self) -> Iterable[Path]:
        return [_JOBS / "limit.py"]


class Dkops(Side):
    """DKOps in an environment of its own, on the same contract files.

    It takes its date from the clock.
    """

    name = "DKOps"
    stores_comments = True

    def __init__(self, root: Path, feeds: Sequence[Feed], work: Path) -> None:
        super().__init__(root, feeds, work)
        self._programs = _install_environment(work / "dkops", _DKOPS_PACKAGES)
        self._ivy = work / "dkops-jars"
        build_once(self._ivy, " ".join(_DKOPS_PACKAGES), self._download_jars)

    def run(self, day: int = 1, new_files: str = "*") -> Finished:
        return self._call_python(_JOBS / "dkops_pipeline.py")

    def _download_jars(self, _: Path) -> None:
        """Start DKOps once.

        Its first start downloads Delta's jars, which no timed run should pay for.
        """
        self._call_python(
            "-c", "from DKOps.launcher import Launcher; Launcher('config/config.json').spark.stop()"
        )

    def _call_python(self, *arguments: object) -> Finished:
        """Run Python with DKOps' settings, but on loopback, with no UI, and our heap, not 1 GB."""
        conf = {
            "spark.driver.host": LOOPBACK,
            "spark.driver.bindAddress": LOOPBACK,
            "spark.driver.memory": "4g",
            "spark.ui.enabled": "false",
            "spark.jars.ivy": self._ivy,
        }
        python = self._programs / "python"
        options = []
        for key, value in conf.items():
            options += ["--conf", f"{key}={value}"]
        variables = {
            "SPARK_LOCAL_IP": LOOPBACK,
            "PYSPARK_PYTHON": str(python),
            "PYSPARK_SUBMIT_ARGS": shlex.join([*options, "pyspark-shell"]),
        }
        return execute([python, *arguments], self.root, variables)

    def _list_code(self) -> Iterable[Path]:
        return [_JOBS / "dkops_pipeline.py"]


class DltWithDbt(Side):
    """dlt loads CSV feeds into a DuckDB file, where dbt-duckdb builds any Silver and Gold."""

    name = "dlt with dbt"

    def __init__(self, root: Path, feeds: Sequence[Feed], work: Path) -> None:
        super().__init__(root, feeds, work)
        self._programs = _install_environment(work / "dlt", _DLT_PACKAGES)
        self._database = root / ".lake" / "lake.duckdb"
        self._has_models = any(feed.last_tier == "gold" for feed in feeds)
        if self._has_models:
            write_files(root / "dbt", self._describe_dbt_project())

    def run(self, day: int = 1, new_files: str = "*") -> Finished:
        variables = {
            "DLT_DATA_DIR": str(self.root / ".lake" / "dlt"),
            "RUNTIME__DLTHUB_TELEMETRY": "false",
            "DBT_SEND_ANONYMOUS_USAGE_STATS": "false",
            "DBT_VERSION_CHECK": "false",
            "DO_NOT_TRACK": "1",
        }
        self._database.parent.mkdir(exist_ok=True)
        order = {
            "database": str(self._database),
            "feeds": {feed.name: _type_for_duckdb(feed) for feed in self.feeds},
        }
        finished = _run_job(
            self._programs / "python", "dlt_pipeline.py", order, self.root, variables
        )
        if self._has_models:
            dbt_run = execute([self._programs / "dbt", "run"], self.root / "dbt", variables)
            finished.seconds += dbt_run.seconds
        return finished

    def read_rows(self, tier: str, feed: Feed) -> pa.RecordBatchReader:
        table = f"bronze.{feed.name}" if tier == "bronze" else f"{tier}_{feed.name}"
        with duckdb.connect(self._database, read_only=True) as database:
            return database.sql(f"FROM {table}").to_arrow_table().to_reader()

    def _describe_dbt_project(self) -> dict[str, Any]:
        """Return the content of each file of the dbt project, by its path."""
        output = {"type": "duckdb", "path": str(self._database), "threads": os.cpu_count()}
        source = {"name": "bronze", "tables": [{"name": feed.name} for feed in self.feeds]}
        files: dict[str, Any] = {
            "dbt_project.yml": {
                "name": "orders",
                "profile": "orders",
                "flags": {"send_anonymous_usage_stats": False},
            },
            "profiles.yml": {"orders": {"target": "local", "outputs": {"local": output}}},
            "models/sources.yml": {"version": 2, "sources": [source]},
        }
        for feed in self.feeds:
            for tier in ("silver", "gold"):
                model = (_JOBS / f"dbt_{tier}.sql").read_text()
                files[f"models/{tier}_{feed.name}.sql"] = model.replace("FEED", feed.name)
        return files

    def _list_code(self) -> Iterable[Path]:
        return [_JOBS / "dlt_pipeline.py", *_JOBS.glob("dbt_*.sql")]


def _run_job(
    python: object, script: str, order: dict[str, Any], root: Path, variables: dict[str, str]
) -> Finished:
    """Run a script of `jobs/` in the project at `root`.

    The script gets `order` as JSON, in its only argument.
    """
    return execute([python, _JOBS / script, json.dumps(order)], root, variables)


def _install_environment(home: Path, packages: Sequence[str]) -> Path:
    """Return the `bin` folder of a virtual environment that has the packages."""

    def install(_: Path) -> None:
        print(f"  Installing {', '.join(packages)} in {home}", file=sys.stderr, flush=True)
        execute([sys.executable, "-m", "venv", home / "venv"], home)
        execute([home / "venv/bin/python", "-m", "pip", "install", "--quiet", *packages], home)

    return build_once(home, " ".join(packages), install) / "venv/bin"


def _type_for_duckdb(feed: Feed) -> dict[str, str]:
    """Return a feed's columns with DuckDB's types.

    Spark's TIMESTAMP is an instant, which DuckDB calls TIMESTAMPTZ.
    """
    return {name: kind.replace("TIMESTAMP", "TIMESTAMPTZ") for name, kind in feed.columns.items()}


def _identify_file(file: Path) -> tuple[str, int, int]:
    """Return a file's name, size and modification time, which a landed copy shares."""
    status = file.stat()
    return file.name, status.st_size, status.st_mtime_ns


def _copy_state(source: Path, target: Path) -> None:
    """Copy a project's lake, and what it remembers of earlier runs, to another folder."""
    for name in _STATE_FOLDERS:
        if (source / name).exists():
            copy_lake(source / name, target / name)
