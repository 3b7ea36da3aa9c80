"""Makes values and files at random for the property tests, with the slips that people make."""

import json
from datetime import datetime, timedelta

SPEC = (
    "id LONG!; amount DECIMAL(9,3); ratio DOUBLE; day DATE; seen TIMESTAMP; paid BOOLEAN; "
    "code VARCHAR(4); note STRING"
)
NESTED_SPEC = (
    f"{SPEC}; tags ARRAY<INT>; place STRUCT<id:INT,since:DATE,price:DECIMAL(6,2)>; "
    "counts MAP<STRING,INT>"
)

_EDGE_NUMBERS = [
    *(
        str(sign * 2**bits + step)
        for bits in (7, 15, 24, 31, 53, 63)
        for sign in (1, -1)
        for step in (-1, 0, 1)
    ),
    *(
        "0",
        "-0",
        "-0.0",
        "00",
        "0.000",
        ".5",
        "5.",
        "0x10",
        "1_000",
        "NaN",
        "Infinity",
        "-Inf",
        "inf",
        "1e400",
        "1e-400",
    ),
    *(
        "1.234",
        "1,234",
        "12.345",
        "0.123",
        "0,123",
        "1.234.567",
        "1,234,567",
        "9" * 38,
        "9" * 39,
        "3.4e38",
        "3.5e38",
    ),
]
# Around clock changes in Madrid, Santiago and on Lord Howe Island, and at the ends of calendars.
_EDGE_TIMES = [
    *(datetime(2026, month, day, 2) for month, day in ((3, 29), (10, 25), (4, 5), (9, 6), (10, 4))),
    *(datetime(year, 7, 1) for year in (1, 1500, 1899, 1969, 2040, 9999)),
    *(
        datetime(1970, 1, 1),
        datetime(2024, 2, 29),
        datetime(1582, 10, 10),
        datetime(2026, 1, 2),
        datetime(2026, 3, 3),
    ),
]
_DAY_FORMS = (
    *["{0.year:04}-{0:%m-%d}"] * 4,
    *(
        "{0:%d/%m/%Y}",
        "{0:%m/%d/%Y}",
        "{0.day}/{0.month}/{0:%y}",
        "{0:%d.%m.%Y}",
        "{0:%d-%m-%Y}",
        "{0:%Y%m%d}",
    ),
    *(
        "{0.year}/{0.month}/{0.day}",
        "{0:%d %b %Y}",
        "{0:%B %d, %Y}",
        "{0.day} de marzo de {0.year}",
        "{0:%d-%b-%y}",
    ),
)
_CLOCK_FORMS = (
    *(
        "",
        "T{0:%H:%M:%S}",
        " {0:%H:%M:%S}",
        " {0:%H:%M}",
        " {0.hour}:{0:%M}",
        "T{0:%H:%M:%S.%f}",
        " {0:%H:%M:%S}.5",
    ),
    *(
        " {0:%I:%M %p}",
        ", {0:%I:%M:%S} p. m.",
        "T{0:%H:%M:%S.%f}000",
        "T{0:%H:%M:%S.%f}123",
        "T24:00:00",
        "T23:59:60",
    ),
)
_ZONES = ("",) * 8 + (
    "Z",
    "Z",
    "+01:00",
    "-03:30",
    "+0530",
    "-08",
    " UTC",
    " +02:00",
    "+18:00",
    "-17:59",
    "+19:00",
    "z",
)
_WORDS = (
    *(
        "",
        " ",
        "true",
        "FALSE",
        "Sí",
        "n",
        "1",
        "0",
        "NA",
        " NA ",
        "NULL",
        "null",
        "abcd",
        "abcde",
        "año",
        "😀😀😀😀",
    ),
    *(
        "a,b",
        "a;b",
        'say "hi"',
        "back\\slash",
        "tab\there",
        "two\nlines",
        " padded ",
        "\u00a0x\u2003",
        "id",
        "#1",
        "aGk=",
    ),
)


def mutate(random, text):
    """Return a text with one slip: a character that is added, dropped or replaced."""
    at = random.randint(0, len(text))
    slip = random.choice(["", *"0019.,,.-+eE:/T Z()'\t\u00a0\u0663"])
    return text[:at] + slip + text[at + random.randint(0, 1) :]


