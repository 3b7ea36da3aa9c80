"""The limits of `expect` on each delivery, and `dkops accept`."""

import gzip
import json
import random
import shutil
import statistics
from datetime import date, timedelta

import pytest

from dkops_assets.bronze.repairs.retraction import RetractionRequest
from dkops_assets.operations.deliveries import accept, list_deliveries, retract
from dkops_assets.operations.source_tokens import compute_source_token
from dkops_assets.runner.checks import check_names, check_stored, refusing_check_names
from dkops_assets.state.control import read_last_runs
from dkops_assets.tables.staging import own_state_folder
from tests.support import Shop

USUAL = {"usual_rows": [0.7, 1.5]}


@pytest.fixture
def feed(tmp_path):
    """A project that has no Spark."""
    return Shop(tmp_path / "shop")


def csv(good, bad=0, start=0):
    return "id\n" + "".join(f"{start + n}\n" for n in range(good)) + "n/a\n" * bad


def call(shop, operation, *arguments):
    engine = shop.engine()
    return operation(engine, engine.project.entity("bronze_o"), *arguments)


def refusal(shop, **options):
    return shop.run(failing=["bronze_o"], **options)["bronze_o"].error


def states(shop):
    return {line.file: line.state for line in call(shop, list_deliveries)}


def land_sizes(shop, *sizes):
    for number, size in enumerate(sizes):
        shop.land(f"o/{number}.csv", csv(size))


@pytest.mark.parametrize(
    ("expect", "on_invalid", "good", "bad", "problem"),
    [
        ({}, "quarantine", 50, 50, None),
        ({}, "quarantine", 0, 99, None),
        ({}, "quarantine", 49, 51, "51 of 100 records are invalid (51%)"),
        ({}, "rescue", 49, 51, "max_invalid_fraction is 0.5 by default"),
        ({"max_invalid_fraction": 1}, "quarantine", 0, 200, None),
        ({"max_invalid_fraction": 0.29}, "quarantine", 71, 29, None),
        ({"max_invalid_fraction": 0}, "quarantine", 2, 1, "1 of 3 records are invalid"),
        ({"min_rows": 3, "max_rows": 3}, "quarantine", 3, 1, None),
        ({"min_rows": 3}, "quarantine", 2, 1, "2 rows, and min_rows is 3"),
        ({"min_rows": 1}, "fail", 0, 0, "0 rows, and min_rows is 1"),
        ({"max_rows": 3}, "fail", 4, 0, "4 rows, and max_rows is 3"),
    ],
)
def test_each_limit_has_its_edge(feed, expect, on_invalid, good, bad, problem):
    feed.bronze("o", "id LONG", "csv", on_invalid=on_invalid, expect=expect)
    feed.land("o/a.csv", csv(good, bad))
    if problem:
        assert problem in refusal(feed)
        assert feed.records("bronze_o") == feed.quarantine("bronze_o") == []
    else:
        feed.run()
        assert (len(feed.records("bronze_o")), len(feed.quarantine("bronze_o"))) == (good, bad)


def test_a_dirty_file_beside_a_large_one_is_refused_until_it_is_accepted(feed):
    feed.bronze("o", "id LONG", "csv", on_invalid="quarantine")
    feed.land("o/dirty.csv", csv(40, 60))
    feed.land("o/large.csv", csv(5000, 1))
    error = refusal(feed)
    assert "`dkops accept bronze_o --delivery 1`" in error and '"n/a" is not a LONG' in error
    assert states(feed) == {"dirty.csv": "refused", "large.csv": "waiting"}
    [result] = call(feed, check_stored, ["max_invalid_fraction"], [])
    assert not result.passed and "dirty.csv" in result.message

    token = call(feed, compute_source_token, 0)
    done = json.loads(feed.cli("accept", "bronze_o", "--delivery", 1, "--json").stdout)
    assert (done["files"], done["deliveries"]) == (["o/dirty.csv"], [1])
    [last_run] = read_last_runs(feed.engine()).values()
    assert "Delivery 1 (o/dirty.csv) was accepted." in last_run["notes"]
    assert call(feed, compute_source_token, 0) != token
    assert states(feed)["dirty.csv"] == "waiting"
    assert call(feed, accept, [1]).details["deliveries"] == []

    feed.run()
    lines = [(d.state, d.rows, d.quarantined, d.accepted) for d in call(feed, list_deliveries)]
    assert lines == [("loaded", 40, 60, True), ("loaded", 5000, 1, False)]
    assert call(feed, accept, [1]).details["deliveries"] == []
    idle_checks = {check.name: check.passed for check in feed.run()["bronze_o"].checks}
    assert idle_checks["max_invalid_fraction"]


