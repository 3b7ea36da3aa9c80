"""Opens Dagster's UI in Chromium. DKOPS_SCREENSHOTS names a folder to keep pictures in."""

import os
import shutil
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

PATIENCE_MILLISECONDS = 120_000


@contextmanager
def open_page(console, width=1600, height=900):
    """Yield a browser's page that can reach the console's webserver, and nothing else."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(base_url=console.url, viewport={"width": width, "height": height})
        page.set_default_timeout(PATIENCE_MILLISECONDS)
        page.route(lambda address: not address.startswith(console.url), lambda route: route.abort())
        yield page
        browser.close()


def sees(page, path, picture, *texts):
    """Go to a path of the UI, or stay if it is None, and wait until each of the texts is visible.

    If pictures are kept, the page's is saved under the name `picture`, even if a text is missing.
    """
    if path:
        page.goto(path)
    try:
        for text in texts:
            shown = page.get_by_text(text).locator("visible=true").first
            expect(shown).to_be_visible(timeout=PATIENCE_MILLISECONDS)
    finally:
        folder = os.environ.get("DKOPS_SCREENSHOTS")
        if folder:
            page.wait_for_timeout(4000)  # The rest of the page may still be loading.
            page.screenshot(path=Path(folder, f"{picture}.png"))
