"""`retract --dry-run --rows`: it predicts what the real commands then do, and writes nothing."""

import errno
import json
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pyarrow as pa
import pytest
from deltalake import write_deltalake

from dkops_assets.engine.session import Engine
from dkops_assets.errors import ContractError, EngineError
from dkops_assets.operations.rehearsal import scratch_lake
from dkops_assets.operations.rehearsal.runs import rehearse_run
from dkops_assets.operations.rehearsal.scratch_lake import open_scratch_lake
from dkops_assets.tables.staging import Staging
from tests.servers import s3_server
from tests.support import columns, jsonl

ORDERS = "id LONG; city STRING; cents LONG"
REVENUE = "SELECT city, sum(cents) AS cents FROM silver_orders GROUP BY city"

# Runs the command line, and kills it once Bronze has been copied and retracted from.
KILLED_COMMAND = """
import os, signal
from dkops_assets.cli.main import dkops
from dkops_assets.operations.rehearsal import retraction
retraction.rehearse_run = lambda *arguments: os.kill(os.getpid(), signal.SIGKILL)
dkops()
"""


def orders(*rows):
    return jsonl(*(dict(zip(("id", "city", "cents"), row, strict=True)) for row in rows))


def define_orders(shop, table=(), **silver):
    """Write Bronze and Silver, and land two files. The second changes a key and adds one."""
    shop.bronze("orders", ORDERS, table=table)
    timestamps = {"add_silver_timestamps": True}
    shop.silver("orders", "bronze_orders", ORDERS, table=table, metadata=timestamps, **silver)
    shop.land("orders/mon.json", orders((1, "Lima", 5), (2, "Quito", 7)))
    shop.land("orders/tue.json", orders((1, "Lima", 500), (3, "Cusco", 9)))


def define_revenue(shop, **keys):
    """Write a Gold table by city, and export it as a file for each city."""
    spec = "city STRING; cents LONG"
    shop.gold("revenue", ["silver_orders"], spec, REVENUE, primary_key=["city"], **keys)
    export = {"from": "gold_revenue", "format": "json", "path": "../site/{column.city}.json"}
    shop.consumer("site", "gold_revenue", exports=[export])


def move_lake_to_bucket(shop, s3):
    """Move the files of a shop's lake to s3://lake/tables."""
    lake = Path(shop.project().settings.path("lake"))
    for file in lake.rglob("*"):
        if file.is_file():
            s3.put(f"tables/{file.relative_to(lake)}", file.read_bytes())
    shutil.rmtree(lake)


def describe_files(folder):
    """Return the time of change of everything under a folder, and the content of each file."""
    return {
        path: (path.stat().st_ctime_ns, path.is_file() and path.read_bytes())
        for path in folder.rglob("*")
    }


def predict(shop, *arguments):
    """Rehearse the retraction of tue.json, and assert that no file of the project was touched.

    Returns the changes by name, and the text for a person.
    """
    before = describe_files(shop.root)
    command = ("retract", "bronze_orders", "--file", "tue.json", "--dry-run", "--rows", "--json")
    result = shop.cli(*command, *arguments)
    assert describe_files(shop.root) == before
    found = json.loads(result.stdout)
    changes = [found["table"], *found["downstream"], *found["exports"]]
    return {change["entity"]: change for change in changes}, result.stderr


def counts(change):
    return change["added"], change["removed"], change["changed"]


def test_rows_needs_dry_run(shop):
    result = shop.cli("retract", "bronze_orders", "--delivery", 1, "--rows", status=2)
    assert "Add --dry-run" in result.output


def test_databricks_is_refused_before_anything_is_copied(shop):
    shop.write("dkops.yaml", {"environments": {"prod": {"runtime": "databricks"}}})
    engine = Engine(shop.project())
    with pytest.raises(ContractError, match="Leave out --rows"), open_scratch_lake(engine):
        pass


