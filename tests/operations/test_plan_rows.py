"""`plan --rows`: it shows what the next run would change or fail on, and writes nothing."""

import errno
import json
import shutil
import subprocess

import pytest

from dkops_assets.engine.session import Engine
from dkops_assets.operations.rehearsal.backlog import list_outdated_above
from dkops_assets.operations.rehearsal.next_run import predict_next_run
from dkops_assets.tables.staging import Staging
from tests.operations.test_rehearsal import (
    ORDERS,
    define_orders,
    define_revenue,
    describe_files,
    move_lake_to_bucket,
    orders,
)
from tests.servers import s3_server
from tests.support import columns, jsonl

DOUBLED = {"cents": "if(id = 2, cents * 2, cents)"}


def plan(shop, *arguments, status=0):
    """Call `plan --rows`, assert that no file of the project was touched, and return the result."""
    before = describe_files(shop.root)
    result = shop.cli("plan", "--rows", *arguments, status=status)
    assert describe_files(shop.root) == before
    return result


def plan_by_name(shop, *arguments, status=0):
    """Return the JSON entry of each table and export."""
    found = json.loads(plan(shop, *arguments, "--json", status=status).stdout)
    return {entry["entity"]: entry for entry in [*found["tables"], *found["exports"]]}


def counts(entry):
    return tuple(entry["rows"].values()) if entry["rows"] else None


def edit_silver(shop, table=(), **keys):
    timestamps = {"add_silver_timestamps": True}
    shop.silver("orders", "bronze_orders", ORDERS, table=table, metadata=timestamps, **keys)


def commit(shop):
    author = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    shop.write(".gitignore", ".lake\n")
    for arguments in (["init", "-q"], ["add", "."], [*author, "commit", "-qm", "Start"]):
        subprocess.run(["git", *arguments], cwd=shop.root, check=True)


@pytest.mark.parametrize("arguments", [[], ["--rows", "--json"], ["--rows", "--sql"]])
def test_markdown_goes_only_with_rows(shop, arguments):
    assert "needs --rows" in shop.cli("plan", "--format", "markdown", *arguments, status=2).output


def test_a_plan_that_cannot_be_made_is_a_comment_too(shop):
    shop.write("ingestion/batch/orders.json", "{")
    comment = plan(shop, "--format", "markdown", status=1).stdout
    assert "could not be made" in comment and "orders.json" in comment


def test_with_nothing_to_do_no_spark_is_needed_and_a_breaking_change_is_named(shop, monkeypatch):
    shop.spark = None
    shop.bronze("orders", "id LONG!; city STRING")
    shop.land("orders/mon.json", jsonl({"id": 1, "city": "Lima"}))
    shop.run()
    monkeypatch.setattr(Engine, "spark", None)
    assert plan(shop).stdout == "The next run would change no row and no file.\n"

    shop.table("silver", "theirs", "id LONG!")
    shop.consumer("report", "silver_theirs")
    commit(shop)
    shop.table("silver", "theirs", "id LONG")
    found = json.loads(plan(shop, "--against", "HEAD", "--json", status=1).stdout)
    checked = json.loads(shop.cli("check", "--against", "HEAD", "--json", status=1).stdout)
    [finding] = found["breaking_changes"]
    assert finding in checked["findings"]
    comment = plan(shop, "--against", "HEAD", "--format", "markdown", status=1).stdout
    assert "BREAKS a reader" in comment and '"id" became nullable' in comment


def test_a_deferring_environment_names_the_run_that_it_predicts_and_loads_it_whole(shop):
    shop.spark = None
    dev = {"defer_to": "prod", "paths": {"lake": "dev", "inbox": "inbox"}}
    prod = {"alerts": {"webhook": "${DKOPS_TEST_NOT_SET}"}}
    shop.write("dkops.yaml", {"environments": {"prod": prod, "dev": dev}, "default_env": "dev"})
    shop.table("silver", "theirs", "id LONG")
    assert "the next run of `prod`" in plan(shop, "--format", "markdown").stdout

    shop.bronze("orders", ORDERS, source={"path": "{path.inbox}/orders"})
    comment = plan(shop, "--format", "markdown", status=1).stdout
    assert '"prod", which cannot load' in comment and "inbox" in comment


