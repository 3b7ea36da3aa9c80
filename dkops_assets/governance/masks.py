"""Follows masked columns down the graph, to find every column that shows their values.

The rule `mask_inherited` reports what is found here. A raw column is a technical column of Bronze
that keeps whole records as they were delivered, with any masked values in them.
"""

from dataclasses import dataclass, replace
from typing import Final

from dkops_assets.contracts.models.table import Column
from dkops_assets.contracts.names import simplify_name
from dkops_assets.governance.review import Review
from dkops_assets.graph.model import Entity, Key
from dkops_assets.graph.sql.lineage import Lineage
from dkops_assets.graph.technical_columns import RAW_VALUE, RESCUED, technical_columns

RULE: Final = "mask_inherited"
_RAW_COLUMNS = (RESCUED, RAW_VALUE, "_kafka_key")


@dataclass(frozen=True)
class MaskedValues:
    """The masked values that a column holds.

    Attributes:
        origin: The masked column that they come from, as `entity.column`.
        mask: That column's masking function.
        is_in_record: They lie among the other values of a raw record.
        is_presumed: The column that holds them is not declared, and may not exist.
    """

    origin: str
    mask: str
    is_in_record: bool = False
    is_presumed: bool = False


# The masked values in a table, by the lower-case name of the column that holds them.
MaskedByColumn = dict[str, MaskedValues]


class MaskFlow:
    """Knows where the values of each masked column of a project go."""

    def __init__(self, review: Review) -> None:
        self._review = review
        self._masked_by_table: dict[Key, MaskedByColumn] = {}

    def find_masked_values(self, key: Key) -> MaskedByColumn:
        """Return a table's masked columns, and its unmasked columns that show masked values.

        If the policy waives `mask_inherited` for the table, its unmasked copies are left out, so
        the tables downstream are not blamed for them either. An unknown table gives an empty
        result.
        """
        entity = self._review.graph.known.get(key)
        if not entity:
            return {}
        if key not in self._masked_by_table:
            own_masks = _find_own_masks(entity)
            self._masked_by_table[key] = own_masks  # the answer if a cycle leads back here
            if not self._review.waivers.is_active(RULE, key):
                self._masked_by_table[key] = self.find_unmasked_copies(entity) | own_masks
        return self._masked_by_table[key]

    def find_unmasked_copies(self, entity: Entity) -> MaskedByColumn:
        """Return the columns of a table that have no mask, but show masked values of its inputs."""
        masked_inputs: MaskedByColumn = {}
        for key in entity.row_sources:
            masked_inputs |= self.find_masked_values(key)
        if not masked_inputs:
            return {}
        lineage = self._review.trace_lineage(entity)
        if lineage:
            copies = self._find_copies_by_lineage(entity, lineage, masked_inputs)
        else:
            copies = _find_copies_by_name(entity, masked_inputs)
        return {name: values for name, values in copies.items() if name not in entity.table.masked}

    def must_be_masked(self, entity: Entity) -> bool:
        """Tell whether an unmasked copy in a table is an error, or the policy tolerates it."""
        return self._review.is_enforced(RULE, entity.key)

    def _find_copies_by_lineage(
        self, entity: Entity, lineage: Lineage, masked_inputs: MaskedByColumn
    ) -> MaskedByColumn:
        """Return the columns in which a flow's SQL shows the masked values of its inputs."""
        copies = {}
        origins = {name.lower(): origin for name, origin in lineage.columns.items()}
        for name, origin in origins.items():
            for key, column in sorted(origin.shown):
                values = self.find_masked_values(key).get(column.lower())
                # A field that is taken out of a raw record is most likely not the masked one.
                # `origin.plain` means that the column is copied whole, and at most renamed.
                if values and (origin.plain or not values.is_in_record):
                    copies[name] = replace(values, is_presumed=False)
        if entity.kind.promotion or not _takes_undeclared_columns(entity):
            return copies
        # A `*` may also pass on the columns that an input has without declaring them.
        for name, values in masked_inputs.items():
            if values.is_presumed and name not in origins:
                copies[name] = values
        return copies


def list_raw_columns(entity: Entity) -> list[str]:
    """Return a Bronze table's technical columns that keep delivered values of any column."""
    names = technical_columns(entity.table, entity.ingestion)
    return [name for name in names if name in _RAW_COLUMNS]


def _find_own_masks(entity: Entity) -> MaskedByColumn:
    """Return the columns that a table's contract masks, together with the table's raw columns.

    A raw column holds the masked values inside whole records, so it is attributed to the first
    masked column. A table without masks gives an empty result.
    """
    masked = {
        column.name.lower(): MaskedValues(f"{entity.name}.{column.name}", column.mask)
        for column in entity.table.columns
        if column.mask
    }
    if not masked:
        return {}
    first_masked = next(iter(masked.values()))
    in_record = replace(first_masked, is_in_record=True)
    return dict.fromkeys(list_raw_columns(entity), in_record) | masked


def _find_copies_by_name(entity: Entity, masked_inputs: MaskedByColumn) -> MaskedByColumn:
    """Return the columns that have a masked input's name, for a flow with no SQL to follow.

    Such a flow is a Bronze load or a Python flow. `masked_inputs` holds the masked values of all
    its inputs. A name that the table does not declare is included if the flow may write it anyway.
    """
    copies = {}
    is_bronze_load = bool(entity.kind.ingest)
    for name, values in masked_inputs.items():
        if is_bronze_load:
            column = _find_column_filled_by(entity, name)
        else:
            column = entity.table.column(name)
        if column:
            copies[column.name.lower()] = replace(values, is_presumed=False)
        elif is_bronze_load and not values.is_in_record:
            copies[name] = values  # a load keeps the columns that are not declared, too
        elif _takes_undeclared_columns(entity):
            copies[name] = replace(values, is_presumed=True)
    return copies


def _find_column_filled_by(entity: Entity, source_name: str) -> Column | None:
    """Return the Bronze column that a source's column fills, matched loosely and by aliases."""
    for column in entity.table.columns:
        if simplify_name(source_name) in map(simplify_name, (column.name, *column.other_names)):
            return column
    return None


def _takes_undeclared_columns(entity: Entity) -> bool:
    return entity.table.is_flag_set("merge_schema") or not entity.table.columns
