import subprocess
import sys

import pytest

pytestmark = pytest.mark.integration
SCRIPT = """
import gc, sys
from dkops_assets import TableReader, TableWriter, load_project

project = load_project(sys.argv[1])
TableWriter(None, project, "silver_stock").apply_contract_metadata()
frame = TableReader(None, project, "silver_stock").read()
gc.collect()
print(frame.columns, frame.count(), "dagster" in sys.modules)
"""


def test_a_script_needs_no_session_no_dagster_and_no_closing(shop):
    shop.table("silver", "stock", "id LONG")
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT, shop.root], capture_output=True, text=True, timeout=600
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "['id'] 0 False\n", "")
