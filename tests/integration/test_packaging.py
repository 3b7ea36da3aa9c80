"""An installed copy works in an empty folder, with only the dependencies that it declares."""

import json
import os
import subprocess
import sys

import pytest

from tests.support import REPOSITORY, read_table

pytestmark = pytest.mark.integration


def call(*command, cwd):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=1500)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wheel(folder):
    call(sys.executable, "-m", "build", "--wheel", "--outdir", folder, REPOSITORY, cwd=folder)
    return next(folder.glob("*.whl"))


def git_url(folder):
    return f"git+{REPOSITORY.as_uri()}"


@pytest.mark.parametrize("package", [wheel, pytest.param(git_url, marks=pytest.mark.long)])
def test_from_a_csv_file_to_a_table(package, tmp_path):
    call(sys.executable, "-m", "venv", "venv", cwd=tmp_path)
    pinned = ["--constraint", REPOSITORY / "requirements.lock"]
    call(tmp_path / "venv/bin/pip", "install", "--no-compile", *pinned, package(tmp_path), cwd=tmp_path)
    dkops, shop = tmp_path / "venv/bin/dkops", tmp_path / "shop"
    shop.mkdir()

    call(dkops, "init", "--project", ".", cwd=shop)
    (shop / "landing/orders").mkdir(parents=True)
    (shop / "landing/orders/march.csv").write_text("Code;Price\n007;9,50\n")
    call(dkops, "infer", "landing/orders", cwd=shop)
    call(dkops, "run", cwd=shop)

    [table] = json.loads(call(dkops, "ls", "--json", cwd=shop))
    assert [(row["code"], float(row["price"])) for row in read_table(table["location"])] == [("007", 9.5)]
    assert "bronze_orders" in call(dkops, "map", "--format", "mermaid", cwd=shop)
