"""Tells how the rows of a rehearsed table differ from those of the stored one."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

from dkops_assets.errors import DataError
from dkops_assets.graph.model import Entity
from dkops_assets.graph.technical_columns import HISTORY, RESCUED, VALID_FROM, technical_columns
from dkops_assets.tables.comparison import Difference, compare
from dkops_assets.tables.snapshot import Snapshot
from dkops_assets.tables.staging import Staging

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def compare_with_copy(
    entity: Entity, stored: Snapshot | None, copy: Snapshot, staging: Staging
) -> Difference:
    """Return how a table's copy differs from it, apart from when and whence rows were loaded.

    The samples have only the columns that a preview may show, so a private table has none.

    Args:
        stored: The copy before the rehearsal wrote it, or None if the rehearsal has created it.
    """
    before, after = _read_rows_that_may_differ(stored, copy)
    load_columns = set(technical_columns(entity.table, entity.ingestion)) - {*HISTORY, RESCUED}
    before = before.drop(*load_columns)
    after = after.drop(*load_columns)

    names = {name.lower() for name in (*before.columns, *after.columns)}
    shown = staging.engine.privacy.select_preview_columns(entity, names)
    hidden = names - set(shown)
    difference = _compare_by_key(before, after, _choose_keys(entity), hidden, staging)
    if not shown:
        difference.samples = []
    return difference


def _read_rows_that_may_differ(
    stored: Snapshot | None, copy: Snapshot
) -> tuple[DataFrame, DataFrame]:
    """Return the rows of a table and of its copy, if possible without the files that both have."""
    if not stored:
        return copy.frame().limit(0), copy.frame()
    has_same_shape = (stored.types, stored.partitions) == (copy.types, copy.partitions)
    if not (has_same_shape and stored.has_plain_files and copy.has_plain_files):
        return stored.frame(), copy.frame()
    shared = {file.path for file in stored.files} & {file.path for file in copy.files}
    removed = [file for file in stored.files if file.path not in shared]
    added = [file for file in copy.files if file.path not in shared]
    return stored.frame_of(removed), copy.frame_of(added)


def _choose_keys(entity: Entity) -> list[str]:
    """Return the columns that identify a row by the entity's contracts. There may be none."""
    promotion = entity.kind.promotion
    if promotion and promotion.traits.keeps_versions:
        return [*promotion.merge_keys, VALID_FROM]
    if promotion and promotion.merge_keys:
        return list(promotion.merge_keys)
    if entity.output and entity.output.merge_keys:
        return list(entity.output.merge_keys)
    return list(entity.table.primary_key)


def _compare_by_key(
    before: DataFrame, after: DataFrame, keys: list[str], hidden: set[str], staging: Staging
) -> Difference:
    """Compare rows by their keys, or else as whole rows if the keys do not identify them."""
    shared = {name.lower() for name in before.columns} & {name.lower() for name in after.columns}
    if keys and all(key.lower() in shared for key in keys):
        with suppress(DataError):  # A key is repeated, as it may be in Bronze.
            return compare(before, after, keys, 0, hidden, staging)
    return compare(before, after, (), 0, hidden, staging)
