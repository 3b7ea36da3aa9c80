"""Writers that share nothing but a bucket."""

import os
import signal
import subprocess
import sys
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pyarrow as pa
import pytest
from deltalake import write_deltalake

from dkops_assets.engine.jvm.jars import cache_folder
from dkops_assets.graph.model import Place
from dkops_assets.operations.maintenance import maintain
from dkops_assets.operations.source_tokens import compute_table_token
from dkops_assets.storage import lease
from dkops_assets.storage.files import Storage
from dkops_assets.storage.lease import Lease, LeaseLost
from dkops_assets.tables.lock import is_locked, locked
from dkops_assets.tables.log.commit_guard import committing, shut_out_earlier_writers
from tests.servers import s3_server
from tests.support import REPOSITORY, Shop, jsonl, read_table

pytestmark = pytest.mark.integration
long = pytest.mark.long


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def folder(s3):
    """In a new bucket, as a running Spark server remembers each bucket's endpoint."""
    bucket = uuid.uuid4().hex
    s3.client.create_bucket(Bucket=bucket)
    return f"s3://{bucket}/lake"


def on_another_thread(work):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()


def test_a_lease_that_is_renewed_outlasts_its_time(s3, folder, monkeypatch):
    monkeypatch.setattr(lease, "LEASE_SECONDS", 2)
    storage, order = Storage(s3.options), []

    def second():
        with Lease(storage, f"{folder}/lease", "b").held():
            order.append("second")

    with ThreadPoolExecutor(1) as pool:
        with Lease(storage, f"{folder}/lease", "a").held():
            waiting = pool.submit(second)
            time.sleep(3)
            order.append("first")
        waiting.result()
    assert order == ["first", "second"]


def test_a_lease_that_is_not_renewed_is_taken_whatever_the_clocks_say(s3, folder):
    storage = Storage(s3.options)
    storage.write(
        f"{folder}/lease",
        b'{"holder": "dead", "host": "a", "seconds": 0.3, "unsettled": ["orders"]}',
    )
    with Lease(storage, f"{folder}/lease", "b").held():
        pass
    with (last := Lease(storage, f"{folder}/lease", "c")).held():
        assert last.unsettled == {"orders"}


def test_a_holder_that_is_paused_after_its_check_replaces_no_newer_state(s3, folder, monkeypatch):
    storage, state, check = Storage(s3.options), f"{folder}/state.json", Lease.check
    storage.write(state, b"0")

    def take_over():
        with Lease(
            storage, f"{folder}/lease", "a"
        ).held():  # under the same host's name, it does not have to wait
            storage.write(state, b"newer")

    def check_and_pause(self):
        check(self)
        if threading.current_thread() is threading.main_thread():
            on_another_thread(take_over)

    monkeypatch.setattr(Lease, "check", check_and_pause)
    with pytest.raises(LeaseLost), Lease(storage, f"{folder}/lease", "a").held():
        storage.write(state, b"late")
    assert storage.read(state) == b"newer"


@long
def test_a_write_that_spark_has_begun_fails_once_the_lease_is_taken_over(
    s3, folder, shop, tmp_path
):
    from pyspark.sql.functions import udf

    shop.write("dkops.yaml", {"environments": {"local": {}}})
    shop.bronze("feed", "id LONG")
    engine, place = shop.engine(), Place(str(tmp_path / "table"))
    engine.storage = storage = Storage(s3.options)
    engine.spark.range(1).write.format("delta").save(place.location)
    begun, released = tmp_path / "begun", tmp_path / "released"

    @udf("long")
    def slowly(id):
        begun.touch()
        while not released.exists():
            time.sleep(0.1)
        return id + 1

    def first_holder():
        with Lease(storage, f"{folder}/lease", "a").held(), committing(engine, place):
            rows = engine.spark.range(1, numPartitions=1).select(slowly("id").alias("id"))
            rows.write.format("delta").mode("append").save(place.location)

    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(first_holder)
        try:
            while not begun.exists() and not writing.done():
                time.sleep(0.1)
            with Lease(storage, f"{folder}/lease", "a").held():
                shut_out_earlier_writers(engine)
        finally:
            released.touch()
    assert isinstance(writing.exception(), LeaseLost)
    assert read_table(place.location) == [{"id": 0}]


@long
def test_maintain_shuts_out_the_write_that_an_earlier_holder_had_begun(s3, folder, shop):
    environment = {"paths": {"checkpoint": folder}, "storage_options": s3.options}
    shop.write("dkops.yaml", {"environments": {"local": environment}})
    shop.bronze("feed", "id LONG")
    engine = shop.engine()
    entity = engine.project.entity("bronze_feed")
    write_deltalake(entity.place.location, pa.table({"id": [1]}))
    with (
        pytest.raises(TimeoutError),
        locked(engine.settings, str(entity.key)),
        committing(engine, entity.place),
    ):
        raise TimeoutError("the server may be writing still")
    maintain(engine, entity)
    assert "dkops.writer" in shop.delta("bronze_feed").metadata().configuration


