"""What a delivery costs in Delta commits and Spark jobs. A count should only rise on purpose."""

import uuid

import pytest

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
