"""An environment with `defer_to` is refused wherever it would write over the other's data."""

import json

import pytest

from dkops_assets import load_project
from dkops_assets.engine.conf import build_storage_conf
from dkops_assets.engine.connectors import find_clouds
from dkops_assets.engine.session import Engine
from dkops_assets.errors import ContractError
from dkops_assets.runner.gate import admit


def set_up(shop, dev_paths=(), prod_paths=(), dev=(), prod=()):
    environments = {
        "prod": {"paths": {"lake": "prod", **dict(prod_paths)}, **dict(prod)},
        "dev": {"paths": {"lake": "dev", **dict(dev_paths)}, "defer_to": "prod", **dict(dev)},
    }
    shop.write("dkops.yaml", {"environments": environments, "default_env": "prod"})
    shop.bronze("orders", "id LONG")


def check(shop, status=1):
    return shop.cli("check", "--env", "dev", status=status).output


@pytest.mark.parametrize(
    ("dev_paths", "prod_paths", "mistake"),
    [
        ({"lake": "prod"}, {}, "paths.lake"),
        ({"lake": "prod/dev"}, {}, "paths.lake"),
        ({"lake": "all"}, {"lake": "all/prod"}, "paths.lake"),
        ({"lake": "link"}, {}, "paths.lake"),
        ({"lake": "s3a://b//x/"}, {"lake": "s3://b/x"}, "paths.lake"),
        ({"checkpoint": "state"}, {"checkpoint": "state"}, "paths.checkpoint"),
        ({"ops": "prod/_ops"}, {}, "paths.ops"),
        ({"scratch": "tmp"}, {"scratch": "tmp"}, "paths.scratch"),
    ],
)
def test_a_shared_folder_stops_every_command(shop, dev_paths, prod_paths, mistake):
    set_up(shop, dev_paths, prod_paths)
    (shop.root / "link").symlink_to("prod")
    assert f"environments.dev.{mistake}: " in check(shop)
    for command in (["run"], ["apply"], ["erase", "--resume"], ["maintain", "--purge"]):
        assert "must write nothing there" in shop.cli(*command, "--env", "dev", status=1).output
    assert not (shop.root / "prod").exists()
    shop.cli("check", "--env", "prod")


def test_a_folder_whose_name_only_starts_alike_is_its_own(shop):
    set_up(shop, {"lake": "prod-2"})
    check(shop, status=0)


def test_a_table_needs_a_location_of_its_own(shop):
    set_up(shop)
    shop.bronze("orders", "id LONG", table={"type": "EXTERNAL", "location": f"{shop.root}/t"})
    assert f"location: {shop.root}/t overlaps the table shop.bronze_orders" in check(shop)
    shop.bronze("orders", "id LONG", table={"type": "EXTERNAL", "location": "{path.lake}/t"})
    check(shop, status=0)


def test_a_table_needs_a_name_of_its_own_also_where_a_secret_of_production_is_not_set(shop):
    prod = {"runtime": "databricks", "storage_options": {"secret": "${NOT_SET_HERE}"}}
    set_up(shop, dev={"runtime": "databricks"}, prod=prod)
    assert 'catalog: bronze.shop.orders is a table of "prod" too' in check(shop)
    set_up(shop, dev={"runtime": "databricks", "catalogs": {"bronze": "dev"}}, prod=prod)
    check(shop, status=0)


@pytest.mark.parametrize(
    ("path", "dev_site", "is_shared"),
    [
        ("../site/g.csv", "dev-site", True),
        ("{path.site}/g.csv", "site", True),
        ("{path.site}/g.csv", "prod/files", True),
        ("{path.site}/{column.t}.csv", "site", True),
        ("../site/{column.t}{env}.csv", "dev-site", False),
        ("{path.site}/g.csv", "site/dev", False),
        ("../site/{env}.csv", "dev-site", False),
    ],
)
def test_an_export_needs_a_path_of_its_own(shop, path, dev_site, is_shared):
    set_up(shop, {"site": dev_site}, {"site": "site"})
    shop.gold("g", [], "t STRING", "SELECT 'a' AS t")
    shop.consumer("site", "gold_g", exports=[{"from": "gold_g", "format": "csv", "path": path}])
    found = shop.cli("check", "--env", "dev", "--json", status=int(is_shared)).stdout
    assert ("exports[0].path" in json.dumps(json.loads(found))) == is_shared
    if is_shared:
        engine = Engine(load_project(shop.root, "dev"))
        with pytest.raises(ContractError, match="must write nothing there"):
            admit(engine, engine.project.consumer("site"))


def test_spark_reaches_productions_cloud_with_the_deferring_environments_keys(shop, monkeypatch):
    monkeypatch.setenv("PROD_BUCKET", "hidden-bucket")
    options = {"key": "reader", "secret": "reader-hush", "endpoint_url": "http://127.0.0.1:9"}
    set_up(
        shop,
        prod_paths={"lake": "s3://${PROD_BUCKET}", "landing": "gs://landing"},
        dev={"storage_options": options},
        prod={"storage_options": {"key": "writer", "secret": "${NOT_SET_HERE}"}},
    )
    project = load_project(shop.root, "dev")
    assert find_clouds(project) == ["aws"]
    assert build_storage_conf(project)["fs.s3a.access.key"] == "reader"
    assert project.settings.redact("s3://hidden-bucket") == "s3://${PROD_BUCKET}"
