"""Without `defer_to`, another environment's tables can be compared, and are missed when empty."""

import json
import socket

import pytest

from tests.support import jsonl, said

pytestmark = pytest.mark.spark


def use(shop, env, prod_lake="prod", **dev):
    environments = {
        "prod-eu": {"paths": {"lake": prod_lake}},
        "dev": {"paths": {"lake": "dev", "landing": "landing/dev"}, **dev},
    }
    shop.write("dkops.yaml", {"environments": environments, "default_env": env})


def test_an_empty_environment_says_how_to_defer_and_can_be_compared(shop):
    shop.bronze("orders", "id LONG; n LONG")
    shop.bronze("other", "id LONG")
    shop.silver("orders", "bronze_orders", "id LONG; n LONG")
    shop.gold("total", ["silver_orders"], "n LONG", "SELECT sum(n) AS n FROM silver_orders")
    use(shop, "prod-eu")
    shop.run("bronze_orders", "silver_orders")  # Nobody has data yet, which is no fault.
    shop.land("orders/1.json", jsonl({"id": 1, "n": 1}, {"id": 2, "n": 2}))
    shop.run("bronze_orders", "silver_orders")

    use(shop, "dev")
    advice = 'add "defer_to: prod-eu" under environments.dev in dkops.yaml'
    assert advice in shop.run("gold_total", failing=["gold_total"])["gold_total"].error
    # A whole run leaves empty tables above Gold, which must not pass for data.
    outcomes = shop.run(failing=["silver_orders", "gold_total"])
    assert advice in outcomes["gold_total"].error
    assert shop.rows("gold_total", "n") == []

    with socket.create_server(("127.0.0.1", 0)) as store:
        endpoint = f"http://127.0.0.1:{store.getsockname()[1]}"
        options = {"key": "k", "secret": "s", "endpoint_url": endpoint, "timeout": "1s"}
        use(shop, "dev", prod_lake="s3://not-asked", storage_options=options)
        assert advice in said(shop.run("silver_orders")["silver_orders"])
        store.setblocking(False)
        with pytest.raises(BlockingIOError):  # Nobody has connected.
            store.accept()

    use(shop, "dev")
    shop.land("dev/other/1.json", jsonl({"id": 1}))
    shop.run("silver_orders")  # A first run may come to a quiet feed before the others.
    shop.run("bronze_other", "silver_orders")  # One quiet feed among others is usual.
    shop.land("dev/orders/1.json", jsonl({"id": 1, "n": 1}, {"id": 2, "n": 5}, {"id": 3, "n": 3}))
    shop.run("bronze_orders", "silver_orders")

    def diff(*sides):
        return json.loads(shop.cli("diff", *sides, "--key", "id", "--json", status=1).stdout)

    found = diff("silver_orders@prod-eu", "silver_orders@dev")
    assert (found["added"], found["removed"], found["changed_by_column"]) == (1, 0, {"n": 1})
    assert (
        'gold_total has no table in "prod-eu"' in diff("gold_total@prod-eu", "gold_total")["error"]
    )
    assert 'Did you mean "dev"' in diff("gold_total@devv", "gold_total")["error"]


@pytest.mark.long
def test_production_runs_without_a_feed_that_only_development_has_had(shop):
    shop.bronze("orders", "id LONG")
    shop.bronze("returns", "id LONG")
    shop.gold("returns", ["bronze_returns"], "id LONG", "SELECT id FROM bronze_returns")
    shop.land("dev/returns/1.json", jsonl({"id": 1}))
    shop.land("orders/1.json", jsonl({"id": 1}))
    use(shop, "dev")
    shop.run("bronze_returns")
    use(shop, "prod-eu")
    shop.run("bronze_orders")
    outcomes = shop.run("gold_returns")
    assert 'but has rows in "dev"' in said(outcomes["gold_returns"])


@pytest.mark.long
def test_a_diff_hides_what_the_other_environment_has_masked(shop):
    use(shop, "prod-eu")
    email = {"name": "email", "type": "STRING", "mask": "security.hide"}
    shop.bronze("people", [{"name": "id", "type": "LONG"}, email])
    shop.land("people/1.json", jsonl({"id": 1, "email": "ana@example.com"}))
    shop.run()
    use(shop, "dev")
    shop.bronze("people", "id LONG")
    other = shop.write("other.json", jsonl({"id": 2, "email": "none"}))
    shown = shop.cli("diff", "bronze_people@prod-eu", other, status=1).output
    assert "1 removed" in shown and "ana@example.com" not in shown
