"""Finds a masked column that a Python flow has copied under another name, which `dkops check` cannot see.

Spark keeps a column's metadata through renaming, filters and joins. So the masked columns of the inputs are marked,
and the marks are looked for in the result. No row is read.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from dkops_assets.engine.session import Engine
from dkops_assets.errors import ContractError
from dkops_assets.governance.masks import RULE, MaskFlow
from dkops_assets.graph.model import Entity, Key

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_MARK = "dkops.masked"


def mark_masked_columns(
    engine: Engine, entity: Entity, frames: dict[Key, DataFrame]
) -> dict[Key, DataFrame]:
    """Return a flow's inputs, with a mark on each column that holds masked values if the flow is Python."""
    masks = MaskFlow(engine.privacy.review)
    if not entity.kind.python_flow or not masks.must_be_masked(entity):
        return frames
    marked = dict(frames)
    for source in entity.inputs:
        held = masks.held_by(source.origin)
        present = (
            [name for name in frames[source.key].columns if name.lower() in held] if held else []
        )
        for name in present:
            values = held[name.lower()]
            marked[source.key] = marked[source.key].withMetadata(
                name, {_MARK: [values.origin, values.mask]}
            )
    return marked


def refuse_unmasked_copies(entity: Entity, result: DataFrame) -> DataFrame:
    """Return a flow's result without the marks. Raises ContractError if it would write a marked column unmasked."""
    if not entity.kind.python_flow:
        return result
    table = entity.table
    by_earlier_name = {
        column.renamed_from.lower(): column for column in table.columns if column.renamed_from
    }
    for field in result.schema.fields:
        if _MARK not in field.metadata:
            continue
        origin, mask = field.metadata[_MARK]
        column = table.column(field.name) or by_earlier_name.get(field.name.lower())
        is_written_unmasked = not column.mask if column else table.flag("merge_schema")
        if is_written_unmasked:
            raise ContractError(
                f"{entity.name}: nothing was written. {field.name} is copied from {origin}, which is masked. "
                f'Give it "mask": "{mask}", leave it out, or add a waiver to the policy. [{RULE}]'
            )
        if (
            result.columns.count(field.name) == 1
        ):  # a repeated name is refused later, with its own message
            result = result.withMetadata(field.name, {})
    return result
