"""A table's `renamed_from` brings its data and state along, or is refused with the way out."""

import itertools
import json
import shutil
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from dkops_assets.graph.model import Key
from dkops_assets.graph.project import inspect_project
from dkops_assets.state.control import read_last_runs
from dkops_assets.state.moves.stored_tables import find_unclaimed_states
from dkops_assets.storage.files import Storage
from dkops_assets.validation.erasure_list import ErasureList, save_erasure_list
from tests.servers import s3_server
from tests.support import Shop, jsonl, read_table


class Crash(BaseException):
    """Stands for the death of the process."""


@pytest.fixture
def shop(shop, request):
    """A project whose Bronze tables are loaded without Spark, unless the test is marked for it."""
    if not request.node.get_closest_marker("spark"):
        shop.spark = None
    return shop


def feed(shop, name, spec="id LONG", **table):
    """Describe a Bronze table that loads landing/orders, whatever its name is."""
    source = {"path": "{path.landing}/orders"}
    shop.bronze(name, spec, source=source, table=table, on_invalid="quarantine")


def remove(shop, name, tier="bronze"):
    """Delete the contracts of a Bronze or Silver table."""
    (shop.root / f"tables/{tier}/{name}.json").unlink()
    folder = "batch" if tier == "bronze" else tier
    (shop.root / f"ingestion/{folder}/{name}.json").unlink()


def load_orders(shop):
    """Load two orders and a bad record. Only the second order's file stays in Landing."""
    feed(shop, "orders")
    shop.land("orders/1.json", jsonl({"id": 1}, {"id": "bad"}))
    shop.land("orders/2.json", jsonl({"id": 2}))
    shop.run()
    (shop.root / "landing/orders/1.json").unlink()


def rename(shop, old="orders", new="sales", **table):
    remove(shop, old)
    feed(shop, new, **{"renamed_from": f"bronze_{old}"} | table)


def list_lake(shop):
    """Return the content of each file in the lake, apart from the locks."""
    paths = [path for path in (shop.root / ".lake").rglob("*") if "_locks" not in path.parts]
    return {path: path.read_bytes() for path in paths if path.is_file()}


def refusal(shop, name="bronze_sales"):
    return shop.run(name, failing=[name])[name].error


def crash_at(patch, step):
    """Make the process die before it changes a file or folder for the `step`-th time."""
    calls = itertools.count()
    for name in ("write", "remove", "remove_tree", "_copy_into"):
        method = getattr(Storage, name)

        def change(*arguments, original=method):
            if "_locks" not in str(arguments[1]) and next(calls) >= step:
                raise Crash
            return original(*arguments)

        patch.setattr(Storage, name, change)


def assert_moved(shop):
    """Assert that bronze_sales has all that bronze_orders had, and that nothing else is left."""
    engine = shop.engine()
    entity = engine.project.entity("bronze_sales")
    options = engine.storage.delta_options(entity.place.location) or None
    assert sorted(row["id"] for row in read_table(entity.place.location, options)) == [1, 2]
    assert len(read_table(entity.quarantine.location, options)) == 1
    assert find_unclaimed_states(engine) == {}
    files = engine.storage.list(engine.settings.path("lake"))
    names = [file.name for file in files if "_locks" not in file.name]
    # A crash right after the old `state.json` has gone leaves the note, which then means nothing.
    remains = {name.rpartition("/")[2] for name in names if "orders/" in name}
    assert remains <= {"move.json"}


def test_a_renamed_table_keeps_its_rows_quarantine_ledger_and_history(shop):
    load_orders(shop)
    rename(shop)
    before = list_lake(shop)
    plan = shop.cli("plan").stdout
    assert "move the data from" in plan and "dkops drop" not in plan
    assert "is to continue it" in shop.cli("drop", "bronze_orders", status=1).stderr
    assert list_lake(shop) == before

    with ThreadPoolExecutor() as pool:
        outcomes = list(pool.map(lambda _: shop.run()["bronze_sales"], range(2)))
    assert [outcome.rows_read for outcome in outcomes] == [0, 0]
    assert_moved(shop)
    assert list(read_last_runs(shop.engine())) == [Key("shop", "bronze_sales")]
    assert "Every table matches" in shop.cli("plan").stdout

    shutil.rmtree(shop.root / ".lake")  # In a fresh lake, the key does nothing.
    shop.run()
    assert shop.rows("bronze_sales", "id") == [(2,)]