def test_an_acceptance_holds_for_that_content_once(feed):
    feed.bronze("o", "id LONG", "csv", expect={"min_rows": 5})
    feed.land("o/a.csv", csv(1))
    refusal(feed)
    call(feed, accept, [1])
    feed.land("o/a.csv", csv(2))
    assert "--delivery 2`" in refusal(feed)
    call(feed, accept, [2])
    feed.run()
    feed.land("o/b.csv", csv(2))
    assert "b.csv: 2 rows" in refusal(feed, day=2)


def test_an_acceptance_is_not_shared_by_a_file_with_the_same_content(feed):
    feed.bronze("o", "id LONG", "csv", expect={"min_rows": 1})
    land_sizes(feed, 0, 0)
    refusal(feed)
    call(feed, accept, [2])
    refusal(feed)
    assert states(feed) == {"0.csv": "refused", "1.csv": "waiting"}
    call(feed, accept, [1])
    feed.land("o/2.csv", csv(0))
    refusal(feed)
    assert states(feed) == {"0.csv": "waiting", "1.csv": "waiting", "2.csv": "refused"}


def test_an_acceptance_follows_a_renamed_file(feed):
    feed.bronze("o", "id LONG", "csv", expect={"min_rows": 5})
    file = feed.land("o/a.csv", csv(2))
    refusal(feed)
    call(feed, accept, [1])
    file.rename(file.with_name("b.csv"))
    feed.run()
    loaded = [line for line in call(feed, list_deliveries) if line.state == "loaded"]
    assert [(line.file, line.rows, line.accepted) for line in loaded] == [("b.csv", 2, True)]


def test_an_accepted_change_of_size_becomes_the_usual_one(feed):
    feed.bronze("o", "id LONG", "csv", expect=USUAL)
    land_sizes(feed, *[10] * 7, *[50] * 4)
    refusal(feed)
    call(feed, accept, [8, 9, 10, 11])
    feed.land("o/large.csv", csv(55))
    feed.run()
    feed.land("o/small.csv", csv(10))
    assert "usual number is 50" in refusal(feed)


def test_a_written_fraction_refuses_a_snapshot_with_an_unreadable_file(feed):
    keys = {"load_type": "full", "on_invalid": "quarantine"}
    feed.bronze("o", "id LONG", "csv", expect={"max_invalid_fraction": 0.1}, **keys)
    feed.land("o/a.csv", csv(500))
    feed.land("o/b.csv.gz", gzip.compress(csv(500).encode())[:-100])
    assert "a file cannot be read" in refusal(feed)
    call(feed, accept, [2])
    feed.run()
    assert (len(feed.records("bronze_o")), len(feed.quarantine("bronze_o"))) == (500, 1)


@pytest.mark.parametrize("glob", ["*.csv", "1.csv"])
@pytest.mark.parametrize("is_changed", [False, True])
def test_a_snapshot_returns_from_a_retraction_unjudged_if_it_is_the_same(feed, glob, is_changed):
    feed.bronze("o", "id LONG", "csv", load_type="full")
    land_sizes(feed, 2, 3)
    feed.run()
    feed.bronze("o", "id LONG", "csv", load_type="full", expect={"min_rows": 10})
    call(feed, retract, RetractionRequest(glob))
    feed.run()
    call(feed, retract, RetractionRequest(glob, undo=True))
    if is_changed:
        feed.land("o/0.csv", csv(1))
        assert "4 rows" in refusal(feed)
    else:
        feed.run()
        assert len(feed.records("bronze_o")) == 5


def test_only_a_refusal_by_a_limit_can_be_accepted(feed):
    feed.bronze("o", "id LONG", "csv", expect={"min_rows": 5})
    feed.land("o/a.csv", csv(1, 1))
    feed.land("o/b.csv", csv(9))
    assert "dkops accept" not in refusal(feed)
    assert "not refused by a limit" in call(feed, accept, [1]).error
    assert "has not been refused" in call(feed, accept, [2]).error
    assert "has no delivery 7" in call(feed, accept, [7]).error
    call(feed, retract, RetractionRequest(deliveries=(1,)))
    assert "--undo" in call(feed, accept, [1]).error


