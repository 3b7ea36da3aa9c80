"""A view is stored nowhere, and its readers follow its query and its inputs."""

import json
from pathlib import Path

import dagster as dg
import pyarrow as pa
import pytest
from deltalake import write_deltalake

from dkops_assets import TableReader, TableWriter, build_definitions
from dkops_assets.authoring.odcs.exporter import build_odcs_document
from dkops_assets.engine.session import Engine
from dkops_assets.errors import ContractError
from dkops_assets.graph.flows.recipe import build_recipe
from dkops_assets.graph.flows.repeatability import judge_repeatability
from dkops_assets.operations.source_tokens import compute_source_token
from dkops_assets.runner.export_run import publish
from dkops_assets.runner.materialize import materialize
from dkops_assets.state.run_options import RunOptions
from dkops_assets.tables.inputs import Pins
from tests.support import columns, jsonl

SPEC = "id LONG; who STRING; n LONG"
BIG = "SELECT id, who, n FROM bronze_o WHERE n > 1"
TOTAL = "SELECT sum(n) AS n FROM gold_big"
RECENT = "SELECT id, who, n FROM bronze_o WHERE n < day(current_date())"
EXPORT = {"from": "gold_big", "format": "jsonl", "path": "../big.jsonl"}


def order(id, who, n):
    return {"id": id, "who": who, "n": n}


def start(shop, sql=BIG, spec=SPEC, who=(), **keys):
    """Write a feed, the view `gold_big` on it, and its reader `gold_total`."""
    declared = columns(SPEC)
    declared[1].update(who)
    shop.bronze("o", SPEC, table={"columns": declared})
    shop.gold("big", ["bronze_o"], spec, sql, **({"mode": "view"} | keys))
    shop.gold("total", ["gold_big"], "n LONG", TOTAL)
    shop.allow_gold_from_bronze()
    shop.land("o/1.json", jsonl(order(1, "ana", 1), order(2, "ana", 2), order(3, "bo", 4)))


def as_json(shop, *arguments, status=0):
    return json.loads(shop.cli(*arguments, "--json", status=status).stdout)


def list_behind(shop):
    return [table["entity"] for table in as_json(shop, "status")["tables"] if table["behind"]]


def read_export(shop):
    return [json.loads(line)["id"] for line in (shop.root / "big.jsonl").read_text().splitlines()]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"python": "def build(): pass"}, "python: a view is one query"),
        ({"checks": [{"name": "c", "expr": "n > 0"}]}, "checks: a view is never written"),
        ({"primary_key": ["id"]}, "primary_key: a view is never written"),
        ({"freshness": "1h"}, "freshness: a view is never written"),
        ({"spec": "id LONG!; who STRING; n LONG"}, "columns.id.nullable: a view is never written"),
        ({"partition_by": ["who"]}, "partitions: only a stored table"),
        ({"merge_schema": True}, "merge_schema: only a stored table"),
        ({"path": "a/gold/big/big"}, "path: only a stored table"),
        ({"merge_keys": ["id"]}, 'merge_keys: only "mode: upsert"'),
        ({"schedule": "0 0 * * *"}, "schedule: a view is never built"),
    ],
)
def test_a_view_may_declare_nothing_that_needs_a_table(shop, keys, message):
    start(shop, **keys)
    assert message in shop.cli("check", status=1).output


def test_readers_that_need_files_or_changes_are_refused(shop):
    start(shop, RECENT)
    shop.cli("check")
    by_id = "SELECT id, sum(n) AS n FROM gold_big GROUP BY id"
    sliced = {"mode": "slices", "slice_by": ["id"]}
    shop.gold("a", [{"entity": "gold_big", "slice": {"id": "id"}}], "id LONG", by_id, **sliced)
    joined = "SELECT o.id FROM bronze_o o JOIN gold_big b ON o.n = b.n"
    inputs = [{"entity": "bronze_o", "slice": {"id": "id"}}, "gold_big"]
    shop.gold("b", inputs, "id LONG", joined, **sliced)
    check = {"name": "known", "columns": ["id"], "references": "gold_big.id"}
    shop.gold("c", ["bronze_o"], "id LONG", "SELECT id FROM bronze_o", checks=[check])
    by_path = {"entity": "gold_alias", "path": shop.project().entity("gold_big").path}
    shop.consumer("site", "gold_big", by_path, exports=[EXPORT])
    output = shop.cli("check", status=1).output
    assert "gold_big.slice: gold_big is a view" in output
    assert "gold_alias.path: leads to" in output
    for field in ("inputs.gold_big", "checks.known", "exports"):
        assert f"{field}: the view gold_big changes by itself (current_date)" in output


