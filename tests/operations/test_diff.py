"""`dkops diff` compares files, versions of a table, and what a rebuild would give."""

import json

import pytest

from tests.support import jsonl

pytestmark = pytest.mark.spark


@pytest.fixture
def diff(shop, spark):
    def compare(*arguments, status=1):
        return json.loads(shop.cli("diff", *arguments, "--json", status=status).stdout)

    return compare


def counts(found):
    return found["added"], found["removed"], found["changed"]


def test_files_by_key_as_bags_and_with_a_tolerance(shop, diff):
    shop.write("dkops.yaml", {})
    old = shop.write(
        "old.json",
        jsonl(
            {"id": None, "x": 1.0, "n": 5}, {"id": 2, "x": 2.0, "n": 5}, {"id": 3, "x": 3.5, "n": 5}
        ),
    )
    new = shop.write("new.csv", "x;id;n\n1,001;;5\n2,5;2;5\n4;4;five\n")
    keyed = diff(old, new, "--key", "id", "--tolerance", "0.01")
    assert (counts(keyed), keyed["changed_by_column"]) == ((1, 1, 1), {"x": 1})
    assert keyed["schema_changes"] == [
        {"column": "n", "change": "retyped", "before": "LONG", "after": "STRING"}
    ]
    twice = shop.write("twice.json", old.read_text() + jsonl({"id": 2, "x": 2.0, "n": 5}))
    assert counts(diff(old, twice)) == (1, 0, 0)
    assert "more than one row" in diff(old, twice, "--key", "id")["error"]


def test_versions_and_what_a_rebuild_would_give(shop, diff):
    shop.bronze("feed", "id LONG; n LONG")
    shop.silver("feed", "bronze_feed", "id LONG; n LONG", metadata={"add_silver_timestamps": True})
    shop.land("feed/1.json", jsonl({"id": 1, "n": 1}, {"id": 2, "n": 0}))
    shop.run()
    assert counts(diff("bronze_feed", "bronze_feed@new", status=0)) == (0, 0, 0)
    as_text = shop.write("text.json", jsonl({"id": 1, "n": "1"}, {"id": 2, "n": "0"}))
    for other in ("silver_feed", shop.root / "landing/feed/1.json"):
        assert [change["column"] for change in diff(other, as_text)["schema_changes"]] == ["n"]
    assert counts(diff("silver_feed@0", "silver_feed")) == (2, 0, 0)
    shop.silver("feed", "bronze_feed", "id LONG; n LONG", select={"n": "n * 2"})
    assert diff("silver_feed", "silver_feed@new", "--key", "id")["samples"] == [
        {"change": "changed", "before": {"id": 1, "n": 1}, "after": {"id": 1, "n": 2}}
    ]
    assert shop.delta("silver_feed").version() == 1
    assert "The newest is 1" in diff("silver_feed@7", "silver_feed")["error"]
    assert 'Did you mean "silver_feed"' in diff("silver_fed", "silver_feed")["error"]
    assert "does not exist" in diff("silver_feed", "nowhere/x.csv")["error"]
