"""A lock in object storage, which keeps writers on several hosts apart. `tables/lock.py` takes it.

A lease is one small object, and every change of it is a conditional put: a write that succeeds
only if nobody has changed the object since it was read. The holder renews the lease every few
seconds. A waiting writer takes it over once it has seen no renewal for the lease's whole time. It
measures that on its own monotonic clock, so the hosts' clocks need not agree.

A holder that was only paused may wake up after that. `Storage` therefore checks the leases before
it changes a file, and `tables/log/commit_guard.py` makes sure that a late commit to a table fails.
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
_RENEWALS_PER_LEASE = 6
_FIRST_POLL_SECONDS = 0.05
_LONGEST_POLL_SECONDS = 1.0

Revision = dict[str, str]  # an object's ETag or version, which a conditional put compares


class ConditionalStorage(Protocol):
    """The part of `files.Storage` that a lease needs."""

    def read_revision(self, path: str) -> tuple[bytes, Revision] | None:
        """Return an object's content and revision, or None if it does not exist."""

    def write_if(self, path: str, data: bytes, revision: Revision | None) -> bool:
        """Write an object if it has this revision (None: if missing). Return whether it did."""


class LeaseLost(StateError):
    """Another writer has taken over a lease that this one held."""


@dataclass(frozen=True)
class _LeaseRecord:
    """The content of a lease's object, stored as JSON.

    Attributes:
        holder: The random id of the holder, or "" while the lease is free.
        host: The name of the operating system's lock that the holder has on its own machine.
        seconds: How long the lease lasts without a renewal.
        unsettled: The tables with a write that was begun, and not seen to end.
        nonce: A random text that makes each content, and so each ETag, differ from all before it.
    """

    holder: str = ""
    host: str = ""
    seconds: float = LEASE_SECONDS
    unsettled: tuple[str, ...] = ()
    nonce: str = ""


_RECORD_ADAPTER = TypeAdapter(_LeaseRecord)
_held_leases: ContextVar[tuple["Lease", ...]] = ContextVar("held_leases", default=())


def innermost_lease() -> "Lease | None":
    """Return the lease that this thread took last, or None if it holds none.

    Leases are only taken if the checkpoint folder is in object storage. With a local one, the
    result is always None.
    """
    leases = _held_leases.get()
    return leases[-1] if leases else None


def check_leases() -> None:
    """Raise LeaseLost if another writer has taken over any lease that this thread holds."""
    for lease in _held_leases.get():
        lease.check()


def is_lease_held(content: bytes, written_at: float) -> bool:
    """Tell whether a lease's object names a holder that has renewed it lately.

    This trusts the hosts' clocks, so it may only decide whether to wait, and never who may write.
    """
    try:
        record = _RECORD_ADAPTER.validate_json(content)
    except ValidationError:
        return False  # Nobody can take a damaged lease, and a run that tries reports it.
    return bool(record.holder) and time.time() < written_at + record.seconds


