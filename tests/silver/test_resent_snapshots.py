"""A dated snapshot's file replaces itself when resent, and counts even if it has no rows."""

from datetime import date

import pytest

from tests.support import said

long = pytest.mark.long


def declare(shop, strategy="full_merge", bronze=(), **keys):
    source = {"columns_from_path": r"(?P<as_of>\d{8})"}
    shop.bronze("open", "id LONG; as_of DATE", "csv", source, **dict(bronze))
    shop.silver("open", "bronze_open", "id LONG!", strategy, snapshot_col="as_of", **keys)


def send(shop, name, ids=""):
    shop.land(f"open/{name}.csv", "\n".join(["id", *ids.split(), ""]))


def keys(shop):
    return [id for (id,) in shop.rows("silver_open", "id")]


@pytest.mark.spark
@pytest.mark.quick
@pytest.mark.parametrize("day", [2, pytest.param(1, marks=long)])
def test_a_file_that_is_sent_again_replaces_only_its_own_part(shop, day):
    declare(shop)
    send(shop, "20260228-north", "1 2 3")
    send(shop, "20260228-south", "4")
    shop.run()
    send(shop, "20260228-north", "1 2")
    shop.run(day=day)
    assert keys(shop) == [1, 2, 4]


@long
def test_retracting_what_was_sent_again_brings_the_earlier_rows_back(shop):
    declare(shop, "scd2")
    send(shop, "20260227", "1 2 3")
    send(shop, "20260228", "1 2 3")
    shop.run()
    (shop.root / "landing/open/20260228.csv").rename(shop.root / "landing/open/20260228-done.csv")
    shop.run()
    send(shop, "20260228-done", "1 2")
    shop.run(day=2)
    assert shop.rows("silver_open", "id _valid_to") == [
        (1, None),
        (2, None),
        (3, date(2026, 2, 28)),
    ]
    shop.cli("retract", "bronze_open", "--delivery", 3)
    shop.run(day=2)
    assert shop.rows("silver_open", "id _valid_to") == [(1, None), (2, None), (3, None)]


@long
def test_only_a_file_with_nothing_in_quarantine_replaces_and_ends_a_withheld_delete(shop):
    declare(shop, bronze={"on_invalid": "quarantine"})
    send(shop, "20260227", "1 2 3")
    for day, (ids, expected) in enumerate(
        [("1 2 4", [1, 2, 4]), ("1 2 four", [1, 2, 3, 4]), ("1 2", [1, 2])], 1
    ):
        send(shop, "20260228", ids)
        shop.run(day=day)
        assert keys(shop) == expected


@long
@pytest.mark.parametrize("name", ["20260228", "20260227"])
def test_a_file_with_no_rows_is_a_snapshot_under_the_guard(shop, name):
    declare(shop)
    send(shop, "20260227", "1 2")
    shop.run()
    send(shop, name)
    assert "max_delete_fraction" in said(shop.run()["silver_open"])
    assert keys(shop) == [1, 2]
    declare(shop, max_delete_fraction=1)
    shop.run()
    assert keys(shop) == []
    assert {outcome.status for outcome in shop.run().values()} == {"unchanged"}
    shop.cli("retract", "bronze_open", "--delivery", 2)
    shop.run()
    assert keys(shop) == [1, 2]


@long
def test_an_empty_snapshot_that_was_loaded_before_its_silver_closes_versions(shop):
    shop.bronze("open", "id LONG; day STRING", "csv")
    for day, ids in ((1, "1"), (2, ""), (3, "1")):
        send(shop, f"day=2026-02-0{day}/all", ids)
    shop.run()
    contract = {
        "snapshot_col": "as_of",
        "select": {"as_of": "to_date(day)"},
        "max_delete_fraction": 1,
    }
    shop.silver("open", "bronze_open", "id LONG!", "scd2", **contract)
    assert (
        "Run bronze_open first"
        in shop.run("silver_open", failing=["silver_open"])["silver_open"].error
    )
    shop.run()
    assert shop.rows("silver_open", "_valid_from _valid_to") == [
        (date(2026, 2, 1), date(2026, 2, 2)),
        (date(2026, 2, 3), None),
    ]


@long
def test_with_the_date_in_the_records_no_snapshot_is_lost_or_guessed(shop):
    shop.bronze("open", "id LONG; as_of DATE", "csv")
    shop.silver("open", "bronze_open", "id LONG!", snapshot_col="as_of", max_delete_fraction=1)
    send_rows = "id,as_of\n{}".format
    shop.land("open/export.csv", send_rows("1,2026-02-27\n"))
    shop.run()
    shop.land("open/export.csv", send_rows("1,2026-02-28\n"))
    assert "compared by as_of" in shop.run(failing=["bronze_open"])["bronze_open"].error
    shop.cli("retract", "bronze_open", "--file", "export.csv")
    shop.land("open/next.csv", send_rows(""))
    assert "--delivery 3`" in shop.run(failing=["silver_open"])["silver_open"].error
    shop.cli("retract", "bronze_open", "--delivery", 3)
    shop.run()
    assert keys(shop) == [1]


@long
def test_a_key_is_not_deleted_for_a_record_that_a_silver_source_set_aside(shop):
    shop.bronze("open", "id LONG; n LONG; as_of DATE", "csv")
    checks = [{"name": "positive", "expr": "n > 0", "on_failure": "quarantine"}]
    spec = "id LONG; n LONG; as_of DATE"
    shop.silver(
        "clean", "bronze_open", spec, "append_dedup", ["id", "as_of"], table={"checks": checks}
    )
    shop.silver("open", "silver_clean", "id LONG!", snapshot_col="as_of")
    shop.land("open/1.csv", "id,n,as_of\n1,1,2026-02-27\n2,1,2026-02-27\n")
    shop.run()
    shop.land("open/2.csv", "id,n,as_of\n1,1,2026-02-28\n2,-1,2026-02-28\n")
    assert (
        "silver_clean has rows in quarantine"
        in shop.run(failing=["silver_open"])["silver_open"].error
    )
    shop.land("open/2.csv", "id,n,as_of\n1,1,2026-02-28\n2,1,2026-02-28\n")
    shop.run(reload="2.csv")
    assert keys(shop) == [1, 2]
