"""What an upsert does with the keys that its query no longer gives."""

from tests.support import jsonl


def test_kept_keys_are_deleted_counted_or_make_it_stale(shop):
    def run(sql="SELECT id, n FROM bronze_feed", full_refresh=False, **keys):
        shop.gold("total", ["bronze_feed"], "id LONG; n LONG", sql, mode="upsert", merge_keys=["id"], **keys)
        said = "\n".join(shop.run(full_refresh=full_refresh)["gold_total"].warnings)
        return shop.rows("gold_total", "id n"), said

    shop.bronze("feed", "id LONG; n LONG")
    for id in (1, 2):
        shop.land(f"feed/{id}.json", jsonl({"id": id, "n": id}))
    assert run() == ([(1, 1), (2, 2)], "")
    shop.cli("retract", "bronze_feed", "--file", "2.json")
    for _ in range(2):
        assert 'keeps 1 row whose keys the flow no longer gives. Set "delete_missing"' in run()[1]
    assert run(delete_missing=False) == ([(1, 1), (2, 2)], "")

    negated = "SELECT id, -n AS n FROM bronze_feed"
    rows, said = run(negated, delete_missing=False)
    assert rows == [(1, -1), (2, 2)] and "stale" in said and "--select gold_total --full-refresh" in said
    assert run(negated, delete_missing=True) == ([(1, -1)], "")

    shop.land("feed/1.json", jsonl({"id": 3, "n": 3}))
    assert run(negated, delete_missing=True) == ([(3, -3)], "")


def test_only_an_upsert_takes_delete_missing(shop):
    shop.gold("total", [], "n LONG", "SELECT 1 AS n", delete_missing=True)
    assert 'delete_missing: only "mode: upsert"' in shop.cli("check", status=1).stdout
