"""The benchmark harness refuses what would make its table untrue."""

import json
import socket
import sys
import threading

import pyarrow as pa
import pyarrow.csv
import pyarrow.json
import pytest
from deltalake import write_deltalake

from benchmarks.cluster import open_counting_proxy, sum_task_results
from benchmarks.commands import BenchmarkError, execute
from benchmarks.contracts import Feed
from benchmarks.data import NARROW, WIDE, Data, count_delivered_keys, count_invalid_records
from benchmarks.equality import require_equal
from benchmarks.results import ROWS, format_table, read_results, store_result
from benchmarks.run import WORKLOADS
from benchmarks.sides import Commit, Floor

NOTES = {"id": [1, 2, 3], "note": ["a", None, "c"]}


@pytest.mark.parametrize(
    ("workload", "figures", "ending"),
    [
        (
            "feeds",
            {"ours": [10, 99, 9], "DKOps": [80, 81, 1], "limit": [2]},
            "| 10.0 s | DKOps 80.0 s (0.125); limit 2.0 s (5) | 8 times faster than DKOps | yes |",
        ),
        ("feeds", {"ours": [10], "DKOps": [79]}, "| 8 times faster than DKOps | no |"),
        ("json", {}, "| not measured |  | 0.8 of the floor |  |"),
        (
            "nested",
            {"ours": [5], "floor": [10], Commit.name: [20]},
            "(0.5); the commit 20.0 s (0.25) |  |  |",
        ),
        ("memory", {"ours": [1001]}, "| 1,001.0 MB |  | Under 1 GB | no |"),
    ],
)
def test_a_row_compares_medians_with_its_target(workload, figures, ending):
    assert format_table({workload: figures}).endswith(ending)


def test_a_trial_meets_no_target():
    assert format_table({"json": {"ours": [1], "floor": [10]}}, is_trial=True).endswith("| trial |")


def test_every_workload_is_published():
    assert {row.workload for row in ROWS} == set(WORKLOADS)


def test_a_commit_is_not_stored_and_a_failure_leaves_no_old_figure(tmp_path):
    file = tmp_path / "results.json"
    store_result(file, "json", {"ours": [1], "floor": [2]})
    store_result(file, "nested", {"ours": [3], Commit.name: [9]})
    store_result(file, "json", {})
    assert read_results(file) == {"json": {}, "nested": {"ours": [3]}}


@pytest.mark.parametrize(
    ("other", "keys", "refusal"),
    [
        ({"id": [3, 1, 2], "note": ["c", "a", None]}, 3, None),
        ({"id": [1, 2, 3], "note": ["a", "", "c"]}, 3, "differ"),
        ({"id": [1, 2, 3], "note": ["c", None, "a"]}, 3, "differ"),
        ({"id": ["1", "2", "3"], "note": ["a", None, "c"]}, 3, "differ"),
        (NOTES, 4, "has 3 rows"),
    ],
)
def test_sides_must_hold_the_same_rows(tmp_path, other, keys, refusal):
    feed = Feed("orders", {"id": "LONG", "note": "STRING"})
    sides = [Floor(tmp_path / name, [feed], tmp_path) for name in ("one", "other")]
    for side, rows in zip(sides, (NOTES, other), strict=True):
        write_deltalake(side.root / ".lake/bronze/orders", pa.table(rows))
    if refusal:
        with pytest.raises(BenchmarkError, match=refusal):
            require_equal(sides, keys)
    else:
        require_equal(sides, keys)


def test_a_file_that_has_landed_is_not_touched_again(tmp_path):
    feed = Feed("orders", NARROW)
    side = Floor(tmp_path / "project", [feed], tmp_path)
    first, second, third = (Data(tmp_path).small_delivery(day) for day in (1, 2, 3))
    landing = side.root / "landing/orders"
    side.land(feed, [first, second])
    changed_at = (landing / first.name).stat().st_ctime_ns
    side.land(feed, [first, third])
    assert sorted(file.name for file in landing.iterdir()) == [first.name, third.name]
    assert (landing / first.name).stat().st_ctime_ns == changed_at


