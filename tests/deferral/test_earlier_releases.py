"""A production lake that an earlier release wrote is read as it is, and never upgraded from dev."""

import tarfile
from pathlib import Path

import pytest

from tests.deferral.environments import Dev
from tests.support import Shop

pytestmark = [pytest.mark.spark, pytest.mark.long]


@pytest.mark.parametrize("name", ["lake-format-1", "lake-format-2"])
def test_dev_gives_the_rows_of_an_earlier_releases_lake(shop, tmp_path, name):
    with tarfile.open(Path(__file__).parent.parent / "fixtures" / f"{name}.tar.gz") as archive:
        archive.extractall(tmp_path / "stored", filter="data")
    stored = Shop(tmp_path / "stored/shop", shop.spark)
    # This consumer's path is the same in every environment, so dev could not write its file.
    (stored.root / "consumers/site.yaml").unlink(missing_ok=True)
    dev = Dev(stored)
    before = dev.read_production()
    dev.run(day=2)
    assert dev.read_production() == before
    assert dev.rows("silver_orders", "id n") == stored.rows("silver_orders", "id n")
    assert dev.rows("gold_total", "n") == stored.rows("gold_total", "n")
    stored.run(day=2)
    dev.run(day=2)
    assert not dev.list_built() and not dev.list_stored()
