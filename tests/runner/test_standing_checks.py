"""In Silver and Gold, a check fails for as long as a row breaks it or an orphan waits."""

import json
import shutil
from datetime import datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import pyarrow as pa
import pytest
from deltalake import DeltaTable, QueryBuilder, write_deltalake

from dkops_assets import TableWriter
from dkops_assets.engine.session import Engine
from dkops_assets.orchestration.results import build_advice_metadata
from dkops_assets.runner import gate, materialize
from dkops_assets.runner.breaches import finder
from dkops_assets.runner.breaches.results import breaches_folder, fingerprint_checked_data
from dkops_assets.runner.checks import check_stored
from dkops_assets.tables.snapshot import open_table
from dkops_assets.validation.rules import Rule
from tests.operations.erasure.searching import ANA, erase, marked, traces
from tests.support import columns, jsonl

pytestmark = pytest.mark.spark

SMALL = {"name": "small", "expr": "n < 10"}
FEED = "id LONG; n LONG; at LONG; op_type STRING"


def event(id, n, at, op_type="U"):
    return {"id": id, "n": n, "at": at, "op_type": op_type}


def result_of(outcome, name="small"):
    return next(result for result in outcome.checks if result.name == name)


def failing_ids(shop, entity, outcome, name="small"):
    """Return the keys that a run's check names, after comparing it with a run of only the check."""
    result = result_of(outcome, name)
    engine = shop.engine()
    [alone] = check_stored(engine, engine.project.entity(entity), [name], [])
    assert (alone.passed, alone.count) == (result.passed, result.count)
    assert (result.passed, result.count) == (not result.samples, len(result.samples))
    return sorted(json.loads(sample)["id"] for sample in result.samples)


def kept_text(shop, entity):
    """Return all that the entity's state and the files of its breaches hold."""
    engine = shop.engine()
    folder = Path(breaches_folder(engine, engine.project.entity(entity)))
    return "".join(path.read_text() for path in [folder.parent / "state.json", *folder.iterdir()])


def test_a_warning_stays_until_its_last_row_is_mended(shop):
    shop.bronze("o", FEED)
    shop.silver("o", "bronze_o", "id LONG; n LONG", table={"checks": [SMALL]}, watermark_col="at")
    # The event of key 3 that breaks the check loses to a later one.
    shop.land("o/1.json", jsonl(event(7701, 40, 1), event(3, 50, 1), event(3, 5, 2)))
    assert failing_ids(shop, "silver_o", shop.run()["silver_o"]) == [7701]
    shop.land("o/2.json", jsonl(event(2, 1, 1)))
    assert result_of(shop.run()["silver_o"]).samples == ('{"id":7701}',)
    shop.land("o/3.json", jsonl(event(7701, 4, 2)))
    assert result_of(shop.run()["silver_o"]).passed
    assert ":7701}" not in kept_text(shop, "silver_o")


@pytest.mark.long
def test_deleted_rows_and_closed_versions_break_no_check(shop):
    shop.bronze("o", FEED)
    settings = {"table": {"checks": [SMALL]}, "watermark_col": "at"}
    shop.silver("soft", "bronze_o", "id LONG; n LONG; is_deleted BOOLEAN", "cdc_merge", **settings)
    shop.silver("versions", "bronze_o", "id LONG; n LONG", "scd2", **settings)
    deliveries = [
        ([event(1, 40, 1), event(2, 40, 1), event(3, 40, 1)], [1, 2, 3]),
        ([event(1, 4, 2), event(2, 40, 2, "D")], [3]),
    ]
    for number, (events, expected) in enumerate(deliveries):
        shop.land(f"o/{number}.json", jsonl(*events))
        outcomes = shop.run()
        for name in ("silver_soft", "silver_versions"):
            assert failing_ids(shop, name, outcomes[name]) == expected


