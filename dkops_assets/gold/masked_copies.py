"""Finds a masked column that a Python flow has copied under another name, and would write unmasked.

`dkops check` sees such a copy in SQL, but cannot in Python. Spark keeps a column's metadata through
renaming, filters and joins. So Gold's planner has the masked columns of the inputs marked, and
looks for the marks in the flow's result. No row is read.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from dkops_assets.engine.session import Engine
from dkops_assets.errors import ContractError
from dkops_assets.governance.masks import RULE, MaskFlow
from dkops_assets.graph.model import Entity, Key

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

# The key in a column's metadata. Its value is the masked column's full name, and its mask.
_MARK = "dkops.masked"


def mark_masked_columns(
    engine: Engine, entity: Entity, frames: dict[Key, DataFrame]
) -> dict[Key, DataFrame]:
    """Return a Python flow's inputs with a mark on each column that holds masked values.

    The inputs of a SQL flow, and of one that the policy excuses, are returned as they are.

    Args:
        entity: The entity that the flow fills.
        frames: The rows of each of its inputs.
    """
    masks = MaskFlow(engine.privacy.review)
    if not entity.kind.python_flow or not masks.must_be_masked(entity):
        return frames
    marked = dict(frames)
    for source in entity.inputs:
        # By lower-case name, each with its mask and the masked column that its values come from.
        masked_columns = masks.find_masked_values(source.origin)
        if not masked_columns:
            continue
        for name in frames[source.key].columns:
            masked = masked_columns.get(name.lower())
            if masked is not None:
                mark = {_MARK: [masked.origin, masked.mask]}
                marked[source.key] = marked[source.key].withMetadata(name, mark)
    return marked


def refuse_unmasked_copies(entity: Entity, result: DataFrame) -> DataFrame:
    """Check the marked columns in a flow's result, and return that result without the marks.

    Raises:
        ContractError: A marked column would be written to a column that has no mask.
    """
    if not entity.kind.python_flow:
        return result
    for field in result.schema.fields:
        if _MARK not in field.metadata:
            continue
        origin, mask = field.metadata[_MARK]
        if _is_written_unmasked(entity, field.name):
            raise ContractError(
                f"{entity.name}: nothing was written. {field.name} is copied from {origin}, "
                f'which is masked. Give it "mask": "{mask}", leave it out, or add a waiver to '
                f"the policy. [{RULE}]"
            )
        # Spark cannot address a name that is repeated. Validation refuses it, with its own message.
        if result.columns.count(field.name) == 1:
            result = result.withMetadata(field.name, {})
    return result


def _is_written_unmasked(entity: Entity, name: str) -> bool:
    """Tell whether the result's column of this name would reach the table without a mask.

    A column that the contract does not declare is written only under `merge_schema`.
    """
    table = entity.table
    by_earlier_name = {
        column.renamed_from.lower(): column for column in table.columns if column.renamed_from
    }
    column = table.column(name) or by_earlier_name.get(name.lower())
    if column:
        return not column.mask
    return table.is_flag_set("merge_schema")
