"""A loaded file that is moved or renamed stays one delivery, and a broken link is no file."""

import os
import shutil

import pytest

from dkops_assets.engine.session import Engine
from dkops_assets.graph.model import Place
from dkops_assets.graph.table_references import TableReference
from dkops_assets.operations.source_tokens import compute_source_token
from dkops_assets.operations.status import find_statuses
from dkops_assets.state.ledger import archive
from dkops_assets.tables.inputs import pin_table
from tests.bronze.test_deliveries import ids, listed, retract, warnings
from tests.support import jsonl

long = pytest.mark.long


def move(shop, old, new):
    os.renames(shop.root / "landing" / old, shop.root / "landing" / new)


def names(shop):
    return [name for _, name, *_ in listed(shop)]


@pytest.mark.spark
@pytest.mark.quick
@pytest.mark.parametrize(
    "keys",
    [
        {},
        pytest.param({"ingest_type": "streaming"}, marks=long),
        pytest.param({"load_type": "full"}, marks=long),
    ],
)
def test_a_moved_file_is_not_loaded_again(shop, monkeypatch, keys):
    monkeypatch.setattr(archive, "PAGE_FILES", 2)
    shop.bronze("feed", "id LONG", **keys)
    for number in (1, 2, 3):
        shop.land(f"feed/{number}.json", jsonl({"id": number}))
    shop.run()
    move(shop, "feed/1.json", "feed/done/first.json")
    for old, new in (("2", "aside"), ("3", "2"), ("aside", "3")):
        move(shop, f"feed/{old}.json", f"feed/{new}.json")
    for _ in range(2):
        assert sorted(listed(shop))[0] == (1, "done/first.json", "2026-05-01", "loaded", 1)
        outcome = shop.run(day=2)["bronze_feed"]
        assert (outcome.status, outcome.warnings) == ("unchanged", [])
    assert (ids(shop), names(shop)) == ([1, 2, 3], ["done/first.json", "3.json", "2.json"])


@long
def test_a_copy_and_a_file_with_other_path_columns_are_new(shop):
    shop.bronze("feed", "id LONG; site STRING")
    original = shop.land("feed/a.json", jsonl({"id": 1}))
    shop.land("feed/site=lima/b.json", jsonl({"id": 2}))
    shop.run()
    shutil.copy2(original, original.with_name("copy.json"))
    move(shop, "feed/site=lima/b.json", "feed/site=quito/b.json")
    shop.run()
    assert shop.rows("bronze_feed", "id site") == [(1, None), (1, None), (2, "lima"), (2, "quito")]


@long
def test_a_name_that_is_used_again_and_a_move_that_overwrites(shop):
    shop.bronze("feed", "id LONG")
    for number in (1, 2, 3):
        shop.land("feed/export.json", jsonl({"id": number}))
        shop.run()
        move(shop, "feed/export.json", "feed/done.json")
    shop.run()
    assert (ids(shop), names(shop)) == ([1, 2, 3], ["done.json~1", "done.json~2", "done.json"])


@long
def test_repairs_and_changes_find_a_file_under_its_new_name(shop):
    shop.bronze("feed", "id LONG", source={"on_change": "replace"})
    for number in (1, 2, 3):
        shop.land(f"feed/{number}.json", jsonl({"id": number}))
    shop.run()
    move(shop, "feed/1.json", "feed/one.json")
    assert retract(shop, "--file", "one.json")["rows_withdrawn"] == 1
    move(shop, "feed/2.json", "feed/two.json")
    move(shop, "feed/3.json", "feed/three.json")
    assert shop.run(reload="two.json")["bronze_feed"].rows_written == 1
    shop.land("feed/three.json", jsonl({"id": 30}))
    shop.run(day=2)
    assert ids(shop) == [2, 30]


@long
def test_a_file_that_follows_a_changed_path_later_is_not_loaded_again(shop):
    shop.bronze("feed", "id LONG")
    shop.land("feed/a.json", jsonl({"id": 1}))
    shop.run()
    shop.bronze("feed", "id LONG", source={"path": "{path.landing}/new"})
    shop.land("new/b.json", jsonl({"id": 2}))
    assert warnings(shop.run()) == ""
    move(shop, "feed/a.json", "new/a.json")
    shop.run()
    assert (ids(shop), names(shop)) == ([1, 2], ["a.json", "b.json"])


