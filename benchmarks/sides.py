"""This product, its first release, DKOps, the floor and the limit. Each has a project and a lake of its own."""

import json
import os
import shlex
import subprocess
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import dkops_assets
from benchmarks.commands import BenchmarkError, Finished, execute
from benchmarks.contracts import Feed, write_project
from benchmarks.data import date_of
from benchmarks.folders import copy_tree, digest_of, discard, kept
from dkops_assets import load_project
from dkops_assets.engine.conf import LOOPBACK, project_conf
from dkops_assets.engine.jars import project_jars

_HERE = Path(__file__).parent
JOBS = _HERE / "jobs"
REPOSITORY = _HERE.parent
FIRST_RELEASE = "e757f68"
DKOPS_RELEASE = "DKOps[local]==0.3.6"
_STATE = (".lake", ".dkops")


class Side(ABC):
    def __init__(self, root: Path, feeds: Sequence[Feed]) -> None:
        self.root, self.feeds = root, feeds
        self._saved = root.with_name(f"{root.name}-saved")
        write_project(root, feeds)

    @abstractmethod
    def run(self, day: int = 1) -> Finished:
        """Loads what has landed, as far as the feeds go."""

    @abstractmethod
    def _code(self) -> Iterable[Path]:
        """The files that decide what a run leaves."""

    def location(self, tier: str, feed: Feed) -> str:
        return str(self.root / ".lake" / tier / feed.name)

    def land(self, feed: Feed, *files: Path) -> None:
        (folder := self.root / "landing" / feed.name).mkdir(parents=True, exist_ok=True)
        for file in files:
            os.link(file, folder / file.name)

    def land_only(self, files: Sequence[Sequence[Path]]) -> None:
        """Replaces Landing with a list of files for each feed."""
        discard(self.root / "landing")
        for feed, its_files in zip(self.feeds, files, strict=True):
            self.land(feed, *its_files)

    def empty(self) -> None:
        for name in _STATE:
            discard(self.root / name)

    def prepare(self, build: Callable[[], object]) -> None:
        """Saves the state that `build` leaves, unless the same code has saved one already."""

        def save(folder: Path) -> None:
            self.empty()
            build()
            self._copy(self.root, folder)

        kept(self._saved, self._stamp(), save)

    def save(self) -> None:
        """Saves the present state, which spares a later `prepare` its run."""
        discard(self._saved)
        kept(self._saved, self._stamp(), lambda folder: self._copy(self.root, folder))

    def restore(self) -> None:
        """To the same place, since state may hold absolute paths."""
        self.empty()
        self._copy(self._saved, self.root)

    def _copy(self, source: Path, target: Path) -> None:
        for name in _STATE:
            if (source / name).exists():
                copy_tree(source / name, target / name)

    def _stamp(self) -> str:
        shared = (_HERE / name for name in ("data.py", "contracts.py", "scenes.py"))
        return f"{self.root} {digest_of([*shared, *self._code()])}"


class Ours(Side):
    def command(self, *arguments: str, variables: dict[str, str] | None = None) -> Finished:
        return execute(
            [Path(sys.executable).with_name("dkops"), *arguments], self.root, self._variables() | (variables or {})
        )

    @contextmanager
    def warm(self) -> Iterator[None]:
        line, pipe = [sys.executable, JOBS / "warm_engine.py"], subprocess.PIPE
        with subprocess.Popen(line, cwd=self.root, env=os.environ | self._variables(), stdin=pipe, stdout=pipe) as job:
            if not job.stdout or not job.stdout.readline():
                raise BenchmarkError(f"The warm engine of {self.root} did not start.")
            yield

    def _variables(self) -> dict[str, str]:
        return {}

    def run(self, day: int = 1) -> Finished:
        return self._run(day, "written")

    def run_idle(self) -> Finished:
        """With no Java to find, a run that wants a JVM fails."""
        return self._run(1, "unchanged", {"JAVA_HOME": str(self.root / "no-java")})

    def location(self, tier: str, feed: Feed) -> str:
        return str(load_project(self.root).entity(f"{tier}_{feed.name}").place.location)

    def _run(self, day: int, expected: str, variables: dict[str, str] | None = None) -> Finished:
        finished = self.command("run", "--json", "--date", date_of(day), variables=variables)
        if (statuses := {asset["status"] for asset in json.loads(finished.output)["assets"]}) != {expected}:
            raise BenchmarkError(f"Every asset of {self.root} should be {expected}, and they are {sorted(statuses)}.")
        return finished

    def _code(self) -> Iterable[Path]:
        return Path(dkops_assets.__file__).parent.rglob("*.py")


