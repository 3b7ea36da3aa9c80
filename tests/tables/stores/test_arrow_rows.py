"""Rows in Arrow batches are committed without Spark, and give the table that delta-spark gives."""

import json
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dkops_assets import EngineError, StateError, TableReader
from dkops_assets.contracts.types.arrow_types import convert_to_arrow_type
from dkops_assets.contracts.types.spark_types import STRING
from dkops_assets.engine.session import Engine
from dkops_assets.runner.table_run import TableRun
from dkops_assets.state.run_options import RunOptions
from dkops_assets.state.view import PlannedWrite
from dkops_assets.tables.files import arrow_writer
from dkops_assets.tables.files.arrow_reader import read_batches
from dkops_assets.tables.files.arrow_rows import ArrowRows
from dkops_assets.tables.quarantine import write_quarantine
from dkops_assets.tables.schema.layout import build_quarantine_layout
from dkops_assets.tables.snapshot import open_table
from dkops_assets.tables.stores import removal
from dkops_assets.tables.stores.removal import find_removal
from dkops_assets.tables.upkeep.salvage import finish_repair, salvage
from dkops_assets.tables.write import Append, Replace, Write
from tests.support import Shop
from tests.tables.stores.test_equal_results import with_commits

NUMBERS = "_batch LONG; _file_id LONG"
SPEC = (
    "id LONG!; k DOUBLE; wide DECIMAL(38,10); price DECIMAL(5,2); at TIMESTAMP; "
    "local TIMESTAMP_NTZ; day DATE;blob BINARY; "
    f"nest STRUCT<tags: ARRAY<STRING>, by: MAP<STRING, DOUBLE>>; part STRING; {NUMBERS}"
)
OLD = {
    "k": float("nan"),
    "wide": Decimal("0.0000000001"),
    "price": Decimal("-0.05"),
    "at": datetime(1500, 2, 28, 23, 59, 59, 999999, UTC),
    "local": datetime(1, 1, 1),
    "day": date(1582, 10, 10),
    "blob": b"\x00\x7f",
    "nest": {"tags": ["a", None], "by": [("x", 1.5)]},
}
NEW = {
    "k": 1.0,
    "wide": Decimal("-9999999999999999999999999999.9999999999"),
    "price": Decimal("1.50"),
    "at": datetime(9999, 12, 31, 23, 59, 59, 999999, UTC),
    "local": datetime(2026, 3, 29, 2, 30, 0, 1),
    "day": date(1, 1, 1),
}


class NoSpark(Engine):
    @property
    def spark(self):
        raise AssertionError("Spark was asked for")


class Feed:
    """A table that gets its writes as Arrow batches, through the runner."""

    def __init__(self, shop, spec=f"id LONG!; part STRING; {NUMBERS}", **keys):
        shop.table("bronze", "feed", spec, **keys)
        self.shop, self.engine = shop, NoSpark(shop.project())
        self.entity = self.engine.project.entity("bronze_feed")

    def rows(self, batches, types=None):
        types = types or {column.name: column.data_type for column in self.entity.table.columns}
        schema = pa.schema({name: convert_to_arrow_type(kind) for name, kind in types.items()})
        staging = TableRun(self.engine, self.entity, RunOptions.of_today()).view().staging
        return ArrowRows(
            types, lambda: (pa.RecordBatch.from_pylist(batch, schema) for batch in batches), staging
        )

    def write(self, *batches, mode=None, types=None):
        def plan(view):
            count = sum(map(len, batches))
            return (
                yield PlannedWrite(
                    Write(self.rows(batches, types), mode or Append(), count, size=10**9)
                )
            )

        run = TableRun(self.engine, self.entity, RunOptions.of_today())
        with run.opened():
            run.follow(plan)
        return run.outcome

    def table(self):
        return open_table(self.engine, self.entity.place)

    def ids(self):
        return [id for (id,) in self.shop.rows("bronze_feed", "id")]


@pytest.fixture(autouse=True)
def no_server(monkeypatch):
    """Hide the server, which would be asked for its default properties.

    The session's fixture has connected before this one runs.
    """
    monkeypatch.delenv("SPARK_REMOTE", raising=False)


def delivery(number, *ids, **values):
    return [{"id": id, "_batch": number, "_file_id": number} | values for id in ids]


