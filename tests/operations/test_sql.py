"""`dkops sql` answers questions, and reaches nothing but entities."""

import json

import pytest

from tests.support import columns, jsonl


@pytest.fixture
def people(shop):
    shop.bronze(
        "people",
        [*columns("id LONG; name STRING"), {"name": "pin", "type": "LONG", "mask": "hide"}],
    )
    return shop


@pytest.mark.spark
def test_answers_come_in_three_forms_and_hide_masked_values(people):
    people.land(
        "people/1.json",
        jsonl(*({"id": n, "name": "=x", "pin": 4711, "more": 4711} for n in range(120))),
    )
    people.run()
    query = (
        "SELECT a.id, b.id, a.name, a.pin FROM bronze_people a JOIN bronze_people b USING (id) "
        "ORDER BY 1; -- all"
    )
    rows = json.loads(people.cli("sql", query, "--json").stdout)
    assert len(rows) == 120 and rows[1] == {"id": 1, "id_2": 1, "name": "=x", "pin": "***"}
    assert people.cli("sql", query, "--format", "csv").stdout.splitlines()[:2] == [
        "id,id_2,name,pin",
        "0,0,'=x,***",
    ]
    table = people.cli("sql", "SELECT /*+ COALESCE(1) */ * FROM bronze_people").stdout
    assert "100 rows. There are more" in table and "4711" not in table
    assert (
        people.cli("sql", "SELECT id FROM bronze_people WHERE pin = '4711'", "--json").stdout
        == "[\n]\n"
    )
    counted = people.cli("sql", "SELECT count(DISTINCT pin) + 1L AS n FROM bronze_people", "--json")
    assert json.loads(counted.stdout) == [{"n": 2}] and "sees pin as '***'" in counted.stderr
    assert "nmae" in people.cli("sql", "SELECT nmae FROM bronze_people", status=1).stderr


@pytest.mark.parametrize(
    ("query", "said"),
    [
        ("DELETE FROM bronze_people", "exactly one query"),
        ("SELECT 1; SELECT 2", "exactly one query"),
        ("SELECT * FROM parquet.`data`", "names no single entity"),
        ("SELECT * FROM bronze_peple", 'Did you mean "bronze_people"'),
        ("SELECT * FROM read_files('data')", "must not call read_files"),
        ("SELECT `Reflect` /* */ ('java.lang.Math', 'abs', 1)", "must not call Reflect"),
        ("SELECT IDENTIFIER('abs')(1)", "The query"),
        ("SELECT main.tools.f(1)", "from a catalog"),
        ("SELECT '${spark.app.name}'", "must not hold ${"),
    ],
)
def test_whatever_reaches_further_is_refused(people, query, said):
    assert said in people.cli("sql", query, status=1).stderr