def test_a_view_counts_in_its_readers_recipe_and_repeatability(shop):
    def describe():
        project = shop.project()
        reader = project.entity("gold_top")
        return build_recipe(project, reader), judge_repeatability(project, reader)

    start(shop)
    shop.gold("total", ["gold_big"], "n LONG", TOTAL, mode="view")
    shop.gold("top", ["gold_total"], "n LONG", "SELECT n FROM gold_total")
    recipe, repeatability = describe()
    assert repeatability == "always"
    shop.gold("big", ["bronze_o"], SPEC, BIG, mode="view", comment="Says nothing of rows.")
    assert describe() == (recipe, "always")
    shop.gold("big", ["bronze_o"], SPEC, RECENT, mode="view")
    edited, repeatability = describe()
    assert edited != recipe and repeatability == "never"

    shop.gold("big", ["gold_total"], "n LONG", "SELECT n FROM gold_total", mode="view")
    describe()
    assert "depends on itself" in shop.cli("check", status=1).output


def test_a_view_is_watched_and_pinned_without_spark(shop):
    def read_token():
        engine = shop.engine()
        return compute_source_token(engine, engine.project.entity("gold_big"), 0)

    start(shop)
    shop.spark = None  # Each engine would have to start Spark itself, and none does.
    assert read_token() is None
    [warning] = shop.run("gold_total")["gold_total"].warnings[:1]
    assert "bronze_o" in warning
    assert shop.run("gold_big")["gold_big"].status == "unchanged"
    shop.run("bronze_o")
    first_token = read_token()

    engine = shop.engine()
    view = engine.project.reference_to(engine.project.entity("gold_big"))
    pinned_first = Pins(engine).pin(view)
    pins = Pins(engine)
    pins.pin(engine.project.reference_to(engine.project.entity("bronze_o")))
    shop.land("o/2.json", jsonl(order(4, "cy", 8)))
    shop.run("bronze_o")
    # The view is pinned later than its table, and still over the same version.
    assert pins.pin(view).token == pinned_first.token != Pins(engine).pin(view).token
    assert read_token() != first_token

    [entry] = [entry for entry in as_json(shop, "ls") if entry["entity"] == "gold_big"]
    assert entry["location"] is None
    for command in ("apply", "maintain"):
        shop.cli(command, "gold_big")
    assert not Path(shop.location("gold_big")).exists()
    document = build_odcs_document(engine.project, engine.project.entity("gold_big"), None)
    assert document["schema"][0]["physicalType"] == "view"
    assert "is a view" in shop.cli("diff", "gold_big@0", "gold_big", status=1).output
    with pytest.raises(ContractError, match="is a view"):
        TableWriter(None, shop.project(), "gold_big")


@pytest.mark.spark
def test_readers_follow_a_views_query_and_inputs(shop, spark):
    start(
        shop, "SELECT n, 0 AS more, who, int(id) AS id FROM bronze_o WHERE n > 1 AND who != '{x}'"
    )
    shop.consumer("site", "gold_big", exports=[EXPORT])
    shop.run()
    assert (shop.rows("gold_total", "n"), read_export(shop)) == ([(6,)], [2, 3])
    frame = TableReader(spark, shop.project(), "gold_big").read()
    assert frame.dtypes == [("id", "bigint"), ("who", "string"), ("n", "bigint")]

    idle = Engine(shop.project())
    options = RunOptions("idle", shop.today(1))
    entities = idle.project.graph.entities.values()
    outcomes = [materialize(idle, entity, options) for entity in entities]
    outcomes.append(publish(idle, idle.project.consumer("site"), options))
    assert {outcome.status for outcome in outcomes} == {"unchanged"} and not idle.started
    assert list_behind(shop) == []

    shop.land("o/2.json", jsonl(order(4, "cy", 8)))
    assert "gold_total" in list_behind(shop)
    shop.gold("big", ["bronze_o"], SPEC, BIG.replace("> 1", "> 2"), mode="view")
    [planned] = as_json(shop, "plan")["tables"]
    assert planned["entity"] == "gold_total" and "gold_big" in planned["rebuild"]
    shop.run()
    assert (shop.rows("gold_total", "n"), read_export(shop)) == ([(12,)], [3, 4])
    assert sorted(row["id"] for row in as_json(shop, "show", "gold_big")) == [3, 4]
    assert frame.count() == 2  # It keeps the version and the query that it was made with.


