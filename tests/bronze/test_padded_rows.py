"""A key that was stored with the space after its separator never becomes a second key."""

import os
import shutil
import time

import pytest

from dkops_assets.bronze import feed_load
from dkops_assets.bronze.ledger import padded_rows
from dkops_assets.engine.session import Engine
from dkops_assets.graph import subjects
from dkops_assets.runner.preparation import erased_rows
from dkops_assets.state.erasures import ErasureFindings
from dkops_assets.validation.erasure_list import ErasureList, save_erasure_list
from tests.support import Shop, columns, said

SPEC = "city STRING; customer STRING"
OLD = 'city, customer\nLima, C-1\nQuito, "C, 2"\n'
NEW = "city, customer\nCusco, C-1\n"
MARKED = [*columns("city STRING"), {"name": "customer", "type": "STRING", "subject": "customer"}]
KEEP = {"options": {"ignoreLeadingWhiteSpace": False}}


@pytest.fixture
def feed(tmp_path, monkeypatch):
    """A project in which any use of Spark fails the test."""
    monkeypatch.delenv("SPARK_REMOTE", raising=False)
    monkeypatch.setattr(Engine, "spark", property(lambda _: pytest.fail("Spark was used.")))
    return Shop(tmp_path / "feed")


def load_as_released(shop, files, spec=SPEC, source=(), **keys):
    """Load files as earlier releases read them, and leave a contract that has no such option."""
    shop.bronze("f", spec, "csv", dict(source) | KEEP, **keys)
    for name, content in files.items():
        shop.land(f"f/{name}", content)
    shop.run()
    shop.bronze("f", spec, "csv", source, **keys)


def stop(shop, day=2, **options):
    """Run, assert that the load stops with the table unchanged, and return what it says."""
    version = shop.delta("bronze_f").version()
    told = said(shop.run("bronze_f", day=day, failing=["bronze_f"], **options)["bronze_f"])
    assert shop.delta("bronze_f").version() == version
    assert '"ignoreLeadingWhiteSpace": false' in told and "--reload" in told and "C-1" not in told
    return told


def customers(shop):
    return [customer for (customer,) in shop.rows("bronze_f", "customer")]


def test_a_reload_takes_the_waiting_file_along(feed, monkeypatch):
    load_as_released(feed, {"1.csv": OLD, "2.csv": OLD + "Ica, C-3\n"})
    feed.land("f/3.csv", NEW)
    assert "in customer" in stop(feed)
    stop(feed, reload="1.csv")

    monkeypatch.setattr(feed_load, "MAX_BATCH_BYTES", 1)
    feed.run(day=2, reload="*")
    assert customers(feed) == ["C, 2", "C, 2", "C-1", "C-1", "C-1", "C-3"]

    monkeypatch.delattr(padded_rows, "_StaleSearch")
    feed.land("f/4.csv", NEW + "Ica, C-4\n")
    feed.run(day=2)


@pytest.mark.parametrize("keys", [{}, {"load_type": "streaming"}])
def test_the_option_keeps_the_old_reading_for_as_long_as_it_is_set(feed, keys):
    load_as_released(feed, {"1.csv": OLD}, **keys)
    feed.land("f/2.csv", NEW)
    stop(feed)
    feed.bronze("f", SPEC, "csv", KEEP, **keys)
    feed.run(day=2)
    assert customers(feed) == [" C-1", " C-1", "C, 2"]


def test_rows_that_the_option_adds_to_a_clean_table_count(feed):
    feed.bronze("f", SPEC, "csv")
    feed.land("f/0.csv", NEW)
    feed.run()
    load_as_released(feed, {"1.csv": OLD})
    feed.land("f/2.csv", NEW + "Ica, C-4\n")
    stop(feed)


@pytest.mark.parametrize(
    ("old", "spec", "new"),
    [
        ("customer | n\nC-1 | 1\n", "customer STRING; n INT", "customer | n\nC-1 | 2\n"),
        (OLD, "city STRING", NEW),
    ],
    ids=["trailing", "rescued"],
)
def test_other_padded_values(feed, old, spec, new):
    load_as_released(feed, {"1.csv": old}, spec)
    feed.land("f/2.csv", new)
    stop(feed)
    feed.run(day=2, reload="*")


@pytest.mark.parametrize(
    ("old", "stays"),
    [
        ("city, customer\nLima,C-1\n", False),
        ("city,customer\nLima, C-1\n", True),
        ('city, customer\nLima, " C-1"\n', True),
        ("city,customer\nLima, C-1\nIca,C-2\n", False),
        ("city,customer\n Lima,C-1\n", False),
    ],
)
def test_spaces_that_are_data_stop_nothing(feed, old, stays):
    load_as_released(feed, {"1.csv": old})
    if not stays:
        (feed.root / "landing/f/1.csv").unlink()
    feed.land("f/2.csv", NEW)
    feed.run(day=2)


