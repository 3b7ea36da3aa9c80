"""Contract files as people save them, and the report of their mistakes."""

import json

import pytest
from dagster import DagsterInvalidDefinitionError, ScheduleDefinition

from dkops_assets import ContractError
from dkops_assets.contracts.types.spark_types import parse_type
from dkops_assets.graph.project import inspect_project

YAML = (
    "name: años\ncomment: no\nproperties: {version: 1.10, code: 010}\n"
    "columns:\n  - {name: on, type: long}\n"
)
JSON = '{"name": "años", "comment": "no", "properties": {"version": 1.10, "code": "010"},\n\t"$schema": "x", "columns": [{"_doc": "", "name": "on", "type": "long"}]}'  # noqa: E501


def mistakes(shop):
    return [str(mistake) for mistake in inspect_project(shop.root).mistakes]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
@pytest.mark.parametrize(
    ("suffix", "text"), [("json", JSON), ("yaml", YAML), ("YML", YAML.replace("\n", "\r\n"))]
)
def test_json_and_yaml_mean_the_same_in_any_encoding(shop, suffix, text, encoding):
    shop.write(f"tables/silver/years.{suffix}", text.encode(encoding))
    table = shop.project().entity("silver_años").table
    assert (table.comment, table.properties, table.columns[0].name) == (
        "no",
        {"version": "1.10", "code": "010"},
        "on",
    )


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("a.json", '{"name": "a",\n}', "a.json:2: is not valid JSON"),
        ("a.json", '{"name": "a", "name": "b"}', '"name" appears twice'),
        ("a.json", "{\n// note\n}", 'use a "_doc" key'),
        ("a.json", '{"name": "\\ud800"}', "surrogates not allowed"),
        ("a.json", "[]", "must hold keys and values"),
        ("a.json", "[" * 100_000, "cannot be parsed"),
        ("a.yaml", "[" * 100_000, "nest"),
        ("a.yaml", "name: a\nname: b", 'a.yaml:2: the key "name" appears twice'),
        ("a.yaml", "name: a\nlocation: {path.lake}/a", "Put quotes around"),
        ("a.yaml", "columns:\n\t- name: a", "indent with spaces"),
        ("a.yaml", "name: !!python/name:os.getcwd", "is not valid YAML"),
        ("a.yaml", "columns: &loop [*loop]", "levels deep"),
        ("a.yaml", "name: !!bool maybe", "cannot be parsed"),
        ("a.yaml", "```yaml\nname: a\n```", "Remove the ``` lines"),
        ("a.json", "```json\n{}\n```", "Remove the ``` lines"),
        ("a.yaml", "tags:\n\u00a0\u00a0team: a", "a.yaml:2: is indented with non-breaking spaces"),
        ("a.yaml", "", "name: is required"),
    ],
    ids=lambda text: text[:30],
)
def test_an_unreadable_file_names_the_cause(shop, name, text, said):
    shop.write(f"tables/bronze/{name}", text)
    assert said in "\n".join(mistakes(shop))


