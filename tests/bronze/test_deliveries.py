"""Repairs name deliveries: what `files` lists, what `retract` and `--reload` take, what stays."""

import json
import os
import shutil

import pytest

from tests.support import jsonl

long = pytest.mark.long


def listed(shop, name="bronze_feed"):
    deliveries = json.loads(shop.cli("files", name, "--json").stdout)
    keys = ("delivery", "file", "date", "state", "rows")
    return [tuple(delivery[key] for key in keys) for delivery in deliveries]


def retract(shop, *arguments):
    return json.loads(shop.cli("retract", "bronze_feed", *arguments, "--json").stdout)


def warnings(outcomes):
    return "\n".join(outcomes["bronze_feed"].warnings)


def ids(shop):
    return [id for (id,) in shop.rows("bronze_feed", "id")]


@pytest.mark.spark
def test_a_refused_delivery_has_a_number_and_costs_no_earlier_day(shop):
    shop.bronze("feed", "id INTEGER")
    shop.land("feed/export.json", jsonl({"id": 1}))
    shop.run()
    shop.land("feed/export.json", jsonl({"id": 3_000_000_000}))
    shop.land("feed/other.json", jsonl({"id": 2}))
    shop.land("feed/upload.json.tmp", "")
    error = shop.run(day=2, failing=["bronze_feed"])["bronze_feed"].error
    assert "`dkops retract bronze_feed --delivery 2`" in error
    shop.land("feed/unseen.json", jsonl({"id": 4}))
    assert listed(shop) == [
        (1, "export.json", "2026-05-01", "loaded", 1),
        (2, "export.json", "2026-05-02", "refused", 0),
        (3, "other.json", "2026-05-02", "waiting", 0),
        (None, "unseen.json", None, "waiting", 0),
        (None, "upload.json.tmp", None, "skipped", 0),
    ]

    assert [retract(shop, "--file", "export.json")["deliveries"] for _ in range(2)] == [[2], []]
    assert ids(shop) == [1]

    retract(shop, "--file", "export.json", "--undo")
    shop.bronze("feed", "id LONG")
    assert "--delivery 1" in warnings(shop.run(day=2, reload="export.json"))
    assert shop.rows("bronze_feed", "id _file_id") == [(1, 1), (2, 3), (4, 4), (3_000_000_000, 2)]


@pytest.mark.spark
@pytest.mark.quick
def test_an_undone_retraction_returns_to_its_place(shop):
    shop.bronze("feed", "id LONG")
    for day in (1, 2):
        shop.land(f"feed/{day}.json", jsonl({"id": day}))
        shop.run(day=day)
    before = shop.rows("bronze_feed", "id _load _file_id _ingested_date")
    assert retract(shop, "--delivery", 1, "--dry-run")["rows_withdrawn"] == 1
    assert ids(shop) == [1, 2]
    retract(shop, "--delivery", 1)

    shutil.copy(shop.root / "landing/feed/1.json", shop.root / "landing/feed/1 (copy).json")
    assert "--delivery 1 --undo" in warnings(shop.run(day=3))
    assert (warnings(shop.run(day=3)), ids(shop)) == ("", [2])
    assert listed(shop)[-1] == (None, "1 (copy).json", None, "skipped", 0)

    (shop.root / "landing/feed/1 (copy).json").unlink()
    retract(shop, "--delivery", 1, "--undo")
    shop.run(day=3)
    assert shop.rows("bronze_feed", "id _load _file_id _ingested_date") == before


@pytest.mark.spark
def test_retracted_content_is_loaded_where_its_folder_gives_other_values(shop):
    shop.bronze("feed", "id LONG; site STRING")
    shop.land("feed/site=lima/a.json", jsonl({"id": 1}))
    retract(shop, "--file", "a.json")
    shop.land("feed/site=quito/a.json", jsonl({"id": 1}))
    shop.run()
    assert shop.rows("bronze_feed", "id site") == [(1, "quito")]