class Release(Ours):
    """The first release's code, from this repository's history, with today's libraries."""

    def __init__(self, root: Path, feeds: Sequence[Feed], work: Path) -> None:
        super().__init__(root, feeds)
        self._home = kept(work / "release", f"{FIRST_RELEASE} with its example", _unpack_release)
        self.example = self._home / "contracts"  # today's has keys that the release does not know

    def _variables(self) -> dict[str, str]:
        return {"PYTHONPATH": str(self._home)}

    def _code(self) -> Iterable[Path]:
        return self._home.rglob("*.py")


def _unpack_release(home: Path) -> None:
    execute(
        ["git", "-C", REPOSITORY, "archive", "--output", home / "code.tar", FIRST_RELEASE, "dkops_assets", "contracts"],
        home,
    )
    execute(["tar", "xf", "code.tar"], home)


class Floor(Side):
    """Has one feed. The harness works out our Spark settings for it, and tells it which files are new."""

    def run(self, day: int = 1, files: str = "*") -> Finished:
        project, (feed,) = load_project(self.root), self.feeds
        order = {
            "conf": project_conf(project, project_jars(project)),
            "name": feed.name,
            "format": feed.format,
            "schema": ", ".join(f"{name} {kind}" for name, kind in feed.columns.items()),
            "files": files,
            "date": date_of(day),
            "cdc": feed.is_cdc,
        }
        return execute([sys.executable, JOBS / "floor.py", json.dumps(order)], self.root)

    def _code(self) -> Iterable[Path]:
        return [JOBS / "floor.py"]


class Limit(Floor):
    """Reads CSV only."""

    def run(self, day: int = 1, files: str = "*") -> Finished:
        feeds = [
            (feed.name, feed.strategy, {n: kind.replace("STAMP", "STAMPTZ") for n, kind in feed.columns.items()})
            for feed in self.feeds
        ]
        order = {"feeds": feeds, "files": files, "date": date_of(day)}
        return execute([sys.executable, JOBS / "limit.py", json.dumps(order)], self.root)

    def _code(self) -> Iterable[Path]:
        return [JOBS / "limit.py"]


class Dkops(Side):
    def __init__(self, root: Path, feeds: Sequence[Feed], work: Path) -> None:
        super().__init__(root, feeds)
        self._home = kept(work / "dkops", DKOPS_RELEASE, _install_dkops)

    def run(self, day: int = 1) -> Finished:
        """DKOps takes its date from the clock."""
        return _in_dkops(self._home, self.root, JOBS / "dkops_pipeline.py")

    def backdate(self, days: Iterable[int]) -> None:
        """Turns today's Bronze partition into those that runs on these days would have left."""
        bronze = self.location("bronze", self.feeds[0])
        _in_dkops(self._home, self.root, JOBS / "dkops_backdate.py", bronze, *map(date_of, days))

    def _code(self) -> Iterable[Path]:
        return JOBS.glob("dkops_*.py")


def _install_dkops(home: Path) -> None:
    """Its first start downloads Delta's jars, which no timed run should pay for."""
    print(f"Installing {DKOPS_RELEASE} in {home}", file=sys.stderr, flush=True)
    execute([sys.executable, "-m", "venv", home / "venv"], home)
    execute([home / "venv/bin/python", "-m", "pip", "install", "--quiet", DKOPS_RELEASE], home)
    write_project(home / "empty", [])
    _in_dkops(home, home / "empty", "-c", "from DKOps.launcher import Launcher; Launcher('config/config.json')")


def _in_dkops(home: Path, folder: Path, *arguments: object) -> Finished:
    """DKOps' own settings, but on loopback, without Spark's UI, and with our heap instead of 1 GB."""
    conf = {
        "spark.driver.host": LOOPBACK,
        "spark.driver.bindAddress": LOOPBACK,
        "spark.driver.memory": "4g",
        "spark.ui.enabled": "false",
        "spark.jars.ivy": home / "ivy",
    }
    python = home / "venv/bin/python"
    options = [word for key, value in conf.items() for word in ("--conf", f"{key}={value}")]
    variables = {
        "SPARK_LOCAL_IP": LOOPBACK,
        "PYSPARK_PYTHON": str(python),
        "PYSPARK_SUBMIT_ARGS": shlex.join([*options, "pyspark-shell"]),
    }
    return execute([python, *arguments], folder, variables)
