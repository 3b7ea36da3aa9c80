"""A SQL or Python flow runs when it is due, and a broken one says why."""

import pytest

from tests.support import jsonl

pytestmark = pytest.mark.spark


DOUBLED = """
from factor import FACTOR


def build(silver_feed):
    return silver_feed.selectExpr("id", f"n * {FACTOR} AS n")
"""


@pytest.mark.quick
def test_a_flow_runs_when_its_input_code_or_schedule_says_so(shop):
    shop.bronze("feed", "id LONG; n LONG")
    shop.silver("feed", "bronze_feed", "id LONG; n LONG")
    sql = (
        "-- silver_feed, summed\n"
        "select sum(shop.silver_feed.n) n, 'silver_feed' src from shop.silver_feed;"
    )
    shop.gold("total", ["silver_feed"], "n LONG; src STRING", sql, schedule="0 6 * * *")
    shop.gold(
        "doubled",
        ["silver_feed"],
        "id LONG; n LONG",
        python=DOUBLED,
        mode="upsert",
        merge_keys=["id"],
    )
    shop.write("flows/gold/doubled/factor.py", "FACTOR = 2")
    shop.land("feed/1.json", jsonl({"id": 1, "n": 5}, {"id": 2, "n": 0}))

    def written(**options):
        return {
            name for name, outcome in shop.run(**options).items() if outcome.status == "written"
        }

    assert shop.run()["gold_total"].details["inputs"] == {"shop.silver_feed": 1}
    assert shop.rows("gold_total", "n src") == [(5, "silver_feed")]
    assert written() == set()
    assert written(scheduled=True) == {"gold_total"}
    shop.write("flows/gold/doubled/factor.py", "FACTOR = 30")
    assert shop.run()["gold_doubled"].rows_written == 1
    assert shop.rows("gold_doubled", "id n") == [(1, 150), (2, 0)]


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ({"sql": "select n from delta.`/etc`"}, "not a declared input"),
        ({"sql": "select nope n"}, "nope"),
        ({"sql": "select '1' n"}, "n: is STRING"),
        ({"python": "def build(spark):\n    return 1 / 0"}, "build.py:2: ZeroDivisionError"),
        ({"python": "def build(orders): ..."}, 'parameter "orders"'),
        ({"python": "def build(): ..."}, "must return a Spark DataFrame"),
        ({"python": "def bild(): ..."}, 'Did you mean "bild"'),
    ],
)
def test_a_broken_flow_says_why_and_writes_nothing(shop, code, words):
    shop.gold("n", [], "n LONG", **code)
    assert words in shop.run(failing=["gold_n"])["gold_n"].error
    assert shop.records("gold_n") == []


def test_an_input_that_does_not_exist_yet_gives_an_empty_table_not_a_zero(shop):
    shop.table("silver", "elsewhere", "id LONG")
    shop.gold("n", ["silver_elsewhere"], "n LONG", "select count(*) n from silver_elsewhere")
    assert "Waiting for" in shop.run()["gold_n"].warnings[0]
    assert [field.name for field in shop.delta("gold_n").schema().fields] == ["n"]
    assert shop.records("gold_n") == []
