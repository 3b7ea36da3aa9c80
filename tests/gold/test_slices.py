"""A sliced Gold equals a rebuilt one, and reads only the slices that changed."""

import shutil
from datetime import date
from pathlib import Path

import pytest

from tests.support import jsonl

pytestmark = pytest.mark.spark


SPEC = "id LONG; day DATE; shop STRING; n LONG"
BY_DAY = "SELECT day, sum(n) AS n FROM silver_o GROUP BY day"
SLICED = [{"entity": "silver_o", "slice": {"day": "day"}}]


def order(id, day, n=1, shop="a"):
    return {"id": id, "day": day and f"2026-01-{day:02}", "n": n, "shop": shop}


def by_day(shop):
    return {day and day.day: n for day, n in shop.rows("gold_daily", "day n")}


def start(shop, table=(), **keys):
    shop.bronze("o", SPEC)
    shop.silver("o", "bronze_o", SPEC, table=table)
    keys = {"sql": BY_DAY, "mode": "slices", "slice_by": ["day"]} | keys
    shop.gold("daily", SLICED, "day DATE; n LONG", **keys)
    shop.land("o/1.json", jsonl(order(1, 1), order(2, 2), order(3, 2), order(4, 3), order(5, None)))
    return shop.run()["gold_daily"]


@pytest.mark.parametrize("feed", [False, True])
def test_moved_late_and_retracted_rows_change_only_their_slices(shop, feed):
    assert start(shop, {"change_data_feed": feed}).rows_read == 5
    shop.land("o/2.json", jsonl(order(1, 3, 10), order(2, 2), order(6, None, 5)))
    gold = shop.run()["gold_daily"]
    assert by_day(shop) == {2: 2, 3: 11, None: 6}
    assert (gold.rows_read, gold.rows_written, gold.details["slices"], gold.warnings) == (
        4,
        2,
        3,
        [],
    )
    shop.cli("retract", "bronze_o", "--file", "2.json")
    shop.run()
    assert by_day(shop) == {1: 1, 2: 2, 3: 1, None: 1}


def test_all_is_rebuilt_with_the_reason_when_slices_are_not_enough(shop):
    start(shop)
    old_files = shop.delta("silver_o").file_uris()
    shop.land("o/2.json", jsonl(order(1, 1, 7)))
    shop.run("bronze_o", "silver_o")
    for file in set(old_files) - set(shop.delta("silver_o").file_uris()):
        Path(file).unlink()  # as VACUUM does
    [warning] = shop.run()["gold_daily"].warnings
    assert "silver_o" in warning and "can no longer be read" in warning and by_day(shop)[1] == 7

    shop.write("flows/gold/daily/query.sql", BY_DAY.replace("sum(n)", "sum(n) * 2"))
    assert shop.run()["gold_daily"].warnings == [
        "All slices were rebuilt, because its recipe changed (sql)."
    ]
    shutil.rmtree(shop.location("silver_o"))
    assert "is a new table" in shop.run()["gold_daily"].warnings[0]
    assert by_day(shop) == {1: 14, 2: 4, 3: 2, None: 2}


def test_a_python_row_outside_the_slices_fails_the_write(shop):
    code = "def build(silver_o):\n    return silver_o.selectExpr('date_add(day, 1) AS day', 'n')\n"
    start(shop, sql=None, python=code)
    before = shop.rows("gold_daily", "day n")
    shop.land("o/2.json", jsonl(order(1, 1, 7)))
    error = shop.run(failing=["gold_daily"])["gold_daily"].error
    assert '{"day":"2026-01-02"} lies outside the slices' in error
    assert shop.rows("gold_daily", "day n") == before


def test_the_quarantine_is_replaced_slice_by_slice(shop):
    start(shop, checks=[{"name": "several", "expr": "n > 1", "on_failure": "quarantine"}])
    shop.land("o/2.json", jsonl(order(1, 1, 7), order(2, 2, 0)))
    shop.run()
    assert by_day(shop) == {1: 7}
    days = sorted(row["_record"] for row in shop.quarantine("gold_daily"))
    assert days == [
        '{"day":"2026-01-02","n":1}',
        '{"day":"2026-01-03","n":1}',
        '{"day":null,"n":1}',
    ]


def test_two_slice_columns_keep_odd_text_and_an_empty_partition_value(shop):
    shop.bronze("o", SPEC)
    shop.silver("o", "bronze_o", SPEC)
    inputs = [{"entity": "silver_o", "slice": {"day": "day", "shop": "shop"}}]
    sql = "SELECT day, shop, n FROM silver_o"
    keys = {"mode": "slices", "slice_by": ["day", "shop"], "partition_by": ["shop"]}
    shop.gold("daily", inputs, "day DATE; shop STRING; n LONG", sql, **keys)
    odd = "o'${x}\\"
    shop.land(
        "o/1.json",
        jsonl(order(1, 1, 1, ""), order(2, 1, 2, None), order(3, 1, 3, odd), order(4, 2, 4, odd)),
    )
    shop.run()
    shop.land("o/2.json", jsonl(order(1, 1, 10, ""), order(3, 1, 30, odd)))
    assert shop.run()["gold_daily"].rows_read == 3
    first, second = date(2026, 1, 1), date(2026, 1, 2)
    assert shop.rows("gold_daily", "n day shop") == [
        (2, first, None),
        (4, second, odd),
        (10, first, None),
        (30, first, odd),
    ]
