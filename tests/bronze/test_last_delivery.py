"""A Bronze table's checks describe its last delivery, however they are asked."""

import json

import dagster as dg
import pytest

from dkops_assets import build_definitions
from dkops_assets.runner.checks import check_stored
from tests.orchestration.support import checks, execute
from tests.orchestration.test_assets import only_checks
from tests.support import Shop, jsonl, said


@pytest.fixture
def lake(tmp_path):
    """A project that has no Spark to start."""
    return Shop(tmp_path / "shop")


def land(shop, name, *ids):
    shop.land(f"o/{name}.json", jsonl(*({"id": id} for id in ids)))


def run_and_count(shop, *names, **options):
    """Return the checks' counts, which a run, an idle run and checks alone must agree on."""
    names = names or ("schema",)
    results = [shop.run(**options)["bronze_o"].checks]
    options.pop("reload", None)
    idle = shop.run(**options)["bronze_o"]
    assert not said(idle).strip()
    engine = shop.engine()
    results += [idle.checks, check_stored(engine, engine.project.entity("bronze_o"), names, [])]
    counts = [
        {check.name: check.count for check in found if check.name in names} for found in results
    ]
    assert counts[0] == counts[1] == counts[2]
    return [counts[0][name] for name in names]


@pytest.mark.parametrize("on_invalid", ["quarantine", "rescue"])
def test_the_last_delivery_counts_also_after_a_retraction(lake, on_invalid):
    lake.bronze("o", "id LONG", on_invalid=on_invalid)
    land(lake, "a", 1, "x", "y")
    land(lake, "b", 2, "z")
    land(lake, "c", 3)
    assert run_and_count(lake) == [0]
    for name, count in [("c", 1), ("b", 2)]:
        lake.cli("retract", "bronze_o", "--file", f"{name}.json")
        assert run_and_count(lake) == [count]
    land(lake, "empty")
    assert run_and_count(lake) == [0]
    land(lake, "d", "only")
    assert run_and_count(lake) == [1]
    land(lake, "a", 1, "p", "q", "r")
    assert run_and_count(lake, reload="a.json") == [1]
    land(lake, "d", 4)
    assert run_and_count(lake, reload="d.json") == [0]


def test_a_snapshot_is_one_delivery(lake):
    lake.bronze("o", "id LONG", on_invalid="quarantine", load_type="full")
    land(lake, "a", 1, "x")
    land(lake, "b", 2, "y")
    assert run_and_count(lake) == [2]
    land(lake, "b", 2)
    assert run_and_count(lake, day=2) == [1]


def test_a_run_warns_of_every_delivery_that_it_has_quarantined_records_of(lake):
    lake.bronze(
        "o",
        "id LONG",
        on_invalid="quarantine",
        source={"options": {"maxFilesPerTrigger": 1}},
        expect={"max_rows": 2},
    )
    land(lake, "a", 1, "x")
    land(lake, "b", 2)
    [asset] = json.loads(lake.cli("run", "--json").stdout)["assets"]
    assert asset["warnings"] == [
        'check schema: id: "x" is not a LONG (1 row), quarantined in o/a.json'
    ]

    land(lake, "c", "y")
    land(lake, "large", 3, 4, 5)
    [asset] = json.loads(lake.cli("run", "--json", status=1).stdout)["assets"]
    assert "quarantined in o/c.json" in asset["warnings"][0] and "large.json" in asset["error"]


def test_the_size_of_the_quarantine_is_metadata_of_a_check_that_passes(lake):
    lake.bronze("o", "id LONG", on_invalid="quarantine")
    land(lake, "a", "x", "y")
    land(lake, "b", 1)
    instance = dg.DagsterInstance.ephemeral()
    definitions = build_definitions(lake.root)
    ran = execute(definitions, instance)
    for result in (ran, only_checks(definitions, instance, "bronze_o", "schema")):
        check = checks(result)["bronze_o", "schema"]
        assert (check.passed, check.metadata["rows_in_quarantine"].value) == (True, 2)


@pytest.mark.spark
def test_declared_checks_describe_the_last_delivery(shop):
    declared = [
        {"name": "small", "expr": "id < 10"},
        {"name": "positive", "expr": "id > 0", "on_failure": "quarantine"},
    ]
    shop.bronze("o", "id LONG", table={"checks": declared})
    land(shop, "a", 10, 11, -1)
    land(shop, "b", 12, 1)
    assert run_and_count(shop, "small", "positive") == [1, 0]
    shop.cli("retract", "bronze_o", "--file", "b.json")
    assert run_and_count(shop, "small", "positive") == [2, 1]
