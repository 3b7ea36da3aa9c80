"""A purge deletes log entries and overwrites none. Time travel then fails, and readers go on."""

import shutil
import time
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa
import pytest
from deltalake import CommitProperties, DeltaTable, write_deltalake
from deltalake.exceptions import DeltaError

from dkops_assets import TableReader, TableWriter
from dkops_assets.engine.session import Engine
from dkops_assets.errors import EngineError, StateError
from dkops_assets.graph.model import Place
from dkops_assets.runner.flow_run import FlowRun
from dkops_assets.storage.files import Storage
from dkops_assets.tables.snapshot import open_table
from dkops_assets.tables.upkeep.purge import purge
from tests.operations.erasure.searching import ANA, erase, is_at_rest, marked, traces
from tests.support import columns, jsonl, read_table
from tests.whole.faults.harness import Crash

long = pytest.mark.long


def entries(location):
    return {path.name: path.read_bytes() for path in Path(location, "_delta_log").glob("*.json")}


def moment():
    time.sleep(0.02)
    now = datetime.now(UTC)
    time.sleep(0.02)
    return now


@pytest.fixture
def written(shop):
    """Another writer's table whose newest entry names the subject, and a time before that."""
    shop.table("gold", "unused", "id LONG")
    location = str(shop.root / ".lake/people")
    write_deltalake(location, pa.table({"who": [ANA, "bo"], "n": [1, 2]}), partition_by=["who"])
    DeltaTable(location).create_checkpoint()
    before = moment()
    write_deltalake(location, pa.table({"who": ["cy"], "n": [3]}), mode="append")
    DeltaTable(location).delete(
        f"who = '{ANA}'", commit_properties=CommitProperties({"userMetadata": ANA})
    )
    return location, before


def opened(shop, location):
    return open_table(Engine(shop.project(), None), Place(location))


def test_a_purge_overwrites_no_entry_and_leaves_no_value(shop, written):
    location, _ = written
    old = entries(location)
    purge(opened(shop, location))
    assert old.keys().isdisjoint(clean := entries(location)) and traces(shop) == []
    assert sorted(row["who"] for row in read_table(location)) == ["bo", "cy"]
    purge(opened(shop, location))
    assert entries(location) == clean


def test_deltalake_cannot_travel_to_before_a_purge(shop, written):
    location, before = written
    purge(opened(shop, location))
    for past in (before, *range(DeltaTable(location).version())):
        with pytest.raises(DeltaError):
            DeltaTable(location).load_as_version(past)


def test_the_last_write_is_remembered_through_purges(shop, written):
    location, _ = written
    table = opened(shop, location)
    remembered = table.position, table.last_change.at
    for _ in range(2):
        purge(opened(shop, location))
        DeltaTable(location).alter.set_table_description("People")
    purged = opened(shop, location)
    assert (purged.position, purged.last_change.at) == remembered
    assert len(purged.commits_after(table.version)) == purged.version - table.version
    assert purged.as_of(table.version).row_count == 2
    with pytest.raises(EngineError, match="was purged"):
        purged.as_of(table.version - 1)


def test_a_checkpoint_at_every_commit_stops_a_purge_until_the_interval_is_raised(shop, written):
    location, _ = written
    DeltaTable(location).alter.set_table_properties({"delta.checkpointInterval": "1"})
    with pytest.raises(StateError, match="checkpointInterval to 2"):
        purge(opened(shop, location))
    DeltaTable(location).alter.set_table_properties({"delta.checkpointInterval": "2"})
    purge(opened(shop, location))
    assert traces(shop) == []


@pytest.mark.parametrize("removals", range(10))
def test_a_crash_at_any_removal_gives_no_wrong_past_and_can_be_repeated(
    shop, written, removals, monkeypatch
):
    location, before = written
    position, remove, allowed = (
        opened(shop, location).position,
        Storage.remove,
        iter(range(removals)),
    )

    def remove_or_crash(storage, path):
        if next(allowed, None) is None:
            raise Crash
        remove(storage, path)

    with monkeypatch.context() as patch, pytest.raises(Crash):
        patch.setattr(Storage, "remove", remove_or_crash)
        purge(opened(shop, location))
        raise Crash
    assert opened(shop, location).position == position
    past = DeltaTable(location)
    try:
        past.load_as_version(before)
    except DeltaError:
        pass
    else:
        assert past.version() == 0
    purge(opened(shop, location))
    assert traces(shop) == [] and opened(shop, location).position == position


def land(shop, name, *rows):
    shop.land(f"orders/{name}.json", jsonl(*({"id": id, "customer": who} for id, who in rows)))


def feed(shop):
    shop.bronze("orders", [marked("customer"), *columns("id LONG")])


