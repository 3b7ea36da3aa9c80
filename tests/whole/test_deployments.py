"""The example gives the same Gold wherever it runs, with nothing changed but its environment."""

import json
import shutil
import subprocess
import sys
from collections import Counter

import pytest
import yaml

from dkops_assets.storage.files import Storage
from tests.servers import connect_server, s3_server, standalone_cluster
from tests.support import REPOSITORY, Shop, read_table

pytestmark = pytest.mark.integration

SMALL_CLUSTER = {
    "spark.sql.shuffle.partitions": "2",
    "spark.databricks.delta.snapshotPartitions": "1",
}


def example(folder):
    shutil.copytree(
        REPOSITORY / "contracts", folder, ignore=shutil.ignore_patterns(".*", "__pycache__")
    )
    return Shop(folder)


def deploy(shop, **settings):
    project = yaml.safe_load((shop.root / "dkops.yaml").read_text())
    project["environments"]["local"] |= settings
    shop.write("dkops.yaml", project)


def run(shop):
    done = shop.command("run", "--json", "--date", "2026-03-01")
    return {asset["status"] for asset in json.loads(done.stdout)["assets"]}


def gold(shop):
    project = shop.project()
    storage = Storage(project.settings.environment.storage_options)
    places = {
        entity.name: entity.place.location
        for entity in project.graph.entities.values()
        if entity.tier == "gold"
    }
    return {
        name: Counter(map(repr, read_table(at, storage.delta_options(at))))
        for name, at in places.items()
    }


@pytest.fixture(scope="module")
def local_gold(tmp_path_factory):
    shop = example(tmp_path_factory.mktemp("local") / "contracts")
    assert run(shop) == {"written"}
    tables = gold(shop)
    assert tables
    assert all(tables.values())
    return tables


@pytest.fixture
def shop(tmp_path):
    return example(tmp_path / "contracts")


@pytest.mark.long
def test_through_spark_connect(shop, tmp_path, local_gold, monkeypatch):
    with connect_server(tmp_path / "server", "right-hush") as port:
        deploy(shop, spark={"remote": f"sc://localhost:{port}/;token=${{TOKEN}}"})
        monkeypatch.setenv("JAVA_HOME", str(tmp_path / "no-java"))
        monkeypatch.setenv("TOKEN", "right-hush")
        refused = shop.command("run", status=1, env={"TOKEN": "wrong-hush"})
        assert "refused the login" in refused.stdout + refused.stderr
        assert "wrong-hush" not in refused.stdout + refused.stderr
        assert not any(gold(shop).values())
        assert run(shop) == {"written"}
    assert gold(shop) == local_gold


@pytest.mark.long
def test_on_executors_in_other_processes(shop, tmp_path, local_gold):
    with standalone_cluster(tmp_path / "cluster") as master:
        deploy(shop, spark={"master": master, "conf": SMALL_CLUSTER})
        assert run(shop) == {"written"}
    [log] = tmp_path.glob("cluster/work/*/*/stderr")
    assert "Finished task" in log.read_text()
    assert gold(shop) == local_gold


@pytest.mark.long
def test_with_landing_and_lake_on_s3(shop, tmp_path, local_gold):
    with s3_server(tmp_path / "s3") as s3:
        landing = shop.root / "landing"
        for file in landing.glob("*/*"):
            s3.put(f"landing/{file.relative_to(landing)}", file.read_bytes())
        # The same event again changes no Gold. These names put the real delivery past a listing's
        # first page.
        event = (landing / "orders/2026-03-01.json").read_bytes().splitlines()[0]
        for number in range(1100):
            s3.put(f"landing/orders/0-{number}.json", event)
        shutil.rmtree(landing)
        paths = {
            "landing": "s3://lake/landing",
            "lake": "s3://lake/tables",
            "site": "s3://lake/site",
        }
        deploy(shop, paths=paths, storage_options=s3.options)

        assert run(shop) == {"written"}
        assert gold(shop) == local_gold
        location = shop.location("bronze_orders_raw")
        loaded = read_table(location, Storage(s3.options).delta_options(location))
        assert len({row["_source_file"] for row in loaded}) == 1101
        assert run(shop) == {"unchanged"}
    kept = [path for path in shop.root.rglob("*") if path.is_file() and path.name != "dkops.yaml"]
    assert [path for path in kept if s3.options["secret"].encode() in path.read_bytes()] == []


COUNT_BY_NAME = """
import json, sys
from dkops_assets import load_project
from dkops_assets.engine.session import Engine
engine = Engine(load_project(sys.argv[1]))
gold = [entity for entity in engine.project.graph.entities.values() if entity.tier == "gold"]
names = {entity.name: ".".join(entity.place.name) for entity in gold}
print(json.dumps({entity: engine.spark.table(name).count() for entity, name in names.items()}))
engine.close()
"""


@pytest.mark.long
def test_with_a_catalog_that_a_second_process_sees(shop, local_gold):
    catalogs = dict.fromkeys(("bronze", "silver", "gold"), "spark_catalog")
    deploy(
        shop,
        use_catalog=True,
        catalogs=catalogs,
        spark={"conf": {"spark.sql.catalogImplementation": "hive"}},
    )
    assert run(shop) == {"written"}
    assert gold(shop) == local_gold
    counted = subprocess.run(
        [sys.executable, "-c", COUNT_BY_NAME, shop.root], stdout=subprocess.PIPE, check=True
    )
    assert json.loads(counted.stdout) == {name: rows.total() for name, rows in local_gold.items()}