class Hosts:
    """Copies of one project, each with a home and a temporary folder of its own."""

    def __init__(self, s3, folder, root, stack):
        self.storage, self.folder, self.root, self.stack = Storage(s3.options), folder, root, stack
        environment = {
            "paths": {"landing": f"{folder}/landing", "lake": folder},
            "storage_options": s3.options,
        }
        for name in "ab":
            self.shop = shop = Shop(root / name / "shop")
            shop.write("dkops.yaml", {"environments": {"local": environment}})
            shop.bronze("feed", "id LONG; n LONG")
            shop.silver("feed", "bronze_feed", "id LONG; n LONG")

    def land(self, n, *ids):
        self.storage.write(
            f"{self.folder}/landing/feed/{n}.json",
            jsonl(*({"id": id, "n": n} for id in ids)).encode(),
        )

    def start(self, name, *fault):
        home = self.root / name
        own = {"HOME": str(home), "TMPDIR": str(home), "DKOPS_CACHE": str(cache_folder())}
        line = [sys.executable, "-m", "tests.storage.host", str(home / "shop"), *fault]
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        process = self.stack.enter_context(
            subprocess.Popen(line, cwd=REPOSITORY, env=os.environ | own, **output)
        )
        self.stack.callback(process.kill)
        return process

    def rows(self, name):
        location = self.shop.location(name)
        return sorted(
            (row["id"], row["n"])
            for row in read_table(location, self.storage.delta_options(location))
        )


def finish(process, status=0):
    output = process.communicate(timeout=900)[0]
    assert process.returncode == status and "Traceback" not in output, output
    return output


@pytest.fixture
def hosts(s3, folder, tmp_path):
    with ExitStack() as stack:
        yield Hosts(s3, folder, tmp_path, stack)


@long
def test_two_hosts_write_one_table_at_once(hosts):
    for n in (1, 2):
        hosts.land(n, 0, n)
        for process in [hosts.start("a"), hosts.start("b")]:
            finish(process)
    assert hosts.rows("bronze_feed") == [(0, 1), (0, 2), (1, 1), (2, 2)]
    assert hosts.rows("silver_feed") == [(0, 2), (1, 1), (2, 2)]
    assert (
        len(read_table(f"{hosts.folder}/_ops/control", hosts.storage.delta_options(hosts.folder)))
        == 8
    )


@long
def test_a_killed_holder_is_taken_over(hosts):
    hosts.land(1, 0, 1)
    finish(hosts.start("a", "SIGKILL", "bronze"), -signal.SIGKILL)
    hosts.land(2, 0)
    finish(hosts.start("b"))
    assert (hosts.rows("bronze_feed"), hosts.rows("silver_feed")) == (
        [(0, 1), (0, 2), (1, 1)],
        [(0, 2), (1, 1)],
    )


@long
def test_a_holder_that_is_paused_between_its_check_and_its_commit_changes_nothing(hosts):
    """Delta cannot skip Bronze's first write or Silver's merge by a transaction number."""
    delivered = []
    for n, tier in ((1, "bronze"), (3, "silver")):
        hosts.land(n, 0)
        paused = hosts.start("a", "SIGSTOP", tier)
        assert os.WIFSTOPPED(os.waitpid(paused.pid, os.WUNTRACED)[1]), paused.stdout.read()
        hosts.land(n + 1, 0)
        finish(hosts.start("b"))
        paused.send_signal(signal.SIGCONT)
        assert "Another writer took over the lease" in finish(paused, 1)
        delivered += [(0, n), (0, n + 1)]
        assert (hosts.rows("bronze_feed"), hosts.rows("silver_feed")) == (delivered, [(0, n + 1)])
    assert "Warning" not in finish(hosts.start("a"))
    assert (hosts.rows("bronze_feed"), hosts.rows("silver_feed")) == (delivered, [(0, 4)])


def test_a_sensor_sees_a_writer_and_its_commit_in_a_bucket(s3, folder, tmp_path):
    shop = Shop(tmp_path / "shop")
    environment = {"paths": {"lake": folder}, "storage_options": s3.options}
    shop.write("dkops.yaml", {"environments": {"local": environment}})
    shop.bronze("o", "id LONG")
    engine = shop.engine()
    entity = engine.project.entity("bronze_o")
    with locked(engine.settings, str(entity.key)):
        assert is_locked(engine.settings, str(entity.key))
    assert not is_locked(engine.settings, str(entity.key))

    def commit():
        with engine.storage.deltalake_access(entity.place.location) as options:
            rows = pa.table({"id": [1]})
            write_deltalake(entity.place.location, rows, mode="append", storage_options=options)

    commit()
    token = compute_table_token(engine, entity, None)
    assert compute_table_token(engine, entity, token) == token
    commit()
    assert compute_table_token(engine, entity, token) not in (None, token)