@pytest.mark.parametrize(
    ("partitions", "properties"),
    [
        (["part", "day"], {}),
        pytest.param(["price", "wide", "local"], {}, marks=pytest.mark.long),
        pytest.param([], {}, marks=pytest.mark.long),
        pytest.param(
            ["part", "price", "local"], {"change_data_feed": True}, marks=pytest.mark.long
        ),
    ],
)
def test_the_table_equals_that_of_delta_spark(shop, spark, partitions, properties):
    def texts(frame):
        return sorted(row[0] for row in frame.selectExpr("string(struct(*))").collect())

    def operate(commits):
        twin = Shop(shop.root / commits / "shop", shop.spark)
        with_commits(twin, commits)
        feed = Feed(twin, SPEC, partitions=partitions, properties=properties)
        if commits == "spark":
            feed.engine = twin.engine()
        first = (
            delivery(1, 1, **OLD, part="a/b=%20é") + delivery(1, 2, **NEW, part="") + delivery(1, 3)
        )
        # A change feed lets only whole files go.
        second = [] if properties else delivery(2, 4, **OLD, part="a/b=%20é")
        feed.write(first, second)
        if properties:
            feed.write(delivery(2, 4, **OLD, part="a/b=%20é"))
        last = feed.write(
            delivery(3, 5, **NEW, part="b"), mode=Replace("(_batch = 3 OR _file_id IN (2, 7))")
        )
        reader = TableReader(spark, twin.project(), "bronze_feed")
        changes = texts(reader.read_cdf(1).drop("_commit_timestamp")) if properties else None
        not_a_number = reader.read("k > 1e300").count()
        natively = repr(sorted(twin.records("bronze_feed"), key=lambda row: row["id"]))
        seen = texts(reader.read()), changes, not_a_number, natively
        spark.sql(f"INSERT INTO delta.`{twin.location('bronze_feed')}` (id) VALUES (6)").collect()
        assert feed.ids() == [1, 2, 3, 5, 6]
        return last.details["store"], seen

    store, expected = operate("spark")
    assert (store, expected[2]) == ("delta-spark", 1)
    assert "1500-02-28 23:59:59.999999, 0001-01-01 00:00:00, 1582-10-10" in expected[0][0]
    assert operate("auto") == ("deltalake", expected)


def test_many_partitions_get_one_file_each_with_their_rows_in_order(shop, monkeypatch):
    monkeypatch.setattr(arrow_writer, "BUFFER_BYTES", 4000)
    feed = Feed(shop, partitions=["part"])
    mixed = [
        [{"id": id, "part": f"p{id % 150}"} for id in range(start, start + 50)]
        for start in range(1, 601, 50)
    ]
    feed.write([{"id": 0, "part": "p0"}], *mixed)
    table = feed.table()
    stored = {
        file.partition["part"]: pq.read_table(table.path_of(file))["id"].to_pylist()
        for file in table.files
    }
    assert len(table.files) == 150
    assert stored == {f"p{number}": list(range(number, 601, 150)) for number in range(150)}
    assert not list(Path(feed.entity.place.location).glob("dkops-staging-*"))

    feed.write(delivery(2, 7, part="x" * 300), mode=Replace())
    assert shop.rows("bronze_feed", "id part") == [(7, "x" * 300)]


def test_a_large_write_is_cut_into_files_with_statistics_of_integers(shop, monkeypatch):
    monkeypatch.setattr(arrow_writer, "BUFFER_BYTES", 1)
    monkeypatch.setattr(arrow_writer, "FILE_BYTES", 1)
    feed = Feed(shop)
    feed.write(delivery(1, 1, 2, part="secret"), delivery(2, 3))
    assert sorted(file.ranges["_file_id"] for file in feed.table().files) == [(1, 1), (2, 2)]
    assert "secret" not in Path(feed.entity.place.location, f"_delta_log/{1:020}.json").read_text()


def test_only_the_files_that_lose_rows_are_replaced(shop):
    feed = Feed(shop)
    feed.write(delivery(1, 1))
    [untouched] = feed.table().files
    feed.write(delivery(2, 2), delivery(3, 3), [{"id": 4}])
    feed.write(delivery(4, 5))
    feed.write(mode=Replace("(_file_id IN (2, 4)) AND _batch < 9"))
    assert feed.ids() == [1, 3, 4]
    assert untouched in feed.table().files


