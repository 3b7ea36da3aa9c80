"""Fixed-width files give the cells at their columns' positions, or are refused with a reason."""

import gzip
import json
import random
from datetime import date
from decimal import Decimal

import pytest

from dkops_assets.formats.content import lines
from dkops_assets.formats.limits import MAX_RECORD_SIZE
from dkops_assets.formats.staged import FAULTS, LINE, POSITION, RECORD
from dkops_assets.graph.technical_columns import RESCUED
from tests.formats.reading import Bad, stage

STATIONS = [
    {"name": "code", "type": "STRING", "position": [1, 5]},
    {"name": "town", "type": "STRING", "position": [6, 15]},
    {"name": "height", "type": "DECIMAL(6,1)", "position": [16, 21]},
]
HEADER = "CODE TOWN      HEIGHT"
FIRST = "00501Logroño    384.0"
SECOND = "00502Soria     1063.5"
BOTH = [("00501", "Logroño", Decimal("384.0")), ("00502", "Soria", Decimal("1063.5"))]


def stage_one(folder, content, spec=STATIONS, **source):
    (result,), rows = stage(folder, [content], spec, "fixed_width", **source)
    return result, rows


def read(folder, content, spec=STATIONS, **source):
    """Return a tuple of values for each valid record, and Bad for each other."""
    _, rows = stage_one(folder, content, spec, **source)
    return [
        Bad(row[FAULTS][0]["value"], row[RECORD])
        if row[FAULTS]
        else tuple(row[column["name"]] for column in spec)
        for row in rows
    ]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (f"{FIRST}\n{SECOND}", {}),
        (f"\ufeff{FIRST}\r\n\r\n   \r\n{SECOND}\r\n\x1a", {}),
        (f"{FIRST}\r{SECOND}\r\f", {}),
        (f"{FIRST}\n\x1a\ufeff{SECOND}\x1a\r\n", {}),
        (f"{FIRST}\t\n\f{SECOND}\f\n", {}),
        (f"{FIRST}\n{SECOND}\n".replace(" ", "\0"), {"encoding": "utf-8"}),
        (f"{FIRST}\r\n{SECOND}\r\n".encode("cp1252"), {}),
        (f"{FIRST}\r\n{SECOND}\r\n".encode("utf-16"), {}),
        (f"{FIRST}\x85{SECOND}\x85".encode("cp037"), {"encoding": "IBM037"}),
        (f"{FIRST}{SECOND}".encode("cp037"), {"encoding": "IBM037", "recordLength": "21"}),
        (f"{FIRST}  {SECOND}  \r\n", {"recordLength": "23"}),
        (f"{FIRST}\r\n{SECOND}\r\n", {"recordLength": "21"}),
        (f"{FIRST}~{SECOND}~", {"lineSep": "~"}),
        (gzip.compress(f"{FIRST}\n{SECOND}\n".encode(), mtime=0), {}),
        (f"{HEADER}\n----- --------- -----\n{FIRST}\n{HEADER}  \n{SECOND}\n", {}),
        (f"code town height\n{FIRST}\n{SECOND}\n", {}),
        (f"CLAVE MUNICIPIO ALTURA\n{FIRST}\n{SECOND}\n", {"header": "true"}),
        (f"-----\nCLAVE MUNICIPIO ALTURA\n-----\n{FIRST}\n{SECOND}\n", {"header": "true"}),
        (f"Stations\n\n{HEADER}\n{FIRST}\n{SECOND}\n", {"skipRows": "2"}),
        (f"# one\n{FIRST}\n# two\n{SECOND}\n", {"comment": "#"}),
        (f"00501Logroño\t384.0\n{SECOND}\n", {"tabSize": "8"}),
        (f"00501Logroño\t   384.0\n{SECOND}\n", {"tabSize": "1"}),
    ],
)
def test_each_form_gives_the_same_records(tmp_path, content, options):
    result, rows = stage_one(tmp_path, content, options=options)
    assert [(row["code"], row["town"], row["height"]) for row in rows] == BOTH
    assert (result.members[0].faulty, result.members[0].rescued) == (0, 0)


