"""What a Silver table must hold under the keys for feeds, in plain Python.

It shares no code with the product.
"""

from dataclasses import dataclass, replace

MARKER = "unchanged"


@dataclass(frozen=True)
class Event:
    id: int | None
    at: int
    op: str = "U"
    note: str | None = None
    n: int | None = None
    owner: int | None = None
    lines: tuple | None = None  # of quantities
    source: int = 0


@dataclass(frozen=True)
class Design:
    strategy: str
    keys: frozenset

    def expected(self, events, owners):
        """Return the table's rows, and how many events are in quarantine.

        A row is (id, note, n, owner[, quantity][, from, to]).
        """
        events = [
            e
            if self.strategy != "full_merge" and "snapshot" not in self.keys
            else replace(e, op="U")
            for e in events
        ]
        cuts = [(e.source, e.at) for e in events if e.op == "T"]
        changes = sorted((e for e in events if e.op != "T"), key=lambda e: (e.at, e.source))
        valid = [e for e in changes if e.op == "D" or self.is_valid_alone(e, owners)]
        if "snapshot" in self.keys:
            spoilt = {e.at for e in changes if e not in valid}
            valid = sorted(
                [*valid, *snapshot_deletes(valid, {e.at for e in changes}, spoilt)],
                key=lambda e: e.at,
            )
        rows, rejected = (
            [],
            sum(e.op != "D" and not self.is_valid_alone(e, owners) for e in changes),
        )
        for id in {e.id for e in valid}:
            own = [e for e in valid if e.id == id]
            invalid = self.filled(self.truncated(own, cuts))[1]
            rejected += len(invalid)
            rows += self.rows(
                self.filled(
                    self.truncated([e for e in own if not any(e is i for i in invalid)], cuts)
                )[0]
            )
        return rows, rejected

    def is_valid_alone(self, event, owners):
        is_orphan = (
            "reference" in self.keys and event.owner is not None and event.owner not in owners
        )
        has_bad_line = "explode" in self.keys and any(
            quantity < 0 for quantity in event.lines or ()
        )
        return not (
            is_orphan or has_bad_line or ("keep" not in self.keys and self.breaks_check(event))
        )

    def breaks_check(self, event):
        return "check" in self.keys and event.n == 0 and event.note == "x"

    def truncated(self, events, cuts):
        def is_cut(event):
            return event.op != "D" and any(
                source == event.source and at > event.at for source, at in cuts
            )

        if (
            self.strategy != "scd2"
            and "sources" in self.keys
            and any(e.op != "D" and not is_cut(e) for e in events)
        ):
            return [e for e in events if not is_cut(e)]
        timeline = sorted(
            [*(Event(None, at, "T", source=source) for source, at in cuts), *events],
            key=lambda e: e.at,
        )
        found = []
        for event in timeline:
            if event.op != "T":
                found.append(event)
            elif found and found[-1].op != "D" and found[-1].source == event.source:
                found.append(Event(found[-1].id, event.at, "D"))
        return found

    def filled(self, events):
        if "keep" not in self.keys:
            return events, []
        found, invalid, last = [], [], None
        for event in events:
            values = {name: getattr(event, name) for name in ("note", "n", "owner", "lines")}
            kept = {
                name: getattr(last, name, None)
                for name, value in values.items()
                if value in (None, MARKER)
            }
            if event.op == "D":
                found.append(event)
                last = None
            elif self.breaks_check(whole := replace(event, **kept)):
                invalid.append(event)
            else:
                found.append(last := whole)
        return found, invalid

    def rows(self, events):
        if self.strategy != "scd2":
            return self.lines(events[-1]) if events and events[-1].op != "D" else []
        versions = []
        for event in {e.at: e for e in events}.values():
            current = versions[-1] if versions and versions[-1][2] is None else None
            if current and event.op != "D" and self.tracked(event) == self.tracked(current[0]):
                current[0] = event
                continue
            if current:
                current[2] = event.at
            versions += [] if event.op == "D" else [[event, event.at, None]]
        return [
            (*row, since, until) for event, since, until in versions for row in self.lines(event)
        ]

    def tracked(self, event):
        lines = event.lines if "keep" in self.keys else event.lines or ()
        return (
            "track" in self.keys or event.note,
            event.n,
            event.owner,
            "explode" in self.keys and lines,
        )

    def lines(self, event):
        row = (event.id, event.note, event.n, event.owner)
        return (
            [(*row, quantity) for quantity in event.lines or ()]
            if "explode" in self.keys
            else [row]
        )


def snapshot_deletes(valid, moments, spoilt):
    alive = set()
    for at in sorted(moments):
        present = {e.id for e in valid if e.at == at}
        if (going := alive - present) and at not in spoilt and len(going) <= len(alive) / 2:
            yield from (Event(id, at, "D") for id in going)
            alive = set()
        alive |= present