def number_text(random, mark=None):
    if random.random() < 0.15:
        return random.choice(_EDGE_NUMBERS)
    mark = mark or random.choice(".,")
    whole = random.randrange(10 ** random.choice([1, 2, 3, 3, 4, 5, 6, 7, 9, 10, 16, 19]))
    group = random.choice(["", "", "", "", " ", "'", *2 * {".": ",", ",": "."}[mark]])
    text = f"{whole:,}".replace(",", group)
    if random.random() < 0.6:
        text += mark + "".join(
            random.choices("0001234599", k=random.choice([1, 2, 2, 3, 3, 4, 9, 20]))
        )
    if random.random() < 0.1:
        text += random.choice(["e2", "E-3", "e+11", "E38", "e-50"])
    return random.choice(
        ["{}"] * 9 + ["-{}", "-{}", "+{}", "({})", "{}-", " {} ", "0{}", "\u2212{}"]
    ).format(text)


def time_text(random):
    moment = random.choice(_EDGE_TIMES) + timedelta(minutes=30 * random.randint(-8, 8))
    if random.random() < 0.4:
        moment = datetime(2026, 1, 1) + timedelta(
            microseconds=random.randrange(365 * 86_400 * 10**6)
        )
    clock = random.choice(_CLOCK_FORMS)
    return (random.choice(_DAY_FORMS) + clock + (clock and random.choice(_ZONES))).format(moment)


def word(random):
    return random.choice(_WORDS)


def text_for(random, kind):
    """Return a text meant for a type, such as `DECIMAL(9,3)`. One in five has a slip."""
    if kind.startswith(("DATE", "TIMESTAMP")):
        text = time_text(random)
    elif (
        kind.startswith(("STRING", "VARCHAR", "BOOLEAN", "BINARY", "VARIANT"))
        or random.random() < 0.03
    ):
        text = word(random)
    else:
        text = number_text(random)
    return mutate(random, text) if random.random() < 0.2 else text


def _cells(random, number, mark, day_form, oddness):
    """Return a record for SPEC. Its numbers and dates prove no convention, unless they are odd."""
    cells = {
        "id": str(number),
        "amount": f"{random.randint(1, 99)}{mark}{random.randint(100, 999)}",
        "ratio": str(random.randint(-5, 5)),
        "day": day_form.format(datetime(2026, random.randint(1, 12), random.randint(1, 12))),
        "seen": f"2026-03-{random.randint(27, 30)} 0{random.randint(0, 4)}:30:00",
        "paid": random.choice(["true", "false"]),
        "code": random.choice(["ab", "NA", ""]),
        "note": word(random),
    }
    for declaration in SPEC.split("; "):
        name, kind = declaration.split()
        if random.random() < oddness:
            cells[name] = text_for(random, kind)
    return cells


def _conventions(random):
    return (
        random.choice(".,"),
        random.choice(["{:%Y-%m-%d}", "{:%d/%m/%Y}"]),
        random.choice([0, 0.01, 0.1]),
    )


def csv_file(random, size):
    """Return the text of a file for SPEC, with an undeclared column and some broken lines."""
    separator, line_end = random.choice(",;\t|"), random.choice(["\n", "\n", "\r\n", "\r"])
    conventions, quotes_all = _conventions(random), random.random() < 0.3

    def join(cells):
        quoted = ['"' + cell.replace('"', '""') + '"' for cell in cells]
        needs_quotes = [quotes_all or bool(set(cell) & {separator, '"', "\n"}) for cell in cells]
        return separator.join(
            pair[needs] for *pair, needs in zip(cells, quoted, needs_quotes, strict=True)
        )

    names = [*_cells(random, 0, *conventions), "extra"]
    lines = [join(names)]
    for number in range(size):
        cells = [*_cells(random, number, *conventions).values(), word(random)]
        line = join(cells)
        if random.random() < 0.12:
            broken = [
                *(
                    "",
                    "  ",
                    separator * 8,
                    "Total",
                    f"#{line}",
                    f"\ufeff{line}",
                    lines[0],
                    line + separator,
                ),
                *(
                    join(cells[:-2]),
                    join([*cells, "more"]),
                    f'"{line}',
                    f'{line}"',
                    f"{line}\x00",
                    f"{line}\x1a",
                ),
                *(
                    join(cells[:-1]) + separator + last
                    for last in ('"EL SOL" BAR', '5" nail', ' "a" ', '"a\\"b"', '""')
                ),
                *(
                    join(cells[:-1]) + separator + last
                    for last in ('"NA"', f'"a\n{line}\nb"', '"a\r\n\r\nb"', '"\\\\"')
                ),
                join([*names[:-2], names[-1], names[-2]]),
            ]
            line = random.choice(broken)
        lines.append(line)
    return line_end.join(lines) + random.choice([line_end, line_end, ""])


