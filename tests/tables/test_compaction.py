"""A write that leaves too many small files joins them, and nothing takes that for a change."""

import json
from datetime import UTC, datetime
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from dkops_assets import StateError, TableReader, TableWriter
from dkops_assets.engine.session import Engine
from dkops_assets.orchestration.local import work_estimate
from dkops_assets.state.control import control_place, record_run
from dkops_assets.tables import record_tables
from dkops_assets.tables.files import file_groups
from dkops_assets.tables.files.data_files import DataFile
from dkops_assets.tables.files.file_groups import FULL_BYTES, choose_groups
from dkops_assets.tables.snapshot import open_table
from dkops_assets.tables.stores import deltalake_store
from dkops_assets.tables.stores.deltalake_store import DeltalakeStore
from dkops_assets.tables.upkeep import compaction
from dkops_assets.tables.upkeep.compaction import compact
from dkops_assets.tables.upkeep.purge import purge
from dkops_assets.tables.write import Write
from dkops_assets.validation.outcome import Outcome
from tests.operations.erasure.searching import ANA, erase, is_at_rest, marked, traces
from tests.support import jsonl, read_table
from tests.tables.stores.test_arrow_rows import Feed, delivery, no_server  # noqa: F401
from tests.whole.faults.harness import Crash


@pytest.fixture
def eager(monkeypatch):
    """Four small files are enough for a compaction."""
    monkeypatch.setattr(file_groups, "SPARE_FILES", 3)


def files_of(*sizes, day="1"):
    return [
        DataFile(f"{day}/{time}", size, {"day": day}, False, time, {})
        for time, size in enumerate(sizes)
    ]


@pytest.mark.parametrize(
    ("files", "lengths"),
    [
        (files_of(*[1] * 20), []),
        (files_of(*[1] * 21), [21]),
        (files_of(22, *[1] * 21), [21]),
        (files_of(20, *[1] * 20), [21]),
        (files_of(*[1] * 11, 100, *[1] * 11), [11, 11]),
        (files_of(*[FULL_BYTES] * 30), []),
        ([file for day in range(500) for file in files_of(1, day=str(day))], []),
        ([file for day in range(7) for file in files_of(1, 1, 1, 1, day=str(day))], [4] * 7),
    ],
)
def test_which_files_are_joined(files, lengths):
    assert [len(group) for group in choose_groups(files)] == lengths


def test_the_cost_of_many_writes_follows_their_size():
    files, copied, most_files = [], 0, 0
    for time in range(2000):
        files.append(DataFile(str(time), 1000, {}, False, time, {}))
        for group in choose_groups(files):
            size = sum(file.size for file in group)
            files = [file for file in files if file not in group]
            files.append(DataFile(f"joined-{time}", size, {}, False, group[-1].modified, {}))
            copied += size
        most_files = max(most_files, len(files))
    assert copied < 8 * 2000 * 1000
    assert most_files < 32


def test_a_compaction_keeps_the_rows_and_their_order_and_is_no_change(shop):
    feed = Feed(shop)
    outcomes = [feed.write(delivery(number, number)) for number in range(1, 22)]
    assert [outcome.details.get("files_compacted") for outcome in outcomes] == [None] * 20 + [21]
    assert (outcomes[-1].warnings, outcomes[-1].version, outcomes[-1].rows_written) == ([], 22, 1)
    table = feed.table()
    [file] = table.files
    assert pq.read_table(table.path_of(file))["id"].to_pylist() == list(range(1, 22))
    assert file.ranges["_file_id"] == (1, 21)
    log = Path(table.place.location, "_delta_log")
    actions = [json.loads(line) for line in (log / f"{22:020}.json").read_text().splitlines()]
    assert [
        body["dataChange"] for action in actions for body in action.values() if "path" in body
    ] == [False] * 22
    assert (log / f"{20:020}.checkpoint.parquet").exists()
    assert len(list(log.parent.glob("*.parquet"))) == 22  # nothing is vacuumed
    assert table.position == [table.id, 21]

    purge(table)
    assert feed.table().position == [table.id, 21]


