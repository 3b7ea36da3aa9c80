"""A project as a Dagster Component."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import Shop

pytestmark = pytest.mark.integration

PYPROJECT = """
[project]
name = "team"
version = "1"

[tool.dg]
directory_type = "project"

[tool.dg.project]
root_module = "team"

[tool.dg.cli]
suppress_warnings = ["project_and_activated_venv_mismatch"]
telemetry = {enabled = false}
"""
DEFINITIONS = """
from pathlib import Path
import dagster as dg

defs = dg.load_from_defs_folder(path_within_project=Path(__file__).parent)
"""
TEMPLATE_VARS = """
import dagster as dg

@dg.template_var
def conventions():
    return lambda spec: spec.replace_attributes(key=spec.key.with_prefix("lake"))
"""


def test_a_scaffolded_component_passes_dg_check_defs(tmp_path):
    team, shop = Shop(tmp_path), Shop(tmp_path / "contracts")
    team.write("pyproject.toml", PYPROJECT)
    home = team.write("home/dagster.yaml", {"telemetry": {"enabled": False}}).parent
    team.write("team/definitions.py", DEFINITIONS)
    for package in ("team", "team/defs"):
        team.write(f"{package}/__init__.py", "")

    def dg(*arguments):
        quiet = {"DAGSTER_HOME": str(home), "DAGSTER_DG_UPDATE_CHECK_ENABLED": "0"}
        line = [Path(sys.executable).with_name("dg"), *arguments]
        done = subprocess.run(
            line, cwd=tmp_path, env=os.environ | quiet, capture_output=True, text=True, timeout=300
        )
        return done.returncode, done.stdout + done.stderr

    status, said = dg(
        "scaffold", "defs", "dkops_assets.orchestration.component.DkopsProjectComponent", "shop"
    )
    assert status == 0, said
    status, said = dg("check", "defs")
    assert status == 0, said
    shop.bronze("orders", "id LONG")
    team.write("team/defs/shop/template_vars.py", TEMPLATE_VARS)
    with (tmp_path / "team/defs/shop/defs.yaml").open("a") as file:
        file.write('  map_spec: "{{ conventions }}"\ntemplate_vars_module: .template_vars\n')
    assert "lake/contracts/bronze_orders" in dg("list", "defs", "--json")[1]
    shop.bronze("orders", "id LONG", load_typ="full")
    # A broken contract fails its asset's check, and leaves the code location loadable.
    assert "lake/contracts/bronze_orders" in dg("list", "defs", "--json")[1]
