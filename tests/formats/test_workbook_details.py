"""A workbook's long numbers, early dates and marked totals rows, in xlsx, xls and ods."""

import io
import json
import struct
import zipfile
from datetime import date, datetime
from decimal import Decimal

import openpyxl
import pytest
import xlwt
from openpyxl.utils.datetime import CALENDAR_MAC_1904
from openpyxl.worksheet.table import Table

from dkops_assets.formats.staged import FAULTS, RECORD
from dkops_assets.formats.workbooks.reader import sample_workbook
from dkops_assets.graph.technical_columns import RESCUED
from tests.formats.reading import Bad, stage
from tests.formats.samples import xlsx, zipped
from tests.formats.test_workbooks import records

SHEET = "xl/worksheets/sheet1.xml"
DAY = "dd/mm/yyyy"
MOMENT = "yyyy-mm-dd hh:mm"
NO_SUCH_DATE = Bad("a date that does not exist")
DISPUTED = Bad("either of two days")


def edit(content, member, replacements):
    """Return a zipped workbook with some texts replaced in one member."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    for old, new in replacements.items():
        assert old.encode() in members[member]
        members[member] = members[member].replace(old.encode(), new.encode())
    return zipped(members)


def save(book):
    book.save(content := io.BytesIO())
    return content.getvalue()


def ods(rows, ranges=""):
    """A cell is a text, or the XML of its attributes, which starts with "office:"."""
    body = ""
    for row in rows:
        body += "<table:table-row>"
        for cell in row:
            if cell.startswith("office:"):
                body += f"<table:table-cell {cell}/>"
            else:
                body += '<table:table-cell office:value-type="string">'
                body += f"<text:p>{cell}</text:p></table:table-cell>"
        body += "</table:table-row>"
    namespaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text")
    )
    content = (
        f"<office:document-content {namespaces} xmlns:calcext="
        '"urn:org:documentfoundation:names:experimental:calc:xmlns:calcext:1.0">'
        f'<office:body><office:spreadsheet><table:table table:name="Q1 \'26">{body}</table:table>'
        f"{ranges}</office:spreadsheet></office:body></office:document-content>"
    )
    return zipped(
        {
            "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
            "META-INF/manifest.xml": "<manifest/>",
            "content.xml": content,
        }
    )


def xlsx_of_numbers(texts):
    """The numbers are in the column v, which starts at C2, exactly as they are spelt."""
    cells = {"B2": "id", "C2": "v"}
    for row in range(len(texts)):
        cells |= {f"B{row + 3}": row, f"C{row + 3}": 1000 + row}
    spellings = {f"<v>{1000 + row}</v>": f"<v>{text}</v>" for row, text in enumerate(texts)}
    return edit(xlsx(a=cells), SHEET, spellings)


def ods_of_numbers(texts):
    cells = [f'office:value-type="float" office:value="{text}"' for text in texts]
    return ods([["id", "v"], *(["1", cell] for cell in cells)])


def values(folder, content, kind):
    _, rows = stage(folder, [content], f"id LONG; v {kind}", "xlsx")
    return [Bad("") if row[FAULTS] else row["v"] for row in rows]


@pytest.mark.parametrize("write", [xlsx_of_numbers, ods_of_numbers])
def test_whole_numbers_keep_their_digits_in_every_kind_of_column(tmp_path, write):
    keys = [4100000000000011, 4100000000000012, 2**53, 2**53 + 1, -(2**53) - 1, 2**63 - 1]
    content = write(keys)
    assert values(tmp_path, content, "LONG") == keys
    assert values(tmp_path, content, "DECIMAL(20,0)") == [Decimal(key) for key in keys]
    assert values(tmp_path, content, "STRING") == [str(key) for key in keys]
    _, rows = stage(tmp_path, [content], "id LONG", "xlsx")
    assert [json.loads(row[RESCUED])["v"] for row in rows] == keys
    sample = sample_workbook(io.BytesIO(content), None)
    assert [json.loads(text)["v"] for text, _ in sample.records] == keys


@pytest.mark.parametrize("write", [xlsx_of_numbers, ods_of_numbers])
@pytest.mark.parametrize(
    ("stored", "kind", "expected"),
    [
        ("0.30000000000000004", "STRING", "0.3"),
        ("1100000000000000.1", "LONG", 1100000000000000),
        ("3333333333333333.5", "DECIMAL(20,0)", 3333333333333330),
        ("33333333333333330000", "DOUBLE", 1e20 / 3),
        ("4.100000000000011E+15", "LONG", 4100000000000011),
        ("9.007199254740993E15", "LONG", 9007199254740993),
        ("9007199254740993.0", "STRING", "9007199254740993"),
        ("1.2345678901234501E+18", "LONG", 1234567890123450000),
        ("1234567890" * 4, "STRING", "1234567890" * 4),
        ("6.02214076E+23", "STRING", "602214076000000000000000"),
        ("1.2345678901234567E+25", "DOUBLE", 1.2345678901234567e25),
        ("9007199254740993", "DOUBLE", Bad("")),
        ("9223372036854775808", "LONG", Bad("")),
    ],
)
def test_a_number_is_read_by_how_it_is_stored(tmp_path, write, stored, kind, expected):
    assert values(tmp_path, write([stored]), kind) == [expected]


def xlsx_of_serials(cells, is_1904=False):
    book = openpyxl.Workbook()
    if is_1904:
        book.epoch = CALENDAR_MAC_1904
    book.active.append(["id", "v"])
    for row, (serial, number_format) in enumerate(cells, 2):
        book.active.cell(row, 1, 1)
        book.active.cell(row, 2, serial).number_format = number_format
    return save(book)


def xls_of_serials(cells, is_1904=False, user_name="Sales"):
    book = xlwt.Workbook()
    book.dates_1904 = is_1904
    book.owner = user_name
    sheet = book.add_sheet("a")
    sheet.write(0, 0, "id")
    sheet.write(0, 1, "v")
    for row, (serial, number_format) in enumerate(cells, 1):
        sheet.write(row, 0, 1)
        sheet.write(row, 1, serial, xlwt.easyxf(num_format_str=number_format))
    return save(book)


def texts(folder, content, **source):
    found = records(folder, content, "id LONG; v STRING", **source)
    return [record if isinstance(record, Bad) else record[1] for record in found]


def test_whole_numbers_of_an_xls_are_the_floats_that_it_holds(tmp_path):
    keys = [4100000000000011, 4100000000000012, 2**60, 1234567890123450000]
    assert values(tmp_path, xls_of_serials([(key, "0") for key in keys]), "LONG") == keys


IN_BOTH_SYSTEMS = {
    (0, "hh:mm"): "00:00:00",
    (0.25, "h:mm AM/PM"): "06:00:00",
    (0.25, '"day" mm:ss'): "06:00:00",
    (-0.25, "[h]:mm"): "-06:00:00",
    (60, "[h]:mm"): "1440:00:00",
    (-5, '0 "days";[Red]-0'): "-5",
}
IN_1900 = {
    (-4581, DAY): "1887-06-15",
    (-4581, "mm-dd-yy"): "1887-06-15",
    (-4580.75, MOMENT): "1887-06-15 06:00:00",
    (-4581, "[$-409]mmmm;@"): "1887-06-15",
    (-693593, DAY): "0001-01-01",
    (-693594, DAY): NO_SUCH_DATE,
    (-1, DAY): "1899-12-29",
    (0, DAY): "00:00:00",
    (0.25, DAY): "06:00:00",
    (0.25, MOMENT): "06:00:00",
    (1, DAY): "1900-01-01",
    (59.5, MOMENT): "1900-02-28 12:00:00",
    (60, DAY): NO_SUCH_DATE,
    (60.5, MOMENT): NO_SUCH_DATE,
    (61, DAY): "1900-03-01",
}
IN_1904 = {
    (-6043, DAY): "1887-06-15",
    (-1402, DAY): "1900-02-28",
    (-1401, DAY): "1900-03-01",
    (-0.25, MOMENT): "1903-12-31 18:00:00",
    (0, DAY): "1904-01-01",
    (0.25, MOMENT): "1904-01-01 06:00:00",
    (60, DAY): "1904-03-01",
}


@pytest.mark.parametrize("write", [xlsx_of_serials, xls_of_serials])
@pytest.mark.parametrize(("is_1904", "cases"), [(False, IN_1900), (True, IN_1904)])
def test_early_dates_are_right_or_invalid_and_times_stay(tmp_path, write, is_1904, cases):
    cases = cases | IN_BOTH_SYSTEMS
    assert texts(tmp_path, write(cases, is_1904)) == list(cases.values())


@pytest.mark.parametrize(
    "cell",
    [
        '<c r="B2" s="1"><f>A2-4582</f><v>-4581</v></c>',
        '<c r="B2" s="1"><f t="shared" si="0"/><v>-4581</v></c>',
        "<c t='n' s='1' r='B2'>\n  <v>-4.581E3</v>\n</c>",
        '<c s="1"><v>-4581</v></c>',
    ],
)
def test_a_lone_early_date_is_found_however_its_cell_is_written(tmp_path, cell):
    usual = '<c r="B2" s="1" t="n"><v>-4581</v></c>'
    content = edit(xlsx_of_serials([(-4581, DAY)]), SHEET, {usual: cell})
    assert values(tmp_path, content, "DATE") == [date(1887, 6, 15)]


def test_a_time_with_no_date_fills_no_timestamp(tmp_path):
    content = xlsx_of_serials([(-4581, DAY), (0.25, MOMENT)])
    assert values(tmp_path, content, "TIMESTAMP_NTZ") == [datetime(1887, 6, 15), Bad("")]


@pytest.mark.parametrize(("serial", "text"), [(0, "00:00:00"), (60, "1900-02-29")])
def test_a_zero_or_false_date_may_stand_for_null(tmp_path, serial, text):
    content = xlsx_of_serials([(serial, DAY)])
    _, (row,) = stage(tmp_path, [content], "id LONG; v DATE", "xlsx", null_values=[text])
    assert row["v"] is None and not row[FAULTS]


def test_the_dates_that_xlwt_was_given_are_read(tmp_path):
    days = [datetime(1887, 6, 15, 6), datetime(1899, 12, 30), datetime(1900, 1, 1)]
    content = xls_of_serials([(day, MOMENT) for day in days], user_name="None")
    assert values(tmp_path, content, "TIMESTAMP_NTZ") == days


@pytest.mark.parametrize(
    ("file_version", "user_name", "expected"),
    [
        (
            'appName="Calc"',
            "\4\0\0Calc",
            ["1887-06-15", "1900-01-01", "1900-01-01", DISPUTED, "1900-02-28", "1900-03-01"],
        ),
        (
            'appName="xl" rupBuild="4505"',
            "None",
            ["1887-06-16", "1900-01-01", "1900-01-02", "1900-01-03", NO_SUCH_DATE, "1900-03-01"],
        ),
    ],
)
def test_an_early_date_is_counted_as_its_writer_counts(tmp_path, file_version, user_name, expected):
    cells = [(serial, DAY) for serial in (-4581, 1, 2, 3, 60, 61)]
    mark = {"<workbookPr": f"<fileVersion {file_version}/><workbookPr"}
    content = edit(xlsx_of_serials(cells), "xl/workbook.xml", mark)
    content = edit(content, "docProps/app.xml", {"Microsoft Excel": "LibreOffice"})
    assert texts(tmp_path, content) == expected
    assert texts(tmp_path, xls_of_serials(cells, user_name=user_name)) == expected


def test_early_dates_of_an_ods(tmp_path):
    days = ["1887-06-15", "1899-12-30", "1900-02-28"]
    cells = [f'office:value-type="date" office:date-value="{day}"' for day in days]
    assert texts(tmp_path, ods([["id", "v"], *(["1", cell] for cell in cells)])) == days


def xlsx_with_tables(rows, totals_by_area):
    """The rows start at B2."""
    book = openpyxl.Workbook()
    book.active.append([])
    for row in rows:
        book.active.append([None, *row])
    for number, (area, totals) in enumerate(totals_by_area.items()):
        table = Table(displayName=f"T{number}x", ref=area, totalsRowCount=totals)
        table.totalsRowShown = True
        book.active.add_table(table)
    return save(book)


def shops(folder, content):
    """Return the shop of each record, and the file's notes."""
    (result,), rows = stage(folder, [content], "shop STRING; units LONG", "xlsx")
    found = [Bad(row[FAULTS][0]["value"]) if row[FAULTS] else row["shop"] for row in rows]
    return found, " ".join(result.notes)