@pytest.mark.spark
def test_rows_and_files_are_predicted_and_nothing_is_left(shop, tmp_path_factory, monkeypatch):
    define_orders(shop)
    define_revenue(shop)
    shop.run()
    temporary = tmp_path_factory.mktemp("temporary")
    monkeypatch.delenv("SPARK_LOCAL_DIRS", raising=False)
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))

    changes, text = predict(shop)

    assert not list(temporary.glob("dkops-scratch-*/files"))
    assert counts(changes["bronze_orders"]) == (0, 2, 0)
    assert counts(changes["silver_orders"]) == counts(changes["gold_revenue"]) == (0, 1, 1)
    assert changes["silver_orders"]["changed_by_column"] == {"cents": 1}
    assert not any(change["already_behind"] for change in changes.values())
    files = [(file["path"], file["status"]) for file in changes["consumers/site"]["files"]]
    assert files == [("site/Cusco.json", "removed"), ("site/Lima.json", "changed")]
    assert '  - {"city": "Lima", "cents": 500}\n  + {"city": "Lima", "cents": 5}' in text


@pytest.mark.spark
@pytest.mark.long
def test_an_upsert_keeps_its_rows_and_an_undo_is_predicted_too(shop):
    define_orders(shop)
    define_revenue(shop, mode="upsert", merge_keys=["city"], delete_missing=False)
    shop.run()

    changes, _ = predict(shop)
    assert counts(changes["gold_revenue"]) == (0, 0, 1)
    shop.cli("retract", "bronze_orders", "--file", "tue.json")
    shop.run()
    assert shop.rows("gold_revenue", "city cents") == [("Cusco", 9), ("Lima", 5), ("Quito", 7)]

    changes, _ = predict(shop, "--undo")
    assert counts(changes["bronze_orders"]) == (2, 0, 0)
    assert counts(changes["silver_orders"]) == (1, 0, 1)
    assert counts(changes["gold_revenue"]) == (0, 0, 1)


@pytest.mark.spark
@pytest.mark.long
def test_a_refusal_stops_what_is_below_and_a_backlog_is_named(shop):
    define_orders(shop)
    check = {"name": "enough", "expr": "cents > 5", "on_failure": "fail"}
    define_revenue(shop, checks=[check])
    shop.run()
    shop.land("orders/wed.json", orders((4, "Quito", 1)))

    changes, text = predict(shop)

    assert counts(changes["silver_orders"]) == (1, 1, 1)
    assert changes["bronze_orders"]["already_behind"] == ["orders/wed.json"]
    assert changes["silver_orders"]["already_behind"] == ["bronze_orders"]
    gold = changes["gold_revenue"]
    assert (gold["status"], counts(gold)) == ("failed", (0, 0, 0))
    assert [check["name"] for check in gold["failed_checks"]] == ["enough"]
    assert changes["consumers/site"]["status"] == "skipped"
    assert "Already behind" in text and "dkops-scratch" not in text

    shop.cli("retract", "bronze_orders", "--file", "tue.json")
    outcomes = shop.run("bronze_orders", "silver_orders", "gold_revenue", failing=["gold_revenue"])
    assert outcomes["gold_revenue"].error == gold["reason"]


@pytest.mark.spark
@pytest.mark.long
def test_a_retraction_from_a_paused_table_reaches_its_readers(shop):
    define_orders(shop)
    shop.run()
    shop.bronze("orders", ORDERS, enabled=False)

    changes, _ = predict(shop)

    assert changes["bronze_orders"]["status"] == "skipped"
    assert counts(changes["bronze_orders"]) == (0, 2, 0)
    assert counts(changes["silver_orders"]) == (0, 1, 1)


@pytest.mark.spark
@pytest.mark.long
def test_no_masked_value_is_shown(shop):
    masked = columns(ORDERS)
    masked[1]["mask"] = "main.masks.hide"
    define_orders(shop, table={"columns": masked})
    shop.run()

    changes, text = predict(shop)

    assert changes["silver_orders"]["samples"][0]["before"] == {"id": 3, "cents": 9}
    assert "Cusco" not in json.dumps(changes) + text