@pytest.mark.long
def test_an_orphan_is_named_until_its_parent_comes_or_it_is_mended(shop):
    def refers(on_failure):
        known = {"name": "known", "columns": ["n"], "references": "silver_users.id"}
        return {"checks": [known | {"on_failure": on_failure}], "primary_key": ["id"]}

    spec = "id LONG; n LONG"
    shop.bronze("users", "id LONG")
    shop.silver("users", "bronze_users", "id LONG")
    shop.bronze("o", FEED)
    shop.silver("o", "bronze_o", spec, table=refers("quarantine"), watermark_col="at")
    shop.silver("all", "bronze_o", spec, table=refers("warn"), watermark_col="at")
    shop.gold("o", ["silver_all"], spec, "SELECT id, n FROM silver_all", **refers("quarantine"))
    shop.land("users/1.json", jsonl({"id": 1}))

    def run_and_expect(ids):
        outcomes = shop.run()
        for name in ("silver_o", "silver_all", "gold_o"):
            assert failing_ids(shop, name, outcomes[name], "known") == ids
        return result_of(outcomes["silver_o"], "known")

    shop.land("o/1.json", jsonl(event(1, 1, 1), event(2, 8, 1), event(3, 9, 1)))
    run_and_expect([2, 3])
    shop.land("o/2.json", jsonl(event(3, 1, 2)))
    waiting = run_and_expect([2])
    assert waiting.message == (
        'known: {"id":2,"n":8} is not in silver_users.id (1 row), '
        "quarantined until the parent is delivered"
    )
    project = shop.project()
    advice = build_advice_metadata(project, project.entity("silver_o"), waiting, None)["way_out"]
    assert "Deliver their parents" in advice and "again" not in advice
    shop.land("users/2.json", jsonl({"id": 8}))
    run_and_expect([])


@pytest.mark.long
def test_rejections_refusals_and_changes_by_hand(shop, spark):
    checks = [
        SMALL,
        {"name": "positive", "expr": "n > 0", "on_failure": "quarantine"},
        {"name": "sane", "expr": "n < 1000", "on_failure": "fail"},
    ]
    shop.bronze("o", FEED)
    shop.silver("o", "bronze_o", "id LONG; n LONG", table={"checks": checks})
    shop.land("o/1.json", jsonl(event(1, 40, 1), event(2, -1, 1)))
    assert failing_ids(shop, "silver_o", shop.run()["silver_o"], "positive") == [2]
    shop.land("o/2.json", jsonl(event(2, 1, 2)))
    assert failing_ids(shop, "silver_o", shop.run()["silver_o"], "positive") == []

    by_hand = spark.sql("SELECT 5L AS id, 50L AS n")
    assert result_of(TableWriter(spark, shop.project(), "silver_o").append(by_hand)).count == 2
    spark.sql(f"UPDATE delta.`{shop.location('silver_o')}` SET n = 5000 WHERE id = 2")
    outcome = shop.run()["silver_o"]
    assert failing_ids(shop, "silver_o", outcome) == [1, 2, 5]
    assert failing_ids(shop, "silver_o", outcome, "sane") == [2]

    shop.land("o/3.json", jsonl(event(9, 9000, 1)))
    refused = shop.run(failing=["silver_o"])["silver_o"]
    assert result_of(refused).count == 3 and result_of(refused, "sane").samples == ('{"id":9}',)


@pytest.mark.long
def test_a_later_mask_hides_the_values_of_an_orphan_that_waits(shop):
    known = {"name": "known", "columns": ["n"], "references": "silver_o.id"}
    table = {"checks": [known | {"on_failure": "quarantine"}]}
    spec = columns("id LONG; n LONG")
    shop.bronze("o", FEED)
    shop.silver("o", "bronze_o", spec, table=table)
    shop.land("o/1.json", jsonl(event(1, 424242, 1)))
    assert "424242" in result_of(shop.run()["silver_o"], "known").message
    spec[1]["mask"] = "security.hide"
    shop.silver("o", "bronze_o", spec, table=table)
    assert result_of(shop.run()["silver_o"], "known").samples == ('{"id":"1"}',)
    assert "424242" not in kept_text(shop, "silver_o")


