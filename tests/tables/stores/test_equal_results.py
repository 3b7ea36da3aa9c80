"""The same writes give the same table through either store, and through both by turns."""

import json
from itertools import cycle
from pathlib import Path

import pytest
from pyspark.sql.functions import expr

from dkops_assets import TableReader, TableWriter
from dkops_assets.tables.snapshot import open_table
from tests.support import Shop, columns

pytestmark = pytest.mark.spark


SPEC = (
    "k DOUBLE; id LONG!; wide DECIMAL(38,10); at TIMESTAMP; day DATE; text STRING; blob BINARY;"
    "nest STRUCT<tags: ARRAY<STRING>, by: MAP<STRING, DOUBLE>>; part STRING"
)
WIDE = "9999999999999999999999999999.9999999999BD"
ROWS = {
    1: f"double('NaN'), 1L, {WIDE}, timestamp'1500-02-28 23:59:59.999999', "
    "date'1582-10-10', '', x'00ff'",
    2: f"-0.0D, -9223372036854775808L, -{WIDE}, timestamp'9999-12-31 23:59:59.999999', "
    "date'0001-01-01', 'ñ😀', x''",
    3: "double(NULL), 9223372036854775807L, NULL, NULL, NULL, NULL, NULL",
    4: "double('inf'), 4L, 0.0000000001BD, timestamp'1970-01-01 00:00:00.000001', "
    "date'9999-12-31', repeat('z', 5000), x'01'",
    5: "0.0D, 5L, 1BD, timestamp'2026-01-01 00:00:00.000999', date'2026-01-01', 'a', x'02'",
}
PLAIN, ODD = ("007", "a", "b-c"), ("a/b=c%20:[é] +#?", " ", "..")
LIBRARY, SPARK = "deltalake", "delta-spark"


def frame(spark, *rows):
    """Each row is its number in ROWS, a tag, and a partition value."""
    selects = (
        f"SELECT {ROWS[number]}, named_struct('tags', array('{tag}', NULL), "
        "'by', map('x', double('NaN'))), " + ("string(NULL)" if part is None else f"'{part}'")
        for number, tag, part in rows
    )
    return spark.sql(" UNION ALL ".join(selects)).toDF(
        *(column["name"] for column in columns(SPEC))
    )


def as_texts(rows):
    return sorted(row[0] for row in rows.selectExpr("hex(binary(string(struct(*))))").collect())


def with_commits(shop, commits):
    shop.write("dkops.yaml", {"environments": {"local": {"spark": {"commits": commits}}}})
    return shop.project()


def operate(shop, spark, commits, parts, **keys):
    """After each write: how many rows it wrote, and the table as delta-spark and as we read it."""
    shop.table("silver", "odd", SPEC, **keys)
    a, b, c = parts
    writes = [
        lambda w: w.append(frame(spark, (1, "old", a), (2, "old", b), (3, "old", None))),
        lambda w: w.upsert(
            frame(spark, (1, "new", c), (3, "old", None), (5, "new", b), (4, "new", a)), ["k"]
        ),
        lambda w: w.upsert(frame(spark, (1, "new", c), (3, "old", None)), ["k"]),
        lambda w: w.upsert(frame(spark, (3, "new", a)), ["k"]),
        lambda w: w.delete("wide > 0 AND id != 1"),
        lambda w: w.overwrite_partition(frame(spark, (2, "last", a)), {"part": a}),
        lambda w: w.overwrite(frame(spark, (4, "all", c))),
    ]
    seen, stores, turns = [], [], cycle(commits)
    for write in writes:
        outcome = write(TableWriter(spark, with_commits(shop, next(turns)), "silver_odd"))
        project = with_commits(shop, "auto")
        rows = as_texts(TableReader(spark, project, "silver_odd").read())
        table = open_table(shop.engine(), project.entity("silver_odd").place)
        assert (as_texts(table.frame()), table.row_count) == (rows, len(rows))
        seen.append((outcome.rows_written, rows))
        stores.append(outcome.details["store"])
    return seen, stores


