"""The map's page in a real browser."""

from itertools import combinations

import pytest
from playwright.sync_api import expect

from tests.mesh import Mesh, large_mesh
from tests.support import REPOSITORY, Shop

pytestmark = pytest.mark.integration

MARKUP = '</script><img src=x onerror="document.title=1"><b>bold</b> $title'
BOXES = (
    "nodes => nodes.map("
    "n => [n.dataset.id, n.offsetLeft, n.offsetTop, n.offsetWidth, n.offsetHeight])"
)
HIDDEN_WIDTH = "elements => Math.max(...elements.map(e => e.scrollWidth - e.clientWidth))"
FONT_PIXELS = "e => parseFloat(getComputedStyle(e).fontSize) * e.currentCSSZoom"


@pytest.fixture
def open_map(chromium, tmp_path):
    page = chromium.new_page(offline=True, viewport={"width": 1600, "height": 900})
    errors, requests = [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: requests.append(request.url))
    file = tmp_path / "map.html"

    def opened(project):
        project.cli("map", "--output", file)
        page.goto(file.as_uri())
        return page

    yield opened
    page.close()
    assert (errors, requests) == ([], [file.as_uri()])


def boxes(page):
    placed = {name: box for name, *box in page.locator(".node").evaluate_all(BOXES)}
    for (x, y, width, height), (other_x, other_y, _, _) in combinations(placed.values(), 2):
        assert abs(x - other_x) >= width or abs(y - other_y) >= height, "two nodes overlap"
    return placed


def test_search_and_click_show_an_entity_and_markup_stays_text(open_map, tmp_path):
    mesh = Mesh(tmp_path / "mesh")
    mesh.totals(comment=MARKUP, owner="sales@example.com", classification="public")
    mesh.elsewhere(called_by=["jobs/nightly.py:main"])
    page = open_map(mesh)
    left = {name: box[0] for name, box in boxes(page).items()}
    chain = [
        "sales.bronze_orders",
        "sales.silver_orders",
        "sales.gold_totals",
        "consumer:web-shop.site",
    ]
    assert [left[name] for name in chain] == sorted({left[name] for name in chain})
    expect(page.locator(".band")).to_have_text(["sales", "web-shop"])
    expect(page.locator(".edge.crossing")).to_have_count(2)
    expect(page.locator(".edge.calls")).to_have_count(1)

    page.get_by_label("Search").fill("TOTALS")
    expect(page.locator(".node.match")).to_have_count(1)
    page.locator(".node.match").click()
    details = page.locator("#details")
    for text in (MARKUP, "sales@example.com", "amount DOUBLE", "error: classification"):
        expect(details).to_contain_text(text)
    expect(page.locator("img")).to_have_count(0)

    details.get_by_role("button", name="web-shop.gold_best").first.click()
    expect(details.locator("h2")).to_have_text("gold_best")


def test_300_entities_do_not_overlap_and_can_be_narrowed(open_map, tmp_path):
    page = open_map(large_mesh(tmp_path / "large"))
    assert len(boxes(page)) == 310
    page.locator('[data-id="domain_9.bronze_orders_1"]').click()
    page.get_by_label("Only the selection's lineage").check()
    assert {name.rpartition(".")[2] for name in boxes(page)} == {
        "bronze_orders_1",
        "silver_orders_1",
        "gold_totals_1",
        "report",
    }
    page.get_by_label("Domain").select_option("domain_9")
    assert len(boxes(page)) == 31 + 4  # its own, and the Gold that it reads elsewhere


def test_a_cycle_and_a_wrong_tier_are_drawn(open_map, tmp_path):
    mesh = Mesh(tmp_path / "mesh")
    mesh.totals(inputs=["gold_totals", "gold_export", "gold_nowhere"])
    mesh.elsewhere(inputs=["gold_totals"], tier="platinum")
    assert len(boxes(open_map(mesh))) == 7


def test_the_page_follows_a_dark_theme_finds_comments_and_shows_a_consumers_columns(
    open_map, tmp_path
):
    mesh = Mesh(tmp_path / "mesh")
    mesh.totals(
        spec=[
            {"name": "region", "type": "STRING", "comment": "Catchment"},
            {"name": "amount", "type": "DOUBLE"},
        ]
    )
    page = open_map(mesh)
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(18, 22, 29)")
    page.fill("#search", "catchment")
    expect(page.locator(".node.match")).to_have_attribute("data-id", "sales.gold_totals")
    page.click(".node.consumer")
    expect(page.locator("aside .column")).to_contain_text("from web-shop.gold_best.region")


@pytest.mark.parametrize("width", [1280, 1440, 1920])
def test_the_example_fits_a_desktop_and_its_names_can_be_read(open_map, width):
    page = open_map(Shop(REPOSITORY / "contracts"))
    page.set_viewport_size({"width": width, "height": 720})
    page.wait_for_function("viewport.scrollWidth <= viewport.clientWidth")
    for node in page.locator(".node").all():
        expect(node).to_be_in_viewport(ratio=0.99)
    assert page.locator(".node b").evaluate_all(HIDDEN_WIDTH) == 0
    assert page.locator(".node b").first.evaluate(FONT_PIXELS) >= 10


def test_a_searched_column_is_marked_and_shows_its_own_readers(open_map):
    page = open_map(Shop(REPOSITORY / "contracts"))
    details = page.locator("#details")
    searched = details.locator(".column.searched")
    page.fill("#search", "units")
    expect(details.locator("mark")).to_have_text(["units"] * 3)
    page.click('[data-id="sales.gold_daily_revenue"]')
    expect(searched.locator("mark")).to_have_text("units")
    expect(searched).to_be_in_viewport()
    expect(searched.get_by_role("button")).to_have_text(["marketing.gold_best_sellers"])
    expect(details.locator("h3")).to_have_text(["Reads", "Other columns"])

    for search in ("revenue", "gold_daily_revenue.origin"):
        page.fill("#search", search)
        page.click('[data-id="sales.gold_daily_revenue"]')
        expect(searched.get_by_role("button")).to_have_text(["sales.monthly_report"])

    page.fill("#search", "gold_daily")
    page.keyboard.press("Enter")
    expect(details.locator("h3")).to_have_text(["Reads", "Read by", "Columns"])
    expect(details.locator("mark")).to_have_count(0)