@pytest.mark.long
def test_a_file_is_judged_once_whatever_hides_or_restores_its_rows(shop, spark, monkeypatch):
    shop.table("silver", "t", "id LONG; n LONG")
    engine = shop.engine()
    place = engine.project.entity("silver_t").place
    address = f"delta.`{place.location}`"
    spark.sql(
        f"CREATE TABLE {address} USING delta TBLPROPERTIES (delta.enableDeletionVectors = true) "
        "AS SELECT /*+ COALESCE(1) */ id, id AS n FROM range(14)"
    )
    judged = []
    judge_files = finder._judge_files

    def note_files(table, search, files):
        judged.extend(file.name for file in files)
        return judge_files(table, search, files)

    monkeypatch.setattr(finder, "_judge_files", note_files)
    rule = Rule("small", "small", "is large", "warn", "n >= 10", "id")

    def find_ids():
        breach_finder = finder.BreachFinder(engine, str(shop.root / "failures.json"))
        [breach] = breach_finder.find(open_table(engine, place), finder.Search([rule]))
        breach_finder.save()
        return breach.count, breach.samples

    assert find_ids() == (4, ("10", "11", "12", "13"))
    spark.sql(f"UPDATE {address} SET n = 20 - n WHERE id IN (1, 11)")
    assert any(file.has_deleted_rows for file in open_table(engine, place).files)
    assert find_ids() == (4, ("1", "10", "12", "13"))
    assert len(judged) == len(set(judged)) == len(open_table(engine, place).files)

    spark.sql(f"RESTORE TABLE {address} TO VERSION AS OF 0")
    assert find_ids()[0] == 4
    assert find_ids() == (4, ("10", "11", "12", "13"))
    monkeypatch.setattr(finder, "_MOST_FAILURES", 2)
    assert find_ids()[0] == find_ids()[0] == 4


@pytest.mark.long
def test_a_row_that_is_gone_cannot_make_a_check_raise(shop, spark):
    shop.table("silver", "t", "id LONG")
    engine = shop.engine()
    place = engine.project.entity("silver_t").place
    address = f"delta.`{place.location}`"
    spark.sql(
        f"CREATE TABLE {address} USING delta TBLPROPERTIES (delta.enableDeletionVectors = true) "
        "AS SELECT /*+ COALESCE(1) */ id FROM range(14)"
    )
    spark.sql(f"DELETE FROM {address} WHERE id = 0")
    rule = Rule("ratio", "ratio", "is large", "warn", "10 / id > 4", "id")
    breach_finder = finder.BreachFinder(engine, str(shop.root / "failures.json"))
    [breach] = breach_finder.find(open_table(engine, place), finder.Search([rule]))
    assert breach.count == 2


def refer_to_users(shop):
    """Write and fill silver_users, with the one id 1. Return table keys that make `n` need it."""
    shop.bronze("users", "id LONG")
    shop.silver("users", "bronze_users", "id LONG")
    shop.land("users/1.json", jsonl({"id": 1}))
    known = {"name": "known", "columns": ["n"], "references": "silver_users.id"}
    return {"checks": [known | {"on_failure": "quarantine"}]}


@pytest.mark.long
def test_a_slice_that_is_delivered_again_mends_its_orphans(shop):
    spec = "id LONG; n LONG; day STRING"
    table = refer_to_users(shop) | {"partitions": ["day"]}
    shop.bronze("o", spec)
    shop.silver("keyed", "bronze_o", spec, "incremental_replace", table=table)
    shop.silver("keyless", "bronze_o", spec, "incremental_replace", merge_keys=(), table=table)

    def deliver(day, *rows):
        records = [dict(zip(("id", "n", "day"), row, strict=True)) for row in rows]
        shop.land(f"o/{day}.json", jsonl(*records))
        outcomes = shop.run(day=day)
        return [
            result_of(outcomes[f"silver_{name}"], "known").count for name in ("keyed", "keyless")
        ]

    assert deliver(
        1, (1, 8, "mon"), (2, 1, "mon"), (3, 9, "tue"), (4, 7, "tue"), (4, 1, "tue")
    ) == [2, 3]
    assert deliver(2, (1, 1, "mon")) == [1, 2]
    assert shop.rows("silver_keyed", "id n") == [(1, 1), (4, 1)]