@pytest.mark.parametrize(
    "where", ["id = 1", "NOT _batch = 1", "_batch = 1.0", "_load = 1", "(_batch = 1"]
)
def test_other_conditions_are_left_to_spark(shop, where):
    feed = Feed(shop)
    feed.write(delivery(1, 1))
    assert find_removal(feed.table(), where) is None


def test_a_write_scans_for_the_rows_that_it_replaces_once(shop, monkeypatch):
    feed = Feed(shop)
    feed.write(delivery(1, 1))
    scanned = []

    def read_and_note(table, file, columns=None):
        scanned.append(file.path)
        return read_batches(table, file, columns)

    monkeypatch.setattr(removal, "read_batches", read_and_note)
    feed.write(delivery(2, 2), mode=Replace("_batch = 1"))
    assert (feed.ids(), len(scanned)) == ([2], 1)


def test_a_change_feed_leaves_part_of_a_file_to_spark(shop):
    feed = Feed(shop, properties={"change_data_feed": True})
    feed.write(delivery(1, 1), delivery(2, 2))
    assert find_removal(feed.table(), "_batch = 1") is None
    assert find_removal(feed.table(), "_batch < 3").whole_files == list(feed.table().files)


@pytest.mark.parametrize("row", [{"id": None, "part": "a"}, {"id": 1, "part": ""}])
def test_a_required_column_needs_a_value(shop, row):
    feed = Feed(shop, "id LONG!; part STRING!", partitions=["part"])
    with pytest.raises(EngineError, match="requires a value"):
        feed.write([{"id": 0, "part": "a"}], [row])
    assert not list(Path(feed.entity.place.location).rglob("*.parquet"))


def test_a_lost_log_is_made_up_for_from_the_files(shop):
    feed = Feed(shop, SPEC)
    feed.write(delivery(1, 1, **OLD))
    before = feed.table().types
    Path(feed.entity.place.location, f"_delta_log/{0:020}.json").write_bytes(b"")
    salvage(feed.engine, feed.entity.place)
    finish_repair(feed.engine, feed.entity.place)
    assert (feed.table().types, feed.ids()) == (before, [1])


def test_an_undeclared_column_is_added(shop):
    feed = Feed(shop, "id LONG", properties={"merge_schema": True})
    feed.write([{"id": 1}])
    outcome = feed.write([{"Note": "new"}], types={"Note": STRING})
    assert outcome.details["steps"] == ["add Note"]
    assert shop.rows("bronze_feed", "id Note") == [(1, None), (None, "new")]


def test_the_quarantine_is_created_and_cleared(shop):
    feed = Feed(shop)
    types = {
        column.name: column.type
        for column in build_quarantine_layout(feed.engine.project.graph, feed.entity).columns
    }

    def rejects(*numbers):
        return feed.rows(
            [[{"_record": json.dumps(number), "_batch": number} for number in numbers]], types
        )

    write_quarantine(feed.engine, feed.entity, rejects(1, 2), None)
    write_quarantine(feed.engine, feed.entity, rejects(3), "_batch = 2")
    assert sorted(row["_record"] for row in shop.quarantine("bronze_feed")) == ["1", "3"]
    write_quarantine(feed.engine, feed.entity, None, "true")
    assert shop.quarantine("bronze_feed") == []


@pytest.mark.parametrize(
    ("end", "fault"), [(-8, r"is garbled\."), (60, "is garbled inside, so delete that file")]
)
def test_a_damaged_file_that_would_lose_rows_is_named(shop, end, fault):
    feed = Feed(shop)
    feed.write(delivery(1, 1), delivery(2, 2))
    path = feed.table().path_of(feed.table().files[0])
    content = bytearray(path.read_bytes())
    content[4:end] = bytes(len(content[4:end]))
    path.write_bytes(content)
    with pytest.raises(StateError, match=f"bronze_feed is damaged: .*{path.name} {fault}"):
        feed.write(mode=Replace("_batch = 1"))
    assert feed.table().version == 1


def test_wide_rows_are_read_a_few_at_a_time(shop):
    feed = Feed(shop)
    rows = [{"id": id, "part": f"{id:0100000}"} for id in range(200)]
    feed.write(rows)
    batches = list(read_batches(feed.table(), feed.table().files[0]))
    assert max(batch.nbytes for batch in batches) < 9 * 2**20
    assert pa.Table.from_batches(batches).select(["id", "part"]).to_pylist() == rows
