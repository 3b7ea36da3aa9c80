"""Judges figures against their targets, and keeps the verdicts in a JSON file."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import median

from benchmarks.targets import WORKLOADS, Target
from benchmarks.workloads import Figures


@dataclass
class Result:
    workload: str
    ratio: float | None  # None: it failed
    target: float
    met: bool
    bound: str
    unit: str
    figures: Figures = field(default_factory=dict)
    trial: str = ""  # why it does not count
    note: str = ""


def judge(target: Target, unit: str, figures: Figures, trial: str, note: str = "") -> Result:
    """Without figures, the workload failed."""
    result = Result(target.title, None, round(target.ratio, 3), False, target.bound, unit, trial=trial, note=note)
    if figures:
        sides = (target.numerator, target.denominator)
        ratio = median(figures[target.numerator]) / median(figures[target.denominator])
        result.ratio, result.figures = round(ratio, 3), {side: [round(f, 3) for f in figures[side]] for side in sides}
        result.met = not trial and (ratio <= target.ratio if target.bound == "at most" else ratio >= target.ratio)
    return result


def stored(file: Path) -> list[Result]:
    return [Result(**row) for row in json.loads(file.read_text())] if file.exists() else []


def merge(file: Path, results: Sequence[Result]) -> None:
    """A trial never takes the place of a full measurement."""
    rows = {row.workload: row for row in stored(file)}
    for result in results:
        if not result.trial or rows.get(result.workload, result).trial:
            rows[result.workload] = result
    titles = [target.title for workload in WORKLOADS.values() for target in workload.targets]
    partial = file.with_suffix(".tmp")
    partial.write_text(json.dumps([asdict(rows[title]) for title in titles if title in rows], indent=2) + "\n")
    partial.replace(file)


def as_markdown(results: Sequence[Result]) -> str:
    lines = ["| Workload | Medians | Ratio | Target | Met |", "|---|---|---|---|---|"]
    for row in results:
        medians = " / ".join(
            f"{side} {median(figures):.{0 if row.unit == 'MB' else 2}f} {row.unit}"
            for side, figures in row.figures.items()
        )
        ratio = "failed" if row.ratio is None else f"{row.ratio:.2f}"
        remarks = "; ".join(filter(None, [row.trial and f"trial: {row.trial}", row.note]))
        target, met = (f"{row.bound} {row.target:.3g}", "yes" if row.met else "no") if row.bound else ("none", "")
        verdict = met + (f" ({remarks})" if remarks else "")
        lines.append(f"| {row.workload} | {medians} | {ratio} | {target} | {verdict} |")
    return "\n".join(lines)
