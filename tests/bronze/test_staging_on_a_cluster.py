"""A standalone cluster stages a delivery from moto's S3, even if an executor or the driver dies."""

import json
import subprocess
from contextlib import suppress
from random import Random
from urllib.parse import urlsplit

import psutil
import pytest

from benchmarks.cluster import _is_port_of_executor, open_counting_proxy, sum_task_results
from dkops_assets.storage.files import Storage
from tests.servers import s3_server, standalone_cluster, wait_until
from tests.support import DKOPS, read_table

pytestmark = [pytest.mark.integration, pytest.mark.long]

# The driver reads up to 512 KiB at the end of each table file, which has to be little beside the
# delivery.
FILES, ROWS = 4, 150_000  # in each
SMALL_CLUSTER = {
    "spark.sql.shuffle.partitions": "2",
    "spark.databricks.delta.snapshotPartitions": "1",
}
QUICK_START = {
    f"spark.{side}.extraJavaOptions": "-XX:TieredStopAtLevel=1" for side in ("driver", "executor")
}


def logging_to(folder):
    folder.mkdir()
    conf = {
        "enabled": "true",
        "dir": folder.as_uri(),
        "compress": "false",
        "rolling.enabled": "false",
    }
    return {f"spark.eventLog.{key}": value for key, value in conf.items()}


def deliver(s3, note):
    """Put the files in Landing, and return their bytes."""
    size, randbytes = 0, Random(note).randbytes  # so that the staged rows are as large as the files
    for file in range(FILES):
        content = "id,note\n" + "".join(
            f"{file * ROWS + row},{note}{randbytes(50).hex()}\n" for row in range(ROWS)
        )
        s3.put(f"landing/orders/{file}.csv", content.encode())
        size += len(content)
    return size


def kill_executor():
    """Kill the executor's JVM and its Python workers."""
    [worker] = [
        child
        for child in psutil.Process().children()
        if "deploy.worker.Worker" in " ".join(child.cmdline())
    ]
    for process in worker.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if "-I" not in process.cmdline():  # which only removes a task's folder
                process.kill()


def files_with(text, *folders):
    files = (
        path
        for folder in folders
        for path in folder.rglob("*")
        if path.is_file() and path.suffix != ".jar"
    )
    return [path for path in files if text.encode() in path.read_bytes()]


def test_no_row_is_lost_or_doubled_and_few_bytes_pass_the_driver(shop, tmp_path, monkeypatch):
    worker_disk, events = tmp_path / "worker", tmp_path / "events"
    monkeypatch.delenv("SPARK_REMOTE", raising=False)
    monkeypatch.setenv("SPARK_LOCAL_DIRS", str(worker_disk))
    shop.bronze("orders", "id LONG; note STRING", "csv", source={"on_change": "replace"})
    run = [DKOPS, "run", "--json", "--project", shop.root]
    with (
        s3_server(tmp_path / "s3") as s3,
        standalone_cluster(tmp_path / "cluster") as master,
        open_counting_proxy(urlsplit(s3.endpoint).port, _is_port_of_executor) as proxy,
    ):
        conf = SMALL_CLUSTER | QUICK_START | logging_to(events)
        environment = {
            "paths": {"landing": "s3://lake/landing", "lake": "s3://lake/tables"},
            "storage_options": s3.options | {"endpoint_url": f"http://127.0.0.1:{proxy.port}"},
            "spark": {"master": master, "conf": conf, "stage_on_executors_above": "1MB"},
        }
        shop.write("dkops.yaml", {"environments": {"local": environment}})
        storage, location = Storage(s3.options), shop.location("bronze_orders")

        def staged_files():
            return [
                file.name for file in storage.list("s3://lake/tables") if "/staging/" in file.name
            ]

        def has_staged_rows():
            return any(name.endswith(".parquet") for name in staged_files())

        size = deliver(s3, "a")
        with subprocess.Popen(run) as driver:
            try:
                wait_until(has_staged_rows, "a staged file")
            finally:
                driver.kill()
        assert staged_files()

        with subprocess.Popen(run, stdout=subprocess.PIPE) as driver:
            try:
                wait_until(lambda: not has_staged_rows(), "the next run")
                wait_until(has_staged_rows, "a staged file")
                kill_executor()
                output, _ = driver.communicate(timeout=900)
            finally:
                driver.kill()
        assert driver.returncode == 0
        assert json.loads(output)["assets"][0]["warnings"] == []
        rows = read_table(location, storage.delta_options(location))
        assert sorted(row["id"] for row in rows) == list(range(FILES * ROWS))

        deliver(s3, "b")  # the same names and sizes, so only digests tell that they are new
        [asset] = json.loads(shop.command("run", "--json").stdout)["assets"]
        assert (asset["status"], asset["warnings"]) == ("written", [])
        rows = read_table(location, storage.delta_options(location))
        assert (len(rows), {row["note"][0] for row in rows}) == (FILES * ROWS, {"b"})

        assert staged_files() == []
        wait_until(
            lambda: not list(worker_disk.glob("**/dkops-scratch-*")),
            "the worker's disk to be clean",
        )
        assert proxy.counted_bytes + sum_task_results(events) < 0.05 * 2 * size
    assert files_with("ExecutorLostFailure", events)
    assert files_with(s3.options["secret"], events, shop.root / ".dkops") == []
