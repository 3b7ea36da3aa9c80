"""Checks that a Bronze load's `source.trailer` can work. `Ingest` reports what is found here."""

import re
from collections.abc import Iterator

from dkops_assets.contracts.models.source import Source
from dkops_assets.errors import did_you_mean
from dkops_assets.graph.model import Entity

ROWS_GROUP = "rows"  # states the number of records, even in a table with a column of that name


def find_trailer_mistakes(entity: Entity, source: Source) -> Iterator[str]:
    """Yield a mistake if the format has no trailers, and one for each group that sums no column.

    A trailer that went unchecked would let a cut file pass, so neither is merely a warning.
    """
    if source.trailer is None:
        return
    if not source.file_format or "trailer" not in source.file_format.source_keys:
        yield (
            f'source.trailer: the format "{source.format}" has no last line to check. Remove it.'
        )
        return
    if not source.trailer.strip():
        yield "source.trailer: is blank, so no file's last line can match. Remove it."
        return

    numeric_names = [column.name for column in entity.table.columns if column.data_type.is_number]
    path_names = {name.lower() for name in source.path_columns}
    for group in re.compile(source.trailer).groupindex:
        if group == ROWS_GROUP:
            continue
        column = entity.table.column(group)
        if not column or not column.data_type.is_number:
            yield (
                f'source.trailer: the group "{group}" is neither "{ROWS_GROUP}" nor a numeric '
                f"column of {entity.name}.{did_you_mean(group, [ROWS_GROUP, *numeric_names])}"
            )
        elif group.lower() in path_names:
            yield (
                f'source.trailer: the column "{group}" comes from source.columns_from_path, so '
                "the file has no values to add up. Remove the group's name."
            )
