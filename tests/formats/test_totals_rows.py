"""A last row that is labelled as a total, and has the sums of the records, is no record."""

import io
import random
from decimal import Decimal

import pytest

from dkops_assets.formats import plan
from dkops_assets.formats.content.encoding import open_as_text
from dkops_assets.formats.csv import reader
from dkops_assets.formats.registry import FORMATS
from dkops_assets.formats.staged import FAULTS
from dkops_assets.formats.totals.sampling import leave_out_totals
from tests.formats.reading import stage
from tests.formats.samples import xlsx, zipped

SPEC = "sku STRING; units DECIMAL(12,2); site STRING"
RECORDS = "sku,units,site\nA,10,north\nB,20,south\n"


def load(folder, content, spec=SPEC, format="csv", **source):
    """Return the first column of the valid rows, the number of invalid ones, and the notes."""
    (result,), rows = stage(folder, [content], spec, format, **source)
    valid = [next(iter(row.values())) for row in rows if not row[FAULTS]]
    return valid, len(rows) - len(valid), result.notes


@pytest.mark.parametrize(
    "last",
    [
        *(f"{label},30,\n" for label in ("Total", "Totals", "Grand total", "Sum", "Totales")),
        *(f"{label},30,\n" for label in ("Suma", "Total general", "TOTAL:", "Total 2026")),
        "Total ventas,30,-\n",
        ",30.00,** TOTAL **\n",
        "Total,30,all sites\n",
        "Total,30 €,\n",
        "Total,30,",
        "Total,30\n",
        "Total,30",
        "Total,30,\r\n\r\n,,\r\n\x1a",
    ],
)
def test_a_totals_row_is_left_out_and_the_run_says_so(tmp_path, last):
    valid, invalid, (note,) = load(tmp_path, RECORDS + last)
    assert (valid, invalid) == (["A", "B"], 0)
    assert "matched the sums of units" in note


@pytest.mark.parametrize(
    ("content", "spec"),
    [
        ("sku;units\nA;1.200,50\nB;-200,25\nSuma;1.000,25\n", SPEC),
        ("sku;units\nA;900\nB;600\nSuma;1.500\n", SPEC),
        ("sku;units\nA;900\nB;600\nSuma;1 500,00\n", SPEC),
        ('sku,units\nA,"1,200.50"\nB,(1300)\nTotal,99.50-\n', SPEC),
        ("sku\tunits\nA\t0.1\nB\t0.2\nTotal\t0.30000000000000004\n", SPEC),
        ("sku|units\nA|10\nB|20\nTotal|30\n", "sku STRING; units STRING"),
        ("sku,units\nA,10\nB,20\nTotal,30\n", "sku STRING"),
        ("sku,id,units\nA,1,10\nB,2,20\n,Total,30\n", "sku STRING!; id LONG!; units LONG"),
        ("sku,site,units,note\nA,n,10,\nB,s,20,\nTotal,30\n", SPEC),
        ("sku,units,tax\nA,1,0\nB,2,0\nTotal,3,0\n", SPEC),
        ("sku,units,site\nA,10,EUR\nB,20,EUR\nTotal sales,30,EUR\n", SPEC),
        (f"sku,units\nA,{10**30}.5\nB,1\nTotal,{10**30 + 1}.5\n", "sku STRING"),
    ],
)
def test_however_the_numbers_are_written_or_declared(tmp_path, content, spec):
    assert load(tmp_path, content, spec)[:2] == (["A", "B"], 0)


@pytest.mark.parametrize(
    ("content", "warns"),
    [
        (RECORDS + "Total,7,east\n", False),
        (RECORDS + "Total,,east\n", False),
        (RECORDS + "Totalgaz,30,east\n", False),
        (RECORDS + "C,30,\n", False),
        (RECORDS + "Total,30,\nC,60,\n", False),
        ("sku,units\nA,10\nTotal,10\n", False),
        ("sku,units\nA,5\nB,-5\nTotal,0\n", False),
        ("sku,units,site\nTotal,10,a\nTotal,20,b\nTotal,30,c\n", False),
        (RECORDS + "Total Energies,30,east\n", True),
        ("sku,units,staff\nA,10,1\nB,20,1\nTotal,7,2\n", True),
        ("sku,units,day\nA,10,2026-03-01\nB,20,2026-03-02\nTotal Gas,30,2026-03-03\n", True),
        ("units,sku\n1,Avia\n2,Galp\n3,Total\n", True),
        ("sku,units\nA,0.33\nB,0.33\nTotal,0.67\n", True),
    ],
)
def test_any_other_row_stays(tmp_path, content, warns):
    valid, invalid, notes = load(tmp_path, content)
    assert (len(valid), invalid, bool(notes)) == (content.count("\n") - 1, 0, warns)


def test_a_short_row_that_holds_no_totals_is_judged_as_any_other(tmp_path):
    assert load(tmp_path, RECORDS + "Total,7")[:2] == (["A", "B"], 1)
    valid, _, (note,) = load(tmp_path, RECORDS + "Total,7\n")
    assert valid == ["A", "B", "Total"] and "fewer cells" in note


