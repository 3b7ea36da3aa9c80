"""Random tables, saved in random dialects, are read back with the same values."""

import csv
import gzip
import io
import json
import random
from collections import defaultdict
from datetime import date, timedelta
from decimal import Decimal
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.formats.reading import read

SPEC = "id LONG!; city STRING; amount DECIMAL(12,2); day DATE; paid BOOLEAN"
HEADERS = (("id", "city", "amount", "day", "paid"), ("ID", " City ", "AMOUNT", "Dáy", "Paid?"))
NUMBERS = (
    str,
    lambda n: f"{n:,}",
    lambda n: str(n).replace(".", ","),
    lambda n: f"{n:,}".translate(str.maketrans(".,", ",.")),
)
DATES = ("{0:%Y-%m-%d}", "{0:%d/%m/%Y}", "{0.month}/{0.day}/{0.year}", "{0:%d.%m.%Y}")
BOOLEANS = (("false", "true"), ("No", "Sí"), ("0", "1"), ("NO", "YES"))
ENCODINGS = ("utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-be")


def random_table(chance):
    def maybe(value):
        return value if chance.random() < 0.85 else None

    # The first row shows which of day and month comes first.
    return [(0, "Logroño", Decimal("1234.50"), date(2026, 3, 25), True)] + [
        (
            id,
            maybe("".join(chance.choices("ab ñé€,;|\t\"'\\\n", k=chance.randint(1, 6)))),
            maybe(Decimal(chance.randint(-(10**9), 10**9)).scaleb(-2)),
            maybe(date(1990, 1, 1) + timedelta(chance.randint(0, 20_000))),
            maybe(chance.random() < 0.5),
        )
        for id in range(1, chance.randint(1, 12))
    ]


def packed(chance, text):
    content = text.encode(chance.choice(ENCODINGS))
    return gzip.compress(content) if chance.random() < 0.2 else content


def saved(chance, header, rows):
    separator, line_end = chance.choice(",;\t|"), chance.choice(["\n", "\r\n"])
    target = io.StringIO()
    quoting = chance.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    titles = chance.choice([[], [], [["Sales report"], []]])
    csv.writer(target, delimiter=separator, lineterminator=line_end, quoting=quoting).writerows(
        [*titles, header, *rows]
    )
    return packed(chance, target.getvalue().removesuffix(chance.choice(["", line_end])))


def as_csv(chance, table):
    number, day, words = chance.choice(NUMBERS), chance.choice(DATES), chance.choice(BOOLEANS)
    forms = (str, str, number, day.format, words.__getitem__)
    rows = [
        ["" if value is None else form(value) for form, value in zip(forms, row, strict=True)]
        for row in table
    ]
    step = chance.choice([1, -1])
    return saved(chance, chance.choice(HEADERS)[::step], [row[::step] for row in rows])


def as_json(chance, table):
    names, number, escaped = (
        chance.choice(HEADERS),
        chance.choice([float, str]),
        chance.random() < 0.5,
    )
    forms = (int, str, number, str, bool)
    records = [
        {
            name: form(value)
            for name, form, value in zip(names, forms, row, strict=True)
            if value is not None
        }
        for row in table
    ]
    documents = chance.choice([records, [records]])
    indent = chance.choice([None, None, 2])
    return packed(
        chance, "\n".join(json.dumps(one, indent=indent, ensure_ascii=escaped) for one in documents)
    )


@settings(max_examples=300)
@given(
    st.lists(st.lists(st.text('a1 ñ,;|\t"\\\n', max_size=5), min_size=2, max_size=2), max_size=5),
    st.randoms(),
)
def test_any_cells_survive_staging(tmp_path_factory, cells, chance):
    rows = [[f"r{index}", *row] for index, row in enumerate(cells)]
    content = saved(chance, ["id", "x", "y"], rows)
    found = read(tmp_path_factory.mktemp("staged"), content, "id STRING; x STRING; y STRING")
    assert found == [{"id": id, "x": x or None, "y": y or None} for id, x, y in rows]


@pytest.mark.spark
@pytest.mark.quick
def test_random_tables_in_random_dialects_load_with_the_same_values(shop):
    chance = random.Random(2026)
    tables = {f"{index}.dat": random_table(chance) for index in range(40)}
    for format, save in (("csv", as_csv), ("json", as_json)):
        shop.bronze(format, SPEC, format)
        for name, table in tables.items():
            shop.land(f"{format}/{name}", save(chance, table))
    shop.run()
    for format in ("csv", "json"):
        loaded = defaultdict(list)
        for file, *row in shop.rows(f"bronze_{format}", "_source_file id city amount day paid"):
            loaded[Path(file).name].append(tuple(row))
        assert loaded == tables