def play_crashes(shop, monkeypatch, reset, steps):
    """Kill a rename at each of some steps, and assert that the next run finishes it."""
    for step in steps:
        reset()
        with monkeypatch.context() as patch:
            # Folders are then moved file by file, as in a bucket.
            patch.setattr("dkops_assets.storage.disk.Disk.try_rename", lambda *_: False)
            crash_at(patch, step)
            try:
                shop.run()
            except Crash:
                pass
            else:
                return step
        status = json.loads(shop.cli("status", "--json").stdout)["tables"][0]
        assert (status["rows"], status["error"]) == (2, None), step
        shop.run()
        assert_moved(shop)
    return None


@pytest.mark.parametrize("stride", [5, pytest.param(1, marks=pytest.mark.long)])
def test_a_rename_that_dies_at_any_step_is_finished_by_the_next_run(shop, monkeypatch, stride):
    load_orders(shop)
    rename(shop)
    shutil.copytree(shop.root / ".lake", shop.root / "backup")

    def reset():
        shutil.rmtree(shop.root / ".lake")
        shutil.copytree(shop.root / "backup", shop.root / ".lake")

    assert play_crashes(shop, monkeypatch, reset, itertools.count(0, stride)) > 15


@pytest.mark.long
@pytest.mark.integration
def test_a_rename_in_a_bucket_survives_crashes_and_a_drop_leaves_nothing(shop, monkeypatch):
    load_orders(shop)
    rename(shop)
    with s3_server(shop.root) as s3:
        # The control table stays on the disk, since its purge in a bucket would take Spark.
        paths = {"lake": "s3://lake/now", "ops": "ops"}
        local = {"storage_options": s3.options, "paths": paths}
        shop.write("dkops.yaml", {"environments": {"local": local}})
        storage = Storage(s3.options)

        def reset():
            storage.remove_tree("s3://lake/now")
            storage.upload_tree(shop.root / ".lake", "s3://lake/now")

        assert play_crashes(shop, monkeypatch, reset, itertools.count(0, 7)) > 15
        remove(shop, "sales")
        shop.bronze("other", "id LONG")
        shop.cli("drop", "bronze_sales")
        assert not [file for file in storage.list("s3://lake/now") if "sales/" in file.name]


def test_a_rename_that_is_taken_back_halfway_does_not_start_the_table_anew(shop, monkeypatch):
    load_orders(shop)
    rename(shop)

    def die(*arguments):
        raise Crash

    with monkeypatch.context() as patch, pytest.raises(Crash):
        patch.setattr("dkops_assets.runner.preparation.table_move._move_state", die)
        shop.run()
    remove(shop, "sales")
    feed(shop, "orders")
    assert "was being moved to shop.bronze_sales" in refusal(shop, "bronze_orders")


@pytest.mark.parametrize(
    ("former", "words"),
    [
        ("bronze_kept", "a contract still describes shop.bronze_kept"),
        ("bronze_sales", "the table's own name"),
        ("silver_orders", "a silver table cannot become a bronze one"),
        ("orders", 'Write "bronze_orders"'),
        ("shop.bronze_gone", "shop.bronze_kept is renamed from shop.bronze_gone too"),
        ("../bronze_orders", "is no entity"),
    ],
)
def test_a_name_that_cannot_be_followed_is_an_error_of_check(shop, former, words):
    feed(shop, "kept", renamed_from="bronze_gone")
    feed(shop, "sales", renamed_from=former)
    mistakes = [str(mistake) for mistake in inspect_project(shop.root).mistakes]
    assert any("sales.json" in mistake and words in mistake for mistake in mistakes), mistakes


def test_a_swap_moves_nothing(shop):
    feed(shop, "sales")
    load_orders(shop)
    feed(shop, "sales", renamed_from="bronze_orders")
    feed(shop, "orders", renamed_from="bronze_sales")
    shop.run(failing=["bronze_orders", "bronze_sales"])
    assert shop.rows("bronze_orders", "id") == shop.rows("bronze_sales", "id") == [(1,), (2,)]


