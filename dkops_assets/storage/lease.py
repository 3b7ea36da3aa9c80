"""A lock in object storage, which keeps writers on several hosts apart. `tables/lock.py` takes it.

A lease is one small object, and every change of it is a conditional put. Its holder renews it every few seconds. A
writer that waits takes it over once it has seen no renewal for the lease's whole time. It measures that on its own
monotonic clock, so the hosts' clocks need not agree.

A holder that was only paused may wake up after that. `Storage` therefore checks the leases before it changes a file,
and `tables/log/commit_guard.py` makes sure that a late commit to a table fails.
"""

import json
import logging
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import asdict, dataclass, replace
from typing import Protocol

from pydantic import TypeAdapter, ValidationError

from dkops_assets.errors import EngineError, StateError

LEASE_SECONDS = 30.0
_RENEWALS_IN_A_LEASE = 6
_LONGEST_POLL_SECONDS = 1.0

Revision = dict[str, str]  # what a store needs to tell one content of an object from the next


class ConditionalStorage(Protocol):
    def read_revision(self, path: str) -> tuple[bytes, Revision] | None: ...

    def write_if(self, path: str, data: bytes, revision: Revision | None) -> bool: ...


class LeaseLost(StateError):
    """Another writer has taken over a lease that this one held."""


@dataclass(frozen=True)
class _Record:
    holder: str = ""  # empty while the lease is free
    host: str = ""
    seconds: float = LEASE_SECONDS
    unsettled: tuple[str, ...] = ()  # tables with a write that was begun, and not seen to end
    nonce: str = ""  # makes each content differ from all before it


_held: ContextVar[tuple["Lease", ...]] = ContextVar("held_leases", default=())


def innermost_lease() -> "Lease | None":
    """Return the lease that this thread took last, or None if it holds none."""
    leases = _held.get()
    return leases[-1] if leases else None


def check_leases() -> None:
    """Raise LeaseLost if another writer has taken over any lease that this thread holds."""
    for lease in _held.get():
        lease.check()


class Lease:
    """One hold of the lease at `path`.

    Args:
        storage: Reaches the bucket.
        path: The lease's object.
        host: Names a lock of the operating system that the caller holds. A holder that gave the same name has died,
            so its lease is taken at once.
    """

    def __init__(self, storage: ConditionalStorage, path: str, host: str) -> None:
        self.path = path
        self.holder = uuid.uuid4().hex
        self.unsettled: frozenset[str] = (
            frozenset()
        )  # stored with each renewal, and passed on to the next holder
        self._storage = storage
        self._host = host
        self._seconds = LEASE_SECONDS
        self._updating = threading.Lock()
        self._finished = threading.Event()

    @contextmanager
    def held(self) -> Iterator[None]:
        """Wait for the lease, and keep it for a block. Raises LeaseLost at the end if it was taken over."""
        self._acquire()
        threading.Thread(target=self._keep_renewing, name="lease", daemon=True).start()
        token = _held.set((*_held.get(), self))
        try:
            yield
        finally:
            _held.reset(token)
            self._finished.set()
            # If the lease was lost, that is the cause of whatever else failed, so this error takes its place.
            self._update(holder="")

    def check(self) -> None:
        """Raise LeaseLost unless the lease is still this holder's."""
        self._own_revision()

    def renew(self) -> None:
        """Start the lease's time again, and store `unsettled`. Raises LeaseLost if it was taken over."""
        self._update(self.holder)

    def _acquire(self) -> None:
        seen: Revision | None = None
        seen_since = time.monotonic()
        pause = 0.05
        while True:
            record, revision = self._read()
            if revision != seen:
                seen, seen_since = revision, time.monotonic()
            has_expired = time.monotonic() - seen_since >= record.seconds
            if not record.holder or record.host == self._host or has_expired:
                self.unsettled = frozenset(record.unsettled)
                if self._write(self._own_record(), revision):
                    return
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_POLL_SECONDS)

    def _keep_renewing(self) -> None:
        while not self._finished.wait(self._seconds / _RENEWALS_IN_A_LEASE):
            try:
                self.renew()
            except LeaseLost:
                return  # the holder's next check raises it too
            except EngineError as error:
                logging.getLogger(__name__).warning(
                    "A lease could not be renewed, and is tried again: %s", error
                )

    def _update(self, holder: str) -> None:
        with self._updating:
            record = replace(self._own_record(), holder=holder)
            while not self._write(record, self._own_revision()):
                if self._read()[0] == record:
                    return  # the put landed, and was refused when the client repeated it

    def _own_record(self) -> _Record:
        return _Record(
            self.holder, self._host, self._seconds, tuple(sorted(self.unsettled)), uuid.uuid4().hex
        )

    def _own_revision(self) -> Revision | None:
        record, revision = self._read()
        if record.holder != self.holder:
            raise LeaseLost(
                f"Another writer took over the lease {self.path}, as this one had not renewed it for "
                f"{self._seconds:g} seconds. This one stopped writing. Run it again."
            )
        return revision

    def _read(self) -> tuple[_Record, Revision | None]:
        found = self._storage.read_revision(self.path)
        if found is None:
            return _Record(), None
        content, revision = found
        try:
            return _RECORD.validate_json(content), revision
        except ValidationError as error:
            raise StateError(
                f"The lease {self.path} is damaged.\nDelete it while nothing is running."
            ) from error

    def _write(self, record: _Record, revision: Revision | None) -> bool:
        return self._storage.write_if(self.path, json.dumps(asdict(record)).encode(), revision)


_RECORD = TypeAdapter(_Record)