@long
def test_a_rebuilt_ledger_knows_moved_files_by_their_rows(shop):
    shop.bronze("feed", "id LONG")
    for number in (1, 2):
        shop.land("feed/export.json", jsonl({"id": number}))
        shop.run()
        move(shop, "feed/export.json", f"feed/done/{number}.json")
    shop.land("feed/new.json", jsonl({"id": 3}))
    shutil.rmtree(shop.root / ".lake/_checkpoints")
    shop.run(full_refresh=True)
    assert (ids(shop), names(shop)) == ([1, 2, 3], ["done/1.json", "done/2.json", "new.json"])


@long
def test_a_rebuilt_ledger_asks_about_a_moved_file_that_now_gives_other_rows(shop):
    shop.bronze("feed", "id LONG")
    shop.land("feed/a.json", jsonl({"id": 1}))
    shop.run()
    move(shop, "feed/a.json", "feed/done/a.json")
    shop.bronze("feed", "id LONG", filter="id > 1")
    shutil.rmtree(shop.root / ".lake/_checkpoints")
    error = shop.run(full_refresh=True, failing=["bronze_feed"])["bronze_feed"].error
    assert "`dkops retract bronze_feed --delivery 2`" in error
    retract(shop, "--delivery", 2)
    shop.run()
    assert listed(shop) == [(1, "done/a.json", "2026-05-01", "loaded", 1)]


@pytest.mark.spark
def test_links_that_loop_or_dangle_are_skipped_and_named(shop):
    shop.bronze("feed", "id LONG")
    shop.land("other/a.json", jsonl({"id": 1}))
    feed = shop.root / "landing/feed"
    feed.mkdir()
    links = {
        "a.json": "b.json",
        "b.json": "a.json",
        "dangling.json": "nothing",
        "self.json": "self.json",
        "up": "..",
    }
    for name, target in links.items():
        (feed / name).symlink_to(target)
    assert listed(shop) == [(None, name, None, "skipped", 0) for name in links]
    assert warnings(shop.run()).startswith(
        "feed/a.json, feed/b.json, feed/dangling.json, feed/self.json"
    )
    assert ids(shop) == []


def test_a_sensor_and_a_file_input_see_a_change_under_the_same_size_and_time(shop):
    shop.bronze("feed", "id LONG")
    engine, path = Engine(shop.project()), shop.land("feed/a.json", jsonl({"id": 1}))

    def tokens():
        key = engine.project.entity("bronze_feed").key
        reference = TableReference(key, Place(str(path.parent)), "json")
        of_input = pin_table(engine, reference).token
        return {compute_source_token(engine, engine.project.entity("bronze_feed"), 0), of_input}

    before, status = tokens(), path.stat()
    assert tokens() == before
    path.write_text(jsonl({"id": 2}))
    while path.stat().st_ctime_ns == status.st_ctime_ns:  # the disk's clock moves in steps
        path.touch()
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert tokens().isdisjoint(before)


@long
def test_a_move_onto_a_name_that_had_the_same_size_and_time(shop):
    shop.bronze("feed", "id LONG")
    for number in (1, 2):
        os.utime(shop.land(f"feed/{number}.json", jsonl({"id": number})), (1e9, 1e9))
    shop.run()
    move(shop, "feed/2.json", "feed/3.json")
    move(shop, "feed/1.json", "feed/2.json")
    shop.run(day=2)
    assert (ids(shop), names(shop)) == ([1, 2], ["2.json", "3.json"])


@long
def test_a_snapshot_is_behind_when_it_lost_a_file_and_not_when_one_moved(shop):
    def waiting():
        [status] = find_statuses(shop.engine(), [shop.project().entity("bronze_feed")])
        assert status.behind == bool(status.waiting)
        return status.waiting

    shop.bronze("feed", "id LONG", load_type="full")
    first, _ = (shop.land(f"feed/{number}.json", jsonl({"id": number})) for number in (1, 2))
    shop.run()
    move(shop, "feed/2.json", "feed/two.json")
    assert waiting() == []
    first.unlink()
    assert waiting() == ["the removal of feed/1.json"]
    shop.run()
    assert (ids(shop), waiting()) == ([2], [])
    shutil.rmtree(first.parent)
    assert waiting() == []
