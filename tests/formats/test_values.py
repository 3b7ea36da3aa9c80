"""Text becomes the value that its writer meant, or is invalid."""

import re
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from dkops_assets.contracts.models.source import Source
from dkops_assets.contracts.types.spark_types import parse_type
from dkops_assets.formats.records import BULK_ROWS, Field
from dkops_assets.formats.values.columns import read_column
from dkops_assets.formats.values.model import (
    COMMA,
    DAY_FIRST,
    DOT,
    LIKELY_DOT,
    MONTH_FIRST,
    UNKNOWN,
    Convention,
)
from dkops_assets.formats.values.reader import ValueReader

INVALID = "invalid"
DAY, MORNING = date(2026, 3, 25), datetime(2026, 3, 25, 9, 30, tzinfo=UTC)

# For each type: the text, what its file shows of the decimal mark or date order, and the value.
CASES = {
    "INTEGER": [
        *((text, LIKELY_DOT, 12) for text in ("12", " 12\u00a0", "+12", "012", "12.0")),
        *((text, LIKELY_DOT, -12) for text in ("-12", "(12)", "12-", "\u221212")),
        *(
            (text, LIKELY_DOT, INVALID)
            for text in ("12d", "1.5", "2147483648", "1,234", "1.000", "1E+3", "(-1)", "1-2")
        ),
        ("1,234", DOT, 1234),
        ("1.234", COMMA, 1234),
        (" ", LIKELY_DOT, None),
    ],
    "DECIMAL(8,3)": [
        *(
            (text, DOT, Decimal("1234.5"))
            for text in ("1234.5", "1,234.50", "1'234.5", "1.2345E+3", "1234.50000")
        ),
        *((text, COMMA, Decimal("1234.5")) for text in ("1234,5", "1.234,50", "1\u202f234,5")),
        *(
            (text, DOT, INVALID)
            for text in ("0.0001", "100000", "5,2", "12,34.5", "NaN", "$5", "5%")
        ),
        ("1.234", LIKELY_DOT, Decimal("1.234")),
        ("1.234", COMMA, Decimal(1234)),
        ("1,234", COMMA, Decimal("1.234")),
        ("1.234", UNKNOWN, INVALID),
        ("1,234", LIKELY_DOT, INVALID),
        ("1.5", COMMA, INVALID),
        ("(1.234,50)", COMMA, Decimal("-1234.5")),
    ],
    "DOUBLE": [
        ("1.5e-07", DOT, 1.5e-07),
        ("0,1", COMMA, 0.1),
        ("-Infinity", DOT, float("-inf")),
        *((text, DOT, INVALID) for text in ("1e400", "1e-400", "9007199254740993", "1f")),
    ],
    "BOOLEAN": [
        *((text, UNKNOWN, True) for text in ("true", "TRUE", " Sí ", "yes", "1")),
        *((text, UNKNOWN, False) for text in ("false", "No", "0")),
        ("2", UNKNOWN, INVALID),
    ],
    "DATE": [
        *(
            (text, UNKNOWN, DAY)
            for text in ("2026-03-25", "2026/3/25", "20260325", "25.03.2026", "3/25/26")
        ),
        *(
            (text, UNKNOWN, DAY)
            for text in ("25 Mar 2026", "March 25, 2026", "2026-03-25T23:00:00-05:00")
        ),
        *(
            (text, UNKNOWN, INVALID)
            for text in ("01/02/2026", "2026", "2026-02-30", "46106", "2026-03-25 soon")
        ),
        *(
            (text, UNKNOWN, DAY)
            for text in ("25-MAR-26", "25/mar./2026", "25 de marzo de 2026", "marzo 25, 2026")
        ),
        ("1 sept 2026", UNKNOWN, date(2026, 9, 1)),
        *((text, UNKNOWN, INVALID) for text in ("31 abr 2026", "25 marte 2026")),
        ("01/02/2026", DAY_FIRST, date(2026, 2, 1)),
        ("01/02/2026", MONTH_FIRST, date(2026, 1, 2)),
        ("25/03/2026", MONTH_FIRST, INVALID),
    ],
    "TIMESTAMP": [
        *(
            (text, DAY_FIRST, MORNING)
            for text in ("2026-03-25T09:30:00Z", "2026-03-25 10:30:00+01:00", "25/03/2026 9:30")
        ),
        *(
            (text, MONTH_FIRST, MORNING)
            for text in ("3/25/2026 9:30 AM", "2026-03-25T15:00:00+0530", "2026-03-25T09:30")
        ),
        ("2026-03-25 09:30:00.123456000", DAY_FIRST, MORNING.replace(microsecond=123456)),
        ("2026-03-25", DAY_FIRST, MORNING.replace(hour=0, minute=0)),
        *(
            (text, DAY_FIRST, INVALID)
            for text in ("2026-03-25 25:00:00", "2026-03-25 09:30:00.1234567", "09:30")
        ),
    ],
}


