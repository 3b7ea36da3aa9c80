"""Puts the sides in the state from which a workload starts."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from benchmarks.contracts import Feed
from benchmarks.data import CHANGES, MONTH, NARROW, WIDE, Data, changed_keys
from benchmarks.folders import discard, kept
from benchmarks.formats import FORMS
from benchmarks.sides import Dkops, Ours, Release, Side

LAST_DAY = MONTH + 1
S = TypeVar("S", bound=Side)


@dataclass(frozen=True)
class Scenes:
    work: Path
    short_dkops_history: bool = False

    @property
    def data(self) -> Data:
        return Data(self.work / "data")

    def side(self, kind: type[S], scene: str, feeds: Sequence[Feed]) -> S:
        root = self.work / "scenes" / scene / kind.__name__.lower()
        return kind(root, feeds, self.work) if issubclass(kind, Dkops | Release) else kind(root, feeds)

    def feeds(self, kind: type[S], count: int, rows: int, scene: str = "feeds") -> S:
        """Feeds to Gold, each with one file in Landing."""
        feeds = [Feed(f"orders_{number}", WIDE, strategy="full_merge") for number in range(count)]
        side = self.side(kind, f"{scene}-{count}x{rows}", feeds)
        side.land_only([[self.data.orders(feed.name, WIDE, rows)] for feed in feeds])
        return side

    def large_file(self, kind: type[S], format: str, rows: int) -> S:
        side = self.side(kind, f"{format}-{rows}", [Feed("orders", NARROW, format)])
        side.land_only([[self.data.orders("orders", NARROW, rows, format)]])
        return side

    def saved_as(self, form: str, rows: int) -> Ours:
        format, save = FORMS[form]
        plain = self.data.orders("orders", NARROW, rows, "json" if format == "json" else "csv")
        feed = Feed("orders", NARROW, format, records="result.data" if form == "wrapped" else None)
        side = self.side(Ours, f"{form}-as-{rows}", [feed])
        folder = kept(
            plain.parent.with_name(f"{plain.parent.name}-{form}"),
            str(plain.stat().st_mtime),
            lambda to: save(plain, to / form),
        )
        side.land_only([[folder / form]])
        return side

    def cdc(self, kind: type[S], keys: int, months: int = 1) -> S:
        """Day 30 is saved, and day 31 has landed beside all the older files."""
        short = issubclass(kind, Dkops) and self.short_dkops_history
        feed = Feed("orders", CHANGES, strategy="cdc_merge")
        side = self.side(kind, f"cdc-{keys}x{months}{'-short' if short else ''}", [feed])
        files = [self.data.changes(keys, day) for day in range(LAST_DAY - months * MONTH, LAST_DAY + 1)]

        def load_history() -> None:
            if months > 1:  # a run of their own, or Silver would have just summarized everything: its best case
                side.land_only([files[:-LAST_DAY]])
                side.run(0)
            side.land_only([files[:-1]])
            side.run(MONTH)
            if isinstance(side, Dkops):
                side.backdate([MONTH] if short else range(1, LAST_DAY))

        side.prepare(load_history)
        side.land_only([files])
        return side

    def landed_files(self, count: int) -> Ours:
        side = self.side(Ours, f"files-{count}", [Feed("orders", NARROW)])
        discard(side.root / "landing")
        (side.root / "landing").mkdir()
        (side.root / "landing/orders").symlink_to(self.data.small_files(count))
        return side

    def contracts(self, count: int) -> Ours:
        """A feed has two table contracts, two ingestion contracts and a flow."""
        feeds = [Feed(f"orders_{number}", WIDE, strategy="full_merge") for number in range(max(1, count // 5))]
        return self.side(Ours, f"contracts-{count}", feeds)


def keys_on_last_day(keys: int) -> int:
    return keys + MONTH * changed_keys(keys)[1]
