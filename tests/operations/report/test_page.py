"""The report's page in a real browser."""

from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from tests.support import Shop, jsonl

pytestmark = pytest.mark.integration

MARKUP = '</script><script>alert(1)</script><img src=x onerror="alert(2)"> {{ 7 * 7 }}'
LONG_NAME = "orders_" + "of_every_shop_" * 5 + "x"
# Whether a canvas has a pixel that is mostly blue, as a bar is, and no text or rule.
HAS_BAR = """canvas => {
  const { data } = canvas.getContext("2d").getImageData(0, 40, canvas.width, canvas.height);
  return data.some((red, at) => at % 4 === 0 && data[at + 2] > red + 100);
}"""
# The steps at which a chart has marks, counted back from today.
MARKED_STEPS = """canvas => {
  const chart = Chart.getChart(canvas);
  const marks = chart.getSortedVisibleDatasetMetas().flatMap((series) => series.data);
  const today = chart.data.labels.length - 1;
  return marks.map((mark) => today - chart.scales.x.getValueForPixel(mark.x));
}"""


@pytest.fixture(scope="module")
def page_file(tmp_path_factory):
    """A page on 14 tables. One is fine, one has refused a delivery, and 12 were never built."""
    shop = Shop(tmp_path_factory.mktemp("report") / "shop")
    table = {"comment": MARKUP, "owner": "ana@example.com"}
    expect = {"every": "day", "since": "2026-05-01"}
    shop.bronze(LONG_NAME, "id LONG", on_invalid="quarantine", table=table)
    shop.bronze("stock", "id LONG", on_invalid="fail", expect=expect)
    shop.land(f"{LONG_NAME}/1.json", jsonl({"id": 1}, {"id": "x"}))
    shop.land("stock/1.json", jsonl({"id": "x"}))
    shop.run(failing=["bronze_stock"])
    shop.land(f"{LONG_NAME}/2.json", jsonl({"id": 2}))
    shop.run(f"bronze_{LONG_NAME}")
    for number in range(12):
        shop.bronze(f"feed_{number}", "id LONG")
    file = shop.root / "report.html"
    shop.cli("report", "--output", file)
    return file


@contextmanager
def open_page(chromium, file, **options):
    """Yield the page, and assert in the end that it made no request and logged nothing."""
    page = chromium.new_page(offline=True, **options)
    complaints, requests = [], []
    page.on("pageerror", lambda error: complaints.append(error))
    page.on("console", lambda message: complaints.append(message.text))
    page.on("dialog", lambda dialog: complaints.append(dialog.message) or dialog.dismiss())
    page.on("request", lambda request: requests.append(request.url))
    page.goto(file.as_uri())
    yield page
    page.close()
    assert (complaints, requests) == ([], [file.as_uri()])


def test_a_table_is_found_and_only_then_drawn_and_markup_stays_text(chromium, page_file):
    assert "<script>alert" not in page_file.read_text()
    with open_page(chromium, page_file) as page:
        expect(page.locator("#now h2")).to_have_text("13 of 14 tables need attention")
        expect(page.locator("#now li").first).to_contain_text("Delivery 1 was refused")
        orders = page.locator(f'[id="shop.bronze_{LONG_NAME}"]')
        expect(orders.locator("canvas")).to_have_count(0)

        page.get_by_label("Search").fill("ANA@ orders")
        expect(page.locator(".entry:visible")).to_have_count(1)
        orders.scroll_into_view_if_needed()
        expect(orders.locator("figcaption")).to_have_text(
            ["Rows written per day", "Records quarantined per day", "Checks"]
        )
        assert orders.locator("canvas").first.evaluate(HAS_BAR)
        assert set(orders.locator("canvas").last.evaluate(MARKED_STEPS)) == {0}
        expect(orders.locator(".description")).to_have_text(MARKUP)

        page.get_by_role("link", name="shop.bronze_stock").first.click()
        expect(page.get_by_role("img", name="Deliveries")).to_be_visible()
        page.get_by_label("Only with problems").check()
        expect(page.locator(".entry:visible")).to_have_count(13)


def test_the_page_fits_a_dark_phone_and_prints_its_charts(chromium, page_file):
    phone = {"viewport": {"width": 320, "height": 640}, "color_scheme": "dark"}
    with open_page(chromium, page_file, **phone) as page:
        expect(page.locator("body")).to_have_css("background-color", "rgb(18, 22, 29)")
        page.get_by_role("button", name="Open all").click()
        page.locator("footer").scroll_into_view_if_needed()
        expect(page.locator(".entry").last.locator("canvas")).to_have_count(3)
        assert page.evaluate("document.documentElement.scrollWidth") == 320

        page.evaluate("dispatchEvent(new Event('beforeprint'))")
        expect(page.locator("#now")).to_have_css("background-color", "rgb(255, 255, 255)")
        assert page.locator("canvas").count() == 6


def test_without_scripts_the_page_still_has_the_problems_and_figures(chromium, page_file):
    with open_page(chromium, page_file, java_script_enabled=False) as page:
        assert page.get_by_text("Delivery 1 was refused").first.is_visible()
        assert page.get_by_text("Open this file in a browser").is_visible()
        assert "1, 1 failed" in page.locator(".entry").first.inner_text()
        assert not page.get_by_label("Search").is_visible()
