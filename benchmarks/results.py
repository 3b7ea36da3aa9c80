"""The published table: its rows and targets, the file of its figures, and its Markdown."""

import json
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from benchmarks.bench import Figures
from benchmarks.sides import Commit


@dataclass(frozen=True)
class Target:
    """The most that our figure may be.

    `at_most` is a multiple of the figure of `of_side`. Without a side, it is in the row's unit.
    """

    text: str
    at_most: float
    of_side: str | None = None


@dataclass(frozen=True)
class Row:
    """A row of the table: our figure in a workload, beside those of the sides in `peers`."""

    title: str
    workload: str
    peers: tuple[str, ...]
    target: Target | None = None
    ours: str = "ours"  # the name of our figure among the workload's
    unit: str = "s"


ROWS = [
    Row(
        "Ten small feeds to Gold",
        "feeds",
        ("DKOps", "dlt with dbt", "limit"),
        Target("8 times faster than DKOps", 1 / 8, "DKOps"),
    ),
    Row("The ten feeds with nothing new", "idle", ("dlt with dbt",)),
    Row(
        "5 million rows of plain CSV",
        "csv",
        ("floor", "dlt with dbt", "limit"),
        Target("0.6 of the floor", 0.6, "floor"),
    ),
    Row(
        "The Spanish form of that CSV, with 0.1% invalid records",
        "csv",
        ("floor",),
        Target("The floor's time for the plain file", 1, "floor"),
        ours="ours, Spanish",
    ),
    Row(
        "The plain CSV, with every limit of `expect`",
        "expect",
        ("no expectations",),
        Target("1.1 of the load without", 1.1, "no expectations"),
    ),
    Row("5 million rows of JSON", "json", ("floor",), Target("0.8 of the floor", 0.8, "floor")),
    Row("1 million records of nested JSON", "nested", ("floor",)),
    Row("1 million records of XML", "xml", ("floor",)),
    Row(
        "A day's changes to 2 million keys",
        "cdc",
        ("floor", "limit"),
        Target("1.46 of the floor", 1.46, "floor"),
    ),
    Row(
        "That day with a warning check, after 300 days",
        "checked-cdc",
        ("after 30 days",),
        Target("1.1 of the time after 30 days", 1.1, "after 30 days"),
    ),
    Row(
        "An edited Gold query, on a terminal",
        "edit",
        ("a cold command",),
        Target("2 times faster", 1 / 2, "a cold command"),
    ),
    Row(
        "One edited Gold of 200 tables, in a deferring environment",
        "defer",
        ("a tenth of the data",),
        Target("1.1 of the time with a tenth of the data", 1.1, "a tenth of the data"),
    ),
    Row(
        "The 300th small delivery",
        "deliveries",
        ("the 10th",),
        Target("1.3 of the 10th", 1.3, "the 10th"),
    ),
    Row("A report on a year of 200 tables", "report", (), Target("Under 10 s", 10)),
    Row("That report's page", "report", (), Target("Under 5 MB", 5), ours="the page", unit="MB"),
    Row(
        "Peak memory for 50 million rows of CSV",
        "memory",
        (),
        Target("Under 1 GB", 1000),
        unit="MB",
    ),
    Row("Peak memory for 1 GB of XML", "xml-memory", (), Target("Under 600 MB", 600), unit="MB"),
    Row(
        "What the driver reads of a large delivery, on a cluster",
        "cluster",
        ("the delivery",),
        Target("Under 5%", 0.05, "the delivery"),
        unit="MB",
    ),
]


def read_results(file: Path) -> dict[str, Figures]:
    """Return the stored figures, by workload."""
    if not file.exists():
        return {}
    return json.loads(file.read_text())


def store_result(file: Path, workload: str, figures: Figures) -> None:
    """Replace a workload's stored figures. Empty figures mean that the workload failed.

    The figures of an earlier commit are left out.
    """
    results = read_results(file)
    results[workload] = {side: values for side, values in figures.items() if side != Commit.name}
    unfinished = file.with_suffix(".tmp")
    unfinished.write_text(json.dumps(results, indent=2) + "\n")
    unfinished.replace(file)


def format_table(results: dict[str, Figures], is_trial: bool = False) -> str:
    """Return the rows of the workloads in `results` as Markdown. A trial meets no target."""
    lines = [
        "| Workload | Ours | Compared with (ours / theirs) | Target | Met |",
        "|---|---|---|---|---|",
    ]
    for row in ROWS:
        if row.workload in results:
            cells = [row.title, *_format_cells(row, results[row.workload], is_trial)]
            lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def _format_cells(row: Row, figures: Figures, is_trial: bool) -> list[str]:
    """Return a row's cells after its title: our median, the peers', the target and the verdict."""
    target = row.target.text if row.target else ""
    if not figures:
        return ["not measured", "", target, ""]
    medians = {side: median(values) for side, values in figures.items()}
    ours = medians[row.ours]
    peers = list(row.peers)
    if row.ours == "ours":
        peers.append(Commit.name)
    comparisons = [
        f"{peer} {medians[peer]:,.1f} {row.unit} ({ours / medians[peer]:.3g})"
        for peer in peers
        if peer in medians
    ]
    verdict = "trial" if is_trial else _judge(row.target, ours, medians)
    return [f"{ours:,.1f} {row.unit}", "; ".join(comparisons), target, verdict]


def _judge(target: Target | None, ours: float, medians: dict[str, float]) -> str:
    """Return "yes" or "no" for whether our figure meets a target, or "" without a target."""
    if target is None:
        return ""
    allowed = target.at_most
    if target.of_side:
        allowed *= medians[target.of_side]
    return "yes" if ours <= allowed else "no"
