"""A local time that the clocks repeat or skip is invalid, until `source.clock_changes` chooses."""

import io
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dkops_assets.contracts.models.source import Source
from dkops_assets.contracts.models.table import Column
from dkops_assets.formats import records
from dkops_assets.formats.plan import ReadingPlan
from dkops_assets.formats.pulls.layout import ERROR, TEXT, PullLayout
from dkops_assets.formats.staged import FAULTS, Fault
from dkops_assets.formats.staging import Stager
from dkops_assets.graph.technical_columns import RESCUED
from tests.formats.reading import stage
from tests.formats.samples import avro_of, parquet, xlsx
from tests.support import jsonl

MADRID = "Europe/Madrid"
SANTIAGO = "America/Santiago"
REFUSED = "refused"
REPEATED = datetime(2025, 10, 26, 2, 30)  # in Madrid
COPIES = 20  # enough of one shape for the bulk reading of patterns


@pytest.fixture(params=["one by one", "in bulk"], autouse=True)
def either_path(request, monkeypatch):
    monkeypatch.setattr(records, "BULK_ROWS", 1 if request.param == "in bulk" else 10**9)


def read_file(folder, content, format, zone=MADRID, column=(), **source):
    """Return the column `at` of each record, or REFUSED where it needs `clock_changes`."""
    spec = [{"name": "at", "type": "TIMESTAMP", **dict(column)}]
    _, rows = stage(folder, [content], spec, format, zone, **source)
    values = []
    for row in rows:
        rules = [fault["rule"] for fault in row[FAULTS] or ()]
        assert rules in ([], [Fault.CLOCK_CHANGE.rule(0)]), row
        values.append(REFUSED if rules else row["at"])
    return values


def read_text(folder, text, zone=MADRID, column=(), **source):
    """Return what a CSV cell gives: REFUSED, or its time in UTC as text."""
    [value] = set(read_file(folder, "at\n" + f'"{text}"\n' * COPIES, "csv", zone, column, **source))
    return value if value == REFUSED else f"{value:%Y-%m-%d %H:%M}"


def read_by_each_choice(folder, text, zone=MADRID, column=(), **source):
    choices = (None, "earlier", "later")
    return [read_text(folder, text, zone, column, clock_changes=one, **source) for one in choices]


@pytest.mark.parametrize("column", [{}, {"format": "yyyy-MM-dd HH:mm"}], ids=["usual", "format"])
@pytest.mark.parametrize(
    ("zone", "text", "earlier", "later"),
    [
        (MADRID, "2025-10-26 02:30", "2025-10-26 00:30", "2025-10-26 01:30"),
        (MADRID, "2026-03-29 02:30", "2026-03-29 00:30", "2026-03-29 01:30"),
        (MADRID, "2040-10-28 02:00", "2040-10-28 00:00", "2040-10-28 01:00"),
        (SANTIAGO, "2026-04-04 23:30", "2026-04-05 02:30", "2026-04-05 03:30"),
        (SANTIAGO, "2026-09-06 00:00", "2026-09-06 03:00", "2026-09-06 04:00"),
        ("America/Havana", "2025-11-02 00:00", "2025-11-02 04:00", "2025-11-02 05:00"),
        ("Australia/Lord_Howe", "2026-04-05 01:45", "2026-04-04 14:45", "2026-04-04 15:15"),
        ("Pacific/Apia", "2011-12-30 12:00", "2011-12-29 22:00", "2011-12-30 22:00"),
    ],
)
def test_the_key_chooses_one_of_two_instants(tmp_path, column, zone, text, earlier, later):
    assert read_by_each_choice(tmp_path, text, zone, column) == [REFUSED, earlier, later]


@pytest.mark.parametrize(
    ("zone", "day"),
    [
        (MADRID, date(2025, 10, 26)),
        (SANTIAGO, date(2026, 4, 5)),
        ("Australia/Lord_Howe", date(2041, 10, 6)),
        ("America/Nuuk", date(2026, 3, 29)),
        ("Europe/Dublin", date(2025, 10, 26)),
    ],
)
def test_exactly_the_times_that_the_clocks_do_not_show_once_are_refused(tmp_path, zone, day):
    midnight = datetime(day.year, day.month, day.day)
    steps = [timedelta(minutes=15 * number) for number in range(-200, 200)]
    instants_by_local = {}
    for step in steps:
        instant = midnight.replace(tzinfo=UTC) + step
        local = instant.astimezone(ZoneInfo(zone)).replace(tzinfo=None)
        instants_by_local.setdefault(local, []).append(instant)
    local_times = [midnight + step for step in steps[100:300]]
    candidates = [instants_by_local.get(local, []) for local in local_times]
    expected = [instants[0] if len(instants) == 1 else REFUSED for instants in candidates]

    content = "at\n" + "".join(f"{local}\n" for local in local_times)
    assert REFUSED in expected
    assert read_file(tmp_path, content, "csv", zone) == expected


