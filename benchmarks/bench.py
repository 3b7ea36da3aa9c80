"""What every workload is given: its options, files and sides, and the loop over rounds."""

import sys
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.contracts import Feed
from benchmarks.data import Data
from benchmarks.sides import Commit, Ours, Side

Figures = dict[str, list[float]]  # by side, one figure for each round


@dataclass(frozen=True)
class Bench:
    """The options of one measurement, from the command line."""

    work: Path  # holds the files, environments and lakes
    rounds: int  # with 0, a workload only builds what it needs
    scale: float = 1
    against: str | None = None  # a commit of this repository to add as a side
    without: Collection[str] = ()  # the names of sides to leave out
    accept_stale: bool = False  # keep the saved lakes that other code has built

    @property
    def data(self) -> Data:
        return Data(self.work / "data")

    def scale_size(self, size: int) -> int:
        """Return a number of rows, keys or feeds at the scale of this measurement."""
        return max(1, round(size * self.scale))

    def make_ours(self, project: str, feeds: Sequence[Feed]) -> Ours:
        return Ours(self._locate(project, Ours), feeds, self.work)

    def make_sides(
        self, project: str, feeds: Sequence[Feed], peers: Sequence[type[Side]]
    ) -> list[Side]:
        """Return our side, then its peers, then the commit if one was asked for.

        Args:
            project: Names the folder of these sides. Workloads of different sizes must not share
                one.
            feeds: What each side loads.
            peers: The kinds of side to compare ours with.
        """
        sides: list[Side] = [self.make_ours(project, feeds)]
        for kind in peers:
            if kind.name not in self.without:
                sides.append(kind(self._locate(project, kind), feeds, self.work))
        if self.against:
            sides.append(Commit(self._locate(project, Commit), feeds, self.work, self.against))
        return sides

    def take_turns(
        self, measures: dict[str, Callable[[], float]], check: Callable[[], None]
    ) -> Figures:
        """Measure each side once a round, so that a drift of the machine reaches all alike.

        Args:
            measures: By side, a function that runs it and returns its figure.
            check: Raises BenchmarkError if the sides did not do the same work. It is called after
                the first round.
        """
        figures: Figures = {name: [] for name in measures}
        for number in range(1, self.rounds + 1):
            for name, measure in measures.items():
                figure = measure()
                figures[name].append(figure)
                print(f"  {number}/{self.rounds} {name}: {figure:.2f}", file=sys.stderr, flush=True)
            if number == 1:
                check()
        return figures

    def _locate(self, project: str, kind: type[Side]) -> Path:
        """Return the folder of one side of a project."""
        return self.work / "projects" / project / kind.__name__.lower()
