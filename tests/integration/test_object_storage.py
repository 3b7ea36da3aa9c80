import io
import json

import pyarrow as pa
import pytest
from deltalake import write_deltalake

from dkops_assets.engine.warm import free_port
from dkops_assets.errors import EngineError
from dkops_assets.storage.files import Storage
from tests.integration.servers import s3_server
from tests.support import read_table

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
    assert "año=2026" in storage.folders("s3://lake/in")
    assert (storage.read("s3://lake/none"), list(storage.list("s3://lake/none"))) == (None, [])
    storage.remove_tree("s3://lake/in")
    assert (list(storage.list("s3://lake/in")), storage.read("s3://lake/inner/other.csv")) == ([], b"")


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
        list(Storage(s3.options | {"endpoint_url": f"http://127.0.0.1:{free_port()}"}).list("s3://lake/landing"))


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
