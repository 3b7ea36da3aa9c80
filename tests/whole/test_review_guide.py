"""The commands of the guide from edit to merge run as written, and print what the page shows."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support import DKOPS, REPOSITORY

pytestmark = [pytest.mark.integration, pytest.mark.long]


def test_a_change_goes_from_edit_to_merge(tmp_path):
    page = (REPOSITORY / "docs/guides/review-a-change.md").read_text("utf-8")
    script = "".join(re.findall(r"```sh\n(.*?)```", page, re.S)).replace(" && ", "\n")
    skipped = shutil.ignore_patterns(".*")
    shutil.copytree(REPOSITORY / "contracts", tmp_path / "repository/contracts", ignore=skipped)
    environment = os.environ | {"PATH": f"{Path(DKOPS).parent}{os.pathsep}{os.environ['PATH']}"}
    for role in ("AUTHOR", "COMMITTER"):
        environment |= {f"GIT_{role}_NAME": "Test", f"GIT_{role}_EMAIL": "test@example.com"}

    done = subprocess.run(
        ["bash", "-euc", script],
        cwd=tmp_path / "repository",
        env=environment,
        capture_output=True,
        text=True,
        timeout=1200,
    )

    assert done.returncode == 0, done.stdout + done.stderr
    [shown] = re.findall(r"```text\n(.*?)```", page, re.S)
    for part in re.split(r"^ *\.\.\.\n", shown, flags=re.M):
        assert part in done.stdout, done.stdout
    assert done.stdout.endswith("The next run would change no row and no file.\n")
    assert "| `sales.silver_orders` |" in (tmp_path / "trial/comment.md").read_text("utf-8")
