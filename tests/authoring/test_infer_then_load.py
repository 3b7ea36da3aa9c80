"""What `dkops infer` proposes is loaded with no invalid record, and with the right values."""

import io
import json
import random
import zipfile
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from xml.sax.saxutils import escape

import pytest

from dkops_assets.authoring.inference.proposal import propose
from dkops_assets.authoring.inference.survey import Choices
from dkops_assets.errors import DataError
from dkops_assets.formats.staged import FAULTS
from dkops_assets.storage.files import Storage
from tests.formats.reading import stage
from tests.formats.samples import parquet, xlsx
from tests.support import jsonl


def infer(folder, *contents, **choices):
    feed = folder / "feed"
    feed.mkdir(parents=True)
    for index, content in enumerate(contents):
        (feed / str(index)).write_bytes(content.encode() if isinstance(content, str) else content)
    return propose(Storage({}), str(feed), Choices(**choices))


def infer_and_load(folder, *contents, time_zone="UTC", members=None):
    """Return the proposal for some files, and the rows that it loads from them as tuples."""
    proposal = infer(folder, *contents, time_zone=time_zone, members=members)
    _, rows = stage(folder, contents, proposal.columns, time_zone=time_zone, **proposal.source)
    assert not proposal.has_invalid
    assert not any(row[FAULTS] for row in rows), (proposal, contents)
    names = [column["name"] for column in proposal.columns]
    return proposal, [tuple(row[name] for name in names) for row in rows]


def types(proposal):
    return [column["type"] for column in proposal.columns]


def as_csv(records):
    rows = [records[0], *(record.values() for record in records)]
    return "".join(";".join(row) + "\n" for row in rows)


def as_workbook(records):
    return xlsx(Sheet=[list(records[0]), *(list(record.values()) for record in records)])


def as_xml(records):
    elements = []
    for record in records:
        children = "".join(f"<{key}>{escape(text)}</{key}>" for key, text in record.items())
        elements.append(f"<row>{children}</row>")
    return f"<rows>{''.join(elements)}</rows>"


def column_csv(name, values):
    return as_csv([{"n": "1", name: value} for value in values])


