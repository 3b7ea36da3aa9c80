"""A column's `format` reads what Spark reads, and `check` refuses an impossible one."""

import random
import re

import numpy as np
import pyarrow as pa
import pytest

from dkops_assets.contracts.models.source import Source
from dkops_assets.contracts.types.arrow_types import convert_to_arrow_type
from dkops_assets.contracts.types.spark_types import DATE, TIMESTAMP, Type
from dkops_assets.contracts.types.time_zones import find_zone_by_id
from dkops_assets.formats.values.bulk_patterns import read_by_patterns
from dkops_assets.formats.values.model import Misfit
from dkops_assets.formats.values.patterns import read_by_pattern
from dkops_assets.formats.values.reader import ValueReader
from dkops_assets.formats.values.zones import SECOND, find_zone, to_instant

NTZ = Type("TIMESTAMP_NTZ")

# By pattern and text: the instant in UTC that Spark 4.2 gives in Madrid, with two-digit years
# from 1969 to 2068.
AS_SPARK_READS = {
    "dd/MM/yyyy": {
        "25/03/2026": "2026-03-24T23:00",
        "5/3/2026": None,
        "31/04/2026": None,
        "29/02/2024": "2024-02-28T23:00",
        "25/03/26": None,
        "25/03/12026": None,
        "25/03/+12026": "12026-03-24T23:00",
        "25/03/-0001": "-001-03-25T00:14:44",
        "01/01/0000": "0000-01-01T00:14:44",
        "01/01/0001": "0001-01-01T00:14:44",
        "10/10/1582": "1582-10-10T00:14:44",
        "25/03/2026 9:30": None,
        "00/01/2026": None,
        "25/03/+2026": None,
    },
    "d/M/y": {
        "5/3/26": "0026-03-05T00:14:44",
        "005/003/2026": "2026-03-04T23:00",
        "5/3/12026": "12026-03-04T23:00",
        "5/3/-5": "-005-03-05T00:14:44",
        "+5/3/2026": None,
        "5/3/-0": None,
    },
    "d/M/yyy": {"5/3/26": None, "5/3/026": "0026-03-05T00:14:44", "5/3/2026": "2026-03-04T23:00"},
    "yyyyy-MM": {"02026-03": "2026-02-28T23:00", "2026-03": None},
    "dd.MM.yy": {
        "01.01.68": "2067-12-31T23:00",
        "01.01.69": "1968-12-31T23:00",
        "29.02.00": "2000-02-28T23:00",
        "29.02.96": "1996-02-28T23:00",
        "01.01.2026": None,
    },
    "yyMMdd HH:mmXXX": {
        "990701 10:00+02:00": "1999-07-01T08:00",
        "260701 10:00Z": "2026-07-01T10:00",
    },
    "yyyyMMddHHmmss": {
        "20260325240000": None,
        "20260325235960": None,
        "2026032509300": None,
        "120260325093000": None,
    },
    "ddMMyyyy": {"25032026": "2026-03-24T23:00", "5032026": None},
    "Hmm": {"930": "1970-01-01T08:30", "1230": "1970-01-01T11:30", "30": None},
    "yMMdd": {"20260325": "2026-03-24T23:00", "260325": "0026-03-25T00:14:44"},
    "yyyyMMddHHmmssS": {"202603250930001": "2026-03-25T08:30:00.100000"},
    "HH:mm:ss.SSS": {
        "09:30:00.1": "1970-01-01T08:30:00.100000",
        "09:30:00.123": "1970-01-01T08:30:00.123000",
        "09:30:00.1234": None,
        "09:30:00.": None,
        "09:30:00": None,
    },
    "HH:mm:ss,SSSSSSSSS": {"09:30:00,123456789": "1970-01-01T08:30:00.123456"},
    "yyyy-DDD": {
        "2024-366": "2024-12-30T23:00",
        "2026-366": None,
        "2026-01": None,
        "2026-000": None,
    },
    "yyyy-DD": {"2026-01": "2025-12-31T23:00", "2026-100": "2026-04-09T22:00", "2026-1": None},
    "yyyy-D MM": {"2026-32 02": "2026-01-31T23:00", "2026-32 01": None},
    "yyyy-D dd": {"2026-32 01": "2026-01-31T23:00", "2026-32 02": None},
    "D": {"60": "1970-02-28T23:00"},
    "MM/dd": {"02/28": "1970-02-27T23:00", "02/29": None},
    "yyyy": {"2026": "2025-12-31T23:00"},
    "MMM yyyy": {
        "Mar 2026": "2026-02-28T23:00",
        "MAR 2026": "2026-02-28T23:00",
        "March 2026": "2026-02-28T23:00",
        "ene 2026": "2025-12-31T23:00",
        "ene. 2026": "2025-12-31T23:00",
        "Sept 2026": "2026-08-31T22:00",
        "sep. 2026": "2026-08-31T22:00",
        "Mrz 2026": None,
    },
    "d 'de' MMMM 'de' yyyy": {
        "5 de marzo de 2026": "2026-03-04T23:00",
        "5 DE Mar de 2026": "2026-03-04T23:00",
        "5 de setiembre de 2026": "2026-09-04T22:00",
    },
    "dd-LLL.-yy": {"05-dic.-99": "1999-12-04T23:00", "05-dic-99": None},
    "ddMMMyyyy": {"05AGO2026": "2026-08-04T22:00", "05may2026": "2026-05-04T22:00"},
    "LL/yyyy": {"03/2026": "2026-02-28T23:00"},
    "h:mm a": {
        "12:00 AM": "1969-12-31T23:00",
        "12:00 pm": "1970-01-01T11:00",
        "0:30 AM": None,
        "13:00 PM": None,
        "1:05 p.m.": None,
    },
    "hh:mm": {"12:30": "1969-12-31T23:30", "01:30": "1970-01-01T00:30"},
    "K:mm a": {"0:30 PM": "1970-01-01T11:30", "12:30 PM": None},
    "kk:mm": {"24:00": "1969-12-31T23:00", "00:00": None},
    "HH:mm a": {"13:00 PM": "1970-01-01T12:00", "13:00 AM": None, "01:00 PM": None},
    "a": {"PM": "1970-01-01T11:00"},
    "mm:ss": {"30:15": "1969-12-31T23:30:15"},
    "HH ss": {"10 15": "1970-01-01T09:00:15"},
    "HH hh": {"13 01": "1970-01-01T12:00", "13 02": None},
    "mm a": {"30 PM": "1970-01-01T11:30"},
    "yyyy yyyy": {"2026 2026": "2025-12-31T23:00", "2026 2025": None},
    "yyyy-MM-dd G": {
        "2026-03-25 AD": "2026-03-24T23:00",
        "0044-03-15 bc": "-043-03-15T00:14:44",
        "0000-01-01 AD": None,
    },
    "y GGGG": {"44 Before Christ": "-043-01-01T00:14:44", "44 BC": None},
    "yyyy-MM-dd'T'HH:mm:ss'Z'": {
        "2026-03-25T09:30:00Z": "2026-03-25T09:30",
        "2026-03-25t09:30:00z": "2026-03-25T09:30",
    },
    "yyyy-MM-dd HH:mm 'UTC'": {"2026-03-25 09:30 UTC": "2026-03-25T09:30"},
    "h 'o''clock' a": {"5 o'clock PM": "1970-01-01T16:00", "5 oclock PM": None},
    "d MMM ''yy": {"5 Mar '26": "2026-03-04T23:00"},
    "yyyy'年'M'月'd'日'": {"2026年3月5日": "2026-03-04T23:00"},
    "'año' yyyy": {"AÑO 2026": "2025-12-31T23:00"},
    "yyyy(MM)*": {"2026(03)*": "2026-02-28T23:00"},
    "yyyy  MM": {"2026 03": None, "2026  03": "2026-02-28T23:00"},
    "yyyy-MM-dd['T'HH:mm[:ss[.SSSSSS]]][XXX]": {
        "2026-03-25": "2026-03-24T23:00",
        "2026-03-25T09:30": "2026-03-25T08:30",
        "2026-03-25T09:30:01.5": "2026-03-25T08:30:01.500000",
        "2026-03-25T23:30-05:00": "2026-03-26T04:30",
        "2026-03-25Z": "2026-03-25T00:00",
        "2026-03-25T": None,
    },
    "yyyy[-MM": {"2026": "2025-12-31T23:00", "2026-03": "2026-02-28T23:00"},
    "[dd/MM/yyyy][yyyy.MM.dd]": {
        "25/03/2026": "2026-03-24T23:00",
        "2026.03.25": "2026-03-24T23:00",
    },
    "yyyy[MM][dd]": {"2026": "2025-12-31T23:00"},
    "yyyy-MM-dd HH:mm X": {
        "2026-07-01 23:30 Z": "2026-07-01T23:30",
        "2026-07-01 23:30 +01": "2026-07-01T22:30",
        "2026-07-01 23:30 +0130": "2026-07-01T22:00",
        "2026-07-01 23:30 +01:30": None,
    },
    "yyyy-MM-dd HH:mm XXX": {
        "2026-07-01 23:30 z": "2026-07-01T23:30",
        "2026-07-01 23:30 +0130": None,
        "2026-07-01 23:30 +01:30": "2026-07-01T22:00",
        "2026-07-01 23:30 +19:00": None,
    },
    "yyyy-MM-dd HH:mm XXXX": {"2026-07-01 23:30 +013015": "2026-07-01T21:59:45"},
    "yyyy-MM-dd HH:mm XXXXX": {"2026-07-01 23:30 -01:30:15": "2026-07-02T01:00:15"},
    "yyyy-MM-dd HH:mm xx": {
        "2026-07-01 23:30 Z": None,
        "2026-07-01 23:30 +0000": "2026-07-01T23:30",
    },
    "yyyy-MM-dd HH:mm Z": {
        "2026-07-01 23:30 Z": None,
        "2026-07-01 23:30 +0130": "2026-07-01T22:00",
    },
    "yyyy-MM-dd HH:mm ZZZZ": {
        "2026-07-01 23:30 GMT": "2026-07-01T23:30",
        "2026-07-01 23:30 GMT+01:30": "2026-07-01T22:00",
    },
    "yyyy-MM-dd HH:mm ZZZZZ": {"2026-07-01 23:30 Z": "2026-07-01T23:30"},
    "yyyy-MM-dd HH:mm O": {
        "2026-07-01 23:30 gmt+1": "2026-07-01T22:30",
        "2026-07-01 23:30 GMT+1:30": "2026-07-01T22:00",
    },
    "yyyy-MM-dd HH:mm VV": {
        "2026-07-01 23:30 UTC+01:00": "2026-07-01T22:30",
        "2026-07-01 23:30 europe/madrid": "2026-07-01T21:30",
        "2026-07-01 23:30 Etc/GMT+5": "2026-07-02T04:30",
        "2026-07-01 23:30 America/Port-au-Prince": "2026-07-02T03:30",
        "2026-07-01 23:30 PST": None,
        "2026-07-01 23:30 Nowhere": None,
    },
    "yyyy-MM-dd HH:mm z": {
        "2026-07-01 23:30 PST": "2026-07-02T06:30",
        "2026-07-01 23:30 EST": "2026-07-02T03:30",
        "2026-07-01 23:30 cest": "2026-07-01T21:30",
        "2026-07-01 23:30 EST5EDT": "2026-07-02T03:30",
        "2026-07-01 23:30 Japan": "2026-07-01T14:30",
    },
    "yyyy-MM-dd HH:mm zzzz": {
        "2026-07-01 23:30 Pacific Standard Time": "2026-07-02T06:30",
        "2026-07-01 23:30 India Standard Time": "2026-07-01T18:00",
    },
}
# Spark gives null for these, or an instant that the text does not mean.
BEYOND_SPARK = {
    "yyyyMMddHHmmssSSS": {"20260325093000123": "2026-03-25T08:30:00.123"},
    "dMMyyyy": {"5032026": "2026-03-04T23:00", "25032026": "2026-03-24T23:00"},
    "yyyy-MM-dd HH:mmXXX'['VV']'": {"2026-10-25 02:30+01:00[Europe/Madrid]": "2026-10-25T01:30"},
    "yyyy-MM-dd HH:mm z": {
        "2026-10-25 02:30 CEST": "2026-10-25T00:30",
        "2026-10-25 02:30 CET": "2026-10-25T01:30",
        "2026-07-01 12:00 British Summer Time": "2026-07-01T11:00",
        "2026-07-01 12:00 IST": None,
        "2026-07-01 12:00 BST": None,
    },
}
CASES = [*AS_SPARK_READS.items(), *BEYOND_SPARK.items()]