@pytest.mark.spark
def test_a_reload_of_other_content_says_what_went(shop):
    shop.bronze("feed", "id LONG")
    shop.land("feed/a.json", jsonl({"id": 1}, {"id": 2}))
    shop.run()
    shop.land("feed/a.json", jsonl({"id": 3}))
    assert "2 rows of 2026-05-01" in warnings(shop.run(day=2, reload="a.json"))
    assert listed(shop) == [(1, "a.json", "2026-05-01", "loaded", 1)]


@pytest.mark.spark
@pytest.mark.parametrize("keys", [{}, pytest.param({"ingest_type": "streaming"}, marks=long)])
def test_a_changed_file_replaces_its_earlier_deliveries_if_asked(shop, keys):
    shop.bronze("feed", "id LONG", source={"on_change": "replace"}, **keys)
    for day in (1, 2):
        shop.land("feed/a.json", jsonl({"id": day}))
        shop.run(day=day)
    assert (ids(shop), [state for *_, state, _ in listed(shop)]) == ([2], ["replaced", "loaded"])


def test_a_snapshot_takes_no_on_change(shop):
    shop.bronze("feed", "id LONG", source={"on_change": "replace"}, load_type="full")
    assert "source.on_change" in shop.cli("check", status=1).stdout


@pytest.mark.spark
def test_the_ledger_follows_its_folder(shop):
    def read(path):
        shop.bronze("feed", "id LONG", source={"path": f"{{path.landing}}/{path}"})
        return shop.run(day=2)["bronze_feed"].rows_written

    shop.land("feed/2026/a.json", jsonl({"id": 1}))
    shop.land("feed/2026/bad.json", jsonl({"id": 9}))
    shop.bronze("feed", "id LONG", source={"path": "{path.landing}/feed/2026"})
    retract(shop, "--file", "bad.json")
    shop.run()
    shop.land("feed/2027/a.json", jsonl({"id": 2}))
    assert [
        read(path) for path in ("feed", "mistyped", "feed/2027", "feed/2026/a.json", "feed")
    ] == [1, 0, 0, 0, 0]

    shutil.copytree(
        shop.root / "landing/feed", shop.root / "landing/new/orders", copy_function=shutil.copy
    )
    assert read("new") == 0
    assert [file for _, file, *_ in listed(shop)] == [
        f"orders/{n}.json" for n in ("2026/bad", "2026/a", "2027/a")
    ]
    shutil.move(shop.root, (home := shop.root.parent / "elsewhere" / "shop"))
    shop.root = home
    assert (read("new"), ids(shop)) == (0, [1, 2])


@pytest.mark.spark
def test_latest_file_goes_back_only_for_a_retraction(shop):
    shop.bronze("feed", "id LONG", load_type="full", source={"snapshot": "latest_file"})
    shop.land("feed/0.json", jsonl({"id": 0}))
    first = shop.land("feed/1.json", jsonl({"id": 1}))
    assert "feed/0.json: never loaded" in warnings(shop.run())
    assert warnings(shop.run()) == ""
    second = shop.land("feed/2.json", jsonl({"id": 2}))
    shop.run()
    second.unlink()
    shop.run()
    os.utime(first)
    assert "earlier snapshot" in warnings(shop.run())
    assert ids(shop) == [2]
    retract(shop, "--file", "2.json")
    shop.run()
    assert ids(shop) == [1]


@pytest.mark.spark
def test_a_mistyped_date_warns_and_names_its_repair(shop, monkeypatch):
    shop.bronze("feed", "id LONG")
    shop.land("feed/a.json", jsonl({"id": 1}))
    with monkeypatch.context() as patch:
        patch.setattr(shop, "today", lambda day, today=shop.today: today(day).replace(year=2962))
        assert "2962-05-01, is in the future" in warnings(shop.run())
    assert (
        "`dkops retract bronze_feed --delivery 1`"
        in shop.run(failing=["bronze_feed"])["bronze_feed"].error
    )
    retract(shop, "--delivery", 1)
    retract(shop, "--delivery", 1, "--undo")
    shop.run()
    assert listed(shop)[-1][2:] == ("2026-05-01", "loaded", 1)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ([], 2, "either --file or --delivery"),
        (["--file", "a.json", "--delivery", "1"], 2, "either --file or --delivery"),
        (["--delivery", "7"], 1, "has no delivery 7. `dkops files bronze_feed`"),
        (["--file", "b.json"], 1, 'Did you mean "a.json"'),
    ],
)
def test_a_retraction_that_names_nothing(shop, arguments, status, message):
    shop.bronze("feed", "id LONG")
    shop.land("feed/a.json", jsonl({"id": 1}))
    assert message in shop.cli("retract", "bronze_feed", *arguments, status=status).output


