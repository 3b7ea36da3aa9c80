"""When the spaces beside a CSV file's separators are part of them, in Python and in Arrow."""

from random import Random

import pyarrow as pa
import pytest

from dkops_assets.formats import records
from dkops_assets.formats.csv.padding import Padding
from dkops_assets.formats.csv.simple_lines import split_simple_lines
from dkops_assets.formats.csv.splitting import Dialect
from tests.formats.reading import Bad, read, stage

SPEC = "city STRING; customer STRING"
BOTH = [("Lima", "C-1"), ("Quito", "C, 2")]
NO_HEADER = {"options": {"header": False}}


@pytest.fixture(params=[10**9, 1], ids=["python", "arrow"])
def either_path(request, monkeypatch):
    monkeypatch.setattr(records, "BULK_ROWS", request.param)


@pytest.mark.parametrize(
    ("text", "source", "expected"),
    [
        ('city, customer\nLima, C-1\nQuito, "C, 2"\n', {}, BOTH),
        ('city, customer\r\nLima, C-1\r\nQuito, "C, 2"', {"options": {"sep": ","}}, BOTH),
        ('"city", "customer"\n"Lima", "C-1"\n"Quito", "C, 2"\n', {}, BOTH),
        ("city; customer\nLima; C-1\nQuito; C, 2\n", {}, BOTH),
        ("city\t customer\nLima\t C-1\nQuito\t C, 2\n", {}, BOTH),
        ('city | customer\nLima | C-1\n"Quito" | "C, 2"\n', {}, BOTH),
        ("| city | customer |\n| Lima | C-1 |\n| Quito | C, 2 |\n", {}, BOTH),
        ("city:: customer\nLima:: C-1\nQuito:: C, 2\n", {"options": {"sep": "::"}}, BOTH),
        ('city,   customer\nLima,   C-1\nQuito,  "C, 2"\n', {"options": {"sep": ", "}}, BOTH),
        ('city, customer,\nLima, C-1, \nQuito, "C, 2",\n', {}, BOTH),
        ('Sales,March\n\ncity, customer\nLima, C-1\nQuito, "C, 2"\n', {}, BOTH),
        ('city,  customer\nLima,  C-1\nQuito, "C, 2"\n', {}, BOTH),
        ('city , customer\nLima , C-1     \n   \nQuito, "C, 2"  \n  ', {}, BOTH),
        ('customer, city\nC-1     , Lima\n"C, 2"  , Quito\n', {}, BOTH),
        ('city, customer\nLima, C-1\ncustomer, city\n"C, 2", Quito\n', {}, BOTH),
        ("city,customer\nLima,C-1\ncity, customer\nQuito,  C\n", {}, [BOTH[0], ("Quito", "C")]),
        ("city, customer\nLima, C-1\ncity,customer\nQuito, C\n", {}, [BOTH[0], ("Quito", " C")]),
        ('Lima, C-1\nQuito, "C, 2"\n', NO_HEADER, BOTH),
        ("Lima | C-1\nQuito | C, 2\n", NO_HEADER, BOTH),
        ("city, customer\nLima, \n, C-1\n", {}, [("Lima", None), (None, "C-1")]),
        ('city, customer\na, NA\nb, "NA"\n', {"null_values": ["NA"]}, [("a", None), ("b", "NA")]),
        ("city, customer\na, NA\n", {"options": {"nullValue": "NA"}}, [("a", None)]),
        ("city, customer\na, NA\n", {"options": {"nullValue": " NA"}}, [("a", None)]),
        ("city,customer\na,NA\n", {"options": {"nullValue": " NA"}}, [("a", "NA")]),
        ('city, customer\na, "x\n y, z"\nb, 5" nail\n', {}, [("a", "x\n y, z"), ("b", '5" nail')]),
        # These spaces are data.
        ('city, customer\n Lima , " C,  1 "\n', {}, [(" Lima ", " C,  1 ")]),
        ("city,customer\nLima, C-1\n", {}, [("Lima", " C-1")]),
        ('city,customer\n" Lima"," C-1 "\n', {}, [(" Lima", " C-1 ")]),  # as an export has them
        ('city," customer"\nLima, C-1\n', {}, [("Lima", " C-1")]),
        ("Sales, March\n\ncity,customer\nLima, C-1\n", {}, [("Lima", " C-1")]),
        ("city, customer,n\nLima, C-1,1\n", {}, [("Lima", " C-1")]),
        ("Lima, C-1\nQuito,C-2\n", NO_HEADER, [("Lima", " C-1"), ("Quito", "C-2")]),
        (
            "city | customer\nLima | C-1\n",
            {"options": {"ignoreLeadingWhiteSpace": False}},
            [("Lima ", " C-1")],
        ),
        (
            "city | customer\nLima | C-1\n",
            {"options": {"ignoreTrailingWhiteSpace": False}},
            [("Lima ", "C-1")],
        ),
    ],
)
def test_the_header_shows_which_spaces_are_padding(tmp_path, either_path, text, source, expected):
    _, rows = stage(tmp_path, [text], SPEC, **source)
    assert [(row["city"], row["customer"]) for row in rows] == expected


def test_stray_quotes_swallow_no_padded_rows(tmp_path):
    text = 'id, name, n\n1, "a, 5\n2, b", 6\n'
    assert read(tmp_path, text, "id INT; name STRING; n INT") == [Bad("rows of their own")]


@pytest.mark.parametrize("separator", [", ", " | "])
def test_arrow_splits_padded_lines_with_quotes(separator):
    lines = pa.array([f'a{separator}"b{separator}c"\n'.encode()])
    dialect = Dialect(separator.strip(), allowed_padding=Padding.AROUND)
    simple = split_simple_lines(lines, dialect.with_padding_of([f"x{separator}y"]), 2, set())
    assert [cells.to_pylist() for cells in simple.columns] == [["a"], [f"b{separator}c"]]


@pytest.mark.parametrize("header", ["city, customer\n", "city , customer\n"])
@pytest.mark.parametrize("source", [{}, {"null_values": ["NA"], "options": {"emptyValue": "-"}}])
def test_arrow_and_python_agree(tmp_path, monkeypatch, header, source):
    random = Random(header)
    cells = [
        "",
        "a",
        "a b",
        "NA",
        '"NA"',
        '""',
        '" a, b "',
        '"a"" ,"',
        '"a" b',
        "\ufeff",
        "\t",
        "é",
    ]

    def write_cell():
        return " " * random.randrange(3) + random.choice(cells) + " " * random.randrange(2)

    lines = []
    for _ in range(600):
        row = [write_cell() for _ in range(random.choice([1, 2, 2, 2, 2, 3]))]
        lines.append(",".join(row) + random.choice(["\n", "\r\n"]))
    results = []
    for bulk_rows in (10**9, 1):
        monkeypatch.setattr(records, "BULK_ROWS", bulk_rows)
        results.append(stage(tmp_path, [header + "".join(lines)], SPEC, **source)[1])
    assert results[0] == results[1]
