"""Which edits can change a derived table's rows."""

import pytest

from dkops_assets.graph.flows.recipe import build_recipe, find_changed_keys
from tests.support import columns

SPEC = "id LONG; n LONG"


def recipe(shop, name):
    return build_recipe(project := shop.project(), project.entity(name))


def check(on_failure):
    return {"table": {"checks": [{"name": "positive", "expr": "n > 0", "on_failure": on_failure}]}}


@pytest.mark.parametrize(
    ("before", "after", "changed"),
    [
        ({}, {"description": "x", "schedule": "@daily", "enabled": False}, set()),
        (
            {},
            {
                "table": {
                    "owner": "a",
                    "tags": {"a": "b"},
                    "freshness": "1d",
                    "properties": {"a": "b"},
                }
            },
            set(),
        ),
        ({}, {"table": {"clustering": {"columns": ["id"]}, "change_data_feed": True}}, set()),
        (
            {},
            {"spec": [column | {"comment": "x", "mask": "hide"} for column in columns(SPEC)]},
            set(),
        ),
        ({}, {"spec": "id BIGINT; n long"}, set()),
        ({}, check("warn"), set()),
        ({}, {"on_invalid": "quarantine"}, set()),
        (check("fail"), check("quarantine"), set()),
        ({}, check("fail"), {"checks"}),
        (check("quarantine"), check("fail"), {"checks"}),
        ({"on_invalid": "quarantine"}, {}, {"on_invalid"}),
        ({}, {"spec": "id LONG; n LONG!"}, {"nullable"}),
        ({}, {"watermark_col": "n", "filter": "n > 0"}, {"watermark_col", "filter"}),
        ({}, {"table": {"primary_key": ["id"]}}, {"primary_key"}),
    ],
)
def test_an_edit_of_a_promotion(shop, before, after, changed):
    shop.bronze("feed", SPEC)
    recipes = []
    for keys in (before, after):
        shop.silver("feed", "bronze_feed", **{"spec": SPEC} | keys)
        recipes.append(recipe(shop, "silver_feed"))
    assert find_changed_keys(*recipes) == changed


@pytest.mark.parametrize(
    ("file", "text", "changed"),
    [
        ("dkops.yaml", "timezone: America/Lima", {"timezone"}),
        ("flows/gold/total/rates/2026.csv", "1.5", {"python"}),
        ("flows/gold/total/.build.py.swp", "x", set()),
        ("flows/gold/total/__pycache__/build.pyc", "x", set()),
    ],
)
def test_a_file_beside_a_python_flow(shop, file, text, changed):
    shop.gold("total", [], "n LONG", python="def build(spark): ...")
    before = recipe(shop, "gold_total")
    shop.write(file, text)
    assert find_changed_keys(before, recipe(shop, "gold_total")) == changed


def test_a_python_flow_may_read_its_own_settings(shop):
    shop.gold("total", [], "n LONG", python="def build(spark): ...")
    before, settings = recipe(shop, "gold_total"), shop.root / "flows/gold/total/settings.yaml"
    settings.write_text(f"{settings.read_text()}# a comment\n")
    assert recipe(shop, "gold_total") == before
    settings.write_text(f"{settings.read_text()}threshold: 5\n")
    assert find_changed_keys(before, recipe(shop, "gold_total")) == {"settings"}
