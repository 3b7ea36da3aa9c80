"""Builds a long history: lands one file a day, and does what `dkops run` would after each.

Each day is a run of its own, with its own commits. Only the process and its JVM are shared, to save
their start. Each run's seconds are written to daily_runs.log, which shows how far the job is and
how a run's cost grows.
"""

import json
import shutil
import sys
import time
from pathlib import Path

from dkops_assets import load_project
from dkops_assets.engine.conf import build_project_conf, build_small_query_conf
from dkops_assets.engine.jvm.jars import fetch_project_jars
from dkops_assets.engine.jvm.process import start_jvm_session
from dkops_assets.orchestration.local.execution import Execution

order = json.loads(sys.argv[1])
project = load_project(".")
conf = build_project_conf(project, fetch_project_jars(project)) | build_small_query_conf(project)

# A run uses the session that its process has.
with start_jvm_session(conf, Path("logs")), Path("daily_runs.log").open("w") as log:
    for date, file in order["files"].items():
        shutil.copy2(file, Path("landing", order["feed"]))
        began = time.perf_counter()
        execution = Execution(load_project("."), (), lambda key, outcome: None, verbose=False)
        report = execution.run(date=date)
        if not all(outcome and outcome.status == "written" for outcome in report.outcomes.values()):
            sys.exit(f"The run of {date} should have written every table: {report}")
        print(f"{date} {time.perf_counter() - began:.2f} s", file=log, flush=True)
