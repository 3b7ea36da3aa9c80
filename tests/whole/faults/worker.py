"""Runs a project in a process that a test can kill, or on a disk that it fills."""

import json
import os
import shutil
import sys
from datetime import date
from pathlib import Path

from dkops_assets import load_project
from dkops_assets.engine.session import Engine
from dkops_assets.runner.materialize import materialize
from dkops_assets.state.run_options import RunOptions
from tests.support import Shop
from tests.whole.faults.harness import contents


def run(engine):
    """The errors. Like `dkops run`, it stops at the first in this chain of entities."""
    for entity in engine.project.graph.entities.values():
        if error := materialize(engine, entity, RunOptions("worker", date(2026, 5, 1))).error:
            return error
    return None


def on_full_disks(engine, disk):
    results = []
    for free in (0, 12, 24, 48, 72, 96):
        root = shutil.copytree(
            engine.settings.root, disk / str(free) / "shop", ignore=shutil.ignore_patterns(".dkops")
        )
        with (disk / "ballast").open("wb") as ballast:
            os.posix_fallocate(ballast.fileno(), 0, shutil.disk_usage(disk).free - free * 1024)
        copy = Engine(load_project(root), engine.spark)
        error = run(copy)
        (disk / "ballast").unlink()
        results.append({"error": error, "then": run(copy), "contents": contents(Shop(root))})
    return results


if __name__ == "__main__":
    task, root, other = sys.argv[1:]
    if task == "fill":
        print(json.dumps(on_full_disks(Engine(load_project(root)), Path(other))))
    else:
        session = Engine(
            load_project(other)
        )  # the project whose warm engine, if it has one, does the work
        engine = Engine(load_project(root), session.spark)
        print("ready", flush=True)
        sys.exit(run(engine))
