"""A file that changes on the day of its load replaces itself only if that loses no record."""

import os

import pytest

from tests.bronze.test_deliveries import listed
from tests.support import jsonl

long = pytest.mark.long
SPEC = "id LONG; at LONG; city STRING"
LIMA, QUITO = {"id": 1, "at": 1, "city": "Lima"}, {"id": 2, "at": 1, "city": "Quito"}


def cities(shop):
    return [city for (city,) in shop.rows("bronze_feed", "city")]


def refusal(shop, **options):
    return shop.run("bronze_feed", failing=["bronze_feed"], **options)["bronze_feed"].error


def overwrite(shop, first, second):
    shop.land("feed/export.json", jsonl(*first))
    shop.run("bronze_feed")
    shop.land("feed/export.json", jsonl(*second))


@pytest.mark.spark
@pytest.mark.quick
@pytest.mark.parametrize(
    ("source", "reload", "expected"),
    [
        ({}, "export.json", ["Quito"]),
        pytest.param({"on_change": "replace"}, None, ["Quito"], marks=long),
        pytest.param({"on_change": "append"}, None, ["Lima", "Quito"], marks=long),
    ],
)
def test_lost_records_are_refused_also_the_next_day_until_a_way_out_is_taken(
    shop, source, reload, expected
):
    shop.bronze("feed", SPEC)
    overwrite(shop, [LIMA], [QUITO])
    for day in (1, 2):
        error = refusal(shop, day=day)
        assert all(
            words in error
            for words in ("feed/export.json: 1 of", "--reload export.json", '"replace"', '"append"')
        )
    assert cities(shop) == ["Lima"]

    shop.bronze("feed", SPEC, source=source)
    shop.run(day=2, reload=reload)
    assert cities(shop) == expected
    assert "refused" not in [state for *_, state, _ in listed(shop)]
    assert shop.run(day=2)["bronze_feed"].status == "unchanged"


@pytest.mark.spark
def test_a_correction_is_recognized_by_the_key_of_its_silver(shop):
    shop.bronze("feed", SPEC)
    shop.silver("feed", "bronze_feed", SPEC, watermark_col="at")
    overwrite(shop, [LIMA | {"city": "Lma"}], [LIMA, QUITO])
    shop.run("bronze_feed")
    assert cities(shop) == ["Lima", "Quito"]


@long
def test_a_primary_key_comes_before_silvers_keys(shop):
    shop.bronze("feed", SPEC, table={"primary_key": ["id"]})
    shop.silver("feed", "bronze_feed", SPEC, watermark_col="at")
    overwrite(shop, [LIMA], [LIMA | {"at": 2, "city": "Cusco"}])
    shop.run("bronze_feed")
    assert cities(shop) == ["Cusco"]


@long
@pytest.mark.parametrize(
    ("silvers", "first", "second", "compared"),
    [
        ([{"watermark_col": "at"}], [LIMA], [LIMA | {"at": 2}], "id, at"),
        ([{}], [LIMA, LIMA | {"at": 2}], [LIMA, QUITO], "id"),
        ([{}, {"merge_keys": ["city"]}], [LIMA], [LIMA | {"city": "Cusco"}], "id, city"),
        ([{"select": {"id": "id + at"}}], [LIMA], [LIMA | {"at": 2}], "all their values"),
        ([], [LIMA | {"undeclared": 1}], [LIMA | {"undeclared": 2}], "all their values"),
    ],
)
def test_records_are_counted_by_what_identifies_them(shop, silvers, first, second, compared):
    shop.bronze("feed", SPEC)
    for number, keys in enumerate(silvers):
        shop.silver(f"s{number}", "bronze_feed", SPEC, **keys)
    overwrite(shop, first, second)
    assert (
        f"1 of the records of delivery 1 would leave the table (compared by {compared})"
        in refusal(shop)
    )


@long
def test_a_file_that_only_grows_needs_no_key_and_an_emptied_one_is_refused(shop):
    shop.bronze("feed", SPEC, on_invalid="quarantine")
    first = LIMA | {"a": 1, "b": 2}
    overwrite(shop, [first, QUITO | {"at": "x"}], [QUITO | {"b": 1, "a": 2}, first])
    shop.run()
    assert (cities(shop), shop.quarantine("bronze_feed")) == (["Lima", "Quito"], [])
    shop.land("feed/export.json", "")
    assert "2 of the records" in refusal(shop)


@long
def test_a_record_that_another_file_has_does_not_count(shop):
    shop.bronze("feed", SPEC)
    overwrite(shop, [LIMA], [QUITO])
    shop.land("feed/other.json", jsonl(LIMA))
    assert "export.json" in refusal(shop)


@pytest.mark.spark
def test_a_change_under_the_same_size_and_time_is_loaded_and_a_chmod_is_not(shop):
    shop.bronze("feed", SPEC, source={"on_change": "replace"})
    path = shop.land("feed/a.json", jsonl(LIMA))
    shop.run()
    path.chmod(0o600)
    assert shop.run()["bronze_feed"].status == "unchanged"
    state = next(shop.root.glob(".lake/_checkpoints/*/*/state.json"))
    saved = state.stat().st_ctime_ns
    shop.run()
    assert state.stat().st_ctime_ns == saved

    before = path.stat()
    path.write_text(jsonl(LIMA | {"city": "Puno"}))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    shop.run()
    assert cities(shop) == ["Puno"]


@long
def test_rows_of_another_tool_are_never_left_beside_what_should_replace_them(shop, spark):
    shop.bronze("feed", "id LONG", source={"on_change": "replace"})
    path = shop.land("feed/a b.json", jsonl({"id": 1}))
    columns = (
        "1L AS id",
        f"'{path.as_uri()}' AS _source_file",
        f"timestamp_seconds({int(shop.clock) + 2}) AS _ingested_at",
    )
    rows = spark.range(1).selectExpr(*columns, "DATE '2026-04-01' AS _ingested_date")
    rows.write.format("delta").partitionBy("_ingested_date").save(shop.location("bronze_feed"))
    shop.run(full_refresh=True)
    shop.land("feed/a b.json", jsonl({"id": 2}))
    statement = refusal(shop).partition("run again: ")[2].splitlines()[0]
    spark.sql(statement).collect()
    shop.run()
    assert shop.rows("bronze_feed", "id") == [(2,)]


@pytest.mark.spark
def test_a_reload_fails_if_no_feed_has_such_a_file(shop):
    shop.bronze("feed", SPEC)
    shop.land("feed/a.json", jsonl(LIMA))
    assert 'reload "b.json" matches no file' in refusal(shop, reload="b.json")
    shop.bronze("other", SPEC)
    shop.land("other/b.json", jsonl(LIMA))
    assert (
        "only in another feed"
        in shop.run("bronze_feed", reload="b.json")["bronze_feed"].warnings[0]
    )
