"""What a delivery costs in Delta commits and Spark jobs. A count should only rise on purpose."""

import uuid

import pyarrow.parquet as pq
import pytest

from dkops_assets.runner.breaches import finder
from tests.support import columns, jsonl

NAMES = ("bronze_feed", "silver_feed", "gold_total")


def cost(shop, spark, name, day):
    context, group = spark.sparkContext, uuid.uuid4().hex
    context.setJobGroup(group, name)
    try:
        version = shop.run(name, day=day)[name].version
    finally:
        context.setLocalProperty("spark.jobGroup.id", None)
    return version, len(context.statusTracker().getJobIdsForGroup(group))


@pytest.mark.quick
def test_commits_and_jobs_for_each_asset(shop, spark):
    spec = [
        column | {"comment": "Commented"} for column in columns("id LONG!; n LONG; op_type STRING")
    ]
    shop.bronze("feed", spec)
    shop.silver("feed", "bronze_feed", spec[:2], "cdc_merge")
    shop.gold("total", ["silver_feed"], "n LONG", "select sum(n) n from silver_feed")
    costs = []
    for day in (1, 2, 3):
        if day < 3:
            shop.land(
                f"feed/{day}.json",
                jsonl(*({"id": id, "n": day, "op_type": "U"} for id in (0, day))),
            )
        costs.append([cost(shop, spark, name, day) for name in NAMES])

    versions, jobs = ([[pair[side] for pair in day] for day in costs] for side in (0, 1))
    assert versions == [[1, 1, 1], [2, 2, 2], [2, 2, 2]]  # the table's creation is version 0
    assert jobs[2] == [0, 0, 0]
    assert [day[0] for day in jobs] == [0, 0, 0]  # a Bronze without SQL needs no Spark
    # Jobs vary a little with which stage adaptive execution finishes first.
    for measured, most in zip(jobs, ([9, 10], [27, 15]), strict=False):
        assert all(
            0 < count <= limit + 2 for count, limit in zip(measured[1:], most, strict=True)
        ), jobs


@pytest.mark.long
def test_a_warning_check_reads_only_the_files_that_a_day_adds(shop, spark, monkeypatch):
    judged_rows = []
    judge_files = finder._judge_files

    def count_rows(table, search, files):
        judged_rows.append(sum(pq.read_metadata(table.path_of(file)).num_rows for file in files))
        return judge_files(table, search, files)

    monkeypatch.setattr(finder, "_judge_files", count_rows)
    monkeypatch.delattr(finder, "_count_all")
    spec = "id LONG; n LONG"
    shop.bronze("feed", spec)
    shop.silver("plain", "bronze_feed", spec)
    shop.silver("checked", "bronze_feed", spec, table={"checks": [{"name": "a", "expr": "n > 0"}]})
    for day, ids in enumerate((range(500), range(500, 510), range(510, 520)), 1):
        shop.land(f"feed/{day}.json", jsonl(*({"id": id, "n": id} for id in ids)))
        shop.run("bronze_feed", day=day)
        _, plain_jobs = cost(shop, spark, "silver_plain", day)
        _, checked_jobs = cost(shop, spark, "silver_checked", day)

    assert judged_rows == [500, 10, 10]
    assert checked_jobs <= plain_jobs + 4
    assert cost(shop, spark, "silver_checked", 3)[1] == 0
