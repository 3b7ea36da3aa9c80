"""A Bronze table whose contracts have no SQL is judged in Arrow, just as Spark would judge it."""

import json
import math
from dataclasses import replace

import pytest

from dkops_assets.bronze import delivery
from dkops_assets.bronze.verdicts.in_arrow import judge_in_arrow
from dkops_assets.bronze.verdicts.in_spark import judge_in_spark
from dkops_assets.tables.files import key_counts
from dkops_assets.tables.files.arrow_rows import to_spark_frame
from tests.support import Shop, columns, jsonl, said

KEYED = {"primary_key": ["id"]}


@pytest.fixture
def plain(tmp_path, monkeypatch):
    """A project on a machine without Java. Asking for Spark fails, even if it is running."""
    monkeypatch.delenv("SPARK_REMOTE", raising=False)
    monkeypatch.setenv("JAVA_HOME", str(tmp_path / "no-java"))
    monkeypatch.setattr(
        "dkops_assets.engine.session.Engine.spark", property(lambda _: pytest.fail("needs Spark"))
    )
    return Shop(tmp_path / "shop")


def refusal(shop, **options):
    return said(shop.run(failing=["bronze_feed"], **options)["bronze_feed"])


def test_the_commands_load_replace_reload_and_retract_without_java(plain):
    plain.bronze("feed", "id LONG!; town STRING", "csv", table=KEYED, on_invalid="quarantine")
    plain.land("feed/1.csv", "id,town\n1,Soria\nx,Lugo\n")
    plain.land("feed/2.csv", "id,town\n2,Jaén\n")
    plain.command("run")
    plain.land("feed/1.csv", "id,town\n1,Soria\n3,Lugo\ny,Vigo\n")
    plain.command("run")
    plain.land("feed/1.csv", "id,town\n3,León\n")
    plain.command("run", "--reload", "1.csv")
    plain.command("retract", "bronze_feed", "--file", "2.csv")
    assert plain.rows("bronze_feed", "id town") == [(3, "León")]
    assert plain.quarantine("bronze_feed") == []


def test_a_key_is_checked_against_the_rows_that_stay(plain):
    plain.bronze("feed", "id LONG; note STRING", table=KEYED, source={"on_change": "replace"})
    plain.land("feed/1.json", jsonl({"id": 1}, {"id": 2}, {"id": None}))
    plain.run()
    plain.land("feed/1.json", jsonl({"id": 1, "note": "again"}, {"id": None}))
    plain.run(day=2)
    plain.land("feed/2.json", jsonl({"id": 1}, {"id": 2}, {"id": 3}, {"id": 3}, {"id": None}))
    assert 'id: 3 keys are in more than one row: {"id":1}, {"id":null}' in refusal(plain, day=2)
    assert plain.rows("bronze_feed", "id note") == [(1, "again"), (None, None)]


def test_a_snapshot_is_loaded_again_on_its_day_and_has_its_keys_to_itself(plain):
    plain.bronze("feed", "id LONG", table=KEYED, load_type="full")
    for day, ids in ((1, [1, 2]), (2, [1, 2]), (2, [1, 3])):
        plain.land("feed/all.json", jsonl(*({"id": id} for id in ids)) + "\n" * day)
        plain.run(day=day)
    assert plain.rows("bronze_feed", "id") == [(1,), (1,), (2,), (3,)]
    plain.land("feed/all.json", jsonl({"id": 4}, {"id": 4}))
    assert '1 key is in more than one row: {"id":4}' in refusal(plain, day=2)


def test_an_overwritten_file_must_keep_each_of_its_records(plain):
    plain.bronze("feed", "id LONG; tags ARRAY<STRING>; score DOUBLE")
    one, other = {"id": 1, "tags": ["a"], "score": 0.5, "x": 1, "y": 2}, {"id": 2}
    plain.land("feed/1.json", jsonl(one, one, other))
    plain.run()
    plain.land("feed/1.json", jsonl(other, one, one, {"id": 3}))
    plain.run()
    plain.land("feed/1.json", jsonl(other, one, one | {"y": 3}, {"id": 3, "tags": []}))
    assert (
        "2 of the records of delivery 2 would leave the table (compared by all their values)"
        in refusal(plain)
    )
    plain.land("feed/1.json", "")
    assert "4 of the records" in refusal(plain)