@pytest.mark.long
def test_a_property_turns_it_off(shop, spark, eager):
    shop.table("silver", "stock", "id LONG", properties={"delta.autoOptimize.autoCompact": "false"})
    writer = TableWriter(spark, shop.project(), "silver_stock")
    for id in range(4):
        writer.append(spark.range(id, id + 1))
    assert len(shop.delta("silver_stock").file_uris()) >= 4


def test_a_failed_compaction_is_a_warning_and_the_write_stands(shop, eager):
    feed = Feed(shop)
    for number in (1, 2, 3):
        feed.write(delivery(number, number))
    path = feed.table().path_of(feed.table().files[0])
    content = path.read_bytes()
    path.write_bytes(bytes(len(content)))
    outcome = feed.write(delivery(4, 4))
    assert (outcome.status, outcome.version) == ("written", 4)
    assert (
        f"could not be compacted: bronze_feed is damaged: {path} is garbled" in outcome.warnings[0]
    )

    path.write_bytes(content)
    assert feed.write(delivery(5, 5)).details["files_compacted"] == 5
    assert feed.ids() == [1, 2, 3, 4, 5]


def test_a_failed_compaction_quotes_no_partition_of_a_masked_table(shop, eager, monkeypatch):
    def refuse(store, table, groups):
        raise PermissionError(13, "Permission denied", f"{table.place.location}/part=secret")

    monkeypatch.setattr(DeltalakeStore, "join_files", refuse)
    feed = Feed(shop, partitions=["part"])
    monkeypatch.setattr(type(feed.engine.privacy), "touches_hidden", lambda *_: True)
    outcomes = [feed.write(delivery(number, number, part="secret")) for number in (1, 2, 3, 4)]
    [warning] = outcomes[-1].warnings
    assert "PermissionError" in warning and "secret" not in warning


def test_a_compaction_gives_way_to_another_writer(shop, monkeypatch):
    feed = Feed(shop)
    for number in (1, 2, 3, 4):
        feed.write(delivery(number, number))
    before = feed.table()
    shop.delta("bronze_feed").delete("id = 1")
    monkeypatch.setattr(file_groups, "SPARE_FILES", 3)
    with pytest.raises(StateError, match="Another writer"):
        compact(before)
    assert feed.ids() == [2, 3, 4]


def test_replaced_files_do_not_make_a_run_look_large(shop, eager, monkeypatch):
    feed = Feed(shop)
    for number in (1, 2, 3, 4):
        feed.write(delivery(number, number))
    shop.silver("feed", "bronze_feed", "id LONG")
    engine = Engine(shop.project())
    flows, [file] = [engine.project.entity("silver_feed")], feed.table().files
    monkeypatch.setattr(work_estimate, "_BYTES", file.size)
    assert work_estimate.is_small_run(engine, flows)
    monkeypatch.setattr(work_estimate, "_BYTES", file.size - 1)
    assert not work_estimate.is_small_run(engine, flows)


def test_the_control_table_keeps_few_files(shop, monkeypatch):
    monkeypatch.setattr(record_tables, "_COMPACT_EVERY", 5)
    feed = Feed(shop)
    for number in range(6):
        record_run(feed.engine, feed.entity, str(number), datetime.now(UTC), Outcome())
    place = control_place(feed.engine)
    assert (len(open_table(feed.engine, place).files), len(read_table(place.location))) == (2, 6)


def test_only_the_files_of_later_batches_are_read(shop, spark):
    feed = Feed(shop, partitions=["part"])
    for number in (1, 2, 3):
        feed.write(delivery(number, number, part=f"day{number}"))
    later = open_table(shop.engine(), feed.entity.place).frame_above("_batch", 2)
    assert ([row.id for row in later.collect()], len(later.inputFiles())) == ([3], 1)


