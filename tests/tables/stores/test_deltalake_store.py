"""When the library commits, and the guards that delta-spark would otherwise provide."""

from pathlib import Path

import pytest

from dkops_assets import EngineError, StateError, TableReader, TableWriter
from dkops_assets.tables.files import data_files
from dkops_assets.tables.snapshot import open_table
from dkops_assets.tables.stores import eligibility
from dkops_assets.tables.stores.deltalake_store import DeltalakeStore
from dkops_assets.tables.write import Merge, Replace, Transaction, Write

pytestmark = pytest.mark.spark


class Stock:
    def __init__(self, shop, spark):
        self.shop, self.spark = shop, spark

    def declare(self, spec="id LONG!; n LONG", **keys):
        self.shop.table("silver", "stock", spec, **keys)
        return self

    @property
    def writer(self):
        return TableWriter(self.spark, self.shop.project(), "silver_stock")

    def frame(self, values):
        return self.spark.sql(f"SELECT bigint(id) id, bigint(n) n FROM VALUES {values} v(id, n)")

    def table(self):
        return open_table(self.shop.engine(), self.shop.project().entity("silver_stock").place)

    def sql(self, statement):
        return self.spark.sql(
            statement.format(f"delta.`{self.shop.location('silver_stock')}`")
        ).collect()

    def write(self, write, transaction=None, table=None):
        """Past the validation that every planner does."""
        table = table or self.table()
        with table.engine.errors():
            return DeltalakeStore().write(table, write, transaction)

    def rows(self):
        return self.shop.rows("silver_stock", "id n")


@pytest.fixture
def stock(shop, spark):
    return Stock(shop, spark).declare()


@pytest.mark.parametrize(
    "keys",
    [
        {"properties": {"delta.appendOnly": "true"}},
        {"properties": {"delta.logRetentionDuration": "365 days"}},
        {"properties": {"delta.columnMapping.mode": "name"}},
        {"spec": "id LONG; n DOUBLE", "partitions": ["n"]},
    ],
)
def test_what_the_library_cannot_do_exactly_is_left_to_delta_spark(stock, keys):
    assert (
        stock.declare(**keys).writer.append(stock.frame("(1, 1)")).details["store"] == "delta-spark"
    )
    assert stock.rows() == [(1, 1)]


def test_a_constraint_that_someone_added_is_enforced(stock):
    assert stock.writer.append(stock.frame("(1, 1)")).details["store"] == "deltalake"
    stock.sql("ALTER TABLE {} ADD CONSTRAINT positive CHECK (n > 0)")
    with pytest.raises(EngineError, match="positive"):
        stock.writer.append(stock.frame("(2, -1)"))
    assert stock.rows() == [(1, 1)]


def test_size_decides(stock, monkeypatch):
    monkeypatch.setattr(eligibility, "SMALL_ROWS", 1)
    assert stock.writer.append(stock.frame("(1, 1), (2, 2)")).details["store"] == "delta-spark"
    monkeypatch.setattr(data_files, "SMALL_BYTES", 1)
    assert stock.writer.append(stock.frame("(3, 3)")).details["store"] == "deltalake"
    assert stock.writer.upsert(stock.frame("(3, 4)"), ["id"]).details["store"] == "delta-spark"


@pytest.mark.quick
def test_the_guards_of_a_commit(stock):
    stock.writer.append(stock.frame("(1, 1)"))
    with pytest.raises(EngineError, match="id requires a value"):
        stock.write(Write(stock.frame("(NULL, 1)")))
    with pytest.raises(StateError, match="Several rows match"):
        stock.write(Write(stock.frame("(1, 2), (1, 3)"), Merge(("id",))))
    with pytest.raises(EngineError, match="2 rows were due"):
        stock.write(Write(stock.frame("(3, 3)"), Replace(), count=2))
    for _ in range(2):
        stock.write(Write(stock.frame("(2, 2)")), Transaction("app", 1))
    assert stock.rows() == [(1, 1), (2, 2)]


def test_another_writers_commit_is_never_undone(stock):
    stock.writer.append(stock.frame("(1, 1)"))
    before = stock.table()
    stock.sql("INSERT INTO {} VALUES (2, 2)")
    for mode in (Merge(("id",)), Replace(), Replace("id = 1")):
        with pytest.raises(StateError, match="Another writer"):
            stock.write(Write(stock.frame("(1, 9)"), mode), table=before)
    stock.write(Write(stock.frame("(3, 3)")), table=before)
    assert stock.rows() == [(1, 1), (2, 2), (3, 3)]


def test_files_that_do_not_change_stay(stock):
    """A stream that reads the table would stop at a file that is removed."""
    stock.writer.append(stock.frame("(1, 1)"))
    [first] = stock.shop.delta("silver_stock").file_uris()
    stock.writer.upsert(stock.frame("(1, 1), (2, 2)"), ["id"])
    stock.writer.upsert(stock.frame("(1, 1), (2, 3)"), ["id"])
    assert stock.rows() == [(1, 1), (2, 3)]
    stock.writer.delete("id = 2")
    assert stock.shop.delta("silver_stock").file_uris() == [first]
    assert not list(Path(first).parent.glob("dkops-staging-*"))


def test_a_sessions_default_properties_reach_a_new_table(stock):
    default = "spark.databricks.delta.properties.defaults.enableChangeDataFeed"
    stock.spark.conf.set(default, "true")
    try:
        stock.writer.apply_contract_metadata()
    finally:
        stock.spark.conf.unset(default)
    assert stock.table().properties["delta.enableChangeDataFeed"] == "true"


def test_spark_goes_on_from_the_librarys_checkpoint(stock):
    stock.declare(
        properties={"delta.checkpointInterval": "2", "delta.enableDeletionVectors": "true"}
    )
    stock.writer.append(stock.frame("(1, 1), (2, 2), (3, 3)").coalesce(1))
    stock.sql("DELETE FROM {} WHERE id = 1")
    assert not stock.table().is_list_of_files
    assert stock.writer.append(stock.frame("(4, 4)")).details["store"] == "deltalake"
    log = Path(stock.shop.location("silver_stock"), "_delta_log")
    assert (log / f"{3:020}.checkpoint.parquet").exists()
    for old in log.glob("*0[012].*"):
        old.unlink()
    assert stock.writer.upsert(stock.frame("(2, 20)"), ["id"]).details["store"] == "deltalake"
    read = TableReader(stock.spark, stock.shop.project(), "silver_stock").read()
    assert sorted(map(tuple, read.collect())) == stock.rows() == [(2, 20), (3, 3), (4, 4)]
