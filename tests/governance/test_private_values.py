"""The values of a table that gets no preview are in no message, check result or control row."""

import traceback

import pytest

from dkops_assets import TableWriter
from dkops_assets.errors import DkopsError
from dkops_assets.state.control import control_place
from tests.support import columns, jsonl, read_table, said

pytestmark = pytest.mark.spark


RESTRICTED = {"classification": "restricted"}
CAP = {"name": "cap", "expr": "salary < 1000", "on_failure": "fail"}


def everything_said(shop, outcomes):
    return f"{outcomes} {read_table(control_place(shop.engine()).location)}"


def hidden_of(shop, name):
    engine = shop.engine()
    return engine.privacy.hidden(engine.project.entity(name))


@pytest.mark.parametrize(
    ("policy", "table", "is_private"),
    [
        ({}, {}, False),
        ({}, {"classification": "internal"}, False),
        ({}, {"classification": "Confidential"}, True),
        ({"default_classification": "restricted"}, {}, True),
        ({"access": {"internal": ["staff"]}}, {"classification": "internal"}, True),
        (
            {"classifications": ["public", "confidential", "secret"]},
            {"classification": "secret"},
            True,
        ),
        ({}, {"columns": [{"name": "id", "type": "LONG", "subject": "customer"}]}, True),
    ],
)
def test_a_class_or_a_subject_makes_a_table_private_and_its_readers_too(
    shop, policy, table, is_private
):
    shop.write("governance.yaml", policy)
    shop.bronze("pay", "id LONG", table=table)
    shop.silver("pay", "bronze_pay", "id LONG")
    assert [("undeclared" in hidden_of(shop, name)) for name in ("bronze_pay", "silver_pay")] == [
        is_private
    ] * 2


def test_what_derives_from_a_masked_column_is_hidden_however_far_down(shop):
    shop.bronze("c", [*columns("id LONG"), {"name": "pin", "type": "STRING", "mask": "hide"}])
    shop.silver("c", "bronze_c", "id LONG; code STRING", select={"code": "reverse(pin)"})
    shop.gold("c", ["silver_c"], "id LONG; text STRING", "SELECT id, code AS text FROM silver_c")
    assert [name in hidden_of(shop, "gold_c") for name in ("id", "text")] == [False, True]


def test_bronze_names_the_file_and_the_record_instead(shop):
    shop.bronze(
        "pay",
        "name STRING; salary LONG",
        table=RESTRICTED | {"primary_key": ["name"], "checks": [CAP]},
    )
    shop.land("pay/1.json", jsonl({"name": "ana", "salary": 1}, {"name": "ben", "salary": 2}))
    shop.land(
        "pay/2.json",
        jsonl({"name": "s3cr3t", "salary": 3}, {"name": "s3cr3t2", "salary": 98765432}),
    )
    shop.land(
        "pay/3.json",
        jsonl({"name": "s3cr3t", "salary": 4}, {"salary": "s3cr3t"}) + '{"name": "s3cr3t\n',
    )
    outcomes = shop.run(failing=["bronze_pay"])
    error = outcomes["bronze_pay"].error
    assert "cap: fails salary < 1000 (1 row) in pay/2.json (first at record 2)" in error
    assert "salary: is not a LONG (1 row) in pay/3.json (first at record 2)" in error
    assert "pay/3.json (first at record 3)" in error and "1 key is in more than one row" in error
    assert not any(value in everything_said(shop, outcomes) for value in ("s3cr3t", "98765432"))


def test_silver_and_gold_quote_nothing_of_an_inherited_class(shop):
    shop.bronze("pay", "id STRING; salary LONG", table=RESTRICTED)
    warns = {"checks": [CAP | {"on_failure": "warn"}]}
    shop.silver("pay", "bronze_pay", "id STRING; salary LONG", table=warns)
    shop.gold(
        "cast", ["silver_pay"], "n LONG", "SELECT CAST('[A_B]' || id AS LONG) AS n FROM silver_pay"
    )
    code = "def build(silver_pay):\n    int(silver_pay.first().id)\n"
    shop.gold("code", ["silver_pay"], "n LONG", python=code)
    shop.land("pay/1.json", jsonl({"id": "s3cr3t", "salary": 98765432}))
    outcomes = shop.run(failing=["gold_cast", "gold_code"])
    [cap] = [check for check in outcomes["silver_pay"].checks if check.name == "cap"]
    assert "in pay/1.json (first at _row = 0)" in cap.message
    assert "Spark failed with CAST_INVALID_INPUT" in said(outcomes["gold_cast"])
    assert "build.py:2: ValueError. Its message is withheld" in said(outcomes["gold_code"])
    assert not any(value in everything_said(shop, outcomes) for value in ("s3cr3t", "98765432"))
    assert "s3cr3t" in shop.cli("show", "silver_pay").stdout


