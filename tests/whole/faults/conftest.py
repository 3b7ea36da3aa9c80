"""A project that waits for its second run, and what that run leaves if nothing disturbs it."""

import pytest

from tests.support import Shop
from tests.whole.faults.harness import contents, copy_of, first_delivery, second_delivery


@pytest.fixture(scope="session")
def waiting(tmp_path_factory, spark):
    """A project that has loaded its first delivery, with the second in Landing.

    Tests work on copies.
    """
    shop = Shop(tmp_path_factory.mktemp("waiting") / "shop", lambda: spark)
    first_delivery(shop)
    shop.run()
    second_delivery(shop)
    return shop


@pytest.fixture(scope="session")
def undisturbed(tmp_path_factory, waiting):
    """What the lake holds after a second run without any fault."""
    shop = copy_of(waiting, tmp_path_factory.mktemp("undisturbed") / "shop")
    shop.run()
    assert shop.rows("silver_orders", "id n") == [(1, 1), (4, 16), (7, 32)]
    assert [len(shop.quarantine(name)) for name in ("bronze_orders", "silver_orders")] == [1, 1]
    return contents(shop)


@pytest.fixture
def victim(waiting, tmp_path):
    """A copy of the waiting project, which the test may damage."""
    return copy_of(waiting, tmp_path / "shop")
