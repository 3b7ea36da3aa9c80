"""Opens Dagster's UI in Chromium. DKOPS_SCREENSHOTS names a folder to keep pictures in."""

import os
import re
import shutil
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

PATIENCE_MILLISECONDS = 90_000
GRAPH = "/asset-groups?expanded=global@global:sales,global@global:marketing"  # of the example

# A Playwright route would do too, but holds up the page's requests while the test waits elsewhere.
_ONLY_LOOPBACK = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


@contextmanager
def open_page(console, width=1600, height=900):
    """Yield a browser's page that reaches the console's webserver, and no host on a network."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=_ONLY_LOOPBACK
        )
        page = browser.new_page(base_url=console.url, viewport={"width": width, "height": height})
        page.set_default_timeout(PATIENCE_MILLISECONDS)
        yield page
        browser.close()


def sees(page, path, picture, *texts):
    """Go to a path of the UI, or stay if it is None, and wait until each text is visible."""
    if path:
        page.goto(path)
    with keeping_picture(page, picture):
        for text in texts:
            wait_until_visible(page.get_by_text(text))


def sees_failed_check(page, asset, check, *texts):
    """Open one of an asset's checks, and wait until it shows a failure with each of the texts."""
    path = f"/assets/{asset}?view=checks&checkDetail={check}"
    sees(page, path, f"{asset.rpartition('/')[2]}_{check}", "Failed", *texts)


def sees_row(page, picture, *cells):
    """Wait until a row of an innermost table has a cell with each of the texts."""
    rows = page.locator("tr:not(:has(tr))")
    for text in cells:
        rows = rows.filter(has=page.locator("td", has_text=text))
    with keeping_picture(page, picture):
        wait_until_visible(rows).scroll_into_view_if_needed()


def wait_until_visible(locator):
    """Wait until any of a locator's elements is visible, and return the first of those."""
    first = locator.locator("visible=true").first
    expect(first).to_be_visible(timeout=PATIENCE_MILLISECONDS)
    return first


@contextmanager
def keeping_picture(page, name):
    """Save a picture after the block, however it ends, if it has a name and pictures are kept."""
    try:
        yield
    finally:
        folder = os.environ.get("DKOPS_SCREENSHOTS")
        if folder and name:
            page.wait_for_timeout(4000)  # The rest of the page may still be loading.
            page.screenshot(path=Path(folder, f"{name}.png"))


def launch_from_launchpad(console, page, job, config):
    """Paste a line of YAML into a job's launchpad, launch it, and return the finished run."""
    location = console.repository()["location"]["name"]
    page.goto(f"/locations/{location}/jobs/{job}/playground")
    with keeping_picture(page, f"launchpad_{job}"):
        page.locator(".CodeMirror").first.click()
        page.keyboard.press("Control+A")
        page.keyboard.insert_text(config)
        button = page.get_by_role("button", name="Launch Run")
        expect(button).to_be_enabled(timeout=PATIENCE_MILLISECONDS)
    button.click()
    run_address = re.compile(r"/runs/([0-9a-f-]{36})")
    page.wait_for_url(run_address)
    with keeping_picture(page, f"run_{job}"):
        return console.wait_for_run(run_address.search(page.url)[1])
