"""`dkops infer` expects a rhythm only where the paths show one, and what it writes runs."""

import json

import pytest

from dkops_assets.authoring.feed_rhythm import propose_rhythm
from tests.support import Shop


@pytest.fixture
def shop(tmp_path, monkeypatch):
    """A project that must do without Spark, as a Bronze table without SQL can."""
    monkeypatch.delenv("SPARK_REMOTE", raising=False)
    no_spark = property(lambda _: pytest.fail("needs Spark"))
    monkeypatch.setattr("dkops_assets.engine.session.Engine.spark", no_spark)
    return Shop(tmp_path / "shop")


def name_files(template, parts):
    return [f"{template.format(part)}.csv" for part in parts.split()]


@pytest.mark.parametrize(
    ("template", "parts", "every", "column", "first_gap"),
    [
        ("flights_2024_{}", "9 10 12", "month", "file_month", "2024-11"),
        ("2024{}", "01 02 04", "month", "file_month", "2024-03"),
        ("stock-2024-{}", "01-31 02-29 04-30", "month", "file_day", "2024-03"),
        ("2024-W{}", "01 02 04", "week", "file_week", "2024-W03"),
        ("2024_01_{}", "01 08 22", "week", "file_day", "2024-W03"),
        ("2024/01/{}/part", "04 05 08 10", "weekday", "file_day", "2024-01-09"),
        ("o_202401{}060000", "05 06 08", "day", "file_day", "2024-01-07"),
        ("{}.01.2024", "12 13 15", "day", "file_day", "2024-01-14"),
        ("01-{}-2024", "12 13 15", "day", "file_day", "2024-01-14"),
        ("day=2024-01-{}/a", "05 06 08", "day", "day", "2024-01-07"),
        ("year=2024/month={}/a", "1 2 4", "month", "file_month", "2024-03"),
        ("2024-01-01T{}", "00 01 03", "hour", "file_hour", "2024-01-01T02:00"),
    ],
)
def test_the_proposal_loads_and_finds_the_gap(shop, template, parts, every, column, first_gap):
    shop.write("dkops.yaml", {"timezone": "UTC"})
    names = name_files(template, parts)
    for number, name in enumerate(names):
        shop.land(f"o/{name}", f"id,note\n{number},a\n")
    assert "If the feed has ended" in shop.cli("infer", "o").output
    expect = json.loads((shop.root / "ingestion/batch/o.json").read_text())["expect"]
    assert (expect["every"], expect["period"]) == (every, column)
    [warning] = shop.run()["bronze_o"].warnings
    assert f"The first are {first_gap}," in warning and "no single period" not in warning
    assert len({record[column] for record in shop.records("bronze_o")}) == len(names)


@pytest.mark.parametrize(
    ("template", "parts"),
    [
        ("2024-01-{}", "01 02"),
        ("2024-01-01_{}", "01 02 03"),  # the parts of one day
        ("2024-{}", "01-03 01-19 02-02 03-30"),
        ("{}-03-2024", "01 02 03"),  # days of March, or the third of each month
        ("2024-01-{}_to_2024-02-01", "01 02 03"),
        ("{}", "2024-01-01 2024-01-02 2024-01-03 extra"),
        ("batch_{}", "200001 200002 200003"),
        ("2024-{}", "11 12 13"),
    ],
)
def test_an_unclear_rhythm_is_not_proposed(template, parts):
    assert propose_rhythm(name_files(template, parts), ["id"], []) is None


def test_the_path_never_overrules_a_column_of_the_files(shop):
    shop.write("dkops.yaml", {"timezone": "UTC"})
    for name in name_files("day=2024-01-{}/a", "01 02 03"):
        shop.land(f"o/{name}", "day,File Day\nMonday,x\n")
    shop.cli("infer", "o")
    shop.run()
    assert set(shop.rows("bronze_o", "day file_day")) == {("Monday", "x")}