WRITERS = [as_csv, lambda records: jsonl(*records), as_workbook, as_xml]
DATE_FORMS = [
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y%m%d", "%d %b %Y", "%b %d, %Y", "%B %d %Y"),
    *("%d-%b-%y", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d/%m/%y", "%d%b%Y", "%Y-%b-%d"),
    *("%d. %m. %Y", "%Y年%m月%d日", "%a, %d %b %Y"),
]
TIME_FORMS = [
    *("%Y-%m-%dT%H:%M:%SZ", "%Y/%m/%d %H:%M:%S", "%d.%m.%Y %H:%M:%S", "%m/%d/%Y %I:%M:%S %p"),
    *("%d %b %Y %H:%M:%S", "%Y%m%d%H%M%S", "%Y%m%dT%H%M%SZ", "%d/%b/%Y:%H:%M:%S +0000"),
    *("%Y-%m-%d-%H.%M.%S", "%a, %d %b %Y %H:%M:%S GMT", "%a, %d %b %Y %H:%M:%S +0000"),
]


def write_number(number, mark, group, negative):
    text = f"{abs(number):,}".translate(str.maketrans({",": group, ".": mark}))
    return negative.format(text) if number < 0 else text


@pytest.mark.parametrize("seed", range(40))
def test_generated_files_load_with_the_values_that_were_written(tmp_path, seed):
    rng = random.Random(seed)
    mark, other_mark = rng.sample(".,", 2)
    group = rng.choice(["", " ", "\u00a0", "\u202f", "'", "\u2019", other_mark])
    negative = rng.choice(["-{}", "({})", "{}-", "\u2212{}"])
    date_form = rng.choice(DATE_FORMS)
    time_form = rng.choice(TIME_FORMS)
    places = rng.randint(1, 4)

    files = []
    expected = []
    for _ in range(rng.randint(1, 2)):
        # The first record shows the order of day and month, and the decimal mark.
        values = [(datetime(2026, 3, 25, 14, tzinfo=UTC), Decimal("1234.5"), "007")]
        for _ in range(rng.choice([1, 5, 120])):
            moment = values[0][0] - timedelta(seconds=rng.randrange(10**9))
            number = Decimal(rng.randint(-(10**9), 10**9) // 10 ** rng.randrange(9))
            values.append((moment, number.scaleb(-places), str(rng.randrange(10**5))))
        records = [
            {
                "day": moment.strftime(date_form),
                "at": moment.strftime(time_form),
                "amount": write_number(number, mark, group, negative),
                "zone": code,
            }
            for moment, number, code in values
        ]
        records.append({"day": "", "at": "", "amount": rng.choice(["", "NA"]), "zone": "1"})
        files.append(WRITERS[seed % len(WRITERS)](records))
        expected += [(moment.date(), moment, number, code) for moment, number, code in values]
        expected.append((None, None, None, "1"))
    assert infer_and_load(tmp_path, *files)[1] == expected


@pytest.mark.parametrize("seed", range(20))
def test_any_mixture_of_values_loads(tmp_path, seed):
    rng = random.Random(seed)
    texts = [
        *("1", "-20", "007", "+5", "1.5", "1,5", "1,234", "1.234", "0,123", "1 234", "1.234.567"),
        *("(5)", "5.", "1e5", "1.5E-7", "1e+999", "12345678901234567", "NA", " NA", "NULL", "yes"),
        *("x", "", "20260325", "2026-03-25", "01/02/2026", "25/03/2026", "3/25/2026", "25MAR2026"),
        *("2025-10-26 02:30", "26/10/2025 2:30", "2026-03-25 10:00:00.123456789", "0001-01-01"),
        *("Inf", "-Infinity"),
    ]
    choices = {f"date_{index}": rng.sample(texts, rng.randint(1, 2)) for index in range(30)}
    files = []
    for _ in range(2):
        records = [{key: rng.choice(some) for key, some in choices.items()} for _ in range(2)]
        if seed % len(WRITERS) == 1:
            records = [{**record, "inner": record} for record in records]
        files.append(WRITERS[seed % len(WRITERS)](records))
    assert len(infer_and_load(tmp_path, *files, time_zone="Europe/Madrid")[1]) == 4


@pytest.mark.parametrize(
    ("name", "values", "words"),
    [
        ("v", ["28001", "08001"], ['"08001"', "leading zero"]),
        ("v", ["+34 600 111 222"], ["phone"]),
        ("v", ["600 111 222", "911222333"], ['"600 111 222"', "phone"]),
        ("v", ["192.168.100.200"], ["an id"]),
        ("phone", ["600111222"], ["phone"]),
        ("version", ["1.10", "1.1"], ['"1.10"', "code"]),
        ("version_no", ["1.10", "1.1"], ['"1.10"', "code"]),
        ("dni", ["12.345.678", "9.345.678"], ["code"]),
        ("item_ids", ["101,102", "101,102,103"], ["code"]),
        ("birth_date", ["25/03/1990", "25/03/45"], ['"25/03/45"', "2068"]),
        ("v", ["EUR 12.50", "R$ 5,00"], ['"EUR 12.50"']),
        ("v", ["-", "-", "-", "1"], ['"-"', "source.null_values"]),
        ("v", ["5", "7", "TOTAL"], ['"TOTAL"', "source.trailer"]),
        ("v", ["10.11.12", "13.1.10"], ['"10.11.12"', "looks like a date"]),
        ("v", ["4711-01-02"], ["looks like a date"]),
        ("order_id", ["2026/03/25"], ["looks like a date"]),
        ("v", ["1,234"], ['"1,234"', "source.decimal"]),
        ("v", ["1,5", "2.5"], ['"2.5"', "source.decimal"]),
        ("v", ["01.02.2026 14:00"], ['"01.02.2026 14:00"', "source.date_order"]),
        ("v", ["25/03/2026", "03/26/2026"], ['"03/26/2026"', "source.date_order"]),
        ("v", ["25MAR2026", "26/03/2026"], ['"26/03/2026"', "format"]),
        ("v", ["1", "2", "-", "3"], ['"-"', "source.null_values"]),
        ("v", ["?", "25 Mar 2026", "26 Mar 2026"], ['"?"', "source.null_values"]),
        ("v", ["2026-03-25", "2026-02-30"], ['"2026-02-30"']),
        ("v", ["$12.50", "$3.00"], ['"$12.50"']),
        ("v", ["2025-10-25 02:30", "2025-10-26 02:30"], ['"2025-10-26 02:30"', "clock_changes"]),
    ],
)
def test_a_column_that_stays_text_says_why(tmp_path, name, values, words):
    proposal, rows = infer_and_load(tmp_path, column_csv(name, values), time_zone="Europe/Madrid")
    assert [value for _, value in rows] == values
    [note] = proposal.notes
    assert note.startswith(f"{name} stays text") and all(word in note for word in words), note


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("order", "20260325", 20260325),
        ("order_date", "20260325", date(2026, 3, 25)),
        ("created_by", "20260325", 20260325),
        ("candidate", "20260325", 20260325),
        ("v", "123456789012.123456789", Decimal("123456789012.123456789")),
        ("v", "1887-06-15", date(1887, 6, 15)),
        ("v", "25 de marzo de 2026", date(2026, 3, 25)),
        ("v", "1 234 567", 1234567),
        ("id", "12.0", 12),
        ("v", "+1,5", Decimal("1.5")),
        ("v", "1,5E-07", 1.5e-07),
        ("v", "Ana 2", "Ana 2"),
    ],
)
def test_a_value_is_typed_without_a_note(tmp_path, name, text, value):
    proposal, rows = infer_and_load(tmp_path, column_csv(name, [text]))
    assert (rows, proposal.notes) == ([(1, value)], [])


