"""An installed copy works in an empty folder, with only the dependencies that it declares."""

import json
import os
import subprocess
import sys
import tomllib
from importlib.metadata import version

import pytest

from tests.servers import connect_server
from tests.support import REPOSITORY, Shop, jsonl, read_table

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
    call(
        tmp_path / "venv/bin/pip",
        "install",
        "--no-compile",
        *pinned,
        package(tmp_path),
        cwd=tmp_path,
    )
    dkops, shop = tmp_path / "venv/bin/dkops", tmp_path / "shop"
    shop.mkdir()

    call(dkops, "init", "--project", ".", cwd=shop)
    (shop / "landing/orders").mkdir(parents=True)
    (shop / "landing/orders/march.csv").write_text("Code;Price\n007;9,50\n")
    call(dkops, "infer", "landing/orders", cwd=shop)
    call(dkops, "run", cwd=shop)

    [table] = json.loads(call(dkops, "ls", "--json", cwd=shop))
    assert [(row["code"], float(row["price"])) for row in read_table(table["location"])] == [
        ("007", 9.5)
    ]
    assert "bronze_orders" in call(dkops, "map", "--format", "mermaid", cwd=shop)


CLIENT_SCRIPT = """
import importlib.util
from dkops_assets.testing import run_flow
assert not any(map(importlib.util.find_spec, ("py4j", "delta")))
print(run_flow(".", "gold_n", {"silver_o": []}))
"""


@pytest.mark.long
def test_the_install_without_pyspark_runs_against_a_connect_server(tmp_path):
    """Follows docs/guides/run-on-databricks.md, with Apache Spark's client for Databricks'."""
    call(sys.executable, "-m", "venv", "venv", cwd=tmp_path)
    pip = [
        tmp_path / "venv/bin/pip",
        "install",
        "--no-compile",
        "--constraint",
        REPOSITORY / "requirements.lock",
    ]
    call(
        *pip,
        "-r",
        REPOSITORY / "docs/requirements-client.txt",
        f"pyspark-client=={version('pyspark')}",
        cwd=tmp_path,
    )
    call(*pip, "--no-deps", "dagster-pyspark", wheel(tmp_path), cwd=tmp_path)
    server, shop = Shop(tmp_path / "server"), Shop(tmp_path / "shop")
    shop.bronze("o", "id LONG")
    shop.silver("o", "bronze_o", "id LONG")
    shop.gold("n", ["silver_o"], "n LONG", "SELECT count(*) AS n FROM silver_o")
    shop.land("o/1.json", jsonl({"id": 1}, {"id": 1}, {"id": 2}))
    with connect_server(server.root, "hush-hush") as port:
        remote = f"sc://localhost:{port}/;token=hush-hush"
        shop.write("dkops.yaml", {"environments": {"local": {"spark": {"remote": remote}}}})
        call(tmp_path / "venv/bin/dkops", "run", cwd=shop.root)
        script = server.write(
            "client.py", CLIENT_SCRIPT
        )  # the client takes `python -c` for its own doctests
        assert call(tmp_path / "venv/bin/python", script, cwd=shop.root).strip() == "[{'n': 0}]"
    assert shop.rows("gold_n", "n") == [(2,)]


def test_the_clients_requirements_are_the_packages_without_spark():
    wanted = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["dependencies"]
    listed = (REPOSITORY / "docs/requirements-client.txt").read_text().splitlines()[1:]
    assert [line for line in listed if "spark" not in line] == sorted(
        line for line in wanted if "spark" not in line
    )
