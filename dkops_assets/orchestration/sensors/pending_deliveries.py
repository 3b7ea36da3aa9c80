"""Decides when a source has a new delivery, and which sources to run next.

This is plain data, which the landing and delivery sensors keep in their cursors by field name.
A source is a feed or a table that changes outside our runs. Its token is a text that changes with
its content. Its level is a text that changes with each recorded delivery. Our own tables
are treated in the same way: each has a token too, and each reader a level.
"""

from dataclasses import dataclass, field, fields
from typing import Any

# A file that changed more recently than this may still be growing, and is left for later.
SETTLE_SECONDS = 5
# A source that never holds still, such as a busy topic, counts as delivered after this long.
RESTLESS_SECONDS = 60

_FIRST_RETRY_SECONDS = 30
_LONGEST_RETRY_SECONDS = 3600
_MOST_DOUBLINGS = 16


@dataclass
class SourceWatch:
    """What the landing sensor knows of one source.

    Attributes:
        seen: The source's token at the last look. None if it was empty.
        changed_at: The time of the first change that is not recorded as a delivery yet.
        doubted_at: When one of our tables was found lost or replaced. A materialization from before
            then is out of date, whichever version it names.
    """

    seen: str | None = None
    changed_at: float | None = None
    doubted_at: float = 0

    def observe(self, token: str | None, now: float, patience: float = RESTLESS_SECONDS) -> bool:
        """Take note of a source's token, and return whether to record a delivery now.

        A delivery is recorded when a source has changed and then holds still. A source that
        changes and changes back counts too, because a run may have seen it in between.

        Args:
            token: The source's token now. None if it is empty.
            now: The time, in seconds.
            patience: The seconds after which a source that keeps changing is recorded anyway.
        """
        holds_still = token == self.seen
        self.seen = token
        if not holds_still and self.changed_at is None:
            self.changed_at = now
        if token is None or self.changed_at is None:
            return False
        if not holds_still and now - self.changed_at < patience:
            return False
        self.changed_at = None
        return True

    def postpone(self, changed_at: float) -> None:
        """Note that the change which `observe` has just reported could not be recorded yet."""
        self.changed_at = changed_at


@dataclass
class SourceProgress:
    """What the delivery sensor knows of one source.

    Attributes:
        handled: The level that last reached everything downstream.
        tried: The level, and the version of the contracts, of the last run that failed.
        failures: How many runs have failed in a row.
        retry_at: When to try again if neither the level nor the contracts change.
        held_up: Its last run stopped short because another source's flow failed.
    """

    handled: str | None = None
    tried: str | None = None
    failures: int = 0
    retry_at: float = 0
    held_up: bool = False


@dataclass
class PendingDeliveries:
    """The progress of each source, by its name."""

    sources: dict[str, SourceProgress] = field(default_factory=dict)

    def find_due(self, levels: dict[str, str], contracts: str, now: float) -> dict[str, str]:
        """Return the level of each source that the next run should handle.

        A source that failed waits for its retry, unless its level or the contracts have changed.

        Args:
            levels: The current level of each source.
            contracts: A text that changes whenever a contract does.
            now: The time, in seconds.
        """
        due = {}
        for name, level in levels.items():
            if self.is_due(name, level, contracts, now):
                due[name] = level
        # A source that was held up gets a run without the failing ones, or they could starve it.
        if any(self.sources[name].held_up for name in due):
            return {name: level for name, level in due.items() if not self.sources[name].failures}
        return due

    def is_due(self, name: str, level: str, contracts: str, now: float) -> bool:
        """Tell whether a source has an unhandled level or a failure, and waits for no retry."""
        source = self.sources.setdefault(name, SourceProgress())
        if level == source.handled and not source.failures:
            return False
        return source.tried != f"{level} {contracts}" or now >= source.retry_at

    def has_failed_at(self, name: str, level: str) -> bool:
        """Tell whether the last failure of a source was one at this level."""
        return (self.sources[name].tried or "").startswith(f"{level} ")

    def ignore_new_downstream(self, name: str, level: str) -> None:
        """Count a level as handled if its delivery is, and only what is downstream has changed.

        A source's level has two words: the delivery, and a digest of what is downstream.
        """
        source = self.sources[name]
        if source.handled and source.handled.split()[0] == level.split()[0]:
            source.handled = level

    def record_success(self, name: str, level: str) -> None:
        """Note that a run has handled this level of a source, and forget its failures."""
        self.sources[name] = SourceProgress(handled=level)

    def record_held_up(self, name: str) -> None:
        """Note that a source's run stopped short through no fault of its own. It stays due."""
        self.sources[name] = SourceProgress(handled=self.sources[name].handled, held_up=True)

    def record_failure(self, name: str, level: str, contracts: str, now: float) -> None:
        """Note that a source's run failed, and double the wait before the next, up to an hour.

        Args:
            name: The source.
            level: The level that the run was to handle.
            contracts: The version of the contracts under which it ran.
            now: The time, in seconds.
        """
        source = self.sources[name]
        doublings = min(source.failures, _MOST_DOUBLINGS)
        wait = min(_FIRST_RETRY_SECONDS * 2**doublings, _LONGEST_RETRY_SECONDS)
        self.sources[name] = SourceProgress(
            handled=source.handled,
            tried=f"{level} {contracts}",
            failures=source.failures + 1,
            retry_at=now + wait,
        )


def to_stored_fields(state: SourceWatch | SourceProgress) -> dict[str, Any]:
    """Return the fields that differ from their defaults. Dagster stores a cursor with each tick."""
    values = {item.name: (getattr(state, item.name), item.default) for item in fields(state)}
    return {name: value for name, (value, default) in values.items() if value != default}
