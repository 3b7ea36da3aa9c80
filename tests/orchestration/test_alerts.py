import json
import os
from pathlib import Path

import dagster as dg
import pytest

from tests.orchestration.support import Daemon, execute, webhook, write_elsewhere


@pytest.fixture
def hook(shop, monkeypatch):
    with webhook() as server:
        monkeypatch.setenv("ALERT_URL", server.url)
        shop.write("dkops.yaml", {"environments": {"local": {"alerts": {"webhook": "${ALERT_URL}"}}}})
        shop.table("bronze", "theirs", "id LONG", freshness="1h")
        shop.gold("unlawful", ["bronze_theirs"], "id LONG", "select id from bronze_theirs")
        yield server


def age_by_a_day(shop, entity):
    for file in Path(shop.location(entity), "_delta_log").glob("*.json"):
        actions = [json.loads(line) for line in file.read_text().splitlines()]
        for fields in (fields for action in actions for fields in action.values()):
            fields.update(
                {name: fields[name] - 86_400_000 for name in fields.keys() & {"timestamp", "modificationTime"}}
            )
        modified = file.stat().st_mtime - 86_400
        file.write_text("".join(f"{json.dumps(action)}\n" for action in actions))
        os.utime(file, (modified, modified))


def test_a_failed_run_is_posted_once_even_if_the_webhook_was_down(shop, instance, hook):
    daemon = Daemon(shop, instance)
    run = daemon.definitions.resolve_job_def("run_shop").execute_in_process(instance=instance, raise_on_error=False)
    hook.status = 503
    refusal = daemon.tick("alert_sensor").skip_message
    assert "HTTP 503" in refusal and "s3cr3t" not in refusal
    hook.status = 200
    daemon.tick("alert_sensor")
    daemon.tick("alert_sensor")
    (alert,) = hook.received
    assert (alert["event"], alert["run_id"]) == ("run_failed", run.run_id)
    assert "bronze_theirs" in alert["failures"]["shop__gold_unlawful"]


def test_the_failure_of_someone_elses_asset_is_not_posted(shop, instance, hook):
    @dg.asset
    def unrelated():
        raise dg.Failure("not this project's")

    assert not execute(dg.Definitions([unrelated]), instance).success
    Daemon(shop, instance).tick("alert_sensor")
    assert hook.received == []


@pytest.mark.parametrize("status", [200, 500])
def test_the_command_posts_its_failure_or_leaves_it_to_the_sensor(shop, hook, status):
    hook.status = status
    said = shop.cli("run", status=1).output
    assert ("The alert was not delivered" in said, len(hook.received)) == ((False, 1) if status == 200 else (True, 0))
    assert "s3cr3t" not in said
    hook.status = 200
    with dg.DagsterInstance.from_config(str(shop.root / ".dkops/dagster")) as instance:
        Daemon(shop, instance).tick("alert_sensor")
    assert [alert["event"] for alert in hook.received] == ["run_failed"]


def test_a_table_goes_stale_with_no_run_and_is_posted_once_each_time(shop, instance, hook):
    daemon = Daemon(shop, instance)

    def verdicts():
        return [event.passed for _ in range(2) for event in daemon.tick("freshness_sensor").asset_events]

    assert (verdicts(), hook.received) == ([False], [])  # not written yet, which is no news
    for times in (1, 2):
        write_elsewhere(shop, "bronze_theirs", times)
        assert verdicts() == [True]
        age_by_a_day(shop, "bronze_theirs")
        assert verdicts() == [False]
        assert [(alert["event"], alert["entity"]) for alert in hook.received] == [
            ("table_stale", "bronze_theirs")
        ] * times
