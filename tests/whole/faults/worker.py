"""Runs a project in a process that a test can kill, or on a disk that it fills.

The arguments are a task, the project's folder, and another folder. For the task "fill", that is a
small disk. For any other, it is the project whose warm engine, if it has one, does the work.
"""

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
    """Run the chain of entities up to the first error, as `dkops run` does. Return it, or None."""
    for entity in engine.project.graph.entities.values():
        outcome = materialize(engine, entity, RunOptions("worker", date(2026, 5, 1)))
        if outcome.error:
            return outcome.error
    return None


def on_full_disks(engine, disk):
    """Run copies of a project with only a few KiB free, and each again once there is room.

    Returns, for each copy, the errors of both runs and what the lake holds in the end.
    """
    results = []
    for free_kib in (0, 12, 24, 48, 72, 96):
        root = shutil.copytree(
            engine.settings.root,
            disk / str(free_kib) / "shop",
            ignore=shutil.ignore_patterns(".dkops"),
        )
        with (disk / "ballast").open("wb") as ballast:
            os.posix_fallocate(ballast.fileno(), 0, shutil.disk_usage(disk).free - free_kib * 1024)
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
        host = Engine(load_project(other))
        engine = Engine(load_project(root), host.spark)
        print("ready", flush=True)
        sys.exit(run(engine))
