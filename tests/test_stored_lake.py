"""A lake that an earlier release wrote must open whole, and go on. Never write the fixture again: add another."""

import tarfile
from pathlib import Path

from tests.faults.harness import event
from tests.support import Shop, jsonl


def test_a_lake_of_format_1_is_continued(shop, tmp_path):
    with tarfile.open(Path(__file__).with_name("fixtures") / "lake-format-1.tar.gz") as archive:
        archive.extractall(tmp_path / "stored", filter="data")
    stored = Shop(tmp_path / "stored/shop", shop.spark)
    stored.clock += 50_000

    assert {outcome.status for outcome in stored.run().values()} == {"unchanged"}
    assert stored.rows("silver_orders", "id n") == [(1, 1), (4, 16), (7, 32)]

    # The delete of key 2 must still count, and the file's earlier rows must still be found and replaced.
    stored.land("orders/b.json", jsonl(event(2, 128, 1), event(9, 64, 1)))
    stored.run()
    assert stored.rows("silver_orders", "id n") == [(1, 1), (7, 32), (9, 64)]
    assert stored.rows("gold_total", "n") == [(97,)]
    assert [len(stored.quarantine(name)) for name in ("bronze_orders", "silver_orders")] == [0, 1]
