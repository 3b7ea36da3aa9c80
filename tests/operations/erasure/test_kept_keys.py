"""An erasure deletes the keys that an upsert loses with the subject, and no others."""

from datetime import datetime, timedelta
from hashlib import md5

import pytest

from dkops_assets.graph.flows.repeatability import judge_repeatability
from dkops_assets.operations.erasure import kept_keys, procedure
from tests.operations.erasure.searching import ANA, erase, marked
from tests.support import columns, jsonl

PYTHON = "def build(bronze_orders):\n    return bronze_orders.select('id')\n"
STAMPED = "SELECT id, now() AS built FROM bronze_orders"
RECENT = {"name": "recent", "expr": "id > unix_timestamp()", "on_failure": "quarantine"}


def upsert(shop, sql, source="bronze_orders", **keys):
    shop.bronze("orders", [marked("customer"), *columns("id LONG; at TIMESTAMP")])
    shop.gold(
        "kept",
        [source],
        "id LONG",
        sql,
        mode="upsert",
        merge_keys=["id"],
        delete_missing=False,
        **keys,
    )


def repeatability(shop):
    project = shop.project()
    return judge_repeatability(project, project.entity("gold_kept"))


@pytest.mark.parametrize(
    ("sql", "keys", "expected"),
    [
        ("SELECT id FROM bronze_orders", {}, "always"),
        ("SELECT id, 'now()' AS note, unix_timestamp(at) AS s FROM bronze_orders", {}, "always"),
        (
            "SELECT id, current_timestamp() AS built, date_format(now(), 'HH') AS h "
            "FROM bronze_orders",
            {},
            "always",
        ),
        ("SELECT id FROM bronze_orders", {"checks": [RECENT | {"on_failure": "warn"}]}, "always"),
        ("SELECT id FROM bronze_orders WHERE at > current_date - 7", {}, "day"),
        ("SELECT id FROM bronze_orders WHERE at > DATE 'Yesterday'", {}, "day"),
        ("SELECT id FROM bronze_orders WHERE at > TIMESTAMP 'now'", {}, "never"),
        ("SELECT id FROM bronze_orders TABLESAMPLE (50 PERCENT)", {}, "never"),
        ("SELECT id, rand() AS r FROM bronze_orders ORDER BY 2 LIMIT 5", {}, "never"),
        ("SELECT day(curdate()) AS ID FROM bronze_orders", {}, "day"),
        (None, {"python": PYTHON}, "day"),
        ("SELECT id FROM bronze_orders WHERE at BETWEEN current_date() AND now()", {}, "never"),
        ("SELECT hour(now()) AS id FROM bronze_orders", {}, "never"),
        ("SELECT id, now() AS t FROM bronze_orders GROUP BY id HAVING max(at) > t", {}, "never"),
        ("SELECT id FROM bronze_orders WHERE rand() < 0.5", {}, "never"),
        ("SELECT id FROM bronze_orders", {"checks": [RECENT]}, "never"),
    ],
)
def test_how_long_a_flow_gives_the_same_keys(shop, sql, keys, expected):
    upsert(shop, sql, **keys)
    assert repeatability(shop) == expected


@pytest.mark.parametrize(
    ("above", "sql", "expected"),
    [
        (
            "SELECT id FROM bronze_orders WHERE at > current_date - 7",
            "SELECT id FROM gold_above",
            "never",
        ),
        (None, "SELECT id FROM gold_above", "never"),
        (STAMPED, "SELECT id, count(*) AS n FROM (SELECT * FROM gold_above) GROUP BY id", "always"),
        (STAMPED, "SELECT id FROM gold_above WHERE second(built) > 30", "never"),
        (STAMPED, "SELECT xxhash64(*) AS id FROM gold_above", "never"),
        (STAMPED, "SELECT second(b) AS id FROM gold_above AS t(a, b)", "never"),
        (STAMPED, "SELECT second(IDENTIFIER('built')) AS id FROM gold_above", "never"),
    ],
)
def test_a_clock_upstream_counts_too(shop, above, sql, expected):
    upsert(shop, sql, "gold_above")
    shop.gold(
        "above",
        ["bronze_orders"],
        "id LONG; built TIMESTAMP",
        above,
        **({} if above else {"python": PYTHON}),
    )
    assert repeatability(shop) == expected