@pytest.mark.parametrize("bad_record", ["C,5,east,extra\n", "C,five,east\n"])
def test_totals_that_invalid_records_may_explain_are_invalid_too(tmp_path, bad_record):
    assert load(tmp_path, RECORDS + bad_record + "Total,35,\n")[:2] == (["A", "B"], 2)
    assert load(tmp_path, RECORDS + bad_record + "Total,30,\n")[:2] == (["A", "B"], 1)
    assert load(tmp_path, RECORDS + bad_record + "Total,7,\n")[:2] == (["A", "B", "Total"], 1)


@pytest.mark.parametrize(
    "content",
    [
        RECORDS + "C,5,east,extra\nTotal,500,west\n",
        RECORDS + "C,five,east\nTotal,500,west\n",
        "sku,units\nA,10\nB,20\nC,five\nTotal,500\n",
        "sku,units\nA,10\nB,20\nC,5,extra\nTotal,500\n",
    ],
)
def test_a_large_company_named_total_stays_beside_an_invalid_record(tmp_path, content):
    valid, invalid, (note,) = load(tmp_path, content)
    assert (valid, invalid) == (["A", "B", "Total"], 1)
    assert "exceeds the sums" in note


def test_totals_without_a_gap_are_invalid_if_an_invalid_record_has_the_rest(tmp_path):
    content = "sku;units\nA;10\nB;20\nC;D;1.005,5\nTotal;1.035,5\n"
    assert load(tmp_path, content)[:2] == (["A", "B"], 2)


@pytest.mark.parametrize("count", [2, 150])
@pytest.mark.parametrize("kind", ["STRING", "DOUBLE"])
def test_a_workbook_adds_binary_floats(tmp_path, count, kind):
    rows = [[index, index / 7] for index in range(1, count + 1)]
    content = xlsx(Sales=[["id", "units"], *rows, ["Total", sum(row[1] for row in rows)]])
    valid, invalid, _ = load(tmp_path, content, f"id LONG; units {kind}", "xlsx")
    assert (valid, invalid) == (list(range(1, count + 1)), 0)


def test_each_member_of_a_zip_has_its_own_totals(tmp_path):
    content = zipped({"a.csv": RECORDS + "Total,30,\n", "b.csv": RECORDS + "Total,7,\n"})
    valid, _, (note,) = load(tmp_path, content)
    assert valid == ["A", "B", "A", "B", "Total"] and note.startswith("in a.csv")


def test_a_trailer_may_follow_and_does_not_count_the_totals(tmp_path):
    trailer = r"END,(?P<rows>\d+),(?P<units>\d+)"
    assert load(tmp_path, RECORDS + "Total,30,\nEND,2,30", trailer=trailer)[:2] == (["A", "B"], 0)


def test_nor_does_it_count_totals_that_cannot_be_checked(tmp_path):
    content = RECORDS + "C,5,east,extra\nTotal,35,\nEND,3"
    assert load(tmp_path, content, trailer=r"END,(?P<rows>\d+)")[:2] == (["A", "B"], 2)


@pytest.mark.parametrize("count", [119, 120, 121, 360])
def test_a_file_of_many_batches_whose_decimal_mark_shows_late(tmp_path, monkeypatch, count):
    monkeypatch.setattr(plan, "CELLS_OF_A_BATCH", 16 * 120)
    numbers = random.Random(count).choices(range(1000, 9999), k=count - 1)
    lines = [f"Total;{number // 1000}.{number % 1000:03}" for number in numbers]
    total = str(sum(numbers) + Decimal("0.5")).replace(".", ",")
    content = "\n".join(["sku;units", *lines, "Z;0,5", f"Total;{total}"])
    valid, invalid, (_,) = load(tmp_path, content)
    assert (len(valid), valid[-1], invalid) == (count, "Z", 0)


def test_a_file_without_a_label_at_its_end_is_read_once(tmp_path, monkeypatch):
    monkeypatch.setattr(plan, "CELLS_OF_A_BATCH", 16 * 2)
    read_csv = reader.read_csv
    passes = []
    monkeypatch.setattr(reader, "read_csv", lambda *args: passes.append(1) or read_csv(*args))
    assert len(load(tmp_path, RECORDS + "Total,30,\nC,1,\n")[0]) == 4
    assert len(passes) == 1


@pytest.mark.parametrize(("last", "count"), [("Total,30,", 2), ("Total,30", 2), ("Total,7,", 3)])
def test_a_sample_has_the_records_that_a_run_has(last, count):
    content = io.BytesIO((RECORDS + last).encode())
    with open_as_text(content, None, None) as text:
        sample = leave_out_totals(FORMATS["csv"].sample(text, None), FORMATS["csv"], content)
        assert len(list(sample.records)) == count


@pytest.mark.parametrize(
    ("last", "trailer"),
    [
        ("TOTAL     60\n", None),
        ("TOTAL     60", None),
        ("SUMA      60\r\nT0003000060   \r\n", r"T(?P<rows>\d{4})(?P<units>\d{6})"),
    ],
)
def test_fixed_columns_may_cut_the_label_in_two(tmp_path, last, trailer):
    positions = {"id": (1, 3), "name": (4, 8), "units": (9, 12), "site": (13, 14)}
    spec = [
        {"name": name, "type": "LONG" if name in ("id", "units") else "STRING", "position": place}
        for name, place in positions.items()
    ]
    content = "001desk   10ES\n002lamp   20PT\n003sofa   30ES\n" + last
    assert load(tmp_path, content, spec, "fixed_width", trailer=trailer)[:2] == ([1, 2, 3], 0)
