"""Commits are read from the log's own files."""

import json

import pyarrow as pa
import pytest
from deltalake import write_deltalake

from dkops_assets.graph.model import Place
from dkops_assets.tables.snapshot import open_table

pytestmark = pytest.mark.spark


@pytest.fixture
def table(shop):
    shop.bronze("feed", "id LONG")
    folder = shop.root / "table"

    def append():
        write_deltalake(folder, pa.table({"id": [1]}), mode="append")

    append()
    append()
    return folder, append, lambda: open_table(shop.engine(), Place(str(folder)))


def test_a_later_commit_does_not_shift_a_snapshots_history(table):
    _, append, opened = table
    snapshot = opened()
    moment = snapshot.commits_after(0)[0].at
    append()
    assert [(commit.version, commit.at) for commit in snapshot.commits_after(0)] == [(1, moment)]


def test_a_commit_needs_no_commit_info(table):
    folder, _, opened = table
    for file in folder.glob("_delta_log/*.json"):
        file.write_text(
            "\n".join(line for line in file.read_text().splitlines() if "commitInfo" not in line)
        )
    assert (opened().last_change.version, opened().last_change.at.year > 2000) == (1, True)


@pytest.mark.parametrize("operation", ["COMPUTE STATS", "SOMETHING NEW"])
def test_its_actions_tell_whether_a_commit_changes_rows(table, operation):
    folder, _, opened = table
    added = next(
        line
        for line in (folder / f"_delta_log/{1:020}.json").read_text().splitlines()
        if '"add"' in line
    )
    info = {
        "commitInfo": {
            "operation": operation,
            "timestamp": 1,
            "userMetadata": '{"dataChange":true}',
        }
    }
    (folder / f"_delta_log/{2:020}.json").write_text(
        f"{json.dumps(info)}\n{added.replace('true', 'false')}"
    )
    assert [commit.changes_rows for commit in opened().commits_after(0)] == [False, True]
    assert opened().last_change.version == 1
