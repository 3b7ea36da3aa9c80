"""What one task does on a worker, and how files are shared out. None of it needs Spark."""

import signal
import subprocess
import sys
import time
import traceback
from pathlib import Path
from urllib.parse import unquote

import pyarrow.parquet as pq
import pytest

from dkops_assets.bronze.staging.executor_tasks import (
    PERMIT,
    Job,
    TaskError,
    pack,
    run_task,
    unpack,
)
from dkops_assets.bronze.staging.file_groups import (
    count_threads,
    split_evenly,
    split_for_tasks,
    stage_on_threads,
)
from dkops_assets.bronze.staging.placement import choose_placement
from dkops_assets.contracts.models.source import Source
from dkops_assets.contracts.models.table import Column
from dkops_assets.engine.session import Engine
from dkops_assets.errors import ContractError, EngineError
from dkops_assets.formats.plan import ReadingPlan
from dkops_assets.formats.staging import Stager
from dkops_assets.storage.files import FileInfo, Storage
from dkops_assets.storage.scratch_folder import scratch_folder

MB = 2**20
COLUMNS = (Column(name="id", type="LONG"),)
PLAN = ReadingPlan(Source.model_validate({"format": "csv"}), COLUMNS, COLUMNS)


def sized(*sizes):
    return [
        FileInfo(f"/landing/{number}", str(number), size, 0) for number, size in enumerate(sizes)
    ]


def ids_in(parts):
    return sorted(id for part in parts for id in pq.read_table(part)["id"].to_pylist())


@pytest.fixture
def files(shop):
    for number in range(4):
        shop.land(f"{number}.csv", f"id\n{number}\n{number + 10}\n")
    return list(Storage({}).list(str(shop.root / "landing")))


@pytest.fixture
def worker_disk(tmp_path, monkeypatch):
    (tmp_path / "worker").mkdir()
    monkeypatch.setenv("SPARK_LOCAL_DIRS", str(tmp_path / "worker"))
    return tmp_path / "worker"


@pytest.fixture
def job(files, tmp_path, worker_disk):
    Storage({}).write(f"{tmp_path}/staging/{PERMIT}", b"")
    return Job(
        "stage",
        split_evenly(files, 2),
        {"aws_secret_access_key": "dummy-hush"},
        f"{tmp_path}/staging",
        PLAN,
    )


def test_groups_keep_the_order_and_share_the_bytes():
    groups = split_evenly(sized(*[MB] * 6, 6 * MB), 2)
    assert [[position for position, _ in group] for group in groups] == [[0, 1, 2, 3, 4, 5], [6]]
    assert len(split_for_tasks(sized(0, 0))) == 2
    assert len(split_for_tasks(sized(*[8 * MB] * 400))) == 100


def test_only_files_of_a_few_megabytes_get_threads(monkeypatch):
    monkeypatch.setattr("os.cpu_count", lambda: 16)
    deliveries = [[3 * MB] * 50, [3 * MB] * 3, [1000] * 20_000, [3 * MB, 500 * MB], []]
    assert [count_threads(PLAN, sized(*sizes)) for sizes in deliveries] == [4, 2, 1, 1, 1]


def test_threads_stage_each_file_once_under_its_own_position(files, tmp_path):
    results = stage_on_threads(Storage({}), PLAN, files, tmp_path / "out", threads=3)
    assert results == stage_on_threads(Storage({}), PLAN, files, tmp_path / "alone", threads=1)
    rows = pq.read_table(tmp_path / "out").to_pylist()
    assert sorted((row["__file"], row["id"]) for row in rows) == [
        (n, n + ten) for n in range(4) for ten in (0, 10)
    ]


def test_a_failure_on_one_thread_is_raised(files, tmp_path):
    files[3] = files[3]._replace(path=str(tmp_path))
    with pytest.raises(EngineError, match="cannot be read"):
        stage_on_threads(Storage({}), PLAN, files, tmp_path / "out", threads=2)


