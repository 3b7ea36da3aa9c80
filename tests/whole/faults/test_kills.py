import json
import os
import random
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from dkops_assets.engine.warm.client import keep_engine_warm
from tests.support import REPOSITORY
from tests.whole.faults.harness import contents, copy_of

pytestmark = pytest.mark.long
WORKER = [sys.executable, "-m", "tests.whole.faults.worker"]


def work(shop, served, kill_after=None):
    """Returns how long the work took, or None if it was killed first."""
    line = [*WORKER, "run", shop.root, (served or shop).root]
    with subprocess.Popen(
        line, cwd=REPOSITORY, stdout=subprocess.PIPE, start_new_session=True
    ) as worker:
        assert worker.stdout.readline() == b"ready\n"
        started = time.monotonic()
        try:
            assert worker.wait(kill_after or 600) == 0
        except subprocess.TimeoutExpired:
            os.killpg(worker.pid, signal.SIGKILL)
            assert kill_after
            return None
        return time.monotonic() - started


def survive(waiting, undisturbed, folder, kills, served=None):
    """After up to three kills in a row, which hit recoveries too, one whole run sets all right."""
    rng, done, span = random.Random(8), 0, None
    for attempt in range(10 * kills):
        shop = copy_of(waiting, folder / str(attempt) / "shop")
        for killed in range(rng.randint(1, 3) if span else 0):
            if took := work(shop, served, rng.uniform(0.01, span)):
                if (
                    not killed
                ):  # a whole run; an engine gets quicker as it warms, and later kills would miss
                    span = took
                break
            done += 1
        took = work(shop, served)
        span = span or took
        assert contents(shop) == undisturbed, shop.root
        if done >= kills:
            return
    pytest.fail(f"only {done} kills came before the work was done")


def test_a_hundred_kills_on_the_warm_engine(waiting, undisturbed, tmp_path):
    served = copy_of(waiting, tmp_path / "dev/shop")
    with keep_engine_warm(served.project(), False):
        work(served, served)  # so that the moments of the kills are spread over a warm run
        survive(waiting, undisturbed, tmp_path, 100, served)


def test_kills_that_take_the_jvm_too(waiting, undisturbed, tmp_path):
    survive(waiting, undisturbed, tmp_path, 5)


def test_three_commands_at_once(victim, undisturbed):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: victim.command("run", "--date", "2026-05-01"), range(3)))
    assert contents(victim) == undisturbed


def test_a_full_disk(victim, undisturbed, tmp_path):
    """The disk is a small tmpfs, in a mount namespace of the test's own."""
    (disk := tmp_path / "disk").mkdir()
    script = 'mount -t tmpfs -o size=32m tmpfs "$0" && exec "$@" "$0"'
    line = [
        "unshare",
        "--map-root-user",
        "--mount",
        "sh",
        "-c",
        script,
        disk,
        *WORKER,
        "fill",
        victim.root,
    ]
    results = json.loads(
        subprocess.run(line, cwd=REPOSITORY, stdout=subprocess.PIPE, check=True, timeout=900).stdout
    )
    assert sum(bool(result["error"]) for result in results) >= 3
    for result in results:
        assert (result["then"], result["contents"]) == (None, json.loads(json.dumps(undisturbed)))