_ODD_JSON = (
    *(
        "null",
        "null",
        "1",
        "-0",
        "1.0",
        "1.50",
        "1e2",
        "1E-7",
        "12345678901234567890",
        "9007199254740993",
        "0.1234",
    ),
    *(
        "true",
        '"7"',
        '"NA"',
        '""',
        '"2026-03-25"',
        '"25/03/2026"',
        '"1,5"',
        '"\\u00f1\\n"',
        "NaN",
        "-Infinity",
        "01",
    ),
    *(
        "[]",
        "[null]",
        '[1,"2",2.5]',
        "[[1]]",
        "{}",
        '{"id":null}',
        '{"ID":1,"id":2}',
        '{"note":null,"more":[1.50]}',
    ),
    *(
        '"\\ud83d\\ude00"',
        '"\\u0000"',
        '"a\\",\\"note\\":null"',
        '{"id":1,"id":2}',
        "99999999999",
        "1.",
        '"a\tb"',
    ),
)


def json_file(random, size):
    """Return a file for NESTED_SPEC, with absent, null and undeclared keys, and broken records."""
    conventions, gaps = _conventions(random), random.choice([0, 0.1, 0.6])
    comma, colon = random.choice([(",", ":"), (", ", ": ")])
    has_numbers, is_ascii = random.random() < 0.6, random.random() < 0.5
    extra = random.choice(['"x"', "3", "2.50", "true", '{"b":1,"a":[1.0]}', "[1,2]", "null"])
    records = []
    for number in range(size):
        cells = _cells(random, number, *conventions)
        members = {name: json.dumps(cell, ensure_ascii=is_ascii) for name, cell in cells.items()}
        if has_numbers:
            amount = f"{random.randint(-99, 99)}.{random.randint(0, 120)}"
            members |= {
                "id": str(number),
                "amount": amount,
                "ratio": repr(random.random()),
                "paid": "true",
            }
            members["code"] = random.choice(["1.50", "12", "1.2345"])
        members["tags"] = json.dumps(
            [random.choice([1, 2, 3, None, 2**31]) for _ in range(random.randint(0, 2))]
        )
        members["place"] = f'{{"id":{number},"since":{members["day"]},"price":{members["amount"]}}}'
        members |= {"counts": random.choice(['{"a":1}', '{"b":null,"a":2}', "{}"]), "extra": extra}
        for name in list(members):
            if random.random() < conventions[-1]:
                members[name] = random.choice(_ODD_JSON)
            if name != "id" and random.random() < gaps:
                del members[name]
                members |= random.choice([{}, {}, {name: "null"}])
        if random.random() < 0.05:
            members[random.choice(["Note", "AMOUNT", "late", "n\\u006fte", ""])] = random.choice(
                _ODD_JSON
            )
        record = (
            "{" + comma.join(f'"{name}"{colon}{value}' for name, value in members.items()) + "}"
        )
        if random.random() < conventions[-1]:
            broken = [
                record[:-9],
                record * 2,
                "",
                "5",
                "{}",
                record.replace(",", "", 1),
                record[:-1] + ",}",
            ]
            record = random.choice(
                [*broken, f"  {record}", record.replace(",", ",\n", 1), record[:-1] + ',"id":1}']
            )
        records.append(record)
    if random.random() < 0.2:
        return "[" + ",\n".join(records) + "]"
    return random.choice(["\n", "\r\n"]).join(records) + random.choice(["\n", ""])