def test_missing_cells_and_null_values_are_null(tmp_path):
    content = "00502Soria\n00503NA        -999.9\n"
    assert read(tmp_path, content, null_values=["NA", "-999.9"]) == [
        ("00502", "Soria", None),
        ("00503", None, None),
    ]


def test_columns_may_overlap_and_follow_the_files_conventions(tmp_path):
    spec = [
        {"name": "day", "type": "DATE", "position": [1, 10]},
        {"name": "year", "type": "INTEGER", "position": [7, 10]},
        {"name": "amount", "type": "DECIMAL(8,3)", "position": [11, 18]},
    ]
    assert read(tmp_path, "01/02/2026   1,234\n25/02/2026    7,5-\n", spec) == [
        (date(2026, 2, 1), 2026, Decimal("1.234")),
        (date(2026, 2, 25), 2026, Decimal("-7.5")),
    ]


def test_undeclared_text_is_rescued_in_its_place(tmp_path):
    _, rows = stage_one(tmp_path, f"{FIRST} GSN  \n00502\n", [STATIONS[0], STATIONS[2]])
    assert json.loads(rows[0][RESCUED]) == {"_undeclared_text": "     Logroño          GSN"}
    assert rows[1][RESCUED] is None


def test_an_invalid_record_has_its_number_and_its_line(tmp_path):
    _, rows = stage_one(tmp_path, f"{HEADER}\n{FIRST}\n\n00503Lugo        high\n")
    assert [(row[POSITION], row[LINE], bool(row[FAULTS])) for row in rows] == [
        (0, 2, False),
        (1, 4, True),
    ]


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        (f"{FIRST}\n{SECOND[:-3]}", {}, [BOTH[0], Bad("cut short, inside height", SECOND[:-3])]),
        (f"{FIRST}\n" * 3 + "00502Sor", {}, [BOTH[0]] * 3 + [Bad("all others have 21")]),
        (FIRST + SECOND[:-3], {"recordLength": "21"}, [BOTH[0], Bad("cut short")]),
        (f"00501Logroño\t384.0\n{SECOND}\n", {}, [Bad("tabSize"), BOTH[1]]),
        (f"Stations\n{HEADER}\n{FIRST}\n", {}, [Bad("set skipRows: 1", "Stations"), BOTH[0]]),
        (f"{FIRST}\n{SECOND}\n", {"header": "true"}, [Bad("looks like a record"), BOTH[1]]),
        (FIRST + SECOND, {}, [Bad("recordLength")]),
        (f"{FIRST}\n{SECOND}\n", {"recordLength": "20"}, [Bad("recordLength")]),
        ("code,town,height\n00501,Logroño,384.0\n", {}, [Bad("set source.format to csv")]),
        ("code,town\n1,2\n", {}, [Bad("set source.format to csv")]),
        (FIRST + "00502Sor", {"recordLength": "21"}, [BOTH[0], Bad("cut short")]),
        ("<html><body>", {}, [Bad("an HTML page, not fixed-width text")]),
        (
            f"{FIRST}\n".encode("cp1252") + f"{SECOND}\n".encode(),
            {"encoding": "utf-8"},
            [Bad("not UTF-8", "00501Logro\\xf1o    384.0"), BOTH[1]],
        ),
    ],
)
def test_a_doubtful_line_or_file_is_invalid(tmp_path, content, options, expected):
    assert read(tmp_path, content, options=options) == expected


