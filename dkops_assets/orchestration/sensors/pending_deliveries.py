"""Decides which sources to run next. Plain data: the sensors keep it in their cursors."""

from dataclasses import dataclass, field

SETTLE_SECONDS = 5
RESTLESS_SECONDS = 60
_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 30, 3600


@dataclass
class Watch:
    """What the landing sensor knows of one source."""

    seen: str | None = None
    changed_at: float | None = None  # of the first change that is not recorded yet

    def observe(self, token: str | None, now: float, patience: float = RESTLESS_SECONDS) -> bool:
        """Whether to record a delivery: when the source holds still, or has not for a minute, as a busy topic.

        A source that changes and changes back counts too, as a run may have seen it in between.
        """
        still, self.seen = token == self.seen, token
        if not still and self.changed_at is None:
            self.changed_at = now
        if (
            token is None
            or self.changed_at is None
            or not (still or now - self.changed_at >= patience)
        ):
            return False
        self.changed_at = None
        return True


@dataclass
class Feed:
    """What the delivery sensor knows of one source. A level is a text that changes with each delivery."""

    handled: str | None = None  # the level that last reached everything downstream
    tried: str | None = None  # the level and contracts of the last run that failed
    failures: int = 0
    retry_at: float = 0
    held_up: bool = False  # its last run stopped short for another feed's fault


@dataclass
class Deliveries:
    feeds: dict[str, Feed] = field(default_factory=dict)

    def due(self, levels: dict[str, str], contracts: str, now: float) -> dict[str, str]:
        due = {}
        for name, level in levels.items():
            feed = self.feeds.setdefault(name, Feed())
            changed = feed.tried != f"{level} {contracts}"
            if level != feed.handled and (changed or now >= feed.retry_at):
                due[name] = level
        if any(self.feeds[name].held_up for name in due):
            return {name: level for name, level in due.items() if not self.feeds[name].failures}
        return due

    def succeeded(self, name: str, level: str) -> None:
        self.feeds[name] = Feed(handled=level)

    def held_up(self, name: str) -> None:
        self.feeds[name] = Feed(handled=self.feeds[name].handled, held_up=True)

    def failed(self, name: str, level: str, contracts: str, now: float) -> None:
        feed = self.feeds[name]
        wait = min(_FIRST_RETRY_SECONDS * 2 ** min(feed.failures, 16), _LONGEST_RETRY_SECONDS)
        self.feeds[name] = Feed(feed.handled, f"{level} {contracts}", feed.failures + 1, now + wait)