def read(text, pattern, target=TIMESTAMP):
    try:
        number = read_by_pattern(text, pattern, target, find_zone("Europe/Madrid"))
    except Misfit:
        return None
    return np.datetime64(number, "D" if target == DATE else "us")


@pytest.mark.parametrize(("pattern", "instants"), CASES, ids=[pattern for pattern, _ in CASES])
def test_a_pattern_reads_a_timestamp(pattern, instants):
    expected = {text: instant and np.datetime64(instant) for text, instant in instants.items()}
    assert {text: read(text, pattern) for text in instants} == expected


@pytest.mark.parametrize(
    ("text", "pattern", "target", "expected"),
    [
        ("2026-03-25 23:30-05:00", "yyyy-MM-dd HH:mm[XXX]", DATE, "2026-03-25"),
        ("2026-03-25 23:30-05:00", "yyyy-MM-dd HH:mm[XXX]", NTZ, None),
        ("2026-03-25 23:30", "yyyy-MM-dd HH:mm[XXX]", NTZ, "2026-03-25T23:30"),
        ("2026-03-25 23:30Z", "yyyy-MM-dd HH:mm'Z'", NTZ, "2026-03-25T23:30"),
        ("202603290230", "yyyyMMddHHmm", NTZ, "2026-03-29T02:30"),  # which Madrid's clocks skip
        ("1", "g", DATE, "1858-11-18"),
    ],
)
def test_a_date_and_a_time_without_a_zone_are_as_written(text, pattern, target, expected):
    assert read(text, pattern, target) == (expected and np.datetime64(expected))


