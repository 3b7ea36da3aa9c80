"""Silver's keys for feeds, through deliveries in any order, repairs, erasures and crashes."""

import random
from contextlib import suppress
from dataclasses import asdict
from itertools import combinations

import pytest

from dkops_assets.silver import summaries
from tests.operations.erasure.searching import marked, traces
from tests.support import columns, in_order, jsonl
from tests.tables.stores.choosing import use_stores
from tests.whole.faults.harness import STEPS, Crash, crashing_after
from tests.whole.laws.feed_model import MARKER, Design, Event

KEYS = ("sources", "explode", "keep", "truncate", "track", "snapshot", "reference", "check")
REFUSED = ({"snapshot", "sources"}, {"snapshot", "truncate"})
QUICK = ("sources truncate reference", "snapshot track reference")
SLOW = [
    " ".join(keys)
    for size in (1, 2)
    for keys in combinations(KEYS, size)
    if set(keys) not in REFUSED
]
SLOW += [
    "explode keep check truncate",
    "keep sources track",
    "sources truncate keep check",
    "explode reference keep sources",
    "explode snapshot reference",
    "keep truncate reference",
]
STEPS_OF_PEOPLE = (
    "deliver",
    "deliver",
    "change_owners",
    "change_owners",
    "retract",
    "reload",
    "crash",
    "maintain",
)