def test_no_cause_of_a_writers_error_quotes_a_value(shop, spark):
    shop.table("gold", "pay", "n LONG", **RESTRICTED)
    frame = spark.range(1).selectExpr("CAST(concat('s3c', 'r3t', id) AS LONG) AS n")
    with pytest.raises(DkopsError) as failure:
        TableWriter(spark, shop.project(), "gold_pay").append(frame)
    assert (failure.value.__cause__, failure.value.__context__) == (None, None)
    assert "s3cr3t" not in "".join(traceback.format_exception(failure.value))


@pytest.mark.long
def test_an_exports_file_names_stay_out(shop, spark):
    shop.table("gold", "pay", "name STRING", **RESTRICTED)
    TableWriter(spark, shop.project(), "gold_pay").append(spark.sql("SELECT 's3cr3t' AS name"))
    exports = [{"from": "gold_pay", "path": "../site/{column.name}/pay.json", "format": "json"}]
    shop.consumer("site", "gold_pay", exports=exports)
    shop.write("site/s3cr3t/pay.json", "someone else's")
    runs = [shop.run("site", failing=["site"]), shop.run("site", full_refresh=True)]
    (shop.root / "site/s3cr3t/pay.json").unlink()
    runs.append(shop.run("site"))
    assert "site/{column.name}/pay.json, which was written again" in said(runs[-1]["site"])
    assert "s3cr3t" not in everything_said(shop, runs)


@pytest.mark.long
def test_a_new_class_hides_the_last_error_and_the_remembered_checks(shop):
    def contract(**keys):
        shop.bronze(
            "pay",
            "salary LONG",
            table={"checks": [CAP | {"on_failure": "warn"}]} | keys,
            on_invalid="fail",
        )

    contract()
    shop.land("pay/1.json", jsonl({"salary": 98765432}))
    assert "98765432" in str(shop.run())
    bad = shop.land("pay/2.json", jsonl({"salary": "s3cr3t"}))
    shop.run(failing=["bronze_pay"])
    contract(**RESTRICTED)
    bad.unlink()
    assert "s3cr3t" not in shop.cli("status", "--json").output
    assert "98765432" not in str(shop.run())


def test_a_masked_column_that_has_left_the_contract_is_still_not_quoted(shop):
    birth = {"name": "birth", "type": "DATE", "mask": "hide"}
    shop.bronze("c", [*columns("id LONG"), birth], on_invalid="quarantine")
    shop.land("c/1.json", jsonl({"id": 1, "birth": "1980-01-02"}))
    shop.run()
    early = {"name": "early", "expr": "birth < '2000-01-01'", "on_failure": "warn"}
    table = {"merge_schema": True, "checks": [early]}
    shop.bronze("c", "id LONG", on_invalid="quarantine", table=table)
    shop.land(
        "c/2.json", jsonl({"id": 2, "birth": "1975-06-07?"}, {"id": 3, "birth": "2003-04-05"})
    )
    text = everything_said(shop, shop.run()) + shop.cli("show", "bronze_c", "--quarantine").output
    assert "birth: is not a DATE" in text and "early" in text
    assert "1975-06-07" not in text and "2003-04-05" not in text


def test_spark_s_error_quotes_no_masked_column_that_has_left_the_contract(shop):
    shop.bronze("c", [*columns("id LONG"), {"name": "pin", "type": "STRING", "mask": "hide"}])
    shop.land("c/1.json", jsonl({"id": 1, "pin": "1"}))
    shop.run()
    numeric = {"name": "numeric", "expr": "CAST(pin AS INT) > 0", "on_failure": "fail"}
    shop.bronze("c", "id LONG", table={"merge_schema": True, "checks": [numeric]})
    shop.land("c/2.json", jsonl({"id": 2, "pin": "a-secret"}))
    text = everything_said(shop, shop.cli("run", status=1).output)
    assert "numeric" in text or "CAST_INVALID_INPUT" in text
    assert "a-secret" not in text
