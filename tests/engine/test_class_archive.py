"""The class archive is built after a run, used by the next, and costs only time if damaged."""

import shutil
import subprocess
import sys

import pytest

from dkops_assets.engine.jvm.class_archive import block_archive_builds
from dkops_assets.engine.jvm.jars import cache_folder
from tests.support import jsonl

pytestmark = [pytest.mark.integration, pytest.mark.long]

ASK = """
import sys
from dkops_assets import load_project
from dkops_assets.engine.session import Engine
print(Engine(load_project(sys.argv[1])).spark._jvm.System.getProperty("java.vm.info"))
"""


def test_an_archive_is_built_used_and_survived(shop, spark, tmp_path, monkeypatch):
    shutil.copytree(cache_folder() / "jars", tmp_path / "cache/jars")
    monkeypatch.setenv("DKOPS_CACHE", str(tmp_path / "cache"))
    shop.bronze("feed", "id LONG", filter="id > 0")  # Without SQL, a load would start no JVM.

    def load(id):
        shop.land(f"feed/{id}.json", jsonl({"id": id}))
        shop.command("run")
        assert len(shop.records("bronze_feed")) == id

    def is_shared():
        return "sharing" in subprocess.check_output(
            [sys.executable, "-c", ASK, shop.root], text=True
        )

    load(1)
    with block_archive_builds():
        [archive] = tmp_path.glob("cache/classes/*/classes.jsa")
    assert is_shared()
    archive.chmod(0o644)
    with archive.open("r+b") as file:
        file.seek(archive.stat().st_size // 2)
        file.write(b"damage" * 1000)
    assert not is_shared()  # so it was this archive that was shared, and not Java's own
    load(2)