@pytest.mark.long
def test_views_of_views_serve_python_checks_queries_and_traces(shop):
    start(shop)
    both = (
        "WITH b AS (SELECT id FROM gold_big) "
        "SELECT a.id, a.n FROM gold_big a JOIN b ON a.id = b.id WHERE a.n > 2"
    )
    shop.gold("huge", ["gold_big"], "id LONG; n LONG", both, mode="view")
    shop.gold("sum", ["gold_huge"], "n LONG", "SELECT sum(n) AS n FROM gold_huge")
    build = "def build(gold_huge):\n    return gold_huge.select('id')\n"
    shop.gold("ids", ["gold_huge"], "id LONG", python=build)
    check = {"name": "big", "columns": ["id"], "references": "gold_big.id"}
    checks = [check | {"on_failure": "quarantine"}]
    shop.silver("o", "bronze_o", SPEC, table={"checks": checks})
    shop.write("governance.yaml", {"rules": {"layer_order": "off", "gold_is_thin": "off"}})
    shop.run()
    assert (shop.rows("gold_ids", "id"), shop.rows("silver_o", "id")) == ([(3,)], [(2,), (3,)])
    query = "SELECT count(*) AS n FROM gold_big JOIN bronze_o USING (id)"
    assert as_json(shop, "sql", query) == [{"n": 2}]
    shop.cli("diff", "gold_big", "gold_big@new")
    assert "2 of 2 rows" in shop.cli("show", "gold_big", "--limit", 2).output

    shop.land("o/2.json", jsonl(order(4, "cy", 8)))
    shop.run("bronze_o")
    traced = shop.cli("trace", "gold_sum", "--where", "n = 4").output
    assert "gold_big over earlier versions" in traced
    assert "1.json" in traced and "2.json" not in traced
    assert "2.json" in shop.cli("trace", "gold_huge", "--where", "id = 4").output

    shop.gold("big", ["bronze_o"], SPEC, "SELECT id, who, n FROM bronze_o", mode="view")
    shop.run()
    assert len(shop.records("silver_o")) == 4 and shop.rows("gold_sum", "n") == [(12,)]


@pytest.mark.long
def test_a_view_that_does_not_fit_its_contract_fails_its_readers(shop):
    start(shop, "SELECT id, who, n / 4 AS n FROM bronze_o")
    assert "does not fit" in shop.run(failing=["gold_total"])["gold_total"].error
    shop.gold("big", ["bronze_o"], SPEC, "SELECT id, who, array(n) AS n FROM bronze_o", mode="view")
    error = shop.run("gold_total", failing=["gold_total"])["gold_total"].error
    assert "the view gold_big does not give its declared columns" in error


@pytest.mark.long
def test_masked_values_do_not_leak_through_a_view(shop):
    start(shop, who={"mask": "hide"})
    assert "mask_inherited" in shop.cli("check", status=1).output
    declared = columns(SPEC)
    declared[1]["mask"] = "hide"
    shop.gold("big", ["bronze_o"], SPEC, BIG, mode="view", columns=declared)
    shop.run()
    assert {row["who"] for row in as_json(shop, "show", "gold_big")} == {"***"}

    failing = "SELECT n FROM bronze_o WHERE int(who) > 0"
    shop.gold("big", ["bronze_o"], "n LONG", failing, mode="view")
    texts = [
        shop.run(failing=["gold_total"])["gold_total"].error,
        shop.cli("show", "gold_big", status=1).output,
        shop.cli("sql", "SELECT * FROM gold_big", status=1).output,
    ]
    assert all("CAST_INVALID_INPUT" in text and "'ana'" not in text for text in texts)


@pytest.mark.long
def test_a_table_becomes_a_view_is_erased_and_becomes_a_table_again(shop):
    start(shop, who={"subject": "customer"}, mode="overwrite")
    shop.consumer("site", "gold_big", exports=[EXPORT])
    shop.run()
    shop.gold("big", ["bronze_o"], SPEC, BIG, mode="view")
    shop.land("o/2.json", jsonl(order(4, "cy", 8)))
    shop.run()
    assert shop.rows("gold_total", "n") == [(14,)] and len(shop.records("gold_big")) == 2
    assert "dkops drop" in shop.cli("plan").output

    shop.gold("big", ["bronze_o"], SPEC, BIG)
    shop.run()
    assert shop.rows("gold_big", "id") == [(2,), (3,), (4,)]

    shop.gold("big", ["bronze_o"], SPEC, BIG, mode="view")
    refused = shop.cli("erase", "customer", "ana", status=1).output
    assert "gold_big is a view now" in refused and "dkops drop" in refused
    assert (shop.rows("gold_total", "n"), read_export(shop)) == ([(12,)], [3, 4])
    shop.cli("drop", "gold_big")
    assert "gold_big" not in shop.cli("erase", "--resume").output
    assert not Path(shop.location("gold_big")).exists()