@pytest.mark.long
def test_only_the_orphans_that_a_run_would_move_are_said_to_wait(shop, spark):
    spec = "id STRING; n LONG"
    shop.bronze("o", spec)
    shop.silver("o", "bronze_o", spec, table=refer_to_users(shop))
    odd_keys = ["a\u2028b", '12" pipe' * 60]
    shop.land("o/1.json", jsonl(*({"id": id, "n": 8} for id in [*odd_keys, "x"])))
    shop.land("o/2.json", jsonl({"id": "x", "n": 1}))
    assert result_of(shop.run()["silver_o"], "known").count == 2

    by_hand = spark.sql("SELECT 'h' AS id, 8L AS n")
    written = result_of(TableWriter(spark, shop.project(), "silver_o").append(by_hand), "known")
    assert (written.count, written.fates) == (3, ("quarantined", "waiting"))

    # A quarantine of an earlier release does not say which orphans were mended.
    location = shop.project().entity("silver_o").quarantine.location
    query = QueryBuilder().register("t", DeltaTable(location))
    unmarked = pa.table(query.execute("SELECT * EXCEPT (_superseded) FROM t").read_all())
    shutil.rmtree(location)
    write_deltalake(location, unmarked)
    shop.land("o/3.json", jsonl({"id": "y", "n": 1}))
    waiting = result_of(shop.run()["silver_o"], "known")
    assert (waiting.count, waiting.fates) == (2, ("waiting",))


@pytest.mark.long
def test_a_kept_result_does_not_outlive_a_mask_far_upstream(shop):
    spec = columns("id LONG; n LONG")
    shop.bronze("o", spec)
    shop.silver("o", "bronze_o", spec)
    sql = "SELECT length(string(id)) + id AS id, n FROM silver_o"
    shop.gold("o", ["silver_o"], spec, sql, checks=[SMALL], primary_key=["id"])
    shop.land("o/1.json", jsonl({"id": 7701, "n": 40}))
    assert "7705" in result_of(shop.run()["gold_o"]).message
    entity = shop.project().entity("gold_o")
    engine = shop.engine()
    before = fingerprint_checked_data(engine, entity, None)
    shop.bronze("o", [spec[0] | {"mask": "security.hide"}, spec[1]])
    assert "id" in shop.engine().privacy.hidden(entity)
    assert fingerprint_checked_data(shop.engine(), entity, None) != before


@pytest.mark.long
def test_no_result_names_a_subject_whom_a_new_mark_erases(shop):
    check = SMALL | {"on_failure": "quarantine"}
    shop.bronze("users", [marked("id")])
    shop.bronze("o", "id STRING; n LONG")
    shop.silver("o", "bronze_o", "id STRING; n LONG", table={"checks": [check]})
    shop.land("users/1.json", jsonl({"id": ANA}))
    shop.land("o/1.json", jsonl({"id": ANA, "n": 40}, {"id": "bo", "n": 1}))
    shop.run()
    erase(shop, "customer", ANA)
    shop.land("o/2.json", jsonl({"id": ANA, "n": 41}))
    assert ANA in result_of(shop.run()["silver_o"]).message

    spec = [marked("id"), *columns("n LONG")]
    shop.silver("o", "bronze_o", spec, table={"checks": [check]})
    assert result_of(shop.run("silver_o")["silver_o"]).passed
    assert shop.quarantine("silver_o") == []


