"""Which periods a feed has delivered, by its ledger. Only the guide's examples need Spark."""

import json
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta

import pytest

from dkops_assets.bronze.periods.punctuality import judge_periods
from dkops_assets.runner.checks import check_stored
from dkops_assets.runner.flow_run import load_read_only_view
from dkops_assets.state.ledger import archive
from tests.recipes import write_recipe
from tests.support import Shop, said

ROW = "id\n1\n"


@pytest.fixture
def shop(tmp_path, monkeypatch):
    """A project that must do without Spark, as a Bronze table without SQL can."""
    monkeypatch.delenv("SPARK_REMOTE", raising=False)
    no_spark = property(lambda _: pytest.fail("needs Spark"))
    monkeypatch.setattr("dkops_assets.engine.session.Engine.spark", no_spark)
    return Shop(tmp_path / "shop")


def declare(shop, column="DATE", source=(), keys=(), **expect):
    """Declare a daily feed whose files are named after their period."""
    columns = [{"name": "id", "type": "LONG"}, {"name": "p", "type": column}]
    source = {"columns_from_path": r"(?P<p>[^/]+)\.csv", **dict(source)}
    expect = {"every": "day", "period": "p"} | expect
    shop.bronze("o", columns, "csv", source, expect=expect, **dict(keys))


def judge(shop, now="2026-05-05T00:00"):
    engine = shop.engine()
    view, _ = load_read_only_view(engine, engine.project.entity("bronze_o"))
    return judge_periods(replace(view, now=datetime.fromisoformat(f"{now}Z")))


def test_only_a_loaded_file_fills_its_period_even_on_a_page_or_without_rows(shop, monkeypatch):
    monkeypatch.setattr(archive, "PAGE_FILES", 2)
    declare(shop, within="1d")
    shop.land("o/2026-04-28.csv", ROW)
    shop.land("o/2026-04-30.csv", "id\n")
    shop.land("o/2026-05-01.csv", "id\n2\n")
    shop.run(day=1)
    shop.cli("retract", "bronze_o", "--file", "2026-05-01.csv")
    shop.land("o/2026-04-28.csv", ROW + "3\n")
    shop.run(day=2)
    shop.land("o/2026-05-02.csv", "id\nx\n")
    outcome = shop.run(day=3, failing=["bronze_o"])["bronze_o"]
    shop.land("o/2026-05-03.csv", "id\n4\n")

    assert "The first are 2026-04-29, 2026-05-01," in said(outcome)
    assert [(p.period.label[5:], p.state, p.deliveries) for p in judge(shop).periods] == [
        ("04-28", "late", (1, 4)),
        ("04-29", "missing", ()),
        ("04-30", "on_time", (2,)),
        ("05-01", "missing", ()),
        ("05-02", "missing", ()),
        ("05-03", "missing", ()),
        ("05-04", "awaited", ()),
        ("05-05", "awaited", ()),
    ]


@pytest.mark.parametrize(
    ("column", "every", "names", "missing"),
    [
        ("STRING", "month", ["2026_1", "2026-02-28", "202604"], ["2026-03"]),
        ("INTEGER", "month", ["202602", "202604"], ["2026-03"]),
        ("STRING", "week", ["2026-W16", "2026-05-03"], ["2026-W17"]),
        ("DATE", "weekday", ["30 Apr 2026", "2026-05-03", "20260504"], ["2026-05-01"]),
        ("STRING", "hour", ["2026-05-04T23", "2026050501"], ["2026-05-05T00:00"]),
        ("TIMESTAMP", "hour", ["2026-05-04T22:30Z", "2026-05-04 23:10"], ["2026-05-05T01:00"]),
    ],
)
def test_the_period_is_read_from_the_path_in_the_projects_zone(shop, column, every, names, missing):
    shop.write("dkops.yaml", {"timezone": "Europe/Madrid"})
    declare(shop, column, every=every)
    for number, name in enumerate(names):
        shop.land(f"o/{name}.csv", f"id\n{number}\n")
    shop.run()
    assert judge(shop).missing == missing


@pytest.mark.parametrize(
    ("column", "folder"), [("DATE", "Day=2026-05-0{}"), ("TIMESTAMP", "day=2026-05-0{} 10%3A00")]
)
def test_a_folder_says_the_period_without_a_pattern(shop, column, folder):
    shop.bronze("o", f"id LONG; day {column}", "csv", expect={"every": "day", "period": "day"})
    for day in (1, 2, 4):
        shop.land(f"o/shop=a/{folder.format(day)}/part.csv", ROW)
    shop.land("o/loose.csv", "id,day\n1,2026-05-03\n")
    assert "never from the records" in said(shop.run()["bronze_o"])
    punctuality = judge(shop)
    assert (punctuality.missing, punctuality.unplaced_files) == (["2026-05-03"], ["loose.csv"])