@pytest.mark.spark
@pytest.mark.long
@pytest.mark.parametrize("edit", ["recomputed", "waived"])
def test_a_value_that_came_from_a_protected_table_stays_hidden(shop, edit):
    marked = columns(ORDERS)
    marked[1]["mask"] = "main.masks.hide"
    protection = {"columns": marked} if edit == "recomputed" else {"classification": "restricted"}
    define_orders(shop, table=protection)

    def define_labels(label, **keys):
        query = f"SELECT id, {label} AS label FROM silver_orders"
        shop.gold("labels", ["silver_orders"], "id LONG; label STRING", query, **keys)

    rules = {"mask_inherited": "off", "gold_is_thin": "off"}
    shop.write("governance.yaml", {"rules": rules})
    if edit == "recomputed":
        define_labels("concat(city, '!')")
        shop.run()
        define_labels("CAST(cents AS STRING)")
    else:
        shop.run()
        shop.write("governance.yaml", {"rules": rules | {"classification": "off"}})
        define_labels("concat(city, '!')", classification="public")

    comment = plan(shop, "--format", "markdown").stdout

    assert "gold_labels` | " in comment and "| 3 |" in comment
    assert "Quito" not in comment and "values are protected" in comment


def test_a_diff_says_what_is_outdated_above_it(shop):
    shop.spark = None
    define_orders(shop)
    define_revenue(shop)

    def find_outdated():
        engine = shop.engine()
        keys = list_outdated_above(engine, [engine.project.entity("gold_revenue")])
        return [key.entity for key in keys]

    assert find_outdated() == ["bronze_orders"]
    shop.run("bronze_orders")
    assert find_outdated() == ["silver_orders"]


@pytest.mark.spark
def test_an_edit_and_a_waiting_file_are_shown_down_to_the_exported_rows(shop):
    define_orders(shop)
    define_revenue(shop)
    shop.run()
    edit_silver(shop, select=DOUBLED)
    shop.land("orders/wed.json", orders((4, "Piura", 1)))

    result = plan(shop, "--json")

    found = json.loads(result.stdout)
    assert [counts(table) for table in found["tables"]] == [(1, 0, 0), (1, 0, 1), (1, 0, 1)]
    assert [bool(table["rebuild"]) for table in found["tables"]] == [False, True, False]
    waits = [table["already_behind"] for table in found["tables"]]
    assert waits == [["1 file in Landing"], ["bronze_orders"], ["silver_orders"]]
    files = [(file["path"], file["status"]) for file in found["exports"][0]["files"]]
    assert files == [("site/Piura.json", "added"), ("site/Quito.json", "changed")]
    assert '- {"city": "Quito", "cents": 7}\n  + {"city": "Quito", "cents": 14}' in result.stderr
    assert "would change 3 tables and the files of 1 consumer." in result.stderr


@pytest.mark.spark
@pytest.mark.long
def test_a_diff_that_finds_nothing_names_the_edit_above_it(shop):
    define_orders(shop)
    define_revenue(shop)
    shop.run()
    assert not shop.cli("diff", "gold_revenue", "gold_revenue@new").stderr
    edit_silver(shop, select=DOUBLED)

    for name in ("gold_revenue", "site"):
        note = shop.cli("diff", name, f"{name}@new").stderr
        assert "silver_orders" in note and "--upstream" in note and "plan --rows" in note
    assert not shop.cli("diff", "gold_revenue", "gold_revenue@new", "--upstream", status=1).stderr


@pytest.mark.spark
@pytest.mark.long
def test_a_new_check_is_made_and_only_an_error_exits_1(shop):
    define_orders(shop)
    shop.run()
    check = {"name": "enough", "expr": "cents > 7"}

    edit_silver(shop, table={"checks": [check | {"on_failure": "warn"}]})
    [failed] = plan_by_name(shop)["silver_orders"]["failed_checks"]
    assert (failed["name"], failed["severity"], failed["count"]) == ("enough", "warning", 1)

    edit_silver(shop, table={"checks": [check | {"on_failure": "fail"}]})
    comment = plan(shop, "--format", "markdown", status=1).stdout
    assert "would FAIL" in comment and "Check enough would fail (error)" in comment


