"""How a workbook's sheet is chosen, and how its cells are read."""

import io
import json
import re
import zipfile
from datetime import date, datetime, time, timedelta

import pytest
import xlwt
from odf import opendocument, table, text

from tests.formats.reading import Bad, read, stage
from tests.formats.samples import xlsx, zipped

SPEC = "id LONG; name STRING"
HEADER = ["Id", "Name"]


def records(folder, content, spec=SPEC, **source):
    found = read(folder, content, spec, "xlsx", **source)
    return [
        record if isinstance(record, Bad) else tuple(json.loads(record).values())
        for record in found
    ]


@pytest.mark.parametrize(
    ("kind", "cell", "expected"),
    [
        ("DOUBLE", 0.1 + 0.2, 0.3),
        ("STRING", 26001, "26001"),
        ("STRING", 1234567890123456.0, "1234567890123456"),
        ("STRING", '08001 "a"\n%s', '08001 "a"\n%s'),
        ("STRING", True, "true"),
        ("STRING", time(9, 30), "09:30:00"),
        ("STRING", timedelta(hours=30, seconds=5), "30:00:05"),
        ("DATE", date(2026, 3, 25), "2026-03-25"),
        ("TIMESTAMP", datetime(2026, 3, 25, 9, 30), "2026-03-25 09:30:00"),
        ("TIMESTAMP", datetime(2026, 3, 25), "2026-03-25 00:00:00"),
        ("LONG", None, None),
    ],
)
def test_a_cell_keeps_its_type(tmp_path, kind, cell, expected):
    assert records(tmp_path, xlsx(a=[["id", "v"], [1, cell]]), f"id LONG; v {kind}") == [
        (1, expected)
    ]


def test_titles_blank_rows_and_a_margin_are_skipped_and_error_cells_are_invalid(tmp_path):
    cells = {
        "B2": "Sales",
        "B4": "Id",
        "C4": "Name",
        "B5": 1,
        "C5": "a",
        "B7": 2,
        "C7": "#DIV/0!",
        "B8": 3,
        "C8": "#N/A",
    }
    content = xlsx(a=cells | {"B9": 4, "C9": "=C5", "B10": "=B9+1"})
    assert records(tmp_path, content, null_values=["#N/A"]) == [
        (1, "a"),
        Bad('in row 7, "Name" is #DIV/0!'),
        (3, None),
        Bad('in row 9, "Name" is a formula with no saved result'),
        Bad('in row 10, "Id" is a formula'),
    ]


def test_the_sheet_is_the_named_one_or_the_one_with_the_columns(tmp_path):
    content = xlsx(notes=[["Made by", "us"]], empty=[], data=[HEADER, [1, "a"]], ids=[["Id"], [2]])
    assert records(tmp_path / "found", content) == [(1, "a")]
    assert records(tmp_path / "named", content, sheet="IDS") == [(2,)]


@pytest.mark.parametrize(
    ("content", "source", "cause"),
    [
        (
            xlsx(jan=[HEADER, [1, "a"]], feb=[HEADER, [2, "b"]]),
            {},
            'the sheets "jan", "feb" could each',
        ),
        (
            xlsx(rows=[HEADER, [1, "a"]], more=[[2, "b"]]),
            {},
            'the sheets "rows", "more" could each',
        ),
        (xlsx(jan=[HEADER]), {"sheet": "feb"}, 'no sheet "feb", only "jan"'),
        (xlsx(a=[["x", "y"], [1, 2]]), {}, "none of the declared columns"),
        (xlsx(a={"A1": "Id", "XFD1048576": 1}), {}, "the limit is 50,000,000 cells"),
        (xlsx(a=[HEADER])[:-200], {}, "damaged"),
        (zipped({"[Content_Types].xml": "", "word/document.xml": ""}), {}, "another document"),
        (b"\xd0\xcf\x11\xe0" + bytes(600), {}, "damaged"),
        (b"id,name\n1,a\n", {}, "CSV or other text, not XLSX"),
        (b"", {}, "not XLSX"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_workbook_that_cannot_be_read_says_why(tmp_path, content, source, cause):
    (result,), _ = stage(tmp_path, [content], SPEC, "xlsx", **source)
    assert cause in result.error


def test_xls(tmp_path):
    book = xlwt.Workbook()
    sheet = book.add_sheet("a")
    for row, cells in enumerate([HEADER, [1, "a"], [2]]):
        for column, value in enumerate(cells):
            sheet.write(row, column, value)
    sheet.row(2).set_cell_error(1, "#REF!")
    book.save(content := io.BytesIO())
    assert records(tmp_path, content.getvalue()) == [(1, "a"), Bad('"Name" is #REF!')]


def test_ods(tmp_path):
    book, sheet = opendocument.OpenDocumentSpreadsheet(), table.Table(name="a")
    for cells in (HEADER, [1, "a"], [2, "#REF!"]):
        sheet.addElement(row := table.TableRow())
        for value in cells:
            kind = (
                {"valuetype": "string"}
                if isinstance(value, str)
                else {"valuetype": "float", "value": value}
            )
            row.addElement(cell := table.TableCell(**kind))
            cell.addElement(text.P(text=str(value)))
    cell.setAttrNS(
        "urn:org:documentfoundation:names:experimental:calc:xmlns:calcext:1.0",
        "value-type",
        "error",
    )
    book.spreadsheet.addElement(sheet)
    book.save(content := io.BytesIO())
    assert records(tmp_path, content.getvalue()) == [(1, "a"), Bad('"Name" is #REF!')]


@pytest.mark.parametrize(
    ("results", "expected"),
    [((0, 0), [Bad("no saved result")] * 2), ((0, 7), [(0, "a"), (7, "b")])],
)
def test_zeros_in_all_formulas_of_an_uncomputed_workbook_are_no_results(
    tmp_path, results, expected
):
    with zipfile.ZipFile(io.BytesIO(xlsx(data=[HEADER, ["=0", "a"], ["=7", "b"]]))) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    for result in results:
        sheet = "xl/worksheets/sheet1.xml"
        members[sheet] = re.sub(rb"<v ?/>|<v></v>", b"<v>%d</v>" % result, members[sheet], count=1)
    assert records(tmp_path, zipped(members)) == expected
