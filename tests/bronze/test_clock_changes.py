"""What a run does with a local time that the clocks repeat, and after the contract has chosen."""

from datetime import UTC, datetime

import pyarrow as pa
import pytest
from deltalake import write_deltalake

from tests.formats.samples import parquet

SPEC = "id LONG; at TIMESTAMP"
LATER = {"clock_changes": "later"}
REPEATED = datetime(2025, 10, 26, 2, 30)
SECOND_INSTANT = datetime(2025, 10, 26, 1, 30, tzinfo=UTC)
CONTENT = f"id,at\n1,{REPEATED}\n"

pytestmark = pytest.mark.spark


@pytest.fixture(autouse=True)
def in_madrid(shop, spark):
    shop.write("dkops.yaml", {"timezone": "Europe/Madrid"})
    before = spark.conf.get("spark.sql.session.timeZone")
    spark.conf.set("spark.sql.session.timeZone", "Europe/Madrid")
    yield
    spark.conf.set("spark.sql.session.timeZone", before)


def refusal(shop):
    return shop.run(failing=["bronze_f"])["bronze_f"].error


def test_a_time_from_the_path_is_refused_until_the_key_is_set(shop):
    source = {"columns_from_path": r"(?P<at>.*)\.csv"}
    spec = [
        {"name": "id", "type": "LONG"},
        {"name": "at", "type": "TIMESTAMP", "format": "yyyyMMdd_HHmm"},
    ]
    shop.bronze("f", spec, "csv", source)
    shop.land("f/20251026_0230.csv", "id\n1\n")
    assert 'set source.clock_changes to "earlier" or "later"' in refusal(shop)
    shop.bronze("f", spec, "csv", source | LATER)
    shop.run()
    assert shop.rows("bronze_f", "at") == [(SECOND_INSTANT,)]


def test_a_quarantined_time_is_loaded_by_a_reload(shop):
    shop.bronze("f", SPEC, "csv", on_invalid="quarantine")
    shop.land("f/1.csv", CONTENT + "2,\n")
    shop.run()
    [record] = shop.quarantine("bronze_f")
    assert "source.clock_changes" in record["_reason"]
    shop.bronze("f", SPEC, "csv", LATER, on_invalid="quarantine")
    shop.run(reload="*")
    assert shop.rows("bronze_f", "id at") == [(1, SECOND_INSTANT), (2, None)]


@pytest.mark.long
def test_a_column_that_is_declared_later_follows_the_key(shop):
    shop.bronze("f", "id LONG", "parquet")
    shop.land("f/1.parquet", parquet(id=[1], at=[REPEATED]))
    shop.run()
    shop.bronze("f", SPEC, "parquet")
    assert "source.clock_changes" in refusal(shop)
    shop.bronze("f", SPEC, "parquet", LATER)
    shop.run()
    assert shop.rows("bronze_f", "at _rescued_data") == [(SECOND_INSTANT, None)]


@pytest.mark.long
def test_a_delta_source_follows_the_key(shop):
    write_deltalake(shop.root / "landing/f", pa.table({"id": [1], "at": [REPEATED]}))
    shop.bronze("f", SPEC, "delta", load_type="full")
    assert "source.clock_changes" in refusal(shop)
    shop.bronze("f", SPEC, "delta", LATER, load_type="full")
    shop.run()
    assert shop.rows("bronze_f", "at") == [(SECOND_INSTANT,)]


@pytest.mark.long
def test_a_rescued_time_is_filled_in_once_the_key_is_set(shop):
    shop.bronze("f", SPEC, "csv", on_invalid="rescue")
    shop.land("f/1.csv", CONTENT)
    shop.run()
    assert shop.rows("bronze_f", "at _rescued_data") == [(None, f'{{"at":"{REPEATED}"}}')]
    shop.bronze("f", SPEC, "csv", LATER, on_invalid="rescue")
    shop.run()
    assert shop.rows("bronze_f", "at _rescued_data") == [(SECOND_INSTANT, None)]
