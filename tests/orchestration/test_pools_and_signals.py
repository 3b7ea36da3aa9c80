"""What reaches a run from outside: the limits of Dagster's pools, and signals."""

import json
import os
import signal
import threading

import dagster as dg
import pytest

from dkops_assets import build_definitions
from dkops_assets.operations import maintenance
from dkops_assets.orchestration.local import parallel_flows
from dkops_assets.validation.outcome import Outcome
from tests.orchestration.support import execute

GARBLES_AN_INTERRUPT = """
import os

def build():
    try:
        os.kill(os.getpid(), {number})
        sum(range(10**6))
    except BaseException:
        None.sendall  # as py4j does when its connection is cut
"""


@pytest.mark.spark
@pytest.mark.parametrize(("default_limit", "early"), [(1, set()), (None, {"bronze_c"})])
def test_a_flow_whose_pool_has_a_limit_waits_for_its_step(
    shop, tmp_path, monkeypatch, default_limit, early
):
    for name in "abc":
        shop.bronze(name, "id LONG")
    threads = {}

    def materialize(engine, entity, options):
        _ = engine.spark  # flows start early only once Spark is up
        threads[entity.name] = threading.current_thread()
        return Outcome("failed", error="That is enough.")

    shop.spark()
    monkeypatch.setattr(parallel_flows, "materialize", materialize)
    pools = {"granularity": "op"} | ({"default_limit": default_limit} if default_limit else {})
    with dg.instance_for_test(
        {"concurrency": {"pools": pools}}, temp_dir=str(tmp_path)
    ) as instance:
        shop.bronze("d", "id LONG")
        instance.event_log_storage.set_concurrency_slots("shop__bronze_d", 1)
        execute(build_definitions(shop.root), instance)
    assert len(threads) == 4
    assert {
        name for name, thread in threads.items() if thread is not threading.main_thread()
    } == early


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_step_that_garbles_an_interrupt_is_still_interrupted(shop, spark, number):
    shop.gold("a", [], "id LONG", python=GARBLES_AN_INTERRUPT.format(number=int(number)))
    shop.gold("b", [], "id LONG", python="def build(spark): return spark.range(1)")
    done = shop.cli("run", "--json", status=1)
    assert [asset["error"] for asset in json.loads(done.stdout)["assets"]] == [
        "gold_a: interrupted.",
        None,
    ]
    assert "AttributeError" not in done.output and shop.records("gold_b") == []


def test_any_command_says_that_it_was_interrupted(shop, monkeypatch):
    shop.bronze("a", "id LONG")
    before = signal.getsignal(signal.SIGTERM)
    monkeypatch.setattr(
        maintenance, "maintain", lambda *_: os.kill(os.getpid(), signal.SIGTERM) or "Done."
    )
    done = shop.cli("maintain", "--json", status=1)
    assert json.loads(done.stdout) == {"tables": [], "error": "interrupted."}
    assert signal.getsignal(signal.SIGTERM) == before
