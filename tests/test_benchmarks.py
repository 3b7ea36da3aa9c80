"""The benchmark harness refuses what would make its table untrue."""

import sys

import pyarrow as pa
import pyarrow.csv
import pyarrow.json
import pytest
from deltalake import write_deltalake

from benchmarks.commands import BenchmarkError, execute
from benchmarks.contracts import Feed
from benchmarks.data import NARROW, WIDE, Data
from benchmarks.equality import require_equal
from benchmarks.results import judge, merge, stored
from benchmarks.sides import Floor
from benchmarks.targets import WORKLOADS

FASTER, NEAR = WORKLOADS["feeds"].targets[0], WORKLOADS["csv"].targets[0]
ROWS = {"id": [1, 2, 3], "note": ["a", None, "c"]}


@pytest.mark.parametrize(
    ("target", "figures", "trial", "ratio", "met"),
    [
        (FASTER, {"ours": [10, 99, 9], "DKOps": [80, 81, 1]}, "", 8, True),
        (FASTER, {"ours": [10], "DKOps": [79]}, "", 7.9, False),
        (FASTER, {"ours": [10], "DKOps": [90]}, "scale 0.1", 9, False),
        (NEAR, {"ours": [15], "floor": [10]}, "", 1.5, True),
        (NEAR, {"ours": [16], "floor": [10]}, "", 1.6, False),
        (NEAR, {}, "", None, False),
    ],
)
def test_verdicts(target, figures, trial, ratio, met):
    result = judge(target, "s", figures, trial)
    assert (result.ratio, result.met) == (ratio, met)


def test_a_trial_does_not_replace_a_measurement(tmp_path):
    file = tmp_path / "results.json"
    merge(file, [judge(NEAR, "s", {"ours": [12], "floor": [10]}, "")])
    merge(file, [judge(NEAR, "s", {"ours": [1], "floor": [1]}, "scale 0.1"), judge(FASTER, "s", {}, "scale 0.1")])
    assert [row.ratio for row in stored(file)] == [None, 1.2]


@pytest.mark.parametrize(
    ("other", "keys", "refusal"),
    [
        ({"id": [3, 1, 2], "note": ["c", "a", None]}, 3, None),
        ({"id": [1, 2, 3], "note": ["a", "", "c"]}, 3, "differ"),
        ({"id": [1, 2, 3], "note": ["c", None, "a"]}, 3, "differ"),
        ({"id": ["1", "2", "3"], "note": ["a", None, "c"]}, 3, "differ"),
        (ROWS, 4, "has 3 rows"),
    ],
)
def test_sides_must_hold_the_same_rows(tmp_path, other, keys, refusal):
    feed = Feed("orders", {"id": "LONG", "note": "STRING"})
    sides = [Floor(tmp_path / name, [feed]) for name in ("one", "other")]
    for side, rows in zip(sides, (ROWS, other), strict=True):
        write_deltalake(side.location("bronze", feed), pa.table(rows))
    if refusal:
        with pytest.raises(BenchmarkError, match=refusal):
            require_equal(sides, keys)
    else:
        require_equal(sides, keys)


def test_both_formats_hold_the_same_seeded_rows(tmp_path):
    as_csv = pyarrow.csv.read_csv(Data(tmp_path / "one").orders("orders", WIDE, 50))
    as_json = pyarrow.json.read_json(Data(tmp_path / "other").orders("orders", WIDE, 50, "json"))
    assert as_json.cast(as_csv.schema) == as_csv
    assert as_csv["id"].to_pylist() == list(range(50))


@pytest.mark.parametrize(("day", "rows"), [(1, 2000), (2, 20), (31, 20), (0, 20), (-29, 2000)])
def test_a_day_changes_a_hundredth_of_the_keys(tmp_path, day, rows):
    changes = pyarrow.csv.read_csv(Data(tmp_path).changes(2000, day))
    assert changes.column_names == [*NARROW, "op_type"]
    assert len(changes) == len(changes["id"].unique()) == rows


def test_a_failed_command_gives_no_time(tmp_path):
    with pytest.raises(BenchmarkError, match="out of luck"):
        execute([sys.executable, "-c", "raise SystemExit('out of luck')"], tmp_path)
