"""What the tables must hold, in plain Python. It shares no code with the product."""

from dataclasses import dataclass, field
from itertools import count

BAD = "not a number"
MAX_ROWS = 6  # Bronze expects no larger delivery.


@dataclass(eq=False)
class Delivery:
    """One content of one file, and what became of it."""

    file: str
    content: tuple  # of (id, n, team)
    arrival: int
    state: str  # attempted, loaded, replaced, retracted or lifted
    day: int = 0
    place: int | None = None  # in the order of loading, once it has been loaded
    number: int | None = None  # as `dkops files` gave it
    is_correction: bool = False  # only a reload has tried it
    # The delivery that was loaded on the day when a run first tried this one.
    overwrites: "Delivery | None" = None


def is_bad(content):
    """Tell whether a file's content has a record that Bronze refuses."""
    return any(n == BAD for _, n, _ in content)


@dataclass
class Feed:
    """Bronze's Landing and ledger. `clock` numbers arrivals and loads in their order."""

    on_change: str | None
    landing: dict = field(default_factory=dict)  # content by file, in the order of arrival
    deliveries: list = field(default_factory=list)
    clock: count = field(default_factory=count)
    accepted: list = field(default_factory=list)  # the deliveries whose acceptance still holds

    def find_deliveries(self, file, *states):
        """Return the deliveries of a file (of all, for None) in these states, oldest first."""
        matches = [
            delivery
            for delivery in self.deliveries
            if file in (None, delivery.file) and delivery.state in states
        ]
        return sorted(matches, key=lambda delivery: delivery.arrival)

    def find_newest(self, file):
        """Return a file's last loaded delivery, or None."""
        return next(reversed(self.find_deliveries(file, "loaded")), None)

    def find_waiting(self, file):
        """Return the delivery of a file's present content that waits to be loaded, or None.

        A delivery waits once a run has tried it, or its retraction was lifted.
        """
        for delivery in reversed(self.find_deliveries(file, "attempted", "lifted")):
            if delivery.content == self.landing[file]:
                return delivery
        return None

    def is_skipped(self, file):
        """Tell whether a run skips a file because its content was retracted.

        Content that was retracted under another name is loaded only if the table still has it too.
        """
        content = self.landing[file]
        retracted = self.find_deliveries(None, "retracted")
        retracted_files = [delivery.file for delivery in retracted if delivery.content == content]
        if file in retracted_files:
            return True
        loaded = self.find_deliveries(None, "loaded")
        is_duplicate = any(delivery.content == content for delivery in loaded)
        return bool(retracted_files) and not is_duplicate

    def list_due_files(self):
        """Return the new and changed files that a run does not skip."""
        due_files = []
        for file, content in self.landing.items():
            newest = self.find_newest(file)
            is_loaded = newest and newest.content == content
            if not is_loaded and not self.is_skipped(file):
                due_files.append(file)
        return due_files

    def attempt(self, day):
        """Note and return the deliveries that a run takes up. If one is refused, all are."""
        taken = []
        for file in self.list_due_files():
            delivery = self.find_waiting(file)
            newest = self.find_newest(file)
            if delivery and newest and delivery.arrival < newest.arrival:
                delivery.state = "replaced"
                delivery = None
            if not delivery:
                delivery = self.add_attempt(file)
            delivery.is_correction = False
            load_day = day if delivery.place is None else delivery.day
            if newest and newest.day == load_day:
                delivery.overwrites = newest
            taken.append(delivery)
        return taken

    def add_attempt(self, file):
        """Note and return a new delivery of a file's present content, which is not loaded yet."""
        delivery = Delivery(file, self.landing[file], next(self.clock), "attempted")
        self.deliveries.append(delivery)
        return delivery

    def is_unexpected(self, content):
        """Tell whether new content is refused for its size, as nobody has accepted it."""
        is_accepted = any(delivery.content == content for delivery in self.accepted)
        return len(content) > MAX_ROWS and not is_accepted

    def forget_acceptances(self):
        """Let the acceptance of each delivery lapse that no longer waits to be loaded."""
        self.accepted = [delivery for delivery in self.accepted if delivery.state == "attempted"]

    def read_last_delivery(self):
        """Return the records of the delivery that was loaded last, and is still in the table."""
        loaded = self.find_deliveries(None, "loaded")
        if not loaded:
            return ()
        return max(loaded, key=lambda delivery: delivery.place).content

    def find_overwritten(self, delivery):
        """Return the loaded delivery that a delivery followed on the same day, or None.

        It is always None where `on_change` says what such a change means.
        """
        is_overwrite = not self.on_change and delivery.overwrites is self.find_newest(delivery.file)
        return delivery.overwrites if is_overwrite else None

    def loses_records(self, delivery):
        """Tell whether a delivery lacks a record of the one that it overwrites.

        A record is known by the key and the watermark of the Silvers that read it: its id and n.
        """
        earlier = self.find_overwritten(delivery)
        if not earlier:
            return False
        earlier_records = {row[:2] for row in earlier.content}
        records = {row[:2] for row in delivery.content}
        return bool(earlier_records - records)

    def move(self, file, new_name):
        """Rename a file in Landing and in its deliveries."""
        self.landing = {
            new_name if name == file else name: content for name, content in self.landing.items()
        }
        for delivery in self.deliveries:
            if delivery.file == file:
                delivery.file = new_name

    def load(self, taken, day):
        """Mark deliveries as loaded, and those whose rows they take out as replaced."""
        for delivery in taken:
            if delivery.place is None:
                delivery.day = day
                delivery.place = next(self.clock)
                delivery.arrival = next(self.clock)
            overwritten = self.find_overwritten(delivery)
            for earlier in self.find_deliveries(delivery.file, "loaded"):
                if self.on_change == "replace" or earlier is overwritten:
                    earlier.state = "replaced"
            delivery.state = "loaded"

    def reloads_in_place(self, file, day):
        """Tell whether a reload puts a file's new content in its newest delivery's place.

        It does, unless a delivery that is not in the table came between.
        """
        newest = self.find_newest(file)
        if not newest or newest.content == self.landing[file]:
            return False
        waiting = self.find_waiting(file)
        if not self.on_change and (newest.day == day or (waiting and waiting.overwrites is newest)):
            return not self.is_skipped(file)
        for other in self.find_deliveries(file, "attempted", "retracted", "lifted", "replaced"):
            if other.arrival <= newest.arrival or other.content == newest.content:
                continue
            is_refused_correction = other.state == "attempted" and other.is_correction
            if not is_refused_correction or other.content == self.landing[file]:
                return False
        return not self.is_skipped(file)

    def correct(self, file):
        """Put a file's present content in its newest delivery's place, as a reload does.

        An earlier try to load that content as a new delivery no longer counts.
        """
        waiting = self.find_waiting(file)
        if waiting and waiting.state == "attempted":
            self.deliveries.remove(waiting)
        self.find_newest(file).content = self.landing[file]

    def rows(self):
        """Return Bronze's rows as (id, n, team, day), in the order of loading."""
        loaded = self.find_deliveries(None, "loaded")
        rows = []
        for delivery in sorted(loaded, key=lambda delivery: delivery.place):
            rows += [(*row, delivery.day) for row in delivery.content]
        return rows


