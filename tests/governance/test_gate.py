"""Every way to change a table or an export meets governance and the environment's ownership."""

import json
import shutil
import tarfile
from pathlib import Path

import pytest

from dkops_assets import ContractError, StateError, TableWriter, load_project
from dkops_assets.engine.session import Engine
from dkops_assets.runner.gate import admit
from tests.support import Shop, columns, jsonl, read_table

PEOPLE = [{"name": "customer", "type": "STRING", "subject": "customer"}, *columns("city STRING")]
BREACH = {
    "classification": "confidential",
    "permissions": [{"action": "SELECT", "principal": "everyone"}],
}


def environments(shop, default="prod", **others):
    listed = {"prod": {}} | {name: {"paths": paths} for name, paths in others.items()}
    shop.write("dkops.yaml", {"environments": listed, "default_env": default})


def people(shop, **table):
    shop.write(
        "governance.yaml", {"access": {"confidential": ["sales"]}, "rules": {"layer_order": "off"}}
    )
    shop.bronze("people", PEOPLE, table=table)
    shop.gold("count", ["bronze_people"], "n LONG", "SELECT count(*) AS n FROM bronze_people")
    shop.consumer(
        "site",
        "gold_count",
        exports=[{"from": "gold_count", "format": "json", "path": "../site/n.json"}],
    )


def published(shop):
    return json.loads((shop.root / "site/n.json").read_text())


def lake(shop):
    files = (
        path
        for path in (shop.root / ".lake").rglob("*")
        if path.is_file() and "_locks" not in path.parts
    )
    return {path: path.read_bytes() for path in files}


@pytest.fixture(scope="module")
def written(tmp_path_factory, spark):
    shop = Shop(tmp_path_factory.mktemp("gate") / "shop", lambda: spark)
    environments(shop)
    people(shop)
    shop.table("silver", "notes", "id LONG")
    shop.land(
        "people/a.json",
        jsonl({"customer": "ana", "city": "Lima"}, {"customer": "bo", "city": "Quito"}),
    )
    shop.run()
    TableWriter(spark, shop.project(), "silver_notes").append(spark.range(2))
    return shop


@pytest.fixture
def prod(written, shop):
    """A copy of a lake that `prod` wrote, and has run since it was copied."""
    shutil.copytree(written.root, shop.root, dirs_exist_ok=True)
    shop.clock = written.clock
    shop.run()
    return shop


def forget_owners(shop):
    """Leave the lake as a release did that recorded no owner."""
    for path in shop.root.rglob("owner.json"):
        path.unlink()


@pytest.mark.parametrize("is_recorded", [True, False])
@pytest.mark.parametrize("checkpoint", [{}, {"checkpoint": "dev_state"}])
def test_another_environment_changes_nothing_by_any_way(prod, spark, checkpoint, is_recorded):
    environments(prod, "dev", dev={"landing": "dev_landing"} | checkpoint)
    prod.gold(
        "count", ["bronze_people"], "n LONG", "SELECT count(*) * 1000 AS n FROM bronze_people"
    )
    if not is_recorded:
        forget_owners(prod)
    before = lake(prod)

    names = ["bronze_people", "gold_count"]
    refusals = [
        outcome.error for outcome in prod.run(*names, failing=names, full_refresh=True).values()
    ]
    commands = (
        "erase customer ana",
        "retract bronze_people --file a.json",
        "apply",
        "maintain",
        "maintain --purge",
    )
    refusals += [prod.cli(*command.split(), status=1).output for command in commands]
    with pytest.raises(StateError) as raised:
        TableWriter(spark, prod.project(), "silver_notes").overwrite(spark.range(0))

    for refusal in (*refusals, str(raised.value)):
        assert 'belongs to the environment "prod"' in refusal
    assert lake(prod) == before


@pytest.mark.spark
def test_another_environment_of_the_lake_exports_only_to_a_place_of_its_own(prod):
    environments(prod, "dev", dev={"landing": "dev_landing"})
    prod.consumer(
        "site",
        "gold_count",
        exports=[{"from": "gold_count", "format": "csv", "path": "../site/n.json"}],
    )
    assert '"prod"' in prod.run("site", failing=["site"], full_refresh=True)["site"].error
    prod.consumer(
        "site",
        "gold_count",
        exports=[{"from": "gold_count", "format": "csv", "path": "../{env}/n.csv"}],
    )
    prod.run("site")
    assert (published(prod), (prod.root / "dev/n.csv").read_text()) == ([{"n": 2}], "n\n2\n")


@pytest.mark.spark
def test_an_environment_with_the_same_paths_shares_the_table_and_does_not_take_it(prod):
    environments(prod, "twin", twin={})
    assert prod.run("gold_count")["gold_count"].status == "unchanged"
    environments(prod, "twin", twin={"landing": "elsewhere"})
    prod.run("gold_count", failing=["gold_count"])


@pytest.mark.spark
def test_sources_that_differ_by_the_environments_name_are_not_the_same_paths(prod):
    environments(prod, "dev", dev={})
    prod.bronze("people", PEOPLE, source={"path": "{path.landing}/{env}"})
    prod.run("gold_count", failing=["gold_count"])