@pytest.mark.parametrize(
    ("spark", "size", "on_executors"),
    [
        ({}, 300 * MB, False),
        ({"master": "local[2]"}, 300 * MB, False),
        ({"master": "spark://127.0.0.1:1"}, 256 * MB, False),
        ({"master": "spark://127.0.0.1:1"}, 256 * MB + 1, True),
        ({"master": "spark://127.0.0.1:1", "stage_on_executors_above": "1GB"}, 1024 * MB, False),
        ({"master": "spark://127.0.0.1:1", "stage_on_executors_above": "64MB"}, 64 * MB + 1, True),
        ({"stage_on_executors_above": 0}, 1, True),
    ],
)
def test_size_and_cluster_decide_where_files_are_staged(
    shop, monkeypatch, spark, size, on_executors
):
    monkeypatch.delenv("SPARK_REMOTE", raising=False)
    monkeypatch.delitem(
        sys.modules, "pyspark.sql", raising=False
    )  # as in a command, which has no session yet
    shop.write("dkops.yaml", {"environments": {"local": {"spark": spark}}})
    engine = Engine(shop.project())
    assert choose_placement(engine, sized(size)).on_executors == on_executors
    assert not engine.started


@pytest.mark.parametrize("size", ["large", -1, True, "5 parsecs"])
def test_a_limit_that_is_no_size_is_refused(shop, size):
    shop.write(
        "dkops.yaml", {"environments": {"local": {"spark": {"stage_on_executors_above": size}}}}
    )
    with pytest.raises(ContractError, match="Write it like 0, 64MB or 1GB"):
        shop.project()


def test_each_attempt_reports_only_its_own_files(job, worker_disk):
    first, second = (unpack(run_task(pack(job), 1)) for _ in range(2))
    assert first.results == second.results
    assert not set(first.parts) & set(second.parts)
    assert ids_in(first.parts) == ids_in(second.parts) == [2, 3, 12, 13]
    assert list(worker_disk.iterdir()) == []


def test_a_task_that_outlives_its_run_takes_its_files_back(job, monkeypatch):
    close = Stager.close

    def close_after_the_next_run_began(stager):
        Storage({}).remove_tree(job.folder)
        close(stager)

    monkeypatch.setattr(Stager, "close", close_after_the_next_run_began)
    assert unpack(run_task(pack(job), 0)).obstacle == "they do not see the staging folder"
    assert list(Storage({}).list(job.folder)) == []


def test_a_changed_file_has_no_result(job, files):
    Path(files[0].path).write_text("id\n99\n")
    assert [bool(result) for result in unpack(run_task(pack(job), 0)).results] == [False, True]


@pytest.mark.parametrize(
    ("error", "expected"),
    [(ValueError("Ana Ruiz"), "ValueError at"), (EngineError("refused dummy-hush"), "refused ***")],
)
def test_a_failure_quotes_neither_records_nor_keys(job, worker_disk, monkeypatch, error, expected):
    def fail(*_):
        raise error

    monkeypatch.setattr(Stager, "close", fail)
    with pytest.raises(TaskError) as raised:
        run_task(pack(job), 0)
    logged = unquote("".join(traceback.format_exception(raised.value)))
    assert expected in logged
    assert "Ana" not in logged
    assert "dummy-hush" not in logged + repr(job)
    assert list(worker_disk.iterdir()) == []


KILLED_TASK = """
import os, signal
from dkops_assets.storage.scratch_folder import scratch_folder
with scratch_folder() as folder:
    (folder / "rows").write_text("Ana")
    os.kill(os.getpid(), signal.SIGKILL)
"""


# It dies before anything is uploaded, so the bucket is never reached.
KILLED_COMMAND = """
import os, signal
from dkops_assets.tables.staging import Staging
with Staging(None, "s3://lake/staging").local("s3://lake/staging/1") as folder:
    (folder / "rows").write_text("Ana")
    assert folder.is_relative_to(os.environ["SPARK_LOCAL_DIRS"])
    os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.mark.parametrize("script", [KILLED_TASK, KILLED_COMMAND], ids=["task", "command"])
def test_a_killed_process_leaves_no_record_on_its_disk(worker_disk, script):
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == -signal.SIGKILL
    deadline = time.monotonic() + 60
    while list(worker_disk.iterdir()):
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_a_task_removes_what_a_power_cut_left_but_not_what_is_in_use(worker_disk):
    left = worker_disk / "dkops-scratch-old/files"
    left.mkdir(parents=True)
    (left / "rows").write_text("Ana")
    with scratch_folder() as first, scratch_folder():
        assert first.is_dir()
        assert not left.parent.exists()