def read(text, type, reader, copies=1):
    column = read_column(Field(pa.array([text] * copies, pa.string())), parse_type(type), reader)
    return INVALID if column.misfits else column.values[0]


@pytest.mark.parametrize("copies", [1, BULK_ROWS], ids=["one by one", "in bulk"])
@pytest.mark.parametrize("type", CASES)
def test_text_as_people_write_it(type, copies):
    found = []
    for text, shown, _ in CASES[type]:
        value = read(text, type, ValueReader(Source(), "UTC", Convention(shown, shown)), copies)
        found.append((text, shown, value if value is INVALID else value.as_py()))
    assert found == CASES[type]


def test_a_format_follows_the_rules_of_values_without_one():
    cases = [
        ("DATE", "dd/MM/yy", "25/03/85", "1985-03-25"),
        ("DATE", "dd/MM/yy", "25/03/68", "2068-03-25"),
        ("DATE", "ddMMMyyyy", "25AGO2026", "2026-08-25"),
        ("DATE", "MMMM 'de' yyyy", "diciembre de 2026", "2026-12-01"),
        ("DATE", "dd/MM/yyyy HH:mmXXX", "25/03/2026 23:00-05:00", "2026-03-25"),
        ("TIMESTAMP", "dd/MM/yy HH:mmXXX", "29/02/72 23:00-05:00", "1972-03-01 04:00:00"),
        ("TIMESTAMP", "dd/MM/yyyy HH:mm[XXX]", "25/03/2026 09:00", "2026-03-25 14:00:00"),
        ("TIMESTAMP", "dd/MM/yyyy HH:mm[XXX]", "25/03/2026 09:00+01:00", "2026-03-25 08:00:00"),
        ("TIMESTAMP", "yyyyMMddHHmm'Z'", "202603250900Z", "2026-03-25 09:00:00"),
        ("TIMESTAMP_NTZ", "dd/MM/yyyy HH:mmXXX", "25/03/2026 23:00-05:00", None),
        ("TIMESTAMP", "epoch_seconds", "1772366400.25", "2026-03-01 12:00:00.25"),
        ("TIMESTAMP", "epoch_seconds", "1772366400000", None),
        ("TIMESTAMP", "epoch_millis", "1.7723664E12", "2026-03-01 12:00:00"),
        ("TIMESTAMP_NTZ", "epoch_micros", "1772366400000001", "2026-03-01 12:00:00.000001"),
        ("DATE", "epoch_millis", "-1", "1969-12-31"),
        ("DATE", "epoch_days", "20513", "2026-03-01"),
        ("DATE", "epoch_days", "20513.5", None),
    ]
    source = Source(options={"timeZone": "America/Lima"})
    found = []
    for type, format, text, _ in cases:
        value = read(text, type, ValueReader(source, "UTC", formats=(format,)))
        written = None if value is INVALID else value.cast(pa.string()).as_py().removesuffix("Z")
        found.append((type, format, text, written and re.sub(r"\.0+$|(\.\d*?)0+$", r"\1", written)))
    assert found == cases
