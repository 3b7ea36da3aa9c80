"""What a changed file does to an incremental load, a snapshot and a stream."""

import os

import pytest

from dkops_assets.engine.session import Engine
from dkops_assets.runner.materialize import materialize
from dkops_assets.state.run_options import RunOptions
from tests.support import jsonl

pytestmark = pytest.mark.spark


def ids(*numbers):
    return jsonl(*({"id": number} for number in numbers))


def by_day(shop, name):
    return [(day.day, number) for day, number in shop.rows(name, "_ingested_date id")]


@pytest.mark.quick
def test_an_increment_replaces_todays_rows_of_a_changed_file_only(shop):
    shop.bronze("feed", "id LONG!")
    archived = shop.land("feed/archived.json", ids(1))
    shop.land("feed/a:b [1] 100%.json", ids(2))
    shop.land("feed/next.json.part", ids(99))
    assert shop.run()["bronze_feed"].details["skipped_files"] == ["next.json.part"]
    archived.unlink()
    shop.land("feed/a:b [1] 100%.json", ids(2, 3))
    shop.run()
    mended = shop.land("feed/a:b [1] 100%.json", ids(4))
    shop.run(day=2)
    assert by_day(shop, "bronze_feed") == [(1, 1), (1, 2), (1, 3), (2, 4)]
    assert shop.rows("bronze_feed", "id _source_file")[-1] == (4, str(mended))
    assert "before the newest" in shop.run(day=1, failing=["bronze_feed"])["bronze_feed"].error

    os.utime(mended)
    engine = Engine(shop.project())
    outcome = materialize(
        engine, engine.project.entity("bronze_feed"), RunOptions("idle", shop.today(3))
    )
    assert (outcome.status, engine.started) == ("unchanged", False)


@pytest.mark.quick
def test_a_snapshot_replaces_today_and_an_empty_folder_nothing(shop):
    shop.bronze("feed", "id LONG", load_type="full", source={"snapshot": "latest_file"})
    files = [shop.land("feed/z.json", ids(1)), shop.land("feed/b.json", ids(2))]
    shop.run()
    files.append(shop.land("feed/c.json", ids(3)))
    shop.run()
    assert shop.run(day=2)["bronze_feed"].status == "unchanged"
    for file in files:
        file.unlink()
    assert "no file" in shop.run(day=2)["bronze_feed"].warnings[0]
    assert by_day(shop, "bronze_feed") == [(1, 3)]


@pytest.mark.quick
def test_a_stream_loads_each_file_once_in_bounded_steps(shop):
    options = {"options": {"cloudFiles.maxFilesPerTrigger": 2}}
    shop.bronze(
        "feed",
        "id LONG; year INTEGER!",
        ingest_type="streaming",
        source=options,
        table={"merge_schema": True},
    )
    shop.land("feed/year=2025/a.json", ids(1))
    shop.land("feed/year=2026/shop=n%C3%B8rre/b.json", ids(2))
    shop.land("feed/year=2026/c.json", jsonl({"id": 3, "Unit Price": 1.5, "lines": [{"sku": "a"}]}))
    assert shop.run()["bronze_feed"].rows_written == 3
    shop.land("feed/year=2025/a.json", ids(10))
    assert "allowOverwrites" in shop.run()["bronze_feed"].warnings[0]
    assert shop.rows("bronze_feed", "id year shop unit_price lines _batch _load") == [
        (1, 2025, None, None, None, 1, 1),
        (2, 2026, "nørre", None, None, 1, 1),
        (3, 2026, None, 1.5, [{"sku": "a"}], 2, 1),
    ]