@pytest.mark.spark
@pytest.mark.long
def test_an_erased_person_stays_out_and_no_value_of_people_is_shown(shop):
    marked = columns(ORDERS)
    marked[1]["subject"] = "town"
    define_orders(shop, table={"columns": marked})
    define_revenue(shop)
    shop.run()
    shop.cli("retract", "bronze_orders", "--file", "tue.json")
    shop.cli("erase", "town", "Cusco")
    shop.run()

    changes, text = predict(shop, "--undo")

    assert counts(changes["bronze_orders"]) == (1, 0, 0)
    assert counts(changes["silver_orders"]) == (0, 0, 1)
    assert changes["consumers/site"]["files"][0]["path"] == "site/{column.city}.json"
    assert "Lima" not in json.dumps(changes) + text


@pytest.mark.spark
@pytest.mark.long
def test_a_moved_and_edited_table_is_rehearsed_and_its_data_stays(shop, tmp_path_factory):
    scratch = tmp_path_factory.mktemp("scratch")
    shop.write("dkops.yaml", {"environments": {"local": {"paths": {"scratch": str(scratch)}}}})
    define_orders(shop)
    shop.run()
    moved = {"location": "{path.lake}/elsewhere"}
    shop.silver("orders", "bronze_orders", ORDERS, table=moved, select={"cents": "cents % 100"})
    before = describe_files(shop.root)

    engine = shop.engine()
    with open_scratch_lake(engine) as lake:
        [table] = rehearse_run(lake, [engine.project.entity("silver_orders").key]).tables

    assert (table.status, counts(table.to_json())) == ("changed", (0, 0, 1))
    assert describe_files(shop.root) == before
    assert not [path for path in scratch.rglob("*") if not path.is_dir()]


@pytest.mark.spark
@pytest.mark.long
def test_a_lake_in_a_bucket_is_only_read(shop, tmp_path_factory):
    define_orders(shop)
    shop.run()
    with s3_server(tmp_path_factory.mktemp("moto")) as s3:
        move_lake_to_bucket(shop, s3)
        environment = {"paths": {"lake": "s3://lake/tables"}, "storage_options": s3.options}
        shop.write("dkops.yaml", {"environments": {"local": environment}})
        # With versions, even an object that is written and deleted again leaves a trace.
        s3.client.put_bucket_versioning(
            Bucket="lake", VersioningConfiguration={"Status": "Enabled"}
        )
        before = s3.client.list_object_versions(Bucket="lake")["Versions"]

        changes, _ = predict(shop)

        assert counts(changes["silver_orders"]) == (0, 1, 1)
        assert s3.client.list_object_versions(Bucket="lake")["Versions"] == before


@pytest.mark.spark
@pytest.mark.long
def test_slices_and_references_are_predicted_and_a_restricted_table_shows_no_value(shop):
    define_orders(shop)
    by_city = [{"entity": "silver_orders", "slice": {"city": "city"}}]
    shop.gold(
        "revenue", by_city, "city STRING; cents LONG", REVENUE, mode="slices", slice_by=["city"]
    )
    known = {"name": "known", "columns": ["id"], "references": "silver_orders.id"}
    table = {"classification": "restricted", "checks": [known | {"on_failure": "warn"}]}
    shop.bronze("refunds", "id LONG")
    shop.silver("refunds", "bronze_refunds", "id LONG", table=table)
    shop.land("orders/tue.json", orders((1, "Lima", 500), (424242, "Cusco", 9)))
    shop.land("refunds/a.json", jsonl({"id": 1}, {"id": 424242}))
    shop.run()

    changes, _ = predict(shop)

    assert counts(changes["gold_revenue"]) == (1, 2, 0)
    refunds = changes["silver_refunds"]
    [check] = refunds["failed_checks"]
    assert (check["name"], check["count"], check["is_new"]) == ("known", 1, True)
    assert refunds["status"] == "unchanged"
    assert "424242" not in json.dumps(refunds)


