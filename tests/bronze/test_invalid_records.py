"""Every record is written, quarantined, filtered or named in an error."""

import json

import pytest

from tests.support import columns, jsonl, read_table

pytestmark = pytest.mark.spark


MIXED = (
    jsonl(
        {"id": 1, "n": 5, "kind": "sale", "at": {"X": 1, "z": 2}},
        {"id": 2, "n": "many", "kind": "sale", "origin": None},
        {"n": 7, "kind": "sale"},
        {"id": 4, "n": "many", "kind": "test"},
        {"id": 5, "n": -1, "kind": "sale"},
    )
    + '{"id": 6, "n\n'
)
SPEC = [
    *columns("id LONG!; n INTEGER; at STRUCT<x: INT>"),
    {"name": "origin", "type": "STRING", "default": "'web'"},
]
CHECKED = {"checks": [{"name": "positive", "expr": "n > 0", "on_failure": "quarantine"}]}


@pytest.mark.quick
def test_every_record_is_written_quarantined_filtered_or_named(shop):
    for action in ("fail", "quarantine", "rescue"):
        shop.bronze(action, SPEC, on_invalid=action, filter="kind != 'test'", table=CHECKED)
        shop.land(f"{action}/mixed.json", MIXED)
    outcomes = shop.run(failing=["bronze_fail"])

    refused = outcomes["bronze_fail"]
    assert all(
        words in refused.error
        for words in ("fail/mixed.json", 'n: "many" is not an INTEGER', "on_invalid")
    )
    assert [
        (check.passed, check.severity) for check in refused.checks if check.name == "schema"
    ] == [(False, "error")]
    assert shop.records("bronze_fail") == []

    def counts(outcome):
        return (
            outcome.rows_read,
            outcome.rows_written,
            outcome.rows_quarantined,
            outcome.rows_filtered,
        )

    assert counts(outcomes["bronze_quarantine"]) == (6, 1, 4, 1)
    assert sorted(row["_reason"].split(":")[0] for row in shop.quarantine("bronze_quarantine")) == [
        "id",
        "n",
        "positive",
        "record",
    ]
    assert counts(outcomes["bronze_rescue"]) == (6, 2, 3, 1)
    assert shop.rows("bronze_rescue", "id n at origin") == [
        (1, 5, {"x": 1}, "web"),
        (2, None, None, None),
    ]
    assert [json.loads(text) for _, text in shop.rows("bronze_rescue", "id _rescued_data")] == [
        {"kind": "sale", "at": {"z": 2}},
        {"kind": "sale", "n": "many"},
    ]
    control = read_table(shop.root / ".lake/_ops/control")
    assert {row["dataset"]: (row["status"], row["rows_quarantined"]) for row in control} == {
        "fail": ("FAILED", 0),
        "quarantine": ("SUCCESS", 4),
        "rescue": ("SUCCESS", 3),
    }
    assert "many" in shop.cli("status").stdout


@pytest.mark.quick
def test_a_masked_value_is_in_no_message(shop):
    spec = columns("id LONG; card INTEGER")
    spec[1]["mask"] = "security.hide"
    shop.bronze("cards", spec)
    shop.land("cards/1.json", jsonl({"id": 1, "card": "4111-1111"}) + '{"card": "4111-2222"\n')
    outcome = shop.run(failing=["bronze_cards"])["bronze_cards"]
    assert "card: is not an INTEGER" in outcome.error
    assert "4111" not in repr(outcome)


def test_the_filter_does_not_drop_a_record_whose_required_default_is_null(shop):
    required = {"name": "town", "type": "STRING", "nullable": False, "default": "city"}
    spec = [{"name": "id", "type": "LONG"}, {"name": "city", "type": "STRING"}, required]
    shop.bronze("feed", spec, on_invalid="quarantine", filter="town != 'Lugo'")
    shop.land("feed/1.json", '{"id":1,"city":"Soria"}\n{"id":2,"city":"Lugo"}\n{"id":3}\n')
    shop.run()
    assert shop.rows("bronze_feed", "id town") == [(1, "Soria")]
    assert [row["_record"] for row in shop.quarantine("bronze_feed")] == ['{"id":3}']


def test_a_refusal_does_not_give_the_batchs_rows_as_those_of_the_bad_file(shop):
    shop.bronze("o", "id LONG", "csv")
    shop.land("o/clean.csv", "id\n1\n2\n3\n")
    shop.land("o/dirty.csv", "id\nn/a\n")
    error = shop.run(failing=["bronze_o"])["bronze_o"].error
    assert "1 of 4 rows are invalid, in o/dirty.csv." in error
