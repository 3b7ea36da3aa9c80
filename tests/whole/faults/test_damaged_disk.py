"""Files of a table that a power cut, or a person, has emptied, cut short or removed."""

import json
import os
import shutil
from pathlib import Path

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from dkops_assets.engine.failures import explain_failure
from dkops_assets.engine.session import Engine
from dkops_assets.graph.model import Place
from dkops_assets.state.control import control_place, read_last_runs
from dkops_assets.tables.log import commit_guard
from dkops_assets.tables.log.durability import sync_table
from dkops_assets.tables.schema.layout import build_layout
from dkops_assets.tables.snapshot import open_table
from dkops_assets.tables.upkeep.damage import DamagedTable, check_data_files
from dkops_assets.tables.upkeep.purge import purge
from dkops_assets.tables.upkeep.salvage import finish_repair, salvage
from tests.operations.erasure.searching import ANA, marked
from tests.support import jsonl, read_table, said

long = pytest.mark.long

DAMAGES = {
    "emptied": lambda file: file.write_bytes(b""),
    "cut": lambda file: file.write_bytes(file.read_bytes()[:-20]),
    "cut at a line end": lambda file: file.write_bytes(
        b"".join(file.read_bytes().splitlines(True)[:-1])
    ),
    "zeroed": lambda file: file.write_bytes(bytes(file.stat().st_size)),
    "removed": Path.unlink,
}


def entry(location, version=None):
    log = Path(location, "_delta_log")
    return max(log.glob("0*.json")) if version is None else log / f"{version:020}.json"


def added_file(location, version=None):
    actions = map(json.loads, entry(location, version).read_text().splitlines())
    return Path(location, next(action["add"]["path"] for action in actions if "add" in action))


class Table:
    """Bronze's table as four commits of `deltalake` leave it, which takes no Spark.

    Commit N adds delivery N + 1.
    """

    def __init__(self, shop):
        shop.bronze("feed", "id LONG")
        self.engine = Engine(shop.project())
        self.entity = self.engine.project.entity("bronze_feed")
        self.place, self.location = self.entity.place, self.entity.place.location
        for id in (1, 2, 3, 4):
            write_deltalake(self.location, pa.table({"id": [id], "_file_id": [id]}), mode="append")
        sync_table(self.engine, self.place)

    def error(self):
        with pytest.raises(DamagedTable) as raised:
            check_data_files(
                self.engine,
                self.place,
                open_table(self.engine, self.place).native,
                opens_files=True,
            )
        assert "`dkops run --select bronze_feed --full-refresh`" in str(raised.value)
        return str(raised.value)

    def salvaged(self):
        """Returns the loss, and the ids that are left."""
        loss = salvage(
            self.engine,
            self.place,
            build_layout(self.engine.project.graph, self.entity),
            adopts_strays=True,
        )
        assert "repair has not finished" in self.error()
        assert salvage(self.engine, self.place) == loss
        finish_repair(self.engine, self.place)
        assert open_table(self.engine, self.place).version == 4
        return loss, sorted(row["id"] for row in read_table(self.location))


@pytest.fixture
def table(shop):
    return Table(shop)


@pytest.mark.parametrize("version", [0, 2, 3])
@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_entry_is_named_and_the_other_commits_are_kept(table, damage, version):
    file = entry(table.location, version)
    DAMAGES[damage](file)
    assert str(file) in table.error()
    loss, ids = table.salvaged()
    assert (loss.lost_commits, ids) == (True, [id for id in (1, 2, 3, 4) if id != version + 1])


def test_an_entry_of_unknown_size_is_cut_if_it_lacks_the_files_that_it_counts(table):
    Path(table.location, "_delta_log/_dkops_sizes").unlink()
    DAMAGES["cut at a line end"](entry(table.location))
    assert f"{entry(table.location)} is cut short" in table.error()


@pytest.mark.parametrize("is_log_cleaned", [False, True])
@pytest.mark.parametrize("damage", ["emptied", "cut", "zeroed", "removed"])
def test_a_damaged_checkpoint_costs_no_row(table, damage, is_log_cleaned):
    DeltaTable(table.location).create_checkpoint()
    for version in range(3 if is_log_cleaned else 0):
        entry(table.location, version).unlink()
    file = entry(table.location).with_suffix(".checkpoint.parquet")
    DAMAGES[damage](file)
    assert str(file) in table.error()
    loss, ids = table.salvaged()
    assert (loss.affects_rows, ids) == (is_log_cleaned, [1, 2, 3, 4])


