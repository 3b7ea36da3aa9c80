"""The engine borrows a running session, and turns Spark's failures into one line."""

import threading

import pytest

from dkops_assets.engine.session import Engine
from dkops_assets.errors import EngineError

pytestmark = pytest.mark.spark


BAD_CAST = "SELECT CAST(concat('card-', id) AS INT) FROM range(1)"


def test_a_running_session_is_borrowed_and_left_as_it_was(shop, spark):
    shop.write("dkops.yaml", {"timezone": "Asia/Tokyo"})
    before, engine = spark.conf.get("spark.sql.session.timeZone"), Engine(shop.project())
    assert not engine.started
    assert engine.spark.sql("SELECT current_timezone()").first()[0] == "Asia/Tokyo"
    engine.close()
    assert spark.sql("SELECT current_timezone()").first()[0] == before


@pytest.mark.parametrize(
    ("query", "masked", "shown", "hidden"),
    [
        (BAD_CAST, False, "'card-0'", "org.apache"),
        (BAD_CAST, True, "CAST_INVALID_INPUT", "card-0"),
        ("SELECT nope FROM range(1)", True, "`nope` cannot be resolved", "Project"),
        ("SELECT raise_error('key hush-hush')", False, "key ***", "hush-hush"),
        (f"SELECT * FROM parquet.`{__file__}`", False, "not a Parquet file", "\tat "),
    ],
)
def test_a_failure_is_one_line(shop, query, masked, shown, hidden):
    shop.write(
        "dkops.yaml", {"environments": {"local": {"storage_options": {"secret": "hush-hush"}}}}
    )
    engine = shop.engine()
    with pytest.raises(EngineError) as failure, engine.errors(masked):
        engine.spark.sql(query).collect()
    [line] = str(failure.value).splitlines()
    assert shown in line
    assert hidden not in line


def test_a_bug_is_not_taken_for_a_failure_of_spark(shop):
    shop.write("dkops.yaml", {})
    with pytest.raises(KeyError), shop.engine().errors():
        raise KeyError("bug")


def test_work_that_overlaps_the_start_runs_elsewhere_and_keeps_its_own_failure(shop, spark):
    shop.bronze("a", "id LONG")
    engine = Engine(shop.project(), spark)
    assert engine.start_during(threading.get_ident) != threading.get_ident()
    assert engine.started
    with pytest.raises(ValueError, match="not a number"):
        engine.start_during(lambda: int("not a number"))
    engine.close()