@pytest.mark.parametrize("count", [1, 10])
@pytest.mark.parametrize(
    ("line", "encoding"),
    [
        ("00501Logroño  384.0 ", "utf-8"),
        ("00501Logroño  1384.0", "utf-8"),
        ("00501東京       384.0", "shift_jis"),
        ("00501北京       384.0", "gbk"),
    ],
)
def test_a_line_that_was_padded_by_bytes_is_invalid(tmp_path, line, encoding, count):
    content = (f"{line}\n" + f"{SECOND}\n" * count).encode(encoding)
    records = read(tmp_path, content, options={"encoding": encoding})
    assert records == [Bad("counting bytes"), *[BOTH[1]] * count]


def test_lines_may_have_one_size_by_chance(tmp_path):
    assert read(tmp_path, f"00501Logroño   384.0\n{SECOND}\n") == BOTH


def test_one_padded_record_needs_no_line_end(tmp_path):
    assert read(tmp_path, FIRST.ljust(80)) == [BOTH[0]]


def test_a_record_that_uses_two_column_names_as_words_is_no_header(tmp_path):
    content = "00501Soria\n00502 Town Code\n"
    assert read(tmp_path, content, STATIONS[:2]) == [("00501", "Soria"), ("00502", "Town Code")]


def test_a_short_last_line_is_whole_if_others_end_as_it_does(tmp_path):
    content = "00501Lugo      465\n00502Soria     1063\n00503Cádiz     11"
    assert [height for *_, height in read(tmp_path, content)] == [465, 1063, 11]


def test_a_line_over_the_limit_costs_only_itself(tmp_path):
    content = f"{FIRST}\n{'9' * (MAX_RECORD_SIZE + 1)}\n{SECOND}\n"
    assert read(tmp_path, content) == [BOTH[0], Bad("16 MiB", "9" * 1000), BOTH[1]]


@pytest.mark.parametrize(("line_end", "options"), [("\x85", {}), ("", {"recordLength": "21"})])
def test_a_mainframe_file_may_have_a_trailer(tmp_path, line_end, options):
    source = {"options": {"encoding": "cp037", **options}, "trailer": r"END(?P<rows>\d+)"}
    # The file is longer than the pieces in which it is converted.
    records = f"{FIRST}{line_end}{SECOND}{line_end}" * 1700
    content = f"{records}{'END3400':21}{line_end}".encode("cp037")
    assert read(tmp_path, content, **source) == BOTH * 1700
    assert read(tmp_path, records.encode("cp037"), **source) == [Bad("source.trailer")]


@pytest.mark.parametrize("seed", range(20))
def test_what_is_written_is_read_back(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(lines, "BLOCK_SIZE", 2000)
    rng = random.Random(seed)
    encoding, letters = rng.choice(
        [("utf-8", "ab"), ("utf-8", 'añ漢😀",'), ("utf-16", "aЖ😀"), ("cp1252", "añé;")]
    )
    spec = []
    last = 0
    for number in range(rng.randint(1, 6)):
        first = last + rng.randint(1, 3)
        last = first + rng.randint(1, 8)
        kind = rng.choice(["STRING", "LONG"])
        spec.append({"name": f"c{number}", "type": kind, "position": [first, last]})

    records = []
    content = ""
    line_end = rng.choice(["\n", "\r\n", "\r"])
    keeps_padding = rng.random() < 0.5
    for _ in range(rng.choice([1, 5, 250])):
        line = ""
        values = []
        for column in spec:
            first, last = column["position"]
            width = last - first + 1
            value = rng.randrange(-9, 10 ** rng.randint(1, width))
            if column["type"] == "STRING":
                value = "".join(rng.choices(letters, k=rng.randint(1, width)))
            if values and rng.random() < 0.2:
                value = None
            align = rng.choice([str.ljust, str.rjust])
            line = line.ljust(first - 1) + align("" if value is None else str(value), width)
            values.append(value)
        records.append(tuple(values))
        content += (line if keeps_padding else line.rstrip()) + line_end * rng.randint(1, 2)
    options = {"encoding": encoding}
    assert read(tmp_path, content.encode(encoding), spec, options=options) == records