@pytest.mark.spark
@pytest.mark.long
def test_a_stream_and_a_reader_by_path_are_not_known(shop):
    define_orders(shop)
    shop.run()
    (shop.root / "link").symlink_to(shop.location("silver_orders"))
    by_path = {"entity": "silver_theirs", "domain": "partner", "path": str(shop.root / "link")}
    shop.gold("count", [by_path], "n LONG", "SELECT count(*) AS n FROM silver_theirs")
    shop.run("gold_count")
    shop.bronze("events", "id LONG", "delta", ingest_type="streaming")
    write_deltalake(shop.root / "landing/events", pa.table({"id": [1]}))

    changes, _ = predict(shop)
    engine = shop.engine()
    with open_scratch_lake(engine) as lake:
        [stream] = rehearse_run(lake, [engine.project.entity("bronze_events").key]).tables

    assert changes["gold_count"]["status"] == "unknown"
    assert "silver_orders by its path" in changes["gold_count"]["reason"]
    assert stream.status == "unknown" and "is a stream" in stream.reason


def test_a_failed_copying_names_the_table_and_no_value(shop, tmp_path_factory, monkeypatch):
    shop.spark = None  # Neither this Bronze nor its copying needs one.
    shop.bronze("orders", ORDERS, table={"partitions": ["city"], "classification": "restricted"})
    shop.land("orders/mon.json", orders((1, "Lima", 5)))
    shop.run()
    engine = shop.engine()

    def fill_disk(path, target):
        raise OSError(errno.ENOSPC, "No space left on device", str(path))

    monkeypatch.setattr(Path, "symlink_to", fill_disk)
    monkeypatch.setattr(Engine, "spark", None)
    lake = scratch_lake.ScratchLake(Staging(engine, str(tmp_path_factory.mktemp("scratch"))))
    with pytest.raises(EngineError, match=r"bronze_orders could not be copied.*No space") as caught:
        lake.copy(engine.project.entity("bronze_orders"))
    assert "city=*" in str(caught.value) and "Lima" not in str(caught.value)


def test_a_commit_during_the_copying_stops_the_rehearsal(shop, tmp_path_factory, monkeypatch):
    shop.spark = None  # Neither this Bronze nor its copying needs one.
    shop.bronze("orders", ORDERS)
    shop.land("orders/mon.json", orders((1, "Lima", 5)))
    shop.run()
    engine = shop.engine()
    entity = engine.project.entity("bronze_orders")
    mirror_files = scratch_lake._mirror_files

    def mirror_and_commit(storage, files, target):
        mirror_files(storage, files, target)
        if any(file.path.startswith(f"{entity.place.location}/") for file in files):
            shop.delta("bronze_orders").delete()

    monkeypatch.setattr(scratch_lake, "_mirror_files", mirror_and_commit)
    monkeypatch.setattr(Engine, "spark", None)
    lake = scratch_lake.ScratchLake(Staging(engine, str(tmp_path_factory.mktemp("scratch"))))
    with pytest.raises(EngineError, match="A run is writing bronze_orders"):
        lake.copy(entity)