@dataclass(frozen=True)
class Contracts:
    """The settings of Silver and Gold that a sequence edits, and the rows that they give."""

    factor: int = 1
    needs_team: bool = False
    only_even: bool = False
    n_as_text: bool = False
    aggregate: str = "sum"
    gold_deletes: bool | None = None

    def apply_filter(self, bronze):
        """Return (id, n, team) for each Bronze row that passes Silver's filter."""
        return [(id, n, team) for id, n, team, _ in bronze if not self.only_even or n % 2 == 0]

    def silver(self, bronze):
        """Return Silver's rows as (id, n, team, Bronze's n), and how many are in quarantine."""
        kept = self.apply_filter(bronze)
        as_stored = str if self.n_as_text else int
        valid = [
            (id, as_stored(n * self.factor), team, n)
            for id, n, team in kept
            if team or not self.needs_team
        ]
        latest_by_id = {row[0]: row for row in valid}
        return list(latest_by_id.values()), len(kept) - len(valid)

    def history(self, bronze):
        """Return (id, team, from, to) of each version. Of events with one n, the later counts."""
        teams = {(id, n): team for id, n, team in self.apply_filter(bronze)}
        versions = []
        for (id, n), team in sorted(teams.items()):
            last = versions[-1] if versions and versions[-1][0] == id else None
            if last and last[1] == team:
                continue
            if last:
                last[3] = n
            versions.append([id, team, n, None])
        return [tuple(version) for version in versions]

    def gold(self, copy):
        """Return Gold's rows as (team, n), for rows (id, n, team) of its input."""
        aggregate = {"sum": sum, "max": max}[self.aggregate]
        values_by_team = {}
        for _, n, team in copy:
            values_by_team.setdefault(team, []).append(n)
        return [(team, aggregate(values)) for team, values in values_by_team.items()]
