"""A person who is erased in production leaves the environments that defer to it."""

import pytest

from dkops_assets import load_project
from dkops_assets.engine.session import Engine
from dkops_assets.errors import StateError
from dkops_assets.state.erasures import UnfinishedErasure, mark_finished, save_unfinished
from dkops_assets.validation.erasure_list import ErasureList, load_erasure_list, save_erasure_list
from tests.operations.erasure.searching import ANA, SECRET, erase, marked, traces
from tests.support import columns, jsonl, said

ORDERS = "id LONG; who STRING; note STRING"


def use(shop, env):
    environments = {
        "prod": {"paths": {"lake": "prod", "site": "prod-site"}},
        "dev": {"paths": {"lake": ".lake", "site": "site"}, "defer_to": "prod"},
    }
    shop.write("dkops.yaml", {"environments": environments, "default_env": env})


def set_up(shop):
    """Load production, and then build a Silver, an upsert that keeps rows and an export in dev."""
    use(shop, "prod")
    shop.bronze("orders", [marked("who"), *columns("id LONG; note STRING")])
    shop.silver("orders", "bronze_orders", ORDERS)
    shop.land(
        "orders/1.json",
        jsonl({"id": 1, "who": ANA, "note": SECRET}, {"id": 2, "who": "bo", "note": "hi"}),
    )
    shop.run()
    use(shop, "dev")
    shop.silver("orders", "bronze_orders", ORDERS, filter="id > 0")
    query = "SELECT note, count(*) AS n FROM silver_orders GROUP BY note"
    upsert = {"mode": "upsert", "merge_keys": ["note"], "delete_missing": False}
    shop.gold("notes", ["silver_orders"], "note STRING; n LONG", query, **upsert)
    export = {"from": "gold_notes", "format": "csv", "path": "{path.site}/notes.csv"}
    shop.consumer("site", "gold_notes", exports=[export])
    shop.run()
    assert SECRET in (shop.root / "site/notes.csv").read_text()


def erase_in_production(shop):
    """Erase Ana under production's own contract, and return what the receipt leaves out."""
    shop.silver("orders", "bronze_orders", ORDERS)
    _, not_erased = erase(shop, "customer", ANA, "--env", "prod")
    return not_erased


@pytest.mark.long
def test_the_next_run_loses_the_person_and_names_the_purge(shop):
    set_up(shop)
    assert "Erase with --env prod" in erase(shop, "customer", "bo", status=1)[1]
    assert 'The environment "dev" defers to this one' in erase_in_production(shop)
    shop.silver("orders", "bronze_orders", ORDERS, filter="id > 0")

    shop.run("gold_notes")  # Its input still has her, so this must not count as having followed.
    outcomes = shop.run()
    assert shop.rows("silver_orders", "who") == [("bo",)]
    assert (shop.root / "site/notes.csv").read_text() == "note,n\nhi,1\n"
    for name in ("silver_orders", "gold_notes"):
        assert "`dkops erase --resume --env dev` purges them" in said(outcomes[name])

    assert traces(shop)
    erase(shop, "--resume")
    assert traces(shop) == []
    outcomes = shop.run()
    assert {outcome.status for outcome in outcomes.values()} == {"deferred", "unchanged"}
    assert not any(outcome.warnings for outcome in outcomes.values())


@pytest.mark.long
def test_resuming_alone_cleans_own_tables_and_those_that_are_deferred_again(shop):
    set_up(shop)
    erase_in_production(shop)
    prod = Engine(load_project(shop.root, "prod"))
    save_unfinished(prod, UnfinishedErasure(subjects=["customer"]))
    assert 'The erasure in "prod" has not finished' in erase(shop, "--resume", status=1)[1]
    mark_finished(prod)
    erase(shop, "--resume")
    assert traces(shop) == []
    assert shop.rows("gold_notes", "note") == [("hi",)]


@pytest.mark.long
def test_productions_list_holds_for_a_feed_that_only_dev_loads(shop):
    set_up(shop)
    erase_in_production(shop)
    shop.bronze("visits", [marked("who")])
    shop.land("visits/1.json", jsonl({"who": ANA}, {"who": "bo"}))
    shop.run("bronze_visits")
    assert shop.rows("bronze_visits", "who") == [("bo",)]


def test_a_list_from_before_deferring_must_be_part_of_productions(shop):
    shop.bronze("orders", [marked("who")])
    use(shop, "dev")
    dev, prod = (Engine(load_project(shop.root, env)) for env in ("dev", "prod"))
    first = ErasureList().make_list_of("customer", [("text", "ana")])
    both = first.combine_with(first.make_list_of("customer", [("text", "bo")]))
    save_erasure_list(dev, first)
    with pytest.raises(StateError, match='Erase them in "prod"'):
        load_erasure_list(dev)
    save_erasure_list(prod, both)  # As when dev's lake began as a copy of production's.
    assert load_erasure_list(dev) == both


@pytest.mark.long
def test_a_table_from_before_deferring_must_be_dropped(shop):
    shop.bronze("orders", [marked("who")])
    shop.land("orders/1.json", jsonl({"who": ANA}, {"who": "bo"}))
    shop.write("dkops.yaml", {"environments": {"dev": {}}})
    shop.run()
    use(shop, "prod")
    shop.run()
    erase(shop, "customer", ANA)
    use(shop, "dev")
    assert "`dkops drop shop.bronze_orders --env dev`" in erase(shop, "--resume", status=1)[1]
    shop.cli("drop", "shop.bronze_orders")
    erase(shop, "--resume")
    assert traces(shop) == []


@pytest.mark.long
def test_slices_and_a_copied_bronze_follow_a_purged_production(shop):
    def write_bronze(more=""):
        shop.bronze("orders", [marked("who"), *columns(f"id LONG; note STRING{more}")])

    use(shop, "prod")
    write_bronze()
    shop.silver("orders", "bronze_orders", ORDERS)
    people = [(1, ANA, SECRET), (2, "bo", "hi"), (3, "cy", "ho")]
    shop.land("orders/1.json", jsonl(*({"id": n, "who": w, "note": t} for n, w, t in people)))
    shop.run()
    use(shop, "dev")
    query = "SELECT note, count(*) AS n FROM silver_orders GROUP BY note"
    source = {"entity": "silver_orders", "slice": {"note": "note"}}
    shop.gold("notes", [source], "note STRING; n LONG", query, mode="slices", slice_by=["note"])
    shop.run()
    shop.cli("diff", "silver_orders@dev", "silver_orders", "--env", "prod")

    def erase_there(person):
        write_bronze()
        (shop.root / "flows").rename(shop.root / "unmerged")
        erase(shop, "customer", person, "--env", "prod")
        (shop.root / "unmerged").rename(shop.root / "flows")

    erase_there("cy")
    shop.run()
    assert shop.rows("gold_notes", "note") == [(SECRET,), ("hi",)]
    write_bronze("; extra STRING")
    shop.run()
    erase_there(ANA)
    write_bronze("; extra STRING")
    assert shop.run()["bronze_orders"].warnings == []
    assert shop.rows("gold_notes", "note") == [("hi",)]
    erase(shop, "--resume")
    assert traces(shop) == []