class Lease:
    """One writer's hold of a lease.

        with Lease(storage, "s3://lake/checkpoints/orders/lease", host).held():
            ...

    Args:
        storage: Reaches the bucket.
        path: The URL of the lease's object.
        host: Names a lock of the operating system that the caller holds. An earlier holder that
            gave the same name must have died, so its lease is taken at once.

    Attributes:
        holder: The random id of this hold.
        unsettled: The tables with a write that was begun, and not seen to end. They are stored
            with each renewal, so that the next holder can make such a write fail.
    """

    def __init__(self, storage: ConditionalStorage, path: str, host: str) -> None:
        self.path = path
        self.holder = uuid.uuid4().hex
        self.unsettled: frozenset[str] = frozenset()
        self._storage = storage
        self._host = host
        self._seconds = LEASE_SECONDS
        self._update_lock = threading.Lock()
        self._finished = threading.Event()

    @contextmanager
    def held(self) -> Iterator[None]:
        """Wait for the lease, keep renewing it during a block, and then release it.

        Raises:
            LeaseLost: At the end of the block, if another writer took the lease over.
        """
        self._acquire()
        threading.Thread(target=self._keep_renewing, name="lease", daemon=True).start()
        token = _held_leases.set((*_held_leases.get(), self))
        try:
            yield
        finally:
            _held_leases.reset(token)
            self._finished.set()
            # A lost lease is the cause of whatever else failed, so LeaseLost replaces that error.
            self._update(holder="")

    def check(self) -> None:
        """Raise LeaseLost unless the lease is still this holder's."""
        self._read_revision_as_holder()

    def renew(self) -> None:
        """Start the lease's time again, and store `unsettled`. Raises LeaseLost if it is lost."""
        self._update(self.holder)

    def _acquire(self) -> None:
        """Poll until the lease is free, has expired or has a dead holder, and then take it.

        The last holder's `unsettled` tables are taken over too, so that this holder can make the
        unfinished writes to them fail.
        """
        last_revision: Revision | None = None
        unchanged_since = time.monotonic()
        pause = _FIRST_POLL_SECONDS
        while True:
            record, revision = self._read_record()
            if revision != last_revision:
                last_revision = revision
                unchanged_since = time.monotonic()
            has_expired = time.monotonic() - unchanged_since >= record.seconds
            has_dead_holder = record.host == self._host
            if not record.holder or has_dead_holder or has_expired:
                self.unsettled = frozenset(record.unsettled)
                if self._try_write(self._new_record(), revision):
                    return
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_POLL_SECONDS)

    def _keep_renewing(self) -> None:
        """Renew the lease, on a background thread, until it is released or lost."""
        while not self._finished.wait(self._seconds / _RENEWALS_PER_LEASE):
            try:
                self.renew()
            except LeaseLost:
                return  # the holder's next check raises it too
            except EngineError as error:
                logging.getLogger(__name__).warning(
                    "A lease could not be renewed, and is tried again: %s", error
                )

    def _update(self, holder: str) -> None:
        """Rewrite the lease's object: with this holder's id to renew it, or "" to release it.

        Raises:
            LeaseLost: Another writer has taken the lease over.
        """
        with self._update_lock:
            record = replace(self._new_record(), holder=holder)
            while not self._try_write(record, self._read_revision_as_holder()):
                stored_record, _ = self._read_record()
                if stored_record == record:
                    return  # the put landed, and was refused only when the client repeated it

    def _new_record(self) -> _LeaseRecord:
        """Return a record that names this writer as the holder, with a fresh nonce."""
        return _LeaseRecord(
            holder=self.holder,
            host=self._host,
            seconds=self._seconds,
            unsettled=tuple(sorted(self.unsettled)),
            nonce=uuid.uuid4().hex,
        )

    def _read_revision_as_holder(self) -> Revision | None:
        """Return the revision of the lease's object. Raises LeaseLost if it has another holder."""
        record, revision = self._read_record()
        if record.holder != self.holder:
            raise LeaseLost(
                f"Another writer took over the lease {self.path}, "
                f"as this one had not renewed it for {self._seconds:g} seconds. "
                "This one stopped writing. Run it again."
            )
        return revision

    def _read_record(self) -> tuple[_LeaseRecord, Revision | None]:
        """Return the stored record and its revision. A missing object is a free lease."""
        stored = self._storage.read_revision(self.path)
        if stored is None:
            return _LeaseRecord(), None
        content, revision = stored
        try:
            return _RECORD_ADAPTER.validate_json(content), revision
        except ValidationError as error:
            raise StateError(
                f"The lease {self.path} is damaged.\nDelete it while nothing is running."
            ) from error

    def _try_write(self, record: _LeaseRecord, revision: Revision | None) -> bool:
        """Store a record if the lease's object still has this revision. Return whether it did."""
        content = json.dumps(asdict(record)).encode()
        return self._storage.write_if(self.path, content, revision)
