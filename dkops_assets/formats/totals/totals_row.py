"""Leaves out a file's last row if it is labelled as a total, and its numbers are the columns' sums.

`staging` reads through `TotalsFilter`. Nothing is added up unless the last row has a label, so an
ordinary file costs one look at the last row of each batch. A file that does end with a label is
read once more, for the sums.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto

from dkops_assets.formats.limits import list_names
from dkops_assets.formats.plan import ReadingPlan
from dkops_assets.formats.records import Records
from dkops_assets.formats.totals.labels import Label
from dkops_assets.formats.totals.last_row import LastRow
from dkops_assets.formats.totals.tally import Comparison, Tally

_MOST_SHIFTS = 8  # Each shift of a short row's cells that is tried costs a pass over the file.
UNCHECKABLE_TOTALS = (
    "the last row seems to hold totals, which cannot be checked while other records are invalid"
)

# Starts a pass over a file's records. It takes the list to which the reader adds its warnings.
ReadBatches = Callable[[list[str]], Iterable[Records]]


class _Outcome(Enum):
    """What becomes of a last row that has a label."""

    RECORD = auto()
    TOTALS = auto()
    INVALID = auto()


@dataclass(frozen=True)
class _Verdict:
    """What becomes of a last row that has a label, and what the run says of that, if anything."""

    outcome: _Outcome
    note: str | None = None


class TotalsFilter:
    """Gives the records of one file, or one member of an archive, without its row of totals.

        batches = TotalsFilter(partial(file_format.read, content, plan, scratch), plan).read(notes)

    Args:
        read_batches: A function that starts a pass over all of the file's rows.
        plan: What the contracts say of the file.
    """

    def __init__(self, read_batches: ReadBatches, plan: ReadingPlan) -> None:
        self._read_batches = read_batches
        self._plan = plan
        self._verdict: _Verdict | None = None  # kept for a second pass

    @property
    def has_found_totals(self) -> bool:
        """Whether a pass has left out the last row."""
        return self._verdict is not None and self._verdict.outcome is _Outcome.TOTALS

    def read(self, notes: list[str]) -> Iterator[Records]:
        """Yield the file's records in batches, and add what is to be said of the file to `notes`.

        A batch that ends with a label is held back until it is known whether later rows follow.
        Batches may come out of order, so the records' numbers decide which row is the last.
        """
        held: Records | None = None
        highest_number = -1
        for batch in self._read_batches(notes):
            if len(batch) and batch.numbers[-1] > highest_number:
                highest_number = batch.numbers[-1]
                if held:
                    yield held
                held = None
                if LastRow(batch).label:
                    held = batch
                    continue
            yield batch
        if held:
            yield from self._settle_last_batch(held, notes)

    def _settle_last_batch(self, batch: Records, notes: list[str]) -> Iterator[Records]:
        """Yield the batch whose labelled row ends the file, with or without that row."""
        row = LastRow(batch)
        if not self._verdict:
            self._verdict = self._judge(row)
        if self._verdict.note:
            notes.append(self._verdict.note)
        if self._verdict.outcome is _Outcome.RECORD:
            yield batch
            return
        if batch.short_last_row:
            notes[:] = [note for note in notes if note != batch.short_last_row.warning]
        if len(batch) > 1:
            yield batch.without_last()
        if self._verdict.outcome is _Outcome.INVALID:
            yield row.build_invalid_record(UNCHECKABLE_TOTALS)

    def _judge(self, row: LastRow) -> _Verdict:
        """Decide what a labelled last row is, by adding up the records above it.

        A short row may lack cells in its middle, as `TOTAL,30` does under `sku,site,units`. So as
        long as its numbers stand under columns that have none, they are moved to the right.
        """
        if row.number < 2:
            return _Verdict(_Outcome.RECORD)
        for shift in range(min(row.missing_cells, _MOST_SHIFTS) + 1):
            tally = Tally(row.shift_cells(shift), self._plan)
            if not tally.stated_cells:
                break
            for batch in self._read_records_above(row):
                tally.add(batch)
            comparisons = tally.compare()
            if any(comparison.column.magnitude for comparison in comparisons.values()):
                return _decide(row, tally, comparisons)
        return _Verdict(_Outcome.RECORD)

    def _read_records_above(self, row: LastRow) -> Iterator[Records]:
        """Yield every record but the last. A file of one batch is not read again for that."""
        batches: Iterable[Records] = [row.batch]
        if len(row.batch) <= row.number:
            batches = self._read_batches([])
        for batch in batches:
            if len(batch) and batch.numbers[-1] == row.number:
                batch = batch.without_last()
            if len(batch):
                yield batch


def _decide(row: LastRow, tally: Tally, comparisons: dict[str, Comparison]) -> _Verdict:
    """Return what a labelled last row is, given its numbers and the sums of their columns."""
    evidence = [name for name, comparison in comparisons.items() if comparison.is_evidence]
    mismatches = [name for name, comparison in comparisons.items() if not comparison.is_match]
    if tally.is_label_in_every_record:
        return _Verdict(_Outcome.RECORD)
    may_be_a_name = row.label is Label.LOOSE and tally.has_text_of_its_own
    if may_be_a_name:
        if evidence and not mismatches:
            return _keep_with_warning("it also has text of its own")
        return _Verdict(_Outcome.RECORD)

    if mismatches:
        if all(tally.may_explain(name, comparisons[name]) for name in mismatches):
            # A company named Total may well be larger than the others, so more must speak for it.
            fits = all(tally.fits_in_unreadable(comparisons[name]) for name in mismatches)
            if (evidence or row.has_gaps or fits) and not tally.has_text_of_its_own:
                return _Verdict(_Outcome.INVALID)
            return _keep_with_warning("it exceeds the sums of the valid records")
        if evidence or any(comparisons[name].is_rounded_sum for name in mismatches):
            return _keep_with_warning(f"it does not have the sum of {list_names(mismatches)}")
        return _Verdict(_Outcome.RECORD)

    if not evidence or row.number - tally.unreadable < 2:
        return _Verdict(_Outcome.RECORD)
    # The third record of a list has the id 3, which happens to be 1 + 2.
    if all(comparisons[name].stated == 3 and row.has_label_after(name) for name in evidence):
        return _keep_with_warning("its only number may be an id")
    return _Verdict(
        _Outcome.TOTALS,
        f"the last row holds totals, which matched the sums of {list_names(evidence)}. "
        "It was not loaded as a record.",
    )


def _keep_with_warning(reason: str) -> _Verdict:
    """Return the verdict for a row that is a record by the rules, but comes close to a total."""
    return _Verdict(
        _Outcome.RECORD,
        f"the last row is labelled as a total, but {reason}, so it was read as a record. "
        "If it is none, describe it in source.trailer, or drop it with a filter.",
    )
