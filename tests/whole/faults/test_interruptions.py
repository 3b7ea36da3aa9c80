import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from itertools import product
from pathlib import Path

import pytest

from dkops_assets.formats.staging import Stager
from dkops_assets.runner import table_run
from dkops_assets.state import owners
from dkops_assets.tables.snapshot import Snapshot
from tests.support import jsonl
from tests.tables.stores.choosing import STORES, use_stores
from tests.whole.faults.harness import ENTITIES, STEPS, contents, crash_after, event

long = pytest.mark.long
QUICK = {("_write_quarantine", "auto"), ("_write_table", "auto"), ("_write_table", "spark")}


@pytest.mark.spark
@pytest.mark.parametrize(
    ("step", "stores"),
    [pytest.param(*case, marks=() if case in QUICK else long) for case in product(STEPS, STORES)],
)
def test_a_crash_after_each_step(victim, undisturbed, step, stores, monkeypatch):
    use_stores(monkeypatch, stores)
    for name in ENTITIES:
        with crash_after(step):
            victim.run(name)
        victim.run(name)
    assert contents(victim) == undisturbed


def crash_then_archive_then_midnight(shop):
    with crash_after("_write_table"):
        shop.run("bronze_orders")
    (shop.root / "landing/orders/c.json").unlink()
    shop.run("bronze_orders", day=2)
    return contents(shop)["bronze_orders"]


@pytest.mark.spark
def test_a_commit_counts_though_its_file_is_archived_and_midnight_passes(victim, undisturbed):
    assert crash_then_archive_then_midnight(victim) == undisturbed["bronze_orders"]


@pytest.mark.spark
@pytest.mark.parametrize("log", ["whole", "cleaned"])
def test_a_first_load_that_crashed_is_never_lost(shop, log):
    shop.bronze("feed", "id LONG")
    file = shop.land("feed/a.json", jsonl({"id": 1}))
    with crash_after("_write_table"):
        shop.run()
    file.unlink()
    if log == "cleaned":
        shop.delta("bronze_feed").alter.set_table_description("A later commit")
        shop.delta("bronze_feed").create_checkpoint()
        for commit in Path(shop.location("bronze_feed")).glob("_delta_log/*0[01].*"):
            commit.unlink()
        assert "--full-refresh" in shop.run(failing=["bronze_feed"])["bronze_feed"].error
    shop.run(full_refresh=log == "cleaned")
    assert shop.rows("bronze_feed", "id") == [(1,)]


@pytest.mark.spark
def test_the_harness_fails_without_the_ledgers_guard(victim, undisturbed, monkeypatch):
    monkeypatch.setattr(Snapshot, "transaction", lambda *_: None)
    assert crash_then_archive_then_midnight(victim) != undisturbed["bronze_orders"]


def three_writers(shop, *names):
    with ThreadPoolExecutor(3) as pool:
        for running in [pool.submit(shop.run, *names) for _ in range(3)]:
            running.result()
    return contents(shop)


@pytest.mark.spark
def test_three_writers_at_once(victim, undisturbed):
    assert three_writers(victim) == undisturbed


@long
def test_the_harness_fails_without_the_lock(victim, undisturbed, monkeypatch):
    for module in (
        table_run,
        owners,
    ):  # the first writer of a copied lake also takes a turn at the gate
        monkeypatch.setattr(module, "locked", lambda *_: nullcontext())
    with pytest.raises((AssertionError, OSError)):
        assert three_writers(victim) == undisturbed


@pytest.mark.spark
@pytest.mark.parametrize("fate", ["changed", pytest.param("removed", marks=long)])
def test_a_file_that_does_not_hold_still_waits_for_the_next_run(victim, fate, monkeypatch):
    add, file = Stager.stage_file, victim.root / "landing/orders/c.json"

    def meddling(self, index, name, stream):
        if name == file.name:
            file.unlink() if fate == "removed" else file.write_text(jsonl(event(9, 64, 1)))
        return add(self, index, name, stream)

    with monkeypatch.context() as patch:
        patch.setattr(Stager, "stage_file", meddling)
        assert (
            "changed while being read" in victim.run("bronze_orders")["bronze_orders"].warnings[0]
        )
    victim.run("bronze_orders")
    assert [id for (id,) in victim.rows("bronze_orders", "id")] == [1, 2, 4] + [9] * (
        fate == "changed"
    )


@pytest.mark.spark
@pytest.mark.parametrize("name", [pytest.param("bronze_orders", marks=long), "silver_orders"])
def test_a_deleted_table_is_rebuilt(victim, undisturbed, name):
    shutil.rmtree(victim.location(name))
    victim.run()
    assert victim.rows("silver_orders", "id n") == [(1, 1), (4, 16), (7, 32)]
    assert [len(victim.quarantine(name)) for name in ENTITIES] == [1, 1, 0]
    assert contents(victim)["gold_total"] == undisturbed["gold_total"]


@long
def test_a_restored_silver_stops_and_its_repair_works(victim, undisturbed, spark):
    victim.run()
    spark.sql(f"RESTORE delta.`{victim.location('silver_orders')}` TO VERSION AS OF 1").collect()
    assert (
        "--full-refresh"
        in victim.run("silver_orders", failing=["silver_orders"])["silver_orders"].error
    )
    victim.run(full_refresh=True)
    assert contents(victim) == undisturbed