@pytest.mark.spark
def test_a_renamed_environment_keeps_its_tables_by_their_paths(prod):
    def only(name, **paths):
        prod.write("dkops.yaml", {"environments": {name: {"paths": paths}}})

    only("live", landing="elsewhere")
    assert "was renamed" in prod.run("gold_count", failing=["gold_count"])["gold_count"].error
    only("live")
    prod.run("gold_count")
    only("live", landing="elsewhere")
    prod.run("gold_count")


def export_as_csv(shop, path="../site/n.json"):
    shop.consumer(
        "site", "gold_count", exports=[{"from": "gold_count", "format": "csv", "path": path}]
    )


@pytest.mark.long
def test_a_renamed_environment_keeps_its_exported_files(prod):
    prod.write("dkops.yaml", {"environments": {"live": {}}})
    export_as_csv(prod)
    prod.run("site")
    assert (prod.root / "site/n.json").read_text() == "n\n2\n"
    assert [path.name for path in prod.root.rglob("published.*")] == ["published.live.json"]


@pytest.mark.long
def test_the_files_of_an_unlisted_environment_stay_if_it_had_other_paths(prod):
    prod.write("dkops.yaml", {"environments": {"dev": {"paths": {"landing": "dev_landing"}}}})
    export_as_csv(prod)
    prod.run("site", failing=["site"])
    prod.write("dkops.yaml", {"environments": {"dev": {}}})
    export_as_csv(prod, "../dev/n.csv")
    prod.run("site")
    assert published(prod) == [{"n": 2}]


@pytest.mark.long
def test_our_own_file_is_rewritten_without_reading_another_environments_lake(prod):
    environments(prod, dev={"lake": "dev_lake"})
    prod.write("dev_lake/_checkpoints/shop/consumers/site/published.dev.json", "cannot be read")
    export_as_csv(prod)
    prod.run("site")
    assert (prod.root / "site/n.json").read_text() == "n\n2\n"


@pytest.mark.spark
def test_a_table_is_handed_over_as_the_message_says(prod):
    environments(prod, "dev", dev={"landing": "dev_landing"})
    error = prod.run("gold_count", failing=["gold_count"])["gold_count"].error
    content, _, path = error.partition("instead, write ")[2].removesuffix(".").partition(" to ")
    prod.write(path, content)
    prod.run("gold_count")
    environments(prod, "prod", dev={"landing": "dev_landing"})
    assert '"dev"' in prod.run("gold_count", failing=["gold_count"])["gold_count"].error


@pytest.mark.spark
def test_a_renamed_table_is_not_moved_by_another_environment(prod):
    environments(prod, "dev", dev={"landing": "dev_landing"})
    settings = prod.root / "flows/gold/count/settings.yaml"
    settings.write_text(settings.read_text().replace("gold_count", "gold_total"))
    assert '"prod"' in prod.run("gold_total", failing=["gold_total"])["gold_total"].error


def test_a_run_that_wrote_no_table_claims_none(shop):
    environments(shop, "dev", dev={"landing": "dev_landing"})
    shop.bronze("people", PEOPLE)
    shop.cli("maintain")
    environments(shop, "prod", dev={"landing": "dev_landing"})
    shop.cli("maintain")


def test_the_writer_raises_on_a_governance_error(shop, spark):
    shop.write("governance.yaml", {"access": {"confidential": ["sales"]}})
    shop.table("silver", "people", "id LONG", **BREACH)
    for dry_run in (True, False):
        with pytest.raises(ContractError, match="everyone"):
            TableWriter(spark, shop.project(), "silver_people", dry_run=dry_run).append(
                spark.range(2)
            )
    assert shop.records("silver_people") == []
    assert [row["status"] for row in read_table(shop.root / ".lake/_ops/control")] == ["FAILED"]


@pytest.mark.spark
def test_a_breach_stops_runs_and_exports_but_not_a_retraction(prod):
    people(prod, **BREACH)
    prod.run(failing=["bronze_people", "gold_count", "site"])
    prod.cli("retract", "bronze_people", "--file", "a.json")
    assert prod.records("bronze_people") == []


@pytest.mark.long
def test_an_erasure_under_a_breach_removes_rows_loads_nothing_and_can_be_finished(prod):
    people(prod, **BREACH)
    told = prod.cli("erase", "customer", "ana", status=1).output
    assert "everyone" in told and "consumers/site" in told
    assert (prod.rows("bronze_people", "customer"), published(prod)) == ([("bo",)], [{"n": 2}])
    people(prod)
    prod.cli("erase", "--resume")
    assert published(prod) == [{"n": 1}]


@pytest.mark.parametrize("owner", ["local", "renamed"])
def test_a_lake_of_format_2_is_kept_from_another_environment(tmp_path, owner):
    with tarfile.open(Path(__file__).parent.parent / "fixtures/lake-format-2.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    stored = Shop(tmp_path / "shop")
    listed = {owner: {}, "dev": {"paths": {"landing": "landing/dev"}}}
    stored.write("dkops.yaml", {"environments": listed, "default_env": "dev"})
    names = ["bronze_orders", "silver_orders", "gold_total"]
    for outcome in stored.run(*names, failing=names).values():
        assert f'belongs to the environment "{owner}"' in outcome.error
    engine = Engine(load_project(stored.root, owner))
    for name in names:
        admit(engine, engine.project.entity(name))
