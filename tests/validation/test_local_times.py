"""A TIMESTAMP_NTZ fills a TIMESTAMP column only where the clocks leave no doubt."""

from datetime import UTC, datetime

import pytest

from dkops_assets.contracts.types.spark_types import TIMESTAMP, Type, parse_type
from dkops_assets.validation.casts import Caster

pytestmark = pytest.mark.spark


@pytest.fixture
def set_zone(spark):
    before = spark.conf.get("spark.sql.session.timeZone")
    yield lambda zone: spark.conf.set("spark.sql.session.timeZone", zone)
    spark.conf.set("spark.sql.session.timeZone", before)


@pytest.mark.parametrize(
    ("zone", "doubtful", "sure"),
    [
        (
            "Europe/Madrid",
            ["2025-10-26 02:00", "2026-03-29 02:59", "2040-10-28 02:30"],
            ["2025-10-25 02:30", "2025-10-26 01:59", "2025-10-26 03:00", "2026-03-28 02:30"],
        ),
        ("America/Santiago", ["2026-04-04 23:30", "2026-09-06 00:30"], ["2026-09-06 00:00"]),
        ("Australia/Lord_Howe", ["2026-04-05 01:45"], ["2026-04-05 01:15", "9999-12-31 23:59"]),
        ("UTC", [], ["2025-10-26 02:30"]),
    ],
)
def test_a_repeated_or_skipped_time_does_not_fit(spark, set_zone, zone, doubtful, sure):
    set_zone(zone)
    misfit = Caster().cast("CAST(text AS TIMESTAMP_NTZ)", Type("TIMESTAMP_NTZ"), TIMESTAMP).misfit
    texts = ", ".join(f"('{text}')" for text in doubtful + sure)
    rows = spark.sql(f"SELECT text FROM VALUES {texts} AS t(text) WHERE {misfit}").collect()
    assert sorted(row.text for row in rows) == doubtful


@pytest.mark.long
@pytest.mark.parametrize("zone", ["Europe/Madrid", "America/New_York", "UTC"])
def test_nulls_and_the_ends_of_the_calendar_fit_at_any_depth(spark, set_zone, zone):
    set_zone(zone)
    shape = "STRUCT<at: {0}, seen: ARRAY<{0}>, by_time: MAP<{0}, {0}>>"
    cast = Caster().cast(
        "nested", parse_type(shape.format("TIMESTAMP_NTZ")), parse_type(shape.format("TIMESTAMP"))
    )
    rows = spark.sql(f"""
        WITH times AS (
            SELECT text, CAST(text AS TIMESTAMP_NTZ) AS at FROM VALUES
                (NULL), ('0001-01-01 00:00:00'), ('1582-10-10 12:00:00'), ('1900-01-01 00:00:00'),
                ('9999-12-31 23:59:59.999999'), ('2025-10-26 02:30:00') AS t(text)
        ), shaped AS (
            SELECT text, named_struct(
                'at', at, 'seen', array(at, NULL), 'by_time', IF(at IS NULL, NULL, map(at, at))
            ) AS nested FROM times
        )
        SELECT text FROM shaped WHERE {cast.misfit}
    """).collect()
    expected = ["2025-10-26 02:30:00"] if zone == "Europe/Madrid" else []
    assert [row.text for row in rows] == expected


@pytest.mark.long
def test_silver_refuses_to_guess_and_names_a_way_out(shop, set_zone):
    set_zone("Europe/Madrid")
    shop.write("dkops.yaml", {"timezone": "Europe/Madrid"})
    shop.bronze("f", "id LONG; at TIMESTAMP_NTZ", "csv")
    shop.silver("f", "bronze_f", "id LONG; at TIMESTAMP")
    shop.land("f/1.csv", "id,at\n1,2025-10-26 02:30\n")
    error = shop.run(failing=["silver_f"])["silver_f"].error
    assert 'at: "2025-10-26 02:30:00" is a local time that the clocks repeat or skip' in error

    shop.silver("f", "bronze_f", "id LONG; at TIMESTAMP", select={"at": "CAST(at AS TIMESTAMP)"})
    shop.run()
    assert shop.rows("silver_f", "at") == [(datetime(2025, 10, 26, 0, 30, tzinfo=UTC),)]
