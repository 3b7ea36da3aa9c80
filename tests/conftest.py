"""The fixtures that all tests share, and the rules by which tests are sorted into suites."""

import os
import shutil

import pytest
from hypothesis import settings

from dkops_assets.engine.conf import build_small_query_conf
from tests.mesh import Mesh
from tests.support import Shop

pytest.register_assert_rewrite("tests.whole.laws.operating")

os.environ["DAGSTER_DISABLE_TELEMETRY"] = "1"
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
for name in ("DAGSTER_HOME", "DKOPS_ENV", "DATABRICKS_TARGET"):
    os.environ.pop(name, None)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--user-settings",
        action="store_true",
        help="Start Spark as a user's run on large tables does, and not tuned for tiny ones.",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "spark" in item.fixturenames:
            item.add_marker("spark")


@pytest.fixture(scope="session")
def spark(tmp_path_factory, pytestconfig):
    """One session for all tests: on the server of SPARK_REMOTE, if that is set."""
    shop = Shop(tmp_path_factory.mktemp("engine"))
    shop.bronze("makes_it_a_project", "id LONG")
    if not pytestconfig.getoption("--user-settings"):
        conf = build_small_query_conf(shop.project())
        if "SPARK_REMOTE" not in os.environ:
            quick_compiler = "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=512m"
            conf["spark.driver.extraJavaOptions"] = quick_compiler
        shop.write("dkops.yaml", {"environments": {"local": {"spark": {"conf": conf}}}})
    engine = shop.engine()
    yield engine.spark
    engine.close()


@pytest.fixture
def shop(tmp_path, request):
    """An empty project, which starts the shared session when it first runs."""

    def start_spark():
        markers = {marker.name for marker in request.node.iter_markers()}
        if markers.isdisjoint({"spark", "integration", "long"}):
            pytest.fail("This test starts Spark. Mark it with @pytest.mark.spark.")
        return request.getfixturevalue("spark")

    return Shop(tmp_path / "shop", start_spark)


@pytest.fixture
def mesh(tmp_path, monkeypatch):
    for name in ("GITHUB_ACTIONS", "GITHUB_WORKSPACE"):
        monkeypatch.delenv(name, raising=False)
    return Mesh(tmp_path / "mesh")


@pytest.fixture(scope="module")
def chromium():
    """A real browser, for the pages of the map and the report."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        yield browser
        browser.close()