def assert_bulk_equals_one_by_one(values, formats, target, zone):
    """Return how many of the values the shortcut has read."""
    reader = ValueReader(Source(), zone, formats=formats)
    in_bulk = read_by_patterns(values, target, reader)
    if in_bulk is None:
        return 0
    assert in_bulk.type == convert_to_arrow_type(target)
    numbers = in_bulk.view(pa.int32() if target == DATE else pa.int64()).to_pylist()
    for value, number in set(zip(values.to_pylist(), numbers, strict=True)):
        if number is not None:
            assert reader.read(value, target, is_json=False).value == number, (value, formats)
    return len(values) - in_bulk.null_count


def with_other_digits(text, rng):
    return re.sub("[0-9]", lambda digit: rng.choice([digit[0]] * 40 + list("0123456789")), text)


@pytest.mark.parametrize("target", [TIMESTAMP, NTZ, DATE], ids=str)
def test_the_shortcut_gives_what_the_rule_for_one_value_gives(target):
    rng, read_in_bulk = random.Random(target.kind), 0
    epochs = [
        "1774431000",
        "-62135596800",
        "253402300799",
        "253402300799999",
        "-1.5",
        "1774431000.123456",
        "9" * 18,
    ]
    cases = [
        *CASES,
        *((f"epoch_{unit}", epochs) for unit in ("seconds", "millis", "micros", "days")),
    ]
    for pattern, samples in cases:
        other_pattern, others = rng.choice(cases)
        formats = rng.sample([pattern, other_pattern], 2)
        padded = [
            rng.choice(["{}", "{}", "\u00a0{} "]).format(text) for text in (*samples, *others)
        ]
        texts = [with_other_digits(text, rng) for text in padded * 20] + [None, ""] * 20
        rng.shuffle(texts)
        zone = rng.choice(["UTC", "Europe/Madrid", "Australia/Lord_Howe", "-03:30"])
        read_in_bulk += assert_bulk_equals_one_by_one(
            pa.array(texts).slice(3), formats, target, zone
        )
    assert read_in_bulk > 2000