@pytest.mark.parametrize("damage", ["emptied", "cut", "zeroed", "removed"])
def test_a_damaged_data_file_is_named_and_tells_its_deliveries(table, damage):
    file = added_file(table.location, 1)
    DeltaTable(table.location).create_checkpoint()
    DAMAGES[damage](file)
    assert str(file) in table.error()
    with pytest.raises(DamagedTable, match=file.name):
        open_table(table.engine, table.place).query("SELECT * FROM t")
    loss, ids = table.salvaged()
    assert ([id for id in (1, 2, 3, 4) if loss.may_include(id)], ids) == ([2], [1, 3, 4])


def test_a_damaged_entry_whose_effect_a_checkpoint_has_costs_no_row(table):
    DeltaTable(table.location).create_checkpoint()
    entry(table.location, 1).write_text("")
    loss, ids = table.salvaged()
    assert (loss.affects_rows, ids) == (False, [1, 2, 3, 4])


def test_a_reader_whose_version_is_purged_meanwhile_reports_no_damage(table):
    reading = open_table(table.engine, table.place)
    DeltaTable(table.location).delete("id = 1")
    purge(open_table(table.engine, table.place))
    with pytest.raises(Exception, match="not found") as raised:
        reading.query("SELECT * FROM t")
    assert not isinstance(raised.value, DamagedTable)


def test_a_whole_table_is_left_alone_whatever_its_partitions_are_called(table, tmp_path):
    place = Place(str(tmp_path / "odd 100%"))
    write_deltalake(
        place.location, pa.table({"id": [1, 2, 3], "p": ["a b/é", "50%25", None]}), partition_by="p"
    )
    assert salvage(table.engine, place) is None and salvage(table.engine, table.place) is None


def test_sparks_refusals_of_a_masked_table_name_the_way_out():
    from pyspark.errors import AnalysisException

    refusal = (
        "[COLUMN_MASKS_FEATURE_NOT_SUPPORTED.DESCRIBE_HISTORY] "
        "Column mask policies for `t` are not supported"
    )
    assert "`t` are not supported\nA run needs a table's history" in explain_failure(
        AnalysisException(refusal), masked=True
    )


@pytest.mark.spark
@pytest.mark.parametrize("store", ["auto", pytest.param("spark", marks=long)])
def test_data_and_log_are_synced_before_the_cursor(shop, monkeypatch, store):
    shop.write("dkops.yaml", {"environments": {"local": {"spark": {"commits": store}}}})
    shop.bronze("feed", "id LONG", on_invalid="quarantine")
    shop.land("feed/1.json", jsonl({"id": 1}, {"id": "one"}))
    entity, synced, fsync = shop.project().entity("bronze_feed"), set(), os.fsync

    def has_cursor():
        states = shop.root.glob(".lake/_checkpoints/*/*/state.json")
        return any(
            (json.loads(state.read_text())["cursor"] or {}).get("written") for state in states
        )

    def noting(descriptor):
        fsync(descriptor)
        if not has_cursor():
            synced.add(os.fstat(descriptor).st_ino)

    monkeypatch.setattr(os, "fsync", noting)
    shop.run()
    for folder in (Path(entity.place.location), Path(entity.quarantine.location)):
        files = [*folder.rglob("*.parquet"), *folder.rglob("0*.json")]
        assert len(files) >= 3
        assert [
            path
            for file in files
            for path in (file, file.parent)
            if path.stat().st_ino not in synced
        ] == []


def deliver(shop, *ids, **options):
    """Loads a file for each id, in a commit of its own."""
    for id in ids:
        shop.land(f"feed/{id}.json", jsonl({"id": id}))
        shop.run(**options)


def refusal(shop, name="bronze_feed"):
    error = shop.run(name, failing=[name])[name].error
    assert f"`dkops run --select {name} --full-refresh`" in error
    return error


@pytest.mark.spark
def test_bronze_loads_again_what_landing_has_and_names_the_rest(shop):
    shop.bronze("feed", "id LONG")
    deliver(shop, 1, 2, 3)
    location = shop.location("bronze_feed")
    added_file(location, 2).unlink()
    entry(location).write_text("")
    for archived in ("1.json", "2.json"):
        (shop.root / "landing/feed" / archived).unlink()

    assert f"{entry(location)} is empty" in refusal(shop)
    warnings = said(shop.run(day=2, full_refresh=True)["bronze_feed"])
    assert "Landing cannot give back feed/2.json (delivery 2 of 2026-05-01), whose" in warnings
    assert shop.rows("bronze_feed", "id _file_id _ingested_date") == [
        (1, 1, shop.today(1)),
        (3, 3, shop.today(1)),
    ]
    assert said(shop.run(day=2)["bronze_feed"]) == ""


