"""The readers in docs/guides/read-tables-without-spark.md open each tier, with the same values."""

import json
from datetime import UTC, datetime

import polars as pl
import pyarrow as pa
import pytest
from deltalake import QueryBuilder

from tests.support import columns

pytestmark = pytest.mark.spark


SPEC = "id LONG; until TIMESTAMP"
FOREVER = datetime(9999, 12, 31, tzinfo=UTC)


def read_by_all(shop, name, fields, is_plain=True):
    table = shop.delta(name)
    frames = [
        pl.read_delta(shop.location(name)).to_arrow(),
        pa.Table.from_pandas(table.to_pandas(engine="datafusion")),
        pa.table(QueryBuilder().register("t", table).execute("SELECT * FROM t").read_all()),
    ]
    if is_plain:
        assert table.protocol().min_reader_version == 1
        frames += [table.to_pyarrow_table(), pa.Table.from_pandas(table.to_pandas())]
    first, *others = (
        sorted(tuple(row.values()) for row in frame.select(fields).to_pylist()) for frame in frames
    )
    assert all(rows == first for rows in others)
    return first


@pytest.mark.parametrize("commits", ["auto", "spark"])
def test_pandas_polars_and_arrow_read_every_tier(shop, commits):
    shop.write("dkops.yaml", {"environments": {"local": {"spark": {"commits": commits}}}})
    shop.bronze("a", SPEC, "csv")
    shop.silver("a", "bronze_a", SPEC)
    shop.gold("a", ["silver_a"], SPEC, "select * from silver_a")
    shop.land("a/1.csv", "id,until\n1,2026-01-01\n2,9999-12-31\n")
    shop.run()
    shop.land("a/2.csv", "id,until\n1,9999-12-31\n")
    renamed = [
        *columns("id LONG; note STRING"),
        {"name": "valid_to", "type": "TIMESTAMP", "renamed_from": "until"},
    ]
    shop.gold("a", ["silver_a"], renamed, "select id, 'x' AS note, until AS valid_to from silver_a")
    shop.cli("apply")
    assert read_by_all(shop, "gold_a", ["id", "valid_to"])[1] == (2, FOREVER)
    shop.run(day=2)
    assert read_by_all(shop, "bronze_a", ["id", "until"])[1:] == [(1, FOREVER), (2, FOREVER)]
    assert read_by_all(shop, "silver_a", ["id", "until"], is_plain=False) == [
        (1, FOREVER),
        (2, FOREVER),
    ]
    assert read_by_all(shop, "gold_a", ["id", "valid_to"]) == [(1, FOREVER), (2, FOREVER)]


def test_plan_names_the_readers_that_a_step_shuts_out(shop):
    shop.bronze("a", "id LONG")
    shop.run()
    shop.bronze("a", [{"name": "key", "type": "LONG", "renamed_from": "id"}])
    assert "This shuts out Polars" in shop.cli("plan").stdout
    shop.cli("apply")
    with pytest.raises(Exception, match=r"(?i)column.?mapping|protocol|reader version"):
        pl.read_delta(shop.location("bronze_a"))


def test_show_prints_times_beyond_pythons_years(shop):
    shop.write("dkops.yaml", {"timezone": "America/Lima"})
    query = (
        "select TIMESTAMP '9999-12-31 23:59:59' a, "
        "array(TIMESTAMP '20000-01-01 00:00:00Z') b, DATE '10000-01-01' c"
    )
    shop.gold("a", [], "a TIMESTAMP; b ARRAY<TIMESTAMP>; c DATE", query)
    shop.run()
    assert json.loads(shop.cli("show", "gold_a", "--json").stdout) == [
        {"a": "9999-12-31 23:59:59-05:00", "b": ["20000-01-01 00:00:00+00:00"], "c": "10000-01-01"}
    ]
