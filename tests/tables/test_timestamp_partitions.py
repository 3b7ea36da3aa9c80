"""A TIMESTAMP partition never holds another instant than the one that was delivered."""

from datetime import UTC, datetime

import pytest

from tests.support import jsonl


@pytest.mark.long
def test_the_second_pass_of_a_repeated_hour_is_refused_until_the_table_is_clustered(shop):
    shop.write("dkops.yaml", {"timezone": "Europe/Madrid"})
    shop.bronze("feed", "id LONG; hour TIMESTAMP")
    shop.silver("feed", "bronze_feed", "id LONG; hour TIMESTAMP", table={"partitions": ["hour"]})
    hours = [(datetime(2025, 10, 26, hour, tzinfo=UTC),) for hour in (0, 1, 2)]
    shop.land(
        "feed/1.json", jsonl(*({"id": id, "hour": hours[id][0].isoformat()} for id in (0, 2)))
    )
    shop.run()
    assert shop.rows("silver_feed", "hour") == [hours[0], hours[2]]

    shop.land("feed/2.json", jsonl({"id": 1, "hour": hours[1][0].isoformat()}))
    assert '"clustering"' in shop.run(failing=["silver_feed"])["silver_feed"].error
    shop.silver(
        "feed",
        "bronze_feed",
        "id LONG; hour TIMESTAMP",
        table={"clustering": {"columns": ["hour"]}},
    )
    shop.run()
    assert shop.rows("silver_feed", "hour") == hours