def test_of_two_tables_the_user_chooses_one(shop):
    load_orders(shop)
    rename(shop, renamed_from=[])
    shop.run()
    feed(shop, "sales", renamed_from="bronze_orders")
    assert "each of the two has a table" in refusal(shop)

    rename(shop, "sales", "orders", renamed_from=[])
    shop.cli("drop", "shop.bronze_sales")
    rename(shop)
    shop.run()
    assert_moved(shop)


def test_an_environment_that_missed_a_rename_needs_both_names(shop):
    load_orders(shop)
    rename(shop, renamed_from="bronze_purchases")
    assert 'add "shop.bronze_orders" to "renamed_from"' in refusal(shop)
    feed(shop, "sales", renamed_from=["bronze_purchases", "bronze_orders"])
    shop.run()
    assert_moved(shop)


@pytest.mark.parametrize("former", ["bronze_orders", "old.bronze_orders"])
def test_a_table_moves_to_another_domain_under_another_name(shop, former):
    old = Shop(shop.root / "old")
    new = Shop(shop.root / "new")
    shop.write("dkops.yaml", {"domains": ["old"]})
    feed(old, "orders")
    shop.land("orders/1.json", jsonl({"id": 1}))
    shop.run()
    shutil.rmtree(shop.root / "landing/orders")
    shutil.rmtree(old.root)
    shop.write("dkops.yaml", {"domains": ["new"]})
    feed(new, "sales", renamed_from=former)
    shop.run()
    assert shop.rows("bronze_sales", "id") == [(1,)]


def test_a_table_that_is_read_by_its_path_stays(shop):
    load_orders(shop)
    location = shop.location("bronze_orders")
    rename(shop)
    shop.bronze("copy", "id LONG", format="delta", source={"path": location})
    assert "shop.bronze_copy would no longer find" in refusal(shop)
    assert len(read_table(location)) == 2


@pytest.mark.parametrize("change", ["path", "domain"])
def test_a_reader_waits_for_a_move_that_no_key_announces(shop, change):
    old = Shop(shop.root / "old")
    shop.write("dkops.yaml", {"domains": ["old"]})
    feed(old, "orders")
    old.silver("orders", "bronze_orders", "id LONG")
    shop.land("orders/1.json", jsonl({"id": 1}))
    shop.run("bronze_orders")
    if change == "path":
        feed(old, "orders", type="EXTERNAL", location=str(shop.root / "elsewhere"))
    else:
        old.root.rename(shop.root / "new")
        shop.write("dkops.yaml", {"domains": ["new"]})
    assert "Run bronze_orders first" in refusal(shop, "silver_orders")


def test_the_erasure_list_still_knows_a_renamed_table(shop):
    load_orders(shop)
    erased = ErasureList().make_list_of("customer", [("number", "7")])
    erased.tables["customer"] = ["shop.bronze_orders"]
    save_erasure_list(shop.engine(), erased)
    rename(shop)
    assert "no column identifies a customer" in refusal(shop)
    feed(shop, "sales")
    assert "no column identifies a customer" in refusal(shop)


@pytest.mark.spark
def test_readers_and_exports_stay_right_across_a_rename(shop):
    def describe(bronze, silver, **table):
        shop.silver(silver, bronze, "id LONG", table=table)
        sql = f"SELECT count(*) AS n FROM silver_{silver}"
        shop.gold("count", [f"silver_{silver}"], "n LONG", sql)

    describe("bronze_orders", "orders")
    export = {"from": "gold_count", "format": "json", "path": "../site/n.json"}
    shop.consumer("site", "gold_count", exports=[export])
    load_orders(shop)
    old_id = shop.delta("silver_orders").metadata().id
    rename(shop)
    remove(shop, "orders", "silver")
    describe("bronze_sales", "sales", renamed_from="silver_orders")
    assert "Run silver_sales first" in refusal(shop, "gold_count")
    assert shop.run()["silver_sales"].status == "unchanged"
    assert shop.delta("silver_sales").metadata().id == old_id
    assert shop.rows("gold_count", "n") == [(2,)]
    assert json.loads((shop.root / "site/n.json").read_text()) == [{"n": 2}]