class Feeder:
    def __init__(self, shop, keys, seed, is_thorough):
        """A thorough one also has a sliced Gold and a check that warns, and erases someone."""
        self.is_thorough, self.erased = is_thorough, set()
        self.shop, self.rng, self.keys = (
            shop,
            random.Random(f"{keys} {seed}"),
            frozenset(keys.split()),
        )
        strategies = {"scd2"} if "track" in self.keys else {"full_merge", "cdc_merge", "scd2"}
        strategies -= (
            {"full_merge"}
            if "truncate" in self.keys
            else {"cdc_merge"}
            if "snapshot" in self.keys
            else set()
        )
        self.design = Design(self.rng.choice(sorted(strategies)), self.keys)
        self.feeds = ["a", "b"] if "sources" in self.keys else ["a"]
        self.files, self.owners, self.day = {}, set(), 0
        self.write_contracts()

    def write_contracts(self):
        shop, keys = self.shop, self.keys
        for feed in self.feeds:
            spec = columns(
                "id LONG; at LONG; op STRING; note STRING; n LONG; owner LONG; lines ARRAY<LONG>"
            )
            shop.bronze(feed, [*spec, marked("who")])
        shop.bronze("owners", "id LONG; op_type STRING")
        shop.silver("owners", "bronze_owners", "id LONG; is_deleted BOOLEAN", "cdc_merge")
        checks = {
            "reference": {"columns": ["owner"], "references": "silver_owners.id"},
            "check": {"expr": "NOT (n = 0 AND note = 'x')"},
            "explode": {"expr": "quantity >= 0"},
        }
        table = {
            "checks": [
                {"name": k, "on_failure": "quarantine"} | check
                for k, check in checks.items()
                if k in keys
            ]
        }
        if self.is_thorough:
            table["checks"].append({"name": "nonzero", "expr": "n <> 0"})
        contract = {"snapshot_col" if "snapshot" in keys else "watermark_col": "at"}
        if self.design.strategy != "full_merge" and "snapshot" not in keys:
            contract["cdc"] = {"op_col": "op", "truncate": ["T"]}
        sources = [{"contract": f"../../tables/bronze/{feed}.json"} for feed in self.feeds]
        additions = {
            "sources": {"sources": sources, "source_contract": None},
            "explode": {"explode": {"line": "lines"}, "select": {"quantity": "line"}},
            "keep": {"keep_previous": {"when": [None, MARKER]}},
            "track": {"track_history": {"except": ["note"]}},
        }
        for key in keys & set(additions):
            contract |= additions[key]
        self.fields = "id note n owner" + " quantity" * ("explode" in keys)
        spec = "; ".join(
            f"{name} {'STRING' if name == 'note' else 'LONG'}" for name in self.fields.split()
        )
        shop.silver(
            "t",
            "bronze_a",
            spec.replace("id LONG", "id LONG!"),
            self.design.strategy,
            table=table,
            **contract,
        )
        self.fields += " _valid_from _valid_to" * (self.design.strategy == "scd2")
        if self.is_thorough:
            sliced, query = (
                {"entity": "silver_t", "slice": {"n": "n"}},
                "SELECT n, sum(id) ids FROM silver_t GROUP BY n",
            )
            shop.gold("t", [sliced], "n LONG; ids LONG", query, mode="slices", slice_by=["n"])

    def events(self, source):
        rng, is_snapshot = self.rng, "snapshot" in self.keys

        def event(id, at):
            # A snapshot with a rejected row deletes nothing, so most have none.
            is_sound = is_snapshot and at % 4
            note = rng.choice(
                [
                    "y",
                    None,
                    *([] if is_sound else ["x", "x"]),
                    *([MARKER] if "keep" in self.keys else []),
                ]
            )
            lines = rng.choice([None, (), (1,), (2, 2, 3), (1,) if is_sound else (4, -1)])
            owner = rng.choice([None, 1, 1 if is_sound else rng.randint(2, 4)])
            return Event(
                id, at, rng.choice("UUUUD"), note, rng.choice([None, 0, 1]), owner, lines, source
            )

        if is_snapshot:
            return [
                event(id, at)
                for at in rng.sample(range(30), 3)
                for id in rng.sample(range(8), rng.choice([2, 6, 7]))
            ]
        found = [
            event(rng.randrange(8 + self.day), rng.randrange(30))
            for _ in range(15 if self.files else 120)
        ]
        truncates = "truncate" in self.keys and rng.random() < 0.6
        return found + (
            [Event(None, rng.randrange(22 + self.day), "T", source=source)] if truncates else []
        )

    def land(self, feed, name):
        self.files[feed, name] = events = self.events(self.feeds.index(feed))
        records = (
            {key: value for key, value in asdict(event).items() if key != "source"}
            for event in events
        )
        self.shop.land(
            f"{feed}/{name}",
            jsonl(*(record | {"who": f"person-{record['id']}."} for record in records)),
        )

    def erase(self):
        self.erased.add(id := self.rng.randrange(8))
        with suppress(Crash), crashing_after(self.rng.choice(STEPS)):
            self.shop.cli("erase", "customer", f"person-{id}.")
        self.shop.cli("erase", "--resume")

    def deliver(self, feed=None):
        self.land(feed or self.rng.choice(self.feeds), f"{self.day}.json")

    def change_owners(self):
        self.owners = {1, *self.rng.sample(range(2, 5), self.rng.randint(0, 3))}
        changes = ({"id": id, "op_type": "U" if id in self.owners else "D"} for id in range(1, 5))
        self.shop.land(f"owners/{self.day}.json", jsonl(*changes))
        if "reference" not in self.keys:
            self.deliver()

    def retract(self):
        feed, name = self.rng.choice(list(self.files))
        self.shop.cli("retract", f"bronze_{feed}", "--file", name)
        del self.files[feed, name]

    def reload(self):
        feed, name = self.rng.choice(list(self.files))
        self.land(feed, name)
        self.shop.run(f"bronze_{feed}", day=self.day, reload=name)

    def maintain(self):
        self.shop.cli("maintain")
        self.deliver()

    def crash(self):
        self.change_owners()
        self.shop.run(
            *(f"bronze_{feed}" for feed in self.feeds),
            "bronze_owners",
            "silver_owners",
            day=self.day,
        )
        with suppress(Crash), crashing_after(self.rng.choice(STEPS)):
            self.shop.run("silver_t", day=self.day)

    def play(self, steps):
        self.day = 1
        for feed in self.feeds:
            self.deliver(feed)
        later = self.rng.sample(STEPS_OF_PEOPLE, steps)
        if self.is_thorough:
            later.insert(self.rng.randrange(steps), "erase")
        for step in ("change_owners", "deliver", *later):
            self.day += 1
            getattr(self, step)()
            outcome = self.shop.run(day=self.day)["silver_t"]
            events = [
                e for events in self.files.values() for e in events if e.id not in self.erased
            ]
            rows, rejected = self.design.expected(events, self.owners)
            assert self.shop.rows("silver_t", self.fields) == in_order(rows), (
                self.design,
                step,
                self.day,
            )
            assert len(self.shop.quarantine("silver_t")) == rejected, (self.design, step, self.day)
            if self.is_thorough:
                is_scd2 = self.design.strategy == "scd2"
                zeros = [
                    row for row in rows if row[2] == 0 and not (is_scd2 and row[-1] is not None)
                ]
                counts = {check.name: check.count for check in outcome.checks}
                assert counts["nonzero"] == len(zeros), (self.design, step, self.day)
                sums = [
                    (n, sum(row[0] for row in rows if row[2] == n))
                    for n in {row[2] for row in rows}
                ]
                assert self.shop.rows("gold_t", "n ids") == in_order(sums), (
                    self.design,
                    step,
                    self.day,
                )
            assert [path for id in self.erased for path in traces(self.shop, f"person-{id}.")] == []
        self.shop.cli("diff", "silver_t", "silver_t@new")


@pytest.mark.spark
@pytest.mark.parametrize(
    "keys",
    [
        pytest.param(QUICK[0], marks=pytest.mark.user_settings),
        *QUICK[1:],
        *(pytest.param(keys, marks=pytest.mark.long) for keys in SLOW),
    ],
)
def test_run_by_run_equals_the_model(shop, keys, monkeypatch):
    use_stores(monkeypatch, "auto" if keys in QUICK else "alternating", len(keys))
    # With no minimum, summaries are made, used and outdated.
    monkeypatch.setattr(summaries, "MIN_TAIL_ROWS", 0)
    Feeder(shop, keys, 1, is_thorough=keys not in QUICK[1:]).play(3)
