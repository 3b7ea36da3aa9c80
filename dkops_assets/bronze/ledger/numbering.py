"""Gives deliveries their numbers before they are judged, so that a refused one can be retracted.

A load first notes each file in the ledger as a "held" delivery. Content that was seen before, and
was held, "refused", or "lifted" (retracted and let in again), gets its earlier number where it can.
"""

from dataclasses import dataclass

from dkops_assets.state.ledger.model import Entry, Ledger, Unloaded
from dkops_assets.storage.files import FileInfo


@dataclass
class DeliveryNumbering:
    """Numbers the files of one load, in their order of arrival.

    Silver orders a load's deliveries by their numbers. So a file keeps an earlier number only if
    that is higher than the number of the file before it.

    Attributes:
        load: The number of the load, which is that of its first batch.
        today: The run's date, as ISO text.
        is_snapshot: Whether the files are one snapshot.
    """

    load: int
    today: str
    is_snapshot: bool
    _last_number: int = 0

    def hold_delivery(self, ledger: Ledger, file: FileInfo, digest: str) -> Unloaded:
        """Give a file's content a delivery number, and note it in the ledger as about to load.

        Args:
            ledger: Is changed in place.
            digest: The hash of the file's content.

        Returns:
            The delivery's record. Its `load` is 0, unless its retraction was lifted and it returns
            to the place in the order of arrival that it once had.
        """
        name = file.name
        newest = ledger.newest(name)
        seen_before = ledger.find(name, digest, "held", "refused", "lifted")
        _drop_earlier_attempts(ledger, name, seen_before)

        # Content that has a `load` was in the table once, until it was retracted.
        if seen_before and seen_before.load:
            may_return = not self.is_snapshot and seen_before.date <= self.today
            if may_return and _came_after(seen_before, newest):
                return seen_before
            ledger.note(name, seen_before._replace(fate="replaced"))

        earlier_number = self._find_earlier_number(newest, seen_before, digest)
        if earlier_number > self._last_number:
            self._last_number = earlier_number
        else:
            self._last_number = ledger.new_id()

        record = Unloaded(self._last_number, "held", digest, file.size, self.today)
        if newest and newest.date == self.today:
            record = record._replace(overwrites=newest.id)
        elif seen_before:
            # An overwrite that was refused does not get in by waiting for the next day.
            record = record._replace(overwrites=seen_before.overwrites)
        is_in_table_already = newest is not None and newest.id == record.id
        if not is_in_table_already:
            ledger.note(name, record)
        return record

    def _find_earlier_number(
        self, newest: Entry | None, seen_before: Unloaded | None, digest: str
    ) -> int:
        """Return the number that this content had before and may keep, or 0 if it has none.

        `newest` is the file's last delivery in the table. An unchanged file keeps that number when
        its snapshot is loaded again on the same day.
        """
        if newest and self.is_snapshot and newest.digest == digest and newest.date == self.today:
            return newest.id
        if seen_before and _came_after(seen_before, newest):
            return seen_before.id
        return 0


def _came_after(record: Unloaded, newest: Entry | None) -> bool:
    """Tell whether an unloaded delivery is later than its file's last one in the table, if any."""
    newest_number = newest.id if newest else 0
    return record.id > newest_number


def _drop_earlier_attempts(ledger: Ledger, name: str, seen_before: Unloaded | None) -> None:
    """Remove a file's records that the new one takes over from.

    Those are the records that a dead run left as held, and `seen_before`, the earlier record of
    the same content, unless that content was once in the table.
    """
    for record in ledger.unloaded.get(name, ()):
        if record.fate == "held" or (record == seen_before and not record.load):
            ledger.drop_unloaded(name, record.id)