@pytest.mark.parametrize(
    ("pattern", "values"),
    [
        (
            "dd/MM/yyyy HH:mm:ss",
            [f"{day}/{month:02}/2026 03:30:00" for day in range(10, 30) for month in (3, 10)],
        ),
        ("yyyyMMddHHmmss", range(20260325093000, 20260325093060)),
        ("epoch_millis", range(1774431000000, 1774431000060)),
        (
            "d MMM yy h:mm a XXX",
            [f"5 ene. 26 1:{minute:02} pm +0{minute % 3}:00" for minute in range(60)],
        ),
    ],
)
def test_the_shortcut_leaves_no_ordinary_value(pattern, values):
    assert assert_bulk_equals_one_by_one(
        pa.array(values), [pattern], TIMESTAMP, "Europe/Madrid"
    ) == len(values)


@pytest.mark.parametrize(
    ("zone_id", "seconds"),
    [
        ("PST", -28_800),
        ("EST", -18_000),
        ("UT", 0),
        ("GMT+1", 3600),
        ("+1:5", 3900),
        ("-013015", -5415),
        ("+01:30:15", 5415),
    ],
)
def test_a_zone_has_the_ids_that_spark_takes(zone_id, seconds):
    assert to_instant(0, find_zone_by_id(zone_id)) == -seconds * SECOND


