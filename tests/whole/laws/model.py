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
    overwrites: "Delivery | None" = (
        None  # the one that was loaded on the day when a run first tried this one
    )


def is_bad(content):
    return any(n == BAD for _, n, _ in content)


@dataclass
class Feed:
    on_change: str | None
    landing: dict = field(default_factory=dict)  # content by file, in the order of arrival
    deliveries: list = field(default_factory=list)
    clock: count = field(default_factory=count)

    def of(self, file, *states):
        found = [d for d in self.deliveries if file in (None, d.file) and d.state in states]
        return sorted(found, key=lambda d: d.arrival)

    def newest(self, file):
        return next(reversed(self.of(file, "loaded")), None)

    def waiting(self, file):
        """Return the delivery of a file's present content that was tried or lifted, or None."""
        return next(
            (
                d
                for d in reversed(self.of(file, "attempted", "lifted"))
                if d.content == self.landing[file]
            ),
            None,
        )

    def is_skipped(self, file):
        content = self.landing[file]
        retracted = [d.file for d in self.of(None, "retracted") if d.content == content]
        is_duplicate = any(d.content == content for d in self.of(None, "loaded"))
        return file in retracted or (bool(retracted) and not is_duplicate)

    def due(self):
        changed = [
            f
            for f, content in self.landing.items()
            if not self.newest(f) or self.newest(f).content != content
        ]
        return [file for file in changed if not self.is_skipped(file)]

    def attempt(self, day):
        """Returns the deliveries that a run takes up. One that is refused stops them all."""
        taken = []
        for file in self.due():
            delivery, newest = self.waiting(file), self.newest(file)
            if not delivery or (newest and delivery.arrival < newest.arrival):
                if delivery:
                    delivery.state = "replaced"
                self.deliveries.append(
                    delivery := Delivery(file, self.landing[file], next(self.clock), "attempted")
                )
            delivery.is_correction = False
            if newest and newest.day == (day if delivery.place is None else delivery.day):
                delivery.overwrites = newest
            taken.append(delivery)
        return taken

    def overwritten_by(self, delivery):
        """Return the loaded delivery that a delivery followed on the same day, or None.

        It is always None where `on_change` says what such a change means.
        """
        is_overwrite = not self.on_change and delivery.overwrites is self.newest(delivery.file)
        return delivery.overwrites if is_overwrite else None

    def loses_records(self, delivery):
        """Tell whether a delivery lacks a record of the one that it overwrites.

        A record is known by the key and the watermark of the Silvers that read it: its id and n.
        """
        earlier = self.overwritten_by(delivery)
        return bool(
            earlier and {row[:2] for row in earlier.content} - {row[:2] for row in delivery.content}
        )

    def move(self, file, new_name):
        self.landing = {
            new_name if name == file else name: content for name, content in self.landing.items()
        }
        for delivery in self.deliveries:
            if delivery.file == file:
                delivery.file = new_name

    def load(self, taken, day):
        for delivery in taken:
            if delivery.place is None:
                delivery.day, delivery.place, delivery.arrival = (
                    day,
                    next(self.clock),
                    next(self.clock),
                )
            overwritten = self.overwritten_by(delivery)
            for earlier in self.of(delivery.file, "loaded"):
                if self.on_change == "replace" or earlier is overwritten:
                    earlier.state = "replaced"
            delivery.state = "loaded"

    def reloads_in_place(self, file, day):
        """Tell whether a reload puts a file's new content in its newest delivery's place.

        It does, unless a delivery that is not in the table came between.
        """
        newest = self.newest(file)
        if not newest or newest.content == self.landing[file]:
            return False
        waiting = self.waiting(file)
        if not self.on_change and (newest.day == day or (waiting and waiting.overwrites is newest)):
            return not self.is_skipped(file)
        others = self.of(file, "attempted", "retracted", "lifted", "replaced")
        later = [d for d in others if d.arrival > newest.arrival and d.content != newest.content]
        between = [
            d
            for d in later
            if d.state != "attempted" or not d.is_correction or d.content == self.landing[file]
        ]
        return not between and not self.is_skipped(file)

    def correct(self, file):
        """Reloads Landing's content in the newest delivery's place.

        A try to load it as a new one no longer counts.
        """
        waiting = self.waiting(file)
        if waiting and waiting.state == "attempted":
            self.deliveries.remove(waiting)
        self.newest(file).content = self.landing[file]

    def rows(self):
        """(id, n, team, day), in the order of loading."""
        loaded = sorted(self.of(None, "loaded"), key=lambda d: d.place)
        return [(*row, delivery.day) for delivery in loaded for row in delivery.content]


@dataclass(frozen=True)
class Contracts:
    factor: int = 1
    needs_team: bool = False
    only_even: bool = False
    n_as_text: bool = False
    aggregate: str = "sum"
    gold_deletes: bool | None = None

    def kept(self, bronze):
        return [(id, n, team) for id, n, team, _ in bronze if not self.only_even or n % 2 == 0]

    def silver(self, bronze):
        """Return Silver's rows as (id, n, team, Bronze's n), and how many are in quarantine."""
        kept, as_stored = self.kept(bronze), str if self.n_as_text else int
        valid = [
            (id, as_stored(n * self.factor), team, n)
            for id, n, team in kept
            if team or not self.needs_team
        ]
        return list({row[0]: row for row in valid}.values()), len(kept) - len(valid)

    def history(self, bronze):
        """(id, team, from, to) for each version. Of two events with one n, the later counts."""
        teams, versions = {(id, n): team for id, n, team in self.kept(bronze)}, []
        for (id, n), team in sorted(teams.items()):
            last = versions[-1] if versions and versions[-1][0] == id else None
            if last and last[1] == team:
                continue
            if last:
                last[3] = n
            versions.append([id, team, n, None])
        return [tuple(version) for version in versions]

    def gold(self, copy):
        aggregate = {"sum": sum, "max": max}[self.aggregate]
        return [
            (team, aggregate(n for _, n, t in copy if t == team))
            for team in {row[2] for row in copy}
        ]