@pytest.mark.spark
@pytest.mark.long
def test_a_copy_has_only_the_history_that_a_reader_has_yet_to_read(shop):
    define_orders(shop, table={"change_data_feed": True})
    by_city = [{"entity": "silver_orders", "slice": {"city": "city"}}]
    shop.gold(
        "revenue", by_city, "city STRING; cents LONG", REVENUE, mode="slices", slice_by=["city"]
    )
    shop.run()
    shop.cli("retract", "bronze_orders", "--file", "tue.json")

    def find_omitted(lake, name):
        """Return the Parquet files of a table that its copy lacks."""
        copy = Path(lake.copy(lake.real.project.entity(name)).place.location)
        real = Path(shop.location(name))
        files = [file.relative_to(real) for file in real.rglob("*.parquet")]
        return [file for file in files if not (copy / file).exists()]

    # Silver has yet to read which rows the retraction took.
    with open_scratch_lake(shop.engine()) as lake:
        assert not find_omitted(lake, "bronze_orders")

    # Now Silver has read them, and Gold has yet to read what that changed in Silver.
    shop.run("silver_orders")
    with open_scratch_lake(shop.engine()) as lake:
        assert find_omitted(lake, "bronze_orders")
        assert not find_omitted(lake, "silver_orders")
        [gold] = rehearse_run(lake, [lake.real.project.entity("gold_revenue").key]).tables
    assert (counts(gold.to_json()), gold.warnings) == ((1, 2, 0), [])

    shop.run("gold_revenue")
    with open_scratch_lake(shop.engine()) as lake:
        assert find_omitted(lake, "silver_orders")


@pytest.mark.spark
@pytest.mark.long
def test_delta_spark_with_escaped_partitions_and_deletion_vectors_writes_only_copies(shop):
    shop.write("dkops.yaml", {"environments": {"local": {"spark": {"commits": "spark"}}}})
    table = {"partitions": ["city"], "properties": {"delta.enableDeletionVectors": "true"}}
    define_orders(shop, table=table)
    shop.land("orders/mon.json", orders((1, "San José 5%+", 5), (2, "San José 5%+", 7)))
    shop.land("orders/tue.json", orders((1, "San José 5%+", 500), (3, "a/b", 9)))
    define_revenue(shop, mode="upsert", merge_keys=["city"], delete_missing=False)
    shop.run()

    changes, _ = predict(shop)

    assert counts(changes["bronze_orders"]) == (0, 2, 0)
    assert counts(changes["silver_orders"]) == (0, 1, 1)
    assert changes["gold_revenue"]["samples"][0]["after"] == {"city": "San José 5%+", "cents": 12}


@pytest.mark.spark
@pytest.mark.long
def test_an_erasure_removes_what_a_killed_rehearsal_left(shop, tmp_path_factory):
    scratch = tmp_path_factory.mktemp("scratch")
    shop.write("dkops.yaml", {"environments": {"local": {"paths": {"scratch": str(scratch)}}}})
    marked = columns(ORDERS)
    marked[1]["subject"] = "town"
    shop.bronze("orders", ORDERS, table={"columns": marked})
    shop.land("orders/mon.json", orders((1, "Lima", 5), (2, "Quito", 7)))
    shop.land("orders/tue.json", orders((3, "Cusco", 9)))
    shop.run()
    command = ["retract", "bronze_orders", "--file", "tue.json", "--dry-run", "--rows"]

    killed = subprocess.run(
        [sys.executable, "-c", KILLED_COMMAND, *command, "--project", str(shop.root)], check=False
    )
    assert killed.returncode == -signal.SIGKILL
    assert list(scratch.rglob("*.parquet"))

    shop.cli("erase", "town", "Lima")
    assert not list(scratch.glob("_scratch/*"))
    assert shop.rows("bronze_orders", "id city") == [(2, "Quito"), (3, "Cusco")]


@pytest.mark.spark
@pytest.mark.long
def test_a_streaming_feed_of_files_and_a_python_flow_are_rehearsed(shop):
    define_orders(shop)
    shop.bronze("orders", ORDERS, ingest_type="streaming")
    code = (
        "def build(silver_orders):\n    print('built')\n    return silver_orders.select('cents')\n"
    )
    shop.gold("amounts", ["silver_orders"], "cents LONG", python=code)
    shop.run()

    changes, _ = predict(shop)

    assert counts(changes["bronze_orders"]) == (0, 2, 0)
    assert counts(changes["gold_amounts"]) == (1, 2, 0)
