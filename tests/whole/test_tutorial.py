"""The tutorial's commands run as they are written, and give the table that the page shows."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.support import DKOPS, REPOSITORY, Shop

pytestmark = pytest.mark.integration


def test_the_tutorial_gives_the_table_that_it_shows(tmp_path):
    page = (REPOSITORY / "docs/tutorial.md").read_text("utf-8")
    script = "".join(re.findall(r"```sh\n(.*?)```", page, re.S))
    environment = os.environ | {"PATH": f"{Path(DKOPS).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(
        ["bash", "-euc", script],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
        timeout=1200,
    )
    assert done.returncode == 0, done.stdout + done.stderr

    shop = Shop(tmp_path / "shop")
    shown = re.findall(r"^\| (\w+) \| (\d+) \| ([\d.]+) \|$", page, re.M)
    assert [
        tuple(map(str, row)) for row in shop.rows("gold_revenue", "city orders revenue")
    ] == shown
    assert ["positive_amount" in row["_reason"] for row in shop.quarantine("silver_orders")] == [
        True
    ]