@pytest.mark.parametrize(
    ("snapshot", "missing"),
    [("folder", ["2026-05-03"]), ("latest_file", ["2026-05-02", "2026-05-03"])],
)
def test_a_snapshot_that_was_loaded_counts_after_newer_ones(shop, snapshot, missing):
    declare(shop, source={"snapshot": snapshot}, keys={"load_type": "full"})
    shop.land("o/2026-04-30.csv", ROW)
    shop.run(day=1)
    (shop.root / "landing/o/2026-04-30.csv").unlink()
    shop.land("o/2026-05-01.csv", "id\n2\n")
    shop.run(day=1)
    shop.land("o/2026-05-02.csv", "id\n3\n")
    shop.land("o/2026-05-04.csv", "id\n4\n")
    shop.run(day=4)
    assert judge(shop).periods[0].period.label == "2026-04-30"
    assert judge(shop).missing == missing


def test_a_file_that_names_no_period_fails_the_check(shop):
    declare(shop, "STRING")
    shop.land("o/2026-05.csv", ROW)
    assert '2026-05.csv: "p" in the path names no single period' in said(shop.run()["bronze_o"])


@pytest.mark.parametrize(
    ("source", "keys"), [({"on_change": "replace"}, {}), ({}, {"load_type": "full"}), ({}, {})]
)
def test_without_a_period_a_file_counts_for_the_day_of_its_load(shop, source, keys):
    shop.bronze("o", "id LONG", "csv", source, expect={"every": "day"}, **keys)
    for day in (1, 3, 4):
        shop.land("o/export.csv", f"id\n{day}\n")
        shop.run(day=day)
    assert judge(shop).missing == ["2026-05-02"]
    shop.cli("retract", "bronze_o", "--delivery", 3)
    assert judge(shop).missing == ["2026-05-02", "2026-05-04"]


def test_a_replaced_file_counts_until_what_replaced_it_is_retracted(shop):
    declare(shop, source={"on_change": "replace"}, since="2026-05-01")
    for day in (1, 4):
        shop.land("o/2026-05-01.csv", f"id\n{day}\n")
        shop.run(day=day)
    assert judge(shop).periods[0].state == "on_time"
    shop.cli("retract", "bronze_o", "--delivery", 2)
    assert judge(shop).periods[0].state == "missing"


def test_status_and_the_stored_check_follow_the_clock_before_any_run(shop):
    days = [str(datetime.now(UTC).date() - timedelta(back)) for back in (40, 39, 38)]
    declare(shop, since=days[0], **{"except": [days[1]]})
    shop.bronze("other", "id LONG")
    tables = json.loads(shop.cli("status", "--json").stdout)["tables"]
    missing = {table["entity"]: table["missing_periods"] for table in tables}
    assert (missing["bronze_o"][:2], missing["bronze_other"]) == ([days[0], days[2]], [])
    text = shop.cli("status").output
    assert "periods missing" in text and f"The first are {days[0]}, {days[2]}," in text
    engine = shop.engine()
    [check] = check_stored(engine, engine.project.entity("bronze_o"), ["every"], [])
    assert (check.passed, check.severity) == (False, "warning") and days[0] in check.message


def test_an_earlier_date_is_refused_with_the_way_to_backfill(shop):
    declare(shop)
    shop.land("o/2026-05-03.csv", ROW)
    shop.run(day=3)
    error = shop.run(day=2, failing=["bronze_o"])["bronze_o"].error
    assert "columns_from_path" in error and "backfill-late-files.md" in error
    assert "retract" not in error


def test_after_a_load_for_a_future_day_the_way_out_is_a_retraction(shop):
    shop.bronze("o", "id LONG", "csv")
    shop.land("o/a.csv", ROW)
    shop.cli("run", "--date", "2199-01-01")
    assert "dkops retract bronze_o --delivery 1" in shop.cli("run", status=1).output


@pytest.mark.spark
def test_the_guide_to_backfilling_gives_its_rows(tmp_path, spark):
    shop = Shop(tmp_path / "shop", lambda: spark)
    write_recipe(shop, "backfill", "backfill-late-files.md")
    shop.land("prices/2026-03-01.csv", "sku,cents\ntea,100\njam,300\n")
    shop.land("prices/2026-03-03.csv", "sku,cents\ntea,120\n")
    shop.run("bronze_prices", day=1)
    shop.land("prices/2026-03-02.csv", "sku,cents\ntea,110\njam,310\n")
    shop.run(day=2)
    assert shop.rows("silver_prices", "sku cents day") == [
        ("jam", 310, date(2026, 3, 2)),
        ("tea", 120, date(2026, 3, 3)),
    ]


@pytest.mark.spark
@pytest.mark.long
def test_a_reload_gives_loaded_rows_their_day_as_the_guide_says(tmp_path, spark):
    shop = Shop(tmp_path / "shop", lambda: spark)
    shop.bronze("prices", "sku STRING; cents LONG", "csv")
    shop.land("prices/2026-03-01.csv", "sku,cents\ntea,100\n")
    shop.run()
    source = {"columns_from_path": "(?P<day>[0-9-]{10})"}
    shop.bronze("prices", "sku STRING; cents LONG; day DATE", "csv", source)
    shop.run(day=2, reload="*")
    assert shop.rows("bronze_prices", "sku day") == [("tea", date(2026, 3, 1))]