def test_all_mistakes_come_at_once_with_field_and_suggestion(shop):
    shop.bronze("a", "id LONG", source={"fromat": "csv"}, load_type="ful")
    shop.bronze("b", "id INTEGR")
    shop.bronze("c", "id LONG", table={"partitions": ["idd"]})
    shop.gold("d", ["bronze_c"], "id LONG", "DELETE FROM bronze_c")
    with pytest.raises(ContractError) as raised:
        shop.project()
    assert str(raised.value).splitlines() == [
        'tables/bronze/b.json:6: columns[0].type: "INTEGR" is not a type. Did you mean "INTEGER"?',
        'ingestion/batch/a.json:9: load_type: "ful" is not allowed. Did you mean "full"?',
        'ingestion/batch/a.json:6: source.fromat: unknown key. Did you mean "format"?',
        "flows/gold/d/query.sql:1: must hold exactly one query (SELECT or WITH), "
        "and nothing that changes a table.",
        'tables/bronze/c.json:10: partitions: "idd" is not a column. Did you mean "id"?',
    ]


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"merge_keys": ["idd"]}, 'merge_keys: "idd" is not a column'),
        ({"watermark_col": "seen"}, 'watermark_col: bronze_a has no column "seen"'),
        ({"strategy": "cdc_merge"}, 'no column "op_type"'),
        ({"strategy": "scd2"}, "watermark_col: scd2 needs"),
        ({"filter": "id IN (SELECT id FROM other)"}, "must not read a table"),
        ({"select": {"id": "idd + 1"}}, 'select.id: bronze_a has no column "idd"'),
        ({"delete_missing": True}, "needs snapshots"),
        ({"schedule": "61 * * * *"}, "not a cron schedule"),
        (
            {"source_contract": "../../tables/bronze/aa.json"},
            'Did you mean "../../tables/bronze/a.json"?',
        ),
    ],
)
def test_a_promotion_asks_only_what_its_source_can_supply(shop, keys, said):
    shop.bronze("a", "id LONG")
    shop.silver("a", "bronze_a", "id LONG", **keys)
    [mistake] = mistakes(shop)
    assert said in mistake


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("bigint", "LONG"),
        ("DECIMAL", "DECIMAL(38,10)"),
        ("decimal( 12 , 2 )", "DECIMAL(12,2)"),
        ("map<string, array<int>>", "MAP<STRING, ARRAY<INTEGER>>"),
        ("STRUCT<`unit price`: DOUBLE, id INT>", "STRUCT<unit price: DOUBLE, id: INTEGER>"),
    ],
)
def test_types(written, meant):
    assert str(parse_type(written)) == meant


@pytest.mark.parametrize(
    "written", ["", "DECIMAL(39,2)", "ARRAY<INT", "INT; DROP TABLE a", "STRUCT<a: INT, A: INT>"]
)
def test_what_is_not_a_type(written):
    with pytest.raises(ValueError, match=r"not a type|twice"):
        parse_type(written)


def test_keys_of_the_user_in_a_flows_settings_are_left_alone(shop):
    settings = {
        "retries": "${NOT_SET}",
        "data_contract": {"outputs": [{"entity": "gold_a", "tier": "gold"}]},
    }
    shop.write("flows/gold/a/settings.json", json.dumps(settings))
    assert shop.project().entity("gold_a").external


@pytest.mark.parametrize(
    ("sql", "said"),
    [
        ("SELECT 1 n; SELECT 2 n", "exactly one query"),
        ("SELECT 1 n\nFROM (", "query.sql:2: cannot be parsed"),
        ("WITH t AS (TABLE secret) SELECT * FROM t", "cannot be checked"),
        ("SELECT (table secret) n", "cannot be checked"),
        ("SELECT (table hr.secret) n", "cannot be parsed"),
        ("SELECT TRANSFORM(1) USING 'cat' AS n", "must not run a script"),
    ],
)
def test_sql_whose_reads_cannot_be_known_is_refused(shop, sql, said):
    shop.gold("a", [], "n LONG", sql)
    [mistake] = mistakes(shop)
    assert said in mistake


@pytest.mark.parametrize("schedule", ["0 6 * * *", "@yearly", "0 0 L * ?", "*/5 * * * WED#2"])
def test_a_schedule_that_dagster_takes_is_accepted(shop, schedule):
    ScheduleDefinition(job_name="job", cron_schedule=schedule)
    shop.bronze("a", "id LONG")
    shop.silver("a", "bronze_a", "id LONG", schedule=schedule)
    assert mistakes(shop) == []


@pytest.mark.parametrize("schedule", ["0 0 R 2 *", "r(0-5) * * * *"])
def test_a_random_schedule_is_a_mistake(shop, schedule):
    shop.bronze("a", "id LONG")
    shop.silver("a", "bronze_a", "id LONG", schedule=schedule)
    [mistake] = mistakes(shop)
    assert "not a cron schedule" in mistake


@pytest.mark.parametrize(
    "schedule",
    ["0 0 30 2 *", "0 0 * * FOO", "L * * * *", "0 0 15W * *", "0 0 * * 1-3#2", "* * * * * *"],
)
def test_a_schedule_that_dagster_refuses_is_a_mistake(shop, schedule):
    with pytest.raises(DagsterInvalidDefinitionError):
        ScheduleDefinition(job_name="job", cron_schedule=schedule)
    shop.bronze("a", "id LONG")
    shop.silver("a", "bronze_a", "id LONG", schedule=schedule)
    [mistake] = mistakes(shop)
    assert "not a cron schedule" in mistake
