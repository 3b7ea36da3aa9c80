"""What an upsert does with the keys that its query no longer gives."""

import pytest

from tests.support import jsonl, said

PLAIN, NEGATED = "SELECT id, n FROM bronze_feed", "SELECT id, -n AS n FROM bronze_feed"
UPSERT = {"mode": "upsert", "merge_keys": ["id"]}


@pytest.fixture
def run(shop):
    """Runs a flow over two deliveries, and returns its keys and what it said."""

    def run_flow(sql=PLAIN, spec="id LONG; n LONG", fails=False, **keys):
        shop.gold("total", ["bronze_feed"], spec, sql, **keys)
        outcome = shop.run(failing=["gold_total"] * fails)["gold_total"]
        return [id for (id,) in shop.rows("gold_total", "id")], said(outcome).strip()

    shop.bronze("feed", "id LONG; n LONG")
    for id in (1, 2):
        shop.land(f"feed/{id}.json", jsonl({"id": id, "n": id}))
    return run_flow


@pytest.mark.spark
def test_a_missing_key_stops_the_run_until_the_contract_says_what_becomes_of_it(shop, run):
    assert run(**UPSERT) == ([1, 2], "")
    shop.cli("retract", "bronze_feed", "--file", "2.json")
    ids, error = run(**UPSERT, fails=True)
    assert (
        ids == [1, 2]
        and "1 row whose keys the flow no longer gives" in error
        and '"delete_missing"' in error
    )
    assert run(**UPSERT, delete_missing=False) == ([1, 2], "")

    assert "keeps 1 row from before its edit" in run(NEGATED, **UPSERT, delete_missing=False)[1]
    assert shop.rows("gold_total", "id n") == [(1, -1), (2, 2)]
    assert run(NEGATED, **UPSERT, delete_missing=True) == ([1], "")


@pytest.mark.long
def test_an_edit_alone_drops_the_keys_that_it_leaves_out(run):
    run(**UPSERT)
    assert run(f"{PLAIN} WHERE id = 1", **UPSERT) == ([1], "")


@pytest.mark.long
def test_an_edit_that_would_lose_kept_rows_stops_and_its_way_out_works(shop, run):
    run(**UPSERT, delete_missing=False)
    shop.cli("retract", "bronze_feed", "--file", "2.json")
    run(**UPSERT, delete_missing=False)
    narrow = {
        "sql": "SELECT id FROM bronze_feed",
        "spec": "id LONG",
        "delete_missing": False,
    } | UPSERT
    for edit in ({}, {"mode": "upsert", "merge_keys": ["n"], "delete_missing": False}, narrow):
        ids, error = run(**edit, fails=True)
        assert ids == [1, 2] and "`dkops run --select gold_total --full-refresh`" in error
    assert "`dkops apply gold_total --drop n`" in error
    shop.cli("apply", "gold_total", "--drop", "n")
    assert run(**narrow)[0] == [1, 2]


def test_only_an_upsert_takes_delete_missing(shop):
    shop.gold("total", [], "n LONG", "SELECT 1 AS n", delete_missing=True)
    assert 'delete_missing: only "mode: upsert"' in shop.cli("check", status=1).stdout


@pytest.mark.long
def test_a_renamed_key_keeps_the_kept_rows(shop):
    upsert = {"mode": "upsert", "delete_missing": False}
    for id in (1, 2):
        shop.gold("total", [], "id LONG", f"SELECT {id}L AS id", merge_keys=["id"], **upsert)
        shop.run()
    renamed = [{"name": "k", "type": "LONG", "renamed_from": "id"}]
    shop.gold("total", [], renamed, "SELECT 3L AS k", merge_keys=["k"], **upsert)
    shop.run()
    assert shop.rows("gold_total", "k") == [(1,), (2,), (3,)]
