"""What reaches the webhook, and when it is tried again."""

import json
import os
import threading
import time
from pathlib import Path

import dagster as dg
import pytest

from dkops_assets.orchestration.sensors import alerts, check_sensors
from dkops_assets.orchestration.sensors.webhook import post_alert
from tests.orchestration.support import Daemon, execute, webhook, write_elsewhere


@pytest.fixture
def hook(shop, monkeypatch):
    with webhook() as server:
        monkeypatch.setenv("ALERT_URL", server.url)
        shop.write(
            "dkops.yaml", {"environments": {"local": {"alerts": {"webhook": "${ALERT_URL}"}}}}
        )
        shop.table("bronze", "theirs", "id LONG", freshness="1h")
        shop.gold("unlawful", ["bronze_theirs"], "id LONG", "select id from bronze_theirs")
        yield server


def age_by_a_day(shop, entity):
    for file in Path(shop.location(entity), "_delta_log").glob("*.json"):
        actions = [json.loads(line) for line in file.read_text().splitlines()]
        for fields in (fields for action in actions for fields in action.values()):
            fields.update(
                {
                    name: fields[name] - 86_400_000
                    for name in fields.keys() & {"timestamp", "modificationTime"}
                }
            )
        modified = file.stat().st_mtime - 86_400
        file.write_text("".join(f"{json.dumps(action)}\n" for action in actions))
        os.utime(file, (modified, modified))


def test_a_failed_run_is_posted_once_even_if_the_webhook_was_down(shop, instance, hook):
    daemon = Daemon(shop, instance)
    run = daemon.definitions.resolve_job_def("run_shop").execute_in_process(
        instance=instance, raise_on_error=False
    )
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
    assert ("The alert was not delivered" in said, len(hook.received)) == (
        (False, 1) if status == 200 else (True, 0)
    )
    assert "s3cr3t" not in said
    hook.status = 200
    with dg.DagsterInstance.from_config(str(shop.root / ".dkops/dagster")) as instance:
        Daemon(shop, instance).tick("alert_sensor")
    assert [alert["event"] for alert in hook.received] == ["run_failed"]


def test_a_table_goes_stale_with_no_run_and_is_posted_once_each_time(shop, instance, hook):
    daemon = Daemon(shop, instance)

    def verdicts():
        return [
            event.passed for _ in range(2) for event in daemon.tick("freshness_sensor").asset_events
        ]

    assert (verdicts(), hook.received) == ([False], [])  # not written yet, which is no news
    for times in (1, 2):
        write_elsewhere(shop, "bronze_theirs", times)
        assert verdicts() == [True]
        age_by_a_day(shop, "bronze_theirs")
        assert verdicts() == [False]
        assert [(alert["event"], alert["entity"]) for alert in hook.received] == [
            ("table_stale", "bronze_theirs")
        ] * times


def failed_run(daemon, **arguments):
    job = daemon.definitions.resolve_job_def("run_shop")
    return job.execute_in_process(
        instance=daemon.instance, raise_on_error=False, **arguments
    ).run_id


def posted(hook):
    return [alert["run_id"] for alert in hook.received]


def test_a_post_that_is_always_rejected_holds_up_no_other_and_ends_after_a_day(
    shop, instance, hook, monkeypatch
):
    daemon = Daemon(shop, instance)
    *rejected, good = [failed_run(daemon) for _ in range(5)]
    hook.answer = lambda body: 400 if body["run_id"] in rejected else None
    daemon.tick("alert_sensor")
    daemon.tick("alert_sensor")
    assert posted(hook) == [good]
    monkeypatch.setattr(
        alerts, "_GIVE_UP_SECONDS", time.time() - instance.get_run_record_by_id(good).end_time
    )
    instance.add_run_tags(rejected[0], {"touched": "now"})
    assert daemon.tick("alert_sensor").skip_message == "Failed runs posted: 0."


def test_a_run_that_inherits_its_tags_is_posted_too(shop, instance, hook):
    daemon = Daemon(shop, instance)
    first = failed_run(daemon)
    daemon.tick("alert_sensor")
    again = failed_run(daemon, tags=instance.get_run_by_id(first).tags)
    daemon.tick("alert_sensor")
    assert posted(hook) == [first, again]


def test_a_redirect_is_no_delivery_and_retry_after_is_obeyed(shop, instance, hook):
    daemon = Daemon(shop, instance)
    failed_run(daemon)
    hook.status, hook.headers = 302, {"Location": hook.url}
    assert "a redirect" in daemon.tick("alert_sensor").skip_message
    hook.status, hook.headers = 429, {"Retry-After": "600"}
    daemon.tick("alert_sensor")
    hook.status = 200
    assert "more seconds" in daemon.tick("alert_sensor").skip_message and hook.received == []


def test_a_webhook_that_never_answers_is_given_up_on(shop, instance, hook, monkeypatch):
    daemon, release = Daemon(shop, instance), threading.Event()
    failed_run(daemon)
    hook.answer = lambda body: release.wait() and 500
    monkeypatch.setattr("dkops_assets.orchestration.sensors.webhook.POST_SECONDS", 0.2)
    said = daemon.tick("alert_sensor").skip_message
    release.set()
    assert "Timeout" in said


def test_a_table_that_does_not_answer_is_left_for_the_next_tick(shop, instance, hook, monkeypatch):
    shop.table("bronze", "zeta", "id LONG", freshness="1h")
    daemon, release, check_stored = (
        Daemon(shop, instance),
        threading.Event(),
        check_sensors.check_stored,
    )

    def slowly(engine, entity, *rest):
        return (
            release.wait() and []
            if entity.name == "bronze_theirs"
            else check_stored(engine, entity, *rest)
        )

    monkeypatch.setattr(check_sensors, "check_stored", slowly)
    monkeypatch.setattr(check_sensors, "TICK_SECONDS", 5)
    ticks = [daemon.tick("freshness_sensor") for _ in range(2)]
    release.set()
    assert "did not answer in time" in ticks[0].skip_message
    assert [event.asset_key.path[-1] for tick in ticks for event in tick.asset_events] == [
        "bronze_zeta"
    ]


def test_the_body_is_capped_and_suits_slack_and_teams(shop, instance, hook):
    failures = {f"step_{number}": "é\U0001f600" * 5000 for number in range(500)}
    post_alert(
        shop.project().settings,
        instance,
        "run_failed",
        "<!channel> n < 3\n" + "\U0001f600\n" * 50_000,
        failures=failures,
    )
    [body] = hook.received
    assert (
        len(json.dumps(body)) < 28_000
        and body["text"].startswith("&lt;!channel> n < 3")
        and body["failures"]
    )
    [card] = body["attachments"]
    assert (body["type"], card["contentType"]) == (
        "message",
        "application/vnd.microsoft.card.adaptive",
    )
    assert card["content"]["body"][0]["inlines"] == [
        {"type": "TextRun", "text": "<!channel> n < 3"}
    ]