@pytest.mark.parametrize(
    "zone_id", ["Madrid", "Europe", "+19:00", "+01:60", "localtime", "../UTC", "a\0"]
)
def test_other_text_is_no_zone(zone_id):
    assert find_zone_by_id(zone_id) is None


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        ("YYYY-MM-dd", 'the letter "Y"'),
        ("EEE, d MMM yyyy", 'the letter "E"'),
        ("yyyy-MM-ddTHH:mm", 'the letter "T"'),
        ("ddd/MM", 'the letter "d"'),
        ("dMyyyy", 'where "d" ends'),
        ("yyyy'T", "never closed"),
        ("yyyy]", 'no "["'),
    ],
)
def test_check_names_the_column_and_the_letter(shop, pattern, cause):
    shop.bronze("a", [{"name": "at", "type": "ARRAY<DATE>", "format": pattern}])
    said = " ".join(shop.cli("check", status=1).output.split())
    assert "columns.at.format" in said and cause in said


@pytest.mark.parametrize(
    ("format", "option", "value", "cause"),
    [
        ("csv", "dateFormat", "YYYY", 'the letter "Y"'),
        ("parquet", "timeZone", "Madrid", "is not a time zone"),
        ("parquet", "int96RebaseMode", "julian", "must be one of"),
        ("avro", "avroSchema", "{}", "its own schema"),
    ],
)
def test_check_refuses_an_option_that_cannot_be_honoured(shop, format, option, value, cause):
    shop.bronze("a", "at DATE", format, {"options": {option: value}})
    said = " ".join(shop.cli("check", status=1).output.split())
    assert f"source.options.{option}" in said and cause in said
