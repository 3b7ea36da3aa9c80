"""The workload that counts what the driver reads of a large delivery.

It runs on a standalone cluster and moto's S3. The driver and the executors get one endpoint from
the project, so all of them reach S3 through a proxy, which tells their connections apart. What
executors send to the driver is taken from Spark's event log.
"""

import json
import os
import socket
import socketserver
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import psutil

from benchmarks.bench import Bench, Figures
from benchmarks.contracts import CATALOGS, Feed, write_files
from benchmarks.data import NARROW
from benchmarks.equality import require_equal
from benchmarks.folders import discard
from benchmarks.sides import Ours
from benchmarks.workloads import LARGE_FILE_ROWS
from dkops_assets.engine.conf import LOOPBACK
from tests.servers import s3_server, standalone_cluster

_WORKER_CLASS = "org.apache.spark.deploy.worker.Worker"
_EXECUTORS_STAGE_ABOVE_BYTES = 256 * 2**20  # by default


def measure_driver_share(bench: Bench) -> Figures:
    """Find how many MB `dkops` and its JVM receive while a large CSV file is loaded to Bronze."""
    rows = bench.scale_size(LARGE_FILE_ROWS)
    file = bench.data.plain_csv("orders", NARROW, rows)
    if not bench.rounds:
        return {}
    side = bench.make_ours(f"cluster-{rows}", [Feed("orders", NARROW)])
    side.empty()
    servers = side.root.with_name("servers")
    events = servers / "events"
    discard(servers)
    events.mkdir(parents=True)
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"  # the servers and the executors inherit it
    with (
        s3_server(servers / "s3") as s3,
        standalone_cluster(servers / "cluster") as master,
        open_counting_proxy(urlsplit(s3.endpoint).port, _is_port_of_executor) as proxy,
    ):
        s3.client.upload_file(str(file), "lake", f"landing/orders/{file.name}")
        storage_options = s3.options | {"endpoint_url": f"http://{LOOPBACK}:{proxy.port}"}
        _deploy(side, master, storage_options, events, file.stat().st_size)

        def count_driver_mb() -> float:
            side.run()
            from_s3 = proxy.counted_bytes / 1e6
            from_tasks = sum_task_results(events) / 1e6
            print(
                f"  The driver read {from_s3:.2f} MB from S3 and {from_tasks:.2f} MB from tasks.",
                file=sys.stderr,
            )
            return from_s3 + from_tasks

        measures = {"ours": count_driver_mb, "the delivery": lambda: file.stat().st_size / 1e6}
        return bench.take_turns(measures, partial(require_equal, [side], rows))


def _deploy(
    side: Ours, master: str, storage_options: dict[str, str], events: Path, delivery_bytes: int
) -> None:
    """Replace a project's local settings with those of the cluster and the bucket."""
    conf = {
        "spark.eventLog.enabled": "true",
        "spark.eventLog.dir": events.as_uri(),
        "spark.eventLog.compress": "false",
        "spark.eventLog.rolling.enabled": "false",
    }
    spark = {"master": master, "conf": conf}
    if delivery_bytes <= _EXECUTORS_STAGE_ABOVE_BYTES:  # a trial
        spark["stage_on_executors_above"] = delivery_bytes // 2
    environment = {
        "catalogs": CATALOGS,
        "paths": {"landing": "s3://lake/landing", "lake": "s3://lake/tables"},
        "storage_options": storage_options,
        "spark": spark,
    }
    discard(side.root / "config")
    write_files(side.root, {"dkops.yaml": {"environments": {"local": environment}}})


def sum_task_results(events: Path) -> int:
    """Return the bytes that tasks sent to the driver, by the Spark event logs in a folder."""
    total = 0
    for log in events.glob("[!.]*"):  # hidden files are checksums
        for line in log.read_text().splitlines():
            total += json.loads(line).get("Task Metrics", {}).get("Result Size", 0)
    return total


def _is_port_of_executor(port: int) -> bool:
    """Tell whether a local TCP port belongs to a descendant of this process's Spark worker."""
    for child in psutil.Process().children():
        with suppress(psutil.NoSuchProcess):
            if _WORKER_CLASS in child.cmdline():
                return any(_owns_port(process, port) for process in child.children(recursive=True))
    return False


def _owns_port(process: psutil.Process, port: int) -> bool:
    try:
        return any(connection.laddr.port == port for connection in process.net_connections("tcp"))
    except psutil.NoSuchProcess:
        return False


class CountingProxy(socketserver.ThreadingTCPServer):
    """Forwards connections to a port on loopback, and counts the bytes of the answers.

    Args:
        target_port: Where the real server listens.
        is_exempt: Given a client's own port, tells whether its connection is left out of the count.
    """

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, target_port: int, is_exempt: Callable[[int], bool]) -> None:
        super().__init__((LOOPBACK, 0), socketserver.BaseRequestHandler)
        self.port = self.server_address[1]
        self.counted_bytes = 0
        self._target_port = target_port
        self._is_exempt = is_exempt
        self._lock = threading.Lock()

    def finish_request(self, request: socket.socket, client_address: tuple[str, int]) -> None:
        """Relay one connection in both directions until it ends. The server calls this."""
        is_counted = not self._is_exempt(client_address[1])
        with socket.create_connection((LOOPBACK, self._target_port)) as server:
            requests = threading.Thread(
                target=self._forward, args=(request, server, False), daemon=True
            )
            requests.start()
            self._forward(server, request, is_counted)
            requests.join()

    def _forward(self, source: socket.socket, target: socket.socket, is_counted: bool) -> None:
        """Copy bytes from one socket to another until the source has no more."""
        # A client hangs up once it has read the range that it wanted.
        with suppress(ConnectionError):
            for chunk in iter(partial(source.recv, 2**16), b""):
                if is_counted:
                    with self._lock:
                        self.counted_bytes += len(chunk)
                target.sendall(chunk)
        with suppress(OSError):  # the other end has closed already
            target.shutdown(socket.SHUT_WR)


@contextmanager
def open_counting_proxy(
    target_port: int, is_exempt: Callable[[int], bool]
) -> Iterator[CountingProxy]:
    """Serve a `CountingProxy` from a thread for the block, and yield it."""
    with CountingProxy(target_port, is_exempt) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()
