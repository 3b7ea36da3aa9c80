"""Tables that are registered in a catalog."""

import shutil
import uuid

import pytest

from tests.support import jsonl

pytestmark = pytest.mark.spark


@pytest.fixture
def name(shop, spark):
    """The catalog name of bronze_feed, in a schema of the test's own."""
    schema = f"s{uuid.uuid4().hex}"
    shop.write("dkops.yaml", {"environments": {"local": {"use_catalog": True}}})
    shop.bronze("feed", "id LONG", table={"catalog": "spark_catalog", "schema": schema})
    shop.land("feed/a.json", jsonl({"id": 1}))
    spark.sql(f"CREATE SCHEMA {schema}")
    yield f"{schema}.feed"
    spark.sql(f"DROP SCHEMA {schema} CASCADE")


def test_a_table_of_another_format_keeps_its_name_and_rows(shop, spark, name):
    spark.range(3).write.format("parquet").saveAsTable(name)
    assert "already has" in shop.run(failing=["bronze_feed"])["bronze_feed"].error
    assert spark.table(name).count() == 3


def test_the_name_of_a_deleted_table_is_used_again(shop, spark, name):
    shop.run()
    shutil.rmtree(shop.location("bronze_feed"))
    shop.run()
    assert [row.id for row in spark.table(name).collect()] == [1]
