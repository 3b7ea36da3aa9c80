"""What a Silver table must hold under the keys for feeds, in plain Python.

It shares no code with the product. A *cut* is the source and the time of a truncation.
"""

from dataclasses import dataclass, replace

MARKER = "unchanged"  # What a partial update sends for a value that it leaves alone.


@dataclass(frozen=True)
class Event:
    """A record of a feed at the time `at`. `op` is U (upsert), D (delete) or T (truncate)."""

    id: int | None
    at: int
    op: str = "U"
    note: str | None = None
    n: int | None = None
    owner: int | None = None
    lines: tuple | None = None  # of quantities
    source: int = 0


@dataclass
class Version:
    """A key's state in an scd2 table. `until` is None while the version is current."""

    event: Event
    since: int
    until: int | None = None


@dataclass(frozen=True)
class Design:
    """A Silver contract: its strategy, and short names for the features that it turns on."""

    strategy: str
    keys: frozenset

    def expected(self, events, owners):
        """Return the table's rows, and how many events are in quarantine.

        A row is (id, note, n, owner[, quantity][, from, to]). `owners` are the parent table's keys.
        """
        if self.strategy == "full_merge" or "snapshot" in self.keys:
            events = [replace(event, op="U") for event in events]
        cuts = [(event.source, event.at) for event in events if event.op == "T"]
        changes = [event for event in events if event.op != "T"]
        changes.sort(key=lambda event: (event.at, event.source))
        valid = [
            event for event in changes if event.op == "D" or self.is_valid_alone(event, owners)
        ]
        rejected = len(changes) - len(valid)
        if "snapshot" in self.keys:
            moments = {event.at for event in changes}
            spoilt = {event.at for event in changes if event not in valid}
            deletes = list(find_snapshot_deletes(valid, moments, spoilt))
            valid = sorted(valid + deletes, key=lambda event: event.at)
        rows = []
        for id in {event.id for event in valid}:
            key_events = [event for event in valid if event.id == id]
            _, invalid = self.fill_gaps(self.apply_truncations(key_events, cuts))
            rejected += len(invalid)
            # The rejected events must not decide what a truncation deletes, so start again.
            accepted = [event for event in key_events if not _is_among(event, invalid)]
            whole_events, _ = self.fill_gaps(self.apply_truncations(accepted, cuts))
            rows += self.build_rows(whole_events)
        return rows, rejected

    def is_valid_alone(self, event, owners):
        """Tell whether an event passes the rules that need no earlier event of its key."""
        if "reference" in self.keys and event.owner is not None and event.owner not in owners:
            return False
        if "explode" in self.keys and any(quantity < 0 for quantity in event.lines or ()):
            return False
        # A partial update is checked later, when its gaps are filled.
        return "keep" in self.keys or not self.breaks_check(event)

    def breaks_check(self, event):
        return "check" in self.keys and event.n == 0 and event.note == "x"

    def apply_truncations(self, events, cuts):
        """Return one key's events, with a delete where a source truncated the key's row.

        Outside scd2, a key that another source still has loses only the events that were cut.
        """

        def is_cut(event):
            if event.op == "D":
                return False
            return any(source == event.source and at > event.at for source, at in cuts)

        if self.strategy != "scd2" and "sources" in self.keys:
            survivors = [event for event in events if not is_cut(event)]
            if any(event.op != "D" for event in survivors):
                return survivors
        truncations = [Event(None, at, "T", source=source) for source, at in cuts]
        result = []
        for event in sorted([*truncations, *events], key=lambda event: event.at):
            if event.op != "T":
                result.append(event)
            elif result and result[-1].op != "D" and result[-1].source == event.source:
                result.append(Event(result[-1].id, event.at, "D"))
        return result

    def fill_gaps(self, events):
        """Fill the values that one key's partial updates leave out, from the event before.

        Returns the whole events, and the events that break the check once they are whole.
        """
        if "keep" not in self.keys:
            return events, []
        whole_events = []
        invalid = []
        previous = None
        for event in events:
            if event.op == "D":
                whole_events.append(event)
                previous = None
                continue
            kept_values = {}
            for name in ("note", "n", "owner", "lines"):
                if getattr(event, name) in (None, MARKER):
                    kept_values[name] = getattr(previous, name, None)
            whole = replace(event, **kept_values)
            if self.breaks_check(whole):
                invalid.append(event)
            else:
                whole_events.append(whole)
                previous = whole
        return whole_events, invalid

    def build_rows(self, events):
        """Return the rows that one key's events leave: its last state, or every version."""
        if self.strategy != "scd2":
            if not events or events[-1].op == "D":
                return []
            return self.explode(events[-1])
        rows = []
        for version in self.build_versions(events):
            for row in self.explode(version.event):
                rows.append((*row, version.since, version.until))
        return rows

    def build_versions(self, events):
        """Return the versions of one key. Of several events at one time, the last counts."""
        versions = []
        current = None
        for event in {event.at: event for event in events}.values():
            if current and event.op != "D" and self.is_same_version(event, current.event):
                current.event = event
                continue
            if current:
                current.until = event.at
                current = None
            if event.op != "D":
                current = Version(event, event.at)
                versions.append(current)
        return versions

    def is_same_version(self, event, other):
        """Tell whether two events agree in every value whose change starts a new version."""
        if (event.n, event.owner) != (other.n, other.owner):
            return False
        if "track" not in self.keys and event.note != other.note:
            return False
        if "explode" not in self.keys:
            return True
        if "keep" in self.keys:
            return event.lines == other.lines
        return (event.lines or ()) == (other.lines or ())

    def explode(self, event):
        """Return an event's rows: one for each of its lines if the table explodes, else one."""
        row = (event.id, event.note, event.n, event.owner)
        if "explode" not in self.keys:
            return [row]
        return [(*row, quantity) for quantity in event.lines or ()]


def find_snapshot_deletes(valid, moments, spoilt):
    """Yield a delete for each key that a complete snapshot lacks.

    A snapshot deletes nothing if it would delete more than half of the keys, or if its moment is
    among the `spoilt` ones, which have an invalid event.
    """
    alive = set()
    for at in sorted(moments):
        present = {event.id for event in valid if event.at == at}
        missing = alive - present
        if missing and at not in spoilt and len(missing) <= len(alive) / 2:
            yield from (Event(id, at, "D") for id in missing)
            alive = set()
        alive |= present


def _is_among(event, events):
    """Tell whether this very event is in a list. An equal one does not count."""
    return any(event is other for other in events)