def test_the_median_has_earlier_files_of_the_run_and_no_retracted_one(feed):
    feed.bronze("o", "id LONG", "csv", expect=USUAL)
    land_sizes(feed, 100, 110, 95, 50)
    assert "3.csv: 50 rows, and the usual number is 100" in refusal(feed)
    call(feed, retract, RetractionRequest("3.csv"))
    feed.run()
    call(feed, retract, RetractionRequest("0.csv"))
    feed.land("o/few.csv", csv(5))
    feed.run()
    assert len(feed.records("bronze_o")) == 210


def test_deliveries_from_before_the_key_are_counted_in_the_table(feed):
    feed.bronze("o", "id LONG", "csv")
    land_sizes(feed, 100, 110, 95)
    feed.run()
    feed.bronze("o", "id LONG", "csv", expect=USUAL)
    assert feed.run()["bronze_o"].warnings == []
    feed.land("o/large.csv", csv(151))
    assert "allows 70 to 150" in refusal(feed)


def test_a_file_that_replaces_itself_has_a_usual_size(feed):
    feed.bronze("o", "id LONG", "csv", {"on_change": "replace"}, expect=USUAL)
    for size in (100, 101, 102):
        feed.land("o/all.csv", csv(size))
        feed.run()
    feed.land("o/all.csv", csv(10))
    assert "usual number is 101" in refusal(feed)


def test_a_daily_feed_is_compared_with_the_same_weekday(feed):
    source = {"columns_from_path": r"(?P<day>[\d-]{10})"}
    expect = {"every": "day", "period": "day"}
    feed.bronze("o", "id LONG; day DATE", "csv", source, expect=expect)
    for day in (date(2026, 3, 2) + timedelta(n) for n in range(21)):
        feed.land(f"o/{day}.csv", csv(10 if day.weekday() == 6 else 100))
    feed.run()
    feed.bronze("o", "id LONG; day DATE", "csv", source, expect=expect | USUAL)
    feed.land("o/2026-03-29.csv", csv(10))
    feed.run()
    feed.land("o/2026-04-05.csv", csv(100))
    assert "is 10 (the median of the last 4 Sundays)" in refusal(feed)


def test_a_snapshot_is_judged_whole_even_if_only_a_file_has_gone(feed):
    feed.bronze("o", "id LONG", "csv", load_type="full", expect={"min_rows": 10})
    feed.land("o/a.csv", csv(6))
    second = feed.land("o/b.csv", csv(6))
    feed.run()
    feed.land("o/b.csv", csv(3))
    assert "9 rows" in refusal(feed, reload="b.csv")
    feed.land("o/b.csv", csv(4))
    feed.run(reload="b.csv")
    second.unlink()
    assert "6 rows" in refusal(feed)
    assert call(feed, accept, [1]).details["deliveries"] == [1]
    feed.run()
    assert len(feed.records("bronze_o")) == 6


def test_a_reload_is_judged_only_if_it_has_other_content(feed):
    feed.bronze("o", "id LONG", "csv")
    feed.land("o/a.csv", csv(2))
    feed.run()
    feed.bronze("o", "id LONG", "csv", expect={"min_rows": 5})
    feed.run(reload="a.csv")
    call(feed, retract, RetractionRequest("a.csv"))
    call(feed, retract, RetractionRequest("a.csv", undo=True))
    feed.run()
    feed.land("o/a.csv", csv(3))
    assert "--delivery 2`" in refusal(feed, reload="a.csv", day=2)
    assert "--reload a.csv" in call(feed, accept, [2]).details["cautions"][0]
    feed.run(reload="a.csv", day=2)
    assert len(feed.records("bronze_o")) == 3


@pytest.mark.parametrize("lost", ["table", "state"])
def test_a_rebuild_refuses_nothing_that_was_let_in(feed, lost):
    feed.bronze("o", "id LONG", "csv", on_invalid="quarantine")
    feed.land("o/a.csv", csv(2))
    feed.land("o/invalid.csv", csv(0, 3))
    feed.run()
    feed.bronze("o", "id LONG", "csv", on_invalid="quarantine", expect={"min_rows": 5})
    feed.land("o/empty.csv", csv(0))
    refusal(feed)
    call(feed, accept, [3])
    feed.run()
    if lost == "table":
        shutil.rmtree(feed.location("bronze_o"))
    else:
        shutil.rmtree(own_state_folder(feed.engine(), feed.project().entity("bronze_o").key))
    feed.run(full_refresh=True)
    assert set(states(feed).values()) == {"loaded"}
    assert (len(feed.records("bronze_o")), len(feed.quarantine("bronze_o"))) == (2, 3)
    feed.land("o/new.csv", csv(0))
    assert "new.csv" in refusal(feed)


