"""The example shop, from Landing to its export, through two days of deliveries."""

import json
import shutil
from datetime import date
from decimal import Decimal

import pytest

from tests.support import REPOSITORY, Shop

FIRST_DAY, SECOND_DAY = date(2026, 3, 1), date(2026, 3, 2)
MARKET_SALES = [
    (date(2026, 2, 21), "COF-250", 6, Decimal("54.00")),
    (date(2026, 2, 21), "MUG-01", 2, Decimal("24.00")),
    (date(2026, 2, 28), "COF-250", 9, Decimal("81.00")),
    (date(2026, 2, 28), "TEA-100", 4, Decimal("26.00")),
]


@pytest.mark.user_settings
def test_two_days_of_the_example_give_the_figures_in_its_files(tmp_path, spark):
    leftovers = shutil.ignore_patterns(".*", "__pycache__")
    shutil.copytree(REPOSITORY / "contracts", tmp_path / "contracts", ignore=leftovers)
    shop = Shop(tmp_path / "contracts")

    shop.cli("run", "--date", FIRST_DAY)
    assert shop.rows("gold_daily_revenue", "sold_on sku units revenue") == [
        *MARKET_SALES,
        (FIRST_DAY, "COF-1000", 1, Decimal("32.00")),
        (FIRST_DAY, "COF-250", 5, Decimal("47.50")),
        (FIRST_DAY, "FIL-100", 4, Decimal("15.60")),
        (FIRST_DAY, "MUG-01", 2, Decimal("24.00")),
        (FIRST_DAY, "TEA-100", 1, Decimal("6.50")),
    ]

    # The second day deletes the order of mugs, and the order of a kilo of coffee is returned.
    shutil.copytree(shop.root / "next_delivery", shop.root / "landing", dirs_exist_ok=True)
    shop.cli("run", "--date", SECOND_DAY)
    assert shop.rows("gold_daily_revenue", "sold_on sku units revenue") == [
        *MARKET_SALES,
        (FIRST_DAY, "COF-250", 5, Decimal("47.50")),
        (FIRST_DAY, "FIL-100", 4, Decimal("15.60")),
        (FIRST_DAY, "TEA-100", 1, Decimal("6.50")),
        (SECOND_DAY, "COF-250", 40, Decimal("396.00")),
        (SECOND_DAY, "TEA-250", 1, Decimal("14.00")),
    ]
    # W-203 waits in quarantine, as one of its products is not in the price list.
    assert shop.rows("silver_order_lines", "order_id sku quantity") == [
        ("W-201", "COF-1000", 8),
        ("W-201", "MUG-01", 12),
        ("W-202", "TEA-100", 8),
    ]
    exported = json.loads((shop.root / ".lake/site/best_sellers.json").read_text("utf-8"))
    assert [(row["sku"], row["units"], row["visitors"]) for row in exported] == [
        ("COF-250", 60, 4),
        ("FIL-100", 4, 0),
        ("MUG-01", 2, 1),
        ("TEA-100", 5, 1),
        ("TEA-250", 1, 2),
    ]