def test_flows_go_on_after_a_compaction(shop, spark, eager):
    shop.bronze(
        "feed", "id LONG", on_invalid="quarantine", source={"options": {"maxFilesPerTrigger": 1}}
    )
    shop.silver("feed", "bronze_feed", "id LONG")
    for number in range(1, 5):
        shop.land(f"feed/{number}.json", jsonl({"id": number}, {"id": "x"}))
    shop.run("bronze_feed")
    bronze = open_table(shop.engine(), shop.project().entity("bronze_feed").place)
    assert (len(bronze.files), bronze.version) == (1, 5)
    assert (
        len(open_table(shop.engine(), shop.project().entity("bronze_feed").quarantine).files) == 1
    )
    shop.run("silver_feed")
    assert [(outcome.status, outcome.warnings) for outcome in shop.run().values()] == [
        ("unchanged", [])
    ] * 2

    shop.land("feed/5.json", jsonl({"id": 5}))
    assert shop.run()["silver_feed"].rows_read == 1
    shop.cli("retract", "bronze_feed", "--file", "2.json")
    shop.run()
    assert (
        shop.rows("bronze_feed", "id") == shop.rows("silver_feed", "id") == [(1,), (3,), (4,), (5,)]
    )
    assert len(shop.quarantine("bronze_feed")) == 3


@pytest.mark.long
def test_streams_and_change_feeds_see_no_row_twice(shop, spark, eager):
    shop.table("silver", "stock", "id LONG", properties={"change_data_feed": True})
    source = {"path": shop.location("silver_stock")}
    writer = TableWriter(spark, shop.project(), "silver_stock")
    writer.append(spark.range(1))
    copy = type(shop)(shop.root.parent / "copy", shop.spark)
    copy.bronze("copy", "id LONG", "delta", source=source, ingest_type="streaming")
    copy.run()
    outcomes = [writer.append(spark.range(id, id + 1)) for id in (1, 2, 3)]
    assert outcomes[-1].details["files_compacted"] == 4
    copy.run()
    assert copy.rows("bronze_copy", "id") == [(0,), (1,), (2,), (3,)]
    changes = (
        TableReader(spark, shop.project(), "silver_stock")
        .read_cdf(1)
        .select("id", "_change_type")
        .collect()
    )
    assert sorted(map(tuple, changes)) == [(id, "insert") for id in range(4)]


@pytest.mark.long
@pytest.mark.parametrize(
    "keys",
    [{"properties": {"delta.enableDeletionVectors": "true"}}, {"clustering": {"columns": ["id"]}}],
)
def test_spark_compacts_what_arrow_cannot_and_leaves_a_large_file_alone(shop, spark, eager, keys):
    shop.table("silver", "stock", "id LONG", **keys)
    writer = TableWriter(spark, shop.project(), "silver_stock")
    name = f"delta.`{shop.location('silver_stock')}`"
    writer.append(spark.range(100, 50_000, numPartitions=1))
    spark.sql(f"OPTIMIZE {name}").collect()
    [large] = shop.delta("silver_stock").file_uris()
    for id in (0, 2, 4):
        writer.append(spark.range(id, id + 2, numPartitions=1))
    if "properties" in keys:
        spark.sql(f"DELETE FROM {name} WHERE id = 0 OR id > 40000").collect()
    outcome = writer.append(spark.range(6, 8, numPartitions=1))
    assert (outcome.details["files_compacted"], outcome.warnings) == (4, [])
    files = shop.delta("silver_stock").file_uris()
    assert len(files) == 2 and large in files
    assert (
        shop.rows("silver_stock", "id")[:7]
        == [(id,) for id in range(8) if id or "clustering" in keys][:7]
    )
    assert "spark.databricks.delta.optimize.minFileSize" not in spark.conf.getAll