def test_keys_that_do_not_fit_in_memory_are_counted_on_disk(plain, monkeypatch):
    monkeypatch.setattr(key_counts, "CHUNK_BYTES", 1000)
    plain.bronze(
        "feed", "id LONG; code STRING; day DATE", table={"primary_key": ["ID", "code", "day"]}
    )

    def records(ids):
        return jsonl(*({"id": id, "code": f"c{id % 7}", "day": "2026-01-01"} for id in ids))

    plain.land("feed/1.json", records(range(3000)))
    plain.run()
    plain.land("feed/2.json", records([*range(2990, 6000), *[5000] * 500]))
    assert "11 keys are in more than one row" in refusal(plain)


def rows_in(rows):
    if rows is None:
        return None
    frame = to_spark_frame(rows).drop("_quarantined_at")
    texts = frame.selectExpr(f"to_json(struct({', '.join(sorted(frame.columns))}))").collect()
    return sorted(frame.dtypes), sorted(row[0] for row in texts)


@pytest.mark.long
@pytest.mark.parametrize(("on_invalid", "is_masked"), [("quarantine", False), ("rescue", True)])
def test_arrow_and_spark_give_the_same_verdicts(shop, monkeypatch, on_invalid, is_masked):
    spec = columns(
        "id LONG!; score DOUBLE; at TIMESTAMP; day DATE; note VARCHAR(3); tags ARRAY<INT>"
    )
    if is_masked:
        spec[0]["mask"] = "security.hide"
    shop.bronze("feed", spec, table={"primary_key": ["id", "score", "at"]}, on_invalid=on_invalid)
    keys = [
        {"id": 1, "score": math.nan},
        {"id": 2, "score": 0.0, "at": "9999-12-31T00:00:00Z"},
        {"id": 3},
    ]
    shop.land("feed/0.json", jsonl(*(key | {"note": "a"} for key in keys)))
    shop.run()
    faults = [
        *({"id": 10 + n, "note": f"long {n * 7 % 11}"} for n in range(11)),
        {"id": "x", "tags": [1, "y"]},
        {"score": 1.5},
        {"id": 4, "day": "01/02/2026"},
        {"id": 5, "extra": {"a": 1}},
    ]
    shop.land("feed/1.json", jsonl({"id": 6, "remark": "renamed"}))
    shop.land(
        "feed/2.json", jsonl(keys[0], keys[1] | {"score": -0.0}, keys[2], *faults) + "{broken\n"
    )
    shop.land("feed/3.json", jsonl({"id": 7, "note": "too long"}))
    shop.land("feed/4.json", json.dumps({"nothing": "declared"}))
    shop.land("feed/5.json", b"\x1f\x8b\x08 cut short")
    seen = []

    def judge_both_ways(*arguments):
        for verdicts in (judge_in_spark(*arguments), judge_in_arrow(*arguments)):
            breaches = [
                replace(breach, rule=breach.rule.complaint) for breach in verdicts.counted.breaches
            ]
            # A file's total comes from staging, and a file with no fault need not be listed.
            by_file = {
                file: (tally.filtered, tally.rejected, tally.invalid)
                for file, tally in verdicts.counted.by_file.items()
                if tally.filtered or tally.rejected or tally.invalid
            }
            counted = replace(verdicts.counted, breaches=breaches, by_file=by_file)
            seen.append(
                (rows_in(verdicts.rows), rows_in(verdicts.rejected), counted, verdicts.results)
            )
        return verdicts

    monkeypatch.setattr(delivery, "judge_in_arrow", judge_both_ways)
    assert "3 keys are in more than one row" in refusal(shop)
    for in_spark, in_arrow in zip(*seen[:2], strict=True):
        assert in_arrow == in_spark
    assert len(seen[0][2].breaches) == (7 if on_invalid == "quarantine" else 6)