def test_spark_and_our_readers_cannot_travel_to_before_a_purge(shop, spark):
    feed(shop)
    land(shop, 1, (1, "bo"))
    shop.run()
    before, old = moment(), shop.delta("bronze_orders").version()
    location = shop.location("bronze_orders")
    assert spark.read.format("delta").option("versionAsOf", old).load(location).count() == 1
    shop.cli("maintain", "--purge")
    for past in (
        {"versionAsOf": old},
        {"versionAsOf": old + 1},
        {"timestampAsOf": before.isoformat()},
    ):
        with pytest.raises(Exception, match=r"(?i)version|timestamp"):
            spark.read.format("delta").options(**past).load(location).collect()
    with pytest.raises(StateError, match="was purged"):
        TableReader(spark, shop.project(), "bronze_orders").read(version=old)
    assert (
        "was purged" in shop.cli("diff", f"bronze_orders@{old}", "bronze_orders", status=1).output
    )
    assert is_at_rest(shop.run())


@long
@pytest.mark.usefixtures("spark")
def test_readers_stay_idle_and_incremental_after_a_purge_that_saved_no_state(shop, monkeypatch):
    feed(shop)
    shop.silver("orders", "bronze_orders", "id LONG; customer STRING")
    shop.silver("again", "silver_orders", "id LONG; customer STRING")
    sliced = {"entity": "bronze_orders", "slice": {"customer": "customer"}}
    query = "SELECT customer, count(*) n FROM bronze_orders GROUP BY customer"
    shop.gold(
        "each", [sliced], "customer STRING; n LONG", query, mode="slices", slice_by=["customer"]
    )
    land(shop, 1, (1, "bo"), (2, "cy"))
    shop.run()
    with monkeypatch.context() as patch:
        patch.setattr(FlowRun, "_save", lambda run: None)
        shop.cli("maintain", "--purge")
    assert is_at_rest(shop.run())
    land(shop, 2, (3, "bo"))
    outcomes = shop.run()
    assert outcomes["gold_each"].details["slices"] == 1
    assert "compared_everything" not in outcomes["silver_again"].details
    assert shop.rows("gold_each", "customer n") == [("bo", 2), ("cy", 1)]

    land(shop, 3, (1, "cy"))  # which the readers have not seen when the purge comes
    shop.run("bronze_orders", "silver_orders")
    shop.cli("maintain", "--purge")
    shop.run()
    assert shop.rows("silver_again", "id customer") == [(1, "cy"), (2, "cy"), (3, "bo")]
    assert shop.rows("gold_each", "customer n") == [("bo", 2), ("cy", 2)]


def stream(shop, **options):
    source = {"path": shop.location("bronze_orders"), "options": options}
    shop.bronze("copy", "id LONG; customer STRING", "delta", source, ingest_type="streaming")


@long
@pytest.mark.usefixtures("spark")
def test_a_stream_skips_an_erasure_and_no_other_deletion(shop):
    feed(shop)
    stream(shop)
    land(shop, 1, (1, ANA), (2, "bo"))
    shop.run("bronze_orders"), shop.run("bronze_copy")
    shop.delta("bronze_orders").delete("id = 2")
    assert "skipChangeCommits" in erase(shop, "customer", ANA, status=1)[1]
    stream(shop, skipChangeCommits="true")
    erase(shop, "--resume")
    for id in (3, 4):
        land(shop, id, (id, "cy"))
        shop.run("bronze_orders"), shop.run("bronze_copy")
    assert shop.rows("bronze_copy", "id") == [(2,), (3,), (4,)] and traces(shop) == []


@long
@pytest.mark.usefixtures("spark")
def test_a_stream_that_a_purge_has_overtaken_fails(shop):
    feed(shop)
    stream(shop)
    land(shop, 1, (1, "bo"))
    shop.run("bronze_orders"), shop.run("bronze_copy")
    land(shop, 2, (2, "bo"))
    shop.run("bronze_orders")
    purge(
        open_table(shop.engine(), Place(shop.location("bronze_orders")))
    )  # as another project would
    assert (
        "was purged before" in shop.run("bronze_copy", failing=["bronze_copy"])["bronze_copy"].error
    )


@long
def test_a_hand_written_stream_fails_after_an_erasure_and_goes_on_from_a_new_checkpoint(
    shop, spark
):
    feed(shop)
    shop.table("gold", "copy", [marked("customer"), *columns("id LONG")])

    def copy(**start):
        rows = TableReader(spark, shop.project(), "bronze_orders").read_stream(**start)
        TableWriter(spark, shop.project(), "gold_copy").stream(rows.select("customer", "id"))

    land(shop, 1, (1, ANA), (2, "bo"))
    shop.run()
    copy()
    erase(shop, "customer", ANA)
    purged = shop.delta("bronze_orders").version()
    land(shop, 2, (3, "cy"))
    shop.run()
    with pytest.raises(EngineError):
        copy()
    shutil.rmtree(next(shop.root.glob(".lake/**/gold_copy/stream/*/offsets")))
    copy(starting_version=purged)
    assert shop.rows("gold_copy", "id") == [(2,), (3,)]
