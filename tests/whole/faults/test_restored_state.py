"""State that is older than its tables, lost, or another environment's."""

import json
import shutil

import pytest

from dkops_assets import load_project
from dkops_assets.runner.flow_run import FlowRun
from dkops_assets.tables.write import Transaction
from tests.support import jsonl


def restorer(shop):
    folder = shop.root / ".lake/_checkpoints"
    backup = shutil.copytree(folder, shop.root.with_name("backup"))

    def restore():
        shutil.rmtree(folder)
        shutil.copytree(backup, folder)

    return restore


@pytest.mark.spark
def test_a_restored_checkpoint_loses_doubles_and_revives_nothing(shop):
    shop.bronze("feed", "id LONG")
    shop.silver("feed", "bronze_feed", "id LONG")
    shop.land("feed/1.json", jsonl({"id": 1}))
    shop.run()
    restore = restorer(shop)
    shop.land("feed/2.json", jsonl({"id": 2}))
    shop.cli("retract", "bronze_feed", "--file", "1.json")
    shop.run()
    restore()
    shop.land("feed/3.json", jsonl({"id": 3}))

    error = shop.run("bronze_feed", failing=["bronze_feed"])["bronze_feed"].error
    assert "`dkops run --select bronze_feed --full-refresh`" in error
    assert shop.run("bronze_feed", full_refresh=True)["bronze_feed"].rows_written == 1
    assert [outcome.warnings for outcome in shop.run().values()] == [[], []]
    assert shop.rows("bronze_feed", "id") == shop.rows("silver_feed", "id") == [(2,), (3,)]


@pytest.mark.spark
def test_a_batch_that_only_the_quarantine_shows_counts_too(shop):
    shop.bronze("feed", "id LONG", on_invalid="quarantine")
    shop.run()
    restore = restorer(shop)
    archived = shop.land("feed/1.json", jsonl({"id": "one"}))
    shop.land("feed/2.json", jsonl({"id": "two"}))
    shop.run()
    archived.unlink()
    restore()
    assert "--full-refresh" in shop.run(failing=["bronze_feed"])["bronze_feed"].error
    shop.run(full_refresh=True)
    assert sorted(json.loads(row["_record"])["id"] for row in shop.quarantine("bronze_feed")) == [
        "one",
        "two",
    ]


@pytest.mark.spark
def test_a_commit_that_delta_skips_does_not_count(shop, monkeypatch):
    shop.bronze("feed", "id LONG")
    for id in (1, 2):
        shop.land(f"feed/{id}.json", jsonl({"id": id}))
        shop.run()
    shop.land("feed/3.json", jsonl({"id": 3}))
    with monkeypatch.context() as patch:
        patch.setattr(FlowRun, "_transaction", lambda run: Transaction(run.state.generation, 1))
        assert (
            "does not show in the table's log"
            in shop.run(failing=["bronze_feed"])["bronze_feed"].error
        )
    shop.run()
    assert shop.rows("bronze_feed", "id") == [(1,), (2,), (3,)]


def run_in(shop, monkeypatch, env, **options):
    with monkeypatch.context() as patch:
        patch.setattr(shop, "project", lambda: load_project(shop.root, env))
        return shop.run(**options)["bronze_feed"]


