"""Makes docs/images/map.png from the example."""

import shutil
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

from tests.support import REPOSITORY, Shop

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        page_file = Path(folder, "map.html")
        Shop(REPOSITORY / "contracts").cli("map", "--output", page_file)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1440, "height": 580})
        page.goto(page_file.as_uri())
        page.fill("#search", "units")
        page.click('[data-id="sales.gold_daily_revenue"]')
        page.screenshot(path=REPOSITORY / "docs/images/map.png")
