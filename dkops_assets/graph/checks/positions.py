"""Checks that the columns' positions suit the format that a Bronze table is loaded from.

`Ingest.report_mistakes` calls this. The table contract checks each position by itself.
"""

import re
from collections.abc import Iterator

from dkops_assets.contracts.models.ingestion import IngestionContract
from dkops_assets.contracts.models.table import TableKeys
from dkops_assets.graph.technical_columns import technical_columns


def find_position_mistakes(table: TableKeys, contract: IngestionContract) -> Iterator[str]:
    """Yield a message for each column that the source's format could not fill as it is declared.

    Each message starts with its field in the table contract.
    """
    source = contract.source
    if source.format != "fixed_width":
        for column in table.columns:
            if column.position:
                yield (
                    f'columns.{column.name}.position: has no effect on the format "{source.format}"'
                    '. Remove it, or set source.format to "fixed_width".'
                )
        return

    technical = technical_columns(table, contract)
    from_path = set(map(str.lower, source.path_columns))
    if not any(column.position for column in table.columns):
        yield (
            "columns: a fixed_width file needs a position for each column. Give its first and "
            "last character, as in position: [1, 5]."
        )
        return
    record_length = source.option("recordLength") or ""
    for column in table.columns:
        field = f"columns.{column.name}"
        name = column.name.lower()
        is_filled_otherwise = column.default is not None or name in from_path or name in technical
        if column.position and name in technical:
            yield f"{field}.position: the load fills this column itself. Remove it."
        elif column.position and column.data_type.is_nested:
            yield (
                f"{field}.type: a fixed_width file cannot hold {column.data_type.kind}. "
                "Declare a column for each part, or a STRING."
            )
        elif column.position and _is_past_the_record(column.position, record_length):
            yield (
                f"{field}.position: ends after the record, since source.options.recordLength is "
                f"{record_length}. Correct one of the two."
            )
        elif not column.position and not is_filled_otherwise:
            yield (
                f"{field}: has no position in the fixed_width file. Give it one, as in "
                'position: [1, 5], or a "default", or fill it by source.columns_from_path.'
            )


def _is_past_the_record(position: tuple[int, int], record_length: str) -> bool:
    """Tell whether a position ends after `recordLength`. That may be unset, or no number."""
    return bool(re.fullmatch(r"[0-9]{1,9}", record_length)) and position[1] > int(record_length)
