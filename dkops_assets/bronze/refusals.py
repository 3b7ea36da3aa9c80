"""Notes in the ledger which deliveries of a refused batch are at fault, and says how to go on.

`batch_load` calls these once a batch has raised its error, so that the message can name the
deliveries by number.
"""

from dkops_assets.bronze.delivery import Refusal, Shortfall
from dkops_assets.bronze.landing.listing import Listing
from dkops_assets.bronze.landing.skipped_files import MAX_LISTED_NAMES
from dkops_assets.bronze.staging.files import StagedBatch
from dkops_assets.errors import DataError
from dkops_assets.graph.commands import accept_command, retraction_advice
from dkops_assets.state.ledger.model import Entry, Ledger, Unloaded
from dkops_assets.state.view import TableView


def find_files_at_fault(error: DataError, listing: Listing, batch: StagedBatch) -> list[int]:
    """Return the positions in the batch of the files that an error names.

    If it names none, as for a repeated key, any file may be at fault, and all are returned.
    """
    labels = error.files if isinstance(error, Refusal) else ()
    named = [index for index, file in enumerate(batch.files) if listing.label(file.name) in labels]
    return named or list(range(len(batch.files)))


def mark_as_refused(ledger: Ledger, name: str, record: Unloaded) -> None:
    """Note that a held delivery was refused.

    An unchanged file of a snapshot has no held record, as its delivery is in the table already.
    That delivery stays as it is.
    """
    if record in ledger.unloaded.get(name, ()):
        ledger.note(name, record._replace(fate="refused"))


def note_refused_reload(ledger: Ledger, name: str, entry: Entry) -> int:
    """Note new content that a reload refused as a delivery of its own, and return its number.

    Retracting that number then costs none of the rows that the file gave before. The empty date
    marks the record as a refused reload.
    """
    record = ledger.find(name, entry.digest, "refused")
    if not record:
        record = Unloaded(ledger.new_id(), "refused", entry.digest, entry.size, date="")
    ledger.note(name, record)
    return record.id


def note_shortfall(ledger: Ledger, error: DataError, label: str, number: int) -> None:
    """Note what `dkops accept` would let in for a refused delivery, if `expect` refused it."""
    if isinstance(error, Shortfall):
        ledger.limits.shortfalls[number] = error.contents[label]
        ledger.limits.messages = {check.name: check.message for check in error.checks}
    elif number not in ledger.limits.admitted:
        ledger.limits.shortfalls.pop(number, None)


def add_ways_out(view: TableView[Ledger], error: DataError, numbers: list[int]) -> DataError:
    """Return the error with the commands that accept these deliveries, if one can, or retract."""
    project = view.engine.project
    named_numbers = numbers[-MAX_LISTED_NAMES:]
    lines = [str(error)]
    if isinstance(error, Shortfall):
        command = accept_command(project, view.entity, named_numbers)
        lines.append(f"To let it in as it is, run {command}.")
    are_at_fault = isinstance(error, Refusal) and bool(error.files)
    lines.append(retraction_advice(project, view.entity, named_numbers, are_at_fault))
    return DataError("\n".join(lines), error.checks)