def test_int96_timestamps_are_copied_exactly_and_julian_ones_not_at_all(shop, spark, monkeypatch):
    feed = Feed(shop, "at TIMESTAMP")
    writer = TableWriter(spark, shop.project(), "bronze_feed")
    times = [
        "0001-01-01 00:00:00",
        "1500-02-28 10:00:00",
        "2026-01-01 00:00:00",
        "9999-12-31 23:59:59.999999",
    ]
    stored_as, calendar = (
        "spark.sql.parquet.outputTimestampType",
        "spark.sql.parquet.int96RebaseModeInWrite",
    )
    writer.apply_contract_metadata()
    engine = shop.engine()
    assert engine.spark  # it gives the session our settings when it is first used
    before = {key: spark.conf.get(key) for key in (stored_as, calendar)}
    try:
        for mode, time in [("LEGACY", times[1]), *(("CORRECTED", time) for time in times)]:
            spark.conf.set(stored_as, "INT96")
            spark.conf.set(calendar, mode)
            rows = spark.sql(f"SELECT timestamp'{time}' AS at")
            DeltalakeStore().write(open_table(engine, feed.entity.place), Write(rows), None)
    finally:
        for key, value in before.items():
            spark.conf.set(key, value)
    table = feed.table()
    assert {
        pq.read_metadata(table.path_of(file)).schema[0].physical_type for file in table.files
    } == {"INT96"}
    monkeypatch.setattr(file_groups, "SPARE_FILES", 3)
    assert compact(table) == 4
    stored = (
        TableReader(spark, shop.project(), "bronze_feed").read().selectExpr("string(at)").collect()
    )
    assert sorted(text for (text,) in stored) == sorted([times[1], *times])


def load_three_of_four(shop):
    """Land four files of one row each. The run that loads the last is to compact the table."""
    shop.bronze("feed", "id LONG")
    for number in (1, 2, 3, 4):
        if number > 1:
            shop.run()
        shop.land(f"feed/{number}.json", jsonl({"id": number}))


@pytest.mark.spark
@pytest.mark.parametrize("step", ["_commit_actions", "join_files"])
def test_a_kill_before_or_after_the_commit_of_a_compaction_is_no_change(
    shop, eager, monkeypatch, step
):
    def die_before(table, added, removed, *more):
        if removed:
            raise Crash
        commit(table, added, removed, *more)

    def die_after(*arguments):
        join_files(*arguments)
        raise Crash

    load_three_of_four(shop)
    commit = deltalake_store._commit_actions
    join_files = DeltalakeStore.join_files
    with monkeypatch.context() as patch, pytest.raises(Crash):
        if step == "join_files":
            patch.setattr(DeltalakeStore, step, die_after)
        else:
            patch.setattr(deltalake_store, step, die_before)
        shop.run()
    assert is_at_rest(shop.run())
    assert shop.rows("bronze_feed", "id") == [(1,), (2,), (3,), (4,)]


@pytest.mark.long
@pytest.mark.parametrize("lost", ["the compaction's entry", "an earlier entry", "the joined file"])
def test_a_repair_after_a_compaction_gives_each_row_once(shop, spark, eager, lost):
    load_three_of_four(shop)
    assert shop.run()["bronze_feed"].details["files_compacted"] == 4
    log = Path(shop.location("bronze_feed"), "_delta_log")
    paths = {
        "the compaction's entry": log / f"{5:020}.json",
        "an earlier entry": log / f"{2:020}.json",
        "the joined file": Path(shop.delta("bronze_feed").file_uris()[0]),
    }
    paths[lost].write_bytes(b"")
    shop.run(full_refresh=True)
    assert shop.rows("bronze_feed", "id") == [(1,), (2,), (3,), (4,)]


@pytest.mark.long
def test_an_erasure_reaches_the_files_that_a_compaction_replaced(shop, spark, eager, monkeypatch):
    monkeypatch.setattr(compaction, "_CHECKPOINT_EVERY", 2)
    shop.bronze("feed", [marked("who")])
    for number, who in enumerate([ANA, "bo", "cy", "di"]):
        shop.land(f"feed/{number}.json", jsonl({"who": who}))
        outcome = shop.run()["bronze_feed"]
    assert outcome.details["files_compacted"] == 4
    erase(shop, "customer", ANA)
    assert shop.rows("bronze_feed", "who") == [("bo",), ("cy",), ("di",)]
    assert [path for path in traces(shop) if not path.endswith("feed/0.json")] == []
