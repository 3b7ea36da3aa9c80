"""A missing period reaches Dagster's check and the webhook, by a run or by the clock alone."""

from datetime import UTC, datetime, timedelta

import dagster as dg
import pytest

from tests.orchestration.support import Daemon, webhook

# The last of these days has been due for two days, and `except` has all that follow it.
DAYS = [str(datetime.now(UTC).date() - timedelta(back)) for back in range(30, -3, -1)]
DUE, EXCUSED = DAYS[:28], DAYS[28:]


def declare(shop, since):
    expect = {"every": "day", "period": "day", "since": since, "except": EXCUSED}
    source = {"columns_from_path": "(?P<day>[0-9-]{10})"}
    shop.bronze("o", "id LONG; day DATE", "csv", source, expect=expect)


@pytest.fixture
def hook(shop):
    with webhook() as server:
        shop.write("dkops.yaml", {"environments": {"local": {"alerts": {"webhook": server.url}}}})
        yield server


def test_the_sensor_reports_and_posts_each_period_once(shop, instance, hook):
    def verdicts():
        daemon = Daemon(shop, instance)
        ticks = [daemon.tick("freshness_sensor") for _ in range(2)]
        return [(event.check_name, event.passed) for tick in ticks for event in tick.asset_events]

    declare(shop, since=DUE[-1])
    hook.status = 503
    assert (verdicts(), hook.received) == ([("every", False)], [])
    hook.status = 200
    assert verdicts() == []
    shop.land(f"o/{DUE[-1]}.csv", "id\n1\n")
    shop.cli("run")
    assert verdicts() == [("every", True)]
    declare(shop, since=DUE[0])
    assert verdicts() == [("every", False)]

    first, second = hook.received
    assert (first["event"], first["entity"]) == ("period_missing", "bronze_o")
    assert (first["periods"], second["periods"]) == (DUE[-1:], DUE[:-1])
    assert "27 periods" in second["text"] and DUE[10] not in second["text"]


def test_the_command_posts_a_refusal_and_its_period_and_the_sensor_repeats_neither(shop, hook):
    declare(shop, since=DUE[-1])
    shop.land(f"o/{DUE[-1]}.csv", "id\nx\n")
    assert f"No delivery was loaded for {DUE[-1]}" in shop.cli("run", status=1).output
    shop.cli("run", status=1)
    with dg.DagsterInstance.from_config(str(shop.root / ".dkops/dagster")) as instance:
        assert not Daemon(shop, instance).tick("freshness_sensor").asset_events
    events = [alert["event"] for alert in hook.received]
    assert events == ["run_failed", "period_missing", "run_failed"]
    assert f"{DUE[-1]}.csv" in hook.received[0]["text"]
