"""Columns that a file may lack, as its path or a default gives them."""

import pytest

from tests.support import columns, jsonl

pytestmark = pytest.mark.spark


REGION = {"name": "region", "type": "STRING", "nullable": False}


@pytest.mark.parametrize(
    ("format", "folder", "keys", "empty", "lacking"),
    [
        ("csv", "", {"default": "'eu'"}, "id,region\n1,us\n2,\n", "id\n3\n"),
        ("csv", "region=eu/", {}, "id,region\n1,us\n2,\n", "id\n3\n"),
        (
            "json",
            "region=eu/",
            {},
            jsonl({"id": 1, "region": "us"}, {"id": 2, "region": None}),
            jsonl({"id": 3}),
        ),
    ],
)
def test_a_file_may_lack_a_required_column_but_not_leave_it_empty(
    shop, format, folder, keys, empty, lacking
):
    shop.bronze("feed", [*columns("id LONG"), REGION | keys], format, on_invalid="quarantine")
    shop.land(f"feed/{folder}a.{format}", empty)
    shop.land(f"feed/{folder}b.{format}", lacking)
    assert shop.run()["bronze_feed"].rows_quarantined == 1
    assert shop.rows("bronze_feed", "id region") == [(1, "us"), (3, "eu")]


@pytest.mark.parametrize("folder", ["region", "zone"])
def test_a_folder_gives_its_value_whatever_keys_other_files_have(shop, folder):
    shop.bronze("feed", [*columns("id LONG"), REGION | {"default": "'none'", "aliases": ["zone"]}])
    shop.land(f"feed/{folder}=eu/a.json", '[{"id": 1, "region": "own"}]')
    shop.land(f"feed/{folder}=us/b.json", '[{"id": 2}]')
    shop.run()
    assert shop.rows("bronze_feed", "id region") == [(1, "own"), (2, "us")]


def test_a_file_outside_the_folders_gets_the_default(shop):
    shop.bronze("feed", [*columns("id LONG"), REGION | {"default": "'none'"}], "csv")
    shop.land("feed/region=eu/a.csv", "id\n1\n")
    shop.land("feed/b.csv", "id\n2\n")
    shop.run()
    assert shop.rows("bronze_feed", "id region") == [(1, "eu"), (2, "none")]