@pytest.mark.spark
@pytest.mark.long
def test_a_bad_query_would_fail_but_a_full_scratch_disk_leaves_it_unknown(shop, monkeypatch):
    define_orders(shop)
    define_revenue(shop)
    shop.run()
    query = "SELECT city, sum(cents) div sum(id - id) AS cents FROM silver_orders GROUP BY city"
    shop.write("flows/gold/revenue/query.sql", query)

    found = plan_by_name(shop, status=1)
    assert [entry["status"] for entry in found.values()] == ["failed", "skipped"]
    assert "DIVIDE_BY_ZERO" in found["gold_revenue"]["reason"]

    def fill_disk(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    def write_nowhere(staging, frame):
        frame.sparkSession.range(1).write.parquet("/dev/null/scratch")

    define_revenue(shop)
    edit_silver(shop, select=DOUBLED)
    for failure in (fill_disk, write_nowhere):
        monkeypatch.setattr(Staging, "keep", failure)
        result = plan(shop, "--json", status=1)
        assert {table["status"] for table in json.loads(result.stdout)["tables"]} == {"unknown"}
        assert "NOT KNOWN" in result.stderr and "FAIL" not in result.stderr


@pytest.mark.spark
@pytest.mark.long
@pytest.mark.parametrize("protection", ["mask", "class"])
def test_a_comment_shows_no_protected_value_even_if_the_change_unprotects_it(shop, protection):
    masked = columns(ORDERS)
    masked[1]["mask"] = "main.masks.hide"
    table = {"columns": masked} if protection == "mask" else {"classification": "restricted"}
    define_orders(shop, table=table)
    shop.run()

    edit_silver(shop, table=table, select=DOUBLED)
    comment = plan(shop, "--format", "markdown").stdout
    assert "| rows would change | 0 | 0 | 1 |" in comment and "Quito" not in comment

    shop.bronze("orders", ORDERS)
    edit_silver(shop, select=DOUBLED)
    define_revenue(shop, checks=[{"name": "enough", "expr": "cents > 99", "on_failure": "warn"}])
    comment = plan(shop, "--format", "markdown").stdout
    assert "| rows would change | 3 | 0 | 0 |" in comment and "Check enough" in comment
    assert "Quito" not in comment


@pytest.mark.spark
@pytest.mark.long
def test_a_file_that_came_from_a_private_table_is_not_quoted_once_it_has_another_source(shop):
    def export_from(name):
        shop.consumer("site", name, exports=[{"from": name, "format": "json", "path": "../a.json"}])

    shop.write("governance.yaml", {"rules": {"domain_boundary": "off"}})
    shop.bronze("secret", ORDERS, table={"classification": "restricted"})
    shop.bronze("open", ORDERS)
    shop.land("secret/a.json", orders((1, "Quito", 5)))
    shop.land("open/a.json", orders((1, "Lima", 5)))
    export_from("bronze_secret")
    shop.run()
    export_from("bronze_open")

    [file] = plan_by_name(shop)["consumers/site"]["files"]

    assert (file["status"], file["samples"]) == ("changed", [])


@pytest.mark.spark
@pytest.mark.long
def test_a_named_table_is_predicted_with_what_it_reads_and_nothing_else(shop):
    define_orders(shop)
    define_revenue(shop)
    shop.silver("other", "bronze_orders", ORDERS)
    shop.run()
    shop.land("orders/wed.json", orders((4, "Piura", 1)))

    found = plan_by_name(shop, "gold_revenue")

    assert list(found) == ["bronze_orders", "silver_orders", "gold_revenue", "consumers/site"]


@pytest.mark.spark
@pytest.mark.long
def test_a_table_that_starts_empty_beside_its_predecessor_gets_the_runs_warning(shop):
    shop.bronze("orders", ORDERS)
    shop.land("orders/mon.json", orders((1, "Lima", 5)))
    shop.run()
    for folder in ("tables", "ingestion"):
        shutil.rmtree(shop.root / folder)
    shop.bronze("sales", ORDERS)
    shop.land("sales/tue.json", orders((2, "Lima", 5)))

    [table] = predict_next_run(shop.engine()).tables

    assert "starts empty" in table.warnings[0]
    assert table.warnings == shop.run()["bronze_sales"].warnings


@pytest.mark.spark
@pytest.mark.long
def test_an_edit_of_a_function_is_followed_through_a_view(shop):
    def write_function(limit):
        text = f"CREATE FUNCTION is_big(cents BIGINT) RETURNS BOOLEAN RETURN cents > {limit}"
        shop.write("functions/is_big.sql", text)

    write_function(8)
    define_orders(shop)
    query = "SELECT id FROM silver_orders WHERE is_big(cents)"
    shop.gold("big", ["silver_orders"], "id LONG", query, mode="view")
    shop.gold("count", ["gold_big"], "n LONG", "SELECT count(*) AS n FROM gold_big")
    export = {"from": "gold_big", "format": "json", "path": "../site/big.json"}
    shop.consumer("site", "gold_big", exports=[export])
    shop.run()
    assert plan_by_name(shop) == {}

    write_function(100)
    found = plan_by_name(shop)
    assert list(found) == ["gold_count", "consumers/site"]
    assert [sample["after"] for sample in found["gold_count"]["samples"]] == [{"n": 1}, None]

    write_function(8)
    shop.land("orders/wed.json", orders((4, "Piura", 99)))
    found = plan_by_name(shop)
    assert [sample["after"] for sample in found["gold_count"]["samples"]] == [{"n": 3}, None]
    assert found["consumers/site"]["files"][0]["samples"] == [{"before": None, "after": '{"id":4}'}]


@pytest.mark.spark
@pytest.mark.long
def test_a_renamed_table_keeps_its_rows_and_its_readers_see_them(shop):
    define_orders(shop)
    shop.run()
    for file in ("tables/bronze/orders.json", "ingestion/batch/orders.json"):
        (shop.root / file).unlink()
    source = {"path": "{path.landing}/orders"}
    shop.bronze("sales", ORDERS, source=source, table={"renamed_from": "bronze_orders"})
    timestamps = {"add_silver_timestamps": True}
    shop.silver("orders", "bronze_sales", ORDERS, metadata=timestamps, select=DOUBLED)

    found = plan_by_name(shop)

    assert (counts(found["bronze_sales"]), counts(found["silver_orders"])) == (None, (0, 0, 1))
    assert "move the data" in found["bronze_sales"]["steps"][0]["description"]


@pytest.mark.spark
@pytest.mark.long
def test_a_deferring_environment_predicts_productions_run_whatever_it_has_built(shop):
    environments = {"prod": {}, "dev": {"defer_to": "prod", "paths": {"lake": "dev"}}}
    shop.write("dkops.yaml", {"environments": environments, "default_env": "prod"})
    define_orders(shop)
    shop.run()
    edit_silver(shop, select=DOUBLED)
    shop.cli("run", "--env", "dev")
    shop.land("orders/wed.json", orders((4, "Piura", 1)))

    found = plan_by_name(shop, "--env", "dev")

    assert counts(found["silver_orders"]) == (1, 0, 1)
    assert found == plan_by_name(shop, "--env", "prod")


@pytest.mark.spark
@pytest.mark.long
def test_a_bucket_is_only_read_with_our_own_keys_and_productions_variables(shop, tmp_path_factory):
    shop.write("dkops.yaml", {"environments": {"prod": {}}})
    define_orders(shop)
    shop.run()
    with s3_server(tmp_path_factory.mktemp("moto")) as s3:
        move_lake_to_bucket(shop, s3)
        prod = {
            "paths": {"lake": "s3://lake/tables", "scratch": "s3://lake/scratch"},
            "storage_options": s3.options | {"aws_session_token": "${DKOPS_TEST_NOT_SET}"},
            "vars": {"least": 8},
        }
        dev = {"defer_to": "prod", "paths": {"lake": "dev"}, "storage_options": s3.options}
        shop.write(
            "dkops.yaml",
            {
                "vars": {"least": 0},
                "environments": {"prod": prod, "dev": dev},
                "default_env": "dev",
            },
        )
        edit_silver(shop, filter="cents > :least")
        # This has Bronze copied too, as the tests' Spark cannot read a bucket.
        shop.land("orders/wed.json", orders((4, "Piura", 99)))
        # With versions, even an object that is written and deleted again leaves a trace.
        s3.client.put_bucket_versioning(
            Bucket="lake", VersioningConfiguration={"Status": "Enabled"}
        )
        before = s3.client.list_object_versions(Bucket="lake")["Versions"]

        assert counts(plan_by_name(shop)["silver_orders"]) == (1, 1, 0)
        assert s3.client.list_object_versions(Bucket="lake")["Versions"] == before


def test_a_comment_names_the_contracts_that_were_not_compared(shop):
    shop.spark = None
    shop.table("silver", "theirs", "id NO_SUCH_TYPE")
    commit(shop)
    shop.table("silver", "theirs", "id LONG")
    comment = plan(shop, "--against", "HEAD", "--format", "markdown").stdout
    assert "NOT COMPARED" in comment and "cannot be loaded as it was at HEAD" in comment