@pytest.mark.parametrize(
    ("parts", "properties", "library_writes"),
    [
        (PLAIN, {}, 7),
        pytest.param(ODD, {}, 4, marks=pytest.mark.long),
        pytest.param(PLAIN, {"delta.enableDeletionVectors": "true"}, 7, marks=pytest.mark.long),
        pytest.param(PLAIN, {"change_data_feed": True}, 2, marks=pytest.mark.long),
    ],
)
def test_each_kind_of_write(shop, spark, parts, properties, library_writes):
    def run(*commits):
        twin = Shop(shop.root / "-".join(commits) / "shop", shop.spark)
        return operate(twin, spark, commits, parts, partitions=["part"], properties=properties)

    expected, stores = run("spark")
    assert set(stores) == {SPARK}
    assert [(written, len(rows)) for written, rows in expected] == [
        *((3, 3), (3, 4), (0, 4), (1, 4), (2, 2), (1, 2), (1, 1))
    ]
    seen, stores = run("auto")
    assert (seen, stores.count(LIBRARY)) == (expected, library_writes)
    assert run("auto", "spark")[0] == expected
    if properties or parts is ODD:
        assert run("spark", "auto")[0] == expected


def test_no_statistics_hide_a_row_from_either_reader(shop, spark):
    shop.table("silver", "odd", SPEC)
    for number, commits in zip(ROWS, cycle(["auto", "spark"]), strict=False):
        TableWriter(spark, with_commits(shop, commits), "silver_odd").append(
            frame(spark, (number, "x", "p"))
        )
    project = shop.project()
    stored = TableReader(spark, project, "silver_odd").read()
    table = open_table(shop.engine(), project.entity("silver_odd").place)
    for condition, ids in {
        "id = 9223372036854775807": [2**63 - 1],
        "id < 2": [-(2**63), 1],
        "text = ''": [1],
        "text IS NULL": [2**63 - 1],
        "wide > 2": [1],
        "day < '1583-01-01'": [-(2**63), 1],
        "k > 1e300": [1, 4],
    }.items():
        assert sorted(row.id for row in stored.where(condition).select("id").collect()) == ids, (
            condition
        )
        if not condition.startswith("k"):  # the library's queries never compare floats
            assert (
                sorted(row["id"] for row in table.query(f"SELECT id FROM t WHERE {condition}"))
                == ids
            ), condition
    extremes = "min(text) AS low", "max(id) AS high", "count(text) AS n"
    expected = {"low": "", "high": 2**63 - 1, "n": 4}
    assert stored.agg(*map(expr, extremes)).first().asDict() == expected
    assert table.query(f"SELECT {', '.join(extremes)} FROM t") == [expected]


@pytest.mark.parametrize(
    "properties",
    [{}, {"delta.enableDeletionVectors": "true", "change_data_feed": True, "team": "o'y"}],
)
def test_both_stores_create_the_same_table(shop, spark, properties):
    def created(commits):
        twin = Shop(shop.root / commits / "shop", shop.spark)
        spec = [
            column | {"comment": 'it\'s "so"'}
            for column in columns(f"{SPEC}; a BYTE; b SHORT; c INT; d FLOAT")
        ]
        twin.table(
            "silver", "odd", spec, comment="Odd", partitions=["day", "part"], properties=properties
        )
        TableWriter(spark, with_commits(twin, commits), "silver_odd").apply_contract_metadata()
        first = Path(twin.location("silver_odd"), f"_delta_log/{0:020}.json").read_text()
        assert ("delta-rs" in first) == (commits == "auto")
        table = twin.delta("silver_odd")
        metadata, protocol = table.metadata(), table.protocol()
        described = metadata.description, metadata.partition_columns, metadata.configuration
        versions = (
            protocol.min_reader_version,
            protocol.min_writer_version,
            protocol.reader_features,
        )
        return json.loads(table.schema().to_json()), described, versions

    assert created("auto") == created("spark")