def test_the_repeated_hour_starts_and_ends_to_the_microsecond(tmp_path):
    clocks = ["01:59:59.999999", "02:00:00", "02:59:59.999999", "03:00:00"]
    content = "at\n" + "".join(f"2025-10-26 {clock}\n" for clock in clocks)
    before = datetime(2025, 10, 25, 23, 59, 59, 999_999, UTC)
    after = datetime(2025, 10, 26, 2, tzinfo=UTC)
    assert read_file(tmp_path, content, "csv") == [before, REFUSED, REFUSED, after]


@pytest.mark.parametrize(
    ("zone", "text", "pattern", "instant"),
    [
        (MADRID, "2025-10-26 02:30+01:00", (), "2025-10-26 01:30"),
        (MADRID, "2026-03-29T02:30Z", (), "2026-03-29 02:30"),
        (MADRID, "2025-10-26 02:30Z", "yyyy-MM-dd HH:mm'Z'", "2025-10-26 02:30"),
        (MADRID, "1761442200", "epoch_seconds", "2025-10-26 01:30"),
        ("UTC", "2025-10-26 02:30", (), "2025-10-26 02:30"),
        # A date alone is the start of its day.
        (SANTIAGO, "2026-09-06", (), "2026-09-06 04:00"),
        (SANTIAGO, "06.09.2026", "dd.MM.yyyy[ HH:mm]", "2026-09-06 04:00"),
        (SANTIAGO, "20702", "epoch_days", "2026-09-06 04:00"),
        ("America/Havana", "2025-11-02", (), "2025-11-02 04:00"),
    ],
)
def test_a_value_with_one_meaning_ignores_the_key(tmp_path, zone, text, pattern, instant):
    assert read_by_each_choice(tmp_path, text, zone, {"format": pattern}) == [instant] * 3


@pytest.mark.parametrize(
    ("text", "instants"),
    [
        ("2025-10-26 02:30 CEST", ["2025-10-26 00:30"] * 3),
        ("2025-10-26 02:30 CET", ["2025-10-26 01:30"] * 3),
        ("2026-03-29 02:30 CEST", ["2026-03-29 00:30"] * 3),
        ("2025-10-26 01:30 Irish Standard Time", ["2025-10-26 00:30"] * 3),
        ("2025-10-26 02:30 Europe/Madrid CET", ["2025-10-26 01:30"] * 3),
        ("2025-10-26 02:30 Europe/Madrid", [REFUSED, "2025-10-26 00:30", "2025-10-26 01:30"]),
        ("2025-11-02 01:30 ET", [REFUSED, "2025-11-02 05:30", "2025-11-02 06:30"]),
        ("2014-10-26 01:30 MSK", [REFUSED, "2014-10-25 21:30", "2014-10-25 22:30"]),
    ],
)
def test_a_name_settles_the_time_only_if_it_tells_the_season(tmp_path, text, instants):
    column = {"format": ["yyyy-MM-dd HH:mm VV z", "yyyy-MM-dd HH:mm z"]}
    assert read_by_each_choice(tmp_path, text, "UTC", column) == instants


def test_the_clocks_are_those_of_the_option_time_zone(tmp_path):
    options = {"timeZone": "America/New_York"}
    assert read_text(tmp_path, "2025-11-02 01:30", options=options) == REFUSED
    assert read_text(tmp_path, "2025-10-26 02:30", options=options) == "2025-10-26 06:30"


def test_a_later_pattern_does_not_give_the_time_another_meaning(tmp_path):
    column = {"format": ["MM/dd/yyyy HH:mm", "dd/MM/yyyy HH:mm"]}
    assert read_text(tmp_path, "11/02/2025 01:30", "America/New_York", column) == REFUSED


