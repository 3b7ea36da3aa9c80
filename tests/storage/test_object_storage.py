"""Files, tables and whole runs in a bucket, on a local S3 server."""

import io
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from deltalake.exceptions import DeltaError

from dkops_assets.engine.session import Engine
from dkops_assets.errors import EngineError
from dkops_assets.graph.model import Place
from dkops_assets.storage.files import Storage
from dkops_assets.tables.snapshot import open_table
from tests.operations.erasure.searching import ANA, marked
from tests.servers import free_port, s3_server
from tests.support import columns, jsonl, read_table

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as server:
        yield server


def test_names_are_literal_and_folder_markers_are_not_files(s3):
    names = ["50% #1?.csv", "a [1].csv", "año=2026/b+c.csv", "empty.csv"]
    for name in names:
        s3.put(f"in/{name}", b"" if name == "empty.csv" else name.encode())
    for key in ("in/", "in/año=2026/", "in/unused/", "inner/other.csv"):
        s3.put(key, b"")
    storage = Storage(s3.options)
    listed = list(storage.list("s3://lake/in"))
    assert [file.name for file in listed] == names
    assert [storage.read(file.path).decode() for file in listed] == [*names[:-1], ""]
    assert [file.name for file in storage.list("s3://lake/in/a [1].csv")] == ["a [1].csv"]
    assert "año=2026" in storage.list_folders("s3://lake/in")
    assert (storage.read("s3://lake/none"), list(storage.list("s3://lake/none"))) == (None, [])
    storage.remove_tree("s3://lake/in")
    assert (list(storage.list("s3://lake/in")), storage.read("s3://lake/inner/other.csv")) == (
        [],
        b"",
    )


def test_a_stream_seeks_and_never_mixes_two_versions(s3):
    storage, path = Storage(s3.options), "s3://lake/large"
    storage.write(path, b"a" * 3_000_000 + b"end")
    with storage.open(path) as stream:
        stream.seek(-3, io.SEEK_END)
        assert stream.read() == b"end"
        storage.write(path, b"b" * 3_000_003)
        stream.seek(0)
        with pytest.raises(EngineError, match="changed"):
            stream.read(1)


def test_a_table_is_uploaded_moved_and_read(s3, tmp_path):
    storage = Storage(s3.options)
    write_deltalake(tmp_path, pa.table({"id": [7]}))
    storage.upload_tree(tmp_path, "s3://lake/old")
    for _ in range(2):
        storage.move_tree("s3://lake/old", "s3://lake/new")
    assert list(storage.list("s3://lake/old")) == []
    assert read_table("s3://lake/new", storage.delta_options("s3://lake/new")) == [{"id": 7}]


def test_a_missing_bucket_and_a_dead_endpoint_are_named(s3):
    with pytest.raises(EngineError, match="the bucket does not exist"):
        list(Storage(s3.options).list("s3://absent/landing"))
    with pytest.raises(EngineError, match="does not answer"):
        list(
            Storage(s3.options | {"endpoint_url": f"http://127.0.0.1:{free_port()}"}).list(
                "s3://lake/landing"
            )
        )


def test_a_run_with_bad_credentials_says_so_and_writes_nothing(s3, shop):
    shop.bronze("orders", "id LONG")
    shop.land("orders/1.json", '{"id": 1}')
    environment = {"paths": {"lake": "s3://lake/refused"}, "storage_options": s3.options}
    shop.write("dkops.yaml", {"environments": {"local": environment}})
    with s3.refusing_our_keys():
        done = shop.command("run", "--json", status=1)
    assert [asset["status"] for asset in json.loads(done.stdout)["assets"]] == ["failed"]
    assert "storage_options" in done.stderr
    assert s3.options["secret"] not in done.stdout + done.stderr
    assert list(Storage(s3.options).list("s3://lake/refused")) == []


