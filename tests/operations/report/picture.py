"""Makes docs/images/report.png: `python -m tests.operations.report.picture FOLDER`.

It loads a small shop's feeds in FOLDER for each of the last 30 days, moves the records of those
runs back to their days, builds a Silver table, and photographs the report.
"""

import random
import shutil
import sys
from datetime import UTC, datetime, time, timedelta
from pathlib import Path

from deltalake import DeltaTable
from playwright.sync_api import sync_playwright

from dkops_assets.runner.materialize import materialize
from dkops_assets.state.run_options import RunOptions
from tests.support import REPOSITORY, Shop, jsonl

ORDERS = "id LONG; cents LONG; day DATE"


def write_contracts(shop):
    source = {"columns_from_path": r"(?P<day>[\d-]{10})"}
    daily = {"every": "day", "period": "day", "within": "1d"}
    sales = {"owner": "Sales data team"}
    orders = sales | {"comment": "The web shop's orders, delivered each night."}
    expect = daily | {"usual_rows": [0.5, 1.6]}
    shop.bronze(
        "orders", ORDERS, source=source, table=orders, expect=expect, on_invalid="quarantine"
    )
    checks = [{"name": "positive_amount", "expr": "cents > 0"}]
    shop.silver("orders", "bronze_orders", ORDERS, table=sales | {"checks": checks})
    for name, owner in (("stock", "Warehouse"), ("payments", "Finance")):
        shop.bronze(name, ORDERS, source=source, table={"owner": owner}, expect=daily)


def run_month(shop):
    chance = random.Random(3)
    today = datetime.now(UTC).date()
    engine = shop.engine()
    for back in range(30, -1, -1):
        day = today - timedelta(back + 1)
        size = chance.randrange(1100, 1400) - 250 * (day.weekday() >= 5)
        orders = [{"id": back * 10_000 + n, "cents": 900} for n in range(size if back else 310)]
        orders += [{"id": "n/a"}] * {26: 4, 20: 7, 12: 38, 11: 9, 5: 3}.get(back, 0)
        if back == 2:
            orders[0]["cents"] = orders[1]["cents"] = -900
        shop.land(f"orders/{day}.json", jsonl(*orders))
        if back == 17:  # Nothing runs on this day, so its deliveries are late.
            continue
        for name in ("stock", "payments"):
            for past in range(back, 31):
                file = f"{name}/{today - timedelta(past + 1)}.json"
                if (name, past) != ("stock", 3) and not (shop.root / "landing" / file).exists():
                    shop.land(file, jsonl(*orders[: size // len(name)]))
        for entity in engine.project.graph.entities.values():
            if entity.tier == "bronze":
                materialize(engine, entity, RunOptions(str(back), today - timedelta(back)))
    return today


def move_records_back(shop, today):
    """Date each earlier run at dawn on its day. Its id says how many days ago that was."""
    dawn = datetime.combine(today, time(5), UTC).timestamp()
    for name, column in (("control", "finished_at"), ("checks", "checked_at")):
        table = DeltaTable(f"{shop.project().settings.path('ops')}/{name}")
        moment = f"to_timestamp_seconds({dawn:.0f} - 86400 * CAST(run_id AS BIGINT))"
        table.update({column: moment}, predicate="run_id != '0'")


def photograph(page_file):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1160, "height": 1080})
        page.goto(page_file.as_uri())
        page.wait_for_selector("canvas")
        page.screenshot(path=REPOSITORY / "docs/images/report.png")


if __name__ == "__main__":
    shop = Shop(Path(sys.argv[1]).resolve() / "shop")
    write_contracts(shop)
    move_records_back(shop, run_month(shop))
    shop.run("silver_orders")
    shop.cli("report", "--output", shop.root / "report.html")
    photograph(shop.root / "report.html")