@pytest.mark.long
def test_an_edited_view_is_predicted_and_built_on_productions_tables(shop):
    def run(env):
        assets = as_json(shop, "run", "--env", env)["assets"]
        return {asset["entity"]: asset["status"] for asset in assets}

    environments = {
        "prod": {"paths": {"lake": "prod"}},
        "dev": {"paths": {"lake": "dev"}, "defer_to": "prod"},
    }
    shop.write("dkops.yaml", {"environments": environments, "default_env": "prod"})
    start(shop)
    assert run("prod")["gold_big"] == "unchanged"
    assert run("dev")["gold_total"] == "deferred"
    assert len(as_json(shop, "show", "gold_big", "--env", "dev")) == 2
    assert as_json(shop, "report", "--output", shop.root / "report.html")["all_well"]

    shop.gold("big", ["bronze_o"], SPEC, BIG.replace("> 1", "> 2"), mode="view")
    statuses = run("dev")
    assert (statuses["bronze_o"], statuses["gold_total"]) == ("deferred", "written")
    assert as_json(shop, "sql", "SELECT n FROM gold_total", "--env", "dev") == [{"n": 4}]
    assert shop.rows("gold_total", "n") == [(6,)]
    tables = as_json(shop, "plan", "--rows")["tables"]
    changes = {table["entity"]: table["rows"] for table in tables if table["rows"]}
    assert changes == {"gold_total": {"added": 1, "removed": 1, "changed": 0}}


@pytest.mark.long
def test_a_sliced_flow_follows_a_view_that_it_reads_whole(shop):
    start(shop)
    shop.bronze("p", SPEC)
    shop.land("p/1.json", jsonl(order(1, "ana", 0), order(2, "bo", 0)))
    inputs = [{"entity": "bronze_p", "slice": {"id": "id"}}, "gold_big"]
    sql = (
        "SELECT p.id, sum(b.n) AS n FROM bronze_p p JOIN gold_big b ON p.who = b.who GROUP BY p.id"
    )
    shop.gold("each", inputs, "id LONG; n LONG", sql, mode="slices", slice_by=["id"])
    shop.run()
    shop.land("p/2.json", jsonl(order(3, "bo", 0)))
    assert shop.run()["gold_each"].details["slices"] == 1
    shop.land("o/2.json", jsonl(order(4, "ana", 8)))
    shop.run()
    assert shop.rows("gold_each", "id n") == [(1, 10), (2, 4), (3, 4)]


@pytest.mark.long
def test_a_view_leaves_out_erased_people_whom_its_input_keeps(shop):
    people = pa.table({"who": ["ana", "bo"], "n": [2, 4]})
    write_deltalake(shop.root / ".lake/crm/gold/people/people", people)
    source = {"entity": "gold_people", "path": "crm/gold/people/people"}
    declared = columns("who STRING; n LONG")
    declared[0]["subject"] = "customer"
    sql = "SELECT who, n FROM gold_people"
    shop.gold("big", [source], "who STRING; n LONG", sql, mode="view", columns=declared)
    shop.gold("total", ["gold_big"], "n LONG", TOTAL)
    shop.run()
    shop.cli("erase", "customer", "ana")
    assert shop.rows("gold_total", "n") == [(4,)]
    assert as_json(shop, "show", "gold_big") == [{"who": "bo", "n": 4}]


@pytest.mark.long
def test_a_hand_written_asset_reads_a_view(shop):
    start(shop)
    shop.run("bronze_o")
    counts = []

    @dg.asset(ins={"big": dg.AssetIn(dg.AssetKey(["shop", "gold_big"]))})
    def counted(big):
        counts.append(big.count())

    definitions = dg.Definitions.merge(build_definitions(shop.root), dg.Definitions([counted]))
    job = definitions.resolve_implicit_global_asset_job_def()
    assert job.execute_in_process(asset_selection=[counted.key]).success
    assert counts == [2]


def test_a_function_that_a_view_calls_counts_as_the_views_own_sql(shop):
    def write_rule(body):
        rule = f"CREATE FUNCTION is_big(n BIGINT) RETURNS BOOLEAN RETURN {body}"
        shop.write("functions/is_big.sql", rule)
        project = shop.project()
        return build_recipe(project, project.entity("gold_total"))

    start(shop, "SELECT id, who, n FROM bronze_o WHERE is_big(n)")
    shop.consumer("site", "gold_big", exports=[EXPORT])
    recipe = write_rule("n > 1")
    shop.cli("check")
    assert write_rule("n > day(current_date())") != recipe
    assert "the view gold_big changes by itself" in shop.cli("check", status=1).output
