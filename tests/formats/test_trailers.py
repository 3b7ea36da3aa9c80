"""`source.trailer` proves that a file is whole, or makes all of it invalid."""

import gzip

import pytest

from dkops_assets.formats import plan
from dkops_assets.formats.staged import FAULTS
from tests.formats.reading import stage
from tests.formats.samples import zipped

SPEC = "id LONG; amount DECIMAL(8,2)"
TRAILER = r"END[,;](?P<rows>[^,;]*)[,;](?P<amount>.*)"
RECORDS = "id,amount\n1,10.25\n2,20.00\n"
WHOLE = RECORDS + "END,2,30.25\n"


def load(folder, content, spec=SPEC, format="csv", trailer=TRAILER, **source):
    """Return the ids of the valid rows, and why the file is invalid or else None."""
    (result,), rows = stage(folder, [content], spec, format, trailer=trailer, **source)
    return [row["id"] for row in rows if not row[FAULTS]], result.error


@pytest.mark.parametrize(
    "content",
    [
        WHOLE,
        WHOLE.rstrip(),
        WHOLE.replace("\n", "\r"),
        WHOLE.replace("\n", "\r\n") + "\x1a\r\n",
        WHOLE + " \n,,\n" * 30_000 + "\0" * 9,
        RECORDS + "\n  END,0002,+000030.250   \n",
        WHOLE.encode("utf-16"),
        WHOLE.encode("utf-8-sig"),
        gzip.compress(WHOLE.encode()),
        "id;amount\n1;1.000,25\n2;(20)\nEND;2;980,25",
        "id;amount\n1;10\n2;20\nEND;2;30,00",
        "id;amount\n1;900\n2;600\nEND;2;1.500",
        RECORDS + "3,n/a\n4,1,extra\nEND,4,30.25",
        RECORDS + f"3,{10**30}.001\nEND,3,{10**30 + 30}.251",
    ],
    ids=lambda content: ascii(content[-24:]),
)
def test_a_whole_file_loads_without_its_trailer(tmp_path, content):
    assert load(tmp_path, content) == ([1, 2], None)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (RECORDS, "does not match"),
        (WHOLE + "3,1\n", "does not match"),
        (RECORDS + "THE END,2,30.25", "does not match"),
        ("id,amount\n", "does not match"),
        ("", "empty"),
        ("\ufeff\n\n", "empty"),
        (RECORDS + "END,2," + "9" * 3_000_000, "too long"),
        (RECORDS + "END,3,30.25", "states 3 record(s), but the file has 2"),
        (RECORDS + "END,two,30.25", "no whole number"),
        (RECORDS + "END,2,30.2", "30.2, but the records add up to 30.25"),
        (RECORDS + "END,2,much", "no number"),
        (RECORDS + "3,1O\nEND,3,40.25", "without 1 value(s)"),
        ("id,amount\n1,1.500\n2,2.500\nEND,2,4000", "add up to 4"),
        ("id\n1\n2\nEND,2,30.25", "add up to 0.00"),
    ],
    ids=lambda text: ascii(text[-24:]),
)
def test_any_other_file_is_invalid_as_a_whole(tmp_path, content, words):
    ids, error = load(tmp_path, content)
    assert not ids and "trailer" in error and words in error


@pytest.mark.parametrize(
    ("content", "format"),
    [("id,amount\nEND,0,0", "csv"), ("END,0,", "csv"), ("END,0,0\n", "json")],
)
def test_a_file_may_have_no_records(tmp_path, content, format):
    assert load(tmp_path, content, format=format) == ([], None)


@pytest.mark.parametrize("count", [2, 150])
def test_json_numbers_are_added_exactly_however_their_key_is_spelled(tmp_path, count):
    lines = ['{"id": 1, "amount": 0.1}'] * count + ['{"id": 2, "Amount": "0.2"}', '{"id": 3}']
    content = "\n".join([*lines, f'{{"count": {count + 2}, "sum": {(count + 2) / 10}}}'])
    trailer = r'\{"count": (?P<rows>\d+), "sum": (?P<amount>[\d.]+)\}'
    ids, error = load(tmp_path, content, "id LONG; amount DOUBLE", "json", trailer)
    assert (len(ids), error) == (count + 2, None)


def test_a_line_end_of_the_contract(tmp_path):
    assert load(tmp_path, WHOLE.replace("\n", "~"), options={"lineSep": "~"}) == ([1, 2], None)


def test_a_pattern_may_describe_padding_and_need_have_no_groups(tmp_path):
    content = (RECORDS + "FIN año   \n").encode("cp1252")
    assert load(tmp_path, content, trailer="FIN año {3}") == ([1, 2], None)


def test_each_member_of_a_zip_has_its_own_trailer(tmp_path):
    ids, error = load(tmp_path, zipped({"a.csv": WHOLE, "b.csv": RECORDS}))
    assert ids == [1, 2] and error.startswith("in b.csv")


def test_the_sum_follows_a_decimal_mark_that_shows_late(tmp_path, monkeypatch):
    monkeypatch.setattr(plan, "CELLS_OF_A_BATCH", 16 * 120)
    content = "id|amount\n" + "1|1.500\n" * 1000 + "2|0,5\nEND;1.001;1.500.000,5\n"
    ids, error = load(tmp_path, content)
    assert (len(ids), error) == (1001, None)
