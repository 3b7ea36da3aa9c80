"""An erasure names the exported files that no run reaches, and a purge waits for an export."""

import json
import shutil
import threading

import pytest

from dkops_assets.background import in_background
from dkops_assets.operations.erasure import purge
from dkops_assets.runner.export_run import PublishRun
from dkops_assets.state.run_options import RunOptions
from dkops_assets.tables.staging import scratch_staging
from tests.support import Shop, jsonl

pytestmark = pytest.mark.spark


PEOPLE = [{"name": "customer", "type": "STRING", "subject": "customer"}]


def export(shop, source="gold_people", path="../site/people.json"):
    shop.consumer("site", source, exports=[{"from": source, "format": "json", "path": path}])


@pytest.fixture(scope="module")
def written(tmp_path_factory, spark):
    shop = Shop(tmp_path_factory.mktemp("leftovers") / "shop", lambda: spark)
    shop.bronze("people", PEOPLE)
    shop.gold("people", ["bronze_people"], "customer STRING", "SELECT customer FROM bronze_people")
    shop.gold("one", [], "n LONG", "SELECT 1L AS n")
    export(shop)
    shop.land("people/a.json", jsonl({"customer": "ana"}, {"customer": "bo"}))
    shop.run()
    return shop


@pytest.fixture
def site(written, shop):
    shutil.copytree(written.root, shop.root, dirs_exist_ok=True)
    return shop.root / "site/people.json"


def test_the_files_of_a_removed_consumer_fail_an_erasure_until_they_are_deleted(shop, site):
    (shop.root / "consumers/site.yaml").unlink()
    told = shop.cli("erase", "customer", "ana", status=1).output
    assert str(site) in told and "Their export was removed" in told
    site.unlink()
    shop.cli("erase", "--resume")


@pytest.mark.long
def test_an_export_that_was_edited_to_read_another_table_is_erased_from(shop, site):
    export(shop, "gold_one")
    shop.cli("erase", "customer", "ana")
    assert json.loads(site.read_text()) == [{"n": 1}]


@pytest.mark.long
def test_a_file_that_was_edited_and_left_fails_an_erasure(shop, site):
    site.write_text(site.read_text() + "\n")
    export(shop, path="../site/new.json")
    shop.run("site")
    assert str(site) in shop.cli("erase", "customer", "ana", status=1).output


@pytest.mark.long
def test_the_files_of_another_environment_fail_an_erasure_until_it_exports_again(shop, site):
    shop.write("dkops.yaml", {"environments": {"local": {}, "stage": {}}, "default_env": "local"})
    export(shop, path="../site/{env}.json")
    shop.cli("run", "--select", "site", "--env", "stage")
    assert "--env stage" in shop.cli("erase", "customer", "ana", status=1).output
    shop.cli("run", "--select", "site", "--env", "stage")
    shop.cli("erase", "--resume")
    assert json.loads((shop.root / "site/stage.json").read_text()) == [{"customer": "bo"}]


def test_an_export_whose_input_was_never_run_fails_and_names_the_run(shop):
    shop.gold("one", [], "n LONG", "SELECT 1L AS n")
    export(shop, "gold_one")
    assert "`dkops run --select +site`" in shop.run("site", failing=["site"])["site"].error
    shop.cli("run", "--select", "+shop.consumers/site")
    assert json.loads((shop.root / "site/people.json").read_text()) == [{"n": 1}]


@pytest.mark.parametrize("user", ["export", "diff"])
def test_a_purge_waits_for_the_space_that_it_cleans(shop, site, monkeypatch, user):
    engine, is_cleaning, clear_scratch = shop.engine(), threading.Event(), purge.clear_scratch
    monkeypatch.setattr(
        purge, "clear_scratch", lambda engine: is_cleaning.set() or clear_scratch(engine)
    )
    run = PublishRun(engine, engine.project.consumer("site"), RunOptions.of_today())
    holding = run.opened() if user == "export" else scratch_staging(engine)
    with holding as staging, (staging or run._staging).temporary_local_folder() as folder:
        purging = in_background(
            lambda: purge.purge_all(shop.engine(), [engine.project.entity("gold_people")], str)
        )
        assert is_cleaning.wait(120)
        with pytest.raises(TimeoutError):
            purging.result(0.3)
        assert folder.is_dir()
    assert not purging.result(120).errors