@long
@pytest.mark.parametrize("store", ["auto", "spark"])
def test_a_lost_retraction_stays_one_and_all_below_is_built_again(shop, store):
    shop.write("dkops.yaml", {"environments": {"local": {"spark": {"commits": store}}}})
    shop.bronze("feed", "id LONG", on_invalid="quarantine")
    shop.silver("feed", "bronze_feed", "id LONG")
    shop.gold("total", ["silver_feed"], "n LONG", "SELECT sum(id) AS n FROM silver_feed")
    shop.land("feed/1.json", jsonl({"id": 1}, {"id": "one"}))
    deliver(shop, 2)
    shop.cli("retract", "bronze_feed", "--file", "2.json")
    retraction = entry(shop.location("bronze_feed"))
    deliver(shop, 4)
    DAMAGES["cut at a line end"](retraction)
    added_file(shop.project().entity("bronze_feed").quarantine.location).unlink()
    Path(shop.delta("silver_feed").file_uris()[0]).unlink()
    entry(shop.location("gold_total"), 0).write_text("")
    entry(control_place(shop.engine()).location).write_text("")

    assert str(retraction) in refusal(shop)
    assert "is missing" in refusal(shop, "silver_feed") and "is empty" in refusal(
        shop, "gold_total"
    )
    shop.run(full_refresh=True)
    deliver(shop, 8)
    assert shop.rows("bronze_feed", "id") == shop.rows("silver_feed", "id") == [(1,), (4,), (8,)]
    assert (shop.rows("gold_total", "n"), len(shop.quarantine("bronze_feed"))) == ([(13,)], 1)


@long
def test_a_lost_checkpoint_of_a_cleaned_log_needs_no_landing(shop):
    shop.bronze("feed", "id LONG", source={"on_change": "replace"})
    deliver(shop, 1, 2)
    shop.land("feed/1.json", jsonl({"id": 10}))
    shop.run()
    location = shop.location("bronze_feed")
    shop.delta("bronze_feed").create_checkpoint()
    for version in range(3):
        entry(location, version).unlink()
    entry(location).with_suffix(".checkpoint.parquet").write_text("PAR1")
    shutil.rmtree(shop.root / "landing/feed")
    assert "checkpoint.parquet" in refusal(shop)
    shop.run(full_refresh=True)
    assert shop.rows("bronze_feed", "id") == [(2,), (10,)]


@long
def test_values_that_a_lost_commit_had_filled_in_come_back(shop):
    shop.bronze("feed", "id LONG")
    shop.land("feed/1.json", jsonl({"id": 1, "note": "kept"}))
    shop.run()
    shop.bronze("feed", "id LONG; note STRING")
    shop.run()
    assert shop.rows("bronze_feed", "id note") == [(1, "kept")]
    entry(shop.location("bronze_feed")).write_text("")
    shop.run(full_refresh=True)
    assert shop.rows("bronze_feed", "id note") == [(1, "kept")]


@long
def test_a_snapshot_that_lost_rows_deletes_no_key(shop):
    shop.bronze("feed", "id LONG", load_type="full")
    shop.silver("feed", "bronze_feed", "id LONG", delete_missing=True)
    deliver(shop, 1, day=1)
    deliver(shop, 2, day=2)
    added_file(shop.location("bronze_feed")).unlink()
    (shop.root / "landing/feed").rename(shop.root / "archive")
    assert "Landing cannot give back" in said(shop.run(day=2, full_refresh=True)["bronze_feed"])
    assert (1,) in shop.rows("silver_feed", "id")


@long
def test_a_reader_names_the_file_that_its_input_lacks(shop):
    shop.bronze("feed", "id LONG")
    shop.silver("feed", "bronze_feed", "id LONG")
    shop.land("feed/1.json", jsonl({"id": 1}))
    shop.run("bronze_feed")
    file = added_file(shop.location("bronze_feed"))
    for damage in ("zeroed", "cut", "removed"):
        DAMAGES[damage](file)
        error = shop.run("silver_feed", failing=["silver_feed"])["silver_feed"].error
        assert file.name in error and "--full-refresh" in error, error


@long
def test_a_lost_deletion_vector_is_mended(shop):
    shop.write("dkops.yaml", {"environments": {"local": {"spark": {"commits": "spark"}}}})
    shop.bronze("feed", "id LONG; n LONG")
    shop.silver("feed", "bronze_feed", "id LONG; n LONG")
    for n, ids in ((1, range(9)), (2, [1])):
        shop.land(f"feed/{n}.json", jsonl(*({"id": id, "n": n} for id in ids)))
        shop.run()
    assert said(shop.run()["silver_feed"]) == ""
    [vector] = Path(shop.location("silver_feed")).rglob("deletion_vector_*.bin")
    vector.unlink()
    assert f"{vector} is missing" in refusal(shop, "silver_feed")
    shop.run(full_refresh=True)
    assert shop.rows("silver_feed", "id n") == [(id, 2 if id == 1 else 1) for id in range(9)]