@pytest.mark.spark
def test_another_environment_neither_writes_nor_moves_the_table(shop, monkeypatch):
    def environments(**dev):
        listed = {
            "prod": {"paths": {"landing": "landing/prod"}},
            "dev": {"paths": {"landing": "landing/dev"} | dev},
        }
        shop.write("dkops.yaml", {"environments": listed, "default_env": "prod"})

    environments()
    shop.bronze("feed", "id LONG")
    shop.land("prod/feed/a.json", jsonl({"id": 1}))
    shop.land("dev/feed/b.json", jsonl({"id": 999}))
    shop.run()
    for paths in (
        {},
        {"checkpoint": "dev_state"},
        {"lake": "dev_lake", "checkpoint": ".lake/_checkpoints"},
    ):
        environments(**paths)
        error = run_in(shop, monkeypatch, "dev", failing=["bronze_feed"], full_refresh=True).error
        assert 'belongs to the environment "prod", and "dev" would' in error
    assert (
        "prod"
        in shop.cli("retract", "bronze_feed", "--file", "a.json", "--env", "dev", status=1).output
    )

    environments(landing="landing/prod")
    assert run_in(shop, monkeypatch, "dev").status == "unchanged"
    shutil.copytree(shop.root / ".lake", shop.root / "copy")
    environments(lake="copy")
    assert run_in(shop, monkeypatch, "dev").row_count == 2
    assert (shop.run()["bronze_feed"].status, shop.rows("bronze_feed", "id")) == (
        "unchanged",
        [(1,)],
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 99}, "newer dkops-assets"),
        ({"cursor": {"kind": "ledger/2", "batch": "x"}}, "cursor.ledger/2.batch"),
    ],
)
def test_state_that_cannot_be_used_says_why(shop, change, message):
    shop.bronze("feed", "id LONG")
    shop.land("feed/a.json", jsonl({"id": 1}))
    shop.cli("retract", "bronze_feed", "--file", "a.json")
    [file] = shop.root.glob(".lake/_checkpoints/*/*/state.json")
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    assert message in shop.cli("files", "bronze_feed", status=1).output


def test_state_keeps_a_name_that_is_not_valid_text(shop):
    shop.bronze("feed", "id LONG")
    shop.land("feed/caf\udce9.json", jsonl({"id": 1}))
    shop.cli("retract", "bronze_feed", "--file", "caf*", "--json")
    [delivery] = json.loads(shop.cli("files", "bronze_feed", "--json").stdout)
    assert (delivery["file"], delivery["state"]) == ("caf\udce9.json", "retracted")


@pytest.mark.spark
def test_readers_notice_a_table_that_was_restored_with_its_state(shop):
    shop.bronze("feed", "id LONG")
    shop.silver("feed", "bronze_feed", "id LONG")
    shop.gold("total", ["bronze_feed"], "n LONG", "SELECT sum(id) AS n FROM bronze_feed")
    shop.land("feed/1.json", jsonl({"id": 1}))
    shop.run()
    folders = [shop.root / ".lake/shop/bronze", shop.root / ".lake/_checkpoints/shop/bronze_feed"]
    backups = [shutil.copytree(folder, shop.root.with_name(folder.name)) for folder in folders]
    shop.land("feed/2.json", jsonl({"id": 2}))
    shop.run()
    for folder, backup in zip(folders, backups, strict=True):
        shutil.rmtree(folder)
        shutil.copytree(backup, folder)
    shop.land("feed/3.json", jsonl({"id": 3}))
    shop.run()
    assert (shop.rows("silver_feed", "id"), shop.rows("gold_total", "n")) == (
        [(1,), (2,), (3,)],
        [(6,)],
    )


@pytest.mark.spark
def test_a_lost_checkpoint_revives_no_deleted_key(shop):
    shop.bronze("feed", "id LONG", load_type="full")
    shop.silver("feed", "bronze_feed", "id LONG", delete_missing=True)
    for day, ids in enumerate(([1, 2, 3, 4], [1, 2, 3], [1, 2]), 1):
        shop.land("feed/all.json", jsonl(*({"id": id} for id in ids)))
        if day == 3:
            shop.land("feed/rest.json.part", "")
        shop.run("bronze_feed", day=day)
    shop.run("silver_feed")
    shutil.rmtree(shop.root / ".lake/_checkpoints")
    assert (
        "bronze_feed --full-refresh"
        in shop.run("silver_feed", failing=["silver_feed"])["silver_feed"].error
    )
    shop.run("bronze_feed", day=3, full_refresh=True)
    shop.run("silver_feed")
    assert shop.rows("silver_feed", "id") == [(1,), (2,), (3,)]
