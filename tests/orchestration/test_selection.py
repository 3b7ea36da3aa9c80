"""What `--select` selects."""

import pytest

from dkops_assets import load_project
from dkops_assets.orchestration.definitions import build_scope_definitions
from dkops_assets.orchestration.local.selection import BadSelection, resolve_selection
from dkops_assets.orchestration.scope import Scope
from tests.support import REPOSITORY

GOLD = "gold_daily_revenue gold_best_sellers"
SITE = "consumers/website"
MARKETING = f"bronze_page_views_raw silver_page_views gold_best_sellers {SITE}"


@pytest.fixture(scope="module")
def names():
    scope = Scope(load_project(REPOSITORY / "contracts"))
    definitions = build_scope_definitions(scope)
    return lambda *texts: {key.entity for key in resolve_selection(scope, definitions, texts)}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("silver_orders", "silver_orders"),
        ("sales.silver_orders", "silver_orders"),
        ("sales/silver_orders", "silver_orders"),
        ("key:silver_orders", "silver_orders"),
        ('key:"sales/silver_orders"+', f"silver_orders {GOLD} {SITE}"),
        ("silver_orders+", f"silver_orders {GOLD} {SITE}"),
        ("silver_orders*", f"silver_orders {GOLD} {SITE}"),
        ("silver_orders+1", "silver_orders gold_daily_revenue"),
        ("+silver_orders", "bronze_orders_raw silver_orders"),
        ("*silver_orders", "bronze_orders_raw silver_orders"),
        ("silver_orders, silver_products", "silver_orders silver_products"),
        ("silver_orders silver_products", "silver_orders silver_products"),
        ('key:"*gold_*"', GOLD),
        ("tag:tier=gold", GOLD),
        ("kind:python", "gold_best_sellers"),
        ("marketing", MARKETING),
        (
            "group:marketing and not gold_best_sellers",
            f"bronze_page_views_raw silver_page_views {SITE}",
        ),
        ("sales/landing/landing_orders_raw+1", "bronze_orders_raw"),
        ("sinks(*)", f"silver_order_lines {SITE}"),
    ],
)
def test_a_selection(names, text, expected):
    assert names(text) == set(expected.split())


def test_selections_add_up(names):
    assert names("silver_orders", "marketing") == {"silver_orders", *MARKETING.split()}
    assert len(names()) == len(names("*")) == 13


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("silver_order", 'Did you mean "silver_orders"'),
        ("+gold_best_seller", 'Did you mean "gold_best_sellers"'),
        ("group:sale", 'Did you mean "sales"'),
        ("tag:tier=platinum", "selects nothing"),
        ("sales/landing/landing_orders_raw", r"Add \+"),
        ("(silver_orders", "is not a selection"),
        ("colour:red", "is not a selection"),
        ("", "is not a selection"),
    ],
)
def test_a_wrong_selection(names, text, message):
    with pytest.raises(BadSelection, match=message):
        names(text)
