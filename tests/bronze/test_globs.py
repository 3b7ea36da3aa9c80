import pytest

from dkops_assets.bronze.landing.globs import match_feed_files

ROOT = "/home/gold_shop/landing/orders"
NAMES = [
    "monday.json",
    "tuesday_old.json",
    "2026/monday.json",
    "2026/march/a [1].csv",
    "../archive/old/x.json",
]


@pytest.mark.parametrize(
    ("glob", "expected"),
    [
        ("*old*", ["tuesday_old.json"]),
        ("*orders*", []),
        ("*/orders/monday.json", []),
        ("ord?rs/monday.json", []),
        ("monday.json", ["monday.json"]),
        ("mon*", ["2026/monday.json", "monday.json"]),
        ("orders/mon*", ["monday.json"]),
        ("./landing/orders/2026/*", ["2026/march/a [1].csv", "2026/monday.json"]),
        (f"{ROOT}/2026/monday.json", ["2026/monday.json"]),
        ("march/*.csv", ["2026/march/a [1].csv"]),
        ("a [1].csv", ["2026/march/a [1].csv"]),
        ("x.json", ["../archive/old/x.json"]),
    ],
)
def test_a_glob_is_matched_inside_the_feed(glob, expected):
    assert match_feed_files(ROOT, NAMES, glob) == expected


@pytest.mark.parametrize("glob", ["all.csv", "*.csv", "landing/all.csv", "/home/landing/all.csv"])
def test_a_source_that_is_one_file(glob):
    assert match_feed_files("/home/landing/all.csv", ["all.csv"], glob) == ["all.csv"]
