"""`TableWriter` validates and writes the frames of hand-written code."""

from datetime import date
from decimal import Decimal

import pytest

from dkops_assets import ContractError, DataError, SchemaError, StateError, TableReader, TableWriter
from tests.support import columns

AWKWARD = 'it\'s ${spark.app.name} \\ `x` "y"\n; DROP TABLE z --'


@pytest.fixture
def open_table(shop, spark):
    def make(spec, **keys):
        shop.table("silver", "stock", spec, **keys)
        project = shop.project()
        return TableWriter(spark, project, "silver_stock"), TableReader(
            spark, project, "silver_stock"
        )

    return make


def test_each_mode_is_one_commit_and_metadata_is_applied_once(shop, spark, open_table):
    spec = columns("id INTEGER; price DECIMAL(6,2); day DATE")
    spec[1] |= {"name": "unit price", "comment": AWKWARD}
    spec.append({"name": "origin", "type": "STRING", "default": "'web'"})
    keys = {
        "comment": AWKWARD,
        "partitions": ["day"],
        "properties": {"team": AWKWARD, "change_data_feed": True},
    }
    writer, reader = open_table(spec, **keys)

    def frame(values):
        return spark.sql(
            f"SELECT timestamp(d) day, p `Unit Price`, id, 1 extra FROM VALUES {values} v(id, p, d)"
        )

    first = writer.overwrite(frame("(1L, 1.5D, '2026-01-01 10:00'), (NULL, 2D, '2026-01-02')"))
    assert "extra" in first.warnings[0]
    assert writer.append(frame("(3, 3, '2026-01-02')")).version == first.version + 1
    merged = writer.upsert(
        frame("(NULL, 20, '2026-01-02'), (3, 3, '2026-01-02'), (4, 4, '2026-01-03')"), ["id"]
    )
    assert (merged.version, merged.rows_written) == (first.version + 2, 2)
    writer.overwrite_partition(frame("(5, 5, '2026-01-03')"), {"day": date(2026, 1, 3)})
    assert writer.delete("id = 3 -- sold out").rows_written == 1

    assert shop.records("silver_stock")[0].keys() == {"id", "unit price", "day", "origin"}
    assert {(r["id"], r["unit price"], r["origin"]) for r in shop.records("silver_stock")} == {
        (1, Decimal("1.50"), "web"),
        (None, Decimal(20), "web"),
        (5, Decimal(5), "web"),
    }
    table = shop.delta("silver_stock")
    assert table.version() == first.version + 4
    assert table.metadata().description == table.metadata().configuration["team"] == AWKWARD
    assert table.schema().fields[1].metadata["comment"] == AWKWARD
    assert writer.apply_contract_metadata().version == table.version()
    assert [row.id for row in reader.read_partition({"day": "2026-01-03"}).collect()] == [5]
    assert [
        (row.id, row["_change_type"]) for row in reader.read_cdf(table.version()).collect()
    ] == [(3, "delete")]
    with pytest.raises(StateError, match="The newest is"):
        reader.read(version=99)
    with pytest.raises(DataError, match="outside the one that is replaced"):
        writer.overwrite_partition(frame("(6, 6, '2026-01-04')"), {"day": "2026-01-03"})


def test_every_problem_is_reported_at_once_and_nothing_is_created(shop, spark, open_table):
    writer, _ = open_table(
        "id INTEGER!; code STRING; amount DOUBLE; small INTEGER; whole LONG; missing DATE"
    )
    frame = spark.sql("SELECT int(NULL) id, 5 code, '1.5' amount, 3000000000 small, 2.5 whole")
    with pytest.raises(SchemaError) as refusal:
        writer.append(frame)
    for words in (
        "code: is INTEGER",
        "amount: is STRING",
        "missing: is missing",
        "id: is null",
        '"3000000000"',
        '"2.5"',
    ):
        assert words in str(refusal.value)
    assert shop.records("silver_stock") == []


@pytest.mark.quick
def test_checks_keys_and_masks(shop, spark, open_table):
    spec = columns("id INTEGER; card STRING; n INTEGER")
    spec[1]["mask"] = "security.hide"
    checks = [
        {"name": "short", "expr": "length(card) < 9", "on_failure": "fail"},
        {"name": "positive", "expr": "n > 0", "on_failure": "quarantine"},
        {"name": "even", "expr": "n % 2 = 0"},
    ]
    writer, _ = open_table(spec, checks=checks, primary_key=["id"])

    def frame(values):
        return spark.sql(f"SELECT * FROM VALUES {values} v(id, card, n)")

    outcome = writer.append(frame("(1, 'a', 1), (2, 'b', -2), (3, 'c', NULL)"))
    assert (outcome.rows_read, outcome.rows_written, outcome.rows_quarantined) == (3, 2, 1)
    failed = {check.name: check.samples for check in outcome.checks if not check.passed}
    assert failed == {"positive": ('{"id":2}',), "even": ('{"id":1}',)}
    assert ["positive" in row["_reason"] for row in shop.quarantine("silver_stock")] == [True]

    with pytest.raises(DataError) as refusal:
        writer.append(frame("(1, 'x', 2), (9, '4111111111111111', 2)"))
    assert "short" in str(refusal.value) and "4111" not in str(refusal.value)
    with pytest.raises(DataError, match="1 key is in more than one row"):
        writer.append(frame("(1, 'x', 2)"))
    dry = TableWriter(spark, shop.project(), "silver_stock", dry_run=True).overwrite(
        frame("(7, 'x', 2)")
    )
    assert (dry.rows_written, dry.version) == (1, outcome.version)
    assert "'a'" not in shop.cli("show", "silver_stock", "--json").stdout.replace('"', "'")
    assert '"b"' not in shop.cli("show", "silver_stock", "--quarantine").stdout


def test_a_stream_is_appended_once_with_the_same_metadata(shop, spark, open_table, tmp_path):
    writer, _ = open_table("id INTEGER!; tags ARRAY", comment="Streamed", merge_schema=True)
    for number in (1, 2):
        spark.sql(f"SELECT {number} id, array('a') tags, 'x' more").write.mode("append").parquet(
            str(tmp_path / "in")
        )
        stream = spark.readStream.schema("id INT, tags ARRAY<STRING>, more STRING").parquet(
            str(tmp_path / "in")
        )
        assert writer.stream(stream).rows_written == 1
    assert shop.rows("silver_stock", "id tags more") == [(1, ["a"], "x"), (2, ["a"], "x")]
    assert shop.delta("silver_stock").metadata().description == "Streamed"


def test_wrong_names_suggest_the_right_ones(shop):
    shop.table("silver", "stock", "id INTEGER")
    with pytest.raises(ContractError, match='Did you mean "silver_stock"'):
        TableReader(None, shop.project(), "silver_stok")
    with pytest.raises(StateError, match="no table yet"):
        TableReader(None, shop.project(), "silver_stock").read()


@pytest.mark.parametrize(
    ("kind", "good", "bad"), [("INT", "1.0D", "1.5D"), ("VARCHAR(2)", "'ab'", "'abc'")]
)
def test_a_maps_key_must_fit_like_any_value(shop, spark, kind, good, bad):
    shop.table("silver", "t", f"m MAP<{kind}, STRING>")
    writer = TableWriter(spark, shop.project(), "silver_t")
    with pytest.raises(DataError):
        writer.append(spark.sql(f"SELECT map({bad}, 'x') AS m"))
    assert writer.append(spark.sql(f"SELECT map({good}, 'x') AS m")).rows_written == 1
