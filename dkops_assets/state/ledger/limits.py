"""The ledger's memory of what the limits of `expect` have refused, and of what may pass them.

An *arrival* is what a limit judges by itself: one delivery, or all the files of one snapshot. Its
*content* is a fingerprint of its files, which `identify_content` gives.
"""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple


class ArrivalSize(NamedTuple):
    """How many rows an arrival gave the table. It is stored as a list, so the order is fixed.

    Attributes:
        number: The delivery's number, or the snapshot's load.
        day: The day that it is for, as ISO text. Empty if that is not known.
    """

    number: int
    day: str
    rows: int


@dataclass
class LimitNotes:
    """What a ledger notes for the limits. The dictionaries of content are by a delivery's number.

    Attributes:
        sizes: Those of recent arrivals, oldest first, for `expect.usual_rows`.
        shortfalls: The content that a limit has refused.
        messages: By a check's name, its message in that refusal, until a load succeeds.
        admitted: The content that may pass the limits once, as it was accepted or loaded before.
        acceptances: All content that `dkops accept` has ever let in.
    """

    sizes: list[ArrivalSize] = field(default_factory=list)
    shortfalls: dict[int, str] = field(default_factory=dict)
    messages: dict[str, str] = field(default_factory=dict)
    admitted: dict[int, str] = field(default_factory=dict)
    acceptances: dict[int, str] = field(default_factory=dict)

    def copy(self) -> "LimitNotes":
        """Return a copy that can be changed."""
        return LimitNotes(**{name: value.copy() for name, value in vars(self).items()})

    def use_admission(self, content: str, numbers: Collection[int], taken: Collection[int]) -> bool:
        """Tell whether an arrival is admitted, and if so, use that up.

        An admission serves one arrival, so that accepting an empty file does not accept the next.
        It follows its content to a new number, which a file gets if it is renamed or overtaken.

        Args:
            numbers: Those of the arrival's deliveries.
            taken: Those of all deliveries in the batch, whose admissions are their own.
        """
        matching = [number for number, admitted in self.admitted.items() if admitted == content]
        own = [number for number in matching if number in numbers]
        spare = [number for number in matching if number not in taken]
        used = own or spare[:1]
        for number in used:
            del self.admitted[number]
        if any(self.acceptances.get(number) == content for number in used):
            self.acceptances |= dict.fromkeys(numbers, content)
        return bool(used)

    def forget_settled(self, unsettled: Collection[int]) -> None:
        """Forget the last refusal, as a load has succeeded, but for the `unsettled` deliveries."""
        self.messages = {}
        self.shortfalls = _keep_numbers(self.shortfalls, unsettled)
        self.admitted = _keep_numbers(self.admitted, unsettled)


def _keep_numbers(by_number: dict[int, str], numbers: Collection[int]) -> dict[int, str]:
    return {number: value for number, value in by_number.items() if number in numbers}
