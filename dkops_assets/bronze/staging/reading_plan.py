"""Puts what `formats` needs to know of a Bronze table's contracts into a plan."""

from collections.abc import Sequence

from dkops_assets.bronze.staging.columns import list_known_columns, list_source_schema_columns
from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.contracts.models.table import Column
from dkops_assets.formats.plan import ReadingPlan
from dkops_assets.state.ledger.model import Ledger
from dkops_assets.state.view import TableView


def plan_reading(
    view: TableView[Ledger],
    contract: IngestionContract,
    columns: Sequence[Column] | None = None,
    in_folders: frozenset[str] = frozenset(),
) -> ReadingPlan:
    """Return the plan for reading a delivery.

    Args:
        view: The table.
        contract: Its ingestion contract.
        columns: The columns to fill, once the delivery has shown them. Without them, the plan fills
            those whose type is known, and asks for the shapes of the other fields if any could
            become a column.
        in_folders: The keys of the `key=value` folders that the delivery's files lie in, without
            case or punctuation.
    """
    table = view.entity.table
    known = list_known_columns(table, contract, view.table)
    # A bare column is declared as just STRUCT, ARRAY or MAP, and gets its shape from the files.
    has_bare_column = any(column.data_type.is_bare for column in known)
    may_gain_columns = table.is_flag_set("merge_schema") or has_bare_column
    filled = columns
    if filled is None:
        filled = [column for column in known if not column.data_type.is_bare]
    hidden = view.engine.privacy.hidden(view.entity)
    partitions = {name.lower() for name in table.partitions}
    has_quarantining_check = any(check.on_failure == "quarantine" for check in table.row_checks)
    has_required_default = any(
        column.default is not None and not column.nullable for column in filled
    )
    # A check, or a default that gives null, may reject a record after staging. The quarantine then
    # needs the record's text.
    may_reject_later = has_quarantining_check or (
        has_required_default and contract.invalid_action != "fail"
    )
    return ReadingPlan(
        source=contract.source,
        columns=tuple(filled),
        expected=(*known, *list_source_schema_columns(known, contract.source)),
        time_zone=view.engine.settings.project.timezone,
        partitions=frozenset(column.name for column in filled if column.name.lower() in partitions),
        hidden=frozenset(column.name for column in filled if column.name.lower() in hidden),
        hides_records=bool(hidden),
        in_folders=in_folders,
        keeps_records=may_reject_later,
        finds_shapes=may_gain_columns and columns is None,
    )
