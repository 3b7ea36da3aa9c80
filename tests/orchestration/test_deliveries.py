"""When a source counts as delivered, and when its run is tried again."""

import pytest

from dkops_assets.orchestration.sensors.pending_deliveries import PendingDeliveries, SourceWatch


@pytest.mark.parametrize(
    ("tokens", "recorded"),
    [
        ("a a a", [1]),
        ("a b c c c", [3]),
        ("a a b b a a", [1, 3, 5]),
        ("a a b a a", [1, 4]),
        ("a b c d e f g h i", [3, 7]),  # never still: once a minute
    ],
)
def test_a_source_is_recorded_when_it_holds_still_or_after_a_minute(tokens, recorded):
    watch = SourceWatch()
    assert [
        tick for tick, token in enumerate(tokens.split()) if watch.observe(token, 20 * tick)
    ] == recorded


def failing(times):
    deliveries = PendingDeliveries()
    deliveries.find_due({"a": "1"}, "contracts", 0)
    for _ in range(times):
        deliveries.record_failure("a", "1", "contracts", 0)
    return deliveries


@pytest.mark.parametrize(("failures", "wait"), [(1, 30), (2, 60), (3, 120), (5000, 3600)])
def test_a_failure_is_retried_later_each_time(failures, wait):
    assert not failing(failures).find_due({"a": "1"}, "contracts", wait - 1)
    assert failing(failures).find_due({"a": "1"}, "contracts", wait) == {"a": "1"}


@pytest.mark.parametrize(("level", "contracts"), [("2", "contracts"), ("1", "mended")])
def test_a_failure_is_retried_at_once_after_a_change(level, contracts):
    assert failing(3).find_due({"a": level}, contracts, 1) == {"a": level}


def test_a_broken_feed_that_keeps_delivering_does_not_starve_another():
    deliveries = failing(1)
    deliveries.find_due({"b": "1"}, "contracts", 0)
    deliveries.record_held_up("b")
    assert deliveries.find_due({"a": "2", "b": "1"}, "contracts", 1) == {"b": "1"}
    deliveries.record_success("b", "1")
    assert deliveries.find_due({"a": "2", "b": "1"}, "contracts", 2) == {"a": "2"}
