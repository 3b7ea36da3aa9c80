"""Hand-written assets that read and write a project's tables."""

import dagster as dg
import pytest
from pyspark.sql import DataFrame

from dkops_assets import DeltaIOManager, SparkResource, build_definitions
from tests.orchestration.support import execute, key, write_elsewhere
from tests.support import Shop, read_table

pytestmark = pytest.mark.usefixtures("spark")


def control_rows(shop):
    return sorted(
        row["status"] for row in read_table(f"{shop.project().settings.path('ops')}/control")
    )


def write(shop, make, **metadata):
    """Without `build_definitions`: the resources alone."""

    @dg.asset(metadata=metadata)
    def mine(spark: SparkResource):
        return make(spark.spark_session)

    spark = SparkResource(project=shop.project())
    resources = {"spark": spark, "io_manager": DeltaIOManager(spark=spark)}
    return dg.materialize([mine], resources=resources, raise_on_error=False)


@pytest.mark.quick
def test_the_modes_of_a_hand_written_asset(shop):
    shop.table("silver", "mine", "id LONG!; v LONG", comment="By hand.")
    steps = [
        ("(1, 1)", {}, [(1, 1)]),
        ("(2, 2)", {"mode": "append"}, [(1, 1), (2, 2)]),
        ("(2, 5)", {"mode": "upsert", "merge_keys": ["id"]}, [(1, 1), (2, 5)]),
    ]
    for row, metadata, expected in steps:
        query = f"SELECT * FROM VALUES {row} t(id, v)"
        result = write(
            shop,
            lambda spark, query=query: spark.sql(query),
            contract="tables/silver/mine.json",
            **metadata,
        )
        assert result.asset_materializations_for_node("mine")[0].metadata["rows_written"].value == 1
        assert shop.rows("silver_mine", "id v") == expected
    assert shop.delta("silver_mine").metadata().description == "By hand."
    assert control_rows(shop) == ["SUCCESS"] * 3


def test_a_streaming_frame_is_appended_once_with_the_contracts_metadata(shop):
    shop.table("silver", "theirs", "id LONG")
    shop.table("silver", "mine", "id LONG", comment="Streamed.")
    write_elsewhere(shop, "silver_theirs", 1, 2)

    def stream(spark):
        return spark.readStream.format("delta").load(shop.location("silver_theirs"))

    for _ in range(2):
        assert write(shop, stream, contract="silver_mine").success
    assert shop.rows("silver_mine", "id") == [(1,), (2,)]
    assert shop.delta("silver_mine").metadata().description == "Streamed."


def test_a_hand_written_asset_reads_a_compiled_one_and_takes_its_contracts_key(shop, instance):
    shop.gold("numbers", [], "id LONG", "select explode(array(1, 2)) id")
    shop.table("gold", "total", "total LONG")

    @dg.asset(
        key=key("gold_total"),
        ins={"numbers": dg.AssetIn(key("gold_numbers"))},
        io_manager_key="dkops_io",
    )
    def total(numbers: DataFrame) -> DataFrame:
        return numbers.selectExpr("sum(id) AS total")

    assert execute(build_definitions(shop.root, assets=[total]), instance).success
    assert shop.rows("gold_total", "total") == [(3,)]


def test_a_refused_write_fails_the_schema_check_that_the_asset_declares(shop, instance):
    shop.table("gold", "total", "total LONG")
    schema = dg.AssetCheckSpec("schema", asset=key("gold_total"))

    @dg.asset(key=key("gold_total"), io_manager_key="dkops_io", check_specs=[schema])
    def total(dkops_spark: SparkResource):
        yield dg.Output(dkops_spark.spark_session.sql("SELECT 'three' AS total"))
        yield dg.AssetCheckResult(passed=True)

    assert not execute(build_definitions(shop.root, assets=[total]), instance).success
    evaluation = instance.get_latest_asset_check_evaluation_record(schema.key).evaluation
    assert not evaluation.passed and "total" in evaluation.metadata["reason"].value
    assert (shop.records("gold_total"), control_rows(shop)) == ([], ["FAILED"])


@pytest.mark.parametrize(
    ("metadata", "value", "message"),
    [
        ({"contract": "silver_nine"}, None, 'Did you mean "silver_mine"'),
        ({"contract": "silver_mine", "mode": "upsrt"}, None, 'Did you mean "upsert"'),
        ({"contract": "silver_mine", "mode": "upsert"}, None, 'needs the metadata "merge_keys"'),
        ({"contract": "silver_mine"}, [1], "must return a Spark DataFrame, not list"),
        ({"contract": "bronze_fed"}, None, "A table has one writer"),
    ],
)
def test_a_mistake_in_a_hand_written_asset_is_named(shop, metadata, value, message):
    shop.table("silver", "mine", "id LONG")
    shop.bronze("fed", "id LONG")
    result = write(shop, lambda spark: value or spark.range(1), **metadata)
    assert message in result.failure_data_for_node("mine").user_failure_data.description


def test_spark_config_is_laid_over_the_projects(shop):
    shop.write(
        "dkops.yaml",
        {"environments": {"local": {"spark": {"conf": {"spark.a": "1", "spark.b": "1"}}}}},
    )
    resource = SparkResource(project=shop.project(), spark_config={"spark": {"b": True}})
    assert resource.engine.settings.environment.spark.conf == {"spark.a": "1", "spark.b": "true"}


def test_a_key_in_one_domain_does_not_write_the_table_of_another(shop):
    shop.write("dkops.yaml", {"domains": ["crm", "sales"]})
    Shop(shop.root / "crm").table("silver", "leads", "id LONG")
    Shop(shop.root / "sales").table("silver", "users", "id LONG")

    @dg.asset(key=["crm", "silver_users"])
    def users(spark: SparkResource):
        return spark.spark_session.range(1)

    spark = SparkResource(project=shop.project())
    resources = {"spark": spark, "io_manager": DeltaIOManager(spark=spark)}
    result = dg.materialize([users], resources=resources, raise_on_error=False)
    assert (
        "There is no entity"
        in result.failure_data_for_node("crm__silver_users").user_failure_data.description
    )
    assert shop.records("silver_users") == []
