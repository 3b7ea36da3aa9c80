"""Follows masked columns down the graph, to find every column that shows their values.

The rule `mask_inherited` reports what is found here.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Final

from dkops_assets.contracts.models.table import Column
from dkops_assets.contracts.names import loose
from dkops_assets.governance.review import Review
from dkops_assets.graph.model import Entity, Key
from dkops_assets.graph.technical_columns import RAW_VALUE, RESCUED, technical_columns

if TYPE_CHECKING:
    from dkops_assets.graph.sql.lineage import Lineage

RULE: Final = "mask_inherited"
_RAW_COLUMNS = (RESCUED, RAW_VALUE, "_kafka_key")


@dataclass(frozen=True)
class MaskedValues:
    """The masked values that a column holds."""

    origin: str  # the masked column, as entity.column
    mask: str
    is_in_record: bool = False  # among the other values of a raw record
    is_presumed: bool = False  # the column is undeclared, and may not exist


ByColumn = dict[str, MaskedValues]  # in lower case


class MaskFlow:
    """Knows where the values of each masked column of a project go."""

    def __init__(self, review: Review) -> None:
        self._review, self._tables = review, review.graph.known
        self._held: dict[Key, ByColumn] = {}

    def held_by(self, key: Key) -> ByColumn:
        """Return a table's masked columns, and those that show masked values. A waiver ends the latter."""
        if key in self._tables and key not in self._held:
            self._held[key] = own = _own_masks(self._tables[key])  # the answer within a cycle
            if not self._review.waivers.active(RULE, key):
                self._held[key] = self.unmasked_copies(self._tables[key]) | own
        return self._held.get(key, {})

    def unmasked_copies(self, entity: Entity) -> ByColumn:
        """Return the columns of a table that have no mask, but show masked values of its inputs."""
        sources = [*(source.origin for source in entity.inputs), *entity.source_tables]
        offered = {name: values for key in sources for name, values in self.held_by(key).items()}
        if not offered:
            return {}
        lineage = self._review.lineage(entity)
        copies = dict(
            self._traced(entity, lineage, offered) if lineage else _by_name(entity, offered)
        )
        return {name: values for name, values in copies.items() if name not in entity.table.masked}

    def must_be_masked(self, entity: Entity) -> bool:
        """Whether an unmasked copy in this table is an error, which the policy may have decided otherwise."""
        is_error = self._review.policy.rules.get(RULE, "error") == "error"
        return is_error and not self._review.waivers.active(RULE, entity.key)

    def _traced(
        self, entity: Entity, lineage: "Lineage", offered: ByColumn
    ) -> Iterator[tuple[str, MaskedValues]]:
        traced = {name.lower(): origin for name, origin in lineage.columns.items()}
        for name, origin in traced.items():
            for key, column in sorted(origin.shown):
                values = self.held_by(key).get(column.lower())
                # A field that is taken out of a raw record is most likely another one.
                if values and (origin.plain or not values.is_in_record):
                    yield name, replace(values, is_presumed=False)
        if entity.kind.promotion:
            return
        for (
            name,
            values,
        ) in offered.items():  # what a `*` may pass on from an input with undeclared columns
            if values.is_presumed and name not in traced and _takes_undeclared(entity):
                yield name, values


def raw_columns(entity: Entity) -> list[str]:
    """Return the technical columns of a Bronze table that keep what was delivered, whichever column it was for."""
    return [
        name for name in technical_columns(entity.table, entity.ingestion) if name in _RAW_COLUMNS
    ]


def _own_masks(entity: Entity) -> ByColumn:
    masked = {
        column.name.lower(): MaskedValues(f"{entity.name}.{column.name}", column.mask)
        for column in entity.table.columns
        if column.mask
    }
    if not masked:
        return {}
    in_record = replace(next(iter(masked.values())), is_in_record=True)
    return dict.fromkeys(raw_columns(entity), in_record) | masked


def _by_name(entity: Entity, offered: ByColumn) -> Iterator[tuple[str, MaskedValues]]:
    """Where no SQL tells, a shared name is taken for a copy. An ingestion keeps the undeclared columns too."""
    is_ingestion = bool(entity.kind.ingest)
    for name, values in offered.items():
        column = _column_filled_by(entity, name) if is_ingestion else entity.table.column(name)
        if column:
            yield column.name.lower(), replace(values, is_presumed=False)
        elif is_ingestion and not values.is_in_record:
            yield name, values
        elif _takes_undeclared(entity):
            yield name, replace(values, is_presumed=True)


def _column_filled_by(entity: Entity, name: str) -> Column | None:
    for column in entity.table.columns:
        if loose(name) in map(loose, (column.name, *column.other_names)):
            return column
    return None


def _takes_undeclared(entity: Entity) -> bool:
    return entity.table.flag("merge_schema") or not entity.table.columns