SALES = [["shop", "units"], ["north", 10], ["south", 20], ["Mean", 15]]


def test_a_marked_totals_row_is_no_record_and_rows_below_it_are(tmp_path):
    rows = [*SALES, [], ["shop", "units"], ["east", 1], [None, "=SUM(C8:C8)"], ["west", 2]]
    found, notes = shops(tmp_path, xlsx_with_tables(rows, {"B2:C5": 1, "B7:C9": 1}))
    assert found == ["north", "south", "east", "west"]
    assert "rows 5, 9 are marked as tables' totals" in notes


def test_a_table_whose_totals_are_switched_off_keeps_its_last_row(tmp_path):
    assert shops(tmp_path, xlsx_with_tables(SALES, {"B2:C5": 0})) == (
        ["north", "south", "Mean"],
        "",
    )


def test_the_totals_of_a_table_beside_the_records_cost_no_record(tmp_path):
    beside = [["tax", "rate"], ["low", 4], ["All", 4], [None, "checked"]]
    rows = [left + right for left, right in zip(SALES, beside, strict=True)]
    content = xlsx_with_tables(rows, {"B2:C5": 1, "D2:E4": 1})
    _, staged = stage(tmp_path, [content], "shop STRING; units LONG", "xlsx")
    assert [tuple(json.loads(row[RECORD]).values()) for row in staged] == [
        ("north", 10, "low", 4),
        ("south", 20, None, None),
    ]