@pytest.mark.long
@pytest.mark.spark
def test_a_rename_is_not_empty_in_a_plan_or_a_deferring_environment(shop):
    dev = {"defer_to": "prod", "paths": {"lake": "dev_lake"}}
    environments = {"prod": {}, "dev": dev}
    shop.write("dkops.yaml", {"environments": environments, "default_env": "prod"})
    shop.gold("count", ["bronze_orders"], "n LONG", "SELECT count(*) AS n FROM bronze_orders")
    load_orders(shop)
    rename(shop)
    shop.gold("count", ["bronze_sales"], "n LONG", "SELECT count(*) AS n FROM bronze_sales")
    before = list_lake(shop)
    plan = json.loads(shop.cli("plan", "--rows", "--json").stdout)
    assert [table["status"] for table in plan["tables"]] == ["unchanged", "unchanged"]
    assert "move the data" in plan["tables"][0]["steps"][0]["description"]
    shop.cli("run", "--env", "dev", "--select", "gold_count", status=1)
    shop.cli("run", "--env", "dev")
    assert read_table(shop.root / "dev_lake/shop/gold/count/count") == [{"n": 2}]
    assert "No table" in shop.cli("drop", "bronze_orders", "--env", "dev", status=1).stderr
    assert "still describes" in shop.cli("drop", "bronze_sales", "--env", "dev", status=1).stderr
    assert list_lake(shop) == before

    shop.run()  # Production catches up, and the copies are of no more use.
    before = list_lake(shop)
    assert "dkops drop shop.bronze_sales --env dev" in shop.cli("plan", "--env", "dev").stdout
    shop.cli("drop", "bronze_sales", "--env", "dev")
    assert not (shop.root / "dev_lake/shop/bronze/sales/sales").exists()
    assert list_lake(shop) == before


@pytest.mark.long
@pytest.mark.spark
def test_the_catalog_follows_a_rename_and_a_drop(shop, spark):
    schema = f"s{uuid.uuid4().hex}"
    local = {"catalogs": {"bronze": "spark_catalog"}, "use_catalog": True}
    shop.write("dkops.yaml", {"environments": {"local": local}})
    feed(shop, "orders", schema=schema)
    shop.land("orders/1.json", jsonl({"id": 1}, {"id": "bad"}))
    shop.run()
    rename(shop, schema=schema)
    shop.run()
    tables = spark.sql(f"SHOW TABLES IN {schema}").where("NOT isTemporary").collect()
    assert sorted(table.tableName for table in tables) == ["sales", "sales_quarantine"]
    assert spark.table(f"{schema}.sales").count() == 1
    remove(shop, "sales")
    feed(shop, "other", schema=schema)
    shop.cli("drop", "bronze_sales")
    assert not spark.sql(f"SHOW TABLES IN {schema}").where("NOT isTemporary").collect()


@pytest.mark.long
@pytest.mark.spark
def test_an_erasure_reaches_a_table_that_awaits_its_move_and_outlasts_a_drop(shop):
    people = [{"name": "id", "type": "LONG", "subject": "customer"}]
    feed(shop, "orders", people)
    shop.land("orders/1.json", jsonl({"id": 1}, {"id": 2}))
    shop.run()
    remove(shop, "orders")
    feed(shop, "sales", people, renamed_from="bronze_orders")
    shop.cli("erase", "customer", "1")
    assert shop.rows("bronze_sales", "id") == [(2,)]

    remove(shop, "sales")
    feed(shop, "again", people)
    shop.cli("drop", "bronze_sales")
    shop.run()
    assert shop.rows("bronze_again", "id") == [(2,)]


@pytest.mark.long
@pytest.mark.spark
def test_a_renamed_stream_goes_on_from_its_checkpoint(shop, spark):
    source = {"path": str(shop.root / "upstream")}
    keys = {"format": "delta", "source": source, "ingest_type": "streaming"}
    spark.range(2).write.format("delta").save(source["path"])
    shop.bronze("orders", "id LONG", **keys)
    shop.run()
    remove(shop, "orders")
    shop.bronze("sales", "id LONG", table={"renamed_from": "bronze_orders"}, **keys)
    spark.range(2, 3).write.format("delta").mode("append").save(source["path"])
    assert shop.run()["bronze_sales"].rows_read == 1
    assert shop.rows("bronze_sales", "id") == [(0,), (1,), (2,)]