def test_a_stream_of_files_has_a_way_past_the_default(feed):
    feed.bronze("o", "id LONG", "csv", ingest_type="streaming")
    feed.land("o/a.csv", csv(0, 100))
    refusal(feed)
    call(feed, accept, [1])
    feed.run()
    assert len(feed.records("bronze_o")) == 100


@pytest.mark.parametrize("seed", range(2))
def test_random_deliveries_are_refused_exactly_as_a_model_says(feed, seed):
    rng = random.Random(seed)
    expect = {"max_invalid_fraction": 0.25, "usual_rows": [0.5, 1.5]}
    feed.bronze("o", "id LONG", "csv", on_invalid="quarantine", expect=expect)
    loaded = []  # the good and the bad records of each delivery
    for number in range(1, 13):
        good, bad = rng.choice([4, 18, 20, 22, 45]), rng.choice([0, 0, 1, 9])
        feed.land(f"o/{number}.csv", csv(good, bad, start=100 * number))
        usual = good
        if len(loaded) >= 3:
            usual = statistics.median(rows for rows, _ in loaded[-7:])
        if bad > (good + bad) / 4 or not usual / 2 <= good <= usual * 1.5:
            assert f"accept bronze_o --delivery {number}`" in refusal(feed)
            assert len(feed.records("bronze_o")) == sum(rows for rows, _ in loaded)
            if rng.random() < 0.4:
                call(feed, retract, RetractionRequest(deliveries=(number,)))
                continue
            call(feed, accept, [number])
        feed.run()
        loaded.append((good, bad))
    lines = [line for line in call(feed, list_deliveries) if line.state == "loaded"]
    assert [(line.rows, line.quarantined) for line in lines] == loaded


@pytest.mark.spark
def test_spark_counts_each_file_apart(shop):
    checks = [{"name": "small", "expr": "id < 1000", "on_failure": "quarantine"}]
    keys = {"table": {"checks": checks}, "filter": "id >= 0", "expect": {"min_rows": 10}}
    shop.bronze("o", "id LONG", "csv", **keys)
    shop.land("o/fine.csv", csv(500))
    shop.land("o/filtered.csv", csv(100, start=-95))
    shop.land("o/dirty.csv", csv(100, start=960))
    error = refusal(shop)
    assert "filtered.csv: 5 rows" in error and "dirty.csv: 60 of 100 records" in error
    call(shop, accept, [2, 3])
    shop.run()
    assert (len(shop.records("bronze_o")), len(shop.quarantine("bronze_o"))) == (545, 60)


def test_each_limit_is_a_blocking_check_whose_name_is_free(feed):
    table = {"checks": [{"name": "min_rows", "aggregate": "count(*) > 0"}]}
    feed.bronze("o", "id LONG", table=table, on_invalid="rescue", expect={"min_rows": 1})
    feed.bronze("strict", "id LONG")
    entity = feed.project().entity("bronze_o")
    assert {"dkops_min_rows", "max_invalid_fraction"} <= refusing_check_names(entity)
    assert check_names(entity).count("min_rows") == 1
    assert check_names(feed.project().entity("bronze_strict")) == ["schema", "governance"]


@pytest.mark.parametrize(
    ("expect", "format", "words"),
    [
        ({"min_rows": 5, "max_rows": 4}, "csv", "every delivery would be refused"),
        ({"max_invalid_fraction": 5}, "csv", "expect.max_invalid_fraction"),
        ({"min_rows": True}, "csv", "must be a number"),
        ({"usual_rows": [1.5, 0.7]}, "csv", "as in [0.7, 1.5]"),
        ({"usual_rows": [0.7]}, "csv", "as in [0.7, 1.5]"),
        ({"min_row": 1}, "csv", 'Did you mean "min_rows"'),
        ({"min_rows": 1}, "delta", "judges deliveries of files"),
    ],
)
def test_check_refuses_limits_that_cannot_work(feed, expect, format, words):
    feed.bronze("o", "id LONG", format, expect=expect)
    assert words in feed.cli("check", status=1).output


def test_a_promotion_takes_no_expect(feed):
    feed.bronze("o", "id LONG")
    feed.silver("o", "bronze_o", "id LONG", expect={"min_rows": 1})
    assert "only a Bronze load has deliveries" in feed.cli("check", status=1).output
