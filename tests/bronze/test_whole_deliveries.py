"""What is judged on a whole delivery: its columns beside the last one's, aggregates, and edits."""

import pytest

from dkops_assets.bronze.planner import forecast_edits
from tests.bronze.test_later_columns import forget_readings, view_of
from tests.support import columns, jsonl, said

pytestmark = pytest.mark.spark


PEOPLE = "id LONG; email STRING"
ENOUGH = {"checks": [{"name": "enough", "aggregate": "count(*) > 1", "on_failure": "fail"}]}


def refusal(shop, **options):
    return shop.run(failing=["bronze_f"], **options)["bronze_f"].error


@pytest.mark.quick
def test_a_renamed_column_is_refused_until_it_has_an_alias(shop):
    shop.bronze("f", PEOPLE, "csv")
    shop.land("f/1.csv", "id,email\n1,\n")
    shop.run()
    shop.land("f/2.csv", "id,contact\n2,b@x\n")
    assert all(
        words in refusal(shop)
        for words in ("email", '"contact"', "aliases", "f/2.csv", "--delivery 2`")
    )
    shop.bronze(
        "f",
        [*columns("id LONG"), {"name": "email", "type": "STRING", "aliases": ["contact"]}],
        "csv",
    )
    shop.run()
    assert shop.rows("bronze_f", "id email") == [(1, None), (2, "b@x")]


def test_files_of_one_batch_are_compared_with_the_last_that_gave_rows(shop):
    shop.bronze("f", PEOPLE, on_invalid="quarantine", filter="email IS NOT NULL OR id > 5")
    shop.land("f/1.json", jsonl({"id": 1, "email": "a@x"}, {"id": 6, "email": None}))
    shop.land("f/2.json", jsonl({"id": "not a number"}))
    shop.land("f/3.json", jsonl({"id": 3, "contact": "c@x"}))
    shop.land("f/4.json", jsonl({"id": 4, "contact": "d@x"}))
    shop.land("f/5.json", jsonl({"id": 7, "note": "only in this record"}, {"id": 8}))
    shop.land("f/6.json", jsonl({"id": 9, "note": "email was not in the last one"}))
    shop.run()
    assert shop.rows("bronze_f", "id") == [(1,), (6,), (7,), (8,), (9,)]
    assert sorted(
        row["_file_id"] for row in shop.quarantine("bronze_f") if "aliases" in row["_reason"]
    ) == [3, 4]


@pytest.mark.long
def test_a_key_that_only_some_records_had_is_not_missed(shop):
    shop.bronze("f", PEOPLE)
    shop.land("f/1.json", jsonl({"id": 1, "email": "a@x"}, {"id": 2}))
    shop.run()
    shop.land("f/2.json", jsonl({"id": 3, "note": "x"}))
    shop.run()
    assert len(shop.records("bronze_f")) == 3


@pytest.mark.long
def test_a_rename_is_seen_after_an_upgrade_and_a_reload_does_not_let_it_in(shop):
    shop.bronze("f", PEOPLE, "csv", on_invalid="quarantine")
    shop.land("f/1.csv", "id,email,extra\n1,a@x,x\n")
    shop.run()
    forget_readings(shop)
    shop.land("f/2.csv", "id,contact,extra\n2,b@x,x\n")
    for options in ({}, {"reload": "2.csv"}):
        shop.run(**options)
        assert shop.rows("bronze_f", "id") == [(1,)]
        [rejected] = shop.quarantine("bronze_f")
        assert '"contact" came in' in rejected["_reason"]


@pytest.mark.long
def test_a_snapshot_may_bring_its_unlike_files_again(shop):
    shop.bronze("f", PEOPLE, "csv", load_type="full")
    shop.land("f/a.csv", "id,legacy\n1,x\n")
    for day in (1, 2):
        shop.land("f/b.csv", f"id,email\n{day + 1},b@x\n")
        shop.run(day=day)
    assert len(shop.records("bronze_f")) == 4


def test_an_aggregate_judges_each_file_and_an_empty_one_too(shop):
    shop.bronze("f", "id LONG", "csv", table=ENOUGH)
    for name, content in {"small": "id\n1\n", "large": "id\n2\n3\n", "empty": "id\n"}.items():
        shop.land(f"f/{name}.csv", content)
    error = refusal(shop)
    assert "in f/small.csv, f/empty.csv" in error and "--delivery 1 --delivery 3`" in error
    assert shop.records("bronze_f") == []


@pytest.mark.long
def test_an_aggregate_judges_a_snapshot_whole_also_when_one_file_is_reloaded(shop):
    shop.bronze("f", "id LONG", "csv", table=ENOUGH, load_type="full")
    shop.land("f/a.csv", "id\n1\n")
    shop.land("f/b.csv", "id\n2\n")
    shop.run()
    shop.run(reload="a.csv")
    shop.land("f/a.csv", "id\n")
    assert "enough" in refusal(shop, reload="a.csv")
    assert shop.rows("bronze_f", "id") == [(1,), (2,)]


def test_an_edit_of_how_files_are_read_names_reload_once(shop):
    shop.bronze("f", PEOPLE, "csv")
    shop.land("f/1.csv", "id,email\n1,NA\n")
    shop.run()
    shop.bronze("f", PEOPLE, "csv", {"options": {"maxFilesPerTrigger": 5}}, on_invalid="quarantine")
    assert forecast_edits(view_of(shop)) == []

    shop.bronze("f", PEOPLE, "csv", {"null_values": ["NA"]})
    [advice] = forecast_edits(view_of(shop))
    assert "source.null_values" in advice and "`dkops run --select bronze_f --reload '*'`" in advice
    assert advice in shop.cli("plan").output
    assert advice in said(shop.run()["bronze_f"])
    assert not said(shop.run()["bronze_f"])


@pytest.mark.long
@pytest.mark.parametrize("keys", [{"source": {"on_change": "replace"}}, {"load_type": "full"}])
def test_a_rename_is_still_seen_once_the_last_rows_were_replaced(shop, keys):
    shop.bronze("f", PEOPLE, "csv", on_invalid="quarantine", **keys)
    for content in ("id,email\n1,a@x\n", "id,contact\n1,b@x\n", "id,contact\n1,c@x\n"):
        shop.land("f/export.csv", content)
        shop.run()
    assert shop.records("bronze_f") == []
    assert "aliases" in shop.quarantine("bronze_f")[0]["_reason"]


@pytest.mark.long
def test_a_new_alias_of_a_column_that_the_filter_reads_names_reload(shop):
    shop.bronze("f", PEOPLE, filter="email IS NOT NULL")
    shop.land("f/1.json", jsonl({"id": 1, "email": "a@x"}, {"id": 2, "contact": "b@x"}))
    shop.run()
    aliased = [*columns("id LONG"), {"name": "email", "type": "STRING", "aliases": ["contact"]}]
    shop.bronze("f", aliased, filter="email IS NOT NULL")
    [advice] = forecast_edits(view_of(shop))
    assert "email, by which records were filtered" in advice and "--reload" in advice