def test_csv_and_json_hold_the_same_seeded_rows(tmp_path):
    as_csv = pyarrow.csv.read_csv(Data(tmp_path / "one").plain_csv("orders", WIDE, 50))
    as_json = pyarrow.json.read_json(Data(tmp_path / "other").plain_json("orders", WIDE, 50))
    assert as_json.cast(as_csv.schema) == as_csv
    assert as_csv["id"].to_pylist() == list(range(50))


def test_the_spanish_file_holds_the_plain_rows_and_some_invalid_ones(tmp_path):
    plain = pyarrow.csv.read_csv(Data(tmp_path).plain_csv("orders", NARROW, 2000))
    file = Data(tmp_path).spanish_csv("orders", 2000)
    spanish = pyarrow.csv.read_csv(
        file,
        pyarrow.csv.ReadOptions(encoding="windows-1252"),
        pyarrow.csv.ParseOptions(delimiter=";"),
        pyarrow.csv.ConvertOptions(
            decimal_point=",",
            timestamp_parsers=["%d/%m/%Y %H:%M:%S"],
            null_values=["sin información"],
        ),
    )
    assert spanish.drop_null() == plain
    assert spanish["quantity"].null_count == count_invalid_records(2000) == 2
    assert b"Bogot\xe1" in file.read_bytes()


@pytest.mark.parametrize(("day", "rows"), [(1, 2000), (2, 20), (31, 20)])
def test_a_day_changes_a_hundredth_of_the_keys(tmp_path, day, rows):
    changes = pyarrow.csv.read_csv(Data(tmp_path).changes(2000, day))
    assert changes.column_names == [*NARROW, "op_type"]
    assert len(changes) == len(changes["id"].unique()) == rows


def test_half_of_a_small_delivery_is_new(tmp_path):
    deliveries = pa.concat_tables(
        pyarrow.csv.read_csv(Data(tmp_path).small_delivery(day)) for day in (1, 2, 3)
    )
    assert len(deliveries) == 300
    assert len(deliveries["id"].unique()) == count_delivered_keys(3) == 200


def test_a_failed_command_gives_no_time(tmp_path):
    with pytest.raises(BenchmarkError, match="out of luck"):
        execute([sys.executable, "-c", "raise SystemExit('out of luck')"], tmp_path)


def test_a_command_can_run_on_a_terminal(tmp_path):
    script = "import os; print('.' * 100_000, [os.isatty(stream) for stream in (0, 1, 2)])"
    execute([sys.executable, "-c", script], tmp_path, on_terminal=True)
    assert (tmp_path / "last.log").read_text().endswith(". [True, True, True]\n")


@pytest.mark.parametrize(("is_exempt", "counted"), [(False, 200_000), (True, 0)])
def test_the_proxy_counts_the_answers_to_clients_that_are_not_exempt(is_exempt, counted):
    asked_ports = []

    def decide(port):
        asked_ports.append(port)
        return is_exempt

    def answer():
        connection, _ = server.accept()
        with connection:
            connection.sendall(connection.recv(1) * 200_000)

    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        open_counting_proxy(server.getsockname()[1], decide) as proxy,
    ):
        threading.Thread(target=answer, daemon=True).start()
        with (
            socket.create_connection(("127.0.0.1", proxy.port)) as client,
            client.makefile("rb") as answers,
        ):
            client.sendall(b"x")
            assert answers.read() == b"x" * 200_000
            assert asked_ports == [client.getsockname()[1]]
        assert proxy.counted_bytes == counted


def test_the_results_of_tasks_count_as_read_by_the_driver(tmp_path):
    events = [
        {"Event": "SparkListenerJobStart"},
        *({"Task Metrics": {"Result Size": size}} for size in (5, 7)),
    ]
    (tmp_path / "app-1").write_text("\n".join(map(json.dumps, events)))
    assert sum_task_results(tmp_path) == 12