def test_a_clock_counts_only_in_the_flows_that_an_erasure_runs(shop):
    upsert(shop, "SELECT id FROM silver_orders", "silver_orders")
    shop.silver("orders", "bronze_orders", "id LONG", filter="at < now()")
    assert repeatability(shop) == "never"
    shop.bronze("items", "id LONG; at TIMESTAMP")
    shop.silver("items", "bronze_items", "id LONG", filter="at < now()")
    sql = "SELECT id FROM bronze_orders JOIN silver_items USING (id)"
    shop.gold(
        "kept", ["bronze_orders", "silver_items"], "id LONG", sql, mode="upsert", merge_keys=["id"]
    )
    assert repeatability(shop) == "always"


def load(shop, others):
    shop.land(
        "orders/1.json",
        jsonl({"id": 0, "customer": ANA}, *({"id": id, "customer": "bo"} for id in others)),
    )
    shop.run()


def pass_midnight_at(monkeypatch, module, name):
    class Tomorrow(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.now(tz) + timedelta(days=1)

    original = getattr(module, name)

    def late(*arguments):
        monkeypatch.setattr(kept_keys, "datetime", Tomorrow)
        return original(*arguments)

    monkeypatch.setattr(module, name, late)


@pytest.mark.spark
@pytest.mark.usefixtures("spark")
def test_midnight_during_an_erasure_leaves_no_key_of_the_subject(shop, monkeypatch):
    upsert(shop, "SELECT id FROM bronze_orders")
    load(shop, [1])
    pass_midnight_at(monkeypatch, procedure, "save_erasure_list")
    assert erase(shop, "customer", ANA)[0] == {"bronze_orders": (1, 0), "gold_kept": (1, 0)}
    assert shop.rows("gold_kept", "id") == [(1,)]


@pytest.mark.spark
@pytest.mark.usefixtures("spark")
@pytest.mark.parametrize(("step", "left"), [(None, [(1,)]), ("join_on", [(0,), (1,)])])
def test_a_flow_that_reads_the_date_is_compared_within_one_day(shop, monkeypatch, step, left):
    upsert(shop, "SELECT id FROM bronze_orders WHERE id < year(current_date())")
    load(shop, [1])
    if step:
        pass_midnight_at(monkeypatch, kept_keys, step)
    said = erase(shop, "customer", ANA, status=1 if step else 0)[1]
    assert ("gold_kept: it keeps 1 row" in said) == bool(step)
    assert shop.rows("gold_kept", "id") == left


@pytest.mark.spark
@pytest.mark.usefixtures("spark")
@pytest.mark.parametrize("sql", ["SELECT id FROM bronze_orders WHERE rand() < 0.5", None])
def test_a_flow_that_gives_other_keys_each_time_loses_none_of_other_people(shop, sql):
    upsert(shop, sql, **({} if sql else {"python": PYTHON.replace("select", "sample(0.5).select")}))
    load(shop, range(1, 1000))
    before = set(shop.rows("gold_kept", "id")) - {(0,)}
    tables, beyond = erase(shop, "customer", ANA, status=1)
    assert tables == {"bronze_orders": (1, 0)} and "gold_kept: it keeps" in beyond
    assert before and before <= set(shop.rows("gold_kept", "id"))


@pytest.mark.spark
@pytest.mark.usefixtures("spark")
def test_an_upsert_whose_marked_key_is_no_copy_loses_the_subjects_key(shop):
    upsert(shop, "SELECT id FROM bronze_orders")
    sql = "SELECT DISTINCT md5(customer) AS who FROM bronze_orders"
    shop.gold("kept", ["bronze_orders"], [marked("who")], sql, mode="upsert", merge_keys=["who"])
    load(shop, [1])
    erase(shop, "customer", ANA)
    assert shop.rows("gold_kept", "who") == [(md5(b"bo").hexdigest(),)]