def test_a_year_of_two_digits_is_pointed_out(tmp_path):
    proposal, rows = infer_and_load(tmp_path, column_csv("datum", ["25.03.26"]))
    assert rows == [(1, date(2026, 3, 25))]
    [note] = proposal.notes
    assert '"25.03.26"' in note and "1969 to 2068" in note


def test_a_column_of_json_text_says_why(tmp_path):
    records = jsonl(
        {"word": "no", "mixed": 1, "spaced": {"a b": 1}},
        {"mixed": [1]},
    )
    proposal, rows = infer_and_load(tmp_path, records)
    assert [row[0] for row in rows] == ["no", None]
    assert [note.split()[0] for note in proposal.notes] == ["mixed", "spaced"]


@pytest.mark.parametrize("content", [parquet(a=[1]), b'{"a": 1}'], ids=["parquet", "json"])
def test_digits_in_the_name_of_a_folder_are_a_number(tmp_path, content):
    folder = tmp_path / "year=2026" / "month=03"
    folder.mkdir(parents=True)
    (folder / "file").write_bytes(content)
    assert types(propose(Storage({}), str(tmp_path), Choices())) == ["LONG", "LONG", "STRING"]


@pytest.mark.parametrize("plane", ["NA", " NA "])
def test_na_among_numbers_and_among_texts_names_null_values(tmp_path, plane):
    proposal, rows = infer_and_load(tmp_path, f"delay;plane\nNA;{plane}\n", "delay;plane\n5;N14\n")
    assert rows == [("NA", plane), ("5", "N14")]
    [note] = proposal.notes
    assert all(word in note for word in ("delay", '"NA"', "plane", "source.null_values", "LONG"))


def test_infinity_among_numbers_makes_them_doubles(tmp_path):
    _, rows = infer_and_load(tmp_path, "a;b\n-Inf;Inf\n1,5;Inf\n")
    assert rows == [(float("-inf"), "Inf"), (1.5, "Inf")]


def test_json_numbers_go_with_numbers_in_strings_and_prove_no_mark(tmp_path):
    records = jsonl({"a": 1.5, "b": {"c": "1.234"}}, {"a": "1 234,50", "b": {"c": ""}})
    assert infer_and_load(tmp_path, records)[1] == [
        (Decimal("1.5"), {"c": Decimal(1234)}),
        (Decimal("1234.5"), {"c": None}),
    ]