def test_a_declared_value_beside_the_totals_is_invalid(tmp_path):
    found, _ = shops(tmp_path, xlsx_with_tables(SALES, {"B2:B5": 1}))
    assert found == ["north", "south", Bad("row 5 has values beside a table's totals")]


@pytest.mark.parametrize(("is_marked", "expected"), [("true", 2), ("false", 3)])
def test_the_totals_row_of_an_ods(tmp_path, is_marked, expected):
    ranges = (
        "<table:database-ranges><table:database-range table:target-range-address="
        f"\"'Q1 ''26'.A1:'Q1 ''26'.B4\" calcext:contains-footer=\"{is_marked}\"/>"
        "</table:database-ranges>"
    )
    found, _ = shops(tmp_path, ods([map(str, row) for row in SALES], ranges))
    assert found == ["north", "south", "Mean"][:expected]


@pytest.mark.parametrize(("marked_sheet", "expected"), [("sales", 2), ("notes", 3)])
def test_the_totals_row_of_an_xls(tmp_path, marked_sheet, expected):
    book = xlwt.Workbook()
    book.add_sheet("notes").write(0, 0, "Draft")
    sheet = book.add_sheet("sales")
    for row, cells in enumerate(SALES):
        for column, value in enumerate(cells):
            sheet.write(row, column, value)
    # xlwt writes no tables, so a Feature11 record is put before the one that ends the sheet.
    area = struct.pack("<4H", 0, 3, 0, 1)
    body = struct.pack("<HH8sHBIHIH8s4I", 0x872, 1, area, 5, 0, 0, 1, 0, 0, area, 0, 1, 1, 1)
    marked = book.get_sheet(marked_sheet)
    plain = marked.get_biff_data()
    table = struct.pack("<HH", 0x872, len(body)) + body
    marked.get_biff_data = lambda: plain[:-4] + table + plain[-4:]
    found, _ = shops(tmp_path, save(book))
    assert found == ["north", "south", "Mean"][:expected]
