"""The CDC feed under Silver's keys for feeds. Every variant must give the tables of the plain one."""

import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from benchmarks.commands import BenchmarkError, Finished
from benchmarks.contracts import Feed, write_project
from benchmarks.data import CHANGES, MONTH, NARROW, date_of
from benchmarks.folders import discard, kept
from benchmarks.scenes import LAST_DAY, Scenes
from benchmarks.sides import Ours

VARIANTS = {"keep": "`keep_previous`", "sources": "two `sources`", "reference": "a reference to 2 million parents"}
_ORDERS, _SECOND = Feed("orders", CHANGES, strategy="cdc_merge"), Feed("second", CHANGES)
_BUYERS = Feed("buyers", NARROW, strategy="full_merge")


class Variant(Ours):
    def __init__(self, root: Path, variant: str, keys: int) -> None:
        write_project(root, {"sources": [_SECOND], "reference": [_BUYERS]}.get(variant, []))
        super().__init__(root, [_ORDERS])
        self._bronze = ["bronze_orders", *(["bronze_second"] if variant == "sources" else [])]
        if variant == "keep":
            self._edit("ingestion", lambda _: {"keep_previous": True})
        elif variant == "sources":
            sources = [{"contract": f"../../tables/bronze/{feed.name}.json"} for feed in (_ORDERS, _SECOND)]
            self._edit("ingestion", lambda _: {"source_contract": None, "sources": sources})
        elif variant == "reference":  # an order keeps its buyer
            check = {
                "name": "known",
                "columns": ["buyer"],
                "references": "silver_buyers.id",
                "on_failure": "quarantine",
            }
            self._edit("ingestion", lambda _: {"select": {"buyer": f"id * 7919 % {keys}"}})
            buyer = {"name": "buyer", "type": "LONG"}
            self._edit("tables", lambda table: {"columns": [*table["columns"], buyer], "checks": [check]})

    def run_last_day(self) -> Finished:
        """Of the orders alone: the parents' own load is no cost of the reference."""
        selection = [word for name in self._bronze for word in ("--select", f"{name}+")]
        finished = self.command("run", "--json", "--date", date_of(LAST_DAY), *selection)
        if {asset["status"] for asset in json.loads(finished.output)["assets"]} != {"written"}:
            raise BenchmarkError(f"Every selected asset of {self.root} should be written.")
        return finished

    def _edit(self, folder: str, changes: Callable[[dict[str, Any]], dict[str, Any]]) -> None:
        file = self.root / folder / "silver/orders.json"
        contract = json.loads(file.read_text())
        file.write_text(json.dumps(contract | changes(contract)))

    def _code(self) -> Iterable[Path]:
        return [Path(__file__), *super()._code()]


def cdc_variant(scenes: Scenes, variant: str, keys: int, months: int) -> Variant:
    """Day 30 is saved, and day 31 has landed. Since day 30, 1% of the parents have changed."""
    side, data = Variant(scenes.work / "scenes" / f"cdc-{variant}-{keys}x{months}" / "ours", variant, keys), scenes.data
    files = [data.changes(keys, day) for day in range(LAST_DAY - months * MONTH, LAST_DAY + 1)]

    def land(days: list[Path], parents: int) -> None:
        discard(side.root / "landing")
        if variant == "sources":
            for feed, half in zip((_ORDERS, _SECOND), zip(*map(_halves, days), strict=True), strict=True):
                side.land(feed, *half)
        else:
            side.land(_ORDERS, *days)
        if variant == "reference":
            side.land(
                _BUYERS,
                *[data.orders("buyers", NARROW, keys), data.orders("buyers", NARROW, max(1, keys // 100), day=2)][
                    :parents
                ],
            )

    def load_history() -> None:
        if months > 1:  # a run of their own, as in the plain workload
            land(files[:-LAST_DAY], 1)
            side.command("run", "--date", date_of(0))
        land(files[:-1], 1)
        side.command("run", "--date", date_of(MONTH))
        if variant == "reference":
            land(files[:-1], 2)
            side.command("run", "--date", date_of(LAST_DAY), "--select", "+silver_buyers")

    side.prepare(load_history)
    land(files, 2)
    return side


def _halves(file: Path) -> tuple[Path, Path]:
    """Its records, dealt in turn to two files."""

    def deal(folder: Path) -> None:
        header, *records = file.read_bytes().splitlines(keepends=True)
        for half in (0, 1):
            (folder / str(half)).mkdir()
            (folder / str(half) / file.name).write_bytes(b"".join([header, *records[half::2]]))

    folder = kept(file.parent.with_name(f"{file.parent.name}-halves"), str(file.stat().st_mtime), deal)
    return folder / "0" / file.name, folder / "1" / file.name
