"""`dkops status` says what is waiting, behind and late."""

import json
import time

import pytest

from tests.support import jsonl


@pytest.mark.spark
def test_what_is_waiting_behind_and_late(shop):
    shop.bronze("feed", "id LONG", table={"freshness": "1s"})
    shop.silver("feed", "bronze_feed", "id LONG")
    shop.land("feed/1.json", jsonl({"id": 1}))
    shop.run("bronze_feed")
    shop.land("feed/2.json", jsonl({"id": 2}))
    time.sleep(2)
    bronze, silver = json.loads(shop.cli("status", "--json").stdout)["tables"]
    assert (bronze["rows"], bronze["late"], bronze["last_status"], bronze["waiting"]) == (
        1,
        True,
        "SUCCESS",
        ["feed/2.json"],
    )
    assert (silver["rows"], silver["waiting"]) == (None, ["bronze_feed"])
    assert json.loads(shop.cli("show", "bronze_feed", "--json").stdout)[0]["id"] == 1
    assert "no table yet" in shop.cli("show", "silver_feed", status=1).stderr