@pytest.mark.spark
def test_nothing_else_in_the_project_stops_a_retraction(shop):
    shop.bronze("feed", "id LONG; n LONG")
    shop.land("feed/a.json", jsonl({"id": 1}))
    shop.run()
    shop.write("governance.yaml", {"access": {"confidential": ["sales"]}})
    grant = {
        "classification": "confidential",
        "permissions": [{"action": "SELECT", "principal": "everyone"}],
    }
    shop.bronze("feed", "id LONG", table=grant, enabled=False)
    shop.write("ingestion/batch/broken.json", "{")
    assert retract(shop, "--file", "a.json")["rows_withdrawn"] == 1


@pytest.mark.spark
@pytest.mark.quick
def test_a_refused_reload_is_a_delivery_of_its_own_until_it_is_mended(shop):
    shop.bronze("feed", "id LONG")
    shop.land("feed/a.json", jsonl({"id": 1}))
    shop.run()
    shop.land("feed/a.json", jsonl({"id": "two"}))
    assert (
        "--delivery 2`"
        in shop.run(day=2, reload="a.json", failing=["bronze_feed"])["bronze_feed"].error
    )
    assert retract(shop, "--file", "a.json", "--dry-run")["rows_withdrawn"] == 0
    shop.land("feed/a.json", jsonl({"id": 2}))
    shop.run(day=2, reload="a.json")
    assert shop.rows("bronze_feed", "id _ingested_date") == [(2, shop.today(1))]

    shop.land("feed/b.json", jsonl({"id": 3}))
    retract(shop, "--file", "b.json")
    shop.land("feed/a.json", jsonl({"id": 3}))
    assert "retracted, so not reloaded" in warnings(shop.run(day=2, reload="*"))
    assert ids(shop) == [2]


@pytest.mark.spark
def test_an_unchanged_file_can_be_retracted_from_the_snapshot_that_it_stops(shop):
    shop.bronze("feed", "id LONG", load_type="full")
    shop.land("feed/a.json", jsonl({"id": -1}))
    shop.run()
    positive = {"checks": [{"name": "positive", "expr": "id > 0", "on_failure": "fail"}]}
    shop.bronze("feed", "id LONG", load_type="full", table=positive)
    shop.land("feed/b.json", jsonl({"id": 2}))
    assert "--delivery 2`" in shop.run(day=2, failing=["bronze_feed"])["bronze_feed"].error
    retract(shop, "--delivery", 2)
    shop.run(day=2)
    assert shop.rows("bronze_feed", "id _ingested_date") == [
        (-1, shop.today(1)),
        (2, shop.today(2)),
    ]


@pytest.mark.spark
def test_neither_a_coincidence_nor_a_lost_ledger_mixes_two_folders(shop):
    def read(path, **options):
        shop.bronze(
            "feed", "id LONG", source={"path": f"{{path.landing}}/{path}", "on_change": "replace"}
        )
        shop.run(**options)
        return ids(shop)

    shop.land("feed/eu/orders.json", jsonl({"id": 1}))
    purged = shop.land("feed/eu/returns.json", "[]")
    read("feed/eu")
    purged.unlink()
    shop.land("feed/eu/orders.json", jsonl({"id": 10}))
    shop.land("feed/us/returns.json", "[]")
    shop.land("feed/us/orders.json", jsonl({"id": 2}))
    assert read("feed") == [2, 10]
    shutil.rmtree(shop.root / ".lake/_checkpoints")
    assert read("feed/eu", full_refresh=True, reload="orders.json") == [2, 10]
