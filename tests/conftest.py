import os

import pytest
from hypothesis import settings

from dkops_assets.engine.conf import small_query_conf
from tests.mesh import Mesh
from tests.support import Shop

pytest.register_assert_rewrite("tests.whole.laws.operating")

os.environ["DAGSTER_DISABLE_TELEMETRY"] = "1"
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
for name in ("DAGSTER_HOME", "DKOPS_ENV", "DATABRICKS_TARGET"):
    os.environ.pop(name, None)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    """One session for all tests, started as the product starts it: on the server of SPARK_REMOTE, if that is set."""
    shop = Shop(tmp_path_factory.mktemp("engine"))
    shop.bronze("makes_it_a_project", "id LONG")
    # The tests' tables are tiny, so Spark is tuned as for a small run.
    conf = small_query_conf(shop.project())
    if "SPARK_REMOTE" not in os.environ:
        conf["spark.driver.extraJavaOptions"] = (
            "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=512m"
        )
    shop.write("dkops.yaml", {"environments": {"local": {"spark": {"conf": conf}}}})
    engine = shop.engine()
    yield engine.spark
    engine.close()


@pytest.fixture
def shop(tmp_path, request):
    return Shop(tmp_path / "shop", lambda: request.getfixturevalue("spark"))


@pytest.fixture
def mesh(tmp_path, monkeypatch):
    for name in ("GITHUB_ACTIONS", "GITHUB_WORKSPACE"):
        monkeypatch.delenv(name, raising=False)
    return Mesh(tmp_path / "mesh")