def test_a_column_that_holds_no_instant_takes_the_time(tmp_path):
    assert read_text(tmp_path, REPEATED, column={"type": "TIMESTAMP_NTZ"}) == "2025-10-26 02:30"
    assert read_text(tmp_path, REPEATED, column={"type": "DATE"}) == "2025-10-26 00:00"


@pytest.mark.parametrize("format", ["json", "parquet", "avro", "xlsx"])
def test_each_format_follows_the_key(tmp_path, format):
    local_type = {"type": "long", "logicalType": "local-timestamp-micros"}
    content = {
        "json": jsonl({"at": REPEATED.isoformat()}),
        "parquet": parquet(at=pa.array([REPEATED], pa.timestamp("ns"))),
        "avro": avro_of({"at": local_type}, {"at": REPEATED}),
        "xlsx": xlsx(events=[["at"], [REPEATED]]),
    }[format]
    assert read_file(tmp_path, content, format) == [REFUSED]
    later = datetime(2025, 10, 26, 1, 30, tzinfo=UTC)
    assert read_file(tmp_path, content, format, clock_changes="later") == [later]


def test_a_typed_date_is_the_start_of_its_day(tmp_path):
    content = parquet(at=[date(2026, 9, 6)])
    start = datetime(2026, 9, 6, 4, tzinfo=UTC)
    assert read_file(tmp_path, content, "parquet", SANTIAGO, clock_changes="earlier") == [start]


@pytest.mark.parametrize("format", ["json", "parquet"])
def test_a_nested_time_follows_the_key(tmp_path, format):
    content = {
        "json": jsonl({"at": [{"seen": str(REPEATED)}]}),
        "parquet": parquet(at=[[{"seen": REPEATED}]]),
    }[format]
    column = {"type": "ARRAY<STRUCT<seen: TIMESTAMP>>"}
    assert read_file(tmp_path, content, format, column=column) == [REFUSED]
    [value] = read_file(tmp_path, content, format, column=column, clock_changes="earlier")
    assert value == [{"seen": datetime(2025, 10, 26, 0, 30, tzinfo=UTC)}]


def test_the_time_is_rescued_as_written_also_under_an_alias(tmp_path):
    spec = [{"name": "at", "type": "TIMESTAMP", "aliases": ["when"]}]
    content = jsonl({"at": "2025-10-26 04:00"}, {"when": "2025-10-26 2:30"})
    _, [_, row] = stage(tmp_path, [content], spec, "json", MADRID)
    assert (row["at"], row[RESCUED]) == (None, '{"at":"2025-10-26 2:30"}')
    assert row[FAULTS] == [{"rule": Fault.CLOCK_CHANGE.rule(0), "value": "2025-10-26 2:30"}]


def test_a_workbooks_date_is_the_start_of_its_day(tmp_path):
    content = xlsx(events=[["at"], [datetime(2026, 9, 5, 12)], [date(2026, 9, 6)]])
    _, start = read_file(tmp_path, content, "xlsx", SANTIAGO, clock_changes="earlier")
    assert start == datetime(2026, 9, 6, 4, tzinfo=UTC)


def test_a_workbooks_repeated_midnight_is_refused_only_below_times_of_day(tmp_path):
    rows = [["at"], [date(2025, 11, 2)], [datetime(2025, 11, 1, 23)], [datetime(2025, 11, 2)]]
    first, _, last = read_file(tmp_path, xlsx(events=rows), "xlsx", "America/Havana")
    assert (first, last) == (datetime(2025, 11, 2, 4, tzinfo=UTC), REFUSED)


def test_a_streams_message_is_judged_like_a_files_record(tmp_path):
    declared = (Column(name="at", type="TIMESTAMP"),)
    plan = ReadingPlan(Source(), declared, declared, MADRID, pull=PullLayout(None, ()))
    pull = {TEXT: [f'{{"at": "{REPEATED}"}}'], ERROR: pa.nulls(1, pa.string())}
    stager = Stager(plan, tmp_path / "staged")
    stager.stage_file(0, "pull.parquet", io.BytesIO(parquet(**pull)))
    stager.close()
    [row] = pq.read_table(tmp_path / "staged").to_pylist()
    assert row[FAULTS] == [{"rule": Fault.CLOCK_CHANGE.rule(0), "value": str(REPEATED)}]