def test_an_xml_element_has_one_type_however_it_is_written(tmp_path):
    first = '<a><r id="1"><id>x</id><p>2.5</p><t k="1"/></r><r id="2"><t k="2"/></r></a>'
    second = '<a><r><p unit="kg">3</p><t k="3"/><t k="4"/></r><r><p>4</p></r></a>'
    proposal, rows = infer_and_load(tmp_path, first, second)
    columns = [set(map(json.dumps, map(str, column))) for column in zip(*rows, strict=True)]
    assert {'"x"', '"None"'} in columns and {'"1"', '"2"', '"None"'} in columns
    assert "ARRAY<STRUCT<k: LONG>>" in types(proposal)
    assert {"value": Decimal("2.5"), "unit": None} in rows[0]


def test_local_times_in_parquet_stay_local_if_the_clocks_repeat_one(tmp_path):
    usual = datetime(2025, 10, 25, 2, 30)
    repeated = datetime(2025, 10, 26, 2, 30)
    files = [parquet(a=[usual], b=[usual]), parquet(a=[usual], b=[repeated])]
    proposal, rows = infer_and_load(tmp_path, *files, time_zone="Europe/Madrid")
    assert types(proposal) == ["TIMESTAMP", "TIMESTAMP_NTZ"]
    assert [b for _, b in rows] == [usual, repeated]
    assert "source.clock_changes" in proposal.notes[0]


def test_a_totals_row_and_spaces_after_separators_decide_no_type(tmp_path):
    content = "day, units\n25 Mar 2026, 10\n26 Mar 2026, 20\nTotal, 30\n"
    assert infer_and_load(tmp_path, content)[1] == [
        (date(2026, 3, 25), 10),
        (date(2026, 3, 26), 20),
    ]


def test_a_zip_of_different_tables_needs_members(tmp_path):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("orders1.csv", "id,amount\n1,100\n")
        archive.writestr("orders2.csv", "id,amount,tax\n2,200,5\n")
        archive.writestr("products.csv", "id,title\n9,desk\n")
    with pytest.raises(DataError, match=r"(?s)products\.csv.*--members"):
        infer(tmp_path / "all", content.getvalue())
    _, rows = infer_and_load(tmp_path, content.getvalue(), members="orders*")
    assert rows == [(1, 100, None), (2, 200, 5)]


@pytest.mark.parametrize(
    "content",
    [
        "AB ALBERTA\nAK ALASKA\nBC BRITISH COLUMBIA\n",
        "AC Antigua, Barbuda\r\n" + "AF Afghanistan\r\nAG Algeria\r\n" * 10,
        "ACW00011604  17.1167  -61.7833   10.1  ST JOHNS\nAE000041196  25.3330   55.5170   34.0\n",
        "code  town      height\n00501 Haro       384.0\n00502 Soria     1063.0\n",
        "1950  1  -0.5\n1950  2  10.1\n",
        "00501LOGRONO03840202603\n00502BURGOSX08560202603\n00503SEGOVIA10050202603\n",
    ],
)
def test_fixed_columns_are_named(tmp_path, content):
    with pytest.raises(DataError, match="fixed_width"):
        infer(tmp_path, content)


@pytest.mark.parametrize(
    "content",
    [
        "name\nAna Ruiz\nEva Sanz\n",
        "Full name\nJohn Smith\nMary Jones\n",
        "POST CODE\nSW1A 1AA\nEC1A 1BB\n",
        "Due date\nMar 25 2026\nMar 26 2026\n",
        "2026-03-25 10:00:00.123\n2026-03-26 10:00:00.123\n",
        "amount\n1 234,50\n7,00\n",
    ],
)
def test_one_column_is_still_csv(tmp_path, content):
    proposal, rows = infer_and_load(tmp_path, content)
    assert (len(proposal.columns), len(rows)) == (1, 2)


def test_a_first_record_with_a_date_in_words_is_no_header(tmp_path):
    _, rows = infer_and_load(tmp_path, "25 Mar 2026;north\nMar 26, 2026;south\n")
    assert rows == [(date(2026, 3, 25), "north"), (date(2026, 3, 26), "south")]
