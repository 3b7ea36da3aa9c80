"""The example project's first load and next delivery, as a newcomer runs them."""

import shutil
from pathlib import Path

from benchmarks.commands import BenchmarkError
from benchmarks.equality import content_of
from benchmarks.folders import discard
from benchmarks.sides import Ours
from dkops_assets import load_project


def two_days(side: Ours, example: Path) -> float:
    """Seconds of two cold commands."""
    discard(side.root)
    shutil.copytree(example, side.root, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    seconds = side.command("run", "--date", "2026-03-01").seconds
    shutil.copytree(side.root / "next_delivery", side.root / "landing", dirs_exist_ok=True)
    return seconds + side.command("run", "--date", "2026-03-02").seconds


def require_equal_gold(*roots: Path) -> None:
    def gold_of(root: Path) -> list[object]:
        tables = (entity for entity in load_project(root).graph.entities.values() if entity.tier == "gold")
        return [content_of(str(gold.place.location), [c.name for c in gold.table.columns]) for gold in tables]

    first, *others = map(gold_of, roots)
    if not first or any(other != first for other in others):
        raise BenchmarkError(f"The sides differ in Gold: {', '.join(map(str, roots))}.")