def test_written_options_win_over_the_environment_in_every_client(s3, shop, tmp_path, monkeypatch):
    storage, seen = Storage(s3.options), []
    write_deltalake(tmp_path / "t", pa.table({"id": [7]}))
    storage.upload_tree(tmp_path / "t", "s3://lake/won")

    class Recorder(BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append({name.lower(): value for name, value in self.headers.items()})
            self.send_error(403)

        do_HEAD = do_GET

    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("AWS_SESSION_TOKEN", "someone-elses")
    shop.write("dkops.yaml", {"environments": {"local": {"storage_options": s3.options}}})
    assert open_table(Engine(shop.project()), Place("s3://lake/won")).row_count == 1

    monkeypatch.setenv("AWS_REGION", "eu-west-3")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-west-1")
    with HTTPServer(("127.0.0.1", 0), Recorder) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        storage = Storage(
            {"endpoint": f"http://127.0.0.1:{server.server_port}", "key": "a", "secret": "b"}
        )
        with pytest.raises(EngineError):
            storage.read("s3://lake/x")
        with (
            storage.deltalake_access("s3://lake/x") as options,
            pytest.raises((OSError, DeltaError)),
        ):
            DeltaTable("s3://lake/x", storage_options=options)
        server.shutdown()
    assert len(seen) > 1 and all(
        "x-amz-security-token" not in h and "/eu-west-3/" in h["authorization"] for h in seen
    )


def test_a_key_that_is_no_path_stops_the_load_until_it_is_gone(s3, shop):
    for key in ("land/a.csv", "land//b.csv", "land/z.csv"):
        s3.put(key, b"id\n1\n")
    shop.write("dkops.yaml", {"environments": {"local": {"storage_options": s3.options}}})
    shop.bronze("o", "id LONG", "csv", {"path": "s3://lake/land"})
    assert (
        "s3://lake/land//b.csv cannot be opened" in shop.run(failing=["bronze_o"])["bronze_o"].error
    )
    s3.client.delete_object(Bucket="lake", Key="land//b.csv")
    assert shop.run()["bronze_o"].rows_written == 2


def test_an_export_reaches_a_bucket(s3, shop):
    shop.write("dkops.yaml", {"environments": {"local": {"storage_options": s3.options}}})
    shop.consumer(
        "site",
        "gold_g",
        exports=[{"from": "gold_g", "format": "csv", "path": "s3://lake/site/{column.t}.csv"}],
    )
    for text, name in (("a/é", "a%2F%C3%A9.csv"), ("b", "b.csv")):
        shop.gold("g", [], "t STRING", f"SELECT '{text}' AS t")
        assert [shop.run()["site"].status for _ in range(2)] == ["written", "unchanged"]
        storage = Storage(s3.options)
        assert {file.name: storage.read(file.path) for file in storage.list("s3://lake/site")} == {
            name: f"t\n{text}\n".encode()
        }


@pytest.mark.long
def test_an_erasure_purges_a_lake_in_a_bucket(s3, shop):
    shop.bronze("orders", [marked("who"), *columns("n LONG")], on_invalid="quarantine")
    shop.silver("orders", "bronze_orders", "who STRING; n LONG", merge_keys=["who"])
    environment = {"paths": {"lake": "s3://lake/erased"}, "storage_options": s3.options}
    shop.write("dkops.yaml", {"environments": {"local": environment}})
    storage = Storage(s3.options)

    def holding():
        def content(data):
            return (
                str(pq.read_table(io.BytesIO(data)).to_pylist()).encode()
                if data.startswith(b"PAR1")
                else data
            )

        return [
            f.name
            for f in storage.list("s3://lake/erased")
            if ANA.encode() in content(storage.read(f.path))
        ]

    shop.land(
        "orders/1.json",
        jsonl({"who": ANA, "n": 1}, {"who": ANA, "n": "bad"}, {"who": "bo", "n": 1}),
    )
    shop.command("run")
    assert holding()
    shop.command("erase", "customer", ANA)
    shop.land("orders/2.json", jsonl({"who": ANA, "n": 2}, {"who": "cy", "n": 2}))
    assert "Warning" not in shop.command("run").stderr
    rows = read_table(location := shop.location("silver_orders"), storage.delta_options(location))
    assert holding() == [] and sorted(row["who"] for row in rows) == ["bo", "cy"]
