"""Totals rows and trailers in a Bronze load, and what `dkops check` says of `source.trailer`."""

import pytest

from tests.support import Shop, said

SPEC = "id LONG; amount DECIMAL(8,2); note STRING"
TRAILER = {"trailer": r"END,(?P<rows>\d+),(?P<amount>[\d.]+)"}
FIRST = "id,amount\n1,10.25\n2,20.00\n"


@pytest.fixture
def plain(tmp_path):
    """A project that needs no Spark."""
    return Shop(tmp_path / "shop")


@pytest.mark.parametrize(
    ("source", "endings"),
    [
        pytest.param({}, ["Total,30.25", "Total,35.25"], marks=pytest.mark.long),
        (TRAILER, ["END,2,30.25", "END,3,35.25"]),
    ],
)
def test_a_file_may_grow_on_the_day_of_its_load(plain, source, endings):
    plain.bronze("feed", SPEC, "csv", source)
    plain.land("feed/1.csv", FIRST + endings[0])
    plain.run()
    plain.land("feed/1.csv", FIRST + "3,5.00\n" + endings[1])
    plain.run()
    assert plain.rows("bronze_feed", "id") == [(1,), (2,), (3,)]


@pytest.mark.long
@pytest.mark.parametrize("start", ["", FIRST])
def test_a_cut_file_waits_in_quarantine_until_it_is_whole(plain, start):
    plain.bronze("feed", SPEC, "csv", TRAILER, on_invalid="quarantine")
    plain.land("feed/0.csv", "id,amount\n0,1\nEND,1,1")
    plain.land("feed/1.csv", start)
    plain.run()
    assert plain.rows("bronze_feed", "id") == [(0,)]
    assert "trailer" in str(plain.quarantine("bronze_feed"))
    plain.land("feed/1.csv", FIRST + "END,2,30.25")
    plain.run()
    assert plain.rows("bronze_feed", "id") == [(0,), (1,), (2,)]
    assert not plain.quarantine("bronze_feed")


def test_the_sums_of_a_masked_column_are_not_shown(plain):
    spec = [{"name": "id", "type": "LONG"}, {"name": "amount", "type": "DOUBLE", "mask": "m.hide"}]
    plain.bronze("feed", spec, "csv", TRAILER)
    plain.land("feed/1.csv", FIRST + "END,2,77.75")
    message = said(plain.run(failing=["bronze_feed"])["bronze_feed"])
    assert "another sum of amount" in message
    assert "30.25" not in message and "77.75" not in message


@pytest.mark.parametrize(
    ("format", "source", "words"),
    [
        ("xlsx", {"trailer": "END"}, "has no last line"),
        ("delta", {"trailer": "END"}, "has no last line"),
        ("csv", {"trailer": " "}, "is blank"),
        ("csv", {"trailer": "(?P<amont>.*)"}, 'Did you mean "amount"'),
        ("json", {"trailer": "(?P<note>.*)"}, "nor a numeric column"),
        ("csv", {"trailer": "(?P<id>.*)", "columns_from_path": "(?P<id>.*)"}, "no values to add"),
    ],
)
def test_check_refuses_a_trailer_that_cannot_work(plain, format, source, words):
    plain.bronze("feed", SPEC, format, source)
    assert words in plain.cli("check", status=1).output
