"""A ledger of very many files, scaled down: pages of two files, and backlogs of three at a time."""

import json
import os

import pytest

from dkops_assets.bronze import feed_load
from dkops_assets.state.ledger import archive
from tests.support import jsonl

pytestmark = pytest.mark.spark


LOADED = [(number, number) for number in range(7)]


@pytest.fixture
def long(shop, monkeypatch):
    monkeypatch.setattr(archive, "PAGE_FILES", 2)
    monkeypatch.setattr(feed_load, "BACKLOG_WINDOW", 3)
    shop.bronze("feed", "id LONG; n LONG", source={"on_change": "replace"})
    for number, _ in LOADED:
        shop.land(f"feed/{9 - number}.json", jsonl({"id": number, "n": number}))
    shop.run()
    return shop


def state_file(shop):
    return next(shop.root.glob(".lake/_checkpoints/*/*/state.json"))


def pages(shop):
    stored = sorted(page.name for page in state_file(shop).parent.glob("ledger/*"))
    assert stored == json.loads(state_file(shop).read_text())["cursor"]["pages"]
    return stored


def test_a_backlog_loads_in_order_and_an_idle_run_writes_nothing(long):
    assert long.rows("bronze_feed", "id _file_id _load") == [
        (number, number + 1, 1) for number in range(7)
    ]
    assert len(pages(long)) == 3
    saved = state_file(long).stat().st_ino
    assert long.run(day=2)["bronze_feed"].status == "unchanged"
    assert state_file(long).stat().st_ino == saved

    os.utime(long.root / "landing/feed/9.json", (1, 1))
    long.land("feed/8.json", jsonl({"id": 1, "n": 100}))
    long.land("feed/new.json", jsonl({"id": 7, "n": 7}))
    assert json.loads(long.cli("status", "--json").stdout)["tables"][0]["waiting"] == [
        "feed/8.json",
        "feed/new.json",
    ]
    assert long.run()["bronze_feed"].rows_written == 2
    assert long.rows("bronze_feed", "id n") == [(0, 0), (1, 100), *LOADED[2:], (7, 7)]
    assert len(pages(long)) == 4

    long.cli("diff", "bronze_feed", "bronze_feed@new", "--key", "id")
    assert len(pages(long)) == 4


def test_repairs_and_a_new_name_reach_the_pages(long):
    assert long.run(reload="9.json")["bronze_feed"].rows_written == 1
    assert ": 1 row left" in long.cli("retract", "bronze_feed", "--file", "8.json").stdout
    assert long.run()["bronze_feed"].status == "unchanged"
    assert len(pages(long)) == 3

    table = long.root / "tables/bronze/feed.json"
    table.write_text(json.dumps(json.loads(table.read_text()) | {"name": "orders"}))
    assert long.run()["bronze_orders"].rows_written == 0
    assert long.rows("bronze_orders", "id n") == [(0, 0), *LOADED[2:]]

    (state_file(long).parent / "ledger" / pages(long)[0]).write_text("{}")
    assert "is missing or damaged" in long.run(failing=["bronze_orders"])["bronze_orders"].error
    state_file(long).unlink()
    long.run(full_refresh=True)
    assert long.rows("bronze_orders", "id n") == [
        (0, 0),
        *LOADED[2:],
    ]  # the retraction outlives the state
