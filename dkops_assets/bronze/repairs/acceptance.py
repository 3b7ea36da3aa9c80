"""Lets in a delivery that `expect` has refused. This is the work of `dkops accept`.

No row is written here. The ledger notes the content as *admitted*, and the next load passes it
whatever the limits say. Invalid records and checks are judged as ever.
"""

from collections.abc import Sequence

from dkops_assets.bronze.batch_change import copy_ledger
from dkops_assets.bronze.landing.digests import take_landing_digest
from dkops_assets.bronze.landing.listing import Listing, list_landing
from dkops_assets.bronze.ledger.recovery import recover_ledger
from dkops_assets.errors import ContractError
from dkops_assets.graph.commands import files_command, reload_command, retract_command
from dkops_assets.state.ledger.model import Entry, Ledger, Unloaded
from dkops_assets.state.view import Plan, PlannedWrite, TableView
from dkops_assets.validation.outcome import Remarks


def plan_acceptance(view: TableView[Ledger], numbers: Sequence[int]) -> Plan[Ledger]:
    """Plan to note in the ledger that the next run lets these deliveries in.

    One that is accepted or loaded already is passed over. Accepting one file of a snapshot accepts
    the whole snapshot.

    Raises:
        ContractError: If a number is not that of a delivery which `expect` has refused. None of the
            deliveries is accepted then.
    """
    ingest = view.entity.kind.ingest
    assert ingest
    view = yield from recover_ledger(view, ingest)
    ledger = copy_ledger(view)
    whole_ledger = view.archive.whole(ledger)
    listing = list_landing(view.engine.storage, str(ingest.path), ingest.contract.source)

    labels = []
    accepted = []
    statements = []
    cautions = []
    for number in sorted(set(numbers)):
        name, delivery = _find_delivery(view, whole_ledger, number)
        labels.append(listing.label(name))
        if not _needs_acceptance(view, ledger, delivery):
            continue
        ledger.limits.admitted[number] = ledger.limits.shortfalls[number]
        ledger.limits.acceptances[number] = ledger.limits.shortfalls[number]
        accepted.append(number)
        statements.append(f"Delivery {number} ({listing.label(name)}) was accepted.")
        cautions += _warn_unless_due(view, listing, whole_ledger, name, delivery)
    view = yield PlannedWrite(None, ledger)
    # A run's warnings are what the control table keeps of it.
    yield Remarks(
        warnings=[*statements, *cautions],
        details={"files": labels, "deliveries": accepted, "cautions": cautions},
    )
    return view


def _find_delivery(
    view: TableView[Ledger], ledger: Ledger, number: int
) -> tuple[str, Entry | Unloaded]:
    """Return the delivery with a number, and its file's name. Raise ContractError if none has."""
    for name, entry in ledger.loaded():
        if entry.id == number:
            return name, entry
    for name, records in ledger.unloaded.items():
        for record in records:
            if record.id == number:
                return name, record
    command = files_command(view.engine.project, view.entity)
    raise ContractError(f"{view.entity.name} has no delivery {number}. {command} lists them.")


def _needs_acceptance(view: TableView[Ledger], ledger: Ledger, delivery: Entry | Unloaded) -> bool:
    """Tell whether a limit keeps a delivery out. Raise ContractError if something else does."""
    number = delivery.id
    subject = f"{view.entity.name}: delivery {number}"
    fate = delivery.fate if isinstance(delivery, Unloaded) else None
    if fate == "retracted":
        undo = retract_command(view.engine.project, view.entity, [number], undo=True)
        raise ContractError(f"{subject} was retracted. {undo} lifts that.")
    # A loaded delivery has a shortfall if it is an unchanged file of a refused snapshot.
    if number in ledger.limits.shortfalls:
        return ledger.limits.admitted.get(number) != ledger.limits.shortfalls[number]
    if fate == "refused":
        raise ContractError(
            f'{subject} was not refused by a limit in "expect", and nothing else can be accepted.\n'
            "`dkops run` says what is wrong with it, and how to go on."
        )
    if fate in ("held", "lifted"):
        raise ContractError(f"{subject} has not been refused. `dkops run` judges it.")
    return False


def _warn_unless_due(
    view: TableView[Ledger], listing: Listing, ledger: Ledger, name: str, delivery: Entry | Unloaded
) -> list[str]:
    """Return a warning if a plain run would not load an accepted delivery as it was meant."""
    label = listing.label(name)
    file = next((file for file in listing.files if file.name == name), None)
    if not file or take_landing_digest(view.engine.storage, file, ledger) != delivery.digest:
        return [
            f"Landing no longer has the content of delivery {delivery.id} ({label}). "
            "Other content is judged anew."
        ]
    if not delivery.date:  # This marks a refused reload.
        command = reload_command(view.engine.project, view.entity, name)
        return [f"{label} was refused in a reload. {command} puts it in place of the earlier rows."]
    return []