@pytest.mark.long
def test_warnings_follow_an_upsert_lines_and_a_retraction_and_idle_runs_need_no_spark(
    shop, monkeypatch
):
    spec = "id LONG; n LONG"
    shop.bronze("o", "id LONG; ns ARRAY<LONG>")
    lines = {"explode": {"line": "ns"}, "select": {"n": "line"}, "table": {"checks": [SMALL]}}
    shop.silver("o", "bronze_o", spec, **lines)
    sql = "SELECT id, max(n) AS n FROM silver_o GROUP BY id"
    upsert = {"mode": "upsert", "merge_keys": ["id"], "delete_missing": False}
    shop.gold("o", ["silver_o"], spec, sql, checks=[SMALL], **upsert)

    def counts():
        outcomes = shop.run()
        return [result_of(outcomes[name]).count for name in ("silver_o", "gold_o")]

    shop.land("o/1.json", jsonl({"id": 1, "ns": [40, 50, 1]}))
    shop.land("o/2.json", jsonl({"id": 2, "ns": [60]}))
    assert counts() == [3, 2]
    shop.cli("retract", "bronze_o", "--delivery", 2)
    assert counts() == [2, 2]  # The upsert keeps the row that its input has lost.
    monkeypatch.setattr(Engine, "spark", property(lambda _: pytest.fail("Spark was used.")))
    assert counts() == [2, 2]


@pytest.mark.long
def test_a_check_that_reads_the_clock_is_made_again_each_day(shop, monkeypatch):
    recent = {"name": "recent", "expr": "day > current_date() - 30"}
    shop.bronze("o", "id LONG; day DATE")
    shop.silver("o", "bronze_o", "id LONG; day DATE", table={"checks": [recent]})
    shop.land("o/1.json", jsonl({"id": 1, "day": "2001-01-01"}, {"id": 2, "day": "2999-01-01"}))
    moment = datetime.now().astimezone()

    def run_after(days):
        clock = SimpleNamespace(now=lambda _: moment + timedelta(days=days))
        monkeypatch.setattr(gate, "datetime", clock)
        result = result_of(shop.run()["silver_o"], "recent")
        return result.count, result.is_earlier

    assert [run_after(days) for days in (0, 0, 1)] == [(1, False), (1, True), (1, False)]


@pytest.mark.long
def test_an_erasure_leaves_no_key_among_the_kept_failures(shop):
    spec = [marked("id"), *columns("n LONG")]
    shop.bronze("o", spec)
    shop.silver("o", "bronze_o", spec, table={"checks": [SMALL]})
    shop.land("o/1.json", jsonl({"id": ANA, "n": 40}, {"id": "bo", "n": 50}))
    shop.run()
    erase(shop, "customer", ANA)
    assert traces(shop, ANA) == []
    assert result_of(shop.run()["silver_o"]).count == 1


@pytest.mark.long
def test_a_quarantined_record_fails_its_check_after_a_crash(shop, monkeypatch):
    def crash(*_):
        raise KeyboardInterrupt

    shop.bronze("o", FEED)
    checks = [SMALL | {"on_failure": "quarantine"}]
    shop.silver("o", "bronze_o", "id LONG; n LONG", table={"checks": checks})
    # The second delivery gives the table no row.
    for id, valid in [(2, [event(1, 1, 1)]), (3, [])]:
        shop.land(f"o/{id}.json", jsonl(event(id, 40, 1), *valid))
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(materialize, "_describe_table", crash)
            shop.run()
        assert failing_ids(shop, "silver_o", shop.run()["silver_o"]) == [id]


@pytest.mark.long
def test_no_run_is_promised_to_move_an_orphan_that_was_written_to_gold_by_hand(shop, spark):
    known = {"name": "known", "columns": ["n"], "references": "gold_keys.id"}
    shop.gold("keys", [], "id LONG", "SELECT 1L AS id")
    shop.gold("o", [], "n LONG", "SELECT 1L AS n", checks=[known | {"on_failure": "quarantine"}])
    shop.run()
    project = shop.project()
    writer = TableWriter(spark, project, "gold_o")
    orphan = result_of(writer.append(spark.sql("SELECT 8L AS n")), "known")
    assert (orphan.count, orphan.fates) == (1, ("quarantined",)) and "until" not in orphan.message
    later = result_of(shop.run()["gold_o"], "known")
    advice = build_advice_metadata(project, project.entity("gold_o"), later, None)["way_out"]
    assert "TableWriter again" in advice and "moves" not in advice
