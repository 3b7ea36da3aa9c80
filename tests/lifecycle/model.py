"""What the tables must hold, in plain Python. It shares no code with the product."""

from dataclasses import dataclass, field
from itertools import count

BAD = "not a number"


@dataclass(eq=False)
class Delivery:
    file: str
    content: tuple  # of (id, n, team)
    arrival: int
    state: str  # attempted, loaded, replaced, retracted or lifted
    day: int = 0
    place: int | None = None  # in the order of loading, once it has been loaded
    number: int | None = None  # as `dkops files` gave it
    is_correction: bool = False  # only a reload has tried it


def is_bad(content):
    return any(n == BAD for _, n, _ in content)


@dataclass
class Feed:
    replaces: bool  # source.on_change
    landing: dict = field(default_factory=dict)  # content by file, in the order of arrival
    deliveries: list = field(default_factory=list)
    clock: count = field(default_factory=count)

    def of(self, file, *states):
        found = [d for d in self.deliveries if file in (None, d.file) and d.state in states]
        return sorted(found, key=lambda d: d.arrival)

    def newest(self, file):
        return next(reversed(self.of(file, "loaded")), None)

    def waiting(self, file):
        """The delivery of Landing's content that a run has tried, or whose retraction was lifted."""
        return next(
            (d for d in reversed(self.of(file, "attempted", "lifted")) if d.content == self.landing[file]), None
        )

    def is_skipped(self, file):
        content = self.landing[file]
        retracted = [d.file for d in self.of(None, "retracted") if d.content == content]
        is_duplicate = any(d.content == content for d in self.of(None, "loaded"))
        return file in retracted or (bool(retracted) and not is_duplicate)

    def due(self):
        changed = [f for f, content in self.landing.items() if not self.newest(f) or self.newest(f).content != content]
        return [file for file in changed if not self.is_skipped(file)]

    def attempt(self):
        """Returns the deliveries that a run takes up. One that is bad stops them all."""
        taken = []
        for file in self.due():
            delivery, newest = self.waiting(file), self.newest(file)
            if not delivery or (newest and delivery.arrival < newest.arrival):
                if delivery:
                    delivery.state = "replaced"
                self.deliveries.append(delivery := Delivery(file, self.landing[file], next(self.clock), "attempted"))
            delivery.is_correction = False
            taken.append(delivery)
        return taken

    def load(self, taken, day):
        for delivery in taken:
            if delivery.place is None:
                delivery.day, delivery.place, delivery.arrival = day, next(self.clock), next(self.clock)
            for earlier in self.of(delivery.file, "loaded"):
                if self.replaces or earlier.day == delivery.day:
                    earlier.state = "replaced"
            delivery.state = "loaded"

    def reloads_in_place(self, file):
        """Other content takes the newest delivery's place, unless one that is not in the table came between."""
        newest = self.newest(file)
        if not newest or newest.content == self.landing[file]:
            return False
        others = self.of(file, "attempted", "retracted", "lifted", "replaced")
        later = [d for d in others if d.arrival > newest.arrival and d.content != newest.content]
        between = [d for d in later if d.state != "attempted" or not d.is_correction or d.content == self.landing[file]]
        return not between and not self.is_skipped(file)

    def rows(self):
        """(id, n, team, day), in the order of loading."""
        loaded = sorted(self.of(None, "loaded"), key=lambda d: d.place)
        return [(*row, delivery.day) for delivery in loaded for row in delivery.content]


@dataclass(frozen=True)
class Contracts:
    factor: int = 1
    needs_team: bool = False
    only_even: bool = False
    aggregate: str = "sum"
    gold_deletes: bool | None = None

    def silver(self, bronze):
        kept = [(id, n, team) for id, n, team, _ in bronze if not self.only_even or n % 2 == 0]
        valid = [(id, n * self.factor, team) for id, n, team in kept if team or not self.needs_team]
        return list({row[0]: row for row in valid}.values()), len(kept) - len(valid)

    def gold(self, silver):
        aggregate = {"sum": sum, "max": max}[self.aggregate]
        return [(team, aggregate(n for _, n, t in silver if t == team)) for team in {row[2] for row in silver}]
