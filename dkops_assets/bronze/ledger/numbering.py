"""Gives deliveries their numbers before they are read, so that one which is refused can be named in a repair."""

from dataclasses import dataclass

from dkops_assets.state.ledger.model import Ledger, Unloaded
from dkops_assets.storage.files import FileInfo


@dataclass
class Numbering:
    """For the files of one load. Numbers give their order, so a file keeps an earlier one only if that order holds."""

    load: int
    today: str
    is_snapshot: bool
    _last: int = 0

    def hold(self, ledger: Ledger, file: FileInfo, digest: str) -> Unloaded:
        """Notes the delivery in the ledger. Its `load` is set if it returns to a place that it once had."""
        name, newest = file.name, ledger.newest(file.name)
        known = ledger.find(name, digest, "held", "refused", "lifted")
        is_newer = known and known.id > (newest.id if newest else 0)
        for other in ledger.unloaded.get(name, ()):
            if other.fate == "held" or (other == known and not other.load):
                ledger.strike(name, other.id)
        if known and known.load and is_newer and not self.is_snapshot and known.date <= self.today:
            return known
        if known and known.load:
            ledger.note(name, known._replace(fate="replaced"))
        is_unchanged = (
            newest and self.is_snapshot and (newest.digest, newest.date) == (digest, self.today)
        )
        id = newest.id if newest and is_unchanged else known.id if known and is_newer else 0
        self._last = id if id > self._last else ledger.new_id()
        record = Unloaded(self._last, "held", digest, file.size, self.today)
        if newest and newest.date == self.today:
            record = record._replace(overwrites=newest.id)
        elif known:  # a file that was refused does not get in by waiting for the next day
            record = record._replace(overwrites=known.overwrites)
        if not newest or newest.id != record.id:
            ledger.note(name, record)
        return record