def test_a_file_that_left_landing_is_put_back(feed):
    load_as_released(feed, {"1.csv": OLD})
    (feed.root / "landing/f/1.csv").unlink()
    feed.land("f/2.csv", NEW)
    assert "--delivery 1" in stop(feed)
    stop(feed, reload="*")
    feed.land("f/1.csv", OLD)
    feed.run(day=2, reload="*")
    assert customers(feed) == ["C, 2", "C-1", "C-1"]


@pytest.mark.parametrize(("source", "day"), [({"on_change": "replace"}, 2), ({}, 1)])
def test_an_overwritten_file_beside_one_to_reload(feed, source, day):
    load_as_released(feed, {"1.csv": OLD, "2.csv": NEW}, source=source)
    feed.land("f/1.csv", OLD + "Ica, C-3\n")
    assert "retract" not in stop(feed, day)
    feed.run(day=day, reload="*")
    assert customers(feed) == ["C, 2", "C-1", "C-1", "C-3"]


def test_a_snapshot_that_replaces_the_padded_one_loads(feed):
    load_as_released(feed, {"1.csv": OLD}, load_type="full")
    feed.land("f/1.csv", NEW)
    feed.run()
    assert customers(feed) == ["C-1"]


def test_a_file_of_several_snapshots_is_not_to_be_retracted(feed):
    feed.bronze("f", SPEC, "csv", KEEP, load_type="full")
    feed.land("f/1.csv", OLD)
    feed.run()
    feed.land("f/2.csv", "city,customer\nIca,C-3\n")
    feed.run(day=2)
    feed.bronze("f", SPEC, "csv", load_type="full")
    feed.land("f/2.csv", NEW)
    assert "delete the table" in stop(feed, day=3)
    shutil.rmtree(feed.location("bronze_f"))
    feed.run(day=3, full_refresh=True)
    assert customers(feed) == ["C, 2", "C-1", "C-1"]


def list_as_erased(shop, customer):
    save_erasure_list(shop.engine(), ErasureList().make_list_of("customer", [("text", customer)]))


@pytest.mark.parametrize("typed", ["C-1", " C-1"])
def test_either_spelling_keeps_out_the_erased_customer_and_no_other(feed, typed):
    feed.bronze("f", MARKED, "csv")
    list_as_erased(feed, typed)
    feed.land("f/1.csv", NEW + "Ica, C-10\nIca, c-1\nIca, C -1\n")
    feed.run()
    feed.land("f/2.csv", "city,customer\nLima, C-1\nIca, C-10\n")
    feed.run()
    assert sorted(customers(feed)) == [" C-10", "C -1", "C-10", "c-1"]


def test_an_upgrade_does_not_search_for_erased_customers_again(feed, monkeypatch):
    feed.bronze("f", MARKED, "csv")
    list_as_erased(feed, "C-9")
    with monkeypatch.context() as released:
        released.setattr(subjects, "_is_text_from_text_file", lambda *_: False)
        released.setattr(erased_rows.SubjectRows, "find", lambda _: ErasureFindings())
        load_as_released(feed, {"1.csv": OLD}, MARKED)
    feed.run(day=2)  # A search would need Spark.


@pytest.mark.spark
def test_an_earlier_days_snapshot_is_retracted(shop):
    load_as_released(shop, {"1.csv": OLD}, load_type="full")
    shop.land("f/1.csv", NEW)
    assert "--delivery 1" in stop(shop)
    shop.cli("retract", "bronze_f", "--delivery", "1")
    shop.run(day=2, reload="*")
    assert customers(shop) == ["C-1"]


@pytest.mark.spark
def test_a_lost_ledger_takes_no_padded_file_for_a_new_one(shop):
    load_as_released(shop, {"1.csv": OLD})
    shutil.rmtree(shop.engine().settings.path("checkpoint"))
    os.utime(shop.root / "landing/f/1.csv", (time.time() + 1, time.time() + 1))
    shop.run(day=2, full_refresh=True)
    shop.land("f/2.csv", NEW)
    stop(shop)
    shop.run(day=2, reload="*")
    assert customers(shop) == ["C, 2", "C-1", "C-1"]


@pytest.mark.spark
@pytest.mark.long
def test_an_erasure_finds_the_padded_key_and_keeps_it_out(shop):
    shop.silver("f", "bronze_f", SPEC, merge_keys=["customer"])
    load_as_released(shop, {"1.csv": OLD}, MARKED)
    shop.cli("erase", "customer", "C-1")
    assert customers(shop) == ["C, 2"]
    assert shop.rows("silver_f", "customer") == [("C, 2",)]
    shop.land("f/2.csv", NEW)
    shop.run("bronze_f", day=2, reload="*")
    assert customers(shop) == ["C, 2"]