@pytest.mark.spark
def test_a_deleted_bronze_stops_if_landing_lacks_a_delivery(shop):
    shop.bronze("feed", "id LONG")
    archived = shop.land("feed/1.json", jsonl({"id": 1}))
    deliver(shop, 2)
    archived.unlink()
    shutil.rmtree(shop.location("bronze_feed"))
    for _ in range(2):
        assert "Landing cannot give back feed/1.json (delivery 1" in refusal(shop)
    assert "1.json" in said(shop.run(full_refresh=True)["bronze_feed"])
    assert shop.rows("bronze_feed", "id") == [(2,)]


@long
def test_a_rebuilt_ledger_compares_each_file_with_its_rows(shop):
    shop.bronze("feed", "id LONG")
    touched = shop.land("feed/1.json", jsonl({"id": 1}))
    deliver(shop, 2)
    shutil.rmtree(shop.root / ".lake/_checkpoints")
    touched.touch()
    shop.land("feed/2.json", jsonl({"id": 20}))  # with a time before its load

    error = shop.run(day=2, full_refresh=True, failing=["bronze_feed"])["bronze_feed"].error
    assert "2.json" in error and "1.json" not in error and "--full-refresh --reload 2.json" in error
    shop.run(day=2, full_refresh=True, reload="2.json")
    assert shop.rows("bronze_feed", "id") == [(1,), (20,)]


@pytest.mark.spark
@pytest.mark.parametrize("version", [0, None])
def test_a_full_refresh_mends_the_control_table(shop, version):
    shop.bronze("feed", "id LONG")
    shop.run()
    file = entry(control_place(shop.engine()).location, version)
    file.write_text("")
    error = shop.run(failing=["bronze_feed"])["bronze_feed"].error
    assert f"{file} is empty" in error and "--full-refresh" in error
    shop.run(full_refresh=True)
    assert [run["status"] for run in read_last_runs(shop.engine()).values()] == ["SUCCESS"]


@pytest.mark.spark
def test_only_its_own_environment_mends_a_table(shop):
    paths = {name: {"paths": {"landing": f"landing/{name}"}} for name in ("prod", "dev")}
    shop.write("dkops.yaml", {"environments": paths, "default_env": "prod"})
    shop.bronze("feed", "id LONG")
    shop.run()
    entry(shop.location("bronze_feed")).write_text("")
    assert (
        'environment "prod"' in shop.cli("run", "--full-refresh", "--env", "dev", status=1).output
    )
    assert "is mended" in said(shop.run(full_refresh=True)["bronze_feed"])


@long
def test_a_power_cut_between_a_commit_and_its_sync(shop, monkeypatch):
    shop.bronze("feed", "id LONG")
    deliver(shop, 1)

    def power_cut(engine, place):
        entry(place.location).write_text("")
        raise OSError("no power")

    with monkeypatch.context() as patch:
        patch.setattr(commit_guard, "sync_table", power_cut)
        deliver(shop, 2, failing=["bronze_feed"])
    assert "is empty" in refusal(shop)
    assert "cannot give back" not in said(shop.run(full_refresh=True)["bronze_feed"])
    assert shop.rows("bronze_feed", "id") == [(1,), (2,)]


@long
def test_an_erased_subject_stays_out_of_a_table_that_is_mended(shop):
    shop.bronze("feed", [marked("who")])
    shop.silver("feed", "bronze_feed", "who STRING", merge_keys=["who"])
    shop.land("feed/1.json", jsonl({"who": ANA}, {"who": "bo"}))
    shop.run()
    shop.cli("erase", "customer", ANA)
    for name in ("bronze_feed", "silver_feed"):
        [checkpoint] = Path(shop.location(name)).glob("_delta_log/*.checkpoint.parquet")
        DAMAGES["cut"](checkpoint)
        assert str(checkpoint) in refusal(shop, name)
    shop.run(full_refresh=True)
    shop.land("feed/2.json", jsonl({"who": ANA}, {"who": "cy"}))
    shop.run()
    assert shop.rows("bronze_feed", "who") == shop.rows("silver_feed", "who") == [("bo",), ("cy",)]


@long
def test_a_stream_goes_on_after_its_table_and_its_inbox_are_mended(shop, tmp_path):
    shop.bronze(
        "feed", "id LONG", "delta", {"path": str(tmp_path / "source")}, load_type="streaming"
    )
    for id in (1, 2):
        write_deltalake(tmp_path / "source", pa.table({"id": [id]}), mode="append")
        shop.run()
    added_file(shop.location("bronze_feed")).unlink()
    [inbox] = shop.root.rglob("inbox")
    entry(inbox).write_text("")
    assert "is missing" in refusal(shop)
    assert "Rows may be lost" in said(shop.run(full_refresh=True)["bronze_feed"])
    write_deltalake(tmp_path / "source", pa.table({"id": [3]}), mode="append")
    shop.run()
    assert shop.rows("bronze_feed", "id") == [(1,), (3,)]
